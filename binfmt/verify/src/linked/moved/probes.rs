//! Checks that the notes of static probes follow their code: rule 9.
//!
//! A probe is a NOP that a tracer overwrites. Its note in `.note.stapsdt` starts with the NOP's address.

use object::elf;
use padfn_format::model::{Object, Section};

use super::{Mismatch, Moved};
use crate::linked::container::{PROBE_NOTES, notes};

const OWNER: &[u8] = b"stapsdt";
const NT_STAPSDT: elf::NoteType = elf::NoteType(3);

pub(super) fn check(moved: &Moved) -> Result<(), Mismatch> {
    let wanted = sections(moved.old).map(|section| followed(moved, section));
    Mismatch::Probes.unless(wanted.eq(sections(moved.new).map(|section| &*section.data)))
}

fn sections<'o>(object: &'o Object) -> impl Iterator<Item = &'o Section<'o>> {
    object.sections.iter().filter(|section| section.name == PROBE_NOTES)
}

/// The section's bytes, once each probe that has a copy names that.
fn followed(moved: &Moved, section: &Section) -> Vec<u8> {
    let mut bytes = section.data.to_vec();
    for contents in notes::find(section, OWNER, NT_STAPSDT) {
        if let Some(address) = bytes[contents].first_chunk_mut()
            && let Some(copy) = moved.copies.copy_of(moved.lifted, u64::from_le_bytes(*address))
        {
            *address = copy.own.to_le_bytes();
        }
    }
    bytes
}
