//! `padfn opt-report REMARKS...`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use glob::Pattern;
use padfn_binfmt::source::demangle;

use super::Status;
use crate::error::{Context, Error, Result};
use crate::files::scan::Files;
use crate::files::{documents, streams};
use crate::reports::html;
use crate::reports::opt_report::{Report, Style};
use crate::reports::remarks::{self, Format, Kind, Record};
use crate::terminal::{self, Palette};

/// How the names of remark files end, in a folder.
const ENDINGS: [&str; 8] = [
    ".opt.yaml",
    ".opt.yml",
    ".opt.bitstream",
    ".opt.ld.yaml",
    ".remarks.yaml",
    ".remarks",
    ".opt-record.json.gz",
    ".opt-record.json",
];

#[derive(clap::Args)]
pub(super) struct Args {
    /// Files of remarks from padfn, clang or GCC, or folders of them; - is standard input
    #[arg(value_name = "REMARKS", required = true)]
    inputs: Vec<PathBuf>,
    /// Print exactly what llvm-opt-report prints
    #[arg(long, conflicts_with_all = ["summary", "context", "report"])]
    compat: bool,
    /// Print only how many remarks of each kind there are, by pass and by file
    #[arg(long)]
    summary: bool,
    /// Show only N lines of source on each side of a remark [default: the whole file]
    #[arg(short = 'C', long, value_name = "N")]
    context: Option<u32>,
    /// Also write the remarks to this file; the extension chooses HTML, JSON or text
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print to this file
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// The folder that relative source paths start from
    #[arg(short, long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Leave the unroll, vector and interleave factors out of the margin
    #[arg(short, long)]
    succinct: bool,
    /// Show mangled symbols
    #[arg(long)]
    no_demangle: bool,
    /// The format of the remarks [default: by each file's first bytes]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Show only the remarks of passes that match (may be repeated)
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    pass: Vec<Pattern>,
    /// Show only the remarks on functions whose symbol or name matches (may be repeated)
    #[arg(long, value_name = "GLOB")]
    function: Vec<Pattern>,
    /// Show only remarks of these kinds
    #[arg(long, value_enum, value_delimiter = ',')]
    kind: Vec<Kind>,
    /// Show only the remarks on code that ran at least N times, by the profile that the compiler had
    #[arg(long, value_name = "N")]
    min_hotness: Option<u64>,
}

/// LLVM's tools take a long option with one dash too.
pub(super) fn with_two_dashes(word: OsString) -> OsString {
    match word.to_str() {
        Some(text) if ["-no-demangle", "-format"].contains(&text.split('=').next().unwrap_or(text)) => {
            format!("-{text}").into()
        }
        _ => word,
    }
}

impl Args {
    fn admits(&self, record: &Record) -> bool {
        let names_function = |pattern: &Pattern| {
            let name = demangle(&record.function);
            // What stands ahead of the parameters, with and without a template's return type.
            let bare = name.split('(').next().unwrap_or_default();
            let untyped = bare.split('<').next().and_then(|head| head.rsplit(' ').next()).unwrap_or_default();
            [&*record.function, &name, bare, untyped]
                .iter()
                .any(|name| *name == pattern.as_str() || pattern.matches(name))
        };
        record.hotness >= self.min_hotness
            && (self.kind.is_empty() || self.kind.contains(&record.kind))
            && (self.pass.is_empty() || self.pass.iter().any(|pattern| pattern.matches(&record.pass)))
            && (self.function.is_empty() || self.function.iter().any(names_function))
    }
}

/// A compiler's own names, or any YAML that starts as remarks do.
fn holds_remarks(path: &Path) -> bool {
    let starts_as_remarks =
        || streams::open(path).is_ok_and(|bytes| documents::decode(&bytes).trim_start().starts_with("--- !"));
    ENDINGS.iter().any(|ending| path.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes()))
        || documents::has_extension(path, "bitstream")
        || ["yaml", "yml"].iter().any(|extension| documents::has_extension(path, extension)) && starts_as_remarks()
}

pub(super) fn run(args: &Args) -> Result<Status> {
    let Files { mut list, mut errors, .. } = Files::find(&args.inputs);
    list.retain(|file| file.is_named || holds_remarks(&file.path));
    if list.is_empty() && errors.is_empty() {
        return Err(Error("the folders hold no file of remarks, such as *.opt.yaml or *.opt-record.json.gz".into()));
    }
    if !streams::is_standard(&args.output) {
        documents::check_destination(&args.output, &list)?;
    }
    if let Some(path) = &args.report {
        let read = list.iter().map(|file| &file.path).filter(|path| !streams::is_standard(path));
        documents::check_destination(path, read.chain([&args.output]))?;
    }
    let mut report = Report::new(Style {
        is_compat: args.compat,
        is_succinct: args.succinct,
        demangles: !args.no_demangle,
        root: args.root.clone().unwrap_or_default(),
        context: args.context,
    });
    let mut has_hotness = false;
    let mut take = |record: Record| {
        has_hotness |= record.hotness.is_some();
        if args.admits(&record) {
            report.add(record)
        }
    };
    let mut read_file = |path: &Path| remarks::read(&streams::open(path)?, args.format, &mut take).about(path);
    let failures: Vec<_> = list.iter().filter_map(|file| read_file(&file.path).err()).collect();
    let has_nothing = failures.len() == list.len();
    errors.extend(failures);
    errors.iter().for_each(terminal::note);
    if has_nothing || args.compat && !errors.is_empty() {
        return Ok(Status::Error);
    }
    if args.min_hotness.is_some() && !has_hotness {
        let advice = "compile with -fprofile-use, and for clang also with -fdiagnostics-show-hotness";
        return Err(Error(format!("--min-hotness: no remark has a hotness; {advice}")));
    }
    let is_whole = write(args, &report, list.into_iter().map(|file| file.path).collect())?;
    Ok(Status::of(!errors.is_empty() || args.compat && !is_whole, false))
}

/// Writes the output and the report. False if a source file could not be read.
fn write(args: &Args, report: &Report, mut inputs: Vec<PathBuf>) -> Result<bool> {
    let sources = if args.summary && args.report.is_none() { Vec::new() } else { report.sources() };
    let paths = || sources.iter().map(|source| &source.path);
    for output in args.report.iter().chain([&args.output]).filter(|path| !streams::is_standard(path)) {
        documents::check_destination(output, paths())?;
    }
    inputs.extend(paths().cloned());
    let palette = if streams::is_standard(&args.output) && !args.compat { Palette::stdout() } else { Palette::PLAIN };
    let text = if args.summary { report.summary.text(palette).into_bytes() } else { report.text(&sources, palette) };
    documents::save(&args.output, text, &inputs)?;
    if let Some(path) = &args.report {
        let contents = match documents::has_extension(path, "json") {
            true => report.json().into_bytes(),
            false if documents::is_html(path) => html::opt_report::page(report, &sources).into_bytes(),
            false => [report.summary.text(Palette::PLAIN).into(), report.text(&sources, Palette::PLAIN)].join(&b'\n'),
        };
        documents::save(path, contents, &inputs)?;
    }
    // LLVM stops at the first source that it cannot read.
    let (most, consequence) =
        if args.compat { (1, "") } else { (usize::MAX, "; its remarks are shown without the source") };
    let unread: Vec<_> = sources.iter().filter_map(|source| source.text.as_ref().err()).take(most).collect();
    for error in &unread {
        terminal::note(format_args!("{error}{consequence} (-r sets the root of relative paths)"));
    }
    Ok(unread.is_empty())
}
