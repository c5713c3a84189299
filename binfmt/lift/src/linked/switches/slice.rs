//! Works back from an indirect jump to the instructions that make its target.
//!
//! Compilers write a switch in one of two ways, with any number of copies, spills and other instructions in between:
//!
//! ```text
//! jmp *table(,%rax,8)             lea    table(%rip), %rdx
//!                                 movslq (%rdx,%rax,4), %rax
//!                                 add    %rdx, %rax
//!                                 jmp    *%rax
//! ```
//!
//! Every path to the jump is followed, so a base that is set ahead of a loop is found, and so is each table of a jump that
//! several switches share. A path on which the target is made in any other way makes the jump a computed one.

use std::ops::RangeInclusive;

use foldhash::HashSet;
use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, Register};
use padfn_format::bytes::read_int;

use super::listing::{Edge, Listing, Predecessor};
use super::location::{Effect, Location, operand_width};
use crate::decode::is_call;
use crate::skim::{Kind, skim};

/// A jump with more ways to its target than this counts as computed. It keeps the nested searches from multiplying.
const SOURCE_LIMIT: usize = 256;

/// What a location holds on reaching the instruction at an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Value {
    pub location: Location,
    pub at: u64,
}

/// How the entries of a table are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Layout {
    pub start: u64,
    pub size: u8,
    pub is_signed: bool,
    /// What is added to them, unless they are addresses.
    pub base: Option<u64>,
}

/// An instruction that reads an entry of a table.
pub(super) struct Lookup {
    pub layout: Layout,
    pub load: u64,
    pub index: Value,
}

/// All the ways in which a jump gets its target.
#[derive(Default)]
pub(super) struct Targets {
    pub lookups: Vec<Lookup>,
    pub has_pointer: bool,
    pub is_computed: bool,
}

/// Where a value comes from on one path.
struct Source {
    /// `None` if it is passed in, returned by a call, or left in memory by other code.
    instruction: Option<Instruction>,
    /// The path leads through a call that may never return.
    is_doubtful: bool,
}

/// An instruction that reads memory, and whether what it reads is extended by its sign on the way to the sum.
struct Load {
    instruction: Instruction,
    is_signed: bool,
}

pub(super) struct Slicer<'a, 's> {
    pub listing: &'a mut Listing<'s>,
    pub factory: &'a mut InstructionInfoFactory,
    /// How many more instructions may be looked at. With none left, every jump is a computed one.
    pub steps: &'a mut u64,
    /// The addresses that have been looked at. A new edge that leads elsewhere changes nothing.
    pub span: RangeInclusive<u64>,
    pub found: Targets,
}

impl Slicer<'_, '_> {
    /// [`Listing::predecessors`], with the bookkeeping.
    pub fn step_back(&mut self, at: u64, found: &mut Vec<Predecessor>) -> bool {
        let is_entered = self.listing.predecessors(at, found);
        self.span = at.min(*self.span.start())..=at.max(*self.span.end());
        *self.steps = self.steps.saturating_sub(1 + found.len() as u64);
        if *self.steps == 0 {
            self.found.is_computed = true;
            found.clear();
        }
        is_entered
    }

    /// Whether the instruction at an address is seen to leave a location alone, without decoding it.
    fn passes_by(&self, location: Location, address: u64) -> bool {
        let object = self.listing.search.object;
        skim(object.bytes_at(address), 0, object.bitness).is_some_and(|skimmed| match (skimmed.kind(), location) {
            (Kind::Branch | Kind::Jump, _) => true,
            (Kind::Call, Location::Register(register)) => !matches!(register, Register::RAX | Register::RDX),
            (_, Location::Register(register)) => register.is_gpr() && !skimmed.may_use(register),
            _ => false,
        })
    }

