//! The command line.

use clap::Parser;
use std::process::ExitCode;

#[derive(Parser)]
#[command(name = "padfn", version)]
struct Cli {}

pub fn main() -> ExitCode {
    Cli::parse();
    ExitCode::SUCCESS
}
