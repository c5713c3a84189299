//! `redirect-calls` and `return-thunk`, alone and with every other pass, judged by running their output.

use padfn_tests::platforms::{HOOKS, Platform};
use padfn_tests::{SHAPES, Scratch};

const REDIRECTS: &str = "--redirect old_leaf=new_leaf --redirect old_many=new_many --redirect old_caller=new_caller";
const THUNK: &str = "__attribute__((naked)) void __x86_return_thunk(void) { __asm__(\"ret\"); }";

fn compiled(compiler: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch.write("thunk.c", THUNK);
    scratch.ok(&format!("{compiler} -c {HOOKS}/{{redirected,replacements,hook}}.c thunk.c"));
    scratch
}

fn redirects_in_objects(platform: Platform) {
    let scratch = compiled(platform.compiler);
    let unedited = scratch.run(&platform.link_and_run("redirected.o replacements.o"));
    assert!(unedited.status > Some(1) && unedited.stderr.is_empty(), "{unedited:?}");
    let padfn = format!("padfn --passes redirect-calls {REDIRECTS} --strict");
    scratch.ok(&format!(
        "{padfn} redirected.o replacements.o --in-place; {padfn} redirected.o -o again.o; cmp redirected.o again.o"
    ));
    scratch.ok(&platform.link_and_run("redirected.o replacements.o"));

    // In a second run, the routines lose their returns too.
    scratch.ok("padfn --passes return-thunk --strict redirected.o replacements.o thunk.o --in-place");
    let returns = scratch.ok("objdump -d redirected.o replacements.o thunk.o | grep -P '\\tret' | wc -l");
    let address_thunks = scratch.ok("objdump -d redirected.o replacements.o | (grep -c 'get_pc_thunk...>:' || true)");
    assert_eq!(returns.trim().parse::<u32>().unwrap(), 1 + address_thunks.trim().parse::<u32>().unwrap());
    scratch.ok(&platform.link_and_run("redirected.o replacements.o thunk.o"));
}

#[test]
fn elf_objects() {
    for compiler in ["gcc -O2 -g", "gcc -O0", "gcc -Os -fPIC", "gcc -O2 -fPIC -fno-plt -fcf-protection"] {
        redirects_in_objects(Platform::elf(compiler));
    }
}

#[test]
#[ignore = "needs 32-bit libraries, LLVM, MinGW and Wine"]
fn other_objects() {
    let others = ["clang-22 -w -Os -fPIC", "gcc -O2 -m32 -fPIC", "gcc -O2 -m32 -fPIC -fno-plt"].map(Platform::elf);
    [Platform::I386, Platform::WIN64, Platform::WIN32].into_iter().chain(others).for_each(redirects_in_objects);
}

#[test]
fn linked_files() {
    let scratch = compiled("gcc -O2");
    let padfn = format!("padfn --passes redirect-calls,return-thunk {REDIRECTS}");
    for flags in ["-pie", "-no-pie"] {
        scratch.ok(&format!(
            "gcc {flags} {HOOKS}/main.c redirected.o replacements.o thunk.o -o in; {padfn} in -o out; ./out"
        ));
    }
}

