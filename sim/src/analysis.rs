//! One block on one model: runs the pipeline under the chosen views, and puts their reports together.

use crate::model::{MAX_FIGURE, Machine};
use crate::pipeline::ports::Ports;
use crate::pipeline::{simulate, steady_cycles};
use crate::program::Program;
use crate::view::dispatch::DispatchStats;
use crate::view::pressure::{self, PressureWatch};
use crate::view::registers::RegisterStats;
use crate::view::retire::RetireStats;
use crate::view::scheduler::SchedulerStats;
use crate::view::{self, BottleneckWatch, Page, TimelineWatch};
use crate::{
    Bottlenecks, Comparison, Error, InstructionInfo, Model, Options, Statement, Summary, Tables, Timeline, View,
};
use serde_json::{Map, Value, json};
use std::sync::Arc;

/// What was found out about a block. A view that was not asked for is `None`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Analysis {
    /// The block's instructions.
    pub instructions: Vec<InstructionInfo>,
    /// The totals. `None` only for tables.
    pub summary: Option<Summary>,
    /// For each instruction and each of [`Model::units`], the cycles for which it holds the unit in an iteration.
    pub pressure: Option<Vec<Vec<f64>>>,
    /// The first iterations.
    pub timeline: Option<Timeline>,
    /// What limits the block. On an in-order processor, it has no critical sequence.
    pub bottlenecks: Option<Bottlenecks>,
    /// For the caller to fill in. It is reported with the summary.
    pub comparison: Option<Comparison>,
    machine: Arc<Machine>,
    options: Options,
    total_pressure: Vec<f64>,
    dispatch: Option<DispatchStats>,
    scheduler: Option<SchedulerStats>,
    retire: Option<RetireStats>,
    registers: Option<RegisterStats>,
}

fn lower(model: &Model, block: &[Statement], options: &Options) -> Result<Program, Error> {
    if block.is_empty() || options.iterations == 0 {
        return Err(Error::Empty);
    }
    if options.call_latency.is_some_and(|latency| latency > MAX_FIGURE) {
        return Err(Error::Limit(format!("a call may take at most {MAX_FIGURE} cycles")));
    }
    if block.iter().any(|statement| statement.latency.is_some_and(|latency| latency > MAX_FIGURE)) {
        return Err(Error::Limit(format!("an instruction may take at most {MAX_FIGURE} cycles")));
    }
    let (machine, program) = (&model.machine, Program::new(model, block, options)?);
    let idle = Ports::new(&machine.layout, &program.demands);
    if let Some(op) = program.ops.iter().find(|op| idle.obstacles(&program.demands[op.demand]) != 0) {
        return Err(Error::Limit(format!(
            "the model asks for more units than it has, for instruction {}",
            op.instruction
        )));
    }
    Ok(program)
}

/// The cycles that an iteration of a block takes once the pipeline is full, however many iterations the options ask for.
pub fn cycles_per_iteration(model: &Model, block: &[Statement], options: &Options) -> Result<f64, Error> {
    let options = Options { iterations: Options::default().iterations, ..options.clone() };
    steady_cycles(&model.machine, &lower(model, block, &options)?, &options)
}

/// Runs a block of instructions over and over on a model. Branches are not followed.
pub fn analyse(model: &Model, block: &[Statement], options: &Options) -> Result<Analysis, Error> {
    let (machine, program) = (&model.machine, lower(model, block, options)?);
    let instructions = block.iter().zip(&program.facts);
    let instructions = instructions.map(|(statement, facts)| InstructionInfo::new(machine, statement, facts, options));
    let mut analysis = Analysis {
        instructions: instructions.collect(),
        summary: None,
        pressure: None,
        timeline: None,
        bottlenecks: None,
        comparison: None,
        machine: machine.clone(),
        options: options.clone(),
        total_pressure: Vec::new(),
        dispatch: None,
        scheduler: None,
        retire: None,
        registers: None,
    };
    if options.tables.is_some() {
        analysis.pressure = Some(pressure::spread(machine, &program));
    } else {
        analysis.simulate(machine, &program, options)?;
    }
    analysis.total_pressure = analysis.pressure.as_mut().and_then(Vec::pop).unwrap_or_default();
    Ok(analysis)
}

