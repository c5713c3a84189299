//! The steps for a linked file: plan, make the edits that fit in place, move the other functions, write, verify.

use padfn_format::loaded::Loaded;
use padfn_format::place::Place;
use padfn_format::{Error, Reason, Result, elf};
use padfn_ir::{Function, Program};
use padfn_lift::Lifted;
use padfn_lift::body::Fragment;
use padfn_rewrite::linked::{Plan, holds_in_place};
use padfn_rewrite::moving::{self, Moved, Moving, Selection};

use super::Rewritten;

pub(super) fn rewrite(program: &Program, loaded: &Loaded, functions: &[Function], moving: Moving) -> Result<Rewritten> {
    let (lifted, lines) = (program.lifted(), program.line_starts());
    let plan = Plan::new(lifted, loaded, functions, &lines, moving)?;
    let mut outcome = describe(lifted, functions, &plan);
    if outcome.changed.is_empty() {
        return Ok(outcome);
    }
    let (mut overlay, in_place) = plan.in_place.finish(lifted, loaded)?;
    let moves = !plan.moving.functions.is_empty();
    let mut imports = Default::default();
    if moves {
        let moved = moving::write(lifted, loaded, &plan.moving, functions, &plan.moved.patches, &lines, &mut overlay)?;
        padfn_metadata::moved::dwarf::follow(lifted.object, &moved.map, &mut overlay)?;
        outcome.partly_moved = partly_moved(lifted, functions, &plan.moving, &moved);
        outcome.dropped_debug_link = elf::moved::describe(lifted.object, &moved.map, &mut overlay)?.dropped_debug_link;
        imports = moved.imports;
    }
    let mut bytes = lifted.object.overwrite(loaded, &overlay)?;
    outcome.growth = overlay.new_code_size() as i64;
    drop(overlay);
    match moves {
        true => {
            padfn_verify::moved_edits(lifted, &bytes, &in_place.patches, &plan.moved.patches, &imports.list, &lines)
        }
        false => padfn_verify::linked_edits(lifted, &bytes, &in_place.patches, &lines),
    }
    .map_err(Error::Unverified)?;
    if !imports.list.is_empty() {
        let importing = elf::imports::take_over(&bytes, &imports.list, &imports.room)?;
        padfn_verify::imports(&bytes, &importing, &imports.list, &imports.room).map_err(Error::Unverified)?;
        bytes = importing;
    }
    Ok(Rewritten { bytes: Some(bytes), ..outcome })
}

pub(super) fn refusals(
    program: &Program,
    loaded: &Loaded,
    functions: &[Function],
    moving: Moving,
) -> Result<Vec<(usize, Reason)>> {
    Ok(Plan::new(program.lifted(), loaded, functions, &program.line_starts(), moving)?.refused)
}

fn describe(lifted: &Lifted, functions: &[Function], plan: &Plan) -> Rewritten {
    let mut outcome = Rewritten {
        refused: plan.refused.clone(),
        moved: plan.moving.functions.len(),
        detours: plan.in_place.detours(),
        coverage: lifted.analysis().coverage(),
        ..Rewritten::default()
    };
    let has_moved = |place: Place| plan.moving.holds(place);
    // Where nothing moves, an alignment holds already or not at all.
    let unmet = |index: usize, place: Place, constraint| {
        let is_met = has_moved(place) || holds_in_place(lifted, place, constraint);
        (!is_met).then(|| plan.moving.refused.get(&index).copied().unwrap_or(Reason::NoRoom))
    };
    outcome.account(functions, has_moved, unmet);
    outcome
}

/// The functions with edits that some way into the old code still passes by. A new order alone promises nothing.
fn partly_moved(lifted: &Lifted, functions: &[Function], selection: &Selection, moved: &Moved) -> Vec<usize> {
    let still_runs = |&place: &Place| {
        Fragment::holding(lifted, place).is_some_and(|fragment| moved.still_running.contains(&fragment))
    };
    selection.functions.iter().copied().filter(|&index| functions[index].patches.keys().any(still_runs)).collect()
}
