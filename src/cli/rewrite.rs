//! `padfn IN -o OUT` and its variants.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use clap::ArgGroup;
use rayon::prelude::*;

use super::Status;
use super::options::{Passes, Selection};
use super::reports::Reports;
use super::threads::Threads;
use super::tracing::Tracing;
use crate::error::{Context, Error, Result};
use crate::rewrite::{self, Job, Part};
use crate::summary::{self, Summary};
use crate::{output, progress, streams, terminal};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("destination").required(true))]
pub(super) struct Args {
    /// Objects, archives, programs or shared libraries; - is standard input
    #[arg(value_name = "IN", required = true)]
    inputs: Vec<PathBuf>,
    /// Write the one input's output to this file; - is standard output
    #[arg(short, long, value_name = "OUT", group = "destination")]
    output: Option<PathBuf>,
    /// Write each output to this folder, under its input's name
    #[arg(long, value_name = "DIR", group = "destination")]
    out_dir: Option<PathBuf>,
    /// Replace each input
    #[arg(long, group = "destination")]
    in_place: bool,
    #[command(flatten)]
    passes: Passes,
    #[command(flatten)]
    selection: Selection,
    /// Print what changed, and which functions were left alone and why
    #[arg(long)]
    stats: bool,
    /// Exit 1 and write nothing for an input in which a function that needs an edit is left alone
    #[arg(long)]
    strict: bool,
    /// Rewrite a signed PE image, and leave its signature out
    #[arg(long)]
    drop_signature: bool,
    #[command(flatten)]
    reports: Reports,
    #[command(flatten)]
    tracing: Tracing,
    #[command(flatten)]
    threads: Threads,
}

impl Args {
    /// The output of each input.
    fn outputs(&self) -> Result<Vec<PathBuf>> {
        if self.output.is_none() && self.inputs.iter().any(streams::is_standard) {
            return Err(Error("standard input has no name for an output to take: use -o".into()));
        }
        let Some(folder) = &self.out_dir else {
            return match (&self.output, self.inputs.len()) {
                (None, _) => Ok(self.inputs.clone()),
                (Some(output), 1) => Ok(vec![output.clone()]),
                (Some(_), _) => Err(Error("-o takes one input; for several, use --out-dir or --in-place".into())),
            };
        };
        let mut taken = HashMap::new();
        let mut outputs = Vec::new();
        for input in &self.inputs {
            let output = folder.join(input.file_name().ok_or("the path names no file").about(&**input)?);
            if let Some(other) = taken.insert(output.clone(), input).filter(|&other| other != input) {
                return Err(format!("both {} and {} would be written here", other.display(), input.display()))
                    .about(&*output);
            }
            outputs.push(output);
        }
        std::fs::create_dir_all(folder).about(&**folder)?;
        Ok(outputs)
    }
}

pub(super) fn run(args: &Args) -> Result<Status> {
    let padding = args.passes.padding.pass();
    let job = Job {
        pipeline: &args.tracing.attach(args.passes.pipeline(args.selection.filter()?), &args.passes.names)?,
        wanted: args.reports.wanted(&padding),
        drops_signature: args.drop_signature,
    };
    let outputs = args.outputs()?;
    let is_piped = outputs.iter().any(streams::is_standard);
    if is_piped {
        streams::check_binary_output()?;
    }
    let read = args.inputs.iter().map(PathBuf::as_path).chain(args.selection.files());
    args.reports.check(read.filter(|path| !streams::is_standard(path)).chain(outputs.iter().map(PathBuf::as_path)))?;
    // Two rewrites of one file would race.
    let mut seen = HashSet::new();
    let is_first = |(_, output): &(_, &PathBuf)| output::destination(output).map_or(true, |real| seen.insert(real));
    let jobs: Vec<_> = args.inputs.iter().zip(&outputs).filter(is_first).collect();
    args.threads.start(&args.inputs)?;
    let rewrite_all =
        || jobs.par_iter().map(|(input, output)| rewrite_file(input, output, &job, args.strict)).collect();
    let outcomes: Vec<_> = progress::during(&args.inputs, rewrite_all);

    let mut status = Status::Clean;
    let (mut summaries, mut all_parts, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for (&(input, _), outcome) in jobs.iter().zip(outcomes) {
        match outcome {
            Ok((summary, parts)) => {
                let fails = args.strict && summary.is_incomplete;
                let ending = if fails { "; nothing written (--strict)" } else { "" };
                notes.extend(summary.notes.iter().map(|note| format!("{note}{ending}")));
                status = status.max(if fails { Status::Findings } else { Status::Clean });
                summaries.push(summary);
                all_parts.extend(parts.into_iter().map(|part| (input.as_path(), part)));
            }
            Err(error) => {
                notes.push(error.to_string());
                status = Status::Error;
            }
        }
    }
    args.tracing.print(&all_parts);
    notes.iter().for_each(terminal::note);
    if !summaries.is_empty() {
        let statistics = if args.stats { summary::statistics(&summaries) } else { String::new() };
        let totals = statistics + &super::reports::counters(&args.passes.names, &all_parts);
        if is_piped || args.reports.is_piped() {
            terminal::print_aside(&totals)
        } else {
            terminal::print(&totals)?
        }
        args.reports.write(all_parts, notes)?;
    }
    Ok(status)
}

pub(super) fn rewrite_file(input: &Path, output: &Path, job: &Job, strict: bool) -> Result<(Summary, Vec<Part>)> {
    let (original, is_piped) = (streams::open(input)?, streams::is_standard(output));
    let mut product = rewrite::file(&original, input, if is_piped { Path::new("/dev/stdout") } else { output }, job)?;
    let summary = Summary::new(input, &product.parts);
    match is_piped {
        _ if strict && summary.is_incomplete => {}
        true => product.take_pieces(&original).iter().try_for_each(terminal::print)?,
        false => product.store(&original, input, output)?,
    }
    Ok((summary, product.parts))
}
