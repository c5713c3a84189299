//! `padfn audit IN...`.

use std::path::{Path, PathBuf};

use clap::ValueEnum;

use super::Status;
use super::options::{Passes, Selection, Shortfall};
use super::threads::Threads;
use crate::error::{Error, Result};
use crate::files::scan::{Files, Scan};
use crate::files::{documents, streams};
use crate::reports::audit::baseline::Baseline;
use crate::reports::audit::{Audit, Auditor, Finding, sarif, text};
use crate::reports::html;
use crate::terminal;
use crate::terminal::Palette;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Objects, archives, programs, libraries, or folders of them; - is standard input
    #[arg(value_name = "IN", required = true)]
    inputs: Vec<PathBuf>,
    /// The output format
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Fail only on findings that are not in this earlier output of `--format json`
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Also write the audit to this file; the extension chooses HTML, JSON, SARIF or text
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// On standard output, print only the totals: those of each file, and those of all
    #[arg(long, conflicts_with = "format")]
    summary: bool,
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
        pipeline: args.passes.pipeline(args.selection.filter()?)?,
        draws,
    };
    let mut files = Files::find(&args.inputs);
    if let Some(report) = &args.report {
        let named = files.list.iter().filter(|file| file.is_named).map(|file| &*file.path);
        let read = named.chain(args.baseline.as_deref()).chain(args.selection.files());
        documents::check_destination(report, read.filter(|path| !streams::is_standard(path)).chain([Path::new("-")]))?;
    }
    args.threads.start(&files.list)?;
    files.external_uses = crate::files::external::among_files(&files.list);
    let lists_files = files.list.len() > 1 || files.list.iter().any(|file| !file.is_named);
    let mut scan = Scan::run(files, |object, source| auditor.examine(object, source))?;
    let inputs: Vec<_> = scan.files.iter().map(|file| file.path.clone()).collect();
    match args.selection.shortfall(auditor.pipeline.filter()) {
        _ if scan.objects.is_empty() && !scan.errors.is_empty() => {}
        Some(Shortfall::Empty(message)) => scan.errors.push(Error(message)),
        Some(Shortfall::Partial(message)) => terminal::note(message),
        None => {}
    }
    let mut audit = auditor.gather(scan, lists_files);
    if let Some(baseline) = baseline {
        baseline.apply(&mut audit);
    }
    audit.errors.iter().for_each(terminal::note);
    let render = |audit: &Audit, format, is_brief, palette| match format {
        Format::Text => text::render(audit, is_brief, palette),
        Format::Json => documents::json(audit),
        Format::Sarif => documents::json(&sarif::log(audit, args.strict)),
    };
    terminal::print(&render(&audit, args.format, args.summary, Palette::stdout()))?;
    if let Some(path) = &args.report {
        let format =
            path.extension().and_then(|name| Format::from_str(name.to_str()?, true).ok()).unwrap_or(Format::Text);
        documents::save(
            path,
            if draws { html::audit::page(&audit) } else { render(&audit, format, false, Palette::PLAIN) },
            &inputs,
        )?;
    }
    let fails = audit.findings.iter().any(Finding::is_new) || args.strict && !audit.unanalysed.is_empty();
    let status = Status::of(!audit.errors.is_empty(), fails);
    // The process is about to end, which frees it far sooner.
    std::mem::forget(audit);
    Ok(status)
}
