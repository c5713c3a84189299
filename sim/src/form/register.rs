//! Registers as dependency tracking sees them, and the roles in which a form names them.

use iced_x86::{Instruction, Register};
use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

/// State that iced has no register for. The arithmetic flags are one register, as in LLVM.
const STATUS: [&str; 8] = ["eflags", "df", "fpsw", "fpcw", "mxcsr", "ssp", "fs_base", "gs_base"];

/// An iced register by its number, or one of [`STATUS`], numbered after them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Reg(pub u16);

impl Reg {
    pub const FLAGS: Reg = Reg(256);
    pub const COUNT: usize = 256 + STATUS.len();

    pub fn iced(self) -> Register {
        Register::try_from(usize::from(self.0)).unwrap_or(Register::None)
    }

    /// The number by which llvm-mca's JSON names it.
    pub fn llvm_number(self) -> usize {
        let name = self.to_string();
        let name = name
            .strip_suffix('l')
            .filter(|_| self.iced().is_gpr8() && self.iced() >= Register::R8L)
            .map_or(name.clone(), |stem| format!("{stem}b"));
        include_str!("../../models/llvm/registers.txt").lines().position(|known| known == name).map_or(0, |at| at + 1)
    }

    /// As an instruction spells it.
    pub fn text(self, intel: bool) -> String {
        let sigil = if intel { "" } else { "%" };
        match (self.iced(), self.0.checked_sub(Self::FLAGS.0)) {
            (_, Some(0)) => format!("{sigil}flags"),
            (_, Some(1)) => format!("{sigil}dirflag"),
            (_, Some(2)) => format!("{sigil}fpsr"),
            (_, Some(3)) => format!("{sigil}fpcr"),
            (_, Some(_)) => format!("{sigil}{self}"),
            (Register::ST0, _) => format!("{sigil}st"),
            (register, _) => super::operand::register(register, intel),
        }
    }

    fn named(name: &str) -> Option<Reg> {
        static NAMES: LazyLock<HashMap<String, Reg>> =
            LazyLock::new(|| Register::values().map(Reg::from).map(|reg| (reg.to_string(), reg)).collect());
        let status = STATUS.iter().position(|&known| known == name).map(|at| Reg(Self::FLAGS.0 + at as u16));
        status.or_else(|| NAMES.get(name).copied())
    }
}

impl From<Register> for Reg {
    fn from(register: Register) -> Reg {
        Reg(register as u16)
    }
}

impl fmt::Display for Reg {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.0.checked_sub(Self::FLAGS.0) {
            Some(at) => out.write_str(STATUS[usize::from(at)]),
            None => out.write_str(&format!("{:?}", self.iced()).to_lowercase()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    /// An operand, counted in Intel order.
    Operand(u8),
    Base,
    Index,
    Mask,
    Fixed(Reg),
}

impl Role {
    /// The register that plays this role in `instruction`, if any does.
    pub fn resolve(self, instruction: &Instruction) -> Option<Reg> {
        let register = match self {
            Role::Operand(operand) => instruction.op_register(operand.into()),
            Role::Base => instruction.memory_base(),
            Role::Index => instruction.memory_index(),
            Role::Mask => instruction.op_mask(),
            Role::Fixed(reg) => return Some(reg),
        };
        (register != Register::None).then(|| register.into())
    }
}

impl std::str::FromStr for Role {
    type Err = String;

    fn from_str(text: &str) -> Result<Role, String> {
        Ok(match text.as_bytes() {
            b"base" => Role::Base,
            b"index" => Role::Index,
            b"mask" => Role::Mask,
            [b'o', b'p', digit @ b'0'..=b'4'] => Role::Operand(digit - b'0'),
            _ => Role::Fixed(Reg::named(text).ok_or_else(|| format!("unknown operand or register `{text}`"))?),
        })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Role::Operand(operand) => write!(out, "op{operand}"),
            Role::Base => out.write_str("base"),
            Role::Index => out.write_str("index"),
            Role::Mask => out.write_str("mask"),
            Role::Fixed(reg) => reg.fmt(out),
        }
    }
}
