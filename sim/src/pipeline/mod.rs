//! The cycle-level simulator.

mod decode;
mod front;
mod in_order;
mod memory;
pub(crate) mod observer;
mod out_of_order;
pub(crate) mod ports;
mod rename;
mod repetition;
pub(crate) mod window;

use crate::model::{Access, Machine};
use crate::program::{Op, Program};
use crate::{Error, Options, View};
use front::FrontEnd;
use memory::LoadStoreUnit;
use observer::Observer;
use ports::Ports;
use rename::Renamer;
use repetition::Search;
use window::{Slot, Window};

/// The most operations that are simulated one by one. That takes minutes.
const MAX_STEPS: u64 = 1 << 30;
/// A longer run has to repeat itself within this many operations and this many iterations more.
const SEARCH_STEPS: u64 = 1 << 22;
const SEARCH_ITERATIONS: u64 = 256;

/// The hardware that both kinds of core have.
struct Units<'a> {
    machine: &'a Machine,
    window: Window<'a>,
    renamer: Renamer<'a>,
    memory: LoadStoreUnit,
    ports: Ports<'a>,
}

trait Core<'a> {
    /// Runs cycle `now`. The program ends before the operation with sequence number `end`.
    fn cycle(&mut self, end: u64, now: u64, observer: &mut impl Observer);
    fn units(&self) -> &Units<'a>;
    /// The first operation that no stage has taken yet.
    fn fetched(&self) -> u64;
    /// Appends the core's own state, relative to `now`.
    fn describe(&self, now: u64, state: &mut Vec<u64>);
}

impl<'a> Units<'a> {
    fn start_cycle(&mut self, now: u64) {
        self.renamer.start_cycle();
        self.ports.release(now);
    }

    fn enter(&mut self, now: u64, observer: &mut impl Observer) -> u64 {
        let op = self.window.next_op();
        let sequence = self.window.enter(now);
        self.renamer.rename(&mut self.window, op, now, observer);
        self.memory.enter(&mut self.window, op, now, observer);
        sequence
    }

    fn issue(&mut self, sequence: u64, now: u64, observer: &mut impl Observer, woken: impl FnMut(u64, &Slot)) {
        let op = self.window.op(sequence);
        if self.window.slot(sequence).eliminated {
            self.ports.bookings.clear();
        } else {
            self.ports.book(&self.window.program.demands[op.demand], now);
        }
        self.window.issue(sequence, now, observer, woken);
        observer.issued(sequence, op, self.window.slot(sequence), &self.ports.bookings);
    }

    fn oldest(&self) -> Option<&Slot> {
        (self.window.head < self.window.tail).then(|| self.window.slot(self.window.head))
    }

    fn retire(&mut self, now: u64, observer: &mut impl Observer) -> &'a Op {
        let sequence = self.window.head;
        let (op, slot) = (self.window.op(sequence), self.window.slot(sequence));
        if !slot.eliminated {
            self.renamer.retire(op);
        }
        self.memory.retire(op);
        observer.retired(sequence, op, slot, now);
        self.window.head += 1;
        op
    }
}

