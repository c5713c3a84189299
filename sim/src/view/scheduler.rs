//! How many micro-ops issued in a cycle, and how full the scheduler's queues were.

use super::page::{Histogram, Page, rounded};
use crate::model::{Access, Machine};
use crate::pipeline::observer::{Observer, repeat_counts};
use crate::pipeline::ports::Booking;
use crate::pipeline::window::{Slot, Window};
use crate::program::Op;

#[derive(Clone, Debug)]
pub(crate) struct SchedulerStats {
    uops: Histogram,
    /// For each resource: its bit, and whether it is the load or the store queue.
    queues: Vec<(usize, Option<Access>)>,
    sums: Vec<u64>,
    peaks: Vec<u64>,
}

impl SchedulerStats {
    pub fn new(machine: &Machine) -> SchedulerStats {
        let queues: Vec<_> = machine
            .layout
            .bit
            .iter()
            .zip(&machine.resources)
            .map(|(&bit, resource)| (bit.into(), resource.holds))
            .collect();
        SchedulerStats { uops: Histogram::default(), sums: vec![0; queues.len()], peaks: vec![0; queues.len()], queues }
    }

    pub fn print(&self, page: &mut Page, machine: &Machine) {
        page.text("\n\nSchedulers - number of cycles where we saw N micro opcodes issued:\n[# issued], [# cycles]\n");
        self.uops.print(page, |_| 10, false);
        page.text("\nScheduler's queue usage:\n");
        if self.peaks.iter().all(|&peak| peak == 0) {
            page.text("No scheduler resources used.\n");
            return;
        }
        page.text("[1] Resource name.\n[2] Average number of used buffer entries.\n");
        page.text("[3] Maximum number of used buffer entries.\n[4] Total number of buffer entries.\n\n");
        page.text(" [1]            [2]        [3]        [4]\n");
        for (at, resource) in machine.resources.iter().enumerate() {
            if let Some(size) = resource.queue {
                let average = rounded(self.sums[at] as f64 / self.uops.total() as f64, 1) as u64;
                page.text(&resource.name)
                    .column(17)
                    .put(average)
                    .column(28)
                    .put(self.peaks[at])
                    .column(39)
                    .put(size)
                    .text("\n");
            }
        }
    }
}

impl Observer for SchedulerStats {
    fn issued(&mut self, _: u64, op: &Op, _: &Slot, _: &[Booking]) {
        self.uops.current += op.uops.max(op.fused.into()) as usize;
    }

    fn cycle_ended(&mut self, window: &Window, queued: &[u32], now: u64) {
        self.uops.end_cycle();
        for (at, &(bit, holds)) in self.queues.iter().enumerate() {
            let used = match holds {
                None => queued.get(bit).copied().unwrap_or(0).into(),
                Some(access) => {
                    let running = (window.head..window.tail).filter(|&sequence| window.slot(sequence).done > now);
                    running
                        .map(|sequence| window.op(sequence))
                        .filter(|op| if access == Access::Loads { op.loads } else { op.stores })
                        .count() as u64
                }
            };
            self.sums[at] += used;
            self.peaks[at] = self.peaks[at].max(used);
        }
    }

    fn repeat(&mut self, earlier: &Self, times: u64) {
        repeat_counts(&mut self.uops.cycles, &earlier.uops.cycles, times);
        repeat_counts(&mut self.sums, &earlier.sums, times);
    }
}
