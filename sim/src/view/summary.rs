//! The totals of a run.

use super::{Page, json_number};
use crate::Options;
use crate::model::Machine;
use crate::program::Program;
use serde_json::{Value, json};

/// The totals of a run.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// How many times the block ran.
    pub iterations: u32,
    /// Instructions run.
    pub instructions: u64,
    /// Cycles until the last had retired.
    pub cycles: u64,
    /// Micro-ops dispatched.
    pub uops: u64,
    /// Micro-ops that can be dispatched in a cycle.
    pub dispatch_width: u32,
    /// The cycles an iteration that dispatch or the busiest resource asks for, dependencies aside.
    pub block_reciprocal_throughput: f64,
}

impl Summary {
    pub(crate) fn new(machine: &Machine, program: &Program, options: &Options, cycles: u64) -> Summary {
        let uops: u64 = program.facts.iter().map(|facts| u64::from(facts.uops)).sum();
        let mut held = vec![0; machine.resources.len()];
        for &(resource, cycles) in program.facts.iter().flat_map(|facts| &facts.uses) {
            held[usize::from(resource)] += u64::from(cycles);
        }
        let limits =
            held.iter().zip(&machine.resources).map(|(&held, resource)| held as f64 / f64::from(resource.units));
        let (iterations, dispatch_width) = (options.iterations, options.width(machine));
        Summary {
            iterations,
            instructions: program.facts.len() as u64 * u64::from(iterations),
            cycles,
            uops: uops * u64::from(iterations),
            dispatch_width,
            block_reciprocal_throughput: limits.fold(uops as f64 / f64::from(dispatch_width), f64::max),
        }
    }

    fn rate(&self, count: u64) -> f64 {
        count as f64 / self.cycles as f64
    }

    pub(crate) fn print(&self, page: &mut Page) {
        page.text("Iterations:        ").put(self.iterations);
        page.text("\nInstructions:      ").put(self.instructions);
        page.text("\nTotal Cycles:      ").put(self.cycles);
        page.text("\nTotal uOps:        ").put(self.uops);
        page.text("\n\nDispatch Width:    ").put(self.dispatch_width);
        page.text("\nuOps Per Cycle:    ").fixed(self.rate(self.uops), 2);
        page.text("\nIPC:               ").fixed(self.rate(self.instructions), 2);
        page.text("\nBlock RThroughput: ").fixed(self.block_reciprocal_throughput, 1).text("\n");
    }

    pub(crate) fn json(&self) -> Value {
        json!({
            "Iterations": self.iterations,
            "Instructions": self.instructions,
            "TotalCycles": self.cycles,
            "TotaluOps": self.uops,
            "DispatchWidth": self.dispatch_width,
            "uOpsPerCycle": json_number(self.rate(self.uops)),
            "IPC": json_number(self.rate(self.instructions)),
            "BlockRThroughput": json_number(self.block_reciprocal_throughput),
        })
    }
}
