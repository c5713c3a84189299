//! Notes what held each operation back while the scheduler was filling up.

use super::graph::{Edge, Graph, Link};
use super::{Bottlenecks, Dependency};
use crate::Options;
use crate::form::Reg;
use crate::model::{Layout, Machine, bits};
use crate::pipeline::observer::{Backlog, Cause, Observer, Stall};
use crate::pipeline::ports::Booking;
use crate::pipeline::window::{Slot, Window};
use crate::program::{Op, Program};
use std::collections::VecDeque;

/// The longest wait for one source.
#[derive(Clone, Copy)]
struct Wait {
    /// Zero for memory, and from one on the order of the sources.
    source: u16,
    producer: u64,
    link: Link,
    cycles: u64,
    until: u64,
}

#[derive(Clone, Default)]
struct Pending {
    waits: Vec<Wait>,
    busy: u64,
    /// Cycles of growing backlog that it spent waiting for each.
    on_resources: u64,
    on_registers: u64,
    on_memory: u64,
}

#[derive(Clone, Copy, Default)]
struct Holder {
    instruction: usize,
    cycles: u32,
    done: u64,
}

#[derive(Clone)]
pub(crate) struct BottleneckWatch<'a> {
    layout: &'a Layout,
    program: &'a Program,
    iterations: u64,
    /// There is no scheduler to fill up, so every stall counts.
    is_in_order: bool,
    now: u64,
    /// From the oldest operation that has not retired.
    pending: VecDeque<Pending>,
    retired: u64,
    holders: [Holder; 64],
    graph: Graph,
    chain: Vec<Edge>,
    /// Cycles for which each resource, by its bit, was in the way.
    in_the_way: [u64; 64],
    found: Bottlenecks,
}

impl<'a> BottleneckWatch<'a> {
    pub fn new(machine: &'a Machine, program: &'a Program, options: &Options) -> BottleneckWatch<'a> {
        BottleneckWatch {
            layout: &machine.layout,
            program,
            iterations: options.iterations.into(),
            is_in_order: machine.is_in_order(),
            now: 0,
            pending: VecDeque::new(),
            retired: 0,
            holders: [Holder::default(); 64],
            graph: Graph::new(program.facts.len()),
            chain: Vec::new(),
            in_the_way: [0; 64],
            found: Bottlenecks::default(),
        }
    }

    fn pending(&mut self, sequence: u64) -> &mut Pending {
        let at = (sequence - self.retired) as usize;
        if at >= self.pending.len() {
            self.pending.resize(at + 1, Pending::default());
        }
        &mut self.pending[at]
    }

    fn count(&mut self, resources: bool, registers: bool, memory: bool) {
        self.found.pressure_cycles += u64::from(resources || registers || memory);
        self.found.resource_cycles += u64::from(resources);
        self.found.data_cycles += u64::from(registers || memory);
        self.found.register_cycles += u64::from(registers);
        self.found.memory_cycles += u64::from(memory);
    }

    pub fn finish(self, machine: &Machine, options: &Options) -> Bottlenecks {
        let name = |bit: usize| &machine.resources[self.layout.resources[bit]].name;
        let dependency = |&edge: &Edge| Dependency::new(edge, self.program.facts.len(), machine, options);
        let resources =
            self.layout.bit.iter().map(|&bit| (name(bit.into()).clone(), self.in_the_way[usize::from(bit)]));
        Bottlenecks {
            cycles: self.now,
            resources: resources.filter(|resource| resource.1 != 0).collect(),
            critical_sequence: self.chain.iter().map(dependency).collect(),
            ..self.found
        }
    }
}

impl Observer for BottleneckWatch<'_> {
    fn stalled(&mut self, stall: Stall) {
        self.found.has_stalled = true;
        if self.is_in_order {
            self.count(
                matches!(stall, Stall::Port),
                matches!(stall, Stall::Registers),
                matches!(stall, Stall::ReturnAddress),
            );
        }
    }

    fn waits(&mut self, consumer: u64, producer: u64, cause: Cause, register: Option<Reg>, cycles: u64) {
        let source = match cause {
            Cause::Register { rank, .. } => u16::from(rank) + 1,
            Cause::Memory | Cause::Forwarding => 0,
        };
        let wait = Wait {
            source,
            producer,
            link: register.map_or(Link::Memory, Link::Register),
            cycles,
            until: self.now + cycles,
        };
        let waits = &mut self.pending(consumer).waits;
        match waits.iter_mut().find(|known| known.source == source) {
            Some(known) if known.until < wait.until => *known = wait,
            Some(_) => {}
            None => waits.push(wait),
        }
    }

    fn blocked(&mut self, sequence: u64, resources: u64) {
        self.pending(sequence).busy = resources;
    }

    fn backlog(&mut self, backlog: &Backlog) {
        let busy = backlog.blocked.iter().fold(0, |busy, blocked| busy | blocked.1);
        bits(busy).flat_map(|bit| bits(self.layout.members[bit])).for_each(|bit| self.in_the_way[bit] += 1);
        backlog.blocked.iter().for_each(|blocked| self.pending(blocked.0).on_resources += 1);
        backlog.on_registers.iter().for_each(|&sequence| self.pending(sequence).on_registers += 1);
        backlog.on_memory.iter().for_each(|&sequence| self.pending(sequence).on_memory += 1);
        self.count(busy != 0, !backlog.on_registers.is_empty(), !backlog.on_memory.is_empty());
    }

    fn issued(&mut self, sequence: u64, op: &Op, slot: &Slot, bookings: &[Booking]) {
        let (pending, ops) = (std::mem::take(self.pending(sequence)), &self.program.ops);
        for bit in bits(pending.busy).filter(|&bit| !self.layout.is_group(bit)) {
            for holder in self.holders[self.layout.units(bit)].iter().filter(|holder| holder.done > self.now) {
                let cost = u64::from(holder.cycles) + 2 * pending.on_resources;
                self.graph.add(holder.instruction, op.instruction, Link::Resource(bit), cost);
            }
        }
        let of_registers = pending.waits.iter().filter(|wait| wait.source != 0);
        // llvm-mca blames the last source that had to wait at all, not the one that waited longest.
        let blamed = of_registers.max_by_key(|wait| wait.source);
        let of_memory = pending.waits.iter().find(|wait| wait.source == 0);
        for (wait, backlog) in [(blamed, pending.on_registers), (of_memory, pending.on_memory)] {
            let Some(wait) = wait else { continue };
            let producer = (wait.producer % ops.len() as u64) as usize;
            let same_iteration = wait.producer / ops.len() as u64 == sequence / ops.len() as u64;
            let is_internal = same_iteration && ops[producer].instruction == op.instruction;
            if !is_internal {
                self.graph.add(ops[producer].instruction, op.instruction, wait.link, wait.cycles + 2 * backlog);
            }
        }
        for &(unit, cycles) in bookings {
            self.holders[usize::from(unit)] = Holder { instruction: op.instruction, cycles, done: slot.done };
        }
        if !self.is_in_order && sequence + 1 == self.iterations * ops.len() as u64 {
            self.chain = self.graph.costliest_chain(self.iterations);
        }
    }

    fn retired(&mut self, _: u64, _: &Op, _: &Slot, _: u64) {
        self.pending.pop_front();
        self.retired += 1;
    }

    fn cycle_ended(&mut self, _: &Window, _: &[u32], now: u64) {
        self.now = now + 1;
    }

    fn wants_backlog(&self) -> bool {
        true
    }

    fn can_repeat(&self, _: u64) -> bool {
        false
    }
}
