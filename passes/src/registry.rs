//! The built-in passes, by name.

use crate::align_branches::AlignBranches;
use crate::align_functions::AlignFunctions;
use crate::counters::Counters;
use crate::harden_sls::HardenSls;
use crate::hook_entry::HookEntry;
use crate::pad_short::PadShort;
use crate::pass::Pass;
use crate::redirect_calls::RedirectCalls;
use crate::return_thunk::ReturnThunk;
use crate::shuffle::Shuffle;
use crate::unpad::Unpad;

/// The names that [`pass_named`] knows.
pub const PASS_NAMES: &[&str] = &[
    PadShort::NAME,
    Unpad::NAME,
    AlignBranches::NAME,
    AlignFunctions::NAME,
    HardenSls::NAME,
    Counters::NAME,
    Shuffle::NAME,
    HookEntry::NAME,
    ReturnThunk::NAME,
    RedirectCalls::NAME,
];

/// The settings of the built-in passes.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct PassOptions {
    /// For `pad-short`, and for `unpad`, which undoes it.
    pub pad_short: PadShort,
    /// For `align-functions`.
    pub align_functions: AlignFunctions,
    /// For `shuffle`.
    pub shuffle: Shuffle,
    /// For `hook-entry`.
    pub hook_entry: HookEntry,
    /// For `redirect-calls`.
    pub redirect_calls: RedirectCalls,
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
        Shuffle::NAME => Some(Box::new(options.shuffle.clone())),
        HookEntry::NAME => Some(Box::new(options.hook_entry.clone())),
        ReturnThunk::NAME => Some(Box::new(ReturnThunk)),
        RedirectCalls::NAME => Some(Box::new(options.redirect_calls.clone())),
        _ => None,
    }
}
