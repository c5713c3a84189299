//! The command line.

mod mca;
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

/// Runs padfn with the arguments of this process.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match &cli.command {
        None => rewrite::run(&cli.rewrite),
        Some(Command::Verify(args)) => verify::run(args),
        Some(Command::Mca(args)) => mca::run(args),
    };
    let status = outcome.unwrap_or_else(|error| {
        terminal::note(error);
        Status::Error
    });
    ExitCode::from(status as u8)
}
