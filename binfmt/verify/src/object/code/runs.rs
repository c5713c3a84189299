//! Compares whole runs of instructions that have not changed, without a decoder.

use padfn_lift::skim::{Kind, Skimmed, skim};

use super::{Branch, Walk};
use crate::object::Mismatch;

/// The first offset from `start` on at which two runs of bytes differ. It looks no further than `limit` or a short way, so
/// that asking again and again costs little.
fn common_length(old: &[u8], new: &[u8], start: u32, limit: u32) -> u32 {
    const REACH: u32 = 256;
    let range = start as usize..(limit.min(start + REACH) as usize).min(new.len());
    let (old, new) = (old.get(range.clone()).unwrap_or_default(), new.get(range).unwrap_or_default());
    let words =
        8 * old.as_chunks::<8>().0.iter().zip(new.as_chunks::<8>().0).take_while(|(old, new)| old == new).count();
    start + (words + old[words..].iter().zip(&new[words..]).take_while(|(old, new)| old == new).count()) as u32
}

impl Walk<'_> {
    /// Passes the instructions that end by `limit`, for as long as they can be skimmed and have the same bytes in both
    /// files. Only the distances of branches may differ.
    pub(super) fn same_run<const BITNESS: u32>(&mut self, limit: u32) -> Result<(), Mismatch> {
        let old = &self.old.section.data[self.old.at as usize..];
        let new = self.new.section.data.get(self.new.at as usize..).unwrap_or_default();
        let limit = limit.saturating_sub(self.old.at);
        // From `length` to `same`, the files are known to be the same.
        let (mut length, mut same, mut last) = (0, 0, Kind::Plain);
        while let Some(before) = skim(old, length, BITNESS)
            && let end = length + before.len
            && end <= limit
        {
            if same < end {
                same = common_length(old, new, length, limit);
            }
            let (field, size) = before.relative_field();
            if matches!(before.kind(), Kind::Plain | Kind::Return) || self.is_relocated(self.old.at + length + field) {
                if same < end {
                    break;
                }
            } else {
                let is_alike = same >= end || same >= length + field && field + size == before.len;
                let Some(bytes) = new.get(length as usize..).and_then(<[u8]>::first_chunk).filter(|_| is_alike) else {
                    break;
                };
                let target =
                    |start: u32, skimmed: Skimmed| i64::from((i64::from(start + end) + skimmed.distance()) as i32);
                let (from, after) = (self.id.at(self.old.at + length), before.with_bytes(bytes));
                self.branches.push(Branch { from, old: target(self.old.at, before), new: target(self.new.at, after) });
            }
            (length, last) = (end, before.kind());
        }
        if length > 0 {
            self.advance(length, length, false)?;
            self.is_live = matches!(last, Kind::Plain | Kind::Relative | Kind::Branch);
        }
        Ok(())
    }
}
