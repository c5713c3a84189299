//! What `Function::apply` makes of several edits at once and of foreign identifiers, and edits that no built-in pass makes.

use padfn::{Edit, Function, InstId, Object, Program, Reason};
use padfn_tests::Scratch;

const SOURCE: &str = "
    .ident \"GCC: (GNU)\"
    .globl main; .type main, @function; main: mov $1, %eax; jmp 1f; .size main, . - main
    .type other, @function; other: neg %eax; 1: ret; .size other, . - other
    .section .note.GNU-stack, \"\", @progbits";

const DOUBLE: &[u8] = &[0x01, 0xc0];
const ADD_3: &[u8] = &[0x83, 0xc0, 3];
const ADD_5: &[u8] = &[0x05, 5, 0, 0, 0];
const TRIPLE: &[u8] = &[0x8d, 0x04, 0x40];

fn ids(function: &Function) -> Vec<InstId> {
    function.own_instructions().iter().map(|inst| inst.id()).collect()
}

/// The exit status of the program, once `edit` has had its functions.
fn status_after(edit: impl FnOnce(&mut Function, &mut Function)) -> i32 {
    let scratch = Scratch::default();
    scratch.write("in.s", SOURCE);
    scratch.ok("gcc -c in.s");
    let bytes = scratch.read("in.o");
    let object = Object::read(&bytes).unwrap();
    let program = Program::lift(&object).unwrap();
    let mut functions = program.functions();
    let [main, other] = &mut functions[..] else { panic!("two functions") };
    edit(main, other);
    scratch
        .write("out.o", padfn_binfmt::rewrite(&program, &functions, &[], padfn::Moving::Never).unwrap().bytes.unwrap());
    scratch.run("gcc out.o -o out; ./out").status.unwrap()
}

#[test]
fn several_edits_of_one_added_instruction() {
    type Editor = fn(InstId) -> Edit;
    let cases: [(Editor, i32); 4] = [
        (|id| Edit::Delete { id }, (1 + 5) * 2),
        (|id| Edit::Replace { id, bytes: TRIPLE.into() }, (3 + 5) * 2),
        (|before| Edit::Insert { before, bytes: TRIPLE.into() }, (3 + 3 + 5) * 2),
        (|after| Edit::Append { after, bytes: TRIPLE.into() }, ((1 + 3) * 3 + 5) * 2),
    ];
    for (second, wanted) in cases {
        let status = status_after(|main, _| {
            main.apply(vec![Edit::Insert { before: ids(main)[1], bytes: [ADD_3, DOUBLE].concat() }]).unwrap();
            let added = ids(main)[1];
            main.apply(vec![Edit::Append { after: added, bytes: ADD_5.into() }, second(added)]).unwrap();
        });
        assert_eq!(status, wanted);
    }
}

#[test]
fn only_its_own_instructions_and_those_that_it_reaches_can_be_edited() {
    let status = status_after(|main, other| {
        let (foreign, shared) = (ids(other)[0], ids(other)[1]);
        let stale = {
            let mut earlier = main.unedited();
            earlier.apply(vec![Edit::Insert { before: earlier.entry(), bytes: DOUBLE.into() }]).unwrap();
            earlier.entry()
        };
        main.apply(vec![Edit::Insert { before: main.entry(), bytes: ADD_3.into() }]).unwrap();
        let entry = main.entry();
        for edits in [
            vec![Edit::Delete { id: foreign }],
            vec![Edit::Delete { id: stale }],
            vec![Edit::AvoidBoundary { first: entry, last: foreign, boundary: 32 }],
            vec![Edit::Delay { before: shared, nops: 1, from: vec![foreign], nops_per_jump: 2 }],
            vec![Edit::Delete { id: entry }; 2],
        ] {
            assert!(main.apply(edits.clone()).is_err(), "{edits:?}");
        }
        main.apply(vec![Edit::Insert { before: shared, bytes: ADD_5.into() }]).unwrap();
    });
    assert_eq!(status, 6);
}

/// `sti` holds interrupts off for one more instruction, so neither a NOP nor a jump to a stub may follow it.
#[test]
fn a_delay_in_a_linked_file_keeps_out_of_the_shadow_of_sti() {
    let scratch = Scratch::default();
    let function = |name: &str, code: &str| {
        format!(".type {name}, @function; {name}: .cfi_startproc; {code}; .cfi_endproc; .size {name}, . - {name}\n")
    };
    let source = [
        ".globl main; .p2align 4\n",
        &function("enables", "sti; ret"),
        ".p2align 4\n",
        &function("loads", "sti; mov $1, %eax; ret"),
        &function("main", "xor %eax, %eax; ret"),
        ".section .note.GNU-stack, \"\", @progbits",
    ];
    scratch.write("in.s", source.concat());
    scratch.ok("gcc in.s -o in");
    let bytes = scratch.read("in");
    let object = Object::read(&bytes).unwrap();
    let program = Program::lift(&object).unwrap();
    let mut functions = program.functions();
    functions.retain(|function| function.has_name("enables") || function.has_name("loads"));
    for function in &mut functions {
        let [.., last, before] = ids(function)[..] else { panic!("two instructions") };
        function.apply(vec![Edit::Delay { before, nops: 6, from: vec![last], nops_per_jump: 2 }]).unwrap();
    }
    assert_eq!(
        padfn_binfmt::rewrite(&program, &functions, &[], padfn::Moving::Never).unwrap().refused,
        [(0, Reason::FixedSequence), (1, Reason::FixedSequence)]
    );
}
