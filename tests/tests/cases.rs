//! Each file in `cases/` is a program built around one trap for a rewriter, and is a test for each way to build it.
//!
//! The program is compiled to `plain.o` and padded to `padded.o`. Both are linked, `plain.exe` is padded to
//! `patched.exe`, and all three must exit 0. `padded.o` must pass `padfn verify`, must keep each instruction's source
//! line, and must not change when it is padded again. An x86-64 ELF program must also exit 0 once shuffled, with its symbols
//! and stripped.
//!
//! Comments at the file's head, behind `//` or `;`, say the rest:
//!
//! | Directive | Meaning |
//! |---|---|
//! | `build: COMMAND` | One configuration. The command also links, unless there is a `link` line. |
//! | `link: COMMAND` | How to link, or `none` for code that is not to be run. |
//! | `flags: FLAG...` | More flags for padfn. |
//! | `pad: NAME...` | These functions are short before, and not after. |
//! | `nops: NAME COUNT...` | So many one-byte NOPs stand ahead of each of the function's returns afterwards. |
//! | `leave: REASON NAME...` | These functions are left alone for this reason. |
//! | `never: REGEX` | The output's mnemonics, joined by spaces, do not match. |
//! | `check: SCRIPT` | A line of bash that must succeed. It sees the objects and the programs. |
//!
//! A configuration that needs more than GCC and binutils is ignored in the plain run.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use libtest_mimic::{Arguments, Trial};
use padfn_tests::listing::{GNU_OBJDUMP, LLVM_OBJDUMP, Listing};
use padfn_tests::{Scratch, root};

const DIRECTIVES: [&str; 8] = ["build", "link", "flags", "pad", "nops", "leave", "never", "check"];
/// Words in a command that call for more than the plain run may use.
const EXTRA_TOOLS: [&str; 9] = ["clang", "llvm", "lld", "mold", "nasm", "mingw", "-m32", "-mx32", "eu-"];

struct Case {
    path: PathBuf,
    directives: Vec<(String, String)>,
}

