//! The language-specific data area, in `.gcc_except_table` or, on Win64, in `.xdata`.
//!
//! Its call-site table says, for each range of a function, where an exception lands. Ranges and landing pads are
//! offsets from the function's start, mostly ULEB128s. Behind the table come the chains of actions, padding, and the
//! type table, which is indexed backward from a base that the header gives as an offset.

use std::ops::Range;

use foldhash::HashSet;
use gimli::constants::{DW_EH_PE_omit, DW_EH_PE_pcrel, DW_EH_PE_uleb128, DwEhPe};
use padfn_format::Reason;
use padfn_format::bytes::{Cursor, usizes};
use padfn_format::error::{Result, damaged};
use padfn_format::model::{Object, Pinned, Role};
use padfn_format::place::{Place, SectionId};

use crate::cfi::{linked_pointer, pointer_size};
use crate::{Budget, Field, Form, Point, Scan};

const ALIGN: u32 = 4;

/// A number, and the bytes that hold it.
#[derive(Clone)]
pub(crate) struct Number {
    field: Range<u32>,
    pub value: u64,
}

impl From<(Range<u32>, u64)> for Number {
    fn from((field, value): (Range<u32>, u64)) -> Self {
        Self { field, value }
    }
}

pub(crate) struct Table {
    /// The address that landing pads count from, if that is not the function's start. The ABI calls it `LPStart`.
    landing_base: Option<u64>,
    pub types: Option<TypeTable>,
    length_field: Range<u32>,
    form: Form,
    pub sites: Vec<Site>,
    /// Where the actions start.
    pub actions: u32,
}

pub(crate) struct TypeTable {
    /// The field that leads to the base.
    base_field: Range<u32>,
    pub base: u32,
    pub encoding: u8,
    pub entry_size: u8,
}

pub(crate) struct Site {
    pub start: Number,
    pub length: Number,
    /// Zero for none.
    landing_pad: Number,
    /// One more than the offset of its first action, or zero for none.
    pub action: u64,
}

/// How much of what follows the call sites is in use.
pub(crate) struct Extent {
    /// From the first action to the end of the last.
    pub actions: Range<u32>,
    /// How many entries of the type table.
    pub types: u64,
    /// Where the exception specifications end, which follow the type table's base.
    pub specifications_end: u32,
}

/// `None` for a table of a kind that padfn does not follow.
pub(crate) fn read(object: &Object, at: Place, budget: &mut Budget) -> Result<Option<Table>> {
    let section = object.section(at.section);
    if !matches!(section.role, Role::ExceptTable | Role::UnwindInfo) {
        return Ok(None);
    }
    let mut cursor = Cursor::new(&section.data, at.offset)?;
    let has_base = cursor.rest().first().is_some_and(|&encoding| encoding != DW_EH_PE_omit.0);
    let table = match read_table(object, at.section, &mut cursor) {
        // Only a search for the next header tells where its call sites end, so the fault may not be the file's.
        Err(_) if has_base => None,
        outcome => outcome.map_err(|error| error.within(object.show(at)))?,
    };
    budget.spend(cursor.offset() - at.offset).map(|()| table)
}

/// The base for landing pads that a header at the cursor gives. `None` if it gives none, or one that the loader fills in.
fn read_landing_base(object: &Object, host: SectionId, cursor: &mut Cursor) -> Option<u64> {
    let encoding = cursor.u8().ok()?;
    let is_relative = DwEhPe(encoding).application() == DW_EH_PE_pcrel;
    if !object.is_linked() || DwEhPe(encoding).is_indirect() || !is_relative && !object.is_constant(host) {
        return None;
    }
    let field = cursor.take(pointer_size(object, encoding)?.into()).ok()?;
    linked_pointer(object, host.at(field.offset()), encoding).ok()?
}

/// clang gives each section of a split function a header and call sites of its own, and lets them share the actions. So the
/// length of the call sites takes in the later sections' too, and they really end at a header with the same base. Zeros
/// may align that.
fn is_next_header(object: &Object, host: SectionId, rows: &Cursor, landing_base: u64) -> bool {
    (0..ALIGN as u8).any(|padding| {
        let mut next = rows.clone();
        next.uint(padding).is_ok_and(|bytes| bytes == 0)
            && read_landing_base(object, host, &mut next) == Some(landing_base)
    })
}

/// Leaves the cursor behind the last call site.
fn read_table(object: &Object, host: SectionId, cursor: &mut Cursor) -> Result<Option<Table>> {
    let landing_base = if cursor.clone().u8()? == DW_EH_PE_omit.0 {
        cursor.u8().map(|_| None)?
    } else {
        let Some(base) = read_landing_base(object, host, cursor) else { return Ok(None) };
        Some(base)
    };
    let mut types = None;
    let encoding = cursor.u8()?;
    if encoding != DW_EH_PE_omit.0 {
        let Some(entry_size) = pointer_size(object, encoding) else { return Ok(None) };
        let (base_field, distance) = cursor.spanned(Cursor::uleb)?;
        types =
            Some(TypeTable { base: host.at(base_field.end).plus(distance).offset, base_field, encoding, entry_size });
    }
    let encoding = DwEhPe(cursor.u8()?);
    let size = pointer_size(object, encoding.0);
    if encoding != encoding.format() || size.is_none() && encoding != DW_EH_PE_uleb128 {
        return Ok(None);
    }
    let (length_field, length) = cursor.spanned(Cursor::uleb)?;
    let mut rows = cursor.take(length)?;
    let mut sites = Vec::new();
    while !rows.is_empty() && !landing_base.is_some_and(|base| is_next_header(object, host, &rows, base)) {
        let mut number =
            || rows.spanned(|rows| if let Some(size) = size { rows.uint(size) } else { rows.uleb() }).map(Number::from);
        sites.push(Site { start: number()?, length: number()?, landing_pad: number()?, action: rows.uleb()? });
    }
    let form = if size.is_some() { Form::Fixed } else { Form::Uleb };
    let actions = std::mem::replace(cursor, rows).offset();
    Ok(Some(Table { landing_base, types, length_field, form, sites, actions }))
}