    /// Follows a value back through whole copies and spills. The paths that are sure to exist come first.
    fn sources(&mut self, value: Value) -> Vec<Source> {
        let (mut sources, mut seen, mut predecessors) = (Vec::new(), HashSet::default(), Vec::new());
        let (mut pending, mut doubtful, mut is_doubtful) = (Vec::new(), Vec::new(), false);
        let mut next = Some(value);
        loop {
            if let Some(Value { location, at }) =
                next.take().filter(|&value| !self.listing.is_join(value.at) || seen.insert(value))
            {
                if self.step_back(at, &mut predecessors) {
                    sources.push(Source { instruction: None, is_doubtful });
                }
                for &Predecessor { address, edge } in &predecessors {
                    let queue = if edge == Edge::MayReturn { &mut doubtful } else { &mut pending };
                    queue.push((location, address));
                }
            }
            if pending.is_empty() {
                is_doubtful = true;
                std::mem::swap(&mut pending, &mut doubtful);
            }
            let Some((location, at)) = pending.pop() else { break };
            if self.passes_by(location, at) {
                next = Some(Value { location, at });
                continue;
            }
            let instruction = self.listing.decode(at);
            let is_result = is_call(&instruction) && location == Location::Register(Register::RAX);
            let is_whole =
                matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Movq | Mnemonic::Vmovq | Mnemonic::Push);
            match location.effect_of(&instruction, self.factory) {
                Effect::Kept(location) if !is_result => next = Some(Value { location, at }),
                Effect::Copied { from, width: 4.. } if is_whole && from.is_register_or_slot() => {
                    next = Some(Value { location: from, at })
                }
                Effect::Selected(from) => {
                    next = Some(Value { location, at });
                    if !from.is_register_or_slot() {
                        sources.push(Source { instruction: Some(instruction), is_doubtful });
                    } else if seen.insert(Value { location: from, at }) {
                        if self.step_back(at, &mut predecessors) {
                            sources.push(Source { instruction: None, is_doubtful });
                        }
                        pending.extend(predecessors.iter().map(|predecessor| (from, predecessor.address)));
                    }
                }
                Effect::Copied { .. } | Effect::Written => {
                    sources.push(Source { instruction: Some(instruction), is_doubtful })
                }
                Effect::Kept(_) | Effect::Lost => sources.push(Source { instruction: None, is_doubtful }),
            }
        }
        sources
    }

    /// Fills [`Self::found`] for the jump at an address.
    pub fn follow_jump(&mut self, at: u64) {
        let jump = self.listing.decode(at);
        let Some(location) = Location::of_operand(&jump, 0).filter(|location| location.is_register_or_slot()) else {
            return self.follow_pointer(&jump);
        };
        let sources = self.sources(Value { location, at });
        self.found.is_computed |= sources.is_empty() || sources.len() > SOURCE_LIMIT;
        for source in sources.into_iter().take(SOURCE_LIMIT) {
            match source.instruction {
                Some(instruction) => self.follow_target(&instruction),
                None => self.found.has_pointer = true,
            }
        }
    }

    /// The instruction makes the jump's target.
    fn follow_target(&mut self, instruction: &Instruction) {
        use Mnemonic::*;
        let operands = [0, 1].map(|operand| Location::of_operand(instruction, operand));
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let is_plain_sum =
            base != Register::None && instruction.memory_index_scale() == 1 && instruction.memory_displacement64() == 0;
        match (instruction.mnemonic(), operands) {
            _ if self.listing.constant(instruction).is_some() => self.found.has_pointer = true,
            (Add, [Some(one), Some(other)]) => self.follow_sum(instruction, one, other),
            (Lea, _) if is_plain_sum && index != Register::None => {
                self.follow_sum(instruction, Location::register(base), Location::register(index));
            }
            (Mov, _) => self.follow_pointer(instruction),
            (
                Pop | Push | Movq | Vmovq | Movups | Vmovups | Movaps | Vmovaps | Movdqu | Vmovdqu | Movdqa | Vmovdqa
                | Pextrq | Vpextrq,
                _,
            ) => {
                self.found.has_pointer = true;
            }
            // glibc keeps some pointers mangled with a secret of the thread.
            (Xor, _) if matches!(instruction.segment_prefix(), Register::FS | Register::GS) => {
                self.found.has_pointer = true
            }
            (Xor, [one, other]) if one == other => self.found.has_pointer = true,
            _ if instruction.condition_code() != iced_x86::ConditionCode::None => self.found.has_pointer = true,
            _ => self.found.is_computed = true,
        }
    }

    /// The instruction loads the whole target, perhaps from a table of addresses.
    fn follow_pointer(&mut self, load: &Instruction) {
        let (size, index) = (self.listing.search.object.pointer_size(), load.memory_index());
        let is_indexed = load.memory_base() == Register::None && load.memory_index_scale() == u32::from(size);
        if is_indexed && self.listing.origins.has_absolute {
            let layout = Layout { start: load.memory_displacement64(), size, is_signed: false, base: None };
            let index = Value { location: Location::register(index), at: load.ip() };
            self.found.lookups.push(Lookup { layout, load: load.ip(), index });
        } else {
            self.found.has_pointer = true;
        }
    }

    /// The target is a sum, of which one part should be a table's entry and the other its base.
    fn follow_sum(&mut self, sum: &Instruction, one: Location, other: Location) {
        let at = sum.ip();
        for (entry, base) in [(one, other), (other, one)] {
            let loads = match entry.is_register_or_slot() {
                true => self.loads(Value { location: entry, at }, false),
                false => Some(vec![Load { instruction: *sum, is_signed: false }]),
            };
            let Some(loads) = loads.filter(|loads| !loads.is_empty() && base.is_register_or_slot()) else { continue };
            let bases = match self.listing.got() {
                Some(got) => vec![got],
                None => self.constants(Value { location: base, at }),
            };
            for load in loads {
                self.found.is_computed |= self.follow_entry(&load, sum, base, &bases).is_none();
            }
            return;
        }
        self.found.is_computed = true;
    }

    /// The loads that a value comes from. `None` if it has another source.
    fn loads(&mut self, value: Value, is_extended: bool) -> Option<Vec<Load>> {
        let mut loads = Vec::new();
        for source in self.sources(value) {
            let instruction = source.instruction.filter(|_| loads.len() < SOURCE_LIMIT)?;
            let is_signed = matches!(instruction.mnemonic(), Mnemonic::Movsx | Mnemonic::Movsxd | Mnemonic::Cdqe);
            let from = match instruction.mnemonic() {
                Mnemonic::Cdqe => Location::Register(Register::RAX),
                Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd => {
                    Location::of_operand(&instruction, 1)?
                }
                _ => return None,
            };
            if !from.is_register_or_slot() {
                let is_signed = is_signed || is_extended && instruction.mnemonic() == Mnemonic::Mov;
                loads.push(Load { instruction, is_signed });
            } else if is_signed && !is_extended && (instruction.op_count() == 0 || operand_width(&instruction, 1) == 4)
            {
                loads.extend(self.loads(Value { location: from, at: instruction.ip() }, true)?);
            } else {
                return None;
            }
        }
        Some(loads)
    }

    /// Notes the tables that a load reads. `sum` adds `base` to the entry, and that holds one of `bases`.
    fn follow_entry(&mut self, load: &Load, sum: &Instruction, base: Location, bases: &[u64]) -> Option<()> {
        let (instruction, at) = (&load.instruction, load.instruction.ip());
        let size = u8::try_from(instruction.memory_size().size()).ok().filter(|size| matches!(size, 1 | 2 | 4 | 8))?;
        let registers = [instruction.memory_base(), instruction.memory_index()];
        let [first, second] = registers.map(|register| Value { location: Location::register(register), at });
        let (table, index) = match instruction.memory_index_scale() {
            _ if registers.contains(&Register::None) => return None,
            scale if scale == u32::from(size) => (first, second),
            // Without optimisation, GCC scales the index apart.
            1 => match self.unscaled(first, size) {
                Some(index) => (second, index),
                None => (first, self.unscaled(second, size)?),
            },
            _ => return None,
        };
        let is_same = table.location == base && instruction.next_ip() == sum.ip() && !self.listing.is_join(sum.ip());
        let tables = if is_same || self.listing.got().is_some() { bases.to_vec() } else { self.constants(table) };
        for &table in &tables {
            let start = self.listing.wrap(table.wrapping_add(instruction.memory_displacement64()));
            let base = match bases {
                &[only] => only,
                _ => *bases.iter().find(|&&base| base == table)?,
            };
            let layout = Layout { start, size, is_signed: load.is_signed, base: Some(base) };
            self.found.lookups.push(Lookup { layout, load: at, index });
        }
        (!tables.is_empty()).then_some(())
    }

    /// The index, if a value is one times `size`.
    fn unscaled(&mut self, value: Value, size: u8) -> Option<Value> {
        let [Source { instruction: Some(instruction), .. }] = self.sources(value)[..] else { return None };
        let is_plain = instruction.memory_base() == Register::None && instruction.memory_displacement64() == 0;
        let location = match instruction.mnemonic() {
            Mnemonic::Lea if is_plain && instruction.memory_index_scale() == u32::from(size) => {
                Location::register(instruction.memory_index())
            }
            Mnemonic::Shl if instruction.try_immediate(1).ok()? == u64::from(size.ilog2()) => {
                Location::of_operand(&instruction, 0)?
            }
            _ => return None,
        };
        Some(Value { location, at: instruction.ip() })
    }

    /// The addresses that a value may be. If it may be anything else, the jump is a computed one.
    ///
    /// A compiler does not keep a base across a call that never returns, so a path through such a call brings rubbish. A
    /// doubtful path therefore counts only if it brings a table, or if no other brings anything.
    fn constants(&mut self, value: Value) -> Vec<u64> {
        let (object, mut sure, mut doubtful) = (self.listing.search.object, Vec::new(), Vec::new());
        for source in self.sources(value) {
            let constant = source.instruction.and_then(|instruction| self.listing.constant(&instruction));
            self.found.is_computed |= constant.is_none() && !source.is_doubtful;
            if source.is_doubtful { &mut doubtful } else { &mut sure }.extend(constant);
        }
        let is_table = |&start: &u64| {
            let first = object.bytes_at(start).get(..4).map(|entry| start.wrapping_add_signed(read_int(entry)));
            object.locate_code(start).is_none() && first.is_some_and(|first| object.locate_code(first).is_some())
        };
        sure.extend(doubtful.iter().copied().filter(is_table));
        let mut constants = if sure.is_empty() { doubtful } else { sure };
        constants.sort_unstable();
        constants.dedup();
        constants
    }
}
