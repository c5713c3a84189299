//! Writes a linked ELF file: the input, with changed sections laid over their old bytes.

use object::LittleEndian;
use object::read::elf::{FileHeader, SectionHeader};

use super::{Header32, Header64, LE, annex, compression};
use crate::bytes::write_uint;
use crate::error::{Result, unsupported};
use crate::image::Overlay;
use crate::model::{Format, Object};

/// Where an added segment would be loaded, if the file can take one.
pub(crate) fn annex_address(object: &Object) -> Option<u64> {
    let plan =
        if object.format == Format::Elf32 { annex::plan::<Header32>(object) } else { annex::plan::<Header64>(object) };
    plan.map(|plan| plan.address)
}

pub(crate) fn overwrite(object: &Object, overlay: &Overlay) -> Result<Vec<u8>> {
    if object.format == Format::Elf32 {
        overwrite_class::<Header32>(object, overlay)
    } else {
        overwrite_class::<Header64>(object, overlay)
    }
}

fn overwrite_class<Elf: FileHeader<Endian = LittleEndian>>(object: &Object, overlay: &Overlay) -> Result<Vec<u8>> {
    let headers = Elf::parse(object.bytes)?.section_headers(LE, object.bytes)?;
    let mut out = object.bytes.to_vec();
    let mut repacked = Vec::new();
    for &id in overlay.writes.keys() {
        let (header, section) = (&headers[id.index()], object.section(id));
        match compression::detect::<Elf>(header, section.name, header.data(LE, object.bytes)?)? {
            None => overlay.apply(id, &mut out[header.sh_offset(LE).into() as usize..]),
            Some(packed) => {
                let mut data = section.data.to_vec();
                overlay.apply(id, &mut data);
                let data = packed.repack(&data).map_err(|error| unsupported!("cannot compress a section: {error}"))?;
                repacked.push((id.index(), data));
            }
        }
    }
    if let Some(plan) = annex::plan::<Elf>(object).filter(|_| !overlay.annex.is_empty()) {
        annex::add::<Elf>(object, &plan, &overlay.annex, &mut out)?;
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
    Ok(out)
}
