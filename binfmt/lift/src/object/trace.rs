//! Follows an address from the instruction that forms it, through registers, to all that is done with it.
//!
//! A difference of two labels in one section is a plain number in the object. It shows only here, as arithmetic on a
//! register that holds an address of code. The same walk finds the base of a table of offsets.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use padfn_format::model::{Object, Reloc, RelocKind};
use padfn_format::place::{Place, SectionId};

use super::lifter::Lifter;
use crate::decode::{Reader, Step, falls_through, has_memory_operand, is_call, is_operand_nop};
use crate::mark;
use crate::no_return::never_returns;
use crate::skim::{Kind, skim};

/// The most instructions that one address is followed through. Past it, the address counts as lost from sight.
const STEP_LIMIT: usize = 1 << 15;
/// The steps that all the addresses of an object may take together: so many, and so many more for each byte of its code. Past
/// them, no code moves in a section whose address is yet to be followed.
const SPARE_STEPS: usize = 1 << 24;
const STEPS_PER_BYTE: usize = 64;
/// A use takes memory, so it counts as this many steps.
const STEPS_PER_USE: usize = 32;
/// A run of this many instructions is worth remembering: unrolled code takes the address of one table again and again.
const LONG_RUN: usize = 8;
/// How far a table's entry is followed to the addition of the base.
const ENTRY_LOOKAHEAD: usize = 16;

/// An offset from a section's start, which a biased pointer may put outside the section.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Address {
    pub section: SectionId,
    pub offset: i64,
}

