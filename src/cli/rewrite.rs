//! `padfn IN -o OUT` and its variants.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use clap::ArgGroup;
use clap::builder::PossibleValuesParser;
use padfn_passes::{PASS_NAMES, PassOptions, Pipeline, pass_named};
use rayon::prelude::*;

use super::Status;
use super::options::{Padding, Selection};
use super::reports::Reports;
use super::threads::Threads;
use crate::error::{Context, Error, Result};
use crate::files::{self, OutputFile};
use crate::rewrite::{self, Job, Part};
use crate::summary::{self, Summary};
use crate::terminal;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("destination").required(true))]
pub(super) struct Args {
    /// Objects, archives, programs or shared libraries
    #[arg(value_name = "IN", required = true)]
    inputs: Vec<PathBuf>,
    /// Write the one input's output to this file
    #[arg(short, long, value_name = "OUT", group = "destination")]
    output: Option<PathBuf>,
    /// Write each output to this folder, under its input's name
    #[arg(long, value_name = "DIR", group = "destination")]
    out_dir: Option<PathBuf>,
    /// Replace each input
    #[arg(long, group = "destination")]
    in_place: bool,
    /// The passes to run, in order
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "pad-short", value_parser = PossibleValuesParser::new(PASS_NAMES))]
    passes: Vec<String>,
    #[command(flatten)]
    padding: Padding,
    /// What align-functions aligns each function to: a power of two, up to 4096
    #[arg(long, value_name = "BYTES", default_value_t = PassOptions::default().align_functions.boundary, value_parser = super::options::boundary)]
    function_alignment: u32,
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
    threads: Threads,
}

impl Args {
    fn pipeline(&self) -> Result<Pipeline> {
        let mut options = PassOptions::default();
        options.pad_short = self.padding.pass();
        options.align_functions.boundary = self.function_alignment;
        let passes = self.passes.iter().filter_map(|name| pass_named(name, &options)).collect();
        Ok(Pipeline::new(passes, self.selection.filter()?))
    }

    /// The output of each input.
    fn outputs(&self) -> Result<Vec<PathBuf>> {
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
    let padding = args.padding.pass();
    let job = Job {
        pipeline: &args.pipeline()?,
        wanted: args.reports.wanted(&padding),
        drops_signature: args.drop_signature,
    };
    let outputs = args.outputs()?;
    args.reports.check(args.inputs.iter().chain(&outputs))?;
    args.threads.start(&args.inputs)?;
    let jobs = args.inputs.par_iter().zip(&outputs);
    let outcomes: Vec<_> = jobs.map(|(input, output)| rewrite_file(input, output, &job, args.strict)).collect();

    let mut status = Status::Clean;
    let (mut summaries, mut all_parts, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for (input, outcome) in args.inputs.iter().zip(outcomes) {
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
    notes.iter().for_each(terminal::note);
    if args.stats && !summaries.is_empty() {
        terminal::print(&summary::statistics(&summaries))?;
    }
    if !summaries.is_empty() {
        args.reports.write(&args.passes, all_parts, notes)?;
    }
    Ok(status)
}

fn rewrite_file(input: &Path, output: &Path, job: &Job, strict: bool) -> Result<(Summary, Vec<Part>)> {
    let file = files::read(input)?;
    let product = rewrite::file(&file.bytes, input, output, job)?;
    let summary = Summary::new(input, &product.parts);
    let is_withheld = strict && summary.is_incomplete;
    if !is_withheld && (product.pieces.is_some() || !files::is_same_file(input, output)) {
        let mut outputs = product.companions;
        let pieces = product.pieces.unwrap_or_else(|| vec![file.bytes.as_slice().into()]);
        outputs.push(OutputFile { path: output.to_owned(), pieces });
        files::write(&outputs, &file.permissions)?;
    }
    Ok((summary, product.parts))
}
