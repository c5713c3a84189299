//! Finds the tables and the labels of one function.
//!
//! A table adds edges, and a new edge may bring another base or another bound to a jump. So each jump is looked at again
//! when an edge arrives among the instructions that its answer rests on, until nothing changes. Edges are only ever added,
//! so that ends, and the last answer for each jump has seen them all.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use iced_x86::InstructionInfoFactory;
use padfn_format::bytes::{read_int, read_uint};
use padfn_format::place::Place;

use super::bound;
use super::listing::Listing;
use super::slice::{Layout, Lookup, Slicer, Targets};
use crate::trial::{self, Depth};
use crate::{linked::Pointer, mark};

/// The instructions that may be looked at in one function: so many, and so many more for each of its bytes.
const SPARE_STEPS: u64 = 1 << 12;
const STEPS_PER_BYTE: u64 = 64;
/// A label that leads through so many sound instructions is one of code.
const LABEL_TRIAL: usize = 256;
/// A bound of this or more may say only that the index is a byte, and little of the table's size.
const BYTE_VALUES: u64 = 256;
/// The most bytes of null pointers in a row that a table of labels is expected to have.
const HOLE_LIMIT: u64 = 32 << 10;

pub(super) struct Table {
    pub layout: Layout,
    pub targets: Vec<u64>,
    pub is_bounded: bool,
    /// The instructions that read it.
    loads: Vec<u64>,
    /// The index has been taken to have this many values.
    tried: u64,
}

impl Table {
    fn slots(&self) -> Range<u64> {
        self.layout.start..self.layout.start + self.targets.len() as u64 * u64::from(self.layout.size)
    }
}

/// What is known of one jump.
pub(super) struct Jump {
    pub address: u64,
    pub tables: Vec<TableUse>,
    pub has_pointer: bool,
    pub is_computed: bool,
    /// What the answer rests on.
    span: RangeInclusive<u64>,
}

pub(super) struct TableUse {
    pub start: u64,
    /// How many values the index can have.
    bound: Option<u64>,
}

pub(super) struct Solution {
    pub jumps: Vec<Jump>,
    /// By their starts.
    pub tables: BTreeMap<u64, Table>,
    /// The instructions that tables name.
    pub cases: Vec<u64>,
    pub labels: Vec<u64>,
    /// How many bytes of code were read for it.
    pub size: u64,
}

struct Solver<'s> {
    listing: Listing<'s>,
    tables: BTreeMap<u64, Table>,
    steps: u64,
    /// The instructions that have gained an edge in this round.
    joined: Vec<u64>,
}

/// `has_size` says that the listing holds this function's code and no other's, so that its labels can be told.
pub(super) fn solve(listing: Listing, has_size: bool, factory: &mut InstructionInfoFactory) -> Solution {
    let steps = SPARE_STEPS + STEPS_PER_BYTE * listing.size();
    let mut solver = Solver { listing, tables: BTreeMap::new(), steps, joined: Vec::new() };
    let mut jumps: Vec<Jump> = Vec::new();
    let (mut pointers, mut taken) = (Vec::new(), Vec::new());
    if has_size {
        (pointers, taken) = (solver.pointers(), solver.taken());
        pointers
            .iter()
            .map(|pointer| pointer.target)
            .chain(taken.iter().copied())
            .for_each(|label| solver.listing.add_label(label));
    }
    while !solver.joined.is_empty() || jumps.len() < solver.listing.dispatches.len() {
        let mut joined = std::mem::take(&mut solver.joined);
        joined.sort_unstable();
        solver.steps = solver.steps.saturating_sub(jumps.len() as u64);
        for jump in &mut jumps {
            let next = joined.get(joined.partition_point(|address| address < jump.span.start()));
            if solver.steps == 0 || next.is_some_and(|address| jump.span.contains(address)) {
                *jump = solver.examine(jump.address, factory);
            }
        }
        while let Some(&address) = solver.listing.dispatches.get(jumps.len()) {
            jumps.push(solver.examine(address, factory));
        }
    }
    // Tables may have led to more cold parts.
    if has_size && !solver.tables.is_empty() {
        (pointers, taken) = (solver.pointers(), solver.taken());
    }
    solver.finish(jumps, &pointers, &taken)
}

