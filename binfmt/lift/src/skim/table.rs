//! The opcodes that can be skimmed, after the opcode maps of Intel's manual.

use super::Kind;

/// What follows an opcode.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub(super) struct Opcode {
    /// The forms of the ModRM byte that are known, as [`super::operands::Operands::form`] has them.
    pub forms: u16,
    pub kind: Kind,
    /// All ones if there is such a byte.
    pub modrm: u8,
    /// The bytes of the opcode, the ModRM byte and the immediate, and those of the immediate alone.
    pub size: u8,
    pub immediate: u8,
    /// [`REX_W`] if that adds four bytes to the immediate, or else zero.
    pub widening: u8,
    pub pops: bool,
}

const BARE: Opcode =
    Opcode { forms: 0xffff, kind: Kind::Plain, modrm: 0, size: 1, immediate: 0, widening: 0, pops: false };
const MODRM: Opcode = Opcode { modrm: 0xff, size: 2, ..BARE };
const MEMORY: Opcode = Opcode { forms: 0x00ff, ..MODRM };
const REGISTERS: Opcode = Opcode { forms: 0xff00, ..MODRM };
const UNKNOWN: Opcode = Opcode { forms: 0, ..BARE };

impl Opcode {
    const fn with(self, immediate: u8) -> Self {
        Self { immediate, size: self.size + immediate, ..self }
    }

    /// Only with these values of the middle field of the ModRM byte, a bit each.
    const fn only(self, values: u8) -> Self {
        Self { forms: self.forms & u16::from_le_bytes([values; 2]), ..self }
    }

    const fn flow(kind: Kind, distance: u8) -> Self {
        Self { kind, ..BARE.with(distance) }
    }
}

pub(super) const REX_W: u8 = 8;

/// The one prefix that an instruction may have, REX aside.
const NONE: usize = 0;
const SIZE: usize = 1;
const REP: usize = 2;
const REPNE: usize = 3;

pub(super) static PREFIXES: [u8; 256] = {
    let mut prefixes = [NONE as u8; 256];
    (prefixes[0x66], prefixes[0xf3], prefixes[0xf2]) = (SIZE as u8, REP as u8, REPNE as u8);
    prefixes
};

/// For 32-bit and for 64-bit code: by prefix, by escape (none, `0f`, `0f 38`, `0f 3a`) and by opcode.
pub(super) static TABLE: [[[[Opcode; 256]; 4]; 4]; 2] = {
    let (mut table, mut index) = ([[[[UNKNOWN; 256]; 4]; 4]; 2], 0);
    while index < 2 * 4 * 4 * 256 {
        let (mode, prefix, map, opcode) = (index / 4096, index / 1024 % 4, index / 256 % 4, index as u8);
        table[mode][prefix][map][opcode as usize] = match map {
            0 => one_byte(mode == 1, prefix, opcode),
            1 => two_byte(prefix, opcode),
            _ => three_byte(prefix, map == 3, opcode),
        };
        index += 1;
    }
    table
};

