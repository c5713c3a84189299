//! Checks the edits of a pass, and turns them into patches.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use foldhash::HashSet;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};
use padfn_format::Reason;
use padfn_format::bytes::usizes;
use padfn_format::error::{Error, Result};
use padfn_format::place::Place;
use padfn_lift::decode::{NOP, OPERAND_NOP, falls_through, is_call, is_direct_branch, moves_stack};

use super::order::Chain;
use super::patch::{Constraint, Edges, Patch};
use super::splice::{Splice, settle_aims, splice};
use super::{Edit, Function, InstId, Part, place_snippet};
use crate::syntax;

/// No section of an object is aligned to more than a page.
const BOUNDARY_LIMIT: u32 = 1 << 12;

/// See [`Function::apply`].
pub(crate) fn apply(function: &mut Function, mut edits: Vec<Edit>) -> Result<()> {
    let orders: Vec<_> = edits.extract_if(.., |edit| matches!(edit, Edit::Order { .. })).collect();
    order(function, orders)?;
    let needs_check = |edit: &&Edit| !matches!(edit, Edit::Snippet { snippet, .. } if snippet.is_placed_by_graph);
    if let Some(stranger) = find_stranger(function, edits.iter().filter(needs_check).flat_map(Edit::ids)) {
        function.check_limits()?;
        return Err(invalid(function, stranger, "it is no instruction of this function"));
    }
    // An identifier counts back from the end of its part, so it outlasts a change further ahead.
    edits.sort_by_key(|edit| (edit.id(), edit.removes()));
    if let Some(pair) = edits.windows(2).find(|pair| pair[0].removes() && pair[0].id() == pair[1].id()) {
        return Err(invalid(function, pair[0].id(), "it is taken out twice"));
    }
    // It does not outlast code that is appended to its own instruction: this is the last one, as given and as it is now.
    let mut renamed = None;
    function.shifts = edits.iter().flat_map(Edit::aims_inside).next().map(|_| Vec::new());
    // The code that a snippet aims into has to stay as it is, whatever another function wants of a shared instruction.
    for aimed in edits.iter().flat_map(Edit::aims_inside) {
        function.patches.entry(aimed.place).or_default().is_snippet = true;
    }
    let removes_added = edits.iter().any(|edit| edit.removes() && edit.id().ahead.0 > 0);
    for edit in edits {
        let given = edit.id();
        let id = renamed.filter(|&(old, _)| old == given).map_or(given, |(_, new)| new);
        match edit {
            Edit::Insert { bytes, .. } => {
                check_plain(function, id, &bytes)?;
                insert(function, id, bytes).needed_on = None;
            }
            Edit::Append { bytes, .. } => {
                check_plain(function, id, &bytes)?;
                let (change, new) = appending(function, id, bytes)?;
                let patch = splice(function, change);
                patch.needed_on.take_if(|_| id.ahead.0 > 0);
                renamed = Some((given, new));
            }
            Edit::Snippet { position, snippet, .. } => {
                renamed = Some((given, place_snippet::place(function, id, position, *snippet)?));
            }
            Edit::Replace { bytes, .. } => {
                check_plain(function, id, &bytes)?;
                insert(function, id, bytes).needed_on = None;
                delete_plain(function, id)?;
            }
            Edit::Order { .. } => {}
            Edit::Delete { .. } => delete_plain(function, id)?,
            Edit::Align { boundary, .. } => constraint(function, id.place, Constraint::Align(boundary))?,
            Edit::AvoidBoundary { last, boundary, .. } => avoid(function, given, last, boundary)?,
            Edit::Delay { nops, from, nops_per_jump, .. } => delay(function, id, nops, &from, nops_per_jump)?,
        }
        function.cfg.take();
    }
    if removes_added {
        settle_aims(function);
    }
    Ok(())
}

/// The error for an edit that breaks a rule.
pub(super) fn invalid(function: &Function, id: InstId, rule: &str) -> Error {
    let text = function.instruction(id).map(|inst| format!(" `{}`", function.text(&inst))).unwrap_or_default();
    Error::InvalidEdit(format!("{}, at {}{text}: {rule}", function.name(), function.lifted.object.show(id.place)))
}

