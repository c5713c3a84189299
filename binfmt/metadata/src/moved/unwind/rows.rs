//! The CFI rows of an old function, and the call frame instructions that give each byte of a copy the row of its original.
//!
//! A register's rule is kept as the instruction that set it, and is copied as it stands. That holds because the new CIE has
//! the old one's factors and instructions. The new program never remembers a state, so it does not depend on the blocks' order.

use std::ops::Range;

use gimli::constants::*;
use padfn_format::bytes::{Cursor, push_shortest_uleb, usizes};
use padfn_format::move_map::Part;

use super::{StackStep, stretches};
use crate::Budget;
use crate::cfi::{Cie, Fde};
use crate::cfi_program::{Instruction, OPERAND_BITS, push_advance};
use crate::stack_steps::stack_pointer;

/// DWARF has no higher number for a register of x86. This bounds the size of a row.
const LAST_REGISTER: u64 = 255;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cfa<'a> {
    Unset,
    Sum {
        register: u64,
        offset: u64,
    },
    /// The whole instruction that defines it.
    Expression(&'a [u8]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Rule<'a> {
    register: u8,
    instruction: &'a [u8],
}

#[derive(Clone)]
struct Row<'a> {
    /// As an offset from the function's start.
    start: u32,
    cfa: Cfa<'a>,
    /// A range of [`Rows::rules`], sorted by register.
    rules: Range<u32>,
    args_size: u64,
}

pub(super) struct Rows<'a> {
    /// As the CIE leaves it.
    initial: Row<'a>,
    /// Sorted, and the first starts at zero.
    rows: Vec<Row<'a>>,
    rules: Vec<Rule<'a>>,
}

impl<'a> Rows<'a> {
    /// `table` is the FDE's section. `None` if the rows cannot be given to other code, or unwinders would disagree on them.
    pub fn read(table: &'a [u8], fde: &Fde<'a>) -> Option<Self> {
        let initial = Row { start: 0, cfa: Cfa::Unset, rules: 0..0, args_size: 0 };
        let mut rows = Self { initial, rows: Vec::new(), rules: Vec::new() };
        let [start, end] = fde.cie.program;
        rows.initial = rows.run(Cursor::new(&table[..end as usize], start).ok()?, &fde.cie, fde.length)?;
        if !rows.rows.is_empty() {
            return None;
        }
        let last = rows.run(fde.program.clone(), &fde.cie, fde.length)?;
        rows.rows.push(last);
        rows.rows.iter().all(|row| row.cfa != Cfa::Unset).then_some(rows)
    }

