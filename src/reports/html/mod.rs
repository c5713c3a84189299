//! Reports as one HTML page that needs no other file.
//!
//! The page holds data as JSON, and a script that draws it. Users' text thus never becomes markup, and with many functions
//! only what is in view is ever built.

pub(crate) mod audit;
mod detail;
pub(crate) mod mca;
pub(crate) mod opt_report;
pub(crate) mod rewrite;

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::Value;

use crate::files::scan::Origin;
use crate::reports::table::Table;
use crate::terminal::printable;
use detail::Subject;

const TEMPLATE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = concat!(include_str!("draw.js"), include_str!("table.js"));
/// Details are stored in batches of this many, one on a line, as `table.js` knows. All but the first are compressed, which
/// keeps a large page quick to load and a small one readable.
const BATCH: usize = 128;

/// A table that the page opens with.
#[derive(Serialize)]
struct Overview {
    title: &'static str,
    table: Table,
}

#[derive(Default, Serialize)]
struct Page {
    title: String,
    note: String,
    /// What it says if it has no rows.
    empty: &'static str,
    totals: Vec<(&'static str, String)>,
    overviews: Vec<Overview>,
    columns: Vec<&'static str>,
    /// Strings, numbers and nulls.
    rows: Vec<Vec<Value>>,
    /// For each row, the detail that it opens and the note in that to go to. If empty, each row has a detail of its own.
    targets: Vec<(usize, usize)>,
    /// Each with its title.
    lists: Vec<(&'static str, Vec<String>)>,
}

impl Page {
    /// The page with a row for each function. It names the objects in the title if there is one file, and in a column if there
    /// are several objects.
    fn render_functions<'s>(
        mut self,
        origins: impl Iterator<Item = &'s Origin>,
        rows: impl Iterator<Item = (Vec<Value>, Subject<'s>)>,
    ) -> String {
        let origins: Vec<_> = origins.collect();
        let only_file = origins.first().filter(|first| origins.iter().all(|other| other.file == first.file));
        if let Some(only) = only_file {
            self.title = format!("{}: {}", self.title, only.file);
        }
        let has_column = origins.len() > 1;
        self.columns.extend(has_column.then_some("Object"));
        let mut subjects = Vec::new();
        for (mut cells, subject) in rows {
            let member = subject.origin.member.clone().filter(|_| only_file.is_some());
            cells.extend(has_column.then(|| member.unwrap_or_else(|| subject.origin.to_string()).into()));
            self.rows.push(cells);
            subjects.push(subject);
        }
        self.render(&subjects, Subject::detail)
    }

    /// Each of the `subjects` gives the detail that opens from a row. Only a few details exist at a time.
    fn render<S: Sync, D: Serialize>(&self, subjects: &[S], detail: impl Fn(&S) -> D + Sync) -> String {
        let batch = |(nth, subjects): (usize, &[S])| {
            let details = embedded(&subjects.iter().map(&detail).collect::<Vec<_>>());
            if nth == 0 { details } else { packed(&details) }
        };
        let details: Vec<_> = subjects.par_chunks(BATCH).enumerate().map(batch).collect();
        let parts = [
            ("{style}", STYLE),
            ("{summary}", &embedded(self)),
            ("{details}", &details.join("\n")),
            ("{script}", SCRIPT),
        ];
        let (mut page, mut rest) = (String::new(), TEMPLATE);
        for (slot, content) in parts {
            let (before, after) = rest.split_once(slot).expect("the template has its slots in order");
            page.extend([before, content]);
            rest = after;
        }
        page + rest
    }
}

/// JSON on one line that cannot end its `<script>` element.
fn embedded(value: &impl Serialize) -> String {
    let mut json = Vec::new();
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut json, Inert)).expect("plain data");
    String::from_utf8(json).expect("JSON is UTF-8")
}

fn packed(text: &str) -> String {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(4));
    let bytes = encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).expect("writing to memory");
    BASE64_STANDARD.encode(bytes)
}

/// Escapes `<`, and spells out control characters, as a browser would show nothing of them.
struct Inert;

impl serde_json::ser::Formatter for Inert {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        out.write_all(text.replace('<', "\\u003c").as_bytes())
    }

    fn write_char_escape<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        escape: serde_json::ser::CharEscape,
    ) -> io::Result<()> {
        match escape {
            serde_json::ser::CharEscape::AsciiControl(byte) => {
                write!(out, "\\{}", printable(&char::from(byte).to_string()))
            }
            other => serde_json::ser::CompactFormatter.write_char_escape(out, other),
        }
    }
}
