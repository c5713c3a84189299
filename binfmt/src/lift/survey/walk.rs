//! Follows control through linked code, and notes every address that an instruction holds.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::Reason;
use crate::bytes::{read_int, read_uint};
use crate::lift::decode::{
    INT3, common_filler, falls_through, filler_end, is_direct_branch, is_nop, is_zeros, may_not_return,
};
use crate::lift::extent::Regions;
use crate::lift::text::{claim, claim_unless, code_length, gap_length, mark};
use crate::model::{Object, Place, Rigid, SectionId};
use crate::skim::{Kind, Skimmed, skim};

/// The most entries that are read from what may be a jump table.
const TABLE_LIMIT: usize = 1 << 12;
/// How many of the latest callees a walk of regions remembers.
const CALLEES: usize = 1024;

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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum How {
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
    pub references: Vec<(u64, How)>,
    /// Places behind an instruction that does not fall through, where the walk had no marks to set.
    pub stops: Vec<Place>,
    pub dispatches: Vec<Place>,
    /// Blocks within functions that only a jump through a table can reach.
    pub blocks: Vec<Place>,
    pub rigid: Vec<Rigid>,
}

impl Found {
    pub fn absorb(&mut self, mut other: Self) {
        self.references.append(&mut other.references);
        self.stops.append(&mut other.stops);
        self.dispatches.append(&mut other.dispatches);
        self.blocks.append(&mut other.blocks);
        self.rigid.append(&mut other.rigid);
    }
}

pub(super) struct Walker<'w> {
    object: &'w Object<'w>,
    id: SectionId,
    data: &'w [u8],
    address: u64,
    decoder: Decoder<'w>,
    /// The marks of the section from `base` on.
    marks: &'w mut [u8],
    base: u32,
    /// From the first address of code to the last.
    code: Range<u64>,
    /// What numbers in instructions may count from, besides the instruction.
    origins: [Option<u64>; 2],
    pending: Vec<u32>,
    /// The addresses that the code of this walk uses, of which some may be jump tables.
    operands: Vec<u64>,
    operands_in_code: BTreeSet<u64>,
    callees: Vec<u64>,
    pub found: Found,
}

/// No compiler writes these, and much data decodes to them.
pub(super) fn is_improbable(instruction: &Instruction) -> bool {
    is_zeros(instruction) || instruction.is_privileged() && instruction.mnemonic() != Mnemonic::Hlt
}

impl<'w> Walker<'w> {
    pub fn new(object: &'w Object, id: SectionId, base: u32, marks: &'w mut [u8]) -> Self {
        let (section, loaded) = (object.section(id), object.loaded.as_ref());
        Self {
            object,
            id,
            data: &section.data,
            address: section.address,
            decoder: Decoder::new(object.bitness, &section.data, DecoderOptions::NONE),
            marks,
            base,
            code: loaded.map_or(0..0, |loaded| loaded.code.clone()),
            origins: loaded.map_or([None; 2], |loaded| {
                [
                    loaded.has_absolute_addresses.then_some(0),
                    loaded.base.filter(|_| object.bitness == 64 || object.is_elf()),
                ]
            }),
            pending: Vec::new(),
            operands: Vec::new(),
            operands_in_code: BTreeSet::new(),
            callees: Vec::new(),
            found: Found::default(),
        }
    }

    fn has(&self, at: u32, marks: u8) -> bool {
        self.marks.get((at - self.base) as usize).is_some_and(|found| found & marks != 0)
    }

