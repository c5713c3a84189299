//! Writes a COFF object with more sections, symbols and relocations. All come behind the old ones, which keep their indices.

use std::mem::offset_of;

use object::read::coff::{CoffHeader, Symbol as _};
use object::{LittleEndian as LE, U16, U32, pe, pod};

use super::write::write;
use crate::additions::{AddedKind, AddedReloc, AddedSection, Additions, Definition};
use crate::bytes::{read_uint, write_uint};
use crate::error::{Result, unsupported};
use crate::image::{Image, MovedSymbol, SectionKind};
use crate::model::{Format, Object, RelocKind, Role, SymbolKind};
use crate::place::New;

/// Higher numbers of sections have special meanings, but in the bigobj form.
const SECTION_LIMIT: usize = 0xfeff;
const SHORT_NAME: usize = 8;
/// A relative field counts from its end.
const RELATIVE_ORIGIN: i64 = 4;
const LONG_CHECKSUM_SIZE: usize = 8;

pub fn extend(object: &Object, additions: &Additions) -> Result<Vec<u8>> {
    // What changes within old sections comes first, so that their checksums follow.
    let mut image = Image::unchanged(object);
    for reloc in additions.relocs.iter().filter(|reloc| reloc.field.section.index() < object.sections.len()) {
        store_addend(image.data_mut(object, reloc.field.section), reloc);
    }
    for (id, table) in object.sections_with(Role::Index) {
        let size = table.data.len() + additions.sections.len() * LONG_CHECKSUM_SIZE;
        image.data_mut(object, id).resize(size, 0);
        let own = (0..).zip(&object.symbols).filter(|(_, it)| it.kind == SymbolKind::Section && it.section == Some(id));
        image.symbols.extend(own.map(|(index, _)| MovedSymbol { index, value: New(0), size: size as u64 }));
    }
    let bytes = write(object, &image)?;
    macro_rules! extend_as {
        ($header:ty, $count_size:literal) => {{
            let fields = [offset_of!($header, number_of_sections), offset_of!($header, pointer_to_symbol_table)];
            append::<$header>(&bytes, object.bitness, additions, fields, $count_size)
        }};
    }
    if object.format == Format::BigCoff {
        extend_as!(pe::AnonObjectHeaderBigobj, 4)
    } else if object.sections.len() + additions.sections.len() <= SECTION_LIMIT {
        extend_as!(pe::ImageFileHeader, 2)
    } else {
        Err(unsupported!("it has too many sections to take more: compile it as a bigobj"))
    }
}

fn is_relative(kind: AddedKind) -> bool {
    matches!(kind, AddedKind::Relative | AddedKind::Call)
        || matches!(kind, AddedKind::Like(old) if old.kind == RelocKind::Relative)
}

fn store_addend(data: &mut [u8], reloc: &AddedReloc) {
    let addend = reloc.addend + if is_relative(reloc.kind) { RELATIVE_ORIGIN } else { 0 };
    write_uint(&mut data[reloc.field.offset as usize..][..reloc.kind.size()], addend as u64);
}

fn entry(bitness: u32, reloc: &AddedReloc, origin: u32) -> pe::ImageRelocation {
    use pe::*;
    let of = |wide, narrow| if bitness == 64 { wide } else { narrow };
    let typ = match reloc.kind {
        kind if is_relative(kind) => of(IMAGE_REL_AMD64_REL32, IMAGE_REL_I386_REL32),
        AddedKind::Like(old) => RelocationType(old.raw),
        AddedKind::ImageRelative => of(IMAGE_REL_AMD64_ADDR32NB, IMAGE_REL_I386_DIR32NB),
        _ => of(IMAGE_REL_AMD64_ADDR32, IMAGE_REL_I386_DIR32),
    };
    ImageRelocation {
        virtual_address: U32::new(LE, origin.wrapping_add(reloc.field.offset)),
        symbol_table_index: U32::new(LE, reloc.symbol),
        typ: U16::new(LE, typ),
    }
}

