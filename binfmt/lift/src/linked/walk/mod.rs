//! Follows control through linked code, and notes every address that an instruction holds.

mod notes;
mod unreached;

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use foldhash::HashSet;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, OpKind};
use padfn_format::Reason;
use padfn_format::model::{Object, Pinned};
use padfn_format::place::{Place, SectionId};

use crate::decode::{INT3, common_filler, falls_through, filler_end, is_improbable, may_not_return};
use crate::extent::Regions;
use crate::mark::{self, Marks};
use crate::skim::{Kind, skim};
pub(super) use unreached::GuessedTable;

/// How many of the latest callees a walk of regions remembers.
const CALLEES: usize = 1024;
/// Of a run of instructions that ends badly, one in so many bytes is remembered.
const DEAD_END_SPACING: u32 = 64;

/// What comes behind an instruction.
#[derive(PartialEq)]
enum Then {
    GoesOn,
    /// It may never return.
    MayEnd,
    Stops,
    /// It is a call over data.
    Data,
}

/// What an instruction does with an address of code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reference {
    Called,
    JumpedTo,
    /// By a conditional jump.
    BranchedTo,
    /// Its address is put in a register or in memory.
    Taken,
    /// What may be a jump table holds it.
    Tabled,
    /// So many bytes are read or written there.
    Read(u8),
}

#[derive(Default)]
pub(super) struct Found {
    /// Addresses of code, but for jumps that the walk has followed itself.
    pub references: Vec<(u64, Reference)>,
    /// Places behind an instruction that does not fall through, where the walk had no marks to set.
    pub stops: Vec<Place>,
    pub dispatches: Vec<Place>,
    /// Blocks within functions that nothing is seen to reach.
    pub blocks: Vec<Place>,
    pub tables: Vec<GuessedTable>,
    /// The instructions that hold an address of code, or that load one from the GOT.
    pub mentions: Vec<Place>,
    pub pinned: Vec<Pinned>,
}

impl Found {
    pub fn absorb(&mut self, mut other: Self) {
        self.references.append(&mut other.references);
        self.stops.append(&mut other.stops);
        self.dispatches.append(&mut other.dispatches);
        self.blocks.append(&mut other.blocks);
        self.tables.append(&mut other.tables);
        self.mentions.append(&mut other.mentions);
        self.pinned.append(&mut other.pinned);
    }
}

/// A region whose walk has met a jump through a register, with what the walker had noted by then.
pub(super) struct Unfinished {
    pub region: Range<u32>,
    operands: Vec<u64>,
    operands_in_code: BTreeSet<u64>,
}

/// What numbers in instructions may count from, besides the instruction.
#[derive(Clone, Copy, Default)]
pub(super) struct Origins {
    /// Whether they may count from zero.
    pub has_absolute: bool,
    /// The base of a 64-bit PE image, or the GOT of i386 code.
    pub base: Option<u64>,
}

impl Origins {
    pub fn of(object: &Object) -> Self {
        object.loaded.as_ref().map_or_else(Self::default, |loaded| Self {
            has_absolute: loaded.has_absolute_addresses,
            base: loaded.base.filter(|_| object.bitness == 64 || object.is_elf()),
        })
    }

    pub fn has_any(self) -> bool {
        self.has_absolute || self.base.is_some()
    }
}

pub(super) struct Walker<'w> {
    object: &'w Object<'w>,
    id: SectionId,
    data: &'w [u8],
    address: u64,
    decoder: Decoder<'w>,
    /// The marks of the section from `base` on.
    marks: &'w mut [Marks],
    base: u32,
    /// From the first address of code to the end of the last, which a program may take too.
    code: RangeInclusive<u64>,
    got: Range<u64>,
    origins: Origins,
    pending: Vec<u32>,
    /// The addresses that the code of this walk uses, of which some may be jump tables.
    operands: Vec<u64>,
    operands_in_code: BTreeSet<u64>,
    callees: Vec<u64>,
    dead_ends: HashSet<Place>,
    pub found: Found,
}

impl<'w> Walker<'w> {
    pub fn new(object: &'w Object, id: SectionId, base: u32, marks: &'w mut [Marks]) -> Self {
        let (section, loaded) = (object.section(id), object.loaded.as_ref());
        Self {
            object,
            id,
            data: &section.data,
            address: section.address,
            decoder: Decoder::new(object.bitness, &section.data, DecoderOptions::NONE),
            marks,
            base,
            code: loaded.map_or(0..=0, |loaded| loaded.code.start..=loaded.code.end),
            got: loaded.map_or(0..0, |loaded| loaded.got.clone()),
            origins: Origins::of(object),
            pending: Vec::new(),
            operands: Vec::new(),
            operands_in_code: BTreeSet::new(),
            callees: Vec::new(),
            dead_ends: HashSet::default(),
            found: Found::default(),
        }
    }

    fn has(&self, at: u32, marks: Marks) -> bool {
        self.marks.get((at - self.base) as usize).is_some_and(|found| found.has_any(marks))
    }

    fn marks_in(&self, range: Range<u32>) -> &[Marks] {
        &self.marks[(range.start - self.base) as usize..(range.end - self.base) as usize]
    }

