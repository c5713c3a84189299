//! The out-of-order core. Each cycle it retires, then issues, then dispatches, so that room made by one stage is there
//! for the stage before it.

use super::front::FrontEnd;
use super::observer::{Backlog, Observer, Stall};
use super::window::NEVER;
use super::{Core, Units};
use crate::model::bits;
use crate::program::Op;

pub(super) struct OutOfOrder<'a> {
    units: Units<'a>,
    front: FrontEnd<'a>,
    width: u32,
    /// Micro-ops of the last instruction that did not fit into its cycle.
    carried: u32,
    reorder_entries: u32,
    queued: Vec<u32>,
    queue_sizes: Vec<u32>,
    full_queues: u64,
    /// Operations whose ready cycle is known and still to come, at that cycle modulo the length.
    calendar: Vec<Vec<u64>>,
    /// Operations that wait only for ports, apart by their demand.
    ready: Vec<Vec<u64>>,
    candidates: Vec<Candidate>,
    /// Micro-ops that entered the scheduler this cycle, less those that left.
    growth: i64,
    scheduler_was_full: bool,
}

/// The most urgent of the ready operations with one demand.
#[derive(Clone, Copy)]
struct Candidate {
    demand: usize,
    at: usize,
    urgency: (i64, u64),
}

impl<'a> OutOfOrder<'a> {
    pub fn new(units: Units<'a>, front: FrontEnd<'a>, width: u32) -> OutOfOrder<'a> {
        let (program, machine) = (units.window.program, units.machine);
        let longest = program.ops.iter().flat_map(|op| op.writes.iter().map(|write| write.latency).chain([op.latency]));
        let horizon = (u64::from(longest.max().unwrap_or(0)) + program.hindsight + 1).next_power_of_two();
        OutOfOrder {
            front,
            width,
            carried: 0,
            reorder_entries: 0,
            queued: vec![0; machine.resources.len()],
            queue_sizes: machine.layout.resources.iter().map(|&at| machine.resources[at].queue.unwrap_or(0)).collect(),
            full_queues: 0,
            calendar: vec![Vec::new(); horizon as usize],
            ready: vec![Vec::new(); program.demands.len()],
            candidates: Vec::new(),
            growth: 0,
            scheduler_was_full: false,
            units,
        }
    }

    fn retire(&mut self, now: u64, observer: &mut impl Observer) {
        let mut left = Some(self.units.machine.retire_width).filter(|&width| width != 0).unwrap_or(u32::MAX);
        while left > 0 && self.units.oldest().is_some_and(|slot| slot.done < now) {
            let op = self.units.retire(now, observer);
            self.reorder_entries -= op.reorder_entries;
            left -= u32::from(op.reorder_entries != 0);
        }
    }

    /// Older operations go first, and one that others wait for counts as older by their number.
    fn candidate(&self, demand: usize) -> Option<Candidate> {
        let urgency = |sequence: u64| (sequence as i64 - i64::from(self.units.window.slot(sequence).users), sequence);
        let ranked = self.ready[demand].iter().enumerate().map(|(at, &sequence)| (urgency(sequence), at));
        ranked.min().map(|(urgency, at)| Candidate { demand, at, urgency })
    }

    fn issue_ready(&mut self, now: u64, observer: &mut impl Observer) {
        let demands = &self.units.window.program.demands;
        let today = now as usize & (self.calendar.len() - 1);
        let mut stale = true;
        loop {
            while let Some(sequence) = self.calendar[today].pop() {
                self.ready[self.units.window.op(sequence).demand].push(sequence);
                stale = true;
            }
            if std::mem::take(&mut stale) {
                self.candidates.clear();
                for (demand, wanted) in demands.iter().enumerate() {
                    if !self.ready[demand].is_empty() && self.units.ports.obstacles(wanted) == 0 {
                        self.candidates.extend(self.candidate(demand));
                    }
                }
            }
            let Some(best) = (0..self.candidates.len()).min_by_key(|&at| self.candidates[at].urgency) else { break };
            let Candidate { demand, at, .. } = self.candidates.swap_remove(best);
            if self.units.ports.obstacles(&demands[demand]) == 0 {
                let sequence = self.ready[demand].swap_remove(at);
                self.issue(sequence, now, observer);
                if self.units.ports.obstacles(&demands[demand]) == 0 {
                    self.candidates.extend(self.candidate(demand));
                }
                // Where claims overlap, a busier machine can deal them out better.
                stale = self.units.window.program.has_rival_claims;
            }
        }
        if observer.wants_backlog() {
            self.blocked(now).for_each(|(sequence, resources)| observer.blocked(sequence, resources));
        }
    }

    fn blocked(&self, now: u64) -> impl Iterator<Item = (u64, u64)> {
        let lists = self.ready.iter().zip(&self.units.window.program.demands);
        let all = lists.flat_map(|(list, demand)| list.iter().map(|&op| (op, self.units.ports.obstacles(demand))));
        all.filter(move |&(sequence, _)| self.units.window.slot(sequence).dispatched < now)
    }

    fn issue(&mut self, sequence: u64, now: u64, observer: &mut impl Observer) {
        let op = self.units.window.op(sequence);
        bits(op.queues).for_each(|queue| self.queued[queue] -= 1);
        self.full_queues &= !op.queues;
        self.growth -= i64::from(op.uops);
        let last_day = self.calendar.len() - 1;
        self.units.issue(sequence, now, observer, |woken, slot| {
            self.calendar[slot.ready() as usize & last_day].push(woken);
        });
    }

    fn has_room(&mut self, op: &Op, observer: &mut impl Observer) -> bool {
        let scheduler = (op.queues & self.full_queues != 0).then_some(Stall::Scheduler).or(self.units.memory.stall(op));
        self.scheduler_was_full = scheduler.is_some();
        let stalls = [
            (self.reorder_entries + op.reorder_entries > self.units.machine.reorder_buffer)
                .then_some(Stall::ReorderBuffer),
            (!self.units.renamer.has_room(op)).then_some(Stall::Registers),
            scheduler,
        ];
        stalls.into_iter().flatten().map(|stall| observer.stalled(stall)).count() == 0
    }

    fn dispatch(&mut self, end: u64, now: u64, observer: &mut impl Observer) {
        let finishing = self.carried.min(self.width);
        self.carried -= finishing;
        observer.filled(finishing);
        let mut slots = self.width - finishing;
        let delivered = self.front.deliver(end);
        while self.units.window.tail < delivered {
            let op = self.units.window.next_op();
            let taken = op.uops.min(self.width);
            if taken > slots || slots == 0 && !op.fused || !self.has_room(op, observer) {
                break;
            }
            slots -= taken;
            self.carried += op.uops - taken;
            self.reorder_entries += op.reorder_entries;
            self.front.consume(op);
            let sequence = self.units.enter(now, observer);
            observer.filled(taken);
            observer.dispatched(sequence, op, self.units.window.slot(sequence));
            self.schedule(sequence, op, now, observer);
        }
    }

    fn schedule(&mut self, sequence: u64, op: &Op, now: u64, observer: &mut impl Observer) {
        let slot = self.units.window.slot(sequence);
        if slot.eliminated {
            return self.units.issue(sequence, now, observer, |_, _| {});
        }
        self.growth += i64::from(op.uops);
        for queue in bits(op.queues) {
            self.queued[queue] += 1;
            self.full_queues |= u64::from(self.queued[queue] == self.queue_sizes[queue]) << queue;
        }
        let last_day = self.calendar.len() - 1;
        match (slot.waiting, slot.ready()) {
            (1.., _) => {}
            (_, ready) if ready > now => self.calendar[ready as usize & last_day].push(sequence),
            _ if op.latency == 0 && self.units.window.program.demands[op.demand].claims.is_empty() => {
                self.issue(sequence, now, observer);
            }
            _ => self.ready[op.demand].push(sequence),
        }
    }

    fn backlog(&self, now: u64) -> Backlog {
        let window = &self.units.window;
        let mut backlog = Backlog { blocked: self.blocked(now).collect(), ..Backlog::default() };
        for sequence in window.head..window.tail {
            let slot = window.slot(sequence);
            let pending = slot.issued == NEVER && slot.waiting == 0 && slot.dispatched < now;
            if pending && self.units.ports.obstacles(&window.program.demands[window.op(sequence).demand]) == 0 {
                backlog.on_registers.extend((slot.registers_ready > now).then_some(sequence));
                backlog.on_memory.extend((slot.memory_ready > now).then_some(sequence));
            }
            backlog.on_memory.extend((slot.stores_awaited != 0 && slot.dispatched < now).then_some(sequence));
        }
        backlog
    }
}

impl<'a> Core<'a> for OutOfOrder<'a> {
    fn cycle(&mut self, end: u64, now: u64, observer: &mut impl Observer) {
        self.growth = 0;
        self.units.start_cycle(now);
        self.retire(now, observer);
        self.issue_ready(now, observer);
        self.dispatch(end, now, observer);
        if observer.wants_backlog() && (self.scheduler_was_full || self.growth > 0) {
            observer.backlog(&self.backlog(now));
        }
        observer.cycle_ended(&self.units.window, &self.queued, now);
    }

    fn units(&self) -> &Units<'a> {
        &self.units
    }

    fn fetched(&self) -> u64 {
        self.front.fetched(self.units.window.tail)
    }

    fn describe(&self, _now: u64, state: &mut Vec<u64>) {
        state.extend([self.carried, self.reorder_entries].map(u64::from));
        self.front.describe(self.units.window.tail, state);
    }
}
