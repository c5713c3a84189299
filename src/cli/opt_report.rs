//! `padfn opt-report REMARKS...`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use glob::Pattern;
use padfn_binfmt::source::demangle;

use super::Status;
use crate::error::{Context, Error, Result};
use crate::opt_report::{Report, Style};
use crate::remarks::{self, Format, Kind, Record};
use crate::survey::Files;
use crate::terminal::{self, Palette};
use crate::{documents, streams};

/// How the names of remark files end, in a folder.
const ENDINGS: [&str; 6] = [".opt.yaml", ".opt.yml", ".opt.bitstream", ".opt.ld.yaml", ".remarks.yaml", ".remarks"];

#[derive(clap::Args)]
pub(super) struct Args {
    /// Files of remarks, as YAML or bitstream, or folders of them; - is standard input
    #[arg(value_name = "REMARKS", required = true)]
    inputs: Vec<PathBuf>,
    /// Print exactly what llvm-opt-report prints
    #[arg(long)]
    compat: bool,
    /// Write the report to this file
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// The folder that relative source paths start from
    #[arg(short, long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Leave the unroll, vector and interleave factors out of the margin
    #[arg(short, long)]
    succinct: bool,
    /// Show symbols as they are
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
        (self.kind.is_empty() || self.kind.contains(&record.kind))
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
    let Files { mut list, mut errors } = Files::find(&args.inputs);
    list.retain(|file| file.is_named || holds_remarks(&file.path));
    if list.is_empty() && errors.is_empty() {
        return Err(Error("the folders hold no file of remarks, such as *.opt.yaml or *.opt.bitstream".into()));
    }
    let is_stdout = streams::is_standard(&args.output);
    if !is_stdout {
        documents::check_destination(&args.output, &list)?;
    }
    let mut report = Report::new(Style {
        is_compat: args.compat,
        is_succinct: args.succinct,
        demangles: !args.no_demangle,
        root: args.root.clone().unwrap_or_default(),
        palette: if is_stdout && !args.compat { Palette::stdout() } else { Palette::PLAIN },
    });
    let mut take = |record| {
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
    let (text, unread) = report.render();
    documents::save(&args.output, text)?;
    let consequence = if args.compat { "" } else { "; its remarks are shown without the source" };
    unread
        .iter()
        .for_each(|error| terminal::note(format_args!("{error}{consequence} (-r sets the root of relative paths)")));
    Ok(Status::of(!errors.is_empty() || args.compat && !unread.is_empty(), false))
}
