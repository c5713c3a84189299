//! The passes of `optimize`.

use std::sync::Arc;

use iced_x86::code_asm::{get_gpr64, ptr, qword_ptr, r10, r11, rsp};
use iced_x86::{OpKind, Register};
use padfn_binfmt::flow::{Callee, Exit, Image};
use padfn_binfmt::{Aim, Chain, Edit, Fixup, Form, Function, InstId, Snippet};

use super::arrangement::Arrangement;
use super::plan::{Fragment, Plan};
use crate::pass::{Outcome, Pass};
use crate::remark::{Remark, RemarkKind};

/// A loop is aligned to this, if it goes round so often for each time that control falls into it, and runs so large a share
/// of all bytes.
const LOOP_BOUNDARY: u32 = 32;
const LOOP_ROUNDS: u64 = 8;
const LOOP_SHARE: f64 = 1e-4;
/// A call through a pointer is guarded if so large a share of its runs has one target, and it runs so often.
const GUARD_SHARE: f64 = 0.8;
const GUARD_RUNS: f64 = 100.0;
/// `call *slot(%rip)` and `jmp *slot(%rip)`.
const CALL_THROUGH: [u8; 6] = [0xff, 0x15, 0, 0, 0, 0];
const JUMP_THROUGH: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];

/// One pass of `optimize`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Copies the blocks that ran, and leaves the rest behind. The others build on it, so it always runs.
    SplitCold,
    /// Orders each function's blocks.
    OrderBlocks,
    /// Orders the functions.
    OrderFunctions,
    /// Aligns the hottest loops.
    AlignLoops,
    /// Calls imports through their slots.
    BypassPlt,
    /// Calls the usual target of a pointer directly.
    GuardCalls,
}

impl Step {
    /// Every step, in the order in which they run.
    pub const ALL: [Self; 6] =
        [Self::SplitCold, Self::OrderBlocks, Self::OrderFunctions, Self::AlignLoops, Self::BypassPlt, Self::GuardCalls];

    /// Its name on the command line and in remarks.
    pub fn name(self) -> &'static str {
        match self {
            Self::SplitCold => "split-cold",
            Self::OrderBlocks => "order-blocks",
            Self::OrderFunctions => "order-functions",
            Self::AlignLoops => "align-loops",
            Self::BypassPlt => "bypass-plt",
            Self::GuardCalls => "guard-calls",
        }
    }
}

pub(super) struct StepPass {
    pub step: Step,
    pub plan: Arc<Plan>,
}

impl Pass for StepPass {
    fn name(&self) -> &'static str {
        self.step.name()
    }

    fn run(&self, function: &Function) -> Outcome {
        let mut outcome = Outcome::default();
        let own = self.plan.moving.get(&function.address(function.entry())).into_iter().flatten();
        for fragment in own.map(|&position| &self.plan.fragments[position]) {
            match self.step {
                Step::SplitCold => split(fragment, &mut outcome),
                Step::OrderBlocks => tell_of_blocks(&fragment.arrangement, &mut outcome),
                Step::OrderFunctions => tell_of_rank(fragment, &mut outcome),
                Step::AlignLoops => self.align_loops(&fragment.arrangement, &mut outcome),
                Step::BypassPlt => bypass_plt(function, &fragment.arrangement, &mut outcome),
                Step::GuardCalls => self.guard_calls(function, &fragment.arrangement, &mut outcome),
            }
        }
        outcome
    }
}

fn remark(name: &'static str, at: InstId) -> Remark {
    Remark::new(RemarkKind::Passed, name, at.place())
}

/// The one edit that moves a fragment also has the order of its blocks and its rank.
fn split(Fragment { arrangement, rank, .. }: &Fragment, outcome: &mut Outcome) {
    let Arrangement { graph, order, .. } = arrangement;
    let first = |nth: usize| graph.instruction(graph.blocks[nth].start);
    let mut is_copied = vec![false; graph.blocks.len()];
    order.iter().for_each(|&nth| is_copied[nth] = true);
    let cold: Vec<_> = (0..graph.blocks.len()).filter(|&nth| !is_copied[nth]).map(first).collect();
    let told = remark("Split", first(0))
        .text("has ")
        .value("Hot", order.len())
        .text(" blocks that ran, and ")
        .value("Cold", cold.len());
    outcome.remarks.extend((!order.is_empty()).then(|| {
        told.text(" that did not")
            .count("blocks copied", order.len() as u64)
            .count("blocks left behind", cold.len() as u64)
    }));
    let chains = [(order.iter().copied().map(first).collect::<Vec<_>>(), *rank), (cold, Chain::STAYS)];
    outcome.edits.extend(
        chains.into_iter().filter(|(blocks, _)| !blocks.is_empty()).map(|(blocks, rank)| Edit::Order { blocks, rank }),
    );
}

fn tell_of_blocks(arrangement: &Arrangement, outcome: &mut Outcome) {
    if !arrangement.order.is_sorted() {
        let told = remark("Order", arrangement.graph.instruction(arrangement.graph.blocks[0].start)).text("takes ");
        let told = told
            .value("After", arrangement.taken_after())
            .text(" jumps in place of ")
            .value("Before", arrangement.taken_before());
        outcome.remarks.push(told.count("functions reordered", 1));
    }
}

