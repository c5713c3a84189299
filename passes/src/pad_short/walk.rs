//! Walks every path from a function's entry, until it has taken the threshold's cycles.

use foldhash::HashMap;
use iced_x86::{FlowControl, Mnemonic};
use padfn_binfmt::{Function, Inst, InstId, TargetSet};
use padfn_sim::Model;

use super::prefilter::leaves_stack_unread;
use super::stack::Stack;
use super::{PadShort, Policy};

pub(super) struct Path {
    pub instructions: Vec<InstId>,
    pub cycles: u32,
}

/// What a path has done so far, as far as the rest of it depends on that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Progress {
    cycles: u32,
    stack: Stack,
    /// The NOPs since the last instruction that is neither a NOP nor a direct jump. They count as padding.
    nops: u32,
}

#[derive(Clone, Copy)]
struct Visit {
    id: InstId,
    progress: Progress,
    /// The position of the visit that led here.
    parent: Option<u32>,
}

/// What a path leaves a jump by.
#[derive(PartialEq, Eq, Hash)]
enum Exit {
    /// Each direct jump counts by itself, as layout may redirect it.
    Jump(InstId),
    /// All the jumps through one table count as one. Layout redirects none of them.
    Table(TargetSet),
}

/// The exits that paths have taken.
struct Taken {
    policy: Policy,
    /// The fewest cycles of the paths that are alike in all else.
    fewest_cycles: HashMap<(Exit, Progress), u32>,
}

impl Taken {
    /// Whether a path can lead to a finding that no earlier one through the same exit leads to. One that is slower cannot:
    /// it reaches the same places from the same predecessors, and needs fewer NOPs there. LLVM pads for the slowest, though.
    fn is_new(&mut self, exit: Exit, progress: Progress) -> bool {
        let alike = match self.policy {
            Policy::Shortest => Progress { cycles: 0, ..progress },
            Policy::Llvm => Progress { nops: 0, ..progress },
        };
        let fewest = self.fewest_cycles.entry((exit, alike)).or_insert(u32::MAX);
        let is_faster = progress.cycles < *fewest;
        *fewest = progress.cycles.min(*fewest);
        is_faster
    }
}

/// The paths on which the return address is loaded too early, by their number of instructions. There are none if the object
/// is past its limit on steps.
pub(super) fn early_loads(pass: &PadShort, model: &Model, function: &Function) -> Vec<Path> {
    // Each instruction that counts takes a cycle at least.
    if leaves_stack_unread(function, pass.cycles_wanted()) {
        return Vec::new();
    }
    let is_llvm = pass.policy == Policy::Llvm;
    let most_nops = model.issue_width() * pass.cycles_wanted();
    let mut visits = Vec::with_capacity(16);
    let at_entry = Progress { cycles: 0, stack: Stack::AT_ENTRY, nops: 0 };
    visits.push(Visit { id: function.entry(), progress: at_entry, parent: None });
    let mut taken = Taken { policy: pass.policy, fewest_cycles: HashMap::default() };
    let (mut chosen, mut meter) = (Vec::new(), function.step_meter());
    for position in 0.. {
        let Some(&Visit { id, progress: Progress { cycles, stack, nops }, .. }) = visits.get(position as usize) else {
            break;
        };
        let Some(inst) = function.instruction(id).filter(|_| cycles < pass.cycles_wanted()) else { continue };
        if inst.decoded().mnemonic() == Mnemonic::Ret || !is_llvm && stack.is_return_address_read_by(&inst) {
            chosen.push(position);
            continue;
        }
        let Some(cycles) = latency(pass, model, function, &inst)
            .map(|latency| cycles + latency)
            .filter(|&cycles| cycles < pass.cycles_wanted())
        else {
            continue;
        };
        let nops = match pass.is_nop(&inst) {
            true => most_nops.min(nops + 1),
            false if inst.decoded().is_jmp_short_or_near() => nops,
            false => 0,
        };
        let onward = Progress { cycles, stack: stack.after(&inst), nops };
        let jumps_behind = if is_llvm { jumps_in_block(model, function, &inst) } else { 0 };
        let jumped = Progress { cycles: cycles + jumps_behind, ..onward };
        let mut targets = function.targets_through(&inst, |table| taken.is_new(Exit::Table(table), jumped));
        if !meter.take(1 + targets.len()) {
            return Vec::new();
        }
        let is_direct = inst.decoded().flow_control() != FlowControl::IndirectBranch;
        if is_direct && !targets.is_empty() && !taken.is_new(Exit::Jump(id), jumped) {
            targets.clear();
        }
        let warm = targets.into_iter().filter(|&id| !function.is_cold(id));
        visits.extend(warm.map(|id| Visit { id, progress: jumped, parent: Some(position) }));
        let next = function.next(&inst).filter(|_| !calls_next(function, &inst));
        visits.extend(next.map(|id| Visit { id, progress: onward, parent: Some(position) }));
    }
    if chosen.is_empty() || function.is_cold(function.entry()) || !function.has_return_address() {
        return Vec::new();
    }
    let path = |last: u32| {
        let back = std::iter::successors(visits.get(last as usize), |visit| visits.get(visit.parent? as usize));
        let mut instructions: Vec<_> = back.map(|visit| visit.id).collect();
        instructions.reverse();
        meter.take(instructions.len()).then(|| Path { instructions, cycles: visits[last as usize].progress.cycles })
    };
    chosen.into_iter().map(path).collect::<Option<_>>().unwrap_or_default()
}

/// Whether this is the `call 1f` of `call 1f; 1: pop`.
fn calls_next(function: &Function, inst: &Inst) -> bool {
    inst.decoded().is_call_near() && !function.targets(inst).is_empty()
}

/// `None` if the path ends here: a callee takes the time, or the instruction is not one of Atom's.
fn latency(pass: &PadShort, model: &Model, function: &Function, inst: &Inst) -> Option<u32> {
    let is_call = matches!(inst.decoded().flow_control(), FlowControl::Call | FlowControl::IndirectCall);
    // To LLVM, that call and its pop are one instruction.
    if pass.is_nop(inst) || pass.policy == Policy::Llvm && calls_next(function, inst) {
        return Some(0);
    }
    model.latency(inst.decoded()).filter(|_| !is_call || pass.policy == Policy::Llvm).map(|latency| latency.max(1))
}

/// LLVM adds up whole blocks, and one of its blocks may end in several jumps. This is the latency of those that follow a
/// conditional jump, which it counts even where the first is taken.
fn jumps_in_block(model: &Model, function: &Function, first: &Inst) -> u32 {
    let following = |inst: &Inst| {
        let next = function.next(inst).filter(|_| inst.decoded().is_jcc_short_or_near())?;
        let next = function.instruction(next)?;
        let is_plain_jump = next.decoded().is_jmp_short_or_near() && !function.targets(&next).is_empty();
        let tests_parity = matches!(next.decoded().mnemonic(), Mnemonic::Jp | Mnemonic::Jnp)
            && function.targets(&next) == function.targets(inst);
        (is_plain_jump || tests_parity).then_some(next)
    };
    std::iter::successors(following(first), following).take(2).filter_map(|jump| model.latency(jump.decoded())).sum()
}
