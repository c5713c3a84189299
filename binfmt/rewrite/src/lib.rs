//! Makes the edits that passes ask for. There is a back end for each way to find room:
//!
//! | Back end | For | How |
//! |---|---|---|
//! | [`layout`] and `retarget` | Relocatable objects | The code is placed anew, and all that refers to it follows through the [`assembler`]'s map. |
//! | [`in_place`] | Linked files | Nothing moves. An edit grows into a code cave, or takes a detour through a stub. |
//! | [`moving`] | Linked x86-64 ELF | A function is copied to a new segment, and its old entry jumps there. |
//!
//! [`linked`] chooses between the last two for each function. [`extension`] adds segments to a linked file, and
//! [`snippets`] adds what new code refers to.

pub mod assembler;
pub mod extension;
pub mod in_place;
pub mod layout;
pub mod linked;
pub mod moving;
mod retarget;
pub mod snippets;
