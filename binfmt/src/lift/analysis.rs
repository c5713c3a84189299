//! The whole-object analysis that must precede any edit: which bytes are code, what refers to what, and what is rigid.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;

use super::extent::{self, Extent, Regions};
use super::mark;
use super::patch_space::PatchSpace;
use super::text::{Looks, Opaque, Text, Texts};
use super::{Declared, addresses, gaps, pointers, sweep, tables, trace};
use crate::model::{Object, Place, RelocKind, Rigid, Role, SectionId};
use crate::{Reason, obstacle};

#[derive(Default)]
pub(crate) struct Analysis {
    pub texts: Texts,
    /// By section and relocation: the distance from the field to the point that it is relative to. Empty means zeros.
    biases: Vec<Vec<i64>>,
    pub rigid: Vec<Rigid>,
    pub functions: Vec<Extent>,
    /// The jumps whose tables are known, each with the start of one. Many jumps may share a table, as in an interpreter.
    pub jumps: BTreeSet<(Place, Place)>,
    /// The targets of each of those tables.
    pub tables: HashMap<Place, Vec<Place>>,
    /// The instructions within functions that pointers name, and no known table holds. Sorted.
    pub labels: Vec<Place>,
    pub(super) patch_space: PatchSpace,
    /// Whether the object's functions call for more stack.
    pub(super) splits_stack: bool,
}

impl Analysis {
    pub fn bias(&self, section: SectionId, reloc: usize) -> i64 {
        self.biases[section.index()].get(reloc).copied().unwrap_or(0)
    }

    pub fn text(&self, section: SectionId) -> &Text {
        &self.texts[section]
    }

    /// The starts of the tables that the jumps in a range go through.
    pub fn tables_of(&self, jumps: Range<Place>) -> impl Iterator<Item = Place> {
        let first = SectionId(0).at(0);
        self.jumps.range((jumps.start, first)..(jumps.end, first)).map(|&(_, table)| table)
    }

    /// How many bytes of the code sections are known to be instructions or fill, and how many there are.
    pub fn coverage(&self) -> (u64, u64) {
        let texts = || self.texts.iter().map(|(_, text)| text);
        let is_case =
            |text: &Text, piece: &Opaque| text.has(piece.range.start, mark::TENTATIVE) && piece.looks == Looks::Code;
        let unknown = texts().flat_map(|text| text.opaque.iter().filter(move |piece| !is_case(text, piece)));
        let total = texts().map(|text| u64::from(text.len())).sum();
        (total - unknown.map(|piece| piece.range.len() as u64).sum::<u64>(), total)
    }

    /// What an analysis starts from.
    pub(super) fn blank(object: &Object, declared: &Declared) -> Self {
        Self {
            texts: Texts::new(object),
            biases: vec![Vec::new(); object.sections.len()],
            functions: declared.functions.to_vec(),
            rigid: object
                .rigid
                .iter()
                .cloned()
                .chain(obstacle::copied_code(object))
                .chain(obstacle::indexed_code(object))
                .collect(),
            patch_space: PatchSpace::find(object),
            ..Self::default()
        }
    }

    pub(super) fn run(object: &Object, declared: &Declared) -> Self {
        let mut lifter = Lifter::new(object, declared);
        sweep::from_declared(&mut lifter);
        sweep::from_labels(&mut lifter);
        pointers::follow_absolute(&mut lifter);
        sweep::tentatively(&mut lifter);
        let uses = trace::all(&mut lifter);
        tables::resolve(&mut lifter, &uses);
        addresses::follow(&mut lifter, &uses);
        gaps::classify(&mut lifter);
        tables::resolve_in_code(&mut lifter, &uses);
        addresses::constrain(&mut lifter, &uses);
        pointers::constrain(&mut lifter);
        lifter.found
    }
}

/// An analysis under way.
pub(super) struct Lifter<'o> {
    pub object: &'o Object<'o>,
    pub declared: &'o Declared,
    pub found: Analysis,
    /// By section: the bytes within functions of stated size.
    pub sized: Vec<Regions>,
    /// By section: whether it is code, or holds pointers to code.
    pub leads_to_code: Vec<bool>,
    /// How many more instructions may be decoded on trial. It keeps the work linear in the size of the code.
    pub trial_budget: usize,
}

impl<'o> Lifter<'o> {
    fn new(object: &'o Object, declared: &'o Declared) -> Self {
        let found = Analysis::blank(object, declared);
        let mut lifter =
            Self { object, declared, found, sized: Vec::new(), leads_to_code: Vec::new(), trial_budget: 1 << 16 };
        for (id, section) in object.all_sections() {
            let is_code = section.role == Role::Code;
            lifter.trial_budget += 4 * lifter.text(id).marks.len();
            lifter
                .sized
                .push(Regions::new(extent::within(&declared.functions, id).iter().filter(|extent| extent.sized)));
            let into_code =
                || section.relocs.iter().any(|reloc| object.aim(reloc, 0).is_some_and(|(to, _)| object.is_code(to)));
            lifter.leads_to_code.push(is_code || pointers::may_hold_pointers(section) && into_code());
            for reloc in section.relocs.iter().filter(|reloc| reloc.kind == RelocKind::Unknown) {
                let touched = [Some(id), object.symbol_of(reloc).section].into_iter().flatten();
                lifter.found.rigid.extend(touched.map(|section| Rigid::whole(section, Reason::UnknownRelocation)));
            }
        }
        for &(place, _) in &declared.labels {
            lifter.mark(place, mark::NAMED);
        }
        lifter
    }

    pub fn code_sections(&self) -> impl Iterator<Item = SectionId> + use<'o> {
        self.object.sections_with(Role::Code).map(|(id, _)| id)
    }

    pub fn text(&self, section: SectionId) -> &Text {
        self.found.text(section)
    }

    pub fn text_mut(&mut self, section: SectionId) -> &mut Text {
        &mut self.found.texts[section]
    }

    pub fn has(&self, place: Place, marks: u8) -> bool {
        self.text(place.section).has(place.offset, marks)
    }

    pub fn mark(&mut self, place: Place, marks: u8) {
        self.text_mut(place.section).mark(place.offset, marks);
    }

    pub fn set_bias(&mut self, section: SectionId, reloc: usize, bias: i64) {
        let biases = &mut self.found.biases[section.index()];
        biases.resize(self.object.section(section).relocs.len(), 0);
        biases[reloc] = bias;
    }

    pub fn pin(&mut self, section: SectionId, range: Range<u32>, reason: Reason) {
        self.found.rigid.push(Rigid { section, range, reason });
    }

    pub fn pin_region(&mut self, place: Place, reason: Reason) {
        self.pin(place.section, self.text(place.section).region_around(place.offset), reason);
    }

    pub fn tie(&mut self, section: SectionId, one: i64, other: i64, reason: Reason) {
        if one != other {
            self.found.rigid.push(Rigid::between(section, one, other, reason));
        }
    }

    /// Whether the function around `place` has a jump that might lead anywhere in it.
    pub fn may_dispatch(&self, place: Place) -> bool {
        let text = self.text(place.section);
        !text.dispatches_in(&text.region_around(place.offset)).is_empty()
    }

    /// Brings the regions and the sorted lists up to date with what has been found.
    pub fn settle(&mut self) {
        extent::settle(self.object, &mut self.found.functions);
        for id in self.code_sections() {
            let text = &mut self.found.texts[id];
            text.regions = Regions::new(extent::within(&self.found.functions, id).iter());
            text.dispatches.sort_unstable();
            text.dispatches.dedup();
        }
    }
}
