//! `padfn mca` on the hardware models: their mechanisms, and what they name as the limit.

use padfn_tests::Scratch;
use serde_json::Value;

const RECURRENCE: &str = "L: movss -4(%rdi,%rax,4), %xmm0; mulss %xmm1, %xmm0; addss (%rsi,%rax,4), %xmm0
                          movss %xmm0, (%rdi,%rax,4); addq $1, %rax; cmpq %rax, %rdx; jne L";

fn limits(scratch: &Scratch, arguments: &str) -> Value {
    let report: Value =
        serde_json::from_str(&scratch.ok(&format!("padfn mca -bottleneck-analysis -json {arguments}"))).unwrap();
    report["CodeRegions"][0]["BottleneckAnalysis"].clone()
}

fn limits_of(cpu: &str, source: &str) -> Value {
    let scratch = Scratch::default();
    scratch.write("in.s", source);
    limits(&scratch, &format!("-mcpu={cpu} in.s"))
}

#[track_caller]
fn takes(cpu: &str, cases: &[(&str, f64)]) {
    for &(source, wanted) in cases {
        let found = limits_of(cpu, source)["CyclesPerIteration"].as_f64().unwrap();
        assert!((found - wanted).abs() <= 0.06 * wanted, "{source}: {found} on {cpu}, not {wanted}");
    }
}

/// The figures are what `--measure` gives on Emerald Rapids.
#[test]
fn golden_cove_folds_constants_renames_memory_and_pairs_stores() {
    let cases = [
        ("add $1, %rax", 0.167),
        ("add $1, %eax", 1.0),
        ("add $2000, %rax", 1.0),
        ("xor %eax, %eax", 0.167),
        ("cmpw $469, %ax", 0.2),
        ("lea 8(%rip), %rax", 1.0),
        ("addsd %xmm1, %xmm0", 2.0),
        ("addsd %xmm1, %xmm0; mulsd %xmm1, %xmm0", 7.0),
        ("addq $1, 8(%rdi)", 1.0),
        ("add %eax, 8(%rdi)", 7.36),
        ("addl $1, (%rdi,%rsi)", 7.39),
        ("mov (%rdi,%rsi), %rax; imul %rax, %rax; mov %rax, (%rdi,%rsi)", 8.0),
        ("mov %bl, (%rdi); mov (%rdi), %eax", 15.0),
        ("mov %rax, (%rdi); mov %rax, 8(%rdi)", 1.0),
        ("mov %rax, (%rdi); mov %rax, 64(%rdi)", 2.0),
        ("mov %rax, (%rdi); mov %rax, 8(%rdi); mov %rax, 16(%rdi); mov %rax, 64(%rdi)", 3.0),
        ("mov (%rdi), %rax; mov 8(%rdi), %rbx", 0.68),
        ("mov (%rdi), %rax; mov 64(%rdi), %rbx", 1.0),
    ];
    ["emeraldrapids", "alderlake"].into_iter().for_each(|cpu| takes(cpu, &cases));
}

/// The cycles are within 5% of what an EPYC took.
#[test]
fn zen_3_is_as_measured() {
    let cases = [
        (RECURRENCE, 14.8),
        ("mov (%rax), %rax", 4.0),
        ("mov (%rax,%rsi,8), %rax", 5.0),
        ("movslq (%rdi,%rax), %rax; and $0, %rax", 6.0),
        ("addq $1, 8(%rsp)", 1.0),
        ("mov %rax, 8(%rdi); mov 8(%rdi), %rax; imul %rax, %rax", 9.0),
        ("L: mov %rax, 8(%rdi); mov 8(%rdi), %rax; imul %rax, %rax; dec %ecx; jne L", 3.0),
        ("mov %rax, (%rdi); mov %rax, 32(%rdi)", 2.0),
        ("movb $1, (%rdi); mov %rax, 64(%rdi)", 5.0),
        ("mov 48(%rcx), %rax; test %rax, %rax", 0.44),
        ("lea -1(%rbx), %r15; cmp %r12, %r14", 0.5),
        ("L: nop; dec %ecx; jne L", 1.5),
    ];
    takes("znver3", &cases);
    takes("znver5", &[("nop; nop; nop; nop; nop; nop; nop; nop", 1.0)]);
}

#[test]
fn zen_forwards_stores_and_from_zen_2_on_renames_memory() {
    takes("znver4", &[(RECURRENCE, 14.8), ("add %eax, (%rdi,%rsi)", 1.0), ("addw %ax, (%rdi)", 8.0)]);
    takes(
        "znver2",
        &[("add %eax, (%rdi)", 1.0), ("addl $1, x(%rip)", 8.0), ("mov %ebx, (%rdi); mov (%rdi), %rax", 21.0)],
    );
    takes("znver1", &[("add %eax, (%rdi)", 8.0)]);
    // A fused branch and a load take no slot of their own, so this is six.
    takes("znver4", &[("L: add (%rdi), %eax; nop; nop; nop; nop; dec %ecx; jne L", 1.0)]);
}

