//! Gives every block a count, where a profile has only branches or only samples.

use padfn_binfmt::Function;
use padfn_binfmt::flow::{Exit, FlowGraph};

use super::{Branch, Events, addresses};

/// A sample counts as so many runs of one byte, so that a long block with one sample still has a count.
const SAMPLE_WEIGHT: u64 = 1 << 10;
/// A shorter block is taken to cost as much as one of this size.
const LEAST_SIZE: u64 = 8;

pub(super) fn complete(mut events: Events, functions: &[Function]) -> Events {
    events.samples.sort_unstable();
    events.branches.sort_unstable();
    let ends = events.branches.iter().flat_map(|branch| [branch.from, branch.to]);
    let mut seen: Vec<_> = ends.chain(events.samples.iter().map(|sample| sample.0)).collect();
    seen.sort_unstable();
    let is_seen = |index: usize| {
        let own = addresses(&functions[index]);
        seen.get(seen.partition_point(|&address| address < own.start)).is_some_and(|address| own.contains(address))
    };
    let mut arrivals: Vec<_> = events.branches.iter().map(|branch| (branch.to, branch.count)).collect();
    arrivals.sort_unstable();
    let mut complete = Events::default();
    for graph in FlowGraph::of(functions, is_seen) {
        match events.branches.is_empty() {
            true => from_samples(&graph, &events.samples, &mut complete),
            false => from_branches(&graph, &events.branches, &arrivals, &mut complete),
        }
    }
    complete
}

/// The sum of the counts at some addresses, out of a sorted list.
fn sum_within(counts: &[(u64, u64)], start: u64, end: u64) -> u64 {
    let later = &counts[counts.partition_point(|&(address, _)| address < start)..];
    later.iter().take_while(|&&(address, _)| address < end).fold(0, |sum, &(_, count)| sum.saturating_add(count))
}

/// What is not taken falls through. Some profiles list that as a branch too.
fn from_branches(graph: &FlowGraph, branches: &[Branch], arrivals: &[(u64, u64)], out: &mut Events) {
    let mut falling = 0_u64;
    for (nth, block) in graph.blocks.iter().enumerate() {
        let [start, last, end] = [block.start, block.last, block.end].map(|offset| graph.address(offset));
        let later = &branches[branches.partition_point(|branch| branch.from < start)..];
        let own = &later[..later.partition_point(|branch| branch.from < end)];
        let sum = |is_it: &dyn Fn(&Branch) -> bool| {
            own.iter().filter(|it| is_it(it)).fold(0_u64, |sum, it| sum.saturating_add(it.count))
        };
        let (taken, fallen) =
            (sum(&|it| block.jumps() && it.to == block.target && it.to != end), sum(&|it| it.to == end));
        let busiest = own.iter().map(|branch| branch.count).max().unwrap_or(0);
        let count = falling
            .saturating_add(sum_within(arrivals, start, start + 1))
            .max(taken.saturating_add(fallen))
            .max(busiest);
        falling = if graph.block_after(nth).is_some() && fallen == 0 { count - taken } else { 0 };
        out.runs.extend((count > 0).then_some((start..end, count)));
        out.branches.extend(block.jumps().then_some(Branch { from: last, to: block.target, count: taken }));
        out.branches.extend(own.iter().filter(|it| it.to != end && !(block.jumps() && it.to == block.target)));
    }
}

/// A block runs as often as its samples are dense, and a branch goes each way as often as the blocks there run.
fn from_samples(graph: &FlowGraph, samples: &[(u64, u64)], out: &mut Events) {
    let density = |block: &padfn_binfmt::flow::FlowBlock| {
        let found = sum_within(samples, graph.address(block.start), graph.address(block.end));
        found.saturating_mul(SAMPLE_WEIGHT).div_ceil(u64::from(block.end - block.start).max(LEAST_SIZE))
    };
    let counts: Vec<_> = graph.blocks.iter().map(density).collect();
    for (nth, block) in graph.blocks.iter().enumerate().filter(|&(nth, _)| counts[nth] > 0) {
        let count_of = |block: Option<usize>| block.map_or(0.0, |block| counts[block] as f64);
        let (there, next) = (count_of(graph.block_at(block.target)), count_of(graph.block_after(nth)));
        let share = if block.exit == Exit::Jump { 1.0 } else { there / (there + next).max(1.0) };
        out.runs.push((graph.address(block.start)..graph.address(block.end), counts[nth]));
        let count = (counts[nth] as f64 * share) as u64;
        out.branches.extend(block.jumps().then_some(Branch {
            from: graph.address(block.last),
            to: block.target,
            count,
        }));
    }
}