impl Analysis {
    fn simulate(&mut self, machine: &Machine, program: &Program, options: &Options) -> Result<(), Error> {
        let shows = |view| options.shows(view);
        let timeline = shows(View::Timeline).then(|| TimelineWatch::new(program, options)).transpose()?;
        let bottlenecks = shows(View::BottleneckAnalysis).then(|| BottleneckWatch::new(machine, program, options));
        let dispatch = shows(View::DispatchStats).then(DispatchStats::default);
        let scheduler = shows(View::SchedulerStats).then(|| SchedulerStats::new(machine));
        let retire = shows(View::RetireStats).then(RetireStats::default);
        let registers = shows(View::RegisterFileStats).then(RegisterStats::default);
        let mut pressure = shows(View::ResourcePressure).then(|| PressureWatch::new(machine, program));

        let detailed = [
            timeline.is_some(),
            bottlenecks.is_some(),
            dispatch.is_some(),
            scheduler.is_some(),
            retire.is_some(),
            registers.is_some(),
        ];
        let cycles;
        if detailed.contains(&true) {
            let mut all = (pressure, (timeline, (bottlenecks, (dispatch, (scheduler, (retire, (registers, ())))))));
            cycles = simulate(machine, program, options, &mut all)?;
            let (timeline, bottlenecks);
            (
                pressure,
                (timeline, (bottlenecks, (self.dispatch, (self.scheduler, (self.retire, (self.registers, ())))))),
            ) = all;
            self.timeline = timeline.map(TimelineWatch::finish).transpose()?;
            self.bottlenecks = bottlenecks.map(|watch| watch.finish(machine, options));
            if let Some(bottlenecks) = self.bottlenecks.as_mut().filter(|_| machine.mechanisms.splits()) {
                bottlenecks.find_limits(machine, program, options)?;
            }
        } else {
            // The pipeline is compiled anew for this list, with no trace of the other views.
            let mut usual = (pressure, ());
            cycles = simulate(machine, program, options, &mut usual)?;
            pressure = usual.0;
        }
        self.pressure = pressure.map(|watch| watch.finish(program.facts.len(), options.iterations));
        self.summary = Some(Summary::new(machine, program, options, cycles));
        Ok(())
    }

    /// The report in llvm-mca's layout.
    pub fn text(&self) -> String {
        let (machine, options, instructions) = (&*self.machine, &self.options, &self.instructions[..]);
        let mut whole = Page::default();
        let page = &mut whole;
        self.summary.iter().filter(|_| options.shows(View::Summary)).for_each(|summary| summary.print(page));
        self.comparison.iter().for_each(|comparison| _ = page.text("\n").text(&comparison.text()));
        self.bottlenecks.iter().for_each(|bottlenecks| bottlenecks.print(page, instructions));
        if options.shows(View::InstructionInfo) {
            if options.tables == Some(Tables::Full) {
                view::print_resource_groups(page, machine);
            }
            view::print_instructions(page, instructions, options);
        }
        self.dispatch.iter().for_each(|stats| stats.print(page));
        self.scheduler.iter().for_each(|stats| stats.print(page, machine));
        self.retire.iter().for_each(|stats| stats.print(page, machine.reorder_buffer));
        self.registers.iter().for_each(|stats| stats.print(page, machine));
        self.pressure.iter().for_each(|rows| pressure::print(page, machine, rows, &self.total_pressure, instructions));
        self.timeline.iter().for_each(|timeline| timeline.print(page, instructions));
        whole.0
    }

    /// One of the `CodeRegions` of llvm-mca's JSON. Like that, it has no scheduler, retire or register file statistics.
    pub fn json(&self, name: &str) -> String {
        let options = &self.options;
        let list = || self.instructions.iter().enumerate().map(|(at, info)| info.json(at)).collect::<Value>();
        let mut summary = self.summary.as_ref().filter(|_| options.shows(View::Summary)).map(Summary::json);
        self.comparison.iter().for_each(|comparison| comparison.add_to(summary.get_or_insert_default()));
        let views = [
            ("Name", Some(name.into())),
            ("Instructions", Some(self.instructions.iter().map(|info| &info.text[..]).collect())),
            ("SummaryView", summary),
            ("BottleneckAnalysis", self.bottlenecks.as_ref().map(Bottlenecks::json)),
            ("InstructionInfoView", options.shows(View::InstructionInfo).then(|| json!({"InstructionList": list()}))),
            ("DispatchStatistics", self.dispatch.as_ref().map(DispatchStats::json)),
            ("ResourcePressureView", self.pressure.as_ref().map(|rows| pressure::json(rows, &self.total_pressure))),
            ("TimelineView", self.timeline.as_ref().map(Timeline::json)),
        ];
        let region: Map<String, Value> =
            views.into_iter().filter_map(|(key, view)| Some((key.into(), view?))).collect();
        format!("{:#}", Value::Object(region))
    }
}
