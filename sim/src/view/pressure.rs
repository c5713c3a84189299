//! For how many cycles of an iteration each instruction holds each unit.

use super::{InstructionInfo, Page, json_number};
use crate::model::{Machine, bits};
use crate::pipeline::observer::{Observer, repeat_counts};
use crate::pipeline::ports::Booking;
use crate::pipeline::window::Slot;
use crate::program::{Op, Program};
use serde_json::{Value, json};

#[derive(Clone)]
pub(crate) struct PressureWatch {
    units: usize,
    /// Cycles, by instruction and then by unit.
    held: Vec<u64>,
}

impl PressureWatch {
    pub fn new(machine: &Machine, program: &Program) -> PressureWatch {
        let units = machine.layout.unit_count();
        PressureWatch { units, held: vec![0; units * program.facts.len()] }
    }

    /// A row for each instruction, and one for all together.
    pub fn finish(self, instructions: usize, iterations: u32) -> Vec<Vec<f64>> {
        table(&self.held, self.units, instructions, iterations.into())
    }
}

impl Observer for PressureWatch {
    #[inline]
    fn issued(&mut self, _: u64, op: &Op, _: &Slot, bookings: &[Booking]) {
        for &(unit, cycles) in bookings {
            self.held[op.instruction * self.units + usize::from(unit)] += u64::from(cycles);
        }
    }

    fn repeat(&mut self, earlier: &Self, times: u64) {
        repeat_counts(&mut self.held, &earlier.held, times);
    }
}

fn table(held: &[u64], units: usize, instructions: usize, divisor: u64) -> Vec<Vec<f64>> {
    let share = |cycles: u64| cycles as f64 / divisor as f64;
    let rows = (0..instructions).map(|at| held[at * units..][..units].iter().copied().map(share).collect());
    rows.chain([(0..units).map(|unit| share(held[unit..].iter().step_by(units).sum())).collect()]).collect()
}

/// The same rows without a simulation: each use is spread evenly over the units that could take it.
pub(crate) fn spread(machine: &Machine, program: &Program) -> Vec<Vec<f64>> {
    /// Every count of units up to 16 divides it, so that the sums are exact.
    const PARTS: u64 = 720_720;
    let (layout, units) = (&machine.layout, machine.layout.unit_count());
    let mut held = vec![0; units * program.facts.len()];
    for (at, facts) in program.facts.iter().enumerate() {
        for &(resource, cycles) in &facts.uses {
            let takers = || bits(layout.members_of(resource)).flat_map(|member| layout.units(member));
            let share = u64::from(cycles) * PARTS / takers().count() as u64;
            takers().for_each(|unit| held[at * units + unit] += share);
        }
    }
    table(&held, units, program.facts.len(), PARTS)
}

pub(crate) fn print(
    page: &mut Page,
    machine: &Machine,
    rows: &[Vec<f64>],
    total: &[f64],
    instructions: &[InstructionInfo],
) {
    let mut heading = Page::default();
    page.text("\n\nResources:\n");
    for (number, resource) in machine.plain_resources().enumerate() {
        for unit in 0..resource.units {
            let label = if resource.units == 1 { format!("[{number}]") } else { format!("[{number}.{unit}]") };
            page.cell(6, |page| page.text(&label)).text("- ").text(&resource.name).text("\n");
            heading.cell(7, |page| page.text(&label));
        }
    }
    let row = |page: &mut Page, row: &[f64]| {
        let start = page.0.len();
        for (unit, &cycles) in (1..).zip(row) {
            if cycles < 0.005 {
                page.text(" -")
            } else {
                page.fixed(cycles, 2)
            };
            page.spaces((start + 7 * unit).saturating_sub(page.0.len()).max(1));
        }
    };
    page.text("\n\nResource pressure per iteration:\n").text(&heading.0).text("\n");
    row(page, total);
    page.text("\n\nResource pressure by instruction:\n").text(&heading.0).text("Instructions:\n");
    for (cycles, info) in rows.iter().zip(instructions) {
        row(page, cycles);
        page.text(&info.text).text("\n");
    }
}

pub(crate) fn json(rows: &[Vec<f64>], total: &[f64]) -> Value {
    let cells = rows.iter().map(Vec::as_slice).chain([total]).enumerate().flat_map(|(instruction, row)| {
        row.iter().enumerate().filter(|cell| *cell.1 != 0.0).map(move |(unit, &cycles)| {
            json!({"InstructionIndex": instruction, "ResourceIndex": unit, "ResourceUsage": json_number(cycles)})
        })
    });
    json!({"ResourcePressureInfo": cells.collect::<Value>()})
}
