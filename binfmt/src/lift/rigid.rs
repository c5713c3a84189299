//! Answers whether a place lies in a rigid range.

use std::ops::Range;

use super::Analysis;
use super::text::Aligns;
use crate::Reason;
use crate::model::{Place, Rigid, SectionId};
use crate::sorted::Sorted;

pub(crate) struct RigidRanges {
    /// By start: the furthest end of any range that starts there or earlier in the section, and that range's reason.
    reach: Sorted<(Place, (u32, Reason))>,
}

impl RigidRanges {
    pub fn new(analysis: &Analysis, ranges: &[Rigid]) -> Self {
        Self::starting(ranges, |rigid| aligned_start(analysis, rigid))
    }

    /// For code that does not move, so that no alignment is at stake.
    pub fn exact(ranges: &[Rigid]) -> Self {
        Self::starting(ranges, |rigid| rigid.range.start)
    }

    fn starting(ranges: &[Rigid], start: impl Fn(&Rigid) -> u32) -> Self {
        let ranges = ranges.iter().filter(|rigid| !rigid.range.is_empty());
        let mut reach: Vec<_> =
            ranges.map(|rigid| (rigid.section.at(start(rigid)), (rigid.range.end, rigid.reason))).collect();
        reach.sort_unstable();
        for index in 1..reach.len() {
            let (earlier, this) = (reach[index - 1], &mut reach[index]);
            if earlier.0.section == this.0.section && earlier.1.0 >= this.1.0 {
                this.1 = earlier.1;
            }
        }
        Self { reach: reach.into() }
    }

    /// The reason of a range that starts before `range` ends, and ends after it starts.
    pub fn overlapping(&self, section: SectionId, range: &Range<u32>) -> Option<Reason> {
        let &(start, (end, reason)) = self.reach[..self.reach.rank(section.at(range.end))].last()?;
        (start.section == section && range.start < end).then_some(reason)
    }

    /// The reason of a range that holds the bytes on both sides of a place.
    pub fn spanning(&self, place: Place) -> Option<Reason> {
        self.overlapping(place.section, &(place.offset..place.offset))
    }

    pub fn holding(&self, place: Place) -> Option<Reason> {
        self.overlapping(place.section, &(place.offset..place.offset + 1))
    }
}

/// Within a rigid range no fill can restore the alignment of a function or of data. The last fill ahead of the range has
/// to, so all from there on is rigid too.
fn aligned_start(analysis: &Analysis, rigid: &Rigid) -> u32 {
    let fills = &analysis.text(rigid.section).fills;
    let (before, rest) = fills.split_at(fills.partition_point(|fill| fill.range.end <= rigid.range.start));
    let mut within = rest.iter().take_while(|fill| fill.range.start < rigid.range.end);
    if !within.any(|fill| fill.aligns != Aligns::Block && fill.modulus > 1) {
        return rigid.range.start;
    }
    before.iter().rfind(|fill| fill.aligns != Aligns::Block).map_or(0, |fill| fill.range.end)
}
