//! The code caves of a linked file, and the record of what has been written where. A cave is dead fill, which can take code.
//!
//! Unwinding has to be right at every new instruction. No entry can be added to the tables without moving them, so a stub is
//! placed only after a function whose final CFI row also describes the stub, and that function's entry is made longer. At a
//! return that is the row of a function's entry, which most leaf functions end in.
//!
//! A cave fills from its start, so the code in it has no gaps. Every change is a [`Step`], so that a function whose edits do
//! not all fit leaves no trace.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashMap;
use padfn_format::image::Overlay;
use padfn_format::model::Role;
use padfn_format::place::Place;
use padfn_lift::decode::INT3;
use padfn_lift::{FUNCTION_ALIGN, Lifted, PinnedRanges};
use padfn_metadata::cfi_row::{self, CfiRow};
use padfn_symbolize::LineStarts;

use super::refusal::{Attempt, Refusal};
use crate::assembler::Code;
use crate::assembler::dead_filler;
use crate::extension::StubSection;

/// How many caves are tried on either side of a place. No short jump reaches further.
const NEIGHBOURS: usize = 64;

struct Cave {
    start: Place,
    /// The first free byte.
    free: u32,
    end: u32,
}

/// One thing that was done, kept so that it can be undone.
enum Step {
    /// Bytes of the input's instructions were overwritten.
    Overwrote(Place),
    /// The cave with this index, which was free from this offset, took code.
    Filled(usize, u32),
    AddedToSection(usize),
    Sled(Vec<u8>),
    Detoured,
}

/// New bytes in a code section.
struct Write {
    bytes: Vec<u8>,
    /// They go on from the instructions ahead of a cave, and so belong to that function.
    is_growth: bool,
}

/// A run of NOPs ahead of a return, in the entry's state.
struct Sled {
    return_address: u64,
    nops: u32,
}

/// What a cave that took code does to the function ahead of it.
pub(super) struct Growth {
    pub old_end: Place,
    /// Where the function's own code ends now.
    pub end: u32,
    /// Where its unwind entry has to end, so that it covers the stubs too.
    pub unwind_end: u32,
}

type States = Option<Vec<(u32, CfiRow)>>;

pub(super) struct Caves<'p> {
    lifted: &'p Lifted<'p>,
    caves: Vec<Cave>,
    /// The free size and the index of each cave that may be able to take a stub in the entry's state, once any stub needs one.
    by_size: Option<BTreeSet<(u32, u32)>>,
    /// No cave ahead of this one is left for a stub that no unwind entry may cover.
    next_uncovered: usize,
    pub stub_section: StubSection<'p>,
    writes: BTreeMap<Place, Write>,
    /// By the bytes of their return.
    sleds: HashMap<Vec<u8>, Vec<Sled>>,
    steps: Vec<Step>,
    states: RefCell<HashMap<usize, States>>,
}

/// The addresses at which a stub may start, and the unwind states that are true of it.
#[derive(Clone)]
pub(super) struct Request {
    pub reach: Option<Range<u64>>,
    pub states: [CfiRow; 2],
    /// Where the search starts.
    pub near: Place,
    pub may_add_section: bool,
}

impl Request {
    fn reaches(&self, address: u64) -> bool {
        self.reach.as_ref().is_none_or(|reach| reach.contains(&address))
    }

    pub fn anywhere(&self) -> Self {
        Self { reach: None, ..*self }
    }

    /// The same, for a stub that also has to start at one of `starts`.
    pub fn within(&self, starts: Range<u64>) -> Self {
        let own = self.reach.as_ref().unwrap_or(&starts);
        Self { reach: Some(own.start.max(starts.start)..own.end.min(starts.end)), ..*self }
    }
}

