//! The tables of `__CxxFrameHandler4`, MSVC's compact format for C++ exceptions.
//!
//! A header points to the other tables. Two hold offsets of code: the map from instructions to states, as steps from the
//! function's start, and each `catch`'s continuations. Numbers take one to five bytes, which the low bits of the first
//! count in unary.

use padfn_format::bytes::Cursor;
use padfn_format::error::Result;
use padfn_format::model::{Object, Role};
use padfn_format::place::Place;

use crate::{Form, Point, Scan};

mod function_has {
    pub const PARTS: u8 = 2;
    pub const BBT_FLAGS: u8 = 4;
    pub const UNWIND_MAP: u8 = 8;
    pub const TRY_BLOCKS: u8 = 16;
    pub const UNKNOWN: u8 = 128;
}

mod catch_has {
    pub const ADJECTIVES: u8 = 1;
    pub const TYPE: u8 = 2;
    pub const OBJECT: u8 = 4;
    pub const RELOCATED_CONTINUATIONS: u8 = 8;
    /// These two bits count them.
    pub const CONTINUATIONS: u8 = 0x30;
}

fn number(cursor: &mut Cursor) -> Result<u64> {
    match cursor.clone().u8()?.trailing_ones() + 1 {
        size @ 1..=4 => Ok(cursor.uint(size as u8)? >> size),
        _ => Ok(cursor.uint(5)? >> 8),
    }
}

/// One of the tables, being read.
struct Table<'o> {
    object: &'o Object<'o>,
    start: Place,
    cursor: Cursor<'o>,
}

impl<'o> Table<'o> {
    /// `None` if the pointer at `field` leads out of this object's unwind data.
    fn behind(object: &'o Object, field: Place) -> Option<Self> {
        let start = object.rva(field)?;
        Some(Self { object, start, cursor: Cursor::new(&object.section(start.section).data, start.offset).ok()? })
    }

    fn number(&mut self) -> Result<u64> {
        number(&mut self.cursor)
    }

    /// Steps over a pointer, and tells where it stands.
    fn pointer(&mut self) -> Result<Place> {
        Ok(self.start.section.at(self.cursor.take(4)?.offset()))
    }

    /// Records the next number as a distance from `from`, and returns the point that it leads to.
    fn distance(&mut self, scan: &mut Scan, from: Point) -> Result<Point> {
        let (bytes, distance) = self.cursor.spanned(number)?;
        let to = Point::start(from.place.plus(distance));
        scan.shared_length(self.start.section, bytes, Form::Fh4, from, to);
        Ok(to)
    }

    /// Keeps what follows the table aligned. False if its section is one that must keep its size.
    fn finish(self, scan: &mut Scan) -> bool {
        let (host, end) = (self.start.section, self.cursor.offset());
        if !self.cursor.is_empty() {
            scan.padding(host, end..end, 4);
        }
        self.object.section(host).role == Role::UnwindInfo
    }
}

/// Describes the tables behind the pointer at `field`. False if they cannot be followed.
pub(super) fn describe(scan: &mut Scan, field: Place, function: Place) -> Result<bool> {
    let Some(mut header) = Table::behind(scan.object, field) else { return Ok(false) };
    let flags = header.cursor.u8()?;
    if flags & function_has::BBT_FLAGS != 0 {
        header.number()?;
    }
    if flags & function_has::UNWIND_MAP != 0 {
        header.pointer()?;
    }
    let mut whole = flags & function_has::UNKNOWN == 0;
    if flags & function_has::TRY_BLOCKS != 0 {
        let Some(mut blocks) = Table::behind(scan.object, header.pointer()?) else { return Ok(false) };
        for _ in 0..blocks.number()? {
            // The first and last state of the `try`, and the last of its catches.
            (0..3).try_for_each(|_| blocks.number().map(drop))?;
            whole &= catches(scan, blocks.pointer()?, function)?;
        }
    }
    if flags & function_has::PARTS == 0 {
        whole &= states(scan, header.pointer()?, function)?;
    } else {
        let Some(mut parts) = Table::behind(scan.object, header.pointer()?) else { return Ok(false) };
        for _ in 0..parts.number()? {
            let Some(start) = scan.object.rva(parts.pointer()?) else { return Ok(false) };
            whole &= states(scan, parts.pointer()?, start)?;
        }
    }
    Ok(whole)
}

fn states(scan: &mut Scan, field: Place, start: Place) -> Result<bool> {
    let Some(mut table) = Table::behind(scan.object, field) else { return Ok(false) };
    let mut point = Point::start(start);
    for _ in 0..table.number()? {
        point = table.distance(scan, point)?;
        table.number()?;
    }
    Ok(table.finish(scan))
}

fn catches(scan: &mut Scan, field: Place, function: Place) -> Result<bool> {
    let Some(mut table) = Table::behind(scan.object, field) else { return Ok(false) };
    for _ in 0..table.number()? {
        let flags = table.cursor.u8()?;
        if flags & catch_has::ADJECTIVES != 0 {
            table.number()?;
        }
        if flags & catch_has::TYPE != 0 {
            table.pointer()?;
        }
        if flags & catch_has::OBJECT != 0 {
            table.number()?;
        }
        table.pointer()?;
        for _ in 0..(flags & catch_has::CONTINUATIONS) >> catch_has::CONTINUATIONS.trailing_zeros() {
            if flags & catch_has::RELOCATED_CONTINUATIONS == 0 {
                table.distance(scan, Point::start(function))?;
            } else {
                table.pointer()?;
            }
        }
    }
    Ok(table.finish(scan))
}
