//! Writes a linked ELF file: the input, with changed sections laid over their old bytes, and any new segments.

use object::LittleEndian;
use object::read::elf::{FileHeader, SectionHeader};

use super::{Header32, Header64, LE, compression, new_segments};
use crate::bytes::write_uint;
use crate::error::{Error, Result, unsupported};
use crate::image::{Overlay, plain_name};
use crate::model::{Format, Object};

/// Enough for the alignment and the header of a section.
const SPARE: usize = 1 << 13;

pub fn overwrite(object: &Object, overlay: &Overlay) -> Result<Vec<u8>> {
    if object.format == Format::Elf32 {
        overwrite_class::<Header32>(object, overlay)
    } else {
        overwrite_class::<Header64>(object, overlay)
    }
}

fn overwrite_class<Elf: FileHeader<Endian = LittleEndian>>(object: &Object, overlay: &Overlay) -> Result<Vec<u8>> {
    let headers = Elf::parse(object.bytes)?.section_headers(LE, object.bytes)?;
    // Room for all that is added, so that a large file is not copied once more as it grows.
    let added = overlay.new_sections.iter().map(|(_, bytes)| bytes).chain(overlay.unloaded.values().flatten());
    let mut out = Vec::with_capacity(object.bytes.len() + added.map(|bytes| bytes.len() + SPARE).sum::<usize>());
    out.extend_from_slice(object.bytes);
    let mut repacked = Vec::new();
    let is_replaced = |id| overlay.unloaded.contains_key(&*plain_name(object.section(id).name));
    for &id in overlay.writes.keys().filter(|&&id| !is_replaced(id)) {
        let (header, section) = (&headers[id.index()], object.section(id));
        match compression::detect::<Elf>(header, section.name, header.data(LE, object.bytes)?)? {
            None => overlay.apply(id, &mut out[header.sh_offset(LE).into() as usize..]),
            Some(packed) => {
                let mut data = section.data.to_vec();
                overlay.apply(id, &mut data);
                repacked.push((id.index(), packed.repack(&data)?));
            }
        }
    }
    let word = usize::from(object.pointer_size());
    for (index, packed) in repacked {
        let (mut offset, room) = headers[index].file_range(LE).unwrap_or_default();
        if packed.len() as u64 <= room {
            out[offset as usize..][..packed.len()].copy_from_slice(&packed);
        } else if object.loaded.as_ref().is_some_and(|loaded| loaded.trailer.is_empty()) {
            out.resize(out.len().next_multiple_of(word), 0);
            offset = out.len() as u64;
            out.extend(&packed);
        } else {
            return Err(unsupported!("a compressed debug section would grow, and data follows the last section"));
        }
        // The offset and the size follow the name, the type, the flags and the address.
        let at =
            Elf::parse(&out[..])?.e_shoff(LE).into() as usize + index * size_of::<Elf::SectionHeader>() + 8 + 2 * word;
        write_uint(&mut out[at..][..word], offset);
        write_uint(&mut out[at + word..][..word], packed.len() as u64);
    }
    if !overlay.new_sections.is_empty() {
        new_segments::add(object, overlay, &mut out)?;
    } else if !overlay.unloaded.is_empty() {
        return Err(Error::InvalidEdit("sections are replaced only in a file that gains segments".into()));
    }
    Ok(out)
}
