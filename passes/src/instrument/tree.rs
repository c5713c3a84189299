//! Chooses the arcs of a graph that get counters: those off a spanning tree, after Knuth, and Ball and Larus.
//!
//! The tree takes first the arcs that cannot be counted. They stand for control that comes in from outside, or leaves by a
//! return or by a call that does not come back, so `exit`, `longjmp` and exceptions do not break the balance. It then takes the
//! arcs that are guessed to run most.

use padfn_binfmt::flow::{Exit, FlowGraph};

use crate::counts::stored::{Edge, Node, OUTSIDE, To, bottom_of, top_of};

/// The guesses: how often a loop goes round, and the shares of jumps that are taken back, ahead, and out of the fragment.
const ROUNDS: f32 = 5.0;
const BACK: f32 = 0.8;
const AHEAD: f32 = 0.45;
const OUT: f32 = 0.1;
/// How often a landing pad or a case is entered, beside the first block.
const SIDE_ENTRY: f32 = 0.1;
/// A counter on a jump that is taken adds a jump to each side.
const SPLIT_COST: f32 = 1.3;

/// `ways_in` holds the addresses at which control may come from elsewhere.
pub(super) fn choose(graph: &FlowGraph, ways_in: &[u64]) -> Vec<Node> {
    let mut nodes = nodes(graph, ways_in);
    let mut sets: Vec<usize> = (0..top_of(nodes.len())).collect();
    let mut join = |one: usize, other: usize| {
        let [one, other] = [one, other].map(|mut end| {
            while sets[end] != end {
                (sets[end], end) = (sets[sets[end]], sets[end]);
            }
            end
        });
        sets[one.max(other)] = one.min(other);
        one != other
    };
    for (block, node) in nodes.iter().enumerate() {
        _ = node.is_entered && join(OUTSIDE, top_of(block));
        _ = node.may_leave && join(OUTSIDE, bottom_of(block));
    }
    let mut arcs = guess(graph, &nodes);
    arcs.sort_by(|one, other| other.0.total_cmp(&one.0));
    for (_, block, edge) in arcs {
        match edge.and_then(|nth| nodes[block].edges[nth].as_mut()) {
            Some(edge) => edge.is_counted = !join(bottom_of(block), edge.to.end()),
            None => nodes[block].is_counted = !join(top_of(block), bottom_of(block)),
        }
    }
    nodes
}

fn nodes(graph: &FlowGraph, ways_in: &[u64]) -> Vec<Node> {
    let own = graph.addresses();
    let ways_in =
        &ways_in[ways_in.partition_point(|&way| way < own.start)..ways_in.partition_point(|&way| way < own.end)];
    let node = |(nth, block): (usize, &padfn_binfmt::flow::FlowBlock)| {
        let edge = |to: To, is_taken| Edge { to, is_taken, is_counted: false };
        let target = graph.block_at(block.target).map_or(To::Outside(block.target), To::Block);
        let jump = matches!(block.exit, Exit::Jump | Exit::Branch(_)).then(|| edge(target, true));
        let next = graph.block_after(nth).map(To::Block);
        let next = next.or(matches!(block.exit, Exit::Branch(_)).then(|| To::Outside(graph.address(block.end))));
        Node {
            code: graph.address(block.start)..graph.address(block.end),
            last: graph.address(block.last),
            is_entered: ways_in.binary_search(&graph.address(block.start)).is_ok(),
            may_leave: block.has_call || block.exit == Exit::CountedBranch || jump.is_none() && next.is_none(),
            is_counted: false,
            edges: [jump, next.map(|next| edge(next, false))],
        }
    };
    let mut nodes: Vec<_> = graph.blocks.iter().enumerate().map(node).collect();
    // A block with no edge into it is reached in some way that is not known.
    let mut is_reached = vec![false; nodes.len()];
    for edge in nodes.iter().flat_map(|node| node.edges.iter().flatten()) {
        if let To::Block(block) = edge.to {
            is_reached[block] = true;
        }
    }
    nodes.iter_mut().zip(is_reached).for_each(|(node, is_reached)| node.is_entered |= !is_reached);
    nodes
}

/// Each arc's cost as a counter, its block, and which of that block's edges it is.
fn guess(graph: &FlowGraph, nodes: &[Node]) -> Vec<(f32, usize, Option<usize>)> {
    let back_from = |nth: usize| match nodes[nth].edges[0] {
        Some(Edge { to: To::Block(target), .. }) if target <= nth => Some(target),
        _ => None,
    };
    let mut is_head = vec![false; nodes.len()];
    (0..nodes.len()).filter_map(back_from).for_each(|head| is_head[head] = true);
    let (mut arriving, mut arcs) = (vec![0.0_f32; nodes.len()], Vec::with_capacity(3 * nodes.len()));
    arriving[0] = 1.0;
    for (nth, node) in nodes.iter().enumerate() {
        let runs = (arriving[nth] + if node.is_entered || arriving[nth] == 0.0 { SIDE_ENTRY } else { 0.0 }).min(1e9);
        let runs = runs * if is_head[nth] { ROUNDS } else { 1.0 };
        let taken = match (graph.blocks[nth].exit, node.edges[0].map(|edge| edge.to)) {
            (Exit::Branch(_), Some(To::Outside(_))) => OUT,
            (Exit::Branch(_), _) if back_from(nth).is_some() => BACK,
            (Exit::Branch(_), _) => AHEAD,
            (exit, _) => f32::from(exit == Exit::Jump),
        };
        arcs.push((runs, nth, None));
        for (side, edge) in node.edges.iter().enumerate().filter_map(|(side, edge)| Some((side, (*edge)?))) {
            let flow = runs * if edge.is_taken { taken } else { 1.0 - taken };
            if let To::Block(next) = edge.to
                && next > nth
            {
                arriving[next] += flow;
            }
            arcs.push((flow * if edge.is_taken && taken < 1.0 { SPLIT_COST } else { 1.0 }, nth, Some(side)));
        }
    }
    arcs
}