fn order(function: &mut Function, edits: Vec<Edit>) -> Result<()> {
    let mut chains = Vec::new();
    for edit in edits {
        let Edit::Order { blocks, rank } = edit else { continue };
        // Cold parts are many, and following control to each would cost more than the rest of the job.
        let own = function.extent.entry..function.extent.entry.section.at(function.range().end);
        let others = blocks.iter().copied().filter(|id| !own.contains(&id.place) && !function.is_proved(*id));
        if let Some(stranger) = find_stranger(function, others) {
            return Err(invalid(function, stranger, "it is no instruction of this function"));
        }
        // The operands of a call out stay right behind its call.
        let object = function.lifted.object;
        let is_operand = |it: &Place| {
            object.section(it.section).data.get(it.offset as usize..).is_some_and(|code| code.starts_with(&OPERAND_NOP))
        };
        chains.push(Chain { blocks: blocks.iter().map(|id| id.place).filter(|it| !is_operand(it)).collect(), rank });
    }
    if !chains.is_empty() {
        function.order = chains;
    }
    Ok(())
}

/// One of some identifiers that names no instruction in the function's own bytes, nor one that those lead to.
fn find_stranger(function: &Function, ids: impl Iterator<Item = InstId>) -> Option<InstId> {
    let mut outside = BTreeSet::new();
    for id in ids {
        let is_own = id.place.section == function.extent.entry.section
            && (function.range().contains(&id.place.offset) || function.own_range().contains(&id.place.offset));
        if !is_own {
            outside.insert(id);
        } else if !starts_instruction(function, id) {
            return Some(id);
        }
    }
    if !outside.is_empty() {
        strike_reached(function, [function.entry()], &mut outside);
    }
    if !outside.is_empty() {
        strike_reached(function, function.own_instructions().iter().map(|inst| inst.id), &mut outside);
    }
    outside.first().copied()
}

fn starts_instruction(function: &Function, id: InstId) -> bool {
    if id.ahead.0 == 0 {
        return function.instruction(id).is_some();
    }
    let added = function.patches.get(&id.place).map_or(&[][..], |patch| patch.part(id.part));
    let mut instructions = Decoder::new(function.bitness(), added, DecoderOptions::NONE).into_iter();
    instructions.any(|instruction| instruction.ip() + u64::from(id.ahead.0) == added.len() as u64)
}

/// Takes out of `sought` what control reaches from `roots`. The nearest come first, as edits seldom lie far away.
fn strike_reached(function: &Function, roots: impl IntoIterator<Item = InstId>, sought: &mut BTreeSet<InstId>) {
    let mut pending = VecDeque::from_iter(roots);
    let mut seen = BTreeSet::from_iter(pending.iter().copied());
    let (mut tables, mut meter) = (HashSet::default(), function.step_meter());
    while let Some(id) = pending.pop_front().filter(|_| !sought.is_empty()) {
        let Some(inst) = function.instruction(id) else { continue };
        sought.remove(&id);
        let targets = function.targets_through(&inst, |table| tables.insert(table));
        if !meter.take(1 + targets.len()) {
            return;
        }
        let following = function.next(&inst).into_iter().chain(targets).chain(function.landing_pad(&inst));
        pending.extend(following.filter(|&id| seen.insert(id)));
    }
}

fn check_plain(function: &Function, id: InstId, bytes: &[u8]) -> Result<()> {
    let is_plain = |instruction: &Instruction| {
        matches!(instruction.flow_control(), FlowControl::Next | FlowControl::Interrupt)
            && !instruction.is_ip_rel_memory_operand()
            && !is_direct_branch(instruction)
    };
    let rule = match Decoder::new(function.bitness(), bytes, DecoderOptions::NONE).iter().find(|it| !is_plain(it)) {
        None if !bytes.is_empty() => return Ok(()),
        Some(other) if !other.is_invalid() => {
            format!("`{}` branches or refers to an address, so it has to be in a `Snippet`", syntax::plain(&other))
        }
        _ => "they do not decode".into(),
    };
    Err(invalid(function, id, &format!("{bytes:02x?} are not whole instructions that can stand anywhere: {rule}")))
}

fn insert<'a>(function: &'a mut Function, before: InstId, bytes: Vec<u8>) -> &'a mut Patch {
    splice(function, Splice::ahead_of(before, bytes))
}

fn length(function: &Function, id: InstId) -> Result<usize> {
    let inst = function.instruction(id).ok_or_else(|| invalid(function, id, "it has been deleted"))?;
    Ok(inst.instruction.len())
}

/// The change that puts code behind an instruction, and the identifier that this has afterwards.
pub(super) fn appending(function: &Function, after: InstId, bytes: Vec<u8>) -> Result<(Splice, InstId)> {
    // A return address and a change of the unwind rule would both come to lie behind the new code.
    let must_be_last = |inst: &Instruction| is_call(inst) || falls_through(inst) && moves_stack(inst);
    if function.instruction(after).is_some_and(|inst| must_be_last(&inst.instruction)) {
        let rule = "nothing can be appended to a call or to a change of the stack pointer: insert ahead of the next instruction";
        return Err(invalid(function, after, rule));
    }
    let (at, renamed) = match after.ahead.0 {
        0 => (function.first_of(after.place, Part::After), after),
        // What is appended to an added instruction stands ahead of the next, at the same distance from the part's end.
        ahead => (
            InstId { ahead: Reverse(ahead - length(function, after)? as u32), ..after },
            InstId { ahead: Reverse(ahead + bytes.len() as u32), ..after },
        ),
    };
    Ok((Splice { takes_over: false, ..Splice::ahead_of(at, bytes) }, renamed))
}

