//! What the front end needs to know of an instruction.

use super::{Known, fusion};
use iced_x86::{CodeSize, OpKind};

#[derive(Clone, Debug)]
pub(crate) struct Encoding {
    pub length: u8,
    pub opcode_offset: u8,
    /// A prefix changes the length of its immediate.
    pub changes_length: bool,
    /// Micro-ops out of the decoder. Zero for a branch that fuses with the instruction before it.
    pub uops: u32,
    pub complex: bool,
    /// It could fuse with a branch.
    pub fusible: bool,
    /// Its operations, and the dispatch slots that they take.
    pub ops: u32,
    pub slots: u32,
}

impl Encoding {
    pub(super) fn new(known: &Known, uops: u32, ops: u32, slots: u32) -> Encoding {
        let (instruction, bytes) = (known.instruction, known.bytes);
        let is_64_bit = instruction.code_size() == CodeSize::Code64;
        let is_prefix = |byte: &&u8| {
            matches!(**byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3)
                || is_64_bit && **byte >> 4 == 4
        };
        let prefixes = bytes.iter().take_while(is_prefix).count();
        let escape = match bytes[prefixes..] {
            [0x0f, 0x38 | 0x3a, ..] | [0xc5, ..] => 2,
            [0x0f, ..] => 1,
            [0xc4, ..] => 3,
            _ => 0,
        };
        // The decoders go by the opcode byte, which `pop %r12` shares with `pop %rsp`.
        let pops_like_rsp = matches!(bytes, [0x5c] | [0x41, 0x5c]);
        Encoding {
            length: bytes.len() as u8,
            opcode_offset: (prefixes + escape) as u8,
            changes_length: bytes[..prefixes].contains(&0x66)
                && instruction.op_kinds().any(|kind| kind == OpKind::Immediate16),
            fusible: fusion::is_fusible(instruction),
            complex: uops > 1 || known.timing.complex || pops_like_rsp,
            uops,
            ops,
            slots,
        }
    }
}
