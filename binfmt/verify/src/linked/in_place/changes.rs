//! Finds the stretches of code that have to be walked, and the addresses at which control can enter them.

use std::ops::Range;

use itertools::Itertools;
use padfn_format::model::{Object, Role};
use padfn_format::place::{Place, SectionId};
use padfn_lift::decode::INT3;
use padfn_lift::{Lifted, mark};
use padfn_symbolize::LineStarts;

use super::Mismatch;
use crate::linked::code::{differences, fill_holding};

/// Changes that are closer than the longest instruction are one stretch, as the bytes between may be the same by chance.
const SLACK: u32 = 15;

/// Every byte of code outside the stretches is the same in both files, and no edit concerns an instruction there.
pub(super) struct Changes {
    /// Addresses, sorted. Each starts on an instruction of the input, or in dead fill.
    stretches: Vec<Range<u64>>,
    /// The instructions in those to which control may come from outside.
    pub entries: Vec<u64>,
}

impl Changes {
    /// `watched` holds the sorted addresses of instructions that have to be walked even if they have not changed.
    pub fn find(lifted: &Lifted, new: &Object, watched: &[u64], lines: Option<&LineStarts>) -> Result<Self, Mismatch> {
        let old = lifted.object;
        let mut changes = Self { stretches: Vec::new(), entries: Vec::new() };
        for (id, section) in old.sections_with(Role::Code) {
            let differing: Vec<_> = differences(&section.data, &new.section(id).data).collect();
            differing.iter().try_for_each(|&at| may_change(lifted, lines, id.at(at)))?;
            let later = &watched[watched.partition_point(|&address| address < section.address)..];
            let watched = later.iter().map(|address| address - section.address);
            let watched = watched.take_while(|&at| at < section.len().into()).map(|at| at as u32);
            let stretches = differing.into_iter().merge(watched).map(|at| at..at + 1).coalesce(|one, next| {
                if next.start < one.end + SLACK { Ok(one.start..next.end) } else { Err((one, next)) }
            });
            stretches.for_each(|stretch| changes.add(lifted, id, stretch));
        }
        changes.stretches.sort_by_key(|stretch| stretch.start);
        Ok(changes)
    }

    fn add(&mut self, lifted: &Lifted, id: SectionId, Range { start, end }: Range<u32>) {
        let (old, text) = (lifted.object, lifted.analysis().text(id));
        let first = text.has(start, mark::BODY).then(|| text.previous(start)).flatten().unwrap_or(start);
        let is_entry = |&at: &u32| {
            at == first
                || text.has(at, mark::TARGET | mark::NAMED | mark::ENTRY | mark::AFTER_STOP)
                || old.section(id).data[at as usize] != INT3 && lifted.is_exposed(id.at(at))
        };
        let instructions = (first..end).filter(|&at| text.has(at, mark::START));
        self.entries.extend(instructions.filter(is_entry).map(|at| old.address(id.at(at))));
        self.stretches.push(old.address(id.at(first))..old.address(id.at(end)));
    }

    pub fn holds(&self, address: u64) -> bool {
        let earlier = &self.stretches[..self.stretches.partition_point(|stretch| stretch.start <= address)];
        earlier.last().is_some_and(|stretch| address < stretch.end)
    }
}

fn may_change(lifted: &Lifted, lines: Option<&LineStarts>, place: Place) -> Result<(), Mismatch> {
    let address = lifted.object.address(place);
    let is_code = lifted.analysis().text(place.section).has(place.offset, mark::START | mark::BODY);
    if !is_code {
        let fill = fill_holding(lifted, place).ok_or(Mismatch::NotCode(address))?;
        Mismatch::LineStart(address).unless(lines.is_none_or(|lines| !lines.has_row_in(place.section, fill)))?;
    }
    let is_relocated = lifted.object.loaded.iter().any(|loaded| loaded.has_relocated_field_in(address..address + 1));
    Mismatch::Relocated(address).unless(!is_relocated)
}
