//! Works back from the load of a table's entry to what limits its index.
//!
//! A bound that is too large does no harm, as each entry is checked. One that is too small would lose cases, so every path
//! has to have one, and the largest counts.

use iced_x86::{ConditionCode, Instruction, Mnemonic, RflagsBits};

use super::listing::{Edge, Predecessor};
use super::location::{Effect, Location, operand_width};
use super::slice::{Slicer, Value};
use crate::decode::is_call;

/// How many instructions are looked at for one index, on all its paths.
const STEP_LIMIT: usize = 96;
/// Writing so many bytes of a register clears the rest, and compilers compare no more of an index that has only those.
const FULL_WIDTH: usize = 4;

/// So many low bytes of a location are less than `count`.
#[derive(Clone, Copy)]
struct Check {
    location: Location,
    width: usize,
    count: u64,
}

/// What is known on one path, on reaching an instruction.
#[derive(Clone, Copy)]
struct Path {
    index: Value,
    /// How many low bytes of that location become the index.
    width: usize,
    /// How many values the index can have, if it is a narrow number that is extended with zeros.
    ceiling: Option<u64>,
    /// What a later jump has found the flags to say.
    condition: Option<ConditionCode>,
    /// A comparison of what may turn out to be a copy of the index.
    check: Option<Check>,
}

enum Step {
    Back(Path),
    Done(Option<u64>),
}

/// How many values an index can have.
pub(super) fn count(slicer: &mut Slicer, index: Value) -> Option<u64> {
    let mut pending = vec![Path { index, width: FULL_WIDTH, ceiling: None, condition: None, check: None }];
    let (mut largest, mut predecessors, mut steps) = (None, Vec::new(), 0);
    while let Some(path) = pending.pop() {
        steps += 1;
        let is_entered = slicer.step_back(path.index.at, &mut predecessors);
        if is_entered || steps + predecessors.len() > STEP_LIMIT {
            largest = largest.max(Some(path.ceiling?));
            continue;
        }
        for &predecessor in &predecessors {
            match step(slicer, path, predecessor) {
                Step::Back(path) => pending.push(path),
                Step::Done(count) => largest = largest.max(Some(count?)),
            }
        }
    }
    largest
}

fn step(slicer: &mut Slicer, mut path: Path, Predecessor { address, edge }: Predecessor) -> Step {
    let instruction = slicer.listing.decode(address);
    path.index.at = address;
    if instruction.is_jcc_short_or_near() {
        let mut jump = instruction;
        if edge != Edge::Jumps {
            jump.negate_condition_code();
        }
        if matches!(jump.condition_code(), ConditionCode::b | ConditionCode::be) {
            path.condition = Some(jump.condition_code());
        }
        return Step::Back(path);
    }
    let is_subtraction = instruction.mnemonic() == Mnemonic::Sub;
    path.check = path.check.and_then(|check| match check.location.effect_of(&instruction, slicer.factory) {
        Effect::Kept(location) => Some(Check { location, ..check }),
        Effect::Copied { from, width } if check.width <= width || is_zero_extension(&instruction, width) => {
            let width = width.min(check.width);
            Some(Check { location: from, width, ..check })
        }
        _ => None,
    });
    if instruction.rflags_modified() & (RflagsBits::CF | RflagsBits::ZF) != 0 || is_call(&instruction) {
        let condition = path.condition.take();
        if let (Some(condition), Some(location), Ok(limit)) =
            (condition, Location::of_operand(&instruction, 0), instruction.try_immediate(1))
            && (is_subtraction || instruction.mnemonic() == Mnemonic::Cmp)
            && path.check.is_none_or(|_| location == path.index.location)
        {
            let width = operand_width(&instruction, 0);
            let count = low_bytes(limit, width).saturating_add((condition == ConditionCode::be).into());
            path.check = Some(Check { location, width, count });
        }
    }
    match path.index.location.effect_of(&instruction, slicer.factory) {
        Effect::Kept(location) => path.index.location = location,
        Effect::Copied { from, width } if width >= path.width => path.index.location = from,
        Effect::Copied { from, width } if is_zero_extension(&instruction, width) => {
            (path.index.location, path.width, path.ceiling) = (from, width, Some(1 << (8 * width)));
        }
        Effect::Written => {
            return Step::Done(written_count(&instruction, path.width).into_iter().chain(path.ceiling).min());
        }
        _ => return Step::Done(path.ceiling),
    }
    match path.check {
        Some(check) if check.location == path.index.location && check.width >= path.width => {
            Step::Done(Some(check.count))
        }
        _ => Step::Back(path),
    }
}

fn is_zero_extension(instruction: &Instruction, width: usize) -> bool {
    instruction.mnemonic() == Mnemonic::Movzx || instruction.mnemonic() == Mnemonic::Mov && width == FULL_WIDTH
}

fn low_bytes(number: u64, width: usize) -> u64 {
    number & u64::MAX >> (64 - 8 * width.clamp(1, 8))
}

/// How many values the low `width` bytes of an instruction's result can have, if it masks or sets them.
fn written_count(instruction: &Instruction, width: usize) -> Option<u64> {
    let is_limit =
        matches!(instruction.mnemonic(), Mnemonic::And | Mnemonic::Mov) && operand_width(instruction, 0) >= width;
    instruction.try_immediate(1).ok().filter(|_| is_limit).map(|limit| low_bytes(limit, width) + 1)
}
