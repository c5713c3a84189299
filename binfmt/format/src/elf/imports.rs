//! Gives a linked x86-64 ELF file more imports.
//!
//! The loader's tables cannot grow where they stand, so longer copies take over from them. It takes two steps. [`room`] tells
//! which new sections to reserve. Once the file is written with those, [`take_over`] fills them and makes the section headers
//! and the dynamic entries name them. No address changes in that second step.
//!
//! A new symbol is undefined, so no hash table has to lead to it. A new library comes behind the old ones, so it takes no
//! symbol from them.

use std::collections::BTreeMap;

use object::read::elf::{Dyn as _, Sym as _};
use object::{I64, LittleEndian, U32, U64, elf, pod};

use super::LE;
use super::headers::{Headers, SectionHeader, is_loaded, stored_range};
use crate::bytes::{read_int, read_uint, write_uint};
use crate::error::{Result, damaged, unsupported};
use crate::image::{NewSection, SectionKind};
use crate::model::Format;

type Symbol = elf::Sym64<LittleEndian>;
type Relocation = elf::Rela64<LittleEndian>;
type Entry = elf::Dyn64<LittleEndian>;

/// A symbol whose address the loader is to put into the word at `slot`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Import {
    pub symbol: String,
    pub library: Option<String>,
    pub slot: u64,
}

/// A longer copy of a table.
struct Table {
    name: &'static str,
    /// The dynamic entry that holds its address.
    tag: elf::DynamicTag,
    /// The index of the section that it takes over from.
    old: Option<usize>,
    bytes: Vec<u8>,
}

struct Plan {
    headers: Headers,
    tables: Vec<Table>,
    dynamic: usize,
    entries: Vec<(elf::DynamicTag, u64)>,
}

/// The sections that [`take_over`] needs, each with bytes that stand in for its own until then.
pub fn room(bytes: &[u8], imports: &[Import]) -> Result<Vec<(NewSection, Vec<u8>)>> {
    let plan = Plan::new(bytes, imports)?;
    if !plan.fits() && names_dynamic_entries(bytes, &plan) {
        return Err(unsupported!(
            "it cannot take an import, as its dynamic entries are full and it may read them as `_DYNAMIC`"
        ));
    }
    let section = |name, kind, size: usize| NewSection { name, kind, size: size as u64, align: 8 };
    let dynamic =
        (!plan.fits()).then(|| (section(".padfn.dynamic", SectionKind::Writable, plan.size()), vec![0; plan.size()]));
    let tables = plan.tables.into_iter().map(|it| (section(it.name, SectionKind::ReadOnly, it.bytes.len()), it.bytes));
    Ok(tables.chain(dynamic).collect())
}

/// `addresses` are those of the sections that [`room`] has asked for. The file has to end in its section headers.
pub fn take_over(bytes: &[u8], imports: &[Import], addresses: &[u64]) -> Result<Vec<u8>> {
    let mut plan = Plan::new(bytes, imports)?;
    let mut out = bytes[..plan.headers.section_table.start as usize].to_vec();
    let reserved = |headers: &Headers, address: u64| {
        let mut sections = headers.sections.iter();
        sections
            .position(|it| is_loaded(it) && it.sh_addr == address && it.sh_size > 0)
            .ok_or_else(|| damaged!("no room is reserved"))
    };
    let mut successors = BTreeMap::new();
    for (table, &address) in std::mem::take(&mut plan.tables).into_iter().zip(addresses) {
        let new = reserved(&plan.headers, address)?;
        out[plan.headers.sections[new].sh_offset as usize..][..table.bytes.len()].copy_from_slice(&table.bytes);
        plan.set(table.tag, address);
        match table.old {
            Some(old) => drop(successors.insert(old, new)),
            None => {
                let symbols = plan.headers.sections.iter().position(|it| it.sh_type == elf::SHT_DYNSYM).unwrap_or(0);
                let header = &mut plan.headers.sections[new];
                (header.sh_type, header.sh_link, header.sh_entsize) =
                    (elf::SHT_RELA, symbols as u32, size_of::<Relocation>() as u64);
            }
        }
    }
    let mut home = plan.dynamic;
    if let Some(&address) = addresses.last().filter(|_| !plan.fits()) {
        home = reserved(&plan.headers, address)?;
        successors.insert(plan.dynamic, home);
        let SectionHeader { sh_offset, sh_size, .. } = plan.headers.sections[home];
        for segment in plan.headers.segments.iter_mut().filter(|segment| segment.p_type == elf::PT_DYNAMIC) {
            (segment.p_offset, segment.p_vaddr, segment.p_paddr) = (sh_offset, address, address);
            (segment.p_filesz, segment.p_memsz) = (sh_size, sh_size);
        }
    }
    let words = plan.entries.iter().flat_map(|&(tag, value)| [tag.0 as u64, value]).chain([0, 0]);
    let fields = out[plan.headers.sections[home].sh_offset as usize..].chunks_exact_mut(size_of::<u64>());
    fields.zip(words).for_each(|(field, word)| write_uint(field, word));
    hand_over(&mut plan.headers.sections, &successors);
    plan.headers.write(&mut out);
    Ok(out)
}

