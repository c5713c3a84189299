//! Reports as one HTML page that needs no other file.
//!
//! The page holds data as JSON, and a script that draws it. Users' text thus never becomes markup, and with many functions
//! only what is in view is ever built.

pub(crate) mod audit;
mod detail;
pub(crate) mod mca;
pub(crate) mod rewrite;

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::Value;

use crate::survey::Origin;
use crate::terminal::printable;
use detail::Detail;

const TEMPLATE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = concat!(include_str!("draw.js"), include_str!("table.js"));
/// Details are stored in batches of this many, one on a line, as `table.js` knows. All but the first are compressed, which
/// keeps a large page quick to load and a small one readable.
const BATCH: usize = 128;

/// A row of the table, and what opens from it.
pub(crate) struct Entry {
    /// Strings, numbers and nulls.
    cells: Vec<Value>,
    detail: Detail,
}

#[derive(Default, Serialize)]
struct Page {
    title: String,
    note: String,
    totals: Vec<(&'static str, String)>,
    columns: Vec<&'static str>,
    rows: Vec<Vec<Value>>,
    /// Each with its title.
    lists: Vec<(&'static str, Vec<String>)>,
    #[serde(skip)]
    details: Vec<Detail>,
}

impl Page {
    fn add(&mut self, entry: Entry) {
        self.rows.push(entry.cells);
        self.details.push(entry.detail);
    }

    /// Names the objects in the title if there is one file, and in a column if there are several objects.
    fn add_objects(&mut self, objects: Vec<(Origin, Vec<Entry>)>) {
        if let Some((first, _)) =
            objects.first().filter(|(first, _)| objects.iter().all(|(other, _)| other.file == first.file))
        {
            self.title = format!("{}: {}", self.title, first.file);
        }
        let has_column = objects.len() > 1;
        self.columns.extend(has_column.then_some("Object"));
        for (origin, entries) in objects {
            for mut entry in entries {
                entry.cells.extend(has_column.then(|| origin.member.as_deref().unwrap_or(&origin.file).into()));
                entry.detail.notes.insert(0, format!("{origin}, at {:#x}", entry.detail.address));
                self.add(entry);
            }
        }
    }

    fn render(&self) -> String {
        let batch = |(nth, details)| if nth == 0 { embedded(&details) } else { packed(&embedded(&details)) };
        let details: Vec<_> = self.details.par_chunks(BATCH).enumerate().map(batch).collect();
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
