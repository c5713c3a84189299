//! GCC's optimisation records: gzipped JSON, which holds a header, the tree of passes and the records.
//!
//! Most records are a pass's trace of its own work, nested in scopes or without a location. The rest are read, and are what
//! `-fopt-info` prints.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use super::{GROWTH_LIMIT, Kind, Position, Record, text_limit};
use crate::files::documents;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const FORMAT: &str = "1";

#[derive(Deserialize)]
struct Header {
    format: String,
}

#[derive(Deserialize)]
struct Pass {
    id: String,
    name: String,
    #[serde(default)]
    children: Vec<Pass>,
}

#[derive(Deserialize)]
struct Entry {
    kind: String,
    message: Vec<Item>,
    pass: Option<String>,
    function: Option<String>,
    location: Option<Location>,
    count: Option<Count>,
    /// Of the entries in a scope, only the successes.
    #[serde(default, deserialize_with = "successes")]
    children: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Item {
    Text(String),
    Code {
        #[serde(alias = "stmt")]
        expr: String,
    },
    /// A name and a serial number, such as `main/3`.
    Symbol {
        symtab_node: String,
    },
}

impl Item {
    fn text(&self) -> &str {
        let (Self::Text(text) | Self::Code { expr: text } | Self::Symbol { symtab_node: text }) = self;
        text
    }
}

/// The inliner works on the whole program, so only its messages name a function: `f/1 into main/3`, or `main/3 -> f/1`.
fn caller(message: &[Item]) -> Option<&str> {
    let symbol = message.windows(2).find_map(|pair| match pair {
        [Item::Text(words), Item::Symbol { symtab_node }] if words.ends_with(" into ") => Some(symtab_node),
        [Item::Symbol { symtab_node }, Item::Text(words)] if words.starts_with(" -> ") => Some(symtab_node),
        _ => None,
    });
    Some(symbol?.rsplit_once('/')?.0)
}

#[derive(Deserialize)]
struct Location {
    /// GCC writes null for a built-in location.
    file: Option<String>,
    line: u32,
    column: u32,
}

#[derive(Deserialize)]
struct Count {
    value: f64,
    quality: String,
}

fn successes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Entry>, D::Error> {
    let all = Vec::<Entry>::deserialize(deserializer)?.into_iter().flat_map(Entry::flatten);
    Ok(all.filter(|entry| entry.kind == "success").collect())
}

pub(super) fn recognises(bytes: &[u8]) -> bool {
    const HEAD: usize = 64;
    bytes.starts_with(GZIP_MAGIC) || documents::decode(&bytes[..bytes.len().min(HEAD)]).trim_start().starts_with('[')
}

pub(super) fn read(bytes: &[u8], take: &mut dyn FnMut(Record)) -> Result<(), String> {
    let unpacked = bytes.starts_with(GZIP_MAGIC).then(|| gunzip(bytes)).transpose()?;
    let (header, passes, entries): (Header, Vec<Pass>, Vec<Entry>) =
        serde_json::from_str(&documents::decode(unpacked.as_deref().unwrap_or(bytes)))
            .map_err(|error| format!("not GCC's optimisation records: {error}"))?;
    if header.format != FORMAT {
        return Err(format!("GCC's optimisation records of format {} need a later padfn", header.format));
    }
    let (mut names, mut pending) = (HashMap::new(), passes);
    while let Some(Pass { id, name, children }) = pending.pop() {
        names.insert(id, Arc::from(name));
        pending.extend(children);
    }
    let records = entries.into_iter().flat_map(Entry::flatten).filter_map(|entry| entry.into_record(&names));
    let records: Vec<_> = records.collect();
    // Even with no profile, GCC gives a count of zero to code that it takes for cold.
    let has_profile = records.iter().any(|record| record.hotness > Some(0));
    records.into_iter().for_each(|record| take(Record { hotness: record.hotness.filter(|_| has_profile), ..record }));
    Ok(())
}

fn gunzip(bytes: &[u8]) -> Result<Vec<u8>, String> {
    let (mut text, limit) = (Vec::new(), text_limit(bytes));
    let mut reader = flate2::read::GzDecoder::new(bytes).take(limit as u64 + 1);
    reader.read_to_end(&mut text).map_err(|error| format!("the gzip stream is damaged or cut short: {error}"))?;
    match text.len() > limit {
        true => Err(format!("the records' text is past the limit of {GROWTH_LIMIT} times the file's size")),
        false => Ok(text),
    }
}

impl Entry {
    fn flatten(mut self) -> impl Iterator<Item = Self> {
        let children = std::mem::take(&mut self.children);
        [self].into_iter().chain(children)
    }

    /// `passes` has the name for each identifier.
    fn into_record(self, passes: &HashMap<String, Arc<str>>) -> Option<Record> {
        let position =
            self.location.and_then(|at| Some(Position { file: at.file?.into(), line: at.line, column: at.column }));
        let kind = match &*self.kind {
            "success" => Kind::Passed,
            "failure" => Kind::Missed,
            "note" if position.is_some() => Kind::Analysis,
            _ => return None,
        };
        // GCC appends to a message whatever its passes print before the next one.
        let text: String = self.message.iter().map(Item::text).collect();
        let message = text.lines().map(str::trim).find(|line| !line.is_empty())?;
        Some(Record {
            kind,
            pass: self.pass.and_then(|id| passes.get(&id).cloned()).unwrap_or_default(),
            name: Arc::default(),
            function: self.function.as_deref().or(caller(&self.message)).unwrap_or_default().into(),
            position,
            hotness: self.count.and_then(|count| count.hotness()),
            is_from_gcc: true,
            arguments: vec![("String".into(), message.into())],
        })
    }
}

impl Count {
    /// Without a profile, GCC only guesses how a block compares with the others of its function.
    fn hotness(&self) -> Option<u64> {
        match &*self.quality {
            "precise" | "adjusted" | "afdo" | "guessed" => Some(self.value as u64),
            // The profile says that the function never ran.
            quality if quality.starts_with("guessed_global0") => Some(0),
            _ => None,
        }
    }
}
