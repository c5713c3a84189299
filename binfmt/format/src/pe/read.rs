//! From a PE image to the neutral model. Sections count from one, as in COFF.

use std::borrow::Cow;

use foldhash::HashSet;
use goblin::pe::export::ExportAddressTableEntry;
use goblin::pe::load_config::LoadConfigDirectory;
use goblin::pe::options::{ParseMode, ParseOptions};
use goblin::pe::section_table::{IMAGE_SCN_MEM_EXECUTE, IMAGE_SCN_MEM_WRITE, SectionTable};
use goblin::pe::{PE, header, relocation};
use object::read::coff::CoffHeader;

use crate::bytes::read_uint;
use crate::error::{Result, damaged, unsupported};
use crate::foreign::Foreign;
use crate::loaded::{Loaded, RelocatedField};
use crate::model::{Format, Object, Role, Section, Symbol};
use crate::place::{SECTION_LIMIT, SectionId};
use crate::{Reason, coff, obstacle};

/// Whether a file that starts as a DOS program goes on as a PE image, or is cut short before it could.
pub(crate) fn recognise(bytes: &[u8]) -> bool {
    let pointer = header::PE_POINTER_OFFSET as usize;
    let start = bytes.get(pointer..pointer + 4).map(read_uint);
    start.is_some_and(|start| bytes.get(start as usize..).is_none_or(|rest| rest.starts_with(b"PE\0\0")))
}

pub fn read(bytes: &[u8]) -> Result<Result<Object<'_>, Foreign>> {
    let head = header::Header::parse(bytes)?;
    let bitness = match head.coff_header.machine {
        header::COFF_MACHINE_X86_64 => 64,
        header::COFF_MACHINE_X86 => 32,
        other => return Ok(Err(Foreign::OtherMachine(header::machine_to_str(other).into()))),
    };
    let optional = head.optional_header.ok_or_else(|| damaged!("the image has no optional header"))?;
    // The loader ignores faults in the tables that padfn has no use for. Those that it needs are checked below.
    let mut options = ParseOptions::default().with_parse_mode(ParseMode::Permissive);
    (options.parse_imports, options.parse_resources, options.parse_attribute_certificates) = (false, false, false);
    let image = PE::parse_with_opts(bytes, &options)?;
    let directories = &optional.data_directories;
    if image.is_64 != (bitness == 64) || image.image_base > u64::MAX >> 1 {
        return Err(damaged!("the optional header does not suit the machine"));
    }

    if is_hybrid(&image) {
        let machine = if bitness == 64 { "ARM64EC" } else { "CHPE, which is ARM64 and i386" };
        return Ok(Err(Foreign::OtherMachine(machine.into())));
    }

    let mut object = Object::new(bytes, Format::Pe, bitness);
    let mut loaded = Loaded { base: Some(image.image_base), has_absolute_addresses: true, ..Loaded::default() };
    let end = read_sections(&image, &mut object, &mut loaded)?;
    let signature = directories.get_certificate_table().filter(|table| table.size > 0);
    let signed_from = signature.map_or(bytes.len(), |table| table.virtual_address as usize);
    loaded.trailer = bytes.get(end..signed_from.max(end)).ok_or_else(|| damaged!("the file is cut short"))?;
    object.map_addresses(&mut loaded);

    if let Some(table) = directories.get_exception_table().filter(|table| table.size > 0 && bitness == 64) {
        let address = image.image_base + u64::from(table.virtual_address);
        let host = object.locate(address).map(|place| (&object.section(place.section).data, place.offset as usize));
        let data = host.and_then(|(data, offset)| match data {
            Cow::Borrowed(data) => data.get(offset..offset + table.size as usize),
            Cow::Owned(_) => None,
        });
        let data = data.ok_or_else(|| damaged!("the exception table lies outside the sections"))?;
        object.sections.push(Section { address, ..Section::new(b"exception table", Role::FunctionTable, data.into()) });
    }
    if directories.get_base_relocation_table().is_some_and(|table| table.size > 0) {
        read_relocations(&image, &object, &mut loaded)?;
    } else {
        object.guess_pointers(&mut loaded);
    }
    read_pseudo_relocations(&object, image.image_base, &mut loaded);
    loaded.pointers.sort_unstable();
    loaded.relocated_fields.sort_unstable();
    loaded.entries.push(image.image_base + u64::from(image.entry));
    for (table, is_read, name) in [
        (directories.get_tls_table(), image.tls_data.is_some(), "TLS directory"),
        (directories.get_load_config_table(), image.load_config_data.is_some(), "load configuration"),
    ] {
        if table.is_some_and(|table| table.size > 0) && !is_read {
            return Err(damaged!("the {name} cannot be read"));
        }
    }
    loaded.entries.extend(image.tls_data.iter().flat_map(|tls| &tls.callbacks));
    if let Some(config) = image.load_config_data.as_ref().map(|config| &config.directory) {
        read_guard_tables(config, image.image_base, &object, &mut loaded);
        // Dynamic value relocations name instructions that the loader replaces.
        if config.dynamic_value_reloc_table.unwrap_or(0) != 0
            || config.dynamic_value_reloc_table_section.unwrap_or(0) != 0
        {
            object.pin_all_code(Reason::UnknownSection);
        }
    }
    for export in image.exports.iter().filter(|export| export.reexport.is_none()) {
        if let Some(place) = object.locate_code(image.image_base + export.rva as u64) {
            let (name, section) = (export.name.unwrap_or_default().as_bytes(), Some(place.section));
            object.symbols.push(Symbol { name, global: true, section, value: place.offset.into(), ..Symbol::NONE });
        }
    }

    // An export may have an ordinal and no name.
    let named: HashSet<_> = image.exports.iter().map(|export| export.rva).collect();
    for entry in image.export_data.iter().flat_map(|exports| &exports.export_address_table) {
        if let &ExportAddressTableEntry::ExportRVA(rva) = entry
            && let Some(place) =
                object.locate_code(image.image_base + u64::from(rva)).filter(|_| !named.contains(&(rva as usize)))
        {
            object.symbols.push(Symbol {
                global: true,
                section: Some(place.section),
                value: place.offset.into(),
                ..Symbol::NONE
            });
        }
    }

    let starts_writable = |section: &SectionTable| {
        section.characteristics & IMAGE_SCN_MEM_WRITE != 0
            && image.entry.wrapping_sub(section.virtual_address) < section.virtual_size
    };
    loaded.obstacle = (directories.get_clr_runtime_header().is_some().then_some(Reason::OwnTables))
        .or_else(|| obstacle::find(&object, loaded.trailer))
        .or(image.sections.iter().any(starts_writable).then_some(Reason::Packed))
        .or(signature.map(|_| Reason::Signed));
    object.loaded = Some(Box::new(loaded));
    Ok(Ok(object))
}

