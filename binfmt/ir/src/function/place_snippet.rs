//! Checks a snippet against the place where it is to go, and puts it there.

use iced_x86::Instruction;
use padfn_format::Reason;
use padfn_format::error::Result;
use padfn_lift::decode::{falls_through, is_call};

use super::apply::{appending, delete, invalid};
use super::splice::{Splice, splice};
use super::{Function, Inst, InstId, Part};
use crate::snippet::target::{Aim, Form};
use crate::snippet::{Fault, Position, Snippet, stack};
use crate::syntax;

/// Tells the identifier that the instruction has afterwards.
pub(super) fn place(function: &mut Function, id: InstId, position: Position, snippet: Snippet) -> Result<InstId> {
    let mut refusal = match &snippet.fault {
        Some(Fault::Invalid(rule)) => return Err(invalid(function, id, rule)),
        Some(Fault::Refused(reason)) => Some(*reason),
        None if snippet.bytes.is_empty() && position != Position::InsteadOf => return Ok(id),
        None => None,
    };
    let replaced = (position == Position::InsteadOf).then(|| function.instruction(id)).flatten();
    if refusal.is_none() {
        check(function.bitness(), &snippet, replaced.as_ref().map(Inst::decoded))
            .map_err(|rule| invalid(function, id, &rule))?;
    }
    if id.part == Part::Trampoline {
        refusal = refusal.or(Some(Reason::FixedSequence));
    }
    for fixup in snippet.fixups.iter().filter(|it| it.form == Form::Branch || matches!(it.aim, Aim::Inside { .. })) {
        if let Aim::Code(aimed) | Aim::Inside { place: aimed, .. } = fixup.aim {
            function.aimed_from.entry(aimed).or_default().insert(id.place);
        }
    }
    let Snippet { bytes, fixups, moves_stack, has_labels, is_placed_by_graph, .. } = snippet;
    let (change, renamed) = match position {
        Position::After if is_placed_by_graph => {
            (Splice { takes_over: false, ..Splice::ahead_of(function.first_of(id.place, Part::After), bytes) }, id)
        }
        Position::After => appending(function, id, bytes)?,
        Position::Entry => (Splice { takes_over: false, ..Splice::ahead_of(id, bytes) }, id),
        Position::Before | Position::InsteadOf => (Splice::ahead_of(id, bytes), id),
    };
    let patch = splice(function, Splice { fixups, ..change });
    (patch.is_snippet, patch.needed_on, patch.refusal) = (true, None, patch.refusal.or(refusal));
    (patch.moves_stack, patch.has_labels) = (patch.moves_stack || moves_stack, patch.has_labels || has_labels);
    if position == Position::InsteadOf {
        patch.is_replaced |= id.ahead.0 == 0;
        delete(function, id)?;
    }
    Ok(renamed)
}

/// An error is the rule that a snippet breaks, where it stands alone or in place of `replaced`.
fn check(bitness: u32, snippet: &Snippet, replaced: Option<&Instruction>) -> Result<(), String> {
    let wanted = replaced.filter(|old| !is_call(old)).map_or(Some(0), stack::change);
    if wanted != Some(0) && snippet.bytes.is_empty() {
        return Err("it moves the stack pointer, and nothing takes its place".into());
    }
    if snippet.moves_stack || snippet.has_labels && !snippet.is_placed_by_graph || wanted != Some(0) {
        stack::steps(bitness, &snippet.bytes, snippet.fixups.iter(), wanted)
            .map_err(|(new, rule)| format!("the new instruction `{}` {rule}", syntax::plain(&new)))?;
    }
    // What follows a return or a jump may be fill, data, or code with another frame.
    if replaced.is_some_and(|old| !falls_through(old)) && stack::runs_on(bitness, &snippet.bytes, snippet.fixups.iter())
    {
        return Err("it does not fall through, so control may not run off the end of what takes its place".into());
    }
    Ok(())
}
