//! Tells what kind of file some bytes are, and hands them to the right container.

use crate::additions::Additions;
use crate::archive::Archive;
use crate::error::{Result, unsupported};
use crate::foreign::Foreign;
use crate::image::{CannotExtend, Image, NewSection, Overlay, Placement};
use crate::loaded::Loaded;
use crate::model::{Lto, Object};
use crate::{coff, elf, obstacle, pe};

/// A file or an archive member, parsed.
pub enum Input<'a> {
    /// Machine code that padfn can rewrite.
    Object(Object<'a>),
    /// A static library.
    Archive(Archive<'a>),
    /// Something that holds no x86 machine code.
    Foreign(Foreign),
}

impl<'a> Input<'a> {
    /// Parses a file.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let input = match bytes {
            [0x7f, b'E', b'L', b'F', ..] => elf::read(bytes)?.map_or_else(Self::Foreign, Self::Object),
            [b'M', b'Z', ..] if pe::recognise(bytes) => pe::read(bytes)?.map_or_else(Self::Foreign, Self::Object),
            [b'B', b'C', 0xc0, 0xde, ..] | [0xde, 0xc0, 0x17, 0x0b, ..] => Self::Foreign(Foreign::Bitcode),
            _ if bytes.starts_with(&object::archive::MAGIC) => Self::Archive(Archive::read(bytes)?),
            _ if bytes.starts_with(&object::archive::THIN_MAGIC) => {
                return Err(unsupported!(
                    "a thin archive only names its members: run padfn on the files that `ar t` lists, \
                     or build the archive without `--thin` (the `T` modifier)"
                ));
            }
            _ if coff::recognise(bytes) => coff::read(bytes)?.map_or_else(Self::Foreign, Self::Object),
            _ => Self::Foreign(Foreign::Unrecognised),
        };
        Ok(match input {
            Self::Object(object) if object.lto == Lto::Slim => Self::Foreign(Foreign::SlimLto),
            Self::Object(mut object) if !object.is_linked() => {
                object.obstacle = obstacle::find(&object, &[]);
                object.obstacle.into_iter().for_each(|reason| object.pin_all_code(reason));
                Self::Object(object)
            }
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

    #[doc(hidden)]
    pub fn write(&self, image: &Image) -> Result<Vec<u8>> {
        if self.is_elf() { elf::write(self, image) } else { coff::write(self, image) }
    }

    /// The object with more sections, symbols and relocations.
    #[doc(hidden)]
    pub fn extend(&self, additions: &Additions) -> Result<Vec<u8>> {
        if self.is_elf() { elf::extend(self, additions) } else { coff::extend(self, additions) }
    }

    #[doc(hidden)]
    pub fn overwrite(&self, loaded: &Loaded, overlay: &Overlay) -> Result<Vec<u8>> {
        if self.is_elf() { elf::overwrite(self, overlay) } else { pe::overwrite(self, loaded, overlay) }
    }

    /// Where sections that are added to a linked file would be loaded.
    #[doc(hidden)]
    pub fn place_new(&self, sections: &[NewSection]) -> Result<Placement, CannotExtend> {
        if self.is_elf() { elf::place(self, sections) } else { pe::place(self, sections) }
    }
}
