//! Compares the headers of two PE images.
//!
//! They are equal but for the checksum, a signature that was dropped, and what an added section changes.

use std::mem::offset_of;

use object::LittleEndian as LE;
use object::pe::{self, ImageOptionalHeader64 as Optional};
use object::read::pe::{ImageNtHeaders, ImageOptionalHeader};

use crate::bytes::read_uint;
use crate::model::Object;
use crate::verify::{Verdict, require};

pub(super) fn compare(old: &Object, new: &Object) -> Verdict {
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

fn compare_class<Nt: ImageNtHeaders>(old: &Object, new: &Object) -> Verdict {
    let read = |bytes| read::<Nt>(bytes).map_err(|error| error.to_string());
    let (before, after) = (read(old.bytes)?, read(new.bytes)?);
    let offset_of = |part: *const u8| part.addr() - old.bytes.as_ptr().addr();
    let optional = offset_of(std::ptr::from_ref(before.nt.optional_header()).cast());
    let end = offset_of(before.sections.as_ptr_range().end.cast());
    let checksum = optional + offset_of!(Optional, check_sum);

    let mut free = vec![(checksum, 4)];
    let dropped = before.signature.filter(|_| after.signature.is_none());
    free.extend(dropped.map(|entry| (offset_of(std::ptr::from_ref(entry).cast()), size_of_val(entry))));
    if new.has_annex() && !old.has_annex() {
        let file = offset_of(std::ptr::from_ref(before.nt.file_header()).cast());
        let sizes = [offset_of!(Optional, size_of_code), offset_of!(Optional, size_of_image)];
        free.extend(sizes.map(|field| (optional + field, 4)));
        free.push((file + offset_of!(pe::ImageFileHeader, number_of_sections), 2));
        require!(
            is_added_soundly(&before, &after),
            "the added section is out of place, or has other rights than to read and run"
        );
    }
    let is_free = |at: usize| free.iter().any(|&(start, size)| (start..start + size).contains(&at));
    require!((0..end).all(|at| old.bytes.get(at) == new.bytes.get(at) || is_free(at)), "the headers differ");

    let stored = |file: &[u8]| file.get(checksum..checksum + 4).map_or(0, read_uint);
    let is_true = match stored(old.bytes) {
        0 => stored(new.bytes) == 0,
        _ => old.bytes == new.bytes || stored(new.bytes) == sum_without(new.bytes, checksum),
    };
    require!(is_true, "the checksum is wrong");
    Ok(())
}

fn is_added_soundly<Nt: ImageNtHeaders>(before: &Headers<Nt>, after: &Headers<Nt>) -> bool {
    let Some([added]) = after.sections.get(before.sections.len()..) else { return false };
    let (start, size) = (added.virtual_address.get(LE), added.virtual_size.get(LE));
    let optional = after.nt.optional_header();
    added.characteristics.get(LE) == pe::IMAGE_SCN_CNT_CODE | pe::IMAGE_SCN_MEM_EXECUTE | pe::IMAGE_SCN_MEM_READ
        && Some(start)
            == before.nt.optional_header().size_of_image().checked_next_multiple_of(optional.section_alignment())
        && start.checked_add(size).and_then(|end| end.checked_next_multiple_of(optional.section_alignment()))
            == Some(optional.size_of_image())
        && size <= added.size_of_raw_data.get(LE)
        && added.pointer_to_raw_data.get(LE).is_multiple_of(optional.file_alignment())
}

/// The checksum of a file that holds it at `field`.
fn sum_without(file: &[u8], field: usize) -> u64 {
    let weigh = |range: std::ops::Range<usize>| range.map(|at| u64::from(file[at]) << (at % 2 * 8)).sum::<u64>();
    let sum = weigh(0..field) + weigh((field + 4).min(file.len())..file.len());
    (sum - 1) % 0xffff + 1 + file.len() as u64
}
