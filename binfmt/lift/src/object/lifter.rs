//! The state of the analysis of a relocatable object while it is under way.

use std::ops::Range;

use foldhash::HashSet;
use padfn_format::Reason;
use padfn_format::model::{Object, Pinned, RelocKind, Role};
use padfn_format::place::{Place, SectionId};

use super::pointers;
use crate::extent::{self, Regions};
use crate::mark::Marks;
use crate::text::CodeSection;
use crate::{Analysis, Declared, mark};

/// An analysis under way.
pub(crate) struct Lifter<'o> {
    pub object: &'o Object<'o>,
    pub declared: &'o Declared,
    pub found: Analysis,
    /// By section: the bytes within functions of stated size.
    pub sized: Vec<Regions>,
    /// By section: whether it is code, or holds pointers to code.
    pub leads_to_code: Vec<bool>,
    /// How many more instructions may be decoded on trial. It keeps the work linear in the size of the code.
    pub trial_budget: usize,
    /// The jumps that lead nowhere in their functions but through their tables in [`Analysis::jumps`], if they have any.
    pub exact_jumps: HashSet<Place>,
}

impl<'o> Lifter<'o> {
    pub fn new(object: &'o Object, declared: &'o Declared) -> Self {
        let found = Analysis::blank(object, declared);
        let mut lifter = Self {
            object,
            declared,
            found,
            sized: Vec::new(),
            leads_to_code: Vec::new(),
            trial_budget: 1 << 16,
            exact_jumps: HashSet::default(),
        };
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
                lifter.found.pinned.extend(touched.map(|section| Pinned::whole(section, Reason::UnknownRelocation)));
            }
        }
        for &(place, _) in &declared.labels {
            lifter.mark(place, mark::NAMED);
        }
        lifter
    }

    /// The instructions that take the address of code or of a table, by section.
    pub fn take_mentions(&mut self) -> Vec<Place> {
        let of_section =
            |id: SectionId| std::mem::take(&mut self.found.texts[id].mentions).into_iter().map(move |at| id.at(at));
        self.object.sections_with(Role::Code).map(|(id, _)| id).flat_map(of_section).collect()
    }

    pub fn code_sections(&self) -> impl Iterator<Item = SectionId> + use<'o> {
        self.object.sections_with(Role::Code).map(|(id, _)| id)
    }

    pub fn text(&self, section: SectionId) -> &CodeSection {
        self.found.text(section)
    }

    pub fn text_mut(&mut self, section: SectionId) -> &mut CodeSection {
        &mut self.found.texts[section]
    }

    pub fn has(&self, place: Place, marks: Marks) -> bool {
        self.text(place.section).has(place.offset, marks)
    }

    pub fn mark(&mut self, place: Place, marks: Marks) {
        self.text_mut(place.section).mark(place.offset, marks);
    }

    pub fn set_bias(&mut self, section: SectionId, reloc: usize, bias: i64) {
        let biases = &mut self.found.biases[section.index()];
        biases.resize(self.object.section(section).relocs.len(), 0);
        biases[reloc] = bias;
    }

    pub fn pin(&mut self, section: SectionId, range: Range<u32>, reason: Reason) {
        self.found.pinned.push(Pinned { section, range, reason });
    }

    pub fn pin_region(&mut self, place: Place, reason: Reason) {
        self.pin(place.section, self.text(place.section).region_around(place.offset), reason);
    }

    pub fn tie(&mut self, section: SectionId, one: i64, other: i64, reason: Reason) {
        if one != other {
            self.found.pinned.push(Pinned::between(section, one, other, reason));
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
