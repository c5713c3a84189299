//! The unwind data of the routines that padfn adds. All have one frame: `%rbp`, `%rbx` and the flags are pushed in this order,
//! and `%rbp` then points at its own old value.

use gimli::constants::*;
use gimli::{X86, X86_64};

use crate::cfi_program::push_advance;

/// The call frame instructions, for [`Cie::at_entry`](crate::unwind_tables::Cie::at_entry). `prolog` has the offsets behind the
/// three pushes and behind the setting of `%rbp`, and `epilog` those behind the pops of `%rbx` and `%rbp`.
pub fn program(bitness: u32, prolog: [u32; 4], epilog: [u32; 2]) -> Vec<u8> {
    let registers =
        if bitness == 64 { [X86_64::RSP, X86_64::RBP, X86_64::RBX] } else { [X86::ESP, X86::EBP, X86::EBX] };
    let ([stack, frame, other], word) = (registers.map(|register| register.0 as u8), (bitness / 8) as u8);
    let rules: [&[u8]; 6] = [
        &[DW_CFA_def_cfa_offset.0, 2 * word, DW_CFA_offset.0 | frame, 2],
        &[DW_CFA_def_cfa_offset.0, 3 * word, DW_CFA_offset.0 | other, 3],
        &[DW_CFA_def_cfa_offset.0, 4 * word],
        &[DW_CFA_def_cfa.0, frame, 2 * word],
        &[DW_CFA_restore.0 | other],
        &[DW_CFA_def_cfa.0, stack, word, DW_CFA_restore.0 | frame],
    ];
    let (mut out, mut location) = (Vec::new(), 0);
    for (offset, rule) in prolog.into_iter().chain(epilog).zip(rules) {
        push_advance(&mut out, offset - std::mem::replace(&mut location, offset));
        out.extend(rule);
    }
    out
}

/// The `UNWIND_INFO` of Win64, which recognises the epilog by itself.
pub fn win64_info(prolog: [u32; 4]) -> Vec<u8> {
    const VERSION: u8 = 1;
    const RBX: u8 = 3;
    const RBP: u8 = 5;
    const PUSH_NONVOL: u8 = 0;
    /// With an operand of zero, it stands for eight bytes.
    const ALLOC_SMALL: u8 = 2;
    const SET_FPREG: u8 = 3;
    /// In units of 16 bytes, how far above the stack pointer the frame pointer is set.
    const FRAME_OFFSET: u8 = 1;
    let operations = [PUSH_NONVOL | RBP << 4, PUSH_NONVOL | RBX << 4, ALLOC_SMALL, SET_FPREG];
    let codes = prolog.into_iter().zip(operations).rev().flat_map(|(offset, operation)| [offset as u8, operation]);
    [VERSION, prolog[3] as u8, operations.len() as u8, RBP | FRAME_OFFSET << 4].into_iter().chain(codes).collect()
}
