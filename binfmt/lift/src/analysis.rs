//! The whole-object analysis that must precede any edit: which bytes are code, what refers to what, and what is pinned.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use padfn_format::model::{Object, Pinned};
use padfn_format::obstacle;
use padfn_format::place::{Place, SectionId};

use crate::extent::Extent;
use crate::jump_table::{IndirectJump, JumpTable};
use crate::patch_space::PatchSpace;
use crate::pinning::Named;
use crate::text::{CodeSection, CodeSections, Content, Opaque};
use crate::{Declared, mark};

/// What either front end has found. It errs on one side: a byte is marked as an instruction only if control is seen to reach
/// it, and as a target or as named whenever it may be one.
#[derive(Default)]
pub struct Analysis {
    pub texts: CodeSections,
    /// By section and relocation: the distance from the field to the point that it is relative to. Empty means zeros.
    pub(crate) biases: Vec<Vec<i64>>,
    pub pinned: Vec<Pinned>,
    pub functions: Vec<Extent>,
    /// The jumps whose tables are known, each with the start of one. Many jumps may share a table, as in an interpreter.
    pub jumps: BTreeSet<(Place, Place)>,
    /// Those tables, by their starts.
    pub tables: HashMap<Place, JumpTable>,
    /// The dispatches that are not [`IndirectJump::Computed`].
    pub(crate) understood_jumps: HashSet<Place>,
    /// Where a jump with no table may lead within its function: the instructions that pointers or taken addresses name, and
    /// behind a computed jump the blocks that nothing else reaches. Sorted.
    pub labels: Vec<Place>,
    /// By the start of a function or of a cold part with such a jump: the labels in the function's other parts, where known.
    pub(crate) far_labels: HashMap<Place, Vec<Place>>,
    /// The instructions that may take an address of code, until [`super::pinning`] has followed them.
    pub(crate) mentions: Vec<Place>,
    pub named: Named,
    pub(crate) patch_space: PatchSpace,
    /// Whether the object's functions call for more stack.
    pub(crate) splits_stack: bool,
}

impl Analysis {
    pub fn bias(&self, section: SectionId, reloc: usize) -> i64 {
        self.biases.get(section.index()).and_then(|biases| biases.get(reloc)).copied().unwrap_or(0)
    }

    pub fn text(&self, section: SectionId) -> &CodeSection {
        &self.texts[section]
    }

    /// The starts of the tables that the jumps in a range go through.
    pub fn tables_of(&self, jumps: Range<Place>) -> impl Iterator<Item = Place> {
        let first = SectionId(0).at(0);
        self.jumps.range((jumps.start, first)..(jumps.end, first)).map(|&(_, table)| table)
    }

    /// Where the indirect jump at `place` goes.
    pub fn indirect_jump(&self, place: Place) -> IndirectJump<'_> {
        let is_dispatch = self.text(place.section).dispatches.binary_search(&place.offset).is_ok();
        if is_dispatch && !self.understood_jumps.contains(&place) {
            return IndirectJump::Computed;
        }
        let tables: Vec<_> = self.tables_of(place..place.plus(1)).map(|start| &self.tables[&start]).collect();
        if tables.is_empty() { IndirectJump::Pointer } else { IndirectJump::Tables(tables) }
    }

    /// Where a jump with no table may lead from the function or the cold part that covers some places.
    pub fn labels_of(&self, region: Range<Place>) -> impl Iterator<Item = Place> {
        let rank = |place: Place| self.labels.partition_point(|&label| label < place);
        let far = self.far_labels.get(&region.start).into_iter().flatten();
        self.labels[rank(region.start)..rank(region.end)].iter().chain(far).copied()
    }

    /// The targets of a table that are proved instructions within functions.
    pub(crate) fn cases<'a>(&'a self, table: &'a JumpTable) -> impl Iterator<Item = Place> {
        table.targets.iter().copied().filter(|target| {
            let text = self.text(target.section);
            text.has(target.offset, mark::START) && !text.has(target.offset, mark::ENTRY)
        })
    }

    /// How many bytes of the code sections are known to be instructions or fill, and how many there are.
    pub fn coverage(&self) -> (u64, u64) {
        let texts = || self.texts.iter().map(|(_, text)| text);
        let is_case = |text: &CodeSection, piece: &Opaque| {
            text.has(piece.range.start, mark::TENTATIVE) && piece.content == Content::Code
        };
        let unknown = texts().flat_map(|text| text.opaque.iter().filter(move |piece| !is_case(text, piece)));
        let total = texts().map(|text| u64::from(text.len())).sum();
        (total - unknown.map(|piece| piece.range.len() as u64).sum::<u64>(), total)
    }

    /// What an analysis starts from.
    pub(crate) fn blank(object: &Object, declared: &Declared) -> Self {
        Self {
            texts: CodeSections::new(object),
            biases: vec![Vec::new(); object.sections.len()],
            functions: declared.functions.to_vec(),
            pinned: object
                .pinned
                .iter()
                .cloned()
                .chain(obstacle::copied_code(object))
                .chain(obstacle::indexed_code(object))
                .collect(),
            patch_space: PatchSpace::find(object),
            ..Self::default()
        }
    }
}
