//! Compares the headers of two PE images.
//!
//! They are equal but for the checksum, a signature that was dropped, and what an added section changes.

use std::mem::offset_of;

use object::pe::{self, ImageOptionalHeader64 as Optional};
use object::read::pe::{ImageNtHeaders, ImageOptionalHeader};
use object::{LittleEndian as LE, bytes_of};
use padfn_format::bytes::read_uint;
use padfn_format::model::Object;

use super::{Mismatch, require};

const CHECKSUM_SIZE: usize = 4;

pub(super) fn compare(old: &Object, new: &Object) -> Result<(), Mismatch> {
    match old.bitness {
        64 => compare_class::<pe::ImageNtHeaders64>(old, new),
        _ => compare_class::<pe::ImageNtHeaders32>(old, new),
    }
}

struct Headers<'h, Nt> {
    nt: &'h Nt,
    signature: Option<&'h pe::ImageDataDirectory>,
    sections: &'h [pe::ImageSectionHeader],
}

fn read<Nt: ImageNtHeaders>(bytes: &[u8]) -> object::Result<Headers<'_, Nt>> {
    let mut offset = pe::ImageDosHeader::parse(bytes)?.nt_headers_offset().into();
    let (nt, directories) = Nt::parse(bytes, &mut offset)?;
    let signature = directories.iter().nth(pe::IMAGE_DIRECTORY_ENTRY_SECURITY).filter(|entry| entry.size.get(LE) > 0);
    Ok(Headers { nt, signature, sections: nt.sections(bytes, offset)?.iter().as_slice() })
}

fn compare_class<Nt: ImageNtHeaders>(old: &Object, new: &Object) -> Result<(), Mismatch> {
    let read = |bytes| read::<Nt>(bytes);
    let (before, after) = (read(old.bytes)?, read(new.bytes)?);
    let offset_of = |part: *const u8| part.addr() - old.bytes.as_ptr().addr();
    let optional = offset_of(std::ptr::from_ref(before.nt.optional_header()).cast());
    let end = offset_of(before.sections.as_ptr_range().end.cast());
    let checksum = optional + offset_of!(Optional, check_sum);

    // The offset and the size of each field that may differ.
    let mut free = vec![(checksum, CHECKSUM_SIZE)];
    let dropped = before.signature.filter(|_| after.signature.is_none());
    free.extend(dropped.map(|entry| (offset_of(std::ptr::from_ref(entry).cast()), size_of_val(entry))));
    if after.sections.len() > before.sections.len() {
        let file = offset_of(std::ptr::from_ref(before.nt.file_header()).cast());
        let sizes = [offset_of!(Optional, size_of_code), offset_of!(Optional, size_of_image)];
        free.extend(sizes.map(|field| (optional + field, size_of::<u32>())));
        free.push((file + offset_of!(pe::ImageFileHeader, number_of_sections), size_of::<u16>()));
        // The caller has read the symbols through this pointer, and compared them.
        free.push((file + offset_of!(pe::ImageFileHeader, pointer_to_symbol_table), size_of::<u32>()));
        free.push((end - size_of_val(before.sections), size_of_val(before.sections)));
        require(is_added_soundly(old, &before, &after), || Mismatch::AddedSection)?;
    }
    let is_free = |at: usize| free.iter().any(|&(start, size)| (start..start + size).contains(&at));
    require((0..end).all(|at| old.bytes.get(at) == new.bytes.get(at) || is_free(at)), || Mismatch::Headers)?;

    let stored = |file: &[u8]| file.get(checksum..checksum + CHECKSUM_SIZE).map_or(0, read_uint);
    let is_true = match stored(old.bytes) {
        0 => stored(new.bytes) == 0,
        _ => old.bytes == new.bytes || stored(new.bytes) == sum_without(new.bytes, checksum),
    };
    require(is_true, || Mismatch::Checksum)?;
    Ok(())
}

/// Whether the output has one more section, of code, with no hole ahead of it. Only debug sections may follow it, as those move.
fn is_added_soundly<Nt: ImageNtHeaders>(old: &Object, before: &Headers<Nt>, after: &Headers<Nt>) -> bool {
    let is_same =
        |(one, other): &(&pe::ImageSectionHeader, &pe::ImageSectionHeader)| bytes_of(*one) == bytes_of(*other);
    let position = before.sections.iter().zip(after.sections).take_while(is_same).count();
    let Some((added, later)) = after.sections[position..].split_first() else { return false };
    let (moved, optional) = (&before.sections[position..], after.nt.optional_header());
    let aligned = |size: u32| u64::from(size).checked_next_multiple_of(optional.section_alignment().into());
    let (Some(old_end), Some(size)) =
        (aligned(before.nt.optional_header().size_of_image()), aligned(added.virtual_size.get(LE)))
    else {
        return false;
    };
    let address = |section: &pe::ImageSectionHeader| u64::from(section.virtual_address.get(LE));
    // The model counts sections from one.
    let have_followed =
        moved.iter().zip(later).zip(old.sections.iter().skip(position + 1)).all(|((before, after), section)| {
            let (virtual_address, pointer_to_raw_data) = (before.virtual_address, before.pointer_to_raw_data);
            [".debug", ".zdebug", ".stab", ".gnu_debug"].iter().any(|stem| section.label().starts_with(stem))
                && address(after) == address(before) + size
                && bytes_of(before)
                    == bytes_of(&pe::ImageSectionHeader { virtual_address, pointer_to_raw_data, ..*after })
        });
    added.characteristics.get(LE) == pe::IMAGE_SCN_CNT_CODE | pe::IMAGE_SCN_MEM_EXECUTE | pe::IMAGE_SCN_MEM_READ
        && address(added) == moved.first().map_or(old_end, address)
        && moved.len() == later.len()
        && have_followed
        && old_end + size == optional.size_of_image().into()
        && added.virtual_size.get(LE) <= added.size_of_raw_data.get(LE)
        && added.pointer_to_raw_data.get(LE).is_multiple_of(optional.file_alignment())
}

/// The checksum of a file that holds it at `field`: the ones' complement sum of its 16-bit words, plus its size.
fn sum_without(file: &[u8], field: usize) -> u64 {
    let weigh = |range: std::ops::Range<usize>| range.map(|at| u64::from(file[at]) << (at % 2 * 8)).sum::<u64>();
    let sum = weigh(0..field) + weigh((field + CHECKSUM_SIZE).min(file.len())..file.len());
    (sum - 1) % u64::from(u16::MAX) + 1 + file.len() as u64
}
