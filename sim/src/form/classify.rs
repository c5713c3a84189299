//! An instruction's shape. The generator compiles this file too, so both sides sort instructions alike.

use super::shape::Shape;
use iced_x86::{Instruction, Mnemonic, OpKind, Register, RoundingControl};

impl Shape {
    pub fn of(instruction: &Instruction) -> Shape {
        let (mut memory, mut last, mut same) = (false, Register::None, false);
        for operand in 0..instruction.op_count() {
            match instruction.op_kind(operand) {
                OpKind::Memory => memory = true,
                OpKind::Register => {
                    let register = instruction.op_register(operand);
                    (same, last) = (register == last, register);
                }
                _ => {}
            }
        }
        let indexed_lea = instruction.mnemonic() == Mnemonic::Lea && instruction.memory_index() != Register::None;
        let based = instruction.memory_base() != Register::None && instruction.memory_displacement64() != 0;
        let rounding = instruction.rounding_control() != RoundingControl::None || instruction.suppress_all_exceptions();
        let carries = matches!(instruction.mnemonic(), Mnemonic::Adc | Mnemonic::Sbb);
        let bits = [
            (Self::MEMORY, memory),
            (Self::BROADCAST, instruction.is_broadcast()),
            (Self::MASK, instruction.has_op_mask()),
            (Self::ZEROING, instruction.zeroing_masking()),
            (Self::ROUNDING, rounding),
            (Self::LOCK, instruction.has_lock_prefix()),
            (Self::SAME, same && !memory),
            (Self::THREE_PART, indexed_lea && based),
            (Self::SCALED, indexed_lea && instruction.memory_index_scale() != 1),
            (Self::OF_ZERO, carries && !memory && instruction.try_immediate(1).is_ok_and(|value| value == 0)),
            (Self::RELATIVE, instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand()),
        ];
        Shape(bits.iter().fold(0, |shape, &(bit, set)| shape | if set { bit } else { 0 }))
    }
}
