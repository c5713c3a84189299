//! The inputs and flags of `padfn mca`, and what it says of bad ones.

use padfn_tests::Scratch;
use serde_json::Value;

const MCA: &str = "padfn mca --model llvm -mcpu=skylake";

/// Each region as `name: instruction; instruction`.
fn regions(scratch: &Scratch, arguments: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(&scratch.ok(&format!("{MCA} -json {arguments}"))).unwrap();
    let region = |region: &Value| {
        let texts =
            region["Instructions"].as_array().unwrap().iter().map(|text| text.as_str().unwrap().replace('\t', " "));
        format!("{}: {}", region["Name"].as_str().unwrap(), texts.collect::<Vec<_>>().join("; "))
    };
    report["CodeRegions"].as_array().unwrap().iter().map(region).collect()
}

fn with_source(text: impl AsRef<[u8]>) -> Scratch {
    let scratch = Scratch::default();
    scratch.write("in.s", text);
    scratch
}

#[test]
fn a_chain_of_multiplies_takes_three_cycles_each() {
    let scratch = with_source("imul %rax, %rax\n");
    let report = scratch.ok(&format!("{MCA} in.s"));
    assert!(report.contains("Total Cycles:      303\n"), "{report}");
    for other in ["< in.s", "- < in.s", "--hex '48 0f af c0'", "-hex=0x48,0x0F,0xAF,0xC0", "in.s -o out && cat out"] {
        assert_eq!(scratch.ok(&format!("{MCA} {other}")), report, "{other}");
    }
    let long = scratch.ok(&format!("{MCA} -iterations 4000000000 in.s"));
    assert!(long.contains("Total Cycles:      12000000003\n"), "{long}");
}

#[test]
fn the_last_switch_counts() {
    let scratch = with_source("nop\n");
    let shows = |flags: &str, heading| scratch.ok(&format!("{MCA} {flags} in.s")).contains(heading);
    assert!(shows("-timeline=false -all-views", "Timeline view"));
    assert!(!shows("--all-views -timeline=false", "Timeline view"));
    assert!(shows("-verbose", "Register File statistics"));
    assert!(!shows("-all-stats -verbose=false", "Register File statistics"));
}

#[test]
fn macros_conditions_and_includes_expand_and_data_is_ignored() {
    let scratch = with_source(
        ".include \"macros.inc\"\n.set STEP, 8\n.data\ntext: .ascii \"nop; # LLVM-MCA-END\"\n.text\n.p2align 6\n\
         twice %eax\n.if STEP > 8\nhlt\n.else\naddq $STEP, %rdi /* inline */ ; .byte 0x90\n.endif\nrep\nstosb\n",
    );
    scratch.write("macros.inc", ".macro twice register\n.rept 2\nincl \\register\n.endr\n.endm\n");
    assert_eq!(regions(&scratch, "in.s"), [": incl %eax; incl %eax; addq $8, %rdi; rep  stosb %al, %es:(%rdi)"]);
}

#[test]
fn letter_case_does_not_matter() {
    assert_eq!(regions(&with_source("ADDL %EAX, %ebx\n"), "in.s"), [": addl %eax, %ebx"]);
}

#[test]
fn bad_text_is_named_by_file_and_line() {
    let cases = [
        ("nop\n\nfrobnicate %eax\n", "in.s:3: no such instruction"),
        ("nop\nvaddps %zmm0, %zmm1, %zmm2\n", "in.s:2: the model of skylake lacks `vaddps %zmm0, %zmm1, %zmm2`"),
        ("nop\n# LLVM-MCA-BEGIN\n# LLVM-MCA-END\n", "in.s:2: there are no instructions"),
        ("nop\n# LLVM-MCA-BEGIN a\nnop\n", "in.s:2: this region has no LLVM-MCA-END"),
        ("# LLVM-MCA-BEGIN a\nnop\n# LLVM-MCA-END b\n", "in.s:3: `LLVM-MCA-END b` matches no open region"),
        ("# LLVM-MCA-BEGIN\n# LLVM-MCA-BEGIN\n", "in.s:2: overlapping regions need different names"),
        ("nop\n.include \"in.s\"\n", "in.s:2: in.s includes itself"),
        (".include \"missing\"\n", "in.s:1: missing: No such file"),
        ("", "in.s:1: there are no instructions"),
        ("\x01\0\x02", "in.s: neither assembly text nor"),
    ];
    for (text, words) in cases {
        assert_eq!(with_source(text).says(&format!("{MCA} in.s"), 2, words).stdout, "");
    }
}

