//! Proves bytes to be code, by following control from the places where it is known to arrive.

mod skimming;
mod unproved;

use iced_x86::FlowControl;
use padfn_format::Reason;
use padfn_format::model::{Pinned, RelocKind, Role, SymbolKind};
use padfn_format::place::{Place, SectionId};

use super::lifter::Lifter;
use crate::decode::{INT3, Reader, Step, falls_through, is_direct_branch, may_not_return};
use crate::extent::Extent;
use crate::mark::{self, Marks};
use crate::text::Fixup;
use skimming::skim_on;
pub use unproved::{is_plausible, tentatively};

const RET: u8 = 0xc3;
/// What a function with a split stack calls for more.
const MORE_STACK: &[u8] = b"__morestack";

/// Follows control from the declared functions and the landing pads.
pub(crate) fn from_declared(lifter: &mut Lifter) {
    let declared = lifter.declared;
    for extent in &declared.functions {
        lifter.mark(extent.entry, mark::ENTRY);
    }
    lifter.settle();
    descend_from_each(lifter, declared.functions.iter().map(|extent| extent.entry));
    for frame in &declared.frames {
        for &(_, pad) in &frame.call_sites {
            if pad.offset <= lifter.text(pad.section).len() {
                descend(lifter, pad);
            }
        }
        if frame.is_signal_frame {
            lifter.mark(frame.section.at(frame.range.start), mark::NAMED);
        }
    }
    lifter.settle();
    if lifter.object.symbols.iter().any(|symbol| symbol.name.starts_with(MORE_STACK)) {
        lifter.found.splits_stack = true;
        follow_far_calls_for_stack(lifter);
    }
}

/// The large code model calls `__morestack` through a register or a slot, so any such call with a `ret` behind it may be one.
fn follow_far_calls_for_stack(lifter: &mut Lifter) {
    let object = lifter.object;
    for (id, section) in object.sections_with(Role::Code) {
        let mut reader = Reader::new(object, id);
        for at in memchr::memchr_iter(RET, &section.data).map(|at| at as u32) {
            let has_body = lifter.sized[id.index()].holding(at).is_some_and(|function| at + 1 < function.end);
            let call = lifter.text(id).previous(at).filter(|_| has_body && lifter.has(id.at(at), mark::START));
            if let Some(call) = call.and_then(|call| reader.read(call))
                && call.instruction.flow_control() == FlowControl::IndirectCall
            {
                lifter.pin(id, call.at..at + 2, Reason::FixedSequence);
                descend(lifter, id.at(at + 1));
            }
        }
    }
    lifter.settle();
}

/// Takes a global symbol with no type for a function, if what it names reads as one. NASM's symbols have no types.
pub(crate) fn from_labels(lifter: &mut Lifter) {
    for &(place, index) in &lifter.declared.labels {
        let symbol = &lifter.object.symbols[index as usize];
        if symbol.global && symbol.kind == SymbolKind::Untyped {
            presume_function(lifter, place);
        }
    }
    lifter.settle();
}

pub(crate) fn presume_function(lifter: &mut Lifter, place: Place) {
    let is_data = |&(_, index): &(Place, u32)| lifter.object.symbols[index as usize].kind == SymbolKind::Data;
    let is_free = !lifter.has(place, mark::ENTRY) && !is_covered(lifter, place);
    if is_free && !lifter.declared.labels_at(place).iter().any(is_data) && is_plausible(lifter, place) {
        add_function(lifter, place, !lifter.has(place, mark::START));
        descend(lifter, place);
    }
}

fn add_function(lifter: &mut Lifter, entry: Place, presumed: bool) {
    lifter.mark(entry, mark::ENTRY);
    lifter.found.functions.push(Extent::without_size(entry, presumed));
}

fn is_covered(lifter: &Lifter, place: Place) -> bool {
    lifter.sized[place.section.index()].holding(place.offset).is_some()
}

/// Marks all that control reaches from `root`.
pub(crate) fn descend(lifter: &mut Lifter, root: Place) {
    descend_from_each(lifter, [root]);
}

fn descend_from_each(lifter: &mut Lifter, roots: impl IntoIterator<Item = Place>) {
    let (mut reader, mut pending) = (None::<Reader>, Vec::new());
    for root in roots {
        lifter.mark(root, mark::TARGET);
        pending.push(root);
        while let Some(place) = pending.pop() {
            if lifter.has(place, mark::START) {
                continue;
            }
            let reader = match &mut reader {
                Some(reader) if reader.section == place.section => reader,
                other => other.insert(Reader::new(lifter.object, place.section)),
            };
            if run(lifter, reader, place.offset, &mut pending).is_none() {
                lifter.found.pinned.push(Pinned::whole(place.section, Reason::Undecodable));
            }
        }
    }
}

