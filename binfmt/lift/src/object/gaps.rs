//! Sorts what lies between the proved instructions into fill and opaque pieces, and finds the alignments to keep.
//!
//! An object does not record alignment. A function keeps the alignment that it has, visible fill is taken for a request,
//! and no other is guessed.

use std::ops::Range;

use iced_x86::Code;
use padfn_format::Reason;
use padfn_format::bytes::usizes;
use padfn_format::model::{Object, SymbolKind};
use padfn_format::place::{Place, SectionId};

use super::descent;
use super::lifter::Lifter;
use crate::decode::{Reader, Step, common_filler, is_call, is_direct_branch, is_zeros, may_not_return};
use crate::hidden::{self, Hidden, Kind};
use crate::mark;
use crate::text::{Aligns, Content, Fill, Opaque};

/// What compilers align loops to. Fill that ends on a higher boundary most likely does so by chance.
const BLOCK_ALIGN: u32 = 16;

/// Whether some bytes are all NOPs and traps. GNU as may put a jump over them first.
pub fn is_filler(object: &Object, id: SectionId, range: Range<u32>) -> bool {
    let section = object.section(id);
    let mut rest = section.data.get(usizes(&range)).unwrap_or_default();
    while let Some(length) = common_filler(rest) {
        rest = &rest[length..];
    }
    if range.is_empty()
        || rest.is_empty() && range.end <= section.len() && section.relocs.within(range.clone()).is_empty()
    {
        return true;
    }
    let mut reader = Reader::new(object, id);
    let mut at = range.start;
    while at < range.end {
        let Some(step) = reader.read(at) else { return false };
        let skips_rest = (step.instruction.is_jmp_short_or_near() && step.end < range.end)
            && step.resolved_target() == Some(range.end.into());
        if !(step.is_nop() || step.instruction.code() == Code::Int3 || skips_rest) {
            return false;
        }
        at = step.end;
    }
    at == range.end
}

/// Whether nothing but filler stands between `place` and the next function.
pub(crate) fn starts_fill(lifter: &Lifter, place: Place) -> bool {
    is_filler(lifter.object, place.section, place.offset..lifter.text(place.section).region_around(place.offset).end)
}

pub(crate) fn classify(lifter: &mut Lifter) {
    for id in lifter.code_sections() {
        let mut reader = Reader::new(lifter.object, id);
        for gap in lifter.text(id).gaps() {
            for part in split_at_typed_data(lifter, id, gap) {
                classify_gap(lifter, &mut reader, part);
            }
        }
        find_live_fill(lifter, &mut reader);
    }
    lifter.settle();
    for id in lifter.code_sections() {
        lifter.text_mut(id).fills.sort_by_key(|fill| fill.range.start);
        align_entries(lifter, id);
        let text = lifter.text_mut(id);
        text.fills.sort_by_key(|fill| (fill.range.start, fill.range.end));
        text.fixups.sort_unstable_by_key(|fixup| fixup.at);
    }
}

/// A symbol's type speaks only for the bytes that it covers. The others, ahead of it or behind, may be unreached code.
fn split_at_typed_data(lifter: &Lifter, id: SectionId, gap: Range<u32>) -> Vec<Range<u32>> {
    let symbols = lifter.declared.labels_in(id, &gap).iter();
    let symbols = symbols.map(|&(place, index)| (place, &lifter.object.symbols[index as usize]));
    let typed = symbols.filter(|(_, symbol)| symbol.kind == SymbolKind::Data).map(|(place, symbol)| {
        place.offset..if symbol.size == 0 { gap.end } else { place.plus(symbol.size).offset.min(gap.end) }
    });
    let (mut parts, mut start, mut covered) = (Vec::new(), gap.start, gap.start);
    for data in typed.chain(std::iter::once(gap.end..gap.end)) {
        let between = covered..data.start;
        if between != gap && !is_filler(lifter.object, id, between.clone()) {
            parts.extend([start..covered, between]);
            start = data.start;
        }
        covered = covered.max(data.end);
    }
    parts.push(start..gap.end);
    parts.retain(|part| !part.is_empty());
    parts
}

