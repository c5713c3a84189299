//! What one file does with the code of another that a relocation cannot keep true.
//!
//! `jmp table + 6` in one object goes stale if the object that defines `table` is padded within those six bytes, and so does
//! a length that goes with `memcpy(page, thunk, 16)`. All the members of an archive and all the inputs of a run are therefore
//! read together. Each gives a [`Linkage`]; those that use another's code give [`ExternalUses`]; and [`heed`] pins
//! the code that is used so.
//!
//! Names are kept as hashes. Two that collide only pin more code.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use padfn_format::Reason;
use padfn_format::model::{Object, Pinned, Reloc, RelocKind, Role, Section, Symbol};
use padfn_format::place::SectionId;

use super::copies::{COPY_REACH, bounded_section};
use super::flow::{Flow, Pointee, Use};
use crate::Declared;
use crate::decode::Reader;
use crate::imports::Imports;
use crate::object::pointers::may_hold_pointers;

/// The distances from a relative field to the end of its instruction: the field's own size, and any immediate's.
const RELATIVE_BIAS: RangeInclusive<i64> = 4..=8;
/// The most bytes of an instruction that stand ahead of its displacement, prefixes aside from one.
const LEAD: u32 = 5;

/// The hash of a symbol's name, or of a section's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name(u64);

impl Name {
    fn of_symbol(name: &[u8]) -> Self {
        match bounded_section(name) {
            Some(section) => Self::of_section(section),
            None => Self(FixedState::with_seed(0).hash_one(name)),
        }
    }

    fn of_section(name: &[u8]) -> Self {
        Self(FixedState::with_seed(1).hash_one(name))
    }
}

/// The names by which one file's code can be reached, and those of others that it does more with than call.
#[derive(Debug, Default)]
pub struct Linkage {
    /// Its global symbols in code, and its code sections whose bounds can be taken.
    pub defined: Vec<Name>,
    /// The undefined symbols whose addresses its code takes, or that it adds to.
    pub addressed: Vec<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Span {
    /// The distances from the symbol that have to stay as they are.
    low: i64,
    high: i64,
    reason: Reason,
}

/// The code that files reach at a distance from another's symbol.
#[derive(Debug, Default, Clone)]
pub struct ExternalUses(HashMap<Name, Span>);

impl ExternalUses {
    fn add(&mut self, name: Name, Span { low, high, reason }: Span) {
        let span = self.0.entry(name).or_insert(Span { low: 0, high: 0, reason });
        *span = Span { low: span.low.min(low), high: span.high.max(high), reason: span.reason.min(reason) };
    }

    /// Both sets of uses.
    pub fn union(mut self, other: Self) -> Self {
        other.0.into_iter().for_each(|(name, span)| self.add(name, span));
        self
    }

    /// Whether any of them is of code that a file defines.
    pub fn concern(&self, linkage: &Linkage) -> bool {
        !self.0.is_empty() && linkage.defined.iter().any(|name| self.0.contains_key(name))
    }
}

fn is_undefined(symbol: &Symbol) -> bool {
    symbol.section.is_none() && symbol.global
}

/// The distances from its symbol at which a relocation may point, if any is not zero.
fn offsets(section: &Section, reloc: &Reloc) -> Option<RangeInclusive<i64>> {
    let bias = if reloc.is_relative() && section.role == Role::Code { RELATIVE_BIAS } else { 0..=0 };
    let offsets = reloc.addend.saturating_add(*bias.start())..=reloc.addend.saturating_add(*bias.end());
    // An entry of a table that counts from the table's start has an addend, and means the function all the same.
    let is_entry = reloc.kind == RelocKind::Plt && section.role != Role::Code;
    (reloc.has_target() && *offsets.start() != 0 && !is_entry).then_some(offsets)
}

/// Whether a relocation fills the operand of a `call` or a `jmp`, or of a conditional jump.
fn is_branch(section: &Section, reloc: &Reloc) -> bool {
    let opcode = &section.data[..reloc.offset as usize];
    reloc.kind == RelocKind::Plt || reloc.is_relative() && matches!(opcode, [.., 0xe8 | 0xe9] | [.., 0x0f, 0x80..=0x8f])
}

/// Where the instruction that holds a field starts, by decoding on from `cursor`. If that fails, each start that would make the
/// field an operand.
fn instruction_starts(reader: &mut Reader, cursor: &mut u32, field: u32) -> Vec<u32> {
    while let Some(end) = reader.decode(*cursor).map(|found| found.next_ip32()).filter(|&end| end <= field) {
        *cursor = end;
    }
    let mut fits = |&at: &u32| reader.read(at).is_some_and(|step| step.end > field && step.relocs_fit());
    if fits(cursor) { vec![*cursor] } else { (field.saturating_sub(LEAD)..field).filter(fits).collect() }
}

fn defined_code<'o>(object: &'o Object) -> impl Iterator<Item = (Name, SectionId, Option<&'o Symbol<'o>>)> {
    let symbols = object.symbols.iter().filter(|symbol| symbol.global).filter_map(|symbol| {
        let section =
            symbol.section.filter(|&section| object.is_code(section) && bounded_section(symbol.name).is_none())?;
        Some((Name::of_symbol(symbol.name), section, Some(symbol)))
    });
    let sections = object.sections_with(Role::Code).filter(|(_, section)| !section.name.contains(&b'.'));
    symbols.chain(sections.map(|(id, section)| (Name::of_section(section.name), id, None)))
}

