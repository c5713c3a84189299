//! The short paths of a function, and the same paths through its rewritten form, simulated on Atom.

use std::collections::{HashSet, VecDeque};

use iced_x86::{FlowControl, Instruction, Mnemonic};
use padfn_binfmt::{Function, Inst, Place, Program};
use serde::Serialize;

use super::Run;
use super::counterpart::Output;
use crate::reports::listing;
use crate::terminal::count;

/// No path is followed further, and no more steps are taken in one function.
const MAX_LENGTH: usize = 64;
const MAX_STEPS: usize = 4096;
/// What a rewrite may add to a path.
const MAX_ADDED: usize = 4096;
/// The most paths that are listed for one function.
const MAX_PATHS: usize = 16;

#[derive(Serialize)]
pub(crate) struct PathReport {
    pub before: Run,
    pub after: Run,
}

#[derive(Default, Serialize)]
pub(crate) struct Paths {
    /// Those that stalled or have changed, shortest first.
    #[serde(rename = "paths")]
    pub listed: Vec<PathReport>,
    /// There are more of them than are listed, or longer paths were not searched.
    #[serde(rename = "more_paths")]
    pub has_more: bool,
    /// Paths of which it is not known whether they stall.
    #[serde(rename = "paths_not_simulated")]
    pub not_simulated: usize,
}

/// Atom lacks an instruction of a path, or the path cannot be followed through the output.
struct NotSimulated;

impl Paths {
    pub(super) fn compare(input: &Program, old: &Function, new: Option<(&Output, &Function)>) -> Self {
        Self::simulate(input, old, |path, _| {
            let (output, new) = new?;
            Run::along(output.program, &follow(old, path, output, new)?)
        })
    }

    /// The paths that stall, before and after alike.
    pub(super) fn of_unchanged(input: &Program, function: &Function) -> Self {
        Self::simulate(input, function, |_, before| Some(before.clone()))
    }

    fn simulate(input: &Program, function: &Function, after: impl Fn(&[Inst], &Run) -> Option<Run>) -> Self {
        let search = from_entry(function);
        let mut paths = Self { has_more: search.is_cut_short, ..Self::default() };
        // Paths that part only after they have been cut short are one.
        let mut seen = HashSet::new();
        let mut is_new = |path: &PathReport| seen.insert(path.before.places.clone());
        for path in search.paths {
            match PathReport::new(input, &path, &after).map(|path| path.filter(&mut is_new)) {
                Err(NotSimulated) => paths.not_simulated += 1,
                Ok(Some(_)) if paths.listed.len() == MAX_PATHS => return Self { has_more: true, ..paths },
                Ok(path) => paths.listed.extend(path),
            }
        }
        paths
    }

    /// One side of the paths that stall on either, to be marked in a listing.
    pub(super) fn stalling(&self, side: fn(&PathReport) -> &Run) -> Vec<listing::Path> {
        let stalling = self.listed.iter().filter(|path| path.before.stall + path.after.stall > 0);
        stalling.map(|path| listing::Path { instructions: side(path).places.clone(), note: None }).collect()
    }

    /// What the list lacks, in sentences.
    pub(super) fn omissions(&self) -> impl Iterator<Item = String> {
        let failed = (self.not_simulated > 0).then(|| {
            let paths = count(self.not_simulated, "path");
            format!("{paths} could not be simulated, as happens where Atom lacks an instruction or a pass adds a call.")
        });
        failed.into_iter().chain(self.has_more.then(|| "Its longer paths are left out.".into()))
    }
}

impl PathReport {
    /// `None` for a path that the rewrite has nothing to do with.
    fn new(
        input: &Program,
        path: &[Inst],
        after: impl Fn(&[Inst], &Run) -> Option<Run>,
    ) -> Result<Option<Self>, NotSimulated> {
        let places: Vec<_> = path.iter().map(|inst| inst.id().place()).collect();
        let Some(last) = path.iter().rposition(|inst| !is_incidental(inst.decoded())) else { return Ok(None) };
        let mut length = last + 1;
        let mut before = Run::along(input, &places[..length]).ok_or(NotSimulated)?;
        // A path that does not return here counts only up to its stall. Step 0 is the call.
        let returns = path[length - 1].decoded().mnemonic() == Mnemonic::Ret;
        if let Some(stalled) = before.steps.iter().position(|step| step.stall != 0).filter(|_| !returns) {
            (length, before) = (stalled, Run::along(input, &places[..stalled]).ok_or(NotSimulated)?);
        }
        let after = after(&path[..length], &before).ok_or(NotSimulated)?;
        Ok((before.stall != 0 || before.steps.len() != after.steps.len()).then_some(Self { before, after }))
    }
}