impl<'p> Caves<'p> {
    pub fn new(lifted: &'p Lifted, pinned: &PinnedRanges, lines: &LineStarts) -> Self {
        let caves = lifted.object.sections_with(Role::Code).flat_map(|(id, _)| {
            let fills = lifted.analysis().text(id).fills.iter().filter(move |fill| {
                pinned.overlapping(id, &fill.range).is_none() && !lines.has_row_in(id, &fill.range)
            });
            fills.map(move |fill| Cave { start: id.at(fill.range.start), free: fill.range.start, end: fill.range.end })
        });
        let mut all = Vec::with_capacity(lifted.analysis().texts.iter().map(|(_, text)| text.fills.len()).sum());
        caves.for_each(|cave| all.push(cave));
        Self {
            lifted,
            by_size: None,
            caves: all,
            next_uncovered: 0,
            stub_section: StubSection::new(lifted),
            writes: BTreeMap::new(),
            sleds: HashMap::default(),
            steps: Vec::new(),
            states: RefCell::default(),
        }
    }

    pub fn checkpoint(&self) -> usize {
        self.steps.len()
    }

    pub fn roll_back(&mut self, checkpoint: usize) {
        for step in self.steps.split_off(checkpoint).into_iter().rev() {
            match step {
                Step::Overwrote(place) => _ = self.writes.remove(&place),
                Step::Filled(index, free) => {
                    self.writes.remove(&self.caves[index].start.section.at(free));
                    self.set_free(index, free);
                }
                Step::AddedToSection(length) => self.stub_section.code.truncate(length),
                Step::Sled(ret) => _ = self.sleds.get_mut(&ret).and_then(Vec::pop),
                Step::Detoured => {}
            }
        }
    }

    pub fn count_detour(&mut self) {
        self.steps.push(Step::Detoured);
    }

    pub fn jumps_to_stubs(&self) -> usize {
        self.steps.iter().filter(|step| matches!(step, Step::Detoured)).count()
    }

    /// The state over `range`, if it is one and the same, once the entries that cover `anchor` have been made to reach that
    /// far.
    pub fn state(&self, anchor: Place, range: Range<u32>) -> Option<CfiRow> {
        let (object, frames) = (self.lifted.object, self.lifted.frames());
        let mut known = self.states.borrow_mut();
        let mut states = self.lifted.frames_holding(anchor).map(|index| {
            let states = known.entry(index).or_insert_with(|| cfi_row::rows(object, &frames[index])).as_ref()?;
            let (before, after) = states.split_at(states.partition_point(|&(at, _)| at <= range.start));
            let state = before.last()?.1;
            after.iter().take_while(|&&(at, _)| at < range.end).all(|&(_, other)| other == state).then_some(state)
        });
        let first = states.next().unwrap_or(Some(if object.is_win64() { CfiRow::Entry } else { CfiRow::Unknown }))?;
        let next = frames.get(frames.up_to(anchor).len());
        let is_clear = next.is_none_or(|next| next.start() >= anchor.section.at(range.end));
        (is_clear && states.all(|state| state == Some(first))).then_some(first)
    }

    pub fn has_handler(&self, place: Place) -> bool {
        self.lifted.frames_holding(place).any(|index| self.lifted.frames()[index].has_handler)
    }

    pub fn is_untouched(&self, start: Place, end: u32) -> bool {
        let last = self.writes.range(..start.section.at(end)).next_back();
        last.is_none_or(|(at, write)| at.plus(write.bytes.len() as u64) <= start)
    }

    /// How many bytes of fill are free right at `place`.
    pub fn free_at(&self, place: Place) -> u32 {
        let cave = self.caves.binary_search_by_key(&place, |cave| cave.start).map(|index| &self.caves[index]);
        cave.map_or(0, |cave| if cave.free == place.offset { cave.end - cave.free } else { 0 })
    }