    /// Runs a program from the initial row on. It stores each row but the last, which it returns.
    fn run(&mut self, mut program: Cursor<'a>, cie: &Cie, size: u64) -> Option<Row<'a>> {
        let mut budget = Budget::for_function(size as u32);
        let (mut row, mut remembered) = (self.initial.clone(), Vec::new());
        let sum = |register: u64, offset: i64| {
            (register != cie.return_register).then_some(Cfa::Sum { register, offset: offset.try_into().ok()? })
        };
        while !program.is_empty() {
            let rest = program.rest();
            let instruction = Instruction::read(&mut program, cie).ok()?;
            let bytes = &rest[..rest.len() - program.rest().len()];
            budget.spend(1).ok()?;
            match (instruction, row.cfa) {
                (Instruction::Nop | Instruction::Advance(0), _) => {}
                (Instruction::Advance(distance), _) => {
                    self.rows.push(row.clone());
                    row.start = row.start.checked_add(distance.try_into().ok()?)?;
                }
                (Instruction::Rule(register), _) => self.set_rule(&mut row, register, Some(bytes))?,
                // libgcc takes this for "not saved" even if the CIE has a rule, so then it stays the instruction that it is.
                (Instruction::Restore(register), _) => {
                    let has_rule = self.rules_of(&self.initial).iter().any(|rule| u64::from(rule.register) == register);
                    self.set_rule(&mut row, register, has_rule.then_some(bytes))?;
                }
                (Instruction::Cfa { register, offset }, _) => row.cfa = sum(register, offset)?,
                (Instruction::CfaRegister(register), Cfa::Sum { offset, .. }) => {
                    row.cfa = sum(register, offset as i64)?
                }
                (Instruction::CfaOffset(offset), Cfa::Sum { register, .. }) => row.cfa = sum(register, offset)?,
                (Instruction::CfaExpression, _) => row.cfa = Cfa::Expression(bytes),
                (Instruction::ArgsSize(size), _) => row.args_size = size,
                (Instruction::Remember, _) => remembered.push(row.clone()),
                // LLVM's unwinder restores the size of the arguments, and libgcc's does not.
                (Instruction::RestoreRemembered, _) => {
                    row = Row { start: row.start, ..remembered.pop().filter(|old| old.args_size == row.args_size)? };
                }
                (Instruction::CfaRegister(_) | Instruction::CfaOffset(_) | Instruction::Immovable, _) => return None,
            }
        }
        Some(row)
    }

    fn rules_of(&self, row: &Row) -> &[Rule<'a>] {
        &self.rules[usizes(&row.rules)]
    }

    /// Other rows may share the row's rules, so it gets a new list.
    fn set_rule(&mut self, row: &mut Row, register: u64, instruction: Option<&'a [u8]>) -> Option<()> {
        let register = (register <= LAST_REGISTER).then_some(register as u8)?;
        let (old, start) = (usizes(&row.rules), self.rules.len());
        let below = old.start + self.rules_of(row).partition_point(|rule| rule.register < register);
        let above = old.start + self.rules_of(row).partition_point(|rule| rule.register <= register);
        self.rules.extend_from_within(old.start..below);
        self.rules.extend(instruction.map(|instruction| Rule { register, instruction }));
        self.rules.extend_from_within(above..old.end);
        row.rules = start as u32..self.rules.len().try_into().ok()?;
        Some(())
    }

    /// The program of a part's FDE. `fragment` is where the part's fragment lies within the function.
    pub fn program(&self, part: &Part, fragment: Range<u32>, steps: &[StackStep]) -> Vec<u8> {
        let (mut out, mut change) = (Vec::new(), Vec::new());
        let (mut current, mut location) = (self.initial.clone(), 0);
        let mut enter = |row: Row<'a>, start: u32| {
            self.push_change(&mut change, &current, &row);
            current = row;
            if !change.is_empty() {
                push_advance(&mut out, start - std::mem::replace(&mut location, start));
                out.append(&mut change);
            }
        };
        let mut steps = steps[steps.partition_point(|step| step.address <= part.start)..].iter().peekable();
        for stretch in stretches(part, fragment) {
            let first = self.rows.partition_point(|row| row.start <= stretch.old.start) - 1;
            for row in self.rows[first..].iter().take_while(|row| row.start < stretch.old.end) {
                enter(row.clone(), stretch.follow(row.start));
            }
            while let Some(step) = steps.next_if(|step| step.address - part.start <= stretch.new.end.into()) {
                let (row, start) = (&self.rows[first], (step.address - part.start) as u32);
                if let (Cfa::Sum { register, offset }, true) = (row.cfa, start < stretch.new.end)
                    && register == stack_pointer(u64::BITS)
                {
                    let cfa = Cfa::Sum { register, offset: offset.saturating_add_signed(step.depth.into()) };
                    enter(Row { cfa, ..row.clone() }, start);
                }
            }
        }
        out
    }

    /// Appends the instructions that turn one row into another.
    fn push_change(&self, out: &mut Vec<u8>, from: &Row, to: &Row) {
        match (from.cfa, to.cfa) {
            (old, new) if old == new => {}
            (Cfa::Sum { register: old, .. }, Cfa::Sum { register, offset }) if old == register => {
                push_instruction(out, DW_CFA_def_cfa_offset, &[offset]);
            }
            (_, Cfa::Sum { register, offset }) => push_instruction(out, DW_CFA_def_cfa, &[register, offset]),
            (_, Cfa::Expression(instruction)) => out.extend(instruction),
            (_, Cfa::Unset) => unreachable!("each row has a CFA"),
        }
        if from.rules != to.rules {
            let (old, new) = (self.rules_of(from), self.rules_of(to));
            new.iter().filter(|rule| !old.contains(rule)).for_each(|rule| out.extend(rule.instruction));
            // A register that has a rule in the CIE has one in every row, so this gives it none.
            for gone in old.iter().filter(|rule| new.iter().all(|other| other.register != rule.register)) {
                match gone.register {
                    register @ ..=OPERAND_BITS => out.push(DW_CFA_restore.0 | register),
                    register => push_instruction(out, DW_CFA_restore_extended, &[register.into()]),
                }
            }
        }
        if from.args_size != to.args_size {
            push_instruction(out, DW_CFA_GNU_args_size, &[to.args_size]);
        }
    }
}

fn push_instruction(out: &mut Vec<u8>, opcode: DwCfa, operands: &[u64]) {
    out.push(opcode.0);
    operands.iter().for_each(|&operand| push_shortest_uleb(out, operand));
}
