//! The code that only leads to the copies which an earlier rewrite has made. Passes and reports look at the copies instead.

use std::ops::Range;

use itertools::Itertools;
use padfn_format::model::Object;
use padfn_format::move_map::{CODE_SECTION, MoveMap};
use padfn_format::place::Place;

use crate::Declared;
use crate::decode::Reader;
use crate::extent::Extent;

/// The addresses of old functions, and of the jumps in code caves through which some of their entries hop. Sorted.
pub(crate) fn find(object: &Object, declared: &Declared, maps: &[MoveMap]) -> Vec<Range<u64>> {
    if maps.is_empty() {
        return Vec::new();
    }
    let is_copy = |place: Place| object.section(place.section).name.starts_with(CODE_SECTION.as_bytes());
    // A hop has an unwind entry of its own, so it looks like a function.
    let is_hop = |function: &&Extent| {
        let mut reader = Reader::new(object, function.entry.section);
        let jump = reader
            .read(function.entry.offset)
            .filter(|step| step.end == function.end && step.instruction.is_jmp_near());
        let target = jump.and_then(|jump| reader.destination(&jump));
        target.is_some_and(|target| is_copy(target) && target.section != function.entry.section)
            && declared.labels_at(function.entry).is_empty()
    };
    let hops = declared
        .functions
        .iter()
        .filter(is_hop)
        .map(|hop| object.address(hop.entry)..object.address(hop.entry.section.at(hop.end)));
    let fragments = maps.iter().flat_map(|map| &map.fragments).filter(|fragment| fragment.is_superseded);
    fragments.map(|fragment| fragment.old.clone()).chain(hops).sorted_unstable_by_key(|old| old.start).collect()
}

/// The parts of one rewrite's copies, each with the address of the fragment that it copies. Sorted.
pub(crate) struct Origins(Vec<(Range<u64>, u64)>);

impl Origins {
    pub fn new(map: &MoveMap) -> Self {
        let parts = map
            .fragments
            .iter()
            .flat_map(|fragment| fragment.parts.iter().map(|part| (part.range(), fragment.old.start)));
        Self(parts.sorted_unstable_by_key(|(part, _)| part.start).collect())
    }

    pub fn of(&self, address: u64) -> Option<u64> {
        let (part, origin) = self.0[..self.0.partition_point(|(part, _)| part.start <= address)].last()?;
        part.contains(&address).then_some(*origin)
    }
}
