//! Remarks in words, below the lines that they are about.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Style;
use crate::remarks::{Kind, Record};
use crate::terminal::{Tone, printable};

/// Past this many, the functions that share a note are only counted.
const FUNCTIONS_NAMED: usize = 3;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Note {
    pub column: u32,
    kind: Kind,
    pass: Arc<str>,
    name: Arc<str>,
    pieces: Vec<Arc<str>>,
}

/// The notes of one file by line, each with the functions that have it. Line 0 holds those with no line.
#[derive(Default)]
pub(super) struct Notes(pub BTreeMap<u32, BTreeMap<Note, BTreeSet<Arc<str>>>>);

impl Notes {
    pub fn add(&mut self, record: Record) {
        let (line, column) = record.position.map_or((0, 0), |at| (at.line, at.column));
        let pieces = record.arguments.into_iter().map(|(_, value)| value).collect();
        let note = Note { column, kind: record.kind, pass: record.pass, name: record.name, pieces };
        self.0.entry(line).or_default().entry(note).or_default().insert(record.function);
    }
}

impl Note {
    pub fn text(&self, functions: &BTreeSet<Arc<str>>, style: &Style) -> String {
        let tone = match self.kind {
            Kind::Passed => Tone::Good,
            Kind::Missed => Tone::Warning,
            Kind::Analysis => Tone::Faint,
            Kind::Failure => Tone::Bad,
        };
        let label = format!("{} {}", self.kind.tag().to_lowercase(), self.pass);
        let message: String = self.pieces.iter().map(|piece| style.name(piece)).collect();
        let words: Vec<_> =
            if message.trim().is_empty() { vec![&*self.name] } else { message.split_whitespace().collect() };
        let mut names: Vec<_> = functions.iter().take(FUNCTIONS_NAMED).map(|function| style.name(function)).collect();
        if functions.len() > FUNCTIONS_NAMED {
            names.push(format!("and {} more", functions.len() - FUNCTIONS_NAMED).into());
        }
        let (label, names) = (style.palette.paint(tone, label.trim_end()), format!("[{}]", names.join(", ")));
        format!("{label}: {} {}", printable(&words.join(" ")), style.palette.paint(Tone::Faint, names))
    }
}
