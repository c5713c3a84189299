//! What lifting learns about one code section.

use std::ops::{Index, IndexMut, Range};

use padfn_format::model::{Object, Role};
use padfn_format::place::SectionId;

use crate::extent::Regions;
use crate::mark::{self, Marks};

/// A reference within a section that the assembler resolved, so that no relocation shows it.
#[derive(Debug, Clone, Copy)]
pub struct Fixup {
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

impl Fixup {
    /// How many bytes longer the long form of a short jump is.
    pub const fn growth_of(is_conditional: bool) -> u8 {
        3 + is_conditional as u8
    }

    pub fn end(&self) -> u32 {
        self.at + u32::from(self.len)
    }

    /// Whether its displacement may change, by a test of the address map.
    pub fn is_disturbed(&self, disturbs: &mut impl FnMut(u32, i64) -> bool) -> bool {
        self.beyond.is_some() || disturbs(self.at, self.target) || disturbs(self.at, self.end().into())
    }
}

/// A place where bytes may come and go to keep what follows aligned. It may be empty.
#[derive(Debug, Clone)]
pub struct Fill {
    pub range: Range<u32>,
    /// Its end keeps its offset modulo this.
    pub modulus: u32,
    pub aligns: Aligns,
    /// Control may run through it.
    pub live: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Aligns {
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
pub struct Opaque {
    pub range: Range<u32>,
    pub content: Content,
}

/// What opaque bytes seem to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// NOPs or traps that are more than alignment.
    Space,
    /// Instructions from end to end, whose branches all land well.
    Code,
    Data,
}

/// Which bytes of a section are instructions, fill or neither. Once lifting is done, a byte with no mark of an instruction is
/// never edited, and only what `fills` lists may be overwritten or resized.
#[derive(Default)]
pub struct CodeSection {
    /// One for each byte, and one for the end.
    pub(crate) marks: Vec<Marks>,
    pub regions: Regions,
    /// Sorted, as are the lists below, once lifting is done.
    pub fixups: Vec<Fixup>,
    pub fills: Vec<Fill>,
    pub opaque: Vec<Opaque>,
    /// The jumps through a register or a table.
    pub dispatches: Vec<u32>,
    /// The instructions that take the address of code or of a table.
    pub(crate) mentions: Vec<u32>,
}

impl CodeSection {
    pub fn len(&self) -> u32 {
        self.marks.len() as u32 - 1
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the byte has any of the marks.
    pub fn has(&self, offset: u32, marks: Marks) -> bool {
        self.marks.get(offset as usize).is_some_and(|found| found.has_any(marks))
    }

    pub(crate) fn mark(&mut self, offset: u32, marks: Marks) {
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
    pub(crate) fn gaps(&self) -> Vec<Range<u32>> {
        self.gaps_in(0..self.len()).collect()
    }

    pub(crate) fn gaps_in(&self, range: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        let (marks, mut at) = (&self.marks[..range.end as usize], range.start as usize);
        std::iter::from_fn(move || {
            let start = at + mark::code_length(&marks[at..]);
            at = start + mark::gap_length(&marks[start..]);
            (start < at).then_some(start as u32..at as u32)
        })
    }
}

/// The text of each code section. Any other section has an empty one, which they share: most sections of an object are no code.
#[derive(Default)]
pub struct CodeSections {
    /// By section, the position in `texts`.
    positions: Vec<u32>,
    texts: Vec<CodeSection>,
}

impl CodeSections {
    pub(crate) fn new(object: &Object) -> Self {
        let mut texts = Vec::with_capacity(1 + object.sections_with(Role::Code).count());
        texts.push(CodeSection::default());
        let mut positions = vec![0; object.sections.len()];
        for (id, section) in object.sections_with(Role::Code) {
            positions[id.index()] = texts.len() as u32;
            texts.push(CodeSection { marks: Marks::none_for(section.data.len() + 1), ..CodeSection::default() });
        }
        Self { positions, texts }
    }

    pub fn iter(&self) -> impl Iterator<Item = (SectionId, &CodeSection)> {
        let code = (0..).map(SectionId).zip(&self.positions).filter(|&(_, &position)| position > 0);
        code.map(|(id, &position)| (id, &self.texts[position as usize]))
    }
}

impl Index<SectionId> for CodeSections {
    type Output = CodeSection;

    fn index(&self, section: SectionId) -> &CodeSection {
        &self.texts[self.positions[section.index()] as usize]
    }
}

impl IndexMut<SectionId> for CodeSections {
    fn index_mut(&mut self, section: SectionId) -> &mut CodeSection {
        &mut self.texts[self.positions[section.index()] as usize]
    }
}
