//! Checks the code of a linked file that is patched where it stands.
//!
//! The two files are compared byte for byte. Where code differs, both are run side by side from every place at which control can
//! come in. [`flow`] says what that proves, and by which rules.

mod cfi_rows;
mod changes;
mod edits;
mod flow;
mod mismatch;

use std::ops::Range;

use foldhash::HashMap;
use padfn_format::model::Object;
use padfn_format::place::Place;
use padfn_format::sorted::Sorted;
use padfn_ir::Patches;
use padfn_metadata::Frame;
use padfn_symbolize::LineStarts;

pub(super) use flow::compare;
pub(crate) use mismatch::Mismatch;

/// The old end of each run of code that has grown, and its new one.
pub(super) type Growth = HashMap<Place, u32>;

/// What a rewrite set out to do, and what it had to keep.
#[derive(Clone, Copy)]
pub(crate) struct Declared<'d> {
    pub patches: &'d Patches<'d>,
    pub lines: &'d LineStarts,
}

/// The output, with its sections in the input's order and any jumps into moved code undone.
pub(crate) struct Output<'o> {
    pub object: &'o Object<'o>,
    pub frames: &'o Sorted<Frame>,
    /// The addresses that planted jumps take, sorted.
    pub planted: &'o [Range<u64>],
}
