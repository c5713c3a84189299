//! Writes a COFF object again. Each changed section's bytes are spliced in where the old ones stood, and the file offsets
//! in the headers follow.

use std::mem::offset_of;
use std::ops::Range;

use object::read::coff::{CoffHeader, Symbol as _};
use object::{LittleEndian as LE, SymbolIndex, pe, pod};

use crate::bytes::{read_uint, write_uint};
use crate::error::{Result, damaged, unsupported};
use crate::image::Image;
use crate::model::{Format, Object, Role, SymbolKind};

type SectionHeader = pe::ImageSectionHeader;

/// A COMDAT's checksum: CRC-32 that starts from zero and is not inverted.
fn checksum(data: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(u32::MAX);
    hasher.update(data);
    !hasher.finalize()
}

pub fn write(object: &Object, image: &Image) -> Result<Vec<u8>> {
    if object.format == Format::BigCoff {
        write_form::<pe::AnonObjectHeaderBigobj>(
            object,
            image,
            offset_of!(pe::AnonObjectHeaderBigobj, pointer_to_symbol_table),
        )
    } else {
        write_form::<pe::ImageFileHeader>(object, image, offset_of!(pe::ImageFileHeader, pointer_to_symbol_table))
    }
}

fn store(file: &mut [u8], at: usize, value: u64) {
    write_uint(&mut file[at..at + 4], value);
}

fn write_form<Coff: CoffHeader>(object: &Object, image: &Image, symbol_pointer: usize) -> Result<Vec<u8>> {
    let mut table = 0;
    let header = Coff::parse(object.bytes, &mut table)?;
    let headers = header.sections(object.bytes, table)?;
    let header_at = |nth: usize| table as usize + nth * size_of::<SectionHeader>();

    // All that keeps its size is changed first, at its old offset.
    let mut file = object.bytes.to_vec();
    let mut splices = Vec::new();
    for (nth, (header, changed)) in headers.iter().zip(&image.sections[1..]).enumerate() {
        let entries = header.coff_relocations(object.bytes)?;
        for reloc in &changed.relocs {
            let at = pod::bytes_of(&entries[reloc.index as usize]).as_ptr().addr() - object.bytes.as_ptr().addr();
            store(&mut file, at, header.virtual_address.get(LE).wrapping_add(reloc.offset.0).into());
        }
        if let Some(first) = entries.first().filter(|_| !changed.dropped.is_empty()) {
            let table = pod::bytes_of(first).as_ptr().addr() - object.bytes.as_ptr().addr();
            drop_relocations(&mut file, header_at(nth), table..table + size_of_val(entries), &changed.dropped);
        }
        if let Some(align) = changed.align {
            let flags = header.characteristics.get(LE).0 & !pe::IMAGE_SCN_ALIGN_MASK;
            let flags = flags | (align.ilog2() + 1) << pe::IMAGE_SCN_ALIGN_MASK.trailing_zeros();
            store(&mut file, header_at(nth) + offset_of!(SectionHeader, characteristics), flags.into());
        }
        if let Some(data) = &changed.data {
            let start = header.pointer_to_raw_data.get(LE) as usize;
            store(&mut file, header_at(nth) + offset_of!(SectionHeader, size_of_raw_data), data.len() as u64);
            splices.push((start..start + object.sections[nth + 1].data.len(), data));
        }
    }
    symbols(header, object, image, &mut file)?;
    long_checksums(object, image, &mut file);

    splices.sort_by_key(|(range, _)| range.start);
    let mut ends = vec![(header_at(headers.len()), 0)];
    for (range, data) in &splices {
        let (end, shift) = ends[ends.len() - 1];
        if range.start < end {
            return Err(damaged!("a section overlaps another, or the headers"));
        }
        ends.push((range.end, shift + data.len() as i64 - range.len() as i64));
    }
    let pointers = [offset_of!(SectionHeader, pointer_to_raw_data), offset_of!(SectionHeader, pointer_to_relocations)];
    for at in (0..headers.len()).flat_map(|nth| pointers.map(|field| header_at(nth) + field)).chain([symbol_pointer]) {
        let old = read_uint(&file[at..at + 4]);
        let shift = ends[..ends.partition_point(|&(end, _)| end as u64 <= old)].last().map_or(0, |&(_, shift)| shift);
        let new = u32::try_from(old as i64 + shift).map_err(|_| unsupported!("the object would outgrow 4 GiB"))?;
        store(&mut file, at, new.into());
    }

    let mut out = Vec::with_capacity(file.len().saturating_add_signed(ends[ends.len() - 1].1 as isize));
    let mut copied = 0;
    for (range, data) in splices {
        out.extend(&file[copied..range.start]);
        out.extend(data);
        copied = range.end;
    }
    out.extend(&file[copied..]);
    Ok(out)
}

