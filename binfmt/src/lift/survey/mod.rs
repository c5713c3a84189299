//! The analysis of a linked file: which bytes are code, where control may arrive, and which fill is dead.
//!
//! No relocations say what refers to what, so every instruction is read. The regions that unwind tables and symbols vouch
//! for are walked first, in parallel. What they lead to outside is followed afterwards. Marks err on one side only: a byte
//! that might be reached is marked, and a byte counts as code or as dead only on evidence.

mod candidates;
mod leftovers;
mod walk;

use std::ops::Range;

use foldhash::HashSet;
use rayon::prelude::*;

use super::extent::{self, Extent, FUNCTION_ALIGN, Regions};
use super::mark;
use super::text::Text;
use super::{Analysis, Declared};
use crate::Reason;
use crate::loaded::{ANNEX, Loaded};
use crate::model::{Object, Place, Rigid, Role, SectionId, SymbolKind};
use walk::{Found, How, Table, Walker};

/// About how many bytes of code a thread takes at a time.
const BATCH: u32 = 64 << 10;

struct Survey<'o> {
    object: &'o Object<'o>,
    loaded: &'o Loaded<'o>,
    declared: &'o Declared,
    analysis: Analysis,
    /// By section: the bytes that a table or a symbol's size says are code.
    sized: Vec<Regions>,
    /// Addresses that are taken or stored, with nothing to say that they are code.
    mentioned: Vec<Place>,
    /// Functions that conditional jumps lead to.
    branched_to: Vec<Place>,
    /// Those that have been read. Many functions may share one.
    tables: HashSet<Table>,
    /// Places between the regions from which on the bytes are no sound code.
    dead_ends: HashSet<Place>,
    /// How many more instructions may be decoded on trial. It keeps the work linear in the size of the code.
    trial_budget: usize,
}

pub(super) fn run(object: &Object, loaded: &Loaded, declared: &Declared) -> Analysis {
    let analysis = Analysis::blank(object, declared);
    let trial_budget = (1 << 16) + 2 * analysis.texts.iter().map(|(_, text)| text.marks.len()).sum::<usize>();
    let sized = object.all_sections().map(|(id, _)| sized_regions(declared, id)).collect();
    let mut survey = Survey {
        object,
        loaded,
        declared,
        analysis,
        sized,
        mentioned: Vec::new(),
        branched_to: Vec::new(),
        tables: HashSet::default(),
        dead_ends: HashSet::default(),
        trial_budget,
    };
    survey.mark_declared();
    let batches: Vec<_> = object.sections_with(Role::Code).flat_map(|(id, _)| survey.walk_regions(id)).collect();
    survey.follow_references(survey.roots());
    batches.into_iter().rev().for_each(|batch| survey.follow_references(batch));
    candidates::try_all(&mut survey);
    survey.demote_cold_parts();
    leftovers::classify(&mut survey);
    survey.pin_claimed();
    survey.analysis
}

fn sized_regions(declared: &Declared, id: SectionId) -> Regions {
    let functions = extent::within(&declared.functions, id).iter().filter(|extent| extent.sized);
    let frames =
        declared.frames_in(id, &(0..u32::MAX)).iter().filter(|frame| !frame.is_signal_frame && !frame.range.is_empty());
    Regions::union(functions.map(Extent::range), frames.map(|frame| frame.range.clone()))
}

