//! Adds a section of code to a PE image.
//!
//! Windows loads an image only if its sections are adjacent in memory. MinGW keeps debug information in sections at the
//! image's end, and `strip` removes those without moving any other. So the new section goes ahead of them, and they move
//! up. Nothing holds their addresses: DWARF counts from the start of each section.

use std::mem::offset_of;

use object::{LittleEndian as LE, pe, pod};

use super::headers::{Headers, Optional, SECTION_HEADER};
use crate::bytes::{read_uint, write_uint};
use crate::error::{Result, unsupported};
use crate::image::{CannotExtend, NewSection, Placement, SectionKind};
use crate::model::Object;

const PAGE: u32 = 0x1000;
/// The largest alignments that are taken: the format's own within the file, and one past any linker's in memory.
const FILE_ALIGN_LIMIT: u32 = 1 << 16;
const SECTION_ALIGN_LIMIT: u32 = 1 << 24;
/// An image stays below this size, so that 32-bit displacements span it.
const IMAGE_LIMIT: u64 = (1 << 31) - (1 << 25);
/// A signature starts at a multiple of this, so fewer zeros may stand ahead of it.
const SIGNATURE_ALIGN: usize = 8;
/// The starts of the names of the sections that `strip` and `objcopy` remove or replace.
const DEBUG_SECTIONS: [&[u8]; 4] = [b".debug", b".zdebug", b".stab", b".gnu_debug"];

struct Layout {
    headers: Headers,
    table: Vec<pe::ImageSectionHeader>,
    /// The position of the new section in the table.
    position: usize,
    name: String,
    /// Relative to the image's base.
    address: u32,
    /// Where it goes in the file. `None` for the end.
    offset: Option<usize>,
}

impl Layout {
    fn new(object: &Object, sections: &[NewSection]) -> Result<Self, CannotExtend> {
        let [section @ NewSection { kind: SectionKind::Code, .. }] = sections else {
            return Err(CannotExtend::UnsupportedKind);
        };
        let headers = Headers::read(object).ok_or(CannotExtend::UnusualLayout)?;
        let windows = &headers.fields.windows_fields;
        let trailer = object.loaded.as_ref().map_or(&[][..], |loaded| loaded.trailer);
        if trailer.len() >= SIGNATURE_ALIGN
            || trailer.iter().any(|&byte| byte != 0)
            || headers.signature.as_ref().is_some_and(|(_, signature)| signature.end != object.bytes.len())
        {
            return Err(CannotExtend::Trailer);
        }
        let name = object.unused_section_name(section.name);
        let slot = headers.sections.end..headers.sections.end + SECTION_HEADER;
        let is_free = object.bytes.get(slot.clone()).is_some_and(|slot| slot.iter().all(|&byte| byte == 0));
        if !is_free || slot.end > windows.size_of_headers as usize || name.len() > pe::IMAGE_SIZEOF_SHORT_NAME {
            return Err(CannotExtend::NoRoomForHeaders);
        }
        if !(1..=FILE_ALIGN_LIMIT).contains(&windows.file_alignment)
            || !(PAGE..=SECTION_ALIGN_LIMIT).contains(&windows.section_alignment)
            || section.align > windows.section_alignment.into()
        {
            return Err(CannotExtend::UnusualLayout);
        }
        if section.size.saturating_add(windows.size_of_image.into()) > IMAGE_LIMIT {
            return Err(CannotExtend::OutOfReach);
        }

        let table: &[pe::ImageSectionHeader] =
            pod::slice_from_all_bytes(&object.bytes[headers.sections.clone()]).unwrap_or_default();
        // The model counts sections from one.
        let is_debug = |&nth: &usize| {
            object.sections.get(nth + 1).is_some_and(|it| DEBUG_SECTIONS.iter().any(|stem| it.name.starts_with(stem)))
                && table[nth].characteristics.get(LE).contains(pe::IMAGE_SCN_MEM_DISCARDABLE)
                && table[nth].size_of_raw_data.get(LE) > 0
        };
        let position = table.len() - (0..table.len()).rev().take_while(is_debug).count();
        let end = windows.size_of_image.next_multiple_of(windows.section_alignment);
        let address = table.get(position).map_or(end, |first| first.virtual_address.get(LE));
        let offset = table.get(position).map(|first| first.pointer_to_raw_data.get(LE) as usize);
        let layout = Self { table: table.to_vec(), headers, position, name, address, offset };
        if layout.moves_only_debug_sections(object) { Ok(layout) } else { Err(CannotExtend::UnusualLayout) }
    }