fn new_header(bitness: u32, section: &AddedSection) -> pe::ImageSectionHeader {
    use pe::*;
    let data = IMAGE_SCN_CNT_INITIALIZED_DATA | IMAGE_SCN_MEM_READ;
    let (name, flags) = match section.kind {
        SectionKind::Code => (".text$p", IMAGE_SCN_CNT_CODE | IMAGE_SCN_MEM_EXECUTE | IMAGE_SCN_MEM_READ),
        SectionKind::ReadOnly => (".rdata$p", data),
        SectionKind::UnwindTable => (if bitness == 64 { ".xdata" } else { ".rdata$u" }, data),
        SectionKind::UnwindIndex => (".pdata", data),
        SectionKind::Writable => (".data", data | IMAGE_SCN_MEM_WRITE),
        SectionKind::Zeroed => (".bss", IMAGE_SCN_CNT_UNINITIALIZED_DATA | IMAGE_SCN_MEM_READ | IMAGE_SCN_MEM_WRITE),
    };
    let align = (section.align.ilog2() + 1) << IMAGE_SCN_ALIGN_MASK.trailing_zeros();
    let mut header = ImageSectionHeader {
        size_of_raw_data: U32::new(LE, section.size as u32),
        characteristics: U32::new(LE, SectionFlags(flags.0 | align)),
        ..ImageSectionHeader::default()
    };
    header.name[..name.len()].copy_from_slice(name.as_bytes());
    header
}

/// `fields` has the offsets in the file header of the count of sections, and of the symbols' position, which their count follows.
fn append<Coff: CoffHeader>(
    bytes: &[u8],
    bitness: u32,
    additions: &Additions,
    [count_field, symbols_field]: [usize; 2],
    count_size: usize,
) -> Result<Vec<u8>> {
    let mut table = 0;
    let file = Coff::parse(bytes, &mut table)?;
    let old = file.sections(bytes, table)?;
    let mut headers: Vec<_> =
        old.iter().copied().chain(additions.sections.iter().map(|it| new_header(bitness, it))).collect();
    let table = table as usize..table as usize + old.len() * size_of::<pe::ImageSectionHeader>();
    let shift = (size_of_val(&headers[..]) - table.len()) as u32;

    let symbol_size = size_of::<Coff::SymbolBytes>();
    let start = file.pointer_to_symbol_table() as usize;
    let strings_start = start + file.number_of_symbols() as usize * symbol_size;
    let strings_size = bytes.get(strings_start..).and_then(|rest| rest.get(..4)).map_or(0, read_uint) as usize;
    let tables = bytes.get(start..strings_start).zip(bytes.get(strings_start..strings_start + strings_size));
    let (symbols, strings) =
        tables.filter(|_| start >= table.end).ok_or_else(|| unsupported!("it has no symbol table"))?;
    let (mut symbols, mut strings) = (symbols.to_vec(), strings.to_vec());
    strings.resize(strings.len().max(4), 0);

    let end = if strings_start + strings_size == bytes.len() { start } else { bytes.len() };
    let mut out = [&bytes[..table.end], &vec![0; shift as usize], &bytes[table.end..end]].concat();
    for pointer in headers.iter_mut().flat_map(|it| [&mut it.pointer_to_raw_data, &mut it.pointer_to_relocations]) {
        pointer.set(LE, pointer.get(LE) + if pointer.get(LE) > 0 { shift } else { 0 });
    }
    for (header, section) in
        headers[old.len()..].iter_mut().zip(&additions.sections).filter(|(_, it)| !it.bytes.is_empty())
    {
        header.pointer_to_raw_data.set(LE, out.len() as u32);
        out.extend(&section.bytes);
    }
    for added in additions.relocs.chunk_by(|one, next| one.field.section == next.field.section) {
        let nth = added[0].field.section.index() - 1;
        let (header, mut entries) = (&mut headers[nth], Vec::new());
        match old.iter().nth(nth) {
            Some(old) => entries.extend(old.coff_relocations(bytes)?),
            None => {
                added.iter().for_each(|it| store_addend(&mut out[header.pointer_to_raw_data.get(LE) as usize..], it))
            }
        }
        entries.extend(added.iter().map(|reloc| entry(bitness, reloc, header.virtual_address.get(LE))));
        write_relocations(&mut out, header, &entries);
    }
    for (index, symbol) in file.symbols(bytes)?.iter().filter(|(_, it)| it.has_aux_section() && it.value() == 0) {
        let Some(header) = symbol.section().and_then(|section| headers.get(section.0 - 1)) else { continue };
        let field = (index.0 + 1) * symbol_size + offset_of!(pe::ImageAuxSymbolSection, number_of_relocations);
        write_uint(&mut symbols[field..][..2], header.number_of_relocations.get(LE).into());
    }
    for symbol in &additions.symbols {
        write_symbol(&mut symbols, &mut strings, &symbol.name, symbol.definition, count_size);
    }

    out[table.start..][..size_of_val(&headers[..])].copy_from_slice(pod::bytes_of_slice(&headers));
    let (position, count, size) = (out.len(), symbols.len() / symbol_size, strings.len());
    write_uint(&mut out[count_field..][..count_size], headers.len() as u64);
    write_uint(&mut out[symbols_field..][..4], position as u64);
    write_uint(&mut out[symbols_field + 4..][..4], count as u64);
    write_uint(&mut strings[..4], size as u64);
    out.extend(symbols.into_iter().chain(strings));
    u32::try_from(out.len()).map_err(|_| unsupported!("the object would outgrow 4 GiB"))?;
    Ok(out)
}

