//! Writes a PE image: the input, with changed sections laid over their old bytes, any added section, and a new checksum.

use std::mem::offset_of;

use goblin::pe::header::{Header, SIZEOF_COFF_HEADER, SIZEOF_PE_MAGIC};
use object::pe;

use crate::bytes::{read_uint, write_uint};
use crate::error::Result;
use crate::image::Overlay;
use crate::loaded::{ANNEX, Loaded};
use crate::model::Object;

type Optional = pe::ImageOptionalHeader64;
const SECTION_HEADER: usize = size_of::<pe::ImageSectionHeader>();
/// The largest alignment within a file that the format allows.
const FILE_ALIGN_LIMIT: u32 = 1 << 16;

/// Where the headers stand. The fields that a rewrite changes have the same offsets in both forms of the optional header.
struct Headers {
    file: usize,
    optional: usize,
    sections_end: usize,
    size: usize,
    file_align: u32,
    section_align: u32,
    image_size: u32,
    /// The directory entry of the signature, and the signature.
    signature: Option<(usize, std::ops::Range<usize>)>,
}

impl Headers {
    fn read(object: &Object) -> Option<Self> {
        let header = Header::parse(object.bytes).ok()?;
        let (coff, optional) = (header.coff_header, header.optional_header?);
        let file = header.dos_header.pe_pointer as usize + SIZEOF_PE_MAGIC;
        let start = file + SIZEOF_COFF_HEADER;
        let directories =
            start + if object.bitness == 64 { size_of::<Optional>() } else { size_of::<pe::ImageOptionalHeader32>() };
        let entry = directories + pe::IMAGE_DIRECTORY_ENTRY_SECURITY * size_of::<pe::ImageDataDirectory>();
        let signature = optional.data_directories.get_certificate_table().filter(|table| table.size > 0);
        Some(Self {
            file,
            optional: start,
            sections_end: start
                + usize::from(coff.size_of_optional_header)
                + usize::from(coff.number_of_sections) * SECTION_HEADER,
            size: optional.windows_fields.size_of_headers as usize,
            file_align: optional.windows_fields.file_alignment,
            section_align: optional.windows_fields.section_alignment,
            image_size: optional.windows_fields.size_of_image,
            signature: signature.map(|table| {
                (entry, table.virtual_address as usize..table.virtual_address as usize + table.size as usize)
            }),
        })
    }

    /// The image-relative address of an added section. It needs a free header, and the file's end to itself.
    fn annex(&self, object: &Object, loaded: &Loaded) -> Option<u32> {
        let slot = object.bytes.get(self.sections_end..self.sections_end + SECTION_HEADER)?;
        let is_free = self.sections_end + SECTION_HEADER <= self.size && slot.iter().all(|&byte| byte == 0);
        let is_last = self.signature.as_ref().is_none_or(|(_, signature)| signature.end == object.bytes.len());
        let is_paged =
            (1..=FILE_ALIGN_LIMIT).contains(&self.file_align) && (0x1000..=1 << 24).contains(&self.section_align);
        let is_possible = is_free
            && is_last
            && is_paged
            && !object.has_annex()
            && loaded.trailer.iter().all(|&byte| byte == 0)
            && loaded.trailer.len() < 8;
        self.image_size.checked_next_multiple_of(self.section_align).filter(|&address| is_possible && address < 1 << 30)
    }
}

/// Where an added section would be loaded, if the image can take one.
pub(crate) fn annex_address(object: &Object) -> Option<u64> {
    let loaded = object.loaded.as_ref()?;
    // Stubs would need an entry in `.eh_frame`, whose start the image's own code holds.
    let has_frames = object.sections_with(crate::model::Role::EhFrame).next().is_some();
    Some(loaded.base? + u64::from(Headers::read(object)?.annex(object, loaded).filter(|_| !has_frames)?))
}

pub(crate) fn overwrite(object: &Object, loaded: &Loaded, overlay: &Overlay) -> Result<Vec<u8>> {
    let headers = Headers::read(object).ok_or_else(|| crate::error::damaged!("the headers cannot be read"))?;
    let mut out = object.bytes.to_vec();
    overlay.writes.keys().for_each(|&id| overlay.apply(id, &mut out[loaded.file_offsets[id.index()]..]));
    if let Some((entry, signature)) = &headers.signature {
        out[*entry..][..size_of::<pe::ImageDataDirectory>()].fill(0);
        if signature.end == out.len() && signature.start >= headers.sections_end {
            out.truncate(signature.start);
        }
    }
    if let Some(address) = headers.annex(object, loaded).filter(|_| !overlay.annex.is_empty()) {
        add_section(&headers, address, &overlay.annex, &mut out);
    }
    let field = headers.optional + offset_of!(Optional, check_sum);
    // Zero means that the linker made none.
    if read_uint(&out[field..][..4]) != 0 {
        out[field..][..4].fill(0);
        let sum = checksum(&out);
        write_uint(&mut out[field..][..4], sum);
    }
    Ok(out)
}

fn add_section(headers: &Headers, address: u32, code: &[u8], out: &mut Vec<u8>) {
    let align = headers.file_align as usize;
    let (offset, stored) = (out.len().next_multiple_of(align), code.len().next_multiple_of(align));
    out.resize(offset, 0);
    out.extend(code);
    out.resize(offset + stored, 0);
    let flags = pe::IMAGE_SCN_CNT_CODE | pe::IMAGE_SCN_MEM_EXECUTE | pe::IMAGE_SCN_MEM_READ;
    let words = [code.len() as u32, address, stored as u32, offset as u32, 0, 0, 0, flags.0];
    out[headers.sections_end..][..ANNEX.len()].copy_from_slice(ANNEX);
    out[headers.sections_end + 8..][..SECTION_HEADER - 8].copy_from_slice(&words.map(u32::to_le_bytes).concat());

    let end = (u64::from(address) + code.len() as u64).next_multiple_of(headers.section_align.into());
    write_uint(&mut out[headers.optional + offset_of!(Optional, size_of_image)..][..4], end);
    let mut add = |at: usize, size: usize, amount: usize| {
        let field = &mut out[at..][..size];
        write_uint(field, read_uint(field) + amount as u64);
    };
    add(headers.file + offset_of!(pe::ImageFileHeader, number_of_sections), 2, 1);
    add(headers.optional + offset_of!(Optional, size_of_code), 4, stored);
}

/// The one's-complement sum of the file's 16-bit words, plus its length.
fn checksum(file: &[u8]) -> u64 {
    let mut sum: u64 = file.chunks(2).map(read_uint).sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    sum + file.len() as u64
}