impl Solver<'_> {
    fn is_inner(&self, address: u64) -> bool {
        let search = self.listing.search;
        self.listing.is_instruction(address)
            && search.object.locate_code(address).is_some_and(|place| !search.is_function(place))
    }

    /// The words of data that name an instruction within the function.
    fn pointers(&self) -> Vec<Pointer> {
        let all = &self.listing.search.inner_pointers;
        let rank = |address: u64| all.partition_point(|pointer| pointer.target < address);
        let within = self.listing.ranges().flat_map(|range| &all[rank(range.start)..rank(range.end)]);
        within.copied().filter(|pointer| self.is_inner(pointer.target)).collect()
    }

    /// The instructions within the function whose addresses it takes.
    fn taken(&self) -> Vec<u64> {
        let mut taken: Vec<_> = self.listing.taken.iter().copied().filter(|&address| self.is_inner(address)).collect();
        taken.sort_unstable();
        taken.dedup();
        taken
    }

    fn examine(&mut self, address: u64, factory: &mut InstructionInfoFactory) -> Jump {
        let (listing, steps) = (&mut self.listing, &mut self.steps);
        let mut slicer = Slicer { listing, factory, steps, span: address..=address, found: Targets::default() };
        slicer.follow_jump(address);
        let lookups = std::mem::take(&mut slicer.found.lookups);
        let bounds: Vec<_> = lookups.iter().map(|lookup| bound::count(&mut slicer, lookup.index)).collect();
        let Slicer { span, found: Targets { has_pointer, is_computed, .. }, .. } = slicer;
        let mut jump = Jump { address, tables: Vec::new(), has_pointer, is_computed, span };
        for (lookup, bound) in lookups.iter().zip(bounds) {
            let start = lookup.layout.start;
            if self.steps == 0 || !self.read(lookup, bound) {
                // An array of pointers to functions is no jump table.
                jump.has_pointer |= lookup.layout.base.is_none();
                jump.is_computed |= lookup.layout.base.is_some();
                continue;
            }
            jump.tables.push(TableUse { start, bound });
            if self.listing.add_table_user(start, address) {
                self.note_edges_through(start);
            }
        }
        if jump.has_pointer && self.listing.pointer_jumps.insert(address) {
            self.steps = self.steps.saturating_sub(self.listing.labels.len() as u64 / STEPS_PER_BYTE);
            self.joined.extend(self.listing.labels.iter().filter(|_| self.steps > 0));
        }
        jump.is_computed |= self.steps == 0;
        jump
    }

    fn note_edges_through(&mut self, start: u64) {
        let targets = &self.tables[&start].targets;
        self.steps = self.steps.saturating_sub(targets.len() as u64 / STEPS_PER_BYTE);
        self.joined.extend(targets);
    }

    /// Reads a table as far as the bound, or for as long as its entries land well. False if it is none.
    fn read(&mut self, lookup: &Lookup, bound: Option<u64>) -> bool {
        let (layout, tried, object) = (lookup.layout, bound.unwrap_or(u64::MAX), self.listing.search.object);
        let mut loads = vec![lookup.load];
        if let Some(known) = self.tables.get_mut(&layout.start) {
            known.loads.push(lookup.load);
            if known.layout != layout || tried <= known.tried {
                return known.layout == layout;
            }
            loads.clone_from(&known.loads);
        }
        if object.locate(layout.start).is_none_or(|start| object.is_writable(start.section)) {
            return false;
        }
        let next = self.listing.operands.iter().filter(|&&operand| operand > layout.start).min();
        let most = next.map_or(u64::MAX, |next| (next - layout.start) / u64::from(layout.size)).min(tried);
        let entries = object.bytes_at(layout.start).chunks_exact(layout.size.into());
        let (mut targets, mut has_own_case) = (Vec::new(), false);
        for entry in entries.take(most.try_into().unwrap_or(usize::MAX)) {
            let number = if layout.is_signed { read_int(entry) as u64 } else { read_uint(entry) };
            let target = self.listing.wrap(layout.base.unwrap_or(0).wrapping_add(number));
            has_own_case = has_own_case || self.is_inner(target);
            // A cold part with no frame passes for a function once a table holds its address.
            let may_be_in_part = layout.base.is_none() && has_own_case && most == tried && tried < BYTE_VALUES;
            if !self.lands(target, may_be_in_part || self.listing.starts_in_part) {
                break;
            }
            targets.push(target);
        }
        self.steps = self.steps.saturating_sub((targets.len() + self.listing.operands.len() / 16) as u64);
        if !targets.iter().any(|&target| self.is_inner(target)) {
            return false;
        }
        targets.iter().for_each(|&target| self.listing.add_case(target, layout.start));
        self.tables.insert(layout.start, Table { layout, targets, is_bounded: true, loads, tried });
        self.note_edges_through(layout.start);
        true
    }

    /// Whether an entry of a table could name an address. An entry that is read past a table's end is some other table's,
    /// and lands a little way off that one's cases. So another function's instructions count only for a trusted entry.
    fn lands(&mut self, target: u64, is_trusted: bool) -> bool {
        if self.listing.is_instruction(target) || self.listing.ranges().any(|range| range.end == target) {
            return true;
        }
        let search = self.listing.search;
        let Some(place) = search.object.locate_code(target) else { return false };
        // A case that cannot be reached may be put in a cold part with no bytes, which lies where other code starts or ends.
        if search.is_function(place)
            || search.sized[place.section.index()].ends_at(place.offset) && !search.has(place, mark::START)
        {
            return true;
        }
        let region = search.region_holding(place);
        // A mask may allow more entries than a table has, so even a trusted one does not lead into a function that is called.
        let may_be_part = |start: Place| {
            !search.is_function(start)
                || is_trusted && (self.listing.starts_in_part || !search.callable.contains(start))
        };
        if region.is_some_and(|region| may_be_part(place.section.at(region.start))) {
            self.listing.admit(target);
        }
        self.listing.is_instruction(target)
    }

    fn finish(mut self, mut jumps: Vec<Jump>, pointers: &[Pointer], taken: &[u64]) -> Solution {
        let mut used = BTreeMap::new();
        for &TableUse { start, bound } in jumps.iter().flat_map(|jump| &jump.tables) {
            used.extend(self.tables.remove_entry(&start));
            if let Some(table) = used.get_mut(&start) {
                table.is_bounded &= bound.is_some_and(|bound| bound <= table.targets.len() as u64);
            }
        }
        let is_in_table =
            |slot: u64| used.range(..=slot).next_back().is_some_and(|(_, table)| table.slots().contains(&slot));
        let mut strays: Vec<_> = pointers.iter().filter(|pointer| !is_in_table(pointer.slot)).collect();
        strays.sort_unstable_by_key(|stray| stray.slot);
        let named = strays.iter().map(|stray| stray.target).chain(taken.iter().copied());
        let mut labels: Vec<_> = named.filter(|address| !used.contains_key(address)).collect();
        // A table of addresses with no bound may be a computed `goto`'s, and go on behind null pointers.
        let may_go_on = |table: &Table| {
            let next = strays.get(strays.partition_point(|stray| stray.slot < table.slots().end));
            table.layout.base.is_none()
                && !table.is_bounded
                && next.is_some_and(|stray| stray.slot - table.slots().end < HOLE_LIMIT)
        };
        let mut open = Vec::new();
        for jump in &mut jumps {
            jump.has_pointer |= jump.tables.iter().any(|it| may_go_on(&used[&it.start]));
            if jump.has_pointer || jump.is_computed {
                open.extend(jump.tables.drain(..).map(|it| it.start));
            }
        }
        // Other code that names a table of addresses may pass its entries on.
        self.listing.operands.sort_unstable();
        for (&start, table) in used.iter_mut().filter(|(_, table)| table.layout.base.is_none()) {
            table.loads.sort_unstable();
            table.loads.dedup();
            let rank = |address: u64| self.listing.operands.partition_point(|&operand| operand < address);
            open.extend((rank(start + 1) - rank(start) > table.loads.len()).then_some(start));
        }
        open.sort_unstable();
        open.dedup();
        labels.extend(open.iter().flat_map(|start| &used[start].targets).filter(|&&target| self.is_inner(target)));
        labels.sort_unstable();
        labels.dedup();
        let has_goto = jumps.iter().any(|jump| jump.has_pointer || jump.is_computed);
        labels.retain(|&label| has_goto && self.reads_as_code(label));
        // No one needs a computed `goto` for one label. It may be the base of sums that are stored and loaded later.
        if labels.len() == 1 && taken == labels {
            jumps.iter_mut().for_each(|jump| jump.is_computed |= jump.has_pointer);
        }
        let targets = used.values().flat_map(|table| &table.targets).copied();
        let cases = targets.filter(|&target| self.is_inner(target)).collect();
        Solution { jumps, tables: used, cases, labels, size: self.listing.size() }
    }

    /// Whether a label is one of code. Hand-written functions also take the addresses of constants among their instructions.
    fn reads_as_code(&self, label: u64) -> bool {
        let (search, mut budget) = (self.listing.search, LABEL_TRIAL);
        search.object.locate_code(label).is_some_and(|place| {
            trial::read(search.object, &search.analysis.texts, place, Depth::FirstCall, &mut budget).is_some()
                || budget == 0
        })
    }
}
