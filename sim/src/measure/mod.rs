//! Times blocks on the processor that this runs on, with no performance counters.
//!
//! Each block is built into a short and a long run (`plan`, `kernel`), from made-up registers and memory (`seeds`). A child
//! process times both in turn with chains of known latency (`sandbox`). The difference of the two runs is free of what
//! it costs to start and to stop, and the chains turn it into cycles (`rounds`).

// Elsewhere there is no child to use most of this.
#![cfg_attr(not(all(target_os = "linux", target_arch = "x86_64")), expect(dead_code))]

mod job;
mod kernel;
mod plan;
mod rounds;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod sandbox;
mod seeds;

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
mod sandbox {
    use super::job::{Fault, Job, Record, Terms};

    pub(super) fn has_coarse_counter() -> bool {
        false
    }

    pub(super) fn has_large_zen_window() -> bool {
        false
    }

    pub(super) fn run(_: &[Job], _: &Terms) -> Result<Vec<Result<Record, Fault>>, super::Unmeasured> {
        Err(super::Unmeasured::Host("measuring needs Linux on x86-64".into()))
    }
}

use crate::{Statement, Syntax};
use job::{Fault, Job, Record, TIME_LIMIT, Terms};
use plan::{Outcome, Plan, Size};
use seeds::Seeding;
use std::time::Duration;

/// The blocks that are built and handed to one child.
const BATCH: usize = 256;
/// How often a block with a noisy result is run.
const TRIES: u32 = 3;
/// The first wait for a quiet core, and what each block adds to it.
const PATIENCE: Duration = Duration::from_secs(2);
const PATIENCE_A_BLOCK: Duration = Duration::from_millis(20);
const SURVEY: Duration = Duration::from_millis(50);
/// The surveys to make at least, if the core's width is known and if it is not, and at most.
const SURVEYS_OF_KNOWN: usize = 2;
const SURVEYS_OF_UNKNOWN: usize = 20;
const MOST_SURVEYS: usize = 40;

/// What a block took.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Measurement {
    /// Core cycles an iteration, once the pipeline is full.
    pub cycles: f64,
    /// Another thread was never off the core for long enough, or the repeats disagree.
    pub is_noisy: bool,
}

/// Why a block has no measurement. Each instruction is given as text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs)]
pub enum Unmeasured {
    #[error("{0}")]
    Host(String),
    #[error("only 64-bit code can be measured")]
    Mode,
    #[error("only a region of 1 to {} instructions can be measured", plan::MAX_INSTRUCTIONS)]
    Length,
    #[error("`{0}` leaves the region")]
    Leaves(String),
    #[error("this processor lacks `{0}`, or the system has not enabled it")]
    Lacking(String),
    #[error("`{0}` accesses the address {1:#x}, which cannot be mapped")]
    Unmappable(String, u64),
    #[error("`{0}` faults: it is privileged or traps, or its address is invalid or misaligned")]
    Faults(String),
    #[error("`{0}` raises an arithmetic exception")]
    Arithmetic(String),
    #[error("it touches more than {} pages of memory", job::MAX_PAGES)]
    Footprint,
    #[error("it makes a system call")]
    SystemCall,
    #[error("it does not end within {} seconds", TIME_LIMIT.as_secs())]
    Hangs,
    #[error("it ends the process that runs it")]
    Crashes,
}

/// Measures blocks on this processor. It learns how fast the core is when it has it to itself, so keep one for all blocks.
#[derive(Debug)]
pub struct Bench {
    /// The lowest load that has been seen for several rounds, or that the core's width promises.
    idle_load: f32,
}

/// One block on its way to a result.
struct Attempt<'a> {
    at: usize,
    plan: Plan<'a>,
    tries: u32,
    /// Later seedings only stand in for the first, so its fault is the one to tell.
    first_fault: Option<Unmeasured>,
}

impl Bench {
    /// Waits for a moment in which no other thread shares the core. `width` is how many instructions the core is known
    /// to take in a cycle. Without it, a core that is shared all the time passes for a narrow one.
    pub fn new(width: Option<u32>) -> Result<Bench, Unmeasured> {
        let load_at = |share| width.map_or(f32::MAX, |width| rounds::load_of_width(width, share));
        let least = if width.is_some() { SURVEYS_OF_KNOWN } else { SURVEYS_OF_UNKNOWN };
        let (mut idle_load, terms) = (f32::MAX, Terms::new(0.0, SURVEY, Duration::ZERO));
        for survey in 1..=MOST_SURVEYS {
            let record = sandbox::run(&[kernel::idle_job()], &terms)?.remove(0);
            let record = record.map_err(|_| Unmeasured::Host("the timing code cannot run on this system".into()))?;
            idle_load = idle_load.min(rounds::typical_load(&record));
            if survey >= least && idle_load <= load_at(rounds::FULL_SHARE) {
                break;
            }
        }
        Ok(Bench { idle_load: idle_load.min(load_at(rounds::LEAST_SHARE)) })
    }

