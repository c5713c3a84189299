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
    /// It comes from text, so its address says nothing of where it will lie.
    pub is_unplaced: bool,
}

/// An instruction, with its bytes.
#[derive(Clone, Debug)]
pub struct Statement {
    pub(crate) instruction: Instruction,
    bytes: [u8; 15],
    pub(crate) spelling: Spelling,
    pub(crate) is_taken: bool,
    pub(crate) latency: Option<u32>,
}

impl Statement {
    /// Decodes the instruction at the start of `bytes`. `bitness` is 16, 32 or 64.
    pub fn decode(bitness: u32, bytes: &[u8], address: u64) -> Option<Statement> {
        let instruction = Decoder::try_with_ip(bitness, bytes, address, DecoderOptions::NONE).ok()?.decode();
        let mut own = [0; 15];
        own[..instruction.len()].copy_from_slice(&bytes[..instruction.len()]);
        let spelling = Spelling::default();
        (!instruction.is_invalid()).then_some(Statement {
            instruction,
            bytes: own,
            spelling,
            is_taken: false,
            latency: None,
        })
    }

    /// The same instruction, to be printed with these operands.
    pub fn spelled(self, spelling: Spelling) -> Statement {
        Statement { spelling, ..self }
    }

    /// The same jump, on a path that takes it. The next statement of the block is then its target.
    pub fn taken(self) -> Statement {
        Statement { is_taken: true, ..self }
    }

    /// The same instruction, with this latency in place of the model's.
    pub fn with_latency(self, cycles: u32) -> Statement {
        Statement { latency: Some(cycles), ..self }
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

/// Whether a block ends in a jump, which is taken to lead back to its start.
pub(crate) fn is_loop(block: &[Statement]) -> bool {
    let is_jump = |last: &Instruction| last.is_jcc_short_or_near() || last.is_jmp_short_or_near() || last.is_loop();
    block.last().is_some_and(|last| last.is_taken || is_jump(&last.instruction))
}
