//! The built-in passes, by name.

use crate::align_branches::AlignBranches;
use crate::align_functions::AlignFunctions;
use crate::counters::Counters;
use crate::harden_sls::HardenSls;
use crate::pad_short::PadShort;
use crate::pass::Pass;
use crate::unpad::Unpad;

/// The names that [`pass_named`] knows.
pub const PASS_NAMES: &[&str] =
    &[PadShort::NAME, Unpad::NAME, AlignBranches::NAME, AlignFunctions::NAME, HardenSls::NAME, Counters::NAME];

/// The settings of the built-in passes.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct PassOptions {
    /// For `pad-short`, and for `unpad`, which undoes it.
    pub pad_short: PadShort,
    /// For `align-functions`.
    pub align_functions: AlignFunctions,
}

/// A built-in pass.
pub fn pass_named(name: &str, options: &PassOptions) -> Option<Box<dyn Pass>> {
    match name {
        PadShort::NAME => Some(Box::new(options.pad_short.clone())),
        Unpad::NAME => Some(Box::new(Unpad(options.pad_short.clone()))),
        AlignBranches::NAME => Some(Box::new(AlignBranches)),
        AlignFunctions::NAME => Some(Box::new(options.align_functions.clone())),
        HardenSls::NAME => Some(Box::new(HardenSls)),
        Counters::NAME => Some(Box::new(Counters)),
        _ => None,
    }
}
