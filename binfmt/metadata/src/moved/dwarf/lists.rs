//! Range lists and location lists, of DWARF 5 and of the versions before it.
//!
//! GCC may keep a pair of *views* for each entry of a location list, in a list of their own. A view counts the rows of the line
//! table at one address, and so tells at which of them the entry starts or ends.

use std::ops::Range;

use gimli::constants::*;
use padfn_format::bytes::{Cursor, push_shortest_uleb};
use padfn_format::error::{Result, unsupported};

use super::sections::push_uint;
use super::translation::{Live, Translation};
use super::unit::{ADDRESS_SIZE, ListKind, Unit};

/// Before DWARF 5, an entry that starts here sets the base address.
const BASE_SELECTION: u64 = u64::MAX;

#[derive(Clone, Default)]
pub(super) struct Entry<'s> {
    /// `None` for the location that holds wherever no other does.
    pub range: Option<Range<u64>>,
    /// The expression with its length. Empty in a range list.
    pub location: &'s [u8],
    pub views: Range<u64>,
}

impl From<Range<u64>> for Entry<'_> {
    fn from(range: Range<u64>) -> Self {
        Self { range: Some(range), ..Self::default() }
    }
}

/// Reads a list. Its addresses come out absolute.
pub(super) fn read<'s>(unit: &Unit, kind: ListKind, cursor: &mut Cursor<'s>) -> Result<Vec<Entry<'s>>> {
    let (mut base, mut entries) = (unit.base_address, Vec::new());
    let is_modern = unit.header.version == 5;
    loop {
        let step = if is_modern { read_step(unit, kind, cursor)? } else { read_pair(cursor)? };
        let range = match step {
            Step::End => return Ok(entries),
            Step::Base(address) => {
                base = address;
                continue;
            }
            Step::Relative(range) => Some(base.saturating_add(range.start)..base.saturating_add(range.end)),
            Step::Absolute(range) => Some(range),
            Step::Default => None,
        };
        let rest = cursor.rest();
        if kind == ListKind::Locations {
            let length = if is_modern { cursor.uleb()? } else { cursor.uint(2)? };
            cursor.take(length)?;
        }
        entries.push(Entry { range, location: &rest[..rest.len() - cursor.rest().len()], views: 0..0 });
    }
}

enum Step {
    End,
    Base(u64),
    Relative(Range<u64>),
    Absolute(Range<u64>),
    Default,
}

fn read_pair(cursor: &mut Cursor) -> Result<Step> {
    Ok(match (cursor.uint(ADDRESS_SIZE)?, cursor.uint(ADDRESS_SIZE)?) {
        (0, 0) => Step::End,
        (BASE_SELECTION, base) => Step::Base(base),
        (start, end) => Step::Relative(start..end),
    })
}

/// The two kinds of list number their entries alike, but that range lists lack the default location.
fn entry_kind(kind: ListKind, code: u8) -> DwLle {
    DwLle(code.saturating_add((kind == ListKind::Ranges && code >= DW_LLE_default_location.0).into()))
}

fn read_step(unit: &Unit, kind: ListKind, cursor: &mut Cursor) -> Result<Step> {
    let indexed = |cursor: &mut Cursor| unit.indexed_address(cursor.uleb()?);
    let sized = |start: u64, length: u64| Step::Absolute(start..start.saturating_add(length));
    loop {
        return Ok(match entry_kind(kind, cursor.u8()?) {
            DW_LLE_end_of_list => Step::End,
            DW_LLE_base_addressx => Step::Base(indexed(cursor)?),
            DW_LLE_startx_endx => Step::Absolute(indexed(cursor)?..indexed(cursor)?),
            DW_LLE_startx_length => sized(indexed(cursor)?, cursor.uleb()?),
            DW_LLE_offset_pair => Step::Relative(cursor.uleb()?..cursor.uleb()?),
            DW_LLE_default_location => Step::Default,
            DW_LLE_base_address => Step::Base(cursor.uint(ADDRESS_SIZE)?),
            DW_LLE_start_end => Step::Absolute(cursor.uint(ADDRESS_SIZE)?..cursor.uint(ADDRESS_SIZE)?),
            DW_LLE_start_length => sized(cursor.uint(ADDRESS_SIZE)?, cursor.uleb()?),
            // Views that stand within the list are optional, and no debugger reads them.
            DW_LLE_GNU_view_pair => {
                _ = (cursor.uleb()?, cursor.uleb()?);
                continue;
            }
            other => return Err(unsupported!("a list has an entry of the kind {other}")),
        });
    }
}

