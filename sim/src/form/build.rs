//! Builds an instruction of a given form. The generator compiles this file too.

use super::shape::Shape;
use iced_x86::{Code, Instruction, Mnemonic, OpCodeOperandKind, OpKind, Register, RoundingControl};

/// No accumulator, for which an assembler would pick a shorter opcode, and neither register of the address.
const NUMBERS: [u32; 5] = [3, 1, 2, 5, 4];

/// The instruction, with a different register in each operand and addresses of `address` bits, and the operands whose
/// register is the programmer's choice.
pub fn build(code: Code, shape: Shape, address: u32) -> (Instruction, Vec<u32>) {
    let has = |bits: u16| shape.0 & bits != 0;
    let mut instruction = Instruction::default();
    instruction.set_code(code);
    let mut chosen = Vec::new();
    for (operand, &kind) in (0..).zip(code.op_code().op_kinds()) {
        let name = format!("{kind:?}");
        if let Some(register) = fixed_register(kind) {
            instruction.set_op_register(operand, register);
        } else if let Some(first) = register_bank(&name).filter(|_| !(has(Shape::MEMORY) && name.contains("_or_"))) {
            let limit = if first == Register::BND0 { 4 } else { 8 };
            instruction.set_op_register(operand, first + NUMBERS[chosen.len()] % limit);
            chosen.push(operand);
        } else if name.contains("mem") || kind == OpCodeOperandKind::seg_rBX_al {
            instruction.set_op_kind(operand, OpKind::Memory);
            set_address(&mut instruction, &name, shape, address);
        } else {
            set_constant(&mut instruction, operand, kind, address);
        }
    }
    if let (true, &[.., first, second]) = (has(Shape::SAME), &chosen[..])
        && instruction.op_register(first).base() == instruction.op_register(second).base()
    {
        instruction.set_op_register(second, instruction.op_register(first));
    }
    if has(Shape::OF_ZERO) && instruction.try_immediate(1).is_ok() {
        instruction.set_immediate_i64(1, 0);
    }
    instruction.set_is_broadcast(has(Shape::BROADCAST));
    instruction.set_zeroing_masking(has(Shape::ZEROING));
    instruction.set_has_lock_prefix(has(Shape::LOCK));
    if has(Shape::MASK) {
        instruction.set_op_mask(Register::K7);
    }
    if has(Shape::ROUNDING) && code.op_code().can_use_rounding_control() {
        instruction.set_rounding_control(RoundingControl::RoundUp);
    } else {
        instruction.set_suppress_all_exceptions(has(Shape::ROUNDING));
    }
    (instruction, chosen)
}

fn fixed_register(kind: OpCodeOperandKind) -> Option<Register> {
    let name = format!("{kind:?}").to_uppercase();
    Register::values().skip(1).find(|register| format!("{register:?}") == name)
}

/// The first register of the bank that an operand kind's name starts with, as in `r32_or_mem` and `xmm_vvvv`.
fn register_bank(kind: &str) -> Option<Register> {
    Some(match kind.split('_').next()? {
        "r8" => Register::AL,
        "r16" => Register::AX,
        "r32" => Register::EAX,
        "r64" => Register::RAX,
        "mm" => Register::MM0,
        "xmm" | "xmmp3" => Register::XMM0,
        "ymm" => Register::YMM0,
        "zmm" | "zmmp3" => Register::ZMM0,
        "tmm" => Register::TMM0,
        "k" | "kp1" => Register::K0,
        "bnd" => Register::BND0,
        "cr" => Register::CR0,
        "dr" => Register::DR0,
        "tr" => Register::TR0,
        "sti" => Register::ST0,
        "seg" if kind == "seg_reg" => Register::ES,
        _ => return None,
    })
}

fn set_address(instruction: &mut Instruction, kind: &str, shape: Shape, address: u32) {
    let (accumulator, base) = match address {
        64 => (Register::RAX, Register::RDI),
        32 => (Register::EAX, Register::EDI),
        _ => (Register::AX, Register::BP),
    };
    let index = match kind.strip_prefix("mem_vsib").and_then(|rest| rest.chars().last()) {
        Some('x') => Register::XMM6,
        Some('y') => Register::YMM6,
        Some(_) => Register::ZMM6,
        None => accumulator + 6,
    };
    let (base, index, displacement) = match kind {
        "mem_offs" => (Register::None, Register::None, 256),
        "seg_rBX_al" => (accumulator + 3, Register::AL, 0),
        _ if instruction.mnemonic() == Mnemonic::Lea && shape.0 & Shape::THREE_PART == 0 => (base, index, 0),
        _ => (base, index, 256),
    };
    instruction.set_memory_base(base);
    instruction.set_memory_index(index);
    instruction.set_memory_index_scale(if shape.0 & Shape::SCALED == 0 { 1 } else { 4 });
    instruction.set_memory_displacement64(displacement);
    instruction.set_memory_displ_size(if displacement == 0 { 0 } else { address / 8 });
}

/// Immediates have their top bit set, which shows whether LLVM prints them signed.
fn set_constant(instruction: &mut Instruction, operand: u32, kind: OpCodeOperandKind, address: u32) {
    use OpCodeOperandKind::*;
    let by_address = |kinds: [OpKind; 3]| kinds[address as usize / 32];
    let second = operand > 0 && matches!(instruction.op_kind(operand - 1), OpKind::Immediate8 | OpKind::Immediate16);
    let (op_kind, value): (_, i64) = match kind {
        imm8 if second => (OpKind::Immediate8_2nd, -76),
        imm8 => (OpKind::Immediate8, -59),
        imm8_const_1 => (OpKind::Immediate8, 1),
        imm4_m2z => (OpKind::Immediate8, 2),
        imm8sex16 => (OpKind::Immediate8to16, -59),
        imm8sex32 => (OpKind::Immediate8to32, -59),
        imm8sex64 => (OpKind::Immediate8to64, -59),
        imm16 => (OpKind::Immediate16, -12345),
        imm32 => (OpKind::Immediate32, -123456789),
        imm32sex64 => (OpKind::Immediate32to64, -123456789),
        imm64 => (OpKind::Immediate64, -1234567890123),
        seg_rSI => (by_address([OpKind::MemorySegSI, OpKind::MemorySegESI, OpKind::MemorySegRSI]), 0),
        es_rDI => (by_address([OpKind::MemoryESDI, OpKind::MemoryESEDI, OpKind::MemoryESRDI]), 0),
        seg_rDI => (by_address([OpKind::MemorySegDI, OpKind::MemorySegEDI, OpKind::MemorySegRDI]), 0),
        farbr2_2 => (OpKind::FarBranch16, 0),
        farbr4_2 => (OpKind::FarBranch32, 0),
        br16_1 | br16_2 | brdisp_2 => (OpKind::NearBranch16, 0),
        br32_1 | br32_4 | brdisp_4 => (OpKind::NearBranch32, 0),
        xbegin_2 | xbegin_4 if address < 64 => (OpKind::NearBranch32, 0),
        _ => (OpKind::NearBranch64, 0),
    };
    instruction.set_op_kind(operand, op_kind);
    if value != 0 {
        instruction.set_immediate_i64(operand, value);
    }
}
