//! The flags of `padfn mca`: llvm-mca's, spelled as LLVM's tools allow, and padfn's own.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgMatches, CommandFactory, FromArgMatches, ValueEnum};
use padfn_sim::{Options, Syntax, Tables, View};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::reports::mca::binary::Selection;

const EXAMPLES: &str = "\
A flag takes one dash or two. A switch takes =false.

Examples:
  cc -O2 -S -o - dot.c | padfn mca -mcpu=skylake -timeline
  padfn mca -mcpu=znver3 libm.a --function __sin_fma --loops
  padfn mca -mcpu=haswell --hex '48 0f af c0'
  padfn mca --measure -bottleneck-analysis loop.s
  perf script > app.txt; padfn mca app --profile app.txt
  padfn mca --calibrate -o here.model
  padfn mca -mcpu=skylake --dump-model -o my.model";

const ALL_VIEWS: &str = "all-views";
const ALL_STATS: &str = "all-stats";

/// Each view, its switch, and the switches that set it along with others.
const VIEWS: [(View, &str, &[&str], &str); 11] = [
    (View::Summary, "summary-view", &[ALL_VIEWS], "Cycles, micro-ops and IPC [default: on]"),
    (View::InstructionInfo, "instruction-info", &[ALL_VIEWS], "Each instruction's figures [default: on]"),
    (View::ShowEncoding, "show-encoding", &[], "Add each instruction's bytes to its figures"),
    (View::ShowBarriers, "show-barriers", &[], "Add whether each is a memory barrier"),
    (View::ResourcePressure, "resource-pressure", &[ALL_VIEWS], "The load on each port [default: on]"),
    (View::Timeline, "timeline", &[ALL_VIEWS], "Each instruction's stages in the pipeline"),
    (View::BottleneckAnalysis, "bottleneck-analysis", &[ALL_VIEWS], "What limits the block, and its critical sequence"),
    (View::DispatchStats, "dispatch-stats", &[ALL_VIEWS, ALL_STATS], "Why dispatch stalled"),
    (View::SchedulerStats, "scheduler-stats", &[ALL_VIEWS, ALL_STATS], "How full the scheduler was"),
    (View::RetireStats, "retire-stats", &[ALL_VIEWS, ALL_STATS], "How full the reorder buffer was"),
    (
        View::RegisterFileStats,
        "register-file-stats",
        &[ALL_VIEWS, ALL_STATS],
        "Physical registers and eliminated moves",
    ),
];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum ModelKind {
    /// As near to real processors as padfn gets
    Hardware,
    /// llvm-mca 22's numbers
    Llvm,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Skip {
    None,
    /// Those that the model lacks
    LackSched,
    /// Those that the assembler refuses, and regions of machine code that cannot be decoded
    ParseFailure,
    Any,
}

#[derive(Clone, Copy, ValueEnum)]
enum TablesKind {
    #[value(aliases = ["false", "0"])]
    None,
    #[value(aliases = ["true", "1"])]
    Normal,
    /// With each instruction's form and resources
    Full,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Dialect {
    Att,
    Intel,
}

/// Simulates how a processor runs machine code, as llvm-mca does.
#[derive(clap::Parser)]
#[command(name = "padfn mca", version, no_binary_name = true, args_override_self = true, after_help = EXAMPLES)]
pub(super) struct Flags {
    /// Assembly text, or an object, archive or program [default: standard input]
    #[arg(value_name = "IN")]
    pub input: Option<PathBuf>,
    /// Write the report here [default: standard output]
    #[arg(short, value_name = "FILE", alias = "o", long)]
    pub output: Option<PathBuf>,
    /// Also write the report to this file; the extension chooses HTML, JSON or text
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// The processor, `native`, or `help` for a list
    #[arg(long, value_name = "CPU", default_value = "native")]
    pub mcpu: String,
    /// Whether to match real processors or llvm-mca
    #[arg(long, value_enum, default_value_t = ModelKind::Hardware)]
    pub model: ModelKind,
    /// Load the model from a file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["model", "mcpu"])]
    pub model_file: Option<PathBuf>,
    /// Print the model in the format of --model-file, and exit
    #[arg(long)]
    pub dump_model: bool,
    /// Also run each region on this processor, and print the cycles that it takes
    #[arg(long, conflicts_with_all = ["dump_model", "instruction_tables"])]
    pub measure: bool,
    /// Measure this processor for a few minutes, and print a model of it. -mcpu names the model to start from
    #[arg(long, conflicts_with_all = ["input", "hex", "Selection", "model", "model_file", "dump_model", "measure", "report"])]
    pub calibrate: bool,
    /// `x86-64`, or `x86` for 32-bit code
    #[arg(long, value_name = "ARCH")]
    march: Option<String>,
    /// A target triple; only its architecture is used
    #[arg(long, value_name = "TRIPLE")]
    mtriple: Option<String>,
    /// Ignored, for compatibility with llvm-mca
    #[arg(long, value_name = "FEATURES")]
    mattr: Vec<String>,
    /// The syntax at the start of the input
    #[arg(long, value_enum, value_name = "DIALECT", default_value_t = Dialect::Att)]
    pub x86_asm_syntax: Dialect,
    /// Print instructions in AT&T (0) or Intel (1) syntax [default: the input's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(0..=1))]
    output_asm_variant: Option<u8>,
    /// GNU as, llvm-mc or clang [default: the first of them on the PATH]
    #[arg(long, value_name = "PROGRAM")]
    pub assembler: Option<PathBuf>,
    /// Skip these instructions with a warning, instead of failing
    #[arg(long, value_enum, value_name = "WHICH", default_value_t = Skip::None, num_args = 0..=1, require_equals = true, default_missing_value = "any")]
    pub skip_unsupported_instructions: Skip,

    /// How many times each region runs [default: 100]
    #[arg(long, value_name = "N", help_heading = "Simulation")]
    iterations: Option<u32>,
    /// Micro-ops dispatched in a cycle [default: the model's]
    #[arg(long, value_name = "N", help_heading = "Simulation")]
    dispatch: Option<u32>,
    /// Physical registers, all files together [default: no limit]
    #[arg(long, value_name = "N", help_heading = "Simulation")]
    register_file_size: Option<u32>,
    /// Loads in flight [default: the model's]
    #[arg(long, value_name = "N", help_heading = "Simulation")]
    lqueue: Option<u32>,
    /// Stores in flight [default: the model's]
    #[arg(long, value_name = "N", help_heading = "Simulation")]
    squeue: Option<u32>,
    /// Entries of a micro-op queue that takes the place of the model's front end
    #[arg(long, value_name = "N", help_heading = "Simulation")]
    micro_op_queue_size: Option<u32>,
    /// Instructions that enter that queue in a cycle [default: no limit]
    #[arg(long, value_name = "N", help_heading = "Simulation")]
    decoder_throughput: Option<u32>,
    /// The cycles that a call takes [default: 100 under LLVM's rules]
    #[arg(long, value_name = "N", help_heading = "Simulation")]
    call_latency: Option<u32>,

    /// Print the model's figures, and simulate nothing
    #[arg(long, value_enum, value_name = "KIND", default_value_t = TablesKind::None, num_args = 0..=1, require_equals = true, default_missing_value = "normal", help_heading = "Views")]
    instruction_tables: TablesKind,
    /// The iterations that the timeline shows [default: 10]
    #[arg(long, value_name = "N", help_heading = "Views")]
    timeline_max_iterations: Option<u32>,
    /// The cycles that the timeline shows, or 0 for all
    #[arg(long, value_name = "N", default_value_t = 80, help_heading = "Views")]
    timeline_max_cycles: u32,

    #[command(flatten)]
    pub selection: Selection,
    /// Analyse these bytes, in place of IN
    #[arg(long, value_name = "BYTES", conflicts_with_all = ["input", "Selection"])]
    pub hex: Option<String>,

    #[arg(skip)]
    switches: ArgMatches,
}

fn switch(name: &'static str, help: &'static str, heading: &'static str) -> Arg {
    let bare = Arg::new(name).long(name).help(help).help_heading(heading).value_name("BOOL").hide_possible_values(true);
    bare.num_args(0..=1).require_equals(true).default_missing_value("true").value_parser(BoolishValueParser::new())
}

impl Flags {
    /// Exits on a flag that is wrong, or that asks for help.
    pub fn read(words: &[OsString]) -> Self {
        let flags_end = words.iter().position(|word| word == "--").unwrap_or(words.len());
        let spelled = words.iter().enumerate().map(|(at, word)| match word.as_encoded_bytes() {
            [b'-', b'a'..=b'z', b'a'..=b'z' | b'0'..=b'9', ..] if at < flags_end => {
                [&OsString::from("-"), word].into_iter().map(OsString::as_os_str).collect()
            }
            _ => word.clone(),
        });
        let switches = Self::with_switches().get_matches_from(spelled);
        let mut flags = Self::from_arg_matches(&switches).unwrap_or_else(|error| error.exit());
        flags.selection.skips_errors = matches!(flags.skip_unsupported_instructions, Skip::ParseFailure | Skip::Any);
        Self { switches, ..flags }
    }

    pub fn with_switches() -> clap::Command {
        Self::command().args(VIEWS.map(|(_, name, _, help)| switch(name, help, "Views"))).args([
            switch(ALL_VIEWS, "Every view, with the statistics", "Views"),
            switch(ALL_STATS, "The four views of statistics", "Views").visible_alias("verbose"),
            switch("json", "Print JSON, in llvm-mca's schema", "Views"),
            switch("print-imm-hex", "Print numbers in hexadecimal", "Views"),
            switch("noalias", "Let loads pass stores that they are not known to read [default: on]", "Simulation"),
            switch(
                "disable-cb",
                "Take fences for no barriers, and model no stack engine under LLVM's rules",
                "Simulation",
            ),
            switch("disable-im", "Ignore LLVM-MCA-LATENCY comments", "Simulation"),
            switch("skip-ahead", "Skip whole periods once the pipeline repeats itself [default: on]", "Simulation"),
        ])
    }

    /// Of several switches, the one that was given last counts.
    fn last<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Option<bool> {
        let given =
            names.into_iter().filter_map(|name| Some((self.switches.index_of(name)?, *self.switches.get_one(name)?)));
        given.max().map(|(_, value)| value)
    }

    pub fn wants_json(&self) -> bool {
        self.last(["json"]).unwrap_or(false)
    }

    pub fn takes_latencies(&self) -> bool {
        self.last(["disable-im"]) != Some(true)
    }

    pub fn options(&self, in_order: bool, input_syntax: Syntax) -> Options {
        let mut options = Options::default();
        let shown = VIEWS.iter().filter(|&&(view, name, together, _)| {
            let needs_scheduler = matches!(view, View::BottleneckAnalysis | View::RetireStats);
            let together = together.iter().copied().filter(|_| !(in_order && needs_scheduler));
            self.last(together.chain([name])).unwrap_or(options.views.contains(&view))
        });
        options.views = shown.map(|entry| entry.0).collect();
        options.iterations = self.iterations.filter(|&count| count != 0).unwrap_or(options.iterations);
        options.dispatch_width = self.dispatch.unwrap_or(0);
        options.register_file_size = self.register_file_size.unwrap_or(0);
        options.load_queue = self.lqueue.unwrap_or(0);
        options.store_queue = self.squeue.unwrap_or(0);
        options.micro_op_queue = self.micro_op_queue_size.unwrap_or(0);
        options.decoder_throughput = self.decoder_throughput.unwrap_or(0);
        options.call_latency = self.call_latency;
        options.no_alias = self.last(["noalias"]).unwrap_or(true);
        options.custom_behaviour = self.last(["disable-cb"]) != Some(true);
        options.skip_ahead = self.last(["skip-ahead"]).unwrap_or(true);
        options.hex = self.last(["print-imm-hex"]).unwrap_or(false);
        options.timeline_iterations =
            self.timeline_max_iterations.filter(|&count| count != 0).unwrap_or(options.timeline_iterations);
        options.timeline_cycles = self.timeline_max_cycles;
        options.syntax =
            self.output_asm_variant.map_or(input_syntax, |variant| [Syntax::Att, Syntax::Intel][usize::from(variant)]);
        options.tables = match self.instruction_tables {
            TablesKind::None => None,
            TablesKind::Normal => Some(Tables::Normal),
            TablesKind::Full => Some(Tables::Full),
        };
        options
    }

    /// The triple's architecture, as `-march` has changed it, and the rest of the triple.
    fn triple(&self) -> (&str, &str) {
        let triple = self.mtriple.as_deref().unwrap_or("x86_64-pc-linux-gnu");
        let (architecture, rest) = triple.split_at(triple.find('-').unwrap_or(triple.len()));
        match self.march.as_deref() {
            Some("x86-64") => ("x86_64", rest),
            Some("x86") => ("i386", rest),
            other => (other.unwrap_or(architecture), rest),
        }
    }

    pub fn bitness(&self) -> Result<u32> {
        match self.triple() {
            ("x86_64" | "x86_64h" | "amd64", _) => Ok(64),
            ("i386" | "i486" | "i586" | "i686", rest) => Ok(if rest.ends_with("code16") { 16 } else { 32 }),
            (other, _) => Err(Error(format!("padfn simulates x86-64 and x86, not `{other}`"))),
        }
    }

    /// The flags that llvm-mca repeats in its JSON.
    pub fn parameters(&self, cpu: &str, in_order: bool) -> Value {
        let (architecture, rest) = self.triple();
        let mut parameters = json!({"-mcpu": cpu, "-march": architecture, "-mtriple": format!("{architecture}{rest}")});
        let sizes = [
            ("-dispatch", self.dispatch),
            ("-register-file-size", self.register_file_size),
            ("-lqueue", self.lqueue),
            ("-squeue", self.squeue),
            ("-micro-op-queue-size", self.micro_op_queue_size),
            ("-decoder-throughput", self.decoder_throughput),
        ];
        let given = sizes.into_iter().filter_map(|(flag, size)| Some((flag, json!(size.filter(|&size| size != 0)?))));
        let aliasing = (self.last(["noalias"]) == Some(false)).then_some(("-noalias", json!(false)));
        given.chain(aliasing).filter(|_| !in_order).for_each(|(flag, value)| parameters[flag] = value);
        parameters
    }
}