/// Closes a table of relocations up over some of its entries. `header` is where its section's header stands.
fn drop_relocations(file: &mut [u8], header: usize, table: Range<usize>, dropped: &[u32]) {
    const SIZE: usize = size_of::<pe::ImageRelocation>();
    let entries =
        (0..).zip(file[table.clone()].chunks(SIZE)).filter(|(index, _)| dropped.binary_search(index).is_err());
    let kept: Vec<u8> = entries.flat_map(|(_, entry)| entry).copied().collect();
    file[table.start..][..kept.len()].copy_from_slice(&kept);
    // A long table opens with an entry that holds its length, itself included.
    let pointer = read_uint(&file[header + offset_of!(SectionHeader, pointer_to_relocations)..][..4]) as usize;
    match pointer == table.start {
        true => write_uint(
            &mut file[header + offset_of!(SectionHeader, number_of_relocations)..][..2],
            (kept.len() / SIZE) as u64,
        ),
        false => store(file, pointer, (kept.len() / SIZE + 1) as u64),
    }
}

/// Stores the symbols' values, and the lengths and checksums in their auxiliary records.
fn symbols<Coff: CoffHeader>(header: &Coff, object: &Object, image: &Image, file: &mut [u8]) -> Result<()> {
    let table = header.symbols(object.bytes)?;
    let entry_at = |index: usize| header.pointer_to_symbol_table() as usize + index * size_of::<Coff::SymbolBytes>();
    for moved in &image.symbols {
        let index = moved.index as usize;
        store(file, entry_at(index) + offset_of!(pe::ImageSymbol, value), moved.value.0.into());
        if object.symbols[index].size > 0 {
            let size = if table.symbol(SymbolIndex(index))?.has_aux_function() {
                offset_of!(pe::ImageAuxSymbolFunction, total_size)
            } else {
                offset_of!(pe::ImageAuxSymbolSection, length)
            };
            store(file, entry_at(index + 1) + size, moved.size);
        }
    }
    for (index, symbol) in object.symbols.iter().enumerate().filter(|(_, symbol)| symbol.kind == SymbolKind::Section) {
        let Some(data) = symbol.section.and_then(|id| image.sections[id.index()].data.as_ref()) else { continue };
        if table.aux_section(SymbolIndex(index))?.check_sum.get(LE) != 0 {
            let at = entry_at(index + 1) + offset_of!(pe::ImageAuxSymbolSection, check_sum);
            store(file, at, checksum(data).into());
        }
    }
    Ok(())
}

/// `.chks64` holds a hash of each section, by which MSVC's linker tells sections apart. Its algorithm is not documented, so
/// a changed section's is mixed with the change: equal sections keep equal hashes, and others get different ones.
fn long_checksums(object: &Object, image: &Image, file: &mut [u8]) {
    for (_, table) in object.sections_with(Role::Index).filter(|(_, table)| !table.data.is_empty()) {
        let start = table.data.as_ptr().addr() - object.bytes.as_ptr().addr();
        let slots = file[start..][..table.data.len()].chunks_exact_mut(8);
        for (slot, changed) in slots.zip(&image.sections[1..]) {
            if let Some(data) = changed.data.as_ref().filter(|_| read_uint(slot) != 0) {
                write_uint(slot, read_uint(slot) ^ (u64::from(checksum(data)) << 32 | data.len() as u64));
            }
        }
    }
}
