//! LLVM's bitstream container, as far as remarks use it: blocks that do not nest, which hold records of numbers.
//!
//! Each entry of a block starts with an identifier of the block's own width. Those from 4 up name an abbreviation, which
//! gives the encoding of each field, and block 0 defines abbreviations for the other blocks. No count in the stream sizes
//! an allocation here, which the `llvm-bitcode` crate does not promise.

use std::collections::HashMap;

const END_BLOCK: u64 = 0;
const ENTER_BLOCK: u64 = 1;
const DEFINE_ABBREVIATION: u64 = 2;
const UNABBREVIATED: u64 = 3;
const BLOCK_INFO: u64 = 0;
const SET_BLOCK: u64 = 1;
/// A literal takes no bits in a record, so long abbreviations would multiply the work. Remarks have six fields at most.
const FIELD_LIMIT: u64 = 32;

/// A record: its code, then its operands.
pub(super) struct Entry<'e> {
    pub block: u64,
    pub fields: &'e [u64],
    pub blob: &'e [u8],
}

#[derive(Clone, Copy)]
enum Encoding {
    Literal(u64),
    Fixed(u32),
    Variable(u32),
    Blob,
}

struct Bits<'b> {
    bytes: &'b [u8],
    position: usize,
}

impl<'b> Bits<'b> {
    fn fixed(&mut self, width: u32) -> Option<u64> {
        let bytes = self.bytes.get(self.position / 8..(self.position + width as usize).div_ceil(8))?;
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)) >> (self.position % 8);
        self.position += width as usize;
        Some(word & ((1 << width) - 1))
    }

    /// In chunks, each of whose top bit says that another follows.
    fn variable(&mut self, width: u32) -> Option<u64> {
        let (more, mut value) = (1 << (width - 1), 0);
        for shift in (0..64).step_by(width as usize - 1) {
            let chunk = self.fixed(width)?;
            value |= (chunk & !more) << shift;
            if chunk & more == 0 {
                return Some(value);
            }
        }
        None
    }

    fn width(&mut self, chunk: u32, least: u64) -> Option<u32> {
        self.variable(chunk).filter(|width| (least..=32).contains(width)).map(|width| width as u32)
    }

    fn align(&mut self) {
        self.position = self.position.next_multiple_of(32);
    }

    fn blob(&mut self) -> Option<&'b [u8]> {
        let length = usize::try_from(self.variable(6)?).ok()?;
        self.align();
        let blob = self.bytes.get(self.position / 8..)?.get(..length)?;
        self.position += 8 * length;
        self.align();
        Some(blob)
    }

    fn abbreviation(&mut self) -> Option<Vec<Encoding>> {
        let count = self.variable(5).filter(|&count| count <= FIELD_LIMIT)?;
        let encoding = |_| match self.fixed(1)? {
            1 => self.variable(8).map(Encoding::Literal),
            _ => match self.fixed(3)? {
                1 => self.width(5, 0).map(Encoding::Fixed),
                2 => self.width(5, 2).map(Encoding::Variable),
                5 => Some(Encoding::Blob),
                _ => None,
            },
        };
        (0..count).map(encoding).collect()
    }
}

/// Hands each record to `take`. `None` if the stream is damaged, or `take` says so.
pub(super) fn walk(stream: &[u8], take: &mut dyn FnMut(Entry) -> Option<()>) -> Option<()> {
    let mut bits = Bits { bytes: stream, position: 0 };
    let mut shared: HashMap<u64, Vec<Vec<Encoding>>> = HashMap::new();
    let mut fields = Vec::new();
    while bits.position < 8 * stream.len() {
        bits.fixed(2).filter(|&id| id == ENTER_BLOCK)?;
        let (block, id_width) = (bits.variable(8)?, bits.width(4, 2)?);
        bits.align();
        bits.fixed(32)?;
        let (mut own, mut described) = (Vec::new(), None);
        loop {
            let mut blob = &[][..];
            fields.clear();
            match bits.fixed(id_width)? {
                END_BLOCK => break bits.align(),
                ENTER_BLOCK => return None,
                DEFINE_ABBREVIATION => {
                    let list = if block == BLOCK_INFO { shared.entry(described?).or_default() } else { &mut own };
                    list.push(bits.abbreviation()?);
                    continue;
                }
                UNABBREVIATED => {
                    fields.push(bits.variable(6)?);
                    for _ in 0..bits.variable(6)? {
                        fields.push(bits.variable(6)?);
                    }
                }
                id => {
                    let mut known = shared.get(&block).map_or(&[][..], Vec::as_slice).iter().chain(&own);
                    for &encoding in known.nth(id as usize - 4)? {
                        match encoding {
                            Encoding::Literal(value) => fields.push(value),
                            Encoding::Fixed(width) => fields.push(bits.fixed(width)?),
                            Encoding::Variable(width) => fields.push(bits.variable(width)?),
                            Encoding::Blob => blob = bits.blob()?,
                        }
                    }
                }
            }
            match (block, fields.as_slice()) {
                (BLOCK_INFO, &[SET_BLOCK, id]) => described = Some(id),
                (BLOCK_INFO, _) => {}
                _ => take(Entry { block, fields: &fields, blob })?,
            }
        }
    }
    Some(())
}
