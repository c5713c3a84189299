//! DWARF 2 to 5, in 32- and 64-bit form.
//!
//! Most addresses carry relocations and need no help, but for saying which of them are ends. The lengths that carry none
//! stand in line programs, `DW_AT_high_pc`, range and location lists, and `.debug_aranges`.

mod aranges;
mod entries;
mod lines;
mod lists;
mod plans;
pub mod split;
mod unit;

pub use split::SplitUnit;

use std::collections::BTreeSet;

use padfn_format::Reason;
use padfn_format::error::{Error, Result};
use padfn_format::model::{Dwarf, Object, Pinned, Role};
use padfn_format::place::SectionId;

use crate::Scan;

pub(super) fn describe(scan: &mut Scan, split: &[SplitUnit]) -> Result<()> {
    match scan.both(describe_tables, |scan| describe_entries(scan, split)) {
        Err(Error::Unsupported(_)) => {
            scan.pinned.extend(named_code(scan.object).map(|section| Pinned::whole(section, Reason::DebugInfo)));
            Ok(())
        }
        outcome => outcome,
    }
}

fn describe_entries(scan: &mut Scan, split: &[SplitUnit]) -> Result<()> {
    for (id, section) in scan.object.all_sections() {
        if let Role::Dwarf(Dwarf::Loclists | Dwarf::Rnglists) | Role::SplitDwarf(Dwarf::Loclists | Dwarf::Rnglists) =
            section.role
        {
            lists::describe_headers(scan, id).map_err(|error| error.within(section.label()))?;
        }
    }
    let mut walk = entries::Walk::new(scan.object, split);
    for (id, section) in scan.object.sections_with(Role::Dwarf(Dwarf::Info)) {
        walk.section(scan, id).map_err(|error| error.within(section.label()))?;
    }
    walk.finish(scan);
    Ok(())
}

/// The sections that have nothing to do with the entries.
fn describe_tables(scan: &mut Scan) -> Result<()> {
    for (id, section) in scan.object.all_sections() {
        match section.role {
            Role::Dwarf(Dwarf::Line) => lines::describe(scan, id),
            Role::Dwarf(Dwarf::Aranges) => aranges::describe(scan, id),
            _ => Ok(()),
        }
        .map_err(|error| error.within(section.label()))?;
    }
    Ok(())
}

/// The code sections that any debug section points into.
fn named_code<'o>(object: &'o Object) -> impl Iterator<Item = SectionId> + 'o {
    let debug =
        object.sections.iter().filter(|section| matches!(section.role, Role::Dwarf(kind) if kind != Dwarf::Frame));
    let named = debug.flat_map(|section| &section.relocs).filter_map(|reloc| object.symbol_of(reloc).section);
    named.filter(|&section| object.is_code(section)).collect::<BTreeSet<_>>().into_iter()
}
