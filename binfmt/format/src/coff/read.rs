//! From a COFF object to the neutral model.
//!
//! COFF counts sections from one, so the model gets an empty section zero. Auxiliary records take symbol indices, so the
//! model gets a nameless symbol for each, whose value is what no rewrite may change.

use std::borrow::Cow;

use object::read::coff::{CoffHeader, Symbol as _, SymbolTable};
use object::{LittleEndian as LE, SymbolIndex, pe};

use crate::Reason;
use crate::bytes::read_int;
use crate::error::{Result, damaged, unsupported};
use crate::foreign::Foreign;
use crate::model::{Format, Lto, Object, Pinned, Reloc, RelocKind, Role, Section, Symbol, SymbolKind};
use crate::place::{SECTION_LIMIT, SectionId};

/// Sections that hold no lengths of code: data, and tables of symbol indices. Each name also stands for those that
/// continue it with a dot or a dollar sign.
const PLAIN_DATA: &[&str] = &[
    ".data",
    ".rdata",
    ".bss",
    ".tls",
    ".CRT",
    ".ctors",
    ".dtors",
    ".idata",
    ".edata",
    ".rtc",
    ".drectve",
    ".xdata",
    ".sxdata",
    ".gfids",
    ".giats",
    ".gljmp",
    ".gehcont",
    ".llvm_addrsig",
    ".debug",
    "_RDATA",
];

/// In a table of volatile accesses, this word comes ahead of a function's symbol index.
const VOLATILE_FUNCTION: u32 = u32::MAX;

/// Whether some bytes start as a COFF object does. It has no magic number but its machine.
pub(crate) fn recognise(bytes: &[u8]) -> bool {
    match *bytes {
        [0, 0, 0xff, 0xff, ..] => true,
        [low, high, ..] => matches!(
            pe::Machine(u16::from_le_bytes([low, high])),
            pe::IMAGE_FILE_MACHINE_AMD64
                | pe::IMAGE_FILE_MACHINE_I386
                | pe::IMAGE_FILE_MACHINE_ARM64
                | pe::IMAGE_FILE_MACHINE_ARM64EC
                | pe::IMAGE_FILE_MACHINE_ARMNT
        ),
        _ => false,
    }
}

pub fn read(bytes: &[u8]) -> Result<Result<Object<'_>, Foreign>> {
    match bytes {
        [0, 0, 0xff, 0xff, 0, 0, ..] => Ok(Err(Foreign::Import)),
        [0, 0, ..] if object::read::coff::anon_object_class_id(bytes)? == pe::ANON_OBJECT_HEADER_BIGOBJ_CLASS_ID => {
            read_object::<pe::AnonObjectHeaderBigobj>(bytes, Format::BigCoff)
        }
        [0, 0, ..] => Ok(Err(Foreign::MsvcLto)),
        _ => read_object::<pe::ImageFileHeader>(bytes, Format::Coff),
    }
}

fn read_object<Coff: CoffHeader>(bytes: &[u8], format: Format) -> Result<Result<Object<'_>, Foreign>> {
    let mut offset = 0;
    let header = Coff::parse(bytes, &mut offset)?;
    let bitness = match header.machine() {
        pe::IMAGE_FILE_MACHINE_AMD64 => 64,
        pe::IMAGE_FILE_MACHINE_I386 => 32,
        other => return Ok(Err(Foreign::OtherMachine(format!("{other:?}")))),
    };
    let (headers, table) = (header.sections(bytes, offset)?, header.symbols(bytes)?);
    let mut object = Object::new(bytes, format, bitness);
    object.sections.push(Section::new(b"", Role::Structure, Cow::Borrowed(&[])));
    // Every section is parsed, so sections that overlap would multiply the work.
    let mut claimed = 0;
    for header in headers.iter() {
        let section = read_section(header, &table, bytes, bitness)?;
        claimed += section.data.len() + section.relocs.len() * size_of::<pe::ImageRelocation>();
        if claimed > bytes.len() {
            return Err(damaged!("the sections hold more bytes than the file"));
        }
        object.sections.push(section);
    }
    read_symbols(&table, &mut object)?;
    if object.symbols.iter().any(|symbol| symbol.name.ends_with(b"__gnu_lto_slim")) {
        object.lto = Lto::Slim;
    } else if object.sections.iter().any(|section| section.name.starts_with(b".gnu.lto_")) {
        object.lto = Lto::Fat;
    }
    match code_named_by_offsets(&object) {
        Some(named) => object.pinned = named.into_iter().map(|id| Pinned::whole(id, Reason::UnknownSection)).collect(),
        None => object.pin_all_code(Reason::UnknownSection),
    }
    if headers.iter().any(|header| header.number_of_linenumbers.get(LE) > 0) {
        object.pin_all_code(Reason::DebugInfo);
    }
    Ok(Ok(object))
}