impl Survey<'_> {
    fn text(&self, section: SectionId) -> &Text {
        self.analysis.text(section)
    }

    fn has(&self, place: Place, marks: u8) -> bool {
        self.text(place.section).has(place.offset, marks)
    }

    fn mark(&mut self, place: Place, marks: u8) {
        self.analysis.texts[place.section].mark(place.offset, marks);
    }

    fn pin(&mut self, section: SectionId, range: Range<u32>, reason: Reason) {
        self.analysis.rigid.push(Rigid { section, range, reason });
    }

    fn region_holding(&self, place: Place) -> Option<Range<u32>> {
        self.sized[place.section.index()].holding(place.offset).cloned()
    }

    fn mark_declared(&mut self) {
        let (object, declared, loaded) = (self.object, self.declared, self.loaded);
        for extent in &declared.functions {
            self.mark(extent.entry, mark::ENTRY | mark::TARGET);
        }
        for &(place, index) in &declared.labels {
            self.mark(place, mark::NAMED | mark::CALLABLE);
            let symbol = &object.symbols[index as usize];
            if symbol.kind == SymbolKind::Data {
                self.pin(place.section, place.offset..place.plus(symbol.size).offset, Reason::ReadAsData);
            }
        }
        declared.frames.iter().for_each(|frame| self.mark(frame.start(), mark::NAMED));
        let named = loaded.pointers.iter().map(|(_, target)| target).chain(&loaded.targets).chain(&loaded.anchored);
        let patched: Vec<_> = self.analysis.patch_space.starts().collect();
        for place in named.filter_map(|&address| object.locate_code(address)).chain(patched) {
            self.mark(place, mark::NAMED | mark::CALLABLE);
        }
    }

    /// Leaves alone each function that a table of unknown format points into.
    fn pin_claimed(&mut self) {
        for place in self.loaded.claimed.iter().filter_map(|&address| self.object.locate_code(address)) {
            let is_inner = self.has(place, mark::START | mark::TENTATIVE) && !self.has(place, mark::ENTRY);
            if let Some(region) = self.text(place.section).regions.holding(place.offset).filter(|_| is_inner) {
                self.pin(place.section, region.clone(), Reason::UnknownSection);
            }
        }
    }

    /// The cold part of a function with no frame has the unwind entry of a function. Only jumps lead to it.
    fn demote_cold_parts(&mut self) {
        for place in std::mem::take(&mut self.branched_to) {
            if !self.has(place, mark::CALLABLE) {
                self.analysis.texts[place.section].marks[place.offset as usize] &= !mark::ENTRY;
            }
        }
        let texts = &self.analysis.texts;
        self.analysis.functions.retain(|extent| texts[extent.entry.section].has(extent.entry.offset, mark::ENTRY));
    }

    fn walk_regions(&mut self, id: SectionId) -> Vec<Found> {
        let (object, declared, regions) = (self.object, self.declared, &self.sized[id.index()].0);
        let (mut rest, mut base) = (self.analysis.texts[id].marks.as_mut_slice(), 0);
        let mut batches = Vec::new();
        for regions in regions.chunk_by(|one, next| one.start / BATCH == next.start / BATCH) {
            let end = regions[regions.len() - 1].end;
            let (marks, later) = rest.split_at_mut((end - base) as usize);
            batches.push((regions, base, marks));
            (rest, base) = (later, end);
        }
        let walk = |(regions, base, marks): (&[Range<u32>], u32, &mut [u8])| {
            let mut walker = Walker::new(object, id, base, marks);
            for region in regions {
                let functions = declared.functions.within(id.at(region.start)..id.at(region.end));
                let entries = functions.iter().map(|extent| extent.entry.offset);
                let frames = declared.frames_in(id, region).iter().filter(|frame| !frame.is_signal_frame);
                let pads = frames.clone().flat_map(|frame| &frame.call_sites).map(|(_, pad)| pad.offset);
                walker.walk_region(region.clone(), entries.chain(frames.map(|frame| frame.range.start)).chain(pads));
            }
            walker.found
        };
        batches.into_par_iter().map(walk).collect()
    }

    /// The code that the loader calls, and the functions with no size that no region holds.
    fn roots(&self) -> Found {
        let without_size =
            self.analysis.functions.iter().filter(|extent| !extent.sized && !self.has(extent.entry, mark::START));
        let roots =
            self.loaded.entries.iter().copied().chain(without_size.map(|extent| self.object.address(extent.entry)));
        Found { references: roots.map(|root| (root, How::Called)).collect(), ..Found::default() }
    }

    /// Takes in what a walk has found, and walks all that it leads to.
    fn follow_references(&mut self, mut found: Found) {
        while let Some((address, how)) = found.references.pop() {
            let Some(place) = self.object.locate_code(address) else { continue };
            match how {
                How::Called | How::Taken => self.mark(place, mark::CALLABLE),
                How::BranchedTo if self.has(place, mark::ENTRY) => self.branched_to.push(place),
                _ => {}
            }
            match how {
                How::Called if self.has(place, mark::ENTRY) && self.has(place, mark::START) => {}
                How::Called | How::JumpedTo | How::BranchedTo => self.enter(place, how, &mut found),
                How::Taken if self.has(place, mark::ENTRY) => {}
                How::Taken => {
                    self.mark(place, mark::NAMED);
                    self.mentioned.push(place);
                }
                How::Tabled => self.mark(place, mark::NAMED),
                How::Read(size) => {
                    self.mark(place, mark::NAMED);
                    self.pin(place.section, place.offset..place.offset + u32::from(size), Reason::ReadAsData);
                }
            }
        }
        found.tables.into_iter().for_each(|table| self.read_table(table));
        for place in found.stops {
            self.mark(place, mark::AFTER_STOP);
        }
        for place in found.dispatches {
            self.analysis.texts[place.section].dispatches.push(place.offset);
        }
        self.analysis.rigid.append(&mut found.rigid);
        self.analysis.labels.append(&mut found.blocks);
    }

    fn read_table(&mut self, table: Table) {
        let (object, code) = (self.object, &self.loaded.code);
        if self.tables.insert(table) {
            let targets = table.targets(object.bytes_at(table.address)).take_while(|target| code.contains(target));
            targets.filter_map(|target| object.locate_code(target)).for_each(|place| self.mark(place, mark::NAMED));
        }
    }

    /// Control arrives at `place` from elsewhere.
    fn enter(&mut self, place: Place, how: How, found: &mut Found) {
        self.mark(place, mark::TARGET);
        let region = self.region_holding(place);
        let is_new = !self.has(place, mark::START);
        if is_new {
            let marks = &mut self.analysis.texts[place.section].marks;
            let mut walker = Walker::new(self.object, place.section, 0, marks);
            match &region {
                Some(region) => walker.walk_more(region.clone(), place.offset),
                None => walker.walk_between(&self.sized[place.section.index()], place.offset, &mut self.dead_ends),
            }
            found.absorb(walker.found);
        }
        // A call into the middle of a function is to a subroutine of its own, but those into a PLT are not worth a name.
        let is_stub = || self.object.section(place.section).name.starts_with(b".plt");
        let is_function = if how == How::Called {
            !is_stub()
        } else {
            how == How::JumpedTo && is_new && region.is_none() && self.stands_apart(place)
        };
        if is_function && self.has(place, mark::START) && !self.has(place, mark::ENTRY) {
            self.mark(place, mark::ENTRY);
            self.analysis.functions.push(Extent::without_size(place, false));
        }
    }

    /// Whether a place is aligned as a function is, with nothing that runs into it.
    fn stands_apart(&self, place: Place) -> bool {
        let is_stub = self.object.section(place.section).name == ANNEX;
        let follows_code = place.offset > 0 && self.has(place.section.at(place.offset - 1), mark::START | mark::BODY);
        self.object.address(place).is_multiple_of(FUNCTION_ALIGN)
            && !is_stub
            && (!follows_code || self.has(place, mark::AFTER_STOP))
    }
}
