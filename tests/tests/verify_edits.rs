//! The check before each write of a linked file requires every edit once, at its place, on the paths that need it.

use padfn::{Edit, Function, InstId, Object, Program};
use padfn_tests::Scratch;

const NOP: u8 = 0x90;
const RET: u8 = 0xc3;
const INT3: u8 = 0xcc;
const CLC: u8 = 0xf8;
const CMC: u8 = 0xf5;
const CLD: u8 = 0xfc;
const JMP: u8 = 0xeb;
const JZ: u8 = 0x74;
const JS: u8 = 0x78;

/// A library with one function, which has a cave behind it. With `has_lines`, a line starts at the entry alone.
struct Library {
    bytes: Vec<u8>,
    /// The function's offset in the file.
    start: usize,
}

impl Library {
    fn new(code: &[u8], has_lines: bool) -> Self {
        let scratch = Scratch::default();
        let listed: Vec<_> = code.iter().map(u8::to_string).collect();
        let line = if has_lines { ".file 1 \"in.c\"; .loc 1 1" } else { "" };
        scratch.write(
            "in.s",
            format!(
                ".p2align 5; .globl f; .type f, @function; f: {line}; cld; .byte {}; .p2align 5, 0xcc
                .globl g; .type g, @function; g: ud2",
                listed.join(", ")
            ),
        );
        scratch.ok("gcc -shared -nostdlib in.s -o in");
        let bytes = scratch.read("in");
        let wanted = [&[CLD], code, &[INT3; 4]].concat();
        let start = bytes.windows(wanted.len()).position(|bytes| bytes == wanted).unwrap() + 1;
        Self { bytes, start }
    }

    /// What the check says of an output in which the code reads `code`. `edits` gets the code's instructions.
    fn verdict(&self, edits: impl Fn(&[InstId]) -> Vec<Edit>, code: &[u8]) -> String {
        let object = Object::read(&self.bytes).unwrap();
        let program = Program::lift(&object).unwrap();
        let mut functions = program.functions();
        functions.retain(|function: &Function| function.has_name("f"));
        let ids: Vec<_> = functions[0].own_instructions().iter().skip(1).map(|inst| inst.id()).collect();
        functions[0].apply(edits(&ids)).unwrap();
        let mut output = self.bytes.clone();
        output[self.start..][..code.len()].copy_from_slice(code);
        padfn_binfmt::verify_edits(&program, &functions, &output).map_or("sound".into(), |found| found.to_string())
    }

    #[track_caller]
    fn assert_verdicts(&self, edits: impl Fn(&[InstId]) -> Vec<Edit>, outputs: &[(&[u8], &str)]) {
        for (code, words) in outputs {
            let verdict = self.verdict(&edits, code);
            assert!(verdict.contains(words), "{code:02x?}: wanted {words:?}, found {verdict:?}");
        }
    }
}

#[test]
fn an_inserted_instruction_is_required_once_at_its_place() {
    Library::new(&[CLD, CMC, RET], true).assert_verdicts(
        |ids| vec![Edit::Insert { before: ids[1], bytes: vec![CLC] }],
        &[
            (&[CLD, CLC, CMC, RET], "sound"),
            (&[CLD, CMC, RET], "missing"),
            (&[CLD, CLC, CLC, CMC, RET], "differs"),
            (&[CLD, CLC, CMC, CLC, RET], "differs"),
            (&[CLD, CMC, CLC, RET], "missing"),
            (&[CLC, CLD, CMC, RET], "differs"),
            (&[CLD, CLC, NOP, CMC, RET], "not asked for"),
        ],
    );
}

#[test]
fn a_deletion_and_a_trap_are_required() {
    Library::new(&[CMC, NOP, RET], true).assert_verdicts(
        |ids| vec![Edit::Delete { id: ids[1] }],
        &[(&[CMC, RET, INT3], "sound"), (&[CMC, NOP, RET], "not asked for"), (&[RET, INT3, INT3], "differs")],
    );
    Library::new(&[CMC, RET], true).assert_verdicts(
        |ids| vec![Edit::Append { after: ids[1], bytes: vec![INT3] }],
        &[(&[CMC, RET, INT3], "sound"), (&[CMC, RET, NOP], "missing"), (&[CMC, RET, NOP, INT3], "missing")],
    );
}

