//! A table of figures with a label on each row, as the summaries have.

use serde::Serialize;

use crate::terminal::{Palette, Tone, printable};

#[derive(Serialize)]
pub(crate) struct Table {
    /// The first holds the headings.
    rows: Vec<(Vec<String>, String)>,
}

impl Table {
    pub fn new(headings: impl IntoIterator<Item: ToString>, label: &str) -> Self {
        let mut table = Self { rows: Vec::new() };
        table.push(headings, label);
        table
    }

    pub fn push(&mut self, figures: impl IntoIterator<Item: ToString>, label: impl Into<String>) {
        self.rows.push((figures.into_iter().map(|figure| figure.to_string()).collect(), label.into()));
    }

    /// The figures flush right, and then the label. The headings stand out, and so do the last `totals` rows.
    pub fn text(&self, totals: usize, palette: Palette) -> String {
        let width = |column: usize| self.rows.iter().map(|(cells, _)| cells[column].len()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.rows[0].0.len()).map(width).collect();
        let line = |(nth, (cells, label)): (usize, &(Vec<String>, String))| {
            let figures: String = cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:>width$}  ")).collect();
            match nth == 0 || nth + totals >= self.rows.len() {
                true => format!("{}\n", palette.paint(Tone::Strong, figures + label)),
                false => format!("{figures}{}\n", printable(label)),
            }
        };
        self.rows.iter().enumerate().map(line).collect()
    }
}
