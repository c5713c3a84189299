//! What the parent and the child that measures have agreed on: the map of the child's memory, its work, and its answers.

use super::{kernel, sandbox};
use std::time::Duration;

pub(super) const PAGE: usize = 4096;
/// The most pages that one block may touch.
pub(super) const MAX_PAGES: usize = 256;
/// The processor time after which a block is taken to hang.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(3);

/// All of these lie below 2 GiB, so that 32 bits hold any pointer. Small multiples and sums of the first three, which a
/// block makes when it scales a pointer, stay clear of the others.
pub(super) mod address {
    /// What the registers point to.
    pub const BUFFERS: u32 = 0x0200_0000;
    /// What the words in memory point to.
    pub const HEAP: u32 = 0x0380_0000;
    /// The base of `%gs`, which stands in for `%fs`.
    pub const THREAD: u32 = 0x03c0_0c00;
    /// Symbols, and what is addressed relative to the instruction.
    pub const GLOBALS: u32 = 0x7000_0000;
    /// One page for the kernels' own variables.
    pub const STATE: u32 = 0x7700_0000;
    /// Where a trial counts how each conditional jump goes.
    pub const OUTCOMES: u32 = STATE + 0x400;
    /// The probe and the reference chains.
    pub const YARDSTICKS: u32 = 0x7701_0000;
    pub const CODE: u32 = 0x7702_0000;
}

pub(super) const MAX_BRANCHES: usize = 1024;
pub(super) const ROUNDS: usize = 24;
/// A timed call runs the block from its seeds this many times, and the second if the counter is coarse.
const PASSES: u32 = 4;
const COARSE_PASSES: u32 = 10;
/// The additions by which the long reference chain exceeds the short one.
pub(super) const REFERENCE_CYCLES: u32 = 1024;

/// Code for a fixed address, with `N` functions. Each takes a count of passes and returns the ticks that they took.
pub(super) struct Image<const N: usize> {
    pub bytes: Vec<u8>,
    pub entries: [u32; N],
}

pub(super) struct Job {
    /// The short run and the long run, for [`address::CODE`].
    pub code: Image<2>,
    /// By how many iterations the two differ.
    pub iterations: u32,
    /// If it runs only once, to see how its jumps go, the iterations of that run.
    pub trial: Option<u32>,
    pub stores: bool,
    /// What each page holds when a run starts.
    pub page: [u64; PAGE / 8],
    pub page_limit: usize,
    /// The addresses of each copy of each statement, with its position in the block.
    pub statements: Vec<(std::ops::Range<u32>, usize)>,
}

impl Job {
    pub fn statement_at(&self, address: u64) -> Option<usize> {
        let address = u32::try_from(address).ok()?;
        self.statements.iter().find(|(range, _)| range.contains(&address)).map(|found| found.1)
    }
}

/// What holds for all jobs of a child.
pub(super) struct Terms {
    /// The probe, the window probe, the short chain and the long chain, for [`address::YARDSTICKS`].
    pub yardsticks: Image<4>,
    pub probes_window: bool,
    pub passes: u32,
    /// A job is done once it has [`ROUNDS`] rounds with no more load than this.
    pub quiet_load: f32,
    /// Failing that, job `n` ends after `patience + n * patience_a_job` from the start of the first.
    pub patience: Duration,
    pub patience_a_job: Duration,
}

impl Terms {
    pub fn new(quiet_load: f32, patience: Duration, patience_a_job: Duration) -> Terms {
        let passes = if sandbox::has_coarse_counter() { COARSE_PASSES } else { PASSES };
        Terms {
            yardsticks: kernel::yardsticks(),
            probes_window: sandbox::has_large_zen_window(),
            passes,
            quiet_load,
            patience,
            patience_a_job,
        }
    }
}

/// One timing of everything, within some microseconds. All but `load` are ticks of the time-stamp counter.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Round {
    /// The slowest probe over the long chain. It about doubles while another thread runs on the core.
    pub load: f32,
    /// The long run less the short one, and the same for the chains. All four make as many passes.
    pub block: f32,
    pub reference: f32,
}

/// Any bytes are a valid record, since the child can write to it.
#[derive(Clone, Copy)]
pub(super) struct Record {
    /// The first `count` are the rounds with the least load.
    pub rounds: [Round; ROUNDS],
    pub count: usize,
    /// For each conditional jump of a trial, how often it fell through.
    pub outcomes: [u16; MAX_BRANCHES],
}

impl Record {
    pub fn rounds(&self) -> &[Round] {
        &self.rounds[..self.count.min(ROUNDS)]
    }

    /// The load that a round must beat to be kept.
    pub fn worst_load(&self) -> f32 {
        if self.count < ROUNDS { f32::MAX } else { self.rounds.iter().map(|round| round.load).fold(0.0, f32::max) }
    }

    pub fn offer(&mut self, round: Round) {
        if self.count < ROUNDS {
            self.rounds[self.count] = round;
            self.count += 1;
        } else if let Some(worst) = self.rounds.iter_mut().max_by(|a, b| a.load.total_cmp(&b.load))
            && round.load < worst.load
        {
            *worst = round;
        }
    }
}

/// `at` is the address of the instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    Illegal { at: u64 },
    Unmappable { at: u64, address: u64 },
    Protection { at: u64 },
    Arithmetic { at: u64 },
    Footprint,
    SystemCall,
    Hang,
    Unknown,
}