/// The request that some NOPs stand for, if they are few enough to be one.
fn as_fill(lifter: &Lifter, id: SectionId, range: Range<u32>, live: bool) -> Option<Fill> {
    let natural = natural_alignment(lifter, id.at(range.end));
    let length = range.len() as u32;
    let text = lifter.text(id);
    let (modulus, aligns) = if text.has(range.end, mark::ENTRY) || range.end == text.len() {
        (natural, Aligns::Unit)
    } else {
        (natural.min(BLOCK_ALIGN.max((length + 1).next_power_of_two())), Aligns::Block)
    };
    (length < modulus).then_some(Fill { range, modulus, aligns, live })
}

fn natural_alignment(lifter: &Lifter, place: Place) -> u32 {
    1 << (place.offset | lifter.object.section(place.section).align).trailing_zeros()
}

fn classify_gap(lifter: &mut Lifter, reader: &mut Reader, gap: Range<u32>) {
    let (object, id) = (lifter.object, reader.section);
    let is_space = is_filler(object, id, gap.clone());
    let is_named = gap.clone().any(|at| lifter.has(id.at(at), mark::NAMED | mark::ENTRY));
    if let Some(fill) = as_fill(lifter, id, gap.clone(), false).filter(|_| is_space && !is_named) {
        return lifter.text_mut(id).fills.push(fill);
    }
    let labels = lifter.declared.labels_in(id, &gap);
    let is_typed = labels.iter().any(|&(_, index)| object.symbols[index as usize].kind == SymbolKind::Data);
    let steps = if is_typed { None } else { decode_gap(lifter, reader, &gap) };
    let content = match &steps {
        Some(_) if is_space => Content::Space,
        Some(_) => Content::Code,
        None => Content::Data,
    };
    for step in steps.iter().flatten() {
        descent::record(lifter, reader, step);
        // Data can pass for code with short jumps, but hardly for code with long ones that land well.
        let is_short = is_direct_branch(&step.instruction) && step.fields.immediate_size() == 1;
        if let Some(target) = step.resolved_target().filter(|&target| is_short && !gap.contains(&(target as u32))) {
            lifter.tie(id, step.at.into(), target, Reason::UnprovedCode);
        }
    }
    if content == Content::Data && !is_typed {
        tie_hidden_references(lifter, id, &gap);
    }
    let text = lifter.text_mut(id);
    text.fills.push(Fill {
        range: gap.start..gap.start,
        modulus: object.section(id).align,
        aligns: Aligns::Continuation,
        live: false,
    });
    text.opaque.push(Opaque { range: gap, content });
}

/// A gap's instructions, if it decodes from end to end and all that they refer to makes sense.
fn decode_gap<'o>(lifter: &Lifter, reader: &mut Reader<'o>, gap: &Range<u32>) -> Option<Vec<Step<'o>>> {
    let mut steps: Vec<Step> = Vec::new();
    let mut at = gap.start;
    while at < gap.end {
        let step =
            reader.read(at).filter(|step| step.end <= gap.end && step.relocs_fit() && !is_zeros(&step.instruction))?;
        at = step.end;
        steps.push(step);
    }
    let text = lifter.text(reader.section);
    let lands = |step: &Step| {
        let Some(target) = step.resolved_target() else { return true };
        let Some(target) = u32::try_from(target).ok().filter(|&target| target <= text.len()) else { return false };
        let is_boundary = if gap.contains(&target) {
            steps.binary_search_by_key(&target, |step| step.at).is_ok()
        } else {
            text.has(target, mark::START | mark::TENTATIVE) || target == text.len()
        };
        is_boundary || !is_direct_branch(&step.instruction)
    };
    steps.iter().all(lands).then_some(steps)
}

