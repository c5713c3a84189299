//! Orders blocks by the Ext-TSP score of Newell and Pupyrev ("Improved Basic Block Reordering", 2020), with their weights.
//!
//! A jump scores most if it becomes a fall-through, and a little if it becomes short. Each block starts as a chain of its own,
//! and the two chains whose joining gains most are joined, until none gains. One chain may be cut in two for the other.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap};

const FALL_THROUGH: f64 = 1.0;
/// An unconditional jump that falls through is gone altogether.
const FALL_THROUGH_ALONE: f64 = 1.05;
const SHORT_JUMP: f64 = 0.1;
const FORWARD_REACH: u64 = 1024;
const BACKWARD_REACH: u64 = 640;
/// A longer chain is not cut, which keeps the time near linear.
const CUT_LIMIT: usize = 96;

pub(super) struct Block {
    pub size: u64,
    pub count: u64,
}

pub(super) struct Jump {
    pub from: usize,
    pub to: usize,
    pub count: u64,
    pub is_conditional: bool,
}

#[derive(Default)]
struct Chain {
    blocks: Vec<usize>,
    size: u64,
    /// The positions of the jumps within it, and their score.
    inner: Vec<usize>,
    score: f64,
    /// By each chain that it has jumps with, their positions.
    neighbours: BTreeMap<usize, Vec<usize>>,
    /// Counts its changes, so that a stale offer is known.
    version: u32,
}

/// The order of a chain's head, its tail, and the other chain.
#[derive(Clone, Copy)]
enum Shape {
    HeadOtherTail,
    TailHeadOther,
    OtherTailHead,
}

struct Offer {
    gain: f64,
    /// The chain that may be cut, and the other, with their versions.
    chains: [(usize, u32); 2],
    /// How many blocks the head has.
    cut: usize,
    shape: Shape,
}

impl Ord for Offer {
    fn cmp(&self, other: &Self) -> Ordering {
        self.gain.total_cmp(&other.gain).then(other.chains.cmp(&self.chains))
    }
}

impl PartialOrd for Offer {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Offer {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Offer {}

struct Search<'s> {
    blocks: &'s [Block],
    jumps: &'s [Jump],
    chains: Vec<Chain>,
    /// By block: its chain, its position in that, and its offset.
    homes: Vec<(usize, usize, u64)>,
}

/// The blocks in their new order. The first stays first.
pub(super) fn order(blocks: &[Block], jumps: &[Jump]) -> Vec<usize> {
    let chains =
        blocks.iter().enumerate().map(|(nth, block)| Chain { blocks: vec![nth], size: block.size, ..Chain::default() });
    let mut search =
        Search { blocks, jumps, chains: chains.collect(), homes: (0..blocks.len()).map(|nth| (nth, 0, 0)).collect() };
    for (nth, jump) in jumps.iter().enumerate().filter(|(_, jump)| jump.from != jump.to) {
        search.chains[jump.from].neighbours.entry(jump.to).or_default().push(nth);
        search.chains[jump.to].neighbours.entry(jump.from).or_default().push(nth);
    }
    let pairs = |search: &Search, one: usize| {
        search.chains[one].neighbours.keys().map(move |&other| (one, other)).collect::<Vec<_>>()
    };
    let all = (0..blocks.len()).flat_map(|one| pairs(&search, one));
    let mut offers: BinaryHeap<_> = all.filter_map(|(one, other)| search.offer(one, other)).collect();
    while let Some(offer) = offers.pop() {
        if offer.chains.iter().all(|&(chain, version)| search.chains[chain].version == version) {
            search.join(&offer);
            let both_ways =
                pairs(&search, offer.chains[0].0).into_iter().flat_map(|(one, other)| [(one, other), (other, one)]);
            offers.extend(both_ways.filter_map(|(one, other)| search.offer(one, other)));
        }
    }
    let density = |chain: &Chain| {
        chain.blocks.iter().map(|&nth| blocks[nth].count as f64 * blocks[nth].size as f64).sum::<f64>()
            / chain.size as f64
    };
    let mut left: Vec<_> = search
        .chains
        .iter()
        .filter(|chain| !chain.blocks.is_empty())
        .map(|chain| (density(chain), &chain.blocks))
        .collect();
    left.sort_by(|one, other| (other.1[0] == 0).cmp(&(one.1[0] == 0)).then(other.0.total_cmp(&one.0)));
    left.into_iter().flat_map(|(_, blocks)| blocks).copied().collect()
}

impl Search<'_> {
    /// The score of some jumps, if each block is at `offset`.
    fn score(&self, jumps: &[usize], offset: impl Fn(usize) -> u64) -> f64 {
        let score = |&nth: &usize| {
            let jump = &self.jumps[nth];
            let (end, target) = (offset(jump.from) + self.blocks[jump.from].size, offset(jump.to));
            let nearness =
                |distance: u64, reach: u64| SHORT_JUMP * reach.saturating_sub(distance) as f64 / reach as f64;
            jump.count as f64
                * match target.cmp(&end) {
                    Ordering::Equal if jump.is_conditional => FALL_THROUGH,
                    Ordering::Equal => FALL_THROUGH_ALONE,
                    Ordering::Greater => nearness(target - end, FORWARD_REACH),
                    Ordering::Less => nearness(end - target, BACKWARD_REACH),
                }
        };
        jumps.iter().map(score).sum()
    }

