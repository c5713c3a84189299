//! A bound on reading the same tables over and over.
//!
//! Entries may share a list, or point into the middle of one. Real files do that rarely, but it can make the work grow with
//! the square of a file's size.

use padfn_format::error::{Result, unsupported};
use padfn_format::model::Object;

/// How often the sections may be read, on average, and the bytes that a small file may read beyond that.
const TIMES: u64 = 4;
const SPARE: u64 = 1 << 20;

/// The bytes that the tables of one function may take for each byte of its code, and beyond that.
const PER_CODE_BYTE: u64 = 16;
const SPARE_PER_FUNCTION: u64 = 1 << 12;

/// The bytes that may still be read.
#[derive(Clone, Copy)]
pub struct Budget(u64);

impl Budget {
    pub(super) fn new(object: &Object) -> Self {
        Self(TIMES * object.sections.iter().map(|section| u64::from(section.len())).sum::<u64>() + SPARE)
    }

    /// For the tables of one function, where functions are looked at one by one.
    pub(super) fn for_function(size: u32) -> Self {
        Self(PER_CODE_BYTE * u64::from(size) + SPARE_PER_FUNCTION)
    }

    pub(super) fn spend(&mut self, bytes: u32) -> Result<()> {
        let left = self.0.checked_sub(bytes.into());
        self.0 = left.ok_or_else(|| unsupported!("its entries share their tables past the limit"))?;
        Ok(())
    }
}