/// What a search for paths found.
#[derive(Default)]
struct Search {
    paths: Vec<Vec<Inst>>,
    /// It ran out of steps, and longer paths are missing.
    is_cut_short: bool,
}

/// The paths from the entry, shortest first. Each ends at a return or a call, or where it can be followed no further.
///
/// They cover what `pad-short` and the audit cover: no cold code, and no function that nothing calls.
fn from_entry(function: &Function) -> Search {
    if function.is_cold(function.entry()) || !function.has_return_address() {
        return Search::default();
    }
    // Each instruction reached, with the step before it.
    let mut steps: Vec<(Inst, Option<usize>)> = Vec::new();
    let mut pending = VecDeque::from([(function.entry(), None)]);
    let mut paths = Vec::new();
    while let Some((id, previous)) = pending.pop_front() {
        if steps.len() == MAX_STEPS {
            return Search { paths, is_cut_short: true };
        }
        let Some(inst) = function.instruction(id) else { continue };
        steps.push((inst, previous));
        let so_far = || std::iter::successors(steps.last(), |step| steps.get(step.1?)).map(|step| step.0);
        let calls = matches!(inst.decoded().flow_control(), FlowControl::Call | FlowControl::IndirectCall);
        let mut onward = Vec::new();
        if !calls && so_far().count() < MAX_LENGTH {
            let warm = function.targets(&inst).into_iter().filter(|&id| !function.is_cold(id));
            onward.extend(function.next(&inst).into_iter().chain(warm));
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
    Search { paths, is_cut_short: false }
}

/// A rewrite adds, drops and moves these. All else on a path stays, in its order.
fn is_incidental(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Nop || instruction.is_jmp_short_or_near()
}

/// Whether `new` is the conditional jump `old` with the opposite condition.
fn is_inverse(old: &Instruction, new: &Instruction) -> bool {
    let mut inverse = *old;
    inverse.negate_condition_code();
    old.is_jcc_short_or_near() && inverse.mnemonic() == new.mnemonic()
}

/// The output's instructions for `path` of the input: from the entry of `new`, with each condition holding as it did.
///
/// `None` if they meet a branch that the path does not decide. To guess its way could lead into unrelated code.
fn follow(old: &Function, path: &[Inst], output: &Output, new: &Function) -> Option<Vec<Place>> {
    let mut wanted = (0..path.len()).filter(|&at| !is_incidental(path[at].decoded())).peekable();
    let (mut place, mut places) = (new.entry().place(), Vec::new());
    while places.len() < MAX_LENGTH + MAX_ADDED {
        let (inst, encoded) = (new.input_instruction(place)?, output.program.encoded(place)?);
        let instruction = inst.decoded();
        places.push(place);
        let is_same = |old: &Instruction| old.mnemonic() == instruction.mnemonic() || is_inverse(old, instruction);
        let Some(at) = wanted.next_if(|&at| !is_incidental(instruction) && is_same(path[at].decoded())) else {
            // An instruction that the rewrite has added.
            place = match instruction.flow_control() {
                FlowControl::Next => encoded.next,
                FlowControl::UnconditionalBranch => encoded.destination?,
                _ => return None,
            };
            continue;
        };
        if wanted.peek().is_none() {
            return Some(places);
        }
        let onward = path[at + 1].id();
        let falls_through = old.next(&path[at]) == Some(onward);
        place = if instruction.flow_control() == FlowControl::IndirectBranch {
            let case = old.targets(&path[at]).iter().position(|&target| target == onward)?;
            let mut targets = new.targets(&inst);
            if output.object.is_linked() {
                targets.sort_by_key(|&target| output.original_address(new.address(target)));
            }
            targets.get(case)?.place()
        } else if falls_through != is_inverse(path[at].decoded(), instruction) {
            encoded.next
        } else {
            encoded.destination?
        };
    }
    None
}
