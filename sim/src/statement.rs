//! An instruction to simulate.

use crate::Syntax;
use crate::form;
use iced_x86::{Decoder, DecoderOptions, Instruction};

/// What an instruction's source or relocations say of its operands, and its bytes do not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Spelling {
    /// The memory operand's displacement, if it is symbolic. Two accesses can meet if theirs differ only by added numbers.
    pub displacement: Option<String>,
    /// The bytes hold the displacement's final value, as in a linked file, so its name is only for show.
    pub is_resolved: bool,
    /// The immediate or the branch target, if it is symbolic.
    pub operand: Option<String>,
    /// The immediate as it was written, which may be signed or not.
    pub immediate: Option<i64>,
}

/// An instruction, with its bytes.
#[derive(Clone, Debug)]
pub struct Statement {
    pub(crate) instruction: Instruction,
    bytes: [u8; 15],
    pub(crate) spelling: Spelling,
}

impl Statement {
    /// Decodes the instruction at the start of `bytes`. `bitness` is 16, 32 or 64.
    pub fn decode(bitness: u32, bytes: &[u8], address: u64) -> Option<Statement> {
        let instruction = Decoder::try_with_ip(bitness, bytes, address, DecoderOptions::NONE).ok()?.decode();
        let mut own = [0; 15];
        own[..instruction.len()].copy_from_slice(&bytes[..instruction.len()]);
        (!instruction.is_invalid()).then(|| Statement { instruction, bytes: own, spelling: Spelling::default() })
    }

    /// The same instruction, to be printed with these operands.
    pub fn spelled(self, spelling: Spelling) -> Statement {
        Statement { spelling, ..self }
    }

    /// The decoded instruction.
    pub fn instruction(&self) -> &Instruction {
        &self.instruction
    }

    /// Its encoding.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.instruction.len()]
    }

    /// The instruction as LLVM prints it, with a tab after the mnemonic.
    pub fn text(&self, syntax: Syntax) -> String {
        form::text(self, syntax, false)
    }
}