/// The back ends judge an instruction of the input. One of a snippet is judged here, while it can still be seen.
fn delete_plain(function: &mut Function, id: InstId) -> Result<()> {
    if id.ahead.0 > 0 && !function.may_delete(id) {
        function.patches.entry(id.place).or_default().refusal.get_or_insert(Reason::FixedSequence);
    }
    delete(function, id)
}

pub(super) fn delete(function: &mut Function, id: InstId) -> Result<()> {
    let length = length(function, id)?;
    if id.ahead.0 == 0 {
        function.patches.entry(id.place).or_default().removed = length as u8;
        return Ok(());
    }
    let patch = splice(function, Splice { removed: length, ..Splice::ahead_of(id, Vec::new()) });
    if !patch.changes_code() && patch.constraints.is_empty() {
        function.patches.remove(&id.place);
    }
    Ok(())
}

fn constraint(function: &mut Function, place: Place, constraint: Constraint) -> Result<()> {
    if !constraint.boundary().is_power_of_two() || constraint.boundary() > BOUNDARY_LIMIT {
        return Err(Error::InvalidEdit(format!(
            "the boundary {} is no power of two up to {BOUNDARY_LIMIT}",
            constraint.boundary()
        )));
    }
    let constraints = &mut function.patches.entry(place).or_default().constraints;
    // Most instructions get just one.
    constraints.reserve_exact(1);
    constraints.push(constraint);
    Ok(())
}

fn avoid(function: &mut Function, first: InstId, last: InstId, boundary: u32) -> Result<()> {
    if last < first || last.place.section != first.place.section {
        return Err(invalid(function, last, "it does not follow the first instruction of its range"));
    }
    // Added code has no place of its own that fill could go ahead of.
    let Some(last) = function.instruction(last).filter(|_| last.ahead.0 == 0) else { return Ok(()) };
    let (start, end) = (first.place, last.id.place.offset + last.instruction.len() as u32);
    constraint(
        function,
        function.lifted.fill_site(start).unwrap_or(start),
        Constraint::Avoid { start: start.offset, end, boundary },
    )
}

fn delay(function: &mut Function, before: InstId, nops: u32, from: &[InstId], nops_per_jump: u32) -> Result<()> {
    if nops == 0 {
        return Err(Error::InvalidEdit("a delay needs a NOP at least".into()));
    }
    let mut bytes = vec![NOP; nops as usize];
    if let Some(bytes) = own_return(function, before, &bytes, from) {
        from.iter().for_each(|jump| function.patches.entry(jump.place).or_default().trampoline.clone_from(&bytes));
        return Ok(());
    }
    // A patch that is made while the program runs overwrites the first instruction with a jump of two bytes.
    let is_wide = |id| function.instruction(id).is_some_and(|first| first.instruction.len() > 1);
    if before == function.entry() && is_wide(before) && function.lifted.is_hot_patchable() {
        bytes.insert(0, 0x66);
    }
    let is_first = function.patches.get(&before.place).is_none_or(|patch| patch.before.is_empty());
    let from = from.iter().map(|id| id.place).collect();
    let entry = Some(function.extent.entry);
    insert(function, before, bytes).needed_on =
        is_first.then_some(Edges { from, bytes_per_jump: nops_per_jump, entry });
    Ok(())
}

/// The code for jumps that lead to a return ahead of which nothing may stand.
fn own_return(function: &Function, target: InstId, nops: &[u8], jumps: &[InstId]) -> Option<Vec<u8>> {
    let is_needed = !function.lifted.object.is_linked() && !function.may_insert_before(target);
    let ret = is_needed
        .then(|| function.instruction(target))?
        .filter(|ret| ret.instruction.flow_control() == FlowControl::Return)?;
    let leads_there =
        |&jump: &InstId| function.instruction(jump).is_some_and(|jump| jump.destination == Some(target.place));
    let range = target.place.offset..target.place.offset + ret.instruction.len() as u32;
    (!jumps.is_empty() && jumps.iter().all(leads_there))
        .then(|| [nops, &function.lifted.object.section(target.place.section).data[usizes(&range)]].concat())
}
