//! How a linked file names the separate file that holds its line tables, and how that file is checked and read.

use std::borrow::Cow;

use object::read::{Object as _, ObjectSection as _};
use padfn_format::bytes::Cursor;
use padfn_format::elf::debug_file::{build_id, section_named};
use padfn_format::model::{Dwarf, Object, Role};

use crate::{line_starts, pdb};

/// A linked file's reference to a separate debug file.
#[doc(hidden)]
#[derive(Debug)]
pub enum DebugLink<'o> {
    /// The debug file has this GNU build ID too.
    BuildId(&'o [u8]),
    /// `.gnu_debuglink`: the debug file's name, and the CRC-32 of its bytes.
    Named { name: &'o [u8], crc: u32 },
    /// The path at which the linker wrote a PDB.
    Pdb(String),
}

impl<'o> DebugLink<'o> {
    /// The references that a debugger would follow, in the order in which it tries them. It looks for no DWARF elsewhere if
    /// the file has its own.
    pub fn all(object: &'o Object) -> Vec<Self> {
        if !object.is_linked() {
            return Vec::new();
        }
        if let Some(reference) = pdb::reference(object) {
            return vec![Self::Pdb(reference.path)];
        }
        if line_starts::embedded_table(object).is_some() {
            return Vec::new();
        }
        build_id(object.bytes).map(Self::BuildId).into_iter().chain(Self::named(object)).collect()
    }

    fn named(object: &'o Object) -> Option<Self> {
        let section = object.sections.iter().find(|section| section.name == b".gnu_debuglink")?;
        let mut fields = Cursor::new(&section.data, 0).ok()?;
        let name = fields.string().ok()?;
        let crc = Cursor::new(&section.data, fields.offset().next_multiple_of(4)).ok()?.uint(4).ok()?;
        Some(Self::Named { name, crc: crc as u32 })
    }

    /// The addresses at which lines start. `None` if `file` is not the one that is meant, or if its lines cannot be read.
    pub fn line_addresses(&self, object: &Object, file: &[u8]) -> Option<Vec<u64>> {
        let is_meant = match *self {
            Self::BuildId(id) => build_id(file) == Some(id),
            Self::Named { crc, .. } => crc32fast::hash(file) == crc,
            Self::Pdb(_) => return pdb::line_addresses(object, file),
        };
        let (table, mut addresses) = (is_meant.then(|| line_table(file))??, Vec::new());
        line_starts::each_row(&table, object.pointer_size(), |address| addresses.push(address)).ok()?;
        (!addresses.is_empty()).then_some(addresses)
    }
}

/// The `.debug_line` of a debug file, which has the format of its program: ELF, or with MinGW PE.
fn line_table(file: &[u8]) -> Option<Cow<'_, [u8]>> {
    if file.starts_with(b"MZ") {
        return object::File::parse(file).ok()?.section_by_name(".debug_line")?.data().ok().map(Cow::Borrowed);
    }
    section_named(file, |name| Role::of_metadata(name) == Some(Role::Dwarf(Dwarf::Line)))
}
