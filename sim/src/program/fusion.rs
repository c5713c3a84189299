//! What a core does to an instruction before it reaches a port: they fuse it, part it again, or eliminate it.

use crate::model::Mechanisms;
use iced_x86::{ConditionCode, EncodingKind, Instruction, Mnemonic, OpKind, Register};

fn has_memory(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

pub(super) fn has_immediate(instruction: &Instruction) -> bool {
    (0..instruction.op_count()).any(|at| instruction.try_immediate(at).is_ok())
}

/// Whether some conditional branch could fuse with it.
pub(super) fn is_fusible(instruction: &Instruction) -> bool {
    let fits = !(instruction.is_ip_rel_memory_operand() || has_memory(instruction) && has_immediate(instruction));
    match instruction.mnemonic() {
        Mnemonic::Cmp | Mnemonic::Test => fits,
        Mnemonic::Add | Mnemonic::Sub | Mnemonic::And | Mnemonic::Inc | Mnemonic::Dec => {
            fits && instruction.op0_kind() == OpKind::Register
        }
        _ => false,
    }
}

/// Zen fuses on any condition.
fn is_fusible_on_zen(instruction: &Instruction, level: u32) -> bool {
    use Mnemonic::*;
    let has_both = has_immediate(instruction) && has_memory(instruction) && instruction.memory_displ_size() != 0;
    match instruction.mnemonic() {
        Cmp | Test => level >= 1 && !has_both && !instruction.is_ip_rel_memory_operand(),
        Add | Sub | And | Or | Xor | Inc | Dec => level >= 2 && !has_memory(instruction),
        _ => false,
    }
}

/// Macro-fusion: the two become one micro-op.
pub(super) fn fuses_with(first: &Instruction, branch: &Instruction, mechanisms: &Mechanisms) -> bool {
    use ConditionCode::*;
    if mechanisms.macro_ops != 0 {
        return branch.is_jcc_short_or_near() && is_fusible_on_zen(first, mechanisms.branch_fusion);
    }
    let condition = branch.condition_code();
    let signed = matches!(condition, e | ne | l | le | g | ge);
    branch.is_jcc_short_or_near()
        && is_fusible(first)
        && match first.mnemonic() {
            Mnemonic::Test | Mnemonic::And => true,
            Mnemonic::Inc | Mnemonic::Dec => signed,
            _ => signed || matches!(condition, a | ae | b | be),
        }
}

/// How the micro-ops of a memory access travel with their partner.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MicroFusion {
    Fused,
    /// Decoded as one, and parted before renaming.
    Unlaminated,
    Apart,
}

impl MicroFusion {
    pub fn of_store(instruction: &Instruction, mechanisms: &Mechanisms) -> MicroFusion {
        if instruction.is_ip_rel_memory_operand() && has_immediate(instruction) {
            MicroFusion::Apart
        } else if instruction.memory_index() != Register::None && mechanisms.indexed_fusion == 0 {
            MicroFusion::Unlaminated
        } else {
            MicroFusion::Fused
        }
    }

    /// `updates`: the first operand is a source too.
    pub fn of_load(instruction: &Instruction, mechanisms: &Mechanisms, updates: bool) -> MicroFusion {
        let is_compact = updates && instruction.encoding() == EncodingKind::Legacy && instruction.op_count() <= 2;
        match MicroFusion::of_store(instruction, mechanisms) {
            _ if has_immediate(instruction) && instruction.op0_kind() == OpKind::Register => MicroFusion::Apart,
            MicroFusion::Fused if instruction.memory_index() != Register::None && !is_compact => {
                MicroFusion::Unlaminated
            }
            other => other,
        }
    }
}

