//! `padfn counters IN...`.

use std::path::PathBuf;

use clap::ValueEnum;
use padfn_passes::{Counters, Pipeline};

use super::Status;
use super::options::Selection;
use super::threads::Threads;
use crate::counters::render::View;
use crate::counters::{self, Table};
use crate::error::{Error, Result};
use crate::survey::{Files, Survey};
use crate::terminal::{self, Palette};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Objects, archives, programs, libraries, or folders of them
    #[arg(value_name = "IN", required_unless_present = "diff")]
    inputs: Vec<PathBuf>,
    /// Show what changed from one input to another
    #[arg(long, num_args = 2, value_names = ["OLD", "NEW"], conflicts_with = "inputs", action = clap::ArgAction::Set)]
    diff: Vec<PathBuf>,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Show only these counters. An extension, such as avx2, is a counter too
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = counters::named)]
    select: Vec<&'static str>,
    /// Put the functions with the most of this counter first
    #[arg(long, value_name = "COUNTER", value_parser = counters::named)]
    sort: Option<&'static str>,
    /// Exit 1 if a total, or with --diff its growth, is above N (may be repeated)
    #[arg(long, value_name = "COUNTER=N", value_delimiter = ',', value_parser = limit)]
    limit: Vec<Limit>,
    /// The same for each single function
    #[arg(long, value_name = "COUNTER=N", value_delimiter = ',', value_parser = limit)]
    function_limit: Vec<Limit>,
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

type Limit = (&'static str, i64);

fn limit(text: &str) -> Result<Limit, String> {
    let (name, most) = text.split_once('=').ok_or("write it as COUNTER=N")?;
    Ok((counters::named(name)?, most.trim().parse().map_err(|_| format!("`{most}` is no whole number"))?))
}

pub(super) fn run(args: &Args) -> Result<Status> {
    let pipeline = Pipeline::new(vec![Box::new(Counters::default())], args.selection.filter()?);
    let sides: Vec<_> = match args.diff.as_slice() {
        [] => vec![Files::find(&args.inputs)],
        sides => sides.chunks(1).map(Files::find).collect(),
    };
    args.threads.start(&sides[0].list)?;
    let (mut tables, mut has_errors) = (Vec::new(), false);
    for files in sides {
        let survey = Survey::run(files, |object, source| counters::examine(&pipeline, object, source))?;
        survey.skipped.iter().for_each(|(origin, why)| terminal::note(format_args!("{origin}: not counted: {why}")));
        survey.errors.iter().for_each(terminal::note);
        has_errors |= !survey.errors.is_empty();
        // Without all of one side, a comparison would show changes that are none.
        if has_errors && (survey.objects.is_empty() || !args.diff.is_empty()) {
            return Ok(Status::Error);
        }
        if survey.objects.is_empty()
            && !(args.diff.is_empty() && args.limit.is_empty() && args.function_limit.is_empty())
        {
            return Err(Error("no machine code was counted, so there is nothing to compare".into()));
        }
        let table = Table::new(survey.objects.into_iter().flatten().collect());
        for row in table.rows.iter().filter(|row| row.is_partial) {
            terminal::note(format_args!(
                "{}: {}: not all counted: some code cannot be decoded",
                row.origin,
                row.name()
            ));
        }
        tables.push(table);
    }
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
    let breaches = breaches(args, &table);
    breaches.iter().for_each(terminal::note);
    Ok(Status::of(has_errors, !breaches.is_empty()))
}

fn breaches(args: &Args, table: &Table) -> Vec<String> {
    let verb = if args.diff.is_empty() { "is" } else { "grew by" };
    let check = |counts: &counters::Counts, &(name, most): &Limit| {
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
