//! Sorts what lies between the proved instructions of a linked file into dead fill and bytes that are not to be touched.

use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions};
use rayon::prelude::*;

use super::Survey;
use super::walk::is_improbable;
use crate::bytes::{read_int, usizes};
use crate::lift::decode::{INT3, is_nop};
use crate::lift::extent::{self, Extent, Regions};
use crate::lift::text::{Aligns, Fill, Looks, Opaque, Text, mark};
use crate::model::{Object, Role, SectionId};

/// What compilers and linkers align functions to.
const FUNCTION_ALIGN: u64 = 16;
/// What a hot patch needs ahead of a function, for a long jump.
const PATCH_SPACE: u32 = 6;
/// With fewer gaps between functions than this, all may be wide by chance.
const PATCH_SAMPLE: usize = 16;
const BATCH: usize = 1024;

/// The length of the trap or the NOP that some bytes start with, if it is one that assemblers commonly fill with.
fn common_filler(bytes: &[u8]) -> Option<usize> {
    let prefixes = bytes.iter().take(6).take_while(|&&byte| matches!(byte, 0x66 | 0x2e)).count();
    let length = match bytes[prefixes..] {
        [0x90, ..] => 1,
        [INT3, ..] if prefixes == 0 => 1,
        [0x0f, 0x1f, 0x00, ..] => 3,
        [0x0f, 0x1f, 0x40, _, ..] => 4,
        [0x0f, 0x1f, 0x44, _, _, ..] => 5,
        [0x0f, 0x1f, 0x80, _, _, _, _, ..] => 7,
        [0x0f, 0x1f, 0x84, _, _, _, _, _, ..] => 8,
        _ => return None,
    };
    Some(prefixes + length)
}

/// Where the NOPs and traps at the start of a range end.
pub(super) fn filler_end(object: &Object, id: SectionId, range: Range<u32>) -> u32 {
    let mut rest = &object.section(id).data[usizes(&range)];
    // Setting a decoder up costs more than most gaps do.
    while let Some(length) = common_filler(rest) {
        rest = &rest[length..];
    }
    if rest.is_empty() {
        return range.end;
    }
    let decoder = Decoder::new(object.bitness, rest, DecoderOptions::NONE);
    let filler = decoder.into_iter().take_while(|instruction| is_nop(instruction) || instruction.code() == Code::Int3);
    range.end - rest.len() as u32 + filler.map(|instruction| instruction.len() as u32).sum::<u32>()
}

pub(super) fn classify(survey: &mut Survey) {
    let object = survey.object;
    end_functions(survey);
    for (id, _) in object.sections_with(Role::Code) {
        let functions = extent::within(&survey.analysis.functions, id).iter().cloned();
        let sized = survey.sized[id.index()].0.iter();
        let sized =
            sized.map(|region| Extent { entry: id.at(region.start), end: region.end, sized: true, presumed: false });
        let mut extents: Vec<_> = functions.chain(sized).collect();
        extents.sort_by_key(|extent| extent.entry);
        let text = &mut survey.analysis.texts[id.index()];
        text.regions = Regions::new(extents.iter());
        text.dispatches.sort_unstable();
        text.dispatches.dedup();

        let gaps = survey.text(id).gaps();
        let sorted: Vec<_> = gaps.into_par_iter().with_min_len(BATCH).map(|gap| sort_gap(survey, id, gap)).collect();
        let text = &mut survey.analysis.texts[id.index()];
        for (fill, opaque, hidden) in sorted {
            text.fills.extend(fill);
            text.opaque.extend(opaque);
            hidden.into_iter().for_each(|target| text.mark(target, mark::NAMED));
        }
        let marks = &text.marks;
        text.fills
            .retain(|fill| marks[usizes(&fill.range)].iter().all(|marks| marks & (mark::NAMED | mark::TARGET) == 0));
        if !object.is_elf() {
            keep_patch_space(&object.section(id).data, text);
        }
    }
    survey.analysis.labels.sort_unstable();
    survey.analysis.labels.dedup();
}

/// A function with no size ends where the next thing starts that is known.
fn end_functions(survey: &mut Survey) {
    extent::settle(survey.object, &mut survey.analysis.functions);
    for extent in survey.analysis.functions.iter_mut().filter(|extent| !extent.sized) {
        let size = survey.object.section(extent.entry.section).len();
        extent.end = extent.end.min(survey.sized[extent.entry.section.index()].around(extent.entry.offset, size).end);
    }
}

