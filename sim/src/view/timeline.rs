//! When each instruction of the first iterations passed each stage, and how long it waited.

use super::{InstructionInfo, Page};
use crate::pipeline::observer::{Observer, Stall};
use crate::pipeline::window::{Slot, Window};
use crate::program::{Op, Program};
use crate::{Error, Options};
use serde_json::{Value, json};

const MAX_ROWS: u64 = 1 << 20;
/// Rows times cycles.
const MAX_CELLS: u64 = 1 << 28;

/// The cycles in which one run of an instruction reached each stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimelineRow {
    /// It was renamed.
    pub dispatched: u64,
    /// Its sources were ready.
    pub ready: u64,
    /// It started.
    pub issued: u64,
    /// Its last result was written.
    pub executed: u64,
    /// It retired. In order, that is when it was executed.
    pub retired: u64,
    /// The cycles that it lost by loading a return address too soon.
    pub stall: u64,
}

/// The first iterations, instruction by instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timeline {
    /// Row `r` is of instruction `r` modulo the length of the block.
    pub rows: Vec<TimelineRow>,
    /// The last cycle that is shown. Rows may go on past it.
    pub last_cycle: u64,
    limit: u64,
}

#[derive(Clone)]
pub(crate) struct TimelineWatch {
    timeline: Timeline,
    ops: u64,
    stall: u64,
    /// Operations whose instruction has stalled, with the cycles.
    stalls: std::collections::VecDeque<(u64, u64)>,
    /// Micro-ops of the shown instructions that are still to be dispatched.
    uops_left: u64,
    is_dispatching: bool,
}

impl TimelineWatch {
    pub fn new(program: &Program, options: &Options) -> Result<TimelineWatch, Error> {
        let iterations = u64::from(options.timeline_iterations.clamp(1, options.iterations));
        if iterations * program.facts.len() as u64 > MAX_ROWS {
            return Err(Error::Limit(format!("the timeline would have more than {MAX_ROWS} rows")));
        }
        let limit = if options.timeline_cycles == 0 { u64::MAX } else { options.timeline_cycles.into() };
        Ok(TimelineWatch {
            timeline: Timeline { rows: Vec::new(), last_cycle: 0, limit },
            ops: iterations * program.ops.len() as u64,
            stall: 0,
            stalls: Default::default(),
            uops_left: iterations * program.ops.iter().map(|op| u64::from(op.uops)).sum::<u64>(),
            is_dispatching: false,
        })
    }

    pub fn finish(self) -> Result<Timeline, Error> {
        if self.timeline.shown().count() as u64 * self.timeline.last_cycle > MAX_CELLS {
            return Err(Error::Limit(format!("the timeline would have more than {MAX_CELLS} cells")));
        }
        Ok(self.timeline)
    }

    fn saw(&mut self, cycle: u64) {
        if cycle < self.timeline.limit {
            self.timeline.last_cycle = self.timeline.last_cycle.max(cycle);
        }
    }
}

impl Observer for TimelineWatch {
    fn stalled(&mut self, stall: Stall) {
        self.stall += u64::from(matches!(stall, Stall::ReturnAddress));
    }

    fn dispatched(&mut self, sequence: u64, _: &Op, _: &Slot) {
        if self.stall != 0 && sequence < self.ops {
            self.stalls.push_back((sequence, std::mem::take(&mut self.stall)));
        }
    }

    fn filled(&mut self, slots: u32) {
        self.is_dispatching |= slots != 0 && self.uops_left != 0;
        self.uops_left = self.uops_left.saturating_sub(slots.into());
    }

    fn cycle_ended(&mut self, _: &Window, _: &[u32], now: u64) {
        if std::mem::take(&mut self.is_dispatching) {
            self.saw(now);
        }
    }

    fn retired(&mut self, sequence: u64, op: &Op, slot: &Slot, now: u64) {
        if sequence >= self.ops {
            return;
        }
        let (dispatched, ready, issued, executed) = (slot.dispatched, slot.ready(), slot.issued, slot.done);
        [dispatched, ready, issued, executed, now].into_iter().for_each(|cycle| self.saw(cycle));
        let stall = self.stalls.pop_front_if(|stalled| stalled.0 == sequence).map_or(0, |stalled| stalled.1);
        match self.timeline.rows.last_mut() {
            Some(row) if !op.first => {
                (row.ready, row.issued) = (row.ready.min(ready), row.issued.min(issued));
                (row.executed, row.retired) = (row.executed.max(executed), now);
            }
            _ => self.timeline.rows.push(TimelineRow { dispatched, ready, issued, executed, retired: now, stall }),
        }
    }

