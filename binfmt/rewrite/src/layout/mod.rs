//! Places the code of a relocatable object anew, around the edits.
//!
//! A function's edits are taken or refused together. They are refused if one falls in a pinned range. Where a placement
//! breaks something that cannot give, such as the reach of a `jrcxz`, that stretch becomes pinned too, and the section is
//! placed again.

mod constraints;
mod own_returns;
mod place;
mod settle;

use padfn_format::Reason;
use padfn_format::model::{Object, Pinned};
use padfn_format::place::{Place, SECTION_LIMIT, SectionId};
use padfn_ir::{Choice, Constraint, Function, Patches};
use padfn_lift::{Analysis, Lifted, PinnedRanges, mark};

use crate::assembler::map::{ChangeKind, Map, Maps};
use crate::assembler::{self, Filler};
use crate::snippets::StackCheck;
use place::Placement;
pub use settle::{Settled, settle};

/// What an object's code may grow by, beyond 16 times its size. A section's alignment can ask for any amount of fill.
const SPARE_GROWTH: i64 = 64 << 20;
/// What one section may grow by, so that its new offsets stay within the reach of a 32-bit displacement.
const SECTION_GROWTH_LIMIT: i64 = SECTION_LIMIT as i64 / 2;

/// Chooses the edits that keep clear of the pinned ranges.
fn choose<'f>(lifted: &Lifted, functions: &'f [Function], pinned: &PinnedRanges) -> Choice<'f> {
    let stack = StackCheck::default();
    Choice::new(functions, |place, patch| {
        let (data, text) = (&lifted.object.section(place.section).data, lifted.analysis().text(place.section));
        let own_return = || match own_returns::site(data, text, place.offset) {
            Some(site) => pinned.holding(place.section.at(site - 1)),
            None => Some(Reason::FixedSequence),
        };
        (pinned.holding(place))
            .or((!text.has(place.offset, mark::START)).then_some(Reason::UnprovedCode))
            .or_else(|| {
                let displaces = !patch.before.is_empty() || patch.removed > 0;
                (displaces && lifted.is_known_by_address(place)).then_some(Reason::KnownAddress)
            })
            .or(patch.breaks_sequence(lifted, place).then_some(Reason::FixedSequence))
            .or_else(|| {
                (!patch.after.is_empty()).then(|| pinned.spanning(place.section.at(text.end_of(place.offset))))?
            })
            .or_else(|| stack.obstacle(lifted, place, patch))
            .or_else(|| (!patch.trampoline.is_empty()).then(own_return)?)
    })
}

pub struct Layout<'f> {
    placements: Vec<(SectionId, Placement<'f>)>,
}

impl<'f> Layout<'f> {
    /// On failure, the ranges that must be pinned too.
    fn solve(lifted: &Lifted, patches: &'f Patches, pinned: &PinnedRanges) -> Result<Self, Vec<Pinned>> {
        let (mut placements, mut conflicts) = (Vec::new(), Vec::new());
        let mut allowance = SPARE_GROWTH;
        let patches: Vec<_> = patches.iter().map(|(&place, patch)| (place, &**patch)).collect();
        for patches in patches.chunk_by(|one, next| one.0.section == next.0.section) {
            let id = patches[0].0.section;
            allowance += 16 * i64::from(lifted.object.section(id).len());
            match Placement::solve(lifted, id, patches, pinned, allowance.min(SECTION_GROWTH_LIMIT)) {
                Ok(placement) => {
                    allowance -= placement.assembly.map.growth();
                    placements.push((id, placement));
                }
                Err(found) => conflicts.extend(found),
            }
        }
        if conflicts.is_empty() { Ok(Self { placements }) } else { Err(conflicts) }
    }

    fn placement(&self, section: SectionId) -> Option<&Placement<'f>> {
        self.placements.binary_search_by_key(&section, |&(id, _)| id).ok().map(|index| &self.placements[index].1)
    }

    /// Why a constraint does not hold, if it does not.
    pub fn unmet(
        &self,
        lifted: &Lifted,
        pinned: &PinnedRanges,
        place: Place,
        constraint: Constraint,
    ) -> Option<Reason> {
        let placement = self.placement(place.section)?;
        let is_met = placement.align >= constraint.boundary()
            && constraints::is_met(&placement.assembly.map, place.offset, constraint);
        (!is_met).then(|| constraints::obstacle(lifted, pinned, place, constraint).unwrap_or(Reason::FixedSequence))
    }

    /// Whether the fill ahead of an instruction has changed its size.
    pub fn has_moved(&self, place: Place) -> bool {
        let items = self.placement(place.section).map_or(&[][..], |placement| &placement.assembly.items);
        let earlier = items[..items.partition_point(|item| item.at <= place.offset)].iter().rev();
        earlier
            .take_while(|item| item.at + item.old >= place.offset)
            .any(|item| item.kind() != ChangeKind::Resize && item.new != item.old)
    }

    /// The sections that need a higher alignment.
    fn alignments(&self, object: &Object) -> impl Iterator<Item = (SectionId, u32)> {
        self.placements
            .iter()
            .map(|(id, placement)| (*id, placement.align))
            .filter(|&(id, align)| align > object.section(id).align)
    }

    fn maps(&self, object: &Object) -> Maps {
        let mut maps = vec![Map::default(); object.sections.len()];
        for (id, placement) in &self.placements {
            maps[id.index()] = placement.assembly.map.clone();
        }
        Maps(maps)
    }

    pub fn branches_widened(&self) -> usize {
        self.placements.iter().map(|(_, placement)| placement.assembly.branches_widened()).sum()
    }

    pub fn growth(&self) -> i64 {
        self.placements.iter().map(|(_, placement)| placement.assembly.map.growth()).sum()
    }

    /// The new bytes of each section that changes, with the input's addends still in them.
    fn emit(&self, object: &Object, analysis: &Analysis) -> impl Iterator<Item = (SectionId, Vec<u8>)> {
        let changed = self.placements.iter().filter(|(_, placement)| !placement.assembly.map.is_identity());
        changed.map(|&(id, ref placement)| {
            let data = &object.section(id).data;
            (id, assembler::emit(data, &placement.assembly, &Filler::new(object.bitness, data, analysis.text(id))))
        })
    }
}
