//! A folder in which inputs are made and commands are measured.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

use tempfile::TempDir;

/// Where Debian keeps its libraries.
pub const LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";

pub struct Workshop(TempDir);

impl Workshop {
    pub fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).expect("a scratch folder"))
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).expect(name);
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    pub fn size(&self, name: &str) -> u64 {
        self.0.path().join(name).metadata().expect(name).len()
    }

    /// Runs a bash script that has to succeed, and gives what it printed. It knows `$PADFN` and the project's `$ROOT`.
    pub fn shell(&self, script: &str) -> String {
        let mut bash = Command::new("bash");
        bash.args(["-eo", "pipefail", "-c", script]).current_dir(self.0.path()).stderr(Stdio::inherit());
        let output = bash.env("PADFN", env!("CARGO_BIN_EXE_padfn")).env("ROOT", env!("CARGO_MANIFEST_DIR")).output();
        let output = output.expect("bash");
        assert!(output.status.success(), "{script}: {}", output.status);
        String::from_utf8_lossy(&output.stdout).trim_end().into()
    }

    /// The seconds that a command takes from start to exit. Its words are parted by spaces.
    pub fn seconds(&self, command: &str) -> f64 {
        let mut words = command.split(' ').map(|word| if word == "padfn" { env!("CARGO_BIN_EXE_padfn") } else { word });
        let mut process = Command::new(words.next().expect("a program"));
        process.args(words).current_dir(self.0.path()).stdout(Stdio::null()).stderr(Stdio::null());
        let start = Instant::now();
        let status = process.status().expect(command);
        let seconds = start.elapsed().as_secs_f64();
        assert_eq!(status.code(), Some(command.starts_with("padfn audit").into()), "{command}");
        seconds
    }

    /// The median times of two commands that take turns.
    pub fn race(&self, commands: [&str; 2], rounds: usize) -> [f64; 2] {
        let times: Vec<_> = (0..rounds).map(|_| commands.map(|command| self.seconds(command))).collect();
        [0, 1].map(|side| {
            let mut times: Vec<_> = times.iter().map(|round| round[side]).collect();
            times.sort_by(f64::total_cmp);
            times[rounds / 2]
        })
    }

    /// The most bytes that a command has resident, mapped files included.
    pub fn peak(&self, command: &str) -> u64 {
        self.seconds(&format!("time -f %M -o peak {command}"));
        self.shell("cat peak").parse::<u64>().expect("kibibytes") << 10
    }
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "" } else { "  missed" }
}