impl Site {
    /// As an offset from the function's start.
    pub fn end(&self) -> u64 {
        self.start.value.saturating_add(self.length.value)
    }
}

impl Table {
    /// Whether the call sites are in order, as a personality routine expects, and none overlaps the next.
    pub fn is_sorted(&self) -> bool {
        self.sites.is_sorted_by(|one, next| one.end() <= next.start.value)
    }

    /// The address of a call site's landing pad, in the function at an address of a linked file.
    pub fn landing_pad(&self, site: &Site, function: u64) -> Option<u64> {
        (site.landing_pad.value != 0)
            .then(|| self.landing_base.unwrap_or(function).wrapping_add(site.landing_pad.value))
    }

    /// The call sites that have a landing pad. `None` if the table makes no sense for a function of this size.
    pub fn call_sites(&self, object: &Object, function: Place, size: u64) -> Option<Vec<(Range<u32>, Place)>> {
        if self.landing_base.is_some() && !(self.is_sorted() && self.sites.iter().all(|site| site.end() <= size)) {
            return None;
        }
        let caught = self.sites.iter().filter(|site| site.landing_pad.value != 0);
        caught
            .map(|site| {
                let landing_pad = match self.landing_base {
                    Some(base) => object.locate_code(base.wrapping_add(site.landing_pad.value))?,
                    None => function.plus(site.landing_pad.value),
                };
                Some((function.plus(site.start.value).offset..function.plus(site.end()).offset, landing_pad))
            })
            .collect()
    }

    /// Follows the chain of actions of each call site. `data` is the table's section.
    pub fn extent(&self, data: &[u8], budget: &mut Budget) -> Result<Extent> {
        let base = self.types.as_ref().map_or(0, |types| types.base);
        let mut extent = Extent { actions: self.actions..self.actions, types: 0, specifications_end: base };
        let mut seen = HashSet::default();
        for site in self.sites.iter().filter(|site| site.action != 0) {
            let mut next = u64::from(self.actions).saturating_add(site.action - 1);
            while seen.insert(next) {
                let mut action = Cursor::new(data, next.try_into().unwrap_or(u32::MAX))?;
                extent.actions.start = extent.actions.start.min(action.offset());
                let filter = action.sleb()?;
                if filter < 0 {
                    // An exception specification: a list of types, behind the base.
                    let mut list = Cursor::new(data, base.saturating_add(!filter as u32))?;
                    while let index @ 1.. = list.uleb()? {
                        budget.spend(1)?;
                        extent.types = extent.types.max(index);
                    }
                    extent.specifications_end = extent.specifications_end.max(list.offset());
                }
                extent.types = extent.types.max(filter.max(0) as u64);
                let (field, step) = action.spanned(Cursor::sleb)?;
                budget.spend(2)?;
                extent.actions.end = extent.actions.end.max(field.end);
                if step != 0 {
                    next = u64::from(field.start).wrapping_add_signed(step);
                }
            }
        }
        Ok(extent)
    }
}

/// Describes the table at `at`, whose function runs from `function` to `end`. False if it cannot be followed.
pub(super) fn describe(scan: &mut Scan, at: Place, function: Place, end: u32) -> Result<bool> {
    let (object, host) = (scan.object, at.section);
    let Some(table) = read(object, at, &mut scan.budget)? else {
        // Its landing pads may count from a base of their own, in another section.
        if let Some(base) = object.pointer(at.plus(1)) {
            scan.pinned.push(Pinned::whole(base.section, Reason::UnwindInfo));
        }
        return Ok(false);
    };
    if !scan.is_edited(function.section) {
        return Ok(true);
    }
    let function = Point::start(function);
    for site in &table.sites {
        let start = function.advance(site.start.value, end);
        scan.length(host, site.start.field.clone(), table.form, function, start);
        scan.length(host, site.length.field.clone(), table.form, start, start.range_end(site.length.value));
        scan.length(
            host,
            site.landing_pad.field.clone(),
            table.form,
            function,
            function.advance(site.landing_pad.value, end),
        );
    }
    let from = Point::start(host.at(table.length_field.end));
    let to = from.range_end((table.actions - from.place.offset).into());
    scan.record(host, Field::new(table.length_field.clone(), Form::Uleb, from, to));

    // Zeros keep the type table aligned, or else the next function's table.
    let data = &object.section(host).data;
    let extent = table.extent(data, &mut scan.budget).map_err(|error| error.within(object.show(at)))?;
    let actions_end = extent.actions.end;
    let mut limit = data.len() as u32;
    if let Some(TypeTable { base_field, base, entry_size, .. }) = table.types {
        let first = u64::from(base).checked_sub(extent.types.saturating_mul(entry_size.into()));
        let first = first.filter(|&first| first >= actions_end.into() && base <= limit);
        limit = first.ok_or_else(|| damaged!("{}: the type table lies out of place", object.show(at)))? as u32;
        scan.extent(host, base_field, Form::Uleb, base);
    }
    let padding = actions_end..actions_end.next_multiple_of(ALIGN);
    let is_padding = padding.end <= limit && data[usizes(&padding)].iter().all(|&byte| byte == 0);
    scan.padding(host, if is_padding { padding } else { actions_end..actions_end }, ALIGN as u8);
    Ok(true)
}
