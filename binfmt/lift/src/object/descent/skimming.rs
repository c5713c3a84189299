//! The fast path of the descent, for the instructions that need no decoder.

use std::ops::Range;

use padfn_format::model::RelocKind;
use padfn_format::place::{Place, SectionId};

use super::MORE_STACK;
use crate::mark;
use crate::object::lifter::Lifter;
use crate::skim::{Kind, skim};
use crate::text::Fixup;

/// Does what [`super::run`] would for the instructions from `at` on that need no closer look. Tells where they end, and whether
/// control goes on there. They lie within the function, or the stretch between two functions, that the first lies in.
pub(super) fn skim_on<const BITNESS: u32>(
    lifter: &mut Lifter,
    id: SectionId,
    mut at: u32,
    covered: &Range<u32>,
    pending: &mut Vec<Place>,
) -> (u32, bool) {
    let (object, section) = (lifter.object, lifter.object.section(id));
    let (data, mut index) = (&section.data[..], section.relocs.rank(at));
    let limit = if covered.is_empty() { lifter.sized[id.index()].around(at, section.len()).end } else { covered.end };
    let field_of = |index: usize| section.relocs.get(index).map_or(u32::MAX, |reloc| reloc.offset);
    let (mut relocated, mut text) = (field_of(index), &mut lifter.found.texts[id]);
    while let Some(skimmed) = skim(data, at, BITNESS)
        && let end = at + skimmed.len
        && let goes_on = !matches!(skimmed.kind(), Kind::Jump | Kind::Return)
        && end + u32::from(goes_on) <= limit
    {
        let marks = &mut text.marks[at as usize..];
        let (field, size) = skimmed.relative_field();
        match skimmed.kind() {
            Kind::Plain | Kind::Return if end <= relocated && mark::claim_unless(marks, skimmed.len, mark::ENTRY) => {}
            Kind::Branch | Kind::Jump if end <= relocated => {
                let target = u32::try_from(i64::from(end) + skimmed.distance()).ok();
                let Some(target) = target.filter(|target| covered.contains(target)) else { break };
                if !mark::claim_unless(marks, skimmed.len, mark::ENTRY) {
                    break;
                }
                let growth = if size == 1 { Fixup::growth_of(goes_on) } else { 0 };
                let (len, field, size) = (skimmed.len as u8, field as u8, size as u8);
                text.fixups.push(Fixup { target: target.into(), at, len, field, size, growth, beyond: None });
                text.mark(target, mark::TARGET);
                pending.push(id.at(target));
            }
            // The one relocation of the instruction fills its relative operand, and has nothing to do with this object's code.
            Kind::Call | Kind::Relative if BITNESS == 64 && relocated == at + field && field_of(index + 1) >= end => {
                let (reloc, symbol) = (&section.relocs[index], object.symbol_of(&section.relocs[index]));
                let is_plain =
                    reloc.size == 4 && reloc.kind != RelocKind::GotBase && !symbol.name.starts_with(MORE_STACK);
                let is_elsewhere = symbol.section.is_none_or(|section| !lifter.leads_to_code[section.index()]);
                if !(is_plain
                    && is_elsewhere
                    && !covered.is_empty()
                    && mark::claim_unless(marks, skimmed.len, mark::ENTRY))
                {
                    break;
                }
                lifter.set_bias(id, index, (end - relocated).into());
                index += 1;
                (relocated, text) = (field_of(index), &mut lifter.found.texts[id]);
            }
            _ => break,
        }
        if !goes_on {
            return (end, false);
        }
        at = end;
    }
    (at, true)
}
