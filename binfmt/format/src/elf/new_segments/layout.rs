//! Gives new sections their addresses and their offsets in the file.

use std::ops::Range;

use object::elf;

use super::header_room::HeaderRoom;
use super::{PAGE, references};
use crate::elf::headers::{Headers, ProgramHeader, is_loaded, mapped_range, stored_range};
use crate::image::{CannotExtend, NewSection, Placement, SectionKind};
use crate::model::Object;

/// The most that old and new segments may span, so that a 32-bit displacement reaches from any to any.
const SPAN_LIMIT: u64 = (1 << 31) - (1 << 24);
/// Where a process's addresses end on i386.
const END_OF_32_BIT_SPACE: u64 = 0xc000_0000;
/// Headers that may be added besides those of the new sections: for the old file header, a copy of the build ID, and a few
/// sections that are not loaded.
const EXTRA_SECTIONS: usize = 32;
/// Far more than the zeroed data of any dynamic loader.
const STORED_ZEROS_LIMIT: u64 = 1 << 24;

/// An offset in the file, and the address at which it is loaded.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    pub offset: u64,
    pub address: u64,
}

/// Offsets are as they would be with no new first page.
pub(super) struct Layout {
    pub room: HeaderRoom,
    /// Where the loaded part of the input ends. The new segments go here, and the rest of the input follows them.
    pub cut: u64,
    /// The index of an old segment whose zeroed end has to be stored in the file, ahead of the new segments.
    pub stored_zeros: Option<usize>,
    pub segments: Vec<ProgramHeader>,
    /// In the order in which the sections were asked for.
    pub new_sections: Vec<Position>,
    /// The index of each section that gives way to the headers, and where it goes.
    pub evicted: Vec<(usize, Position)>,
    /// The addresses by which the program could refer to what moves.
    displaced: Vec<Range<u64>>,
}

/// Where new sections would be loaded.
pub fn place(object: &Object, sections: &[NewSection]) -> Result<Placement, CannotExtend> {
    let Layout { new_sections, displaced, .. } = Layout::new(object, sections)?;
    if !displaced.is_empty() && references::is_named(object, &displaced) {
        return Err(CannotExtend::ReferencedBytes);
    }
    Ok(Placement { addresses: new_sections.iter().map(|position| position.address).collect(), displaced })
}

fn rights(kind: SectionKind) -> elf::ProgramFlags {
    match kind {
        SectionKind::Code => elf::PF_R | elf::PF_X,
        SectionKind::ReadOnly | SectionKind::UnwindTable | SectionKind::UnwindIndex => elf::PF_R,
        SectionKind::Writable | SectionKind::Zeroed => elf::PF_R | elf::PF_W,
    }
}

impl Layout {
    pub fn new(object: &Object, sections: &[NewSection]) -> Result<Self, CannotExtend> {
        // `patchelf` ends a file with a zero.
        if object.loaded.as_ref().is_none_or(|loaded| !matches!(loaded.trailer, [] | [0])) {
            return Err(CannotExtend::Trailer);
        }
        let headers = Headers::read(object.format, object.bytes).map_err(|_| CannotExtend::UnusualLayout)?;
        let first = headers.loads().next().filter(|first| is_plain(object, &headers, first, sections.len()));
        let first = first.ok_or(CannotExtend::UnusualLayout)?;

        let has = |flags| sections.iter().any(|section| rights(section.kind) == flags);
        let gains_index = sections.iter().any(|section| section.kind == SectionKind::UnwindIndex)
            && headers.segments.iter().all(|segment| segment.p_type != elf::PT_GNU_EH_FRAME);
        // Evicted tables may need the read-only segment, even if nothing else does.
        let gains = [has(elf::PF_R | elf::PF_X), true, has(elf::PF_R | elf::PF_W), gains_index];
        let count = headers.segments.len() + gains.into_iter().filter(|&gains| gains).count();
        let room = HeaderRoom::find(object, &headers, first, count)?;
        let (evicted, mut displaced) = match &room {
            HeaderRoom::NewPage { .. } => (&[][..], Vec::new()),
            HeaderRoom::InPlace { slides, evicted } => {
                (&evicted[..], slides.iter().map(|slide| slide.from.clone()).collect())
            }
        };
        // The linker makes these tables, and gives a program no name for any byte of one but the first.
        let starts = evicted.iter().map(|&index| headers.sections[index].sh_offset);
        displaced.extend(starts.map(|start| start..start + 1));
        displaced.iter_mut().for_each(|range| *range = first.p_vaddr + range.start..first.p_vaddr + range.end);

        let mut all = sections.to_vec();
        all.extend(evicted.iter().map(|&index| {
            let header = &headers.sections[index];
            NewSection {
                name: "",
                kind: SectionKind::ReadOnly,
                size: header.sh_size,
                align: header.sh_addralign.max(1),
            }
        }));
        let cut = headers.loads().map(|load| mapped_range(load).end).max().unwrap_or(0);
        let top = headers.loads().map(|load| load.p_vaddr.saturating_add(load.p_memsz)).max().unwrap_or(0);
        // Each section may start a page, and be padded to its alignment.
        let most = all.iter().map(|section| section.size.saturating_add(section.align).saturating_add(2 * PAGE));
        let end = most.fold(top, u64::saturating_add);
        if end - first.p_vaddr > SPAN_LIMIT || end > if headers.is_64 { u64::MAX >> 1 } else { END_OF_32_BIT_SPACE } {
            return Err(CannotExtend::OutOfReach);
        }
        let stored_zeros = zeros_to_store(object, &headers, cut)?;
        let zeros = stored_zeros
            .map_or(0, |index| size_to_page_end(&headers.segments[index]) - headers.segments[index].p_filesz);
        let (segments, mut new_sections) = assign(&all, Position { offset: cut + zeros, address: top });
        let evicted = evicted.iter().copied().zip(new_sections.split_off(sections.len())).collect();
        Ok(Self { room, cut, stored_zeros, segments, new_sections, evicted, displaced })
    }
}

