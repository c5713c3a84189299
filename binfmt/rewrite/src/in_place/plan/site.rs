//! An edit together with its tail: the instructions from it to the return that ends its block.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use padfn_format::place::{Place, SectionId};
use padfn_ir::Patch;
use padfn_lift::decode::{INT3, is_direct_branch};
use padfn_lift::mark;

use super::Planner;
use crate::assembler::Code;
use crate::in_place::original::Original;

/// The most instructions in a tail.
const TAIL_LIMIT: usize = 80;

/// Nothing falls through out of a tail, so it can grow into a cave behind it, or be copied into a stub.
pub(super) struct Site<'s> {
    pub section: SectionId,
    /// Never empty. It ends in a return or an indirect jump, and perhaps in a trap that guards that.
    pub tail: Vec<Original<'s>>,
    /// The edit of the first instruction.
    pub patch: &'s Patch,
    /// That edit, and all the others of the tail.
    pub patches: &'s [(Place, &'s Patch)],
}

impl Site<'_> {
    pub fn start(&self) -> Place {
        self.section.at(self.tail[0].at)
    }

    pub fn address(&self) -> u64 {
        self.tail[0].instruction.ip()
    }

    pub fn end(&self) -> u32 {
        self.tail[self.tail.len() - 1].end()
    }

    /// `None` if the tail ends in an indirect jump.
    pub fn return_index(&self) -> Option<usize> {
        self.tail.iter().position(Original::is_return)
    }

    pub fn patch_of(&self, original: &Original) -> Option<&Patch> {
        self.patches.iter().find(|(place, _)| place.offset == original.at).map(|&(_, patch)| patch)
    }

    /// The whole tail, with its edits.
    pub fn edited(&self) -> Code {
        Code::default().bytes(&self.patch.before).then(&self.behind_delay(0..self.tail.len()))
    }

    /// Some instructions of the tail with their edits, less what is inserted ahead of the tail's first.
    pub fn behind_delay(&self, indices: Range<usize>) -> Code {
        self.tail[indices].iter().fold(Code::default(), |code, original| {
            let Some(patch) = self.patch_of(original) else { return code.then(&original.moved()) };
            let code = if original.at == self.tail[0].at { code } else { code.bytes(&patch.before) };
            if patch.removed > 0 { code } else { code.then(&original.moved()) }.bytes(&patch.after)
        })
    }

    /// The NOPs that the delay still needs on a path with so many added jumps.
    pub fn nops(&self, jumps: u32) -> u32 {
        let per_jump = self.patch.needed_on.as_ref().map_or(0, |delay| delay.bytes_per_jump);
        (self.patch.before.len() as u32).saturating_sub(jumps.saturating_mul(per_jump))
    }
}

impl<'p> Planner<'p> {
    /// `None` unless an instruction is proved to start at `place`.
    pub(super) fn decode(&self, place: Place) -> Option<Original<'p>> {
        let object = self.lifted.object;
        let bytes = &object.section(place.section).data[place.offset as usize..];
        let mut decoder = Decoder::with_ip(object.bitness, bytes, object.address(place), DecoderOptions::NONE);
        let instruction = self.text(place.section).has(place.offset, mark::START).then(|| decoder.decode())?;
        let fields = decoder.get_constant_offsets(&instruction);
        let field = if is_direct_branch(&instruction) {
            Some(fields.immediate_offset())
        } else {
            instruction.is_ip_rel_memory_operand().then(|| fields.displacement_offset())
        };
        Some(Original { at: place.offset, bytes: &bytes[..instruction.len()], instruction, field })
    }

    /// `None` if a branch or a call comes between the edit and a return. The caller fills in `patches`.
    pub(super) fn site<'s>(&self, place: Place, patch: &'s Patch) -> Option<Site<'s>>
    where
        'p: 's,
    {
        let mut tail = vec![self.decode(place)?];
        while let last = tail[tail.len() - 1]
            && !matches!(last.instruction.flow_control(), FlowControl::Return | FlowControl::IndirectBranch)
        {
            let goes_on = last.instruction.flow_control() == FlowControl::Next && tail.len() < TAIL_LIMIT;
            tail.push(self.decode(place.section.at(last.end())).filter(|_| goes_on)?);
        }
        let end = tail[tail.len() - 1].end();
        let is_guard = |trap: &Original| {
            trap.bytes == [INT3] && !self.text(place.section).has(end, mark::AFTER_STOP | mark::TARGET)
        };
        tail.extend(self.decode(place.section.at(end)).filter(is_guard));
        Some(Site { section: place.section, tail, patch, patches: &[] })
    }
}
