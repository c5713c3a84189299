//! The slowest chain of dependencies that runs from one iteration to the next, on a processor with no other limit.

use crate::program::{Program, Write};

/// Long blocks settle in fewer iterations than this, and take no more than `STEPS` operations in all.
const ITERATIONS: usize = 48;
const STEPS: usize = 1 << 22;

/// Operation `to` waits, in one of its reads, for a write of `from`.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub from: usize,
    pub to: usize,
    pub read: usize,
    pub write: Write,
}

impl Step {
    pub fn is_carried(&self) -> bool {
        self.from >= self.to
    }
}

#[derive(Default)]
pub(super) struct Chain {
    pub cycles: f64,
    /// Once round, starting with a step from the iteration before.
    pub steps: Vec<Step>,
}

/// For a program whose instructions are split, so that each register is renamed whole.
pub(super) fn slowest(program: &Program, through_memory: bool) -> Chain {
    let half = (STEPS / program.ops.len()).clamp(4, ITERATIONS) / 2;
    // For each register, when it is ready and who wrote it.
    let mut latest: Vec<Option<(i64, usize, Write)>> = vec![None; program.families];
    let (mut starts, mut causes) = (vec![0; program.ops.len()], vec![None; program.ops.len()]);
    let mut halfway = Vec::new();
    for iteration in 0..2 * half {
        if iteration == half {
            halfway = starts.clone();
        }
        for (to, op) in program.ops.iter().enumerate() {
            let waits = op.reads.iter().enumerate().filter(|(_, read)| !read.ignored).filter_map(|(at, read)| {
                let (ready, from, write) = latest[read.place.family()]?;
                (through_memory || !write.is_memory)
                    .then_some((ready - i64::from(read.late), Step { from, to, read: at, write }))
            });
            let last = waits.max_by_key(|wait| wait.0);
            (starts[to], causes[to]) = (last.map_or(0, |wait| wait.0.max(0)), last.map(|wait| wait.1));
            for &write in &op.writes {
                latest[write.renamed.family()] = Some((starts[to] + i64::from(write.latency), to, write));
            }
        }
    }
    let growths = starts.iter().zip(halfway).map(|(end, halfway)| end - halfway).zip(0..);
    let Some((growth @ 1.., mut at)) = growths.max() else { return Chain::default() };
    // Going back from the slowest operation leads into the chain, and then round it.
    let mut steps: Vec<Step> = Vec::new();
    while let Some(step) = causes[at].take() {
        steps.push(step);
        at = step.from;
    }
    steps.drain(..steps.iter().position(|step| step.to == at).unwrap_or(steps.len()));
    steps.reverse();
    let first = steps.iter().position(Step::is_carried).unwrap_or(0);
    steps.rotate_left(first);
    Chain { cycles: growth as f64 / half as f64, steps }
}
