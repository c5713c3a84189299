//! `padfn optimize`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::ArgGroup;
use clap::builder::PossibleValuesParser;
use padfn_passes::optimize::Step;

use super::Status;
use super::instrument::Files;
use super::training;
use crate::error::{Context, Result};
use crate::files::documents;
use crate::library::rewrite::Treatment;
use crate::reports::layout::Layout;
use crate::reports::record::Wanted;
use crate::reports::remarks::yaml;
use crate::terminal::{self, progress};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("source").required(true))]
pub(super) struct Args {
    #[command(flatten)]
    files: Files,
    /// A profile of `padfn instrument`, the output of `perf script`, or BOLT's .fdata (may be repeated)
    #[arg(long, value_name = "FILE", group = "source")]
    profile: Vec<PathBuf>,
    /// Run only these passes beside split-cold [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = PossibleValuesParser::new(Step::ALL.map(Step::name)))]
    passes: Vec<String>,
    /// Write the passes' remarks to this file, in LLVM's YAML
    #[arg(long, value_name = "FILE")]
    remarks: Option<PathBuf>,
    /// Draw the hot code's layout before and after, in an HTML page
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The training command. {} stands for the instrumented file, and a shared library is also found by its name
    #[arg(last = true, value_name = "COMMAND", group = "source")]
    command: Vec<OsString>,
}

pub(super) fn run(args: &Args) -> Result<Status> {
    let files = &args.files;
    let is_wanted = |step: &Step| args.passes.is_empty() || args.passes.iter().any(|name| name == step.name());
    let steps: Vec<_> = Step::ALL.into_iter().filter(is_wanted).collect();
    let others = || args.profile.iter().chain([&files.input, &files.output]);
    args.remarks.iter().try_for_each(|path| documents::check_destination(path, others()))?;
    args.report.iter().try_for_each(|path| documents::check_destination(path, others().chain(&args.remarks)))?;
    let wanted = Wanted { remarks: args.remarks.is_some(), ..Wanted::default() };
    if let Some(profile) = args.profile.iter().find(|it| crate::files::input::is_same_file(it, &files.output)) {
        return Err("the output would replace this profile").about(&**profile);
    }
    files.with_subject(|subject, original| {
        let counts = match args.command.is_empty() {
            true => progress::stage("reading the profile", || subject.counts(&args.profile))?,
            false => training::train(files, subject, original, &args.command)?,
        };
        let (product, plan) = progress::stage("optimising", || subject.optimize(counts, &steps, &wanted))?;
        let layout = Layout::new(subject, &plan, product.bytes.as_deref())?;
        files.store(original, &product, &files.output)?;
        if let Some(report) = &args.report {
            documents::save(report, layout.page(), &[&files.input])?;
        }
        if let (Some(path), Treatment::Examined { records, .. }) = (&args.remarks, &product.result.treatment) {
            documents::save(path, yaml::write(&records.remarks), &[&files.input])?;
        }
        files.tell(&product)?;
        terminal::print(&layout.summary()).map(|()| Status::Clean)
    })
}
