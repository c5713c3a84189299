//! The library, as the author of a pass meets it.

use padfn::iced_x86::{Mnemonic, Register};
use padfn::{Edit, Filter, Function, Inst, Object, Outcome, Pass, Pipeline, Program, Reason};
use padfn_tests::Scratch;

fn assemble(scratch: &Scratch, code: &str) -> Vec<u8> {
    scratch.write("in.s", format!(".globl main; .type main, @function; main: .cfi_startproc\n{code}\n.cfi_endproc; .size main, . - main\n.section .note.GNU-stack, \"\", @progbits"));
    scratch.ok("gcc -g -c in.s");
    scratch.read("in.o")
}

fn find(function: &Function, mnemonic: Mnemonic) -> Inst {
    function.own_instructions().into_iter().find(|inst| inst.decoded().mnemonic() == mnemonic).unwrap()
}

type Editor = fn(&Function) -> Vec<Edit>;

struct Edits(Editor);

impl Pass for Edits {
    fn name(&self) -> &'static str {
        "edits"
    }

    fn run(&self, function: &Function) -> Outcome {
        let mut outcome = Outcome::default();
        outcome.edits = self.0(function);
        outcome
    }
}

/// Runs passes over `in.o`, and tells why its function was left alone, if it was.
fn rewrite(scratch: &Scratch, passes: &[Editor]) -> Result<Option<Reason>, padfn::Error> {
    let pipeline = Pipeline::new(passes.iter().map(|&edits| Box::new(Edits(edits)) as _).collect(), Filter::default());
    let reports = padfn::rewrite(scratch.path("in.o"), scratch.path("out.o"), &pipeline)?;
    Ok(reports[0].findings.functions[0].left_alone)
}

const COUNTS: &str = "xor %eax, %eax; mov $3, %ecx\n1: neg %edx\nadd $2, %eax\ndec %ecx\njnz 1b\nret";
const INCREMENT: [u8; 2] = [0xff, 0xc0];

#[test]
fn the_example_is_short_and_keeps_the_flags_that_are_read() {
    let scratch = Scratch::default();
    assemble(&scratch, "mov $0, %ecx; cmp $1, %edi; mov $0, %eax; sete %al; add %ecx, %eax; add $4, %eax; ret");
    assert_eq!(
        scratch.ok("$(dirname $(readlink .bin/padfn))/zero-idiom-example in.o out.o"),
        "main: clears a register by xor\n"
    );
    assert_eq!(scratch.run("gcc out.o -o out; ./out").status, Some(5));
    scratch.ok("objdump -d out.o | grep 'xor *%ecx,%ecx'; test $(wc -l < $ROOT/examples/zero_idiom.rs) -lt 60");
}

#[test]
fn each_kind_of_edit_runs_where_it_should() {
    let cases: [(Editor, i32); 5] = [
        (|code| vec![Edit::Insert { before: find(code, Mnemonic::Neg).id(), bytes: INCREMENT.into() }], 9),
        (|code| vec![Edit::Append { after: find(code, Mnemonic::Mov).id(), bytes: INCREMENT.into() }], 7),
        (|code| vec![Edit::Append { after: find(code, Mnemonic::Jne).id(), bytes: INCREMENT.repeat(100) }], 106),
        (|code| vec![Edit::Replace { id: find(code, Mnemonic::Neg).id(), bytes: INCREMENT.repeat(70) }], 216),
        (|code| [Mnemonic::Neg, Mnemonic::Add].map(|kind| Edit::Delete { id: find(code, kind).id() }).into(), 0),
    ];
    for (edits, status) in cases {
        let scratch = Scratch::default();
        assemble(&scratch, COUNTS);
        assert_eq!(rewrite(&scratch, &[edits]).unwrap(), None);
        assert_eq!(scratch.run("gcc out.o -o out; ./out").status, Some(status));
        let last_line = "addr2line -se out.o $(objdump -d out.o | awk '/ret/ { print $1 }' | tr -d :)";
        assert_eq!(scratch.ok(last_line), "in.s:7\n");
    }
}

