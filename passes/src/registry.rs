//! The built-in passes, by name.

use crate::counters::Counters;
use crate::pad_short::PadShort;
use crate::pass::Pass;

/// The names that [`pass_named`] knows.
pub const PASS_NAMES: &[&str] = &[PadShort::NAME, Counters::NAME];

/// The settings of the built-in passes.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct PassOptions {
    /// For `pad-short`.
    pub pad_short: PadShort,
}

/// A built-in pass.
pub fn pass_named(name: &str, options: &PassOptions) -> Option<Box<dyn Pass>> {
    match name {
        PadShort::NAME => Some(Box::new(options.pad_short.clone())),
        Counters::NAME => Some(Box::new(Counters)),
        _ => None,
    }
}
