//! Finds the code that the output has and the input lacks.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl};
use padfn_lift::decode::is_nop;

use super::{Branch, Walk};
use crate::object::correspondence::meets_trap;
use crate::object::{Mismatch, require};

impl Walk<'_> {
    /// Behind a function: accepts the copies of its returns that its jumps now lead to, with NOPs ahead of them.
    pub(super) fn copied_returns(&mut self) -> Result<(), Mismatch> {
        let (old_end, new_end) = (i64::from(self.old.at), i64::from(self.new.at));
        let is_diverted = |branch: &mut Branch| (0..old_end).contains(&branch.old) && branch.new >= new_end;
        let mut diverted: Vec<_> = self.branches.extract_if(self.checked.., is_diverted).collect();
        diverted.sort_by_key(|branch| branch.new);
        let resume = self.old.at;
        for branch in diverted {
            self.old.at = branch.old as u32;
            let ret = self.old.decode();
            if ret.flow_control() != FlowControl::Return {
                self.branches.push(branch);
                continue;
            }
            let is_copy_at = |at: u32| self.new.section.data[at as usize..].starts_with(self.old.bytes(&ret));
            let is_shared = branch.new < self.new.at.into() && is_copy_at(self.new.at.saturating_sub(ret.len() as u32));
            if !is_shared {
                self.skip_filler(self.new.section.len());
                self.new.at += ret.len() as u32;
            }
            let copy = self.new.at - ret.len() as u32;
            let is_same = self.new.section.data.get(copy as usize..self.new.at as usize) == Some(self.old.bytes(&ret))
                && meets_trap(self.object.bitness, &self.new.section.data, branch.new as u32..copy) == Some(false)
                && branch.new <= copy.into();
            require(is_same && !self.is_live, || Mismatch::JumpTarget(self.object.show(branch.from)))?;
        }
        (self.old.at, self.checked) = (resume, self.branches.len());
        Ok(())
    }

    /// Finds a declared insertion, and tells where it starts. One of filler alone cannot be told from other filler,
    /// unless an instruction that is none `is_next`.
    pub(super) fn insertion(&mut self, bytes: &[u8], is_next: bool) -> Result<Option<u32>, Mismatch> {
        let inserted = Decoder::new(self.object.bitness, bytes, DecoderOptions::NONE).into_iter();
        let filler = inserted.take_while(|instruction| is_nop(instruction) || instruction.code() == Code::Int3);
        let lead = filler.map(|instruction| instruction.len()).sum::<usize>() as u32;
        if lead as usize == bytes.len() && !is_next {
            return Ok(None);
        }
        let earliest = self.new.at;
        self.skip_filler(self.new.section.len());
        let start = self
            .new
            .at
            .checked_sub(lead)
            .filter(|&start| start >= earliest && self.new.section.data[start as usize..].starts_with(bytes));
        let start = start.ok_or_else(|| Mismatch::MissingInsertion(self.place()))?;
        if lead as usize != bytes.len() {
            self.advance(0, bytes.len() as u32 - lead, false)?;
        }
        Ok(Some(start))
    }

    /// Finds what was declared to follow the last instruction, and makes it part of that.
    pub(super) fn appended(&mut self, bytes: &[u8]) -> Result<(), Mismatch> {
        if self.old.matched != self.old.at {
            let mut added = Decoder::new(self.object.bitness, bytes, DecoderOptions::NONE).into_iter();
            return if added.all(|added| is_nop(&added)) { Ok(()) } else { self.insertion(bytes, true).map(drop) };
        }
        require(self.new.section.data[self.new.at as usize..].starts_with(bytes), || {
            Mismatch::MissingAppendix(self.place())
        })?;
        self.new.at += bytes.len() as u32;
        self.new.matched = self.new.at;
        self.segments.last_mut().into_iter().for_each(|last| last.new.end = self.new.at);
        Ok(())
    }
}
