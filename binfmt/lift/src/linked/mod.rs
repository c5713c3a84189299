//! The analysis of a linked file: which bytes are code, where control may arrive, and which fill is dead.
//!
//! No relocations say what refers to what, so every instruction is read. The regions that unwind tables and symbols vouch
//! for are walked first, in parallel. What they lead to outside is followed afterwards, and then the cases of
//! the [`switches`]. Marks err on one side only: a byte
//! that might be reached is marked, and a byte counts as code or as dead only on evidence.

mod candidates;
mod leftovers;
mod place_set;
mod switches;
mod walk;

use std::ops::Range;

use foldhash::HashSet;
use padfn_format::Reason;
use padfn_format::loaded::Loaded;
use padfn_format::model::{Object, Pinned, Role, SymbolKind};
use padfn_format::place::{Place, SectionId};
use rayon::prelude::*;

use crate::extent::{self, Extent, FUNCTION_ALIGN, Regions};
use crate::jump_table::EntryKind;
use crate::mark::Marks;
use crate::text::CodeSection;
use crate::{Analysis, Declared, mark};
use place_set::PlaceSet;
use walk::{Found, GuessedTable, Reference, Unfinished, Walker};

/// About how many bytes of code a thread takes at a time.
const BATCH: u32 = 64 << 10;

/// A word of data that holds an address of code.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pointer {
    target: u64,
    slot: u64,
}

struct Search<'o> {
    object: &'o Object<'o>,
    loaded: &'o Loaded<'o>,
    declared: &'o Declared,
    analysis: Analysis,
    /// By section: the bytes that a table or a symbol's size says are code.
    sized: Vec<Regions>,
    /// The places that a symbol names, or that code calls or takes the address of.
    callable: PlaceSet,
    /// The places that words of data name.
    pointed_at: PlaceSet,
    /// The pointers to anything but a declared function. Sorted.
    inner_pointers: Vec<Pointer>,
    /// The regions of each section that wait for their jump tables.
    unfinished: Vec<(SectionId, Vec<Unfinished>)>,
    /// Blocks within functions that decode, and that nothing was seen to reach when they were read.
    unreached: Vec<Place>,
    /// Addresses that are taken or stored, with nothing to say that they are code.
    mentioned: Vec<Place>,
    /// Functions that conditional jumps or jump tables lead to.
    branched_to: Vec<Place>,
    /// The guessed tables that have been read. Many functions may share one.
    tables: HashSet<GuessedTable>,
    /// Places between the regions from which on the bytes are no sound code.
    dead_ends: HashSet<Place>,
    /// How many more instructions may be decoded on trial. It keeps the work linear in the size of the code.
    trial_budget: usize,
}

pub fn run(object: &Object, loaded: &Loaded, declared: &Declared) -> Analysis {
    let analysis = Analysis::blank(object, declared);
    let trial_budget = (1 << 16) + 2 * analysis.texts.iter().map(|(_, text)| text.marks.len()).sum::<usize>();
    let sized = object.all_sections().map(|(id, _)| sized_regions(declared, id)).collect();
    let mut search = Search {
        object,
        loaded,
        declared,
        analysis,
        sized,
        callable: PlaceSet::new(object),
        pointed_at: PlaceSet::new(object),
        inner_pointers: Vec::new(),
        unfinished: Vec::new(),
        unreached: Vec::new(),
        mentioned: Vec::new(),
        branched_to: Vec::new(),
        tables: HashSet::default(),
        dead_ends: HashSet::default(),
        trial_budget,
    };
    search.mark_declared();
    let batches: Vec<_> = object.sections_with(Role::Code).flat_map(|(id, _)| search.walk_regions(id)).collect();
    search.follow_references(search.roots());
    batches.into_iter().rev().for_each(|batch| search.follow_references(batch));
    let cases = switches::in_regions(&mut search);
    search.walk_cases(&cases);
    candidates::try_all(&mut search);
    leftovers::end_functions(&mut search);
    let cases = switches::between_regions(&mut search);
    search.walk_cases(&cases);
    search.demote_cold_parts();
    leftovers::classify(&mut search);
    search.pin_claimed();
    search.analysis
}

fn sized_regions(declared: &Declared, id: SectionId) -> Regions {
    let functions = extent::within(&declared.functions, id).iter().filter(|extent| extent.sized);
    let frames =
        declared.frames_in(id, &(0..u32::MAX)).iter().filter(|frame| !frame.is_signal_frame && !frame.range.is_empty());
    Regions::union(functions.map(Extent::range), frames.map(|frame| frame.range.clone()))
}

