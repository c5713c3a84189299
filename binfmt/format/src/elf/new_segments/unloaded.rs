//! Replaces, adds and drops sections that are not loaded. They follow all that is loaded, and are laid out anew, in their order.

use std::borrow::Cow;

use object::read::elf::{FileHeader, SectionHeader as _, Sym};
use object::{LittleEndian, elf, pod};
use rayon::prelude::*;

use super::UNLOADED_ALIGN;
use crate::elf::headers::{Headers, SectionHeader, is_loaded, mapped_range, stored_range};
use crate::elf::{Header32, Header64, LE, STRINGS, SYMBOLS, compression};
use crate::error::{Error, Result, damaged};
use crate::image::{Overlay, plain_name};
use crate::model::Object;

/// Gives the indices of the sections that are dropped, sorted. The input's sections must still have their indices in `headers`.
/// `names` is the table of the sections' names, which the caller writes.
pub(super) fn rewrite(
    object: &Object,
    overlay: &Overlay,
    headers: &mut Headers,
    names: &mut Vec<u8>,
    out: &mut Vec<u8>,
) -> Result<Vec<usize>> {
    if overlay.unloaded.is_empty() {
        return Ok(Vec::new());
    }
    let rewrite = if headers.is_64 { rewrite_class::<Header64> } else { rewrite_class::<Header32> };
    rewrite(object, overlay, headers, names, out)
}

fn rewrite_class<Elf: FileHeader<Endian = LittleEndian>>(
    object: &Object,
    overlay: &Overlay,
    headers: &mut Headers,
    names: &mut Vec<u8>,
    out: &mut Vec<u8>,
) -> Result<Vec<usize>> {
    let old_headers = Elf::parse(object.bytes)?.section_headers(LE, object.bytes)?;
    let (mut dropped, mut replaced) = (Vec::new(), Vec::new());
    for (index, section) in object.sections.iter().enumerate().skip(1).filter(|&(index, _)| index != headers.names) {
        match overlay.unloaded.get(&*plain_name(section.name)) {
            None => {}
            Some(None) => dropped.extend((!is_loaded(&headers.sections[index])).then_some(index)),
            Some(Some(_)) if is_loaded(&headers.sections[index]) => {
                return Err(Error::InvalidEdit(format!("{} is loaded, so it cannot be replaced", section.label())));
            }
            Some(Some(bytes)) => {
                let header = &old_headers[index];
                replaced.push((
                    index,
                    bytes,
                    compression::detect::<Elf>(header, section.name, header.data(LE, object.bytes)?)?,
                ));
            }
        }
    }
    let mut index_of_strings = object.sections.iter().position(|section| section.name == STRINGS);
    for (name, bytes) in &overlay.unloaded {
        if let Some(bytes) =
            bytes.as_ref().filter(|_| object.sections.iter().all(|old| *plain_name(old.name) != **name))
        {
            // Names come in their order, so the strings are known ahead of the symbols.
            index_of_strings = index_of_strings.or((name == STRINGS).then_some(headers.sections.len()));
            replaced.push((headers.sections.len(), bytes, None));
            headers
                .sections
                .push(SectionHeader { sh_name: names.len() as u32, ..new_header::<Elf>(name, index_of_strings) });
            names.extend(name.iter().chain(&[0]));
        }
    }
    let stored = replaced.into_par_iter().map(|(index, bytes, packing)| {
        Ok((index, packing.map_or(Ok(Cow::Borrowed(&bytes[..])), |packing| packing.repack(bytes).map(Cow::Owned))?))
    });
    let stored: Vec<_> = stored.collect::<Result<_>>()?;

    // What stays is moved down over what has gone, and the new bytes follow it.
    let cut = headers.loads().map(|load| mapped_range(load).end).max().unwrap_or(0);
    let is_gone = |index: usize| dropped.binary_search(&index).is_ok() || stored.iter().any(|(it, _)| *it == index);
    let mut kept: Vec<_> = (headers.sections.iter_mut().enumerate())
        .filter(|(index, header)| !is_loaded(header) && header.sh_offset >= cut && !is_gone(*index))
        .filter_map(|(index, header)| (index != headers.names).then_some(header))
        .collect();
    kept.sort_by_key(|header| header.sh_offset);
    let align = |header: &SectionHeader| header.sh_addralign.clamp(1, UNLOADED_ALIGN);
    let mut end = cut;
    for header in kept {
        let from = stored_range(header);
        if from.is_empty() {
            header.sh_offset = end;
            continue;
        }
        if from.start < end {
            return Err(damaged!("sections that are not loaded overlap"));
        }
        // One that was not aligned must not move up, over the next.
        header.sh_offset = end.next_multiple_of(align(header)).min(from.start);
        out.copy_within(from.start as usize..from.end as usize, header.sh_offset as usize);
        end = stored_range(header).end;
    }
    out.resize(end as usize, 0);
    for (index, bytes) in stored {
        let header = &mut headers.sections[index];
        out.resize(out.len().next_multiple_of(align(header) as usize), 0);
        (header.sh_offset, header.sh_size) = (out.len() as u64, bytes.len() as u64);
        out.extend_from_slice(&bytes);
        if header.sh_type == elf::SHT_SYMTAB {
            let symbols = pod::slice_from_all_bytes::<Elf::Sym>(&bytes).unwrap_or_default();
            header.sh_info = symbols.iter().take_while(|symbol| symbol.is_local()).count() as u32;
        }
    }
    Ok(dropped)
}

/// The name tells a section's type.
fn new_header<Elf: FileHeader>(name: &[u8], index_of_strings: Option<usize>) -> SectionHeader {
    let plain = SectionHeader { sh_type: elf::SHT_PROGBITS, sh_addralign: 1, ..SectionHeader::default() };
    match name {
        STRINGS => SectionHeader { sh_type: elf::SHT_STRTAB, ..plain },
        SYMBOLS => SectionHeader {
            sh_type: elf::SHT_SYMTAB,
            sh_link: index_of_strings.unwrap_or(0) as u32,
            sh_addralign: size_of::<Elf::Word>() as u64,
            sh_entsize: size_of::<Elf::Sym>() as u64,
            ..plain
        },
        _ => plain,
    }
}
