//! Code whose analysis would take minutes or gigabytes, were the work not in proportion to its size.

use padfn_tests::Scratch;

/// Builds a program in which `body` follows a short `main`, as `in.o` and `in`.
fn build(body: &str) -> Scratch {
    let scratch = Scratch::default();
    let main = ".globl main; .type main, @function; main: xor %eax, %eax; ret; .size main, . - main; .p2align 4";
    scratch.write("in.s", format!("{main}\n.type f, @function; f:\n{body}\n.section .note.GNU-stack, \"\", @progbits"));
    scratch.ok("gcc -c in.s; gcc in.o -o in");
    scratch
}

fn repeat(count: usize, code: &str) -> String {
    format!(".rept {count}\n{code}\n.endr\n")
}

const PADFN: &str = "ulimit -v 400000 -t 20; MALLOC_ARENA_MAX=1 RAYON_NUM_THREADS=2 padfn --stats";

/// Pads the object, runs it, and returns the statistics.
fn pad_object(body: &str) -> String {
    build(body).ok(&format!("({PADFN} in.o -o out.o); gcc out.o -o out; ./out"))
}

fn pad_program(body: &str) {
    build(body).ok(&format!("({PADFN} in -o out); ./out; if cmp -s in out; then exit 1; fi"));
}

#[test]
fn many_addresses_that_share_many_uses() {
    let (takers, uses) = (repeat(3000, "jz 1f; lea main(%rip), %rbx; jmp 2f; 1:"), repeat(15_000, "mov (%rbx), %al"));
    let statistics = pad_object(&format!("{takers}2: {uses}ret; .size f, . - f"));
    assert!(statistics.contains("address-arithmetic"), "{statistics}");
}

#[test]
fn many_reads_of_one_function() {
    pad_object(&format!("{}ret; .size f, . - f", repeat(20_000, "1: movups 1b(%rip), %xmm0")));
}

#[test]
fn many_addresses_that_reach_one_jump_through_a_register() {
    let takers = repeat(40_000, "jz 1f; lea main(%rip), %rbx; jnz 2f; xor %ebx, %ebx; 1:");
    let statistics = pad_object(&format!("{takers}ret; 2: jmp *%rdx; .size f, . - f"));
    assert!(!statistics.contains("address-arithmetic"), "{statistics}");
}

#[test]
fn many_functions_that_share_a_table() {
    let functions = repeat(20_000, ".cfi_startproc; lea 1f(%rip), %rax; jmp *%rdx; .cfi_endproc");
    pad_program(&format!("ret; .size f, . - f\n{functions}1: .zero 16384"));
}

#[test]
fn many_jumps_into_one_run_that_ends_badly() {
    let jumps: String = (0..40_000).map(|nth| format!("jz 1f + {}\n", 2 * nth)).collect();
    pad_program(&format!("{jumps}ret; .size f, . - f\n1: {}.byte 6", repeat(40_000, "mov %eax, %ebx")));
}