    /// Runs each block over and over, along the path that [`analyse`](crate::analyse) simulates.
    pub fn measure(&mut self, blocks: &[&[Statement]]) -> Vec<Result<Measurement, Unmeasured>> {
        let batch = |blocks: &[&[Statement]]| self.batch(blocks).unwrap_or_else(|cause| vec![Err(cause); blocks.len()]);
        blocks.chunks(BATCH).flat_map(batch).collect()
    }

    fn batch(&mut self, blocks: &[&[Statement]]) -> Result<Vec<Result<Measurement, Unmeasured>>, Unmeasured> {
        let mut results = vec![Err(Unmeasured::Crashes); blocks.len()];
        let mut pending = Vec::new();
        for (at, block) in blocks.iter().enumerate() {
            match Plan::new(block) {
                Ok(plan) => pending.push(Attempt { at, plan, tries: 0, first_fault: None }),
                Err(cause) => results[at] = Err(cause),
            }
        }
        while !pending.is_empty() {
            let jobs: Vec<Job> = pending.iter().map(|attempt| kernel::job(&attempt.plan)).collect();
            let terms = Terms::new(rounds::quiet_load(self.idle_load), PATIENCE, PATIENCE_A_BLOCK);
            let outcomes = sandbox::run(&jobs, &terms)?;
            // The median, since after one freak below the true load no round would ever count as quiet again.
            let mut loads: Vec<f32> = outcomes.iter().flatten().map(rounds::typical_load).collect();
            loads.sort_by(f32::total_cmp);
            self.idle_load = loads.get(loads.len() / 2).map_or(self.idle_load, |load| load.min(self.idle_load));
            let mut ran = jobs.iter().zip(outcomes);
            pending.retain_mut(|attempt| {
                let (job, outcome) = ran.next().expect("a job for each attempt");
                let result = &mut results[attempt.at];
                match outcome {
                    Ok(record) => attempt.ran(job, &record, self.idle_load, result),
                    Err(fault) => attempt.failed(job, fault, result),
                }
            });
        }
        Ok(results)
    }
}

/// Both methods say whether the block is to run again.
impl Attempt<'_> {
    fn ran(&mut self, job: &Job, record: &Record, idle: f32, result: &mut Result<Measurement, Unmeasured>) -> bool {
        if let Some(iterations) = job.trial {
            self.plan.outcomes = Some(record.outcomes.map(|fell| Outcome::of(fell.into(), iterations)).to_vec());
            return true;
        }
        let mut found = rounds::estimate(record, job.iterations, idle);
        if let Ok(earlier) = *result
            && found.is_noisy
        {
            found.cycles = found.cycles.min(earlier.cycles);
        }
        (*result, self.tries) = (Ok(found), self.tries + 1);
        found.is_noisy && self.tries < TRIES
    }

    fn failed(&mut self, job: &Job, fault: Fault, result: &mut Result<Measurement, Unmeasured>) -> bool {
        let text = |address| {
            let statement = job.statement_at(address).map(|at| &self.plan.block[at]);
            statement.map(|statement| statement.text(Syntax::Att).split_whitespace().collect::<Vec<_>>().join(" "))
        };
        let cause = match fault {
            Fault::Illegal { at } => text(at).map(Unmeasured::Lacking),
            Fault::Unmappable { at, address } => text(at).map(|text| Unmeasured::Unmappable(text, address)),
            Fault::Protection { at } => text(at).map(Unmeasured::Faults),
            Fault::Arithmetic { at } => text(at).map(Unmeasured::Arithmetic),
            Fault::Footprint => Some(Unmeasured::Footprint),
            Fault::SystemCall => Some(Unmeasured::SystemCall),
            Fault::Hang => Some(Unmeasured::Hangs),
            Fault::Unknown => None,
        };
        let cause = cause.unwrap_or(Unmeasured::Crashes);
        if result.is_ok() {
            return false;
        }
        if let Some(size) = self.plan.size.smaller().filter(|_| fault == Fault::Footprint) {
            self.plan.size = size;
            return true;
        }
        let depends_on_values =
            !matches!(fault, Fault::Illegal { .. } | Fault::SystemCall | Fault::Hang | Fault::Unknown);
        *result = Err(self.first_fault.get_or_insert(cause).clone());
        let next = Seeding::after(self.plan.seeding).filter(|_| depends_on_values);
        next.map(|next| (self.plan.seeding, self.plan.size, self.plan.outcomes) = (next, Size::FULL, None)).is_some()
    }
}
