//! Makes a model of a processor from timings alone.
//!
//! It starts from a built-in model, and changes whatever the timings contradict: first the widths and the mechanisms
//! (`mechanisms`), then which ports there are (`ports`), then the figures of each form (`forms`). Every block that is
//! timed is made here, from one form or for one mechanism (`samples`).

mod forms;
mod mechanisms;
mod ports;
mod samples;

use crate::program::Program;
use crate::view::tightest_limit;
use crate::{Error, Fidelity, Model, Options, Statement, cycles_per_iteration};

/// What [`calibrate`] times its blocks with.
pub trait Stopwatch {
    /// The cycles of an iteration of each block, or `None` where it cannot be run.
    fn time(&mut self, blocks: &[&[Statement]]) -> Vec<Option<f64>>;

    /// `done` of `total` steps are behind.
    fn progress(&mut self, _done: usize, _total: usize) {}

    /// Whether to calibrate the forms of this name, such as `Add_rm32_r32`.
    fn wants(&self, _form: &str) -> bool {
        true
    }
}

type Block = Vec<Statement>;

/// A block, and the cycles that it took.
#[derive(Clone)]
struct Timed {
    block: Block,
    cycles: f64,
}

fn time_all(stopwatch: &mut dyn Stopwatch, blocks: Vec<Block>) -> Vec<Option<Timed>> {
    let times = stopwatch.time(&blocks.iter().map(Vec::as_slice).collect::<Vec<_>>());
    let timed =
        |(block, cycles): (Block, Option<f64>)| Some(Timed { block, cycles: cycles.filter(|&cycles| cycles > 0.0)? });
    blocks.into_iter().zip(times).map(timed).collect()
}

type Predictor = fn(&Model, &[Statement]) -> Option<f64>;

fn simulated(model: &Model, block: &[Statement]) -> Option<f64> {
    cycles_per_iteration(model, block, &Options::default()).ok()
}

/// Far quicker, and as good for the blocks of one form.
fn bounded(model: &Model, block: &[Statement]) -> Option<f64> {
    Some(tightest_limit(&model.machine, &Program::new(model, block, &Options::default()).ok()?))
}

/// How far two times are apart, about as a share of either.
fn distance(a: f64, b: f64) -> f64 {
    (a / b).ln().abs()
}

/// The sum of the model's errors on some blocks.
fn misfit<'a>(predict: Predictor, model: &Model, blocks: impl IntoIterator<Item = &'a Timed>) -> f64 {
    blocks
        .into_iter()
        .map(|timed| predict(model, &timed.block).map_or(1.0, |cycles| distance(cycles, timed.cycles)))
        .sum()
}

/// The text of a model file for the processor that `stopwatch` times. `base` names the built-in hardware model to start
/// from, which must split instructions into micro-ops. It need not be of that processor.
pub fn calibrate(base: &str, name: &str, stopwatch: &mut dyn Stopwatch) -> Result<String, Error> {
    let base = Model::built_in(base, Fidelity::Hardware)?;
    if !base.splits() {
        return Err(Error::Calibration(format!("the model of {} has no mechanisms to calibrate", base.name)));
    }
    let mut model = base.clone();
    mechanisms::fit_widths(&mut model, stopwatch)?;
    let classes = ports::fit(&mut model, stopwatch);
    // The blocks that show a mechanism are made of plain forms, and those that time a form go through the mechanisms.
    let probes = mechanisms::Probes::time(stopwatch);
    probes.fit(&mut model);
    let measured = forms::fit(&mut model, &classes, stopwatch);
    probes.fit(&mut model);
    let note =
        format!("Calibrated on the processor itself: its mechanisms and {measured} forms. Not checked on real code.");
    Ok(model.changes(&base, name, &note))
}