/// Bytes that do not decode as a whole may still hold code. Wherever some could be a reference out of the gap, the
/// distance is kept, which is right whether they are one or not.
fn tie_hidden_references(lifter: &mut Lifter, id: SectionId, gap: &Range<u32>) {
    let object = lifter.object;
    let section = object.section(id);
    let may_be_entered = lifter.text(id).regions.holding(gap.start).is_some() && lifter.may_dispatch(id.at(gap.start));
    for Hidden { at, field, target, kind } in hidden::references(object, id, gap.clone()) {
        let text = lifter.text(id);
        let is_apt = match kind {
            Kind::Near => text.has(target, mark::START),
            Kind::Short => may_be_entered && text.has(target, mark::ENTRY),
            // An operand names a function or data, never a point within an instruction.
            Kind::Operand => text.has(target, mark::ENTRY) || !text.has(target, mark::START | mark::BODY),
        };
        if is_apt && !(gap.start..=gap.end).contains(&target) && section.reloc_at(field).is_none() {
            lifter.tie(id, at.into(), target.into(), Reason::UnprovedCode);
        }
    }
}

/// NOPs that control runs through are fill if they lead up to a jump's target and nothing names them.
fn find_live_fill(lifter: &mut Lifter, reader: &mut Reader) {
    let (id, mut at) = (reader.section, 0);
    loop {
        let text = lifter.text(id);
        let start = at + mark::length_until(&text.marks[at as usize..], mark::NOP) as u32;
        if start >= text.len() {
            return;
        }
        let continues = |&at: &u32| text.has(at, mark::NOP | mark::BODY) && !text.has(at, mark::TARGET);
        at = (start + 1..).find(|at| !continues(at)).unwrap_or(start + 1);
        // On Win64 a NOP keeps a return address out of the epilog or the exception state that follows.
        let follows_call = lifter.object.is_win64()
            && text.previous(start).and_then(|at| reader.read(at)).is_some_and(|step| is_call(&step.instruction));
        let start = if follows_call { reader.read(start).map_or(at, |nop| nop.end) } else { start };
        let is_named = (start..at).any(|at| text.has(at, mark::NAMED | mark::ENTRY));
        let is_whole = !text.has(start, mark::BODY) && !text.has(at, mark::BODY);
        if start < at && is_whole && text.has(at, mark::TARGET) && !is_named {
            let fill = as_fill(lifter, id, start..at, true);
            lifter.text_mut(id).fills.extend(fill);
        }
    }
}

/// Gives an empty fill to each function that directly follows other code.
fn align_entries(lifter: &mut Lifter, id: SectionId) {
    let mut reader = Reader::new(lifter.object, id);
    let text = lifter.text(id);
    let (mut fills, mut prefixes) = (Vec::new(), Vec::new());
    for extent in crate::extent::within(&lifter.found.functions, id) {
        let at = extent.entry.offset;
        let has_fill = text.fills[..text.fills.partition_point(|fill| fill.range.start < at)]
            .last()
            .is_some_and(|fill| fill.range.end == at);
        let Some(previous) = text.previous(at).filter(|_| !has_fill).and_then(|previous| reader.read(previous)) else {
            continue;
        };
        let starts_region = text.region_around(at).start == at;
        let (aligns, live) = match text.has(at, mark::AFTER_STOP) {
            true => (Aligns::Unit, false),
            false if !starts_region || previous.end != at => continue,
            false if may_not_return(&previous.instruction) => (Aligns::Unit, true),
            false => (Aligns::Continuation, true),
        };
        if aligns == Aligns::Continuation {
            let ahead = text.region_around(previous.at).start..at;
            prefixes.extend(is_prefix(&mut reader, ahead.clone()).then_some(ahead));
        }
        fills.push(Fill { range: at..at, modulus: natural_alignment(lifter, extent.entry), aligns, live });
    }
    lifter.text_mut(id).fills.extend(fills);
    prefixes.into_iter().for_each(|prefix| lifter.pin(id, prefix, Reason::FixedSequence));
}

/// Whether what passes for a function may be only a prefix of the next: space for a patch, or the hash of a type, which KCFI
/// writes as the operand of a `mov`. Were it to grow or to be aligned by itself, fill would come between the two.
fn is_prefix(reader: &mut Reader, Range { start: mut at, end }: Range<u32>) -> bool {
    while at < end {
        match reader.read(at) {
            Some(step) if step.is_nop() || step.instruction.code() == Code::Mov_r32_imm32 => at = step.end,
            _ => return false,
        }
    }
    true
}
