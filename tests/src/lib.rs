//! What the end-to-end tests share: a scratch folder, and a shell in it with `padfn` on its path.

pub mod listing;
pub mod platforms;
pub mod random_assembly;
pub mod random_edits;
mod random_snippets;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// The project's root folder. Commands know it as `$ROOT`.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The seeds of a random test: those of `PADFN_SEEDS=FIRST..END`, or else the first few.
pub fn seeds(few: u64) -> Range<u64> {
    let Ok(text) = std::env::var("PADFN_SEEDS") else { return 0..few };
    let (first, end) = text.split_once("..").expect("PADFN_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// A folder that goes away with the test, unless the test fails.
pub struct Scratch(TempDir);

/// How a command ended.
#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Default for Scratch {
    fn default() -> Self {
        let scratch = Self(TempDir::new().unwrap());
        let tests = std::env::current_exe().unwrap();
        // A long run is quicker with a release build.
        let own = || tests.parent().unwrap().with_file_name("padfn-under-test");
        let padfn = std::env::var_os("PADFN").map_or_else(own, |path| root().join(path));
        fs::create_dir(scratch.path(".bin")).unwrap();
        std::os::unix::fs::symlink(padfn, scratch.path(".bin/padfn")).unwrap();
        scratch
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.disable_cleanup(true);
            eprintln!("the test's files are in {}", self.0.path().display());
        }
    }
}

impl Scratch {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// Runs a bash script, which stops at its first failure.
    pub fn run(&self, script: &str) -> Ran {
        let (own, wrappers) = (self.path(".bin"), root().join("tests/bin"));
        let path = format!("{}:{}:{}", own.display(), wrappers.display(), std::env::var("PATH").unwrap());
        let output = Command::new("bash")
            .args(["-eo", "pipefail", "-c", script])
            .current_dir(self.0.path())
            .envs([("PATH", path.as_str()), ("LC_ALL", "C"), ("WINEDEBUG", "-all")])
            .env("ROOT", root())
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Runs a script that has to succeed, and returns what it printed. A missing tool fails the test.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        let ran = self.run(script);
        assert_eq!(ran.status, Some(0), "{script}\n{}{}", ran.stderr, ran.stdout);
        ran.stdout
    }

    /// Runs a script that has to end with `status` and to say `words` on standard error.
    #[track_caller]
    pub fn says(&self, script: &str, status: i32, words: &str) -> Ran {
        let ran = self.run(script);
        assert!(
            ran.status == Some(status) && ran.stderr.contains(words),
            "{script}\nwanted {status}, {words:?}: {ran:?}"
        );
        ran
    }

    /// Runs a script in which padfn must fail with `words` in one line, and must leave the folder as it found it, with
    /// an older `out.o` in it.
    #[track_caller]
    pub fn fails(&self, script: &str, words: &str) {
        self.write("out.o", "an older output");
        let folder = || self.ok("find . -type f -exec cksum {} + | sort");
        let before = folder();
        let ran = self.says(script, 2, words);
        assert!(ran.stderr.starts_with("padfn: ") && ran.stderr.lines().count() == 1, "{ran:?}");
        assert_eq!(folder(), before, "{script}");
    }
}

/// The sample programs in C and C++, as a script names them.
pub const MACHINE: &str = "\"$ROOT\"/tests/programs/machine.c";
pub const SHAPES: &str = "\"$ROOT\"/tests/programs/shapes.cc";

/// A scratch folder that holds the C sample as `in.o`, optimised and with debug information.
pub fn with_object() -> Scratch {
    let scratch = Scratch::default();
    scratch.ok(&format!("gcc -O2 -g -c {MACHINE} -o in.o"));
    scratch
}

/// Compares two long texts, and shows only where they first differ.
#[track_caller]
pub fn assert_same_lines(wanted: &str, found: &str, context: &str) {
    for (number, (wanted, found)) in (1..).zip(wanted.lines().zip(found.lines())) {
        assert_eq!(wanted, found, "{context}: line {number}");
    }
    assert_eq!(wanted.lines().count(), found.lines().count(), "{context}: the number of lines");
}
