//! Turns one section of an object and its edits into work for the assembler.

use std::ops::Range;

use padfn_format::Reason;
use padfn_format::model::Pinned;
use padfn_format::place::{Place, SectionId};
use padfn_ir::Patch;
use padfn_lift::text::{Aligns, CodeSection, Fill, Fixup};
use padfn_lift::{Lifted, PinnedRanges};

use super::{constraints, own_returns};
use crate::assembler::{Assembly, Item, What};

pub(super) struct Placement<'f> {
    pub assembly: Assembly<'f>,
    /// What the section has to be aligned to.
    pub align: u32,
}

impl<'f> Placement<'f> {
    pub fn solve(
        lifted: &Lifted,
        id: SectionId,
        patches: &[(Place, &'f Patch)],
        pinned: &PinnedRanges,
        growth_limit: i64,
    ) -> Result<Self, Vec<Pinned>> {
        let (object, text) = (lifted.object, lifted.analysis().text(id));
        let is_edited = |range: &Range<u32>| {
            let first = patches.partition_point(|(place, _)| place.offset < range.start);
            patches.get(first).is_some_and(|(place, _)| place.offset < range.end)
        };
        let mut items =
            elastic_fills(text, |fill| pinned.overlapping(id, &fill.range).is_some() || is_edited(&fill.range));
        let (section, mut fixups, fills) = (object.section(id), text.fixups.clone(), items.len());
        let mut align = section.align;
        for &(place, patch) in patches {
            for &constraint in patch
                .constraints
                .iter()
                .filter(|&&constraint| constraints::obstacle(lifted, pinned, place, constraint).is_none())
            {
                constraints::add(lifted, place, constraint, &mut items, fills);
                align = align.max(constraint.boundary());
            }
            let at = place.offset;
            let added = |at, bytes: &[u8], what| {
                (!bytes.is_empty()).then_some(Item { at, old: 0, new: bytes.len() as u32, what })
            };
            items.extend(added(at, &patch.before, What::Insertion(&patch.before)));
            items.extend((patch.removed > 0).then_some(Item {
                at,
                old: patch.removed.into(),
                new: 0,
                what: What::Removal,
            }));
            items.extend(added(text.end_of(at), &patch.after, What::Trailer(&patch.after)));
        }
        let wanted = patches.iter().map(|&(place, patch)| (place.offset, patch.trampoline.as_slice()));
        let wanted = wanted.filter(|(_, code)| !code.is_empty());
        own_returns::add((&section.data, section.align), text, wanted, &mut items, &mut fixups);
        if patches.iter().any(|(_, patch)| patch.is_replaced) {
            let patch_at = |at: u32| patches.binary_search_by_key(&at, |(place, _)| place.offset).ok();
            fixups.retain(|fixup| patch_at(fixup.at).is_none_or(|nth| !patches[nth].1.is_replaced));
        }
        let may_widen = |fixup: &&Fixup| fixup.growth > 0 && pinned.holding(id.at(fixup.at)).is_none();
        items.extend(fixups.iter().filter(may_widen).copied().map(Item::jump));
        let assembly = Assembly::solve(items, fixups, growth_limit)
            .ok_or_else(|| vec![Pinned::whole(id, Reason::FieldOverflow)])?;
        let stuck = assembly.fixups.iter().filter(|fixup| fixup.size == 1 && !may_widen(fixup));
        let broken = stuck.filter(|fixup| i8::try_from(assembly.displacement(fixup)).is_err());
        let conflicts: Vec<_> =
            broken.map(|fixup| Pinned::between(id, fixup.at.into(), fixup.target, Reason::BranchRange)).collect();
        if conflicts.is_empty() { Ok(Self { assembly, align }) } else { Err(conflicts) }
    }
}

/// The fill that may change size.
///
/// A function's own fill takes on the alignments within the function, so that one that is not edited moves whole.
fn elastic_fills<'f>(text: &CodeSection, is_frozen: impl Fn(&Fill) -> bool) -> Vec<Item<'f>> {
    let mut items = Vec::new();
    let mut carried = 1;
    for fill in text.fills.iter().rev() {
        let modulus = if fill.aligns == Aligns::Block { fill.modulus } else { fill.modulus.max(carried) };
        let is_inside = text.regions.holding(fill.range.end).is_some_and(|region| region.start < fill.range.end);
        let is_frozen = is_frozen(fill);
        carried = if fill.aligns == Aligns::Unit && !is_inside && !is_frozen { 1 } else { carried.max(modulus) };
        if !is_frozen {
            let old = fill.range.len() as u32;
            items.push(Item {
                at: fill.range.start,
                old,
                new: old,
                what: What::Fill { modulus, residue: fill.range.end % modulus, live: fill.live },
            });
        }
    }
    items.reverse();
    items
}
