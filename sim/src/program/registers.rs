//! Registers as the renamer tracks them. A family is a register with all that overlap it, and each of those is a set
//! of the family's parts: `al`, `ah`, `ax`, `eax`, `rax`, or `xmm`, `ymm`, `zmm`.

use crate::form::Reg;
use crate::model::{Machine, RegisterClass};
use iced_x86::{EncodingKind, Instruction, Register};

pub(crate) const PARTS: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub family: u32,
    pub parts: u8,
}

impl Place {
    pub fn family(self) -> usize {
        self.family as usize
    }

    /// The part that stands for the register itself.
    pub fn top(self) -> usize {
        self.parts.ilog2() as usize
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Read {
    pub place: Place,
    /// The wider register as which it is renamed, or itself.
    pub renamed: Place,
    pub file: u8,
    /// Cycles after issue at which it is needed.
    pub late: i32,
    pub ignored: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Write {
    pub register: Option<Reg>,
    pub renamed: Place,
    /// The parts whose value it sets, those that it clears included.
    pub defined: u8,
    /// It is renamed together with parts that it leaves alone, and so depends on them.
    pub merges: bool,
    pub latency: u32,
    pub file: u8,
    pub cost: u32,
    pub eliminable: bool,
    /// It stands for the bytes of a store, or for the turn of a load that reads one.
    pub is_memory: bool,
}

pub(super) struct Registers<'a> {
    machine: &'a Machine,
    /// The family of each widest register that is in use.
    numbers: [Option<u32>; Reg::COUNT],
    families: u32,
}

fn parts(register: Register) -> u8 {
    match register.size() {
        _ if (Register::AH..=Register::BH).contains(&register) => 0b10,
        size if register.is_gpr() && size > 1 => (4 << size.ilog2()) - 1,
        size if register.is_vector_register() => (size / 8 - 1) as u8,
        _ => 1,
    }
}

/// The classes that hold the register or a wider one of its family, narrowest first, with their parts.
fn classes(reg: Reg) -> &'static [(RegisterClass, u8)] {
    use RegisterClass::*;
    static VECTORS: [(RegisterClass, u8); 3] = [(Xmm, 1), (Ymm, 3), (Zmm, 7)];
    match reg.iced() {
        _ if reg == Reg::FLAGS => &[(Flags, 1)],
        register if register.is_gpr() => &[(General, 31)],
        register if register.is_mm() => &[(Mmx, 1)],
        // The two narrow classes end at register 15.
        register if register.is_vector_register() && register.number() > 15 => &VECTORS[2..],
        register if register.is_vector_register() => &VECTORS[parts(register).ilog2() as usize..],
        _ => &[],
    }
}

impl<'a> Registers<'a> {
    pub fn new(machine: &'a Machine) -> Registers<'a> {
        Registers { machine, numbers: [None; Reg::COUNT], families: 0 }
    }

    pub fn families(&self) -> usize {
        self.families as usize
    }

    /// A place that no instruction names, for a value that passes between operations.
    pub fn temporary(&mut self) -> Place {
        self.families += 1;
        Place { family: self.families - 1, parts: 1 }
    }

    pub fn place(&mut self, reg: Reg) -> Place {
        let register = reg.iced();
        let widest = if register == Register::None { reg } else { register.full_register().into() };
        let family = *self.numbers[usize::from(widest.0)].get_or_insert_with(|| {
            self.families += 1;
            self.families - 1
        });
        Place { family, parts: parts(register) }
    }

    /// How the register is renamed, as a write of it that has no latency yet.
    fn renaming(&mut self, reg: Reg) -> Write {
        let place = self.place(reg);
        let plain = Write { register: Some(reg), renamed: place, defined: place.parts, cost: 1, ..Write::default() };
        let mut filed = classes(reg).iter().flat_map(|&(class, parts)| {
            (1..).zip(&self.machine.register_files).filter_map(move |(number, file)| {
                let &(_, cost) = file.costs.iter().find(|entry| entry.0 == class)?;
                let eliminable = file.eliminates.contains(&class);
                Some(Write { renamed: Place { parts, ..place }, file: number, cost, eliminable, ..plain })
            })
        });
        filed.next().unwrap_or(plain)
    }

    pub fn read(&mut self, reg: Reg) -> Read {
        let Write { renamed, defined: parts, file, .. } = self.renaming(reg);
        Read { place: Place { parts, ..renamed }, renamed, file, ..Read::default() }
    }

    pub fn write(&mut self, reg: Reg, instruction: &Instruction, latency: u32) -> Write {
        let write = self.renaming(reg);
        let register = reg.iced();
        let legacy = matches!(instruction.encoding(), EncodingKind::Legacy | EncodingKind::D3NOW);
        let clears = register.is_gpr32() || register.is_vector_register() && !legacy;
        let merges = !clears && write.renamed.parts != write.defined;
        let defined = if clears { parts(register.full_register()) } else { write.defined };
        Write { defined, merges, latency, eliminable: write.eliminable && !merges, ..write }
    }
}

impl Read {
    pub(super) fn of(place: Place) -> Read {
        Read { place, renamed: place, ..Read::default() }
    }
}

impl Write {
    pub(super) fn of(place: Place, latency: u32) -> Write {
        Write { renamed: place, defined: place.parts, latency, ..Write::default() }
    }
}
