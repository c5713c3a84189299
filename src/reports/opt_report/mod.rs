//! Source files, annotated with remarks.

mod marks;
mod notes;
mod summary;
mod text;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use padfn_binfmt::source::demangle;
use serde::Serialize;

use crate::error::{Context, Result};
use crate::files::documents;
use crate::reports::remarks::Record;
use crate::terminal::printable;
use marks::Marks;
pub(crate) use notes::Note;
use notes::Notes;
use summary::Summary;

/// A caret stops here, whatever column a remark claims.
const COLUMN_LIMIT: u32 = 1 << 16;
/// It stands in place of a file's name.
const NO_LOCATION: &str = "(no source location)";
const JSON_VERSION: u32 = 1;

pub(crate) struct Style {
    /// Exactly llvm-opt-report's output.
    pub is_compat: bool,
    pub is_succinct: bool,
    pub demangles: bool,
    /// How many lines are shown on each side of a remark. `None` for all.
    pub context: Option<u32>,
    /// What the relative paths in remarks are relative to.
    pub root: PathBuf,
}

impl Style {
    fn name<'n>(&self, symbol: &'n str) -> Cow<'n, str> {
        if self.demangles { demangle(symbol) } else { symbol.into() }
    }

    /// The space ahead of a caret. A column counts bytes.
    fn indent(&self, text: &[u8], column: u32) -> String {
        let bytes = column.clamp(1, COLUMN_LIMIT) as usize - 1;
        if self.is_compat {
            return " ".repeat(bytes);
        }
        shown(&text[..bytes.min(text.len())]).chars().map(|letter| if letter == '\t' { '\t' } else { ' ' }).collect()
    }

    /// What leads a note: a caret below its column, or a dash if it has none.
    fn pointer(&self, text: &[u8], column: u32) -> String {
        if column == 0 || text.is_empty() { "-".into() } else { self.indent(text, column) + "^" }
    }
}

#[derive(Default)]
struct Annotations {
    marks: Marks,
    notes: Notes,
}

pub(crate) struct Report {
    style: Style,
    pub summary: Summary,
    /// By the name that the first remark on a file gave it.
    files: BTreeMap<Arc<str>, Annotations>,
    /// That name, for each spelling of a path and for each real file.
    by_spelling: HashMap<Arc<str>, Arc<str>>,
    by_file: HashMap<PathBuf, Arc<str>>,
    unplaced: Notes,
}

/// A file that has remarks.
pub(crate) struct Source<'r> {
    name: &'r str,
    pub path: PathBuf,
    pub text: Result<Vec<u8>>,
    annotations: &'r Annotations,
}

/// A file with its notes, for a page to lay out.
pub(crate) struct AnnotatedFile<'r> {
    pub name: &'r str,
    pub lines: Vec<AnnotatedLine>,
}

pub(crate) struct AnnotatedLine {
    /// Zero for the notes that have no line.
    pub number: u32,
    pub margin: String,
    pub text: String,
    /// Each with what points at its column.
    pub notes: Vec<(String, Note)>,
}

impl Report {
    pub fn new(style: Style) -> Self {
        Self {
            style,
            summary: Summary::default(),
            files: BTreeMap::new(),
            by_spelling: HashMap::new(),
            by_file: HashMap::new(),
            unplaced: Notes::default(),
        }
    }

    pub fn add(&mut self, record: Record) {
        let Style { is_compat, is_succinct, .. } = self.style;
        match &record.position {
            Some(at) if is_compat && Marks::is_for(&record) => {
                self.files.entry(at.file.clone()).or_default().marks.add(&record, is_succinct);
            }
            _ if is_compat => {}
            Some(at) if !at.file.is_empty() => {
                let name = self.first_name(&at.file);
                self.summary.add(record.kind, &record.pass, name.clone());
                let file = self.files.entry(name).or_default();
                file.marks.add(&record, is_succinct);
                file.notes.add(record);
            }
            _ => {
                self.summary.add(record.kind, &record.pass, NO_LOCATION.into());
                self.unplaced.add(Record { position: None, ..record });
            }
        }
    }

