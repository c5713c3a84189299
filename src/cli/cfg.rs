//! `padfn cfg IN --function NAME`.

use std::path::PathBuf;

use clap::ValueEnum;
use padfn_binfmt::source::demangle;
use padfn_binfmt::{Function, Object, Program};

use super::Status;
use super::options::Padding;
use super::threads::Threads;
use crate::error::{Context, Result, Source};
use crate::listing::{Listing, Path, dot, text};
use crate::location;
use crate::survey::{Files, Origin, Survey};
use crate::terminal::{self, Palette};

#[derive(clap::Args)]
pub(super) struct Args {
    /// An object, archive, program or library
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// A symbol, a demangled name or an entry's address, such as 0x1a0 (may be repeated) [default: every function]
    #[arg(long, value_name = "NAME")]
    function: Vec<String>,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    #[command(flatten)]
    padding: Padding,
    #[command(flatten)]
    threads: Threads,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Dot,
}

/// What one object has of the wanted functions.
struct Found {
    listings: Vec<(Origin, Listing)>,
    /// For each wanted name, whether it is there.
    has: Vec<bool>,
    names: Vec<String>,
}

fn examine(args: &Args, object: &Object, source: Source) -> padfn_binfmt::Result<Found> {
    let (program, pass, lines) = (Program::lift(object)?, args.padding.pass(), location::lines(object, source.path));
    let functions = program.functions();
    let is_wanted = |function: &&Function| {
        args.function.is_empty() || args.function.iter().any(|name| lines.has_name(function, name))
    };
    let wanted: Vec<_> = functions.iter().filter(is_wanted).collect();
    let listing = |function: &&Function| {
        let paths: Vec<_> = pass.short_returns(function).into_iter().map(Path::from).collect();
        (source.into(), Listing::new(function, &paths, &lines))
    };
    Ok(Found {
        listings: wanted.iter().map(listing).collect(),
        has: args.function.iter().map(|name| wanted.iter().any(|function| lines.has_name(function, name))).collect(),
        names: functions.iter().map(|function| lines.name(function).into_owned()).collect(),
    })
}

fn missing(name: &str, objects: &[Found]) -> String {
    let known = objects.iter().flat_map(|found| &found.names).map(|symbol| demangle(symbol));
    let distance = |known: &str| strsim::damerau_levenshtein(name, known.split('(').next().unwrap_or(known));
    let nearest = known.min_by_key(|known| distance(known)).map(|known| format!("; the nearest is `{known}`"));
    format!("no function is named `{name}`{}", nearest.unwrap_or_default())
}

pub(super) fn run(args: &Args) -> Result<Status> {
    let files = Files::find(std::slice::from_ref(&args.input));
    args.threads.start(&files.list)?;
    let survey = Survey::run(files, |object, source| examine(args, object, source))?;
    survey.errors.iter().for_each(terminal::note);
    if survey.objects.is_empty() && !(survey.errors.is_empty() && survey.skipped.is_empty()) {
        survey.skipped.iter().for_each(|(origin, why)| terminal::note(format_args!("{origin}: {why}")));
        return Ok(Status::Error);
    }
    for (nth, name) in args.function.iter().enumerate() {
        if !survey.objects.iter().any(|found| found.has[nth]) {
            return Err(missing(name, &survey.objects)).about(&*args.input);
        }
    }
    let listings: Vec<_> = survey.objects.into_iter().flat_map(|found| found.listings).collect();
    terminal::print(&match args.format {
        Format::Text => text::render(&listings, Palette::stdout()),
        Format::Dot => dot::render(&listings),
    })?;
    Ok(Status::of(!survey.errors.is_empty(), false))
}