const fn one_byte(is_64_bit: bool, prefix: usize, opcode: u8) -> Opcode {
    let word = if prefix == SIZE { 2 } else { 4 };
    match (prefix, opcode) {
        (NONE, 0x70..=0x7f) => Opcode::flow(Kind::Branch, 1),
        (NONE, 0xe8) => Opcode::flow(Kind::Call, 4),
        (NONE, 0xe9) => Opcode::flow(Kind::Jump, 4),
        (NONE, 0xeb) => Opcode::flow(Kind::Jump, 1),
        (NONE | REP, 0xc3) => Opcode::flow(Kind::Return, 0),
        (REP | REPNE, _) => UNKNOWN,
        (_, 0x01..=0x3f) => match opcode & 7 {
            0..=3 => MODRM,
            4 => BARE.with(1),
            5 => BARE.with(word),
            _ => UNKNOWN,
        },
        (_, 0x40..=0x4f) if !is_64_bit => BARE,
        (_, 0x50..=0x57 | 0x98 | 0x99) => BARE,
        (_, 0x58..=0x5f | 0xc9) => Opcode { pops: true, ..BARE },
        (_, 0x63) if is_64_bit => MODRM,
        (_, 0x68 | 0xa9) => BARE.with(word),
        (_, 0x6a | 0xa8 | 0xb0..=0xb7) => BARE.with(1),
        (_, 0x69 | 0x81) => MODRM.with(word),
        (_, 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1) => MODRM.with(1),
        (_, 0x84..=0x8b | 0xd0..=0xd3) => MODRM,
        (_, 0x8d) => MEMORY,
        (_, 0xb8..=0xbf) => Opcode { widening: REX_W, ..BARE.with(word) },
        (_, 0xc6) => MODRM.with(1).only(0b1),
        (_, 0xc7) => MODRM.with(word).only(0b1),
        (_, 0xf6 | 0xf7) => MODRM.only(0b1111_1100),
        (_, 0xfe) => MODRM.only(0b11),
        (_, 0xff) => MODRM.only(0b100_0011),
        _ => UNKNOWN,
    }
}

const fn two_byte(prefix: usize, opcode: u8) -> Opcode {
    match (prefix, opcode) {
        (NONE, 0x80..=0x8f) => Opcode::flow(Kind::Branch, 4),
        (_, 0x10 | 0x11 | 0x2a | 0x2c | 0x2d | 0x51 | 0x58..=0x5a | 0x5c..=0x5f | 0xbc | 0xbd) => MODRM,
        (_, 0x70 | 0xc2) => MODRM.with(1),
        (NONE | SIZE | REP, 0x6f | 0x7e | 0x7f) => MODRM,
        (REP | REPNE, _) => UNKNOWN,
        (_, 0x14 | 0x15 | 0x28 | 0x29 | 0x2e | 0x2f | 0x54..=0x57) => MODRM,
        (_, 0x40..=0x4f | 0x90..=0x9f | 0xa3 | 0xa5 | 0xab | 0xad | 0xaf | 0xb6 | 0xb7 | 0xbe | 0xbf) => MODRM,
        (_, 0x60..=0x6b | 0x6e | 0x74..=0x76 | 0xd1..=0xd5 | 0xd8..=0xe5 | 0xe8..=0xef | 0xf1..=0xf6 | 0xf8..=0xfe) => {
            MODRM
        }
        (NONE, 0x12 | 0x16) | (SIZE, 0x6c | 0x6d | 0xd6) => MODRM,
        (_, 0x13 | 0x17) => MEMORY,
        (_, 0x50 | 0xd7) => REGISTERS,
        (_, 0x71 | 0x72) => REGISTERS.with(1).only(0b101_0100),
        (SIZE, 0x73) => REGISTERS.with(1).only(0b1100_1100),
        (_, 0xa4 | 0xac | 0xc4 | 0xc6) => MODRM.with(1),
        (_, 0xba) => MODRM.with(1).only(0xf0),
        (NONE, 0xc8..=0xcf) => BARE,
        _ => UNKNOWN,
    }
}

const fn three_byte(prefix: usize, has_immediate: bool, opcode: u8) -> Opcode {
    match (prefix, has_immediate, opcode) {
        (SIZE, false, 0x00..=0x0b | 0x17 | 0x20..=0x25 | 0x30..=0x35 | 0x37..=0x41 | 0xdb..=0xdf) => MODRM,
        (SIZE | REP, false, 0xf6) | (NONE, false, 0xc8..=0xcd) => MODRM,
        (SIZE, true, 0x08..=0x0f | 0x14..=0x17 | 0x20..=0x22 | 0x44 | 0xdf) | (NONE, true, 0xcc) => MODRM.with(1),
        _ => UNKNOWN,
    }
}