    fn first_name(&mut self, spelling: &Arc<str>) -> Arc<str> {
        let find = || {
            let path = self.style.root.join(&**spelling);
            self.by_file.entry(path.canonicalize().unwrap_or(path)).or_insert_with(|| spelling.clone()).clone()
        };
        self.by_spelling.entry(spelling.clone()).or_insert_with(find).clone()
    }

    /// Reads the files that have remarks.
    pub fn sources(&self) -> Vec<Source<'_>> {
        let mut sources = Vec::new();
        for (name, annotations) in &self.files {
            let path = self.style.root.join(&**name);
            sources.push(Source { name, text: read_source(&path, &self.style), path, annotations });
        }
        sources
    }

    /// The remarks with no location come last, as a file of one empty line.
    pub fn annotate<'r>(&self, sources: &'r [Source]) -> Vec<AnnotatedFile<'r>> {
        let line = |notes: &Notes, number: u32, margin: String, text: &[u8]| AnnotatedLine {
            number,
            margin,
            text: shown(text),
            notes: notes.on(number, &self.style).map(|note| (self.style.pointer(text, note.column), note)).collect(),
        };
        let file = |source: &'r Source| {
            let Annotations { marks, notes } = source.annotations;
            let margin = marks.margin(&self.style);
            let lines = source.lines(&self.style).into_iter();
            let lines = lines.map(|(number, text)| line(notes, number, margin.overall(marks, number), text));
            AnnotatedFile { name: source.name, lines: lines.collect() }
        };
        let unplaced = self.unplaced.lines().map(|number| line(&self.unplaced, number, String::new(), b""));
        let unplaced = unplaced.map(|line| AnnotatedFile { name: NO_LOCATION, lines: vec![line] });
        sources.iter().map(file).chain(unplaced).collect()
    }

    pub fn json(&self) -> String {
        #[derive(Serialize)]
        struct Remark<'r> {
            file: Option<&'r str>,
            line: u32,
            #[serde(flatten)]
            note: Note,
        }
        #[derive(Serialize)]
        struct Document<'r> {
            version: u32,
            summary: &'r Summary,
            remarks: Vec<Remark<'r>>,
        }
        let mut remarks = Vec::new();
        let placed = self.files.iter().map(|(name, file)| (Some(&**name), &file.notes));
        for (file, notes) in placed.chain([(None, &self.unplaced)]) {
            for line in notes.lines() {
                remarks.extend(notes.on(line, &self.style).map(|note| Remark { file, line, note }));
            }
        }
        documents::json(&Document { version: JSON_VERSION, summary: &self.summary, remarks })
    }
}

impl Source<'_> {
    /// The lines to show, with their numbers. One that has notes and is not in the file is empty.
    fn lines(&self, style: &Style) -> Vec<(u32, &[u8])> {
        let notes = &self.annotations.notes;
        let mut lines: BTreeMap<u32, &[u8]> = (1..).zip(self.text.as_deref().unwrap_or_default().lines()).collect();
        notes.lines().for_each(|number| _ = lines.entry(number).or_default());
        let is_shown = |&(number, _): &(u32, _)| style.context.is_none_or(|context| notes.are_near(number, context));
        lines.into_iter().filter(is_shown).collect()
    }
}

/// A remark may name any path, so only plain files are opened.
fn read_source(path: &Path, style: &Style) -> Result<Vec<u8>> {
    if !path.metadata().about(path)?.is_file() {
        return Err("not a source file").about(path);
    }
    let bytes = std::fs::read(path).about(path)?;
    Ok(match style.is_compat {
        // To LLVM, a NUL ends the file.
        true => bytes[..bytes.find_byte(0).unwrap_or(bytes.len())].into(),
        false => documents::decode(&bytes).into_owned().into_bytes(),
    })
}

/// Source with its control characters spelled out, but for tabs.
fn shown(text: &[u8]) -> String {
    text.to_str_lossy().split('\t').map(printable).collect::<Vec<_>>().join("\t")
}
