//! The load/store unit: its queues, and the order in which memory operations may issue.
//!
//! Loads pass each other. A store passes neither the store nor the run of loads before it. With aliasing, it waits for
//! them to finish and loads wait for it. Barriers are always waited for.

use super::observer::{Cause, Observer, Stall};
use super::window::{NEVER, Window};
use crate::program::Op;
use std::collections::VecDeque;

#[derive(Default)]
pub(super) struct LoadStoreUnit {
    aliasing: bool,
    /// Zero for no limit.
    sizes: [u32; 2],
    used: [u32; 2],
    /// The latest run of loads. A run ends at a store or a barrier, or once all of it has issued.
    run: VecDeque<u64>,
    run_ended: bool,
    /// A store waits for the run, and later stores for that one.
    run_awaited: bool,
    store: Option<u64>,
    store_barrier: Option<u64>,
    load_barrier: Option<u64>,
}

impl LoadStoreUnit {
    pub fn new(load_queue: u32, store_queue: u32, aliasing: bool) -> LoadStoreUnit {
        LoadStoreUnit { aliasing, sizes: [load_queue, store_queue], ..LoadStoreUnit::default() }
    }

    pub fn stall(&self, op: &Op) -> Option<Stall> {
        let full = |queue: usize| self.sizes[queue] != 0 && self.used[queue] == self.sizes[queue];
        (op.loads && full(0)).then_some(Stall::LoadQueue).or((op.stores && full(1)).then_some(Stall::StoreQueue))
    }

    pub fn retire(&mut self, op: &Op) {
        self.used[0] -= u32::from(op.loads);
        self.used[1] -= u32::from(op.stores);
    }

    /// Orders the newest operation.
    pub fn enter(&mut self, window: &mut Window, op: &Op, now: u64, observer: &mut impl Observer) {
        self.used[0] += u32::from(op.loads);
        self.used[1] += u32::from(op.stores);
        if !op.loads && !op.stores {
            return;
        }
        let sequence = window.tail - 1;
        while self.run.pop_front_if(|load| *load < window.head || window.slot(*load).done <= now).is_some() {}
        let run_issued = self.run.iter().rev().all(|&load| window.slot(load).issued != NEVER);
        let mut follow = |earlier: Option<u64>, to_its_end: bool| {
            if let Some(earlier) = earlier.filter(|&earlier| earlier >= window.head) {
                let delay = if to_its_end { window.op(earlier).latency } else { 0 };
                window.depend(earlier, delay.into(), Cause::Memory, now, observer);
            }
        };
        if op.stores {
            if op.ordered {
                if !std::mem::replace(&mut self.run_awaited, true) {
                    self.run.iter().for_each(|&load| follow(Some(load), self.aliasing));
                }
                follow(self.store, self.aliasing);
            }
            follow(self.store_barrier, true);
            (self.store, self.run_ended) = (Some(sequence), true);
        } else {
            follow(self.store.filter(|_| self.aliasing), true);
            follow(self.load_barrier, true);
            if op.load_barrier {
                self.run.iter().for_each(|&load| follow(Some(load), true));
            }
        }
        if op.loads {
            if self.run_ended || run_issued || op.load_barrier {
                self.run.clear();
            }
            self.run.push_back(sequence);
            (self.run_ended, self.run_awaited) = (op.stores || op.load_barrier, false);
        }
        if op.load_barrier {
            self.load_barrier = Some(sequence);
        }
        if op.store_barrier && op.stores {
            self.store_barrier = Some(sequence);
        }
    }

    pub fn describe(&self, window: &Window, state: &mut Vec<u64>) {
        let age = |sequence: u64| if sequence < window.head { 0 } else { window.tail - sequence };
        state.extend([self.store, self.store_barrier, self.load_barrier].map(|op| op.map_or(0, age)));
        state.extend([self.run_ended.into(), self.run_awaited.into(), self.run.front().copied().map_or(0, age)]);
    }
}
