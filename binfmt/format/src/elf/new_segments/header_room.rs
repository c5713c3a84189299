//! Finds room for more program headers.
//!
//! The table has to stay right behind the file header. GNU `strip` and `patchelf` put it back there, Linux before 5.18 finds it
//! in memory only if it lies in the first segment, and a core dump holds just the first page of a file. For that last reason
//! the build ID has to stay in the first page too.
//!
//! A program with a fixed address gets a new first page, below its old one, and nothing in it moves. Any other file starts at
//! address zero, so the table grows over what follows it. That may only be what the loader alone reads, and finds through a
//! header or a dynamic entry, which is then updated. A note of the program's own making never moves: code may read it by its
//! address, and it may hold a distance to other data.

use std::ops::Range;

use object::elf;
use object::read::elf::NoteIterator;

use super::PAGE;
use super::references::{TABLE_TAGS, dynamic_value};
use crate::elf::headers::{Headers, ProgramHeader, encloses, is_loaded, mapped_range, overlaps, stored_range};
use crate::elf::{Header64, LE};
use crate::image::CannotExtend;
use crate::model::Object;

/// Linux maps nothing below this address, by default.
const LOWEST_ADDRESS: u64 = 0x1_0000;
/// The owners of notes that hold no addresses, and are there for loaders and tools.
const SYSTEM_NOTES: [&[u8]; 6] = [b"GNU", b"FDO", b"Android", b"FreeBSD", b"NetBSD", b"OpenBSD"];
/// A copy of the build ID takes one more header, and may cut the segment of the original in two.
const BUILD_ID_HEADERS: usize = 2;

pub(super) enum HeaderRoom {
    /// The headers go in a new first page, with a copy of this section if the file has a build ID.
    NewPage { build_id: Option<usize> },
    /// The headers grow where they are.
    InPlace {
        /// Notes and the interpreter's name, which go to other offsets in the first page.
        slides: Vec<Slide>,
        /// The sections that go to the new read-only segment.
        evicted: Vec<usize>,
    },
}

pub(super) struct Slide {
    pub from: Range<u64>,
    pub to: u64,
}

/// Bytes of the first segment that move together or not at all.
struct Piece {
    range: Range<u64>,
    align: u64,
    mobility: Mobility,
}

#[derive(Clone, Copy, PartialEq)]
enum Mobility {
    Pinned,
    WithinFirstPage,
    /// It is the section with this index.
    Anywhere(usize),
}

impl HeaderRoom {
    /// Room for `count` headers. `first` is the segment that loads the file header.
    pub fn find(object: &Object, headers: &Headers, first: &ProgramHeader, count: usize) -> Result<Self, CannotExtend> {
        if headers.is_fixed { new_page(object, headers, first, count) } else { in_place(object, headers, first, count) }
    }
}

fn new_page(
    object: &Object,
    headers: &Headers,
    first: &ProgramHeader,
    count: usize,
) -> Result<HeaderRoom, CannotExtend> {
    let is_build_id = |&index: &usize| {
        let header = &headers.sections[index];
        object.sections[index].name == b".note.gnu.build-id" && header.sh_type == elf::SHT_NOTE && is_loaded(header)
    };
    let build_id = (0..headers.sections.len()).find(is_build_id);
    let note_size = build_id.map_or(0, |index| headers.sections[index].sh_size + headers.word() as u64);
    let fits =
        first.p_vaddr >= LOWEST_ADDRESS + PAGE && headers.table_end(count + BUILD_ID_HEADERS) + note_size <= PAGE;
    if fits { Ok(HeaderRoom::NewPage { build_id }) } else { Err(CannotExtend::NoRoomForHeaders) }
}

fn in_place(
    object: &Object,
    headers: &Headers,
    first: &ProgramHeader,
    count: usize,
) -> Result<HeaderRoom, CannotExtend> {
    let pieces = pieces(object, headers, first);
    let table = 0..headers.table_end(count);
    let (in_the_way, later): (Vec<_>, Vec<_>) = pieces.iter().partition(|piece| overlaps(&piece.range, &table));
    if in_the_way.iter().any(|piece| piece.mobility == Mobility::Pinned) {
        return Err(CannotExtend::ReferencedBytes);
    }
    // `patchelf` adds a header and one for each note, and moves whatever is in the way. If it could do so, it still can.
    let notes = headers.sections.iter().filter(|section| section.sh_type == elf::SHT_NOTE).count();
    let patchelf_end = |count: usize| headers.table_end(count + notes + 1);
    let first_pinned = later.iter().find(|piece| piece.mobility == Mobility::Pinned).map(|piece| piece.range.start);
    if first_pinned.is_some_and(|start| patchelf_end(headers.segments.len()) < start && start <= patchelf_end(count)) {
        return Err(CannotExtend::NoRoomForHeaders);
    }
    // Each note takes the first place where only tables stand.
    let mut slides = Vec::new();
    let mut end = table.end;
    for piece in in_the_way.iter().filter(|piece| piece.mobility == Mobility::WithinFirstPage) {
        let from = |start: u64| {
            let to = start + piece.range.start.wrapping_sub(start) % piece.align;
            to..to + (piece.range.end - piece.range.start)
        };
        let staying = later.iter().filter(|other| !matches!(other.mobility, Mobility::Anywhere(_)));
        let home = staying
            .fold(from(end), |home, other| if overlaps(&home, &other.range) { from(other.range.end) } else { home });
        slides.push(Slide { from: piece.range.clone(), to: home.start });
        end = home.end;
    }
    if end > first.p_filesz.min(PAGE) {
        return Err(CannotExtend::NoRoomForHeaders);
    }
    let homes = || slides.iter().map(|slide| slide.to..slide.to + (slide.from.end - slide.from.start));
    let is_overwritten = |range: &Range<u64>| overlaps(range, &table) || homes().any(|home| overlaps(range, &home));
    let tables = || {
        pieces.iter().filter_map(|piece| match piece.mobility {
            Mobility::Anywhere(index) => Some((index, &piece.range)),
            _ => None,
        })
    };
    // `patchelf` looks for what is in its way only up to the first section header with a high address, and GNU `strip` lists the
    // dynamic symbols ahead of the relocations. So if the symbols go, all tables that are in its way go too.
    let symbols_go =
        tables().any(|(index, range)| headers.sections[index].sh_type == elf::SHT_DYNSYM && is_overwritten(range));
    let evicted =
        tables().filter(|(_, range)| is_overwritten(range) || symbols_go && range.start <= patchelf_end(count));
    let evicted = evicted.map(|(index, _)| index);
    Ok(HeaderRoom::InPlace { evicted: evicted.collect(), slides })
}