#[test]
fn unsupported_instructions_can_be_left_out() {
    let scratch = with_source("frobnicate\nvaddps %zmm0, %zmm1, %zmm2\nnop\n");
    assert_eq!(regions(&scratch, "-skip-unsupported-instructions=any in.s"), [": nop"]);
    scratch.says(&format!("{MCA} -skip-unsupported-instructions=any in.s"), 0, "in.s:2: warning");
    scratch.says(&format!("{MCA} -skip-unsupported-instructions=lack-sched in.s"), 2, "in.s:1");
    scratch.says(&format!("{MCA} -skip-unsupported-instructions=parse-failure in.s"), 2, "in.s:2: the model");
}

#[test]
fn bad_flags_say_what_to_do() {
    let scratch = with_source("nop\n");
    scratch.says("padfn mca -mcpu=skylak in.s", 2, "the nearest are skylake");
    scratch.says(&format!("{MCA} -march=aarch64 in.s"), 2, "not `aarch64`");
    scratch.says(&format!("{MCA} --hex 900f"), 2, "--hex: at 0x1: these bytes are no instruction");
    scratch.says(&format!("{MCA} --hex 90z"), 2, "not whole bytes");
    scratch.says(&format!("{MCA} --function f in.s"), 2, "LLVM-MCA-BEGIN");
    scratch.says(&format!("{MCA} -call-latency=4000000000 in.s"), 2, "at most 10000 cycles");
    scratch.says(&format!("{MCA} -timeline -iterations=9999999 -timeline-max-iterations=9999999 in.s"), 2, "rows");
    scratch.says(&format!("{MCA} in.s -o in.s"), 2, "overwrite");
    assert_eq!(scratch.read("in.s"), b"nop\n");
    assert!(scratch.ok("padfn mca -mcpu=help").lines().any(|line| line.split_whitespace().eq([
        "core-avx-i",
        "sandybridge",
        "ivybridge"
    ])));
}

#[test]
fn only_text_needs_an_assembler() {
    let scratch = with_source(".globl f\nf: nop; ret\n");
    scratch.ok("as in.s -o in.o");
    scratch.says(&format!("PATH=$PWD/.bin {MCA} in.s"), 2, "install binutils");
    assert!(scratch.ok(&format!("PATH=$PWD/.bin {MCA} in.o")).contains("Code Region - f"));
}

#[test]
fn functions_loops_and_addresses_of_a_file() {
    let scratch = with_source(
        ".globl first, second, counter\n.type first, @function\n.type second, @function\n\
         first: movl counter(%rip), %eax; ret\n.size first, .-first\n\
         second: 1: movl %esi, %ecx; 2: decl %ecx; jne 2b; decl %edi; jne 1b; ret\n.size second, .-second\n\
         .data\ncounter: .long 0\n",
    );
    scratch.ok("as in.s -o in.o && ar rc lib.a in.o");
    assert_eq!(regions(&scratch, "in.o --function first"), ["first: movl counter(%rip), %eax; retq"]);
    assert_eq!(regions(&scratch, "in.o").len(), 2);
    assert_eq!(regions(&scratch, "lib.a --loops"), ["in.o: second, loop at 0x9: decl %ecx; jne 0x9"]);
    assert_eq!(regions(&scratch, "in.o --range 0x7-0xb"), [".text 0x7-0xb: movl %esi, %ecx; decl %ecx"]);
    scratch.says(&format!("{MCA} in.o --function third"), 2, "in.o: no function is named `third`");
    scratch.says(&format!("{MCA} in.o --function first --loops"), 2, "found no loop");
    scratch.says(&format!("{MCA} in.o --range 0-0x100"), 2, "no code section holds");
}

#[test]
fn a_model_can_be_dumped_edited_and_loaded() {
    let scratch = with_source("imul %rax, %rax\n");
    scratch.ok("padfn mca -mcpu=haswell --dump-model -o my.model");
    let kernels = "-all-views $ROOT/tests/mca/kernels.s";
    assert_eq!(
        scratch.ok(&format!("padfn mca --model-file my.model {kernels}")),
        scratch.ok(&format!("padfn mca -mcpu=haswell {kernels}"))
    );
    scratch.ok("printf 'timing uops=1 latency=10 uses=HWPort1:1\\r\\nforms Imul_r64*:reg\\r\\n' >> my.model");
    assert!(scratch.ok("padfn mca --model-file my.model in.s").contains("Total Cycles:      1003\n"));
    scratch.write("bad.model", "padfn-model 1\nbase haswell\ntiming uses=Port9:1\n");
    scratch.says("padfn mca --model-file bad.model in.s", 2, "bad.model: line 3: unknown resource `Port9`");
}

