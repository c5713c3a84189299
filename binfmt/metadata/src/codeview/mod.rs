//! CodeView, in `.debug$S`.
//!
//! A section is a list of subsections: symbol records, line tables, and for i386 frame data. Each names its code's start
//! with a relocation, and measures from there in plain numbers.

pub mod annotations;
mod symbols;

use std::ops::Range;

use padfn_format::Reason;
use padfn_format::bytes::{Cursor, read_uint, usizes};
use padfn_format::error::{Result, unsupported};
use padfn_format::model::{Object, Pinned, Role};
use padfn_format::place::SectionId;

use crate::{Form, Point, Scan};

/// `FPO_DATA`, and the bytes in it that hold the lengths of the function and of its prolog.
const FPO_SIZE: u32 = 16;
const FPO_LENGTHS: [Range<u32>; 2] = [4..8, 14..15];
/// `CV_SIGNATURE_C13`.
const SIGNATURE: u64 = 4;
/// A block of lines starts with its file, its count of lines and its size.
const LINE_BLOCK_HEADER: u64 = 12;
/// The kinds of subsection, `DEBUG_S_*`.
pub(crate) const SYMBOLS: u64 = 0xf1;
pub const LINES: u64 = 0xf2;
pub(crate) const FRAME_DATA: u64 = 0xf5;

/// Calls `visit` with each subsection's kind, the field of its length, and its contents.
pub fn each_subsection<'a>(
    data: &'a [u8],
    mut visit: impl FnMut(u64, Range<u32>, Cursor<'a>) -> Result<()>,
) -> Result<()> {
    let mut cursor = Cursor::new(data, 0)?;
    if !cursor.is_empty() && cursor.uint(4)? != SIGNATURE {
        return Err(unsupported!("CodeView of an old version"));
    }
    while !cursor.is_empty() {
        let kind = cursor.uint(4)?;
        let (field, length) = cursor.spanned(|cursor| cursor.uint(4))?;
        visit(kind, field, cursor.take(length)?)?;
        cursor.take((length.next_multiple_of(4) - length).min(cursor.rest().len() as u64))?;
    }
    Ok(())
}

/// Whether the compiler says that each function can be patched while it runs.
pub fn is_hot_patchable(object: &Object) -> bool {
    let mut found = false;
    if let Some((_, section)) = object.sections_with(Role::CodeView).next() {
        // A fault shows when the section is described.
        _ = each_subsection(&section.data, |kind, _, body| {
            found |= kind == SYMBOLS && symbols::says_hot_patchable(body)?;
            Ok(())
        });
    }
    found
}

/// Each record of `.debug$F` holds a function's address, its length, the sizes of its frame, and its prolog's length.
fn omitted_frames(scan: &mut Scan) {
    for (host, section) in scan.object.sections_with(Role::Fpo) {
        for at in (0..section.len() / FPO_SIZE).map(|nth| nth * FPO_SIZE) {
            let Some(start) = scan.object.pointer(host.at(at)).map(Point::start) else { continue };
            for field in FPO_LENGTHS.map(|field| at + field.start..at + field.end) {
                let length = read_uint(&section.data[usizes(&field)]);
                scan.length(host, field, Form::Fixed, start, start.range_end(length));
            }
        }
    }
}

pub(super) fn describe(scan: &mut Scan) -> Result<()> {
    omitted_frames(scan);
    for (host, section) in scan.object.sections_with(Role::CodeView) {
        let outcome = each_subsection(&section.data, |kind, length_field, body| {
            scan.extent(host, length_field, Form::Fixed, body.end());
            match kind {
                SYMBOLS => symbols::describe(scan, host, body),
                LINES => lines(scan, host, body),
                FRAME_DATA => frame_data(scan, host, body),
                _ => {
                    pin_named(scan, host, body.offset()..body.end());
                    Ok(())
                }
            }
        });
        match outcome {
            Err(padfn_format::Error::Unsupported(_)) => pin_named(scan, host, 0..section.len()),
            other => other.map_err(|error| error.within(section.label()))?,
        }
    }
    Ok(())
}

/// Pins the code that some bytes of an unknown kind point into.
fn pin_named(scan: &mut Scan, host: SectionId, bytes: Range<u32>) {
    let section = scan.object.section(host);
    let named =
        section.relocs[section.relocs_in(bytes)].iter().filter_map(|reloc| scan.object.symbol_of(reloc).section);
    scan.pinned.extend(named.map(|section| Pinned::whole(section, Reason::DebugInfo)));
}

/// Steps over a relocated offset and its section's number.
fn address(scan: &Scan, host: SectionId, body: &mut Cursor) -> Result<Option<Point>> {
    Ok(scan.object.pointer(host.at(body.take(6)?.offset())).map(Point::start))
}

fn lines(scan: &mut Scan, host: SectionId, mut body: Cursor) -> Result<()> {
    let Some(start) = address(scan, host, &mut body)? else { return Ok(()) };
    body.take(2)?;
    let (field, size) = body.spanned(|body| body.uint(4))?;
    scan.length(host, field, Form::Fixed, start, start.range_end(size));
    while !body.is_empty() {
        let (_file, count, block_size) = (body.uint(4)?, body.uint(4)?, body.uint(4)?);
        let mut block = body.take(block_size.saturating_sub(LINE_BLOCK_HEADER))?;
        for _ in 0..count {
            let (field, offset) = block.spanned(|block| block.uint(4))?;
            scan.length(host, field, Form::Fixed, start, start.advance(offset, start.place.plus(size).offset));
            block.take(4)?;
        }
    }
    Ok(())
}

/// Each record gives an unwind rule from some offset to the function's end, and how much of the prolog is left there.
fn frame_data(scan: &mut Scan, host: SectionId, mut body: Cursor) -> Result<()> {
    let Some(start) = scan.object.pointer(host.at(body.take(4)?.offset())).map(Point::start) else { return Ok(()) };
    while !body.is_empty() {
        let (offset_field, offset) = body.spanned(|body| body.uint(4))?;
        let (size_field, size) = body.spanned(|body| body.uint(4))?;
        body.take(16)?;
        let (prolog_field, prolog) = body.spanned(|body| body.uint(2))?;
        body.take(6)?;
        let from = start.range_end(offset);
        scan.length(host, offset_field, Form::Fixed, start, from);
        scan.length(host, size_field, Form::Fixed, from, from.range_end(size));
        if prolog <= size {
            scan.length(host, prolog_field, Form::Fixed, from, from.range_end(prolog));
        }
    }
    Ok(())
}