/// A gap's dead fill, the rest of it, and the places that the rest might refer to.
fn sort_gap(survey: &Survey, id: SectionId, gap: Range<u32>) -> (Option<Fill>, Option<Opaque>, Vec<u32>) {
    let (object, text) = (survey.object, survey.text(id));
    let filled = filler_end(object, id, gap.clone());
    let fill = dead_fill(survey, id, gap.start..filled).map(|range| Fill {
        range,
        modulus: 1,
        aligns: Aligns::Unit,
        live: false,
    });
    if filled == gap.end {
        return (fill, None, Vec::new());
    }
    let rest = filled..gap.end;
    let bytes = &object.section(id).data[usizes(&rest)];
    let decodes = Decoder::new(object.bitness, bytes, DecoderOptions::NONE)
        .iter()
        .all(|found| !found.is_invalid() && !is_improbable(&found));
    // The cases of a switch have been read with their function.
    let is_read = decodes
        && survey.sized[id.index()]
            .holding(rest.start)
            .is_some_and(|region| filler_end(object, id, region.end.min(gap.end)..gap.end) == gap.end);
    let hidden = if is_read { Vec::new() } else { hidden_references(object, text, bytes, rest.start) };
    (fill, Some(Opaque { range: rest, looks: if decodes { Looks::Code } else { Looks::Data } }), hidden)
}

/// The part of some filler that is there only to align what follows, and that nothing runs into.
fn dead_fill(survey: &Survey, id: SectionId, filler: Range<u32>) -> Option<Range<u32>> {
    let (object, text) = (survey.object, survey.text(id));
    let is_unnamed = !filler.clone().any(|at| text.has(at, mark::NAMED | mark::TARGET));
    if filler.is_empty() || !text.has(filler.start, mark::AFTER_STOP) || !is_unnamed {
        return None;
    }
    if let Some(region) = survey.sized[id.index()].holding(filler.start) {
        // A handler may resume anywhere, and an empty case of a switch is a one-byte NOP.
        let has_handler = survey.declared.frames_in(id, region).iter().any(|frame| frame.may_resume_anywhere());
        let may_be_case =
            object.section(id).data[filler.start as usize] == 0x90 && !text.dispatches_in(region).is_empty();
        if has_handler || may_be_case {
            return None;
        }
    }
    let (start, end) = (object.address(id.at(filler.start)), object.address(id.at(filler.end)));
    let is_alignment = text.has(filler.end, mark::START | mark::TENTATIVE)
        && end.trailing_zeros() >= (end - start + 1).next_power_of_two().ilog2();
    let boundary =
        if is_alignment { filler.end } else { filler.start + (start.next_multiple_of(FUNCTION_ALIGN) - start) as u32 };
    (boundary > filler.start && boundary <= filler.end && filler_end(object, id, filler.start..boundary) == boundary)
        .then_some(filler.start..boundary)
}

/// Bytes that are not understood may hold code. These are the places that some of them would refer to if they did.
fn hidden_references(object: &Object, text: &Text, bytes: &[u8], start: u32) -> Vec<u32> {
    let reference = |at: usize| {
        let (field, size, is_jump) = match bytes[at..] {
            [0xe8 | 0xe9, _, _, _, _, ..] => (1, 4, true),
            [0x0f, 0x80..=0x8f, _, _, _, _, ..] => (2, 4, true),
            [0xeb | 0x70..=0x7f | 0xe0..=0xe3, _, ..] => (1, 1, true),
            [1..=0xff, modrm, _, _, _, _, ..] if modrm & 0xc7 == 5 && object.bitness == 64 => (2, 4, false),
            _ => return None,
        };
        let target = i64::from(start) + (at + field + size) as i64 + read_int(&bytes[at + field..][..size]);
        let target = u32::try_from(target).ok().filter(|&target| target < text.len())?;
        // No one jumps into fill, but a label there may be one of data.
        (text.has(target, mark::START) || !is_jump && text.has(target, mark::AFTER_STOP)).then_some(target)
    };
    (0..bytes.len()).filter_map(reference).collect()
}

/// Windows patches a running function through the bytes ahead of it, if the linker left them for that.
fn keep_patch_space(data: &[u8], text: &mut Text) {
    let space = |entry: u32| {
        data[..entry as usize]
            .iter()
            .rev()
            .take(PATCH_SPACE as usize)
            .take_while(|&&byte| byte == INT3 || byte == 0x90)
            .count() as u32
    };
    let entries =
        || text.regions.0.iter().map(|region| region.start).filter(|&start| start > 0 && text.has(start, mark::ENTRY));
    let is_everywhere = entries().count() >= PATCH_SAMPLE
        && entries().filter(|&entry| space(entry) < PATCH_SPACE - 1).count() * 10 < entries().count();
    let mut fills = std::mem::take(&mut text.fills);
    for fill in &mut fills {
        let next = (fill.range.end..).find(|&at| data.get(at as usize) != Some(&INT3)).unwrap_or(fill.range.end);
        // `mov %edi, %edi` is what such a function starts with on i386.
        if is_everywhere || data[next as usize..].starts_with(&[0x8b, 0xff]) {
            fill.range.end = fill.range.end.min(next.saturating_sub(PATCH_SPACE)).max(fill.range.start);
        }
    }
    fills.retain(|fill| !fill.range.is_empty());
    text.fills = fills;
}
