//! A linear sweep of one function and its cold parts, and the edges that lead to each of its instructions.
//!
//! The sweep takes in code that control is not yet seen to reach, because the cases of a switch are such code. It marks
//! nothing, and falls back in step with the proved instructions wherever it has lost them.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};
use padfn_format::place::Place;

use crate::decode::{common_filler, falls_through, is_call, is_direct_branch, is_nop};
use crate::linked::Search;
use crate::linked::walk::Origins;
use crate::mark;
use crate::skim::{Kind, skim};

const LEA: u8 = 0x8d;
/// The other fragments of a listing have no more bytes than these, and this many times those of the first. That keeps the
/// work linear where many functions jump into one large one.
const SPARE_BYTES: u64 = 16 << 10;
const GROWTH: u64 = 16;

/// What starts at one byte: an instruction's length, and the flags below. Zero if nothing does.
#[derive(Clone, Copy)]
struct Shape(u8);

impl Shape {
    const LENGTH: u8 = 15;
    const STOPS: u8 = 16;
    const CALLS: u8 = 32;
    const IS_NOP: u8 = 64;
    /// A jump or an exception leads here.
    const JOINS: u8 = 128;

    fn len(self) -> u64 {
        (self.0 & Self::LENGTH).into()
    }

    fn has(self, flag: u8) -> bool {
        self.0 & flag != 0
    }
}

struct Fragment {
    start: Place,
    addresses: Range<u64>,
    /// A [`Shape`] for each byte.
    shapes: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Jump {
    to: u64,
    from: u64,
}

/// An instruction that control may come from.
#[derive(Clone, Copy)]
pub(super) struct Predecessor {
    pub address: u64,
    pub edge: Edge,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Edge {
    FallsThrough,
    /// From a call, into a block that jumps lead to as well. If the callee never returns, there is no such edge.
    MayReturn,
    Jumps,
}

pub(super) struct Listing<'s> {
    pub search: &'s Search<'s>,
    pub origins: Origins,
    /// Whether the code that was read first may be a cold part.
    pub starts_in_part: bool,
    /// Sorted.
    fragments: Vec<Fragment>,
    /// How many more bytes may be taken in.
    room: u64,
    /// The direct jumps, and the edges from calls to their landing pads. The first `sorted` are sorted.
    jumps: Vec<Jump>,
    sorted: usize,
    /// Each case with the start of a table that holds it, and each such start with a jump through it.
    cases: BTreeSet<Jump>,
    table_users: BTreeSet<Jump>,
    /// The places that a computed `goto` may lead to, and the jumps that may be one.
    pub labels: BTreeSet<u64>,
    pub pointer_jumps: BTreeSet<u64>,
    /// The jumps through a register or a table, in the order in which they were found.
    pub dispatches: Vec<u64>,
    /// The addresses that instructions take or index, once for each instruction. Any of them may start a table.
    pub operands: Vec<u64>,
    /// Those that are put in a register or in memory.
    pub taken: Vec<u64>,
}

impl<'s> Listing<'s> {
    /// Reads the code from `start` to `end`, and the cold parts or the main part that it jumps into.
    pub fn new(search: &'s Search<'s>, start: Place, end: u32) -> Self {
        let mut listing = Self {
            search,
            origins: Origins::of(search.object),
            starts_in_part: !search.is_function(start),
            fragments: Vec::new(),
            room: SPARE_BYTES + GROWTH * u64::from(end - start.offset),
            jumps: Vec::new(),
            sorted: 0,
            cases: BTreeSet::new(),
            table_users: BTreeSet::new(),
            labels: BTreeSet::new(),
            pointer_jumps: BTreeSet::new(),
            dispatches: Vec::new(),
            operands: Vec::new(),
            taken: Vec::new(),
        };
        listing.sweep(start, end);
        let mut next = 0;
        while let Some(&Jump { to, .. }) = listing.jumps.get(next) {
            next += 1;
            if !listing.holds(to) && search.object.locate_code(to).is_some_and(|place| !search.is_function(place)) {
                listing.admit(to);
            }
            listing.join(to);
        }
        listing
    }

    /// Takes in the region of stated size that holds an address, if there is one and there is room.
    pub fn admit(&mut self, address: u64) {
        let Some(place) = self.search.object.locate_code(address) else { return };
        let is_plt = self.search.object.section(place.section).name.starts_with(b".plt");
        let Some(region) = self.search.region_holding(place).filter(|_| !is_plt && !self.holds(address)) else {
            return;
        };
        let Some(room) = self.room.checked_sub(region.len() as u64) else { return };
        let known = self.jumps.len();
        self.room = room;
        self.sweep(place.section.at(region.start), region.end);
        (known..self.jumps.len()).for_each(|nth| self.join(self.jumps[nth].to));
    }

