//! Single operands, spelled as LLVM spells them. The generator compiles this file too: it finds these spellings in
//! LLVM's text for each form, and keeps the rest of that text as the form's template.

use iced_x86::{Instruction, OpKind, Register, RoundingControl};
use std::sync::OnceLock;

pub fn register(register: Register, intel: bool) -> String {
    static NAMES: [OnceLock<String>; 256] = [const { OnceLock::new() }; 256];
    let name = NAMES[register as usize].get_or_init(|| match register {
        _ if register.is_st() => format!("%st({})", register.number()),
        _ if (Register::R8L..=Register::R15L).contains(&register) => {
            format!("%r{}b", register.full_register().number())
        }
        _ => format!("%{register:?}").to_lowercase(),
    });
    name[intel.into()..].into()
}

/// A general register at the width that a template's letter names.
pub fn resized(register: Register, letter: char) -> Register {
    let first = match letter {
        'w' => Register::AX,
        'd' => Register::EAX,
        _ => Register::RAX,
    };
    first + register.full_register().number() as u32
}

/// An immediate, read as signed and as unsigned.
pub fn immediate(instruction: &Instruction, operand: u32) -> Option<(i64, i64)> {
    let value = instruction.try_immediate(operand).ok()?;
    let unused = 64
        - match instruction.op_kind(operand) {
            OpKind::Immediate8 | OpKind::Immediate8_2nd => 8,
            OpKind::Immediate16 | OpKind::Immediate8to16 => 16,
            OpKind::Immediate32 | OpKind::Immediate8to32 => 32,
            _ => 64,
        };
    Some(((value << unused) as i64 >> unused, (value << unused >> unused) as i64))
}

pub fn rounding(instruction: &Instruction) -> &'static str {
    match instruction.rounding_control() {
        RoundingControl::RoundDown => "{rd-sae}",
        RoundingControl::RoundUp => "{ru-sae}",
        RoundingControl::RoundTowardZero => "{rz-sae}",
        _ => "{rn-sae}",
    }
}

/// The memory operand. `displacement` is empty when there is none to show.
pub fn memory(instruction: &Instruction, displacement: &str, intel: bool) -> String {
    let name = |part: Register| if part == Register::None { String::new() } else { register(part, intel) };
    let (base, index) = (name(instruction.memory_base()), name(instruction.memory_index()));
    let scale = instruction.memory_index_scale();
    let mut text = name(instruction.segment_prefix());
    if !text.is_empty() {
        text.push(':');
    }
    let absolute = base.is_empty() && index.is_empty();
    let displacement = if absolute && displacement.is_empty() { "0" } else { displacement };
    if !intel {
        text += displacement;
        return match (index.is_empty(), scale) {
            _ if absolute => text,
            (true, _) => format!("{text}({base})"),
            (false, 1) => format!("{text}({base},{index})"),
            (false, _) => format!("{text}({base},{index},{scale})"),
        };
    }
    let scaled = !index.is_empty() && (scale != 1 || base.is_empty());
    let index = if scaled { format!("{scale}*{index}") } else { index };
    let parts: Vec<&str> = [&base, &index, displacement].into_iter().filter(|part| !part.is_empty()).collect();
    format!("{text}[{}]", parts.join(" + ").replace("+ -", "- "))
}
