//! How many instructions retired in a cycle, and how full the reorder buffer was.

use super::page::{Histogram, Page};
use crate::pipeline::observer::{Observer, repeat_counts};
use crate::pipeline::window::{Slot, Window};
use crate::program::Op;

#[derive(Clone, Debug, Default)]
pub(crate) struct RetireStats {
    instructions: Histogram,
    entries: i64,
    peak: u64,
    sum: u64,
}

impl Observer for RetireStats {
    fn filled(&mut self, slots: u32) {
        self.entries += i64::from(slots);
    }

    fn retired(&mut self, _: u64, op: &Op, _: &Slot, _: u64) {
        self.entries -= i64::from(op.uops);
        self.instructions.current += usize::from(op.last);
    }

    fn cycle_ended(&mut self, _: &Window, _: &[u32], _: u64) {
        self.instructions.end_cycle();
        // An instruction can retire before all its micro-ops have been dispatched.
        let entries = self.entries.max(0) as u64;
        (self.peak, self.sum) = (self.peak.max(entries), self.sum + entries);
    }

    fn repeat(&mut self, earlier: &Self, times: u64) {
        repeat_counts(&mut self.instructions.cycles, &earlier.instructions.cycles, times);
        self.sum += (self.sum - earlier.sum) * times;
    }
}

impl RetireStats {
    pub fn print(&self, page: &mut Page, size: u32) {
        page.text("\n\nRetire Control Unit - number of cycles where we saw N instructions retired:\n[# retired], [# cycles]\n");
        self.instructions.print(page, |count| if count < 10 { 11 } else { 10 }, false);
        page.text("\nTotal ROB Entries:                ").put(size);
        let average = self.sum / self.instructions.total();
        for (label, entries) in
            [("\nMax Used ROB Entries:             ", self.peak), ("\nAverage Used ROB Entries per cy:  ", average)]
        {
            page.text(label).put(entries).text("  ( ").percent(entries, size.into()).text(" )");
        }
        page.text("\n");
    }
}