/// The relocations that do more with an undefined symbol than call it or store its address.
fn addressing<'o>(object: &'o Object) -> impl Iterator<Item = (SectionId, &'o Reloc)> {
    let sections = object.all_sections().filter(|(_, section)| may_hold_pointers(section));
    sections.flat_map(move |(id, section)| {
        let is_plain = move |reloc: &Reloc| {
            // MinGW's code takes the addresses of others' symbols from `.refptr` sections.
            let is_stored = section.role != Role::Code && !section.name.starts_with(b".rdata$.refptr");
            offsets(section, reloc).is_none()
                && (is_stored || is_branch(section, reloc))
                && bounded_section(object.symbol_of(reloc).name).is_none()
        };
        section
            .relocs
            .iter()
            .filter(move |reloc| is_undefined(object.symbol_of(reloc)) && !is_plain(reloc))
            .map(move |reloc| (id, reloc))
    })
}

/// What it defines and uses.
pub fn linkage(object: &Object) -> Linkage {
    let imported = object.loaded.iter().flat_map(|loaded| &loaded.offset_imports).map(|import| import.symbol);
    let mut addressed: Vec<_> = addressing(object).map(|(_, reloc)| reloc.symbol).chain(imported).collect();
    addressed.sort_unstable();
    addressed.dedup();
    Linkage {
        defined: defined_code(object).map(|(name, ..)| name).collect(),
        addressed: addressed.into_iter().map(|index| Name::of_symbol(object.symbols[index as usize].name)).collect(),
    }
}

/// How it uses the code that other files define under these names.
pub fn external_uses(object: &Object, code: &HashSet<Name>) -> ExternalUses {
    let name =
        |index: u32| Some(Name::of_symbol(object.symbols[index as usize].name)).filter(|name| code.contains(name));
    let mut uses = ExternalUses::default();
    for import in object.loaded.iter().flat_map(|loaded| &loaded.offset_imports) {
        let span = Span { low: import.offset, high: import.offset, reason: Reason::SymbolOffset };
        name(import.symbol).into_iter().for_each(|name| uses.add(name, span));
    }
    let (imports, declared) = (Imports::new(object), Declared::new(object).unwrap_or_default());
    let is_followed = |pointee, _| matches!(pointee, Pointee::Undefined(index) if name(index).is_some());
    let mut flow = Flow::new(object, &imports, &declared, &is_followed);
    let copied = Span { low: 0, high: COPY_REACH.into(), reason: Reason::CopiedCode };
    for (id, reloc) in addressing(object) {
        let (section, Some(used)) = (object.section(id), name(reloc.symbol)) else { continue };
        if bounded_section(object.symbol_of(reloc).name).is_some() {
            uses.add(used, copied);
        } else if let Some(offsets) = offsets(section, reloc) {
            let high = if is_branch(section, reloc) { offsets.start() } else { offsets.end() };
            uses.add(used, Span { low: *offsets.start(), high: *high, reason: Reason::SymbolOffset });
        }
    }
    for (id, section) in object.sections_with(Role::Code) {
        let mut reader = Reader::new(object, id);
        let is_of_code = |reloc: &&Reloc| {
            let stored =
                object.target(reloc, -reloc.addend).and_then(|slot| object.section(slot.section).reloc_at(slot.offset));
            let symbol = stored.unwrap_or(reloc).symbol;
            !is_branch(section, reloc) && is_undefined(&object.symbols[symbol as usize]) && name(symbol).is_some()
        };
        let mut decoded_to = 0;
        for reloc in section.relocs.iter().filter(is_of_code) {
            let function = declared.function_before(id.at(reloc.offset)).map_or(0, |function| function.entry.offset);
            decoded_to = decoded_to.max(function);
            for at in instruction_starts(&mut reader, &mut decoded_to, reloc.offset) {
                flow.follow(id.at(at), |used| {
                    let (pointee, span) = match used {
                        Use::Read(pointee) => (pointee, copied),
                        Use::Indexed(pointee) => (pointee, Span { reason: Reason::SymbolOffset, ..copied }),
                        Use::Offset(pointee, offset) => {
                            (pointee, Span { low: offset, high: offset, reason: Reason::SymbolOffset })
                        }
                        Use::Bound(_) | Use::Compared(_) => return,
                    };
                    if let Pointee::Undefined(index) = pointee {
                        name(index).into_iter().for_each(|name| uses.add(name, span));
                    }
                });
            }
        }
    }
    uses
}

/// Pins the code that other files use.
pub fn heed(object: &mut Object, uses: &ExternalUses) {
    let pin = |(name, section, symbol): (Name, SectionId, Option<&Symbol>)| {
        let &Span { low, high, reason } = uses.0.get(&name)?;
        let Some(symbol) = symbol else { return Some(Pinned::whole(section, reason)) };
        let high = if reason == Reason::CopiedCode { high.max(symbol.size as i64) } else { high };
        (low != high).then(|| {
            Pinned::between(section, symbol.value.saturating_add(low), symbol.value.saturating_add(high), reason)
        })
    };
    let pinned: Vec<_> = defined_code(object).take_while(|_| !uses.0.is_empty()).filter_map(pin).collect();
    object.pinned.extend(pinned);
}
