//! The paths through new code: whether any runs off its end, and how far each has moved the stack pointer at each instruction.
//! The unwind tables have to follow that.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use padfn_lift::decode::{falls_through, is_call, is_direct_branch, moves_stack};

use super::target::{Aim, Fixup, Form};

/// From this offset in some code on, the stack pointer is `depth` bytes lower than at the code's start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Step {
    pub offset: u32,
    pub depth: i32,
}

/// How much an instruction has lowered the stack pointer when the next one runs. `None` if that is no constant.
pub(crate) fn change(instruction: &Instruction) -> Option<i32> {
    let is_pointer = |register: Register| matches!(register, Register::RSP | Register::ESP);
    let names_pointer = instruction.op0_kind() == OpKind::Register && is_pointer(instruction.op0_register());
    let constant = || instruction.try_immediate(1).ok().map(|number| number as i32);
    match instruction.mnemonic() {
        Mnemonic::Xchg | Mnemonic::Xadd if is_pointer(instruction.op1_register()) => None,
        // A call of the next instruction only pushes its address.
        Mnemonic::Call
            if is_direct_branch(instruction) && instruction.near_branch_target() == instruction.next_ip() =>
        {
            Some(-instruction.stack_pointer_increment())
        }
        _ if is_call(instruction) || !falls_through(instruction) || !moves_stack(instruction) => Some(0),
        Mnemonic::Cmp | Mnemonic::Test => Some(0),
        Mnemonic::Sub if names_pointer => constant(),
        Mnemonic::Add if names_pointer => constant()?.checked_neg(),
        Mnemonic::Lea if is_pointer(instruction.memory_base()) && instruction.memory_index() == Register::None => {
            (instruction.memory_displacement32() as i32).checked_neg()
        }
        Mnemonic::Push => Some(-instruction.stack_pointer_increment()),
        _ => Some(-instruction.stack_pointer_increment()).filter(|&change| change != 0 && !names_pointer),
    }
}

/// Whether control can run off the end of some code, or reach a label there.
pub(crate) fn runs_on<'f>(bitness: u32, code: &[u8], fixups: impl Iterator<Item = &'f Fixup>) -> bool {
    let outward: Vec<_> = fixups.map(|fixup| fixup.field(code.len()).start as u64).collect();
    let instructions: Vec<_> = Decoder::new(bitness, code, DecoderOptions::NONE).into_iter().collect();
    // A trap behind a jump or a return is only there to stop speculation.
    let last = instructions.iter().rfind(|instruction| instruction.code() != Code::Int3);
    let leads_past_last = |instruction: &Instruction| {
        let target = match is_direct_branch(instruction) {
            true => Some(instruction.near_branch_target()),
            false => instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address()),
        };
        let is_label = || !outward.iter().any(|field| (instruction.ip()..instruction.next_ip()).contains(field));
        target.zip(last).is_some_and(|(target, last)| target >= last.next_ip() && is_label())
    };
    last.is_none_or(falls_through) || instructions.iter().any(leads_past_last)
}

/// An instruction of new code, and the rule that it breaks.
pub(crate) type Broken = (Instruction, &'static str);

/// The steps of some code, with a last one back to zero at its end. `wanted` is the depth at which control has to run off that
/// end: that of the instruction which it replaces, or `None` if that is no constant.
pub(crate) fn steps<'f>(
    bitness: u32,
    code: &[u8],
    fixups: impl Iterator<Item = &'f Fixup>,
    wanted: Option<i32>,
) -> Result<Vec<Step>, Broken> {
    let instructions: Vec<_> = Decoder::new(bitness, code, DecoderOptions::NONE).into_iter().collect();
    let branches = fixups.filter(|fixup| fixup.form == Form::Branch);
    let outward: Vec<_> = branches.map(|fixup| (fixup.field(code.len()).end as u64, &fixup.aim)).collect();
    let mut depths = vec![None; instructions.len()];
    let mut pending = Vec::from_iter(instructions.first().map(|&first| (first, 0, Some(0))));
    while let Some((from, offset, depth)) = pending.pop() {
        if offset == code.len() as u64 {
            if depth != wanted {
                return Err((from, "leaves the stack pointer elsewhere than the function expects it"));
            }
            continue;
        }
        let position = instructions.binary_search_by_key(&offset, Instruction::ip);
        let position = position.map_err(|_| (from, "leads into another instruction"))?;
        let depth: i32 = depth.ok_or((from, "moves the stack pointer by an amount that is no constant"))?;
        match depths[position].replace(depth) {
            Some(known) if known == depth => continue,
            Some(_) => return Err((from, "joins a path on which the stack pointer is elsewhere")),
            None => {}
        }
        let instruction = instructions[position];
        let aim = outward.iter().find(|&&(end, _)| end == instruction.next_ip()).map(|&(_, aim)| aim);
        let after =
            if aim.is_some() { Some(depth) } else { change(&instruction).and_then(|change| depth.checked_add(change)) };
        if falls_through(&instruction) {
            pending.push((instruction, instruction.next_ip(), after));
        }
        let is_jump = is_direct_branch(&instruction) && !is_call(&instruction);
        match aim {
            Some(Aim::Code(_) | Aim::Inside { .. } | Aim::Address(_)) if is_jump && depth != 0 => {
                return Err((instruction, "jumps into the function with the stack pointer moved"));
            }
            None if is_jump => pending.push((instruction, instruction.near_branch_target(), after)),
            None if is_direct_branch(&instruction) && after == Some(depth) => {
                return Err((instruction, "calls a label of the snippet, where no unwind entry could start"));
            }
            _ => {}
        }
    }
    let step = |(it, depth): (&Instruction, Option<i32>)| Some(Step { offset: it.ip() as u32, depth: depth? });
    let mut steps: Vec<_> = instructions.iter().zip(depths).filter_map(step).collect();
    steps.push(Step { offset: code.len() as u32, depth: 0 });
    let mut current = 0;
    steps.retain(|step| std::mem::replace(&mut current, step.depth) != step.depth);
    Ok(steps)
}