    fn sweep(&mut self, start: Place, end: u32) {
        let (object, text) = (self.search.object, self.search.text(start.section));
        let (section, has_origins) = (object.section(start.section), self.origins.has_any());
        let (mut shapes, mut at) = (vec![0; (end - start.offset) as usize], start.offset);
        while at < end {
            let address = section.address + u64::from(at);
            let marks = text.marks[at as usize];
            let is_in_step = marks.has_any(mark::START) || !marks.has_any(mark::BODY);
            let skimmed = skim(&section.data, at, object.bitness)
                .filter(|skimmed| !(has_origins && skimmed.kind() == Kind::Plain && skimmed.has_word()));
            let shape = match skimmed {
                _ if !is_in_step => Shape(0),
                Some(skimmed) => {
                    let target =
                        || self.wrap((address + u64::from(skimmed.len)).wrapping_add_signed(skimmed.distance()));
                    let is_lea = || skimmed.bytes[skimmed.relative_field().0 as usize - 2] == LEA;
                    match skimmed.kind() {
                        Kind::Branch | Kind::Jump => self.jumps.push(Jump { to: target(), from: address }),
                        Kind::Relative if is_lea() => self.take(target()),
                        _ => {}
                    }
                    let flag = match skimmed.kind() {
                        Kind::Jump | Kind::Return => Shape::STOPS,
                        Kind::Call => Shape::CALLS,
                        _ => 0,
                    };
                    Shape(skimmed.len as u8 | flag)
                }
                None => match common_filler(&section.data[at as usize..]) {
                    Some(len) => Shape(len as u8 | Shape::IS_NOP),
                    None => self.note(&self.decode_from(&section.data[at as usize..], address)),
                },
            };
            shapes[(at - start.offset) as usize] = shape.0;
            at = match shape.len() {
                0 => (at + 1..end).find(|&at| text.has(at, mark::START)).unwrap_or(end),
                len => at + len as u32,
            };
        }
        let addresses = object.address(start)..object.address(start.section.at(end));
        let position = self.fragments.partition_point(|other| other.addresses.start < addresses.start);
        self.fragments.insert(position, Fragment { start, addresses, shapes });
        for frame in self.search.declared.frames_in(start.section, &(start.offset..end)) {
            for (calls, pad) in &frame.call_sites {
                let last = self.previous(section.address + u64::from(calls.end));
                self.jumps.extend(last.map(|from| Jump { to: object.address(*pad), from }));
            }
        }
    }

    fn take(&mut self, address: u64) {
        self.operands.push(address);
        self.taken.push(address);
    }

    fn note(&mut self, instruction: &Instruction) -> Shape {
        if instruction.is_invalid() {
            return Shape(0);
        }
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let displacement = instruction.memory_displacement64();
        if is_direct_branch(instruction) && !is_call(instruction) {
            self.jumps.push(Jump { to: instruction.near_branch_target(), from: instruction.ip() });
        } else if base == Register::RIP {
            if instruction.mnemonic() == Mnemonic::Lea {
                self.take(displacement);
            }
        } else {
            if instruction.memory_displ_size() >= 4 && (base != Register::None || index != Register::None) {
                self.operands.extend(self.origins.has_absolute.then_some(displacement));
                self.operands.extend(self.origins.base.map(|origin| self.wrap(origin.wrapping_add(displacement))));
            }
            if instruction.flow_control() == FlowControl::IndirectBranch {
                self.dispatches.push(instruction.ip());
            }
        }
        if let Some(address) = self.constant(instruction).filter(|_| base != Register::RIP) {
            self.take(address);
        }
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let flags = flag(!falls_through(instruction), Shape::STOPS)
            | flag(is_call(instruction), Shape::CALLS)
            | flag(is_nop(instruction), Shape::IS_NOP);
        Shape(instruction.len() as u8 | flags)
    }

    /// The address that an instruction puts in its first operand, if that is all that it does.
    pub fn constant(&self, instruction: &Instruction) -> Option<u64> {
        let displacement = instruction.memory_displacement64();
        match (instruction.mnemonic(), instruction.memory_base(), instruction.memory_index()) {
            (Mnemonic::Mov, ..) => instruction.try_immediate(1).ok().filter(|_| self.origins.has_absolute),
            (Mnemonic::Lea, Register::RIP | Register::None, Register::None) => Some(displacement),
            (Mnemonic::Lea, _, Register::None) if instruction.memory_displ_size() == 4 => {
                Some(self.wrap(self.got()?.wrapping_add(displacement)))
            }
            _ => None,
        }
    }

