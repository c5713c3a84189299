//! From an ELF program or shared library to the neutral model.

use std::mem::offset_of;

use object::read::elf::{Crel, Dyn, FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian, elf};

use super::LE;
use crate::bytes::read_uint;
use crate::error::{Result, damaged, unsupported};
use crate::loaded::{Loaded, OffsetImport, RelocatedField};
use crate::model::{Object, Role, Symbol, SymbolKind};
use crate::place::SectionId;
use crate::{Reason, obstacle};

type Table<'a, Elf> = SectionTable<'a, Elf>;

/// Tables that name instructions or measure code, for a reader that acts on just those addresses.
const FOREIGN_TABLES: [&[u8]; 6] =
    [b".sframe", b"xray_instr_map", b".llvm_stackmaps", b".llvm_faultmaps", b".llvm_bb_addr_map", b"sanmd_"];
/// The starts of the names of loaded sections that the linker or padfn makes, or that lifting reads.
const KNOWN_TABLES: [&[u8]; 6] =
    [b".padfn.", b".got", b".interp", b".eh_frame", b"__patchable_function_entries", b"__mcount_loc"];
/// A section is taken for a table of offsets to code if one of so many words is one. Other data has some by chance.
const TABLE_DENSITY: usize = 16;

/// Completes an object whose sections have been read.
pub(super) fn load<'a, Elf: FileHeader<Endian = LittleEndian>>(
    header: &'a Elf,
    table: &Table<'a, Elf>,
    object: &mut Object<'a>,
) -> Result<()> {
    if table.is_empty() {
        return Err(unsupported!("it has no section headers, as after a packer such as UPX or after sstrip"));
    }
    let mut loaded = Loaded { has_absolute_addresses: header.e_type(LE) == elf::ET_EXEC, ..Loaded::default() };
    let mut custom = Vec::new();
    let mut end = header.e_shoff(LE).into() + (table.len() * size_of::<Elf::SectionHeader>()) as u64;
    for ((id, section), header) in (0..).map(SectionId).zip(&mut object.sections).zip(table.iter()) {
        let (offset, size) = header.file_range(LE).filter(|_| !section.data.is_empty()).unwrap_or((0, 0));
        end = end.max(offset + size);
        loaded.file_offsets.push(offset as usize);
        let is_loaded = header.sh_flags(LE).contains(elf::SHF_ALLOC) && size > 0;
        let is_table = matches!(header.sh_type(LE), elf::SHT_SYMTAB | elf::SHT_DYNSYM | elf::SHT_DYNAMIC);
        section.address = header.sh_addr(LE).into();
        let is_custom = is_loaded
            && (section.role, header.sh_type(LE)) == (Role::Unknown, elf::SHT_PROGBITS)
            && !KNOWN_TABLES.iter().any(|known| section.name.starts_with(known));
        custom.extend(is_custom.then_some(id));
        section.role = match section.role {
            _ if is_table => Role::Index,
            Role::Code if !is_loaded => Role::Unknown,
            Role::Index => Role::Structure,
            Role::Unknown if is_loaded && !section.name.starts_with(b".eh_frame") => Role::Data,
            other => other,
        };
        if section.address.checked_add(size).is_none() {
            return Err(damaged!("section {} runs past the last address", section.label()));
        }
        loaded.by_address.extend(is_loaded.then_some((section.address, id)));
    }
    for segment in header.program_headers(LE, object.bytes)? {
        let (offset, size) = segment.file_range(LE);
        end = end.max(offset.saturating_add(size));
    }
    loaded.trailer =
        object.bytes.get(end as usize..).ok_or_else(|| damaged!("a segment lies past the end of the file"))?;
    loaded.start = Some(header.e_entry(LE).into());
    loaded.entries.extend(loaded.start);
    object.map_addresses(&mut loaded);

    read_symbols(table, object, &mut loaded)?;
    read_dynamic(table, object, &mut loaded)?;
    if !read_relocations(table, object, &mut loaded)? || header.e_type(LE) == elf::ET_EXEC {
        object.guess_pointers(&mut loaded);
    }
    loaded.has_text_relocations = !loaded.relocated_fields.is_empty();
    loaded.has_absolute_addresses |= loaded.has_text_relocations;
    read_kept_relocations(table, object, &mut loaded)?;
    loaded.pointers.sort();
    loaded.relocated_fields.sort_unstable();
    custom.into_iter().for_each(|id| read_custom_table(object, id, &mut loaded));
    for header in table.iter().filter(|header| is_array_of_functions(header.sh_type(LE))) {
        let (start, size): (u64, u64) = (header.sh_addr(LE).into(), header.sh_size(LE).into());
        loaded.entries.extend(pointers_in(&loaded.pointers, start, size));
        let is_first = header.sh_type(LE) != elf::SHT_FINI_ARRAY;
        loaded.initializers.extend(pointers_in(&loaded.pointers, start, size).take(is_first.into()));
    }
    // A static probe is a NOP that a tracer overwrites. Its note holds its address, at any multiple of four.
    for notes in object.sections.iter().filter(|section| section.name == b".note.stapsdt") {
        let words = notes.data.windows(object.pointer_size().into()).step_by(4).map(read_uint);
        loaded.anchored.extend(words.filter(|&address| object.locate_code(address).is_some()));
    }
    loaded.anchored.sort_unstable();
    loaded.entries.sort_unstable();
    if object.sections.iter().any(|section| FOREIGN_TABLES.iter().any(|table| section.name.starts_with(table))) {
        object.pin_all_code(Reason::UnknownSection);
    }
    loaded.obstacle = obstacle::find(object, loaded.trailer);
    object.loaded = Some(Box::new(loaded));
    Ok(())
}

