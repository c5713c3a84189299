//! From edited functions to a verified file: layout, retarget, write, verify.

use crate::Reason;
use crate::dwo::{Dwo, Joined};
use crate::error::{Error, Result};
use crate::image::Image;
use crate::layout::Layout;
use crate::lift::{Analysis, Function, Program};
use crate::metadata::{self, Description};
use crate::model::{Object, Rigid};
use crate::retarget::retarget;
use crate::verify;

/// After this many failed layouts, a section that still fails is left as it is.
const PATIENCE: usize = 12;

/// What came of an object's edits.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Rewritten {
    /// The new file, or `None` if it would equal the input.
    pub bytes: Option<Vec<u8>>,
    /// For each [`Dwo`] that was given, the new file if there is one.
    pub dwo_files: Vec<Option<Vec<u8>>>,
    /// The functions whose edits were refused, by their position in the list that was given.
    pub refused: Vec<(usize, Reason)>,
    /// Short jumps that became long.
    pub branches_widened: usize,
    /// Bytes by which the code sections grew.
    pub growth: i64,
}

impl Program<'_> {
    /// Makes those edits of `functions` that are safe. `dwos` follows the order of [`Object::skeletons`].
    pub fn rewrite(&self, functions: &[Function], dwos: &[Dwo]) -> Result<Rewritten> {
        let mut edited = vec![false; self.object.sections.len()];
        for place in functions.iter().flat_map(|function| function.insertions.keys()) {
            edited[place.section.index()] = true;
        }
        if !edited.contains(&true) {
            return Ok(Rewritten::default());
        }
        let analysis = self.analysis();
        let joined = Joined::new(self.object, dwos)?;
        let description = metadata::describe(&joined.object, &edited, &joined.units)?;
        let (layout, mut image) = settle(&joined.object, analysis, functions, &description);
        let mut rewritten =
            Rewritten { branches_widened: layout.branches_widened(), growth: layout.growth(), ..Rewritten::default() };
        if !layout.insertions.is_empty() {
            rewritten.dwo_files = joined.part(&mut image)?;
            let bytes = self.object.write(&image)?;
            drop(image);
            verify::edits(self, &bytes, &layout.insertions).map_err(Error::Unverified)?;
            rewritten.bytes = Some(bytes);
        }
        Ok(Rewritten { refused: layout.refused, ..rewritten })
    }
}

/// Lays out and retargets, and where either fails, makes more code rigid and starts again. A section that is wholly rigid
/// cannot fail, so this ends.
fn settle<'f>(
    object: &Object,
    analysis: &Analysis,
    functions: &'f [Function],
    description: &Description,
) -> (Layout<'f>, Image) {
    let mut rigid: Vec<Rigid> = analysis
        .rigid
        .iter()
        .chain(&description.rigid)
        .filter(|rigid| object.is_code(rigid.section))
        .cloned()
        .collect();
    let mut failures = 0;
    loop {
        let attempt = Layout::solve(object, analysis, functions, &rigid).and_then(|layout| {
            let image = retarget(object, analysis, description, layout.maps(object), layout.emit(object, analysis))?;
            Ok((layout, image))
        });
        match attempt {
            Ok(done) => return done,
            Err(conflicts) if failures < PATIENCE => rigid.extend(conflicts),
            Err(conflicts) => {
                rigid.extend(conflicts.iter().map(|conflict| Rigid::whole(conflict.section, conflict.reason)))
            }
        }
        failures += 1;
    }
}
