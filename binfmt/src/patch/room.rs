//! The space that a linked file has for new code, and the record of what has been put where.
//!
//! Unwinding has to be right at every new instruction. No entry can be added to the tables without moving them, so a stub
//! goes where the entry of the function ahead, made longer, says what is true of the stub. At a return that is the state
//! of a function's entry, which most leaf functions end in.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashMap;

use super::stub::Code;
use crate::image::Overlay;
use crate::lift::filler::dead_filler;
use crate::lift::{FUNCTION_ALIGN, Program, RigidRanges};
use crate::metadata::state::{self, State};
use crate::model::{Place, Role};

/// How many holes are tried on either side of a place. No short jump reaches further.
const NEIGHBOURS: usize = 64;

struct Hole {
    start: Place,
    /// The first free byte.
    free: u32,
    end: u32,
}

/// One thing that was done, kept so that it can be undone.
enum Step {
    /// Bytes of the input's instructions were overwritten.
    Overwrote(Place),
    /// The hole with this index, which was free from this offset, took code.
    Filled(usize, u32),
    Annexed(usize),
    Sled(Vec<u8>),
    Detoured,
}

type States = Option<Vec<(u32, State)>>;

pub(super) struct Room<'p> {
    program: &'p Program<'p>,
    holes: Vec<Hole>,
    /// The free size and the index of each hole that may be able to take a stub in the entry's state, once any stub needs one.
    by_size: Option<BTreeSet<(u32, u32)>>,
    /// No hole ahead of this one is left for a stub that no unwind entry may cover.
    next_uncovered: usize,
    annex_address: Option<u64>,
    annex: Vec<u8>,
    /// New bytes by their place, and whether they belong to the function ahead.
    writes: BTreeMap<Place, (Vec<u8>, bool)>,
    /// By their return: runs of NOPs in the entry's state, as the address of the return and their number.
    sleds: HashMap<Vec<u8>, Vec<(u64, u32)>>,
    steps: Vec<Step>,
    states: RefCell<HashMap<usize, States>>,
}

/// The addresses at which a stub may start, and the unwind states that are true of it.
#[derive(Clone)]
pub(super) struct Need {
    pub reach: Option<Range<u64>>,
    pub states: [State; 2],
    /// Where the search starts.
    pub near: Place,
    pub may_annex: bool,
}

impl Need {
    fn reaches(&self, address: u64) -> bool {
        self.reach.as_ref().is_none_or(|reach| reach.contains(&address))
    }

    pub fn anywhere(&self) -> Self {
        Self { reach: None, ..*self }
    }
}

