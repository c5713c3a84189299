//! A table of counters as text, JSON and CSV.

use std::collections::BTreeMap;
use std::fmt::Write;

use padfn_passes::Counters;
use serde::Serialize;

use super::level::Excess;
use super::{BYTES, Change, Counts, Row, Table};
use crate::files::documents;
use crate::files::scan::Origin;
use crate::reports::table;
use crate::terminal::{Palette, printable};

const JSON_VERSION: u32 = 1;
const OUTSIDE: &str = "outside functions";

impl Change {
    fn word(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Removed => "removed",
            Self::Changed => "changed",
        }
    }
}

/// A table with the counters to show.
pub(crate) struct View<'t> {
    table: &'t Table,
    selected: &'t [&'static str],
}

impl<'t> View<'t> {
    /// With none selected, the usual counters are shown.
    pub fn new(table: &'t Table, selected: &'t [&'static str]) -> Self {
        Self { table, selected }
    }

    fn columns(&self) -> &[&'static str] {
        if self.selected.is_empty() { Counters::NAMES } else { self.selected }
    }

    /// A comparison leaves out the functions in which no chosen counter moved.
    fn rows(&self) -> impl Iterator<Item = &'t Row> {
        let shows_all = self.table.sides.is_none() || self.selected.is_empty();
        self.table
            .rows
            .iter()
            .filter(move |row| shows_all || self.selected.iter().any(|name| row.counts.get(name) != 0))
    }

    /// What is in no function, if that is anything that is shown.
    fn outside(&self) -> Option<&'t Counts> {
        Some(&self.table.outside).filter(|outside| self.columns().iter().any(|name| outside.get(name) != 0))
    }

    pub fn text(&self, palette: Palette) -> String {
        let Table { total, sides, .. } = self.table;
        let is_used = |name: &&str| {
            let mut all = self.table.rows.iter().map(|row| &row.counts).chain(self.outside());
            !self.selected.is_empty() || all.any(|counts| counts.get(name) != 0)
        };
        let columns: Vec<_> = self.columns().iter().copied().filter(is_used).collect();
        let numbers = |counts: &Counts, is_difference: bool| -> Vec<String> {
            let show =
                |number: i64| if is_difference && number != 0 { format!("{number:+}") } else { number.to_string() };
            columns.iter().map(|name| show(counts.get(name))).collect()
        };
        let label = |row: &Row| {
            let origin = if self.table.has_many_objects { format!("{}: ", row.origin) } else { String::new() };
            let change = row.change.filter(|change| !matches!(change, Change::Changed));
            format!(
                "{origin}{}{}",
                row.name(),
                change.map(|change| format!(" ({})", change.word())).unwrap_or_default()
            )
        };
        let mut lines = table::Table::new(&columns, "function");
        self.rows().for_each(|row| lines.push(numbers(&row.counts, sides.is_some()), label(row)));
        if let Some(outside) = self.outside() {
            lines.push(numbers(outside, sides.is_some()), format!("({OUTSIDE})"));
        }
        for (counts, label) in sides.iter().flatten().zip(["old total", "new total"]) {
            lines.push(numbers(counts, false), label);
        }
        lines.push(numbers(total, sides.is_some()), if sides.is_some() { "change" } else { "total" });

        let mut text = lines.text(1 + sides.iter().flatten().count(), palette);
        for (on_atom, title) in [(true, "extensions"), (false, "extensions that Atom lacks")] {
            let used = total.extensions().filter(|(name, _)| Counters::atom_has(name) == on_atom);
            let used: Vec<_> = used
                .map(
                    |(name, number)| {
                        if sides.is_some() { format!("{name} {number:+}") } else { format!("{name} {number}") }
                    },
                )
                .collect();
            if !used.is_empty() && self.selected.is_empty() {
                _ = writeln!(text, "{title}: {}", used.join(", "));
            }
        }
        text
    }

    pub fn json(&self) -> String {
        type Numbers = BTreeMap<&'static str, i64>;
        #[derive(Serialize)]
        struct Function<'r> {
            #[serde(flatten)]
            origin: &'r Origin,
            name: String,
            symbol: &'r str,
            address: u64,
            #[serde(skip_serializing_if = "Option::is_none")]
            change: Option<&'static str>,
            counters: Numbers,
            extensions: Numbers,
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            above_level: &'r [Excess],
        }
        #[derive(Serialize)]
        struct Document<'r> {
            version: u32,
            total: Numbers,
            bytes_outside_functions: i64,
            extensions: Numbers,
            #[serde(skip_serializing_if = "Option::is_none")]
            old: Option<Numbers>,
            #[serde(skip_serializing_if = "Option::is_none")]
            new: Option<Numbers>,
            functions: Vec<Function<'r>>,
        }
        let numbers = |counts: &Counts| self.columns().iter().map(|&name| (name, counts.get(name))).collect();
        let function = |row: &'t Row| Function {
            origin: &row.origin,
            name: row.name(),
            symbol: &row.symbol,
            address: row.address,
            change: row.change.map(Change::word),
            counters: numbers(&row.counts),
            extensions: row.counts.extensions().collect(),
            above_level: &row.excesses,
        };
        let side = |nth: usize| self.table.sides.as_ref().map(|sides| numbers(&sides[nth]));
        documents::json(&Document {
            version: JSON_VERSION,
            total: numbers(&self.table.total),
            bytes_outside_functions: self.table.outside.get(BYTES),
            extensions: self.table.total.extensions().collect(),
            old: side(0),
            new: side(1),
            functions: self.rows().map(function).collect(),
        })
    }

    /// The total comes last, with no file.
    pub fn csv(&self) -> csv::Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let change = self.table.sides.is_some().then_some("change");
        let labels = ["file", "member", "function", "symbol", "address"].into_iter().chain(change);
        writer.write_record(labels.chain(self.columns().iter().copied()).chain(["extensions"]))?;
        let mut write = |labels: [&str; 5], word: &str, counts: &Counts| {
            let labels = labels.into_iter().chain(change.map(|_| word)).map(inert_cell);
            let numbers = self.columns().iter().map(|name| counts.get(name).to_string());
            let extensions: Vec<_> = counts.extensions().map(|(name, _)| name).collect();
            writer.write_record(labels.chain(numbers).chain([extensions.join(" ")]))
        };
        for row in self.rows() {
            let (Origin { file, member }, address) = (&row.origin, format!("{:#x}", row.address));
            let labels = [file, member.as_deref().unwrap_or_default(), &row.name(), &row.symbol, &address];
            write(labels, row.change.map_or("", Change::word), &row.counts)?;
        }
        write(["", "", "total", "", ""], "", &self.table.total)?;
        writer.into_inner().map_err(|error| error.into_error().into())
    }
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn inert_cell(text: &str) -> String {
    let quote = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{quote}{}", printable(text))
}

/// The totals of a rewrite, in a column for each time that the pass ran.
pub(crate) fn stages(stages: &[(String, Counts)]) -> String {
    let extensions: BTreeMap<_, _> = stages.iter().flat_map(|(_, counts)| counts.extensions()).collect();
    let mut lines = table::Table::new(stages.iter().map(|(title, _)| title), "counter");
    for &name in Counters::NAMES.iter().chain(extensions.keys()) {
        lines.push(stages.iter().map(|(_, counts)| counts.get(name)), name);
    }
    lines.text(0, Palette::PLAIN)
}
