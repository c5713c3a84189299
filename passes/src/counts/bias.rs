//! Finds where a file was loaded in the processes that were sampled.
//!
//! A sample's address is always the start of an instruction, and at a wrong place only one in four would be. So the samples tell
//! the place, and whether they are of this build at all, with no need of symbols or of the file's name.

use std::collections::BTreeSet;
use std::ops::Range;

use padfn_binfmt::flow::Image;

const PAGE: u64 = 0x1000;
/// So many addresses of a cluster are looked at.
const PROBES: usize = 200;
/// With no hint, so many more have to fit than a wrong place could be expected to give among all the pages of a large file.
const LEAST_EVIDENCE: i64 = 14;
/// An address that falls within an instruction outweighs so many that do not.
const MISS_WEIGHT: i64 = 4;
/// Each process of a run may have the file elsewhere. Beyond so many places, the rest of the samples are dropped.
const SEARCH_LIMIT: usize = 512;

/// By the file's name in the profile: the addresses of a process that hold this file's code, and how far that is shifted.
pub(super) struct Mappings<'t>(Vec<(&'t str, Range<u64>, u64)>);

impl Mappings<'_> {
    /// The file's own address for one of a process.
    pub fn own(&self, file: &str, address: u64) -> Option<u64> {
        let later = &self.0[self.0.partition_point(|it| (it.0, it.1.end) <= (file, address))..];
        later.first().filter(|it| it.0 == file && it.1.contains(&address)).map(|it| address.wrapping_sub(it.2))
    }
}

/// Whether so many addresses that start instructions, out of all, show that they are of this code.
pub(super) fn is_enough(fitting: usize, all: usize) -> bool {
    fitting > 0 && fitting * 10 >= all * 9
}

/// `hints` are shifts that the profile suggests. `None` if no samples fit.
pub(super) fn find<'t>(image: Image, mut seen: Vec<(&'t str, u64)>, mut hints: BTreeSet<u64>) -> Option<Mappings<'t>> {
    let code = image.code();
    seen.sort_unstable();
    seen.dedup();
    hints.retain(|&hint| !image.is_fixed() && hint.is_multiple_of(PAGE));
    hints.insert(0);
    let mut found = Vec::new();
    let clusters = seen.chunk_by(|one, next| one.0 == next.0 && next.1 - one.1 < code.end - code.start);
    let mut pending: Vec<_> = clusters.collect();
    pending.sort_by_key(|cluster| cluster.len());
    for _ in 0..SEARCH_LIMIT {
        let Some(cluster) = pending.pop() else { break };
        let probes: Vec<_> =
            cluster.iter().step_by(cluster.len().div_ceil(PROBES)).map(|&(_, address)| address).collect();
        let fit = |shift: u64| {
            let verdicts = probes.iter().filter_map(|address| image.starts_instruction(address.wrapping_sub(shift)));
            verdicts.fold((0, 0), |(fitting, all), fits| (fitting + usize::from(fits), all + 1))
        };
        let score = |&shift: &u64| {
            Some(fit(shift)).map_or(0, |(fitting, all)| fitting as i64 - MISS_WEIGHT * (all - fitting) as i64)
        };
        // A hint may be another file's, so most of the cluster has to bear it out.
        let is_borne_out = |shift: &u64| {
            Some(fit(*shift)).is_some_and(|(fitting, all)| {
                is_enough(fitting, all) && (cluster[0].0.is_empty() || 2 * all > probes.len())
            })
        };
        let search = || {
            let anchors =
                [1, 2, 3].map(|quarter| probes[probes.len() * quarter / 4]).into_iter().filter(|_| !image.is_fixed());
            let pages = |anchor: u64| {
                (code.start / PAGE..=code.end / PAGE)
                    .map(move |page| (anchor, (anchor / PAGE).wrapping_sub(page).wrapping_mul(PAGE)))
            };
            let shifts = anchors
                .flat_map(pages)
                .filter(|&(anchor, shift)| image.starts_instruction(anchor.wrapping_sub(shift)) == Some(true));
            shifts
                .map(|(_, shift)| shift)
                .max_by_key(score)
                .filter(|shift| score(shift) >= LEAST_EVIDENCE && is_borne_out(shift))
        };
        let Some(shift) = hints.iter().copied().filter(is_borne_out).max_by_key(score).or_else(search) else {
            continue;
        };
        let own = code.start.wrapping_add(shift)..code.end.wrapping_add(shift);
        let [first, end] = [own.start, own.end].map(|bound| cluster.partition_point(|&(_, address)| address < bound));
        found.push((cluster[0].0, own, shift));
        pending.extend(
            [&cluster[..first], &cluster[end..]]
                .into_iter()
                .filter(|rest| !rest.is_empty() && rest.len() < cluster.len()),
        );
    }
    found.sort_by_key(|(file, own, _)| (*file, own.start));
    (!found.is_empty()).then_some(Mappings(found))
}
