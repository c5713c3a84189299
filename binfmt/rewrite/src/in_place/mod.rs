//! The layout of a linked file.
//!
//! Its relocations are gone, so no place to which control might come may move. An edit grows into the code cave behind its
//! return if there is room. If not, control takes a detour through a stub, in another cave or in an added section. A
//! function's edits are made together or not at all.

mod caves;
mod original;
mod plan;
mod ranges;
mod refusal;

use padfn_format::Reason;
use padfn_format::error::Result;
use padfn_format::image::Overlay;
use padfn_format::loaded::Loaded;
use padfn_format::model::Role;
use padfn_format::place::Place;
use padfn_ir::{Choice, Function, Patch};
use padfn_lift::{Lifted, PinnedRanges, mark};
use padfn_metadata as metadata;
use padfn_metadata::Description;
use padfn_symbolize::LineStarts;

use plan::Planner;

/// The edits of a linked file, placed.
pub struct Patched<'p> {
    pub choice: Choice<'p>,
    planner: Planner<'p>,
    debug: Description,
}

/// What the back end is to do.
pub(crate) struct Scope<'s> {
    /// Whether it is to make the edits of the function at a position.
    pub is_wanted: &'s dyn Fn(usize) -> bool,
    pub may_add_section: bool,
}

impl<'p> Patched<'p> {
    pub(crate) fn plan(
        lifted: &'p Lifted,
        loaded: &'p Loaded,
        functions: &'p [Function],
        lines: &'p LineStarts,
        scope: &Scope,
    ) -> Result<Self> {
        let (object, analysis) = (lifted.object, lifted.analysis());
        let pinned = PinnedRanges::exact(&analysis.pinned);
        let mut choice = Choice::among(functions, scope.is_wanted, |place, patch| {
            obstacle(lifted, loaded, &pinned, place, patch).or(patch.is_snippet.then_some(Reason::NeedsMoving))
        });
        let mut planner = Planner::new(lifted, loaded, pinned, lines, &choice.patches);
        if !scope.may_add_section {
            planner.caves.stub_section.rule_out();
        }
        let mut debug = Description::default();
        if !choice.patches.is_empty() && object.sections.iter().any(|section| matches!(section.role, Role::Dwarf(_))) {
            let surroundings = planner.surroundings(&choice.patches);
            debug = metadata::describe_debug(object, &|place| surroundings.holds(place))?;
        }

        // A cave goes first to the function that it follows.
        let mut waiting: Vec<_> = (0..functions.len())
            .filter(|&index| functions[index].is_edited() && (scope.is_wanted)(index) && !choice.refuses(index))
            .collect();
        let sites = |index: usize| {
            functions[index]
                .patches
                .keys()
                .map(|place| (*place, &*choice.patches[place]))
                .filter(|(_, patch)| patch.changes_code())
        };
        waiting.retain(|&index| !planner.grow_all(sites(index)));
        let refused: Vec<_> =
            waiting.into_iter().filter_map(|index| Some((index, planner.place_all(sites(index)).err()?))).collect();
        choice.refused.extend(refused);
        choice.refused.sort_unstable();
        choice.patches.retain(|place, _| planner.has_placed(*place));
        Ok(Self { choice, planner, debug })
    }

    pub fn detours(&self) -> usize {
        self.planner.caves.jumps_to_stubs()
    }

    /// What to write, and the edits that it makes.
    pub fn finish(self, lifted: &Lifted, loaded: &Loaded) -> Result<(Overlay, Choice<'p>)> {
        let mut overlay = self.planner.caves.emit();
        ranges::extend(lifted, loaded, &self.planner.caves, &self.debug, &mut overlay);
        self.planner.caves.stub_section.add_to(&mut overlay)?;
        Ok((overlay, self.choice))
    }
}

/// Why a patch cannot be made in a linked file, in place or in a copy.
pub(crate) fn obstacle(
    lifted: &Lifted,
    loaded: &Loaded,
    pinned: &PinnedRanges,
    place: Place,
    patch: &Patch,
) -> Option<Reason> {
    let is_proved = lifted.analysis().text(place.section).has(place.offset, mark::START);
    (loaded.obstacle)
        .or(pinned.holding(place))
        .or((!is_proved).then_some(Reason::UnprovedCode))
        .or(patch.breaks_sequence(lifted, place).then_some(Reason::FixedSequence))
}
