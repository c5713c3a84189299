//! How a block is to be run: how long, what ends its loop, and which way its jumps go.

use super::Unmeasured;
use super::job::MAX_PAGES;
use super::seeds::{self, REGISTERS, Seeding, Usage};
use crate::statement::is_loop;
use crate::{Statement, Syntax};
use iced_x86::{CodeSize, ConditionCode, FlowControl, Instruction, Mnemonic, OpKind, Register};

pub(super) const MAX_INSTRUCTIONS: usize = 100_000;
/// A condition as the low bits of an opcode. Flipping the lowest bit negates it.
const OVERFLOW: u8 = 0;
pub(super) const NOT_EQUAL: u8 = 5;

/// How long the runs are. A block that walks through memory gets shorter ones, until it stays in the cache.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Size(usize);

impl Size {
    pub const FULL: Size = Size(0);
    /// The instructions in the body, and the trips of the two runs. The first is too long for any loop buffer.
    const STRAIGHT: [(usize, [u32; 2]); 4] = [(240, [2, 6]), (160, [1, 3]), (48, [1, 3]), (16, [1, 3])];
    /// The end of a loop is mispredicted in both runs of the first two, and in neither of the others.
    const LOOP: [[u32; 2]; 4] = [[256, 768], [224, 320], [16, 48], [8, 24]];
    /// The pages that a block may touch beside one for each access, and still count as staying in the cache.
    const SPARE_PAGES: usize = 6;

    pub fn smaller(self) -> Option<Size> {
        (self.0 + 1 < Self::LOOP.len()).then_some(Size(self.0 + 1))
    }
}

/// A block, and the choices under which it is to run.
pub(super) struct Plan<'a> {
    pub block: &'a [Statement],
    pub seeding: Seeding,
    pub size: Size,
    /// How each conditional jump went in a trial.
    pub outcomes: Option<Vec<Outcome>>,
    pub usage: Usage,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Taken,
    FellThrough,
    Mixed,
}

impl Outcome {
    pub fn of(fell_through: u32, runs: u32) -> Outcome {
        /// The share of odd runs that does no harm is one in so many.
        const RARE: u32 = 50;
        match fell_through {
            few if few <= runs / RARE => Outcome::Taken,
            most if most >= runs - runs / RARE => Outcome::FellThrough,
            _ => Outcome::Mixed,
        }
    }

    /// The condition under which the jump goes as it should. If its data vary, it tests for overflow, which is rare.
    pub fn steer(self, condition: u8, is_to_be_taken: bool) -> u8 {
        match self {
            Outcome::Mixed => OVERFLOW ^ u8::from(is_to_be_taken),
            _ => condition ^ u8::from((self == Outcome::Taken) != is_to_be_taken),
        }
    }
}

/// What ends the inner loop.
#[derive(Clone, Copy)]
pub(super) enum Counter {
    /// The block's own last addition, of this step to this register.
    Own(Register, i64),
    Spare(usize),
    Memory,
}

pub(super) fn condition(instruction: &Instruction) -> Option<u8> {
    instruction.is_jcc_short_or_near().then(|| instruction.condition_code() as u8 - ConditionCode::o as u8)
}

fn stays_within(instruction: &Instruction) -> bool {
    match instruction.flow_control() {
        FlowControl::Next | FlowControl::Interrupt | FlowControl::Exception => true,
        // The child's filter answers these.
        _ if matches!(instruction.mnemonic(), Mnemonic::Syscall | Mnemonic::Sysenter) => true,
        _ => instruction.is_jcc_short_or_near() || instruction.is_jmp_short_or_near(),
    }
}

impl<'a> Plan<'a> {
    pub fn new(block: &'a [Statement]) -> Result<Plan<'a>, Unmeasured> {
        if !(1..=MAX_INSTRUCTIONS).contains(&block.len()) {
            return Err(Unmeasured::Length);
        }
        if block.iter().any(|statement| statement.instruction.code_size() != CodeSize::Code64) {
            return Err(Unmeasured::Mode);
        }
        if let Some(statement) = block.iter().find(|statement| !stays_within(&statement.instruction)) {
            return Err(Unmeasured::Leaves(statement.text(Syntax::Att).replace('\t', " ")));
        }
        Ok(Plan { block, seeding: Seeding::ByUse, size: Size::FULL, outcomes: None, usage: Usage::of(block) })
    }

    /// The copies of the block in the body, and the trips of the short and the long run.
    pub fn lengths(&self) -> (u32, [u32; 2]) {
        if is_loop(self.block) {
            return (1, Size::LOOP[self.size.0]);
        }
        let (instructions, trips) = Size::STRAIGHT[self.size.0];
        (instructions.div_ceil(self.block.len()) as u32, trips)
    }

    pub fn page_limit(&self) -> usize {
        let accesses =
            self.block.iter().filter(|statement| statement.instruction.op_kinds().any(|kind| kind == OpKind::Memory));
        if self.size.smaller().is_some() { (Size::SPARE_PAGES + accesses.count()).min(MAX_PAGES) } else { MAX_PAGES }
    }

    pub fn is_trial(&self) -> bool {
        self.outcomes.is_none() && self.counter().0.iter().any(|statement| condition(&statement.instruction).is_some())
    }

    /// The statements that are kept, and what takes the place of the others. A counter's `dec` and `jne` fuse, so they
    /// cost as much as the comparison and the jump that they replace.
    pub fn counter(&self) -> (&'a [Statement], Counter) {
        let spare = (0..REGISTERS).rev().find(|number| self.usage.named >> number & 1 == 0);
        let added = spare.map_or(Counter::Memory, Counter::Spare);
        match self.block {
            _ if !is_loop(self.block) => (self.block, added),
            [rest @ .., last, jump] if jump.instruction.is_jcc_short_or_near() => {
                let (with_last, last) = (&self.block[..=rest.len()], &last.instruction);
                let compares = matches!(last.mnemonic(), Mnemonic::Cmp | Mnemonic::Test)
                    && last.op_kinds().all(|kind| kind != OpKind::Memory);
                match self.own_step(last).filter(|_| jump.instruction.condition_code() == ConditionCode::ne) {
                    Some(step) => (with_last, Counter::Own(last.op0_register(), step)),
                    None => (if compares { rest } else { with_last }, added),
                }
            }
            _ => (&self.block[..self.block.len() - 1], added),
        }
    }

    fn own_step(&self, instruction: &Instruction) -> Option<i64> {
        let register = instruction.op0_register();
        let number = seeds::number(register).filter(|_| register.size() >= 4)?;
        let immediate = || Some(i64::from(instruction.try_immediate(1).ok()? as i32));
        let step = match instruction.mnemonic() {
            Mnemonic::Inc => 1,
            Mnemonic::Dec => -1,
            Mnemonic::Add => immediate()?,
            Mnemonic::Sub => -immediate()?,
            _ => return None,
        };
        let is_free = self.usage.writers[number] == 1 && self.usage.bases >> number & 1 == 0;
        (is_free && (1..1 << 16).contains(&step.abs())).then_some(step)
    }
}
