//! Follows an address of code a short way from the instruction that takes it, to see whether the bytes there are read.
//!
//! It needs no analysis of the file, so it serves objects, linked files, and addresses that another object defines. It
//! tracks registers and stack slots, through branches and into the functions that the address is passed to.

use foldhash::HashMap;
use iced_x86::{ConditionCode, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use padfn_format::model::{Object, Reloc, RelocKind};
use padfn_format::place::Place;

use crate::Declared;
use crate::decode::{Reader, Step, accesses_operand, falls_through, has_memory_operand, is_call, is_direct_branch};
use crate::imports::Imports;
use crate::no_return::never_returns;

/// The most instructions that one address is followed through, over all paths.
const STEP_LIMIT: usize = 128;
/// How many calls deep it is followed.
const CALL_DEPTH: u8 = 2;
/// On i386, the bytes of the stack that hold the arguments which can be `memcpy`'s source.
const STACK_ARGUMENTS: i64 = 16;

/// Most readers take the addresses of their bytes in this many registers. What later ones hold is left over from other calls.
const READ_ARGUMENTS: usize = 2;
/// Parts of the names of the readers that take one in the next register too.
const LATE_READER_STEMS: [&[u8]; 4] = [b"memmem", b"ProcessMemory", b"memcpy_s", b"memmove_s"];

const SYSTEM_V_ARGUMENTS: &[Register] =
    &[Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];
const WIN64_ARGUMENTS: &[Register] = &[Register::RCX, Register::RDX, Register::R8, Register::R9];
/// Those of `regparm` and `fastcall`.
const I386_ARGUMENTS: &[Register] = &[Register::RAX, Register::RDX, Register::RCX];

/// Parts of the names of functions that read the bytes at an argument, as in `__memcpy_chk` or `__asan_memmove`.
const READER_STEMS: [&[u8]; 8] =
    [b"memcpy", b"mempcpy", b"memmove", b"memcmp", b"CopyMemory", b"MoveMemory", b"ProcessMemory", b"VirtualProtect"];
/// The whole names of others. Code is passed to `mprotect` in order to be patched.
const READERS: [&[u8]; 14] = [
    b"bcopy",
    b"bcmp",
    b"memccpy",
    b"memchr",
    b"memmem",
    b"strncpy",
    b"write",
    b"pwrite",
    b"pwrite64",
    b"fwrite",
    b"send",
    b"WriteFile",
    b"mprotect",
    b"mremap",
];

/// What an address points at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pointee {
    Code(Place),
    /// The symbol with this index, which another object defines.
    Undefined(u32),
}

/// How an instruction gives an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// By a relocation, a pointer or a distance from itself.
    Reference,
    /// As a number, which may equal an address by chance.
    Number,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Use {
    /// Bytes from there on are read or written.
    Read(Pointee),
    /// It is subtracted, or compared for order, as the bound of a range is.
    Bound(Pointee),
    /// It is compared for equality.
    Compared(Pointee),
    /// This constant is added to it.
    Offset(Pointee, i64),
    /// A variable is added to it.
    Indexed(Pointee),
}

/// A stack slot that holds an address.
#[derive(Clone, Copy)]
struct Slot {
    /// The stack pointer or the frame pointer.
    base: Register,
    offset: i64,
    pointee: Pointee,
}

/// Where a path has got to, and what holds addresses there.
#[derive(Clone)]
struct Path {
    at: Place,
    depth: u8,
    registers: [Option<Pointee>; 16],
    slots: Vec<Slot>,
}

impl Path {
    fn holds_nothing(&self) -> bool {
        self.slots.is_empty() && self.registers.iter().all(Option::is_none)
    }

    fn register(&self, register: Register) -> Option<Pointee> {
        register.is_gpr().then(|| self.registers[register.full_register().number()])?
    }

    fn set_register(&mut self, register: Register, pointee: Option<Pointee>) {
        if register.is_gpr() {
            self.registers[register.full_register().number()] = pointee;
        }
    }

