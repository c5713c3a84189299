//! Adds a segment to a linked ELF file, for stubs that dead fill has no room for.
//!
//! `strip` keeps the program headers right behind the ELF header, so the new ones have to go there. The small sections that
//! stand in the way move to the new segment. So does a copy of `.eh_frame` with an entry for the stubs, and a new index of
//! it. The old copy stays under another name, as a static program's start-up code holds its address.

use std::mem::offset_of;
use std::ops::Range;

use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use object::write::elf as writer;
use object::{LittleEndian, elf};

use super::{LE, eh_frame};
use crate::bytes::write_uint;
use crate::error::{Result, unsupported};
use crate::loaded::ANNEX;
use crate::metadata::cfi;
use crate::model::{Object, Role, Section};

const PAGE: u64 = 0x1000;
const ALIGN: usize = 16;
/// What the old unwind tables are called.
const OLD_SUFFIX: &[u8] = b".old";

pub(super) struct Plan {
    pub address: u64,
    /// How much of the file is kept, and where the segment starts in it.
    kept: usize,
    offset: usize,
    /// The bytes of the file that move.
    moved: Range<u64>,
}

pub(super) fn plan<Elf: FileHeader<Endian = LittleEndian>>(object: &Object) -> Option<Plan> {
    let file = Elf::parse(object.bytes).ok()?;
    let (segments, table) = (file.program_headers(LE, object.bytes).ok()?, file.sections(LE, object.bytes).ok()?);
    let is_plain = object.loaded.as_ref()?.trailer.is_empty()
        && !object.has_annex()
        && table.len() < usize::from(elf::SHN_LORESERVE) - 3
        && segments.len() < 0x1000
        && object.sections_with(Role::EhFrame).count() <= 1
        && cfi::can_be_copied(object);
    let has_index = segments.iter().any(|segment| segment.p_type(LE) == elf::PT_GNU_EH_FRAME);
    let start = file.e_phoff(LE).into() + size_of_val(segments) as u64;
    let mut moved = start..start + size_of::<Elf::ProgramHeader>() as u64 * if has_index { 1 } else { 2 };
    let overlaps = |moved: &Range<u64>, (offset, size): (u64, u64)| {
        size > 0 && offset < moved.end && offset.saturating_add(size) > moved.start
    };
    let loads = || segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
    // A section or a segment moves whole, and may draw in more.
    let small =
        segments.iter().filter(|segment| segment.p_type(LE) != elf::PT_LOAD).map(|segment| segment.file_range(LE));
    let mut pieces: Vec<_> = table.iter().filter_map(|section| section.file_range(LE)).chain(small).collect();
    pieces.sort_unstable();
    for piece in pieces {
        if overlaps(&moved, piece) {
            moved.end = moved.end.max(piece.0.checked_add(piece.1).filter(|_| piece.0 >= start)?);
        }
    }
    let may_move = |(header, section): (&Elf::SectionHeader, &Section)| {
        !header.file_range(LE).is_some_and(|range| overlaps(&moved, range))
            || matches!(header.sh_type(LE), elf::SHT_NOTE | elf::SHT_HASH | elf::SHT_GNU_HASH | elf::SHT_DYNSYM)
            || section.name == b".interp"
    };
    let first = loads().find(|load| load.file_range(LE).0 == 0).filter(|load| load.file_range(LE).1 >= moved.end)?;
    let small = segments.iter().map(|segment| (segment.p_offset(LE).into(), segment.p_vaddr(LE).into()));
    let sections = table.iter().filter(|section| section.sh_size(LE).into() > 0);
    let mut places = small.chain(sections.map(|section| (section.sh_offset(LE).into(), section.sh_addr(LE).into())));
    let is_mapped = places.all(|(offset, address): (u64, u64)| {
        !moved.contains(&offset) || address.wrapping_sub(offset) == first.p_vaddr(LE).into()
    });
    let headers = file.e_shoff(LE).into() as usize;
    let is_last = headers + table.len() * size_of::<Elf::SectionHeader>() == object.bytes.len();
    let kept = if is_last { headers } else { object.bytes.len() };
    // Even an empty section has an offset, and the unwind table is copied from the file as it stands.
    let is_kept = |(header, section): (&Elf::SectionHeader, &Section)| {
        let (offset, size) = header.file_range(LE).unwrap_or((header.sh_offset(LE).into(), 0));
        let is_stored = offset.saturating_add(size) <= kept as u64;
        if section.role == Role::EhFrame { is_stored && size == section.len().into() } else { is_stored || size == 0 }
    };
    let offset = kept.next_multiple_of(ALIGN);
    let top = loads().map(|load| load.p_vaddr(LE).into().saturating_add(load.p_memsz(LE).into())).max()?;
    let address = top.checked_next_multiple_of(PAGE)?.checked_add(offset as u64 % PAGE)?;
    let bottom = loads().map(|load| load.p_vaddr(LE).into()).min()?;
    let is_near = address - bottom < 1 << 30 && (Elf::is_type_64_sized() || address < 3 << 30);
    (is_plain && is_mapped && is_near && table.iter().zip(&object.sections).all(|pair| may_move(pair) && is_kept(pair)))
        .then_some(Plan { address, kept, offset, moved })
}

