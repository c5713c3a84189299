//! From a profile to the hottest loops, and to the path that each of them mostly takes.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use padfn_binfmt::{BlockId, Cfg, Dominators, Function, Inst, Loop};
use padfn_passes::counts::{Counts, Precision};

/// Shares of the profile below this are left out, and so are the loops after the first `MOST_LOOPS`.
const LEAST_SHARE: f64 = 0.005;
const MOST_LOOPS: usize = 20;
/// The cost of an edge is the logarithm of its rarity, in units of this.
const COST_UNIT: f64 = 1e-6;

/// A loop that ran.
pub(super) struct HotLoop {
    /// Its position among the functions.
    pub function: usize,
    pub header: BlockId,
    /// Of the whole profile, without and with its inner loops.
    pub share: f64,
    pub whole_share: f64,
}

/// Once round a loop.
pub(super) struct Path {
    /// Each instruction, and whether it is a jump that is taken. The last one is.
    pub steps: Vec<(Inst, bool)>,
    /// The share of the iterations that go this way, if branches are independent.
    pub share: f64,
    pub enters_inner_loop: bool,
}

fn end(function: &Function, inst: &Inst) -> u64 {
    function.address(inst.id()) + inst.decoded().len() as u64
}

/// The loops, hottest first by what runs in them and in no inner loop. `takes_all` keeps the lukewarm ones too.
pub(super) fn hottest(functions: &[Function], counts: &Counts, takes_all: bool) -> Vec<HotLoop> {
    let (total, mut found) = (counts.total(), Vec::new());
    for (at, function) in functions.iter().enumerate() {
        let start = function.address(function.entry());
        if counts.weight_of(start..start + function.range().len() as u64) == 0.0 {
            continue;
        }
        let (cfg, loops) = (function.cfg(), function.cfg().loops());
        let weight = |inst: &Inst| counts.weight_of(function.address(inst.id())..end(function, inst));
        let own = |body: &Loop| {
            body.blocks.iter().flat_map(|&block| cfg.block(block).instructions()).map(weight).sum::<f64>() / total
        };
        let shares: Vec<f64> = loops.iter().map(own).collect();
        let (mut whole, position) = (shares.clone(), positions(&loops));
        for nth in inner_first(&loops) {
            if let Some(parent) = loops[nth].parent {
                whole[position[&parent]] += whole[nth];
            }
        }
        let hot = |nth: usize| HotLoop {
            function: at,
            header: loops[nth].header,
            share: shares[nth],
            whole_share: whole[nth],
        };
        found.extend(
            (0..loops.len()).map(hot).filter(|hot| hot.share > 0.0 && (takes_all || hot.whole_share >= LEAST_SHARE)),
        );
    }
    found.sort_by(|a, b| b.share.total_cmp(&a.share));
    found.truncate(MOST_LOOPS);
    found
}

fn positions(loops: &[Loop]) -> HashMap<BlockId, usize> {
    loops.iter().enumerate().map(|(at, body)| (body.header, at)).collect()
}

/// Positions in `loops`, each before that of the loop around it.
fn inner_first(loops: &[Loop]) -> Vec<usize> {
    let mut inner: HashMap<Option<BlockId>, Vec<usize>> = HashMap::new();
    loops.iter().enumerate().for_each(|(at, body)| inner.entry(body.parent).or_default().push(at));
    let (mut order, mut next) = (inner.remove(&None).unwrap_or_default(), 0);
    while let Some(&at) = order.get(next) {
        order.extend(inner.remove(&Some(loops[at].header)).unwrap_or_default());
        next += 1;
    }
    order.reverse();
    order
}

/// The blocks from which the header is reached again, without going round an inner loop.
fn leading_back(cfg: &Cfg, dominators: &Dominators, header: BlockId) -> HashSet<BlockId> {
    let (mut found, mut pending) = (HashSet::from([header]), vec![header]);
    while let Some(block) = pending.pop() {
        let is_onward = |&&from: &&BlockId| {
            dominators.dominates(header, from) && (block == header || !dominators.dominates(block, from))
        };
        pending.extend(cfg.block(block).predecessors().iter().filter(is_onward).filter(|&&from| found.insert(from)));
    }
    found
}