    /// Puts `bytes` in place of the instructions from `start` to `end`. What is too much goes into the fill there.
    pub fn overwrite(&mut self, start: Place, end: u32, mut bytes: Vec<u8>) {
        let length = (end - start.offset) as usize;
        if bytes.len() > length {
            let index = self.caves.partition_point(|cave| cave.start < start.section.at(end));
            self.fill(index, bytes.split_off(length), true);
        }
        bytes.resize(length, INT3);
        self.writes.insert(start, Write { bytes, is_growth: false });
        self.steps.push(Step::Overwrote(start));
    }

    /// Overwrites instructions with `size` bytes that [`Self::complete`] supplies later.
    pub fn reserve(&mut self, start: Place, end: u32, size: u32) {
        self.overwrite(start, end, vec![0; size as usize]);
    }

    /// Supplies the final bytes of code whose place has been taken.
    pub fn complete(&mut self, start: Place, bytes: &[u8]) {
        let reserved = self.writes.range_mut(start..).flat_map(|(_, write)| &mut write.bytes);
        reserved.zip(bytes).for_each(|(reserved, &byte)| *reserved = byte);
    }

    fn fill(&mut self, index: usize, bytes: Vec<u8>, is_growth: bool) {
        let Cave { start, free, .. } = self.caves[index];
        self.steps.push(Step::Filled(index, free));
        self.set_free(index, free + bytes.len() as u32);
        self.writes.insert(start.section.at(free), Write { bytes, is_growth });
    }

    fn set_free(&mut self, index: usize, free: u32) {
        let cave = &mut self.caves[index];
        if let Some(by_size) = &mut self.by_size {
            by_size.remove(&(cave.end - cave.free, index as u32));
            by_size.insert((cave.end - free, index as u32));
        }
        cave.free = free;
    }

    /// The smallest cave that takes a stub in the entry's state, and of those the next from `middle` on.
    fn best_fit(&mut self, size: u32, middle: usize) -> Option<usize> {
        loop {
            let by_size = self.by_size.get_or_insert_with(|| {
                let mut sizes: Vec<_> = self.caves.iter().map(|cave| cave.end - cave.free).zip(0..).collect();
                // There are few sizes, so this is far quicker than the set's own sort, which then has nothing to do.
                sizes.sort_by_key(|&(size, _)| size);
                sizes.into_iter().collect()
            });
            let &(least, first) = by_size.range((size, 0)..).next()?;
            let index = by_size.range((least, middle as u32)..(least + 1, 0)).next().map_or(first, |&(_, index)| index);
            if self.offer(index as usize, size) == Some(CfiRow::Entry) {
                return Some(index as usize);
            }
            self.by_size.as_mut()?.remove(&(least, index));
        }
    }

    /// A cave that no unwind entry covers. In most files only the start-up code has such.
    fn uncovered(&mut self, size: u32) -> Option<usize> {
        let found =
            (self.next_uncovered..self.caves.len()).find(|&index| self.offer(index, size) == Some(CfiRow::Unknown));
        self.next_uncovered = found.unwrap_or(self.caves.len());
        found
    }

    /// The state of a stub of `size` bytes in a cave, if one can stand there.
    fn offer(&self, index: usize, size: u32) -> Option<CfiRow> {
        let Cave { start, free, end } = self.caves[index];
        let anchor = start.section.at(start.offset - 1);
        // A stub that is aligned as a function is would be taken for one by the next reader.
        if end - free < size || self.lifted.object.address(start.section.at(free)).is_multiple_of(FUNCTION_ALIGN) {
            return None;
        }
        // On Win64 what no entry covers is a leaf. A jump from an epilog has to leave its function, so a framed one takes no stub.
        if self.lifted.object.is_win64() {
            let Some(frame) = self.lifted.frames_holding(start.section.at(free)).next() else {
                return Some(CfiRow::Entry);
            };
            self.lifted.frames()[frame].framed_from.is_none().then_some(())?;
        }
        self.state(anchor, free..free + size).filter(|_| !self.has_handler(anchor))
    }

