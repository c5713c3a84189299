//! Metadata for code that has moved, made from the old code's and the [`MoveMap`](padfn_format::move_map::MoveMap).

pub mod dwarf;
pub mod unwind;
