//! The passes besides `pad-short`, judged by objdump and by running their output.

use padfn_tests::{Scratch, assert_same_lines};

const PASSES: [&str; 4] =
    ["align-branches", "harden-sls", "align-functions", "pad-short,harden-sls,align-functions,align-branches"];

struct Instruction {
    start: u64,
    end: u64,
    text: String,
}

fn disassemble(scratch: &Scratch, file: &str) -> Vec<Instruction> {
    let row = |line: &str| {
        let (start, rest) = line.trim().split_once(":\t")?;
        let (start, (bytes, text)) = (u64::from_str_radix(start, 16).ok()?, rest.split_once('\t')?);
        let text = ["notrack ", "data16 ", "rex.W "]
            .iter()
            .fold(text, |text, prefix| text.trim_start_matches(prefix))
            .to_owned();
        Some(Instruction { start, end: start + bytes.split_whitespace().count() as u64, text })
    };
    scratch.ok(&format!("objdump -dw {file}")).lines().filter_map(row).collect()
}

fn on_boundaries(code: &[Instruction]) -> usize {
    let is_branch = |found: &Instruction| ["j", "call", "ret"].iter().any(|word| found.text.starts_with(word));
    let touches = |pair: &&[Instruction]| {
        let is_fused = pair[0].text.starts_with("test")
            && !pair[0].text.contains('(')
            && pair[1].text.starts_with(['j'])
            && !pair[1].text.starts_with("jmp");
        is_branch(&pair[1]) && pair[usize::from(!is_fused)].start / 32 != pair[1].end / 32
    };
    code.windows(2).filter(touches).count()
}

fn unguarded(code: &[Instruction]) -> usize {
    let leaves = |text: &str| text.starts_with("ret") || text.starts_with("jmp") && text.contains('*');
    (0..code.len())
        .filter(|&nth| leaves(&code[nth].text) && code.get(nth + 1).is_none_or(|next| next.text != "int3"))
        .count()
}

/// Rewrites a case with each pass, and runs it.
fn try_passes(compiler: &str, case: &str, runner: &str) {
    let scratch = Scratch::default();
    scratch.ok(&format!("{compiler} -O2 -g -c $ROOT/tests/cases/{case} -o in.o"));
    let before = disassemble(&scratch, "in.o");
    assert!(unguarded(&before) > 0);
    for passes in PASSES {
        scratch.ok(&format!(
            "padfn --strict --passes {passes} in.o -o out.o; padfn verify in.o out.o
            padfn --passes {passes} out.o -o again.o; cmp out.o again.o
            {compiler} out.o -o out.exe; {runner} ./out.exe"
        ));
        let after = disassemble(&scratch, "out.o");
        assert!(!passes.contains("branches") || on_boundaries(&after) == 0, "{case} {passes}");
        assert!(!passes.contains("sls") || unguarded(&after) == 0, "{case} {passes}");
        if passes.contains("functions") {
            assert_eq!(scratch.ok("nm out.exe | grep ' T main$' | grep -c '[02468ace]0 '"), "1\n");
        }
    }
}

#[test]
fn each_pass_does_its_job_and_the_program_still_runs() {
    for case in ["jump_table.c", "thread_local.c", "unwind_every_step.c"] {
        try_passes("gcc -fPIC -fcf-protection", case, "");
    }
    try_passes("g++", "exceptions.cc", "");
}

#[test]
#[ignore = "needs 32-bit libraries, LLVM, MinGW and Wine"]
fn and_so_on_other_targets() {
    try_passes("gcc -m32 -fPIC", "thread_local.c", "");
    try_passes("clang++-22", "exceptions.cc", "");
    try_passes("x86_64-w64-mingw32-g++ -static", "exceptions.cc", "wine");
    let scratch = Scratch::default();
    scratch.ok(&format!(
        "x86_64-w64-mingw32-gcc -c $ROOT/tests/windows/frames.S -o in.o; padfn --passes {} in.o -o out.o; padfn verify in.o out.o
        x86_64-w64-mingw32-gcc -O2 -DCALLS='\"frames.h\"' $ROOT/tests/windows/step.c out.o -o step.exe; wine step.exe",
        PASSES[3]
    ));
}

#[test]
fn fill_stays_out_of_sequences_that_belong_together() {
    let sequences = [
        ".byte 0x66; lea x@tlsgd(%rip), %rdi; .byte 0x66, 0x66; rex64 call __tls_get_addr@PLT",
        "sti; jmp elsewhere",
        "cmp %esi, %edi; jne elsewhere",
    ];
    for sequence in sequences {
        let scratch = Scratch::default();
        let function = |lead| {
            format!(
                ".p2align 5; .type f{lead}, @function; f{lead}: .fill {lead}, 1, 0x98; {sequence}; ud2; .size f{lead}, . - f{lead}\n"
            )
        };
        scratch.write("in.s", (12..33).map(function).collect::<String>());
        scratch.ok("gcc -c in.s; padfn --strict --passes align-branches in.o -o out.o");
        let after = disassemble(&scratch, "out.o");
        assert!(on_boundaries(&disassemble(&scratch, "in.o")) > 0 && on_boundaries(&after) == 0);
        let is_nop = |found: &Instruction| found.text.contains("nop") || found.text.starts_with("xchg");
        assert!(after.windows(2).all(|pair| !is_nop(&pair[1])
            || is_nop(&pair[0])
            || ["cwtl", "ud2", "jmp"].iter().any(|word| pair[0].text.starts_with(word))));
    }
}

