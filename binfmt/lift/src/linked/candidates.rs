//! Functions that nothing is seen to call: exports with no type, and addresses that are only stored or passed.
//!
//! Such an address may be that of a table. It is taken for a function only if all that it leads to reads as code, and
//! filler follows. Even then it may be edited only on more evidence: it is exported, it calls a known function, or it stands
//! in a row with a pointer to one.

use std::collections::BTreeSet;

use foldhash::HashSet;
use padfn_format::Reason;
use padfn_format::model::SymbolKind;
use padfn_format::place::Place;

use super::Search;
use super::walk::{Found, Reference};
use crate::decode::{INT3, Reader, filler_end};
use crate::extent::FUNCTION_ALIGN;
use crate::mark;
use crate::trial::{self, Depth, Trial};

/// Each round can find functions that vouch for more.
const ROUNDS: usize = 6;
/// How far behind its jump a case may lie.
const SWITCH_SIZE: u32 = 1 << 14;

pub(super) fn try_all(search: &mut Search) {
    let (object, loaded) = (search.object, search.loaded);
    let data = search.analysis.pinned.iter().filter(|pinned| pinned.reason == Reason::ReadAsData);
    let data: HashSet<Place> = data.map(|pinned| pinned.section.at(pinned.range.start)).collect();
    let examine = |search: &mut Search, place: Place| if data.contains(&place) { None } else { examine(search, place) };
    for &(place, index) in &search.declared.labels {
        let symbol = &object.symbols[index as usize];
        if symbol.global && symbol.kind == SymbolKind::Untyped && examine(search, place).is_some() {
            accept(search, place, Reference::Called);
        }
    }
    let word = u64::from(object.pointer_size());
    let targets =
        |row: &[(u64, u64)]| row.iter().filter_map(|&(_, target)| object.locate_code(target)).collect::<Vec<_>>();
    // A row of pointers within code is the table of a switch.
    let is_table = |row: &&[(u64, u64)]| row.len() > 1 && object.locate_code(row[0].0).is_some();
    let (tables, rows): (Vec<_>, Vec<_>) =
        loaded.pointers.chunk_by(|one, next| next.0 - one.0 <= word).partition(is_table);
    let (mut cases, mut rows): (Vec<_>, Vec<_>) =
        (tables.into_iter().flat_map(targets).collect(), rows.into_iter().map(targets).collect());
    let mut doubtful = rows.concat();
    for _ in 0..ROUNDS {
        let texts = search.analysis.texts.iter();
        let dispatches: BTreeSet<_> =
            texts.flat_map(|(id, text)| text.dispatches.iter().map(move |&at| id.at(at))).collect();
        let known = search.analysis.functions.len() + search.analysis.labels.len();
        let vouched: Vec<_> =
            rows.extract_if(.., |row| row.iter().any(|&place| search.has(place, mark::ENTRY))).flatten().collect();
        for place in vouched {
            examine(search, place).into_iter().for_each(|_| accept(search, place, Reference::Called));
        }
        for case in std::mem::take(&mut cases) {
            if follows_dispatch(&dispatches, case) && examine(search, case).is_some() {
                search.analysis.labels.push(case);
                accept(search, case, Reference::BranchedTo);
            } else if !search.has(case, mark::START) {
                cases.push(case);
            }
        }
        doubtful.append(&mut search.mentioned);
        doubtful.retain(|&place| match examine(search, place) {
            Some(trial) if trial.calls_function => {
                accept(search, place, Reference::Called);
                false
            }
            trial => trial.is_some(),
        });
        if search.analysis.functions.len() + search.analysis.labels.len() == known {
            break;
        }
    }
    for place in doubtful {
        if let Some(trial) = examine(search, place).filter(|trial| !trial.ranges.is_empty()) {
            trial.ranges.into_iter().for_each(|range| search.pin(place.section, range, Reason::UnprovedCode));
            accept(search, place, Reference::Called);
        }
    }
}

fn follows_dispatch(dispatches: &BTreeSet<Place>, case: Place) -> bool {
    dispatches.range(case.section.at(case.offset.saturating_sub(SWITCH_SIZE))..case).next().is_some()
}

fn accept(search: &mut Search, place: Place, reference: Reference) {
    let references = vec![(search.object.address(place), reference)];
    search.follow_references(Found { references, ..Found::default() });
}

/// `None` if no new function can start at `place`.
fn examine(search: &mut Search, place: Place) -> Option<Trial> {
    if search.has(place, mark::ENTRY | mark::BODY) || search.region_holding(place).is_some() {
        return None;
    }
    let data = &search.object.section(place.section).data;
    let follows_trap = data[..place.offset as usize].last() == Some(&INT3);
    let stands_apart = search.has(place, mark::AFTER_STOP) || follows_trap || search.stands_apart(place);
    (stands_apart || !search.declared.labels_at(place).is_empty()).then(|| read_function(search, place))?
}

/// Reads all that `root` leads to, with the filler behind each run of instructions. `None` if that is no function.
fn read_function(search: &mut Search, root: Place) -> Option<Trial> {
    let (object, id) = (search.object, root.section);
    let mut trial = trial::read(object, &search.analysis.texts, root, Depth::Whole, &mut search.trial_budget)?;
    let (text, starts) = (search.text(id), trial.ranges.iter().map(|range| range.start).collect::<HashSet<_>>());
    for range in trial.ranges.iter_mut().filter(|range| !starts.contains(&range.end)) {
        range.end = filler_end(object, id, range.end..text.len());
    }
    // An earlier rewrite's stub comes back to the instruction behind the jump to it.
    let is_detour = |end: u32| {
        let mut reader = Reader::new(object, id);
        let last = trial.ranges.iter().find(|range| range.end == end).and_then(|last| reader.read(last.start));
        last.and_then(|jump| reader.destination(&jump)).is_some_and(|stub| object.section(stub.section).holds_stubs())
    };
    let is_closed = |end: u32| {
        text.has(end, mark::START | mark::NAMED)
            || end == text.len()
            || is_detour(end)
            || object.address(id.at(end)).is_multiple_of(FUNCTION_ALIGN)
    };
    trial.ranges.iter().map(|range| range.end).max().is_none_or(is_closed).then_some(trial)
}
