//! x86 object files and archives: reading them, lifting their code to functions, and writing them again with edits, with
//! every branch, relocation, symbol, unwind row and debug range kept true.
//!
//! [`Input::read`] parses a file, [`Program::lift`] finds an object's functions, [`Function::apply`] edits one, and
//! [`Program::rewrite`] makes the new file. What cannot be proved safe is left alone, with a [`Reason`].

#![warn(missing_docs)]
// DWARF spells its constants in mixed case, and gimli follows it.
#![allow(non_upper_case_globals)]

mod archive;
mod bytes;
mod coff;
mod dwo;
mod elf;
mod error;
mod image;
mod input;
mod layout;
mod lift;
mod loaded;
mod map;
mod metadata;
mod model;
mod obstacle;
mod patch;
mod pe;
mod reason;
mod retarget;
mod rewrite;
mod skim;
mod sorted;
pub mod source;
mod verify;

pub use archive::{Archive, Member};
pub use dwo::{Dwo, Skeleton};
pub use error::{Error, Result};
pub use input::{Foreign, Input};
pub use lift::{Block, BlockId, Cfg, Dominators, Edit, Encoded, Function, Inst, InstId, Live, Liveness, Loop, Program};
pub use lift::{References, Storage, Unanalysed};
pub use model::{Object, Place, SectionId};
pub use reason::Reason;
pub use rewrite::Rewritten;
pub use verify::{Difference, verify};
