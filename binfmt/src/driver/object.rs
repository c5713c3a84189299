//! The steps for a relocatable object: lay out, retarget, write, add what snippets need, verify.

use padfn_format::{Error, Reason, Result};
use padfn_ir::{Function, Program};
use padfn_lift::Lifted;
use padfn_metadata::dwo::{Dwo, Joined};
use padfn_rewrite::layout::{self, Settled};
use padfn_rewrite::moving::CannotMove;
use padfn_rewrite::snippets;

use super::Rewritten;

pub(super) fn rewrite(program: &Program, functions: &[Function], dwos: &[Dwo]) -> Result<Rewritten> {
    if !functions.iter().any(Function::is_edited) {
        return Ok(Rewritten::default());
    }
    refuse_order(functions)?;
    let lifted = program.lifted();
    let joined = Joined::new(lifted.object, dwos)?;
    let Settled { choice, mut image, maps, outcome } =
        layout::settle(lifted, &joined, functions, |choice, layout, pinned| {
            let mut outcome = Rewritten {
                refused: choice.refused.clone(),
                branches_widened: layout.branches_widened(),
                growth: layout.growth(),
                ..Rewritten::default()
            };
            let unmet = |_, place, constraint| layout.unmet(lifted, pinned, place, constraint);
            outcome.account(functions, |place| layout.has_moved(place), unmet);
            outcome
        })?;
    if image.is_unchanged() {
        return Ok(outcome);
    }
    let dwo_files = joined.part(&mut image, |place| maps.of(place.section).byte(place.offset))?;
    let bytes = lifted.object.write(&image)?;
    drop(image);
    let bytes = snippets::object::complete(program, &choice.patches, &maps, bytes)?;
    padfn_verify::edits(lifted, &bytes, &choice.patches).map_err(Error::Unverified)?;
    Ok(Rewritten { bytes: Some(bytes), dwo_files, ..outcome })
}

pub(super) fn refusals(lifted: &Lifted, functions: &[Function], dwos: &[Dwo]) -> Result<Vec<(usize, Reason)>> {
    if !functions.iter().any(Function::is_edited) {
        return Ok(Vec::new());
    }
    refuse_order(functions)?;
    Ok(layout::settle(lifted, &Joined::new(lifted.object, dwos)?, functions, |_, _, _| ())?.choice.refused)
}

fn refuse_order(functions: &[Function]) -> Result<()> {
    match functions.iter().all(|function| function.order.is_empty()) {
        true => Ok(()),
        false => Err(Error::Unsupported(format!("its code cannot move: {}", CannotMove::Object))),
    }
}
