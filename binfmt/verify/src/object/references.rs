//! Compares the sections that hold no code, and all that refers to code by name: symbols, branches and relocations.

use foldhash::HashMap;
use padfn_format::model::{Reloc, Role, SymbolKind};
use padfn_format::place::SectionId;
use padfn_lift::mark;

use crate::object::code::same_bytes;
use crate::object::{Mismatch, Pair, require};

pub(super) fn same_structure(pair: &Pair) -> Result<(), Mismatch> {
    let (old, new) = (pair.old, pair.new);
    require((old.format, old.bitness, old.abi) == (new.format, new.bitness, new.abi), || Mismatch::Format)?;
    require(old.sections.len() == new.sections.len(), || Mismatch::SectionCount)?;
    require(old.symbols.len() == new.symbols.len(), || Mismatch::SymbolCount)?;
    for ((id, old), new) in old.all_sections().zip(&new.sections) {
        let label = || old.label();
        require((old.name, old.attributes) == (new.name, new.attributes), || Mismatch::SectionKind(label().into()))?;
        require(old.links == new.links, || Mismatch::SectionLinks(label().into()))?;
        require(new.align >= old.align, || Mismatch::SectionAlignment(label().into()))?;
        require(pair.kept_relocations(id).count() == new.relocs.len(), || Mismatch::RelocationCount(label().into()))?;
        let may_differ = matches!(old.role, Role::Code | Role::Index) || old.role.is_metadata();
        require(may_differ || old.len() == new.len() && same_bytes(old, 0..old.len(), new, 0), || {
            Mismatch::Contents(label().into())
        })?;
    }
    Ok(())
}

/// Also notes where each function starts in the output.
pub(super) fn same_symbols(pair: &mut Pair) -> Result<(), Mismatch> {
    for (old, new) in pair.old.symbols.iter().zip(&pair.new.symbols) {
        let label = || String::from_utf8_lossy(old.name);
        require((old.name, old.attributes, old.section) == (new.name, new.attributes, new.section), || {
            Mismatch::Symbol(label().into())
        })?;
        let Some(id) = old.section.filter(|&id| pair.old.is_code(id) && old.kind != SymbolKind::Section) else {
            let may_move = old.section.is_some_and(|id| pair.old.section(id).role.is_metadata());
            // A COFF section's symbol holds its length, perhaps less the fill at its end.
            if let Some(id) = old.section.filter(|_| old.kind == SymbolKind::Section && old.size > 0) {
                let is_same = if old.size == pair.old.section(id).len().into() {
                    new.size == pair.new.section(id).len().into()
                } else {
                    may_move || pair.section(id).is_near(old.size as i64, new.size as i64)
                };
                require(is_same, || Mismatch::SectionLength(label().into()))?;
                continue;
            }
            require(may_move || (old.value, old.size) == (new.value, new.size), || {
                Mismatch::DataSymbol(label().into())
            })?;
            continue;
        };
        let section = pair.section(id);
        let is_same = if old.kind == SymbolKind::Function {
            section.is_same_target(old.value, new.value)
        } else {
            section.is_same_start(old.value, new.value)
        };
        require(is_same, || Mismatch::SymbolTarget(label().into()))?;
        let ends = (old.value.saturating_add_unsigned(old.size), new.value.saturating_add_unsigned(new.size));
        require(if old.size == 0 { new.size == 0 } else { section.is_same_end(ends.0, ends.1) }, || {
            Mismatch::SymbolSize(label().into())
        })?;
        if let (Some(section), Ok(old), Ok(new)) =
            (&mut pair.moved[id.index()], old.value.try_into(), new.value.try_into())
            && pair.lifted.analysis().text(id).has(old, mark::ENTRY)
        {
            section.starts.insert(old, new);
        }
    }
    Ok(())
}

pub(super) fn same_branches(pair: &Pair) -> Result<(), Mismatch> {
    match pair.moved.iter().flatten().find_map(|section| section.stray_branch()) {
        Some(branch) => Err(Mismatch::Target(pair.old.show(branch.from))),
        None => Ok(()),
    }
}

pub(super) fn same_relocations(pair: &Pair) -> Result<(), Mismatch> {
    let mut known = HashMap::default();
    let mut is_rewritten = |id: SectionId| {
        let (old, new) = (pair.old.section(id), pair.new.section(id));
        *known.entry(id).or_insert_with(|| old.role.is_metadata() && old.data != new.data)
    };
    for ((id, old), new) in pair.old.all_sections().zip(&pair.new.sections) {
        for ((index, before), after) in pair.kept_relocations(id).zip(&new.relocs) {
            let place = || pair.old.show(id.at(before.offset));
            require((before.raw, before.symbol) == (after.raw, after.symbol), || Mismatch::RelocationKind(place()))?;
            let is_in_place = old.role.is_metadata() || pair.section(id).is_same_byte(before.offset, after.offset);
            require(is_in_place, || Mismatch::RelocationField(place()))?;
            require(same_target(pair, (id, index), before, after, &mut is_rewritten), || {
                Mismatch::RelocationTarget(place())
            })?;
        }
    }
    Ok(())
}

pub(super) fn same_target(
    pair: &Pair,
    (host, index): (SectionId, usize),
    before: &Reloc,
    after: &Reloc,
    is_rewritten: &mut impl FnMut(SectionId) -> bool,
) -> bool {
    let Some(section) = pair.old.symbol_of(before).section.filter(|_| before.has_target()) else {
        return before.addend == after.addend;
    };
    let correspondence = pair.section(section);
    if correspondence.segments.is_none() {
        return before.addend == after.addend || is_rewritten(section);
    }
    let bias = pair.lifted.analysis().bias(host, index);
    let (Some((_, old)), Some((_, new))) = (pair.old.aim(before, bias), pair.new.aim(after, bias)) else {
        return false;
    };
    if pair.old.section(host).role.is_metadata() {
        correspondence.is_near(old, new)
    } else {
        correspondence.is_same_target(old, new)
    }
}