/// Whether an image that names an x86 machine holds ARM64 code. Its load configuration then points to a map of the two kinds of
/// code. One that was linked with no load configuration still has the thunks by which x86 code enters, or their table.
fn is_hybrid(image: &PE) -> bool {
    let has_map = image.load_config_data.iter().any(|config| config.directory.chpe_metadata_pointer.unwrap_or(0) != 0);
    has_map || image.sections.iter().any(|section| matches!(&section.name, b".hexpthk" | b".a64xrm\0"))
}

/// Reads the sections and any COFF symbols, and tells where the last of them ends in the file.
fn read_sections<'a>(image: &PE, object: &mut Object<'a>, loaded: &mut Loaded) -> Result<usize> {
    let bytes = object.bytes;
    let mut at = u64::from(image.header.dos_header.pe_pointer) + header::SIZEOF_PE_MAGIC as u64;
    let file = object::pe::ImageFileHeader::parse(bytes, &mut at)?;
    // Stripping may leave a stale pointer to the symbols.
    let symbols = file.symbols(bytes).unwrap_or_default();
    object.sections.push(Section::new(b"", Role::Structure, Cow::Borrowed(&[])));
    loaded.file_offsets.push(0);
    let (mut end, mut claimed) = (0, 0);
    for (header, named) in image.sections.iter().zip(file.sections(bytes, at)?.iter()) {
        let name = named.name(symbols.strings()).unwrap_or(named.raw_name());
        let (offset, stored) = (header.pointer_to_raw_data as usize, header.size_of_raw_data as usize);
        let size = if header.virtual_size == 0 { stored } else { stored.min(header.virtual_size as usize) };
        let data = bytes.get(offset..offset + size).or((size == 0).then_some(&[]));
        let data =
            data.ok_or_else(|| damaged!("section {} lies past the end of the file", String::from_utf8_lossy(name)))?;
        claimed += size;
        if size as u64 > SECTION_LIMIT || claimed > bytes.len() {
            return Err(unsupported!("its sections overlap, or are past the limit of 1 GiB"));
        }
        let role = match name {
            _ if header.characteristics & IMAGE_SCN_MEM_EXECUTE != 0 => Role::Code,
            // Without a table of long names, a name is cut to eight letters.
            b".eh_fram" => Role::EhFrame,
            b".reloc" | b".rsrc" => Role::Structure,
            _ => Role::of_metadata(name).unwrap_or(Role::Data),
        };
        let address = image.image_base + u64::from(header.virtual_address);
        loaded.by_address.extend((size > 0).then_some((address, SectionId(object.sections.len() as u32))));
        loaded.file_offsets.push(offset);
        let attributes = header.characteristics.into();
        object.sections.push(Section { address, attributes, align: 16, ..Section::new(name, role, data.into()) });
        end = end.max(if stored == 0 { 0 } else { (offset + stored).min(bytes.len()) });
    }
    coff::read_symbols(&symbols, object)?;
    // The linker leaves the symbols of its inputs' sections, with lengths that nothing reads.
    for symbol in &mut object.symbols {
        *symbol = if symbol.name.starts_with(b".") { Symbol::NONE } else { Symbol { size: 0, ..symbol.clone() } };
    }
    let table = file.pointer_to_symbol_table() as usize;
    if table >= end && table > 0 {
        let strings = table + symbols.len() * size_of::<object::pe::ImageSymbolBytes>();
        let length = bytes.get(strings..strings + 4).map_or(0, read_uint) as usize;
        end = Some(strings + length).filter(|&after| table == end && after <= bytes.len()).unwrap_or(end);
    }
    Ok(end)
}

