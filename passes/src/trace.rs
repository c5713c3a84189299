//! What the manager notes for the author of a pass: functions as a pass leaves them, and the time that each pass takes.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use padfn_binfmt::{Function, Inst};

use crate::pass::Pass;

/// A function as a pass left it, before layout.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Printout {
    /// The function's name.
    pub function: String,
    /// The pass's name.
    pub pass: &'static str,
    /// For each instruction, its address in the input, or `+` if a pass added it, and its text.
    pub lines: Vec<String>,
}

/// What is asked for.
#[derive(Default)]
pub(crate) struct Settings {
    pub print_after: Vec<String>,
    pub is_timed: bool,
}

/// The notes on one object, which all threads add to.
pub(crate) struct Trace<'t> {
    settings: &'t Settings,
    /// By the function's position and the stage.
    printouts: Mutex<Vec<((usize, usize), Printout)>>,
    /// By stage, or empty.
    nanoseconds: Vec<AtomicU64>,
}

impl<'t> Trace<'t> {
    pub fn new(settings: &'t Settings, stages: usize) -> Self {
        let nanoseconds = (0..stages).filter(|_| settings.is_timed).map(|_| AtomicU64::new(0)).collect();
        Self { settings, printouts: Mutex::default(), nanoseconds }
    }

    pub fn start(&self) -> Option<Instant> {
        self.settings.is_timed.then(Instant::now)
    }

    /// Notes that a pass, begun at `start`, is done with the function at `index`.
    pub fn end(&self, start: Option<Instant>, stage: usize, pass: &dyn Pass, index: usize, function: &Function) {
        if let Some(start) = start {
            self.nanoseconds[stage].fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        }
        if self.settings.print_after.iter().any(|name| name == pass.name()) {
            let original = function.unedited();
            let line = |inst: &Inst| match original.instruction(inst.id()) {
                Some(_) => format!("{:>8x}  {}", function.address(inst.id()), function.text(inst)),
                None => format!("{:>8}  {}", '+', function.text(inst)),
            };
            let lines = function.own_instructions().iter().map(line).collect();
            let printout = Printout { function: function.name().into_owned(), pass: pass.name(), lines };
            self.printouts.lock().expect("no thread panics while it holds the lock").push(((index, stage), printout));
        }
    }

    pub fn finish(self, names: impl Iterator<Item = &'static str>) -> (Vec<Printout>, Vec<(&'static str, Duration)>) {
        let mut printouts = self.printouts.into_inner().expect("no thread panics while it holds the lock");
        printouts.sort_by_key(|&(order, _)| order);
        let times = self.nanoseconds.into_iter().map(|time| Duration::from_nanos(time.into_inner()));
        let times = names.zip(times).collect();
        (printouts.into_iter().map(|(_, printout)| printout).collect(), times)
    }
}
