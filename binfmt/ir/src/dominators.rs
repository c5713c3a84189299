//! Dominators and natural loops. The edge to a landing pad counts as any other.

use crate::cfg::{BlockId, Cfg};

/// Which blocks lie on every path from the entry to another.
#[derive(Debug)]
pub struct Dominators {
    parents: Vec<Option<BlockId>>,
    /// Those of a walk over the tree.
    spans: Vec<(usize, usize)>,
}

/// Blocks that can repeat, and that control enters only at the header.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loop {
    /// The block that dominates the others.
    pub header: BlockId,
    /// The header of the nearest loop around it.
    pub parent: Option<BlockId>,
    /// Its blocks that are in no inner loop, in the order of the code. The header is one of them.
    pub blocks: Vec<BlockId>,
}

/// A depth-first walk from the entry.
struct Walk {
    /// The blocks in the order of entering, each with the position of the one from which it was entered.
    order: Vec<(BlockId, usize)>,
    /// For each block, the positions in `order` of itself and of the last that was entered before it was left.
    spans: Vec<(usize, usize)>,
}

impl Walk {
    fn new<I: Iterator<Item = BlockId>>(cfg: &Cfg, edges: impl Fn(BlockId) -> I) -> Self {
        const UNSEEN: usize = usize::MAX;
        let mut spans = vec![(UNSEEN, 0); cfg.blocks().len()];
        let mut order = Vec::from_iter(cfg.entry().map(|entry| (entry, 0)));
        let mut stack = Vec::from_iter(cfg.entry().map(|entry| (entry, edges(entry))));
        cfg.entry().into_iter().for_each(|entry| spans[entry.index()].0 = 0);
        while let Some((block, rest)) = stack.last_mut() {
            if let Some(next) = rest.find(|next| spans[next.index()].0 == UNSEEN) {
                spans[next.index()].0 = order.len();
                order.push((next, spans[block.index()].0));
                stack.push((next, edges(next)));
            } else {
                spans[block.index()].1 = order.len() - 1;
                stack.pop();
            }
        }
        Self { order, spans }
    }
}

/// The part of a walk's tree that has been worked through, by positions in the walk. Its paths shorten with use.
struct Forest {
    ancestors: Vec<usize>,
    /// Of the nodes from each up to its ancestor, without that, the one with the earliest semidominator.
    best: Vec<usize>,
    /// The earliest node with a path to each through later nodes alone.
    semidominators: Vec<usize>,
}

impl Forest {
    /// `best` for the whole way to the root. The nodes from `linked` on hang from their ancestors.
    fn best_above(&mut self, node: usize, linked: usize) -> usize {
        let up = |&node: &usize| Some(self.ancestors[node]);
        let path: Vec<_> =
            std::iter::successors(Some(node), up).take_while(|&node| self.ancestors[node] >= linked).collect();
        for &node in path.iter().rev() {
            let above = self.ancestors[node];
            if self.semidominators[self.best[above]] < self.semidominators[self.best[node]] {
                self.best[node] = self.best[above];
            }
            self.ancestors[node] = self.ancestors[above];
        }
        self.best[node]
    }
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
    /// Works out the dominators, by the method of Lengauer and Tarjan.
    pub fn dominators(&self) -> Dominators {
        let Walk { order, spans } = Walk::new(self, |block| self.block(block).exits());
        let own = Vec::from_iter(0..order.len());
        let ancestors = order.iter().map(|entered| entered.1).collect();
        let mut forest = Forest { ancestors, best: own.clone(), semidominators: own };
        let (mut waiting, mut nearest) = (vec![Vec::new(); order.len()], vec![0; order.len()]);
        for (node, &(block, parent)) in order.iter().enumerate().skip(1).rev() {
            for from in self.block(block).predecessors() {
                let best = forest.best_above(spans[from.index()].0, node + 1);
                forest.semidominators[node] = forest.semidominators[node].min(forest.semidominators[best]);
            }
            waiting[forest.semidominators[node]].push(node);
            for below in std::mem::take(&mut waiting[parent]) {
                let best = forest.best_above(below, node);
                nearest[below] = if forest.semidominators[best] < parent { best } else { parent };
            }
        }
        let (mut parents, mut children) = (vec![None; spans.len()], vec![Vec::new(); spans.len()]);
        for (node, &(block, _)) in order.iter().enumerate().skip(1) {
            if nearest[node] != forest.semidominators[node] {
                nearest[node] = nearest[nearest[node]];
            }
            let parent = order[nearest[node]].0;
            parents[block.index()] = Some(parent);
            children[parent.index()].push(block);
        }
        Dominators { spans: Walk::new(self, |block| children[block.index()].iter().copied()).spans, parents }
    }

    /// The natural loops, in the order of their headers. Loops with one header are one loop.
    pub fn loops(&self) -> Vec<Loop> {
        let dominators = self.dominators();
        let mut headers: Vec<BlockId> = self.ids().collect();
        headers.sort_by_key(|header| std::cmp::Reverse(dominators.spans[header.index()].0));
        // Inner loops come first, and each is then merged into its header, so that no block is walked twice.
        let mut merged: Vec<BlockId> = self.ids().collect();
        let mut loops: Vec<Option<Loop>> = vec![None; merged.len()];
        for header in headers {
            let entries = self.block(header).predecessors().iter().copied();
            let mut pending: Vec<BlockId> = entries.filter(|&latch| dominators.dominates(header, latch)).collect();
            if pending.is_empty() {
                continue;
            }
            let mut blocks = vec![header];
            while let Some(mut block) = pending.pop() {
                while merged[block.index()] != block {
                    merged[block.index()] = merged[merged[block.index()].index()];
                    block = merged[block.index()];
                }
                if block != header {
                    match &mut loops[block.index()] {
                        Some(inner) => inner.parent = Some(header),
                        None => blocks.push(block),
                    }
                    merged[block.index()] = header;
                    pending.extend(self.block(block).predecessors());
                }
            }
            blocks.sort();
            loops[header.index()] = Some(Loop { header, parent: None, blocks });
        }
        loops.into_iter().flatten().collect()
    }
}
