//! The command line.

mod audit;
mod cc;
mod cfg;
pub(crate) mod compiler;
mod counters;
mod examples;
mod instrument;
mod manual;
mod mca;
mod memory;
mod opt_report;
mod optimize;
mod options;
mod original_address;
mod reports;
pub(crate) mod response;
mod rewrite;
mod summary;
mod targets;
mod threads;
mod tracing;
mod training;
mod verify;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

pub use memory::Allocator;

use crate::cli::response::Quoting;
use crate::error::Result;
use crate::reports::catalogue;
use crate::terminal;

/// Rewrites x86 machine code. By default, pads functions that return too early for Intel Atom.
#[derive(Parser)]
#[command(name = "padfn", version, after_help = examples::MAIN, arg_required_else_help = true)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    rewrite: rewrite::Args,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Make a program or a shared library faster, by a training run or a profile
    #[command(after_help = examples::OPTIMIZE)]
    Optimize(optimize::Args),
    /// Make a program or a shared library count what it runs, for optimize
    #[command(after_help = examples::INSTRUMENT)]
    Instrument(instrument::Args),
    /// List the returns that come too early, or what other passes would change, and exit 1 if there are any
    #[command(after_help = examples::AUDIT)]
    Audit(audit::Args),
    /// Count instructions by kind, for each function and in total
    #[command(after_help = examples::COUNTERS)]
    Counters(counters::Args),
    /// Show a function's control-flow graph, with latencies and short paths
    #[command(after_help = examples::CFG)]
    Cfg(cfg::Args),
    /// Print source files annotated with optimisation remarks
    #[command(after_help = examples::OPT_REPORT)]
    OptReport(opt_report::Args),
    /// Check that a rewritten file differs from its original only by padding
    #[command(after_help = examples::VERIFY)]
    Verify(verify::Args),
    /// Turn addresses in moved code into those of the original file
    #[command(after_help = examples::ORIGINAL_ADDRESS)]
    OriginalAddress(original_address::Args),
    /// Simulate how a processor runs machine code, as llvm-mca does
    #[command(disable_help_flag = true)]
    Mca(mca::Args),
    /// Run a compiler, and rewrite its output
    #[command(after_help = examples::CC)]
    Cc(cc::Args),
    /// List the passes and their options
    #[command(after_help = examples::PASSES)]
    Passes,
    /// Print a shell completion script
    #[command(after_help = examples::COMPLETIONS)]
    Completions(manual::Completions),
    /// Print the man page
    #[command(after_help = examples::MAN)]
    Man(manual::Man),
}

/// How a command ended. The worst of several counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Clean,
    Findings,
    Error,
}

impl Status {
    fn of(has_errors: bool, has_findings: bool) -> Self {
        match (has_errors, has_findings) {
            (true, _) => Self::Error,
            (false, true) => Self::Findings,
            (false, false) => Self::Clean,
        }
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

/// Runs padfn with the arguments of this process.
pub fn main() -> ExitCode {
    let outcome = arguments().and_then(|words| run(&Cli::parse_from(words)));
    memory::prepare_for_exit();
    outcome.unwrap_or_else(|error| {
        terminal::note(error);
        Status::Error.into()
    })
}

/// Runs one of many commands in this process, for the targets in `fuzz/`.
#[cfg(fuzzing)]
pub fn run_in_process<'w>(words: impl Iterator<Item = &'w str>) -> ExitCode {
    run(&Cli::parse_from(["padfn"].into_iter().chain(words))).unwrap_or(Status::Error.into())
}

fn arguments() -> Result<Vec<OsString>> {
    let words: Vec<_> = std::env::args_os().collect();
    // A compiler reads its own response files.
    if words.get(1).is_some_and(|word| word == "cc") {
        return Ok(words);
    }
    let takes_list = |flag: &OsString| flag == "--only" || flag == "--skip";
    let opens = |before: Option<&OsString>, path: &Path| path.exists() && before.is_some_and(|word| !takes_list(word));
    // So may a training command.
    let is_training = words.get(1).is_some_and(|word| word == "optimize");
    let (own, command) =
        words.split_at(words.iter().position(|word| is_training && word == "--").unwrap_or(words.len()));
    let words = [&Quoting::HOST.expand(own, opens)?, command].concat();
    let is_opt_report = words.get(1).is_some_and(|word| word == "opt-report");
    Ok(if is_opt_report { words.into_iter().map(opt_report::with_two_dashes).collect() } else { words })
}

fn run(cli: &Cli) -> Result<ExitCode> {
    let status = match &cli.command {
        None => rewrite::run(&cli.rewrite),
        Some(Command::Optimize(args)) => optimize::run(args),
        Some(Command::Instrument(args)) => instrument::run(args),
        Some(Command::Audit(args)) => audit::run(args),
        Some(Command::Counters(args)) => counters::run(args),
        Some(Command::Cfg(args)) => cfg::run(args),
        Some(Command::OptReport(args)) => opt_report::run(args),
        Some(Command::OriginalAddress(args)) => original_address::run(args),
        Some(Command::Verify(args)) => verify::run(args),
        Some(Command::Mca(args)) => mca::run(args),
        Some(Command::Cc(args)) => {
            memory::prepare_for_children();
            return cc::run(args);
        }
        Some(Command::Passes) => terminal::print(&catalogue::list(&Cli::command())).map(|()| Status::Clean),
        Some(Command::Completions(args)) => manual::completions(args, whole_command()),
        Some(Command::Man(args)) => manual::man(args, whole_command()),
    };
    status.map(ExitCode::from)
}

/// The command line with the flags of `mca`, which are parsed apart.
fn whole_command() -> clap::Command {
    Cli::command().mut_subcommand("mca", |_| mca::command().name("mca").bin_name("padfn mca"))
}
