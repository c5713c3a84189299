//! Places the code of a relocatable object anew, around the edits.
//!
//! A function's edits are taken or refused together. They are refused if one falls in a rigid range. Where a placement
//! breaks something that cannot give, such as the reach of a `jrcxz`, that stretch becomes rigid too, and the section is
//! placed again.

mod emit;
mod filler;
mod own_returns;
mod place;
mod rigid;
mod wishes;

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::Reason;
use crate::lift::mark;
use crate::lift::{Analysis, Function, Patch, Program, Wish};
use crate::map::{ChangeKind, Map, Maps};
use crate::model::{Object, Place, Rigid, SectionId};
pub(crate) use filler::dead_filler;
use place::Placement;
pub(crate) use rigid::RigidRanges;

/// What an object's code may grow by, beyond 16 times its size. A section's alignment can ask for any amount of fill.
const SPARE_GROWTH: i64 = 64 << 20;

pub(crate) type Patches<'f> = BTreeMap<Place, Cow<'f, Patch>>;

/// The edits that are taken, and those that are not.
#[derive(Default)]
pub(crate) struct Choice<'f> {
    pub patches: Patches<'f>,
    /// Positions in the list of functions.
    pub refused: Vec<(usize, Reason)>,
}

impl<'f> Choice<'f> {
    /// Takes the edits of each function in which `obstacle` finds none.
    pub fn new(functions: &'f [Function], obstacle: impl Fn(Place, &Patch) -> Option<Reason>) -> Self {
        let mut choice = Self::default();
        for (index, function) in functions.iter().enumerate().filter(|(_, function)| function.is_edited()) {
            let objection = |place: Place, patch: &Patch| {
                let clashes = || choice.patches.get(&place).is_some_and(|other| !other.agrees_with(patch));
                patch
                    .changes_code()
                    .then(|| obstacle(place, patch))
                    .flatten()
                    .or_else(|| clashes().then_some(Reason::SharedCode))
            };
            if let Some(reason) = function.patches.iter().find_map(|(&place, patch)| objection(place, patch)) {
                choice.refused.push((index, reason));
                continue;
            }
            for (&place, patch) in &function.patches {
                choice
                    .patches
                    .entry(place)
                    .and_modify(|shared| shared.to_mut().absorb(patch))
                    .or_insert(Cow::Borrowed(patch));
            }
        }
        for patch in choice.patches.values_mut() {
            if let Cow::Owned(Patch { delay: Some(delay), .. }) = patch {
                delay.from.sort_unstable();
                delay.from.dedup();
            }
        }
        choice
    }

    pub fn refuses(&self, function: usize) -> bool {
        self.refused.binary_search_by_key(&function, |&(index, _)| index).is_ok()
    }
}

/// Whether a patch parts instructions that belong together, or takes out one that is needed.
pub(crate) fn breaks_sequence(program: &Program, place: Place, patch: &Patch) -> bool {
    let text = program.analysis().text(place.section);
    let next = place.section.at(text.end_of(place.offset));
    !patch.before.is_empty() && program.is_joined(place)
        || patch.removed > 0 && !program.may_remove(place)
        || !patch.after.is_empty() && !text.has(next.offset, mark::AFTER_STOP) && program.is_joined(next)
}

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
            .or(breaks_sequence(program, place, patch).then_some(Reason::FixedSequence))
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
            match Placement::solve(program, id, patches, rigid) {
                Ok(placement) if placement.map.growth() > allowance => {
                    conflicts.push(Rigid::whole(id, Reason::FieldOverflow));
                }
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