fn read_relocations(image: &PE, object: &Object, loaded: &mut Loaded) -> Result<()> {
    let table = image.relocation_data.as_ref().ok_or_else(|| damaged!("the base relocations lie outside the file"))?;
    for block in table.blocks() {
        let block = block?;
        for word in block.words() {
            let word = word?;
            let slot = image.image_base + u64::from(block.rva) + u64::from(word.offset());
            let size = match word.reloc_type().into() {
                relocation::IMAGE_REL_BASED_ABSOLUTE => continue,
                relocation::IMAGE_REL_BASED_HIGHLOW => 4,
                relocation::IMAGE_REL_BASED_DIR64 => 8,
                other => return Err(unsupported!("a base relocation has the unknown type {other}")),
            };
            object.note_pointer(loaded, slot, object.bytes_at(slot).get(..size).map(read_uint));
        }
    }
    Ok(())
}

/// MinGW's start-up code patches the fields that name data of a DLL. Their list has no directory. It opens with the words 0, 0
/// and 1, and each row holds the place of an import, that of the field, and the field's bits.
fn read_pseudo_relocations(object: &Object, base: u64, loaded: &mut Loaded) {
    const OPENING: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0];
    for (_, section) in object.sections_with(Role::Data) {
        let mut rest = &section.data[..];
        while let Some(at) = memchr::memmem::find(rest, &OPENING) {
            rest = &rest[at + OPENING.len()..];
            while let Some((row, later)) = rest.split_first_chunk::<12>()
                && let bits @ (8 | 16 | 32 | 64) = read_uint(&row[8..])
                && object.locate(base + read_uint(&row[..4])).is_some()
            {
                let field = base + read_uint(&row[4..8]);
                loaded
                    .relocated_fields
                    .extend(object.locate_code(field).map(|_| RelocatedField { address: field, size: bits as u8 / 8 }));
                rest = later;
            }
        }
    }
}

/// Control-flow guard and SafeSEH list the places to which control may be sent.
fn read_guard_tables(config: &LoadConfigDirectory, base: u64, object: &Object, loaded: &mut Loaded) {
    /// From this bit on, the flags count the bytes that follow each address in a table.
    const EXTRA_BYTES_SHIFT: u32 = 28;
    let stride = 4 + (config.guard_flags.unwrap_or(0) >> EXTRA_BYTES_SHIFT) as usize;
    let entries = |table: Option<u64>, count: Option<u64>, stride: usize| {
        let rows = object.bytes_at(table.unwrap_or(0)).chunks_exact(stride).take(count.unwrap_or(0) as usize);
        rows.map(move |row| base + read_uint(&row[..4]))
    };
    loaded.entries.extend(entries(config.guard_cf_function_table, config.guard_cf_function_count, stride));
    loaded.entries.extend(entries(config.se_handler_table, config.se_handler_count, 4));
    loaded.targets.extend(entries(config.guard_long_jump_target_table, config.guard_long_jump_target_count, stride));
    loaded.targets.extend(entries(config.guard_eh_continuation_table, config.guard_eh_continuation_count, stride));
    // Emulators learn from this table which accesses are volatile. Its third and fourth words are its place and its size.
    if let Some([.., table, size]) =
        object.bytes_at(config.volatile_metadata_pointer.unwrap_or(0)).as_chunks::<4>().0.first_chunk::<4>()
    {
        loaded.anchored.extend(entries(Some(base + read_uint(table)), Some(read_uint(size) / 4), 4));
        loaded.anchored.sort_unstable();
    }
}
