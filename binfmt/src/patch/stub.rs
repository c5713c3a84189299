//! Code that is to stand at an address which is not yet known.

use iced_x86::{ConditionCode, FlowControl, Instruction};

use crate::bytes::write_uint;
use crate::lift::decode::{NOP, falls_through, is_direct_branch, moves_stack};

pub(super) const NEAR_JUMP: u32 = 5;
pub(super) const SHORT_JUMP: u32 = 2;

#[derive(Clone, Default)]
pub(super) struct Code {
    bytes: Vec<u8>,
    /// Each 32-bit displacement: where it stands, where its instruction ends, and the address that it reaches.
    references: Vec<(usize, usize, u64)>,
}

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
}

/// iced numbers the conditions as the opcodes do, from one.
fn opcode_bits(condition: ConditionCode) -> u8 {
    condition as u8 - 1
}

impl Code {
    pub fn len(&self) -> u32 {
        self.bytes.len() as u32
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend(bytes);
        self
    }

    pub fn then(mut self, other: &Self) -> Self {
        let start = self.bytes.len();
        self.references
            .extend(other.references.iter().map(|&(field, end, target)| (start + field, start + end, target)));
        self.bytes(&other.bytes)
    }

    pub fn nops(mut self, count: u32) -> Self {
        self.bytes.resize(self.bytes.len() + count as usize, NOP);
        self
    }

    fn branch(self, opcode: &[u8], target: u64) -> Self {
        let mut code = self.bytes(opcode).bytes(&[0; 4]);
        code.references.push((code.bytes.len() - 4, code.bytes.len(), target));
        code
    }

    pub fn jump(self, target: u64) -> Self {
        self.branch(&[0xe9], target)
    }

    pub fn jump_if(self, condition: ConditionCode, target: u64) -> Self {
        self.branch(&[0x0f, 0x80 + opcode_bits(condition)], target)
    }

    pub fn jump_to_next_if(self, condition: ConditionCode) -> Self {
        self.bytes(&[0x70 + opcode_bits(condition), 0])
    }

    /// Adds instructions that reach from their new address what they reached from their old one. None may be a direct
    /// branch, but for a conditional jump.
    pub fn moved(self, originals: &[Original]) -> Self {
        originals.iter().fold(self, |mut code, Original { bytes, instruction, field, .. }| {
            if instruction.is_jcc_short_or_near() {
                return code.jump_if(instruction.condition_code(), instruction.near_branch_target());
            }
            let start = code.bytes.len();
            code.references
                .extend(field.map(|field| (start + field, start + bytes.len(), instruction.ip_rel_memory_address())));
            code.bytes(bytes)
        })
    }

    /// `None` if something lies out of reach from there.
    pub fn at(&self, address: u64) -> Option<Vec<u8>> {
        let mut bytes = self.bytes.clone();
        for &(field, end, target) in &self.references {
            let displacement = i32::try_from(target.wrapping_sub(address + end as u64) as i64).ok()?;
            write_uint(&mut bytes[field..field + 4], displacement as u64);
        }
        Some(bytes)
    }
}
