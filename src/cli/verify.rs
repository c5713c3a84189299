//! `padfn verify IN OUT`.

use std::path::PathBuf;

use super::Status;
use super::threads::Threads;
use crate::error::Result;
use crate::files::streams;
use crate::library::verify::{Side, compare};
use crate::terminal;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The original file
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The rewritten file
    #[arg(value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    threads: Threads,
}

pub(super) fn run(args: &Args) -> Result<Status> {
    args.threads.start(&[&args.input])?;
    let (input, output) = (streams::open(&args.input)?, streams::open(&args.output)?);
    let differences = compare(
        Side { bytes: &input, source: args.input.as_path().into() },
        Side { bytes: &output, source: args.output.as_path().into() },
    )?;
    differences.iter().for_each(terminal::note);
    Ok(if differences.is_empty() { Status::Clean } else { Status::Findings })
}
