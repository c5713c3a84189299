//! The notes that change when code moves: those of static probes, and the build ID.

use object::elf;
use object::read::elf::NoteIterator;
use rayon::prelude::*;
use twox_hash::XxHash3_128;

use crate::bytes::read_uint;
use crate::elf::headers::Headers;
use crate::elf::{Header64, LE};
use crate::image::Overlay;
use crate::model::Object;
use crate::move_map::{MoveMap, Part, RunKind};
use crate::place::Place;

const PROBE_OWNER: &[u8] = b"stapsdt";
const NT_STAPSDT: elf::NoteType = elf::NoteType(3);

/// The contents of each note of one owner and type, and where they lie. What follows a damaged note is not read.
fn notes<'a>(
    object: &'a Object,
    headers: &'a Headers,
    owner: &'a [u8],
    kind: elf::NoteType,
) -> impl Iterator<Item = (Place, &'a [u8])> {
    let sections = object.all_sections().zip(&headers.sections).filter(|(_, header)| header.sh_type == elf::SHT_NOTE);
    sections.flat_map(move |((id, section), header)| {
        let notes = NoteIterator::<Header64>::new(LE, header.sh_addralign, &section.data).into_iter().flatten();
        let wanted = notes.map_while(Result::ok).filter(move |note| note.name() == owner && note.n_type(LE) == kind);
        let filled = wanted.map(|note| note.desc()).filter(|contents| !contents.is_empty());
        filled.map(move |contents| (id.at((contents.as_ptr().addr() - section.data.as_ptr().addr()) as u32), contents))
    })
}

/// A probe is a NOP that a tracer overwrites, and its note starts with the NOP's address. The arguments that the note names
/// are where they were at the NOP itself, so the probe stays behind any code that was inserted ahead of it.
pub(super) fn move_probes(object: &Object, headers: &Headers, map: &MoveMap, overlay: &mut Overlay) {
    let copy_of = |old: u64| {
        let fragment = &map.fragments[map.fragment_at(old)?];
        let offset = (old - fragment.old.start) as u32;
        let mut runs = fragment.parts.iter().flat_map(Part::placed_runs).filter(|(_, run)| run.kind == RunKind::Copied);
        let (start, run) = runs.find(|(_, run)| (run.old..run.old + run.old_size).contains(&offset))?;
        Some(start + u64::from(offset - run.old))
    };
    for (field, contents) in notes(object, headers, PROBE_OWNER, NT_STAPSDT) {
        if let Some(copy) = contents.get(..size_of::<u64>()).map(read_uint).and_then(copy_of) {
            overlay.write(field, copy.to_le_bytes().into());
        }
    }
}

/// Tools find a debug file, and cache symbols, by the build ID. The old one stands for the input, so a hash of it and of the
/// overlay stands for the output. The new ID is as long as the old.
pub(super) fn renew_build_id(object: &Object, headers: &Headers, overlay: &mut Overlay) {
    let ids: Vec<_> = notes(object, headers, elf::ELF_NOTE_GNU, elf::NT_GNU_BUILD_ID).collect();
    if ids.is_empty() {
        return;
    }
    let mut writes = Vec::new();
    for (section, (offset, bytes)) in overlay.writes.iter().flat_map(|(id, all)| all.iter().map(move |it| (id, it))) {
        writes.extend([section.0, *offset, bytes.len() as u32].into_iter().flat_map(u32::to_le_bytes));
        writes.extend(bytes);
    }
    let sections = overlay.new_sections.iter().map(|(_, bytes)| bytes).chain(overlay.unloaded.values().flatten());
    let pieces: Vec<_> = sections.chain([&writes]).collect();
    let digests: Vec<_> = pieces.par_iter().map(|piece| XxHash3_128::oneshot(piece).to_le_bytes()).collect();
    for (field, old) in ids {
        let all = [old, digests.as_flattened()].concat();
        let endless = (0..).flat_map(|seed| XxHash3_128::oneshot_with_seed(seed, &all).to_le_bytes());
        overlay.write(field, endless.take(old.len()).collect());
    }
}