/// Marks instructions until one does not fall through. `None` if they cannot be decoded.
fn run(lifter: &mut Lifter, reader: &mut Reader, mut at: u32, pending: &mut Vec<Place>) -> Option<()> {
    let (object, id) = (lifter.object, reader.section);
    let size = lifter.text(id).len();
    let mut covered = lifter.sized[id.index()].holding(at).cloned().unwrap_or(0..0);
    loop {
        let skim_on = if object.bitness == 64 { skim_on::<64> } else { skim_on::<32> };
        let goes_on;
        (at, goes_on) = skim_on(lifter, id, at, &covered, pending);
        if !goes_on {
            stop(lifter, id.at(at), covered.contains(&at));
            break;
        }
        if at >= size || lifter.has(id.at(at), mark::START) {
            break;
        }
        let step = reader.read(at).filter(Step::relocs_fit)?;
        claim(lifter, id, &step)?;
        at = step.end;
        let flow = step.instruction.flow_control();
        if flow != FlowControl::Next || !step.relocs.is_empty() || step.fields.has_displacement() {
            record(lifter, reader, &step);
        }
        if is_direct_branch(&step.instruction) && !branch(lifter, reader, &step, pending)? {
            break;
        }
        if !falls_through(&step.instruction) {
            stop(lifter, id.at(at), covered.contains(&at));
            break;
        }
        if !covered.contains(&at) {
            let was_covered = !covered.is_empty();
            covered = lifter.sized[id.index()].holding(at).cloned().unwrap_or(0..0);
            let doubtful = may_not_return(&step.instruction);
            if doubtful && was_covered
                || covered.is_empty() && (doubtful || was_covered) && !may_enter(lifter, &step, id.at(at))
            {
                break;
            }
        }
    }
    Some(())
}

/// Marks the end of an instruction that does not fall through. A trap that stops speculation past it is no fill.
fn stop(lifter: &mut Lifter, mut end: Place, is_within_function: bool) {
    let has_trap = match lifter.object.section(end.section).data[end.offset as usize..] {
        [INT3, INT3, ..] => is_within_function,
        [INT3, ..] => true,
        _ => false,
    };
    if has_trap && !lifter.has(end, !(mark::AFTER_STOP | mark::TENTATIVE)) {
        lifter.mark(end, mark::START);
        end.offset += 1;
    }
    lifter.mark(end, mark::AFTER_STOP);
}

/// Marks an instruction's bytes. Two instructions may share bytes only as a jump over a prefix makes them.
fn claim(lifter: &mut Lifter, id: SectionId, step: &Step) -> Option<()> {
    let marks = &mut lifter.text_mut(id).marks[step.at as usize..=step.end as usize];
    let (first, rest) = marks.split_first_mut()?;
    let (after, body) = rest.split_last_mut()?;
    let mut overlaps = first.has_any(mark::BODY);
    *first |= mark::START | if step.is_nop() { mark::NOP } else { Marks::NONE };
    for byte in body {
        overlaps |= byte.has_any(mark::START | mark::BODY | mark::ENTRY);
        *byte |= mark::BODY;
    }
    if overlaps {
        let ends_together = !after.has_any(mark::BODY) && step.resolved_target().is_none();
        let start = lifter.text(id).previous(step.end).filter(|_| ends_together)?;
        let is_prefix = |&byte: &u8| matches!(byte, 0xf0 | 0xf2 | 0xf3 | 0x26 | 0x2e | 0x36 | 0x3e | 0x64 | 0x65);
        let inner = (start..step.end).rfind(|&at| lifter.has(id.at(at), mark::START | mark::ENTRY))?;
        if inner == start || !lifter.object.section(id).data[start as usize..inner as usize].iter().all(is_prefix) {
            return None;
        }
        lifter.pin(id, start..step.end, Reason::FixedSequence);
    }
    Some(())
}

