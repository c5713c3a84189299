//! The command line.

mod audit;
mod cfg;
mod counters;
mod mca;
mod opt_report;
mod options;
mod reports;
mod rewrite;
mod threads;
mod verify;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  padfn in.o -o out.o                Pad an object
  padfn libfoo.a --in-place --stats  Pad a library, and say what changed
  padfn verify in.o out.o            Check that out.o is in.o, padded
  padfn audit build/                 List the short returns in a folder

Exit status: 0 done or clean, 1 findings, 2 error.";

/// Rewrites x86 machine code. By default, pads functions that return too early for Intel Atom.
#[derive(Parser)]
#[command(name = "padfn", version, after_help = EXAMPLES, arg_required_else_help = true)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    rewrite: rewrite::Args,
}

#[derive(Subcommand)]
enum Command {
    /// List the returns that come too early, and exit 1 if there are any
    Audit(audit::Args),
    /// Count instructions by kind, for each function and in total
    Counters(counters::Args),
    /// Show a function's control-flow graph, with latencies and short paths
    Cfg(cfg::Args),
    /// Print source files annotated with optimisation remarks
    OptReport(opt_report::Args),
    /// Check that a file is another one, padded: the same code, references and metadata
    Verify(verify::Args),
    /// Simulate how a processor runs machine code, as llvm-mca does
    #[command(disable_help_flag = true)]
    Mca(mca::Args),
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

/// Runs padfn with the arguments of this process.
pub fn main() -> ExitCode {
    let is_opt_report = std::env::args_os().nth(1).is_some_and(|word| word == "opt-report");
    let cli = Cli::parse_from(
        std::env::args_os().map(|word| if is_opt_report { opt_report::with_two_dashes(word) } else { word }),
    );
    let outcome = match &cli.command {
        None => rewrite::run(&cli.rewrite),
        Some(Command::Audit(args)) => audit::run(args),
        Some(Command::Counters(args)) => counters::run(args),
        Some(Command::Cfg(args)) => cfg::run(args),
        Some(Command::OptReport(args)) => opt_report::run(args),
        Some(Command::Verify(args)) => verify::run(args),
        Some(Command::Mca(args)) => mca::run(args),
    };
    let status = outcome.unwrap_or_else(|error| {
        terminal::note(error);
        Status::Error
    });
    ExitCode::from(status as u8)
}
