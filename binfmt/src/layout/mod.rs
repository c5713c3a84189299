//! Places the code of a relocatable object anew, around the edits.
//!
//! A function's edits are taken or refused together. They are refused if one falls in a rigid range. Where a placement
//! breaks something that cannot give, such as the reach of a `jrcxz`, that stretch becomes rigid too, and the section is
//! placed again.

mod emit;
mod filler;
mod place;
mod rigid;

use std::collections::BTreeMap;

use crate::Reason;
use crate::lift::text::mark;
use crate::lift::{Analysis, Function};
use crate::map::{Map, Maps};
use crate::model::{Object, Place, Rigid, SectionId};
use place::Placement;
use rigid::RigidRanges;

/// The bytes to put ahead of instructions.
pub(crate) type Insertions<'f> = BTreeMap<Place, &'f [u8]>;

pub(crate) struct Layout<'f> {
    pub insertions: Insertions<'f>,
    /// Positions in the list of functions.
    pub refused: Vec<(usize, Reason)>,
    placements: Vec<(SectionId, Placement<'f>)>,
}

impl<'f> Layout<'f> {
    /// On failure, the ranges that must be rigid too.
    pub fn solve(
        object: &Object,
        analysis: &Analysis,
        functions: &'f [Function],
        rigid: &[Rigid],
    ) -> Result<Self, Vec<Rigid>> {
        let rigid = RigidRanges::new(analysis, rigid);
        let mut layout = Self { insertions: BTreeMap::new(), refused: Vec::new(), placements: Vec::new() };
        for (index, function) in functions.iter().enumerate().filter(|(_, function)| function.is_edited()) {
            match layout.obstacle(analysis, &rigid, function) {
                Some(reason) => layout.refused.push((index, reason)),
                None => layout.accept(function),
            }
        }
        let mut conflicts = Vec::new();
        let insertions: Vec<_> = layout.insertions.iter().map(|(&place, &bytes)| (place, bytes)).collect();
        for insertions in insertions.chunk_by(|one, next| one.0.section == next.0.section) {
            let id = insertions[0].0.section;
            match Placement::solve(object, id, analysis.text(id), insertions, &rigid) {
                Ok(placement) => layout.placements.push((id, placement)),
                Err(found) => conflicts.extend(found),
            }
        }
        if conflicts.is_empty() { Ok(layout) } else { Err(conflicts) }
    }

    fn obstacle(&self, analysis: &Analysis, rigid: &RigidRanges, function: &Function) -> Option<Reason> {
        function.insertions.iter().find_map(|(&place, bytes)| {
            let is_proved = analysis.text(place.section).has(place.offset, mark::START);
            let agrees =
                self.insertions.get(&place).is_none_or(|other| other.starts_with(bytes) || bytes.starts_with(other));
            (rigid.holding(place))
                .or((!is_proved).then_some(Reason::UnprovedCode))
                .or((!agrees).then_some(Reason::SharedCode))
        })
    }

    /// Functions that share an instruction may both insert there. The longer insertion holds the shorter.
    fn accept(&mut self, function: &'f Function) {
        for (&place, bytes) in &function.insertions {
            let kept = self.insertions.entry(place).or_default();
            if bytes.len() > kept.len() {
                *kept = bytes;
            }
        }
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
        self.placements.iter().map(|(id, placement)| (*id, emit::section(object, *id, analysis.text(*id), placement)))
    }
}