fn read_section<'a, Coff: CoffHeader>(
    header: &'a pe::ImageSectionHeader,
    table: &SymbolTable<'a, &'a [u8], Coff>,
    bytes: &'a [u8],
    bitness: u32,
) -> Result<Section<'a>> {
    let name = header.name(table.strings())?;
    let label = || format!("section {}", String::from_utf8_lossy(name));
    let data = if header.pointer_to_raw_data.get(LE) == 0 { Ok(&[][..]) } else { header.coff_data(bytes) };
    let data = data.map_err(|()| damaged!("{} lies past the end of the file", label()))?;
    if data.len() as u64 > SECTION_LIMIT {
        return Err(unsupported!("{} is past the limit of 1 GiB", label()));
    }
    let mut relocs = Vec::new();
    for (index, entry) in (0..).zip(header.coff_relocations(bytes)?) {
        let raw = entry.typ.get(LE);
        let Class { kind, size, origin } = if bitness == 64 { classify_amd64(raw) } else { classify_i386(raw) };
        let offset = entry.virtual_address.get(LE).wrapping_sub(header.virtual_address.get(LE));
        let field = data.get(offset as usize..).and_then(|rest| rest.get(..size.into()));
        let field = field.ok_or_else(|| damaged!("relocation {index} lies outside {}", label()))?;
        let symbol = entry.symbol_table_index.get(LE);
        if symbol as usize >= table.len() {
            return Err(damaged!("relocation {index} of {} names a symbol that does not exist", label()));
        }
        relocs.push(Reloc { addend: read_int(field) - origin, offset, symbol, index, raw: raw.0, kind, size });
    }
    relocs.sort_by_key(|reloc| reloc.offset);
    let flags = header.characteristics.get(LE);
    Ok(Section {
        attributes: (flags.0 & !pe::IMAGE_SCN_ALIGN_MASK).into(),
        align: header.coff_alignment() as u32,
        relocs: relocs.into(),
        addends_in_place: true,
        ..Section::new(name, role(name, flags, bitness), data.into())
    })
}

fn role(name: &[u8], flags: pe::SectionFlags, bitness: u32) -> Role {
    let continues = |stem: &&str| matches!(name.strip_prefix(stem.as_bytes()), Some([] | [b'.' | b'$', ..]));
    match name {
        _ if flags.contains(pe::IMAGE_SCN_MEM_EXECUTE) || flags.contains(pe::IMAGE_SCN_CNT_CODE) => Role::Code,
        _ if bitness == 64 && continues(&".pdata") => Role::FunctionTable,
        _ if bitness == 64 && continues(&".xdata") => Role::UnwindInfo,
        b".debug$S" => Role::CodeView,
        b".debug$F" => Role::Fpo,
        b".chks64" => Role::Index,
        _ if PLAIN_DATA.iter().any(continues) => Role::Data,
        _ => name.split(|&byte| byte == b'$').next().and_then(Role::of_metadata).unwrap_or(Role::Unknown),
    }
}

