//! The instructions that a tracer or a live patch overwrites.
//!
//! `-fpatchable-function-entry` lists the start of each run of NOPs, which may begin ahead of an entry and go on behind its
//! `endbr`. `-mrecord-mcount` lists each call of the profiler, or the NOP that stands for it. Neither table holds a length.

use std::ops::Range;

use padfn_format::bytes::read_uint;
use padfn_format::model::{Object, Section};
use padfn_format::place::Place;

use crate::decode::{Reader, is_landing_mark};

const TABLES: [&[u8]; 2] = [b"__patchable_function_entries", b"__mcount_loc"];

/// Sorted ranges that do not overlap.
#[derive(Default)]
pub(crate) struct PatchSpace(Vec<Range<Place>>);

impl PatchSpace {
    pub fn find(object: &Object) -> Self {
        let mut starts = Vec::new();
        for table in object.sections.iter().filter(|section| TABLES.contains(&section.name)) {
            read_table(object, table, &mut starts);
        }
        starts.retain(|start| object.is_code(start.section));
        starts.sort_unstable();
        starts.dedup();
        let range = |(nth, &start): (usize, &Place)| {
            let limit = starts.get(nth + 1).copied().unwrap_or(start.section.at(u32::MAX));
            start..end_of_space(object, start, limit).min(limit)
        };
        Self(starts.iter().enumerate().map(range).collect())
    }

    pub fn starts(&self) -> impl Iterator<Item = Place> {
        self.0.iter().map(|range| range.start)
    }

    pub fn overlaps(&self, places: Range<Place>) -> bool {
        self.0
            .get(self.0.partition_point(|range| range.end <= places.start))
            .is_some_and(|range| range.start < places.end)
    }

    pub fn holds(&self, place: Place) -> bool {
        self.0.get(self.0.partition_point(|range| range.end <= place)).is_some_and(|range| range.start <= place)
    }
}

fn read_table(object: &Object, table: &Section, starts: &mut Vec<Place>) {
    let Some(loaded) = &object.loaded else {
        return starts.extend(table.relocs.iter().filter_map(|reloc| object.target(reloc, 0)));
    };
    // The loader fills the slots, or else the linker has. They need not be aligned.
    let later = &loaded.pointers[loaded.pointers.partition_point(|&(slot, _)| slot < table.address)..];
    let relocated = later.iter().take_while(|&&(slot, _)| slot - table.address < table.len().into());
    let stored = table.data.chunks_exact(object.pointer_size().into()).map(read_uint);
    starts.extend(relocated.map(|&(_, value)| value).chain(stored).filter_map(|address| object.locate_code(address)));
}

fn end_of_space(object: &Object, start: Place, limit: Place) -> Place {
    let (mut reader, mut end) = (Reader::new(object, start.section), start);
    while end < limit
        && let Some(step) = reader.read(end.offset)
        && (end == start || step.is_nop() || is_landing_mark(&step.instruction))
    {
        end.offset = step.end;
    }
    end
}