impl Search<'_> {
    fn text(&self, section: SectionId) -> &CodeSection {
        self.analysis.text(section)
    }

    fn has(&self, place: Place, marks: Marks) -> bool {
        self.text(place.section).has(place.offset, marks)
    }

    fn mark(&mut self, place: Place, marks: Marks) {
        self.analysis.texts[place.section].mark(place.offset, marks);
    }

    fn pin(&mut self, section: SectionId, range: Range<u32>, reason: Reason) {
        self.analysis.pinned.push(Pinned { section, range, reason });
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
            self.mark(place, mark::NAMED);
            self.callable.insert(place);
            let symbol = &object.symbols[index as usize];
            if symbol.kind == SymbolKind::Data {
                self.pin(place.section, place.offset..place.plus(symbol.size).offset, Reason::ReadAsData);
            }
        }
        declared.frames.iter().for_each(|frame| self.mark(frame.start(), mark::NAMED));
        for &(slot, target) in &loaded.pointers {
            let Some(place) = object.locate_code(target) else { continue };
            self.mark(place, mark::NAMED);
            self.pointed_at.insert(place);
            if !self.has(place, mark::ENTRY) {
                self.inner_pointers.push(Pointer { target, slot });
            }
        }
        self.inner_pointers.sort_unstable();
        let named = loaded.targets.iter().chain(&loaded.anchored);
        let patched: Vec<_> = self.analysis.patch_space.starts().collect();
        for place in named.filter_map(|&address| object.locate_code(address)).chain(patched) {
            self.mark(place, mark::NAMED);
            self.callable.insert(place);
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

    /// The cold part of a function with no frame has the unwind entry of a function. Only jumps and jump tables lead to it.
    fn demote_cold_parts(&mut self) {
        let (object, mut parts) = (self.object, std::mem::take(&mut self.branched_to));
        let (mut slots, mut tabled) = (Vec::new(), HashSet::<Place>::default());
        for table in self.analysis.tables.values().filter(|table| matches!(table.entry, EntryKind::Absolute { .. })) {
            let start = object.address(table.start);
            slots.push(start..start + table.targets.len() as u64 * u64::from(table.entry.size()));
            // The entry for a case that cannot be reached is the function's end, where the next one may start.
            let ends: HashSet<_> = table
                .targets
                .iter()
                .filter_map(|&case| Some(case.section.at(self.region_holding(case)?.end)))
                .collect();
            tabled.extend(table.targets.iter().filter(|&&case| self.has(case, mark::ENTRY) && !ends.contains(&case)));
        }
        parts.retain(|&place| !self.pointed_at.contains(place));
        if !tabled.is_empty() {
            slots.sort_unstable_by_key(|slots| slots.start);
            let is_in_table = |slot: u64| {
                slots.get(slots.partition_point(|slots| slots.end <= slot)).is_some_and(|slots| slots.contains(&slot))
            };
            let others = self.loaded.pointers.iter().filter(|&&(slot, _)| !is_in_table(slot));
            others.filter_map(|&(_, target)| object.locate_code(target)).for_each(|place| _ = tabled.remove(&place));
        }
        for place in parts.into_iter().chain(tabled).filter(|&place| !self.callable.contains(place)) {
            self.analysis.texts[place.section].marks[place.offset as usize].remove(mark::ENTRY);
        }
        let texts = &self.analysis.texts;
        self.analysis.functions.retain(|extent| texts[extent.entry.section].has(extent.entry.offset, mark::ENTRY));
    }

    /// Hands the marks of each batch of sorted items to a walker of its own, in parallel.
    fn walk_batches<T: Sync, R: Send>(
        (object, id, marks): (&Object, SectionId, &mut [Marks]),
        items: &[T],
        region: impl Fn(&T) -> &Range<u32>,
        walk: impl Fn(&mut Walker, &[T]) -> R + Sync,
    ) -> Vec<(Found, R)> {
        let (mut rest, mut base, mut batches) = (marks, 0, Vec::new());
        for items in items.chunk_by(|one, next| region(one).start / BATCH == region(next).start / BATCH) {
            let end = region(&items[items.len() - 1]).end;
            let (marks, later) = rest.split_at_mut((end - base) as usize);
            batches.push((items, base, marks));
            (rest, base) = (later, end);
        }
        let walk = |(items, base, marks): (&[T], u32, &mut [Marks])| {
            let mut walker = Walker::new(object, id, base, marks);
            let result = walk(&mut walker, items);
            (walker.found, result)
        };
        batches.into_par_iter().map(walk).collect()
    }

    fn walk_regions(&mut self, id: SectionId) -> Vec<Found> {
        let declared = self.declared;
        let walk_region = |walker: &mut Walker, region: &Range<u32>| {
            let functions = declared.functions.within(id.at(region.start)..id.at(region.end));
            let entries = functions.iter().map(|extent| extent.entry.offset);
            let frames = declared.frames_in(id, region).iter().filter(|frame| !frame.is_signal_frame);
            let pads = frames.clone().flat_map(|frame| &frame.call_sites).map(|(_, pad)| pad.offset);
            walker.walk_region(region.clone(), entries.chain(frames.map(|frame| frame.range.start)).chain(pads))
        };
        let section = (self.object, id, self.analysis.texts[id].marks.as_mut_slice());
        let batches = Self::walk_batches(
            section,
            &self.sized[id.index()].0,
            |region| region,
            |walker, regions| regions.iter().filter_map(|region| walk_region(walker, region)).collect::<Vec<_>>(),
        );
        let (found, unfinished): (Vec<_>, Vec<_>) = batches.into_iter().unzip();
        self.unfinished.push((id, unfinished.into_iter().flatten().collect()));
        found
    }

    /// Walks from the cases and labels that jumps through registers lead to. They are sorted.
    fn walk_cases(&mut self, cases: &[Place]) {
        let mut batches = Vec::new();
        for (id, unfinished) in std::mem::take(&mut self.unfinished) {
            let section = (self.object, id, self.analysis.texts[id].marks.as_mut_slice());
            batches.extend(Self::walk_batches(
                section,
                &unfinished,
                |it| &it.region,
                |walker, regions| {
                    for unfinished in regions {
                        let rank = |offset: u32| cases.partition_point(|&case| case < id.at(offset));
                        let own = &cases[rank(unfinished.region.start)..rank(unfinished.region.end)];
                        walker.finish_region(unfinished, own.iter().map(|case| case.offset));
                    }
                },
            ));
        }
        batches.into_iter().for_each(|(found, ())| self.follow_references(found));
        cases.iter().for_each(|&case| self.mark(case, mark::NAMED));
        let references = cases.iter().map(|&case| (self.object.address(case), Reference::BranchedTo)).collect();
        self.follow_references(Found { references, ..Found::default() });
    }

    fn sort_dispatches(&mut self) {
        for (id, _) in self.object.sections_with(Role::Code) {
            let dispatches = &mut self.analysis.texts[id].dispatches;
            dispatches.sort_unstable();
            dispatches.dedup();
        }
    }

    /// Whether a function starts at a place, rather than a cold part. Until all calls are known, this may miss one.
    fn is_function(&self, place: Place) -> bool {
        self.has(place, mark::ENTRY)
            && (self.callable.contains(place) || self.pointed_at.contains(place))
            && !self.declared.starts_cold_part(self.object, place)
    }

    /// The code that the loader calls, and the functions with no size that no region holds.
    fn roots(&self) -> Found {
        let without_size =
            self.analysis.functions.iter().filter(|extent| !extent.sized && !self.has(extent.entry, mark::START));
        let roots =
            self.loaded.entries.iter().copied().chain(without_size.map(|extent| self.object.address(extent.entry)));
        Found { references: roots.map(|root| (root, Reference::Called)).collect(), ..Found::default() }
    }

    /// Takes in what a walk has found, and walks all that it leads to.
    fn follow_references(&mut self, mut found: Found) {
        while let Some((address, reference)) = found.references.pop() {
            let Some(place) = self.object.locate_code(address) else { continue };
            match reference {
                Reference::Called | Reference::Taken => self.callable.insert(place),
                Reference::BranchedTo if self.has(place, mark::ENTRY) => self.branched_to.push(place),
                _ => {}
            }
            match reference {
                Reference::Called if self.has(place, mark::ENTRY) && self.has(place, mark::START) => {}
                Reference::Called | Reference::JumpedTo | Reference::BranchedTo => {
                    self.enter(place, reference, &mut found)
                }
                Reference::Taken if self.has(place, mark::ENTRY) => {}
                Reference::Taken => {
                    self.mark(place, mark::NAMED);
                    self.mentioned.push(place);
                }
                Reference::Tabled => self.mark(place, mark::NAMED),
                Reference::Read(size) => {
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
        self.analysis.mentions.append(&mut found.mentions);
        self.analysis.pinned.append(&mut found.pinned);
        self.unreached.append(&mut found.blocks);
    }

    fn read_table(&mut self, table: GuessedTable) {
        let (object, code) = (self.object, &self.loaded.code);
        let is_known = object
            .locate(table.address)
            .and_then(|start| self.analysis.tables.get(&start))
            .is_some_and(|known| known.is_bounded);
        if !is_known && self.tables.insert(table) {
            let targets = table.targets(object.bytes_at(table.address)).take_while(|target| code.contains(target));
            targets.filter_map(|target| object.locate_code(target)).for_each(|place| self.mark(place, mark::NAMED));
        }
    }

    /// Control arrives at `place` from elsewhere.
    fn enter(&mut self, place: Place, reference: Reference, found: &mut Found) {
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
        let is_function = if reference == Reference::Called {
            !is_stub()
        } else {
            reference == Reference::JumpedTo && is_new && region.is_none() && self.stands_apart(place)
        };
        if is_function && self.has(place, mark::START) && !self.has(place, mark::ENTRY) {
            self.mark(place, mark::ENTRY);
            self.analysis.functions.push(Extent::without_size(place, false));
        }
    }

    /// Whether a place is aligned as a function is, with nothing that runs into it.
    fn stands_apart(&self, place: Place) -> bool {
        let is_stub = self.object.section(place.section).holds_stubs();
        let follows_code = place.offset > 0 && self.has(place.section.at(place.offset - 1), mark::START | mark::BODY);
        self.object.address(place).is_multiple_of(FUNCTION_ALIGN)
            && !is_stub
            && (!follows_code || self.has(place, mark::AFTER_STOP))
    }
}
