//! Measures the commonest instructions by table, several times as fast as a full decode.
//!
//! Most instructions only have to be stepped over: they are valid, they go on to the next, and they hold no address. The
//! table knows those, the plain jumps, calls and returns, and operands that count from the instruction pointer. For any other
//! bytes it gives no answer, and the caller decodes them with iced. A test holds every answer against iced's.

mod operands;
mod table;

use std::hint::select_unpredictable;

use iced_x86::Register;

use operands::OPERANDS;
use table::{Opcode, PREFIXES, REX_W, TABLE};

/// No instruction is longer. With fewer bytes left there is no answer.
pub(crate) const WINDOW: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It falls through, has no relative operand, and is neither a NOP nor privileged nor all zeros.
    Plain,
    /// The same, but with a RIP-relative operand.
    Relative,
    /// A direct call.
    Call,
    /// A conditional jump.
    Branch,
    /// A direct jump.
    Jump,
    Return,
}

#[derive(Clone, Copy)]
pub struct Skimmed<'c> {
    pub bytes: &'c [u8; WINDOW],
    pub len: u32,
    opcode: &'static Opcode,
    /// The bytes of the SIB byte and the displacement.
    address_size: u8,
    is_relative: bool,
    /// The bytes from the opcode on.
    rest: u64,
    /// The REX prefix, or zero.
    rex: u8,
}

impl<'c> Skimmed<'c> {
    #[inline(always)]
    pub fn kind(&self) -> Kind {
        if self.is_relative { Kind::Relative } else { self.opcode.kind }
    }

    /// The same instruction with other numbers in it.
    pub fn with_bytes(self, bytes: &'c [u8; WINDOW]) -> Self {
        Self { bytes, ..self }
    }

    /// Whether a number in it is wide enough to be an address.
    #[inline(always)]
    pub fn has_word(&self) -> bool {
        self.address_size >= 4 || self.opcode.immediate >= 4
    }

    /// The offset and the size of the operand that counts from the instruction's end, for the kinds that have one.
    #[inline(always)]
    pub fn relative_field(&self) -> (u32, u32) {
        let immediate = u32::from(self.opcode.immediate);
        if self.is_relative { (self.len - immediate - 4, 4) } else { (self.len - immediate, immediate) }
    }

    /// What that operand holds.
    #[inline(always)]
    pub fn distance(&self) -> i64 {
        let (offset, size) = self.relative_field();
        let word = self.bytes[offset as usize..].first_chunk().map_or(0, |&word| i32::from_le_bytes(word));
        if size == 1 { (word as i8).into() } else { word.into() }
    }

    /// Whether it may read memory through the stack pointer or the frame pointer.
    pub fn may_read_stack(&self) -> bool {
        let [_, modrm, sib, ..] = self.rest.to_le_bytes();
        let base = if modrm & 7 == 4 { sib } else { modrm } & 7;
        self.opcode.pops || self.opcode.modrm != 0 && modrm < 0xc0 && !self.is_relative && base & 6 == 4
    }

    /// Whether it may read or write any part of a general register.
    pub fn may_use(&self, register: Register) -> bool {
        let ([first, modrm, sib, ..], number) = (self.rest.to_le_bytes(), register.number() as u8);
        // A field of three bits, with a fourth from REX. As a byte register, 7 is part of register 3.
        let names = |field: u8, rex_bit: u8| {
            let named = field & 7 | (self.rex >> rex_bit & 1) << 3;
            named == number || (named, number) == (7, 3)
        };
        let is_implied = matches!(number, 0..=2 | 4) || number == 5 && self.opcode.pops;
        let in_sib = || modrm & 7 == 4 && modrm < 0xc0 && (names(sib, 0) || names(sib >> 3, 1));
        is_implied
            || if self.opcode.modrm == 0 {
                names(first, 0)
            } else {
                names(modrm, 0) || names(modrm >> 3, 2) || in_sib()
            }
    }
}

/// The instruction at `at`, if the table knows it.
///
/// Each instruction's start waits for the last one's length, so the common case keeps that chain short, and takes no branch
/// that depends on the operands.
#[inline(always)]
pub fn skim(code: &[u8], at: u32, bitness: u32) -> Option<Skimmed<'_>> {
    let bytes: &[u8; WINDOW] = code.get(at as usize..at as usize + WINDOW)?.try_into().ok()?;
    let (is_64_bit, word) = (bitness == 64, u64::from_le_bytes(*bytes.first_chunk()?));
    let (mut rex, mut rest) = take_rex(word, is_64_bit);
    let (mut opcode, mut head) = (&TABLE[usize::from(is_64_bit)][0][0][usize::from(rest as u8)], 0);
    if opcode.forms == 0 {
        let prefix = PREFIXES[usize::from(word as u8)] & 3;
        (rex, rest) = take_rex(word >> (8 * u32::from(prefix != 0)), is_64_bit);
        let (map, escape) = match rest.to_le_bytes() {
            [0x0f, 0x38, ..] => (2, 2),
            [0x0f, 0x3a, ..] => (3, 2),
            [first, ..] => (usize::from(first == 0x0f), u32::from(first == 0x0f)),
        };
        (rest, head) = (rest >> (8 * escape), u32::from(prefix != 0) + escape);
        opcode = &TABLE[usize::from(is_64_bit)][usize::from(prefix)][map][usize::from(rest as u8)];
        // REX.W overrides the size prefix.
        if opcode.immediate == 2 && rex & REX_W != 0 {
            return None;
        }
    }
    let operands = OPERANDS[usize::from((rest >> 8) as u8)];
    if opcode.forms & operands.form == 0 || !is_64_bit && may_be_nop(rest) {
        return None;
    }
    // A SIB byte that names no base is followed by four bytes, whatever the ModRM byte says.
    let address_size = (operands.size + 4 * u8::from((rest >> 8) as u16 & 0x07c7 == 0x0504)) & opcode.modrm;
    let len = head + u32::from(rex != 0) + u32::from(opcode.size + (opcode.widening & rex) / 2 + address_size);
    let is_relative = is_64_bit & (operands.has_no_base & opcode.modrm != 0);
    Some(Skimmed { bytes, len, opcode, address_size, is_relative, rest, rex })
}

/// A REX prefix or zero, and the bytes behind it.
#[inline(always)]
fn take_rex(bytes: u64, is_64_bit: bool) -> (u8, u64) {
    let has_rex = is_64_bit & (bytes as u8 & 0xf0 == 0x40);
    (select_unpredictable(has_rex, bytes as u8, 0), select_unpredictable(has_rex, bytes >> 8, bytes))
}

/// 32-bit code is filled with `mov` and `lea` of a register to itself.
fn may_be_nop(rest: u64) -> bool {
    let [opcode, modrm, sib, ..] = rest.to_le_bytes();
    let source = if modrm & 7 == 4 && modrm < 0xc0 { sib } else { modrm };
    (opcode == 0x8d || opcode & !2 == 0x89 && modrm >= 0xc0) && modrm >> 3 & 7 == source & 7
}

#[cfg(test)]
mod tests;
