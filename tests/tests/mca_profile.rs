//! `padfn mca --profile` finds the loops that ran, and the paths that they took.

use padfn_tests::Scratch;
use serde_json::Value;

/// In `scan`, the outer loop is hot, and its division and its inner loop are cold.
const PROGRAM: &str = r#"
.file 1 "scan.c"
.globl main, scan
.type main, @function
.type scan, @function
main:   mov $1000, %ecx
warm:   dec %ecx
        jne warm
        mov $100000, %esi
        call scan
        xor %eax, %eax
        ret
.size main, .-main
scan:   .loc 1 10
        cmp $-1, %esi
        jne usual
        .loc 1 11
never:  div %rsi
usual:  .loc 1 12
        test $1023, %esi
        jne latch
        mov $20, %ecx
inner:  .loc 1 13
        dec %ecx
        jne inner
latch:  .loc 1 14
        dec %esi
        jne scan
        ret
.size scan, .-scan
.section .note.GNU-stack, "", @progbits
"#;

fn built(flags: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch.write("in.s", PROGRAM);
    scratch.ok(&format!("gcc {flags} in.s -o app"));
    scratch
}

/// Each region, with its function and mnemonics.
fn loops(scratch: &Scratch, flags: &str) -> Vec<(String, Value)> {
    let report: Value =
        serde_json::from_str(&scratch.ok(&format!("padfn mca -mcpu=haswell app -json {flags}"))).unwrap();
    let region = |region: &Value| {
        let word = |text: &Value| text.as_str().unwrap().split([',', '\t']).next().unwrap().to_owned();
        let words: Vec<String> =
            [&region["Name"]].into_iter().chain(region["Instructions"].as_array().unwrap()).map(word).collect();
        (words.join(" "), region.clone())
    };
    report["CodeRegions"].as_array().unwrap().iter().map(region).collect()
}

const HOT_PATH: &str = "scan cmpl jne testl jne decl jne";

#[test]
fn exact_counts_give_the_loops_in_order_and_the_path_that_ran() {
    let scratch = built("-pie");
    scratch.ok("padfn instrument app -o counting --profile counts; ./counting");
    let found = loops(&scratch, "--profile counts");
    assert_eq!(Vec::from_iter(found.iter().map(|found| &found.0)), [HOT_PATH]);
    let (profile, summary) = (&found[0].1["Profile"], &found[0].1["SummaryView"]);
    let [share, whole, path] = ["Share", "ShareWithInnerLoops", "PathShare"].map(|key| profile[key].as_f64().unwrap());
    assert!(0.98 < share && share < whole && whole < 1.0 && (path - 1023.0 / 1024.0).abs() < 1e-3, "{profile}");
    assert!(profile["Source"][0].as_str().unwrap().ends_with("scan.c:10-14"), "{profile}");
    assert_eq!(summary["PredictedCyclesPerIteration"], 3, "three taken jumps");

    let found = loops(&scratch, "--profile counts --function scan --function main --measure");
    assert_eq!(Vec::from_iter(found.iter().map(|found| &found.0)), [HOT_PATH, "scan decl jne", "main decl jne"]);
    assert!(found.iter().all(|found| found.1["SummaryView"]["MeasuredCyclesPerIteration"].is_number()));
    let text = scratch.ok("padfn mca -mcpu=skylake app --profile counts");
    assert!(text.contains("Share of profile:  99.") && text.contains("that of 99.9% of the iterations"), "{text}");
}

#[test]
fn samples_give_a_guess_at_the_path() {
    let scratch = built("-no-pie");
    let samples = |labels: &str| {
        let line =
            "printf 'app 1 1.0: 1 cpu-clock: %x x+0x0 (%s)\\n' $((0x$(nm app | sed -n \"s/ . $label$//p\"))) $PWD/app";
        scratch.ok(&format!(
            "for label in {labels}; do {line}; done > once; for n in $(seq 20); do cat once; done > script.txt"
        ));
        let found = loops(&scratch, "--profile script.txt");
        assert_eq!(found[0].1["Profile"]["PathShare"], Value::Null);
        found[0].0.clone()
    };
    assert_eq!(samples("scan usual latch"), HOT_PATH);
    assert_eq!(samples("scan never usual usual usual latch"), "scan cmpl jne divq testl jne decl jne");
}

#[test]
fn a_profile_that_cannot_be_used_is_named() {
    let scratch = built("");
    scratch.write("empty", "");
    scratch.says("padfn mca -mcpu=skylake app --profile empty", 2, "empty: the profile is empty");
    scratch.says("padfn mca -mcpu=skylake app --profile missing", 2, "missing: No such file");
    scratch.says("as in.s -o in.o; padfn mca -mcpu=skylake in.o --profile empty", 2, "for linked x86-64 ELF");
    scratch.says("padfn mca -mcpu=skylake in.s --profile empty", 2, "not an object");
    scratch.says("padfn mca -mcpu=skylake app --profile empty -o empty", 2, "overwrite");
}
