//! padfn rewrites x86 machine code. This crate is its command line: `padfn-binfmt` reads and writes the files,
//! `padfn-passes` edits the functions, and `padfn-sim` models the processors.

#[doc(hidden)]
pub mod cli;
mod dwo;
mod error;
mod files;
mod mca;
mod rewrite;
mod summary;
mod terminal;
mod verify;