    /// Finds a place for a stub, and tells its address.
    pub fn add(&mut self, code: &Code, request: &Request) -> Attempt<u64> {
        self.add_with_state(code, request).map(|(address, _)| address)
    }

    fn add_with_state(&mut self, code: &Code, request: &Request) -> Attempt<(u64, CfiRow)> {
        let (object, size) = (self.lifted.object, code.len());
        let address = |cave: &Cave| object.address(cave.start.section.at(cave.free));
        let middle = self.caves.partition_point(|cave| cave.start < request.near);
        let outward = (0..NEIGHBOURS).flat_map(|nth| [Some(middle + nth), middle.checked_sub(nth + 1)]).flatten();
        let goes_anywhere = request.reach.is_none() && request.states.contains(&CfiRow::Entry);
        let far = goes_anywhere.then(|| self.best_fit(size, middle)).flatten().map(|index| (index, CfiRow::Entry));
        let offer = |index: usize| {
            let state = self
                .caves
                .get(index)
                .filter(|cave| request.reaches(address(cave)))
                .and_then(|_| self.offer(index, size))?;
            request.states.contains(&state).then_some((index, state))
        };
        let found = far.or_else(|| outward.into_iter().find_map(offer));
        let may_be_uncovered = request.reach.is_none() && request.states.contains(&CfiRow::Unknown);
        let found = found.or_else(|| Some((may_be_uncovered.then(|| self.uncovered(size))??, CfiRow::Unknown)));
        if let Some((index, state)) = found {
            let address = address(&self.caves[index]);
            self.fill(index, code.at(address)?, false);
            return Ok((address, state));
        }
        Refusal::NoCave.unless(goes_anywhere && request.may_add_section)?;
        let address = self.stub_section.end().map_err(|_| Refusal::NoCave)?;
        let bytes = code.at(address)?;
        self.steps.push(Step::AddedToSection(self.stub_section.code.len()));
        self.stub_section.code.extend(bytes);
        Ok((address, CfiRow::Entry))
    }

    /// The address of so many NOPs and a return. One run serves many detours.
    pub fn sled(&mut self, nops: u32, ret: &[u8], request: &Request) -> Attempt<u64> {
        let made = self.sleds.get(ret).map_or(&[][..], Vec::as_slice);
        let recent = made.iter().rev().take(NEIGHBOURS).chain(made.first());
        let mut starts = recent.filter(|sled| sled.nops >= nops).map(|sled| sled.return_address - u64::from(nops));
        if let Some(start) = starts.find(|&start| request.reaches(start)) {
            return Ok(start);
        }
        let (start, state) = self.add_with_state(&Code::default().nops(nops).bytes(ret), request)?;
        if state == CfiRow::Entry {
            self.sleds.entry(ret.to_vec()).or_default().push(Sled { return_address: start + u64::from(nops), nops });
            self.steps.push(Step::Sled(ret.to_vec()));
        }
        Ok(start)
    }

    pub fn growth(&self) -> impl Iterator<Item = Growth> {
        self.caves.iter().filter(|cave| cave.free > cave.start.offset).map(|cave| {
            let own = self.writes.get(&cave.start).filter(|write| write.is_growth);
            let end = cave.start.offset + own.map_or(0, |write| write.bytes.len() as u32);
            Growth { old_end: cave.start, end, unwind_end: if self.lifted.object.is_win64() { end } else { cave.free } }
        })
    }

    pub fn emit(&self) -> Overlay {
        let mut overlay = Overlay::default();
        self.writes.iter().for_each(|(&place, write)| overlay.write(place, write.bytes.clone()));
        for cave in self.caves.iter().filter(|cave| cave.free > cave.start.offset) {
            let old = self.lifted.object.section(cave.start.section).data[cave.start.offset as usize];
            overlay.write(cave.start.section.at(cave.free), dead_filler(old, (cave.end - cave.free) as usize));
        }
        overlay
    }
}
