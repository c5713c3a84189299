//! The tables that lead from an address to its unit. Indexes of names hold offsets of entries, which do not change.

use std::collections::BTreeMap;
use std::ops::Range;

use padfn_format::bytes::{Cursor, write_uint};
use padfn_format::error::{Result, damaged, unsupported};

use super::sections::{push_record, push_uint};
use super::translation::{Live, Translation};
use super::unit::ADDRESS_SIZE;

/// `.debug_aranges`: for each unit a header, and pairs of an address and a length.
pub(super) fn convert_aranges(section: &[u8], translation: &Translation) -> Result<Vec<u8>> {
    const PAIR_SIZE: u32 = 2 * ADDRESS_SIZE as u32;
    let (mut cursor, mut out) = (Cursor::new(section, 0)?, Vec::new());
    while !cursor.is_empty() {
        let record = cursor.record()?;
        let mut body = record.body.clone();
        let (version, _unit) = (body.uint(2)?, body.uint(record.offset_size)?);
        let (address_size, segment_size) = (body.u8()?, body.u8()?);
        if version > 3 || address_size != ADDRESS_SIZE || segment_size != 0 {
            return Err(unsupported!("address ranges of an unknown kind"));
        }
        let header_size = body.offset() - record.start();
        body.take((header_size.next_multiple_of(PAIR_SIZE) - header_size).into())?;
        let header = &section[record.body.offset() as usize..body.offset() as usize];
        let mut old = Vec::new();
        while body.rest().len() >= PAIR_SIZE as usize {
            let (start, length) = (body.uint(ADDRESS_SIZE)?, body.uint(ADDRESS_SIZE)?);
            old.extend((length != 0).then(|| start..start.saturating_add(length)));
        }
        push_record(&mut out, record.offset_size, |out| {
            out.extend(header);
            for range in translation.ranges(&old, Live::Kept).into_iter().chain(std::iter::once(0..0)) {
                push_uint(out, range.start, ADDRESS_SIZE);
                push_uint(out, range.end - range.start, ADDRESS_SIZE);
            }
        });
    }
    Ok(out)
}

/// `.gdb_index`: a version, the offsets of its areas, and the areas. Each entry of the third has a range and a unit's number.
pub(super) fn convert_gdb_index(section: &[u8], translation: &Translation) -> Result<Vec<u8>> {
    const ADDRESS_AREA: usize = 2;
    let mut header = Cursor::new(section, 0)?;
    let area_count = match header.uint(4)? {
        4..=8 => 5,
        9 => 6,
        other => return Err(unsupported!("an index of version {other}")),
    };
    let areas = (0..area_count).map(|_| header.spanned(|header| header.uint(4))).collect::<Result<Vec<_>>>()?;
    let (start, end) = (areas[ADDRESS_AREA].1, areas[ADDRESS_AREA + 1].1);
    if start < header.offset().into() || !areas.is_sorted_by_key(|(_, offset)| *offset) {
        return Err(damaged!("its areas are out of order"));
    }
    let mut entries = Cursor::new(section, start as u32)?.take(end - start)?;
    let mut units = BTreeMap::<u64, Vec<Range<u64>>>::new();
    while !entries.is_empty() {
        let range = entries.uint(ADDRESS_SIZE)?..entries.uint(ADDRESS_SIZE)?;
        units.entry(entries.uint(4)?).or_default().push(range);
    }
    let mut out = section[..start as usize].to_vec();
    for (unit, old) in units {
        for range in translation.ranges(&old, Live::Kept) {
            push_uint(&mut out, range.start, ADDRESS_SIZE);
            push_uint(&mut out, range.end, ADDRESS_SIZE);
            push_uint(&mut out, unit, 4);
        }
    }
    let new_end = out.len() as u64;
    for (field, offset) in &areas[ADDRESS_AREA + 1..] {
        write_uint(&mut out[field.start as usize..field.end as usize], offset - end + new_end);
    }
    out.extend(&section[end as usize..]);
    Ok(out)
}