/// What starts in the first page, in order. No two pieces overlap.
fn pieces(object: &Object, headers: &Headers, first: &ProgramHeader) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for (index, header) in headers.sections.iter().enumerate() {
        let range = stored_range(header);
        if range.is_empty() || range.start >= PAGE {
            continue;
        }
        let is_mapped = is_loaded(header)
            && encloses(&mapped_range(first), &range)
            && header.sh_addr.wrapping_sub(range.start) == first.p_vaddr
            && header.sh_addralign <= PAGE;
        let mobility = if is_mapped { mobility(object, headers, index) } else { Mobility::Pinned };
        pieces.push(Piece { range, align: header.sh_addralign.max(1), mobility });
    }
    // The sections of one segment have to stay side by side. `patchelf` leaves segments that name no section any more.
    let is_section = |at: u64| pieces.iter().any(|piece| piece.range.start == at);
    let is_note = |segment: &&ProgramHeader| {
        matches!(segment.p_type, elf::PT_NOTE | elf::PT_INTERP) && segment.p_filesz > 0 && is_section(segment.p_offset)
    };
    let notes = headers.segments.iter().filter(is_note).map(|segment| {
        let is_plain = encloses(&mapped_range(first), &mapped_range(segment)) && segment.p_align <= PAGE;
        let mobility = if is_plain { Mobility::WithinFirstPage } else { Mobility::Pinned };
        Piece { range: mapped_range(segment), align: segment.p_align.clamp(1, PAGE).next_power_of_two(), mobility }
    });
    let notes: Vec<_> = notes.collect();
    pieces.extend(notes);
    pieces.sort_by_key(|piece| piece.range.start);
    pieces.dedup_by(|piece, earlier| {
        let is_joined = piece.range.start < earlier.range.end;
        if is_joined {
            earlier.range.end = earlier.range.end.max(piece.range.end);
            earlier.align = earlier.align.max(piece.align);
            if piece.mobility != earlier.mobility {
                earlier.mobility = Mobility::Pinned;
            }
        }
        is_joined
    });
    pieces
}

fn mobility(object: &Object, headers: &Headers, index: usize) -> Mobility {
    let (header, section) = (&headers.sections[index], &object.sections[index]);
    let value = |tag| dynamic_value(object, headers, tag);
    // One entry may span the relocations of several sections.
    let is_whole = |start, size| value(start) == Some(header.sh_addr) && value(size) == Some(header.sh_size);
    let is_spanned = [(elf::DT_RELA, elf::DT_RELASZ), (elf::DT_REL, elf::DT_RELSZ)].into_iter().any(|(start, size)| {
        let span = value(start).zip(value(size)).map(|(start, size)| start..start.saturating_add(size));
        !is_whole(start, size) && span.is_some_and(|span| span.contains(&header.sh_addr))
    });
    let is_table = TABLE_TAGS.into_iter().any(|tag| value(tag) == Some(header.sh_addr));
    match header.sh_type {
        elf::SHT_NOTE if holds_system_notes(&section.data, header.sh_addralign) => Mobility::WithinFirstPage,
        elf::SHT_PROGBITS if section.name == b".interp" => Mobility::WithinFirstPage,
        elf::SHT_PROGBITS | elf::SHT_NOTE => Mobility::Pinned,
        _ if is_table && !is_spanned && !header.sh_flags.contains(elf::SHF_WRITE) => Mobility::Anywhere(index),
        _ => Mobility::Pinned,
    }
}

fn holds_system_notes(data: &[u8], align: u64) -> bool {
    // Notes have one form in both classes. `patchelf` raises the alignment of notes that are padded to four bytes.
    [align, 4].into_iter().any(|align| {
        NoteIterator::<Header64>::new(LE, align, data)
            .is_ok_and(|mut notes| notes.all(|note| note.is_ok_and(|note| SYSTEM_NOTES.contains(&note.name()))))
    })
}