/// Runs the program `options.iterations` times over, and returns the cycles that this takes.
pub(crate) fn simulate(
    machine: &Machine,
    program: &Program,
    options: &Options,
    observer: &mut impl Observer,
) -> Result<u64, Error> {
    let queue = |chosen: u32, access| if chosen == 0 { machine.queue_for(access) } else { chosen };
    let (loads, stores) = (queue(options.load_queue, Access::Loads), queue(options.store_queue, Access::Stores));
    let units = Units {
        machine,
        // The window grows as it fills. A source that is needed early looks back at retired operations too.
        window: Window::new(program, if program.hindsight == 0 { 32 } else { machine.reorder_buffer as usize + 128 }),
        renamer: Renamer::new(machine, program.families, options.register_file_size),
        memory: LoadStoreUnit::new(loads, stores, !options.no_alias),
        ports: Ports::new(&machine.layout, &program.demands),
    };
    let length = program.ops.len() as u64;
    let end = length * u64::from(options.iterations);
    let skips = options.skip_ahead && !options.shows(View::BottleneckAnalysis);
    let horizon = match end {
        ..=MAX_STEPS => end,
        _ if skips => (SEARCH_STEPS + SEARCH_ITERATIONS * length).min(MAX_STEPS).next_multiple_of(length),
        _ => 0,
    };
    let cycles = if machine.is_in_order() {
        run(in_order::InOrder::new(units), end, horizon, skips, observer)
    } else {
        let front = FrontEnd::new(machine, program, options);
        run(out_of_order::OutOfOrder::new(units, front, options.width(machine)), end, horizon, skips, observer)
    };
    cycles.ok_or_else(|| {
        let cause = if skips {
            "the pipeline does not settle into a period that can be skipped"
        } else {
            "with the bottleneck analysis, or with no skipping ahead, every cycle is simulated"
        };
        Error::Limit(format!("{cause}, so this block may run at most {} iterations", MAX_STEPS / length))
    })
}

/// Iterations that fill the reorder buffer a few times over. For a short block, most periods divide their number.
fn settling_iterations(machine: &Machine, program: &Program) -> u32 {
    match (4 * machine.reorder_buffer.max(100) / program.ops.len() as u32).max(4) {
        few @ ..12 => few,
        some @ ..60 => some.next_multiple_of(12),
        many => many.next_multiple_of(120),
    }
}

/// The cycles of an iteration once the pipeline is full. The difference of two runs leaves out its filling and draining.
pub(crate) fn steady_cycles(machine: &Machine, program: &Program, options: &Options) -> Result<f64, Error> {
    let iterations = settling_iterations(machine, program);
    let run =
        |iterations| simulate(machine, program, &Options { iterations, views: Vec::new(), ..options.clone() }, &mut ());
    Ok(run(2 * iterations)?.saturating_sub(run(iterations)?) as f64 / f64::from(iterations))
}

/// The cycles in which the front end delivers an iteration, if dispatch takes all that it gets.
pub(crate) fn front_end_cycles(machine: &Machine, program: &Program, options: &Options) -> f64 {
    let iterations = settling_iterations(machine, program);
    let run = |iterations: u32| {
        let (mut front, mut ops) = (FrontEnd::new(machine, program, options), program.ops.iter().cycle());
        let (end, mut taken, mut cycles) = (program.ops.len() as u64 * u64::from(iterations), 0, 0u64);
        while taken < end {
            let delivered = front.deliver(end);
            ops.by_ref().take((delivered - taken) as usize).for_each(|op| front.consume(op));
            (taken, cycles) = (delivered, cycles + 1);
        }
        cycles
    };
    (run(2 * iterations) - run(iterations)) as f64 / f64::from(iterations)
}

/// `None` if the run gets to operation `horizon`, short of its end, with no period found.
fn run<'a>(
    mut core: impl Core<'a>,
    mut end: u64,
    mut horizon: u64,
    skips: bool,
    observer: &mut impl Observer,
) -> Option<u64> {
    let mut search = skips.then(Search::default);
    let (mut now, mut skipped) = (0, 0);
    while core.units().window.head < end {
        // One cycle can take in any number of operations, so the stages themselves stop at the horizon.
        core.cycle(horizon, now, observer);
        if horizon < end && core.fetched() >= horizon {
            return None;
        }
        if let Some(period) = search.as_mut().and_then(|search| search.step(&core, now, observer)) {
            // The run is shortened by whole periods. No stage may have seen the new end coming.
            let times = (end - core.fetched()).saturating_sub(1) / period.ops;
            observer.repeat(&period.start, times);
            end -= times * period.ops;
            (horizon, skipped, search) = (end, times * period.cycles, None);
        }
        now += 1;
    }
    Some(now + skipped)
}