/// Adds the segment to `out`, which is the input with its edits.
pub(super) fn add<Elf: FileHeader<Endian = LittleEndian>>(
    object: &Object,
    plan: &Plan,
    stubs: &[u8],
    out: &mut Vec<u8>,
) -> Result<()> {
    let file = Elf::parse(object.bytes)?;
    let table = file.sections(LE, object.bytes)?;
    let mut segments: Vec<_> = file.program_headers(LE, object.bytes)?.iter().map(segment::<Elf>).collect();
    let mut sections: Vec<_> =
        Elf::parse(&out[..])?.section_headers(LE, &out[..])?.iter().map(section::<Elf>).collect();
    let names_index = file.shstrndx(LE, object.bytes)? as usize;
    let mut names = object.sections[names_index].data.to_vec();
    let mut name = |parts: &[&[u8]]| {
        let at = names.len() as u32;
        names.extend(parts.concat().iter().chain(&[0]));
        at
    };
    let address_of = |offset: usize| plan.address + (offset - plan.offset) as u64;
    let template =
        writer::SectionHeader { sh_type: elf::SHT_PROGBITS, sh_flags: elf::SHF_ALLOC, sh_addralign: 8, ..sections[0] };
    let placed = |sh_name, range: Range<usize>| writer::SectionHeader {
        sh_name,
        sh_addr: address_of(range.start),
        sh_offset: range.start as u64,
        sh_size: range.len() as u64,
        ..template
    };

    out.truncate(plan.kept);
    let code = append(out, stubs);
    sections
        .push(writer::SectionHeader { sh_flags: elf::SHF_ALLOC | elf::SHF_EXECINSTR, ..placed(name(&[ANNEX]), code) });

    let moved_to = out.len().next_multiple_of(ALIGN) + plan.moved.start as usize % ALIGN;
    let old = plan.moved.start as usize..plan.moved.end as usize;
    let first = segments.iter().find(|segment| segment.p_type == elf::PT_LOAD && segment.p_offset == 0);
    let address_shift = address_of(moved_to).wrapping_sub(first.map_or(0, |first| first.p_vaddr) + plan.moved.start);
    let offset_shift = (moved_to - old.start) as u64;
    follow_moved::<Elf>(object, &table, &plan.moved, address_shift, out)?;
    out.resize(moved_to, 0);
    out.extend_from_within(old.clone());
    out[old].fill(0);
    for section in sections.iter_mut().filter(|section| section.sh_size > 0 && plan.moved.contains(&section.sh_offset))
    {
        (section.sh_addr, section.sh_offset) =
            (section.sh_addr.wrapping_add(address_shift), section.sh_offset + offset_shift);
    }
    for segment in
        segments.iter_mut().filter(|segment| segment.p_type != elf::PT_LOAD && plan.moved.contains(&segment.p_offset))
    {
        (segment.p_vaddr, segment.p_offset) =
            (segment.p_vaddr.wrapping_add(address_shift), segment.p_offset + offset_shift);
        segment.p_paddr = segment.p_vaddr;
    }

    let new_segment = |p_type, p_flags, p_align, range: Range<usize>| writer::ProgramHeader {
        p_type,
        p_flags,
        p_offset: range.start as u64,
        p_vaddr: address_of(range.start),
        p_paddr: address_of(range.start),
        p_filesz: range.len() as u64,
        p_memsz: range.len() as u64,
        p_align,
    };
    if let Some((id, old)) = object.sections_with(Role::EhFrame).next() {
        let edited = out[sections[id.index()].sh_offset as usize..][..old.data.len()].to_vec();
        let address = address_of(out.len().next_multiple_of(ALIGN));
        let copy = eh_frame::Copy::new(object, id, edited, address, plan.address..plan.address + stubs.len() as u64)?;
        let frames = append(out, &copy.bytes);
        let index = copy.index(address_of(out.len().next_multiple_of(ALIGN)));
        let index = append(out, &index);
        for (old, header) in object.sections.iter().zip(&mut sections) {
            if matches!(old.name, b".eh_frame" | b".eh_frame_hdr") {
                (header.sh_name, header.sh_type) = (name(&[old.name, OLD_SUFFIX]), elf::SHT_PROGBITS);
            }
        }
        sections.extend([placed(name(&[b".eh_frame"]), frames), placed(name(&[b".eh_frame_hdr"]), index.clone())]);
        segments.retain(|segment| segment.p_type != elf::PT_GNU_EH_FRAME);
        segments.push(new_segment(elf::PT_GNU_EH_FRAME, elf::PF_R, 4, index));
    }
    let last_load = segments.iter().rposition(|segment| segment.p_type == elf::PT_LOAD).unwrap_or(0);
    segments.insert(last_load + 1, new_segment(elf::PT_LOAD, elf::PF_R | elf::PF_X, PAGE, plan.offset..out.len()));
    let size = (segments.len() * size_of::<Elf::ProgramHeader>()) as u64;
    for own in segments.iter_mut().filter(|segment| segment.p_type == elf::PT_PHDR) {
        (own.p_filesz, own.p_memsz) = (size, size);
    }
    let names = append(out, &names);
    (sections[names_index].sh_offset, sections[names_index].sh_size) = (names.start as u64, names.len() as u64);
    write_headers(file, &segments, &sections, out);
    Ok(())
}

