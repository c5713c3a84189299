//! Sorts what lies between the proved instructions of a linked file into dead fill and bytes that are not to be touched.

use std::ops::Range;

use foldhash::HashMap;
use iced_x86::{Decoder, DecoderOptions};
use itertools::Itertools;
use padfn_format::bytes::usizes;
use padfn_format::model::{Object, Role};
use padfn_format::place::SectionId;
use rayon::prelude::*;

use super::{BATCH, Search};
use crate::decode::{INT3, Reader, common_filler, filler_end, is_call, is_improbable, is_nop};
use crate::extent::{self, Extent, FUNCTION_ALIGN, Regions};
use crate::hidden::{self, Hidden};
use crate::mark;
use crate::skim::skim;
use crate::text::{Aligns, CodeSection, Content, Fill, Opaque};

/// What a hot patch needs ahead of a function, for a long jump.
const PATCH_SPACE: u32 = 6;
/// How an entry with such space starts, and how many traps GCC's `ms_hook_prologue` puts ahead of it.
const HOOKS: [(&[u8], usize); 2] = [(&[0x8b, 0xff], 16), (&[0x48, 0x8d, 0xa4, 0x24, 0, 0, 0, 0], 32)];
/// With fewer gaps between functions than this, all may be wide by chance.
const PATCH_SAMPLE: usize = 16;

pub(super) fn classify(search: &mut Search) {
    let object = search.object;
    end_functions(search);
    search.sort_dispatches();
    for (id, _) in object.sections_with(Role::Code) {
        let functions = extent::within(&search.analysis.functions, id).iter().map(Extent::range);
        let text = &mut search.analysis.texts[id];
        text.regions = Regions::union(functions, search.sized[id.index()].0.iter().cloned());

        let batches: Vec<_> = batches(text).into_par_iter().map(|batch| sort_gaps(search, id, batch)).collect();
        let text = &mut search.analysis.texts[id];
        let mut named = Vec::new();
        text.fills.reserve(batches.iter().map(|batch| batch.fills.len()).sum());
        for batch in batches {
            text.fills.extend(batch.fills);
            text.opaque.extend(batch.opaque);
            named.extend(batch.named);
        }
        // Fill that something may name is not dead.
        for target in named {
            text.mark(target, mark::NAMED);
            let next = text.fills.partition_point(|fill| fill.range.end <= target);
            if let Some(fill) = text.fills.get_mut(next).filter(|fill| fill.range.start <= target) {
                fill.live = true;
            }
        }
        text.fills.retain(|fill| !fill.live);
        keep_patch_space(&object.section(id).data, text, !object.is_elf());
    }
    // A jump that is not understood is taken to lead to the blocks of its function that nothing else reaches.
    let analysis = &search.analysis;
    let mut has_computed_jump = HashMap::default();
    search.unreached.retain(|block| {
        let (id, text) = (block.section, analysis.text(block.section));
        let region = text.region_around(block.offset);
        let is_computed = |&at: &u32| !analysis.understood_jumps.contains(&id.at(at));
        (text.has(block.offset, mark::NAMED) || !text.has(block.offset, mark::START))
            && *has_computed_jump
                .entry(id.at(region.start))
                .or_insert_with(|| text.dispatches_in(&region).iter().any(is_computed))
    });
    search.analysis.labels.append(&mut search.unreached);
    search.analysis.labels.sort_unstable();
    search.analysis.labels.dedup();
}

/// A function with no size ends where the next thing starts that is known.
pub(super) fn end_functions(search: &mut Search) {
    extent::settle(search.object, &mut search.analysis.functions);
    for extent in search.analysis.functions.iter_mut().filter(|extent| !extent.sized) {
        let size = search.object.section(extent.entry.section).len();
        extent.end = extent.end.min(search.sized[extent.entry.section.index()].around(extent.entry.offset, size).end);
    }
}

/// Cuts a section up at instructions, so that no gap is cut.
fn batches(text: &CodeSection) -> Vec<Range<u32>> {
    let next = |&start: &u32| {
        let middle = (start + BATCH).min(text.len());
        (start < text.len()).then(|| middle + mark::gap_length(&text.marks[usizes(&(middle..text.len()))]) as u32)
    };
    std::iter::successors(Some(0), next).tuple_windows().map(|(start, end)| start..end).collect()
}

#[derive(Default)]
struct Leftovers {
    fills: Vec<Fill>,
    opaque: Vec<Opaque>,
    /// The places that the opaque pieces might refer to.
    named: Vec<u32>,
}

fn sort_gaps(search: &Search, id: SectionId, batch: Range<u32>) -> Leftovers {
    let mut found = Leftovers::default();
    search.text(id).gaps_in(batch).for_each(|gap| sort_gap(search, id, gap, &mut found));
    found
}

fn sort_gap(search: &Search, id: SectionId, gap: Range<u32>, found: &mut Leftovers) {
    let (object, text) = (search.object, search.text(id));
    let filled = filler_end(object, id, gap.clone());
    let fill = dead_fill(search, id, gap.start..filled);
    found.fills.extend(fill.map(|range| Fill { range, modulus: 1, aligns: Aligns::Unit, live: false }));
    if filled == gap.end {
        return;
    }
    let rest = filled..gap.end;
    let reading = read(object, text, id, rest.clone());
    if reading != Reading::Cases {
        // No one jumps into fill, but a label there may be one of data.
        let is_apt = |Hidden { target, kind, .. }: &Hidden| {
            text.has(*target, mark::START) || *kind == hidden::Kind::Operand && text.has(*target, mark::AFTER_STOP)
        };
        found.named.extend(hidden::references(object, id, rest.clone()).filter(is_apt).map(|hidden| hidden.target));
    }
    found
        .opaque
        .push(Opaque { range: rest, content: if reading == Reading::Data { Content::Data } else { Content::Code } });
}