/// Whether the result is a 64-bit register plus a constant within `reach`, which renaming can keep beside the register.
fn is_folded(instruction: &Instruction, reach: i64) -> bool {
    let constant = match instruction.mnemonic() {
        Mnemonic::Inc | Mnemonic::Dec => Some(1),
        Mnemonic::Add | Mnemonic::Sub | Mnemonic::Mov => instruction.try_immediate(1).ok(),
        Mnemonic::Lea if instruction.memory_base().is_gpr64() && instruction.memory_index() == Register::None => {
            Some(instruction.memory_displacement64())
        }
        _ => None,
    };
    instruction.op0_register().is_gpr64() && constant.is_some_and(|value| (-reach..reach).contains(&(value as i64)))
}

/// Whether its form with a memory operand needs no more than a load or a store.
pub(crate) fn only_transfers(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let is_move =
        matches!(instruction.mnemonic(), Mov | Movzx | Movsx | Movsxd | Movd | Movq | Movss | Movsd | Movddup | Lddqu);
    let is_wide_move = matches!(instruction.mnemonic(), Vmovd | Vmovq | Vmovss | Vmovsd | Vmovddup | Vlddqu);
    let spreads = matches!(instruction.mnemonic(), Vbroadcastss | Vbroadcastsd | Vpbroadcastd | Vpbroadcastq);
    (is_move || is_wide_move || spreads || moves_whole_vector(instruction)) && !instruction.is_string_instruction()
}

fn moves_whole_vector(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(
        instruction.mnemonic(),
        Movaps
            | Movapd
            | Movups
            | Movupd
            | Movdqa
            | Movdqu
            | Vmovaps
            | Vmovapd
            | Vmovups
            | Vmovupd
            | Vmovdqa
            | Vmovdqu
            | Vmovdqa32
            | Vmovdqa64
            | Vmovdqu8
            | Vmovdqu16
            | Vmovdqu32
            | Vmovdqu64
    )
}

/// Whether renaming alone carries out the instruction.
pub(crate) fn is_eliminated(instruction: &Instruction, mechanisms: &Mechanisms) -> bool {
    use Mnemonic::*;
    if is_folded(instruction, mechanisms.immediate_folding.into()) {
        return true;
    }
    let (to, from) = (instruction.op0_register(), instruction.op1_register());
    if from == Register::None || to.full_register() == from.full_register() || instruction.has_op_mask() {
        return false;
    }
    let is_whole = |register: Register| register.is_gpr32() || register.is_gpr64();
    match instruction.mnemonic() {
        Mov => mechanisms.integer_move_elimination != 0 && is_whole(to) && is_whole(from),
        Movzx => {
            let is_low_byte = from.is_gpr8() && !(Register::AH..=Register::BH).contains(&from);
            mechanisms.integer_move_elimination > 1 && is_whole(to) && is_low_byte
        }
        _ => mechanisms.vector_move_elimination != 0 && moves_whole_vector(instruction) && to.is_vector_register(),
    }
}

/// The stack engine adjusts the stack pointer for these, and they need no micro-op to do it.
pub(super) fn uses_stack_engine(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Push | Mnemonic::Pop | Mnemonic::Call | Mnemonic::Ret)
}

/// For each instruction, whether a micro-op must first add the stack engine's offset to the stack pointer.
pub(super) fn stack_synchronisations<'a>(block: impl Iterator<Item = &'a Instruction> + Clone) -> Vec<bool> {
    let mut offset = 0i32;
    let mut step = |instruction: &Instruction| {
        let mut named =
            (0..instruction.op_count()).map(|at| instruction.op_register(at)).chain([instruction.memory_base()]);
        let needs_pointer = named.any(|register| register.full_register() == Register::RSP);
        let synchronises = needs_pointer && offset != 0;
        if needs_pointer || instruction.mnemonic() == Mnemonic::Leave {
            offset = 0;
        }
        if uses_stack_engine(instruction) {
            offset = offset.wrapping_add(instruction.stack_pointer_increment());
        }
        synchronises
    };
    block.clone().for_each(|instruction| _ = step(instruction));
    block.map(step).collect()
}
