//! The control-flow graph of a function.

use std::collections::{BTreeMap, BTreeSet};

use super::function::{Function, Inst, InstId};

/// Each jump of a threaded interpreter leads to every block, so its edges grow as the square of its size.
const TABLE_EDGE_LIMIT: usize = 1 << 20;

/// A block's position in [`Cfg::blocks`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId(u32);

impl BlockId {
    /// The position as a number.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Instructions that run one after another. A call ends a block only if it has a landing pad.
#[derive(Debug)]
pub struct Block {
    instructions: Vec<Inst>,
    successors: Vec<BlockId>,
    landing_pad: Option<BlockId>,
    predecessors: Vec<BlockId>,
}

impl Block {
    /// Its instructions, of which there is at least one.
    pub fn instructions(&self) -> &[Inst] {
        &self.instructions
    }

    /// The block that it falls into, if any, and then those that it jumps to.
    pub fn successors(&self) -> &[BlockId] {
        &self.successors
    }

    /// The block where an exception from its last instruction lands.
    pub fn landing_pad(&self) -> Option<BlockId> {
        self.landing_pad
    }

    /// The blocks that lead to it, by an exception too.
    pub fn predecessors(&self) -> &[BlockId] {
        &self.predecessors
    }

    pub(super) fn exits(&self) -> impl Iterator<Item = BlockId> {
        self.successors.iter().copied().chain(self.landing_pad)
    }
}

/// The blocks that control can reach from a function's entry, in the order of the code.
///
/// Once a function's jumps through tables have a million edges between them, further ones get none, like jumps to unknown places.
#[derive(Debug)]
pub struct Cfg {
    blocks: Vec<Block>,
    entry: Option<BlockId>,
}

impl Cfg {
    /// The blocks.
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// The identifier of each block.
    pub fn ids(&self) -> impl Iterator<Item = BlockId> + use<> {
        (0..self.blocks.len() as u32).map(BlockId)
    }

    /// One block.
    pub fn block(&self, id: BlockId) -> &Block {
        &self.blocks[id.index()]
    }

    /// The block that the function starts with. `None` if its first instruction cannot be decoded.
    pub fn entry(&self) -> Option<BlockId> {
        self.entry
    }

    /// The block that holds an instruction, and the instruction's position in it.
    pub fn locate(&self, id: InstId) -> Option<(BlockId, usize)> {
        let earlier = self.blocks.partition_point(|block| block.instructions[0].id() <= id);
        // A jump over a prefix makes two blocks overlap.
        (earlier.saturating_sub(2)..earlier).rev().find_map(|index| {
            let position = self.blocks[index].instructions.binary_search_by_key(&id, Inst::id).ok()?;
            Some((BlockId(index as u32), position))
        })
    }

    pub(super) fn build(function: &Function) -> Self {
        // The object's analysis has marked every target, so a block can be cut when it is first walked.
        let (mut found, mut table_edges) = (BTreeMap::new(), 0);
        let mut pending = BTreeSet::from([function.entry()]);
        while let Some(start) = pending.pop_first() {
            let mut instructions = Vec::new();
            let (mut next, mut targets, mut pad) = (Some(start), Vec::new(), None);
            while let Some(inst) = next.and_then(|id| function.instruction(id)) {
                instructions.push(inst);
                let is_indirect = inst.decoded().is_jmp_near_indirect();
                targets =
                    if is_indirect && table_edges >= TABLE_EDGE_LIMIT { Vec::new() } else { function.targets(&inst) };
                table_edges += if is_indirect { targets.len() } else { 0 };
                (next, pad) = (function.next(&inst), function.landing_pad(&inst));
                if function.ends_block(&inst) || next.is_some_and(|next| function.is_entered(next)) {
                    break;
                }
            }
            let successors: Vec<InstId> = next.into_iter().chain(targets).collect();
            if !instructions.is_empty() {
                pending.extend(successors.iter().chain(&pad).filter(|&id| *id != start && !found.contains_key(id)));
                found.insert(start, (instructions, successors, pad));
            }
        }
        let starts: Vec<InstId> = found.keys().copied().collect();
        let block_at = |id: InstId| starts.binary_search(&id).ok().map(|index| BlockId(index as u32));
        let blocks = found.into_values().map(|(instructions, successors, pad)| {
            let mut successors: Vec<BlockId> = successors.into_iter().filter_map(block_at).collect();
            successors.dedup();
            Block { instructions, successors, landing_pad: pad.and_then(block_at), predecessors: Vec::new() }
        });
        let mut cfg = Self { blocks: blocks.collect(), entry: block_at(function.entry()) };
        for id in cfg.ids() {
            for next in cfg.block(id).exits().collect::<BTreeSet<_>>() {
                cfg.blocks[next.index()].predecessors.push(id);
            }
        }
        cfg
    }
}
