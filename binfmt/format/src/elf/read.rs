//! From an ELF file to the neutral model.

use std::borrow::Cow;

use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian, elf};

use super::{Header32, Header64, LE, compression, linked, relocs};
use crate::error::{Result, damaged, unsupported};
use crate::foreign::Foreign;
use crate::model::{Abi, Format, Lto, Object, Role, Section, Symbol, SymbolKind};
use crate::place::{SECTION_LIMIT, SectionId};

/// Sections that may point at code and are known to hold no lengths of it. Each name also stands for those that
/// continue it with a dot.
const PLAIN_DATA: &[&str] = &[
    ".data",
    ".data1",
    ".rodata",
    ".rodata1",
    ".tdata",
    ".ldata",
    ".lrodata",
    ".sdata",
    ".init_array",
    ".fini_array",
    ".preinit_array",
    ".ctors",
    ".dtors",
    ".note.stapsdt",
    ".stack_sizes",
    ".llvm.call-graph-profile",
    ".gnu.build.attributes",
    ".gnu.linkonce.d",
    ".gnu.linkonce.r",
];

pub fn read(bytes: &[u8]) -> Result<Result<Object<'_>, Foreign>> {
    let &[_, _, _, _, class, order, _, _, _, _, _, _, _, _, _, _, _, _, low, high, ..] = bytes else {
        return Err(damaged!("the ELF header is cut short"));
    };
    let big_endian = elf::DataEncoding(order) == elf::ELFDATA2MSB;
    let machine = elf::Machine(u16::from_le_bytes(if big_endian { [high, low] } else { [low, high] }));
    let bitness = match machine {
        elf::EM_X86_64 => 64,
        elf::EM_386 | elf::EM_IAMCU => 32,
        _ => return Ok(Err(Foreign::OtherMachine(format!("{machine:?}")))),
    };
    Ok(Ok(if elf::FileClass(class) == elf::ELFCLASS32 {
        read_object::<Header32>(bytes, Format::Elf32, bitness)?
    } else {
        read_object::<Header64>(bytes, Format::Elf64, bitness)?
    }))
}

fn read_object<Elf: FileHeader<Endian = LittleEndian>>(
    bytes: &[u8],
    format: Format,
    bitness: u32,
) -> Result<Object<'_>> {
    let header = Elf::parse(bytes)?;
    header.endian()?;
    let is_linked = matches!(header.e_type(LE), elf::ET_EXEC | elf::ET_DYN);
    if !is_linked && header.e_type(LE) != elf::ET_REL {
        return Err(unsupported!("not an object, a program or a shared library ({:?})", header.e_type(LE)));
    }
    if !is_linked && header.e_phnum(LE) != 0 {
        return Err(unsupported!("a relocatable object with program headers is not supported"));
    }
    let table = header.sections(LE, bytes)?;
    // Every section is parsed, so sections that overlap would multiply the work.
    let claimed = table.iter().skip(1).filter_map(|section| section.file_range(LE));
    if claimed.fold(0, |sum: u64, (_, size)| sum.saturating_add(size)) > bytes.len() as u64 {
        return Err(damaged!("the sections hold more bytes than the file"));
    }
    let mut budget = compression::FILE_LIMIT;
    let mut sections = Vec::with_capacity(table.len());
    for header in table.iter() {
        sections.push(read_section(&table, header, bytes, &mut budget)?);
    }
    let abi =
        Abi { flags: header.e_flags(LE).0, system: header.e_ident().os_abi.0, version: header.e_ident().abi_version };
    if is_linked {
        let mut object = Object { abi, sections, ..Object::new(bytes, format, bitness) };
        return linked::load(header, &table, &mut object).map(|()| object);
    }
    let symbols = read_symbols(&table, bytes)?;
    let lto = if symbols.iter().any(|symbol| symbol.name == b"__gnu_lto_slim") {
        Lto::Slim
    } else if sections.iter().any(|section| section.name.starts_with(b".gnu.lto_") || section.name == b".llvm.lto") {
        Lto::Fat
    } else {
        Lto::None
    };
    let mut object = Object { abi, sections, symbols, lto, ..Object::new(bytes, format, bitness) };
    for section in table.iter() {
        relocs::attach::<Elf>(section, &mut object)?;
    }
    Ok(object)
}

