//! ELF objects, programs and shared libraries.

mod compression;
pub mod debug_file;
mod extend;
mod headers;
pub mod imports;
mod linked;
pub mod moved;
mod new_segments;
mod overwrite;
mod read;
mod relocs;
mod write;

use object::LittleEndian;

pub use extend::extend;
pub use new_segments::{is_relocated, place};
pub use overwrite::overwrite;
pub use read::read;
pub use write::write;

type Header32 = object::elf::FileHeader32<LittleEndian>;
type Header64 = object::elf::FileHeader64<LittleEndian>;
const LE: LittleEndian = LittleEndian;

/// The sections of the symbols that are not loaded, and of their names.
const SYMBOLS: &[u8] = b".symtab";
const STRINGS: &[u8] = b".strtab";
