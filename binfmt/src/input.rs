//! Tells what kind of file some bytes are, and hands them to the right container.

use std::fmt;

use crate::archive::Archive;
use crate::error::{Result, unsupported};
use crate::image::{Image, Overlay};
use crate::loaded::Loaded;
use crate::model::{Lto, Object};
use crate::{coff, elf, pe};

/// A file or an archive member, parsed.
pub enum Input<'a> {
    /// Machine code that padfn can rewrite.
    Object(Object<'a>),
    /// A static library.
    Archive(Archive<'a>),
    /// Something that holds no x86 machine code.
    Foreign(Foreign),
}

/// What a file with no x86 machine code is.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Foreign {
    /// LLVM bitcode, as from `clang -flto`.
    Bitcode,
    /// A slim LTO object, as from `gcc -flto`.
    SlimLto,
    /// An object from MSVC's `/GL`.
    MsvcLto,
    /// A member of an import library.
    Import,
    /// An object for another processor.
    OtherMachine(String),
    /// An archive within an archive.
    NestedArchive,
    /// No object file of any known kind.
    Unrecognised,
}

impl Foreign {
    /// Whether this is code that a link-time optimiser has yet to compile.
    pub fn is_lto(&self) -> bool {
        matches!(self, Self::Bitcode | Self::SlimLto | Self::MsvcLto)
    }
}

impl fmt::Display for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bitcode => f.write_str("LLVM bitcode (-flto), which has no machine code until it is linked"),
            Self::SlimLto => f.write_str("a GCC LTO object (-flto), which has no machine code until it is linked"),
            Self::MsvcLto => f.write_str("an MSVC LTO object (/GL), which has no machine code until it is linked"),
            Self::Import => f.write_str("an import record, which names a DLL's symbol and holds no code"),
            Self::OtherMachine(name) => write!(f, "built for another architecture ({name}), not x86-64 or i386"),
            Self::NestedArchive => f.write_str("an archive within an archive"),
            Self::Unrecognised => f.write_str("not an object file, an archive or a program"),
        }
    }
}

impl<'a> Input<'a> {
    /// Parses a file.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let input = match bytes {
            [0x7f, b'E', b'L', b'F', ..] => elf::read(bytes)?,
            [b'M', b'Z', ..] if pe::recognise(bytes) => pe::read(bytes)?,
            [b'B', b'C', 0xc0, 0xde, ..] | [0xde, 0xc0, 0x17, 0x0b, ..] => Self::Foreign(Foreign::Bitcode),
            _ if bytes.starts_with(&object::archive::MAGIC) => Self::Archive(Archive::read(bytes)?),
            _ if bytes.starts_with(&object::archive::THIN_MAGIC) => {
                return Err(unsupported!(
                    "a thin archive only names its members: run padfn on the files that `ar t` lists, \
                     or build the archive without `--thin` (the `T` modifier)"
                ));
            }
            _ if coff::recognise(bytes) => coff::read(bytes)?,
            _ => Self::Foreign(Foreign::Unrecognised),
        };
        Ok(match input {
            Self::Object(object) if object.lto == Lto::Slim => Self::Foreign(Foreign::SlimLto),
            other => other,
        })
    }
}

impl<'a> Object<'a> {
    /// Parses a file that has to be an object.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        match Input::read(bytes)? {
            Input::Object(object) => Ok(object),
            Input::Archive(_) => Err(unsupported!("an archive, where an object is needed")),
            Input::Foreign(foreign) => Err(unsupported!("{foreign}")),
        }
    }

    pub(crate) fn write(&self, image: &Image) -> Result<Vec<u8>> {
        if self.is_elf() { elf::write(self, image) } else { coff::write(self, image) }
    }

    pub(crate) fn overwrite(&self, loaded: &Loaded, overlay: &Overlay) -> Result<Vec<u8>> {
        if self.is_elf() { elf::overwrite(self, overlay) } else { pe::overwrite(self, loaded, overlay) }
    }

    /// Where a section that is added to a linked file would be loaded, if it can take one.
    pub(crate) fn annex_address(&self) -> Option<u64> {
        if self.is_elf() { elf::annex_address(self) } else { pe::annex_address(self) }
    }
}
