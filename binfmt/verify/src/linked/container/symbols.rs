//! Compares the symbols of two linked files. The output has its sections in the input's order.

use std::ops::Range;

use object::{LittleEndian, elf};
use padfn_format::model::{Object, Symbol, SymbolKind};
use padfn_format::place::Place;
use padfn_lift::decode::INT3;

use super::{Mismatch, require, section_type};
use crate::linked::in_place::Growth;

/// They are equal, but for sizes that follow grown code.
pub(crate) fn same_symbols(old: &Object, new: &Object, growth: &Growth) -> Result<(), Mismatch> {
    same_lists([old, new], [&old.symbols, &new.symbols], growth)
}

/// The same for an output in which code has moved. The loader's symbols stay. Those of `.symtab` keep their order, and may name
/// copies instead, as `may_name` judges by an old address and the new ones. Local functions may be added among them. If the input
/// has no `.symtab`, the output's starts from the dynamic symbols that are defined.
pub(crate) fn same_symbols_or_moved(
    old: &Object,
    new: &Object,
    growth: &Growth,
    may_name: impl Fn(u64, Range<u64>) -> bool,
) -> Result<(), Mismatch> {
    let ((old_dynamic, old_static), (new_dynamic, new_static)) = (split(old), split(new));
    same_lists([old, new], [old_dynamic, new_dynamic], growth)?;
    let is_derived = old_static.is_empty() && !new_static.is_empty();
    let is_compared = |symbol: &&Symbol| !is_derived || symbol.section.is_some();
    let mut wanted = if is_derived { old_dynamic } else { old_static }.iter().filter(is_compared).peekable();
    for after in new_static.iter().filter(is_compared) {
        let differs = || Mismatch::Symbol(String::from_utf8_lossy(after.name).into());
        let Some(before) = wanted.next_if(|before| (before.name, before.attributes) == (after.name, after.attributes))
        else {
            require(!after.global && after.kind == SymbolKind::Function, differs)?;
            continue;
        };
        let has_followed = || {
            let addresses = address(old, before).zip(address(new, after));
            addresses.is_some_and(|(old, new)| may_name(old, new..new.saturating_add(after.size)))
        };
        require(
            if before.section == after.section { is_same([old, new], before, after, growth) } else { has_followed() },
            differs,
        )?;
    }
    wanted.next().map_or(Ok(()), |lost| Err(Mismatch::Symbol(String::from_utf8_lossy(lost.name).into())))
}

/// The symbols of `.dynsym` and of `.symtab`, in a 64-bit file. The model has them in that order.
fn split<'o, 'a>(object: &'o Object<'a>) -> (&'o [Symbol<'a>], &'o [Symbol<'a>]) {
    let dynamic = object.sections.iter().find(|section| section_type(section) == elf::SHT_DYNSYM);
    let count = dynamic.map_or(0, |table| table.data.len() / size_of::<elf::Sym64<LittleEndian>>());
    object.symbols.split_at(count.min(object.symbols.len()))
}

fn address(object: &Object, symbol: &Symbol) -> Option<u64> {
    Some(object.section(symbol.section?).address.wrapping_add_signed(symbol.value))
}

fn same_lists(files: [&Object; 2], [old, new]: [&[Symbol]; 2], growth: &Growth) -> Result<(), Mismatch> {
    require(old.len() == new.len(), || Mismatch::SymbolCount)?;
    let other = old.iter().zip(new).find(|(before, after)| !is_same(files, before, after, growth));
    other.map_or(Ok(()), |(before, _)| Err(Mismatch::Symbol(String::from_utf8_lossy(before.name).into())))
}

fn is_same([old, new]: [&Object; 2], before: &Symbol, after: &Symbol, growth: &Growth) -> bool {
    let end = before.section.and_then(|id| old.place(id, before.value.saturating_add_unsigned(before.size)));
    let reached = end.filter(|_| before.size > 0).map(|end| (end, growth.get(&end).copied().unwrap_or(end.offset)));
    // A trap behind a return is part of it.
    let has_trap = |&(end, at): &(Place, u32)| new.section(end.section).data.get(at as usize) == Some(&INT3);
    let grown = reached.map(|(end, at)| at - end.offset);
    let is_guarded =
        reached.filter(has_trap).is_some() && after.size == before.size + u64::from(grown.unwrap_or(0)) + 1;
    let grown = grown.map(|grown| grown + u32::from(is_guarded));
    (before.name, before.attributes, before.section, before.value, before.size + u64::from(grown.unwrap_or(0)))
        == (after.name, after.attributes, after.section, after.value, after.size)
}
