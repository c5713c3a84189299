//! `padfn cfg IN --function NAME`.

use std::path::PathBuf;

use clap::ValueEnum;
use padfn_binfmt::FunctionNames;
use padfn_binfmt::source::demangle;
use padfn_binfmt::{Function, Object, Program};

use super::Status;
use super::options::Padding;
use super::threads::Threads;
use crate::error::{Context, Result, Source};
use crate::files::scan::{Files, Origin, Scan};
use crate::reports::listing::{Listing, Path, dot, text};
use crate::reports::location;
use crate::terminal::{self, Palette};

#[derive(clap::Args)]
pub(super) struct Args {
    /// An object, archive, program or library
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// A symbol, a demangled name or an entry's address, such as 0x1a0 (may be repeated) [default: every function]
    #[arg(long, value_name = "NAME")]
    function: Vec<String>,
    /// The output format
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
        // The copy takes its graph with it when it goes.
        let function = &function.unedited();
        let paths: Vec<_> = pass.short_returns(function).into_iter().map(Path::from).collect();
        let mut listing = Listing::new(function, &paths);
        listing.symbolize(function, &lines);
        (source.into(), listing)
    };
    let listings = wanted.iter().map(listing).collect();
    program.check_limits()?;
    Ok(Found {
        listings,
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
    let scan = Scan::run(files, |object, source| examine(args, object, source))?;
    scan.errors.iter().for_each(terminal::note);
    if scan.objects.is_empty() && !(scan.errors.is_empty() && scan.skipped.is_empty()) {
        scan.skipped.iter().for_each(|(origin, why)| terminal::note(format_args!("{origin}: {why}")));
        return Ok(Status::Error);
    }
    for (nth, name) in args.function.iter().enumerate() {
        if !scan.objects.iter().any(|found| found.has[nth]) {
            return Err(missing(name, &scan.objects)).about(&*args.input);
        }
    }
    let listings: Vec<_> = scan.objects.into_iter().flat_map(|found| found.listings).collect();
    terminal::print(&match args.format {
        Format::Text => text::render(&listings, Palette::stdout()),
        Format::Dot => dot::render(&listings),
    })?;
    Ok(Status::of(!scan.errors.is_empty(), false))
}
