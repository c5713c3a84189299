//! Builds one instruction of each form, with a different register in each operand so that LLVM's answers can be
//! traced back to the operands.

use crate::build::build;
use crate::shape::Shape;
use iced_x86::{Code, Decoder, Encoder, Formatter, GasFormatter, Instruction, Mnemonic};

pub struct Sample {
    pub shape: Shape,
    pub instruction: Instruction,
    /// The operands whose register is the programmer's choice.
    pub chosen: Vec<u32>,
    /// The line that asks LLVM about it.
    pub query: String,
}

/// Every shape that `code` can take. A plain shape comes before those that refine it.
pub fn samples(code: Code) -> Vec<Sample> {
    if !code.op_code().is_instruction() {
        return Vec::new();
    }
    (0..Shape::OF_ZERO << 1)
        .map(Shape)
        .filter(|&shape| allows(code, shape))
        .filter_map(|shape| sample(code, shape))
        .collect()
}

fn allows(code: Code, shape: Shape) -> bool {
    let info = code.op_code();
    let (memory, masked) = (shape.0 & Shape::MEMORY != 0, shape.0 & Shape::MASK != 0);
    let conditions = [
        (Shape::BROADCAST, memory && info.can_broadcast()),
        (Shape::MASK, info.can_use_op_mask_register()),
        (Shape::ZEROING, masked && info.can_use_zeroing_masking()),
        (Shape::ROUNDING, !memory && (info.can_use_rounding_control() || info.can_suppress_all_exceptions())),
        (Shape::LOCK, memory && info.can_use_lock_prefix()),
        (Shape::SAME, !memory),
        (Shape::THREE_PART | Shape::SCALED, code.mnemonic() == Mnemonic::Lea),
        (Shape::OF_ZERO, !memory && matches!(code.mnemonic(), Mnemonic::Adc | Mnemonic::Sbb)),
    ];
    conditions.iter().all(|&(bits, possible)| possible || shape.0 & bits == 0)
        && (masked || !info.require_op_mask_register())
}

fn sample(code: Code, shape: Shape) -> Option<Sample> {
    let mut by_name = None;
    for (mode, address) in [(64, 64), (64, 32), (32, 32), (32, 16), (16, 16)] {
        let (instruction, chosen) = build(code, shape, address);
        let mut encoder = Encoder::new(mode);
        if !code.op_code().is_available_in_mode(mode)
            || Shape::of(&instruction) != shape
            || encoder.encode(&instruction, 0).is_err()
        {
            continue;
        }
        let bytes = encoder.take_buffer();
        let mut text = String::new();
        GasFormatter::new().format(&instruction, &mut text);
        let with = |hex: &str| Sample { shape, instruction, chosen, query: format!("{mode}\t{hex}\t{text}\n") };
        if Decoder::new(mode, &bytes, 0).decode().code() == code {
            return Some(with(&bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>()));
        }
        // The bytes mean something else today, or in this mode.
        by_name = by_name.or(Some(with("")));
    }
    by_name
}
