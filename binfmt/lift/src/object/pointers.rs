//! Pointers to code that stand in data, and the sections that hold them.

use padfn_format::Reason;
use padfn_format::model::{Pinned, Role, Section, SymbolKind};
use padfn_format::place::Place;

use super::descent;
use super::lifter::Lifter;
use crate::mark;

/// Whether a section's pointers are ones that running code might use. Unwind and debug tables only describe.
pub(crate) fn may_hold_pointers(section: &Section) -> bool {
    matches!(section.role, Role::Code | Role::Data | Role::Unknown)
}

/// Follows the pointers whose targets are plain from their relocations.
pub(crate) fn follow_absolute(lifter: &mut Lifter) {
    let object = lifter.object;
    for (id, section) in object.all_sections() {
        if !lifter.leads_to_code[id.index()] {
            continue;
        }
        for (index, reloc) in section.relocs.iter().enumerate().filter(|(_, reloc)| !reloc.is_relative()) {
            let Some(target) = object.target(reloc, 0).filter(|target| object.is_code(target.section)) else {
                continue;
            };
            // Within code, a relocation is an operand unless it stands in a row with others, outside any instruction.
            let neighbours =
                [index.checked_sub(1), Some(index + 1)].into_iter().filter_map(|index| section.relocs.get(index?));
            let in_row = neighbours.into_iter().any(|other| other.offset.abs_diff(reloc.offset) == reloc.size.into());
            if section.role != Role::Code || in_row && !lifter.has(id.at(reloc.offset), mark::BODY) {
                follow(lifter, section, target);
            }
        }
    }
    lifter.settle();
}

/// Takes note of a pointer in `host`, and decodes what it names if a jump may go there.
pub fn follow(lifter: &mut Lifter, host: &Section, target: Place) {
    // A table's entry for an unreachable case is the function's end. That does not make data of the fill there.
    let is_end = host.role == Role::Data && lifter.sized[target.section.index()].ends_at(target.offset);
    if is_end && super::gaps::starts_fill(lifter, target) || lifter.has(target, mark::ENTRY) {
        return;
    }
    lifter.mark(target, mark::NAMED);
    let is_inside = lifter.text(target.section).regions.holding(target.offset).is_some();
    let may_be_case = is_inside && (lifter.may_dispatch(target) || lifter.declared.is_cold(lifter.object, target));
    if lifter.has(target, mark::START) || may_be_case && descent::is_plausible(lifter, target) {
        lifter.found.labels.push(target);
        descent::descend(lifter, target);
    } else if !may_be_case && !lifter.declared.labels_at(target).is_empty() {
        descent::presume_function(lifter, target);
    }
}

/// Pins the code that a section of unknown format speaks of.
pub(crate) fn constrain(lifter: &mut Lifter) {
    let object = lifter.object;
    pin_code_typed_as_data(lifter);
    for (id, section) in object.sections_with(Role::Unknown).filter(|(_, section)| may_hold_lengths(section)) {
        let mut named = Vec::new();
        for (index, reloc) in section.relocs.iter().enumerate() {
            let aim = object.aim(reloc, lifter.found.bias(id, index)).filter(|&(section, _)| object.is_code(section));
            named.extend(
                aim.map(|(section, offset)| section.at(offset.clamp(0, object.section(section).len().into()) as u32)),
            );
        }
        if let Some(described) = section.describes.filter(|&described| named.is_empty() && object.is_code(described)) {
            lifter.found.pinned.push(Pinned::whole(described, Reason::UnknownSection));
        }
        for place in named {
            lifter.pin_region(place, Reason::UnknownSection);
        }
    }
}

/// A data symbol on an instruction lets other objects count from it, as LuaJIT's table of bytecode offsets does.
fn pin_code_typed_as_data(lifter: &mut Lifter) {
    for &(place, index) in &lifter.declared.labels {
        let symbol = &lifter.object.symbols[index as usize];
        if symbol.kind == SymbolKind::Data && lifter.has(place, mark::START) {
            let end = if symbol.size == 0 { u32::MAX } else { place.plus(symbol.size).offset };
            lifter.pin(place.section, place.offset..end, Reason::ReadAsData);
        }
    }
}

/// A section of pointers and zeros has no room for a length.
fn may_hold_lengths(section: &Section) -> bool {
    let mut at = 0;
    let is_blank =
        |from: usize, to: usize| section.data.get(from..to).is_none_or(|bytes| bytes.iter().all(|&byte| byte == 0));
    for reloc in &section.relocs {
        if !is_blank(at, reloc.offset as usize) {
            return true;
        }
        at = at.max(reloc.offset as usize + usize::from(reloc.size));
    }
    !is_blank(at, section.data.len())
}