    fn decode(&mut self, at: u32, instruction: &mut Instruction) -> bool {
        if self.decoder.set_position(at as usize).is_err() {
            return false;
        }
        self.decoder.set_ip(self.address + u64::from(at));
        self.decoder.decode_out(instruction);
        !instruction.is_invalid() && instruction.op0_kind() != OpKind::NearBranch16
    }

    /// Walks a region that is known to be code, from the places where control enters it. One with a jump through a register is
    /// left unfinished, until it is known where that goes.
    pub fn walk_region(&mut self, region: Range<u32>, roots: impl Iterator<Item = u32>) -> Option<Unfinished> {
        let dispatches = self.found.dispatches.len();
        self.walk_from(&region, roots);
        if self.found.dispatches.len() > dispatches {
            let (operands, operands_in_code) =
                (self.operands.drain(..).collect(), std::mem::take(&mut self.operands_in_code));
            return Some(Unfinished { region, operands, operands_in_code });
        }
        self.read_gaps(&region);
        self.note_tables(self.found.dispatches.len() > dispatches);
        None
    }

    /// Walks the rest of such a region, from its cases and labels.
    pub fn finish_region(&mut self, unfinished: &Unfinished, roots: impl Iterator<Item = u32>) {
        self.operands.extend(&unfinished.operands);
        self.operands_in_code.clone_from(&unfinished.operands_in_code);
        self.walk_from(&unfinished.region, roots);
        self.read_gaps(&unfinished.region);
        self.note_tables(true);
    }

    fn walk_from(&mut self, region: &Range<u32>, roots: impl Iterator<Item = u32>) {
        self.callees.resize(CALLEES, u64::MAX);
        self.pending.extend(roots.filter(|root| region.contains(root)));
        self.drain(region, true);
    }

    fn read_gaps(&mut self, region: &Range<u32>) {
        let mut at = region.start;
        while let start = at + mark::code_length(self.marks_in(at..region.end)) as u32
            && start < region.end
        {
            let end = start + mark::gap_length(self.marks_in(start..region.end)) as u32;
            if filler_end(self.object, self.id, start..end) < end {
                self.read_gap(start..end, region);
            }
            at = end;
        }
    }

    /// Walks from one more place in a region.
    pub fn walk_more(&mut self, region: Range<u32>, root: u32) {
        self.pending.push(root);
        self.drain(&region, true);
        self.note_tables(!self.found.dispatches.is_empty());
    }

    /// Walks code that lies between the regions, where nothing but control itself says what is code. `dead_ends` holds
    /// places from which on the bytes are known to be unsound, and takes more.
    pub fn walk_between(&mut self, regions: &Regions, root: u32, dead_ends: &mut HashSet<Place>) {
        let around = regions.around(root, self.data.len() as u32);
        let start = regions.holding(around.start).map_or(around.start, |before| before.end);
        self.pending.push(root);
        std::mem::swap(&mut self.dead_ends, dead_ends);
        self.drain(&(start..around.end), false);
        std::mem::swap(&mut self.dead_ends, dead_ends);
        self.note_tables(!self.found.dispatches.is_empty());
    }

    fn drain(&mut self, region: &Range<u32>, is_sized: bool) {
        while let Some(at) = self.pending.pop() {
            self.marks[(at - self.base) as usize] |= mark::TARGET;
            if !self.has(at, mark::START) && (is_sized || self.is_sound(at, region)) {
                self.run(at, region, is_sized);
            }
        }
    }

    /// Whether the instructions from `at` to the next call or stop decode, and fit those that are known.
    fn is_sound(&mut self, at: u32, region: &Range<u32>) -> bool {
        let mut passed = Vec::new();
        let is_sound = self.try_run(at, region, &mut passed);
        if !is_sound {
            self.dead_ends.extend(passed);
        }
        is_sound
    }

    /// Does the work of [`Self::is_sound`], and lists the places on its way that are worth remembering.
    fn try_run(&mut self, mut at: u32, region: &Range<u32>, passed: &mut Vec<Place>) -> bool {
        let mut instruction = Instruction::default();
        while at < region.end && !self.has(at, mark::START) {
            let is_valid = self.decode(at, &mut instruction) && !is_improbable(&instruction);
            let end = at + instruction.len() as u32;
            if !is_valid || end > region.end || (at + 1..end).any(|at| self.has(at, mark::START | mark::BODY)) {
                // A jump over a prefix lands within an instruction that is known.
                return is_valid && self.has(at, mark::BODY) && !self.has(end, mark::BODY);
            }
            if !falls_through(&instruction) || may_not_return(&instruction) {
                break;
            }
            if at / DEAD_END_SPACING != end / DEAD_END_SPACING {
                if self.dead_ends.contains(&self.id.at(end)) && !self.has(end, mark::START) {
                    return false;
                }
                passed.push(self.id.at(end));
            }
            at = end;
        }
        true
    }