/// Queues a direct branch's target. False if the bytes behind the branch are not to be taken for code.
fn branch(lifter: &mut Lifter, reader: &mut Reader, step: &Step, pending: &mut Vec<Place>) -> Option<bool> {
    let id = reader.section;
    let is_call = step.instruction.is_call_near();
    if is_call && step.relative_reloc().is_some_and(|reloc| lifter.object.symbol_of(reloc).name.starts_with(MORE_STACK))
    {
        // It calls the function's body, which it takes to start just behind the `ret` that follows.
        lifter.pin(id, step.at..step.end + 2, Reason::FixedSequence);
        // The runtime's own helpers have such names too, and are called like any other function.
        if lifter.object.section(id).data.get(step.end as usize) == Some(&RET) {
            let body = id.at(step.end + 1);
            lifter.mark(body, mark::TARGET);
            pending.push(body);
        }
    }
    let Some(target) = reader.destination(step) else { return step.resolved_target().is_none().then_some(true) };
    if !lifter.has(target, mark::START | mark::ENTRY) && !is_covered(lifter, target) {
        let leaves_function = is_covered(lifter, id.at(step.at)) && !is_call;
        if leaves_function && target.section == id && !may_enter(lifter, step, target) {
            return Some(true);
        }
    }
    lifter.mark(target, mark::TARGET);
    pending.push(target);
    if !is_call || lifter.has(target, mark::ENTRY) {
        return Some(true);
    }
    if reader.program_counter(step).is_some_and(|(_, from)| from != step.end) {
        // A call over data, whose address the target pops.
        lifter.pin(id, step.at..target.offset + 1, Reason::AddressArithmetic);
        return Some(target.offset == step.end);
    }
    if target == id.at(step.end) {
        lifter.pin_region(target, Reason::AddressArithmetic);
    } else if !is_covered(lifter, target) && target.offset < lifter.text(target.section).len() {
        add_function(lifter, target, false);
    }
    Some(true)
}

/// Decides on bytes outside all sized functions that control seems to run into. Compilers leave such paths where the
/// source is unreachable, and what lies there may be data.
fn may_enter(lifter: &mut Lifter, from: &Step, place: Place) -> bool {
    if place.offset == lifter.text(place.section).len() || is_plausible(lifter, place) {
        return true;
    }
    let start = lifter.text(place.section).region_around(from.at).start;
    lifter.tie(place.section, start.into(), place.offset.into(), Reason::UnprovedCode);
    false
}

/// Notes what an instruction refers to.
pub fn record(lifter: &mut Lifter, reader: &mut Reader, step: &Step) {
    let (object, id) = (lifter.object, reader.section);
    let instruction = &step.instruction;
    if let Some(target) = step.resolved_target() {
        let fields = &step.fields;
        let (field, size) = if is_direct_branch(instruction) {
            (fields.immediate_offset(), fields.immediate_size())
        } else {
            (fields.displacement_offset(), fields.displacement_size())
        };
        let is_short = instruction.is_jmp_short() || instruction.is_jcc_short();
        // With an operand-size prefix the long form would have 16 bits on some processors.
        let has_size_prefix = object.section(id).data[step.at as usize..][..field].contains(&0x66);
        let may_widen = is_short && !has_size_prefix && step.relocs.is_empty();
        let growth = if may_widen { Fixup::growth_of(instruction.is_jcc_short()) } else { 0 };
        let fixup = Fixup {
            target,
            at: step.at,
            len: instruction.len() as u8,
            field: field as u8,
            size: size as u8,
            growth,
            beyond: None,
        };
        lifter.text_mut(id).fixups.push(fixup);
    }
    for (index, reloc) in (step.first_reloc..).zip(step.relocs) {
        if step.relative_reloc().is_some_and(|relative| relative.index == reloc.index) {
            lifter.set_bias(id, index, (step.end - reloc.offset).into());
        } else if reloc.kind == RelocKind::GotBase {
            let field = i64::from(reloc.offset);
            lifter.tie(id, field.saturating_sub(reloc.addend), field, Reason::FixedSequence);
        }
    }
    if step.is_dispatch() {
        lifter.text_mut(id).dispatches.push(step.at);
    }
    if is_mention(lifter, reader, step) {
        lifter.text_mut(id).mentions.push(step.at);
    }
}

fn is_mention(lifter: &Lifter, reader: &mut Reader, step: &Step) -> bool {
    if is_direct_branch(&step.instruction) {
        // 64-bit code has no use for thunks, but may call over data.
        let may_be_thunk =
            lifter.object.bitness == 32 || reader.destination(step).is_some_and(|to| !lifter.has(to, mark::ENTRY));
        return step.instruction.is_call_near() && may_be_thunk && reader.program_counter(step).is_some();
    }
    let mut sections = step.relocs.iter().filter_map(|reloc| lifter.object.symbol_of(reloc).section);
    step.resolved_target().is_some() || sections.any(|section| lifter.leads_to_code[section.index()])
}
