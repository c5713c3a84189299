//! The examples at the end of each `--help`.

pub(super) const MAIN: &str = "\
Examples:
  padfn in.o -o out.o                          Pad an object
  padfn libfoo.a --in-place --stats            Pad a library, and say what changed
  padfn in.o -o out.o --passes align-branches  Run another pass
  padfn @objects.txt --out-dir padded          Take arguments from a file
  padfn - -o - < in.o > out.o                  Work in a pipe
  padfn verify in.o out.o                      Check that out.o is in.o plus padding

Exit status: 0 success, 1 findings, 2 error.";

pub(super) const AUDIT: &str = "\
Examples:
  padfn audit build/                        List the short returns in a folder
  padfn audit libfoo.a --passes harden-sls  List what another pass would change
  padfn audit build/ --format sarif         Write for a code-scanning service
  padfn audit build/ --baseline old.json    Fail only on new findings";

pub(super) const CC: &str = "\
Examples:
  padfn cc gcc -O2 -c a.c                          Compile, and pad a.o
  padfn cc --passes harden-sls clang-cl /c a.c     Run another pass on a.obj
  make CC='padfn cc gcc'                           Pad each object of a build
  cmake -B build -DCMAKE_C_COMPILER_LAUNCHER='padfn;cc'

The exit status is the compiler's, if that fails.";

pub(super) const CFG: &str = "\
Examples:
  padfn cfg in.o --function main                Show one function
  padfn cfg in.o --format dot | dot -Tsvg -O    Draw them all";

pub(super) const COMPLETIONS: &str = "\
Examples:
  source <(padfn completions bash)
  padfn completions fish > ~/.config/fish/completions/padfn.fish";

pub(super) const COUNTERS: &str = "\
Examples:
  padfn counters libfoo.a                   Count by function and in total
  padfn counters --diff in.o out.o          Show what a rewrite changed
  padfn counters build/ --limit avx2=0      Fail if any instruction needs AVX2
  padfn counters app --max-level x86-64-v2  Fail if any instruction needs a later processor";

pub(super) const MAN: &str = "\
Examples:
  padfn man | man -l -                         Read the main page
  padfn man --out-dir ~/.local/share/man/man1  Install all the pages";

pub(super) const OPT_REPORT: &str = "\
Examples:
  padfn opt-report a.opt.yaml                         Annotate the source that the remarks name
  padfn opt-report build/ --kind missed --context 2   Show only what was missed, in a whole build
  padfn opt-report build/ --summary --report r.html   Count the remarks, and write a page of them";

pub(super) const PASSES: &str = "\
Examples:
  padfn passes                                        List them
  padfn in.o -o out.o --passes pad-short,harden-sls   Run two of them";

pub(super) const VERIFY: &str = "\
Examples:
  padfn verify in.o out.o                Exit 1 if more than padding differs
  padfn in.o -o - | padfn verify in.o -  The same in a pipe";

pub(super) const ORIGINAL_ADDRESS: &str = "\
Examples:
  padfn original-address app.moved 0x5a31c4                     The address in the input
  padfn original-address app.moved 0x5a31c4 | addr2line -e app  The source line of a crash";

pub(super) const OPTIMIZE: &str = "\
Examples:
  padfn optimize app -o app.fast -- {} --typical-work       Train on one command
  padfn optimize libx.so -o fast/libx.so -- ./uses-x input  Train a shared library
  padfn optimize app -o app.fast --profile app.profile      Use a profile";

pub(super) const INSTRUMENT: &str = "\
Examples:
  padfn instrument app -o app.counting --profile app.profile  Each run of app.counting adds to app.profile
  padfn optimize app -o app.fast --profile app.profile        Then optimise the original";
