//! What the pipeline tells the views.

use super::ports::Booking;
use super::window::{Slot, Window};
use crate::form::Reg;
use crate::program::Op;

/// Why the next operation could not be dispatched.
#[derive(Clone, Copy)]
pub(crate) enum Stall {
    Registers,
    ReorderBuffer,
    Scheduler,
    LoadQueue,
    StoreQueue,
    /// A busy port, in order.
    Port,
    /// Atom's early load of the return address.
    ReturnAddress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// `rank` orders the sources of one operation. `write` is the producer's.
    Register { rank: u8, write: u8 },
    /// The order of memory operations.
    Memory,
    /// A load reads what the producer stored.
    Forwarding,
}

/// What held operations back, in a cycle in which the scheduler took in more than it issued.
#[derive(Default)]
pub(crate) struct Backlog {
    /// Operations that were ready, each with the resources that it found busy.
    pub blocked: Vec<(u64, u64)>,
    pub on_registers: Vec<u64>,
    pub on_memory: Vec<u64>,
}

/// Operations are named by their sequence number, which counts on through the iterations.
#[expect(unused_variables)]
pub(crate) trait Observer: Clone {
    fn dispatched(&mut self, sequence: u64, op: &Op, slot: &Slot) {}
    /// Dispatch slots were filled. A long instruction takes several cycles' worth.
    fn filled(&mut self, slots: u32) {}
    fn stalled(&mut self, stall: Stall) {}
    /// It has become known that `consumer` must wait `cycles` more for `producer`.
    fn waits(&mut self, consumer: u64, producer: u64, cause: Cause, register: Option<Reg>, cycles: u64) {}
    /// A ready operation found these resources busy.
    fn blocked(&mut self, sequence: u64, resources: u64) {}
    fn issued(&mut self, sequence: u64, op: &Op, slot: &Slot, bookings: &[Booking]) {}
    fn retired(&mut self, sequence: u64, op: &Op, slot: &Slot, now: u64) {}
    fn backlog(&mut self, backlog: &Backlog) {}
    /// `queued` is the number of entries in each resource's scheduler queue.
    fn cycle_ended(&mut self, window: &Window, queued: &[u32], now: u64) {}

    fn wants_backlog(&self) -> bool {
        false
    }

    /// Whether all that is still to come can be had by `repeat`, once `retired` operations are through.
    fn can_repeat(&self, retired: u64) -> bool {
        true
    }

    /// Counts what has happened since `earlier` another `times` times.
    fn repeat(&mut self, earlier: &Self, times: u64) {}
}

/// `Observer::repeat` for plain counters.
pub(crate) fn repeat_counts(counts: &mut [u64], earlier: &[u64], times: u64) {
    for (at, count) in counts.iter_mut().enumerate() {
        *count += (*count - earlier.get(at).unwrap_or(&0)) * times;
    }
}

/// Passes each event on to an optional observer, and then to another.
macro_rules! forward {
    ($self:ident, $each:tt) => {
        forward!(@ $self, $each, dispatched(sequence: u64, op: &Op, slot: &Slot));
        forward!(@ $self, $each, filled(slots: u32));
        forward!(@ $self, $each, stalled(stall: Stall));
        forward!(@ $self, $each, waits(consumer: u64, producer: u64, cause: Cause, register: Option<Reg>, cycles: u64));
        forward!(@ $self, $each, blocked(sequence: u64, resources: u64));
        forward!(@ $self, $each, issued(sequence: u64, op: &Op, slot: &Slot, bookings: &[Booking]));
        forward!(@ $self, $each, retired(sequence: u64, op: &Op, slot: &Slot, now: u64));
        forward!(@ $self, $each, backlog(backlog: &Backlog));
        forward!(@ $self, $each, cycle_ended(window: &Window, queued: &[u32], now: u64));
    };
    (@ $self:ident, [$first:expr, $second:expr], $event:ident($($name:ident: $kind:ty),*)) => {
        #[inline]
        fn $event(&mut $self, $($name: $kind),*) {
            if let Some(observer) = $first {
                observer.$event($($name),*);
            }
            $second.$event($($name),*);
        }
    };
}

impl Observer for () {}

/// A list of observers, of which the first may be switched off.
impl<A: Observer, B: Observer> Observer for (Option<A>, B) {
    forward!(self, [&mut self.0, self.1]);

    fn wants_backlog(&self) -> bool {
        self.0.as_ref().is_some_and(A::wants_backlog) || self.1.wants_backlog()
    }

    fn can_repeat(&self, retired: u64) -> bool {
        self.0.as_ref().is_none_or(|first| first.can_repeat(retired)) && self.1.can_repeat(retired)
    }

    fn repeat(&mut self, earlier: &Self, times: u64) {
        if let (Some(first), Some(earlier)) = (&mut self.0, &earlier.0) {
            first.repeat(earlier, times);
        }
        self.1.repeat(&earlier.1, times);
    }
}
