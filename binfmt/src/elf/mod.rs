//! ELF relocatable objects.

mod compression;
mod read;
mod relocs;
mod write;

use object::LittleEndian;

pub(crate) use read::read;
pub(crate) use write::write;

type Header32 = object::elf::FileHeader32<LittleEndian>;
type Header64 = object::elf::FileHeader64<LittleEndian>;
const LE: LittleEndian = LittleEndian;
