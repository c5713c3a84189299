//! The operations in flight, and the dependencies between them.
//!
//! Nothing counts down. When an operation issues, the times of its results become known and are passed along its edges.
//! One whose last producer has issued knows the cycle in which it will be ready.

use super::observer::{Cause, Observer};
use crate::program::{Op, Program};

pub(crate) const NEVER: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Edge {
    consumer: u64,
    /// Cycles from the producer's issue until the consumer may issue.
    delay: u32,
    cause: Cause,
    next: Link,
}

/// A position in the pool of edges.
type Link = Option<u32>;

#[derive(Clone, Copy, Default)]
pub(crate) struct Slot {
    pub op: u32,
    /// Producers that have not issued.
    pub waiting: u32,
    /// Register dependencies that wait for this one to issue.
    pub users: u32,
    /// Those of its producers that are stores, and have not issued.
    pub stores_awaited: u8,
    pub dispatched: u64,
    pub registers_ready: u64,
    pub memory_ready: u64,
    pub issued: u64,
    pub done: u64,
    /// A move that renaming has carried out.
    pub eliminated: bool,
    /// How many zeros it moved in that way.
    pub zeros: u8,
    first_edge: Link,
}

impl Slot {
    pub fn ready(&self) -> u64 {
        self.registers_ready.max(self.memory_ready)
    }
}

pub(crate) struct Window<'a> {
    pub program: &'a Program,
    /// A ring, with room for the recently retired as well.
    slots: Vec<Slot>,
    /// Each slot has a list of these, and so have those that are not in use.
    edges: Vec<Edge>,
    spare_edge: Link,
    /// The oldest that has not retired.
    pub head: u64,
    /// The next to enter.
    pub tail: u64,
    next_op: usize,
}

impl<'a> Window<'a> {
    pub(super) fn new(program: &'a Program, capacity: usize) -> Window<'a> {
        let slots = vec![Slot::default(); capacity.next_power_of_two()];
        Window { program, slots, edges: Vec::new(), spare_edge: None, head: 0, tail: 0, next_op: 0 }
    }

    pub fn slot(&self, sequence: u64) -> &Slot {
        &self.slots[sequence as usize & (self.slots.len() - 1)]
    }

    pub(super) fn slot_mut(&mut self, sequence: u64) -> &mut Slot {
        let at = sequence as usize & (self.slots.len() - 1);
        &mut self.slots[at]
    }

    pub fn op(&self, sequence: u64) -> &'a Op {
        &self.program.ops[self.slot(sequence).op as usize]
    }

