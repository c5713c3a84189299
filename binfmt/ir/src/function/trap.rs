//! The `int3` behind a return or an indirect jump, which stops speculation past it.

use padfn_format::place::Place;
use padfn_lift::decode::INT3;
use padfn_lift::mark;

use super::patch::Patch;
use super::{Function, Inst, InstId};

/// Whether an `int3` follows an instruction.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trap {
    /// None does, or only fill of an object, which may go when code moves.
    Missing,
    /// One does in a linked file, where it stays unless another edit takes the fill or copies the instruction.
    Unclaimed,
    /// One does, whatever else is edited.
    Present,
}

/// See [`Function::trap_behind`].
pub(crate) fn trap_behind(function: &Function, inst: &Inst) -> Trap {
    let (object, place) = (function.lifted.object, inst.id.place);
    let text = function.lifted.analysis().text(place.section);
    // An added return is the last of its part, unless a pass has appended to it.
    let Some(original) = Some(inst).filter(|inst| inst.id == InstId::original(place)) else {
        let added = function.patches.get(&place).map_or(&[][..], |patch| patch.part(inst.id.part));
        let next = added.get(added.len() - inst.id.ahead.0 as usize + inst.instruction.len());
        return if next == Some(&INT3) { Trap::Present } else { Trap::Missing };
    };
    let patch = function.patches.get(&place);
    if let Some(&appended) = patch.and_then(|patch| patch.after.first()) {
        return if appended == INT3 { Trap::Present } else { Trap::Missing };
    }
    let next = place.plus(original.instruction.len() as u64);
    let is_trap = object.section(place.section).data.get(next.offset as usize) == Some(&INT3);
    if !is_trap || function.head(next) != InstId::original(next) {
        return Trap::Missing;
    }
    if text.has(next.offset, mark::START) && (object.is_linked() || function.own_range().contains(&next.offset)) {
        return Trap::Present;
    }
    let is_fill = text.fills.binary_search_by_key(&next.offset, |fill| fill.range.start).is_ok();
    match (object.is_linked(), is_fill || patch.is_some()) {
        (false, _) => Trap::Missing,
        (true, true) => Trap::Unclaimed,
        (true, false) => Trap::Present,
    }
}

/// See [`Function::only_claims_trap`].
pub(crate) fn only_claims_trap(function: &Function, place: Place, patch: &Patch) -> bool {
    let object = function.lifted.object;
    let next = || function.lifted.analysis().text(place.section).end_of(place.offset) as usize;
    object.is_linked()
        && patch.after == [INT3]
        && patch.before.is_empty()
        && patch.removed == 0
        && object.section(place.section).data.get(next()) == Some(&INT3)
}
