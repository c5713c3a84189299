//! Why dispatch stalled, and how full its cycles were.

use super::page::{Histogram, Page};
use crate::pipeline::observer::{Observer, Stall, repeat_counts};
use crate::pipeline::window::Window;
use serde_json::Value;

/// In the order of [`Stall`].
const STALLS: [(&str, &str); 7] = [
    ("RAT", "Register unavailable:"),
    ("RCU", "Retire tokens unavailable:"),
    ("SCHEDQ", "Scheduler full:"),
    ("LQ", "Load queue full:"),
    ("SQ", "Store queue full:"),
    ("GROUP", "Static restrictions on the dispatch group:"),
    ("USH", "Uncategorised Structural Hazard:"),
];

#[derive(Clone, Debug, Default)]
pub(crate) struct DispatchStats {
    stalls: [u64; STALLS.len()],
    uops: Histogram,
}

impl Observer for DispatchStats {
    fn filled(&mut self, slots: u32) {
        self.uops.current += slots as usize;
    }

    fn stalled(&mut self, stall: Stall) {
        self.stalls[stall as usize] += 1;
    }

    fn cycle_ended(&mut self, _: &Window, _: &[u32], _: u64) {
        self.uops.end_cycle();
    }

    fn repeat(&mut self, earlier: &Self, times: u64) {
        repeat_counts(&mut self.stalls, &earlier.stalls, times);
        repeat_counts(&mut self.uops.cycles, &earlier.uops.cycles, times);
    }
}

impl DispatchStats {
    pub fn print(&self, page: &mut Page) {
        page.text("\n\nDynamic Dispatch Stall Cycles:\n");
        for ((code, cause), &cycles) in STALLS.iter().zip(&self.stalls) {
            page.text(code).column(8).text("- ").text(cause).column(53).put(cycles);
            if cycles != 0 {
                page.text("  (").percent(cycles, self.uops.total()).text(")");
            }
            page.text("\n");
        }
        page.text("\n\nDispatch Logic - number of cycles where we saw N micro opcodes dispatched:\n");
        page.text("[# dispatched], [# cycles]\n");
        self.uops.print(page, |_| 14, true);
    }

    pub fn json(&self) -> Value {
        STALLS.iter().map(|stall| stall.0).zip(self.stalls).collect()
    }
}