/// Whether an operand or a relocated pointer may name the first dynamic entry. The loader fills in only the entries that its
/// header names, so a program that reads the old ones would miss the loader's own data and find addresses that are not relocated.
fn names_dynamic_entries(bytes: &[u8], plan: &Plan) -> bool {
    const RIP_RELATIVE: u8 = 0b00_000_101;
    const MODE_AND_BASE: u8 = 0b11_000_111;
    /// A displacement ends its instruction, or an immediate of one of these sizes does.
    const TAILS: [u64; 3] = [0, 1, 4];
    let start = plan.headers.sections[plan.dynamic].sh_addr;
    let is_named = |address: u64| address == start || address == start.wrapping_add(size_of::<u64>() as u64);
    let contents =
        |header| bytes.get(stored_range(header).start as usize..stored_range(header).end as usize).unwrap_or_default();
    plan.headers.sections.iter().filter(|header| is_loaded(header)).any(|header| {
        if header.sh_type == elf::SHT_RELA {
            let relocations = pod::slice_from_all_bytes::<Relocation>(contents(header)).unwrap_or_default();
            return relocations.iter().any(|it| is_named(it.r_addend.get(LE) as u64));
        }
        let code = if header.sh_flags.contains(elf::SHF_EXECINSTR) { contents(header) } else { &[] };
        // Each window is the byte that may be a ModRM, and the field behind it.
        code.windows(5).enumerate().any(|(at, window)| {
            let (field, end) = (&window[1..], header.sh_addr.wrapping_add((at + window.len()) as u64));
            let reaches = |tail: &u64| is_named(end.wrapping_add(*tail).wrapping_add_signed(read_int(field)));
            window[0] & MODE_AND_BASE == RIP_RELATIVE && TAILS.iter().any(reaches)
                || plan.headers.is_fixed && is_named(read_uint(field))
        })
    })
}

/// Gives each new section the name and the meaning of the old one.
fn hand_over(sections: &mut [SectionHeader], successors: &BTreeMap<usize, usize>) {
    for (&old, &new) in successors {
        let (before, SectionHeader { sh_name, sh_addr, sh_offset, sh_size, .. }) =
            (sections[old].clone(), sections[new].clone());
        sections[new] = SectionHeader { sh_addr, sh_offset, sh_size, ..before.clone() };
        let plain =
            SectionHeader { sh_name, sh_type: elf::SHT_PROGBITS, sh_link: 0, sh_info: 0, sh_entsize: 0, ..before };
        // The GOT still names the old dynamic entries. The other old tables are free bytes.
        sections[old] = match before.sh_type {
            elf::SHT_DYNAMIC => plain,
            _ => SectionHeader { sh_flags: elf::SectionFlags(0), sh_addr: 0, sh_size: 0, ..plain },
        };
    }
    for header in sections {
        header.sh_link = successors.get(&(header.sh_link as usize)).map_or(header.sh_link, |&new| new as u32);
    }
}

