//! Code that the program copies, sums, patches, or tests addresses against.
//!
//! A copy of a function that has grown is cut short, and a copy of a jump to a stub goes astray. An address in a stub lies
//! outside the range that the program tests for.

use std::ops::Range;

use padfn_format::Reason;
use padfn_format::model::{Object, Pinned};
use padfn_format::place::{Place, SectionId};

use super::flow::{Pointee, Source, Use};
use super::provenance::Author;
use super::{Evidence, Named};
use crate::{extent, mark};

/// The length of a copy is seldom seen, so it is taken to be a page at least.
pub(super) const COPY_REACH: u32 = 4096;

/// Whether an address is worth following. A number has to name more than just some instruction.
pub(super) fn is_followed(evidence: &Evidence, place: Place, source: Source) -> bool {
    let text = evidence.analysis.text(place.section);
    source == Source::Reference
        || text.has(place.offset, mark::ENTRY | mark::AFTER_STOP)
        || place.offset == text.len()
        || text.has(place.offset, mark::START)
            && text.regions.holding(place.offset).is_some_and(|region| region.len() < COPY_REACH as usize)
}

/// `uses` holds each use with the instruction that took the address.
pub(super) fn find(evidence: &Evidence, named: &Named, uses: Vec<(Place, Use)>) -> Vec<Pinned> {
    let is_instruction = |place: Place| evidence.analysis.text(place.section).has(place.offset, mark::START);
    let (mut pinned, mut read, mut bounds) = (Vec::new(), Vec::new(), Vec::new());
    for (by, used) in uses {
        match used {
            Use::Read(Pointee::Code(place)) if is_instruction(place) => read.push(place),
            // In an object each bound follows its label, and all the code between two stays between them.
            Use::Bound(Pointee::Code(place)) if evidence.object.is_linked() => {
                bounds.push((by.section.at(evidence.function_around(by).start), place));
            }
            Use::Offset(Pointee::Code(place), offset)
                if evidence.object.is_linked() && is_instruction(place) && offset > 0 =>
            {
                let start = i64::from(place.offset);
                pinned.push(Pinned::between(
                    place.section,
                    start,
                    start + offset.min(COPY_REACH.into()),
                    Reason::AddressArithmetic,
                ));
            }
            _ => {}
        }
    }
    read.sort_unstable();
    read.dedup();
    pinned.extend(copied_ranges(evidence, &read));
    bounds.sort_unstable();
    for by_one_function in bounds.chunk_by(|one, next| one.0 == next.0) {
        let (low, high) = (by_one_function[0].1, by_one_function[by_one_function.len() - 1].1);
        if by_one_function.iter().any(|&(_, bound)| is_instruction(bound)) {
            let end = high.max(low.section.at(evidence.function_around(low).end));
            pinned.extend(pin_across_sections(evidence, low..end));
        }
    }
    let bounded = evidence.code_sections().filter(|&id| has_bounds_taken(evidence, named, id));
    pinned.extend(bounded.map(|id| Pinned::whole(id, Reason::CopiedCode)));
    pinned
}

/// A copy from each of some sorted places takes in the function, a page, and the hand-written code that follows.
fn copied_ranges(evidence: &Evidence, starts: &[Place]) -> Vec<Pinned> {
    let Evidence { object, declared, analysis, provenance, .. } = evidence;
    let mut pinned: Vec<Pinned> = Vec::new();
    for &start in starts {
        let mut end = evidence.function_around(start).end.max(start.offset + COPY_REACH);
        let earlier = pinned.last().filter(|earlier| earlier.section == start.section);
        if earlier.is_some_and(|earlier| end <= earlier.range.end) {
            continue;
        }
        let functions = extent::within(&analysis.functions, start.section);
        let later = &functions[functions.partition_point(|function| function.entry.offset < end)..];
        for function in later {
            if provenance.author(object, declared, function.entry) != Author::Person {
                break;
            }
            end = end.max(function.end);
        }
        pinned.push(Pinned { section: start.section, range: start.offset..end, reason: Reason::CopiedCode });
    }
    pinned
}

fn pin_across_sections(evidence: &Evidence, range: Range<Place>) -> impl Iterator<Item = Pinned> {
    let sections = evidence.code_sections().filter(move |id| (range.start.section..=range.end.section).contains(id));
    sections.map(move |section| {
        let start = if section == range.start.section { range.start.offset } else { 0 };
        let end = if section == range.end.section { range.end.offset } else { u32::MAX };
        Pinned { section, range: start..end, reason: Reason::CopiedCode }
    })
}

/// The section whose bound a symbol stands for, if it is one that the linker defines for that.
pub(super) fn bounded_section(symbol: &[u8]) -> Option<&[u8]> {
    symbol.strip_prefix(b"__start_").or(symbol.strip_prefix(b"__stop_"))
}

fn has_bounds_taken(evidence: &Evidence, named: &Named, id: SectionId) -> bool {
    let (object, section) = (evidence.object, evidence.object.section(id));
    let Some(end) = end_of(object, id) else { return false };
    // The linker defines the bounds only of a section whose name is an identifier.
    if object.is_elf() && !section.name.contains(&b'.') {
        named.has_bounds_of(section.name) || named.is_addressed(object, end)
    } else {
        let is_entry = evidence.analysis.text(end.section).has(end.offset, mark::ENTRY);
        object.is_linked() && !is_entry && named.is_addressed(object, end) && named.is_addressed(object, id.at(0))
    }
}

/// The place that the address of a section's end names. In a linked file that may be the start of the next.
fn end_of(object: &Object, id: SectionId) -> Option<Place> {
    let end = id.at(object.section(id).len());
    (end.offset > 0).then(|| object.locate_code(object.address(end)).unwrap_or(end))
}
