//! The control-flow graph of a function.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use foldhash::HashSet;

use crate::function::held_imports::HeldImports;
use crate::function::{Function, Inst, InstId};
use crate::snippet::Caller;

/// Each jump of a threaded interpreter leads to every block, so its edges grow as the square of its size.
const TABLE_EDGE_LIMIT: usize = 1 << 20;
/// So many edges take the memory of one instruction.
const EDGES_PER_STEP: usize = 8;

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
    instructions: Box<[Inst]>,
    successors: Box<[BlockId]>,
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

    pub(crate) fn exits(&self) -> impl Iterator<Item = BlockId> {
        self.successors.iter().copied().chain(self.landing_pad)
    }
}

/// The blocks that control can reach from a function's entry, in the order of the code.
///
/// Once a function's jumps through tables have a million edges between them, only the first jump through each table gets
/// edges. The others are like jumps to unknown places. If the object is past the limit on steps, so that padfn refuses it,
/// the graph may be empty.
#[derive(Debug)]
pub struct Cfg {
    blocks: Vec<Block>,
    entry: Option<BlockId>,
    is_complete: bool,
    /// These are kept here, as they hold just as long as the graph does.
    pub(crate) caller: OnceLock<Box<Caller>>,
    pub(crate) held_imports: OnceLock<Box<HeldImports>>,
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

    /// False if edges or blocks may be missing: the function jumps to an address that it computes in a way that padfn does
    /// not follow, runs into bytes that cannot be decoded, or is past one of the limits above.
    pub fn is_complete(&self) -> bool {
        self.is_complete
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

    pub(crate) fn build(function: &Function) -> Self {
        let Walk { blocks: mut found, is_complete } = walk(function);
        found.sort_unstable_by_key(|block| block.instructions[0].id());
        let starts: Vec<InstId> = found.iter().map(|block| block.instructions[0].id()).collect();
        let block_at = |id: InstId| starts.binary_search(&id).ok().map(|index| BlockId(index as u32));
        let blocks = found.into_iter().map(|Walked { instructions, successors, landing_pad }| {
            let mut successors: Vec<BlockId> = successors.iter().copied().filter_map(block_at).collect();
            successors.dedup();
            let successors = successors.into();
            Block { instructions, successors, landing_pad: landing_pad.and_then(block_at), predecessors: Vec::new() }
        });
        let mut cfg = Self {
            blocks: blocks.collect(),
            entry: block_at(function.entry()),
            is_complete,
            caller: OnceLock::new(),
            held_imports: OnceLock::new(),
        };
        for id in cfg.ids() {
            for next in cfg.block(id).exits().collect::<Vec<_>>() {
                let predecessors = &mut cfg.blocks[next.index()].predecessors;
                if predecessors.last() != Some(&id) {
                    predecessors.push(id);
                }
            }
        }
        cfg
    }
}

/// A block whose edges still name instructions.
struct Walked {
    instructions: Box<[Inst]>,
    successors: Box<[InstId]>,
    landing_pad: Option<InstId>,
}

#[derive(Default)]
struct Walk {
    blocks: Vec<Walked>,
    is_complete: bool,
}

/// Finds the blocks. The object's analysis has marked every target, so a block can be cut when it is first walked.
fn walk(function: &Function) -> Walk {
    let (mut found, mut meter, mut is_complete) = (Vec::new(), function.step_meter(), true);
    let (mut tables, mut table_edges) = (HashSet::default(), 0);
    let mut seen = HashSet::from_iter([function.entry()]);
    let mut pending = BTreeSet::from([function.entry()]);
    let mut instructions = Vec::new();
    while let Some(start) = pending.pop_first() {
        let (mut next, mut targets, mut landing_pad) = (Some(start), Vec::new(), None);
        while let Some(id) = next {
            let Some(inst) = function.instruction(id) else {
                is_complete = false;
                break;
            };
            is_complete &= !function.is_computed_jump(&inst);
            instructions.push(inst);
            targets = function.targets_through(&inst, |table| {
                let is_wanted = tables.insert(table) || table_edges < TABLE_EDGE_LIMIT;
                is_complete &= is_wanted;
                is_wanted
            });
            table_edges += if inst.decoded().is_jmp_near_indirect() { targets.len() } else { 0 };
            if !meter.take(1 + targets.len() / EDGES_PER_STEP) {
                return Walk::default();
            }
            (next, landing_pad) = (function.next(&inst), function.landing_pad(&inst));
            if function.ends_block(&inst) || next.is_some_and(|next| function.is_entered(next)) {
                break;
            }
        }
        if !instructions.is_empty() {
            let successors: Box<[InstId]> = next.into_iter().chain(targets).collect();
            pending.extend(successors.iter().chain(&landing_pad).filter(|&&id| seen.insert(id)));
            found.push(Walked { instructions: instructions.drain(..).collect(), successors, landing_pad });
        }
    }
    Walk { blocks: found, is_complete }
}
