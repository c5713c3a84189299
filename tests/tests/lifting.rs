//! The functions and control-flow graphs that lifting finds.

use padfn_binfmt::{Block, Object, Program};
use padfn_tests::Scratch;

/// Each function as its names and its blocks. A block is its mnemonics, its successors behind `>`, and its landing pad
/// behind `!`.
fn graphs(assembly: &str) -> Vec<String> {
    let macros =
        ".macro begin name; .type \\name, @function; \\name:; .endm\n.macro end name; .size \\name, . - \\name; .endm";
    let scratch = Scratch::default();
    scratch.write("in.s", format!("{macros}\n{assembly}\n"));
    scratch.ok("as in.s -o in.o");
    let bytes = scratch.read("in.o");
    let object = Object::read(&bytes).unwrap();
    let program = Program::lift(&object).unwrap();
    let block = |block: &Block| {
        let mnemonics = block.instructions().iter().map(|inst| format!("{:?}", inst.decoded().mnemonic()));
        let successors = block.successors().iter().map(|next| format!(">{}", next.index()));
        let pad = block.landing_pad().map(|pad| format!("!{}", pad.index()));
        mnemonics.chain(successors).chain(pad).collect::<Vec<_>>().join(" ").to_lowercase()
    };
    let functions = program.functions();
    let graphs = functions.iter().map(|function| {
        let blocks: Vec<_> = function.cfg().blocks().iter().map(block).collect();
        format!("{}: {}", function.names().collect::<Vec<_>>().join("="), blocks.join(" | "))
    });
    graphs.collect()
}

#[test]
fn branches_loops_and_calls() {
    let code = "begin f; test %edi, %edi; je 2f; 1: call g; dec %edi; jne 1b; 2: jmp g; end f; begin g; ret; end g";
    assert_eq!(graphs(code), ["f: test je >1 >2 | call dec jne >2 >1 | jmp", "g: ret"]);
}

#[test]
fn a_table_of_addresses() {
    let code =
        "begin f; jmp *3f(, %rdi, 8); 1: inc %eax; 2: ret; 4: ud2; end f; .section .rodata; 3: .quad 2b, 1b, 4b, 2b";
    assert_eq!(graphs(code), ["f: jmp >1 >2 >3 | inc >2 | ret | ud2"]);
}

#[test]
fn each_table_of_offsets_belongs_to_its_own_jump() {
    let code = "
        .macro switch table; lea \\table(%rip), %rdx; movslq (%rdx, %rdi, 4), %rax; add %rdx, %rax; jmp *%rax; .endm
        begin f; switch .La; 1: switch .Lb; 2: ret; 3: inc %eax; ret; 4: dec %eax; ret; end f
        .section .rodata; .La: .long 1b - .La, 2b - .La; .Lb: .long 3b - .Lb, 4b - .Lb";
    assert_eq!(graphs(code), ["f: lea movsxd add jmp >1 >2 | lea movsxd add jmp >3 >4 | ret | inc ret | dec ret"]);
}

#[test]
fn a_call_with_a_landing_pad_ends_its_block() {
    let code = "
        begin f; .cfi_startproc; .cfi_personality 3, __gxx_personality_v0; .cfi_lsda 3, .Ltable
        call safe; 1: call risky; 2: ret; 3: call _Unwind_Resume; .cfi_endproc; end f
        .section .gcc_except_table, \"a\"; .Ltable: .byte 0xff, 0xff, 1, 4; .uleb128 1b - f, 2b - 1b, 3b - f, 0";
    assert_eq!(graphs(code), ["f: call call >1 !2 | ret | call"]);
}

#[test]
fn a_cold_part_is_in_its_functions_graph() {
    let code = "
        begin f; test %edi, %edi; js f.cold; 1: ret; end f
        .section .text.unlikely, \"ax\"; begin f.cold; neg %edi; jmp 1b; end f.cold";
    assert_eq!(graphs(code)[0], "f: test js >1 >2 | ret | neg jmp >1");
}

#[test]
fn aliases_are_one_function_with_the_public_name_first() {
    assert_eq!(
        graphs(".globl public; begin hidden; begin public; ret; end hidden; end public"),
        ["public=hidden: ret"]
    );
}

#[test]
fn falling_into_the_next_function_leaves_the_graph() {
    let code = "begin f; inc %edi; end f; begin g; mov %edi, %eax; call abort; end g; begin h; ret; end h";
    assert_eq!(graphs(code), ["f: inc", "g: mov call", "h: ret"]);
}

#[test]
fn data_and_fill_are_in_no_block() {
    let code = "begin f; jmp 1f; 2: .byte 0xc3, 0x06, 0xc3; 1: mov 2b(%rip), %al; ret; end f; .p2align 4; .type t, @object; t: ret";
    assert_eq!(graphs(code), ["f: jmp >1 | mov ret"]);
}

#[test]
fn functions_are_found_without_typed_symbols() {
    let code = ".globl bare; bare: call 1f; ret; 1: inc %eax; ret; .cfi_startproc; dec %eax; ret; .cfi_endproc";
    assert_eq!(graphs(code), ["bare: call ret", ": inc ret", ": dec ret"]);
}