fn read_section<'a, Elf: FileHeader<Endian = LittleEndian>>(
    table: &SectionTable<'a, Elf>,
    header: &Elf::SectionHeader,
    bytes: &'a [u8],
    budget: &mut u64,
) -> Result<Section<'a>> {
    let name = table.section_name(LE, header)?;
    let label = || format!("section {}", String::from_utf8_lossy(name));
    let stored = if header.sh_type(LE) == elf::SHT_NULL { Ok(&[][..]) } else { header.data(LE, bytes) };
    let stored = stored.map_err(|_| damaged!("{} lies past the end of the file", label()))?;
    let align = header.sh_addralign(LE).into().max(1);
    if !align.is_power_of_two() {
        return Err(damaged!("{} has the alignment {align}", label()));
    }
    if stored.len() as u64 > SECTION_LIMIT || align > SECTION_LIMIT {
        return Err(unsupported!("{} is past the limit of 1 GiB", label()));
    }
    let data = match compression::detect::<Elf>(header, name, stored).map_err(|error| error.within(label()))? {
        Some(packed) => Cow::Owned(packed.unpack(budget).map_err(|error| error.within(label()))?),
        None => Cow::Borrowed(stored),
    };
    let link = header.sh_link(LE);
    let ordered = header.sh_flags(LE).contains(elf::SHF_LINK_ORDER) && (link as usize) < table.len();
    Ok(Section {
        attributes: u64::from(header.sh_type(LE).0) << 32 ^ header.sh_flags(LE).0,
        links: [link, header.sh_info(LE), header.sh_entsize(LE).into() as u32],
        align: align as u32,
        describes: ordered.then_some(SectionId(link)),
        ..Section::new(name, role(name, header.sh_type(LE), header.sh_flags(LE)), data)
    })
}

fn role(name: &[u8], kind: elf::SectionType, flags: elf::SectionFlags) -> Role {
    let continues = |stem: &&str| matches!(name.strip_prefix(stem.as_bytes()), Some([] | [b'.', ..]));
    match kind {
        elf::SHT_NULL | elf::SHT_NOBITS | elf::SHT_GROUP | elf::SHT_STRTAB => Role::Structure,
        elf::SHT_SYMTAB | elf::SHT_SYMTAB_SHNDX | elf::SHT_REL | elf::SHT_RELA | elf::SHT_CREL => Role::Index,
        elf::SHT_PROGBITS if flags.contains(elf::SHF_EXECINSTR) => Role::Code,
        _ if PLAIN_DATA.iter().any(continues) => Role::Data,
        _ => Role::of_metadata(name).unwrap_or(Role::Unknown),
    }
}

fn read_symbols<'a, Elf: FileHeader<Endian = LittleEndian>>(
    table: &SectionTable<'a, Elf>,
    bytes: &'a [u8],
) -> Result<Vec<Symbol<'a>>> {
    if table.iter().filter(|section| section.sh_type(LE) == elf::SHT_SYMTAB).count() > 1 {
        return Err(damaged!("there is more than one symbol table"));
    }
    let symbols = table.symbols(LE, bytes, elf::SHT_SYMTAB)?;
    let mut read = Vec::with_capacity(symbols.len());
    for (index, symbol) in symbols.enumerate() {
        read.push(read_symbol(table, &symbols, index, symbol)?);
    }
    Ok(read)
}

#[inline]
pub(super) fn read_symbol<'a, Elf: FileHeader<Endian = LittleEndian>>(
    table: &SectionTable<'a, Elf>,
    symbols: &SymbolTable<'a, Elf>,
    index: object::SymbolIndex,
    symbol: &Elf::Sym,
) -> Result<Symbol<'a>> {
    let section = symbols.symbol_section(LE, symbol, index)?;
    if section.is_some_and(|section| section.0 >= table.len()) {
        return Err(damaged!("symbol {index} lies in a section that does not exist"));
    }
    let value: u64 = symbol.st_value(LE).into();
    let [low, high] = if section.is_none() { symbol.st_shndx(LE).0.to_le_bytes() } else { [0; 2] };
    Ok(Symbol {
        name: symbols.symbol_name(LE, symbol)?,
        kind: match symbol.st_type() {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => SymbolKind::Function,
            elf::STT_SECTION => SymbolKind::Section,
            elf::STT_NOTYPE => SymbolKind::Untyped,
            _ => SymbolKind::Data,
        },
        global: !symbol.is_local(),
        attributes: u32::from_le_bytes([symbol.st_info().0, symbol.st_other().0, low, high]),
        section: section.map(|section| SectionId(section.0 as u32)),
        value: if Elf::is_type_64_sized() { value as i64 } else { (value as i32).into() },
        size: symbol.st_size(LE).into(),
    })
}
