//! The passes of `optimize`.

use std::sync::Arc;

use padfn_binfmt::{Chain, Edit, Function, InstId};

use super::arrangement::Arrangement;
use super::plan::{Fragment, Plan};
use crate::pass::{Outcome, Pass};
use crate::remark::{Remark, RemarkKind};

/// A loop is aligned to this, if it goes round so often for each time that control falls into it, and runs so large a share
/// of all bytes.
const LOOP_BOUNDARY: u32 = 32;
const LOOP_ROUNDS: u64 = 8;
const LOOP_SHARE: f64 = 1e-4;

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
}

impl Step {
    /// Every step, in the order in which they run.
    pub const ALL: [Self; 4] = [Self::SplitCold, Self::OrderBlocks, Self::OrderFunctions, Self::AlignLoops];

    /// Its name on the command line and in remarks.
    pub fn name(self) -> &'static str {
        match self {
            Self::SplitCold => "split-cold",
            Self::OrderBlocks => "order-blocks",
            Self::OrderFunctions => "order-functions",
            Self::AlignLoops => "align-loops",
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
}