#[test]
fn imports_are_redirected() {
    let scratch = Scratch::default();
    scratch.write(
        "in.c",
        "#include <stdlib.h>
        void *volatile kept;
        __attribute__((noinline)) void *tail_call(size_t size) { return malloc(size); }
        int main(void) { kept = malloc(100); kept = tail_call(20); free(kept); kept = malloc(3); }",
    );
    scratch.write(
        "counting.c",
        "#include <stdio.h>
        #include <stdlib.h>
        static size_t total;
        void *my_malloc(size_t size) { total += size; return malloc(size); }
        __attribute__((destructor)) static void report(void) { printf(\"%zu\", total); }",
    );
    scratch.ok("gcc -O2 -shared -fPIC counting.c -o libcounting.so");
    let padfn = "padfn --passes redirect-calls --redirect malloc=my_malloc --strict";
    for flags in ["", "-fno-plt", "-fno-pie -no-pie", "-fcf-protection -Wl,-z,ibtplt,-z,now"] {
        scratch
            .ok(&format!("gcc -O2 {flags} -c in.c; gcc {flags} -s in.o -o in; gcc {flags} in.o counting.c -o whole"));
        for script in [
            format!("{padfn} in.o -o out.o; gcc {flags} out.o ./libcounting.so -o out"),
            format!("{padfn} --hook-library libcounting.so in -o out"),
            format!("{padfn} whole -o out"),
        ] {
            assert_eq!(scratch.ok(&format!("{script}; ./out")), "123", "{script}");
        }
    }
    scratch.says("padfn --passes redirect-calls --redirect calloc=my_calloc in.o -o out.o", 0, "no call of calloc");
    scratch.fails("padfn --passes redirect-calls --redirect a=b --redirect a=c in.o -o out.o", "names a twice");
    scratch.fails("padfn --passes redirect-calls in.o -o out.o", "needs --redirect OLD=NEW");
    scratch.says("padfn --passes redirect-calls --redirect malloc in.o -o out.o", 2, "not two different names");
}

#[test]
fn calls_through_a_register_that_holds_the_import_are_redirected() {
    let scratch = Scratch::default();
    scratch.write(
        "in.s",
        ".globl run
        .type run, @function
        run: .cfi_startproc
            push %rbx; .cfi_def_cfa_offset 16; push %r12; .cfi_def_cfa_offset 24; push %r13; .cfi_def_cfa_offset 32
            mov putchar@GOTPCREL(%rip), %rax; mov %rax, %rbx
            mov $2, %r12d
        1:  mov $'a, %edi; call *%rbx
            dec %r12d; jnz 1b
            mov %rbx, %r13; mov $2, %r12d
        2:  mov $'b, %edi; call *%r13  # The second time round, this is another function.
            mov toupper@GOTPCREL(%rip), %r13
            dec %r12d; jnz 2b
            mov $'c, %edi; mov %rbx, %rax
            pop %r13; .cfi_def_cfa_offset 24; pop %r12; .cfi_def_cfa_offset 16; pop %rbx; .cfi_def_cfa_offset 8
            jmp *%rax
        .cfi_endproc
        .size run, . - run
        .section .note.GNU-stack, \"\"",
    );
    scratch.write(
        "main.c",
        "#include <stdio.h>
        int shout(int letter) { return fputc(letter - 'a' + 'A', stdout); }
        int run(void); int main(void) { run(); }",
    );
    let padfn = "padfn --passes redirect-calls --redirect putchar=shout --strict";
    assert_eq!(scratch.ok("gcc -c in.s main.c; gcc in.o main.o -o in; ./in"), "aabc");
    assert_eq!(scratch.ok(&format!("{padfn} in.o -o out.o; gcc out.o main.o -o out; ./out")), "AAbC");
    assert_eq!(scratch.ok(&format!("{padfn} in -o out; ./out")), "AAbC");
}

/// The functions of some C that a pass leaves alone for the calling convention.
fn unconventional(compiler: &str, source: &str, flags: &str) -> bool {
    let scratch = Scratch::default();
    scratch.write("in.c", format!("#define APART __attribute__((noinline, noclone))\n{source}"));
    scratch.ok(&format!("{compiler} -O2 -c in.c; padfn {flags} in.o -o out.o --stats")).contains("calling-convention")
        && scratch.read("in.o") == scratch.read("out.o")
}

const OLD_TO_NEW: &str = "--passes redirect-calls --redirect old=new";

#[test]
fn calls_that_no_routine_can_serve_are_left_alone() {
    for source in [
        "struct big { long words[20]; }; APART long old(struct big b) { return b.words[19]; }
        long user(struct big *b) { return old(*b) + 1; }",
        "APART double old(double x) { return x; } double user(double x) { return old(x) + 1; }",
        "APART double old(double x, long *p) { *p *= 77; return x; } double user(double x, long *p) { return old(x, p) + 1; }",
        "struct pair { long a, b; }; APART struct pair old(long a, long b, long c) { return (struct pair){a + b, c}; }
        long user(long x) { struct pair p = old(x, x, x); return p.a * p.b; }",
        "typedef int wide __attribute__((vector_size(32))); APART int old(int x) { return x + 1; }
        __attribute__((target(\"avx2\"))) wide user(wide w, int x) { return w + old(x); }",
    ] {
        assert!(unconventional("gcc", source, OLD_TO_NEW), "{source}");
    }
}

#[test]
#[ignore = "needs 32-bit libraries"]
fn the_private_conventions_of_i386_are_left_alone() {
    let private = "APART static int old(int x) { return x + 1; } int user(int x) { return 2 * old(x); }";
    assert!(unconventional("gcc -m32", private, OLD_TO_NEW));
    assert!(unconventional(
        "gcc -m32",
        "__attribute__((stdcall)) int pops(int x) { return x; }",
        "--passes return-thunk"
    ));
}

/// GCC knows that the call of a descriptor keeps all but one register, and so what its caller does.
#[test]
fn a_callee_that_reads_a_thread_local_variable_is_still_seen_whole() {
    let scratch = compiled("gcc -O2");
    scratch.ok(&format!(
        "sed 's/return x + 1;/extern __thread int step; return x + step;/' {HOOKS}/redirected.c > in.c
        echo '__thread int step = 1;' > step.c
        gcc -O2 -fPIC -fno-semantic-interposition -mtls-dialect=gnu2 -c in.c step.c
        padfn --passes redirect-calls {REDIRECTS} --strict in.o --in-place"
    ));
    scratch.ok(&Platform::X86_64.link_and_run("in.o step.o replacements.o"));
}

#[test]
fn exceptions_pass_through_functions_that_return_by_the_thunk() {
    let scratch = compiled("gcc -O2");
    scratch.ok(&format!(
        "g++ -O2 -c {SHAPES} -o in.o; padfn --passes return-thunk --strict in.o -o out.o; objdump -d out.o | (! grep -P '\\tret')
        g++ in.o -o in; g++ out.o thunk.o -o out; diff <(./in) <(./out)"
    ));
}

/// Windows takes a jump out of a function for the end of an epilog. Wine 8 does not, so the judge is the assembler.
#[test]
#[ignore = "needs LLVM and MinGW"]
fn win64_epilogs_end_in_the_jump_that_the_assembler_would_write() {
    Scratch::default().ok(
        "cp \"$ROOT\"/tests/windows/frames.S in.S; sed -E 's/\\bret$/jmp __x86_return_thunk/' in.S > theirs.S
        x86_64-w64-mingw32-gcc -c in.S theirs.S; padfn --passes return-thunk --strict in.o -o ours.o
        show() { objdump -dr $1 | grep -vE 'file format|nop|:\\s+[0 ]+$'; llvm-readobj-22 --unwind $1 | grep -v File; }
        show ours.o | grep -c __x86_return_thunk; diff <(show theirs.o) <(show ours.o)",
    );
}

/// Each of the three passes, ahead of each other pass and behind it. One program checks the hooks and the redirects.
fn combinations(is_linked: bool) {
    const NEW: [&str; 3] = ["hook-entry", "redirect-calls", "return-thunk"];
    const OLD: [&str; 7] =
        ["pad-short", "unpad", "align-branches", "align-functions", "harden-sls", "counters", "shuffle"];
    let scratch = compiled("gcc -O2 -Drun=redirected");
    scratch.write(
        "main.c",
        "int counted(void), redirected(void); int main(void) { return !counted() + 2 * !redirected(); }",
    );
    scratch.ok(&format!(
        "gcc -O2 -Drun=counted -c {HOOKS}/{{counted.c,state.S}} main.c
        ld -r counted.o state.o redirected.o replacements.o hook.o thunk.o main.o -o all.o; padfn all.o -o in.o; gcc in.o -o in"
    ));
    let others = OLD.into_iter().filter(|&pass| is_linked || pass != "shuffle");
    let mixed = NEW.into_iter().flat_map(|new| others.clone().flat_map(move |old| [[new, old], [old, new]]));
    for passes in mixed.chain(NEW.into_iter().flat_map(|first| NEW.map(|second| [first, second]))) {
        let (hooks, redirects) = (passes.contains(&NEW[0]), passes.contains(&NEW[1]));
        let flags = [if hooks { "--hook on_entry" } else { "" }, if redirects { REDIRECTS } else { "" }].join(" ");
        let files = if is_linked { "in -o out" } else { "in.o -o out.o; gcc -fuse-ld=gold out.o -o out" };
        scratch.ok(&format!("padfn --passes {} --threshold 12 {flags} {files}", passes.join(",")));
        assert_eq!(scratch.run("./out").status, Some(i32::from(hooks) + 2 * i32::from(redirects)), "{passes:?}");
    }
}

#[test]
fn combinations_in_an_object() {
    combinations(false);
}

#[test]
fn combinations_in_a_program() {
    combinations(true);
}
