//! Gives moved code its symbols.
//!
//! A function's name goes to the first part of its copy, where a breakpoint on it belongs. Each further part is `name.cold.N`,
//! as compilers and BOLT have it. The old code, which pointers still lead to, is `padfn.old.name`. That mark comes first, as gdb
//! takes a C++ name with any suffix for the function itself, and would stop twice in one call.
//!
//! The loader binds by `.dynsym`, which never changes. A file that has no `.symtab` gains one. gdb and perf then read no other,
//! so it starts as a copy of all that `.dynsym` defines.

use std::ops::Range;

use object::read::elf::Sym as _;
use object::{LittleEndian, U16, U32, U64, elf, pod};

use crate::elf::headers::Headers;
use crate::elf::{LE, STRINGS, SYMBOLS};
use crate::error::{Error, Result, damaged, unsupported};
use crate::image::{Overlay, SectionKind};
use crate::model::Object;
use crate::move_map::{CODE_SECTION, MoveMap, MovedFragment, Part};
use crate::place::SectionId;

/// What stands ahead of a function's name, in the name of its old code.
const OLD_CODE_PREFIX: &str = "padfn.old.";

type Symbol = elf::Sym64<LittleEndian>;

struct Table {
    symbols: Vec<Symbol>,
    strings: Vec<u8>,
    /// The local symbols that are added.
    added: Vec<Symbol>,
    /// The index of the copies' section. The writer takes a new section's to follow the input's.
    code_section: u16,
}

pub(super) fn name_copies(object: &Object, headers: &Headers, map: &MoveMap, overlay: &mut Overlay) -> Result<()> {
    let find = |kind| headers.sections.iter().position(|header| header.sh_type == kind);
    let Some(index) = find(elf::SHT_SYMTAB).or(find(elf::SHT_DYNSYM)) else { return Ok(()) };
    let (is_dynamic, link) = (headers.sections[index].sh_type == elf::SHT_DYNSYM, headers.sections[index].sh_link);
    let (own, strings) = (&object.sections[index], object.sections.get(link as usize));
    let strings = strings.ok_or_else(|| damaged!("{} has no table of names", own.label()))?;
    let mut new_sections = overlay.new_sections.iter().map(|(section, _)| section);
    let code = new_sections.position(|section| (section.kind, section.name) == (SectionKind::Code, CODE_SECTION));
    let code = code.ok_or_else(|| Error::InvalidEdit("the moved code has no section".into()))?;

    let symbols = overlay.contents(object, SectionId(index as u32));
    let symbols =
        pod::slice_from_all_bytes::<Symbol>(&symbols).map_err(|()| damaged!("{} is cut short", own.label()))?;
    let is_kept = |&(nth, symbol): &(usize, &Symbol)| !is_dynamic || nth == 0 || !symbol.is_undefined(LE);
    let mut table = Table {
        symbols: symbols.iter().enumerate().filter(is_kept).map(|(_, symbol)| *symbol).collect(),
        strings: strings.data.to_vec(),
        added: Vec::new(),
        code_section: (object.sections.len() + code) as u16,
    };
    for symbols in table.moving_symbols(object, map).chunk_by(|one, next| one.fragment == next.fragment) {
        table.follow(&map.fragments[symbols[0].fragment], symbols)?;
    }
    if table.added.is_empty() {
        return Ok(());
    }
    let locals = table.symbols.iter().take_while(|symbol| symbol.is_local()).count();
    let all = [&table.symbols[..locals], &table.added, &table.symbols[locals..]];
    let (symbols, strings) = if is_dynamic { (SYMBOLS, STRINGS) } else { (own.name, strings.name) };
    overlay.replace_section(symbols, all.map(pod::bytes_of_slice).concat());
    overlay.replace_section(strings, table.strings);
    Ok(())
}

/// A symbol in a fragment that has moved. Of those at one address, the one that names it best sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Moving {
    fragment: usize,
    address: u64,
    is_untyped: bool,
    is_ifunc: bool,
    binding: Binding,
    index: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Binding {
    Global,
    Weak,
    Local,
}

