//! Functions that nothing is seen to call: exports with no type, and addresses that are only stored or passed.
//!
//! Such an address may be that of a table. It is taken for a function only if all that it leads to reads as code, and
//! filler follows. Even then it may be edited only on more evidence: it is exported, it calls a known function, or it stands
//! in a row with a pointer to one.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashSet;
use iced_x86::{Decoder, DecoderOptions};

use super::Survey;
use super::walk::{Found, How, is_improbable};
use crate::Reason;
use crate::lift::decode::{INT3, falls_through, filler_end, is_direct_branch, may_not_return};
use crate::lift::extent::FUNCTION_ALIGN;
use crate::lift::mark;
use crate::model::{Place, SymbolKind};

/// Each round can find functions that vouch for more.
const ROUNDS: usize = 6;
/// How far behind its jump a case may lie.
const SWITCH_SIZE: u32 = 1 << 14;

/// What a function would be made of.
struct Trial {
    /// Its instructions, and the filler behind the last.
    ranges: Vec<Range<u32>>,
    calls_function: bool,
}

pub(super) fn try_all(survey: &mut Survey) {
    let (object, loaded) = (survey.object, survey.loaded);
    let data = survey.analysis.rigid.iter().filter(|rigid| rigid.reason == Reason::ReadAsData);
    let data: HashSet<Place> = data.map(|rigid| rigid.section.at(rigid.range.start)).collect();
    let examine = |survey: &mut Survey, place: Place| if data.contains(&place) { None } else { examine(survey, place) };
    for &(place, index) in &survey.declared.labels {
        let symbol = &object.symbols[index as usize];
        if symbol.global && symbol.kind == SymbolKind::Untyped && examine(survey, place).is_some() {
            accept(survey, place, How::Called);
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
        let texts = survey.analysis.texts.iter();
        let dispatches: BTreeSet<_> =
            texts.flat_map(|(id, text)| text.dispatches.iter().map(move |&at| id.at(at))).collect();
        let known = survey.analysis.functions.len() + survey.analysis.labels.len();
        let vouched: Vec<_> =
            rows.extract_if(.., |row| row.iter().any(|&place| survey.has(place, mark::ENTRY))).flatten().collect();
        for place in vouched {
            examine(survey, place).into_iter().for_each(|_| accept(survey, place, How::Called));
        }
        for case in std::mem::take(&mut cases) {
            if follows_dispatch(&dispatches, case) && examine(survey, case).is_some() {
                survey.analysis.labels.push(case);
                accept(survey, case, How::BranchedTo);
            } else if !survey.has(case, mark::START) {
                cases.push(case);
            }
        }
        doubtful.append(&mut survey.mentioned);
        doubtful.retain(|&place| match examine(survey, place) {
            Some(trial) if trial.calls_function => {
                accept(survey, place, How::Called);
                false
            }
            trial => trial.is_some(),
        });
        if survey.analysis.functions.len() + survey.analysis.labels.len() == known {
            break;
        }
    }
    for place in doubtful {
        if let Some(trial) = examine(survey, place).filter(|trial| !trial.ranges.is_empty()) {
            trial.ranges.into_iter().for_each(|range| survey.pin(place.section, range, Reason::UnprovedCode));
            accept(survey, place, How::Called);
        }
    }
}

fn follows_dispatch(dispatches: &BTreeSet<Place>, case: Place) -> bool {
    dispatches.range(case.section.at(case.offset.saturating_sub(SWITCH_SIZE))..case).next().is_some()
}

fn accept(survey: &mut Survey, place: Place, how: How) {
    let references = vec![(survey.object.address(place), how)];
    survey.follow_references(Found { references, ..Found::default() });
}

/// `None` if no new function can start at `place`.
fn examine(survey: &mut Survey, place: Place) -> Option<Trial> {
    if survey.has(place, mark::ENTRY | mark::BODY) || survey.region_holding(place).is_some() {
        return None;
    }
    let data = &survey.object.section(place.section).data;
    let follows_trap = data[..place.offset as usize].last() == Some(&INT3);
    let stands_apart = survey.has(place, mark::AFTER_STOP) || follows_trap || survey.stands_apart(place);
    (stands_apart || !survey.declared.labels_at(place).is_empty()).then(|| trial(survey, place))?
}

/// Reads all that `root` leads to. `None` if that is no function.
fn trial(survey: &mut Survey, root: Place) -> Option<Trial> {
    let (object, id) = (survey.object, root.section);
    let (section, text) = (object.section(id), survey.analysis.text(id));
    let mut decoder = Decoder::new(object.bitness, &section.data, DecoderOptions::NONE);
    let (mut seen, mut pending, mut trial) =
        (HashSet::default(), vec![root.offset], Trial { ranges: Vec::new(), calls_function: false });
    while let Some(at) = pending.pop() {
        if text.has(at, mark::START | mark::ENTRY) || !seen.insert(at) {
            continue;
        }
        survey.trial_budget = survey.trial_budget.checked_sub(1)?;
        decoder.set_position(at as usize).ok()?;
        decoder.set_ip(section.address + u64::from(at));
        let instruction = Some(decoder.decode()).filter(|found| !found.is_invalid() && !is_improbable(found))?;
        let end = at + instruction.len() as u32;
        if (at..end).any(|at| text.has(at, mark::START | mark::BODY)) {
            return None;
        }
        trial.ranges.push(at..end);
        if is_direct_branch(&instruction) {
            let target = object.locate_code(instruction.near_branch_target())?;
            trial.calls_function |=
                instruction.len() >= 5 && survey.analysis.text(target.section).has(target.offset, mark::ENTRY);
            pending.extend((target.section == id && !instruction.is_call_near()).then_some(target.offset));
        }
        let has_ended = may_not_return(&instruction) && section.data.get(end as usize) == Some(&INT3);
        pending.extend((falls_through(&instruction) && !has_ended).then_some(end));
    }
    for range in &mut trial.ranges {
        range.end = if seen.contains(&range.end) { range.end } else { filler_end(object, id, range.end..text.len()) };
    }
    let is_closed = |end: u32| {
        text.has(end, mark::START | mark::NAMED)
            || end == text.len()
            || object.address(id.at(end)).is_multiple_of(FUNCTION_ALIGN)
    };
    trial.ranges.iter().map(|range| range.end).max().is_none_or(is_closed).then_some(trial)
}