    /// Marks instructions until one does not fall through.
    fn run(&mut self, mut at: u32, region: &Range<u32>, is_sized: bool) {
        let first = at;
        loop {
            let skim_on = if self.object.bitness == 64 { Self::skim_on::<64> } else { Self::skim_on::<32> };
            let mut then;
            (at, then) = skim_on(self, at, region, is_sized);
            if then == Then::GoesOn {
                if at >= region.end || self.has(at, mark::START) {
                    break;
                }
                let Some(step) = self.decode_over(at, region) else {
                    let pinned = Pinned { section: self.id, range: region.clone(), reason: Reason::Undecodable };
                    return self.found.pinned.push(pinned);
                };
                (at, then) = step;
            }
            let is_trap = |at: u32| at < region.end && self.data[at as usize] == INT3;
            match then {
                Then::GoesOn => {}
                Then::MayEnd if at < region.end && (is_sized || !is_trap(at) && self.is_sound(at, region)) => {}
                Then::MayEnd | Then::Data => return,
                Then::Stops => {
                    // A trap that stops speculation past a return is no fill.
                    if is_sized
                        && is_trap(at)
                        && !is_trap(at + 1)
                        && !self.has(at, !mark::AFTER_STOP)
                        && self.object.is_elf()
                    {
                        self.claim(at..at + 1);
                        at += 1;
                    }
                    return match self.marks.get_mut((at - self.base) as usize) {
                        Some(marks) => *marks |= mark::AFTER_STOP,
                        None => self.found.stops.push(self.id.at(at)),
                    };
                }
            }
        }
        if at == region.end && at > first {
            self.found.references.push((self.address + u64::from(at), Reference::JumpedTo));
        }
    }

    /// Does as [`Self::decode_over`] for instruction after instruction, for as long as they go on, can be skimmed, and need no
    /// closer look. Tells where the last one ends.
    fn skim_on<const BITNESS: u32>(&mut self, mut at: u32, region: &Range<u32>, is_sized: bool) -> (u32, Then) {
        let (data, has_origins, limit, base) = (self.data, self.origins.has_any(), region.end, self.base);
        while let Some(skimmed) = skim(data, at, BITNESS)
            && let end = at + skimmed.len
            && end <= limit
        {
            let (kind, marks) = (skimmed.kind(), &mut self.marks[(at - base) as usize..]);
            if kind == Kind::Plain {
                if has_origins && skimmed.has_word() || !mark::claim_unless(marks, skimmed.len, Marks::NONE) {
                    break;
                }
                at = end;
                continue;
            }
            let next = self.address + u64::from(end);
            let target = next.wrapping_add_signed(skimmed.distance()) & u64::MAX >> (64 - BITNESS);
            let may_name_code = kind == Kind::Relative && (self.origins.has_absolute || self.code.contains(&target));
            if may_name_code || !mark::claim_unless(marks, skimmed.len, Marks::NONE) {
                break;
            }
            at = end;
            match kind {
                Kind::Branch => _ = self.note_branch(Reference::BranchedTo, target, next, region, true),
                Kind::Call => match self.note_branch(Reference::Called, target, next, region, true) {
                    true if is_sized && at < limit => {}
                    true => return (at, Then::MayEnd),
                    false => return (at, Then::Data),
                },
                Kind::Jump => {
                    self.note_branch(Reference::JumpedTo, target, next, region, true);
                    return (at, Then::Stops);
                }
                Kind::Return => return (at, Then::Stops),
                Kind::Plain | Kind::Relative => {
                    self.operands.push(target);
                    self.found.mentions.extend(self.got.contains(&target).then_some(self.id.at(at - skimmed.len)));
                }
            }
        }
        (at, Then::GoesOn)
    }

    /// Marks the instruction at `at`, notes the addresses in it, and tells where it ends. `None` if the region holds none there.
    fn decode_over(&mut self, at: u32, region: &Range<u32>) -> Option<(u32, Then)> {
        if let Some(length) =
            common_filler(&self.data[at as usize..region.end as usize]).filter(|_| self.data[at as usize] != INT3)
        {
            self.claim(at..at + length as u32);
            return Some((at + length as u32, Then::GoesOn));
        }
        let mut instruction = Instruction::default();
        let end = self
            .decode(at, &mut instruction)
            .then(|| at + instruction.len() as u32)
            .filter(|&end| end <= region.end)?;
        self.claim(at..end);
        let then = match self.note(&instruction, region, true) {
            _ if !falls_through(&instruction) => Then::Stops,
            false => Then::Data,
            true if may_not_return(&instruction) && instruction.flow_control() != FlowControl::Next => Then::MayEnd,
            true => Then::GoesOn,
        };
        Some((end, then))
    }

    /// Marks an instruction's bytes. Where two overlap, neither may change.
    fn claim(&mut self, range: Range<u32>) {
        let (marks, len) = (&mut self.marks[(range.start - self.base) as usize..], range.end - range.start);
        if !mark::claim_unless(marks, len, Marks::NONE) {
            mark::claim(marks, len);
            let range = range.start.saturating_sub(15)..range.end + 15;
            self.found.pinned.push(Pinned { section: self.id, range, reason: Reason::FixedSequence });
        }
    }
}
