//! The short paths of a function, and the same paths through its rewritten form.

use std::collections::VecDeque;

use iced_x86::{FlowControl, Instruction, Mnemonic};
use padfn_binfmt::{Function, Inst, Place, Program};

use crate::mca::binary;

/// No path is followed further, and no more steps are taken in one function.
const MAX_LENGTH: usize = 64;
const MAX_STEPS: usize = 4096;
/// What a rewrite may add to a path.
const MAX_ADDED: usize = 4096;

/// The paths from the entry, shortest first. Each ends at a return or a call, or where it can be followed no further.
/// The flag says that the search ran out of steps, and longer ones are missing.
pub(super) fn from_entry(function: &Function) -> (Vec<Vec<Inst>>, bool) {
    // Each instruction reached, with the step before it.
    let mut steps: Vec<(Inst, Option<usize>)> = Vec::new();
    let mut pending = VecDeque::from([(function.entry(), None)]);
    let mut paths = Vec::new();
    while let Some((id, previous)) = pending.pop_front() {
        if steps.len() == MAX_STEPS {
            return (paths, true);
        }
        let Some(inst) = function.instruction(id) else { continue };
        steps.push((inst, previous));
        let so_far = || std::iter::successors(steps.last(), |step| steps.get(step.1?)).map(|step| step.0);
        let calls = matches!(inst.decoded().flow_control(), FlowControl::Call | FlowControl::IndirectCall);
        let mut onward = Vec::new();
        if !calls && so_far().count() < MAX_LENGTH {
            onward.extend(function.next(&inst).into_iter().chain(function.targets(&inst)));
            onward.sort();
            onward.dedup();
        }
        if onward.is_empty() {
            paths.push(so_far().collect::<Vec<_>>().into_iter().rev().collect());
        }
        let is_new = |&id: &_| so_far().all(|inst| inst.id() != id);
        pending.extend(
            onward
                .into_iter()
                .filter(is_new)
                .take(MAX_STEPS.saturating_sub(pending.len()))
                .map(|id| (id, Some(steps.len() - 1))),
        );
    }
    (paths, false)
}

/// A rewrite adds, drops and moves these. All else on a path stays, in its order.
pub(super) fn is_incidental(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Nop || instruction.is_jmp_short_or_near()
}

/// The output's instructions for `path` of the input: from the entry of `after`, with each branch going the same way.
pub(super) fn follow(before: &Function, path: &[Inst], output: &Program, after: &Function) -> Option<Vec<Place>> {
    let mut wanted = (0..path.len()).filter(|&at| !is_incidental(path[at].decoded())).peekable();
    let (mut place, mut places) = (after.entry().place(), Vec::new());
    while places.len() < MAX_LENGTH + MAX_ADDED {
        let encoded = output.encoded(place)?;
        let instruction = *binary::statement(output, place)?.instruction();
        places.push(place);
        let Some(at) = wanted
            .next_if(|&at| path[at].decoded().mnemonic() == instruction.mnemonic() && !is_incidental(&instruction))
        else {
            // An instruction that a pass has added.
            place = if instruction.is_jmp_short_or_near() { encoded.destination? } else { encoded.next };
            continue;
        };
        if wanted.peek().is_none() {
            return Some(places);
        }
        let onward = path[at + 1].id();
        place = match instruction.flow_control() {
            _ if before.next(&path[at]) == Some(onward) => encoded.next,
            FlowControl::IndirectBranch => {
                let case = before.targets(&path[at]).iter().position(|&target| target == onward)?;
                let (block, position) = after.cfg().blocks().iter().find_map(|block| {
                    Some((block, block.instructions().iter().position(|inst| inst.id().place() == place)?))
                })?;
                after.targets(&block.instructions()[position]).get(case)?.place()
            }
            _ => encoded.destination?,
        };
    }
    None
}