impl<'p> Room<'p> {
    pub fn new(program: &'p Program, rigid: &RigidRanges) -> Self {
        let holes = program.object.sections_with(Role::Code).flat_map(|(id, _)| {
            let fills = program
                .analysis()
                .text(id)
                .fills
                .iter()
                .filter(move |fill| rigid.overlapping(id, &fill.range).is_none());
            fills.map(move |fill| Hole { start: id.at(fill.range.start), free: fill.range.start, end: fill.range.end })
        });
        let mut all = Vec::with_capacity(program.analysis().texts.iter().map(|(_, text)| text.fills.len()).sum());
        holes.for_each(|hole| all.push(hole));
        Self {
            program,
            by_size: None,
            holes: all,
            next_uncovered: 0,
            annex_address: program.object.annex_address(),
            annex: Vec::new(),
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
                    self.writes.remove(&self.holes[index].start.section.at(free));
                    self.set_free(index, free);
                }
                Step::Annexed(length) => self.annex.truncate(length),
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
    pub fn state(&self, anchor: Place, range: Range<u32>) -> Option<State> {
        let (object, frames) = (self.program.object, self.program.frames());
        let mut known = self.states.borrow_mut();
        let mut states = self.program.frames_holding(anchor).map(|index| {
            let states = known.entry(index).or_insert_with(|| state::states(object, &frames[index])).as_ref()?;
            let (before, after) = states.split_at(states.partition_point(|&(at, _)| at <= range.start));
            let state = before.last()?.1;
            after.iter().take_while(|&&(at, _)| at < range.end).all(|&(_, other)| other == state).then_some(state)
        });
        let first = states.next().unwrap_or(Some(if object.is_win64() { State::Entry } else { State::Unknown }))?;
        let next = frames.get(frames.up_to(anchor).len());
        let is_clear = next.is_none_or(|next| next.start() >= anchor.section.at(range.end));
        (is_clear && states.all(|state| state == Some(first))).then_some(first)
    }

    pub fn has_handler(&self, place: Place) -> bool {
        self.program.frames_holding(place).any(|index| self.program.frames()[index].has_handler)
    }

    pub fn is_untouched(&self, start: Place, end: u32) -> bool {
        let last = self.writes.range(..start.section.at(end)).next_back();
        last.is_none_or(|(at, (bytes, _))| at.plus(bytes.len() as u64) <= start)
    }

    /// How many bytes of fill are free right at `place`.
    pub fn free_at(&self, place: Place) -> u32 {
        let hole = self.holes.binary_search_by_key(&place, |hole| hole.start).map(|index| &self.holes[index]);
        hole.map_or(0, |hole| if hole.free == place.offset { hole.end - hole.free } else { 0 })
    }

    /// Puts `bytes` in place of the instructions from `start` to `end`. What is too much goes into the fill there.
    pub fn overwrite(&mut self, start: Place, end: u32, mut bytes: Vec<u8>) {
        let length = (end - start.offset) as usize;
        if bytes.len() > length {
            let index = self.holes.partition_point(|hole| hole.start < start.section.at(end));
            self.fill(index, bytes.split_off(length), true);
        }
        bytes.resize(length, 0xcc);
        self.writes.insert(start, (bytes, false));
        self.steps.push(Step::Overwrote(start));
    }

    /// Overwrites instructions with `size` bytes that [`Self::complete`] supplies later.
    pub fn reserve(&mut self, start: Place, end: u32, size: u32) {
        self.overwrite(start, end, vec![0; size as usize]);
    }

    pub fn complete(&mut self, start: Place, bytes: &[u8]) {
        let reserved = self.writes.range_mut(start..).flat_map(|(_, (bytes, _))| bytes);
        reserved.zip(bytes).for_each(|(reserved, &byte)| *reserved = byte);
    }

    fn fill(&mut self, index: usize, bytes: Vec<u8>, is_growth: bool) {
        let Hole { start, free, .. } = self.holes[index];
        self.steps.push(Step::Filled(index, free));
        self.set_free(index, free + bytes.len() as u32);
        self.writes.insert(start.section.at(free), (bytes, is_growth));
    }

    fn set_free(&mut self, index: usize, free: u32) {
        let hole = &mut self.holes[index];
        if let Some(by_size) = &mut self.by_size {
            by_size.remove(&(hole.end - hole.free, index as u32));
            by_size.insert((hole.end - free, index as u32));
        }
        hole.free = free;
    }

    /// The smallest hole that takes a stub in the entry's state, and of those the next from `middle` on.
    fn best_fit(&mut self, size: u32, middle: usize) -> Option<usize> {
        loop {
            let by_size = self.by_size.get_or_insert_with(|| {
                let mut sizes: Vec<_> = self.holes.iter().map(|hole| hole.end - hole.free).zip(0..).collect();
                // There are few sizes, so this is far quicker than the set's own sort, which then has nothing to do.
                sizes.sort_by_key(|&(size, _)| size);
                sizes.into_iter().collect()
            });
            let &(least, first) = by_size.range((size, 0)..).next()?;
            let index = by_size.range((least, middle as u32)..(least + 1, 0)).next().map_or(first, |&(_, index)| index);
            if self.offer(index as usize, size) == Some(State::Entry) {
                return Some(index as usize);
            }
            self.by_size.as_mut()?.remove(&(least, index));
        }
    }

    /// A hole that no unwind entry covers. In most files only the start-up code has such.
    fn uncovered(&mut self, size: u32) -> Option<usize> {
        let found =
            (self.next_uncovered..self.holes.len()).find(|&index| self.offer(index, size) == Some(State::Unknown));
        self.next_uncovered = found.unwrap_or(self.holes.len());
        found
    }

    /// The state of a stub of `size` bytes in a hole, if one can stand there.
    fn offer(&self, index: usize, size: u32) -> Option<State> {
        let Hole { start, free, end } = self.holes[index];
        let anchor = start.section.at(start.offset - 1);
        // A stub that is aligned as a function is would be taken for one by the next reader.
        if end - free < size || self.program.object.address(start.section.at(free)).is_multiple_of(FUNCTION_ALIGN) {
            return None;
        }
        // On Win64 what no entry covers is a leaf. A jump from an epilog has to leave its function, so a framed one takes no stub.
        if self.program.object.is_win64() {
            let Some(frame) = self.program.frames_holding(start.section.at(free)).next() else {
                return Some(State::Entry);
            };
            self.program.frames()[frame].framed_from.is_none().then_some(())?;
        }
        self.state(anchor, free..free + size).filter(|_| !self.has_handler(anchor))
    }

    /// Finds a place for a stub, and tells its address and its state.
    pub fn add(&mut self, code: &Code, need: &Need) -> Option<(u64, State)> {
        let (object, size) = (self.program.object, code.len());
        let address = |hole: &Hole| object.address(hole.start.section.at(hole.free));
        let middle = self.holes.partition_point(|hole| hole.start < need.near);
        let outward = (0..NEIGHBOURS).flat_map(|nth| [Some(middle + nth), middle.checked_sub(nth + 1)]).flatten();
        let goes_anywhere = need.reach.is_none() && need.states.contains(&State::Entry);
        let far = goes_anywhere.then(|| self.best_fit(size, middle)).flatten().map(|index| (index, State::Entry));
        let offer = |index: usize| {
            let state = self
                .holes
                .get(index)
                .filter(|hole| need.reaches(address(hole)))
                .and_then(|_| self.offer(index, size))?;
            need.states.contains(&state).then_some((index, state))
        };
        let found = far.or_else(|| outward.into_iter().find_map(offer));
        let may_be_uncovered = need.reach.is_none() && need.states.contains(&State::Unknown);
        let found = found.or_else(|| Some((may_be_uncovered.then(|| self.uncovered(size))??, State::Unknown)));
        if let Some((index, state)) = found {
            let address = address(&self.holes[index]);
            self.fill(index, code.at(address)?, false);
            return Some((address, state));
        }
        let address = self.annex_address.filter(|_| goes_anywhere && need.may_annex)? + self.annex.len() as u64;
        let bytes = code.at(address)?;
        self.steps.push(Step::Annexed(self.annex.len()));
        self.annex.extend(bytes);
        Some((address, State::Entry))
    }

    /// The address of so many NOPs and a return. One run serves many detours.
    pub fn sled(&mut self, nops: u32, ret: &[u8], need: &Need) -> Option<u64> {
        let made = self.sleds.get(ret).map_or(&[][..], Vec::as_slice);
        let recent = made.iter().rev().take(NEIGHBOURS).chain(made.first());
        let mut starts = recent.filter(|&&(_, length)| length >= nops).map(|&(end, _)| end - u64::from(nops));
        if let Some(start) = starts.find(|&start| need.reaches(start)) {
            return Some(start);
        }
        let (start, state) = self.add(&Code::default().nops(nops).bytes(ret), need)?;
        if state == State::Entry {
            self.sleds.entry(ret.to_vec()).or_default().push((start + u64::from(nops), nops));
            self.steps.push(Step::Sled(ret.to_vec()));
        }
        Some(start)
    }

    /// For each hole that took code: its start, where the function ahead now ends, and where its unwind entry has to.
    pub fn growth(&self) -> impl Iterator<Item = (Place, u32, u32)> {
        self.holes.iter().filter(|hole| hole.free > hole.start.offset).map(|hole| {
            let own = self.writes.get(&hole.start).filter(|(_, is_growth)| *is_growth);
            let end = hole.start.offset + own.map_or(0, |(bytes, _)| bytes.len() as u32);
            (hole.start, end, if self.program.object.is_win64() { end } else { hole.free })
        })
    }

    pub fn emit(&self) -> Overlay {
        let mut overlay = Overlay { annex: self.annex.clone(), ..Overlay::default() };
        self.writes.iter().for_each(|(&place, (bytes, _))| overlay.write(place, bytes.clone()));
        for hole in self.holes.iter().filter(|hole| hole.free > hole.start.offset) {
            let old = self.program.object.section(hole.start.section).data[hole.start.offset as usize];
            overlay.write(hole.start.section.at(hole.free), dead_filler(old, (hole.end - hole.free) as usize));
        }
        overlay
    }
}
