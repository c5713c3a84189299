//! Facts about one byte of code, a bit each, and ways to read and set those of many bytes at a time.

use std::ops::{BitOr, BitOrAssign, Not};

/// A set of the facts below.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Marks(u8);

impl Marks {
    pub const NONE: Self = Self(0);

    /// Empty sets for `len` bytes. Going by way of zeros lets the allocator hand out untouched pages.
    pub(crate) fn none_for(len: usize) -> Vec<Self> {
        vec![0; len].into_iter().map(Self).collect()
    }

    #[inline(always)]
    pub fn has_any(self, marks: Self) -> bool {
        self.0 & marks.0 != 0
    }

    pub(crate) fn remove(&mut self, marks: Self) {
        self.0 &= !marks.0;
    }
}

impl BitOr for Marks {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Marks {
    #[inline(always)]
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl Not for Marks {
    type Output = Self;

    #[inline(always)]
    fn not(self) -> Self {
        Self(!self.0)
    }
}

/// An instruction that control is proved to reach starts here.
pub const START: Marks = Marks(1);
/// A later byte of such an instruction.
pub const BODY: Marks = Marks(2);
/// Control arrives here by a jump, a call or an exception.
pub const TARGET: Marks = Marks(4);
/// A symbol or a pointer names this byte.
pub const NAMED: Marks = Marks(8);
/// With `START`: the instruction is a NOP. It is set only in objects, whose fill may be resized.
pub(crate) const NOP: Marks = Marks(16);
/// An instruction that does not fall through ends just ahead of this byte.
pub const AFTER_STOP: Marks = Marks(32);
/// Decoding an unreached gap from its start finds an instruction here.
pub const TENTATIVE: Marks = Marks(64);
/// A function starts here.
pub const ENTRY: Marks = Marks(128);

/// How many of the marks at the start of some are those of instructions.
pub(crate) fn code_length(marks: &[Marks]) -> usize {
    run_length(marks, |word| !(word | word >> 1))
}

/// How many of them are not.
pub(crate) fn gap_length(marks: &[Marks]) -> usize {
    run_length(marks, |word| word | word >> 1)
}

/// How many of them lack one mark.
pub(crate) fn length_until(marks: &[Marks], mark: Marks) -> usize {
    run_length(marks, |word| word >> mark.0.ilog2())
}

/// The marks of eight bytes, with the first in the lowest bits.
#[inline(always)]
fn to_word([a, b, c, d, e, f, g, h]: [Marks; 8]) -> u64 {
    // `array::map` is not always inlined, and this is the hottest code of lifting.
    u64::from_le_bytes([a.0, b.0, c.0, d.0, e.0, f.0, g.0, h.0])
}

#[inline(always)]
fn from_word(word: u64) -> [Marks; 8] {
    let [a, b, c, d, e, f, g, h] = word.to_le_bytes();
    [Marks(a), Marks(b), Marks(c), Marks(d), Marks(e), Marks(f), Marks(g), Marks(h)]
}

/// Reads the marks of eight bytes at a time. `stops` sets the low bit of each that ends the run.
fn run_length(marks: &[Marks], stops: impl Fn(u64) -> u64) -> usize {
    let stops = |word: u64| stops(word) & u64::from_le_bytes([1; 8]);
    let (words, rest) = marks.as_chunks();
    let passed = words.iter().take_while(|&&word| stops(to_word(word)) == 0).count();
    let last = words
        .get(passed)
        .map_or_else(|| rest.iter().rfold(0, |word, marks| word << 8 | u64::from(marks.0)), |&word| to_word(word));
    (8 * passed + stops(last).trailing_zeros() as usize / 8).min(marks.len())
}

/// Marks the first `len` bytes as an instruction. It does nothing and gives false if one of them is part of one already, or if
/// one but the first has a mark of `barred`.
#[inline(always)]
pub(crate) fn claim_unless(marks: &mut [Marks], len: u32, barred: Marks) -> bool {
    const CODE: Marks = Marks(START.0 | BODY.0);
    let each = |marks: Marks| to_word([marks; 8]);
    let Some(window) = marks.first_chunk_mut().filter(|_| len <= 8) else {
        std::hint::cold_path();
        let is_free =
            !marks[0].has_any(CODE) && marks[1..len as usize].iter().all(|marks| !marks.has_any(CODE | barred));
        if is_free {
            claim(marks, len);
        }
        return is_free;
    };
    let (old, bytes) = (to_word(*window), u64::MAX.wrapping_shr(len.wrapping_neg().wrapping_mul(8)));
    let is_free = old & bytes & (each(CODE) | each(barred) << 8) == 0;
    if is_free {
        *window = from_word(old | bytes & (each(BODY) << 8 | u64::from(START.0)));
    }
    is_free
}

/// Marks the first `len` bytes as an instruction, whatever they are.
pub(crate) fn claim(marks: &mut [Marks], len: u32) {
    marks[0] |= START;
    marks[1..len as usize].iter_mut().for_each(|marks| *marks |= BODY);
}
