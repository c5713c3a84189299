//! The changes that passes ask for, and how a function keeps them.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

use super::{Function, InstId, Part};
use crate::bytes::usizes;
use crate::error::{Error, Result};
use crate::lift::decode::is_direct_branch;
use crate::model::Place;

pub(crate) const NOP: u8 = 0x90;

/// A change that a pass asks for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Edit {
    /// Puts instructions ahead of another. All that reached the other now reaches the first of them.
    Insert {
        /// The other instruction.
        before: InstId,
        /// Whole instructions that refer to no address of code and fall through.
        bytes: Vec<u8>,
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
            Self::Insert { before, .. } | Self::Delay { before, .. } => *before,
        }
    }
}

/// All that is to change at one instruction of the input.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Patch {
    pub before: Vec<u8>,
    /// Set if `before` is there only to take time.
    pub delay: Option<Delay>,
    /// For a jump to a return: where it goes instead, NOPs and a copy of that return.
    pub own_return: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Delay {
    pub from: Vec<Place>,
    pub nops_per_jump: u32,
}

impl Patch {
    pub(super) fn part(&self, part: Part) -> &[u8] {
        match part {
            Part::Main => &self.before,
            Part::OwnReturn => &self.own_return,
        }
    }

    /// The patch that serves two functions which share an instruction. A longer insertion holds a shorter one.
    pub fn merged(&self, other: &Self) -> Option<Self> {
        let longer = |one: &Vec<u8>, other: &Vec<u8>| {
            let (short, long) = if one.len() < other.len() { (one, other) } else { (other, one) };
            (long.starts_with(short) || long.ends_with(short)).then(|| long.clone())
        };
        let delay = self.delay.clone().zip(other.delay.as_ref()).map(|(mut delay, other)| {
            let is_entered = delay.from.is_empty() || other.from.is_empty();
            delay.from.extend(&other.from);
            delay.from.retain(|_| !is_entered);
            delay
        });
        Some(Self {
            before: longer(&self.before, &other.before)?,
            delay,
            own_return: longer(&self.own_return, &other.own_return)?,
        })
    }
}

impl Function<'_> {
    /// Lays edits over the function. Their identifiers all refer to the function as it was before the call.
    pub fn apply(&mut self, mut edits: Vec<Edit>) -> Result<()> {
        if let Some(stranger) = edits.iter().map(Edit::id).find(|&id| !self.has_instruction(id)) {
            return Err(Error::InvalidEdit(format!("{stranger:?} is no instruction of this function")));
        }
        // An identifier counts back from the end of its part, so it outlasts an insertion further ahead.
        edits.sort_by_key(Edit::id);
        for edit in edits {
            match edit {
                Edit::Insert { before, bytes } => {
                    self.check_plain(&bytes)?;
                    self.insert(before, bytes).delay = None;
                }
                Edit::Delay { before, nops, from, nops_per_jump } => self.delay(before, nops, &from, nops_per_jump)?,
            }
            self.cfg.take();
        }
        Ok(())
    }

    fn has_instruction(&self, id: InstId) -> bool {
        let object = self.program.object;
        id.place.section.index() < object.sections.len()
            && object.is_code(id.place.section)
            && self.instruction(id).is_some()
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
        let part = match before.part {
            Part::Main => &mut patch.before,
            Part::OwnReturn => &mut patch.own_return,
        };
        let at = part.len() - before.ahead.0 as usize;
        part.splice(at..at, bytes);
        patch
    }

    fn delay(&mut self, before: InstId, nops: u32, from: &[InstId], nops_per_jump: u32) -> Result<()> {
        let mut bytes = vec![NOP; nops as usize];
        self.check_plain(&bytes)?;
        if let Some(bytes) = self.own_return(before, &bytes, from) {
            from.iter().for_each(|jump| self.patches.entry(jump.place).or_default().own_return.clone_from(&bytes));
            return Ok(());
        }
        // A patch that is made while the program runs overwrites the first instruction with a jump of two bytes.
        let is_wide = |id| self.instruction(id).is_some_and(|first| first.instruction.len() > 1);
        if before == self.entry() && is_wide(before) && self.program.is_hot_patchable() {
            bytes.insert(0, 0x66);
        }
        let is_first = !self.patches.contains_key(&before.place);
        let from = from.iter().map(|id| id.place).collect();
        self.insert(before, bytes).delay = is_first.then_some(Delay { from, nops_per_jump });
        Ok(())
    }

    /// The code for jumps that lead to a return ahead of which nothing may stand.
    fn own_return(&self, target: InstId, nops: &[u8], jumps: &[InstId]) -> Option<Vec<u8>> {
        let ret = self.instruction(target).filter(|ret| ret.instruction.flow_control() == FlowControl::Return)?;
        let leads_there =
            |&jump: &InstId| self.instruction(jump).is_some_and(|jump| jump.destination == Some(target.place));
        let is_needed = !self.may_insert_before(target) && !self.program.object.is_linked();
        let range = target.place.offset..target.place.offset + ret.instruction.len() as u32;
        (is_needed && !jumps.is_empty() && jumps.iter().all(leads_there))
            .then(|| [nops, &self.program.object.section(target.place.section).data[usizes(&range)]].concat())
    }

    /// Whether an instruction may be parted from the one ahead of it. Those of a Win64 epilog may not.
    pub fn may_insert_before(&self, id: InstId) -> bool {
        id != InstId::original(id.place) || !self.program.is_within_epilog(id.place)
    }
}
