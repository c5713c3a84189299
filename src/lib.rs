//! Rewrites x86 machine code.

#[doc(hidden)]
pub mod cli;
