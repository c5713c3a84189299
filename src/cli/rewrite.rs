//! `padfn IN -o OUT` and its variants.

use std::path::{Path, PathBuf};

use clap::ArgGroup;
use rayon::prelude::*;

use super::Status;
use super::options::{Passes, Selection, Shortfall};
use super::reports::Reports;
use super::threads::Threads;
use super::tracing::Tracing;
use crate::cli::summary::{self, Summary};
use crate::error::{Context, Error, Result};
use crate::files::store::Store;
use crate::files::streams;
use crate::library::rewrite::{self, Job, ObjectResult};
use crate::terminal;
use crate::terminal::progress;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("destination").required(true))]
pub(super) struct Args {
    /// Objects, archives, programs or shared libraries; - is standard input
    #[arg(value_name = "IN", required = true)]
    inputs: Vec<PathBuf>,
    /// Write the output to this file (one input only); - is standard output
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
    /// If a function needs an edit and is left alone, write nothing for that input and exit 1
    #[arg(long)]
    strict: bool,
    /// Rewrite a signed PE image, and remove its signature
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
        let output =
            |input: &PathBuf| Ok(folder.join(input.file_name().ok_or("the path names no file").about(&**input)?));
        let outputs = self.inputs.iter().map(output).collect::<Result<_>>()?;
        std::fs::create_dir_all(folder).about(&**folder)?;
        Ok(outputs)
    }
}

pub(super) fn run(args: &Args) -> Result<Status> {
    let mut job = Job {
        pipeline: &args.tracing.attach(args.passes.pipeline(args.selection.filter()?)?, &args.passes.names)?,
        wanted: args.reports.wanted(&args.passes.names),
        drops_signature: args.drop_signature,
        external_uses: Default::default(),
        store: Store::default(),
    };
    let outputs = args.outputs()?;
    let is_piped = outputs.iter().any(streams::is_standard);
    if is_piped {
        streams::check_binary_output()?;
    }
    let read = args.inputs.iter().map(PathBuf::as_path).chain(args.selection.files());
    args.reports.check(read.filter(|path| !streams::is_standard(path)).chain(outputs.iter().map(PathBuf::as_path)))?;
    args.threads.start(&args.inputs)?;
    if args.inputs.len() > 1 {
        job.external_uses = crate::files::external::among_files(&args.inputs);
    }
    let jobs = job.store.plan(&args.inputs, &outputs)?;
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
                all_parts.extend(parts.into_iter().map(|part| (input, part)));
            }
            Err(error) => {
                notes.push(error.to_string());
                status = Status::Error;
            }
        }
    }
    if let Some(Shortfall::Empty(message) | Shortfall::Partial(message)) =
        args.selection.shortfall(job.pipeline.filter())
    {
        notes.extend((!summaries.is_empty()).then_some(message));
    }
    let uncalled =
        args.passes.targets.redirected().filter(|old| !summaries.is_empty() && !is_redirected(old, &all_parts));
    notes.extend(uncalled.map(|old| format!("no call of {old} was found to redirect")));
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
        args.reports.write(&args.passes.names, all_parts, notes)?;
    }
    Ok(status)
}

fn is_redirected(old: &str, parts: &[(&Path, ObjectResult)]) -> bool {
    let wanted = padfn_passes::Argument::Value("Old", old.into());
    parts.iter().any(|(_, part)| match &part.treatment {
        rewrite::Treatment::Examined { findings, .. } => {
            findings.functions.iter().flat_map(|it| &it.remarks).any(|remark| remark.arguments.contains(&wanted))
        }
        rewrite::Treatment::PassedThrough(_) => false,
    })
}

pub(super) fn rewrite_file(
    input: &Path,
    output: &Path,
    job: &Job,
    strict: bool,
) -> Result<(Summary, Vec<ObjectResult>)> {
    let (original, is_piped) = (streams::open(input)?, streams::is_standard(output));
    let mut product = rewrite::file(&original, input, if is_piped { Path::new("/dev/stdout") } else { output }, job)?;
    let mut summary = Summary::new(input, &product.parts);
    summary.notes.extend(product.outdated_checksum(input, &job.store).map(|file| {
        format!(
            "{}: warning: the checksum in {} does not hold for the output; make one for it",
            input.display(),
            file.display()
        )
    }));
    match is_piped {
        _ if strict && summary.is_incomplete => {}
        true => product.take_pieces(&original).iter().try_for_each(terminal::print)?,
        false => product.store(&original, input, output, &job.store)?,
    }
    Ok((summary, product.parts))
}