fn tell_of_rank(
    Fragment { arrangement: Arrangement { graph, order, .. }, rank, .. }: &Fragment,
    outcome: &mut Outcome,
) {
    let told = || {
        remark("Rank", graph.instruction(graph.blocks[0].start))
            .text("is number ")
            .value("Rank", rank + 1)
            .text(" in the new order")
    };
    outcome.remarks.extend((!order.is_empty()).then(|| told().count("parts placed", 1)));
}

/// A call or a jump to the linker's stub does what that would. The loader still binds the import, lazily too.
fn bypass_plt(function: &Function, Arrangement { graph, flows, order }: &Arrangement, outcome: &mut Outcome) {
    let Some(image) = Image::around(function) else { return };
    let calls = graph.calls.iter().filter(|call| flows[call.block as usize].count > 0);
    let calls = calls.filter_map(|call| {
        if let Callee::Direct(target) = call.callee { Some((call.at, target, CALL_THROUGH)) } else { None }
    });
    let jumps = order.iter().map(|&nth| &graph.blocks[nth]).filter(|block| block.exit == Exit::Jump);
    for (at, target, code) in calls.chain(jumps.map(|block| (block.last, block.target, JUMP_THROUGH))) {
        let (Some(slot), id) = (image.slot_behind(target), graph.instruction(at)) else { continue };
        if image.may_replace(id) {
            let fixup = Fixup::displacement(4, Form::Relative, Aim::Address(slot), 0);
            outcome.edits.push(Snippet::from_parts(code.into(), vec![fixup], false).placed_by_graph().instead_of(id));
            outcome.remarks.push(remark("Bypass", id).text("goes to its import with no stub").count("calls", 1));
        }
    }
}

impl StepPass {
    fn align_loops(&self, arrangement: &Arrangement, outcome: &mut Outcome) {
        let Arrangement { graph, flows, order } = arrangement;
        let mut position = vec![usize::MAX; graph.blocks.len()];
        order.iter().enumerate().for_each(|(at, &nth)| position[nth] = at);
        let mut heads = std::collections::BTreeSet::new();
        for (at, &nth) in order.iter().enumerate() {
            for (head, rounds) in arrangement.successors(nth).filter_map(|(next, count)| Some((position[next?], count)))
            {
                if head == 0 || head > at {
                    continue;
                }
                let fallen: u64 =
                    arrangement.successors(order[head - 1]).filter(|it| it.0 == Some(order[head])).map(|it| it.1).sum();
                let size = || {
                    order[head..=at]
                        .iter()
                        .take(LOOP_BOUNDARY as usize)
                        .map(|&nth| arrangement.size_of(nth))
                        .sum::<u64>()
                };
                let is_hot = || rounds as f64 * size() as f64 >= LOOP_SHARE * self.plan.total;
                if rounds / LOOP_ROUNDS >= fallen
                    && flows[nth].count > 0
                    && is_hot()
                    && !graph.blocks[order[head]].has_landing_mark
                {
                    heads.insert(graph.instruction(graph.blocks[order[head]].start));
                }
            }
        }
        for id in heads.into_iter().filter(|_| graph.is_main) {
            outcome.edits.push(Edit::Align { id, boundary: LOOP_BOUNDARY });
            outcome.remarks.push(remark("Loop", id).text("starts a hot loop on a boundary").count("loops aligned", 1));
        }
    }

    fn guard_calls(&self, function: &Function, Arrangement { graph, flows, .. }: &Arrangement, outcome: &mut Outcome) {
        let Some(image) = Image::around(function) else { return };
        for call in graph.calls.iter().filter(|call| call.callee == Callee::Indirect) {
            let (runs, id) = (flows[call.block as usize].count as f64, graph.instruction(call.at));
            let usual = self.plan.counts.branches_from(graph.address(call.at)).iter().max_by_key(|it| it.count);
            let is_worth = |it: &&crate::counts::Branch| {
                it.count as f64 >= GUARD_SHARE * runs && runs >= GUARD_RUNS && self.plan.moving.contains_key(&it.to)
            };
            let Some((usual, old)) =
                usual.filter(is_worth).zip(function.instruction(id)).filter(|_| image.may_replace(id))
            else {
                continue;
            };
            let decoded = old.decoded();
            let uses = |register: Register| {
                [decoded.op0_register(), decoded.memory_base(), decoded.memory_index()].contains(&register)
            };
            let scratch = if uses(Register::R11) { r10 } else { r11 };
            if uses(scratch.into()) || uses(Register::RSP) || !decoded.is_call_near_indirect() {
                continue;
            }
            let snippet = Snippet::new(function, |code| {
                let ([mut other, mut done], usual) = ([(); 2].map(|()| code.create_label()), Aim::Address(usual.to));
                let (address, direct) = (code.memory(usual.clone()), code.label(usual));
                // The call is about to overwrite this word.
                code.mov(ptr(rsp - 8), scratch)?;
                code.lea(scratch, address)?;
                match get_gpr64(decoded.op0_register()).filter(|_| decoded.op0_kind() == OpKind::Register) {
                    Some(register) => code.cmp(scratch, register)?,
                    None => {
                        let pointer = qword_ptr(code.memory_of(&old));
                        code.cmp(scratch, pointer)?;
                    }
                }
                code.mov(scratch, ptr(rsp - 8))?;
                code.je(other)?;
                code.copy(&old)?;
                code.jmp(done)?;
                code.set_label(&mut other)?;
                code.call(direct)?;
                code.set_label(&mut done)
            });
            outcome.edits.push(snippet.placed_by_graph().instead_of(id));
            outcome.remarks.push(remark("Guard", id).text("calls its usual target directly").count("calls", 1));
        }
    }
}