pub(super) fn size_to_page_end(segment: &ProgramHeader) -> u64 {
    (segment.p_vaddr + segment.p_memsz).next_multiple_of(PAGE) - segment.p_vaddr
}

/// Linux before 6.7 zeroes only the end of the last segment of a dynamic loader. Once others follow that segment, the file has
/// to hold its zeros. That goes for the rest of their page too, which glibc's loader hands out as fresh memory.
fn zeros_to_store(object: &Object, headers: &Headers, cut: u64) -> Result<Option<usize>, CannotExtend> {
    let value = |tag| references::dynamic_value(object, headers, tag);
    let may_be_loader = !headers.is_fixed
        && object.loaded.as_ref().is_some_and(|loaded| loaded.start.unwrap_or(0) != 0)
        && value(elf::DT_NEEDED).is_none()
        && value(elf::DT_FLAGS_1).unwrap_or(0) & elf::DF_1_PIE.0 == 0;
    let last = headers.segments.iter().enumerate().rfind(|(_, segment)| segment.p_type == elf::PT_LOAD);
    match last.filter(|(_, last)| may_be_loader && last.p_memsz > last.p_filesz) {
        None => Ok(None),
        Some((index, last)) if mapped_range(last).end == cut && last.p_memsz - last.p_filesz <= STORED_ZEROS_LIMIT => {
            Ok(Some(index))
        }
        Some(_) => Err(CannotExtend::UnusualLayout),
    }
}

/// Whether the file is laid out as all that follows assumes. `first` is its first segment that is loaded.
fn is_plain(object: &Object, headers: &Headers, first: &ProgramHeader, added: usize) -> bool {
    let cut = headers.loads().map(|load| mapped_range(load).end).max().unwrap_or(0);
    let is_sound = |section| {
        let range = stored_range(section);
        let is_on_one_side = range.end <= cut || range.start >= cut && !is_loaded(section);
        range.start <= object.bytes.len() as u64 && (range.is_empty() || is_on_one_side)
    };
    let is_renumbered = |kind| !matches!(kind, elf::SHT_GROUP | elf::SHT_SYMTAB_SHNDX);
    first.p_offset == 0
        && first.p_vaddr.is_multiple_of(PAGE)
        && first.p_filesz >= headers.table_end(0)
        && headers.loads().all(|load| load.p_vaddr >= first.p_vaddr && load.p_paddr == load.p_vaddr)
        && headers.segments.iter().all(|segment| segment.p_filesz == 0 || mapped_range(segment).end <= cut)
        && headers.sections.len() + added + EXTRA_SECTIONS < usize::from(elf::SHN_LORESERVE)
        && headers.sections.get(headers.names).is_some_and(|names| !is_loaded(names))
        && headers.sections.iter().all(|section| is_renumbered(section.sh_type))
        && headers.sections.iter().all(|section| section.sh_type == elf::SHT_NOBITS || is_sound(section))
}

/// Lays the sections out from `next` on, by kind. Segments follow each other in the file with no padding, so a page of the
/// file may be mapped twice, at addresses a page apart.
fn assign(sections: &[NewSection], mut next: Position) -> (Vec<ProgramHeader>, Vec<Position>) {
    let mut order: Vec<_> = (0..sections.len()).collect();
    order.sort_by_key(|&nth| sections[nth].kind);
    let mut positions = vec![Position::default(); sections.len()];
    let mut segments = Vec::new();
    for members in order.chunk_by(|&one, &other| rights(sections[one].kind) == rights(sections[other].kind)) {
        // The loader keeps an alignment of more than a page only if the segment asks for it.
        let p_align = members.iter().map(|&nth| sections[nth].align).fold(PAGE, u64::max);
        let offset = next.offset.next_multiple_of(sections[members[0]].align);
        let start = Position { offset, address: next.address.next_multiple_of(p_align) + offset % p_align };
        next = start;
        for &nth in members {
            let NewSection { kind, size, align, .. } = sections[nth];
            let address = next.address.next_multiple_of(align);
            positions[nth] = Position { offset: start.offset + (address - start.address), address };
            next.address = address + size;
            if kind != SectionKind::Zeroed {
                next.offset = positions[nth].offset + size;
            }
        }
        segments.push(ProgramHeader {
            p_type: elf::PT_LOAD,
            p_flags: rights(sections[members[0]].kind),
            p_offset: start.offset,
            p_vaddr: start.address,
            p_paddr: start.address,
            p_filesz: next.offset - start.offset,
            p_memsz: next.address - start.address,
            p_align,
        });
    }
    (segments, positions)
}
