//! CodeView's symbol records: procedures, blocks, the ranges of variables, and inlined calls.

use std::ops::Range;

use padfn_format::bytes::Cursor;
use padfn_format::error::Result;
use padfn_format::place::SectionId;

use super::{address, annotations, pin_named};
use crate::{Form, Point, Scan};

const COMPILE3: u64 = 0x113c;
const HOT_PATCH: u64 = 1 << 14;

fn each_record<'a>(
    mut records: Cursor<'a>,
    mut visit: impl FnMut(u64, Range<u32>, Cursor<'a>) -> Result<()>,
) -> Result<()> {
    while !records.is_empty() {
        let (field, length) = records.spanned(|records| records.uint(2))?;
        let mut body = records.take(length)?;
        visit(body.uint(2)?, field, body)?;
    }
    Ok(())
}

pub(super) fn says_hot_patchable(records: Cursor) -> Result<bool> {
    let mut found = false;
    each_record(records, |kind, _, mut body| {
        found |= kind == COMPILE3 && body.uint(4)? & HOT_PATCH != 0;
        Ok(())
    })?;
    Ok(found)
}

pub(super) fn describe(scan: &mut Scan, host: SectionId, records: Cursor) -> Result<()> {
    // What inlined calls count from, and where that ends.
    let mut procedure = None;
    each_record(records, |kind, length_field, mut body| {
        let after = |skipped| {
            let mut rest = body.clone();
            rest.take(skipped).map(|_| rest)
        };
        match kind {
            // S_LPROC32 and S_GPROC32, with their variants.
            0x110f | 0x1110 | 0x1146 | 0x1147 | 0x1155 | 0x1156 => {
                procedure = describe_procedure(scan, host, after(12)?)?
            }
            // S_BLOCK32 and S_WITH32.
            0x1103 | 0x1104 => _ = measure(scan, host, after(12)?, after(8)?, 4)?,
            // S_THUNK32.
            0x1102 => _ = measure(scan, host, after(12)?, after(18)?, 2)?,
            // S_SEPCODE, whose address has its section's number further on.
            0x1132 => procedure = measure(scan, host, after(16)?, after(8)?, 4)?,
            // The S_DEFRANGE records, by the size of what comes ahead of the range.
            0x113f | 0x1141 | 0x1142 => variable_range(scan, host, after(4)?)?,
            0x1140 | 0x1143 | 0x1145 => variable_range(scan, host, after(8)?)?,
            0x1177 => variable_range(scan, host, after(12)?)?,
            // S_INLINESITE and S_INLINESITE2.
            0x114d | 0x115d => {
                body.take(if kind == 0x114d { 12 } else { 16 })?;
                if let Some((start, end)) = procedure {
                    scan.extent(host, length_field, Form::Fixed, body.end());
                    annotations::describe(scan, host, body, start, end)?;
                }
            }
            // These name points by relocations alone: labels, data, frames, annotations, call sites and jump tables.
            0x1105 | 0x110c | 0x110d | 0x1012 | 0x1019 | 0x1139 | 0x115e | 0x1159 => {}
            _ => pin_named(scan, host, body.offset()..body.end()),
        }
        Ok(())
    })
}

/// Records a length, and returns the range that it measures.
fn measure(
    scan: &mut Scan,
    host: SectionId,
    mut start: Cursor,
    mut length: Cursor,
    size: u8,
) -> Result<Option<(Point, u32)>> {
    let Some(start) = address(scan, host, &mut start)? else { return Ok(None) };
    let (field, length) = length.spanned(|cursor| cursor.uint(size))?;
    scan.length(host, field, Form::Fixed, start, start.range_end(length));
    Ok(Some((start, start.place.plus(length).offset)))
}

/// The length, the end of the prolog, the start of the epilog, a type, and the address.
fn describe_procedure(scan: &mut Scan, host: SectionId, mut body: Cursor) -> Result<Option<(Point, u32)>> {
    let mut numbers = body.take(16)?;
    let Some((start, end)) = measure(scan, host, body, numbers.take(4)?, 4)? else { return Ok(None) };
    for _ in 0..2 {
        let (field, offset) = numbers.spanned(|numbers| numbers.uint(4))?;
        scan.length(host, field, Form::Fixed, start, start.advance(offset, end));
    }
    Ok(Some((start, end)))
}

/// An address and a length, and then the gaps in that range.
fn variable_range(scan: &mut Scan, host: SectionId, mut body: Cursor) -> Result<()> {
    let Some((start, _)) = measure(scan, host, body.take(6)?, body.take(2)?, 2)? else { return Ok(()) };
    while body.rest().len() >= 4 {
        let (offset_field, offset) = body.spanned(|body| body.uint(2))?;
        let (length_field, length) = body.spanned(|body| body.uint(2))?;
        let from = start.range_end(offset);
        scan.length(host, offset_field, Form::Fixed, start, from);
        if length > 0 {
            scan.length(host, length_field, Form::Fixed, from, Point::start(from.place.plus(length)));
        }
    }
    Ok(())
}
