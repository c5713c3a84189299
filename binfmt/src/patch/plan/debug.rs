//! What the planner asks of debug information, and what it takes from it.

use super::{LEAD_LIMIT, Planner};
use crate::lift::Patches;
use crate::metadata::Description;
use crate::model::{Dwarf, Place, Role, SectionId, Side};
use crate::sorted::Sorted;

/// The most bytes in an instruction.
const LONGEST: u32 = 15;

/// Ranges of code that do not overlap, as their starts and ends.
pub(in crate::patch) struct Surroundings(Sorted<(Place, u32)>);

impl Surroundings {
    pub fn holds(&self, place: Place) -> bool {
        self.0.up_to(place).last().is_some_and(|&(start, end)| place < start.section.at(end))
    }
}

impl Planner<'_> {
    /// All that may be overwritten for some patches, and the ends that may grow.
    pub fn surroundings(&self, patches: &Patches) -> Surroundings {
        let around =
            |place: Place, ahead: u32, end: u32| (place.section.at(place.offset.saturating_sub(ahead)), end + 1);
        let sites = patches.iter().filter_map(|(&place, patch)| Some(around(place, 0, self.site(place, patch)?.end())));
        let ways = patches.values().flat_map(|patch| &patch.delay).flat_map(|delay| &delay.from);
        let ways = ways.map(|&way| around(way, LEAD_LIMIT as u32 * LONGEST, way.offset + LONGEST));
        let mut ranges: Vec<_> = sites.chain(ways).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let overlaps = next.0 <= kept.0.section.at(kept.1);
            kept.1 = if overlaps { kept.1.max(next.1) } else { kept.1 };
            overlaps
        });
        Surroundings(ranges.into())
    }

    /// Lets no row of a line table come to start within an instruction.
    pub fn keep_rows(&mut self, debug: &Description) {
        let is_lines = |host: SectionId| self.program.object.section(host).role == Role::Dwarf(Dwarf::Line);
        let lines = debug.fields.iter().filter(|(host, _)| is_lines(*host)).flat_map(|(_, fields)| fields);
        self.rows = lines.filter(|field| field.to().side == Side::Start).map(|field| field.to().place).collect();
        self.rows.sort_unstable();
    }
}
