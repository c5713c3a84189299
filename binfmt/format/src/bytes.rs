//! Little-endian fields, read with their offsets known and written back in place.

use std::ops::Range;

use gimli::{EndianSlice, LittleEndian, Reader};

use crate::error::{Error, Result, damaged};

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// Reads part of a section, and counts offsets from the section's start.
#[derive(Clone)]
pub struct Cursor<'a> {
    rest: Slice<'a>,
    end: u32,
}

impl<'a> Cursor<'a> {
    pub fn new(data: &'a [u8], start: u32) -> Result<Self> {
        let rest = data.get(start as usize..).ok_or_else(|| damaged!("offset {start:#x} lies past the end"))?;
        Ok(Self { rest: Slice::new(rest, LittleEndian), end: data.len() as u32 })
    }

    pub fn offset(&self) -> u32 {
        self.end - self.rest.len() as u32
    }

    pub fn end(&self) -> u32 {
        self.end
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest.slice()
    }

    /// Splits off the next `length` bytes.
    #[inline]
    pub fn take(&mut self, length: u64) -> Result<Self> {
        let rest = usize::try_from(length).ok().and_then(|length| self.rest.split(length).ok());
        Ok(Self { rest: rest.ok_or_else(|| self.overrun(length))?, end: self.offset() })
    }

    #[cold]
    fn overrun(&self, length: u64) -> Error {
        damaged!("{length} bytes at {:#x} run past the end", self.offset())
    }

    #[cold]
    fn bad_number(&self) -> Error {
        damaged!("bad number before {:#x}", self.offset())
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8> {
        self.rest.read_u8().map_err(|_| self.overrun(1))
    }

    /// A number of `size` bytes, up to eight.
    #[inline]
    pub fn uint(&mut self, size: u8) -> Result<u64> {
        Ok(read_uint(self.take(size.into())?.rest()))
    }

    #[inline]
    pub fn uleb(&mut self) -> Result<u64> {
        self.rest.read_uleb128().map_err(|_| self.bad_number())
    }

    #[inline]
    pub fn sleb(&mut self) -> Result<i64> {
        self.rest.read_sleb128().map_err(|_| self.bad_number())
    }

    pub fn string(&mut self) -> Result<&'a [u8]> {
        let text = self.rest.read_null_terminated_slice();
        Ok(text.map_err(|_| damaged!("the string at {:#x} has no end", self.offset()))?.slice())
    }

    /// Reads something, and tells which bytes it took.
    #[inline]
    pub fn spanned<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<(Range<u32>, T)> {
        let start = self.offset();
        let value = read(self)?;
        Ok((start..self.offset(), value))
    }

    /// A DWARF record behind its length.
    #[inline]
    pub fn record(&mut self) -> Result<Record<'a>> {
        let (mut length_field, mut length) = self.spanned(|cursor| cursor.uint(4))?;
        if length == u64::from(u32::MAX) {
            (length_field, length) = self.spanned(|cursor| cursor.uint(8))?;
        }
        Ok(Record { offset_size: length_field.len() as u8, length_field, body: self.take(length)? })
    }
}

pub struct Record<'a> {
    pub length_field: Range<u32>,
    /// 4, or 8 in 64-bit DWARF.
    pub offset_size: u8,
    pub body: Cursor<'a>,
}

impl Record<'_> {
    /// In 64-bit DWARF, a mark of four bytes stands ahead of the length.
    pub fn start(&self) -> u32 {
        self.length_field.start - if self.offset_size == 8 { 4 } else { 0 }
    }
}

#[inline]
pub fn read_uint(field: &[u8]) -> u64 {
    match *field {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => field.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)),
    }
}

pub fn read_int(field: &[u8]) -> i64 {
    let unused = 64 - 8 * field.len() as u32;
    (read_uint(field) as i64).unbounded_shl(unused).unbounded_shr(unused)
}

/// Stores the low bytes of `value`.
#[inline]
pub fn write_uint(field: &mut [u8], value: u64) {
    match field {
        [_, _, _, _] => field.copy_from_slice(&(value as u32).to_le_bytes()),
        [_, _, _, _, _, _, _, _] => field.copy_from_slice(&value.to_le_bytes()),
        _ => field.copy_from_slice(&value.to_le_bytes()[..field.len()]),
    }
}

pub fn uleb_len(value: u64) -> u32 {
    (value | 1).ilog2() / 7 + 1
}

/// Appends `value` as a ULEB128 of exactly `length` bytes.
pub fn push_uleb(out: &mut Vec<u8>, value: u64, length: u32) {
    (0..length).for_each(|nth| out.push(value.unbounded_shr(7 * nth) as u8 & 0x7f | u8::from(nth + 1 < length) << 7));
}

/// Appends `value` as a ULEB128 of as few bytes as it needs.
pub fn push_shortest_uleb(out: &mut Vec<u8>, value: u64) {
    push_uleb(out, value, uleb_len(value));
}

pub fn usizes(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}
