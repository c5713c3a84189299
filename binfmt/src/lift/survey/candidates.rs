//! Functions that nothing is seen to call: exports with no type, and addresses that are only stored or passed.
//!
//! Such an address may be that of a table. It is taken for a function only if all that it leads to reads as code, and
//! filler follows. Even then it may be edited only if it is exported, or stands beside a pointer to a known function.

use std::collections::HashSet;

use iced_x86::{Decoder, DecoderOptions};

use super::Survey;
use super::leftovers::filler_end;
use super::walk::{Found, How, is_improbable};
use crate::Reason;
use crate::lift::decode::{falls_through, is_direct_branch, may_not_return};
use crate::lift::text::mark;
use crate::model::{Place, SymbolKind};

pub(super) fn try_all(survey: &mut Survey) {
    let (object, loaded) = (survey.object, survey.loaded);
    let data: HashSet<Place> = survey
        .analysis
        .rigid
        .iter()
        .filter(|rigid| rigid.reason == Reason::ReadAsData)
        .map(|rigid| rigid.section.at(rigid.range.start))
        .collect();
    let try_one = |survey: &mut Survey, place: Place, is_vouched: bool| {
        if !data.contains(&place) {
            try_function(survey, place, is_vouched);
        }
    };
    for &(place, index) in &survey.declared.labels {
        let symbol = &object.symbols[index as usize];
        if symbol.global && symbol.kind == SymbolKind::Untyped {
            try_one(survey, place, true);
        }
    }
    let word = u64::from(object.pointer_size());
    let tables = loaded.pointers.chunk_by(|one, next| next.0 - one.0 <= word);
    let (mut alone, mut vouched) = (Vec::new(), Vec::new());
    for table in tables {
        let places = table.iter().filter_map(|&(_, target)| object.locate_code(target));
        let has_function = places.clone().any(|place| survey.has(place, mark::ENTRY));
        if has_function { vouched.extend(places) } else { alone.extend(places) }
    }
    vouched.into_iter().for_each(|place| try_one(survey, place, true));
    survey.mentioned.append(&mut alone);
    while let Some(place) = survey.mentioned.pop() {
        try_one(survey, place, false);
    }
}

fn try_function(survey: &mut Survey, place: Place, is_vouched: bool) {
    if survey.has(place, mark::ENTRY | mark::BODY) || survey.region_holding(place).is_some() {
        return;
    }
    let data = &survey.object.section(place.section).data;
    let follows_trap = data[..place.offset as usize].last() == Some(&super::walk::INT3);
    let stands_apart = survey.has(place, mark::AFTER_STOP) || follows_trap || survey.stands_apart(place);
    let is_exported = is_vouched && !survey.declared.labels_at(place).is_empty();
    if !stands_apart && !is_exported {
        return;
    }
    let is_known = survey.has(place, mark::START);
    let Some(range) = (if is_known { Some(0..0) } else { trial(survey, place) }) else { return };
    if !is_vouched {
        survey.pin(place.section, range, Reason::UnprovedCode);
    }
    if is_vouched || !is_known {
        let references = vec![(survey.object.address(place), How::Called)];
        survey.follow_references(Found { references, ..Found::default() });
    }
}

/// The bytes that a function at `root` would take, with the filler behind it, if they read as one.
fn trial(survey: &mut Survey, root: Place) -> Option<std::ops::Range<u32>> {
    let (object, id) = (survey.object, root.section);
    let (section, text) = (object.section(id), survey.analysis.text(id));
    let mut decoder = Decoder::new(object.bitness, &section.data, DecoderOptions::NONE);
    let (mut seen, mut pending, mut range) = (HashSet::new(), vec![root.offset], root.offset..root.offset);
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
        range = range.start.min(at)..range.end.max(end);
        if is_direct_branch(&instruction) {
            let target = object.locate_code(instruction.near_branch_target())?;
            pending.extend((target.section == id && !instruction.is_call_near()).then_some(target.offset));
        }
        let has_ended = may_not_return(&instruction) && section.data.get(end as usize) == Some(&super::walk::INT3);
        pending.extend((falls_through(&instruction) && !has_ended).then_some(end));
    }
    let end = filler_end(object, id, range.end..text.len());
    let is_closed =
        text.has(end, mark::START | mark::NAMED) || end == text.len() || object.address(id.at(end)).is_multiple_of(16);
    is_closed.then_some(range.start..end)
}
