//! Functions whose paths, graphs or edits would take minutes or gigabytes. Each command gets a cap on both, and has to finish
//! or to name the limit that the input is past.

use padfn_tests::Scratch;

const CAPS: &str = "ulimit -v 1000000 -t 60; export MALLOC_ARENA_MAX=1";

const COMMANDS: [&str; 8] = [
    "-o out",
    "-o out --threshold 32",
    "-o out --threshold 32 --policy llvm",
    "-o out --passes unpad,counters,harden-sls,align-branches",
    "-o out --report report.html",
    "audit --threshold 32",
    "cfg",
    "counters",
];

fn function(name: &str, code: &str) -> String {
    format!(".type {name}, @function\n{name}: {code}\n.size {name}, . - {name}\n")
}

fn each(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|nth| line(nth) + "\n").collect()
}

/// A function that jumps to any of its handlers, or to its return.
fn interpreter(handlers: usize, handler: impl Fn(usize) -> String) -> String {
    let code = format!("jmp *%rdi\n{}.Lend: ret", each(handlers, |nth| format!(".L{nth}: {}", handler(nth))));
    format!("{}.data\n.quad .Lend\n{}", function("run", &code), each(handlers, |nth| format!(".quad .L{nth}")))
}

fn assemble(assembly: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch.write("in.s", assembly);
    scratch.ok("as in.s -o in.o");
    scratch
}

#[track_caller]
fn finishes(scratch: &Scratch, command: &str) {
    let ran = scratch.run(&format!("{CAPS}; padfn {command} -j1 in.o > /dev/null"));
    assert!(matches!(ran.status, Some(0 | 1)), "{command}: {ran:?}");
}

#[track_caller]
fn is_refused(scratch: &Scratch, command: &str) {
    scratch.says(&format!("{CAPS}; padfn {command} -j1 in.o > /dev/null"), 2, "past the limit");
    assert!(!scratch.path("out").exists());
}

#[test]
fn a_threaded_interpreter_is_walked_once() {
    let scratch = assemble(&interpreter(600, |nth| format!("add ${nth}, %eax; jmp *%rsi")));
    COMMANDS.iter().for_each(|command| finishes(&scratch, command));
    scratch.ok("padfn --strict --threshold 32 in.o -o out; padfn audit --strict --threshold 32 out");
    assert_ne!(scratch.read("in.o"), scratch.read("out"));
}

#[test]
fn a_switch_of_many_short_returns() {
    let scratch = assemble(&interpreter(20_000, |_| "ret".into()));
    ["-o out", "cfg", "audit"].iter().for_each(|command| finishes(&scratch, command));
}

#[test]
fn many_alignments_that_cannot_be_met() {
    let code = "\n.rept 100000\njz 1f; .fill 9, 1, 0xfc; 1:\n.endr\nmovups f(%rip), %xmm0; ret";
    finishes(&assemble(&function("f", code)), "-o out --passes align-branches");
}

#[test]
fn many_uses_of_one_function_or_table() {
    for used in [
        "jz 1f; .p2align 4; 1: movups 1b(%rip), %xmm0",
        "jz 1f; lea .Ltable(%rip), %rax; add %rcx, %rax; jmp *(%rdx); 1:",
        "lea .Ltable(%rip), %rax; movzbl (%rax, %rcx), %edx; add %rax, %rdx; call *%rdx",
    ] {
        let user = function("user", &format!("\n.rept 20000\n{used}\n.endr\nret"));
        finishes(&assemble(&format!("{}{user}.Ltable: .zero 80000\n", function("short", "ret"))), "-o out");
    }
}

#[test]
fn many_linked_functions_that_share_a_return() {
    let entries = each(16_000, |nth| function(&format!("entry{nth}"), "jmp .Lreturn"));
    let scratch = assemble(&(entries + &function("last", "cld; .Lreturn: ret")));
    scratch.ok("ld -shared in.o -o in.so; mv in.so in.o");
    finishes(&scratch, "-o out");
}

#[test]
fn paths_that_multiply_are_refused() {
    let scratch = assemble(&interpreter(2000, |nth| format!("sub ${}, %rsp; jmp *%rsi", 8 * nth * nth)));
    is_refused(&scratch, "-o out --threshold 32");
}

#[test]
fn functions_that_all_share_one_long_body_are_refused() {
    let entries = each(4000, |nth| function(&format!("entry{nth}"), "jmp .Lbody"));
    let scratch = assemble(&(entries + &function("body", "cld; .Lbody: .fill 20000, 1, 0xfc; ret")));
    is_refused(&scratch, "counters");
    finishes(&scratch, "-o out");
}

#[test]
fn code_that_is_all_branches_is_refused() {
    let scratch = assemble(&function("f", ".fill 600000, 2, 0x0074; ret"));
    is_refused(&scratch, "-o out --passes align-branches");
    is_refused(&scratch, "audit --passes align-branches");
}

#[test]
fn running_out_of_memory_is_an_error_like_any_other() {
    let scratch = assemble(&function("f", ".fill 6000000, 1, 0xfc; ret"));
    scratch.fails("ulimit -v 300000 -c 0; padfn counters -j1 in.o", "out of memory");
}
