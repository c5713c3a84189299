//! Bytes that are not understood may hold code. This finds what they would refer to if they did.

use std::ops::Range;

use padfn_format::bytes::{read_int, usizes};
use padfn_format::model::Object;
use padfn_format::place::SectionId;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A call or a jump with 32 bits.
    Near,
    Short,
    /// A RIP-relative operand.
    Operand,
}

/// Bytes that read as a reference to another place in their section.
pub(crate) struct Hidden {
    pub at: u32,
    /// Where the distance stands.
    pub field: u32,
    pub target: u32,
    pub kind: Kind,
}

/// The references that start at any byte of `range`, and lie within it.
pub fn references<'o>(object: &'o Object, id: SectionId, range: Range<u32>) -> impl Iterator<Item = Hidden> + 'o {
    let section = object.section(id);
    let bytes = &section.data[usizes(&range)];
    let is_candidate =
        |&(_, &[first, second]): &(usize, &[u8; 2])| MAY_START[usize::from(first)] | (second & 0xc7 == 5);
    bytes.array_windows().enumerate().filter(is_candidate).filter_map(move |(nth, _)| {
        let (field, size, kind) = match bytes[nth..] {
            [0xe8 | 0xe9, _, _, _, _, ..] => (1, 4, Kind::Near),
            [0x0f, 0x80..=0x8f, _, _, _, _, ..] => (2, 4, Kind::Near),
            [0xeb | 0x70..=0x7f | 0xe0..=0xe3, ..] => (1, 1, Kind::Short),
            [1..=0xff, modrm, _, _, _, _, ..] if modrm & 0xc7 == 5 && object.bitness == 64 => (2, 4, Kind::Operand),
            _ => return None,
        };
        let at = range.start + nth as u32;
        let target = i64::from(at + field + size) + read_int(&bytes[nth + field as usize..][..size as usize]);
        let target = u32::try_from(target).ok().filter(|&target| target < section.len())?;
        Some(Hidden { at, field: at + field, target, kind })
    })
}

/// The first bytes of jumps and calls.
static MAY_START: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < 256 {
        table[byte] = matches!(byte, 0x0f | 0x70..=0x7f | 0xe0..=0xe3 | 0xe8 | 0xe9 | 0xeb);
        byte += 1;
    }
    table
};
