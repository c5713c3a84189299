//! Finds the notes of a 64-bit ELF file that change when code moves.

use std::ops::Range;

use object::read::elf::NoteIterator;
use object::{LittleEndian as LE, elf};
use padfn_format::model::Section;

use super::section_type;

/// The offsets of the contents of each note of one owner and type. What follows a damaged note is not read.
pub(crate) fn find(section: &Section, owner: &[u8], kind: elf::NoteType) -> Vec<Range<usize>> {
    let bytes = if section_type(section) == elf::SHT_NOTE { &*section.data } else { &[] };
    let Ok(notes) = NoteIterator::<elf::FileHeader64<LE>>::new(LE, section.align.into(), bytes) else {
        return Vec::new();
    };
    let wanted = notes.map_while(Result::ok).filter(|note| note.name() == owner && note.n_type(LE) == kind);
    let offsets = |contents: &[u8]| {
        let start = contents.as_ptr().addr() - bytes.as_ptr().addr();
        start..start + contents.len()
    };
    wanted.map(|note| note.desc()).filter(|contents| !contents.is_empty()).map(offsets).collect()
}

fn build_ids(section: &Section) -> Vec<Range<usize>> {
    find(section, elf::ELF_NOTE_GNU, elf::NT_GNU_BUILD_ID)
}

pub(super) fn has_build_id(section: &Section) -> bool {
    !build_ids(section).is_empty()
}

pub(super) fn is_same_but_for_build_id(before: &Section, after: &[u8]) -> bool {
    let mut wanted = before.data.to_vec();
    wanted.len() == after.len() && {
        build_ids(before).into_iter().for_each(|id| wanted[id.clone()].copy_from_slice(&after[id]));
        wanted == after
    }
}
