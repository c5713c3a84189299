//! Where a value is held, and what one instruction does to it, seen backwards.

use iced_x86::{ConditionCode, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use crate::decode::is_call;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Location {
    /// A full register.
    Register(Register),
    Memory {
        base: Register,
        index: Register,
        scale: u8,
        displacement: i64,
    },
}

/// Where the value that a location holds behind an instruction was ahead of it.
pub(super) enum Effect {
    /// It is not touched. A stack slot gets another name if the stack pointer moves.
    Kept(Location),
    /// So many of its low bytes are copied from there, and the rest are their extension.
    Copied { from: Location, width: usize },
    /// It is kept, or copied from there, on a condition.
    Selected(Location),
    /// The instruction makes it.
    Written,
    /// It is in memory, and cannot be followed further.
    Lost,
}

fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// The bytes of an operand that is a register or in memory.
pub(super) fn operand_width(instruction: &Instruction, operand: u32) -> usize {
    match instruction.op_kind(operand) {
        OpKind::Register => instruction.op_register(operand).size(),
        _ => instruction.memory_size().size(),
    }
}

impl Location {
    pub fn register(register: Register) -> Self {
        Self::Register(register.full_register())
    }

    pub fn of_operand(instruction: &Instruction, operand: u32) -> Option<Self> {
        use Register::{AH, BH, CH, DH};
        match (operand < instruction.op_count()).then(|| instruction.op_kind(operand))? {
            OpKind::Register if matches!(instruction.op_register(operand), AH | BH | CH | DH) => None,
            OpKind::Register => Some(Self::register(instruction.op_register(operand))),
            OpKind::Memory => Some(Self::Memory {
                base: instruction.memory_base().full_register(),
                index: instruction.memory_index().full_register(),
                scale: instruction.memory_index_scale() as u8,
                displacement: (instruction.memory_displacement32() as i32).into(),
            }),
            _ => None,
        }
    }

    /// Whether a compiler may have spilled a register here.
    pub fn is_stack_slot(self) -> bool {
        matches!(self, Self::Memory { base, index: Register::None, displacement, .. }
            if base == Register::RSP || base == Register::RBP && displacement < 0)
    }

    pub fn is_register_or_slot(self) -> bool {
        matches!(self, Self::Register(_)) || self.is_stack_slot()
    }

    /// Whether a store of `width` bytes is to another field of the same record, and misses the first byte of this one.
    /// Fields do not overlap, so it misses them all.
    fn lies_apart(self, stored: Self, width: usize) -> bool {
        match (self, stored) {
            (
                Self::Memory { base, index: Register::None, displacement, .. },
                Self::Memory { base: other, index: Register::None, displacement: start, .. },
            ) => base == other && !(start..start + width as i64).contains(&displacement),
            _ => false,
        }
    }

    /// A call is taken to keep every register: if it does not, a compiler reads none behind it but the result.
    pub fn effect_of(self, instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Effect {
        use Mnemonic::*;
        if is_call(instruction) {
            return if self.is_register_or_slot() { Effect::Kept(self) } else { Effect::Lost };
        }
        let info = factory.info(instruction);
        let writes = |register: Register| {
            info.used_registers()
                .iter()
                .any(|used| is_write(used.access()) && used.register().full_register() == register)
        };
        let (first, second) = (Self::of_operand(instruction, 0), Self::of_operand(instruction, 1));
        match self {
            Self::Register(register) if !writes(register) => return Effect::Kept(self),
            Self::Register(_) => {}
            Self::Memory { base: Register::RSP, index, scale, displacement } if writes(Register::RSP) => {
                let step = match (instruction.mnemonic(), instruction.try_immediate(1)) {
                    (Push, _) if displacement == 0 => {
                        return first.map_or(Effect::Written, |from| Effect::Copied {
                            from,
                            width: operand_width(instruction, 0),
                        });
                    }
                    (Push | Pop, _) => instruction.stack_pointer_increment().into(),
                    (Add, Ok(amount)) => i64::from(amount as i32),
                    (Sub, Ok(amount)) => -i64::from(amount as i32),
                    _ => return Effect::Lost,
                };
                return Effect::Kept(Self::Memory {
                    base: Register::RSP,
                    index,
                    scale,
                    displacement: displacement + step,
                });
            }
            Self::Memory { base, index, .. } if writes(base) || writes(index) => return Effect::Lost,
            Self::Memory { .. } if first == Some(self) && is_write(info.op0_access()) => {}
            // Nothing points at a spill slot. Other memory may change by any store that is not to the stack.
            Self::Memory { .. } => {
                let is_to_stack = instruction.mnemonic() == Push || first.is_some_and(Self::is_stack_slot);
                let is_apart = first.is_some_and(|stored| self.lies_apart(stored, operand_width(instruction, 0)));
                let may_alias = !self.is_stack_slot()
                    && !is_apart
                    && !is_to_stack
                    && info.used_memory().iter().any(|used| is_write(used.access()));
                return if may_alias { Effect::Lost } else { Effect::Kept(self) };
            }
        }
        match (instruction.mnemonic(), second.filter(|_| first == Some(self))) {
            (Cdqe, _) => Effect::Copied { from: self, width: 4 },
            (Mov | Movzx | Movsx | Movsxd | Movq | Vmovq, Some(from)) => {
                Effect::Copied { from, width: operand_width(instruction, 0).min(operand_width(instruction, 1)) }
            }
            (_, Some(from)) if instruction.condition_code() != ConditionCode::None => Effect::Selected(from),
            _ => Effect::Written,
        }
    }
}
