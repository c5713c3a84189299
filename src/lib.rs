//! padfn rewrites x86 machine code. This crate is its command line: `padfn-binfmt` reads and writes the files,
//! `padfn-passes` edits the functions, and `padfn-sim` models the processors.

mod audit;
#[doc(hidden)]
pub mod cli;
mod counters;
mod documents;
mod dwo;
mod error;
mod files;
mod html;
mod identity;
mod listing;
mod location;
mod mca;
mod opt_report;
mod record;
mod remarks;
mod rewrite;
mod summary;
mod survey;
mod terminal;
mod verify;
