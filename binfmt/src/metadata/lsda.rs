//! The language-specific data area, in `.gcc_except_table` or, on Win64, in `.xdata`.
//!
//! Its call-site table says, for each range of a function, where an exception lands. Ranges and landing pads are
//! offsets from the function's start, mostly ULEB128s. Behind the table come the chains of actions, padding, and the
//! type table, which is indexed backward from a base that the header gives as an offset.

use std::ops::Range;

use foldhash::HashSet;
use gimli::constants::{DW_EH_PE_omit, DW_EH_PE_uleb128};

use super::cfi::pointer_size;
use super::{Budget, Field, Form, Point, Scan};
use crate::Reason;
use crate::bytes::{Cursor, usizes};
use crate::error::{Result, damaged};
use crate::model::{Object, Place, Rigid, Role};

const ALIGN: u32 = 4;

type Number = (Range<u32>, u64);

pub(super) struct Table {
    /// The field that leads to the type table's base, and the size of an entry.
    types: Option<(Number, u8)>,
    length_field: Range<u32>,
    form: Form,
    sites: Vec<Site>,
    actions: u32,
}

struct Site {
    start: Number,
    length: Number,
    landing_pad: Number,
    action: u64,
}

/// `None` for a table of a kind that padfn does not follow.
pub(super) fn read(object: &Object, at: Place, budget: &mut Budget) -> Result<Option<Table>> {
    let section = object.section(at.section);
    if !matches!(section.role, Role::ExceptTable | Role::UnwindInfo) {
        return Ok(None);
    }
    let mut cursor = Cursor::new(&section.data, at.offset)?;
    let table = read_table(object, &mut cursor).map_err(|error| error.within(object.show(at)))?;
    budget.spend(cursor.offset() - at.offset).map(|()| table)
}

fn read_table(object: &Object, cursor: &mut Cursor) -> Result<Option<Table>> {
    if cursor.u8()? != DW_EH_PE_omit.0 {
        return Ok(None);
    }
    let mut types = None;
    let type_encoding = cursor.u8()?;
    if type_encoding != DW_EH_PE_omit.0 {
        let Some(size) = pointer_size(object, type_encoding) else { return Ok(None) };
        types = Some((cursor.spanned(Cursor::uleb)?, size));
    }
    let encoding = cursor.u8()?;
    let size = pointer_size(object, encoding);
    if encoding > 0xf || size.is_none() && encoding != DW_EH_PE_uleb128.0 {
        return Ok(None);
    }
    let (length_field, length) = cursor.spanned(Cursor::uleb)?;
    let mut rows = cursor.take(length)?;
    let mut sites = Vec::new();
    while !rows.is_empty() {
        let mut number = || rows.spanned(|rows| if let Some(size) = size { rows.uint(size) } else { rows.uleb() });
        sites.push(Site { start: number()?, length: number()?, landing_pad: number()?, action: rows.uleb()? });
    }
    let form = if size.is_some() { Form::Fixed } else { Form::Uleb };
    Ok(Some(Table { types, length_field, form, sites, actions: cursor.offset() }))
}

impl Table {
    pub fn call_sites(&self, function: Place) -> Vec<(Range<u32>, Place)> {
        let caught = self.sites.iter().filter(|site| site.landing_pad.1 != 0);
        caught
            .map(|site| {
                let start = function.plus(site.start.1);
                (start.offset..start.plus(site.length.1).offset, function.plus(site.landing_pad.1))
            })
            .collect()
    }

    /// Where the actions end, and how many entries of the type table they name.
    fn measure_actions(&self, data: &[u8], base: u32, budget: &mut Budget) -> Result<(u32, u64)> {
        let (mut end, mut types) = (self.actions, 0);
        let mut seen = HashSet::default();
        for site in self.sites.iter().filter(|site| site.action != 0) {
            let mut next = u64::from(self.actions).saturating_add(site.action - 1);
            while seen.insert(next) {
                let mut action = Cursor::new(data, next.try_into().unwrap_or(u32::MAX))?;
                let filter = action.sleb()?;
                if filter < 0 {
                    // An exception specification: a list of types, behind the base.
                    let mut list = Cursor::new(data, base.saturating_add(!filter as u32))?;
                    while let index @ 1.. = list.uleb()? {
                        budget.spend(1)?;
                        types = types.max(index);
                    }
                }
                types = types.max(filter.max(0) as u64);
                let (field, step) = action.spanned(Cursor::sleb)?;
                budget.spend(2)?;
                end = end.max(field.end);
                if step != 0 {
                    next = u64::from(field.start).wrapping_add_signed(step);
                }
            }
        }
        Ok((end, types))
    }
}

/// Describes the table at `at`, whose function runs from `function` to `end`. False if it cannot be followed.
pub(super) fn describe(scan: &mut Scan, at: Place, function: Place, end: u32) -> Result<bool> {
    let (object, host) = (scan.object, at.section);
    let Some(table) = read(object, at, &mut scan.budget)? else {
        // Its landing pads may count from a base of their own, in another section.
        if let Some(base) = object.pointer(at.plus(1)) {
            scan.rigid.push(Rigid::whole(base.section, Reason::UnwindInfo));
        }
        return Ok(false);
    };
    if !scan.is_edited(function.section) {
        return Ok(true);
    }
    let function = Point::start(function);
    for site in &table.sites {
        let start = function.advance(site.start.1, end);
        scan.length(host, site.start.0.clone(), table.form, function, start);
        scan.length(host, site.length.0.clone(), table.form, start, start.range_end(site.length.1));
        scan.length(host, site.landing_pad.0.clone(), table.form, function, function.advance(site.landing_pad.1, end));
    }
    let from = Point::start(host.at(table.length_field.end));
    let to = from.range_end((table.actions - from.place.offset).into());
    scan.record(host, Field::new(table.length_field.clone(), Form::Uleb, from, to));

    // Zeros keep the type table aligned, or else the next function's table.
    let data = &object.section(host).data;
    let base = table.types.as_ref().map(|((field, offset), _)| host.at(field.end).plus(*offset).offset);
    let (actions_end, types) = table
        .measure_actions(data, base.unwrap_or(0), &mut scan.budget)
        .map_err(|error| error.within(object.show(at)))?;
    let mut limit = data.len() as u32;
    if let (Some(((field, _), size)), Some(base)) = (table.types, base) {
        let first = u64::from(base).checked_sub(types.saturating_mul(size.into()));
        let first = first.filter(|&first| first >= actions_end.into() && base <= limit);
        limit = first.ok_or_else(|| damaged!("{}: the type table lies out of place", object.show(at)))? as u32;
        scan.extent(host, field, Form::Uleb, base);
    }
    let padding = actions_end..actions_end.next_multiple_of(ALIGN);
    let is_padding = padding.end <= limit && data[usizes(&padding)].iter().all(|&byte| byte == 0);
    scan.padding(host, if is_padding { padding } else { actions_end..actions_end }, ALIGN as u8);
    Ok(true)
}
