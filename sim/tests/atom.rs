//! The figures here are those that `llvm-mca-22 -mcpu=atom -instruction-tables` prints.

use iced_x86::Decoder;
use padfn_sim::Model;

fn latency(bits: u32, bytes: &[u8]) -> Option<u32> {
    Model::atom().latency(&Decoder::new(bits, bytes, 0).decode())
}

#[test]
fn atom_issues_two() {
    assert_eq!(Model::atom().issue_width(), 2);
}

#[test]
fn register_and_memory_forms_differ() {
    assert_eq!(latency(64, b"\x8f\xc0"), Some(1), "pop %rax");
    assert_eq!(latency(64, b"\x8f\x00"), Some(3), "pop (%rax)");
    assert_eq!(latency(64, b"\x48\x0f\xaf\xc7"), Some(12), "imul %rdi, %rax");
    assert_eq!(latency(64, b"\xf3\x0f\x1e\xfa"), Some(100), "endbr64");
}

#[test]
fn forms_of_32_bit_mode_have_figures() {
    assert_eq!(latency(32, b"\x53"), Some(1), "push %ebx");
    assert_eq!(latency(32, b"\x40"), Some(1), "inc %eax");
    assert_eq!(latency(32, b"\xe8\0\0\0\0"), Some(1), "call");
    assert_eq!(latency(32, b"\xc3"), Some(79), "ret");
}

#[test]
fn what_atom_lacks_has_no_figure() {
    assert_eq!(latency(64, b"\xc5\xfc\x58\xc1"), None, "vaddps");
    assert_eq!(latency(64, b"\x06"), None, "not an instruction");
}
