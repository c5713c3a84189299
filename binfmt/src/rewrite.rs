//! From edited functions to a verified file: layout, retarget, write, verify.

use crate::Reason;
use crate::dwo::{Dwo, Joined};
use crate::error::{Error, Result};
use crate::image::Image;
use crate::layout::{self, Choice, Layout, RigidRanges};
use crate::lift::{Function, Program};
use crate::metadata;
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
        let Some(Settled { choice, mut image, joined, mut rewritten }) = self.settle(functions, dwos)? else {
            return Ok(Rewritten::default());
        };
        if !choice.patches.is_empty() {
            rewritten.dwo_files = joined.part(&mut image)?;
            let bytes = self.object.write(&image)?;
            drop(image);
            verify::edits(self, &bytes, &choice.patches).map_err(Error::Unverified)?;
            rewritten.bytes = Some(bytes);
        }
        Ok(Rewritten { refused: choice.refused, ..rewritten })
    }

    /// The functions whose edits [`Self::rewrite`] would refuse. It makes no file.
    pub fn refusals(&self, functions: &[Function], dwos: &[Dwo]) -> Result<Vec<(usize, Reason)>> {
        Ok(self.settle(functions, dwos)?.map_or_else(Vec::new, |settled| settled.choice.refused))
    }

    /// Lays out and retargets, and where either fails, makes more code rigid and starts again. A section that is wholly
    /// rigid cannot fail, so this ends. `None` if there are no edits.
    fn settle<'s>(&'s self, functions: &[Function], dwos: &'s [Dwo]) -> Result<Option<Settled<'s>>> {
        let mut edited = vec![false; self.object.sections.len()];
        for place in functions.iter().flat_map(|function| function.patches.keys()) {
            edited[place.section.index()] = true;
        }
        if !edited.contains(&true) {
            return Ok(None);
        }
        let (analysis, joined) = (self.analysis(), Joined::new(self.object, dwos)?);
        let object: &Object = &joined.object;
        let description = metadata::describe(object, self.frames(), &edited, &joined.units)?;
        let known = analysis.rigid.iter().chain(&description.rigid);
        let mut rigid: Vec<Rigid> = known.filter(|rigid| object.is_code(rigid.section)).cloned().collect();
        let mut failures = 0;
        loop {
            let ranges = RigidRanges::new(analysis, &rigid);
            let choice = layout::choose(self, functions, &ranges);
            let attempt = Layout::solve(self, &choice.patches, &ranges).and_then(|layout| {
                let image =
                    retarget(object, analysis, &description, layout.maps(object), layout.emit(object, analysis))?;
                let (branches_widened, growth) = (layout.branches_widened(), layout.growth());
                Ok((image, Rewritten { branches_widened, growth, ..Rewritten::default() }))
            });
            match attempt {
                Ok((image, rewritten)) => return Ok(Some(Settled { choice, image, joined, rewritten })),
                Err(conflicts) if failures < PATIENCE => rigid.extend(conflicts),
                Err(conflicts) => {
                    rigid.extend(conflicts.iter().map(|conflict| Rigid::whole(conflict.section, conflict.reason)))
                }
            }
            failures += 1;
        }
    }
}

struct Settled<'s> {
    choice: Choice,
    image: Image,
    joined: Joined<'s>,
    rewritten: Rewritten,
}
