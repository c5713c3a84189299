//! What to simulate, and what to record of it.

use crate::model::Machine;

/// An assembly dialect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    /// `addl $1, %eax`
    #[default]
    Att,
    /// `add eax, 1`
    Intel,
}

/// Reports from the model's figures alone, in place of a simulation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tables {
    /// Each instruction's figures, and its pressure if spread evenly.
    Normal,
    /// The same, with each instruction's form and resources.
    Full,
}

/// A part of the report. Each has the name of llvm-mca's flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs)]
pub enum View {
    Summary,
    BottleneckAnalysis,
    InstructionInfo,
    ShowEncoding,
    ShowBarriers,
    DispatchStats,
    SchedulerStats,
    RetireStats,
    RegisterFileStats,
    ResourcePressure,
    Timeline,
}

/// The settings of one analysis. A size of zero leaves the choice to the model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How many times the block runs.
    pub iterations: u32,
    /// Micro-ops dispatched in a cycle.
    pub dispatch_width: u32,
    /// Physical registers, all files together.
    pub register_file_size: u32,
    /// Loads in flight.
    pub load_queue: u32,
    /// Stores in flight.
    pub store_queue: u32,
    /// A load need not wait for every earlier store.
    pub no_alias: bool,
    /// Entries of a micro-op queue that takes the place of the model's front end.
    pub micro_op_queue: u32,
    /// Instructions that enter that queue in a cycle.
    pub decoder_throughput: u32,
    /// The cycles that a call takes, if not the model's.
    pub call_latency: Option<u32>,
    /// Fences are barriers, and under LLVM's rules `push` and `pop` do not wait for each other. `-disable-cb` turns it off.
    pub custom_behaviour: bool,
    /// Skip whole periods once the pipeline repeats itself. No result depends on it.
    pub skip_ahead: bool,
    /// Print tables, and simulate nothing.
    pub tables: Option<Tables>,
    /// What to report.
    pub views: Vec<View>,
    /// The iterations that the timeline shows.
    pub timeline_iterations: u32,
    /// The cycles that the timeline shows. Zero for all.
    pub timeline_cycles: u32,
    /// How instructions are spelled.
    pub syntax: Syntax,
    /// Spell numbers in hexadecimal.
    pub hex: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            iterations: 100,
            dispatch_width: 0,
            register_file_size: 0,
            load_queue: 0,
            store_queue: 0,
            no_alias: true,
            micro_op_queue: 0,
            decoder_throughput: 0,
            call_latency: None,
            custom_behaviour: true,
            skip_ahead: true,
            tables: None,
            views: vec![View::Summary, View::InstructionInfo, View::ResourcePressure],
            timeline_iterations: 10,
            timeline_cycles: 80,
            syntax: Syntax::Att,
            hex: false,
        }
    }
}

impl Options {
    pub(crate) fn width(&self, machine: &Machine) -> u32 {
        if self.dispatch_width == 0 { machine.dispatch_width } else { self.dispatch_width }
    }

    pub(crate) fn shows(&self, view: View) -> bool {
        self.views.contains(&view)
    }
}