pub(super) fn read_views(entries: &mut [Entry], mut cursor: Cursor) -> Result<()> {
    for entry in entries.iter_mut().filter(|entry| entry.range.is_some()) {
        entry.views = cursor.uleb()?..cursor.uleb()?;
    }
    Ok(())
}

/// The entries of a location list for the moved code. A view holds only at the address that stands for the old one.
pub(super) fn follow_locations<'s>(entries: Vec<Entry<'s>>, translation: &Translation) -> Vec<Entry<'s>> {
    let mut followed = Vec::with_capacity(entries.len());
    for entry in entries {
        let Some(old) = entry.range.as_ref().filter(|old| translation.has_moved(old)) else {
            followed.push(entry);
            continue;
        };
        let view_at = |view: u64, old: u64, new: u64| {
            if view != 0 && translation.start(old).unwrap_or(old) == new { view } else { 0 }
        };
        followed.extend(translation.ranges(std::slice::from_ref(old), Live::Dropped).into_iter().map(|new| Entry {
            views: view_at(entry.views.start, old.start, new.start)..view_at(entry.views.end, old.end, new.end),
            range: Some(new),
            location: entry.location,
        }));
    }
    followed
}

/// Whether an entry can be written. One that cannot describes no code.
fn is_sound(entry: &&Entry) -> bool {
    entry.range.as_ref().is_none_or(|range| range.start <= range.end && range.end != 0 && range.start != BASE_SELECTION)
}

pub(super) fn write_views(entries: &[Entry], out: &mut Vec<u8>) {
    for entry in entries.iter().filter(is_sound).filter(|entry| entry.range.is_some()) {
        push_shortest_uleb(out, entry.views.start);
        push_shortest_uleb(out, entry.views.end);
    }
}

/// Appends a list that depends neither on `.debug_addr` nor, unless that is zero, on the unit's base address.
pub(super) fn write(unit: &Unit, kind: ListKind, entries: &[Entry], out: &mut Vec<u8>) {
    let entries = entries.iter().filter(is_sound);
    let push_pair = |out: &mut Vec<u8>, pair: [u64; 2]| pair.map(|address| push_uint(out, address, ADDRESS_SIZE));
    if unit.header.version < 5 {
        if unit.base_address != 0 {
            push_pair(out, [BASE_SELECTION, 0]);
        }
        for (entry, range) in entries.filter_map(|entry| Some((entry, entry.range.as_ref()?))) {
            push_pair(out, [range.start, range.end]);
            out.extend(entry.location);
        }
        push_pair(out, [0, 0]);
        return;
    }
    if let Some(base) = entries.clone().filter_map(|entry| Some(entry.range.as_ref()?.start)).min() {
        out.push(if kind == ListKind::Ranges { DW_RLE_base_address.0 } else { DW_LLE_base_address.0 });
        push_uint(out, base, ADDRESS_SIZE);
        for (entry, range) in entries.clone().filter_map(|entry| Some((entry, entry.range.as_ref()?))) {
            out.push(DW_LLE_offset_pair.0);
            push_shortest_uleb(out, range.start - base);
            push_shortest_uleb(out, range.end - base);
            out.extend(entry.location);
        }
    }
    for default in entries.filter(|entry| entry.range.is_none()) {
        out.push(DW_LLE_default_location.0);
        out.extend(default.location);
    }
    out.push(DW_LLE_end_of_list.0);
}
