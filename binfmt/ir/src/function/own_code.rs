//! The instructions in a function's own bytes, whether or not control reaches them.

use std::ops::Range;

use padfn_lift::body::{self, Fragment};
use padfn_lift::mark;
use padfn_lift::text::Content;

use super::{Function, Inst, InstId};

/// See [`Function::each_own_instruction`].
pub(crate) fn each_own_instruction(function: &Function) -> impl Iterator<Item = Inst> {
    let (Range { start, mut end }, section) = (own_range(function), function.extent.entry.section);
    let text = function.lifted.analysis().text(section);
    let is_fill = move |inst: &Inst| {
        let is_filler = inst.is_nop() || inst.instruction.code() == iced_x86::Code::Int3;
        is_filler && !text.has(inst.id.place.offset, mark::START)
    };
    if !function.extent.sized {
        let last = decode_range(function, start..end).filter(|inst| !is_fill(inst)).last();
        end = last.map_or(start, |last| last.id.place.offset + 1);
    }
    decode_range(function, start..end).flat_map(|inst| function.instructions_at(inst))
}

/// The input's instructions that start in a range of the function's section.
fn decode_range(function: &Function, Range { start: mut at, end }: Range<u32>) -> impl Iterator<Item = Inst> {
    let section = function.extent.entry.section;
    let text = function.lifted.analysis().text(section);
    std::iter::from_fn(move || {
        while at < end {
            if let Some(data) = text.opaque_at(at).filter(|piece| piece.content == Content::Data) {
                at = data.range.end;
            } else if let Some(inst) = function.instruction(InstId::original(section.at(at))) {
                at += inst.instruction.len() as u32;
                return Some(inst);
            } else {
                at += 1;
            }
        }
        None
    })
}

/// See [`Function::own_range`].
pub(crate) fn own_range(function: &Function) -> Range<u32> {
    let (entry, extents) = (function.extent.entry, function.lifted.extents());
    let next = extents.get(extents.partition_point(|extent| extent.entry <= entry));
    let limit = next.filter(|next| next.entry.section == entry.section).map_or(u32::MAX, |next| next.entry.offset);
    let regions = &function.lifted.analysis().text(entry.section).regions;
    entry.offset..regions.holding(entry.offset).map_or(function.extent.end, |region| region.end).min(limit)
}

/// The instructions that a function of a linked ELF file reaches in fragments that belong to no function.
pub(super) fn unnamed_cold_parts(function: &Function) -> Vec<Inst> {
    let lifted = function.lifted;
    if !(lifted.object.is_linked() && lifted.object.is_elf()) {
        return Vec::new();
    }
    let fragments = body::of_function(lifted, function.extent.entry).into_iter().skip(1).map(|body| body.fragment);
    let is_unnamed =
        |fragment: &Fragment| !lifted.analysis().text(fragment.section()).has(fragment.start.offset, mark::ENTRY);
    let own = function.extent.entry..function.extent.entry.section.at(function.own_range().end);
    let parts: Vec<_> = fragments.filter(|fragment| is_unnamed(fragment) && !own.contains(&fragment.start)).collect();
    if parts.is_empty() {
        return Vec::new();
    }
    let reached = function.cfg().blocks().iter().flat_map(|block| block.instructions());
    reached.filter(|inst| parts.iter().any(|part| part.places().contains(&inst.id.place))).copied().collect()
}
