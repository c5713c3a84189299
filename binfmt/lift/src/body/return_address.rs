//! Functions that do more with their return address than return to it. Their callers know where they stand.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use padfn_format::place::Place;

use crate::Lifted;
use crate::decode::{ROUTINE_TAG, Reader, falls_through, has_memory_operand, is_call, is_direct_branch};

/// How many of a function's first instructions are read.
const LOOKAHEAD: usize = 16;
/// So many are read again behind a call out, up to this many times in all.
const CALL_OUT_LIMIT: usize = 8;
const WORD: i64 = 8;

/// Whether the function at `entry` reads at its return address, counts from it, changes it, or hands it back.
///
/// One that only stores it, as `setjmp` does, works as well when it is called from a copy.
pub(super) fn is_used_as_base(lifted: &Lifted, entry: Place, info: &mut InstructionInfoFactory) -> bool {
    let mut reader = Reader::new(lifted.object, entry.section);
    // How far above the stack pointer and the frame pointer the return address lies.
    let (mut above_stack, mut above_frame) = (0, None);
    let (mut holder, mut at) = (Register::None, entry.offset);
    let mut left = LOOKAHEAD;
    for _ in 0..CALL_OUT_LIMIT * LOOKAHEAD {
        let Some(rest) = left.checked_sub(1) else { break };
        left = rest;
        let Some(instruction) = reader.decode(at) else { break };
        at = instruction.next_ip32();
        // An earlier rewrite may have put a jump to a copy here, or a call out, which changes nothing.
        let origin = lifted.object.section(reader.section).address;
        let target = is_direct_branch(&instruction).then(|| origin.wrapping_add(instruction.near_branch_target()));
        if let Some(target) = target.and_then(|target| lifted.object.locate_code(target)) {
            if instruction.is_jmp_short_or_near() && holder == Register::None {
                (reader, at) = (Reader::new(lifted.object, target.section), target.offset);
                continue;
            }
            if lifted.object.section(target.section).data[target.offset as usize..].starts_with(&ROUTINE_TAG) {
                left = LOOKAHEAD;
                continue;
            }
        }
        let (first, second) = (instruction.op0_register().full_register(), instruction.op1_register().full_register());
        let names_slot = has_memory_operand(&instruction) && instruction.memory_index() == Register::None && {
            let offset = Some(instruction.memory_displacement64() as i64);
            match instruction.memory_base() {
                Register::RSP => offset == Some(above_stack),
                Register::RBP => offset == above_frame,
                _ => false,
            }
        };
        // `lock or $0, (%rsp)` is a fence.
        let writes_memory = instruction.op0_kind() == OpKind::Memory && !instruction.has_lock_prefix();
        if names_slot
            && writes_memory
            && !matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push)
        {
            return true;
        }
        if holder != Register::None && counts_from(&instruction, holder) {
            return true;
        }
        if holder != Register::None {
            let is_lost = |used: &iced_x86::UsedRegister| {
                used.register().full_register() == holder && used.access() != OpAccess::Read
            };
            if info.info(&instruction).used_registers().iter().any(is_lost) {
                holder = Register::None;
            }
        }
        match (instruction.mnemonic(), instruction.try_immediate(1)) {
            (Mnemonic::Mov, _) if names_slot => holder = first,
            (Mnemonic::Pop, _) if above_stack == 0 => (holder, above_stack) = (first, -WORD),
            (Mnemonic::Mov, _) if (first, second) == (Register::RBP, Register::RSP) => above_frame = Some(above_stack),
            (Mnemonic::Sub, Ok(size)) if first == Register::RSP => above_stack += size as i64,
            (Mnemonic::Add, Ok(size)) if first == Register::RSP => above_stack -= size as i64,
            (Mnemonic::Lea, _)
                if (first, instruction.memory_base(), instruction.memory_index())
                    == (Register::RSP, Register::RSP, Register::None) =>
            {
                above_stack -= instruction.memory_displacement64() as i64;
            }
            _ if is_call(&instruction) || !falls_through(&instruction) || first == Register::RSP => break,
            _ => above_stack -= i64::from(instruction.stack_pointer_increment()),
        }
    }
    false
}

fn counts_from(instruction: &Instruction, holder: Register) -> bool {
    let is_operand =
        [instruction.op0_register(), instruction.op1_register()].iter().any(|named| named.full_register() == holder);
    instruction.flow_control() == FlowControl::Return
        || has_memory_operand(instruction) && [instruction.memory_base(), instruction.memory_index()].contains(&holder)
        || is_operand && matches!(instruction.mnemonic(), Mnemonic::Add | Mnemonic::Sub | Mnemonic::Inc | Mnemonic::Dec)
}
