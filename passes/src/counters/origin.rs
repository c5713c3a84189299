//! Follows pointers through the general registers, to tell what storage an access reaches.
//!
//! It is a forward dataflow problem. Where paths disagree a register becomes unknown and stays so, and so each block is
//! visited at most once more than there are registers.

use std::collections::BTreeSet;

use iced_x86::{CodeSize, InstructionInfo, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register, UsedMemory};
use padfn_binfmt::{Function, Inst, References, Storage};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Unknown,
    Stack,
    Static,
    Thread,
    /// Windows' array of pointers to each module's thread-local block.
    ThreadTable,
}

impl Origin {
    fn or(self, other: Self) -> Self {
        if self == Self::Unknown { other } else { self }
    }

    fn meet(self, other: Self) -> Self {
        if self == other { self } else { Self::Unknown }
    }

    fn of(storage: Option<Storage>) -> Self {
        match storage {
            Some(Storage::Static) => Self::Static,
            Some(Storage::ThreadLocal) => Self::Thread,
            _ => Self::Unknown,
        }
    }
}

/// What each general register points into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Pointers([Origin; 16]);

impl Pointers {
    pub const UNKNOWN: Self = Self([Origin::Unknown; 16]);

    fn get(&self, register: Register) -> Origin {
        match register {
            Register::RSP | Register::ESP => Origin::Stack,
            _ if register.is_gpr64() || register.is_gpr32() => self.0[register.number()],
            _ => Origin::Unknown,
        }
    }

    fn set(&mut self, register: Register, origin: Origin) {
        if register.is_gpr() {
            self.0[register.full_register().number()] = if register.size() < 4 { Origin::Unknown } else { origin };
        }
    }

    fn of_address(&self, base: Register, index: Register, scale: u32, references: &References) -> Origin {
        let index = if scale == 1 { self.get(index) } else { Origin::Unknown };
        self.get(base).or(Origin::of(references.displacement)).or(index)
    }

    pub fn of_access(&self, memory: &UsedMemory, references: &References) -> Origin {
        match (memory.segment(), memory.base(), memory.index()) {
            (Register::FS | Register::GS, ..) => Origin::Thread,
            (_, Register::None, Register::None) => Origin::Static,
            (_, base, index) => self.of_address(base, index, memory.scale(), references),
        }
    }

    /// A pointer that is loaded is followed only out of the tables that the ABIs define.
    fn loaded(&self, inst: &Inst, references: &References) -> Origin {
        let instruction = inst.decoded();
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        if [base, index].iter().any(|&register| self.get(register) == Origin::ThreadTable) {
            return Origin::Thread;
        }
        let is_plain = base == Register::None && index == Register::None;
        let offset = Some(instruction.memory_displacement64()).filter(|_| is_plain && !inst.is_relocated());
        match (instruction.code_size(), instruction.segment_prefix(), offset) {
            // The thread control block points to itself.
            (CodeSize::Code64, Register::FS, Some(0 | 0x10)) | (CodeSize::Code32, Register::GS, Some(0 | 8)) => {
                Origin::Thread
            }
            (CodeSize::Code64, Register::GS, Some(0x58)) => Origin::ThreadTable,
            // In an object the offset is the symbol `__tls_array`.
            (CodeSize::Code32, Register::FS, Some(0x2c) | None) if is_plain => Origin::ThreadTable,
            _ if base.is_gpr() && self.get(base) != Origin::Static => Origin::Unknown,
            _ => Origin::of(references.slot),
        }
    }

    pub fn step(&mut self, inst: &Inst, info: &InstructionInfo, references: &References) {
        use Mnemonic::*;
        let instruction = inst.decoded();
        let before = *self;
        let (target, old) = (instruction.op0_register(), before.get(instruction.op0_register()));
        let source = match instruction.op1_kind() {
            OpKind::Register => before.get(instruction.op1_register()),
            OpKind::Memory => before.loaded(inst, references),
            _ => Origin::of(references.immediate),
        };
        // A string instruction only advances its pointers.
        let advances = |register: Register| {
            instruction.is_string_instruction() && matches!(register.full_register(), Register::RSI | Register::RDI)
        };
        for used in info.used_registers().iter().filter(|used| !advances(used.register())) {
            if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                self.set(used.register(), Origin::Unknown);
            }
        }
        match instruction.mnemonic() {
            Mov => self.set(target, source),
            Lea => {
                let (base, index) = (instruction.memory_base(), instruction.memory_index());
                self.set(target, before.of_address(base, index, instruction.memory_index_scale(), references));
            }
            Add => self.set(target, old.or(source)),
            Sub | And | Or | Inc | Dec if source == Origin::Unknown => self.set(target, old),
            Xchg => {
                self.set(target, source);
                self.set(instruction.op1_register(), old);
            }
            Cmova | Cmovae | Cmovb | Cmovbe | Cmove | Cmovg | Cmovge | Cmovl | Cmovle | Cmovne | Cmovno | Cmovnp
            | Cmovns | Cmovo | Cmovp | Cmovs => self.set(target, old.meet(source)),
            Enter => self.set(Register::RBP, Origin::Stack),
            Rdfsbase => self.set(target, Origin::Thread),
            // Code that uses any other register after a call knows that the callee keeps it, whatever the ABI.
            Call => match references.result {
                Some((register, storage)) => self.set(register, Origin::of(Some(storage))),
                None => [Register::RAX, Register::RDX].into_iter().for_each(|result| self.set(result, Origin::Unknown)),
            },
            _ => {}
        }
    }
}

/// The pointers at the start of each block.
pub(super) fn at_blocks(function: &Function, factory: &mut InstructionInfoFactory) -> Vec<Option<Pointers>> {
    let cfg = function.cfg();
    let mut states = vec![None; cfg.blocks().len()];
    let mut pending: BTreeSet<_> = cfg.locate(function.entry()).map(|(entry, _)| entry).into_iter().collect();
    while let Some(id) = pending.pop_first() {
        let block = &cfg.blocks()[id.index()];
        let mut pointers = *states[id.index()].get_or_insert(Pointers::UNKNOWN);
        for inst in block.instructions() {
            pointers.step(inst, factory.info(inst.decoded()), &function.references(inst));
        }
        for next in block.successors().iter().copied().chain(block.landing_pad()) {
            let known = &mut states[next.index()];
            let met = |known: Pointers| Pointers(std::array::from_fn(|nth| known.0[nth].meet(pointers.0[nth])));
            let merged = Some(known.map_or(pointers, met));
            if std::mem::replace(known, merged) != merged {
                pending.insert(next);
            }
        }
    }
    states
}