fn pointers_in(pointers: &[(u64, u64)], start: u64, size: u64) -> impl Iterator<Item = u64> {
    let later = &pointers[pointers.partition_point(|&(slot, _)| slot < start)..];
    later.iter().take_while(move |(slot, _)| slot - start < size).map(|&(_, value)| value)
}

/// A section that the program's source made up, as for static keys or restartable sequences. It names code by address, or by
/// the distance from a word of four bytes.
fn read_custom_table(object: &Object, id: SectionId, loaded: &mut Loaded) {
    let section = object.section(id);
    loaded.claimed.extend(pointers_in(&loaded.pointers, section.address, section.len().into()));
    let words = section.data.as_chunks::<4>().0;
    let target = |(nth, &word): (u64, &[u8; 4])| {
        (section.address + 4 * nth).wrapping_add_signed(i32::from_le_bytes(word).into())
    };
    let targets = || (0..).zip(words).map(target).filter(|&address| object.locate_code(address).is_some());
    if targets().count() * TABLE_DENSITY >= words.len() {
        loaded.claimed.extend(targets());
        loaded.anchored.extend(targets());
    }
}

/// `--emit-relocs` keeps the relocations of code, for tools that rewrite it later.
fn read_kept_relocations<Elf: FileHeader<Endian = LittleEndian>>(
    table: &Table<Elf>,
    object: &Object,
    loaded: &mut Loaded,
) -> Result<()> {
    let is_code = |index: u32| object.sections.get(index as usize).is_some_and(|section| section.role == Role::Code);
    for header in
        table.iter().filter(|header| !header.sh_flags(LE).contains(elf::SHF_ALLOC) && is_code(header.sh_info(LE)))
    {
        // Nearly all that code has are of this size.
        let field = |entry: Crel| RelocatedField { address: entry.r_offset, size: 4 };
        if let Some((entries, _)) = header.rela(LE, object.bytes)? {
            loaded.relocated_fields.extend(entries.iter().map(|entry| field(Crel::from_rela(entry, LE, false))));
        } else if let Some((entries, _)) = header.rel(LE, object.bytes)? {
            loaded.relocated_fields.extend(entries.iter().map(|entry| field(Crel::from_rel(entry, LE))));
        }
    }
    Ok(())
}

fn is_array_of_functions(kind: elf::SectionType) -> bool {
    matches!(kind, elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY | elf::SHT_PREINIT_ARRAY)
}

/// The dynamic symbols come first, so that they keep their indices.
fn read_symbols<'a, Elf: FileHeader<Endian = LittleEndian>>(
    table: &Table<'a, Elf>,
    object: &mut Object<'a>,
    loaded: &mut Loaded,
) -> Result<()> {
    let size_field = if Elf::is_type_64_sized() {
        offset_of!(elf::Sym64<LittleEndian>, st_size)
    } else {
        offset_of!(elf::Sym32<LittleEndian>, st_size)
    };
    for kind in [elf::SHT_DYNSYM, elf::SHT_SYMTAB] {
        let symbols = table.symbols(LE, object.bytes, kind)?;
        object.symbols.reserve(symbols.len());
        loaded.size_fields.reserve(symbols.len());
        for (index, entry) in symbols.enumerate() {
            let symbol = super::read::read_symbol(table, &symbols, index, entry)?;
            let start = symbol.section.map_or(0, |id| object.section(id).address);
            let value = entry.st_value(LE).into().wrapping_sub(start) as i64;
            let names_bytes = entry.st_type() != elf::STT_TLS && symbol.kind != SymbolKind::Section;
            object.symbols.push(if names_bytes { Symbol { value, ..symbol } } else { Symbol::NONE });
            let field = index.0 * size_of::<Elf::Sym>() + size_field;
            loaded.size_fields.push(SectionId(symbols.section().0 as u32).at(field as u32));
        }
    }
    Ok(())
}

