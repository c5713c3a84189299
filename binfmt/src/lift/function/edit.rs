//! The changes that passes ask for, and how a function keeps them.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

use super::patch::{Delay, Patch, Wish};
use super::{Function, InstId};
use crate::bytes::usizes;
use crate::error::{Error, Result};
use crate::lift::decode::{NOP, falls_through, is_call, is_direct_branch, moves_stack};
use crate::lift::mark;
use crate::model::Place;

/// No section of an object is aligned to more than a page.
const BOUNDARY_LIMIT: u32 = 1 << 12;

/// A change that a pass asks for.
///
/// New bytes have to be whole instructions that refer to no address and that fall through or trap. padfn keeps addresses
/// and metadata true. That the new instructions do the right thing, and leave the stack pointer alone, is up to the pass.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Edit {
    /// Puts instructions ahead of another. All that reached the other now reaches the first of them.
    Insert {
        /// The other instruction.
        before: InstId,
        /// The new instructions.
        bytes: Vec<u8>,
    },
    /// Puts instructions behind another, which neither calls nor goes on with the stack pointer changed. Jumps to the next instruction pass them by.
    Append {
        /// The other instruction.
        after: InstId,
        /// The new instructions.
        bytes: Vec<u8>,
    },
    /// Puts instructions in place of one that falls through, refers to no address and leaves the stack pointer alone.
    Replace {
        /// The old instruction.
        id: InstId,
        /// The new instructions.
        bytes: Vec<u8>,
    },
    /// Takes such an instruction out.
    Delete {
        /// The instruction.
        id: InstId,
    },
    /// Asks that an instruction start on a boundary. If layout cannot do it, it says so and makes the other edits.
    Align {
        /// The instruction.
        id: InstId,
        /// A power of two, up to 4096.
        boundary: u32,
    },
    /// Asks in the same way that some instructions neither cross a boundary nor end on one.
    AvoidBoundary {
        /// The first of them.
        first: InstId,
        /// The last, which follows in the same section.
        last: InstId,
        /// A power of two, up to 4096.
        boundary: u32,
    },
    /// Holds an instruction back with one-byte NOPs. Where they cannot stand ahead of it, as in a Win64 epilog or in a
    /// linked file, the ways that matter are led through NOPs elsewhere.
    Delay {
        /// The instruction.
        before: InstId,
        /// How many NOPs.
        nops: u32,
        /// The instructions that lead to it on the ways that matter. None, if it is the function's entry.
        from: Vec<InstId>,
        /// How many of the NOPs an added jump stands for.
        nops_per_jump: u32,
    },
}

impl Edit {
    fn id(&self) -> InstId {
        match self {
            Self::Insert { before: id, .. }
            | Self::Append { after: id, .. }
            | Self::Replace { id, .. }
            | Self::Delete { id }
            | Self::Align { id, .. }
            | Self::AvoidBoundary { first: id, .. }
            | Self::Delay { before: id, .. } => *id,
        }
    }

    /// All the instructions that it names.
    fn ids(&self) -> impl Iterator<Item = InstId> {
        let others = match self {
            Self::AvoidBoundary { last, .. } => std::slice::from_ref(last),
            Self::Delay { from, .. } => from,
            _ => &[],
        };
        [self.id()].into_iter().chain(others.iter().copied())
    }

    fn removes(&self) -> bool {
        matches!(self, Self::Replace { .. } | Self::Delete { .. })
    }
}

