//! Decodes bytes that are not proved to be code, to see whether they could be. It marks none of them.

use std::ops::Range;

use foldhash::HashSet;
use padfn_format::model::Object;
use padfn_format::place::Place;

use crate::decode::{INT3, Reader, Step, falls_through, is_direct_branch, is_improbable, is_zeros, may_not_return};
use crate::mark;
use crate::text::CodeSections;

/// The length of a call or a jump with 32 bits. Data hits a function by chance only with a shorter one.
const NEAR_BRANCH: u32 = 5;

/// How much has to read as code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// Each path up to its first call, which may never return. That is enough where a symbol or a jump speaks for the place.
    FirstCall,
    /// All that the place leads to, and with no instruction that a compiler would not write.
    Whole,
}

/// What control would run through.
#[derive(Default)]
pub(crate) struct Trial {
    /// The instructions that are not proved yet.
    pub ranges: Vec<Range<u32>>,
    pub calls_function: bool,
}

/// Follows control from `root` within its section. `None` if it meets bytes that do not decode, or that clash with a
/// relocation or a known instruction. Each instruction takes one from `budget`, and with none left the answer is `None` too.
pub(crate) fn read(
    object: &Object,
    texts: &CodeSections,
    root: Place,
    depth: Depth,
    budget: &mut usize,
) -> Option<Trial> {
    let (text, data) = (&texts[root.section], &object.section(root.section).data);
    let (mut reader, mut trial) = (Reader::new(object, root.section), Trial::default());
    let (mut seen, mut pending) = (HashSet::default(), vec![root.offset]);
    while let Some(at) = pending.pop() {
        if text.has(at, mark::START | mark::ENTRY) || !seen.insert(at) {
            continue;
        }
        let step = reader.read(at).filter(Step::relocs_fit)?;
        let instruction = &step.instruction;
        *budget = budget.checked_sub(1)?;
        let is_data = if depth == Depth::Whole { is_improbable(instruction) } else { is_zeros(instruction) };
        if is_data || (at..step.end).any(|at| text.has(at, mark::START | mark::BODY | mark::ENTRY)) {
            return None;
        }
        trial.ranges.push(at..step.end);
        // A linker aims the call of a weak function that is missing at address zero.
        let is_missing =
            |target: i64| object.is_linked() && object.section(root.section).address.wrapping_add_signed(target) == 0;
        if is_direct_branch(instruction) && step.resolved_target().is_some_and(|target| !is_missing(target)) {
            let target = reader.destination(&step)?;
            trial.calls_function |=
                step.end - at >= NEAR_BRANCH && texts[target.section].has(target.offset, mark::ENTRY);
            // A callee is judged when it is reached.
            if target.section == root.section && target.offset < text.len() && !instruction.is_call_near() {
                pending.push(target.offset);
            }
        }
        let has_ended = match depth {
            Depth::FirstCall => may_not_return(instruction) || step.is_nop() && step.end == text.len(),
            Depth::Whole => may_not_return(instruction) && data.get(step.end as usize) == Some(&INT3),
        };
        pending.extend((falls_through(instruction) && !has_ended).then_some(step.end));
    }
    Some(trial)
}