#[test]
fn the_output_says_what_the_model_was_checked_against() {
    let scratch = Scratch::default();
    assert!(scratch.ok("padfn mca -mcpu=skylake --hex 90").contains("Model of skylake: Checked against measurements"));
    assert!(scratch.ok("padfn mca -mcpu=znver4 --hex 90 -json").contains("Not checked against measurements"));
}

#[test]
fn a_comment_sets_the_latency_of_what_follows() {
    let scratch = with_source("# LLVM-MCA-LATENCY 40\naddq (%rsi), %rsi\n# LLVM-MCA-LATENCY\nimulq %rsi, %rsi\n");
    for model in ["llvm", "hardware"] {
        let hundreds = |flags| cycles(&scratch, &format!("--model {model} {flags} in.s")) / 100;
        assert_eq!(["", "-disable-im"].map(hundreds), [43, 9], "{model}");
    }
    with_source("# LLVM-MCA-LATENCY soon\nnop").says(&format!("{MCA} in.s"), 0, "in.s:1: warning: LLVM-MCA-LATENCY");
    with_source("# LLVM-MCA-LATENCY 10001\nnop").says(&format!("{MCA} in.s"), 2, "at most 10000 cycles");
}

#[test]
fn numbers_take_suffixes_and_jumps_need_no_label() {
    let scratch =
        with_source(".intel_syntax noprefix\n1: and ecx, 0f0h\nor edx, 110b\nadd eax, 1b\nmov eax, [rdi+10h]\n");
    assert_eq!(regions(&scratch, "in.s"), [": and ecx, 240; or edx, 6; add eax, 1; mov eax, dword ptr [rdi + 16]"]);
    let scratch = with_source("jne 1b; jne 2b; jne 3f; jmp .Lelsewhere");
    assert_eq!(regions(&scratch, "in.s"), [": jne 1; jne 2b; jne 3f; jmp .Lelsewhere"]);
}

#[test]
fn the_markers_of_iaca_and_osaca_make_regions() {
    let marked = |start: &str, end: &str| {
        with_source(format!(
            ".globl f\n.type f, @function\nf: cld\n{start}\n1: decl %ecx; jne 1b\n{end}\nret\n.size f, .-f\ng: ret"
        ))
    };
    let (start, end) = ("movl $111, %ebx\n.byte 0x64, 0x67, 0x90", "movl $222, %ebx\n.byte 100\n.byte 103\n.byte 144");
    for scratch in [marked(start, end), marked("movb $111, %gs:111", "movb $222, %gs:222")] {
        assert_eq!(regions(&scratch, "in.s"), ["IACA: decl %ecx; jne 1b"]);
        scratch.ok("as in.s -o in.o");
        let found = regions(&scratch, "in.o");
        assert!(
            matches!(&found[..], [one] if one.starts_with("f, marked at ") && one.contains(": decl %ecx; jne 0x")),
            "{found:?}"
        );
    }
    assert_eq!(regions(&marked("# OSACA-BEGIN", "// OSACA-END"), "in.s"), ["OSACA: decl %ecx; jne 1b"]);
    assert_eq!(regions(&with_source("movl $111, %ebx; nop"), "in.s"), [": movl $111, %ebx; nop"]);
    let open = marked(start, "");
    open.says(&format!("{MCA} in.s"), 2, "in.s:4: this region has no IACA_END");
    open.says(&format!("as in.s -o in.o; {MCA} in.o"), 2, "at 0x1: this IACA marker has no partner");
}

/// The total cycles of the first region on the hardware model.
fn cycles(scratch: &Scratch, arguments: &str) -> u64 {
    let report = scratch.ok(&format!("padfn mca -mcpu=skylake -json {arguments}"));
    serde_json::from_str::<Value>(&report).unwrap()["CodeRegions"][0]["SummaryView"]["TotalCycles"].as_u64().unwrap()
}

