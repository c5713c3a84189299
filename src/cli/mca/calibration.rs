//! `padfn mca --calibrate`.

use indicatif::{ProgressBar, ProgressStyle};
use padfn_sim::{Bench, Fidelity, Statement, Stopwatch};

use crate::error::{Error, Result};
use crate::reports::mca::cpu;
use crate::terminal;

const LOOK: &str = "calibrating [{wide_bar}] {percent}%, {elapsed}";
/// The share of noisy timings from which the user is warned.
const TOO_NOISY: f64 = 0.05;

struct Host {
    bench: Bench,
    /// It shows only on a terminal.
    bar: ProgressBar,
    timed: usize,
    noisy: usize,
}

impl Stopwatch for Host {
    fn time(&mut self, blocks: &[&[Statement]]) -> Vec<Option<f64>> {
        let results = self.bench.measure(blocks);
        self.timed += results.iter().flatten().count();
        self.noisy += results.iter().flatten().filter(|found| found.is_noisy).count();
        results.into_iter().map(|result| result.ok().map(|found| found.cycles)).collect()
    }

    fn progress(&mut self, done: usize, total: usize) {
        self.bar.set_length(total as u64);
        self.bar.set_position(done as u64);
    }
}

/// The text of the model. `start` is the value of `-mcpu`.
pub(super) fn run(start: &str) -> Result<String> {
    let base = if start == "native" { cpu::nearest_to_native() } else { start };
    cpu::model(base, Fidelity::Hardware)?;
    let bench = cpu::bench().map_err(|cause| Error(cause.to_string()))?;
    let style = ProgressStyle::with_template(LOOK).expect("the template is valid").progress_chars("=> ");
    let mut host = Host { bench, bar: ProgressBar::new(1).with_style(style), timed: 0, noisy: 0 };
    let name = format!("{}-calibrated", cpu::native().unwrap_or("native"));
    let text = padfn_sim::calibrate(base, &name, &mut host);
    host.bar.finish_and_clear();
    let Host { timed, noisy, .. } = host;
    if noisy as f64 > TOO_NOISY * timed as f64 {
        terminal::note(format_args!(
            "warning: {noisy} of {timed} timings were noisy; calibrate again when the machine is idle"
        ));
    }
    text.map_err(|cause| Error(cause.to_string()))
}
