//! Writes an ELF object again, with every section and symbol at its old index and the sections in their old order.

use std::mem::offset_of;

use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, elf, pod};

use super::{Header32, Header64, LE, compression, relocs};
use crate::bytes::write_uint;
use crate::error::{Result, unsupported};
use crate::image::{Image, MovedSymbol};
use crate::model::{Format, Object};

/// No reader of an object maps its sections, so a larger alignment in the file would only waste space.
const FILE_ALIGN_LIMIT: usize = 64;

/// Where the fields that a rewrite changes stand, in one class of file. Each size follows its offset or value.
struct Class {
    word: usize,
    e_shoff: usize,
    sh_offset: usize,
    sh_addralign: usize,
    st_value: usize,
}

macro_rules! class {
    ($word:literal, $file:ident, $section:ident, $symbol:ident) => {
        Class {
            word: $word,
            e_shoff: offset_of!(elf::$file<LittleEndian>, e_shoff),
            sh_offset: offset_of!(elf::$section<LittleEndian>, sh_offset),
            sh_addralign: offset_of!(elf::$section<LittleEndian>, sh_addralign),
            st_value: offset_of!(elf::$symbol<LittleEndian>, st_value),
        }
    };
}

impl Class {
    fn store(&self, bytes: &mut [u8], at: usize, words: &[u64]) {
        for (field, &word) in bytes[at..].chunks_exact_mut(self.word).zip(words) {
            write_uint(field, word);
        }
    }
}

pub fn write(object: &Object, image: &Image) -> Result<Vec<u8>> {
    if object.format == Format::Elf32 {
        write_class::<Header32>(object, image, &class!(4, FileHeader32, SectionHeader32, Sym32))
    } else {
        write_class::<Header64>(object, image, &class!(8, FileHeader64, SectionHeader64, Sym64))
    }
}

fn write_class<Elf: FileHeader<Endian = LittleEndian>>(
    object: &Object,
    image: &Image,
    class: &Class,
) -> Result<Vec<u8>> {
    let file = Elf::parse(object.bytes)?;
    let headers = file.section_headers(LE, object.bytes)?;
    let mut order: Vec<usize> =
        (0..headers.len()).filter(|&index| headers[index].sh_type(LE) != elf::SHT_NULL).collect();
    order.sort_by_key(|&index| headers[index].sh_offset(LE).into());

    let mut table = pod::bytes_of_slice(headers).to_vec();
    let mut old_end = file.e_shoff(LE).into() as usize + table.len();
    let mut out = Vec::with_capacity(object.bytes.len() + object.bytes.len() / 16 + 1024);
    out.extend(pod::bytes_of(file));
    for index in order {
        let header = &headers[index];
        let start_of_header = index * size_of::<Elf::SectionHeader>();
        let at = start_of_header + class.sh_offset;
        let Some((old_offset, old_size)) = header.file_range(LE) else {
            class.store(&mut table, at, &[out.len() as u64]);
            continue;
        };
        if old_size > 0 {
            old_end = old_end.max((old_offset + old_size) as usize);
        }
        let align = (object.sections[index].align as usize).min(FILE_ALIGN_LIMIT);
        out.resize(out.len().next_multiple_of(align), 0);
        let start = out.len();
        append::<Elf>(&mut out, object, image, class, index, header)?;
        class.store(&mut table, at, &[start as u64, (out.len() - start) as u64]);
        if let Some(align) = image.sections[index].align {
            class.store(&mut table, start_of_header + class.sh_addralign, &[align.into()]);
        }
    }
    // NASM pads the file with zeros. Anything else is a payload, such as a kernel module's signature.
    if object.bytes[old_end..].iter().any(|&byte| byte != 0) {
        return Err(unsupported!("data follows the last section, such as a signature, which an edit would break"));
    }
    out.resize(out.len().next_multiple_of(class.word), 0);
    let table_offset = out.len() as u64;
    class.store(&mut out, class.e_shoff, &[table_offset]);
    out.extend(table);
    Ok(out)
}

/// Appends a section's bytes as the output stores them.
fn append<Elf: FileHeader<Endian = LittleEndian>>(
    out: &mut Vec<u8>,
    object: &Object,
    image: &Image,
    class: &Class,
    index: usize,
    header: &Elf::SectionHeader,
) -> Result<()> {
    let (stored, kind, start) = (header.data(LE, object.bytes)?, header.sh_type(LE), out.len());
    if relocs::is_table(kind) && !stored.is_empty() {
        return relocs::append(out, kind, stored, class.word, &image.sections[header.sh_info(LE) as usize]);
    }
    match &image.sections[index].data {
        None => out.extend_from_slice(stored),
        Some(data) => match compression::detect::<Elf>(header, object.sections[index].name, stored)? {
            Some(packed) => out.extend(packed.repack(data)?),
            None => out.extend_from_slice(data),
        },
    }
    for &MovedSymbol { index, value, size } in image.symbols.iter().take_while(|_| kind == elf::SHT_SYMTAB) {
        class.store(out, start + index as usize * size_of::<Elf::Sym>() + class.st_value, &[value.0.into(), size]);
    }
    Ok(())
}
