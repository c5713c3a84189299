//! How many physical registers were in use, and how many moves renaming eliminated.

use super::page::Page;
use crate::model::{MAX_REGISTER_FILES, Machine};
use crate::pipeline::observer::{Observer, repeat_counts};
use crate::pipeline::window::{Slot, Window};
use crate::program::Op;

#[derive(Clone, Copy, Debug, Default)]
struct File {
    used: u32,
    peak: u32,
    eliminated_now: u32,
    most_eliminated: u32,
    /// Mappings, moves that might have been eliminated, those that were, and those of zero.
    totals: [u64; 4],
}

/// The first file counts all registers.
#[derive(Clone, Debug, Default)]
pub(crate) struct RegisterStats([File; MAX_REGISTER_FILES + 1]);

impl Observer for RegisterStats {
    fn dispatched(&mut self, _: u64, op: &Op, slot: &Slot) {
        for (file, taken) in self.0.iter_mut().zip(op.registers_taken).filter(|_| !slot.eliminated) {
            file.used += taken;
            file.peak = file.peak.max(file.used);
            file.totals[0] += u64::from(taken);
        }
        if let (true, [write, ..]) = (op.is_move, &op.writes[..]) {
            // An exchange is two moves.
            let moves = op.writes.len() as u32;
            let file = &mut self.0[usize::from(write.file)];
            file.eliminated_now += moves * u32::from(slot.eliminated);
            file.totals[1] += u64::from(moves);
            file.totals[2] += u64::from(moves) * u64::from(slot.eliminated);
            file.totals[3] += u64::from(slot.zeros);
        }
    }

    fn retired(&mut self, _: u64, op: &Op, slot: &Slot, _: u64) {
        self.0
            .iter_mut()
            .zip(op.registers_taken)
            .filter(|_| !slot.eliminated)
            .for_each(|(file, taken)| file.used -= taken);
    }

    fn cycle_ended(&mut self, _: &Window, _: &[u32], _: u64) {
        for file in &mut self.0 {
            file.most_eliminated = file.most_eliminated.max(std::mem::take(&mut file.eliminated_now));
        }
    }

    fn repeat(&mut self, earlier: &Self, times: u64) {
        self.0
            .iter_mut()
            .zip(&earlier.0)
            .for_each(|(file, earlier)| repeat_counts(&mut file.totals, &earlier.totals, times));
    }
}

impl RegisterStats {
    pub fn print(&self, page: &mut Page, machine: &Machine) {
        page.text("\n\nRegister File statistics:\nTotal number of mappings created:    ").put(self.0[0].totals[0]);
        page.text("\nMax number of mappings used:         ").put(self.0[0].peak).text("\n");
        for ((number, model), file) in (1..).zip(&machine.register_files).zip(&self.0[1..]) {
            let [mappings, moves, eliminated, zeros] = file.totals;
            page.put(format_args!(
                "\n*  Register File #{number} -- {}:\n   Number of physical registers:     ",
                model.name
            ));
            if model.size == 0 {
                page.text("unbounded")
            } else {
                page.put(model.size)
            };
            page.text("\n   Total number of mappings created: ").put(mappings);
            page.text("\n   Max number of mappings used:      ").put(file.peak).text("\n");
            if moves != 0 {
                page.text("   Number of optimizable moves:      ").put(moves);
                page.text("\n   Number of moves eliminated:       ")
                    .put(eliminated)
                    .text("  (")
                    .percent(eliminated, moves);
                page.text(")\n   Number of zero moves:             ").put(zeros).text("  (").percent(zeros, moves);
                page.text(")\n   Max moves eliminated per cycle:   ").put(file.most_eliminated).text("\n");
            }
        }
    }
}