#[test]
fn a_pass_sees_and_edits_what_an_earlier_one_made() {
    let scratch = Scratch::default();
    assemble(&scratch, COUNTS);
    let first = |code: &Function| {
        vec![
            Edit::Delete { id: find(code, Mnemonic::Neg).id() },
            Edit::Append { after: find(code, Mnemonic::Add).id(), bytes: INCREMENT.into() },
        ]
    };
    let second = |code: &Function| {
        let header = code.cfg().block(code.cfg().loops()[0].header).instructions();
        assert_eq!(
            header.iter().map(|inst| inst.decoded().mnemonic()).collect::<Vec<_>>(),
            [Mnemonic::Add, Mnemonic::Inc, Mnemonic::Dec, Mnemonic::Jne]
        );
        vec![
            Edit::Replace { id: header[1].id(), bytes: INCREMENT.repeat(2) },
            Edit::Align { id: header[0].id(), boundary: 64 },
        ]
    };
    assert_eq!(rewrite(&scratch, &[first, second]).unwrap(), None);
    assert_eq!(scratch.run("gcc out.o -o out; ./out").status, Some(12));
    scratch.ok("objdump --disassemble=main out | grep -E '[048c]0:.*add +.0x2'");
}

#[test]
fn what_cannot_be_done_is_a_remark_and_nonsense_is_an_error() {
    let scratch = Scratch::default();
    assemble(&scratch, "lea main(%rip), %rcx; xor %eax, %eax; ret");
    let delete = |code: &Function| vec![Edit::Delete { id: find(code, Mnemonic::Lea).id() }];
    assert_eq!(rewrite(&scratch, &[delete]).unwrap(), Some(Reason::FixedSequence));
    scratch.ok("cmp in.o out.o");
    let jump = |code: &Function| vec![Edit::Insert { before: code.entry(), bytes: vec![0xeb, 0] }];
    assert!(rewrite(&scratch, &[jump]).unwrap_err().to_string().contains("invalid edit"));
}

#[test]
fn nothing_is_appended_ahead_of_a_change_of_the_unwind_rule() {
    let scratch = Scratch::default();
    assemble(&scratch, "push %rbx; .cfi_adjust_cfa_offset 8; pop %rbx; .cfi_adjust_cfa_offset -8; ret");
    let append = |code: &Function| vec![Edit::Append { after: code.entry(), bytes: INCREMENT.into() }];
    assert!(rewrite(&scratch, &[append]).unwrap_err().to_string().contains("change of the stack pointer"));
}

#[test]
fn the_edges_of_a_threaded_interpreter_have_a_limit() {
    let blocks: String = (0..1100).map(|nth| format!(".L{nth}: jmp *.Ltable(, %rdi, 8)\n")).collect();
    let table: String = (0..1100).map(|nth| format!(".quad .L{nth}\n")).collect();
    let code = format!("jmp *.Ltable(, %rdi, 8)\n{blocks}.section .rodata; .Ltable:\n{table}.text");
    let bytes = assemble(&Scratch::default(), &code);
    let object = Object::read(&bytes).unwrap();
    let program = Program::lift(&object).unwrap();
    let functions = program.functions();
    let edges: Vec<_> = functions[0].cfg().blocks().iter().map(|block| block.successors().len()).collect();
    assert_eq!(edges, [vec![1100; 954], vec![0; 147]].concat());
}

#[test]
fn dominators_loops_and_liveness() {
    let bytes = assemble(
        &Scratch::default(),
        "mov $9, %ecx
        1: mov $5, %edx
        2: not %esi; dec %edx; jnz 2b
        test %esi, %esi; js 3f; neg %edi
        3: dec %ecx; jnz 1b
        mov $0, %edx; mov $1, %cl; cmp %eax, %eax; ret",
    );
    let object = Object::read(&bytes).unwrap();
    let program = Program::lift(&object).unwrap();
    let function = &program.functions()[0];
    let (cfg, dominators) = (function.cfg(), function.cfg().dominators());
    let parents: Vec<_> = cfg.ids().map(|id| dominators.immediate(id).map(|parent| parent.index())).collect();
    assert_eq!(parents, [None, Some(0), Some(1), Some(2), Some(3), Some(3), Some(5)]);
    let loops: Vec<Vec<_>> =
        cfg.loops().iter().map(|found| found.blocks.iter().map(|id| id.index()).collect()).collect();
    assert_eq!(loops, [vec![1, 3, 4, 5], vec![2]]);

    let (liveness, at) = (function.liveness(), |mnemonic| find(function, mnemonic).id());
    assert!(liveness.before(at(Mnemonic::Not)).has_register(Register::EDX));
    assert!(!liveness.before(at(Mnemonic::Neg)).has_register(Register::DL));
    // The loop's counter stays live behind it, as writing a byte keeps the rest.
    assert!(liveness.before(cfg.blocks()[6].instructions()[0].id()).has_register(Register::RCX));
    assert!(
        liveness.after(at(Mnemonic::Test)).has_status_flags()
            && !liveness.before(at(Mnemonic::Test)).has_status_flags()
    );
}
