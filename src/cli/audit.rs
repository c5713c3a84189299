//! `padfn audit IN...`.

use std::path::{Path, PathBuf};

use clap::ValueEnum;

use super::Status;
use super::options::{Passes, Selection};
use super::threads::Threads;
use crate::audit::baseline::Baseline;
use crate::audit::{Audit, Auditor, Finding, sarif, text};
use crate::error::Result;
use crate::survey::{Files, Survey};
use crate::terminal::Palette;
use crate::{documents, html, streams, terminal};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Objects, archives, programs, libraries, or folders of them; - is standard input
    #[arg(value_name = "IN", required = true)]
    inputs: Vec<PathBuf>,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Fail only on findings that this earlier output of `--format json` lacks
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Also write the audit to this file: as HTML, JSON, SARIF or text, by its extension
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Exit 1 if any code could not be analysed
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    passes: Passes,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    threads: Threads,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
}

pub(super) fn run(args: &Args) -> Result<Status> {
    let baseline = args.baseline.as_deref().map(Baseline::read).transpose()?;
    let draws = args.report.as_deref().is_some_and(documents::is_html);
    let auditor = Auditor {
        names: args.passes.names.clone(),
        pass: args.passes.padding.pass(),
        pipeline: args.passes.pipeline(args.selection.filter()?),
        draws,
    };
    let files = Files::find(&args.inputs);
    if let Some(report) = &args.report {
        let named = files.list.iter().filter(|file| file.is_named).map(|file| &*file.path);
        let read = named.chain(args.baseline.as_deref()).chain(args.selection.files());
        documents::check_destination(report, read.filter(|path| !streams::is_standard(path)).chain([Path::new("-")]))?;
    }
    args.threads.start(&files.list)?;
    let survey = Survey::run(files, |object, source| auditor.examine(object, source))?;
    let mut audit = auditor.gather(survey);
    if let Some(baseline) = baseline {
        baseline.apply(&mut audit);
    }
    audit.errors.iter().for_each(terminal::note);
    let render = |audit: &Audit, format, palette| match format {
        Format::Text => text::render(audit, palette),
        Format::Json => documents::json(audit),
        Format::Sarif => documents::json(&sarif::log(audit, args.strict)),
    };
    terminal::print(&render(&audit, args.format, Palette::stdout()))?;
    if let Some(path) = &args.report {
        let format =
            path.extension().and_then(|name| Format::from_str(name.to_str()?, true).ok()).unwrap_or(Format::Text);
        documents::save(
            path,
            if draws { html::audit::page(&mut audit) } else { render(&audit, format, Palette::PLAIN) },
        )?;
    }
    let fails = audit.findings.iter().any(Finding::is_new) || args.strict && !audit.unanalysed.is_empty();
    Ok(Status::of(!audit.errors.is_empty(), fails))
}