    fn slot(&self, base: Register, offset: i64) -> Option<Pointee> {
        self.slots.iter().find(|slot| (slot.base, slot.offset) == (base, offset)).map(|slot| slot.pointee)
    }

    fn set_slot(&mut self, base: Register, offset: i64, pointee: Option<Pointee>) {
        self.slots.retain(|slot| (slot.base, slot.offset) != (base, offset));
        self.slots.extend(pointee.map(|pointee| Slot { base, offset, pointee }));
    }

    /// Forgets the slots that a store of so many bytes overlaps.
    fn clear_slots(&mut self, base: Register, offset: i64, size: usize) {
        self.slots.retain(|slot| slot.base != base || !(offset..offset + size as i64).contains(&slot.offset));
    }

    fn move_stack_pointer(&mut self, amount: i64) {
        self.slots.iter_mut().filter(|slot| slot.base == Register::RSP).for_each(|slot| slot.offset -= amount);
    }
}

/// What the name of the function that a call or a jump goes to says of it.
#[derive(Clone, Copy)]
struct Callee {
    /// It reads the bytes at its arguments.
    is_reader: bool,
    /// It takes one such argument in a later register.
    is_late_reader: bool,
    never_returns: bool,
}

pub(super) struct Flow<'f> {
    object: &'f Object<'f>,
    imports: &'f Imports<'f>,
    declared: &'f Declared,
    is_followed: &'f dyn Fn(Pointee, Source) -> bool,
    reader: Option<Reader<'f>>,
    info: InstructionInfoFactory,
    pending: Vec<Path>,
    /// The targets of the conditional jumps that have been followed.
    branched_to: Vec<Place>,
    /// By the destinations of calls and jumps that have no relocation. Most go to a few functions.
    callees: HashMap<Place, Callee>,
}

impl<'f> Flow<'f> {
    /// `is_followed` says which addresses are of interest.
    pub fn new(
        object: &'f Object,
        imports: &'f Imports,
        declared: &'f Declared,
        is_followed: &'f dyn Fn(Pointee, Source) -> bool,
    ) -> Self {
        let info = InstructionInfoFactory::new();
        Self {
            object,
            imports,
            declared,
            is_followed,
            reader: None,
            info,
            pending: Vec::new(),
            branched_to: Vec::new(),
            callees: HashMap::default(),
        }
    }

