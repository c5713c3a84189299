//! The traces of a linked file's table of faults, which lists instructions that may fault and where to resume for each.
//!
//! The linker has resolved the table's words, so nothing marks them.

use std::ops::Range;

use padfn_format::bytes::read_int;
use padfn_format::place::Place;

use super::lengths::is_program_data;
use crate::text::Content;
use crate::{Lifted, mark};

/// A larger section of data is searched for a table of faults only at aligned addresses, to save time.
const UNALIGNED_LIMIT: usize = 64 << 10;

/// The most bytes between an access and a function that is written to recover for it.
const RECOVERY_REACH: u32 = 256;

/// What pairs of self-relative words lead to.
#[derive(Default)]
pub(super) struct Listed {
    /// Both places of each pair. Sorted.
    places: Vec<Place>,
    /// The first place of each pair whose second is a nearby function, or code that nothing reaches. Sorted.
    recovered: Vec<Place>,
}

fn within<'p>(sorted: &'p [Place], range: &Range<Place>) -> &'p [Place] {
    &sorted[sorted.partition_point(|&place| place < range.start)..sorted.partition_point(|&place| place < range.end)]
}

/// The listed places that keep a whole fragment from moving. A large file has thousands of pairs by chance, so it takes two
/// places in the fragment, or one whose partner looks like code that recovers.
pub(super) fn surely_listed_in<'l>(lifted: &'l Lifted, range: Range<Place>) -> &'l [Place] {
    let Listed { places, recovered } = listed(lifted);
    Some(within(places, &range)).filter(|places| places.len() > 1).unwrap_or_else(|| within(recovered, &range))
}

/// The places in a range that a table of self-relative offsets lists, as `.long access - ., recovery - .` does.
///
/// Only their values tell: two words in a row each lead to an instruction. The entries of a jump table can pass for that, so a
/// place in a function with a switch does not count.
pub(super) fn listed_in<'l>(lifted: &'l Lifted, range: Range<Place>) -> &'l [Place] {
    within(&listed(lifted).places, &range)
}

fn listed<'l>(lifted: &'l Lifted) -> &'l Listed {
    const WORD: usize = 4;
    let (object, analysis) = (lifted.object, lifted.analysis());
    let is_plain_instruction = |place: &Place| {
        let text = analysis.text(place.section);
        // Nothing else reaches the code that recovers, so it may not have been decoded.
        text.has(place.offset, mark::START | mark::AFTER_STOP)
            && text.dispatches_in(&text.region_around(place.offset)).is_empty()
    };
    let target = |address: u64, word: &[u8]| {
        object.locate_code(address.wrapping_add_signed(read_int(word))).filter(is_plain_instruction)
    };
    let recovers = |access: Place, recovery: Place| {
        let text = analysis.text(recovery.section);
        let is_near = access.section == recovery.section && access.offset.abs_diff(recovery.offset) <= RECOVERY_REACH;
        is_near && text.has(recovery.offset, mark::ENTRY)
            || text.opaque_at(recovery.offset).is_some_and(|piece| piece.content == Content::Code)
    };
    analysis.named.listed.get_or_init(|| {
        let mut listed = Listed::default();
        for section in object.sections.iter().filter(|section| section.address != 0 && is_program_data(section)) {
            // An assembler aligns nothing unless it is asked to.
            let step = if section.data.len() <= UNALIGNED_LIMIT { 1 } else { WORD };
            for (at, row) in section.data.windows(2 * WORD).enumerate().step_by(step) {
                let address = section.address.wrapping_add(at as u64);
                if let Some(access) = target(address, &row[..WORD])
                    && let Some(recovery) = target(address.wrapping_add(WORD as u64), &row[WORD..])
                {
                    listed.places.extend([access, recovery]);
                    listed.recovered.extend(recovers(access, recovery).then_some(access));
                }
            }
        }
        listed.places.sort_unstable();
        listed.recovered.sort_unstable();
        listed
    })
}

/// Whether some code is followed by a block that nothing is seen to reach, as one that recovers from a fault is. This holds
/// whatever form the table has.
pub(super) fn has_recovery_block(lifted: &Lifted, range: Range<Place>) -> bool {
    let text = lifted.analysis().text(range.start.section);
    let pieces = &text.opaque[text.opaque.partition_point(|piece| piece.range.start < range.start.offset)..];
    let mut pieces = pieces.iter().take_while(|piece| piece.range.start < range.end.offset);
    // A compiler leaves a lone trap or a jump behind a call that does not return.
    pieces.any(|piece| piece.content == Content::Code && piece.range.len() > 2)
        && text.dispatches_in(&(range.start.offset..range.end.offset)).is_empty()
}
