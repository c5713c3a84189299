//! The one assembler, through which every back end writes its code.
//!
//! It takes bytes, the references in them, and the places where sizes may change: fill, short jumps, and a pass's edits. It
//! settles those sizes, and yields the new bytes and a [`map`] from old offsets to new. An object's section goes in as it is.
//! New code, for a stub or for a moved function, is first put together as a `Code`.

mod code;
mod emit;
mod filler;
pub mod map;
mod opcodes;
mod relax;

pub(crate) use code::{Code, Condition, Jump, LocalJump, Operand, OutOfReach};
pub(crate) use emit::emit;
pub(crate) use filler::{Filler, dead_filler};
pub(crate) use relax::{Assembly, Item, What};
