//! The in-order core. An operation that cannot start holds up all behind it, and results are written in program order.

use super::observer::{Observer, Stall};
use super::window::NEVER;
use super::{Core, Units};
use crate::program::Op;

/// Nothing else bounds the operations that take no slot and have not finished.
const MAX_IN_FLIGHT: u64 = 1 << 16;

pub(super) struct InOrder<'a> {
    units: Units<'a>,
    /// Micro-ops of the last instruction that did not fit into its cycle.
    carried: u32,
    last_result: u64,
    /// Until this cycle, the return address of the latest call is too fresh to load.
    return_address_settles: u64,
    /// The end of the stall that such a load has run into.
    stalled_until: u64,
}

impl<'a> InOrder<'a> {
    pub fn new(units: Units<'a>) -> InOrder<'a> {
        InOrder { units, carried: 0, last_result: 0, return_address_settles: 0, stalled_until: 0 }
    }

    fn retire(&mut self, now: u64, observer: &mut impl Observer) {
        while self.units.oldest().is_some_and(|slot| slot.done <= now) {
            self.units.retire(now, observer);
        }
    }

    fn may_issue(&mut self, sequence: u64, op: &Op, now: u64, observer: &mut impl Observer) -> bool {
        let slot = self.units.window.slot(sequence);
        let first_result = op.writes.iter().map(|write| write.latency).fold(op.latency, u32::min);
        let stall = if now < self.stalled_until {
            Stall::ReturnAddress
        } else if slot.registers_ready > now {
            Stall::Registers
        } else if self.units.ports.obstacles(&self.units.window.program.demands[op.demand]) != 0 {
            Stall::Port
        } else if slot.memory_ready > now || now + u64::from(first_result) < self.last_result {
            return false;
        } else if op.loads_return_address && now < self.return_address_settles {
            self.stalled_until = now + u64::from(self.units.machine.mechanisms.return_stall);
            self.return_address_settles = 0;
            Stall::ReturnAddress
        } else {
            return true;
        };
        observer.stalled(stall);
        false
    }
}

impl<'a> Core<'a> for InOrder<'a> {
    fn cycle(&mut self, end: u64, now: u64, observer: &mut impl Observer) {
        self.units.start_cycle(now);
        self.retire(now, observer);
        let width = self.units.machine.dispatch_width;
        let mut slots = width.saturating_sub(self.carried);
        self.carried = self.carried.saturating_sub(width);
        while self.carried == 0 {
            let window = &self.units.window;
            if window.head == window.tail || window.slot(window.tail - 1).issued != NEVER {
                let is_full = window.tail - window.head == MAX_IN_FLIGHT;
                if window.tail == end || is_full || (slots + 1..=width).contains(&window.next_op().uops) {
                    break;
                }
                self.units.enter(now, observer);
            }
            let sequence = self.units.window.tail - 1;
            let op = self.units.window.op(sequence);
            if !self.may_issue(sequence, op, now, observer) {
                break;
            }
            let slot = self.units.window.slot_mut(sequence);
            (slot.dispatched, slot.registers_ready) = (now, now);
            observer.filled(op.uops);
            observer.dispatched(sequence, op, slot);
            self.units.issue(sequence, now, observer, |_, _| {});
            (self.carried, slots) = (op.uops.saturating_sub(slots), slots.saturating_sub(op.uops));
            self.last_result = now + u64::from(op.latency);
            if op.calls {
                self.return_address_settles = now + u64::from(self.units.machine.mechanisms.return_window);
            }
            self.retire(now, observer);
        }
        observer.cycle_ended(&self.units.window, &[], now);
    }

    fn units(&self) -> &Units<'a> {
        &self.units
    }

    fn fetched(&self) -> u64 {
        self.units.window.tail
    }

    fn describe(&self, now: u64, state: &mut Vec<u64>) {
        state.push(self.carried.into());
        let times = [self.last_result, self.return_address_settles, self.stalled_until];
        state.extend(times.map(|time| time.saturating_sub(now)));
    }
}
