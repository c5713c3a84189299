//! Walks every path from a function's entry, until it has taken the threshold's cycles.

use foldhash::HashSet;
use iced_x86::{FlowControl, Mnemonic};
use padfn_binfmt::{Function, Inst, InstId};
use padfn_sim::Model;

use super::stack::Stack;
use super::{PadShort, Policy};

pub(super) struct Path {
    pub instructions: Vec<InstId>,
    pub cycles: u32,
}

#[derive(Clone, Copy)]
struct Visit {
    id: InstId,
    cycles: u32,
    stack: Stack,
    /// The position of the visit that led here.
    parent: Option<usize>,
}

/// The paths on which the return address is loaded too early. Of those that join with equal cycles, one goes on.
pub(super) fn early_loads(pass: &PadShort, model: &Model, function: &Function) -> Vec<Path> {
    // Each instruction that counts takes a cycle at least.
    if function.leaves_stack_unread_for(pass.cycles_wanted()) {
        return Vec::new();
    }
    let is_llvm = pass.policy == Policy::Llvm;
    let mut visits = Vec::with_capacity(16);
    visits.push(Visit { id: function.entry(), cycles: 0, stack: Stack::AT_ENTRY, parent: None });
    let mut joins = HashSet::default();
    let mut chosen = Vec::new();
    for position in 0.. {
        let Some(&Visit { id, cycles, stack, .. }) = visits.get(position) else { break };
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
        let next = function.next(&inst).filter(|_| !calls_next(function, &inst));
        let stack = stack.after(&inst);
        let jumps_behind = if is_llvm { jumps_in_block(model, function, &inst) } else { 0 };
        for id in function.targets(&inst) {
            if !function.is_cold(id) && joins.insert((inst.id(), id, cycles + jumps_behind, stack)) {
                visits.push(Visit { id, cycles: cycles + jumps_behind, stack, parent: Some(position) });
            }
        }
        visits.extend(next.map(|id| Visit { id, cycles, stack, parent: Some(position) }));
    }
    if chosen.is_empty() || function.is_cold(function.entry()) || !function.has_return_address() {
        return Vec::new();
    }
    let path = |last: usize| {
        let mut instructions: Vec<_> =
            std::iter::successors(Some(last), |&at| visits[at].parent).map(|at| visits[at].id).collect();
        instructions.reverse();
        Path { instructions, cycles: visits[last].cycles }
    };
    chosen.into_iter().map(path).collect()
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