    /// The best way to join two chains in which only the first is cut, if it gains.
    fn offer(&self, one: usize, other: usize) -> Option<Offer> {
        let (chain, guest) = (&self.chains[one], &self.chains[other]);
        let between = &chain.neighbours[&other];
        let mut ways = vec![(chain.blocks.len(), Shape::HeadOtherTail)];
        // A cut is worth trying only where it lets a jump between the two fall through.
        for jump in between.iter().map(|&nth| &self.jumps[nth]).filter(|_| chain.blocks.len() <= CUT_LIMIT) {
            if jump.to == guest.blocks[0] {
                ways.extend(
                    [Shape::HeadOtherTail, Shape::TailHeadOther].map(|shape| (self.homes[jump.from].1 + 1, shape)),
                );
            } else if Some(&jump.from) == guest.blocks.last() {
                ways.extend([Shape::HeadOtherTail, Shape::OtherTailHead].map(|shape| (self.homes[jump.to].1, shape)));
            }
        }
        let offer = |(cut, shape): (usize, Shape)| {
            let head = chain.blocks.get(cut).map_or(chain.size, |&first| self.homes[first].2);
            let tail = chain.size - head;
            let [head_at, tail_at, other_at] = match shape {
                Shape::HeadOtherTail => [0, head + guest.size, head],
                Shape::TailHeadOther => [tail, 0, chain.size],
                Shape::OtherTailHead => [guest.size + tail, guest.size, 0],
            };
            let offset = |block: usize| match self.homes[block] {
                (home, _, offset) if home == other => other_at + offset,
                (_, position, offset) if position < cut => head_at + offset,
                (_, _, offset) => tail_at + offset - head,
            };
            let keeps_entry = ![one, other].contains(&self.homes[0].0) || offset(0) == 0;
            let change = || if tail == 0 { 0.0 } else { self.score(&chain.inner, offset) - chain.score };
            let chains = [(one, chain.version), (other, guest.version)];
            (keeps_entry && cut > 0).then(|| Offer { gain: self.score(between, offset) + change(), chains, cut, shape })
        };
        ways.into_iter().filter_map(offer).max().filter(|offer| offer.gain > 0.0)
    }

    fn join(&mut self, offer: &Offer) {
        let [(one, _), (other, version)] = offer.chains;
        let guest = std::mem::replace(&mut self.chains[other], Chain { version: version + 1, ..Chain::default() });
        let mut chain = std::mem::take(&mut self.chains[one]);
        let (head, tail) = chain.blocks.split_at(offer.cut);
        chain.blocks = match offer.shape {
            Shape::HeadOtherTail => [head, &guest.blocks, tail],
            Shape::TailHeadOther => [tail, head, &guest.blocks],
            Shape::OtherTailHead => [&guest.blocks[..], tail, head],
        }
        .concat();
        (chain.size, chain.version) = (0, chain.version + 1);
        for (position, &block) in chain.blocks.iter().enumerate() {
            self.homes[block] = (one, position, chain.size);
            chain.size += self.blocks[block].size;
        }
        chain.inner.extend(guest.inner.into_iter().chain(chain.neighbours.remove(&other).into_iter().flatten()));
        for (neighbour, jumps) in guest.neighbours.into_iter().filter(|&(neighbour, _)| neighbour != one) {
            self.chains[neighbour].neighbours.remove(&other);
            self.chains[neighbour].neighbours.entry(one).or_default().extend(&jumps);
            chain.neighbours.entry(neighbour).or_default().extend(jumps);
        }
        if chain.blocks.len() <= CUT_LIMIT {
            chain.score = self.score(&chain.inner, |block| self.homes[block].2);
        }
        self.chains[one] = chain;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ordered(count: usize, jumps: &[(usize, usize, u64)]) -> Vec<usize> {
        let blocks: Vec<_> = (0..count).map(|_| Block { size: 16, count: 1 }).collect();
        let jumps: Vec<_> =
            jumps.iter().map(|&(from, to, count)| Jump { from, to, count, is_conditional: true }).collect();
        order(&blocks, &jumps)
    }

    #[test]
    fn the_likely_side_of_a_diamond_falls_through() {
        assert_eq!(ordered(4, &[(0, 1, 1), (0, 2, 99), (1, 3, 1), (2, 3, 99)]), [0, 2, 3, 1]);
    }

    #[test]
    fn the_entry_stays_first_though_a_loop_would_gain_by_leading_into_it() {
        assert_eq!(ordered(2, &[(0, 1, 1), (1, 0, 99)]), [0, 1]);
    }

    #[test]
    fn each_block_comes_out_once() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in 1..150 {
            let jumps: Vec<_> =
                (0..2 * count).map(|_| (random.usize(..count), random.usize(..count), random.u64(..100))).collect();
            let mut found = ordered(count, &jumps);
            assert_eq!(found[0], 0);
            found.sort_unstable();
            assert!(found.into_iter().eq(0..count));
        }
    }
}
