//! Decides which functions move, and where each goes.

use std::collections::HashMap;
use std::sync::Arc;

use padfn_binfmt::Function;
use padfn_binfmt::flow::{Callee, FlowGraph};
use rayon::prelude::*;

use super::arrangement::Arrangement;
use super::clusters::{self, Node};
use super::steps::{Step, StepPass};
use crate::counts::{Counts, Precision};
use crate::pass::Pass;

/// The coldest functions stay where they are, for as long as they hold no more than this share of the profile.
const NEGLIGIBLE_SHARE: f64 = 0.005;
/// Running so many bytes among other hot code is taken to save as much as one taken jump costs.
const BYTES_PER_JUMP: f64 = 64.0;

/// The layout of one file.
pub struct Plan {
    pub(super) counts: Counts,
    /// The bytes that ran.
    pub(super) total: f64,
    /// The fragments of the functions that ran, in the order of their addresses.
    pub(super) fragments: Vec<Fragment>,
    /// By the address of each function that moves, the positions of its fragments.
    pub(super) moving: HashMap<u64, Vec<usize>>,
    steps: Vec<Step>,
}

pub(super) struct Fragment {
    pub arrangement: Arrangement,
    /// Its place among all copies.
    pub rank: u64,
    /// How often it is entered through a pointer or from another file, which leads to its old address.
    pub by_pointer: f64,
}

/// What a plan does to the run that was profiled.
#[derive(Debug, Clone, Default)]
pub struct Effect {
    /// The share of the bytes that ran which are in functions that have moved.
    pub moved_share: f64,
    /// The direct jumps that are taken. Those at old entries count too.
    pub taken_before: f64,
    /// The same in the output.
    pub taken_after: f64,
    /// The old entries whose jumps run, each with how often.
    pub old_entries: Vec<(u64, u64)>,
}

impl Plan {
    /// `functions` are all those of the file that `counts` are of.
    pub fn new(functions: &[Function], counts: Counts, steps: &[Step]) -> Self {
        let ran = counts.by_function(functions);
        let graphs = FlowGraph::of(functions, |index| ran.contains_key(&index));
        let arrange = |graph| Fragment { arrangement: Arrangement::new(graph, &counts), rank: 0, by_pointer: 0.0 };
        let mut plan = Self {
            fragments: graphs.into_par_iter().map(arrange).collect(),
            total: counts.total(),
            counts,
            moving: HashMap::new(),
            steps: steps.to_vec(),
        };
        let callers = plan.find_callers();
        let mut by_function: HashMap<usize, Vec<usize>> = HashMap::new();
        for (position, fragment) in plan.fragments.iter().enumerate() {
            by_function.entry(fragment.arrangement.graph.function).or_default().push(position);
        }
        plan.drop_coldest(&mut by_function);
        if steps.contains(&Step::OrderBlocks) {
            let arrangements = plan.fragments.par_iter_mut().map(|it| &mut it.arrangement);
            arrangements.filter(|it| by_function.contains_key(&it.graph.function)).for_each(Arrangement::reorder);
        }
        by_function.retain(|_, own| plan.gains(own));
        let node = |(fragment, caller): (&Fragment, Option<usize>)| {
            let moves = by_function.contains_key(&fragment.arrangement.graph.function);
            let (size, weight) =
                if moves { (fragment.arrangement.size(), fragment.arrangement.weight()) } else { (0, 0.0) };
            Node { size, weight, caller }
        };
        if steps.contains(&Step::OrderFunctions) {
            let order = clusters::order(&plan.fragments.iter().zip(callers).map(node).collect::<Vec<_>>());
            (0..).zip(order).for_each(|(rank, position)| plan.fragments[position].rank = rank);
        }
        let entry_of = |index: usize| functions[index].address(functions[index].entry());
        plan.moving = by_function.into_iter().map(|(index, own)| (entry_of(index), own)).collect();
        plan
    }

    /// The position of the fragment that starts at an address.
    pub(super) fn fragment_at(&self, address: u64) -> Option<usize> {
        self.fragments.binary_search_by_key(&address, |it| it.arrangement.graph.addresses().start).ok()
    }

