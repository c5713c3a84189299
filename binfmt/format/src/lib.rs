//! x86 object files, archives and linked files: ELF, COFF and PE, read into one neutral model and written again.
//!
//! [`input::Input::read`] parses a file into a [`model::Object`]. An object is written from an [`image::Image`] of what has
//! changed, and a linked file from an [`image::Overlay`]. Nothing here knows what an instruction or an unwind table means.
//!
//! | Module | Holds |
//! |---|---|
//! | [`model`], [`loaded`], [`place`] | Sections, symbols and relocations; what a loader knows of a linked file; positions |
//! | [`elf`], `coff`, `pe`, [`archive`] | A reader and a writer for each container |
//! | [`move_map`] | The map between moved code and its original |
//! | [`obstacle`], [`foreign`] | The files that any edit would break, and those with no x86 code |

pub mod additions;
mod addresses;
pub mod archive;
pub mod bytes;
mod coff;
pub mod elf;
pub mod error;
pub mod foreign;
pub mod image;
pub mod input;
pub mod loaded;
pub mod model;
pub mod move_map;
pub mod obstacle;
mod pe;
pub mod place;
mod reason;
pub mod sorted;

pub use error::{Error, Result};
pub use reason::Reason;