impl Function<'_> {
    /// Lays edits over the function. Their identifiers all refer to the function as it was before the call.
    pub fn apply(&mut self, mut edits: Vec<Edit>) -> Result<()> {
        if let Some(stranger) = self.find_stranger(edits.iter().flat_map(Edit::ids)) {
            return Err(Error::InvalidEdit(format!("{stranger:?} is no instruction of this function")));
        }
        // An identifier counts back from the end of its part, so it outlasts a change further ahead.
        edits.sort_by_key(|edit| (edit.id(), edit.removes()));
        if let Some(pair) = edits.windows(2).find(|pair| pair[0].removes() && pair[0].id() == pair[1].id()) {
            return Err(Error::InvalidEdit(format!("{:?} is taken out twice", pair[0].id())));
        }
        // It does not outlast code that is appended to its own instruction: this is the last one, as given and as it is now.
        let mut renamed = None;
        for edit in edits {
            let given = edit.id();
            let id = renamed.filter(|&(old, _)| old == given).map_or(given, |(_, new)| new);
            match edit {
                Edit::Insert { bytes, .. } => {
                    self.check_plain(&bytes)?;
                    self.insert(id, bytes).delay = None;
                }
                Edit::Append { bytes, .. } => renamed = Some((given, self.append(id, bytes)?)),
                Edit::Replace { bytes, .. } => {
                    self.check_plain(&bytes)?;
                    self.insert(id, bytes).delay = None;
                    self.delete(id)?;
                }
                Edit::Delete { .. } => self.delete(id)?,
                Edit::Align { boundary, .. } => self.wish(id.place, Wish::Align(boundary))?,
                Edit::AvoidBoundary { last, boundary, .. } => self.avoid(given, last, boundary)?,
                Edit::Delay { nops, from, nops_per_jump, .. } => self.delay(id, nops, &from, nops_per_jump)?,
            }
            self.cfg.take();
        }
        Ok(())
    }

    /// One of some identifiers that names no instruction in the function's own bytes, nor one that those lead to.
    fn find_stranger(&self, ids: impl Iterator<Item = InstId>) -> Option<InstId> {
        let mut outside = BTreeSet::new();
        for id in ids {
            let is_own = id.place.section == self.extent.entry.section
                && (self.range().contains(&id.place.offset) || self.own_range().contains(&id.place.offset));
            if !is_own {
                outside.insert(id);
            } else if !self.starts_instruction(id) {
                return Some(id);
            }
        }
        if !outside.is_empty() {
            self.strike_reached([self.entry()], &mut outside);
        }
        if !outside.is_empty() {
            self.strike_reached(self.own_instructions().iter().map(|inst| inst.id), &mut outside);
        }
        outside.first().copied()
    }

    fn starts_instruction(&self, id: InstId) -> bool {
        if id.ahead.0 == 0 {
            return self.instruction(id).is_some();
        }
        let added = self.patches.get(&id.place).map_or(&[][..], |patch| patch.part(id.part));
        let mut instructions = Decoder::new(self.bitness(), added, DecoderOptions::NONE).into_iter();
        instructions.any(|instruction| instruction.ip() + u64::from(id.ahead.0) == added.len() as u64)
    }

    /// Takes out of `sought` what control reaches from `roots`. The nearest come first, as edits seldom lie far away.
    fn strike_reached(&self, roots: impl IntoIterator<Item = InstId>, sought: &mut BTreeSet<InstId>) {
        let mut pending = VecDeque::from_iter(roots);
        let mut seen = BTreeSet::from_iter(pending.iter().copied());
        while let Some(id) = pending.pop_front().filter(|_| !sought.is_empty()) {
            let Some(inst) = self.instruction(id) else { continue };
            sought.remove(&id);
            let following = self.next(&inst).into_iter().chain(self.targets(&inst)).chain(self.landing_pad(&inst));
            pending.extend(following.filter(|&id| seen.insert(id)));
        }
    }

    fn check_plain(&self, bytes: &[u8]) -> Result<()> {
        let is_plain = |instruction: Instruction| {
            matches!(instruction.flow_control(), FlowControl::Next | FlowControl::Interrupt)
                && !instruction.is_ip_rel_memory_operand()
                && !is_direct_branch(&instruction)
        };
        if bytes.is_empty() || !Decoder::new(self.bitness(), bytes, DecoderOptions::NONE).iter().all(is_plain) {
            return Err(Error::InvalidEdit(format!("{bytes:02x?} are not whole instructions that can stand anywhere")));
        }
        Ok(())
    }

    fn insert(&mut self, before: InstId, bytes: Vec<u8>) -> &mut Patch {
        let patch = self.patches.entry(before.place).or_default();
        let part = patch.part_mut(before.part);
        let at = part.len().saturating_sub(before.ahead.0 as usize);
        part.splice(at..at, bytes);
        patch
    }

    fn length(&self, id: InstId) -> Result<usize> {
        let inst = self.instruction(id).ok_or_else(|| Error::InvalidEdit(format!("{id:?} has been deleted")))?;
        Ok(inst.instruction.len())
    }

    /// Tells the identifier that `after` has afterwards.
    fn append(&mut self, after: InstId, bytes: Vec<u8>) -> Result<InstId> {
        self.check_plain(&bytes)?;
        // A return address and a change of the unwind rule would both come to lie behind the new code.
        let must_be_last = |inst: &Instruction| is_call(inst) || falls_through(inst) && moves_stack(inst);
        if self.instruction(after).is_some_and(|inst| must_be_last(&inst.instruction)) {
            return Err(Error::InvalidEdit(
                "nothing can be appended to a call or to a change of the stack pointer: insert ahead of the next instruction".into(),
            ));
        }
        if after.ahead.0 == 0 {
            self.patches.entry(after.place).or_default().after.splice(..0, bytes);
            return Ok(after);
        }
        // What is appended to an added instruction stands ahead of the next, at the same distance from the part's end.
        let ahead = Reverse(after.ahead.0 - self.length(after)? as u32);
        let renamed = InstId { ahead: Reverse(after.ahead.0 + bytes.len() as u32), ..after };
        self.insert(InstId { ahead, ..after }, bytes).delay = None;
        Ok(renamed)
    }

    fn delete(&mut self, id: InstId) -> Result<()> {
        let length = self.length(id)?;
        let patch = self.patches.entry(id.place).or_default();
        if id.ahead.0 == 0 {
            patch.removed = length as u8;
            return Ok(());
        }
        let part = patch.part_mut(id.part);
        let at = part.len() - id.ahead.0 as usize;
        part.drain(at..at + length);
        if !patch.changes_code() && patch.wishes.is_empty() {
            self.patches.remove(&id.place);
        }
        Ok(())
    }

    fn wish(&mut self, place: Place, wish: Wish) -> Result<()> {
        if !wish.boundary().is_power_of_two() || wish.boundary() > BOUNDARY_LIMIT {
            return Err(Error::InvalidEdit(format!(
                "the boundary {} is no power of two up to {BOUNDARY_LIMIT}",
                wish.boundary()
            )));
        }
        self.patches.entry(place).or_default().wishes.push(wish);
        Ok(())
    }

    fn avoid(&mut self, first: InstId, last: InstId, boundary: u32) -> Result<()> {
        if last < first || last.place.section != first.place.section {
            return Err(Error::InvalidEdit(format!("{last:?} does not follow {first:?}")));
        }
        // Added code has no place of its own that fill could go ahead of.
        let Some(last) = self.instruction(last).filter(|_| last.ahead.0 == 0) else { return Ok(()) };
        let (start, end) = (first.place, last.id.place.offset + last.instruction.len() as u32);
        self.wish(self.program.fill_site(start).unwrap_or(start), Wish::Avoid { start: start.offset, end, boundary })
    }

    fn delay(&mut self, before: InstId, nops: u32, from: &[InstId], nops_per_jump: u32) -> Result<()> {
        if nops == 0 {
            return Err(Error::InvalidEdit("a delay needs a NOP at least".into()));
        }
        let mut bytes = vec![NOP; nops as usize];
        if let Some(bytes) = self.own_return(before, &bytes, from) {
            from.iter().for_each(|jump| self.patches.entry(jump.place).or_default().own_return.clone_from(&bytes));
            return Ok(());
        }
        // A patch that is made while the program runs overwrites the first instruction with a jump of two bytes.
        let is_wide = |id| self.instruction(id).is_some_and(|first| first.instruction.len() > 1);
        if before == self.entry() && is_wide(before) && self.program.is_hot_patchable() {
            bytes.insert(0, 0x66);
        }
        let is_first = self.patches.get(&before.place).is_none_or(|patch| patch.before.is_empty());
        let from = from.iter().map(|id| id.place).collect();
        self.insert(before, bytes).delay = is_first.then_some(Delay { from, nops_per_jump });
        Ok(())
    }

    /// The code for jumps that lead to a return ahead of which nothing may stand.
    fn own_return(&self, target: InstId, nops: &[u8], jumps: &[InstId]) -> Option<Vec<u8>> {
        let is_needed = !self.program.object.is_linked() && !self.may_insert_before(target);
        let ret = is_needed
            .then(|| self.instruction(target))?
            .filter(|ret| ret.instruction.flow_control() == FlowControl::Return)?;
        let leads_there =
            |&jump: &InstId| self.instruction(jump).is_some_and(|jump| jump.destination == Some(target.place));
        let range = target.place.offset..target.place.offset + ret.instruction.len() as u32;
        (!jumps.is_empty() && jumps.iter().all(leads_there))
            .then(|| [nops, &self.program.object.section(target.place.section).data[usizes(&range)]].concat())
    }

    /// Whether an instruction may be parted from the one ahead of it. Those of a Win64 epilog may not.
    pub fn may_insert_before(&self, id: InstId) -> bool {
        id != InstId::original(id.place) || !self.program.is_within_epilog(id.place)
    }

    /// Whether an instruction is known to be one, so that it can be edited. Bytes that nothing is seen to reach may be data.
    pub fn is_proved(&self, id: InstId) -> bool {
        self.program.analysis().text(id.place.section).has(id.place.offset, mark::START)
    }

    /// Whether [`Edit::Delete`] and [`Edit::Replace`] can take an instruction out.
    pub fn may_delete(&self, id: InstId) -> bool {
        id != InstId::original(id.place) || self.program.may_remove(id.place)
    }
}
