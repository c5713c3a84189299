//! ELF objects, programs and shared libraries.

mod annex;
mod compression;
mod eh_frame;
mod linked;
mod overwrite;
mod read;
mod relocs;
mod write;

use object::LittleEndian;

pub(crate) use overwrite::{annex_address, overwrite};
pub(crate) use read::read;
pub(crate) use write::write;

type Header32 = object::elf::FileHeader32<LittleEndian>;
type Header64 = object::elf::FileHeader64<LittleEndian>;
const LE: LittleEndian = LittleEndian;