    fn can_repeat(&self, retired: u64) -> bool {
        retired >= self.ops
    }
}

impl TimelineRow {
    fn letter(&self, cycle: u64, last: u64) -> char {
        match cycle {
            _ if cycle == self.dispatched => 'D',
            _ if cycle < self.dispatched || cycle > self.retired => {
                if cycle.is_multiple_of(5) || cycle == last {
                    '.'
                } else {
                    ' '
                }
            }
            _ if cycle == self.executed => 'E',
            _ if cycle < self.issued => '=',
            _ if cycle < self.executed => 'e',
            _ if cycle < self.retired => '-',
            _ => 'R',
        }
    }

    /// In the scheduler, there while ready, and between the last result and retiring.
    fn waits(&self) -> [u64; 3] {
        [self.issued - self.dispatched, self.issued - self.ready, (self.retired - self.executed).saturating_sub(1)]
    }
}

impl Timeline {
    fn shown(&self) -> impl Iterator<Item = &TimelineRow> {
        self.rows.iter().take_while(|row| row.retired < self.limit)
    }

    pub(crate) fn print(&self, page: &mut Page, instructions: &[InstructionInfo]) {
        let digits = |page: &mut Page, half: u64| {
            let digit = |cycle: u64| if cycle / 10 % 2 == half { char::from(b'0' + (cycle % 10) as u8) } else { ' ' };
            page.0.extend((0..=self.last_cycle).map(digit).chain(['\n']));
        };
        page.text("\n\nTimeline view:\n");
        if self.last_cycle >= 10 {
            digits(page.spaces(10), 1);
        }
        digits(page.text("Index     "), 0);
        let mut count = 0;
        for row in self.shown() {
            let (iteration, at) = (count / instructions.len(), count % instructions.len());
            page.text(if count == 0 { "\n" } else { "" }).cell(10, |page| page.put(format_args!("[{iteration},{at}]")));
            page.0.extend((0..=self.last_cycle).map(|cycle| row.letter(cycle, self.last_cycle)));
            page.text("   ").text(&instructions[at].text).text("\n");
            count += 1;
        }
        if count < self.rows.len() {
            page.text("Truncated display due to cycle limit\n");
        }
        self.print_waits(page, instructions);
    }

    fn print_waits(&self, page: &mut Page, instructions: &[InstructionInfo]) {
        page.text("\n\nAverage Wait times (based on the timeline view):\n[0]: Executions\n");
        page.text("[1]: Average time spent waiting in a scheduler's queue\n");
        page.text("[2]: Average time spent waiting in a scheduler's queue while ready\n");
        page.text("[3]: Average time elapsed from WB until retire stage\n\n      [0]    [1]    [2]    [3]\n");
        let line = |page: &mut Page, first: usize, step: usize, text: &str| {
            let rows = || self.rows[first..].iter().step_by(step);
            page.column(7).put(self.rows.len() / instructions.len());
            for (kind, column) in [13, 20, 27].into_iter().enumerate() {
                page.column(column)
                    .fixed(rows().map(|row| row.waits()[kind]).sum::<u64>() as f64 / rows().len() as f64, 1);
            }
            page.column(34).text("   ").text(text).text("\n");
        };
        for (at, info) in instructions.iter().enumerate() {
            line(page.put(at).text("."), at, instructions.len(), &info.text);
        }
        if instructions.len() > 1 {
            line(page, 0, 1, "<total>");
        }
    }

    pub(crate) fn json(&self) -> Value {
        let row = |row: &TimelineRow| {
            json!({
                "CycleDispatched": row.dispatched,
                "CycleReady": row.ready,
                "CycleIssued": row.issued,
                "CycleExecuted": row.executed,
                "CycleRetired": row.retired,
            })
        };
        json!({"TimelineInfo": self.shown().map(row).collect::<Value>()})
    }
}
