//! Finds where the indirect jumps of a linked file go.
//!
//! Each function that has one is read by itself, in parallel, and nothing is marked meanwhile:
//!
//! | Module | Job |
//! |---|---|
//! | [`listing`] | Sweeps the function and its cold parts, and knows each instruction's predecessors. |
//! | [`slice`] | Works back from a jump to its table, or to a pointer. |
//! | [`bound`] | Works back from a table's index to what limits it. |
//! | [`solver`] | Reads the tables, and repeats all that until no new edge turns up. |
//!
//! A jump counts as understood only if every path to it is. Any other stays [`crate::jump_table::IndirectJump::Computed`].

mod bound;
mod listing;
mod location;
mod slice;
mod solver;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashSet;
use iced_x86::{InstructionInfoFactory, Register};
use padfn_format::bytes::usizes;
use padfn_format::place::Place;
use rayon::prelude::*;

use super::Search;
use crate::decode::{Reader, is_call};
use crate::extent::Extent;
use crate::jump_table::{EntryKind, JumpTable};
use crate::mark;
use listing::Listing;
use location::{Effect, Location};
use solver::{Solution, Table};

/// The instructions of an epilog, which may stand between the load of a pointer and the jump to it.
const TAIL_CALL_LOOKBACK: usize = 16;

/// Resolves the jumps in the regions of stated size. Gives the cases and labels that they lead to, sorted.
pub(super) fn in_regions(search: &mut Search) -> Vec<Place> {
    resolve(search, true, |search, jump| search.region_holding(jump))
}

/// The same for the functions that have no size, once their ends are settled.
pub(super) fn between_regions(search: &mut Search) -> Vec<Place> {
    resolve(search, false, |search, jump| {
        let functions = &search.analysis.functions;
        let before = functions[..functions.partition_point(|function| function.entry <= jump)].last();
        let holds = |function: &&Extent| function.entry.section == jump.section && jump.offset < function.end;
        before
            .filter(|function| !function.sized && search.region_holding(jump).is_none())
            .filter(holds)
            .map(Extent::range)
    })
}

fn resolve(
    search: &mut Search,
    has_size: bool,
    function_of: impl Fn(&Search, Place) -> Option<Range<u32>>,
) -> Vec<Place> {
    search.sort_dispatches();
    let mut functions: Vec<(Place, u32)> = Vec::new();
    for (id, text) in search.analysis.texts.iter() {
        functions.extend(
            text.dispatches
                .iter()
                .filter_map(|&at| function_of(search, id.at(at)))
                .map(|range| (id.at(range.start), range.end)),
        );
    }
    functions.dedup();
    let solve = |factory: &mut InstructionInfoFactory, &(start, end): &(Place, u32)| {
        (!has_only_tail_calls(search, start, end, factory))
            .then(|| solver::solve(Listing::new(search, start, end), has_size, factory))
    };
    let solutions: Vec<_> = functions.par_iter().map_init(InstructionInfoFactory::new, solve).collect();
    let mut settled = HashSet::default();
    let (plain, solved): (Vec<_>, Vec<_>) =
        functions.into_iter().zip(solutions).partition(|(_, solution)| solution.is_none());
    let targets = adopt(search, solved.into_iter().filter_map(|(_, solution)| solution).collect(), &mut settled);
    for ((start, end), _) in plain {
        let jumps = search.analysis.texts[start.section].dispatches_in(&(start.offset..end)).iter();
        search
            .analysis
            .understood_jumps
            .extend(jumps.map(|&at| start.section.at(at)).filter(|jump| !settled.contains(jump)));
    }
    targets
}

