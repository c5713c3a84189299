//! The new order of one fragment's blocks, and what that does to its taken jumps.

use padfn_binfmt::flow::{Exit, FlowGraph};

use super::ext_tsp::{self, Block, Jump};
use crate::counts::{Counts, Precision};

/// With samples alone, blocks change their order only if so large a share of them has any.
const SAMPLED_SHARE: f64 = 0.3;

/// The flow through one block.
#[derive(Clone, Copy, Default)]
pub(super) struct Flow {
    pub count: u64,
    pub taken: u64,
    pub fallen: u64,
}

pub(super) struct Arrangement {
    pub graph: FlowGraph,
    /// By block.
    pub flows: Vec<Flow>,
    /// The blocks that are copied, in their new order. Empty if none ran.
    pub order: Vec<usize>,
}

impl Arrangement {
    pub fn new(graph: FlowGraph, counts: &Counts) -> Self {
        let flow = |block: &padfn_binfmt::flow::FlowBlock| {
            let (count, last) = (counts.count_at(graph.address(block.start)), graph.address(block.last));
            let leaving = if count > 0 { counts.count_at(last) } else { 0 };
            let taken = match block.exit {
                Exit::Jump => leaving,
                Exit::Branch(_) | Exit::CountedBranch if count > 0 => counts.taken(last, block.target),
                _ => 0,
            };
            Flow { count, taken, fallen: if block.falls_through() { leaving.saturating_sub(taken) } else { 0 } }
        };
        let flows: Vec<_> = graph.blocks.iter().map(flow).collect();
        // Code with no sample may well run, so it goes along.
        let is_copied = |&nth: &usize| nth == 0 || flows[nth].count > 0 || counts.precision == Precision::Samples;
        let has_run = flows.iter().any(|flow| flow.count > 0);
        let order = (0..flows.len()).filter(|_| has_run).filter(is_copied).collect();
        Self { graph, flows, order }
    }

    /// Gives the blocks their best order.
    pub fn reorder(&mut self) {
        let ran = self.order.iter().filter(|&&nth| nth == 0 || self.flows[nth].count > 0).count();
        if ran > 0 && ran as f64 >= SAMPLED_SHARE * self.order.len() as f64 {
            self.order = self.best_order(&self.order);
        }
    }

    /// The blocks that one leads to, each with how often.
    pub fn successors(&self, nth: usize) -> impl Iterator<Item = (Option<usize>, u64)> {
        let (block, flow) = (&self.graph.blocks[nth], self.flows[nth]);
        let jump = block.jumps().then(|| (self.graph.block_at(block.target), flow.taken));
        self.graph.block_after(nth).map(|next| (Some(next), flow.fallen)).into_iter().chain(jump)
    }

    pub fn size_of(&self, nth: usize) -> u64 {
        (self.graph.blocks[nth].end - self.graph.blocks[nth].start).into()
    }

    fn best_order(&self, copied: &[usize]) -> Vec<usize> {
        let blocks: Vec<_> =
            copied.iter().map(|&nth| Block { size: self.size_of(nth), count: self.flows[nth].count }).collect();
        let mut jumps = Vec::new();
        for (from, &nth) in copied.iter().enumerate() {
            let is_conditional = matches!(self.graph.blocks[nth].exit, Exit::Branch(_));
            for (next, count) in self.successors(nth) {
                // With nothing known, a block stays behind the one that falls into it.
                let count = count.max((next == Some(nth + 1) && self.flows[nth].count == 0).into());
                let to = next.and_then(|next| copied.binary_search(&next).ok()).filter(|_| count > 0);
                jumps.extend(to.map(|to| Jump { from, to, count, is_conditional }));
            }
        }
        ext_tsp::order(&blocks, &jumps).into_iter().map(|position| copied[position]).collect()
    }

    pub fn size(&self) -> u64 {
        self.order.iter().map(|&nth| self.size_of(nth)).sum()
    }

    /// The bytes that it runs.
    pub fn weight(&self) -> f64 {
        self.order.iter().map(|&nth| self.size_of(nth) as f64 * self.flows[nth].count as f64).sum()
    }

    /// How many of its direct jumps are taken in the input.
    pub fn taken_before(&self) -> f64 {
        self.flows.iter().map(|flow| flow.taken as f64).sum()
    }

    /// How many are in the new order. Where neither successor comes next, the jump keeps its sense and a second one follows.
    pub fn taken_after(&self) -> f64 {
        let following = self.order.iter().skip(1).copied().map(Some).chain([None]);
        let taken = |(&nth, following): (&usize, Option<usize>)| {
            self.successors(nth)
                .filter(|&(next, _)| next.is_none() || next != following)
                .map(|(_, count)| count as f64)
                .sum::<f64>()
        };
        self.order.iter().zip(following).map(taken).sum()
    }

    /// How often control enters its first block from outside.
    pub fn entries(&self) -> u64 {
        let from_within =
            (0..self.flows.len()).flat_map(|nth| self.successors(nth)).filter(|&(next, _)| next == Some(0));
        self.flows[0].count.saturating_sub(from_within.map(|(_, count)| count).fold(0, u64::saturating_add))
    }
}
