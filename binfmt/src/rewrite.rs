//! From edited functions to a verified file: layout, retarget, write, verify.

use crate::Reason;
use crate::dwo::{Dwo, Joined};
use crate::error::{Error, Result};
use crate::image::Image;
use crate::layout::{self, Layout};
use crate::lift::{Choice, Function, Program, RigidRanges, Wish};
use crate::loaded::Loaded;
use crate::metadata;
use crate::model::{Object, Place, Rigid};
use crate::patch::Patched;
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
    /// The functions that the output has otherwise than the input, by position.
    pub changed: Vec<usize>,
    /// The alignments that were asked for and do not hold: the function, the instruction, and why.
    pub unmet: Vec<(usize, Place, Reason)>,
    /// Short jumps that became long.
    pub branches_widened: usize,
    /// In a linked file, the jumps that lead to stubs.
    pub detours: usize,
    /// In a linked file, how many bytes of the code sections are known to be instructions or fill, and how many there are.
    pub coverage: (u64, u64),
    /// Bytes by which the code sections grew.
    pub growth: i64,
}

impl Rewritten {
    /// Notes what became of the functions whose edits were taken.
    fn account(
        &mut self,
        functions: &[Function],
        choice: &Choice,
        has_moved: impl Fn(Place) -> bool,
        unmet: impl Fn(Place, Wish) -> Option<Reason>,
    ) {
        for (index, function) in functions.iter().enumerate().filter(|&(index, _)| !choice.refuses(index)) {
            if function.patches.iter().any(|(&place, patch)| patch.changes_code() || has_moved(place)) {
                self.changed.push(index);
            }
            for (&place, &wish) in
                function.patches.iter().flat_map(|(place, patch)| patch.wishes.iter().map(move |wish| (place, wish)))
            {
                let subject = if let Wish::Avoid { start, .. } = wish { place.section.at(start) } else { place };
                self.unmet.extend(unmet(place, wish).map(|reason| (index, subject, reason)));
            }
        }
    }
}

impl Program<'_> {
    /// Makes those edits of `functions` that are safe. `dwos` follows the order of [`Object::skeletons`].
    #[doc(hidden)]
    pub fn rewrite(&self, functions: &[Function], dwos: &[Dwo]) -> Result<Rewritten> {
        if let Some(loaded) = &self.object.loaded {
            return self.rewrite_linked(loaded, functions);
        }
        let Some(Settled { choice, mut image, joined, mut rewritten }) = self.settle(functions, dwos)? else {
            return Ok(Rewritten::default());
        };
        if !image.is_unchanged() {
            rewritten.dwo_files = joined.part(&mut image)?;
            let bytes = self.object.write(&image)?;
            drop(image);
            verify::edits(self, &bytes, &choice.patches).map_err(Error::Unverified)?;
            rewritten.bytes = Some(bytes);
        }
        Ok(Rewritten { refused: choice.refused, ..rewritten })
    }

    fn rewrite_linked(&self, loaded: &Loaded, functions: &[Function]) -> Result<Rewritten> {
        let patched = Patched::plan(self, loaded, functions)?;
        let mut rewritten =
            Rewritten { detours: patched.detours(), coverage: self.analysis().coverage(), ..Rewritten::default() };
        // Nothing moves, so an alignment holds already or not at all.
        let unmet = |place: Place, wish: Wish| {
            let (start, end) = if let Wish::Avoid { start, end, .. } = wish { (start, end) } else { (place.offset, 0) };
            let address = |offset| self.object.address(place.section.at(offset));
            (wish.shortfall(address(start), address(end)) > 0).then_some(Reason::NoRoom)
        };
        rewritten.account(functions, &patched.choice, |_| false, unmet);
        let (overlay, choice) = patched.finish(self, loaded);
        if !choice.patches.is_empty() {
            let bytes = self.object.overwrite(loaded, &overlay)?;
            rewritten.growth = overlay.annex.len() as i64;
            drop(overlay);
            verify::edits(self, &bytes, &choice.patches).map_err(Error::Unverified)?;
            rewritten.bytes = Some(bytes);
        }
        Ok(Rewritten { refused: choice.refused, ..rewritten })
    }

    /// The functions whose edits [`Self::rewrite`] would refuse. It makes no file.
    #[doc(hidden)]
    pub fn refusals(&self, functions: &[Function], dwos: &[Dwo]) -> Result<Vec<(usize, Reason)>> {
        if let Some(loaded) = &self.object.loaded {
            return Ok(Patched::plan(self, loaded, functions)?.choice.refused);
        }
        Ok(self.settle(functions, dwos)?.map_or_else(Vec::new, |settled| settled.choice.refused))
    }

    /// Lays out and retargets, and where either fails, makes more code rigid and starts again. A section that is wholly
    /// rigid cannot fail, so this ends. `None` if there are no edits.
    fn settle<'s>(&'s self, functions: &'s [Function], dwos: &'s [Dwo]) -> Result<Option<Settled<'s>>> {
        let mut edited = vec![false; self.object.sections.len()];
        for place in functions.iter().flat_map(|function| function.patches.keys()) {
            edited[place.section.index()] = true;
        }
        if !edited.contains(&true) {
            return Ok(None);
        }
        let joined = Joined::new(self.object, dwos)?;
        let object: &Object = &joined.object;
        let (description, analysis) =
            object.join(|| metadata::describe(object, self.frames(), &edited, &joined.units), || self.analysis());
        let description = description?;
        let known = analysis.rigid.iter().chain(&description.rigid);
        let mut rigid: Vec<Rigid> = known.filter(|rigid| object.is_code(rigid.section)).cloned().collect();
        let mut failures = 0;
        loop {
            let ranges = RigidRanges::new(analysis, &rigid);
            let choice = layout::choose(self, functions, &ranges);
            let attempt = Layout::solve(self, &choice.patches, &ranges).and_then(|layout| {
                let mut image =
                    retarget(object, analysis, &description, layout.maps(object), layout.emit(object, analysis))?;
                let (branches_widened, growth) = (layout.branches_widened(), layout.growth());
                layout.alignments(object).for_each(|(id, align)| image.sections[id.index()].align = Some(align));
                let mut rewritten = Rewritten { branches_widened, growth, ..Rewritten::default() };
                rewritten.account(
                    functions,
                    &choice,
                    |place| layout.has_moved(place),
                    |place, wish| layout.unmet(self, &ranges, place, wish),
                );
                Ok((image, rewritten))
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
    choice: Choice<'s>,
    image: Image,
    joined: Joined<'s>,
    rewritten: Rewritten,
}
