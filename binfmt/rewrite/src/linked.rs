//! Decides which back end serves each edited function of a linked file.

use foldhash::HashMap;
use padfn_format::Reason;
use padfn_format::error::{Result, unsupported};
use padfn_format::loaded::Loaded;
use padfn_format::place::Place;
use padfn_ir::{Choice, Constraint, Function, Patch};
use padfn_lift::{Lifted, PinnedRanges};
use padfn_symbolize::LineStarts;
use rayon::prelude::*;

use crate::in_place::{Patched, Scope, obstacle};
use crate::moving::{self, Moving, Selection};
use crate::snippets::StackCheck;

pub struct Plan<'p> {
    pub in_place: Patched<'p>,
    pub moving: Selection,
    /// The edits of the functions that move.
    pub moved: Choice<'p>,
    /// The functions that neither back end takes, by position. Sorted.
    pub refused: Vec<(usize, Reason)>,
}

/// Whether a constraint holds of the code where it stands.
pub fn holds_in_place(lifted: &Lifted, place: Place, constraint: Constraint) -> bool {
    let (start, end) =
        if let Constraint::Avoid { start, end, .. } = constraint { (start, end) } else { (place.offset, 0) };
    let address = |offset| lifted.object.address(place.section.at(offset));
    constraint.shortfall(address(start), address(end)) == 0
}

/// Whether a function asks for something that only moving it can give.
fn has_to_move(lifted: &Lifted, function: &Function) -> bool {
    let has_constraint = || function.patches.values().any(|patch| !patch.constraints.is_empty());
    let is_misplaced = |place: Place, patch: &Patch| {
        !patch.constraints.iter().all(|&constraint| holds_in_place(lifted, place, constraint))
    };
    // An edit in place shifts instructions, and adds jumps that no constraint speaks of.
    let shifts = || function.patches.values().any(|patch| !patch.before.is_empty() || patch.removed > 0);
    !function.order.is_empty()
        || function.patches.iter().any(|(&place, patch)| patch.is_snippet || is_misplaced(place, patch))
        || has_constraint() && shifts()
}

impl<'p> Plan<'p> {
    pub fn new(
        lifted: &'p Lifted,
        loaded: &'p Loaded,
        functions: &'p [Function],
        lines: &'p LineStarts,
        moving: Moving,
    ) -> Result<Self> {
        let in_place = |is_wanted: &dyn Fn(usize) -> bool, may_add_section| {
            let is_wanted = &|index: usize| is_wanted(index) && functions[index].order.is_empty();
            Patched::plan(lifted, loaded, functions, lines, &Scope { is_wanted, may_add_section })
        };
        let staying = |in_place: Patched<'p>| {
            let refused = in_place.choice.refused.clone();
            Self { in_place, moving: Selection::default(), moved: Choice::default(), refused }
        };
        let edited = || (0..functions.len()).filter(|&index| functions[index].is_edited());
        let is_demanded = moving == Moving::Always || functions.iter().any(|function| !function.order.is_empty());
        let possibility =
            if moving == Moving::Never || edited().next().is_none() { None } else { Some(moving::check(lifted)) };
        match possibility {
            Some(Ok(())) => {}
            Some(Err(cause)) if is_demanded => return Err(unsupported!("its code cannot move: {cause}")),
            None if is_demanded && edited().next().is_some() => {
                return Err(unsupported!("a pass reorders its code, and moving is turned off"));
            }
            _ => return Ok(staying(in_place(&|_| true, true)?)),
        }

        let mut is_wanted: Vec<_> = functions
            .iter()
            .map(|function| function.is_edited() && (moving == Moving::Always || has_to_move(lifted, function)))
            .collect();
        let trial = in_place(&|index| !is_wanted[index], false)?;
        trial.choice.refused.iter().for_each(|&(index, _)| is_wanted[index] = true);
        if !is_wanted.contains(&true) {
            return Ok(staying(trial));
        }
        drop(trial);
        let pinned = PinnedRanges::exact(&lifted.analysis().pinned);
        let first_obstacle = |function: &Function| {
            let stack = StackCheck::default();
            function.patches.iter().filter(|(_, patch)| patch.changes_code()).find_map(|(&place, patch)| {
                let reason =
                    obstacle(lifted, loaded, &pinned, place, patch).or_else(|| stack.obstacle(lifted, place, patch));
                Some((place, reason?))
            })
        };
        let obstacles: HashMap<_, _> =
            functions.par_iter().filter_map(first_obstacle).collect::<Vec<_>>().into_iter().collect();
        let sound = Choice::new(functions, |place, _| obstacles.get(&place).copied());
        let (wanted, others) = edited().filter(|&index| !sound.refuses(index)).partition(|&index| is_wanted[index]);
        let selection = moving::select(lifted, loaded, functions, wanted, others);

        // A function that cannot move may still fit in place, unless another has taken some of its code along.
        let is_torn = |index: usize| functions[index].patches.keys().any(|&place| selection.holds(place));
        let stays = |index: usize| !selection.functions.contains(&index) && !sound.refuses(index) && !is_torn(index);
        let in_place = in_place(&stays, selection.functions.is_empty())?;
        let is_unserved =
            |index: usize| !stays(index) || !functions[index].order.is_empty() || in_place.choice.refuses(index);
        let unmoved =
            selection.refused.iter().map(|(&index, &reason)| (index, reason)).filter(|&(index, _)| is_unserved(index));
        let mut refused: Vec<_> =
            sound.refused.iter().copied().chain(unmoved).chain(in_place.choice.refused.iter().copied()).collect();
        refused.sort_by_key(|&(index, _)| index);
        refused.dedup_by_key(|&mut (index, _)| index);
        let moved = Choice::among(functions, |index| selection.functions.contains(&index), |_, _| None);
        Ok(Self { in_place, moving: selection, moved, refused })
    }
}