fn append(out: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    out.resize(out.len().next_multiple_of(ALIGN), 0);
    out.extend(bytes);
    out.len() - bytes.len()..out.len()
}

/// Shifts the symbols and the dynamic entries that point into the bytes that move.
fn follow_moved<Elf: FileHeader<Endian = LittleEndian>>(
    object: &Object,
    table: &SectionTable<Elf>,
    moved: &Range<u64>,
    shift: u64,
    out: &mut [u8],
) -> Result<()> {
    let word = usize::from(object.pointer_size());
    let moves = |section: &Elf::SectionHeader| {
        section.file_range(LE).is_some_and(|(offset, size)| size > 0 && moved.contains(&offset))
    };
    // In both kinds of entry the address is the second word.
    let mut follow = |entry: *const u8, address: u64| {
        let at = entry.addr() - object.bytes.as_ptr().addr() + word;
        out.get_mut(at..at + word).map(|field| write_uint(field, address.wrapping_add(shift)))
    };
    let mut is_whole = true;
    for kind in [elf::SHT_DYNSYM, elf::SHT_SYMTAB] {
        let symbols = table.symbols(LE, object.bytes, kind)?;
        for (index, symbol) in symbols.enumerate() {
            if symbols.symbol_section(LE, symbol, index)?.is_some_and(|section| table.section(section).is_ok_and(moves))
            {
                is_whole &= follow(std::ptr::from_ref(symbol).cast(), symbol.st_value(LE).into()).is_some();
            }
        }
    }
    for entry in table.dynamic(LE, object.bytes)?.map_or(&[][..], |(entries, _)| entries) {
        let is_named = |section: &&Elf::SectionHeader| section.sh_addr(LE).into() == entry.val(LE);
        if entry.is_address(LE) && table.iter().filter(is_named).any(moves) {
            is_whole &= follow(std::ptr::from_ref(entry).cast(), entry.val(LE)).is_some();
        }
    }
    if is_whole { Ok(()) } else { Err(unsupported!("a table of symbols overlaps the section headers")) }
}

fn write_headers<Elf: FileHeader<Endian = LittleEndian>>(
    file: &Elf,
    segments: &[writer::ProgramHeader],
    sections: &[writer::SectionHeader],
    out: &mut Vec<u8>,
) {
    let encoder = writer::Encoder::new(LE, Elf::is_type_64_sized(), file.e_machine(LE));
    let mut table = Vec::new();
    segments.iter().for_each(|segment| encoder.program_header(&mut table, segment));
    out[file.e_phoff(LE).into() as usize..][..table.len()].copy_from_slice(&table);
    let start = append(out, &[]).start as u64;
    sections.iter().for_each(|section| encoder.section_header(out, section));
    macro_rules! store {
        ($header:ident, $word:literal) => {{
            write_uint(&mut out[offset_of!(elf::$header<LittleEndian>, e_shoff)..][..$word], start);
            write_uint(&mut out[offset_of!(elf::$header<LittleEndian>, e_phnum)..][..2], segments.len() as u64);
            write_uint(&mut out[offset_of!(elf::$header<LittleEndian>, e_shnum)..][..2], sections.len() as u64);
        }};
    }
    if Elf::is_type_64_sized() { store!(FileHeader64, 8) } else { store!(FileHeader32, 4) }
}

fn segment<Elf: FileHeader<Endian = LittleEndian>>(header: &Elf::ProgramHeader) -> writer::ProgramHeader {
    writer::ProgramHeader {
        p_type: header.p_type(LE),
        p_flags: header.p_flags(LE),
        p_offset: header.p_offset(LE).into(),
        p_vaddr: header.p_vaddr(LE).into(),
        p_paddr: header.p_paddr(LE).into(),
        p_filesz: header.p_filesz(LE).into(),
        p_memsz: header.p_memsz(LE).into(),
        p_align: header.p_align(LE).into(),
    }
}

fn section<Elf: FileHeader<Endian = LittleEndian>>(header: &Elf::SectionHeader) -> writer::SectionHeader {
    writer::SectionHeader {
        sh_name: header.sh_name(LE),
        sh_type: header.sh_type(LE),
        sh_flags: header.sh_flags(LE),
        sh_addr: header.sh_addr(LE).into(),
        sh_offset: header.sh_offset(LE).into(),
        sh_size: header.sh_size(LE).into(),
        sh_link: header.sh_link(LE),
        sh_info: header.sh_info(LE),
        sh_addralign: header.sh_addralign(LE).into(),
        sh_entsize: header.sh_entsize(LE).into(),
    }
}
