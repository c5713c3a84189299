//! Dominators and natural loops. The edge to a landing pad counts as any other.

use std::collections::{BTreeMap, BTreeSet};

use super::cfg::{BlockId, Cfg};

/// Which blocks lie on every path from the entry to another.
#[derive(Debug)]
pub struct Dominators {
    parents: Vec<Option<BlockId>>,
    /// When a walk over the tree enters each block, and when it leaves.
    spans: Vec<(u32, u32)>,
}

/// Blocks that can repeat, and that control enters only at the header.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loop {
    /// The block that dominates the others.
    pub header: BlockId,
    /// All its blocks, those of inner loops too, in the order of the code.
    pub blocks: Vec<BlockId>,
}

/// A depth-first walk: when it enters and leaves each block, and the blocks in the order of leaving.
fn walk<I: Iterator<Item = BlockId>>(cfg: &Cfg, edges: impl Fn(BlockId) -> I) -> (Vec<(u32, u32)>, Vec<BlockId>) {
    let (mut spans, mut order, mut clock) = (vec![(0, 0); cfg.blocks().len()], Vec::new(), 1);
    let mut stack = Vec::from_iter(cfg.entry().map(|entry| (entry, edges(entry))));
    cfg.entry().into_iter().for_each(|entry| spans[entry.index()].0 = clock);
    while let Some((block, rest)) = stack.last_mut() {
        clock += 1;
        if let Some(next) = rest.find(|next| spans[next.index()].0 == 0) {
            spans[next.index()].0 = clock;
            stack.push((next, edges(next)));
        } else {
            spans[block.index()].1 = clock;
            order.extend(stack.pop().map(|(block, _)| block));
        }
    }
    (spans, order)
}

impl Dominators {
    /// The nearest block that dominates another. `None` for the entry.
    pub fn immediate(&self, block: BlockId) -> Option<BlockId> {
        self.parents[block.index()]
    }

    /// Whether every path to `block` runs through `dominator`. A block dominates itself.
    pub fn dominates(&self, dominator: BlockId, block: BlockId) -> bool {
        let (start, end) = self.spans[dominator.index()];
        (start..=end).contains(&self.spans[block.index()].0)
    }
}

impl Cfg {
    /// Works out the dominators, by the method of Cooper, Harvey and Kennedy.
    pub fn dominators(&self) -> Dominators {
        let (spans, order) = walk(self, |block| self.block(block).exits());
        let mut parents: Vec<Option<BlockId>> = vec![None; order.len().max(self.blocks().len())];
        let mut is_changing = true;
        while std::mem::take(&mut is_changing) {
            for &block in order.iter().rev().skip(1) {
                let meet = |mut one: BlockId, mut other: BlockId| {
                    while one != other {
                        let deeper = if spans[one.index()].1 < spans[other.index()].1 { &mut one } else { &mut other };
                        *deeper = parents[deeper.index()].unwrap_or(*deeper);
                    }
                    one
                };
                let is_known = |from: &BlockId| parents[from.index()].is_some() || Some(*from) == self.entry();
                let parent = self.block(block).predecessors().iter().copied().filter(is_known).reduce(meet);
                is_changing |= std::mem::replace(&mut parents[block.index()], parent) != parent;
            }
        }
        let mut children = vec![Vec::new(); parents.len()];
        for &block in &order {
            parents[block.index()].into_iter().for_each(|parent| children[parent.index()].push(block));
        }
        Dominators { spans: walk(self, |block| children[block.index()].iter().copied()).0, parents }
    }

    /// The natural loops, in the order of their headers. Loops with one header are one loop.
    pub fn loops(&self) -> Vec<Loop> {
        let dominators = self.dominators();
        let mut bodies: BTreeMap<BlockId, BTreeSet<BlockId>> = BTreeMap::new();
        for latch in self.ids() {
            for header in self.block(latch).exits().filter(|&header| dominators.dominates(header, latch)) {
                let (body, mut pending) = (bodies.entry(header).or_insert_with(|| [header].into()), vec![latch]);
                while let Some(block) = pending.pop() {
                    if body.insert(block) {
                        pending.extend(self.block(block).predecessors());
                    }
                }
            }
        }
        bodies.into_iter().map(|(header, blocks)| Loop { header, blocks: blocks.into_iter().collect() }).collect()
    }
}