/// What a type of relocation does.
struct Class {
    kind: RelocKind,
    size: u8,
    /// How far behind the field's start a relative one counts from.
    origin: i64,
}

fn classify_amd64(raw: pe::RelocationType) -> Class {
    use RelocKind::*;
    use pe::*;
    let (kind, size, origin) = match raw {
        IMAGE_REL_AMD64_ABSOLUTE => (Inert, 0, 0),
        IMAGE_REL_AMD64_ADDR64 => (Absolute, 8, 0),
        IMAGE_REL_AMD64_ADDR32 => (Absolute, 4, 0),
        IMAGE_REL_AMD64_ADDR32NB | IMAGE_REL_AMD64_SECREL => (Rebased, 4, 0),
        IMAGE_REL_AMD64_REL32
        | IMAGE_REL_AMD64_REL32_1
        | IMAGE_REL_AMD64_REL32_2
        | IMAGE_REL_AMD64_REL32_3
        | IMAGE_REL_AMD64_REL32_4
        | IMAGE_REL_AMD64_REL32_5 => (Relative, 4, 4 + i64::from(raw.0 - IMAGE_REL_AMD64_REL32.0)),
        IMAGE_REL_AMD64_SECTION => (Inert, 2, 0),
        IMAGE_REL_AMD64_TOKEN => (Inert, 4, 0),
        // The others are too narrow to grow, or span a distance that the linker works out.
        _ => (Unknown, 0, 0),
    };
    Class { kind, size, origin }
}

fn classify_i386(raw: pe::RelocationType) -> Class {
    use RelocKind::*;
    use pe::*;
    let (kind, size, origin) = match raw {
        IMAGE_REL_I386_ABSOLUTE => (Inert, 0, 0),
        IMAGE_REL_I386_DIR32 => (Absolute, 4, 0),
        IMAGE_REL_I386_DIR32NB | IMAGE_REL_I386_SECREL => (Rebased, 4, 0),
        IMAGE_REL_I386_REL32 => (Relative, 4, 4),
        IMAGE_REL_I386_SECTION => (Inert, 2, 0),
        IMAGE_REL_I386_TOKEN => (Inert, 4, 0),
        _ => (Unknown, 0, 0),
    };
    Class { kind, size, origin }
}

pub fn read_symbols<'a, Coff: CoffHeader>(
    table: &SymbolTable<'a, &'a [u8], Coff>,
    object: &mut Object<'a>,
) -> Result<()> {
    for (index, entry) in table.iter() {
        object.symbols.resize(index.0, Symbol::NONE);
        let symbol = read_symbol(table, index, entry, object)?;
        object.symbols.push(symbol);
        if entry.has_aux_section() || entry.has_aux_weak_external() {
            object.symbols.push(Symbol { value: linkage(table, index, entry)?, ..Symbol::NONE });
        }
    }
    object.symbols.resize(table.len(), Symbol::NONE);
    Ok(())
}

/// What an auxiliary record tells the linker: a COMDAT's selection and leader, or a weak symbol's search and default.
fn linkage<'a, Coff: CoffHeader>(
    table: &SymbolTable<'a, &'a [u8], Coff>,
    index: SymbolIndex,
    entry: &Coff::Symbol,
) -> Result<i64> {
    let (high, low) = if entry.has_aux_section() {
        let definition = table.aux_section(index)?;
        (definition.selection.0.into(), leader::<Coff>(definition).0)
    } else {
        let weak = table.aux_weak_external(index)?;
        (weak.weak_search_type.get(LE).0, weak.weak_default_sym_index.get(LE))
    };
    Ok(i64::from(high) << 32 | i64::from(low))
}

fn leader<Coff: CoffHeader>(definition: &pe::ImageAuxSymbolSection) -> SectionId {
    let high = if Coff::is_type_bigobj() { definition.high_number.get(LE) } else { 0 };
    SectionId(u32::from(high) << 16 | u32::from(definition.number.get(LE)))
}