/// Samples tell only how busy each block was, and roughly. A block that can be skipped is taken to run if it was a
/// quarter as busy as the blocks around it.
fn sampled_edge(function: &Function, counts: &Counts, from: BlockId, to: BlockId) -> u64 {
    let cfg = function.cfg();
    let count = |block: BlockId| {
        cfg.block(block).instructions().first().map_or(0, |first| counts.count_at(function.address(first.id())))
    };
    let is_join = |block: BlockId| cfg.block(block).predecessors().len() > 1;
    match *cfg.block(from).successors() {
        [a, b] if is_join(to) && !(is_join(a) && is_join(b)) => {
            (count(from) / 4 + count(to) / 4).saturating_sub(count(if a == to { b } else { a }))
        }
        _ => count(to),
    }
}

/// How often control went from one block to another, and whether by a jump.
fn edge(function: &Function, counts: &Counts, from: BlockId, to: BlockId) -> Option<(u64, bool)> {
    let cfg = function.cfg();
    let (last, first) = (cfg.block(from).instructions().last()?, cfg.block(to).instructions().first()?);
    let address = function.address(last.id());
    let is_taken = function.next(last) != Some(first.id());
    if counts.precision == Precision::Samples {
        return Some((sampled_edge(function, counts, from, to), is_taken));
    }
    if is_taken {
        return Some((counts.taken(address, function.address(first.id())), true));
    }
    let jumps = if last.decoded().is_jcc_short_or_near() { counts.branches_from(address) } else { &[] };
    Some((jumps.iter().fold(counts.count_at(address), |left, jump| left.saturating_sub(jump.count)), false))
}

/// The likeliest way from the header back to it. It passes through an inner loop at most once.
pub(super) fn path(function: &Function, counts: &Counts, header: BlockId) -> Option<Path> {
    let (cfg, dominators) = (function.cfg(), function.cfg().dominators());
    let body = leading_back(cfg, &dominators, header);
    // Dijkstra's search. The header is settled last, when the way has come round to it.
    let (mut came_from, mut pending) = (HashMap::new(), BinaryHeap::new());
    let (mut block, mut cost) = (header, 0);
    while !came_from.contains_key(&header) {
        let stays = |&&to: &&BlockId| body.contains(&to) && (to == header || !dominators.dominates(to, block));
        let onward = cfg.block(block).successors().iter().filter(stays);
        let edges: Vec<_> = onward.filter_map(|&to| Some((to, edge(function, counts, block, to)?))).collect();
        // An edge that was never seen is unlikely, not impossible: a profile may be a sample.
        let weight = |count: u64| count as f64 + 0.01;
        let sum: f64 = edges.iter().map(|&(_, (count, _))| weight(count)).sum();
        for (to, (count, is_taken)) in edges {
            pending.push(Reverse((cost + ((sum / weight(count)).ln() / COST_UNIT) as u64, to, block, is_taken)));
        }
        let Reverse((reached, to, from, is_taken)) =
            std::iter::from_fn(|| pending.pop()).find(|next| !came_from.contains_key(&next.0.1))?;
        came_from.insert(to, (from, is_taken));
        (block, cost) = (to, reached);
    }
    let back = |&(block, _): &(BlockId, bool)| (block != header).then(|| came_from[&block]);
    let blocks: Vec<(BlockId, bool)> = std::iter::successors(Some(came_from[&header]), back).collect();
    let mut steps: Vec<(Inst, bool)> = Vec::new();
    for &(block, is_taken) in blocks.iter().rev() {
        steps.extend(cfg.block(block).instructions().iter().map(|&inst| (inst, false)));
        steps.last_mut()?.1 = is_taken;
    }
    // It starts at its lowest address, to which some jump leads.
    let first = (0..steps.len()).min_by_key(|&at| function.address(steps[at].0.id()))?;
    steps.rotate_left(first);
    let is_inner_header = |block: BlockId| {
        block != header && cfg.block(block).predecessors().iter().any(|&from| dominators.dominates(block, from))
    };
    let enters_inner_loop = blocks.iter().any(|&(block, _)| is_inner_header(block));
    Some(Path { steps, share: (-(cost as f64) * COST_UNIT).exp(), enters_inner_loop })
}