    fn marks_in(&self, range: Range<u32>) -> &[u8] {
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

    /// Walks a region that is known to be code, from the places where control enters it.
    pub fn walk_region(&mut self, region: Range<u32>, roots: impl Iterator<Item = u32>) {
        let dispatches = self.found.dispatches.len();
        self.callees.resize(CALLEES, u64::MAX);
        roots.filter(|root| region.contains(root)).for_each(|root| self.pending.push(root));
        self.drain(&region, true);
        let mut at = region.start;
        while let start = at + code_length(self.marks_in(at..region.end)) as u32
            && start < region.end
        {
            let end = start + gap_length(self.marks_in(start..region.end)) as u32;
            if filler_end(self.object, self.id, start..end) < end {
                self.read_gap(start..end, &region);
            }
            at = end;
        }
        self.finish(dispatches);
    }

    /// Walks from one more place in a region.
    pub fn walk_more(&mut self, region: Range<u32>, root: u32) {
        self.pending.push(root);
        self.drain(&region, true);
        self.finish(0);
    }

    /// Walks code that lies between the regions, where nothing but control itself says what is code.
    pub fn walk_between(&mut self, regions: &Regions, root: u32) {
        let around = regions.around(root, self.data.len() as u32);
        let start = regions.holding(around.start).map_or(around.start, |before| before.end);
        self.pending.push(root);
        self.drain(&(start..around.end), false);
        self.finish(0);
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
    fn is_sound(&mut self, mut at: u32, region: &Range<u32>) -> bool {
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
                    let rigid = Rigid { section: self.id, range: region.clone(), reason: Reason::Undecodable };
                    return self.found.rigid.push(rigid);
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
            self.found.references.push((self.address + u64::from(at), How::JumpedTo));
        }
    }

    /// Does as [`Self::decode_over`] for instruction after instruction, for as long as they go on, can be skimmed, and need no
    /// closer look. Tells where the last one ends.
    fn skim_on<const BITNESS: u32>(&mut self, mut at: u32, region: &Range<u32>, is_sized: bool) -> (u32, Then) {
        let (data, has_origins, limit, base) = (self.data, self.origins != [None; 2], region.end, self.base);
        while let Some(skimmed) = skim(data, at, BITNESS)
            && let end = at + skimmed.len
            && end <= limit
        {
            let (kind, marks) = (skimmed.kind(), &mut self.marks[(at - base) as usize..]);
            if kind == Kind::Plain {
                if has_origins && skimmed.has_word() || !claim_unless(marks, skimmed.len, 0) {
                    break;
                }
                at = end;
                continue;
            }
            let next = self.address + u64::from(end);
            let target = next.wrapping_add_signed(skimmed.distance()) & u64::MAX >> (64 - BITNESS);
            let may_name_code = kind == Kind::Relative && (self.origins[0].is_some() || self.code.contains(&target));
            if may_name_code || !claim_unless(marks, skimmed.len, 0) {
                break;
            }
            at = end;
            match kind {
                Kind::Branch => _ = self.note_branch(How::BranchedTo, target, next, region, true),
                Kind::Call => match self.note_branch(How::Called, target, next, region, true) {
                    true if is_sized && at < limit => {}
                    true => return (at, Then::MayEnd),
                    false => return (at, Then::Data),
                },
                Kind::Jump => {
                    self.note_branch(How::JumpedTo, target, next, region, true);
                    return (at, Then::Stops);
                }
                Kind::Return => return (at, Then::Stops),
                Kind::Plain | Kind::Relative => self.operands.push(target),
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
        if !claim_unless(marks, len, 0) {
            claim(marks, len);
            let range = range.start.saturating_sub(15)..range.end + 15;
            self.found.rigid.push(Rigid { section: self.id, range, reason: Reason::FixedSequence });
        }
    }

    /// Notes the addresses in an instruction. False if it is a call over data.
    fn note(&mut self, instruction: &Instruction, region: &Range<u32>, is_proved: bool) -> bool {
        if is_direct_branch(instruction) {
            let how = match instruction.is_call_near() {
                true => How::Called,
                false if instruction.is_jcc_short_or_near() => How::BranchedTo,
                false => How::JumpedTo,
            };
            return self.note_branch(how, instruction.near_branch_target(), instruction.next_ip(), region, is_proved);
        }
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let how = || match instruction.mnemonic() {
            Mnemonic::Lea => How::Taken,
            _ if index != Register::None => How::Tabled,
            _ => How::Read(instruction.memory_size().size().clamp(1, 64) as u8),
        };
        if base == Register::RIP {
            self.note_operand(instruction.memory_displacement64(), how);
        } else {
            if instruction.memory_displ_size() >= 4 {
                let [absolute, rebased] = self.origins;
                // 64-bit code reaches only tables from the image's base.
                let rebased = rebased
                    .filter(|_| base != Register::None && (index != Register::None || self.object.bitness == 32));
                for origin in [absolute, rebased].into_iter().flatten() {
                    let address = origin.wrapping_add(instruction.memory_displacement64())
                        & u64::MAX >> (64 - self.object.bitness);
                    let is_plain = origin == 0 && base == Register::None || instruction.mnemonic() == Mnemonic::Lea;
                    self.note_operand(address, || if is_plain { how() } else { How::Tabled });
                }
            }
            if instruction.flow_control() == FlowControl::IndirectBranch
                && (instruction.op0_kind() == OpKind::Register || base != Register::None || index != Register::None)
            {
                self.found.dispatches.push(self.id.at(instruction.ip().wrapping_sub(self.address) as u32));
            }
        }
        if self.origins[0].is_some() && matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Push | Mnemonic::Add)
        {
            let number = instruction.try_immediate(instruction.op_count().saturating_sub(1));
            number.into_iter().for_each(|number| self.note_operand(number, || How::Taken));
        }
        true
    }

    fn note_operand(&mut self, address: u64, how: impl Fn() -> How) {
        self.operands.push(address);
        if self.code.contains(&address) {
            self.operands_in_code.insert(address);
            self.found.references.push((address, how()));
        }
    }

    /// `next` is the address of the instruction behind the branch.
    #[inline(always)]
    fn note_branch(&mut self, how: How, address: u64, next: u64, region: &Range<u32>, is_proved: bool) -> bool {
        let offset = u32::try_from(address.wrapping_sub(self.address)).ok().filter(|offset| region.contains(offset));
        // `call 1f; 1: pop` learns its own address, and may jump over data to do so.
        let pops = how == How::Called
            && offset
                .is_some_and(|at| address == next || address > next && matches!(self.data[at as usize], 0x58..=0x5f));
        match offset.filter(|_| pops || how != How::Called) {
            Some(at) if is_proved => self.pending.push(at),
            Some(at) => self.marks[(at - self.base) as usize] |= mark::TARGET,
            None if how == How::Called && self.was_called(address) => {}
            None => self.found.references.push((address, how)),
        }
        !pops || address == next
    }

    /// Most calls go to a few functions, which need to be noted only once.
    fn was_called(&mut self, address: u64) -> bool {
        let slot = self.callees.get_mut((address >> 4) as usize % CALLEES);
        slot.is_some_and(|slot| std::mem::replace(slot, address) == address)
    }

    /// Reads what control was not seen to reach in a region: the cases of a switch, and any tables. Only a block that
    /// decodes up to its jump or return counts.
    fn read_gap(&mut self, gap: Range<u32>, region: &Range<u32>) {
        // Where each instruction starts, and those that may hold an address.
        let (mut starts, mut block) = (Vec::new(), Vec::new());
        let (mut instruction, mut at) = (Instruction::default(), gap.start);
        while at < gap.end {
            let filler = common_filler(&self.data[at as usize..]).filter(|_| starts.is_empty());
            let is_blank = |it: &Skimmed| {
                it.kind() == Kind::Return || it.kind() == Kind::Plain && (self.origins == [None; 2] || !it.has_word())
            };
            if let Some(length) = filler {
                at += length as u32;
                continue;
            }
            let (len, stops) = match skim(self.data, at, self.object.bitness).filter(is_blank) {
                Some(blank) => (blank.len, blank.kind() == Kind::Return),
                None if !self.decode(at, &mut instruction) || is_improbable(&instruction) => break,
                None if starts.is_empty() && (is_nop(&instruction) || instruction.code() == Code::Int3) => {
                    at += instruction.len() as u32;
                    continue;
                }
                None => {
                    block.push(instruction);
                    (instruction.len() as u32, !falls_through(&instruction))
                }
            };
            starts.push(at);
            at += len;
            if at < gap.end && !stops {
                continue;
            }
            let addresses = self.address + u64::from(starts[0])..self.address + u64::from(at);
            if at > gap.end || self.operands_in_code.range(addresses).next().is_some() {
                break;
            }
            self.found.blocks.push(self.id.at(starts[0]));
            starts.drain(..).for_each(|start| self.marks[(start - self.base) as usize] |= mark::TENTATIVE);
            block.drain(..).for_each(|instruction| _ = self.note(&instruction, region, false));
        }
    }

    /// If the code jumps through a register, reads each address that it uses as a table, in each way that compilers
    /// write one, for as long as the entries land in code.
    fn finish(&mut self, earlier_dispatches: usize) {
        let mut operands = std::mem::take(&mut self.operands);
        if self.found.dispatches.len() > earlier_dispatches {
            operands.sort_unstable();
            operands.dedup();
            for (nth, &table) in operands.iter().enumerate() {
                let bytes = self.object.bytes_at(table);
                let room = operands.get(nth + 1).map_or(usize::MAX, |next| (next - table) as usize);
                let bytes = &bytes[..bytes.len().min(room.max(8))];
                let mut read = |size: usize, target: &dyn Fn(&[u8]) -> u64| {
                    let targets = bytes.chunks_exact(size).take(TABLE_LIMIT).map(target);
                    let targets = targets.take_while(|target| self.code.contains(target));
                    self.found.references.extend(targets.map(|target| (target, How::Tabled)));
                };
                read(4, &|entry| table.wrapping_add_signed(read_int(entry)));
                if let Some(base) = self.origins[1] {
                    read(4, &|entry| base.wrapping_add_signed(read_int(entry)));
                }
                if self.origins[0].is_some() {
                    read(self.object.pointer_size().into(), &read_uint);
                }
            }
        }
        operands.clear();
        self.operands_in_code.clear();
        self.operands = operands;
    }
}