impl Plan {
    fn new(bytes: &[u8], imports: &[Import]) -> Result<Self> {
        let headers = Headers::read(Format::Elf64, bytes)?;
        let contents = |index: usize| {
            let range = stored_range(&headers.sections[index]);
            bytes.get(range.start as usize..range.end as usize).unwrap_or_default()
        };
        let dynamic = headers.sections.iter().position(|header| header.sh_type == elf::SHT_DYNAMIC);
        let entries =
            dynamic.and_then(|index| pod::slice_from_all_bytes::<Entry>(contents(index)).ok()).unwrap_or_default();
        let entries =
            entries.iter().map(|entry| (entry.d_tag(LE), entry.val(LE))).take_while(|entry| entry.0 != elf::DT_NULL);
        let entries: Vec<_> = entries.collect();
        let value = |tag| entries.iter().find(|entry| entry.0 == tag).map(|entry| entry.1);
        let has_loader = value(elf::DT_NEEDED).is_some()
            || headers.segments.iter().any(|segment| segment.p_type == elf::PT_INTERP)
            || !headers.is_fixed && value(elf::DT_FLAGS_1).unwrap_or(0) & elf::DF_1_PIE.0 == 0 && !is_loader(bytes);
        let dynamic = dynamic.filter(|_| has_loader);
        let dynamic =
            dynamic.ok_or_else(|| unsupported!("it cannot import `{}`, as no loader binds it", imports[0].symbol))?;
        let table = |name, tag, kind| {
            let is_it = |it: &SectionHeader| {
                is_loaded(it) && it.sh_type == kind && Some(it.sh_addr) == value(tag) && it.sh_size > 0
            };
            let old = headers.sections.iter().position(is_it);
            Table { name, tag, old, bytes: old.map(contents).unwrap_or_default().to_vec() }
        };
        let mut symbols = table(".padfn.dynsym", elf::DT_SYMTAB, elf::SHT_DYNSYM);
        let mut strings = table(".padfn.dynstr", elf::DT_STRTAB, elf::SHT_STRTAB);
        let mut relocations = table(".padfn.rela.dyn", elf::DT_RELA, elf::SHT_RELA);
        let mut versions = table(".padfn.gnu.version", elf::DT_VERSYM, elf::SHT_GNU_VERSYM);
        let mut hash = table(".padfn.hash", elf::DT_HASH, elf::SHT_HASH);
        if symbols.old.is_none()
            || strings.old.is_none()
            || value(elf::DT_RELASZ).unwrap_or(0) != relocations.bytes.len() as u64
        {
            return Err(unsupported!("it cannot take an import, as its sections do not match its dynamic entries"));
        }

        let (mut plan_entries, mut added) = (entries.clone(), Vec::new());
        let old_count = symbols.bytes.len() / size_of::<Symbol>();
        for import in imports {
            let is_named = |strings: &Table, offset: u64, name: &str| {
                let text = strings.bytes.get(offset as usize..).unwrap_or_default();
                text.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(&[0]))
            };
            let push = |strings: &mut Table, name: &str| {
                strings.bytes.extend(name.bytes().chain([0]));
                (strings.bytes.len() - name.len() - 1) as u64
            };
            let is_needed = |library: &&String| {
                plan_entries.iter().any(|it| it.0 == elf::DT_NEEDED && is_named(&strings, it.1, library))
            };
            if let Some(library) = import.library.as_ref().filter(|library| !is_needed(library)) {
                plan_entries.push((elf::DT_NEEDED, push(&mut strings, library)));
            }
            let mut known = pod::slice_from_all_bytes::<Symbol>(&symbols.bytes).unwrap_or_default().iter();
            let index =
                known.position(|it| !it.is_local() && is_named(&strings, it.st_name(LE).into(), &import.symbol));
            let index = index.unwrap_or_else(|| {
                let mut symbol =
                    Symbol { st_name: U32::new(LE, push(&mut strings, &import.symbol) as u32), ..Symbol::default() };
                symbol.set_st_info(elf::STB_GLOBAL, elf::STT_NOTYPE);
                symbols.bytes.extend(pod::bytes_of(&symbol));
                symbols.bytes.len() / size_of::<Symbol>() - 1
            });
            let r_info = Relocation::r_info(LE, false, index as u32, elf::R_X86_64_GLOB_DAT);
            added.extend(pod::bytes_of(&Relocation {
                r_offset: U64::new(LE, import.slot),
                r_info,
                r_addend: I64::new(LE, 0),
            }));
        }
        // The relative ones stay first, as an entry counts them. An IFUNC's resolver runs last, and may use a new slot.
        let old = pod::slice_from_all_bytes::<Relocation>(&relocations.bytes).unwrap_or_default();
        let at = old.iter().take_while(|it| it.r_type(LE, false) == elf::R_X86_64_RELATIVE).count()
            * size_of::<Relocation>();
        relocations.bytes.splice(at..at, added);

        let count = symbols.bytes.len() / size_of::<Symbol>();
        (old_count..count).for_each(|_| versions.bytes.extend(elf::VER_NDX_GLOBAL.0.to_le_bytes()));
        // Its second word counts the symbols, each of which has a word at its end.
        if let Some(field) = hash.bytes.get_mut(4..8) {
            write_uint(field, read_uint(field) + (count - old_count) as u64);
            hash.bytes.resize(hash.bytes.len() + 4 * (count - old_count), 0);
        }
        let sizes = [
            (elf::DT_STRSZ, strings.bytes.len()),
            (elf::DT_RELA, 0),
            (elf::DT_RELASZ, relocations.bytes.len()),
            (elf::DT_RELAENT, size_of::<Relocation>()),
        ];
        let optional = [versions, hash].into_iter().filter(|table| table.old.is_some());
        let tables = [symbols, strings, relocations].into_iter().chain(optional).collect();
        let mut plan = Self { headers, tables, dynamic, entries: plan_entries };
        sizes.into_iter().for_each(|(tag, size)| plan.set(tag, size as u64));
        Ok(plan)
    }

    fn set(&mut self, tag: elf::DynamicTag, value: u64) {
        match self.entries.iter_mut().find(|entry| entry.0 == tag) {
            Some(entry) => entry.1 = value,
            None => self.entries.push((tag, value)),
        }
    }

    /// The bytes of the dynamic entries, with the one that ends them.
    fn size(&self) -> usize {
        (self.entries.len() + 1) * size_of::<Entry>()
    }

    /// Most linkers leave a few spare entries.
    fn fits(&self) -> bool {
        self.size() as u64 <= self.headers.sections[self.dynamic].sh_size
    }
}

/// A shared object that needs no other and has a start of its own is the dynamic loader.
fn is_loader(bytes: &[u8]) -> bool {
    pod::from_bytes::<super::Header64>(bytes).is_ok_and(|(header, _)| header.e_entry.get(LE) != 0)
}
