//! Adds sections to a linked ELF file, in up to three new segments: for code, for read-only data and for writable data.
//!
//! The output is laid out as a linker would do it, because `strip`, `patchelf` and `dwz` each rely on some part of that:
//!
//! - The program headers follow the file header. `header_room` finds the space for more of them.
//! - In the file, what is loaded comes ahead of what is not.
//! - The section headers are in the order of their addresses, and no two that padfn writes have the same name.
//!
//! The new segments lie above all old ones, each on pages of its own. No old page changes its rights, so RELRO holds, and no
//! new one can be both written and run.

mod header_room;
mod layout;
mod references;
mod unloaded;
mod write;

pub use layout::place;
pub use references::is_relocated;
pub(super) use write::add;

const PAGE: u64 = 0x1000;
/// No reader maps the sections that are not loaded, so they need no more than this alignment in the file.
const UNLOADED_ALIGN: u64 = 64;
