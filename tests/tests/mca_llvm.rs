//! `padfn mca --model llvm` against llvm-mca 22: the same text, and the same JSON.

use padfn_tests::Scratch;
use serde_json::Value;

/// One in order, one with a unified scheduler, and two with register files and queues of their own.
const CPUS: [&str; 4] = ["atom", "skylake", "btver2", "znver3"];
const ALL_MODELS: &str = "atom silvermont sandybridge ivybridge haswell broadwell skylake skylake-avx512 icelake-server \
                          alderlake sapphirerapids lunarlake btver2 bdver2 znver1 znver2 znver3 znver4";
const KERNELS: &str = "$ROOT/tests/mca/kernels.s";

/// llvm-mca prints seventeen digits, of which the last are noise.
fn rounded(value: Value) -> Value {
    match value {
        Value::Number(number) if number.is_f64() => format!("{:.12}", number.as_f64().unwrap()).into(),
        Value::Array(items) => items.into_iter().map(rounded).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, value)| (key, rounded(value))).collect(),
        other => other,
    }
}

#[track_caller]
fn agree(scratch: &Scratch, arguments: &str) {
    let [theirs, ours] = ["llvm-mca-22", "padfn mca --model llvm"].map(|tool| {
        let text = scratch.ok(&format!("{tool} {arguments}"));
        if arguments.contains("-json") { format!("{:#}", rounded(serde_json::from_str(&text).unwrap())) } else { text }
    });
    assert!(theirs.lines().count() > 5, "{arguments}: {theirs}");
    for (number, (theirs, ours)) in theirs.lines().zip(ours.lines()).enumerate() {
        assert_eq!(theirs, ours, "line {} of {arguments}", number + 1);
    }
    assert_eq!(theirs, ours, "{arguments}");
}

fn agree_on_kernels(flags: &[&str]) {
    let scratch = Scratch::default();
    for (cpu, flags) in CPUS.into_iter().flat_map(|cpu| flags.iter().map(move |flags| (cpu, flags))) {
        agree(&scratch, &format!("-mcpu={cpu} -iterations=40 {flags} {KERNELS}"));
        agree(&scratch, &format!("-mcpu={cpu} -iterations=40 {flags} -json {KERNELS}"));
    }
}

#[test]
#[ignore = "needs llvm-mca-22"]
fn every_view() {
    agree_on_kernels(&[
        "-all-views -show-encoding -show-barriers",
        "-instruction-tables",
        "-timeline -timeline-max-iterations=3 -timeline-max-cycles=0 -output-asm-variant=1 -print-imm-hex",
        "-all-views -all-stats=false -summary-view=false --resource-pressure=0 -timeline-max-cycles=30",
    ]);
}

#[test]
#[ignore = "needs llvm-mca-22"]
fn every_sizing_flag() {
    agree_on_kernels(&[
        "-all-views -dispatch=3",
        "-all-views -register-file-size=12",
        "-all-views -lqueue=3",
        "-all-views -squeue=2",
        "-all-views -noalias=false",
        "-all-views -micro-op-queue-size=5",
        "-all-views -micro-op-queue-size=8 -decoder-throughput=2",
        "-all-views -call-latency=7",
    ]);
}

#[test]
#[ignore = "needs llvm-mca-22"]
fn every_model() {
    let scratch = Scratch::default();
    for cpu in ALL_MODELS.split_whitespace() {
        agree(&scratch, &format!("-mcpu={cpu} -all-stats {KERNELS}"));
    }
}

#[test]
#[ignore = "needs llvm-mca-22"]
fn wide_vectors_intel_syntax_and_compiler_output() {
    let scratch = Scratch::default();
    for variant in 0..2 {
        let flags = format!("-all-views -output-asm-variant={variant}");
        agree(&scratch, &format!("-mcpu=icelake-server {flags} $ROOT/tests/mca/vectors.s"));
        agree(&scratch, &format!("-mcpu=znver4 {flags} $ROOT/tests/mca/intel.s"));
    }
    for (compiler, flags) in [("", ""), ("-masm=intel -fno-pic", ""), ("-m32 -fno-pic -D__thread=", "-march=x86")] {
        scratch.ok(&format!("clang-22 -O2 -S {compiler} $ROOT/tests/mca/functions.c -o f.s"));
        agree(&scratch, &format!("-mcpu=haswell -iterations=5 {flags} f.s"));
    }
}