    /// Gives the busiest caller of each fragment, and notes how often each is entered through a pointer.
    fn find_callers(&mut self) -> Vec<Option<usize>> {
        let calls_of = |(caller, fragment): (usize, &Fragment)| {
            let Arrangement { graph, flows, order } = &fragment.arrangement;
            let mut calls = Vec::new();
            for call in graph.calls.iter().filter(|call| flows[call.block as usize].count > 0) {
                match call.callee {
                    Callee::Direct(target) => calls.push((target, flows[call.block as usize].count, true)),
                    Callee::Indirect => calls.extend(
                        self.counts.branches_from(graph.address(call.at)).iter().map(|it| (it.to, it.count, false)),
                    ),
                }
            }
            let jumps = order
                .iter()
                .filter(|&&nth| flows[nth].taken > 0 && !graph.addresses().contains(&graph.blocks[nth].target));
            calls.extend(jumps.map(|&nth| (graph.blocks[nth].target, flows[nth].taken, true)));
            let known = calls.into_iter().filter_map(|(target, count, is_direct)| {
                Some((self.fragment_at(target)?, caller, count as f64, is_direct))
            });
            known.collect::<Vec<_>>()
        };
        let mut calls: Vec<_> = self.fragments.par_iter().enumerate().flat_map_iter(calls_of).collect();
        calls.sort_by_key(|&(callee, caller, ..)| (callee, caller));
        let (mut callers, mut direct) = (vec![None; self.fragments.len()], vec![0.0; self.fragments.len()]);
        for own in calls.chunk_by(|one, next| one.0 == next.0) {
            let by_caller = own.chunk_by(|one, next| one.1 == next.1).filter(|same| same[0].0 != same[0].1);
            let sums = by_caller.map(|same| (same.iter().map(|call| call.2).sum::<f64>(), same[0].1));
            callers[own[0].0] = sums.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, caller)| caller);
            direct[own[0].0] = own.iter().filter(|call| call.3).map(|call| call.2).sum();
        }
        let is_counted = self.counts.precision != Precision::Samples;
        for (fragment, direct) in
            self.fragments.iter_mut().zip(direct).filter(|(it, _)| is_counted && it.arrangement.graph.is_main)
        {
            fragment.by_pointer = (fragment.arrangement.entries() as f64 - direct).max(0.0);
        }
        callers
    }

    /// Whether a function with these fragments is better off moved.
    ///
    /// Each call through a pointer then takes one more jump, and each computed `goto` would too.
    fn gains(&self, own: &[usize]) -> bool {
        let fragments = || own.iter().map(|&position| &self.fragments[position]);
        let saved: f64 = fragments().map(|it| it.arrangement.taken_before() - it.arrangement.taken_after()).sum();
        let (weight, by_pointer): (f64, f64) =
            (fragments().map(|it| it.arrangement.weight()).sum(), fragments().map(|it| it.by_pointer).sum());
        fragments().all(|it| !it.arrangement.graph.has_computed_goto) && saved + weight / BYTES_PER_JUMP >= by_pointer
    }

    /// Takes out the functions that run least for their size, for as long as they hold next to none of the profile. They are
    /// most of the code that ran, so their copies would cost more room than all the others.
    fn drop_coldest(&self, by_function: &mut HashMap<usize, Vec<usize>>) {
        let measure = |(&function, own): (&usize, &Vec<usize>)| {
            let parts = || own.iter().map(|&position| &self.fragments[position].arrangement);
            let (weight, size): (f64, u64) =
                (parts().map(Arrangement::weight).sum(), parts().map(Arrangement::size).sum());
            (weight / size.max(1) as f64, weight, function)
        };
        let mut functions: Vec<_> = by_function.iter().map(measure).collect();
        functions.sort_by(|one, other| one.0.total_cmp(&other.0).then(one.2.cmp(&other.2)));
        let mut spare = NEGLIGIBLE_SHARE * self.total;
        for (_, weight, function) in functions {
            spare -= weight;
            if spare < 0.0 {
                break;
            }
            by_function.remove(&function);
        }
    }

    /// The passes that carry it out.
    pub fn passes(self: &Arc<Self>) -> Vec<Box<dyn Pass>> {
        let steps = Step::ALL.into_iter().filter(|step| *step == Step::SplitCold || self.steps.contains(step));
        steps.map(|step| Box::new(StepPass { step, plan: self.clone() }) as _).collect()
    }

    /// The profile.
    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    /// `has_moved` tells whether the code at an address has a copy in the output.
    pub fn effect(&self, has_moved: impl Fn(u64) -> bool) -> Effect {
        let mut effect = Effect::default();
        for Fragment { arrangement, by_pointer, .. } in &self.fragments {
            let (before, own) = (arrangement.taken_before(), arrangement.graph.addresses());
            effect.taken_before += before;
            effect.taken_after += if has_moved(own.start) { arrangement.taken_after() + by_pointer } else { before };
            effect
                .old_entries
                .extend((has_moved(own.start) && *by_pointer > 0.0).then_some((own.start, *by_pointer as u64)));
            effect.moved_share += if has_moved(own.start) { self.counts.weight_of(own) } else { 0.0 };
        }
        Effect { moved_share: effect.moved_share / self.counts.total(), ..effect }
    }
}