    fn reader(&mut self, place: Place) -> &mut Reader<'f> {
        self.reader.take_if(|reader| reader.section != place.section);
        self.reader.get_or_insert_with(|| Reader::new(self.object, place.section))
    }

    /// Reports each use of the addresses that the code from `start` on takes, and gives the one that its first instruction does.
    pub fn follow(&mut self, start: Place, mut report: impl FnMut(Use)) -> Option<Pointee> {
        let mut path = Path { at: start, depth: 0, registers: [None; 16], slots: Vec::new() };
        let first = self.reader(start).read(start.offset).filter(Step::relocs_fit)?;
        if first.instruction.flow_control() != FlowControl::Next {
            return None;
        }
        let taken = self.value(&path, &first, first.instruction.op_count().saturating_sub(1));
        self.pending.clear();
        self.branched_to.clear();
        for _ in 0..STEP_LIMIT {
            if !self.advance(&mut path, &mut report) || path.holds_nothing() {
                let Some(other) = self.pending.pop() else { break };
                path = other;
            }
        }
        taken
    }

    /// Takes a path past one instruction. False if it ends there.
    fn advance(&mut self, path: &mut Path, report: &mut impl FnMut(Use)) -> bool {
        let Some(step) = self.reader(path.at).read(path.at.offset).filter(Step::relocs_fit) else { return false };
        let (instruction, next) = (&step.instruction, path.at.section.at(step.end));
        if instruction.flow_control() == FlowControl::Next {
            self.note_uses(path, &step, report);
            self.transfer(path, &step);
            path.at = next;
            return true;
        }
        let destination = self.reader(path.at).destination(&step);
        let Callee { is_reader: is_read, is_late_reader, never_returns } = self.callee(path.at, &step, destination);
        if is_read {
            let count = READ_ARGUMENTS + usize::from(is_late_reader);
            self.arguments(path, count).for_each(|pointee| report(Use::Read(pointee)));
        }
        if is_call(instruction) {
            let callee = destination.filter(|_| !is_read && path.depth < CALL_DEPTH).map(|at| self.enter(path, at));
            self.pending.extend(callee.filter(|callee| !callee.holds_nothing()));
            self.leave_call(path);
            if never_returns || self.declared.ends_function(next) {
                return false;
            }
        } else if let Some(at) = destination.filter(|_| !is_read) {
            if !falls_through(instruction) {
                path.at = at;
                return true;
            }
            if !self.branched_to.contains(&at) {
                self.branched_to.push(at);
                self.pending.push(Path { at, ..path.clone() });
            }
        }
        path.at = next;
        falls_through(instruction)
    }

    fn argument_registers(&self) -> &'static [Register] {
        match self.object.bitness {
            32 => I386_ARGUMENTS,
            _ if self.object.is_win64() => WIN64_ARGUMENTS,
            _ => SYSTEM_V_ARGUMENTS,
        }
    }

    fn arguments(&self, path: &Path, count: usize) -> impl Iterator<Item = Pointee> {
        let registers = if self.object.bitness == 32 { &[] } else { &self.argument_registers()[..count] };
        let in_registers = registers.iter().filter_map(|&register| path.register(register));
        in_registers.chain(path.slots.iter().filter(|slot| self.is_stack_argument(slot)).map(|slot| slot.pointee))
    }

    fn is_stack_argument(&self, slot: &Slot) -> bool {
        self.object.bitness == 32 && slot.base == Register::RSP && (0..STACK_ARGUMENTS).contains(&slot.offset)
    }

    /// The path into a callee, which sees only its arguments.
    fn enter(&self, caller: &Path, at: Place) -> Path {
        let mut callee = Path { at, depth: caller.depth + 1, registers: [None; 16], slots: Vec::new() };
        for &register in self.argument_registers() {
            callee.set_register(register, caller.register(register));
        }
        callee.slots.extend(caller.slots.iter().filter(|slot| self.is_stack_argument(slot)));
        callee.move_stack_pointer(-i64::from(self.object.bitness / 8));
        callee
    }

    /// Forgets what a callee may overwrite.
    fn leave_call(&self, path: &mut Path) {
        for &register in self.argument_registers().iter().chain(&[Register::RAX, Register::R10, Register::R11]) {
            path.set_register(register, None);
        }
        // Optimised code takes a constant address again. Only unoptimised code, with its frame pointer, keeps one in a variable.
        path.slots.retain(|slot| slot.base != Register::RSP);
    }

    fn callee(&mut self, at: Place, step: &Step, destination: Option<Place>) -> Callee {
        let key = destination.filter(|_| step.relocs.is_empty());
        if let Some(&known) = key.and_then(|key| self.callees.get(&key)) {
            return known;
        }
        let object = self.object;
        let slot = match destination {
            Some(target) => self.imports.slot_behind(target),
            None if has_memory_operand(&step.instruction) => self.imports.slot_of(at, &step.instruction),
            None => None,
        };
        let imported = slot.and_then(|slot| self.imports.at(slot));
        // A stub with no name leads to an IFUNC, which is how a static program calls its string functions.
        let is_stub = |target: Place| matches!(object.section(target.section).name, b".plt" | b".iplt");
        let is_ifunc = slot.is_some() && imported.is_none() && destination.is_some_and(is_stub);
        let labels = destination.map_or(&[][..], |target| self.declared.labels_at(target));
        let labels = labels.iter().map(|&(_, index)| object.symbols[index as usize].name);
        let mut names = step.relocs.iter().map(|reloc| object.symbol_of(reloc).name).chain(labels).chain(imported);
        let is_reader = is_ifunc || names.clone().any(is_reader);
        let is_late_reader = is_reader && names.clone().any(is_late_reader);
        let callee = Callee { is_reader, is_late_reader, never_returns: names.any(never_returns) };
        self.callees.extend(key.map(|key| (key, callee)));
        callee
    }

    fn note_uses(&mut self, path: &Path, step: &Step, report: &mut impl FnMut(Use)) {
        let instruction = &step.instruction;
        let has_register = instruction.memory_index() != Register::None
            || self.object.bitness == 64 && instruction.memory_base().is_gpr();
        if accesses_operand(instruction) {
            // The analysis itself pins the bytes that an operand names outright.
            let named = self
                .operand_address(path.at, step)
                .filter(|pointee| has_register || matches!(pointee, Pointee::Undefined(_)));
            named.into_iter().for_each(|pointee| report(Use::Read(pointee)));
        }
        let parts = [instruction.memory_base(), instruction.memory_index(), Register::RSP];
        if !is_simple(instruction) || parts.into_iter().any(|register| path.register(register).is_some()) {
            // A type's hash stands ahead of a function, so a read at a negative distance is not one of its code.
            for access in
                self.info.info(instruction).used_memory().iter().filter(|access| access.displacement() as i32 >= 0)
            {
                let held = [access.base(), access.index()].into_iter().filter_map(|register| path.register(register));
                held.for_each(|pointee| report(Use::Read(pointee)));
            }
        }
        match (instruction.mnemonic(), instruction.try_immediate(1).ok().filter(|_| step.relocs.is_empty())) {
            (Mnemonic::Add, Some(constant)) if self.value(path, step, 1).is_none() => {
                let offset = i64::from(constant as i32);
                self.value(path, step, 0).into_iter().for_each(|pointee| report(Use::Offset(pointee, offset)));
            }
            (Mnemonic::Add, _) => {
                [0, 1]
                    .into_iter()
                    .filter_map(|operand| self.value(path, step, operand))
                    .for_each(|pointee| report(Use::Indexed(pointee)));
            }
            (Mnemonic::Lea, _) => {
                let parts = [instruction.memory_base(), instruction.memory_index()];
                let offset = i64::from(instruction.memory_displacement32() as i32);
                for pointee in parts.into_iter().filter_map(|register| path.register(register)) {
                    report(if parts[1] == Register::None {
                        Use::Offset(pointee, offset)
                    } else {
                        Use::Indexed(pointee)
                    });
                }
            }
            _ => {}
        }
        // A test against a plain number tells a callback from the special values 0 and -1, and says nothing of a range.
        let has_no_number = instruction.try_immediate(1).is_err() || self.value(path, step, 1).is_some();
        let used = match instruction.mnemonic() {
            Mnemonic::Sub if has_no_number => Use::Bound,
            Mnemonic::Cmp if has_no_number && self.is_tested_for_order(path.at.section.at(step.end)) => Use::Bound,
            Mnemonic::Cmp => Use::Compared,
            _ => return,
        };
        [0, 1]
            .into_iter()
            .filter_map(|operand| self.value(path, step, operand))
            .for_each(|pointee| report(used(pointee)));
    }

    /// Whether the first instruction from `at` on that reads the flags asks for more than equality.
    fn is_tested_for_order(&mut self, at: Place) -> bool {
        const LOOKAHEAD: usize = 4;
        let reader = self.reader(at);
        let first = reader.decode(at.offset);
        let later = std::iter::successors(first, |earlier| reader.decode(earlier.next_ip32()));
        let tester = later.take(LOOKAHEAD).find(|instruction| instruction.rflags_read() != 0);
        tester.is_some_and(|tester| !matches!(tester.condition_code(), ConditionCode::e | ConditionCode::ne))
    }

    /// Updates what holds addresses.
    fn transfer(&mut self, path: &mut Path, step: &Step) {
        let instruction = &step.instruction;
        let (first, second) = (instruction.op0_register().full_register(), instruction.op1_register().full_register());
        let constant =
            instruction.try_immediate(1).ok().filter(|_| step.relocs.is_empty()).map(|number| i64::from(number as i32));
        let result = match instruction.mnemonic() {
            Mnemonic::Push => self.value(path, step, 0),
            Mnemonic::Pop => path.slot(Register::RSP, 0),
            Mnemonic::Mov | Mnemonic::Lea => self.value(path, step, 1),
            Mnemonic::Add | Mnemonic::And if constant.is_some() => self.value(path, step, 0),
            _ if instruction.condition_code() != ConditionCode::None && instruction.op_count() == 2 => {
                self.value(path, step, 1).or(path.register(first))
            }
            _ => None,
        };
        let writes_first = self.forget_written(path, instruction);
        path.move_stack_pointer(instruction.stack_pointer_increment().into());
        match (instruction.mnemonic(), first, constant) {
            (Mnemonic::Push, ..) => path.set_slot(Register::RSP, 0, result),
            _ if !writes_first => {}
            (Mnemonic::Add, Register::RSP, Some(amount)) => path.move_stack_pointer(amount),
            (Mnemonic::Sub, Register::RSP, Some(amount)) => path.move_stack_pointer(-amount),
            (_, Register::None, _) => {
                if let Some((base, offset)) = stack_operand(instruction) {
                    path.clear_slots(base, offset, instruction.memory_size().size());
                    path.set_slot(base, offset, result);
                }
            }
            (mnemonic, ..) => {
                path.set_register(first, result);
                path.slots.retain(|slot| slot.base != first);
                if (mnemonic, first, second) == (Mnemonic::Mov, Register::RBP, Register::RSP) {
                    let framed: Vec<_> = path.slots.iter().map(|&slot| Slot { base: Register::RBP, ..slot }).collect();
                    path.slots.extend(framed);
                }
            }
        }
    }

    /// Forgets the registers that an instruction writes, and tells whether it writes its first operand.
    fn forget_written(&mut self, path: &mut Path, instruction: &Instruction) -> bool {
        if is_simple(instruction) {
            let writes_first = !matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push);
            if writes_first {
                path.set_register(instruction.op0_register(), None);
            }
            if instruction.is_stack_instruction() {
                path.set_register(Register::RSP, None);
            }
            return writes_first;
        }
        let is_written = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
        let info = self.info.info(instruction);
        for used in info.used_registers().iter().filter(|used| is_written(used.access())) {
            path.set_register(used.register(), None);
        }
        instruction.op_count() > 0 && is_written(info.op0_access())
    }

    /// The address that an operand's value is, if it is one.
    fn value(&self, path: &Path, step: &Step, operand: u32) -> Option<Pointee> {
        let instruction = &step.instruction;
        match instruction.try_op_kind(operand).ok().filter(|_| operand < instruction.op_count())? {
            OpKind::Register => path.register(instruction.op_register(operand)),
            OpKind::Memory if instruction.memory_index() != Register::None => None,
            OpKind::Memory if instruction.mnemonic() == Mnemonic::Lea => {
                self.operand_address(path.at, step).or(path.register(instruction.memory_base()))
            }
            OpKind::Memory => match stack_operand(instruction) {
                Some((base, offset)) => path.slot(base, offset),
                None => self.loaded_address(path.at, step),
            },
            _ => match (step.immediate_reloc(), &self.object.loaded) {
                (Some(reloc), _) => self.relocated(reloc, 0).filter(|_| reloc.kind == RelocKind::Absolute),
                (None, Some(loaded)) if loaded.has_absolute_addresses => {
                    self.code_at(instruction.try_immediate(operand).ok()?, Source::Number)
                }
                _ => None,
            },
        }
    }

    fn followed(&self, pointee: Pointee, source: Source) -> Option<Pointee> {
        (self.is_followed)(pointee, source).then_some(pointee)
    }

    fn code_at(&self, address: u64, source: Source) -> Option<Pointee> {
        self.followed(Pointee::Code(self.object.locate_code(address)?), source)
    }

    /// What a relocation points at. `bias` is the distance from its field to the point that it counts from.
    fn relocated(&self, reloc: &Reloc, bias: i64) -> Option<Pointee> {
        let symbol = self.object.symbol_of(reloc);
        let pointee = match symbol.section {
            None => Pointee::Undefined(reloc.symbol),
            Some(section) if !self.object.is_code(section) => return None,
            Some(section) if reloc.kind == RelocKind::Slot => Pointee::Code(self.object.place(section, symbol.value)?),
            Some(_) => Pointee::Code(self.object.target(reloc, bias)?),
        };
        self.followed(pointee, Source::Reference)
    }

    /// The code that the displacement of a memory operand names.
    fn operand_address(&self, at: Place, step: &Step) -> Option<Pointee> {
        let instruction = &step.instruction;
        match (step.displacement_reloc(), &self.object.loaded) {
            (Some(reloc), _) => self.relocated(reloc, bias(step, reloc)).filter(|_| reloc.has_target()),
            (None, None) => {
                let target = step.resolved_target().filter(|_| !is_direct_branch(instruction))?;
                self.followed(Pointee::Code(self.object.place(at.section, target)?), Source::Reference)
            }
            (None, Some(_)) if instruction.memory_displ_size() < 4 => None,
            (None, Some(_)) if instruction.is_ip_rel_memory_operand() => {
                self.code_at(self.imports.slot_of(at, instruction)?, Source::Reference)
            }
            (None, Some(loaded)) if loaded.has_absolute_addresses => {
                let absolute = self.code_at(instruction.memory_displacement64(), Source::Number);
                absolute.or_else(|| self.code_at(self.imports.slot_of(at, instruction)?, Source::Number))
            }
            (None, Some(_)) => self.code_at(self.imports.slot_of(at, instruction)?, Source::Number),
        }
    }

    /// The code that the pointer at a memory operand names: one in the GOT, or one that the file's data starts with.
    fn loaded_address(&self, at: Place, step: &Step) -> Option<Pointee> {
        let Some(loaded) = &self.object.loaded else {
            let reloc = step.displacement_reloc()?;
            if reloc.kind == RelocKind::Slot {
                return self.relocated(reloc, 0);
            }
            let slot = self.object.target(reloc, bias(step, reloc))?;
            let pointer = self.object.section(slot.section).reloc_at(slot.offset)?;
            return self.relocated(pointer, 0).filter(|_| pointer.kind == RelocKind::Absolute);
        };
        let slot = self.imports.slot_of(at, &step.instruction)?;
        let index = loaded.pointers.binary_search_by_key(&slot, |&(slot, _)| slot).ok()?;
        self.code_at(loaded.pointers[index].1, Source::Reference)
    }
}