impl Case {
    fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).unwrap();
        let head = text.lines().map_while(|line| line.strip_prefix("//").or(line.strip_prefix(';')));
        let pairs = head.filter_map(|line| line.trim_start().split_once(": "));
        let pairs = pairs.filter(|(key, _)| key.bytes().all(|letter| letter.is_ascii_lowercase()));
        let directives: Vec<_> = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        for (key, _) in &directives {
            assert!(DIRECTIVES.contains(&key.as_str()), "{}: `{key}` is no directive", path.display());
        }
        assert!(directives.iter().any(|(key, _)| key == "build"), "{} has no `build` line", path.display());
        Self { path, directives }
    }

    fn all<'c>(&'c self, wanted: &'c str) -> impl Iterator<Item = &'c str> {
        self.directives.iter().filter(move |(key, _)| key == wanted).map(|(_, value)| value.as_str())
    }

    fn needs_extra_tools(&self, build: &str) -> bool {
        let mut commands = self.all("link").chain(self.all("check")).chain([build]);
        commands.any(|command| EXTRA_TOOLS.iter().any(|tool| command.contains(tool)))
    }

    /// Links both objects, pads the plain program as a linked file, and runs all three.
    fn link_and_run(&self, scratch: &Scratch, link: &str, flags: &str) {
        let run = |program: &str| {
            let runner = if scratch.read(program).starts_with(b"MZ") { "wine" } else { "" };
            scratch.ok(&format!("timeout 120 {runner} ./{program}"));
        };
        for stem in ["plain", "padded"] {
            scratch.ok(&format!("{link} {stem}.o -o {stem}.exe"));
            run(&format!("{stem}.exe"));
        }
        scratch.ok(&format!("timeout 200 padfn {flags} plain.exe -o patched.exe; padfn verify plain.exe patched.exe"));
        run("patched.exe");
        // The class and the machine of x86-64 ELF, whose code can move.
        if matches!(scratch.read("plain.exe")[..20], [0x7f, b'E', b'L', b'F', 2, .., 62, 0]) {
            scratch.ok("strip plain.exe -o stripped.exe");
            for (seed, stem) in ["plain", "stripped"].into_iter().enumerate() {
                scratch.ok(&format!("padfn --passes shuffle --seed {seed} {stem}.exe -o shuffled.exe"));
                run("shuffled.exe");
            }
        }
    }

    fn run(&self, build: &str) {
        let scratch = Scratch::default();
        let compile_only = if build.starts_with("nasm") { "" } else { "-c" };
        scratch.ok(&format!("{build} {compile_only} '{}' -o plain.o", self.path.display()));
        let flags = self.all("flags").collect::<Vec<_>>().join(" ");
        let statistics = scratch.ok(&format!("padfn {flags} plain.o -o padded.o --stats"));
        match self.all("link").next().unwrap_or(build) {
            "none" => {}
            link => self.link_and_run(&scratch, link, &flags),
        }
        scratch.ok("padfn verify plain.o padded.o");
        scratch.ok(&format!("padfn {flags} padded.o -o again.o && cmp padded.o again.o"));

        for line in self.all("leave") {
            let (reason, names) = line.split_once(' ').unwrap();
            let rows = statistics.lines().skip_while(|row| !row.contains(&format!(" {reason}: "))).skip(1);
            let left: Vec<_> = rows.map_while(|row| row.trim_start().strip_prefix("plain.o: ")).collect();
            assert!(names.split(' ').all(|name| left.contains(&name)), "wanted {line}:\n{statistics}");
        }
        self.judge_code(&scratch, build);
        for script in self.all("check") {
            scratch.ok(script);
        }
    }

    fn judge_code(&self, scratch: &Scratch, build: &str) {
        let has_lines = build.contains(" -g");
        let objdump = if self.needs_extra_tools(build) { LLVM_OBJDUMP } else { GNU_OBJDUMP };
        let objdump = format!("{objdump} {}", if has_lines { "-l" } else { "" });
        let [before, after] = ["plain.o", "padded.o"].map(|file| Listing::new(scratch, &objdump, file));

        let (were_short, are_short) = (before.short_functions(), after.short_functions());
        for name in self.all("pad").flat_map(str::split_whitespace) {
            assert!(were_short.contains(name), "the case is wrong: {name} is not short to begin with");
            assert!(!are_short.contains(name), "{name} is still short");
        }
        for line in self.all("nops") {
            let mut words = line.split_whitespace();
            let name = words.next().unwrap();
            assert_eq!(after.nops(name), words.map(|count| count.parse().unwrap()).collect::<Vec<usize>>(), "{name}");
        }
        for pattern in self.all("never") {
            let mnemonics = after.instructions().map(|inst| if inst.is_nop() { "nop" } else { &inst.mnemonic });
            scratch.write("mnemonics", mnemonics.collect::<Vec<_>>().join(" "));
            scratch.write("pattern", pattern);
            assert_eq!(scratch.run("grep -qEf pattern mnemonics").status, Some(1), "the code matches /{pattern}/");
        }
        if has_lines {
            let [before, after] = [&before, &after].map(|listing| {
                let real = listing.instructions().filter(|inst| !inst.is_nop());
                real.map(|inst| (&inst.source, inst.mnemonic.trim_end_matches(['l', 'q']))).collect::<Vec<_>>()
            });
            assert!(before.iter().any(|(source, _)| !source.is_empty()), "objdump shows no source lines");
            assert_eq!(before, after, "an instruction changed its source line");
        }
    }
}

fn main() {
    let entries = fs::read_dir(root().join("tests/cases")).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = entries.filter(|path| path.is_file()).collect();
    paths.sort();
    let mut trials = Vec::new();
    for case in paths.into_iter().map(Case::read).map(Arc::new) {
        for build in case.all("build").map(str::to_owned) {
            let name = format!("{} [{build}]", case.path.file_name().unwrap().display());
            let (is_ignored, case) = (case.needs_extra_tools(&build), Arc::clone(&case));
            let test = move || {
                case.run(&build);
                Ok(())
            };
            trials.push(Trial::test(name, test).with_ignored_flag(is_ignored));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
