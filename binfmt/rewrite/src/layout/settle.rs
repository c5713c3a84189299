//! Repeats layout and retargeting until both succeed.

use padfn_format::Result;
use padfn_format::image::Image;
use padfn_format::model::{Object, Pinned};
use padfn_ir::{Choice, Function, Replaced};
use padfn_lift::{Lifted, PinnedRanges};
use padfn_metadata::dwo::Joined;

use super::{Layout, choose};
use crate::assembler::map::Maps;
use crate::retarget::retarget;

/// After this many failed layouts, a section that still fails is left as it is.
const PATIENCE: usize = 12;

/// The edits that could be made, and what they make of the object.
pub struct Settled<'f, T> {
    pub choice: Choice<'f>,
    pub image: Image,
    /// Where the bytes of each section went.
    pub maps: Maps,
    pub outcome: T,
}

/// Lays out and retargets, and where either fails, pins more code and starts again. A section that is wholly pinned cannot
/// fail, so this ends. `describe` is shown the layout that succeeds.
pub fn settle<'f, T>(
    lifted: &Lifted,
    joined: &Joined,
    functions: &'f [Function],
    describe: impl Fn(&Choice, &Layout, &PinnedRanges) -> T,
) -> Result<Settled<'f, T>> {
    let object: &Object = &joined.object;
    let mut edited = vec![false; lifted.object.sections.len()];
    for place in functions.iter().flat_map(|function| function.patches.keys()) {
        edited[place.section.index()] = true;
    }
    let (metadata, analysis) =
        object.join(|| padfn_metadata::describe(object, lifted.frames(), &edited, &joined.units), || lifted.analysis());
    let metadata = metadata?;
    let known = analysis.pinned.iter().chain(&metadata.pinned);
    let mut pinned: Vec<Pinned> = known.filter(|pinned| object.is_code(pinned.section)).cloned().collect();
    let mut failures = 0;
    loop {
        let ranges = PinnedRanges::new(analysis, &pinned);
        let choice = choose(lifted, functions, &ranges);
        let attempt = Layout::solve(lifted, &choice.patches, &ranges).and_then(|layout| {
            let mut maps = layout.maps(object);
            let replaced = Replaced::new(&choice.patches);
            let code = layout.emit(object, analysis);
            let mut image = retarget(object, analysis, &metadata, &mut maps, code, |place| replaced.holds(place))?;
            layout.alignments(object).for_each(|(id, align)| image.sections[id.index()].align = Some(align));
            Ok((image, maps, describe(&choice, &layout, &ranges)))
        });
        match attempt {
            Ok((image, maps, outcome)) => return Ok(Settled { choice, image, maps, outcome }),
            Err(conflicts) if failures < PATIENCE => pinned.extend(conflicts),
            Err(conflicts) => {
                pinned.extend(conflicts.iter().map(|conflict| Pinned::whole(conflict.section, conflict.reason)))
            }
        }
        failures += 1;
    }
}