fn read_dynamic<Elf: FileHeader<Endian = LittleEndian>>(
    table: &Table<Elf>,
    object: &Object,
    loaded: &mut Loaded,
) -> Result<()> {
    let got = [&b".got.plt"[..], b".got"].into_iter().find_map(|name| table.section_by_name(LE, name));
    loaded.base = got.filter(|_| object.bitness == 32).map(|(_, got)| got.sh_addr(LE).into());
    if let Some(got) = object.sections.iter().find(|section| section.name == b".got") {
        loaded.got = got.address..got.address + u64::from(got.len());
    }
    for entry in table.dynamic(LE, object.bytes)?.map_or(&[][..], |(entries, _)| entries) {
        let (tag, value) = (entry.d_tag(LE), entry.val(LE));
        loaded.initializers.extend((tag == elf::DT_INIT).then_some(value));
        match tag {
            elf::DT_INIT | elf::DT_FINI => loaded.entries.push(value),
            elf::DT_PLTGOT if object.bitness == 32 => loaded.base = Some(value),
            elf::DT_TEXTREL => loaded.may_relocate_constants = true,
            elf::DT_FLAGS => loaded.may_relocate_constants |= value & elf::DF_TEXTREL.0 != 0,
            _ => {}
        }
    }
    Ok(())
}

/// False if some are in a form that padfn does not read.
fn read_relocations<Elf: FileHeader<Endian = LittleEndian>>(
    table: &Table<Elf>,
    object: &Object,
    loaded: &mut Loaded,
) -> Result<bool> {
    let stored = |slot| object.bytes_at(slot).get(..object.pointer_size().into()).map(read_uint);
    let (relative, resolved, absolute) = match object.bitness {
        64 => (elf::R_X86_64_RELATIVE, elf::R_X86_64_IRELATIVE, elf::R_X86_64_64),
        _ => (elf::R_386_RELATIVE, elf::R_386_IRELATIVE, elf::R_386_32),
    };
    let note = |loaded: &mut Loaded, entry: Crel, addend: Option<u64>| {
        let symbol = || {
            let symbol = object.symbols.get(entry.r_sym as usize)?;
            Some(object.section(symbol.section?).address.wrapping_add_signed(symbol.value))
        };
        let value = match entry.r_type {
            kind if kind == relative || kind == resolved => addend,
            _ => symbol().zip(addend).map(|(symbol, addend)| symbol.wrapping_add(addend)),
        };
        let is_import =
            entry.r_sym > 0 && object.symbols.get(entry.r_sym as usize).is_some_and(|symbol| symbol.section.is_none());
        let offset = addend.filter(|&addend| is_import && addend != 0 && entry.r_type == absolute);
        loaded.offset_imports.extend(offset.map(|offset| OffsetImport { symbol: entry.r_sym, offset: offset as i64 }));
        loaded.entries.extend(value.filter(|_| entry.r_type == resolved));
        loaded.resolvers.extend(value.filter(|_| entry.r_type == resolved));
        object.note_pointer(loaded, entry.r_offset, value);
    };
    let mut is_whole = true;
    for (header, section) in table.iter().zip(&object.sections) {
        if !header.sh_flags(LE).contains(elf::SHF_ALLOC) {
            continue;
        }
        if let Some((entries, _)) = header.rela(LE, object.bytes)? {
            let entries = entries.iter().map(|entry| Crel::from_rela(entry, LE, false));
            entries.for_each(|entry| note(loaded, entry, Some(entry.r_addend as u64)));
        } else if let Some((entries, _)) = header.rel(LE, object.bytes)? {
            let entries = entries.iter().map(|entry| Crel::from_rel(entry, LE));
            entries.for_each(|entry| note(loaded, entry, stored(entry.r_offset)));
        } else if let Some(slots) = header.relr(LE, object.bytes)? {
            slots.map(Into::into).for_each(|slot| object.note_pointer(loaded, slot, stored(slot)));
        } else {
            is_whole &=
                !section.name.starts_with(b".rel") && !section.name.starts_with(b".crel") || section.data.is_empty();
        }
    }
    Ok(is_whole)
}