impl Address {
    fn plus(self, constant: i64) -> Self {
        Self { offset: self.offset.saturating_add(constant), ..self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum UseKind {
    /// It is put in a register.
    Taken,
    /// So many bytes are read or written there.
    Read(u32),
    /// Memory is read there, at a variable distance.
    Indexed,
    /// An entry of this size is read from a table there, and the table's address is added to it.
    Table { size: u8, signed: bool },
    /// Something other than a constant is added.
    Summed,
    /// It goes where it cannot be followed.
    Escapes,
    /// It comes from adding a constant to this offset.
    OffsetFrom(i64),
    /// It is the base of the relative relocation with this index, in the user's section.
    BaseOf(usize),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Use {
    pub address: Address,
    pub kind: UseKind,
    /// The instruction that does it.
    pub by: Place,
}

impl Use {
    /// Whether it does more with an address of code than pass it on.
    pub fn is_arithmetic_on_code(&self, object: &Object) -> bool {
        !matches!(self.kind, UseKind::Taken | UseKind::Escapes | UseKind::BaseOf(_))
            && object.is_code(self.address.section)
    }
}

pub(crate) struct Traced {
    pub uses: Vec<Use>,
    /// The sections with an address that there were no steps left to follow.
    pub unfollowed: Vec<SectionId>,
}

/// Follows the addresses that some instructions take.
pub fn all(lifter: &Lifter, mentions: &[Place]) -> Traced {
    let mut uses = Vec::new();
    let (mut info, mut seen) = (InstructionInfoFactory::new(), HashMap::default());
    let size: usize = lifter.code_sections().map(|id| lifter.text(id).marks.len()).sum();
    let (mut allowance, mut unfollowed) = (SPARE_STEPS + STEPS_PER_BYTE * size, Vec::new());
    for mentions in mentions.chunk_by(|one, next| one.section == next.section) {
        let id = mentions[0].section;
        let reader = Reader::new(lifter.object, id);
        let mut tracer = Tracer {
            lifter,
            reader,
            info: &mut info,
            uses: &mut uses,
            pending: Vec::new(),
            passed: HashMap::default(),
            suspended: Vec::new(),
            returned: Vec::new(),
            blocks: None,
            allowance: &mut allowance,
        };
        for mention in mentions {
            tracer.start(mention.offset);
            tracer.follow(&mut seen);
            unfollowed.extend(tracer.pending.drain(..).map(|holder| holder.address.section));
            unfollowed.dedup();
        }
    }
    Traced { uses, unfollowed }
}

/// A register holds an address on reaching an offset.
struct Holder {
    at: u32,
    register: Register,
    address: Address,
}

struct Tracer<'t, 'o> {
    lifter: &'t Lifter<'o>,
    reader: Reader<'o>,
    info: &'t mut InstructionInfoFactory,
    uses: &'t mut Vec<Use>,
    pending: Vec<Holder>,
    /// Where each long run of instructions that leave a register alone ends, and how many they are.
    passed: HashMap<(u32, Register), (u32, usize)>,
    /// Scratch registers behind calls that were followed. Each holds its address again if it is seen to last until a return.
    suspended: Vec<Holder>,
    /// The scratch registers that have lasted so.
    returned: Vec<Register>,
    /// The section's blocks that nothing falls into, once a jump through a register needs them.
    blocks: Option<Vec<u32>>,
    /// The steps that the object has left.
    allowance: &'t mut usize,
}

/// Whether the object's calling convention lets a callee overwrite a register.
fn is_scratch(object: &Object, register: Register) -> bool {
    use Register::{R8, R9, R10, R11, RAX, RCX, RDI, RDX, RSI};
    let is_system_v = object.bitness == 64 && !object.is_win64();
    matches!(register, RAX | RCX | RDX | R8 | R9 | R10 | R11) || is_system_v && matches!(register, RSI | RDI)
}

fn operand_register(instruction: &Instruction, operand: u32) -> Option<Register> {
    let is_register = operand < instruction.op_count() && instruction.op_kind(operand) == OpKind::Register;
    is_register.then(|| instruction.op_register(operand).full_register())
}

/// Whether an instruction works on a vector register, and has nothing to do with a general one.
fn is_vector_bystander(instruction: &Instruction, register: Register) -> bool {
    let may_be_implied = matches!(register, Register::RAX | Register::RCX | Register::RDX | Register::RDI);
    let operands = [0, 1, 2, 3].map(|operand| instruction.op_register(operand));
    let named = operands.into_iter().chain([instruction.memory_base(), instruction.memory_index()]);
    operands[..2].iter().any(|operand| operand.is_vector_register())
        && !may_be_implied
        && named.into_iter().all(|named| named.full_register() != register)
}

impl Tracer<'_, '_> {
    fn spend(&mut self, steps: usize) {
        *self.allowance = self.allowance.saturating_sub(steps);
    }

    fn note(&mut self, step: &Step, address: Address, kind: UseKind) {
        self.spend(STEPS_PER_USE);
        self.uses.push(Use { address, kind, by: self.reader.section.at(step.at) });
    }

    fn aim(&self, reloc: &Reloc, bias: i64) -> Option<Address> {
        let (section, offset) = self.lifter.object.aim(reloc, bias)?;
        self.lifter.leads_to_code[section.index()].then_some(Address { section, offset })
    }

    /// The instruction leaves `address` in its first operand.
    fn hold(&mut self, step: &Step, address: Address) {
        let object = self.lifter.object;
        let Some(register) = operand_register(&step.instruction, 0).filter(|register| register.is_gpr()) else {
            return self.note(step, address, UseKind::Escapes);
        };
        // Of data, only tables of offsets are worth following.
        let offset = address.offset.clamp(0, u32::MAX.into()) as u32;
        let section = object.section(address.section);
        let near = &section.relocs[section.relocs_in(offset.saturating_sub(8)..offset.saturating_add(1))];
        if object.is_code(address.section) || near.iter().any(Reloc::is_relative) {
            self.pending.push(Holder { at: step.end, register, address });
        }
    }

    fn take(&mut self, step: &Step, address: Address) {
        self.note(step, address, UseKind::Taken);
        self.hold(step, address);
    }

    /// Looks at an instruction that mentions an address.
    fn start(&mut self, at: u32) {
        let Some(step) = self.reader.read(at) else { return };
        let (section, instruction) = (self.reader.section, &step.instruction);
        if instruction.is_call_near() {
            if let Some((register, at)) = self.reader.program_counter(&step) {
                let address = Address { section, offset: step.end.into() };
                self.pending.push(Holder { at, register: register.full_register(), address });
            }
            return;
        }
        let is_relative = instruction.is_ip_rel_memory_operand() || step.relative_reloc().is_some();
        let (has_base, has_index) =
            (instruction.memory_base() != Register::None, instruction.memory_index() != Register::None);
        match step.displacement_reloc() {
            None if is_relative => {
                let address = Address { section, offset: step.resolved_target().unwrap_or(0) };
                self.operand(&step, address, false);
            }
            Some(reloc) if reloc.kind == RelocKind::Slot && instruction.mnemonic() == Mnemonic::Mov => {
                let symbol = self.lifter.object.symbol_of(reloc);
                if let Some(section) = symbol.section {
                    self.take(&step, Address { section, offset: symbol.value });
                }
            }
            Some(reloc) if reloc.is_relative() == is_relative => {
                let bias = if is_relative { step.end - reloc.offset } else { 0 };
                if let Some(address) = self.aim(reloc, bias.into()) {
                    self.operand(&step, address, has_index || has_base && reloc.kind == RelocKind::Absolute);
                }
            }
            _ => {}
        }
        let Some(reloc) = step.immediate_reloc().filter(|reloc| !reloc.is_relative()) else { return };
        let Some(address) = self.aim(reloc, 0) else { return };
        match (reloc.kind, instruction.mnemonic()) {
            (RelocKind::Absolute, Mnemonic::Mov) => self.take(&step, address),
            (RelocKind::Absolute, Mnemonic::Add | Mnemonic::Sub) => self.note(&step, address, UseKind::Summed),
            (_, Mnemonic::Cmp) => self.note(&step, address, UseKind::Taken),
            _ => self.note(&step, address, UseKind::Escapes),
        }
    }

    /// The instruction's memory operand is `address`, perhaps plus a variable.
    fn operand(&mut self, step: &Step, address: Address, variable: bool) {
        match (step.instruction.mnemonic() == Mnemonic::Lea, variable) {
            _ if is_operand_nop(&step.instruction) => self.note(step, address, UseKind::Escapes),
            (true, false) => self.take(step, address),
            (true, true) => self.note(step, address, UseKind::Summed),
            (false, false) => {
                self.note(step, address, UseKind::Read(step.instruction.memory_size().size().max(1) as u32))
            }
            (false, true) => self.note(step, address, UseKind::Indexed),
        }
    }

    /// Leaves holders pending only if the object has no steps left. `seen` is only lent for its memory.
    fn follow(&mut self, seen: &mut HashMap<(u32, Register), Address>) {
        seen.clear();
        seen.shrink_to(1 << 10);
        self.suspended.clear();
        self.returned.clear();
        let mut budget = STEP_LIMIT;
        while let Some(mut holder) = self.pending.pop() {
            if *self.allowance == 0 {
                self.pending.push(holder);
                return self.pending.append(&mut self.suspended);
            }
            budget -= self.pass_bystanders(&mut holder, budget - 1);
            let Some(step) = self.reader.read(holder.at) else { continue };
            match seen.entry((holder.at, holder.register)) {
                Entry::Vacant(slot) => _ = slot.insert(holder.address),
                Entry::Occupied(slot) => {
                    // Two values meet, as when a loop steps a pointer.
                    if *slot.get() != holder.address {
                        self.note(&step, holder.address, UseKind::Summed);
                    }
                    continue;
                }
            }
            let survives = self.transfer(&step, &holder);
            let found_table = self
                .uses
                .last()
                .is_some_and(|last| matches!(last.kind, UseKind::Table { .. }) && last.by.offset == step.at);
            if found_table && !self.lifter.object.is_code(holder.address.section) {
                break;
            }
            let before = self.pending.len();
            if survives {
                self.spread(&step, &holder);
            }
            let steps = 1 + self.pending.len() - before;
            self.spend(steps);
            budget = budget.saturating_sub(steps);
            if budget == 0 {
                self.note(&step, holder.address, UseKind::Escapes);
                break;
            }
        }
        self.pending.clear();
    }

    /// Carries a holder past at most `limit` instructions that go on and are seen to leave its register alone, and tells how
    /// many they are. Two values that meet among them still do at the next instruction.
    fn pass_bystanders(&mut self, holder: &mut Holder, limit: usize) -> usize {
        let (object, register) = (self.lifter.object, holder.register);
        let (data, key) = (&object.section(self.reader.section).data, (holder.at, register));
        if let Some(&(end, count)) = self.passed.get(&key).filter(|&&(_, count)| count <= limit) {
            holder.at = end;
            return count;
        }
        let pass = |_: &usize| {
            let length = match skim(data, holder.at, object.bitness) {
                Some(skimmed) if !matches!(skimmed.kind(), Kind::Plain | Kind::Relative) => None,
                Some(skimmed) if !skimmed.may_use(register) => Some(skimmed.len),
                _ => self
                    .reader
                    .decode(holder.at)
                    .filter(|found| is_vector_bystander(found, register))
                    .map(|found| found.len() as u32),
            };
            length.inspect(|length| holder.at += length).is_some()
        };
        let count = (0..limit).take_while(pass).count();
        self.spend(count);
        if (LONG_RUN..limit).contains(&count) {
            self.passed.insert(key, (holder.at, count));
        }
        count
    }

    /// Carries a holder to the instructions that can come next.
    fn spread(&mut self, step: &Step, holder: &Holder) {
        let section = self.reader.section;
        let text = self.lifter.text(section);
        let mut next = |at| self.pending.push(Holder { at, ..*holder });
        // Code with an unwind entry keeps to a calling convention. Other code may count on any register of its caller's.
        let is_followed = |target: &Place| {
            let has_frame = || !self.lifter.declared.frames.at(*target).is_empty();
            !is_call(&step.instruction) || target.section == section && !has_frame()
        };
        let destination = self.reader.destination(step).filter(is_followed);
        if let Some(target) = destination {
            if target.section != section {
                self.uses.push(Use { address: holder.address, kind: UseKind::Escapes, by: section.at(step.at) });
            } else {
                next(target.offset);
            }
        }
        let jump = section.at(step.at);
        if step.is_dispatch() && self.lifter.exact_jumps.contains(&jump) {
            let found = &self.lifter.found;
            for case in found.tables_of(jump..jump.plus(1)).flat_map(|table| found.cases(&found.tables[&table])) {
                if case.section == section {
                    next(case.offset);
                } else {
                    self.uses.push(Use { address: holder.address, kind: UseKind::Escapes, by: jump });
                }
            }
        } else if step.is_dispatch() && operand_register(&step.instruction, 0) != Some(holder.register) {
            // Any block that nothing falls into may be the target.
            let all = || (0..text.len()).filter(|&at| text.has(at, mark::AFTER_STOP)).collect();
            let (blocks, region) = (self.blocks.get_or_insert_with(all), text.region_around(step.at));
            let rank = |offset| blocks.partition_point(|&at| at < offset);
            blocks[rank(region.start)..rank(region.end)].iter().copied().for_each(&mut next);
        }
        let register = holder.register;
        match step.instruction.flow_control() {
            FlowControl::Return if is_scratch(self.lifter.object, register) && !self.returned.contains(&register) => {
                self.returned.push(register);
                self.pending.extend(self.suspended.extract_if(.., |other| other.register == register));
            }
            _ if !falls_through(&step.instruction) => {}
            _ if !is_call(&step.instruction) => next(step.end),
            _ if text.regions.ends_at(step.end) => {}
            _ if step.relocs.iter().any(|reloc| never_returns(self.lifter.object.symbol_of(reloc).name)) => {}
            _ if !is_scratch(self.lifter.object, register) => next(step.end),
            _ if destination.is_none() => {}
            _ if self.returned.contains(&register) => next(step.end),
            _ => self.suspended.push(Holder { at: step.end, ..*holder }),
        }
    }

    /// Notes what an instruction does with a held address. False if it overwrites the register.
    fn transfer(&mut self, step: &Step, &Holder { register, address, .. }: &Holder) -> bool {
        let instruction = &step.instruction;
        let (mut reads, mut overwrites) = (false, false);
        for used in self
            .info
            .info(instruction)
            .used_registers()
            .iter()
            .filter(|used| used.register().full_register() == register)
        {
            reads |= !matches!(used.access(), OpAccess::Write | OpAccess::CondWrite);
            overwrites |= matches!(used.access(), OpAccess::Write | OpAccess::ReadWrite);
        }
        let in_address =
            [instruction.memory_base(), instruction.memory_index()].map(|part| part.full_register() == register);
        if in_address.contains(&true) && has_memory_operand(instruction) && !step.is_nop() {
            self.dereference(step, register, address);
        } else if reads && instruction.flow_control() == FlowControl::Next && !step.is_nop() {
            self.compute(step, register, address);
        }
        let is_result = instruction.flow_control() == FlowControl::Return && register == Register::RAX;
        if is_result || is_call(instruction) && !reads {
            self.note(step, address, UseKind::Escapes);
        }
        step.is_nop() || !overwrites
    }

    /// The address that results from adding an operand's constant or relocation to `address`.
    fn add(&mut self, step: &Step, address: Address, reloc: Option<&Reloc>, constant: i64) -> Option<Address> {
        let Some(reloc) = reloc else {
            let constant = if self.lifter.object.bitness == 32 { (constant as i32).into() } else { constant };
            if constant != 0 {
                self.note(step, address.plus(constant), UseKind::OffsetFrom(address.offset));
            }
            return Some(address.plus(constant));
        };
        if reloc.is_relative() && address.section == self.reader.section {
            let nth = step.relocs.iter().position(|other| other.index == reloc.index)?;
            self.note(step, address, UseKind::BaseOf(step.first_reloc + nth));
            return self.aim(reloc, address.offset.saturating_sub(reloc.offset.into()));
        }
        if reloc.kind != RelocKind::GotBase {
            self.note(step, address, UseKind::Summed);
        }
        None
    }

    fn dereference(&mut self, step: &Step, register: Register, address: Address) {
        let instruction = &step.instruction;
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        if instruction.mnemonic() == Mnemonic::Lea && index != Register::None && self.is_got_base(step, address) {
            return;
        }
        let Some(target) =
            self.add(step, address, step.displacement_reloc(), instruction.memory_displacement64() as i64)
        else {
            return;
        };
        self.operand(step, target, index != Register::None);
        let size = instruction.memory_size().size();
        let is_entry = base.full_register() == register && size == instruction.memory_index_scale() as usize;
        if target == address && index != Register::None && is_entry && self.adds_base(step, register) {
            self.note(
                step,
                address,
                UseKind::Table { size: size as u8, signed: instruction.mnemonic() != Mnemonic::Movzx },
            );
        }
    }

    /// Whether the entry that `load` reads is added to `base`, by it or soon after.
    fn adds_base(&mut self, load: &Step, base: Register) -> bool {
        let Some(entry) = operand_register(&load.instruction, 0) else { return false };
        if load.instruction.mnemonic() == Mnemonic::Add {
            return entry == base;
        }
        let mut at = load.end;
        for _ in 0..ENTRY_LOOKAHEAD {
            let Some(Step { instruction, end, .. }) = self.reader.read(at) else { break };
            let pair = match instruction.mnemonic() {
                Mnemonic::Add => [operand_register(&instruction, 0), operand_register(&instruction, 1)],
                Mnemonic::Lea if instruction.memory_index_scale() == 1 && instruction.memory_displacement64() == 0 => {
                    [instruction.memory_base(), instruction.memory_index()].map(|part| Some(part.full_register()))
                }
                _ => [None; 2],
            };
            if entry != base && pair.contains(&Some(base)) && pair.contains(&Some(entry)) {
                return true;
            }
            let changes_base = operand_register(&instruction, 0) == Some(base)
                && !matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test);
            if changes_base || !falls_through(&instruction) {
                break;
            }
            at = end;
        }
        false
    }

    /// The instruction reads the register as a value.
    fn compute(&mut self, step: &Step, register: Register, address: Address) {
        use Mnemonic::*;
        let instruction = &step.instruction;
        let is_first = operand_register(instruction, 0) == Some(register);
        match (instruction.mnemonic(), instruction.try_immediate(1)) {
            (Cmp | Test, _) => {}
            (Mov, _) => self.hold(step, address),
            (Cmova | Cmovae | Cmovb | Cmovbe | Cmove | Cmovne | Cmovg | Cmovge | Cmovl | Cmovle, _)
            | (Cmovo | Cmovno | Cmovp | Cmovnp | Cmovs | Cmovns, _) => {
                if !is_first {
                    self.hold(step, address);
                }
            }
            (operation @ (Add | Sub), Ok(constant)) if is_first && (operation == Add || step.relocs.is_empty()) => {
                let constant = if operation == Sub { constant.wrapping_neg() } else { constant };
                if let Some(sum) = self.add(step, address, step.immediate_reloc(), constant as i64) {
                    self.take(step, sum);
                }
            }
            // These give all ones or all zeros, whatever the register held.
            (Or, Ok(ones)) if ones as i32 == -1 => {}
            (Sbb, _) if operand_register(instruction, 0) == operand_register(instruction, 1) => {}
            (Add, _) if self.is_got_base(step, address) => {}
            (Add | Sub | Adc | Sbb | Inc | Dec | Or, _) => self.note(step, address, UseKind::Summed),
            _ => self.note(step, address, UseKind::Escapes),
        }
    }

    /// In the large code model, the distance to the GOT is put in a register just before it is added.
    fn is_got_base(&self, step: &Step, address: Address) -> bool {
        let section = self.lifter.object.section(self.reader.section);
        let near = &section.relocs[section.relocs_in(step.at.saturating_sub(64)..step.at)];
        near.iter().any(|reloc| {
            let base = i64::from(reloc.offset).saturating_sub(reloc.addend);
            reloc.kind == RelocKind::GotBase
                && reloc.size == 8
                && address == Address { section: self.reader.section, offset: base }
        })
    }
}
