//! Keeps track of where the return address lies, over the few instructions of a short path.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use padfn_binfmt::Inst;

/// The return address's distance from the stack pointer and from the frame pointer, where it is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Stack {
    from_stack: Option<i32>,
    from_frame: Option<i32>,
}

fn register(instruction: &Instruction, operand: u32) -> Register {
    instruction.op_register(operand).full_register()
}

impl Stack {
    pub const AT_ENTRY: Self = Self { from_stack: Some(0), from_frame: None };

    fn distance_from(self, base: Register) -> Option<i32> {
        match base.full_register() {
            Register::RSP => self.from_stack,
            Register::RBP => self.from_frame,
            _ => None,
        }
    }

    /// The return address's distance from a memory operand.
    fn distance_from_operand(self, inst: &Inst) -> Option<i32> {
        let instruction = inst.decoded();
        let is_plain =
            instruction.memory_index() == Register::None && !instruction.has_segment_prefix() && !inst.is_relocated();
        self.distance_from(instruction.memory_base())
            .filter(|_| is_plain)?
            .checked_sub(instruction.memory_displacement32() as i32)
    }

    pub fn is_return_address_read_by(self, inst: &Inst) -> bool {
        let instruction = inst.decoded();
        if instruction.mnemonic() == Mnemonic::Pop {
            return self.from_stack == Some(0);
        }
        let Some(operand) = instruction.op_kinds().position(|kind| kind == OpKind::Memory) else { return false };
        self.distance_from_operand(inst) == Some(0)
            && matches!(
                InstructionInfoFactory::new().info(instruction).op_access(operand as u32),
                OpAccess::Read | OpAccess::ReadWrite
            )
    }

    pub fn after(self, inst: &Inst) -> Self {
        let instruction = inst.decoded();
        let pushed = self.from_stack.and_then(|distance| distance.checked_sub(instruction.stack_pointer_increment()));
        let mut next = Self { from_stack: pushed, ..self };
        let constant =
            || instruction.try_immediate(1).ok().filter(|_| !inst.is_relocated()).map(|constant| constant as i32);
        let old = self.distance_from(register(instruction, 0));
        let written = match instruction.mnemonic() {
            Mnemonic::Leave => {
                let word = if instruction.code() == iced_x86::Code::Leaveq { 8 } else { 4 };
                return Self {
                    from_stack: self.from_frame.and_then(|distance| distance.checked_sub(word)),
                    from_frame: None,
                };
            }
            Mnemonic::Push | Mnemonic::Cmp | Mnemonic::Test => return next,
            Mnemonic::Mov => self.distance_from(register(instruction, 1)),
            Mnemonic::Lea => self.distance_from_operand(inst),
            Mnemonic::Add => old.zip(constant()).and_then(|(old, constant)| old.checked_sub(constant)),
            Mnemonic::Sub => old.zip(constant()).and_then(|(old, constant)| old.checked_add(constant)),
            _ => None,
        };
        match register(instruction, 0) {
            Register::RSP => next.from_stack = written,
            Register::RBP => next.from_frame = written,
            _ => {}
        }
        next
    }
}
