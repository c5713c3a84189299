//! Compares all that is not code in two linked files: headers, sections, symbols, unwind tables and debug information.

mod contents;
mod elf;
mod mismatch;
pub(super) mod notes;
mod pairing;
mod pe;
mod symbols;
mod unwind_tables;

use object::read::elf::FileHeader;
use object::{LittleEndian as LE, elf as format};
use padfn_format::model::{Object, Section};

pub(super) use contents::{same_contents, same_debug_information};
pub(crate) use mismatch::Mismatch;
pub(super) use pairing::Pairing;
pub(super) use symbols::{same_symbols, same_symbols_or_moved};
pub(super) use unwind_tables::same_unwind_tables;

const BUILD_ID_NOTE: &[u8] = b".note.gnu.build-id";
pub(super) const PROBE_NOTES: &[u8] = b".note.stapsdt";

/// `new` is the output as it is stored.
pub(super) fn same_headers(old: &Object, new: &Object, pairing: &Pairing) -> Result<(), Mismatch> {
    if old.is_elf() { elf::compare(old, new, pairing) } else { pe::compare(old, new) }
}

fn require(holds: bool, mismatch: impl FnOnce() -> Mismatch) -> Result<(), Mismatch> {
    if holds { Ok(()) } else { Err(mismatch()) }
}

/// Of an ELF section. The model keeps the type in the high half of the attributes, and the flags in the low one.
fn section_type(section: &Section) -> format::SectionType {
    format::SectionType((section.attributes >> u32::BITS) as u32)
}

fn is_loaded(section: &Section) -> bool {
    section.attributes & format::SHF_ALLOC.0 != 0
}

/// Of an ELF section.
pub(super) fn is_writable(section: &Section) -> bool {
    section.attributes & format::SHF_WRITE.0 != 0
}

/// Whether a 64-bit ELF file may be loaded at any address.
pub(super) fn is_position_independent(object: &Object) -> bool {
    !format::FileHeader64::<LE>::parse(object.bytes).is_ok_and(|header| header.e_type(LE) == format::ET_EXEC)
}
