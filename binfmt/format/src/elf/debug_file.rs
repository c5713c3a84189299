//! Reads what ties an ELF file to its separate debug file, and single sections of that file.
//!
//! A debug file is large, mostly compressed, and holds no code. So it does not go through the neutral model, which would
//! unpack all of it.

use std::borrow::Cow;

use object::read::elf::{FileHeader, NoteIterator, SectionHeader};
use object::{LittleEndian, elf};

use super::{Header32, Header64, LE, compression};

/// The contents of the first section that has a wanted name, unpacked. `None` if there is none that can be read.
pub fn section_named(file: &[u8], is_wanted: impl Fn(&[u8]) -> bool + Copy) -> Option<Cow<'_, [u8]>> {
    section_of_class::<Header64>(file, is_wanted).or_else(|| section_of_class::<Header32>(file, is_wanted))
}

fn section_of_class<Elf: FileHeader<Endian = LittleEndian>>(
    file: &[u8],
    is_wanted: impl Fn(&[u8]) -> bool,
) -> Option<Cow<'_, [u8]>> {
    let table = Elf::parse(file).ok()?.sections(LE, file).ok()?;
    let mut named = table.iter().filter_map(|header| Some((header, table.section_name(LE, header).ok()?)));
    let (header, name) = named.find(|(_, name)| is_wanted(name))?;
    let stored = header.data(LE, file).ok()?;
    let mut budget = compression::FILE_LIMIT;
    match compression::detect::<Elf>(header, name, stored).ok()? {
        Some(packed) => packed.unpack(&mut budget).ok().map(Cow::Owned),
        None => Some(Cow::Borrowed(stored)),
    }
}

/// The GNU build ID, which a program and its debug file share.
pub fn build_id(file: &[u8]) -> Option<&[u8]> {
    build_id_of_class::<Header64>(file).or_else(|| build_id_of_class::<Header32>(file))
}

fn build_id_of_class<Elf: FileHeader<Endian = LittleEndian>>(file: &[u8]) -> Option<&[u8]> {
    let table = Elf::parse(file).ok()?.sections(LE, file).ok()?;
    table.iter().filter_map(|header| header.notes(LE, file).ok()?).find_map(|mut notes: NoteIterator<Elf>| {
        std::iter::from_fn(|| notes.next().ok()?)
            .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID)
            .map(|note| note.desc())
    })
}