    pub(super) fn next_op(&self) -> &'a Op {
        &self.program.ops[self.next_op]
    }

    pub(super) fn position(&self) -> usize {
        self.next_op
    }

    pub(super) fn enter(&mut self, now: u64) -> u64 {
        if (self.tail - self.head) as usize == self.slots.len() {
            self.slots.extend_from_within(..);
        }
        let (sequence, op) = (self.tail, self.next_op);
        self.tail += 1;
        self.next_op = if op + 1 == self.program.ops.len() { 0 } else { op + 1 };
        let slot = self.slot_mut(sequence);
        (slot.op, slot.users, slot.stores_awaited, slot.eliminated, slot.zeros) = (op as u32, 0, 0, false, 0);
        (slot.dispatched, slot.registers_ready, slot.memory_ready) = (now, now, now);
        (slot.issued, slot.done, slot.waiting, slot.first_edge) = (NEVER, NEVER, 0, None);
        sequence
    }

    /// When a retired operation finished, unless that is so long ago that its slot has been used again.
    pub(super) fn finished(&self, sequence: u64) -> Option<u64> {
        (self.tail - sequence <= self.slots.len() as u64).then(|| self.slot(sequence).done)
    }

    /// Makes the newest operation wait until `delay` cycles after `producer` issues.
    #[inline]
    pub(super) fn depend(&mut self, producer: u64, delay: i64, cause: Cause, now: u64, observer: &mut impl Observer) {
        let consumer = self.tail - 1;
        let slot = self.slot(producer);
        if slot.issued == NEVER {
            let edge = Edge { consumer, delay: delay.max(0) as u32, cause, next: slot.first_edge };
            let at = self.spare_edge.unwrap_or(self.edges.len() as u32);
            match self.edges.get_mut(at as usize) {
                Some(spare) => self.spare_edge = std::mem::replace(spare, edge).next,
                None => self.edges.push(edge),
            }
            let slot = self.slot_mut(producer);
            slot.first_edge = Some(at);
            slot.users += u32::from(cause != Cause::Memory);
            let slot = self.slot_mut(consumer);
            slot.waiting += 1;
            slot.stores_awaited += u8::from(cause == Cause::Forwarding);
        } else {
            // Between finishing and retiring, llvm-mca stops a result's clock. Only a source that is needed early
            // can tell.
            let elapsed = now.min(slot.done) - slot.issued;
            self.wait(consumer, producer, cause, delay - elapsed as i64, now, observer);
        }
    }

    #[inline]
    pub(super) fn wait(
        &mut self,
        consumer: u64,
        producer: u64,
        cause: Cause,
        cycles: i64,
        now: u64,
        observer: &mut impl Observer,
    ) {
        let slot = self.slot_mut(consumer);
        let ready =
            if matches!(cause, Cause::Register { .. }) { &mut slot.registers_ready } else { &mut slot.memory_ready };
        *ready = (*ready).max(now + cycles.max(0) as u64);
        if observer.wants_backlog() {
            let (register, cycles) = match cause {
                Cause::Register { rank, write } => {
                    let write = &self.op(producer).writes[usize::from(write)];
                    // A merge is told of the whole wait for the earlier write, although it may overlap with that.
                    let whole = (self.slot(producer).issued + u64::from(write.latency)) as i64 - now as i64;
                    (write.register, if rank == 0 { whole } else { cycles })
                }
                Cause::Memory => (None, cycles),
                // The store's data is there as soon as it issues. What the load waits for is that.
                Cause::Forwarding => (None, cycles.max((self.slot(consumer).dispatched < now).into())),
            };
            if cycles > 0 {
                observer.waits(consumer, producer, cause, register, cycles as u64);
            }
        }
    }

    /// Starts an operation, and calls `woken` for each that has now heard from all its producers.
    #[inline]
    pub(super) fn issue(
        &mut self,
        sequence: u64,
        now: u64,
        observer: &mut impl Observer,
        mut woken: impl FnMut(u64, &Slot),
    ) {
        let latency = self.op(sequence).latency;
        let slot = self.slot_mut(sequence);
        (slot.issued, slot.done) = (now, if slot.eliminated { now } else { now + u64::from(latency) });
        let mut next = slot.first_edge.take();
        while let Some(at) = next {
            let edge = self.edges[at as usize];
            (next, self.edges[at as usize].next, self.spare_edge) = (edge.next, self.spare_edge, Some(at));
            self.wait(edge.consumer, sequence, edge.cause, edge.delay.into(), now, observer);
            let consumer = self.slot_mut(edge.consumer);
            consumer.waiting -= 1;
            consumer.stores_awaited -= u8::from(edge.cause == Cause::Forwarding);
            if consumer.waiting == 0 {
                woken(edge.consumer, consumer);
            }
        }
    }

    pub(super) fn describe(&self, now: u64, state: &mut Vec<u64>) {
        for slot in (self.head..self.tail).map(|sequence| self.slot(sequence)) {
            if slot.issued == NEVER {
                let times = [slot.registers_ready, slot.memory_ready].map(|time| time.saturating_sub(now));
                state.extend([NEVER, times[0], times[1]]);
                let edges = std::iter::successors(slot.first_edge, |&at| self.edges[at as usize].next);
                let edges = edges.map(|at| &self.edges[at as usize]);
                state
                    .extend(edges.map(|edge| (self.tail - edge.consumer) << 32 | u64::from(edge.delay)).chain([NEVER]));
            } else {
                let left = (slot.done + self.program.hindsight).saturating_sub(now);
                state.push(left << 3 | u64::from(slot.zeros) << 1 | u64::from(slot.eliminated));
            }
        }
    }
}
