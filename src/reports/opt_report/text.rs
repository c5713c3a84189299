//! Annotated source as text.

use std::borrow::Cow;
use std::io::{self, Write};

use padfn_binfmt::source::demangle_as_llvm;

use super::marks::Margin;
use super::{Annotations, NO_LOCATION, Report, Source, Style, shown};
use crate::terminal::{Palette, Tone, printable};

impl Report {
    /// Under `is_compat` it ends at the first source that could not be read.
    pub fn text(&self, sources: &[Source], palette: Palette) -> Vec<u8> {
        let mut out = Vec::new();
        _ = self.write(&mut out, sources, palette);
        out
    }

    fn write(&self, out: &mut Vec<u8>, sources: &[Source], palette: Palette) -> io::Result<()> {
        let write_heading = |out: &mut Vec<u8>, title: &str| {
            writeln!(out, "{}< {}", if out.is_empty() { "" } else { "\n" }, palette.paint(Tone::Strong, title))
        };
        for source in sources.iter().take_while(|source| source.text.is_ok() || !self.style.is_compat) {
            write_heading(out, &source.path.to_string_lossy())?;
            let (file, lines) = (source.annotations, source.lines(&self.style));
            let digits = lines.last().map_or(1, |(last, _)| last.to_string().len());
            let layout = Layout { style: &self.style, palette, file, digits, margin: file.marks.margin(&self.style) };
            let mut expected = None;
            for (number, text) in lines {
                if self.style.context.is_some() && expected.is_some_and(|expected| expected != number) {
                    writeln!(out, "{}", palette.paint(Tone::Faint, "--"))?;
                }
                layout.write_line(out, number, text)?;
                expected = number.checked_add(1);
            }
        }
        let mut unplaced = self.unplaced.on(0, &self.style).peekable();
        if unplaced.peek().is_some() {
            write_heading(out, NO_LOCATION)?;
        }
        unplaced.try_for_each(|note| writeln!(out, "  {}", note.text(palette)))
    }
}

/// The layout of one file's listing.
struct Layout<'l> {
    style: &'l Style,
    palette: Palette,
    file: &'l Annotations,
    digits: usize,
    margin: Margin,
}

impl Layout<'_> {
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
                writeln!(out, "{:digits$} {cells} | {}^", "", self.style.indent(text, column))?;
            }
        }
        out.extend(if is_group { &b" ]]\n"[..] } else { b"" });
        for note in self.file.notes.on(number, self.style) {
            let pointer = self.style.pointer(text, note.column);
            writeln!(out, "{:digits$} {} | {pointer} {}", "", self.margin.blank(), note.text(self.palette))?;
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
}
