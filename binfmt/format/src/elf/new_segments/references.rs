//! What the dynamic entries and relocations of a linked file refer to.

use std::ops::Range;

use object::read::elf::{Crel, FileHeader, SectionHeader};
use object::{LittleEndian, elf};

use crate::bytes::read_uint;
use crate::elf::headers::Headers;
use crate::elf::{Header32, Header64, LE};
use crate::model::{Format, Object};

/// The dynamic entries by which the loader finds a table that holds nothing relative to its own address.
pub(super) const TABLE_TAGS: [elf::DynamicTag; 11] = [
    elf::DT_HASH,
    elf::DT_GNU_HASH,
    elf::DT_SYMTAB,
    elf::DT_STRTAB,
    elf::DT_VERSYM,
    elf::DT_VERDEF,
    elf::DT_VERNEED,
    elf::DT_RELA,
    elf::DT_REL,
    elf::DT_RELR,
    elf::DT_JMPREL,
];

/// Whether a dynamic entry, which is a word for the tag and one for the value, has this tag.
pub(super) fn has_tag(entry: &[u8], tag: elf::DynamicTag) -> bool {
    read_uint(&entry[..entry.len() / 2]) == tag.0 as u64
}

pub(super) fn dynamic_value(object: &Object, headers: &Headers, tag: elf::DynamicTag) -> Option<u64> {
    let index = headers.sections.iter().position(|section| section.sh_type == elf::SHT_DYNAMIC)?;
    let entry = object.sections[index].data.chunks_exact(2 * headers.word()).find(|entry| has_tag(entry, tag))?;
    Some(read_uint(&entry[headers.word()..]))
}

/// Whether the loader writes to one of some addresses.
pub fn is_relocated(object: &Object, addresses: Range<u64>) -> bool {
    any_relocation(object, &|slot, _| addresses.contains(&slot))
}

/// Whether a dynamic relocation or a global symbol names an address in one of some ranges.
pub(super) fn is_named(object: &Object, ranges: &[Range<u64>]) -> bool {
    let holds = |address: u64| ranges.iter().any(|range| range.contains(&address));
    let globals = object.symbols.iter().filter(|symbol| symbol.global);
    let places = globals.filter_map(|symbol| Some((object.section(symbol.section?), symbol.value)));
    // A section that is not loaded has the address zero.
    places
        .filter(|(section, _)| section.address > 0)
        .any(|(section, at)| holds(section.address.wrapping_add_signed(at)))
        || any_relocation(object, &|slot, target| holds(slot) || target.is_some_and(holds))
}

/// `test` gets the address of each relocated word, and where it leads if no symbol has a part in that. Relocations that cannot
/// be read may be anything.
fn any_relocation(object: &Object, test: &dyn Fn(u64, Option<u64>) -> bool) -> bool {
    let search = if object.format == Format::Elf32 { search::<Header32> } else { search::<Header64> };
    search(object, test).unwrap_or(true)
}

fn search<Elf: FileHeader<Endian = LittleEndian>>(
    object: &Object,
    test: &dyn Fn(u64, Option<u64>) -> bool,
) -> object::Result<bool> {
    let stored = |slot| object.bytes_at(slot).get(..object.pointer_size().into()).map(read_uint);
    let relative = if object.bitness == 64 { elf::R_X86_64_RELATIVE } else { elf::R_386_RELATIVE };
    let test_entry =
        |entry: Crel, addend: Option<u64>| test(entry.r_offset, addend.filter(|_| entry.r_type == relative));
    let headers = Elf::parse(object.bytes)?.section_headers(LE, object.bytes)?;
    for header in headers.iter().filter(|header| header.sh_flags(LE).contains(elf::SHF_ALLOC)) {
        let is_found = if let Some((entries, _)) = header.rela(LE, object.bytes)? {
            let mut entries = entries.iter().map(|entry| Crel::from_rela(entry, LE, false));
            entries.any(|entry| test_entry(entry, Some(entry.r_addend as u64)))
        } else if let Some((entries, _)) = header.rel(LE, object.bytes)? {
            entries.iter().map(|entry| Crel::from_rel(entry, LE)).any(|entry| test_entry(entry, stored(entry.r_offset)))
        } else {
            header.relr(LE, object.bytes)?.into_iter().flatten().map(Into::into).any(|slot| test(slot, stored(slot)))
        };
        if is_found {
            return Ok(true);
        }
    }
    Ok(false)
}