#[test]
#[ignore = "needs llvm-mca-22"]
fn random_blocks() {
    const FORMS: [&str; 18] = [
        "addq Q, Q",
        "imull L, L",
        "movq Q, Q",
        "movl L, L",
        "xorl L, L",
        "subw W, W",
        "movb B, B",
        "sete B",
        "adcq Q, Q",
        "movq 8(Q), Q",
        "movl L, (Q,Q,4)",
        "addl L, (Q)",
        "cmovneq Q, Q",
        "leaq 4(Q,Q,2), Q",
        "mulsd X, X",
        "movaps X, X",
        "paddd (Q), X",
        "divss X, X",
    ];
    let mut random = fastrand::Rng::with_seed(5);
    let mut source = String::new();
    for _ in 0..60 {
        source += "# LLVM-MCA-BEGIN\n";
        for _ in 0..random.usize(1..10) {
            for letter in random.choice(FORMS).unwrap().chars() {
                let register = random.choice(['a', 'b', 'c', 'd']).unwrap();
                source += &match letter {
                    'Q' => format!("%r{register}x"),
                    'L' => format!("%e{register}x"),
                    'W' => format!("%{register}x"),
                    'B' => format!("%{register}{}", random.choice(['l', 'h']).unwrap()),
                    'X' => format!("%xmm{}", random.u8(..4)),
                    other => other.into(),
                };
            }
            source.push('\n');
        }
        source += "# LLVM-MCA-END\n";
    }
    let scratch = Scratch::default();
    scratch.write("random.s", source);
    for cpu in CPUS {
        agree(&scratch, &format!("-mcpu={cpu} -all-views random.s"));
    }
}

#[test]
#[ignore = "needs llvm-mc-22 and clang-22"]
fn any_assembler_reads_any_compiler() {
    let scratch = Scratch::default();
    let compilers = [
        "gcc -g",
        "gcc -masm=intel -fPIC",
        "clang-22 -g",
        "clang-22 --target=x86_64-windows-msvc",
        "clang-22 --target=x86_64-apple-macos11",
    ];
    for compiler in compilers {
        scratch.ok(&format!("{compiler} -O2 -S $ROOT/tests/mca/functions.c -o f.s"));
        let report = scratch.ok("padfn mca -mcpu=skylake -iterations=2 f.s");
        assert!(report.contains("mulss") && report.contains("report"), "{compiler}: {report}");
    }
    let by = |assembler| scratch.ok(&format!("padfn mca -mcpu=skylake --assembler {assembler} {KERNELS}"));
    assert_eq!(by("as"), by("llvm-mc-22"));
    assert_eq!(by("as"), by("clang-22"));
}

#[test]
#[ignore = "needs llvm-mca-22"]
fn latency_comments_custom_behaviour_and_suffixed_numbers() {
    let scratch = Scratch::default();
    scratch.write(
        "in.s",
        "pushq %rax; lfence; andl $0f0h, %ecx\n# LLVM-MCA-LATENCY 12\naddq (%rsi), %rsi; pushq (%rsi); mulq %rsi\n\
         # LLVM-MCA-LATENCY\nmfence; popq %rbx; popq (%rdi); orl $110b, %edx; jne 1b\n",
    );
    for (cpu, flags) in CPUS.into_iter().flat_map(|cpu| ["", "-disable-cb", "-disable-im"].map(|flags| (cpu, flags))) {
        agree(&scratch, &format!("-mcpu={cpu} -timeline -show-barriers {flags} in.s"));
    }
}