fn read_symbol<'a, Coff: CoffHeader>(
    table: &SymbolTable<'a, &'a [u8], Coff>,
    index: SymbolIndex,
    entry: &'a Coff::Symbol,
    object: &mut Object<'a>,
) -> Result<Symbol<'a>> {
    let class = entry.storage_class();
    let name = if class == pe::IMAGE_SYM_CLASS_FILE { b"" } else { entry.name(table.strings())? };
    let global = matches!(class, pe::IMAGE_SYM_CLASS_EXTERNAL | pe::IMAGE_SYM_CLASS_WEAK_EXTERNAL);
    let is_position = match class {
        pe::IMAGE_SYM_CLASS_STATIC | pe::IMAGE_SYM_CLASS_LABEL | pe::IMAGE_SYM_CLASS_BLOCK => true,
        // The value of `.lf` is a count of lines.
        pe::IMAGE_SYM_CLASS_FUNCTION => name != b".lf",
        _ => global,
    };
    let section = entry.section().filter(|_| is_position).map(|section| SectionId(section.0 as u32));
    if section.is_some_and(|section| section.index() >= object.sections.len()) {
        return Err(damaged!("symbol {index} lies in a section that does not exist"));
    }
    let special_section = entry.section_number().0.min(0) as u8;
    let attributes = u32::from(special_section) << 24 | u32::from(entry.typ().0) << 8 | u32::from(class.0);
    let mut symbol = Symbol { name, global, attributes, section, value: entry.value().into(), ..Symbol::NONE };
    if entry.derived_type() == pe::IMAGE_SYM_DTYPE_FUNCTION {
        symbol.kind = SymbolKind::Function;
        if entry.has_aux_function() {
            // In a bigobj, GNU as gives the first function a size of one, whatever it has.
            let size = table.aux_function(index)?.total_size.get(LE);
            symbol.size = if size == 1 && Coff::is_type_bigobj() { 0 } else { size.into() };
        }
    } else if let Some(id) = section.filter(|_| entry.has_aux_section()) {
        // A relocatable link leaves such a symbol at the start of each piece.
        let definition = table.aux_section(index)?;
        symbol.size = definition.length.get(LE).into();
        symbol.kind = if symbol.value == 0 { SymbolKind::Section } else { SymbolKind::Untyped };
        let parent = leader::<Coff>(definition);
        if definition.selection == pe::IMAGE_COMDAT_SELECT_ASSOCIATIVE && parent.index() < object.sections.len() {
            object.sections[id.index()].describes = Some(parent);
        }
    }
    Ok(symbol)
}

/// The sections into which a table points with no relocations. `None` if a table is not as expected.
fn code_named_by_offsets(object: &Object) -> Option<Vec<SectionId>> {
    let words = |data: &[u8]| -> Vec<u32> { data.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect() };
    let mut named = Vec::new();
    for table in object.sections.iter().filter(|section| !section.data.is_empty()) {
        match table.name {
            // MSVC lists the volatile accesses of a function, in a format that it does not document.
            b".voltbl" if table.describes.is_none() => {
                let words = Some(words(&table.data)).filter(|words| words.first() == Some(&VOLATILE_FUNCTION))?;
                let functions = words.windows(2).filter(|pair| pair[0] == VOLATILE_FUNCTION);
                named.extend(functions.filter_map(|pair| object.symbols.get(pair[1] as usize)?.section));
            }
            // The calls that the loader may replace. Each block opens with its size and the number of their section.
            b".retplne" => {
                let words = words(table.data.strip_prefix(b"RetpolineV1\0")?);
                let mut rest = &words[..];
                while let &[size, section, ..] = rest {
                    rest = rest.get(size as usize / 4..).filter(|_| size >= 8)?;
                    named.push(Some(SectionId(section)).filter(|id| id.index() < object.sections.len())?);
                }
            }
            _ => {}
        }
    }
    Some(named)
}
