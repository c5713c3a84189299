//! Which code's debug ranges may have to follow an edit.

use padfn_format::place::Place;
use padfn_format::sorted::Sorted;
use padfn_ir::Patches;

use super::Planner;

/// The most bytes in an instruction.
const LONGEST: u32 = 15;

/// Ranges of code that do not overlap, as their starts and ends.
pub(crate) struct Surroundings(Sorted<(Place, u32)>);

impl Surroundings {
    pub fn holds(&self, place: Place) -> bool {
        self.0.up_to(place).last().is_some_and(|&(start, end)| place < start.section.at(end))
    }
}

impl Planner<'_> {
    /// The code whose end may grow: the tails of some patches, and their predecessors.
    pub fn surroundings(&self, patches: &Patches) -> Surroundings {
        let sites = patches.iter().filter_map(|(&place, patch)| Some((place, self.site(place, patch)?.end() + 1)));
        let predecessors = patches.values().flat_map(|patch| &patch.needed_on).flat_map(|delay| &delay.from);
        let mut ranges: Vec<_> = sites.chain(predecessors.map(|&from| (from, from.offset + LONGEST + 1))).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let overlaps = next.0 <= kept.0.section.at(kept.1);
            kept.1 = if overlaps { kept.1.max(next.1) } else { kept.1 };
            overlaps
        });
        Surroundings(ranges.into())
    }
}
