//! Text in columns, and numbers as llvm-mca rounds them.

use std::fmt::{Display, Write};

#[derive(Default)]
pub(crate) struct Page(pub String);

/// Rounds half up to `digits` places.
pub(crate) fn rounded(value: f64, digits: i32) -> f64 {
    let scale = 10f64.powi(digits);
    (value * scale + 0.5).floor() / scale
}

/// A whole number has no point, as in llvm-mca's JSON.
pub(crate) fn json_number(value: f64) -> serde_json::Value {
    if value.fract() == 0.0 { (value as u64).into() } else { value.into() }
}

impl Page {
    pub fn text(&mut self, text: &str) -> &mut Page {
        self.0 += text;
        self
    }

    pub fn put(&mut self, item: impl Display) -> &mut Page {
        _ = write!(self.0, "{item}");
        self
    }

    /// A number that is not negative, rounded half up.
    pub fn fixed(&mut self, value: f64, digits: u32) -> &mut Page {
        let scale = 10u64.pow(digits);
        let whole = (value * scale as f64 + 0.5) as u64;
        self.put(format_args!("{}.{:02$}", whole / scale, whole % scale, digits as usize))
    }

    pub fn percent(&mut self, part: u64, whole: u64) -> &mut Page {
        if whole == 0 {
            return self.text(if part == 0 { "-nan%" } else { "inf%" });
        }
        self.fixed(part as f64 / whole as f64 * 100.0, 1).text("%")
    }

    pub fn spaces(&mut self, count: usize) -> &mut Page {
        const SPACES: &str = "                ";
        (0..count).step_by(SPACES.len()).for_each(|done| self.0 += &SPACES[..SPACES.len().min(count - done)]);
        self
    }

    /// Moves on to a column, by at least one space. As in LLVM, a tab that is on a stop already has no width.
    pub fn column(&mut self, column: usize) -> &mut Page {
        let line = &self.0[self.0.rfind('\n').map_or(0, |at| at + 1)..];
        let at = line.chars().fold(0, |at: usize, letter| if letter == '\t' { at.next_multiple_of(8) } else { at + 1 });
        self.spaces(column.saturating_sub(at).max(1))
    }

    /// Writes a cell and fills it to `width`, with at least one space.
    pub fn cell(&mut self, width: usize, write: impl FnOnce(&mut Page) -> &mut Page) -> &mut Page {
        let start = self.0.len();
        write(self);
        self.spaces((start + width).saturating_sub(self.0.len()).max(1))
    }
}

/// How many cycles saw each count.
#[derive(Clone, Debug, Default)]
pub(super) struct Histogram {
    pub current: usize,
    pub cycles: Vec<u64>,
}

impl Histogram {
    pub fn end_cycle(&mut self) {
        let count = std::mem::take(&mut self.current);
        self.cycles.resize(self.cycles.len().max(count + 1), 0);
        self.cycles[count] += 1;
    }

    pub fn total(&self) -> u64 {
        self.cycles.iter().sum()
    }

    /// `gap` is the space after a count. llvm-mca rounds a tie up in one of its histograms, and to even in the others.
    pub fn print(&self, page: &mut Page, gap: impl Fn(usize) -> usize, rounds_up: bool) {
        for (count, &cycles) in self.cycles.iter().enumerate().filter(|entry| *entry.1 != 0) {
            let share = cycles as f64 / self.total() as f64 * 100.0;
            let share = if rounds_up { rounded(share, 1) } else { share };
            page.put(format_args!(" {count},")).spaces(gap(count)).put(format_args!("{cycles}  ({share:.1}%)\n"));
        }
    }
}
