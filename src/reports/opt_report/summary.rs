//! How many remarks of each kind there are, by pass and by file.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use crate::reports::remarks::Kind;
use crate::reports::table::Table;
use crate::terminal::Palette;

#[derive(Default, Clone, Copy, Serialize)]
pub(crate) struct Tally {
    pub passed: usize,
    pub missed: usize,
    pub analysis: usize,
    pub failure: usize,
}

impl Tally {
    const HEADINGS: [&str; 5] = ["passed", "missed", "analysis", "failure", "total"];

    fn add(&mut self, kind: Kind) {
        *match kind {
            Kind::Passed => &mut self.passed,
            Kind::Missed => &mut self.missed,
            Kind::Analysis => &mut self.analysis,
            Kind::Failure => &mut self.failure,
        } += 1;
    }

    pub fn total(self) -> usize {
        self.passed + self.missed + self.analysis + self.failure
    }

    fn figures(self) -> [usize; 5] {
        [self.passed, self.missed, self.analysis, self.failure, self.total()]
    }
}

/// It counts each remark, also those that the listing shows as one.
#[derive(Default, Serialize)]
pub(crate) struct Summary {
    pub total: Tally,
    passes: BTreeMap<Arc<str>, Tally>,
    files: BTreeMap<Arc<str>, Tally>,
}

impl Summary {
    pub(super) fn add(&mut self, kind: Kind, pass: &Arc<str>, file: Arc<str>) {
        self.total.add(kind);
        self.passes.entry(pass.clone()).or_default().add(kind);
        self.files.entry(file).or_default().add(kind);
    }

    pub fn by_pass(&self) -> Table {
        table(&self.passes, "pass")
    }

    pub fn by_file(&self) -> Table {
        table(&self.files, "file")
    }

    pub fn text(&self, palette: Palette) -> String {
        let text = |mut table: Table| {
            table.push(self.total.figures(), "total");
            table.text(1, palette)
        };
        [self.by_pass(), self.by_file()].map(text).join("\n")
    }
}

/// The rows with the most remarks come first.
fn table(tallies: &BTreeMap<Arc<str>, Tally>, label: &str) -> Table {
    let mut rows: Vec<_> = tallies.iter().collect();
    rows.sort_by_key(|(_, tally)| Reverse(tally.total()));
    let mut table = Table::new(Tally::HEADINGS, label);
    rows.into_iter().for_each(|(name, tally)| table.push(tally.figures(), &**name));
    table
}
