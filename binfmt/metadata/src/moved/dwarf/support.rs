//! Tells the units that can be converted from those that cannot, by their headers, abbreviations and first entries.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimli::constants::*;
use padfn_format::Reason;
use padfn_format::error::Result;
use rayon::prelude::*;

use super::abbreviations::{Abbreviation, Specification, Table, TableKey};
use super::lines::Program;
use super::lists;
use super::sections::{Kind, Sections};
use super::unit::{Header, ListKind, Unit, find, is_address, is_indexed_address, shape};

/// Code that has to stay, because its debug information could not follow it.
pub(super) struct Obstacle {
    pub addresses: Range<u64>,
    pub reason: Reason,
}

/// The headers and abbreviations of a file's units. `None` stands for one that cannot be read.
pub(super) struct Units<'s> {
    sections: &'s Sections<'s>,
    headers: Vec<Option<Header>>,
    tables: BTreeMap<TableKey, Option<Table<'s>>>,
}

impl<'s> Units<'s> {
    pub fn read(sections: &'s Sections) -> Self {
        let headers: Vec<_> = Header::all(sections).into_iter().map(Result::ok).collect();
        let keys: BTreeSet<_> = headers.iter().flatten().map(|header| header.table).collect();
        let read = |key: TableKey| Table::read(sections.at(Kind::Abbrev, key.offset)?, key);
        Self { sections, headers, tables: keys.into_par_iter().map(|key| (key, read(key).ok())).collect() }
    }

    /// Each unit in order if it can be converted, and otherwise the code that it describes.
    pub fn classify(&self) -> Vec<Result<Unit<'_>, Vec<Obstacle>>> {
        let everything = |reason| vec![Obstacle { addresses: 0..u64::MAX, reason }];
        (self.headers.par_iter())
            .map(|header| {
                let unit = header
                    .as_ref()
                    .and_then(|header| Unit::read(self.sections, header, self.tables[&header.table].as_ref()?).ok());
                let unit = unit.ok_or_else(|| everything(Reason::DebugInfo))?;
                let reason = match unit.is_skeleton() {
                    true => Reason::SplitDwarf,
                    false if is_supported(&unit) => return Ok(unit),
                    false => Reason::DebugInfo,
                };
                let obstacle = |addresses| Obstacle { addresses, reason };
                Err(code_of(&unit).map_or_else(|_| everything(reason), |code| code.into_iter().map(obstacle).collect()))
            })
            .collect()
    }
}

fn code_of(unit: &Unit) -> Result<Vec<Range<u64>>> {
    let mut code = Vec::from_iter(unit.bounds(&unit.root)?);
    if let Some(ranges) = find(&unit.root, DW_AT_ranges) {
        let entries = lists::read(unit, ListKind::Ranges, &mut unit.list(ListKind::Ranges, ranges)?)?;
        code.extend(entries.into_iter().filter_map(|entry| entry.range));
    }
    // A range from zero is of code that the linker has discarded.
    code.retain(|range| range.start != 0 && !range.is_empty());
    Ok(code)
}

fn is_supported(unit: &Unit) -> bool {
    find(&unit.root, DW_AT_stmt_list).is_none_or(|lines| Program::read(unit.sections, lines.value).is_ok())
        && unit.table.abbreviations.iter().all(|abbreviation| {
            has_room(abbreviation, unit.header)
                && abbreviation.specifications.iter().all(|it| is_known(it, unit.header))
        })
}

/// Whether the bounds of each entry with this abbreviation take more bytes than an offset and a longer code.
fn has_room(abbreviation: &Abbreviation, header: &Header) -> bool {
    /// A higher code takes three bytes.
    const CODE_LIMIT: u64 = 1 << 14;
    let Some(substitute) = abbreviation.substitute else { return true };
    let high = abbreviation.form_of(DW_AT_high_pc);
    let is_wide = matches!(high, Some(DW_FORM_addr | DW_FORM_data4 | DW_FORM_data8));
    let is_indexed = abbreviation.form_of(DW_AT_low_pc).is_some_and(is_indexed_address);
    let has_bytes = if is_indexed { is_wide && header.offset_size == 4 } else { is_wide || header.offset_size == 4 };
    substitute.code + 1 < CODE_LIMIT
        && (!substitute.has_ranges || has_bytes && abbreviation.form_of(DW_AT_ranges).is_none())
}

/// An offset under an unknown attribute may lead into a table that is written anew.
fn is_known(&Specification { name, form }: &Specification, header: &Header) -> bool {
    let is_offset = form == DW_FORM_sec_offset || matches!(form, DW_FORM_data4 | DW_FORM_data8);
    shape(form).is_some()
        && match name {
            DW_AT_low_pc | DW_AT_call_pc | DW_AT_call_return_pc => is_address(form),
            DW_AT_high_pc => !matches!(form, DW_FORM_implicit_const | DW_FORM_sdata),
            DW_AT_stmt_list | DW_AT_macros | DW_AT_GNU_macros | DW_AT_GNU_locviews => is_offset,
            DW_AT_rnglists_base | DW_AT_loclists_base => is_offset && header.version == 5,
            DW_AT_addr_base | DW_AT_GNU_addr_base | DW_AT_str_offsets_base | DW_AT_macro_info => true,
            _ => form != DW_FORM_sec_offset || ListKind::of(name, form, header).is_some(),
        }
}
