//! Facts about one byte of code, a bit each, and ways to read and set those of many bytes at a time.

use crate::bytes::read_uint;

/// An instruction that control is proved to reach starts here.
pub const START: u8 = 1;
/// A later byte of such an instruction.
pub const BODY: u8 = 2;
/// Control arrives here by a jump, a call or an exception.
pub const TARGET: u8 = 4;
/// A symbol or a pointer names this byte.
pub const NAMED: u8 = 8;
/// With `START`: the instruction is a NOP.
pub const NOP: u8 = 16;
/// In a linked file, whose NOPs are not marked: a call, a symbol or a pointer may lead here.
pub const CALLABLE: u8 = NOP;
/// An instruction that does not fall through ends just ahead of this byte.
pub const AFTER_STOP: u8 = 32;
/// Decoding an unreached gap from its start finds an instruction here.
pub const TENTATIVE: u8 = 64;
/// A function starts here.
pub const ENTRY: u8 = 128;

/// How many of the marks at the start of some are those of instructions.
pub(crate) fn code_length(marks: &[u8]) -> usize {
    run_length(marks, |word| !(word | word >> 1))
}

/// How many of them are not.
pub(crate) fn gap_length(marks: &[u8]) -> usize {
    run_length(marks, |word| word | word >> 1)
}

/// How many of them lack one mark.
pub(crate) fn length_until(marks: &[u8], mark: u8) -> usize {
    run_length(marks, |word| word >> mark.ilog2())
}

/// Reads the marks of eight bytes at a time. `stops` sets the low bit of each that ends the run.
fn run_length(marks: &[u8], stops: impl Fn(u64) -> u64) -> usize {
    let stops = |word: u64| stops(word) & u64::from_le_bytes([1; 8]);
    let (words, rest) = marks.as_chunks();
    let passed = words.iter().take_while(|&&word| stops(u64::from_le_bytes(word)) == 0).count();
    let last = words.get(passed).map_or_else(|| read_uint(rest), |&word| u64::from_le_bytes(word));
    (8 * passed + stops(last).trailing_zeros() as usize / 8).min(marks.len())
}

/// Marks the first `len` bytes as an instruction. It does nothing and gives false if one of them is part of one already, or if
/// one but the first has a mark of `barred`.
#[inline(always)]
pub(super) fn claim_unless(marks: &mut [u8], len: u32, barred: u8) -> bool {
    const CODE: u8 = START | BODY;
    let each = |marks: u8| u64::from_le_bytes([marks; 8]);
    let Some(window) = marks.first_chunk_mut().filter(|_| len <= 8) else {
        std::hint::cold_path();
        let is_free = marks[0] & CODE == 0 && marks[1..len as usize].iter().all(|marks| marks & (CODE | barred) == 0);
        if is_free {
            claim(marks, len);
        }
        return is_free;
    };
    let (old, bytes) = (u64::from_le_bytes(*window), u64::MAX.wrapping_shr(len.wrapping_neg().wrapping_mul(8)));
    let is_free = old & bytes & (each(CODE) | each(barred) << 8) == 0;
    if is_free {
        *window = (old | bytes & (each(BODY) << 8 | u64::from(START))).to_le_bytes();
    }
    is_free
}

/// Marks the first `len` bytes as an instruction, whatever they are.
pub(super) fn claim(marks: &mut [u8], len: u32) {
    marks[0] |= START;
    marks[1..len as usize].iter_mut().for_each(|marks| *marks |= BODY);
}