#[derive(PartialEq)]
enum Reading {
    /// Instructions from end to end, each of which has been read with its function, as those behind a computed jump are.
    Cases,
    /// Instructions from end to end.
    Code,
    Data,
}

fn read(object: &Object, text: &CodeSection, id: SectionId, Range { start: mut at, end }: Range<u32>) -> Reading {
    let (data, mut reading) = (&object.section(id).data, Reading::Cases);
    while at < end {
        // Each gives the length, and whether it is filler.
        let skimmed = skim(data, at, object.bitness).map(|skimmed| (skimmed.len, false));
        let filler = || common_filler(&data[at as usize..]).map(|len| (len as u32, true));
        let decoded = || {
            let found = Decoder::new(object.bitness, &data[usizes(&(at..end))], DecoderOptions::NONE).decode();
            (!found.is_invalid() && !is_improbable(&found)).then(|| (found.len() as u32, is_nop(&found)))
        };
        let Some((len, is_filler)) = skimmed.or_else(filler).or_else(decoded) else { return Reading::Data };
        if !is_filler && !text.has(at, mark::TENTATIVE) {
            reading = Reading::Code;
        }
        at += len;
    }
    if at == end { reading } else { Reading::Data }
}

/// The part of some filler that is there only to align what follows, and that nothing runs into.
fn dead_fill(search: &Search, id: SectionId, filler: Range<u32>) -> Option<Range<u32>> {
    let (object, text) = (search.object, search.text(id));
    let is_unnamed = text.marks[usizes(&filler)].iter().all(|marks| !marks.has_any(mark::NAMED | mark::TARGET));
    let follows_stop = || text.has(filler.start, mark::AFTER_STOP) || follows_final_trap(search, id, filler.start);
    if filler.is_empty() || !follows_stop() || !is_unnamed {
        return None;
    }
    if let Some(region) = search.sized[id.index()].holding(filler.start) {
        // A handler may resume anywhere, and an empty case of a switch is a one-byte NOP.
        let has_handler = search.declared.frames_in(id, region).iter().any(|frame| frame.may_resume_anywhere());
        let may_be_case =
            object.section(id).data[filler.start as usize] == 0x90 && !text.dispatches_in(region).is_empty();
        // `__morestack` goes on behind the `ret` that follows its call.
        let before =
            text.previous(filler.start).and_then(|last| text.previous(last).filter(|_| last + 1 == filler.start));
        let may_be_body =
            before.and_then(|at| Reader::new(object, id).read(at)).is_some_and(|step| is_call(&step.instruction));
        if has_handler || may_be_case || may_be_body {
            return None;
        }
    }
    let (start, end) = (object.address(id.at(filler.start)), object.address(id.at(filler.end)));
    let is_alignment = text.has(filler.end, mark::START | mark::TENTATIVE)
        && end.trailing_zeros() >= (end - start + 1).next_power_of_two().ilog2();
    if is_alignment {
        return Some(filler);
    }
    let boundary = filler.start + (start.next_multiple_of(FUNCTION_ALIGN) - start) as u32;
    (boundary > filler.start && boundary <= filler.end && filler_end(object, id, filler.start..boundary) == boundary)
        .then_some(filler.start..boundary)
}

/// On Win64, a function that ends in a call which does not return gets a trap as its last byte, so that the return address
/// lies within it. Whether more traps start behind such a function.
fn follows_final_trap(search: &Search, id: SectionId, start: u32) -> bool {
    let (object, text, sized) = (search.object, search.text(id), &search.sized[id.index()]);
    let is_last = |&trap: &u32| sized.holding(trap).is_some() && sized.holding(start).is_none();
    let trap = text.previous(start).filter(|&trap| object.is_win64() && trap + 1 == start).filter(is_last);
    let ahead = trap.filter(|&trap| object.section(id).data[trap as usize..].starts_with(&[INT3; 2]));
    let call = ahead.and_then(|trap| Reader::new(object, id).read(text.previous(trap)?));
    call.is_some_and(|step| is_call(&step.instruction))
}

/// Windows patches a running function through the bytes ahead of it, if the compiler or the linker left them for that.
fn keep_patch_space(data: &[u8], text: &mut CodeSection, is_windows: bool) {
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
    let is_everywhere = is_windows
        && entries().count() >= PATCH_SAMPLE
        && entries().filter(|&entry| space(entry) < PATCH_SPACE - 1).count() * 10 < entries().count();
    let mut fills = std::mem::take(&mut text.fills);
    for fill in &mut fills {
        let next = (fill.range.end..).find(|&at| data.get(at as usize) != Some(&INT3)).unwrap_or(fill.range.end);
        let (ahead, entry) = data.split_at(next as usize);
        let hook = HOOKS.iter().find(|(opening, _)| entry.starts_with(opening)).map(|&(_, traps)| traps);
        if is_everywhere || hook.is_some() {
            let kept =
                hook.filter(|&traps| ahead.ends_with(&[INT3; 32][..traps])).map_or(PATCH_SPACE, |traps| traps as u32);
            fill.range.end = fill.range.end.min(next.saturating_sub(kept)).max(fill.range.start);
        }
    }
    fills.retain(|fill| !fill.range.is_empty());
    text.fills = fills;
}
