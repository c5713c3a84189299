//! The headers of an ELF file of either class, in a form that can be edited and written back.

use std::mem::offset_of;
use std::ops::Range;

use object::read::elf::{FileHeader, SectionHeader as _};
use object::write::elf::Encoder;
pub(super) use object::write::elf::{ProgramHeader, SectionHeader};
use object::{LittleEndian, elf};

use super::{Header32, Header64, LE};
use crate::bytes::write_uint;
use crate::model::Format;

pub(super) struct Headers {
    pub is_64: bool,
    /// It is loaded at the addresses that it states.
    pub is_fixed: bool,
    machine: elf::Machine,
    pub segments: Vec<ProgramHeader>,
    pub sections: Vec<SectionHeader>,
    /// Where the file that was read holds the section headers.
    pub section_table: Range<u64>,
    /// The index of the section that holds the sections' names.
    pub names: usize,
}

impl Headers {
    pub fn read(format: Format, bytes: &[u8]) -> object::Result<Self> {
        if format == Format::Elf32 { Self::read_class::<Header32>(bytes) } else { Self::read_class::<Header64>(bytes) }
    }

    fn read_class<Elf: FileHeader<Endian = LittleEndian>>(bytes: &[u8]) -> object::Result<Self> {
        let file = Elf::parse(bytes)?;
        let sections = file.section_headers(LE, bytes)?;
        let section = |header: &Elf::SectionHeader| SectionHeader {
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
        };
        let table = file.e_shoff(LE).into();
        Ok(Self {
            is_64: Elf::is_type_64_sized(),
            is_fixed: file.e_type(LE) == elf::ET_EXEC,
            machine: file.e_machine(LE),
            segments: file.program_headers(LE, bytes)?.iter().map(|raw| ProgramHeader::from_raw(LE, raw)).collect(),
            sections: sections.iter().map(section).collect(),
            section_table: table..table + size_of_val(sections) as u64,
            names: file.shstrndx(LE, bytes)? as usize,
        })
    }

    /// The size of an address.
    pub fn word(&self) -> usize {
        if self.is_64 { 8 } else { 4 }
    }

    /// Where a table of so many program headers ends, if it follows the file header.
    pub fn table_end(&self, count: usize) -> u64 {
        let end = if self.is_64 {
            size_of::<Header64>() + count * size_of::<elf::ProgramHeader64<LittleEndian>>()
        } else {
            size_of::<Header32>() + count * size_of::<elf::ProgramHeader32<LittleEndian>>()
        };
        end as u64
    }

    pub fn encoder(&self) -> Encoder<LittleEndian> {
        Encoder::new(LE, self.is_64, self.machine)
    }

    pub fn loads(&self) -> impl Iterator<Item = &ProgramHeader> {
        self.segments.iter().filter(|segment| segment.p_type == elf::PT_LOAD)
    }

    /// Stores the program headers behind the file header, which `out` starts with, and appends the section headers.
    pub fn write(&self, out: &mut Vec<u8>) {
        let encoder = self.encoder();
        let mut table = Vec::new();
        self.segments.iter().for_each(|segment| encoder.program_header(&mut table, segment));
        out[self.table_end(0) as usize..][..table.len()].copy_from_slice(&table);
        out.resize(out.len().next_multiple_of(self.word()), 0);
        let section_table = out.len() as u64;
        // Numbers that the file header has no room for stand in the first section's.
        let fits = |number: usize| number < usize::from(elf::SHN_LORESERVE);
        let count = if fits(self.sections.len()) { self.sections.len() as u64 } else { 0 };
        let first = self
            .sections
            .first()
            .map(|first| SectionHeader { sh_size: self.sections.len() as u64 - count, ..first.clone() });
        first.iter().chain(self.sections.iter().skip(1)).for_each(|section| encoder.section_header(out, section));
        let names = if fits(self.names) { self.names as u64 } else { elf::SHN_XINDEX.0.into() };
        macro_rules! store {
            ($header:ty) => {
                [
                    (offset_of!($header, e_phoff), self.word(), if table.is_empty() { 0 } else { self.table_end(0) }),
                    (offset_of!($header, e_shoff), self.word(), section_table),
                    (offset_of!($header, e_phnum), 2, self.segments.len() as u64),
                    (offset_of!($header, e_shnum), 2, count),
                    (offset_of!($header, e_shstrndx), 2, names),
                ]
            };
        }
        for (at, size, value) in if self.is_64 { store!(Header64) } else { store!(Header32) } {
            write_uint(&mut out[at..][..size], value);
        }
    }
}

pub(super) fn is_loaded(section: &SectionHeader) -> bool {
    section.sh_flags.contains(elf::SHF_ALLOC)
}

/// The bytes of the file that a section takes.
pub(super) fn stored_range(section: &SectionHeader) -> Range<u64> {
    let size = if matches!(section.sh_type, elf::SHT_NOBITS | elf::SHT_NULL) { 0 } else { section.sh_size };
    section.sh_offset..section.sh_offset.saturating_add(size)
}

pub(super) fn mapped_range(segment: &ProgramHeader) -> Range<u64> {
    segment.p_offset..segment.p_offset.saturating_add(segment.p_filesz)
}

pub(super) fn overlaps(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

/// Whether `inner` has some bytes, and all of them lie in `outer`.
pub(super) fn encloses(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    !inner.is_empty() && outer.start <= inner.start && inner.end <= outer.end
}
