//! Source files, annotated with remarks.

mod marks;
mod notes;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use padfn_binfmt::source::{demangle, demangle_as_llvm};

use crate::documents;
use crate::error::{Context, Error, Result};
use crate::remarks::Record;
use crate::terminal::{Palette, Tone, printable};
use marks::{Margin, Marks};
use notes::Notes;

/// A caret stops here, whatever column a remark claims.
const COLUMN_LIMIT: u32 = 1 << 16;

pub(crate) struct Style {
    /// Exactly llvm-opt-report's output.
    pub is_compat: bool,
    pub is_succinct: bool,
    pub demangles: bool,
    /// What the relative paths in remarks are relative to.
    pub root: PathBuf,
    pub palette: Palette,
}

impl Style {
    fn name<'n>(&self, symbol: &'n str) -> Cow<'n, str> {
        if self.demangles { demangle(symbol) } else { symbol.into() }
    }
}

#[derive(Default)]
struct Annotations {
    marks: Marks,
    notes: Notes,
}

pub(crate) struct Report {
    style: Style,
    /// By the name that the first remark on a file gave it.
    files: BTreeMap<Arc<str>, Annotations>,
    /// That name, for each spelling of a path and for each real file.
    by_spelling: HashMap<Arc<str>, Arc<str>>,
    by_file: HashMap<PathBuf, Arc<str>>,
    unplaced: Notes,
}

impl Report {
    pub fn new(style: Style) -> Self {
        Self {
            style,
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
                let file = self.files.entry(name).or_default();
                file.marks.add(&record, is_succinct);
                file.notes.add(record);
            }
            _ => self.unplaced.add(Record { position: None, ..record }),
        }
    }

    fn first_name(&mut self, spelling: &Arc<str>) -> Arc<str> {
        let find = || {
            let path = self.style.root.join(&**spelling);
            self.by_file.entry(path.canonicalize().unwrap_or(path)).or_insert_with(|| spelling.clone()).clone()
        };
        self.by_spelling.entry(spelling.clone()).or_insert_with(find).clone()
    }

    /// The text, and the source files that could not be read. Under `is_compat` it ends at the first of those.
    pub fn render(&self) -> (Vec<u8>, Vec<Error>) {
        let (mut out, mut unread) = (Vec::new(), Vec::new());
        for (name, annotations) in &self.files {
            let path = self.style.root.join(&**name);
            let source = read_source(&path).map_err(|error| unread.push(error)).ok();
            if source.is_none() && self.style.is_compat {
                break;
            }
            _ = self.write_file(&mut out, &path.to_string_lossy(), source.as_deref(), annotations);
        }
        if !self.unplaced.0.is_empty() {
            _ = self.write_heading(&mut out, "(no source location)");
            for (note, functions) in self.unplaced.0.values().flatten() {
                _ = writeln!(out, "  {}", note.text(functions, &self.style));
            }
        }
        (out, unread)
    }

    fn write_heading(&self, out: &mut Vec<u8>, title: &str) -> io::Result<()> {
        let gap = if out.is_empty() { "" } else { "\n" };
        writeln!(out, "{gap}< {}", self.style.palette.paint(Tone::Strong, title))
    }

    fn write_file(&self, out: &mut Vec<u8>, title: &str, source: Option<&[u8]>, file: &Annotations) -> io::Result<()> {
        self.write_heading(out, title)?;
        let source = match source.unwrap_or_default() {
            // To LLVM, a NUL ends the file.
            bytes if self.style.is_compat => Cow::Borrowed(&bytes[..bytes.find_byte(0).unwrap_or(bytes.len())]),
            bytes => Cow::Owned(documents::decode(bytes).into_owned().into_bytes()),
        };
        let mut lines: BTreeMap<u32, &[u8]> = (1..).zip(source.lines()).collect();
        for &number in file.notes.0.keys() {
            lines.entry(number).or_default();
        }
        let digits = lines.last_key_value().map_or(1, |(last, _)| last.to_string().len());
        let page = Page { style: &self.style, file, digits, margin: file.marks.margin(self.style.is_succinct) };
        lines.into_iter().try_for_each(|(number, text)| page.write_line(out, number, text))
    }
}

/// A remark may name any path, so only plain files are opened.
fn read_source(path: &Path) -> Result<Vec<u8>> {
    if !path.metadata().about(path)?.is_file() {
        return Err("not a source file").about(path);
    }
    std::fs::read(path).about(path)
}

/// The layout of one file's listing.
struct Page<'p> {
    style: &'p Style,
    file: &'p Annotations,
    digits: usize,
    margin: Margin,
}

impl Page<'_> {
    fn write_line(&self, out: &mut Vec<u8>, number: u32, text: &[u8]) -> io::Result<()> {
        let (digits, variants) = (self.digits, self.file.marks.variants(number));
        let is_group = variants.len() > 1;
        out.extend(if is_group { &b" [[\n"[..] } else { b"" });
        for variant in variants {
            if is_group {
                let names: Vec<_> = variant.functions.iter().map(|function| self.function(function)).collect();
                writeln!(out, "  > {}:", printable(&names.join(", ")))?;
            }
            let (own, carets) = self.margin.rows(variant.sites);
            write!(out, "{number:>digits$} {own} | ")?;
            out.extend(if self.style.is_compat { text.to_vec() } else { shown(text).into_bytes() });
            out.push(b'\n');
            for (cells, column) in carets {
                writeln!(out, "{:digits$} {cells} | {}^", "", self.indent(text, column))?;
            }
        }
        out.extend(if is_group { &b" ]]\n"[..] } else { b"" });
        for (note, functions) in self.file.notes.0.get(&number).into_iter().flatten() {
            let pointer =
                if note.column == 0 || text.is_empty() { "-".into() } else { self.indent(text, note.column) + "^" };
            writeln!(out, "{:digits$} {} | {pointer} {}", "", self.margin.blank(), note.text(functions, self.style))?;
        }
        Ok(())
    }

    fn function<'n>(&self, symbol: &'n str) -> Cow<'n, str> {
        match self.style {
            // LLVM knows no other scheme here, and takes a C function named `f` for the type `float`.
            Style { is_compat: true, demangles: true, .. } => {
                demangle_as_llvm(symbol).map_or(symbol.into(), Cow::Owned)
            }
            style => style.name(symbol),
        }
    }

    /// The space ahead of a caret. A column counts bytes.
    fn indent(&self, text: &[u8], column: u32) -> String {
        let bytes = column.clamp(1, COLUMN_LIMIT) as usize - 1;
        if self.style.is_compat {
            return " ".repeat(bytes);
        }
        shown(&text[..bytes.min(text.len())]).chars().map(|letter| if letter == '\t' { '\t' } else { ' ' }).collect()
    }
}

/// Source with its control characters spelled out, but for tabs.
fn shown(text: &[u8]) -> String {
    text.to_str_lossy().split('\t').map(printable).collect::<Vec<_>>().join("\t")
}
