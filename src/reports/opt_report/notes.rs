//! Remarks in words, below the lines that they are about.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::Style;
use crate::reports::remarks::{Kind, Record};
use crate::terminal::{Palette, Tone, printable};

/// Past this many, the functions that share a note are only counted.
const FUNCTIONS_NAMED: usize = 3;

/// What remarks have in common if they are shown as one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Wording {
    column: u32,
    kind: Kind,
    pass: Arc<str>,
    name: Arc<str>,
    pieces: Vec<Arc<str>>,
}

#[derive(Default)]
struct Occurrences {
    functions: BTreeSet<Arc<str>>,
    /// The greatest.
    hotness: Option<u64>,
}

/// The notes of one file by line. Line 0 holds those with no line.
#[derive(Default)]
pub(super) struct Notes(BTreeMap<u32, BTreeMap<Wording, Occurrences>>);

/// A remark as it is shown, for all the functions that have it.
#[derive(Serialize)]
pub(crate) struct Note {
    pub column: u32,
    pub kind: Kind,
    pub pass: Arc<str>,
    pub message: String,
    pub hotness: Option<u64>,
    pub functions: Vec<String>,
}

impl Notes {
    pub fn add(&mut self, record: Record) {
        let (line, column) = record.position.map_or((0, 0), |at| (at.line, at.column));
        let pieces = record.arguments.into_iter().map(|(_, value)| value).collect();
        let wording = Wording { column, kind: record.kind, pass: record.pass, name: record.name, pieces };
        let occurrences = self.0.entry(line).or_default().entry(wording).or_default();
        occurrences.functions.extend(Some(record.function).filter(|name| !name.is_empty()));
        occurrences.hotness = occurrences.hotness.max(record.hotness);
    }

    /// The lines that have notes, in order.
    pub fn lines(&self) -> impl Iterator<Item = u32> {
        self.0.keys().copied()
    }

    /// Whether a line with notes is at most `distance` lines from this one.
    pub fn are_near(&self, line: u32, distance: u32) -> bool {
        self.0.range(line.saturating_sub(distance)..=line.saturating_add(distance)).next().is_some()
    }

    pub fn on(&self, line: u32, style: &Style) -> impl Iterator<Item = Note> {
        self.0.get(&line).into_iter().flatten().map(|(wording, occurrences)| {
            let message: String = wording.pieces.iter().map(|piece| style.name(piece)).collect();
            let words: Vec<_> = message.split_whitespace().collect();
            Note {
                column: wording.column,
                kind: wording.kind,
                pass: wording.pass.clone(),
                message: if words.is_empty() { wording.name.to_string() } else { words.join(" ") },
                hotness: occurrences.hotness,
                functions: occurrences.functions.iter().map(|function| style.name(function).into()).collect(),
            }
        })
    }
}

impl Note {
    pub fn text(&self, palette: Palette) -> String {
        let tone = match self.kind {
            Kind::Passed => Tone::Good,
            Kind::Missed => Tone::Warning,
            Kind::Analysis => Tone::Faint,
            Kind::Failure => Tone::Bad,
        };
        let label = format!("{} {}", self.kind.tag().to_lowercase(), self.pass);
        let mut text = format!("{}: {}", palette.paint(tone, label.trim_end()), printable(&self.message));
        let hotness = self.hotness.map(|hotness| format!("(hotness {hotness})"));
        for aside in hotness.into_iter().chain(self.function_list()) {
            text += &format!(" {}", palette.paint(Tone::Faint, aside));
        }
        text
    }

    /// In brackets. `None` if the remark names no function.
    pub fn function_list(&self) -> Option<String> {
        let more = self.functions.len().saturating_sub(FUNCTIONS_NAMED);
        let named = self.functions.iter().take(FUNCTIONS_NAMED).cloned();
        let names: Vec<_> = named.chain((more > 0).then(|| format!("and {more} more"))).collect();
        (!names.is_empty()).then(|| format!("[{}]", names.join(", ")))
    }
}