#[test]
fn the_limit_is_named_with_what_removing_it_gains() {
    let cases = [
        (RECURRENCE, "MemoryChain", "through memory", 13.0, 1.5),
        ("imul %rax, %rax; add %rbx, %rax", "RegisterChain", "%rax", 4.0, 1.0),
        ("1: imul $3, %rax, %rbx; imul $3, %rax, %rcx; imul $3, %rax, %rdx; jmp 1b", "Port", "SKLPort1", 3.0, 1.0),
        ("addw $999, %ax; addw $999, %bx; addw $999, %cx; addw $999, %dx", "FrontEnd", "length-changing", 13.0, 1.0),
        ("1: .rept 11; nop; .endr; jmp 1b", "Dispatch", "width of 4", 3.0, 2.0),
    ];
    for (source, kind, words, cycles, without) in cases {
        let found = limits_of("skylake", source);
        let (first, second) = (&found["Limits"][0], &found["Limits"][1]);
        assert!(first["Kind"] == kind && first["Description"].as_str().unwrap().contains(words), "{source}: {found:#}");
        assert!(first["IsBinding"] == true && second["IsBinding"] == false, "{source}: {found:#}");
        let near = |value: &Value, wanted: f64| (value.as_f64().unwrap() - wanted).abs() < 0.4;
        assert!(
            near(&found["CyclesPerIteration"], cycles) && near(&first["CyclesAlone"], cycles),
            "{source}: {found:#}"
        );
        assert!(near(&first["CyclesWithout"], without), "{source}: {found:#}");
    }
}

#[test]
fn limits_that_tie_are_removed_together() {
    let found = limits_of("skylake", "imul %rax, %rax; imul %rbx, %rbx; imul %rcx, %rcx");
    let binding = found["Limits"].as_array().unwrap().iter().filter(|limit| limit["IsBinding"] == true);
    assert_eq!(Vec::from_iter(binding.map(|limit| limit["CyclesWithout"].as_f64())), [Some(3.0); 2]);
    assert!(found["CyclesWithoutBindingLimits"].as_f64().unwrap() <= 1.0, "{found:#}");
}

#[test]
fn a_chain_through_memory_is_the_critical_sequence() {
    let scratch = Scratch::default();
    scratch.write("in.s", RECURRENCE);
    let report = scratch.ok("padfn mca -mcpu=skylake -bottleneck-analysis in.s");
    let steps: Vec<&str> = report.lines().filter_map(|line| Some(line.split_once("## ")?.1)).collect();
    let register = "REGISTER dependency:  %xmm0";
    assert_eq!(steps, ["MEMORY dependency.", register, register, register, "MEMORY dependency."], "{report}");
    assert!(report.contains("Memory Dependencies") && !report.contains("Memory Dependencies   [ 0.00% ]"), "{report}");
}

#[test]
fn the_jump_erratum_costs_what_align_branches_gains() {
    let scratch = Scratch::default();
    let body = ".rept 4; movl $1000, %r8d; .endr; movl $1, %eax; nop";
    scratch.write(
        "in.s",
        format!(".p2align 5\n.globl f\n.type f, @function\nf: {body}; dec %ecx; jne f; ret\n.size f, .-f\n"),
    );
    scratch.ok("as in.s -o in.o; padfn in.o -o aligned.o --passes align-branches");
    let [before, after, older] = [("skylake", "in"), ("skylake", "aligned"), ("haswell", "in")]
        .map(|(cpu, file)| limits(&scratch, &format!("-mcpu={cpu} --loops {file}.o")));
    assert!(before["Limits"][0]["Description"].as_str().unwrap().contains("jump erratum"), "{before:#}");
    assert!(!after.to_string().contains("erratum") && !older.to_string().contains("erratum"));
    assert!(before["CyclesPerIteration"].as_f64() > after["CyclesPerIteration"].as_f64(), "{before:#} {after:#}");
}

/// The cycles are those of the last release.
#[test]
fn a_model_file_of_version_1_keeps_its_base() {
    let scratch = Scratch::default();
    scratch.write("in.s", "addq $1, 8(%rdi)");
    for (cpu, cycles) in [("sapphirerapids", 604), ("znver3", 75)] {
        let [old, new] = [1, 2].map(|version| {
            scratch.write("my.model", format!("padfn-model {version}\nbase {cpu} hardware\n"));
            scratch.ok("padfn mca --model-file my.model in.s")
        });
        assert!(old.contains(&format!("Total Cycles:      {cycles}\n")) && old != new, "{cpu}: {old}");
    }
}
