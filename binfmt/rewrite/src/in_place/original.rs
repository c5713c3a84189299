//! The instructions of the input that an edit in place overwrites, or moves into a stub.

use iced_x86::{FlowControl, Instruction};
use padfn_lift::decode::{INT3, falls_through, is_direct_branch, moves_stack};

use crate::assembler::{Code, Operand};

/// An instruction of the input.
#[derive(Clone, Copy)]
pub(super) struct Original<'o> {
    pub at: u32,
    pub bytes: &'o [u8],
    pub instruction: Instruction,
    /// Where its relative operand stands, if it has one.
    pub field: Option<usize>,
}

impl Original<'_> {
    pub fn is_return(&self) -> bool {
        self.instruction.flow_control() == FlowControl::Return
    }

    pub fn is_trap(&self) -> bool {
        self.bytes == [INT3]
    }

    pub fn moves_stack(&self) -> bool {
        self.instruction.flow_control() == FlowControl::Next && moves_stack(&self.instruction)
    }

    pub fn falls_into(&self, address: u64) -> bool {
        falls_through(&self.instruction) && self.instruction.next_ip() == address
    }

    pub fn jumps_to(&self, address: u64) -> bool {
        is_direct_branch(&self.instruction) && self.instruction.near_branch_target() == address
    }

    pub fn end(&self) -> u32 {
        self.at + self.bytes.len() as u32
    }

    /// Code that reaches from its new address what this reached from its old one. It may not be a direct branch, but for a
    /// conditional jump.
    pub fn moved(&self) -> Code {
        let (instruction, code) = (&self.instruction, Code::default());
        match self.field {
            _ if instruction.is_jcc_short_or_near() => {
                code.jump_if(instruction.condition_code(), instruction.near_branch_target())
            }
            Some(field) => {
                code.relative(self.bytes, field as u32, Operand::Memory, instruction.ip_rel_memory_address())
            }
            None => code.bytes(self.bytes),
        }
    }
}