/// Whether an instruction uses nothing but its operands, the flags and the stack. Most do, and need no list of what they use.
fn is_simple(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(
        instruction.mnemonic(),
        Mov | Movzx | Movsx | Movsxd | Lea | Push | Pop | Cmp | Test | Add | Sub | And | Or | Xor
    )
}

fn is_reader(name: &[u8]) -> bool {
    let bare = name.strip_prefix(b"__imp_").unwrap_or(name);
    let bare = &bare[bare.iter().take_while(|&&byte| byte == b'_').count()..];
    let bare = bare.split(|&byte| byte == b'@').next().unwrap_or(bare);
    let starts_stem = |at: usize| READER_STEMS.iter().any(|stem| bare[at] == stem[0] && bare[at..].starts_with(stem));
    READERS.contains(&bare) || (0..bare.len()).any(starts_stem)
}

fn is_late_reader(name: &[u8]) -> bool {
    LATE_READER_STEMS.iter().any(|stem| name.windows(stem.len()).any(|part| part == *stem))
}

fn bias(step: &Step, reloc: &Reloc) -> i64 {
    if reloc.is_relative() { (step.end - reloc.offset).into() } else { 0 }
}

/// The base and the offset of a memory operand that is a slot of the stack.
fn stack_operand(instruction: &Instruction) -> Option<(Register, i64)> {
    let base = instruction.memory_base().full_register();
    let is_slot = matches!(base, Register::RSP | Register::RBP) && instruction.memory_index() == Register::None;
    is_slot.then(|| (base, (instruction.memory_displacement32() as i32).into()))
}