#[test]
fn a_load_meets_a_store_through_a_symbol_as_through_a_register() {
    // A load that waits for the store closes a chain of four cycles an iteration.
    let chains = |stored: &str, loaded: &str| {
        cycles(&with_source(format!("movq %rax, {stored}; movl {loaded}, %eax")), "in.s") > 400
    };
    for (stored, loaded, meet) in [
        ("(%rdi)", "4(%rdi)", true),
        ("x(%rip)", "x+4(%rip)", true),
        ("x(%rip)", "4+x(%rip)", true),
        ("x-010(%rip)", "(x + 2*2 - 0x8)(%rip)", true),
        ("x(%rip)", "x+8(%rip)", false),
        ("x(%rip)", "y+4(%rip)", false),
        ("x(%rsp)", "x+4(%rsp)", true),
        ("x(%rsp)", "y(%rsp)", false),
    ] {
        assert_eq!(chains(stored, loaded), meet, "{stored}, {loaded}");
    }
    assert!(cycles(&with_source("pushq %rax; movq x(%rsp), %rax"), "in.s") < 400);
    assert!(cycles(&with_source("movq %rax, x(%rsp); pushq x(%rsp); popq %rax"), "in.s") > 800);

    let scratch = with_source(
        ".globl f, x\n.hidden x\n.type f, @function\nf: movq %rax, x(%rip); movl x+4(%rip), %eax; ret\n.size f, .-f\n\
         .data\nx: .quad 0\n",
    );
    scratch.ok("as in.s -o in.o; ld -shared in.o -o in.so; strip in.so -o stripped.so");
    for file in ["in.o", "in.so", "stripped.so"] {
        assert_eq!(cycles(&scratch, file), cycles(&scratch, "in.s"), "{file}");
    }
}

#[test]
fn text_and_object_agree_on_addresses_relative_to_the_instruction() {
    for second in ["0x100", "0x100-7"] {
        let scratch = with_source(format!("a: addl $1, 0x100(%rip); addl $1, {second}(%rip); jne a"));
        scratch.ok("as in.s -o in.o");
        assert_eq!(cycles(&scratch, "in.s"), cycles(&scratch, "in.o --range 0-0x10"), "{second}");
    }
}

#[test]
fn a_distance_between_labels_is_never_taken_for_a_number() {
    let head = "msg: .ascii \"hello\"\nlen = . - msg\n.set twice, 2 * len\n.equ ahead, 1f - msg\n.set four, 4\n";
    let scratch = with_source(format!(
        "{head}movl $len, %edx; addl $twice, %edx; movl $ahead, %ecx; movl $1f-msg, %ecx; 1: . = . + 2\n\
         .ifdef msg\n.if 0\n.rept len\n.endr\n.endif\n.set len, four - 3\n.rept len\nmovl $len, %eax\n.endr\n.endif\n"
    ));
    assert_eq!(
        regions(&scratch, "in.s"),
        [": movl $len, %edx; addl $twice, %edx; movl $ahead, %ecx; movl $1f-msg, %ecx; movl $1, %eax"]
    );
    for (text, status, words) in [
        (".rept twice / 4\nnop\n.endr", 2, "in.s:6: the value of `twice` is not known"),
        (".ifeq . - msg\nnop\n.endif", 2, "in.s:6: the value of `.` is not known"),
        (".if 0\n.elseif len\nnop\n.endif", 2, "in.s:7: the value of `len` is not known"),
        (".macro put n\nmovl $\\n, %eax\n.endm\nput len", 0, "in.s:9: warning: the value of `len` is not known"),
    ] {
        with_source(format!("{head}{text}\n1: nop\n")).says(&format!("{MCA} in.s"), status, words);
    }
}

#[test]
fn a_region_with_nothing_left_is_dropped_unless_it_is_the_last() {
    let function =
        |name, body| format!(".globl {name}\n.type {name}, @function\n{name}: {body}\n.size {name}, .-{name}\n");
    let lacking = "vaddps %zmm0, %zmm1, %zmm2";
    let scratch = with_source(function("bad", ".byte 6") + &function("good", "ret") + &function("wide", lacking));
    scratch.ok("as in.s -o in.o");
    let skipping = format!("{MCA} -skip-unsupported-instructions");
    assert_eq!(regions(&scratch, "-skip-unsupported-instructions=any in.o"), ["good: retq"]);
    scratch.says(&format!("{skipping}=any in.o"), 0, "at 0x0: warning: these bytes are no instruction");
    scratch.says(&format!("{skipping}=any in.o"), 0, "at 0x2: warning: there are no instructions");
    scratch.says(&format!("{skipping}=lack-sched in.o"), 2, "at 0x0: these bytes are no instruction");
    scratch.says(&format!("{skipping}=any in.o --function wide"), 2, "at 0x2: there are no instructions");
    scratch.says(&format!("{skipping}=any in.o --function bad"), 2, "found no function");

    scratch.write("in.s", "# LLVM-MCA-BEGIN a\nfrobnicate\n# LLVM-MCA-END\n# LLVM-MCA-BEGIN b\nnop\n# LLVM-MCA-END\n");
    assert_eq!(regions(&scratch, "-skip-unsupported-instructions=parse-failure in.s"), ["b: nop"]);
}