/// Whether each jump of a function loads its target through a pointer, and nothing names a place within it. Most virtual tail
/// calls are such, and need no listing. A function with no other jumps has no cases, so its marks show every way in.
fn has_only_tail_calls(search: &Search, start: Place, end: u32, factory: &mut InstructionInfoFactory) -> bool {
    let (text, mut reader) = (search.text(start.section), Reader::new(search.object, start.section));
    let mut loads_pointer = |mut at: u32| {
        let mut location = Location::of_operand(&reader.decode(at)?, 0)?;
        for _ in 0..TAIL_CALL_LOOKBACK {
            if let Location::Memory { base, .. } = location {
                return Some(base != Register::None && !location.is_stack_slot());
            }
            at = text.previous(at).filter(|_| !text.has(at, mark::TARGET | mark::AFTER_STOP))?;
            let instruction = reader.decode(at).filter(|instruction| !is_call(instruction))?;
            location = match location.effect_of(&instruction, factory) {
                Effect::Kept(location) => location,
                Effect::Copied { from, width } if width == search.object.pointer_size().into() => from,
                _ => return None,
            };
        }
        None
    };
    let inner = &text.marks[usizes(&(start.offset + 1..end))];
    text.dispatches_in(&(start.offset..end)).iter().all(|&jump| loads_pointer(jump) == Some(true))
        && mark::length_until(inner, mark::NAMED) == inner.len()
}

/// Enters what has been found in the analysis. A jump in a cold part may be in several listings, of which the largest counts.
fn adopt(search: &mut Search, mut solutions: Vec<Solution>, settled: &mut HashSet<Place>) -> Vec<Place> {
    let object = search.object;
    solutions.sort_by_key(|solution| Reverse(solution.size));
    let (mut tables, mut targets, mut cases) = (BTreeMap::<u64, Table>::new(), Vec::new(), HashSet::default());
    let (analysis, locate) = (&mut search.analysis, |&address: &u64| object.locate_code(address));
    for solution in solutions {
        targets.extend(solution.labels.iter().filter_map(locate));
        cases.extend(solution.cases);
        analysis.labels.extend(solution.labels.iter().filter_map(locate));
        let gotos = solution.jumps.iter().filter(|jump| jump.tables.is_empty() && !solution.labels.is_empty());
        for jump in gotos.filter_map(|jump| locate(&jump.address)) {
            let Some(region) = search.sized[jump.section.index()].holding(jump.offset) else { continue };
            let is_far = |label: &Place| label.section != jump.section || !region.contains(&label.offset);
            let far = || solution.labels.iter().filter_map(locate).filter(is_far).collect();
            analysis.far_labels.entry(jump.section.at(region.start)).or_insert_with(far);
        }
        // Two functions may read one table, but only in the same way.
        let clashes =
            |start: u64| tables.get(&start).is_some_and(|known| known.layout != solution.tables[&start].layout);
        for jump in &solution.jumps {
            let Some(place) = locate(&jump.address).filter(|&place| settled.insert(place)) else { continue };
            if !jump.is_computed && !jump.tables.iter().any(|table| clashes(table.start)) {
                analysis.understood_jumps.insert(place);
                analysis
                    .jumps
                    .extend(jump.tables.iter().filter_map(|table| Some((place, object.locate(table.start)?))));
            }
        }
        for (start, table) in solution.tables {
            match tables.get_mut(&start) {
                Some(known) if known.layout != table.layout => {}
                Some(known) => {
                    known.is_bounded &= table.is_bounded;
                    if known.targets.len() < table.targets.len() {
                        known.targets = table.targets;
                    }
                }
                None => _ = tables.insert(start, table),
            }
        }
    }
    let mut tables = tables.into_values().peekable();
    while let Some(mut table) = tables.next() {
        // Only now are the tables of other functions known, into which one with no bound may have been read.
        if let Some(next) = tables.peek().filter(|_| !table.is_bounded) {
            table
                .targets
                .truncate((next.layout.start - table.layout.start).div_ceil(table.layout.size.into()) as usize);
        }
        targets.extend(table.targets.iter().filter(|target| cases.contains(*target)).filter_map(locate));
        if let Some(table) = describe(search, &table) {
            search.analysis.tables.entry(table.start).or_insert(table);
        }
    }
    targets.sort_unstable();
    targets.dedup();
    targets
}

fn describe(search: &Search, table: &Table) -> Option<JumpTable> {
    let (object, slice::Layout { start, size, is_signed, base }) = (search.object, table.layout);
    let entry = match base {
        None => EntryKind::Absolute { size },
        Some(_) if base == search.loaded.base => EntryKind::Rebased { size },
        Some(base) => EntryKind::Relative { base: object.locate(base)?, size, is_signed },
    };
    let targets = table.targets.iter().map(|&target| object.locate(target)).collect::<Option<_>>()?;
    Some(JumpTable { start: object.locate(start)?, entry, targets, is_bounded: table.is_bounded })
}
