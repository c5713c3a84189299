//! What lifting learns about one code section.

use std::ops::{Index, IndexMut, Range};

use super::extent::Regions;
use crate::bytes::read_uint;
use crate::model::{Object, Role, SectionId};

/// Facts about one byte.
pub(crate) mod mark {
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
}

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
    const CODE: u8 = mark::START | mark::BODY;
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
        *window = (old | bytes & (each(mark::BODY) << 8 | u64::from(mark::START))).to_le_bytes();
    }
    is_free
}

/// Marks the first `len` bytes as an instruction, whatever they are.
pub(super) fn claim(marks: &mut [u8], len: u32) {
    marks[0] |= mark::START;
    marks[1..len as usize].iter_mut().for_each(|marks| *marks |= mark::BODY);
}

/// A reference within a section that the assembler resolved, so that no relocation shows it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Link {
    pub target: i64,
    /// The instruction.
    pub at: u32,
    pub len: u8,
    /// The displacement's offset in the instruction, and its size.
    pub field: u8,
    pub size: u8,
    /// For a short jump that has a long form, how many bytes longer that is.
    pub growth: u8,
    /// If it leads into code that is added at `target`, how far.
    pub beyond: Option<u32>,
}

impl Link {
    pub fn end(&self) -> u32 {
        self.at + u32::from(self.len)
    }
}

/// A place where bytes may come and go to keep what follows aligned. It may be empty.
#[derive(Debug, Clone)]
pub(crate) struct Fill {
    pub range: Range<u32>,
    /// Its end keeps its offset modulo this.
    pub modulus: u32,
    pub aligns: Aligns,
    /// Control may run through it.
    pub live: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Aligns {
    /// A block within a function, for speed alone.
    Block,
    /// Data, or a function that the previous one runs straight into. It stays with what precedes it while that keeps its
    /// size.
    Continuation,
    /// A function.
    Unit,
}

/// Bytes that control is not proved to reach. They move whole, and keep their offset modulo the section's alignment.
#[derive(Debug, Clone)]
pub(crate) struct Opaque {
    pub range: Range<u32>,
    pub looks: Looks,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Looks {
    /// NOPs or traps that are more than alignment.
    Space,
    /// Instructions from end to end, whose branches all land well.
    Code,
    Data,
}

#[derive(Default)]
pub(crate) struct Text {
    /// One for each byte, and one for the end.
    pub marks: Vec<u8>,
    pub regions: Regions,
    /// Sorted, as are the lists below, once lifting is done.
    pub links: Vec<Link>,
    pub fills: Vec<Fill>,
    pub opaque: Vec<Opaque>,
    /// The jumps through a register or a table.
    pub dispatches: Vec<u32>,
    /// The instructions that take the address of code or of a table.
    pub mentions: Vec<u32>,
}

impl Text {
    pub fn len(&self) -> u32 {
        self.marks.len() as u32 - 1
    }

    /// Whether the byte has any of the marks.
    pub fn has(&self, offset: u32, marks: u8) -> bool {
        self.marks.get(offset as usize).is_some_and(|found| found & marks != 0)
    }

    pub fn mark(&mut self, offset: u32, marks: u8) {
        self.marks[offset as usize] |= marks;
    }

    /// The proved instruction that ends at `offset`.
    pub fn previous(&self, offset: u32) -> Option<u32> {
        let covered = (0..offset).rev().take_while(|&at| self.has(at, mark::START | mark::BODY));
        covered.into_iter().find(|&at| !self.has(at, mark::BODY))
    }

    /// Where the proved instruction at `offset` ends.
    pub fn end_of(&self, offset: u32) -> u32 {
        (offset + 1..).find(|&at| !self.has(at, mark::BODY)).unwrap_or(offset)
    }

    pub fn region_around(&self, offset: u32) -> Range<u32> {
        self.regions.around(offset, self.len())
    }

    pub fn dispatches_in(&self, range: &Range<u32>) -> &[u32] {
        let rank = |offset| self.dispatches.partition_point(|&at| at < offset);
        &self.dispatches[rank(range.start)..rank(range.end)]
    }

    /// The first opaque piece that ends after `offset`.
    pub fn opaque_from(&self, offset: u32) -> Option<&Opaque> {
        self.opaque.get(self.opaque.partition_point(|piece| piece.range.end <= offset))
    }

    pub fn opaque_at(&self, offset: u32) -> Option<&Opaque> {
        self.opaque_from(offset).filter(|piece| piece.range.start <= offset)
    }

    /// The stretches that no proved instruction covers.
    pub fn gaps(&self) -> Vec<Range<u32>> {
        self.gaps_in(0..self.len()).collect()
    }

    pub fn gaps_in(&self, range: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        let (marks, mut at) = (&self.marks[..range.end as usize], range.start as usize);
        std::iter::from_fn(move || {
            let start = at + code_length(&marks[at..]);
            at = start + gap_length(&marks[start..]);
            (start < at).then_some(start as u32..at as u32)
        })
    }
}

/// The text of each code section. Any other section has an empty one, which they share: most sections of an object are no code.
#[derive(Default)]
pub(crate) struct Texts {
    /// By section, the position in `texts`.
    positions: Vec<u32>,
    texts: Vec<Text>,
}

impl Texts {
    pub fn new(object: &Object) -> Self {
        let mut texts = Vec::with_capacity(1 + object.sections_with(Role::Code).count());
        texts.push(Text::default());
        let mut positions = vec![0; object.sections.len()];
        for (id, section) in object.sections_with(Role::Code) {
            positions[id.index()] = texts.len() as u32;
            texts.push(Text { marks: vec![0; section.data.len() + 1], ..Text::default() });
        }
        Self { positions, texts }
    }

    pub fn iter(&self) -> impl Iterator<Item = (SectionId, &Text)> {
        let code = (0..).map(SectionId).zip(&self.positions).filter(|&(_, &position)| position > 0);
        code.map(|(id, &position)| (id, &self.texts[position as usize]))
    }
}

impl Index<SectionId> for Texts {
    type Output = Text;

    fn index(&self, section: SectionId) -> &Text {
        &self.texts[self.positions[section.index()] as usize]
    }
}

impl IndexMut<SectionId> for Texts {
    fn index_mut(&mut self, section: SectionId) -> &mut Text {
        &mut self.texts[self.positions[section.index()] as usize]
    }
}
