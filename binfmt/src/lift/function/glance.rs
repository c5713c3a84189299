//! Rules most functions out for a pass that looks only at the first few instructions, without decoding any.

use super::Function;
use crate::lift::decode::destination;
use crate::model::Place;
use crate::skim::{Kind, skim};

/// The paths double with each conditional jump.
const COUNT_LIMIT: u32 = 6;
/// `endbr32` and `endbr64`.
const LANDING_MARKS: [&[u8]; 2] = [&[0xf3, 0x0f, 0x1e, 0xfb], &[0xf3, 0x0f, 0x1e, 0xfa]];

impl Function<'_> {
    /// True only if no path from the entry returns, pops, or reads through the stack or frame pointer before it has passed
    /// `count` instructions. NOPs, landing marks and calls of the next instruction do not count. False says nothing.
    #[doc(hidden)]
    pub fn leaves_stack_unread_for(&self, count: u32) -> bool {
        let entry = self.extent.entry;
        let code = &self.program.object.section(entry.section).data[entry.offset as usize..];
        let mark = LANDING_MARKS.iter().find(|mark| code.starts_with(mark)).map_or(0, |mark| mark.len());
        !self.is_edited() && count <= COUNT_LIMIT && self.glance(entry.plus(mark as u64), count)
    }

    fn glance(&self, Place { section: id, offset: mut at }: Place, count: u32) -> bool {
        let (object, section) = (self.program.object, self.program.object.section(id));
        for left in (0..count).rev() {
            let Some(skimmed) = skim(&section.data, at, object.bitness).filter(|skimmed| !skimmed.may_read_stack())
            else {
                return false;
            };
            let end = id.at(at + skimmed.len);
            let target = || {
                let reloc = section.reloc_at(at + skimmed.relative_field().0);
                destination(object, end, reloc, i64::from(end.offset) + skimmed.distance())
            };
            let is_clear = |target: Place| self.within(target).is_none() || self.glance(target, left);
            match skimmed.kind() {
                Kind::Return => return false,
                Kind::Call if target() == Some(end) => return false,
                Kind::Branch if left > 0 && !target().is_none_or(is_clear) => return false,
                Kind::Jump => return left == 0 || target().is_none_or(is_clear),
                _ => at = end.offset,
            }
        }
        true
    }
}
