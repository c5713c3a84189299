//! The values that a block starts from. They aim at what the simulator assumes: every access is aligned and hits the
//! cache, and two pointers never meet.

use super::job::{PAGE, address};
use crate::Statement;
use crate::program::writes;
use iced_x86::{InstructionInfoFactory, Mnemonic, Register};

pub(super) const REGISTERS: usize = 16;
const LINE: u32 = 64;
/// Buffers lie this far apart, which also puts them in different sets of the TLB.
const BUFFER_STRIDE: u32 = 0x10_1000;
/// An index, a stride or a count. It keeps vectors aligned.
const SMALL: u32 = 32;

/// The ways to fill the registers, in the order in which they are tried.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Seeding {
    /// Indexes, strides and counts are small, and each other register has a buffer of its own.
    ByUse,
    /// The same, with no 32 bits of memory zero, for a block that divides by what it loads.
    Integers,
    Pointers,
    /// One pointer in all, for a block that subtracts pointers and uses the difference.
    Equal,
}

impl Seeding {
    pub fn after(self) -> Option<Seeding> {
        match self {
            Seeding::ByUse => Some(Seeding::Integers),
            Seeding::Integers => Some(Seeding::Pointers),
            Seeding::Pointers => Some(Seeding::Equal),
            Seeding::Equal => None,
        }
    }
}

/// Each word points to some line of one page, so any chain of loads stays in the cache.
pub(super) fn page(seeding: Seeding) -> [u64; PAGE / 8] {
    /// Seven and eleven, as two 32-bit numbers.
    const INTEGERS: u64 = 11 << 32 | 7;
    /// A prime, so that no usual distance between two words gives them the same line.
    const LINES: u32 = 61;
    let pointer = |word: usize| u64::from(address::HEAP + (word as u32 * 23 + 7) % LINES * LINE);
    if seeding == Seeding::Integers { [INTEGERS; _] } else { std::array::from_fn(pointer) }
}

/// What a block does with its registers and with memory. The sets have a bit for each general register.
#[derive(Default)]
pub(super) struct Usage {
    pub named: u16,
    pub bases: u16,
    small: u16,
    /// For each base, the size and the displacement of its widest access.
    widest: [(u32, u32); REGISTERS],
    /// How many instructions write each register.
    pub writers: [u32; REGISTERS],
    divides: bool,
    pub stores: bool,
    /// The size of the widest vector register, or zero. Any EVEX register or mask counts as 64.
    pub vector_bytes: usize,
    pub uses_x87: bool,
}

pub(super) fn number(register: Register) -> Option<usize> {
    register.is_gpr().then(|| register.full_register().number())
}

fn bit(register: Register) -> u16 {
    number(register).map_or(0, |number| 1 << number)
}

impl Usage {
    pub fn of(block: &[Statement]) -> Usage {
        let (mut usage, mut factory) = (Usage::default(), InstructionInfoFactory::new());
        for instruction in block.iter().map(Statement::instruction) {
            let info = factory.info(instruction);
            for used in info.used_registers() {
                let register = used.register();
                usage.named |= bit(register);
                number(register).filter(|_| writes(used.access())).inspect(|&number| usage.writers[number] += 1);
                usage.uses_x87 |= register.is_st();
                if register.is_k() || register.is_vector_register() && register.number() >= REGISTERS {
                    usage.vector_bytes = 64;
                }
            }
            let operands = (0..instruction.op_count()).map(|at| instruction.op_register(at));
            let vectors = operands.chain([instruction.memory_index()]).filter(|register| register.is_vector_register());
            usage.vector_bytes = vectors.map(Register::size).fold(usage.vector_bytes, usize::max);
            for memory in info.used_memory() {
                usage.stores |= writes(memory.access());
                usage.bases |= bit(memory.base());
                if let Some(base) = number(memory.base()) {
                    let access = ((memory.memory_size().size() as u32).min(LINE), memory.displacement() as u32);
                    usage.widest[base] = usage.widest[base].max(access);
                }
            }
            if instruction.memory_base() != Register::None || instruction.memory_displacement64() >= 1 << 16 {
                usage.small |= bit(instruction.memory_index());
            }
            if instruction.has_rep_prefix() || instruction.has_repne_prefix() {
                usage.small |= bit(Register::RCX);
            }
            usage.divides |= matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv);
        }
        // What is added to a pointer or copied into an index is small too.
        for instruction in block.iter().rev().map(Statement::instruction) {
            let feeds = match instruction.mnemonic() {
                Mnemonic::Add | Mnemonic::Sub => usage.bases | usage.small,
                Mnemonic::Mov | Mnemonic::Movsxd => usage.small & !usage.bases,
                _ => 0,
            };
            if feeds & bit(instruction.op0_register()) != 0 {
                usage.small |= bit(instruction.op1_register());
            }
        }
        usage
    }

    pub fn registers(&self, seeding: Seeding) -> [u32; REGISTERS] {
        // Accesses whose addresses agree in their low twelve bits delay each other, so the bases share out a page.
        let share = PAGE as u32 / (self.bases.count_ones() + 1) / LINE * LINE;
        std::array::from_fn(|number| {
            let is_base = self.bases >> number & 1 != 0;
            let rank = if is_base { (self.bases & ((1 << number) - 1)).count_ones() + 1 } else { 0 };
            let (size, displacement) = self.widest[number];
            let misalignment = if size.is_power_of_two() { displacement % size } else { 0 };
            match seeding {
                // The high half of a dividend must be less than the divisor.
                _ if self.divides && !is_base && number == Register::RDX.number() => 0,
                Seeding::Equal => address::HEAP,
                Seeding::ByUse | Seeding::Integers if !is_base && self.small >> number & 1 != 0 => SMALL,
                _ if is_base => address::BUFFERS + number as u32 * BUFFER_STRIDE + rank * share - misalignment,
                _ => address::BUFFERS + number as u32 * (BUFFER_STRIDE + 3 * LINE),
            }
        })
    }
}
