//! Who held up whom, summed over a run, and the costliest chain of that.
//!
//! The block stands here three times, so that a chain can enter from the iteration before and leave for the next.

use crate::form::Reg;
use std::collections::VecDeque;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Link {
    Register(Reg),
    Memory,
    /// By its bit.
    Resource(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Edge {
    pub from: usize,
    pub to: usize,
    pub link: Link,
    cost: u64,
    pub times: u64,
}

impl Edge {
    pub fn once(from: usize, to: usize, link: Link) -> Edge {
        Edge { from, to, link, cost: 0, times: 1 }
    }
}

#[derive(Clone)]
pub(super) struct Graph {
    length: usize,
    outgoing: Vec<Vec<Edge>>,
}

impl Graph {
    pub fn new(length: usize) -> Graph {
        Graph { length, outgoing: vec![Vec::new(); 3 * length] }
    }

    pub fn add(&mut self, from: usize, to: usize, link: Link, cost: u64) {
        let carried = from >= to;
        let copies: &[(usize, usize)] = if carried { &[(0, 1), (1, 2)] } else { &[(1, 1)] };
        for (from, to) in copies.iter().map(|copy| (from + copy.0 * self.length, to + copy.1 * self.length)) {
            match self.outgoing[from].iter_mut().find(|edge| edge.to == to && edge.link == link) {
                Some(edge) => (edge.cost, edge.times) = (edge.cost + cost, edge.times + 1),
                None => self.outgoing[from].push(Edge { from, to, link, cost, times: 1 }),
            }
        }
    }

    /// Drops edges seen in no more than a tenth of the iterations. As in llvm-mca, the last edge takes the place of a
    /// dropped one and is then kept however rare it is.
    fn thin(&mut self, iterations: u64) {
        for edges in &mut self.outgoing {
            let mut at = 0;
            while at < edges.len() {
                if edges[at].times * 10 <= iterations {
                    edges.swap_remove(at);
                }
                at += 1;
            }
        }
    }

    /// Of equally costly ways to an instruction, the one with the fewest steps behind it wins.
    pub fn costliest_chain(&mut self, iterations: u64) -> Vec<Edge> {
        self.thin(iterations);
        let mut unseen = vec![0; self.outgoing.len()];
        self.outgoing.iter().flatten().for_each(|edge| unseen[edge.to] += 1);
        let mut best: Vec<(u64, Option<Edge>)> = vec![(0, None); unseen.len()];
        let mut settled: VecDeque<usize> = (0..unseen.len()).filter(|&node| unseen[node] == 0).collect();
        while let Some(node) = settled.pop_front() {
            for &edge in &self.outgoing[node] {
                if best[node].0 + edge.cost > best[edge.to].0 {
                    best[edge.to] = (best[node].0 + edge.cost, Some(edge));
                }
                unseen[edge.to] -= 1;
                settled.extend((unseen[edge.to] == 0).then_some(edge.to));
            }
        }
        let end = best.iter().rev().max_by_key(|way| way.0).and_then(|way| way.1);
        let mut chain: Vec<Edge> = std::iter::successors(end, |edge| best[edge.from].1).collect();
        chain.reverse();
        chain
    }
}
