//! Checks the map's claim that some old code no longer runs: rule 8.
//!
//! Nothing is wrong with old code that runs, but it lacks the edits, and an audit of the output passes over what is superseded.

use std::ops::Range;

use foldhash::HashSet;
use padfn_format::model::Role;
use padfn_format::place::{Place, SectionId};
use padfn_lift::body::{self, Flow};
use padfn_lift::mark;
use rayon::prelude::*;

use super::{Mismatch, Moved};

/// How many bytes of code that stays a thread reads at a time.
const BATCH: u32 = 1 << 16;

/// Checks an address at which control may come into old code.
pub(super) fn check_way_in(moved: &Moved, address: u64) -> Result<(), Mismatch> {
    let map = &moved.copies.map;
    let is_superseded = map.fragment_at(address).is_some_and(|position| map.fragments[position].is_superseded);
    // What is not proved has no copy to lead on to.
    let is_proved = |place: Place| moved.lifted.analysis().text(place.section).has(place.offset, mark::START);
    let still_runs = is_superseded
        && !moved.redirects.leads_on(moved.old, address)
        && moved.old.locate_code(address).is_some_and(is_proved);
    Mismatch::NotSuperseded(address).unless(!still_runs)
}

/// Checks the ways in but for those from copies: pointers to functions and labels, the tables that no copy has a clone of, and
/// the branches of code that stays. `cloned` holds the addresses of the other tables.
pub(super) fn check(moved: &Moved, cloned: &HashSet<u64>) -> Result<(), Mismatch> {
    let (lifted, old, analysis) = (moved.lifted, moved.old, moved.lifted.analysis());
    for function in lifted.extents() {
        check_way_in(moved, old.address(function.entry))
            .or_else(|fault| fault.unless(!lifted.may_be_called_indirectly(function.entry)))?;
    }
    let tables = analysis.tables.values().filter(|table| !cloned.contains(&old.address(table.start)));
    let labels = tables.flat_map(|table| &table.targets).chain(&analysis.labels).map(|&label| old.address(label));
    // The tables are in no order, and the verdict must not depend on that.
    labels
        .filter(|&label| check_way_in(moved, label).is_err())
        .min()
        .map_or(Ok(()), |label| check_way_in(moved, label))?;

    let check_branches = |(id, range): (SectionId, Range<u32>)| {
        let instructions = body::instructions(lifted, id, range).flatten();
        let branches = instructions.filter(|it| it.is_direct_jump() || it.flow == Flow::Call);
        let mut kept = branches.filter(|branch| !moved.redirects.is_retargeted(old.address(id.at(branch.end()))));
        kept.try_for_each(|branch| check_way_in(moved, branch.target))
    };
    staying_code(moved).into_par_iter().find_map_first(|batch| check_branches(batch).err()).map_or(Ok(()), Err)
}

/// The code outside the moved fragments, in batches.
fn staying_code(moved: &Moved) -> Vec<(SectionId, Range<u32>)> {
    let (fragments, mut batches) = (&moved.copies.map.fragments, Vec::new());
    for (id, section) in moved.old.sections_with(Role::Code) {
        let offset = |address: u64| address.saturating_sub(section.address).min(section.len().into()) as u32;
        let later = &fragments[fragments.partition_point(|fragment| fragment.old.end <= section.address)..];
        let own =
            later.iter().map(|it| offset(it.old.start)..offset(it.old.end)).take_while(|it| it.start < section.len());
        let mut gap_start = 0;
        for fragment in own.chain(std::iter::once(section.len()..section.len())) {
            let starts = (gap_start..fragment.start).step_by(BATCH as usize);
            batches.extend(starts.map(|start| (id, start..fragment.start.min(start + BATCH))));
            gap_start = fragment.end;
        }
    }
    batches
}
