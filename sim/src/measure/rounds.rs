//! From rounds of timings to cycles.
//!
//! On a virtual machine, another guest's thread often shares the core, and halves the rate of whatever is not a chain.
//! No minimum of long samples gets rid of that. So each short sample stands between two probes, which are runs of NOPs
//! at the core's full width, and counts only if they ran as fast as they ever do.

use super::Measurement;
use super::job::{REFERENCE_CYCLES, ROUNDS, Record, Round};
use super::kernel::{LONG_CHAIN, PROBE_NOPS};
use super::sandbox::has_coarse_counter;

/// How much slower than at its best a probe may be on a quiet core.
const LOAD_TOLERANCE: f32 = 1.04;
/// AMD's counter advances only every 10 ns. That step is 6% of a probe, and 3% of the chain that it is divided by.
const COARSE_LOAD_TOLERANCE: f32 = 1.16;
/// The cycles that reading that counter adds to a probe and to a chain. On Intel's, the shares below allow for them.
const COARSE_OVERHEAD: f32 = 175.0;
/// The probe reaches the first share of the core's width on any idle core, and the second on no shared one.
pub(super) const LEAST_SHARE: f32 = 0.75;
pub(super) const FULL_SHARE: f32 = 0.91;
const LEAST_QUIET_ROUNDS: usize = ROUNDS / 2;
/// How far the two halves of the rounds may disagree.
const AGREEMENT: f64 = 0.02;

pub(super) fn load_of_width(width: u32, share: f32) -> f32 {
    let overhead = if has_coarse_counter() { COARSE_OVERHEAD } else { 0.0 };
    (PROBE_NOPS as f32 / (share * width as f32) + overhead) / (LONG_CHAIN as f32 + overhead)
}

pub(super) fn quiet_load(idle_load: f32) -> f32 {
    idle_load * if has_coarse_counter() { COARSE_LOAD_TOLERANCE } else { LOAD_TOLERANCE }
}

/// The median, which one lucky round cannot move.
pub(super) fn typical_load(record: &Record) -> f32 {
    let mut loads: Vec<f32> = record.rounds().iter().map(|round| round.load).collect();
    loads.sort_by(f32::total_cmp);
    loads.get(ROUNDS / 2).copied().filter(|&load| load > 0.0).unwrap_or(f32::MAX)
}

/// The mean of the middle half. Unlike a median, it also evens out a counter that ticks in large steps, as AMD's does.
fn middle(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    let kept = &values[values.len() / 4..values.len() - values.len() / 4];
    kept.iter().sum::<f64>() / kept.len().max(1) as f64
}

pub(super) fn estimate(record: &Record, iterations: u32, idle_load: f32) -> Measurement {
    let mut rounds = record.rounds().to_vec();
    let quiet_load = quiet_load(idle_load);
    let quiet = rounds.iter().filter(|round| round.load <= quiet_load).count();
    if quiet >= LEAST_QUIET_ROUNDS {
        rounds.retain(|round| round.load <= quiet_load);
    }
    let cycles =
        |round: &Round| f64::from(round.block / round.reference) * f64::from(REFERENCE_CYCLES) / f64::from(iterations);
    let all: Vec<f64> = rounds.iter().map(cycles).filter(|cycles| cycles.is_finite()).collect();
    let (first, second) = all.split_at(all.len() / 2);
    let cycles = middle(&all).max(0.0);
    let agree = (middle(first) - middle(second)).abs() < AGREEMENT * cycles;
    Measurement { cycles, is_noisy: quiet < LEAST_QUIET_ROUNDS || !agree }
}

#[test]
fn only_quiet_rounds_count_and_too_few_or_unsteady_ones_are_noisy() {
    let estimated = |round: fn(usize) -> (f32, f32)| {
        let mut record = Record { rounds: [Round::default(); ROUNDS], count: 0, outcomes: [0; _] };
        for (load, cycles) in (0..1000).map(round) {
            record.offer(Round { load, block: cycles, reference: REFERENCE_CYCLES as f32 });
        }
        let Measurement { cycles, is_noisy } = estimate(&record, 1, 0.5);
        (cycles, is_noisy)
    };
    assert_eq!(estimated(|n| if n % 60 == 0 { (0.5, 3.0) } else { (1.0, 6.0) }), (3.0, false));
    assert_eq!(estimated(|n| if n == 7 { (0.5, 900.0) } else { (0.5, 3.0) }), (3.0, false));
    assert_eq!(estimated(|n| if n % 500 == 0 { (0.5, 3.0) } else { (1.0, 6.0) }), (6.0, true));
    assert!(estimated(|n| (0.5, 3.0 + n as f32 / 24.0)).1);
}