#[test]
fn a_delay_is_required_in_full_and_once() {
    Library::new(&[CMC, RET], true).assert_verdicts(
        |ids| vec![Edit::Delay { before: ids[1], nops: 3, from: vec![ids[0]], nops_per_jump: 2 }],
        &[
            (&[CMC, NOP, NOP, NOP, RET], "sound"),
            (&[CMC, JMP, 0, NOP, RET], "sound"),
            (&[CMC, RET], "too few"),
            (&[CMC, NOP, NOP, RET], "too few"),
            (&[CMC, JMP, 0, RET], "too few"),
            (&[CMC, NOP, NOP, NOP, NOP, NOP, NOP, RET], "not asked for"),
            (&[NOP, NOP, NOP, CMC, RET], "not asked for"),
        ],
    );
}

/// Two jumps and a fall-through lead to the return, and the stubs stand behind it.
const BRANCHES: [u8; 6] = [JZ, 3, JS, 1, CMC, RET];

#[test]
fn a_delay_is_required_on_each_path_that_it_lists() {
    Library::new(&BRANCHES, true).assert_verdicts(
        |ids| vec![Edit::Delay { before: ids[3], nops: 2, from: vec![ids[0], ids[1]], nops_per_jump: 2 }],
        &[
            (&[JZ, 4, JS, 2, CMC, RET, NOP, NOP, RET], "sound"),
            (&[JZ, 4, JS, 1, CMC, RET, NOP, NOP, RET], "too few"),
            (&[JZ, 3, JS, 2, CMC, RET, NOP, NOP, RET], "too few"),
            (&[JZ, 4, JS, 3, CMC, RET, NOP, NOP, RET], "too few"),
        ],
    );
}

#[test]
fn a_stub_has_to_come_back_to_where_a_line_may_start() {
    Library::new(&BRANCHES, false).assert_verdicts(
        |ids| vec![Edit::Delay { before: ids[3], nops: 3, from: vec![ids[0]], nops_per_jump: 2 }],
        &[
            (&[JZ, 4, JS, 1, CMC, RET, NOP, JMP, -4_i8 as u8], "sound"),
            (&[JZ, 4, JS, 1, CMC, RET, NOP, NOP, NOP, RET], "breakpoint"),
            (&[JZ, 4, JS, 1, CMC, RET, NOP, JMP, -3_i8 as u8], "loops"),
        ],
    );
}

/// A stub comes back to a block whose own return has grown into the cave, so the function's size has to follow.
#[test]
fn growth_behind_a_stub_is_seen() {
    let scratch = Scratch::default();
    scratch.write(
        "in.s",
        ".p2align 4; .globl f; .type f, @function; f: .cfi_startproc
        test %edi, %edi; jne 2f; mov $5, %eax; cltd; idiv %esi
        1: ret
        2: cmp $1000, %esi; jne 1b; xor %eax, %eax; ret; .cfi_endproc; .size f, . - f
        .p2align 4; .type g, @function; g: .cfi_startproc; jmp f; .cfi_endproc; .size g, . - g",
    );
    // With one row for the whole function, the comparison and the jump move together.
    scratch.ok("sed -i 's/f: .cfi_startproc/&; .file 1 \"f.c\"; .loc 1 1/' in.s; gcc -shared -nostdlib -Wl,-Bsymbolic in.s -o in
        padfn --strict --threshold 8 in -o out; padfn verify in out");
}

/// The second jump to the return stands in a case of a switch, which is not proved to be code.
#[test]
fn a_predecessor_behind_a_jump_table_is_delayed_at_the_return() {
    let scratch = Scratch::default();
    scratch.write(
        "in.s",
        ".p2align 4; .globl f; .type f, @function; f: .cfi_startproc
        cmp $1, %edi; ja 1f; mov %edi, %eax; lea table(%rip), %rdx; movslq (%rdx,%rax,4), %rax; add %rdx, %rax; jmp *%rax
        .p2align 4; 2: test %esi, %esi; je 1f
        3: div %esi; div %esi; div %esi
        1: ret; .cfi_endproc; .size f, . - f
        .p2align 6; .type g, @function; g: ud2; .size g, . - g
        .section .rodata; table: .long 2b - table, 3b - table",
    );
    scratch.ok(
        "gcc -shared -nostdlib in.s -o in; padfn --strict --threshold 14 in -o out; padfn audit --threshold 14 out",
    );
}
