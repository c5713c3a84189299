//! The branches and operands of the code that passes have added, as later passes see them.

use std::cmp::Reverse;

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use padfn_lift::decode::{Reader, is_call, is_direct_branch, moves_stack};
use padfn_lift::mark;

use super::{Function, Inst, InstId, Part};
use crate::snippet::target::{Aim, Fixup, Form};

/// Decodes an added instruction.
pub(super) fn instruction(function: &Function, id: InstId) -> Option<Inst> {
    let inserted = function.patches.get(&id.place)?.part(id.part);
    let bytes = inserted.get(inserted.len().checked_sub(id.ahead.0 as usize)?..)?;
    let instruction =
        Decoder::with_ip(function.bitness(), bytes, id.place.offset.into(), DecoderOptions::NONE).decode();
    let inst = Inst { id, instruction, is_relocated: false, is_dispatch: false, destination: None };
    let fixup = fixup_of(function, &inst);
    let object = function.lifted.object;
    let destination = fixup.filter(|fixup| fixup.form == Form::Branch).and_then(|fixup| match fixup.aim {
        Aim::Code(place) => Some(place),
        Aim::Address(address) => object.locate_code(address),
        Aim::Relocation(field) => {
            object.target(object.section(field.section).reloc_at(field.offset)?, fixup.addend.into())
        }
        _ => None,
    });
    // A jump through a register, in place of a dispatch, is taken to go where that did.
    let replaces_dispatch =
        || Reader::new(object, id.place.section).read(id.place.offset).is_some_and(|old| old.is_dispatch());
    let is_dispatch = instruction.is_jmp_near_indirect() && function.is_removed(id.place) && replaces_dispatch();
    Some(Inst { is_relocated: fixup.is_some(), is_dispatch, destination, ..inst })
}

/// See [`Function::may_delete`].
pub(super) fn may_delete(function: &Function, id: InstId) -> bool {
    let is_in_snippet = function.patches.get(&id.place).is_some_and(|patch| patch.is_snippet);
    let is_plain = |inst: Inst| {
        inst.instruction.flow_control() == FlowControl::Next && !inst.is_relocated && !moves_stack(&inst.instruction)
    };
    !is_in_snippet || instruction(function, id).is_some_and(is_plain)
}

/// The first fixup in an added instruction.
pub(super) fn fixup_of<'f>(function: &'f Function, inst: &Inst) -> Option<&'f Fixup> {
    let own = inst.id.ahead.0.checked_sub(inst.instruction.len() as u32)? + 1..=inst.id.ahead.0;
    function.patches.get(&inst.id.place)?.fixups_in(inst.id.part).find(|fixup| own.contains(&fixup.ahead))
}

/// Where an added jump leads, if that is added code or the end of its own.
pub(super) fn target(function: &Function, jump: &Inst) -> Option<InstId> {
    if jump.id.ahead.0 == 0 || !is_direct_branch(&jump.instruction) || is_call(&jump.instruction) {
        return None;
    }
    let (place, part, ahead) = match fixup_of(function, jump).map(|fixup| &fixup.aim) {
        Some(&Aim::Inside { place, ahead }) => (place, Part::Main, ahead),
        Some(_) => return None,
        None => {
            let distance = (jump.instruction.near_branch_target() as u32).wrapping_sub(jump.id.place.offset);
            (jump.id.place, jump.id.part, jump.id.ahead.0.wrapping_sub(distance))
        }
    };
    function.reached(InstId { place, part, ahead: Reverse(ahead) })
}

/// Whether an added jump leads to an instruction.
pub(super) fn is_jumped_to(function: &Function, id: InstId) -> bool {
    // A label at the end of a snippet may be the next instruction of the input.
    let nearby = function.patches.range(..=id.place).rev().take(2).filter(|(_, patch)| patch.has_labels);
    let sources = function.aimed_from.get(&id.place).into_iter().flatten().chain(nearby.map(|(place, _)| place));
    let added = sources.filter_map(|&source| function.instruction(InstId::original(source)));
    added.flat_map(|original| function.instructions_at(original)).any(|jump| {
        let is_added_jump = jump.id.ahead.0 > 0 && is_direct_branch(&jump.instruction);
        is_added_jump && function.targets(&jump).contains(&id)
    })
}

/// The function's own jumps to its first instruction.
pub(super) fn jumps_to_entry(function: &Function) -> Vec<Inst> {
    let (lifted, entry) = (function.lifted, function.extent.entry);
    let is_target = lifted.analysis().text(entry.section).has(entry.offset, mark::TARGET);
    if !is_target && !function.aimed_from.contains_key(&entry) {
        return Vec::new();
    }
    let is_jump =
        |inst: &Inst| inst.destination.is_some() && !is_call(&inst.instruction) && function.is_proved(inst.id);
    let mut jumps: Vec<_> = function.each_instruction_with_cold_parts().filter(is_jump).collect();
    let leads_to_cold_part = |jump: &Inst| jump.destination.is_some_and(|it| lifted.is_cold(it) && it != entry);
    if jumps.iter().any(leads_to_cold_part) {
        jumps.extend(function.cfg().blocks().iter().flat_map(|block| block.instructions()).copied().filter(is_jump));
        jumps.sort_by_key(Inst::id);
        jumps.dedup_by_key(|jump| jump.id);
    }
    // A jump to the function's global symbol is a tail call, which the loader may lead to another definition.
    let is_tail_call = |jump: &Inst| {
        let step = Reader::new(lifted.object, jump.id.place.section).read(jump.id.place.offset);
        jump.is_relocated
            && step.and_then(|step| step.relative_reloc()).is_some_and(|it| lifted.object.symbol_of(it).global)
    };
    jumps.retain(|jump| jump.destination == Some(entry) && !is_tail_call(jump));
    jumps
}
