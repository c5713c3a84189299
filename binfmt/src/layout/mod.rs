//! Places the code of a relocatable object anew, around the edits.
//!
//! A function's edits are taken or refused together. They are refused if one falls in a rigid range. Where a placement
//! breaks something that cannot give, such as the reach of a `jrcxz`, that stretch becomes rigid too, and the section is
//! placed again.

mod emit;
mod own_returns;
mod place;
mod wishes;

use crate::Reason;
use crate::lift::mark;
use crate::lift::{Analysis, Choice, Function, Patches, Program, RigidRanges, Wish};
use crate::map::{ChangeKind, Map, Maps};
use crate::model::{Object, Place, Rigid, SECTION_LIMIT, SectionId};
use place::Placement;

/// What an object's code may grow by, beyond 16 times its size. A section's alignment can ask for any amount of fill.
const SPARE_GROWTH: i64 = 64 << 20;
/// What one section may grow by, so that its new offsets stay within the reach of a 32-bit displacement.
const SECTION_GROWTH_LIMIT: i64 = SECTION_LIMIT as i64 / 2;

/// Chooses the edits that keep clear of the rigid ranges.
pub(crate) fn choose<'f>(program: &Program, functions: &'f [Function], rigid: &RigidRanges) -> Choice<'f> {
    Choice::new(functions, |place, patch| {
        let (data, text) = (&program.object.section(place.section).data, program.analysis().text(place.section));
        let own_return = || match own_returns::site(data, text, place.offset) {
            Some(site) => rigid.holding(place.section.at(site - 1)),
            None => Some(Reason::FixedSequence),
        };
        (rigid.holding(place))
            .or((!text.has(place.offset, mark::START)).then_some(Reason::UnprovedCode))
            .or(program.breaks_sequence(place, patch).then_some(Reason::FixedSequence))
            .or_else(|| {
                (!patch.after.is_empty()).then(|| rigid.spanning(place.section.at(text.end_of(place.offset))))?
            })
            .or_else(|| (!patch.own_return.is_empty()).then(own_return)?)
    })
}

pub(crate) struct Layout<'f> {
    placements: Vec<(SectionId, Placement<'f>)>,
}

impl<'f> Layout<'f> {
    /// On failure, the ranges that must be rigid too.
    pub fn solve(program: &Program, patches: &'f Patches, rigid: &RigidRanges) -> Result<Self, Vec<Rigid>> {
        let (mut placements, mut conflicts) = (Vec::new(), Vec::new());
        let mut allowance = SPARE_GROWTH;
        let patches: Vec<_> = patches.iter().map(|(&place, patch)| (place, &**patch)).collect();
        for patches in patches.chunk_by(|one, next| one.0.section == next.0.section) {
            let id = patches[0].0.section;
            allowance += 16 * i64::from(program.object.section(id).len());
            match Placement::solve(program, id, patches, rigid, allowance.min(SECTION_GROWTH_LIMIT)) {
                Ok(placement) => {
                    allowance -= placement.map.growth();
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

    /// Why a wish does not hold, if it does not.
    pub fn unmet(&self, program: &Program, rigid: &RigidRanges, place: Place, wish: Wish) -> Option<Reason> {
        let placement = self.placement(place.section)?;
        let is_met = placement.align >= wish.boundary() && wishes::is_met(&placement.map, place.offset, wish);
        (!is_met).then(|| wishes::obstacle(program, rigid, place, wish).unwrap_or(Reason::FixedSequence))
    }

    /// Whether the fill ahead of an instruction has changed its size.
    pub fn has_moved(&self, place: Place) -> bool {
        let items = self.placement(place.section).map_or(&[][..], |placement| &placement.items);
        let earlier = items[..items.partition_point(|item| item.at <= place.offset)].iter().rev();
        earlier
            .take_while(|item| item.at + item.old >= place.offset)
            .any(|item| item.kind() != ChangeKind::Resize && item.new != item.old)
    }

    /// The sections that need a higher alignment.
    pub fn alignments(&self, object: &Object) -> impl Iterator<Item = (SectionId, u32)> {
        self.placements
            .iter()
            .map(|(id, placement)| (*id, placement.align))
            .filter(|&(id, align)| align > object.section(id).align)
    }

    pub fn maps(&self, object: &Object) -> Maps {
        let mut maps = vec![Map::default(); object.sections.len()];
        for (id, placement) in &self.placements {
            maps[id.index()] = placement.map.clone();
        }
        Maps(maps)
    }

    pub fn branches_widened(&self) -> usize {
        self.placements.iter().map(|(_, placement)| placement.branches_widened()).sum()
    }

    pub fn growth(&self) -> i64 {
        self.placements.iter().map(|(_, placement)| placement.map.growth()).sum()
    }

    /// The new bytes of each section that changes, with the input's addends still in them.
    pub fn emit(&self, object: &Object, analysis: &Analysis) -> impl Iterator<Item = (SectionId, Vec<u8>)> {
        let changed = self.placements.iter().filter(|(_, placement)| !placement.map.is_identity());
        changed.map(|(id, placement)| (*id, emit::section(object, *id, analysis.text(*id), placement)))
    }
}