#[test]
fn a_branch_that_cannot_move_is_reported_and_the_others_still_do() {
    let scratch = Scratch::default();
    scratch.write("in.s", ".type f, @function; f: jrcxz 1f; .fill 28, 1, 0x98; call g; .fill 94, 1, 0x98; 1: .fill 30, 1, 0x98; ret; .size f, . - f");
    scratch.says("gcc -c in.s; padfn --passes align-branches in.o -o out.o --remarks remarks", 0, "[branch-range]");
    assert_eq!((on_boundaries(&disassemble(&scratch, "in.o")), on_boundaries(&disassemble(&scratch, "out.o"))), (2, 1));
    assert_eq!(scratch.ok("grep -c Unaligned remarks"), "1\n");
}

#[test]
fn a_branch_that_nothing_reaches_stops_no_other() {
    let scratch = Scratch::default();
    scratch.write("in.s", ".type f, @function; f: .fill 31, 1, 0x98; ret; neg %eax; ret; .size f, . - f");
    scratch.ok("gcc -c in.s; padfn --passes align-branches in.o -o out.o; padfn verify in.o out.o");
    assert_eq!(on_boundaries(&disassemble(&scratch, "out.o")), 0);
}

#[test]
fn unpad_gives_back_the_instructions() {
    let scratch = padfn_tests::with_object();
    scratch.ok("padfn in.o -o padded.o; padfn --strict --passes unpad padded.o -o back.o; padfn verify padded.o back.o
        padfn --passes pad-short,unpad in.o -o both.o; cmp in.o both.o");
    let code = |file| {
        let kept = disassemble(&scratch, file).into_iter().filter(|found| {
            found.text.trim() == "nop" || !found.text.contains("nop") && !found.text.starts_with("xchg")
        });
        let mut words: Vec<_> = kept.map(|found| found.text.split(' ').next().unwrap().to_owned()).collect();
        // A one-byte NOP behind a return or a jump is fill.
        words.dedup_by(|next, last| next == "nop" && ["ret", "jmp"].contains(&last.as_str()));
        words.join("\n")
    };
    assert_ne!(code("in.o"), code("padded.o"));
    assert_same_lines(&code("in.o"), &code("back.o"), "unpad");
}

#[test]
fn unpad_reports_the_nops_of_a_stub_that_jumps_back() {
    let scratch = Scratch::default();
    scratch.write(
        "in.s",
        ".globl f; .type f, @function; f: .cfi_startproc; xor %eax, %eax; ret; .cfi_endproc; .size f, . - f
        .globl g; .type g, @function; g: .cfi_startproc; imul %eax, %eax; ret; .cfi_endproc; .size g, . - g
        .p2align 5; .globl h; .type h, @function; h: ud2; .size h, . - h\n",
    );
    scratch.ok("as in.s -o in.o; ld -shared in.o -o in.so; padfn --strict in.so -o padded.so");
    scratch.ok("objdump -d padded.so | grep -A1 -w nop | grep 'jmp.*<f+0x2>'");
    scratch.says("padfn --strict --passes unpad padded.so -o back.so", 1, "left f alone");
}

#[test]
fn a_linked_file_takes_the_edits_that_fit() {
    let scratch = Scratch::default();
    scratch.ok("gcc -O2 -g $ROOT/tests/linked/step.c $ROOT/tests/linked/detours.S -o app");
    scratch.says("padfn --move never --passes pad-short,harden-sls app -o hard", 0, "no-room");
    scratch.says("padfn --move never --passes align-branches app -o aligned", 0, "no-room");
    scratch.ok("cmp app aligned; padfn verify app hard; ./hard; objdump --disassemble=grows hard | tail -20 | grep -A1 ret | grep int3
        padfn --only grows app -o padded; padfn --strict --only grows --passes unpad padded -o back; padfn verify padded back; ./back");
    assert_eq!(scratch.run("padfn audit --only grows back").status, Some(1));
}

#[test]
fn two_functions_cannot_edit_one_instruction_in_different_ways() {
    use padfn::{Edit, Object, Program, Reason};
    let scratch = Scratch::default();
    scratch.write("in.s", ".type f, @function; f: jmp 1f; .type g, @function; g: cld; 1: ret\n");
    scratch.ok("as in.s -o in.o");
    let input = scratch.read("in.o");
    let object = Object::read(&input).unwrap();
    let program = Program::lift(&object).unwrap();
    let refusals = |insertions: [&[u8]; 2]| {
        let mut functions = program.functions();
        for (function, bytes) in functions.iter_mut().zip(insertions) {
            let before = function.cfg().blocks().last().unwrap().instructions().last().unwrap().id();
            function.apply(vec![Edit::Insert { before, bytes: bytes.into() }]).unwrap();
        }
        padfn_binfmt::rewrite(&program, &functions, &[], padfn::Moving::Never).unwrap().refused
    };
    assert_eq!(refusals([&[0xf8], &[0xf9]]), [(1, Reason::SharedCode)]);
    assert_eq!(refusals([&[0x90], &[0x90, 0x90]]), []);
}
