//! The layout of a linked file.
//!
//! Its relocations are gone, so no place to which control might come may move. An edit grows into the dead fill behind its
//! return if there is room. If not, control takes a detour through a stub, in other dead fill or in an added section. A
//! function's edits are made together or not at all.

mod plan;
mod ranges;
mod room;
mod stub;

use crate::Reason;
use crate::error::Result;
use crate::image::Overlay;
use crate::lift::mark;
use crate::lift::{Choice, Function, Program, RigidRanges};
use crate::loaded::Loaded;
use crate::metadata::{self, Description};
use crate::model::Role;
use plan::Planner;

/// The edits of a linked file, placed.
pub(crate) struct Patched<'p> {
    pub choice: Choice<'p>,
    planner: Planner<'p>,
    debug: Description,
}

impl<'p> Patched<'p> {
    pub fn plan(program: &'p Program, loaded: &'p Loaded, functions: &'p [Function]) -> Result<Self> {
        let (object, analysis) = (program.object, program.analysis());
        let rigid = RigidRanges::exact(&analysis.rigid);
        let mut choice = Choice::new(functions, |place, patch| {
            let is_proved = analysis.text(place.section).has(place.offset, mark::START);
            loaded
                .obstacle
                .or(rigid.holding(place))
                .or((!is_proved).then_some(Reason::UnprovedCode))
                .or(program.breaks_sequence(place, patch).then_some(Reason::FixedSequence))
        });
        let mut planner = Planner::new(program, loaded, rigid);
        let mut debug = Description::default();
        if !choice.patches.is_empty() && object.sections.iter().any(|section| matches!(section.role, Role::Dwarf(_))) {
            let surroundings = planner.surroundings(&choice.patches);
            debug = metadata::describe_debug(object, &|place| surroundings.holds(place))?;
            planner.keep_rows(&debug);
        }

        // Fill goes first to the function that it follows.
        let mut waiting: Vec<_> =
            (0..functions.len()).filter(|&index| functions[index].is_edited() && !choice.refuses(index)).collect();
        let sites = |index: usize| {
            functions[index]
                .patches
                .keys()
                .map(|place| (*place, &*choice.patches[place]))
                .filter(|(_, patch)| patch.changes_code())
        };
        waiting.retain(|&index| planner.place(sites(index), false).is_err());
        let refused: Vec<_> =
            waiting.into_iter().filter_map(|index| Some((index, planner.place(sites(index), true).err()?))).collect();
        choice.refused.extend(refused);
        choice.refused.sort_unstable();
        choice.patches.retain(|place, _| planner.has_placed(*place));
        Ok(Self { choice, planner, debug })
    }

    pub fn detours(&self) -> usize {
        self.planner.room.jumps_to_stubs()
    }

    /// What to write, and the edits that it makes.
    pub fn finish(self, program: &Program, loaded: &Loaded) -> (Overlay, Choice<'p>) {
        let mut overlay = self.planner.room.emit();
        ranges::extend(program, loaded, &self.planner.room, &self.debug, &mut overlay);
        (overlay, self.choice)
    }
}
