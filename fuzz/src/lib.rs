//! What the fuzz targets share. `fuzz/run` starts them in an empty folder, which they write to.

use std::process::ExitCode;
use std::sync::Once;

/// Stands between the two parts of an input that has two. `fuzz/seed` knows it too.
const SEPARATOR: &[u8] = b"\n=====\n";

const REWRITES: [&str; 4] = [
    "--passes pad-short",
    "--passes pad-short --threshold 12",
    "--passes unpad,harden-sls,pad-short,align-functions,align-branches,counters",
    "--passes align-branches,pad-short --policy llvm",
];

const REPORTS: [&str; 8] = [
    "audit in --format sarif",
    "audit in --passes harden-sls,align-branches --format json",
    "counters in --format json",
    "cfg in",
    "mca in -mcpu=atom -iterations=2 -skip-unsupported-instructions=any",
    "mca in -mcpu=atom -iterations=2 --loops",
    "in -o out --remarks remarks --report report.html",
    "verify in in",
];

/// What stands ahead of the separator, and what behind it.
pub fn halves(bytes: &[u8]) -> (&[u8], &[u8]) {
    memchr::memmem::find(bytes, SEPARATOR).map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + SEPARATOR.len()..]))
}

/// Rewrites a file and verifies the result, or makes a report of it. The sum of its bytes chooses the flags.
pub fn run_commands(bytes: &[u8]) {
    static THREADS: Once = Once::new();
    THREADS.call_once(|| rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap());
    let run = |line: &str| padfn::cli::run_in_process(line.split(' '));

    let (file, companion) = halves(bytes);
    for (name, contents) in [("in", file), ("in.dwo", companion), ("in.pdb", companion)] {
        std::fs::write(name, contents).unwrap();
    }
    let choice: usize = bytes.iter().map(|&byte| usize::from(byte)).sum();
    if choice.is_multiple_of(3) {
        run(REPORTS[choice / 3 % REPORTS.len()]);
    } else if run(&format!("in -o out {}", REWRITES[choice / 3 % REWRITES.len()])) == ExitCode::SUCCESS {
        // Its verdict does not count: a damaged range, which reaches past its code, has no true image in the output.
        run("verify in out");
    }
}
