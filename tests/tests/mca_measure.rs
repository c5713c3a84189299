//! `padfn mca --measure` runs what it can, and says of the rest why not. `tools/mca-known` checks the figures.

use padfn_tests::Scratch;
use serde_json::Value;

/// The summary of each region.
fn measure(flags: &str, sources: &[&str]) -> Vec<Value> {
    let scratch = Scratch::default();
    let region = |source: &&str| format!("# LLVM-MCA-BEGIN\n{source}\n# LLVM-MCA-END\n");
    scratch.write("in.s", sources.iter().map(region).collect::<String>());
    let report: Value =
        serde_json::from_str(&scratch.ok(&format!("padfn mca -mcpu=skylake --measure -json {flags} in.s"))).unwrap();
    assert_eq!(scratch.ok("ls"), "in.s\n", "nothing is left behind");
    let regions = report["CodeRegions"].as_array().unwrap();
    assert_eq!(regions.len(), sources.len());
    regions.iter().map(|region| region["SummaryView"].clone()).collect()
}

#[test]
fn blocks_and_loops_run_on_made_up_memory() {
    let every_register = "add %rax, %rcx; add %rdx, %rbx; add %rsp, %rbp; add %rsi, %rdi
                          add %r8, %r9; add %r10, %r11; add %r12, %r13; add %r14, %r15";
    let sources = [
        "mov (%rax), %rax",
        "mov %fs:0x28, %rax; addl $1, x(%rip); movaps y+16(%rip), %xmm0; mov $z, %edi; mov (%rdi), %eax; mov w(,%rcx,8), %rdx",
        "movaps 8(%rsp), %xmm0; push %rax; pop %rbx",
        "add $4096, %rdi; mov %eax, (%rdi)",
        "sub %rsi, %rdi; mov (%rsi,%rdi,8), %rax; mov %rsi, %rdi",
        "div %rcx",
        "mov (%rdi), %eax; cltd; idivl 4(%rdi)",
        "std; fld1; fstp %st(0)",
        "rep stosb; mov $8, %ecx",
        "1: jmp 1b",
        "1: addsd (%rdi,%rax), %xmm0; add $8, %rax; jne 1b",
        "1: cmpb $0, (%rdi); jne 2f; nop; 2: jmp 3f; 3: inc %rdi; cmp %rdi, %rsi; jb 1b",
        every_register,
    ];
    for (source, summary) in sources.iter().zip(measure("", &sources)) {
        let has = |key: &str| summary[key].as_f64().is_some_and(|cycles| cycles > 0.0);
        let is_measured =
            summary["MeasuredCyclesPerIteration"].is_number() && summary["MeasurementIsNoisy"].is_boolean();
        assert!(is_measured && has("PredictedCyclesPerIteration"), "{source}: {summary}");
    }
}

#[test]
fn what_cannot_run_is_a_message_for_its_region() {
    let cases = [
        ("mov $39, %eax; syscall", "makes a system call"),
        ("mov $60, %eax; xor %edi, %edi; syscall", "makes a system call"),
        ("nop; ud2", "lacks `ud2`"),
        ("nop; hlt", "`hlt` faults"),
        ("int3; nop", "`int3` faults"),
        ("nop; mov 8, %eax", "`movl 8, %eax` accesses the address 0x8"),
        ("xor %ecx, %ecx; div %ecx", "`divl %ecx` raises an arithmetic exception"),
        ("mov $-1, %rcx; rep stosb", "more than 256 pages"),
        ("call f", "`callq f` leaves the region"),
        ("jmp *%rax", "leaves the region"),
        (".code32; nop; .code64", "only 64-bit code"),
    ];
    let sources: Vec<&str> = cases.iter().map(|case| case.0).chain(["nop"]).collect();
    let summaries = measure("", &sources);
    for ((source, words), summary) in cases.iter().zip(&summaries) {
        assert_eq!(summary.get("MeasuredCyclesPerIteration"), Some(&Value::Null), "{source}");
        assert!(summary["MeasurementError"].as_str().unwrap().contains(words), "{source}: {summary}");
    }
    assert!(summaries[cases.len()]["MeasuredCyclesPerIteration"].is_number());
}

#[test]
fn a_region_that_takes_too_long_is_stopped() {
    // Each copy reads 400 KB a byte at a time, so the first round has some billions of bytes to read.
    let summaries = measure("-iterations=1", &[".rept 2000; mov %rbx, %rsi; mov $400000, %ecx; rep lodsb; .endr"]);
    assert!(summaries[0]["MeasurementError"].as_str().unwrap().contains("does not end within"), "{summaries:?}");
}

#[test]
fn a_region_that_the_model_lacks_is_still_tried() {
    let summary = &measure("", &["vaddps %zmm0, %zmm1, %zmm2"])[0];
    assert!(summary["PredictionError"].as_str().unwrap().contains("the model of skylake lacks"), "{summary}");
    let lacks =
        summary["MeasurementError"].as_str().is_some_and(|cause| cause.contains("this processor lacks `vaddps"));
    assert!(lacks || summary["MeasuredCyclesPerIteration"].is_number(), "{summary}");
    let text = Scratch::default().ok("padfn mca -mcpu=skylake --measure --hex 480fafc0");
    assert!(text.contains("Predicted Cycles Per Iteration: 3.00\nMeasured Cycles Per Iteration:  "), "{text}");
}
