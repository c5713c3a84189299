//! Answers whether a place lies in a pinned range.

use std::ops::Range;

use foldhash::HashMap;
use padfn_format::Reason;
use padfn_format::model::Pinned;
use padfn_format::place::{Place, SectionId};
use padfn_format::sorted::Sorted;

use crate::Analysis;
use crate::text::{Aligns, Fill};

pub struct PinnedRanges {
    /// By start.
    reach: Sorted<(Place, Reach)>,
}

/// The furthest end of any range that starts at a place or earlier in its section, and that range's reason.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Reach {
    end: u32,
    reason: Reason,
}

impl PinnedRanges {
    pub fn new(analysis: &Analysis, ranges: &[Pinned]) -> Self {
        let mut by_section = HashMap::default();
        Self::starting(ranges, |pinned| {
            let fills = || UnitFills::new(&analysis.text(pinned.section).fills);
            by_section.entry(pinned.section).or_insert_with(fills).aligned_start(&pinned.range)
        })
    }

    /// For code that does not move, so that no alignment is at stake.
    pub fn exact(ranges: &[Pinned]) -> Self {
        Self::starting(ranges, |pinned| pinned.range.start)
    }

    fn starting(ranges: &[Pinned], mut start: impl FnMut(&Pinned) -> u32) -> Self {
        let ranges = ranges.iter().filter(|pinned| !pinned.range.is_empty());
        let mut reach: Vec<_> = ranges
            .map(|pinned| (pinned.section.at(start(pinned)), Reach { end: pinned.range.end, reason: pinned.reason }))
            .collect();
        reach.sort_unstable();
        for index in 1..reach.len() {
            let (earlier, this) = (reach[index - 1], &mut reach[index]);
            if earlier.0.section == this.0.section && earlier.1.end >= this.1.end {
                this.1 = earlier.1;
            }
        }
        Self { reach: reach.into() }
    }

    /// The reason of a range that starts before `range` ends, and ends after it starts.
    pub fn overlapping(&self, section: SectionId, range: &Range<u32>) -> Option<Reason> {
        let &(start, Reach { end, reason }) = self.reach[..self.reach.rank(section.at(range.end))].last()?;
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

/// The fills of one section that align a function or data, in order. Those of blocks are far more, and do not count here.
struct UnitFills {
    all: Vec<Range<u32>>,
    /// Those with a modulus above one.
    binding: Vec<Range<u32>>,
}

impl UnitFills {
    fn new(fills: &[Fill]) -> Self {
        let units = || fills.iter().filter(|fill| fill.aligns != Aligns::Block);
        let range = |fill: &Fill| fill.range.clone();
        Self {
            all: units().map(range).collect(),
            binding: units().filter(|fill| fill.modulus > 1).map(range).collect(),
        }
    }

    /// Within a pinned range no fill can restore the alignment of a function or of data. The last fill ahead of the range
    /// has to, so all from there on is pinned too.
    fn aligned_start(&self, pinned: &Range<u32>) -> u32 {
        let ahead = |fills: &[Range<u32>]| fills.partition_point(|fill| fill.end <= pinned.start);
        if self.binding.get(ahead(&self.binding)).is_none_or(|fill| fill.start >= pinned.end) {
            return pinned.start;
        }
        self.all[..ahead(&self.all)].last().map_or(0, |fill| fill.end)
    }
}