/// A long table opens with an entry that holds its length, itself included.
fn write_relocations(out: &mut Vec<u8>, header: &mut pe::ImageSectionHeader, entries: &[pe::ImageRelocation]) {
    let count = u16::try_from(entries.len()).unwrap_or(u16::MAX);
    header.pointer_to_relocations.set(LE, out.len() as u32);
    header.number_of_relocations.set(LE, count);
    let mut flags = header.characteristics.get(LE).0 & !pe::IMAGE_SCN_LNK_NRELOC_OVFL.0;
    if count == u16::MAX {
        flags |= pe::IMAGE_SCN_LNK_NRELOC_OVFL.0;
        out.extend((entries.len() as u32 + 1).to_le_bytes().into_iter().chain([0; 6]));
    }
    header.characteristics.set(LE, pe::SectionFlags(flags));
    out.extend(pod::bytes_of_slice(entries));
}

/// A record holds a name, a value, a section's number of `number_size` bytes, a type, a class, and a count of further records.
fn write_symbol(symbols: &mut Vec<u8>, strings: &mut Vec<u8>, name: &str, definition: Definition, number_size: usize) {
    let function = pe::IMAGE_SYM_DTYPE_FUNCTION.0 << pe::IMAGE_SYM_DTYPE_SHIFT;
    let (start, typ, class) = match definition {
        Definition::Undefined => (None, 0, pe::IMAGE_SYM_CLASS_EXTERNAL),
        Definition::Function { start, .. } => (Some(start), function, pe::IMAGE_SYM_CLASS_STATIC),
        Definition::Section(start) => (Some(start), 0, pe::IMAGE_SYM_CLASS_STATIC),
    };
    if name.len() <= SHORT_NAME {
        symbols.extend(name.bytes().chain([0; SHORT_NAME]).take(SHORT_NAME));
    } else {
        symbols.extend([0, strings.len() as u32].into_iter().flat_map(u32::to_le_bytes));
        strings.extend(name.bytes().chain([0]));
    }
    symbols.extend(start.map_or(0, |start| start.offset).to_le_bytes());
    symbols.extend(&start.map_or(0, |start| start.section.0).to_le_bytes()[..number_size]);
    symbols.extend(typ.to_le_bytes().into_iter().chain([class.0, 0]));
}
