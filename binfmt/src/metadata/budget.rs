//! A bound on reading the same tables over and over.
//!
//! Entries may share a list, or point into the middle of one. Real files do that rarely, but it can make the work grow with
//! the square of a file's size.

use crate::error::{Result, unsupported};
use crate::model::Object;

/// How often the sections may be read, on average, and the bytes that a small file may read beyond that.
const TIMES: u64 = 4;
const SPARE: u64 = 1 << 20;

/// The bytes that may still be read.
#[derive(Clone, Copy)]
pub(crate) struct Budget(u64);

impl Budget {
    pub(super) fn new(object: &Object) -> Self {
        Self(TIMES * object.sections.iter().map(|section| u64::from(section.len())).sum::<u64>() + SPARE)
    }

    pub(super) fn spend(&mut self, bytes: u32) -> Result<()> {
        let left = self.0.checked_sub(bytes.into());
        self.0 = left.ok_or_else(|| unsupported!("its entries share their tables past the limit"))?;
        Ok(())
    }
}