    /// Whether the debug sections and the symbols are all that lies behind the new section, in memory and in the file.
    fn moves_only_debug_sections(&self, object: &Object) -> bool {
        let Some(offset) = self.offset else { return true };
        let (staying, moving) = self.table.split_at(self.position);
        let start = |section: &pe::ImageSectionHeader| section.pointer_to_raw_data.get(LE) as usize;
        let is_ahead = |section: &pe::ImageSectionHeader| {
            section.virtual_address.get(LE) < self.address
                && start(section) + section.size_of_raw_data.get(LE) as usize <= offset
        };
        let is_behind = |section: &pe::ImageSectionHeader| {
            (self.address..self.headers.fields.windows_fields.size_of_image).contains(&section.virtual_address.get(LE))
                && start(section) >= offset
        };
        // The signature's entry holds an offset, and is dropped.
        let mut directories = self.headers.fields.data_directories;
        directories.data_directories[pe::IMAGE_DIRECTORY_ENTRY_SECURITY] = None;
        let records = directories.get_debug_table().map_or(&[][..], |table| {
            let bytes =
                object.bytes_at(self.headers.fields.windows_fields.image_base + u64::from(table.virtual_address));
            &bytes[..bytes.len().min(table.size as usize)]
        });
        let mut records = records.chunks_exact(size_of::<pe::ImageDebugDirectory>());
        let record_data = offset_of!(pe::ImageDebugDirectory, pointer_to_raw_data);
        let signature = self.headers.signature.as_ref();
        (self.headers.sections.end + SECTION_HEADER..=signature.map_or(object.bytes.len(), |(_, bytes)| bytes.start))
            .contains(&offset)
            && staying.iter().all(is_ahead)
            && moving.iter().all(is_behind)
            && directories.data_directories.iter().flatten().all(|(_, entry)| entry.virtual_address < self.address)
            && records.all(|record| read_uint(&record[record_data..]) < offset as u64)
    }
}

/// Where the section would be loaded.
pub fn place(object: &Object, sections: &[NewSection]) -> Result<Placement, CannotExtend> {
    let layout = Layout::new(object, sections)?;
    let address = layout.headers.fields.windows_fields.image_base + u64::from(layout.address);
    Ok(Placement { addresses: vec![address], displaced: Vec::new() })
}

/// Adds the section to `out`, which is the input with its edits and with no signature.
pub(super) fn add(object: &Object, new: &[(NewSection, Vec<u8>)], out: &mut Vec<u8>) -> Result<()> {
    let sections: Vec<_> = new.iter().map(|(section, _)| *section).collect();
    let Layout { headers, mut table, position, name, address, offset } =
        Layout::new(object, &sections).map_err(|cause| unsupported!("no section can be added: {cause}"))?;
    let (code, windows) = (&new[0].1, &headers.fields.windows_fields);
    let file_align = windows.file_alignment as usize;
    let stored = code.len().next_multiple_of(file_align);
    let loaded = (code.len() as u32).next_multiple_of(windows.section_alignment);
    let offset = offset.unwrap_or_else(|| {
        out.resize(out.len().next_multiple_of(file_align), 0);
        out.len()
    });

    let symbols = headers.parsed.pointer_to_symbol_table as usize;
    let has_symbols = (1..out.len()).contains(&symbols);
    if has_symbols && position < table.len() {
        renumber_symbols(&mut out[symbols..], headers.parsed.number_of_symbol_table as usize, position);
    }
    out.splice(offset..offset, code.iter().copied().chain(std::iter::repeat_n(0, stored - code.len())));
    for section in &mut table[position..] {
        section.virtual_address.set(LE, section.virtual_address.get(LE) + loaded);
        section.pointer_to_raw_data.set(LE, section.pointer_to_raw_data.get(LE) + stored as u32);
    }
    let mut header = pe::ImageSectionHeader::default();
    header.name[..name.len()].copy_from_slice(name.as_bytes());
    header.virtual_size.set(LE, code.len() as u32);
    header.virtual_address.set(LE, address);
    header.size_of_raw_data.set(LE, stored as u32);
    header.pointer_to_raw_data.set(LE, offset as u32);
    header.characteristics.set(LE, pe::IMAGE_SCN_CNT_CODE | pe::IMAGE_SCN_MEM_EXECUTE | pe::IMAGE_SCN_MEM_READ);
    table.insert(position, header);
    out[headers.sections.start..headers.sections.end + SECTION_HEADER].copy_from_slice(pod::bytes_of_slice(&table));

    let image_size = windows.size_of_image.next_multiple_of(windows.section_alignment) + loaded;
    write_uint(&mut out[headers.optional + offset_of!(Optional, size_of_image)..][..4], image_size.into());
    let mut increase = |at: usize, size: usize, amount: usize| {
        let field = &mut out[at..][..size];
        write_uint(field, read_uint(field) + amount as u64);
    };
    increase(headers.file + offset_of!(pe::ImageFileHeader, number_of_sections), 2, 1);
    increase(headers.optional + offset_of!(Optional, size_of_code), 4, stored);
    if has_symbols && symbols >= offset {
        increase(headers.file + offset_of!(pe::ImageFileHeader, pointer_to_symbol_table), 4, stored);
    }
    Ok(())
}

/// Makes the symbols of the sections from `position` on name the next one. Symbols count sections from one.
fn renumber_symbols(table: &mut [u8], count: usize, position: usize) {
    let mut records = table.chunks_exact_mut(size_of::<pe::ImageSymbol>()).take(count);
    while let Some(record) = records.next() {
        let field = &mut record[offset_of!(pe::ImageSymbol, section_number)..][..2];
        // Negative numbers name no section.
        let number = read_uint(field);
        if (position as u64 + 1..i16::MAX as u64).contains(&number) {
            write_uint(field, number + 1);
        }
        let auxiliary = record[offset_of!(pe::ImageSymbol, number_of_aux_symbols)];
        records.by_ref().take(auxiliary.into()).for_each(drop);
    }
}
