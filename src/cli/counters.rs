//! `padfn counters IN...`.

use std::path::PathBuf;

use clap::ValueEnum;
use padfn_passes::{Counters, Level, Pipeline};

use super::Status;
use super::options::{Selection, Shortfall};
use super::threads::Threads;
use crate::error::{Error, Result};
use crate::files::scan::{Files, Scan};
use crate::reports::counters::render::View;
use crate::reports::counters::{self, Census, Table};
use crate::terminal::{self, Palette, count};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Objects, archives, programs, libraries, or folders of them
    #[arg(value_name = "IN", required_unless_present = "diff")]
    inputs: Vec<PathBuf>,
    /// Show what changed from one input to another
    #[arg(long, num_args = 2, value_names = ["OLD", "NEW"], conflicts_with = "inputs", action = clap::ArgAction::Set)]
    diff: Vec<PathBuf>,
    /// The output format
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Show only these counters. An extension, such as avx2, is a counter too
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = counters::named)]
    select: Vec<&'static str>,
    /// Sort the functions by this counter, highest first
    #[arg(long, value_name = "COUNTER", value_parser = counters::named)]
    sort: Option<&'static str>,
    /// Exit 1 if a total, or with --diff its growth, is above N (may be repeated)
    #[arg(long, value_name = "COUNTER=N", value_delimiter = ',', value_parser = limit)]
    limit: Vec<Limit>,
    /// Like --limit, but for each function
    #[arg(long, value_name = "COUNTER=N", value_delimiter = ',', value_parser = limit)]
    function_limit: Vec<Limit>,
    /// Exit 1 if an instruction needs more than this level: x86-64-v1, x86-64-v2, x86-64-v3 or x86-64-v4
    #[arg(long, value_name = "LEVEL")]
    max_level: Option<Level>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    threads: Threads,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
}

#[derive(Clone, Copy)]
struct Limit {
    name: &'static str,
    most: i64,
}

fn limit(text: &str) -> Result<Limit, String> {
    let (name, most) = text.split_once('=').ok_or("write it as COUNTER=N")?;
    Ok(Limit {
        name: counters::named(name)?,
        most: most.trim().parse().map_err(|_| format!("`{most}` is no whole number"))?,
    })
}

pub(super) fn run(args: &Args) -> Result<Status> {
    let pipeline = Pipeline::new(vec![Box::new(Counters::default())], args.selection.filter()?);
    let sides: Vec<_> = match args.diff.as_slice() {
        [] => vec![Files::find(&args.inputs)],
        sides => sides.chunks(1).map(Files::find).collect(),
    };
    args.threads.start(&sides[0].list)?;
    let has_limits = !(args.limit.is_empty() && args.function_limit.is_empty());
    let is_gate = has_limits || !args.diff.is_empty() || args.max_level.is_some();
    let (mut tables, mut has_errors, last) = (Vec::new(), false, sides.len() - 1);
    for (side, files) in sides.into_iter().enumerate() {
        // In a comparison, the level is that of the new side.
        let max_level = args.max_level.filter(|_| side == last);
        let census = Census { pipeline: &pipeline, is_whole: args.selection.is_everything(), max_level };
        let scan = Scan::run(files, |object, source| census.examine(object, source))?;
        scan.skipped.iter().for_each(|(origin, why)| terminal::note(format_args!("{origin}: not counted: {why}")));
        scan.errors.iter().for_each(terminal::note);
        has_errors |= !scan.errors.is_empty();
        // Without all of one side, a comparison would show changes that are none.
        if has_errors && (scan.objects.is_empty() || !args.diff.is_empty()) {
            return Ok(Status::Error);
        }
        if scan.objects.is_empty() && is_gate {
            return Err(Error("no machine code was counted, so there is nothing to compare".into()));
        }
        for object in scan.objects.iter().filter(|object| object.unchecked_bytes > 0) {
            let (origin, size) = (&object.origin, count(object.unchecked_bytes, "byte"));
            terminal::note(format_args!("{origin}: level not checked: {size} of code in no known function"));
        }
        let table = Table::new(scan.objects);
        for row in table.rows.iter().filter(|row| row.is_partial) {
            terminal::note(format_args!(
                "{}: {}: not all counted: some code cannot be decoded",
                row.origin,
                row.name()
            ));
        }
        tables.push(table);
    }
    match args.selection.shortfall(pipeline.filter()) {
        Some(Shortfall::Empty(message)) if is_gate => return Err(Error(message)),
        Some(Shortfall::Empty(message) | Shortfall::Partial(message)) => terminal::note(message),
        None => {}
    }
    let above_level = args.max_level.map(|level| above_level(&tables[last], level)).unwrap_or_default();
    let mut table = tables.into_iter().reduce(Table::compare).expect("there is at least one side");
    if let Some(counter) = args.sort {
        table.sort(counter);
    }
    let view = View::new(&table, &args.select);
    terminal::print(&match args.format {
        Format::Text => view.text(Palette::stdout()).into_bytes(),
        Format::Json => view.json().into_bytes(),
        Format::Csv => view.csv().map_err(|error| Error(error.to_string()))?,
    })?;
    let breaches = [breaches(args, &table), above_level].concat();
    breaches.iter().for_each(terminal::note);
    Ok(Status::of(has_errors, !breaches.is_empty()))
}

fn breaches(args: &Args, table: &Table) -> Vec<String> {
    let verb = if args.diff.is_empty() { "is" } else { "grew by" };
    let check = |counts: &counters::Counts, &Limit { name, most }: &Limit| {
        let amount = counts.get(name);
        (amount > most).then(|| format!("{name} {verb} {amount}, above the limit of {most}"))
    };
    let mut breaches: Vec<_> = args.limit.iter().filter_map(|limit| check(&table.total, limit)).collect();
    for row in &table.rows {
        let own = args.function_limit.iter().filter_map(|limit| check(&row.counts, limit));
        breaches.extend(own.map(|breach| format!("{}: {}: {breach}", row.origin, row.name())));
    }
    breaches
}

/// A line for each kind of instruction in each function, and one for the total.
fn above_level(table: &Table, level: Level) -> Vec<String> {
    let rows = || table.rows.iter().filter(|row| !row.excesses.is_empty());
    let each = rows().flat_map(|row| row.excesses.iter().map(|one| format!("{}: {}: {one}", row.origin, row.name())));
    let total = rows().next().map(|_| format!("{} above {level}", count(rows().count(), "function")));
    each.chain(total).collect()
}