    /// In i386 code, the address that a base register with a 32-bit displacement is taken to hold.
    pub fn got(&self) -> Option<u64> {
        self.origins.base.filter(|_| self.search.object.bitness == 32)
    }

    /// Cuts an address down to the size of a pointer.
    pub fn wrap(&self, address: u64) -> u64 {
        address & u64::MAX >> (64 - self.search.object.bitness)
    }

    fn decode_from(&self, bytes: &[u8], address: u64) -> Instruction {
        Decoder::with_ip(self.search.object.bitness, bytes, address, DecoderOptions::NONE).decode()
    }

    pub fn decode(&self, address: u64) -> Instruction {
        self.decode_from(self.search.object.bytes_at(address), address)
    }

    #[inline]
    fn position(&self, address: u64) -> Option<usize> {
        let position = self.fragments.partition_point(|fragment| fragment.addresses.end <= address);
        (self.fragments.get(position)?.addresses.start <= address).then_some(position)
    }

    fn shape(&self, address: u64) -> Shape {
        let fragment = self.position(address).map(|position| &self.fragments[position]);
        Shape(fragment.map_or(0, |fragment| fragment.shapes[(address - fragment.addresses.start) as usize]))
    }

    pub fn holds(&self, address: u64) -> bool {
        self.position(address).is_some()
    }

    pub fn is_instruction(&self, address: u64) -> bool {
        self.shape(address).len() > 0
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.fragments.iter().map(|fragment| fragment.addresses.clone())
    }

    pub fn size(&self) -> u64 {
        self.ranges().map(|range| range.end - range.start).sum()
    }

    pub fn is_join(&self, address: u64) -> bool {
        self.shape(address).has(Shape::JOINS)
    }

    fn join(&mut self, address: u64) {
        if let Some(position) = self.position(address) {
            let fragment = &mut self.fragments[position];
            fragment.shapes[(address - fragment.addresses.start) as usize] |= Shape::JOINS;
        }
    }

    pub fn add_case(&mut self, case: u64, table: u64) {
        self.join(case);
        self.cases.insert(Jump { to: case, from: table });
    }

    /// False if that jump was known to go through the table.
    pub fn add_table_user(&mut self, table: u64, jump: u64) -> bool {
        self.table_users.insert(Jump { to: table, from: jump })
    }

    pub fn add_label(&mut self, label: u64) {
        self.join(label);
        self.labels.insert(label);
    }

    /// The instruction that ends at an address.
    fn previous(&self, address: u64) -> Option<u64> {
        let fragment = &self.fragments[self.position(address.checked_sub(1)?)?];
        let earlier = fragment.shapes[..(address - fragment.addresses.start) as usize].iter().rev();
        let (distance, _) =
            (1..=u64::from(Shape::LENGTH)).zip(earlier).find(|&(distance, &shape)| Shape(shape).len() == distance)?;
        Some(address - distance)
    }

    /// Lists the instructions that lead to one. Tells whether control may also come there from outside the listing.
    pub fn predecessors(&mut self, address: u64, found: &mut Vec<Predecessor>) -> bool {
        found.clear();
        if self.is_join(address) {
            if std::mem::replace(&mut self.sorted, self.jumps.len()) < self.jumps.len() {
                self.jumps.sort_unstable();
            }
            let later = &self.jumps[self.jumps.partition_point(|jump| jump.to < address)..];
            let direct = later.iter().take_while(|jump| jump.to == address);
            let into = |to: u64| Jump { to, from: 0 }..=Jump { to, from: u64::MAX };
            let tabled = self.cases.range(into(address)).flat_map(|table| self.table_users.range(into(table.from)));
            let computed = self.labels.contains(&address).then_some(&self.pointer_jumps).into_iter().flatten().copied();
            let jumps = direct.chain(tabled).map(|jump| jump.from).chain(computed);
            found.extend(jumps.map(|address| Predecessor { address, edge: Edge::Jumps }));
        }
        let Some(fragment) = self.position(address).map(|position| &self.fragments[position]) else { return true };
        if fragment.addresses.start == address {
            return found.is_empty() || self.search.is_function(fragment.start);
        }
        if let Some(previous) = self.previous(address).filter(|&previous| !self.shape(previous).has(Shape::STOPS)) {
            let past_nop = |&at: &u64| self.shape(at).has(Shape::IS_NOP).then(|| at + self.shape(at).len());
            let may_end = self.shape(previous).has(Shape::CALLS)
                && std::iter::successors(Some(address), past_nop).any(|at| self.is_join(at));
            found.push(Predecessor {
                address: previous,
                edge: if may_end { Edge::MayReturn } else { Edge::FallsThrough },
            });
        }
        false
    }
}
