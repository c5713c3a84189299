//! Writes a PE image: the input, with changed sections laid over their old bytes, any added section, and a new checksum.

use std::mem::offset_of;

use object::pe;

use super::headers::{Headers, Optional};
use super::new_section;
use crate::bytes::{read_uint, write_uint};
use crate::error::{Result, damaged};
use crate::image::Overlay;
use crate::loaded::Loaded;
use crate::model::Object;

pub fn overwrite(object: &Object, loaded: &Loaded, overlay: &Overlay) -> Result<Vec<u8>> {
    let headers = Headers::read(object).ok_or_else(|| damaged!("the headers cannot be read"))?;
    let mut out = object.bytes.to_vec();
    overlay.writes.keys().for_each(|&id| overlay.apply(id, &mut out[loaded.file_offsets[id.index()]..]));
    if let Some((entry, signature)) = &headers.signature {
        out[*entry..][..size_of::<pe::ImageDataDirectory>()].fill(0);
        if signature.end == out.len() && signature.start >= headers.sections.end {
            out.truncate(signature.start);
        }
    }
    if !overlay.new_sections.is_empty() {
        new_section::add(object, &overlay.new_sections, &mut out)?;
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

/// The one's-complement sum of the file's 16-bit words, plus its length.
fn checksum(file: &[u8]) -> u64 {
    let mut sum: u64 = file.chunks(2).map(read_uint).sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    sum + file.len() as u64
}
