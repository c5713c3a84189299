//! What came of an object's edits, for the reports.

use padfn_format::Reason;
use padfn_format::place::Place;
use padfn_ir::{Constraint, Function, Patch};

/// What came of an object's edits.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Rewritten {
    /// The new file, or `None` if it would equal the input.
    pub bytes: Option<Vec<u8>>,
    /// For each `Dwo` that was given, the new file if there is one.
    pub dwo_files: Vec<Option<Vec<u8>>>,
    /// The functions whose edits were refused, by their position in the list that was given.
    pub refused: Vec<(usize, Reason)>,
    /// The functions that the output has otherwise than the input, by position.
    pub changed: Vec<usize>,
    /// The alignments that were asked for and do not hold, in the order of the functions.
    pub unmet: Vec<UnmetAlignment>,
    /// In a linked file, how many functions have moved.
    pub moved: usize,
    /// Those among them that a way in still passes by, so that it runs the code without its edits.
    pub partly_moved: Vec<usize>,
    /// Code has moved, so the output no longer names the input's separate debug file.
    pub dropped_debug_link: bool,
    /// Short jumps that became long.
    pub branches_widened: usize,
    /// In a linked file, the jumps that lead to stubs.
    pub detours: usize,
    /// In a linked file, how many bytes of the code sections are known to be instructions or fill, and how many there are.
    pub coverage: (u64, u64),
    /// Bytes by which the code sections grew.
    pub growth: i64,
}

/// An alignment constraint that does not hold in the output.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct UnmetAlignment {
    /// The function's position in the list that was given.
    pub function: usize,
    /// The instruction, or the first of several.
    pub place: Place,
    /// Whether it came of [`padfn_ir::Edit::AvoidBoundary`], and not of [`padfn_ir::Edit::Align`].
    pub avoids_boundary: bool,
    /// Why it does not hold.
    pub reason: Reason,
}

impl Rewritten {
    /// Notes what became of the functions whose edits were taken.
    pub(super) fn account(
        &mut self,
        functions: &[Function],
        has_moved: impl Fn(Place) -> bool,
        unmet: impl Fn(usize, Place, Constraint) -> Option<Reason>,
    ) {
        for (index, function) in functions.iter().enumerate().filter(|(_, function)| function.is_edited()) {
            if self.refused.binary_search_by_key(&index, |&(refused, _)| refused).is_ok() {
                continue;
            }
            let changes = |place, patch: &Patch| patch.changes_code() && !function.only_claims_trap(place, patch);
            if !function.order.is_empty()
                || function.patches.iter().any(|(&place, patch)| changes(place, patch) || has_moved(place))
            {
                self.changed.push(index);
            }
            for (&place, &constraint) in function
                .patches
                .iter()
                .flat_map(|(place, patch)| patch.constraints.iter().map(move |constraint| (place, constraint)))
            {
                let subject =
                    if let Constraint::Avoid { start, .. } = constraint { place.section.at(start) } else { place };
                let avoids_boundary = matches!(constraint, Constraint::Avoid { .. });
                let describe = |reason| UnmetAlignment { function: index, place: subject, avoids_boundary, reason };
                self.unmet.extend(unmet(index, place, constraint).map(describe));
            }
        }
    }
}