impl Table {
    /// The functions, and the untyped symbols with which fragments start, as in assembly. Sorted.
    fn moving_symbols(&self, object: &Object, map: &MoveMap) -> Vec<Moving> {
        let moving = self.symbols.iter().enumerate().filter_map(|(index, symbol)| {
            let (address, kind) = (symbol.st_value.get(LE), symbol.st_type());
            let section = SectionId(symbol.st_shndx.get(LE).0.into());
            object.locate_code(address).filter(|place| place.section == section)?;
            let fragment = map.fragment_at(address)?;
            let is_untyped = kind == elf::STT_NOTYPE && address == map.fragments[fragment].old.start;
            let is_ifunc = kind == elf::STT_GNU_IFUNC;
            let binding = match symbol.st_bind() {
                elf::STB_LOCAL => Binding::Local,
                elf::STB_WEAK => Binding::Weak,
                _ => Binding::Global,
            };
            (kind == elf::STT_FUNC || is_ifunc || is_untyped).then_some(Moving {
                fragment,
                address,
                is_untyped,
                is_ifunc,
                binding,
                index,
            })
        });
        let mut moving: Vec<_> = moving.collect();
        moving.sort_unstable();
        moving
    }

    /// Moves the symbols of one fragment to its copy.
    fn follow(&mut self, fragment: &MovedFragment, symbols: &[Moving]) -> Result<()> {
        let mut forward = None;
        for aliases in symbols.chunk_by(|one, next| one.address == next.address) {
            let (old, best) = (aliases[0].address, self.symbols[aliases[0].index]);
            let is_first = old == fragment.old.start;
            let start = if is_first {
                fragment.parts.first().map(|part| part.start)
            } else {
                forward.get_or_insert_with(|| fragment.forward()).address(old)
            };
            let Some(start) = start else { continue };
            let Some(part) = fragment.parts.iter().map(Part::range).find(|part| part.contains(&start)) else {
                continue;
            };
            self.add(best, OLD_CODE_PREFIX, "", None)?;
            if is_first {
                for (number, part) in fragment.parts.iter().enumerate().skip(1) {
                    self.add(best, "", &format!(".cold.{number}"), Some(part.range()))?;
                }
            }
            // Beside a function's name, an untyped one marks the bounds of something, such as `__start_` of a section.
            for alias in aliases.iter().filter(|alias| alias.is_untyped == aliases[0].is_untyped) {
                self.symbols[alias.index] = self.in_copy(self.symbols[alias.index], start..part.end);
            }
        }
        Ok(())
    }

    fn in_copy(&self, symbol: Symbol, code: Range<u64>) -> Symbol {
        Symbol {
            st_shndx: U16::new(LE, elf::SymbolSection(self.code_section)),
            st_value: U64::new(LE, code.start),
            st_size: U64::new(LE, code.end - code.start),
            ..symbol
        }
    }

    /// Adds a local symbol that is named after another, for some of the copy or else for the same code.
    fn add(&mut self, after: Symbol, prefix: &str, suffix: &str, copy: Option<Range<u64>>) -> Result<()> {
        let start = (after.st_name.get(LE) as usize).min(self.strings.len());
        // A version may follow the name, behind an `@`.
        let length = memchr::memchr2(0, b'@', &self.strings[start..]).unwrap_or(0);
        let offset =
            u32::try_from(self.strings.len()).map_err(|_| unsupported!("its symbols' names take over 4 GiB"))?;
        self.strings.extend(prefix.bytes());
        self.strings.extend_from_within(start..start + length);
        self.strings.extend(suffix.bytes().chain([0]));
        let mut symbol = Symbol { st_name: U32::new(LE, offset), st_other: elf::SymbolOther::default(), ..after };
        symbol.set_st_info(elf::STB_LOCAL, elf::STT_FUNC);
        self.added.push(copy.map_or(symbol, |copy| self.in_copy(symbol, copy)));
        Ok(())
    }
}
