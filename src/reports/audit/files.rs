//! The totals of each file of an audit.

use std::collections::HashMap;

use serde::Serialize;

use super::Audit;
use crate::reports::table::Table;

#[derive(Default, Serialize)]
pub(crate) struct FileSummary {
    pub file: String,
    pub functions: usize,
    pub findings: usize,
    pub fixable: usize,
    pub known: usize,
    pub unanalysed: usize,
    pub errors: usize,
}

impl Audit {
    /// Counts the findings and the gaps, in total and for each file. A baseline changes the counts.
    pub fn count(&mut self) {
        let positions: HashMap<_, _> = self.files.iter().map(|file| file.file.clone()).zip(0..).collect();
        for file in &mut self.files {
            (file.findings, file.fixable, file.known, file.unanalysed) = (0, 0, 0, 0);
        }
        for object in &self.objects {
            let (file, findings) =
                (&mut self.files[positions[&object.origin.file]], &self.findings[object.findings.clone()]);
            file.findings += findings.len();
            file.fixable += findings.iter().filter(|finding| finding.fixable).count();
            file.known += findings.iter().filter(|finding| !finding.is_new()).count();
        }
        self.unanalysed.iter().for_each(|gap| self.files[positions[&gap.origin.file]].unanalysed += 1);
        let total = |of: fn(&FileSummary) -> usize| self.files.iter().map(of).sum();
        (self.summary.findings, self.summary.fixable) = (total(|file| file.findings), total(|file| file.fixable));
        self.summary.known = total(|file| file.known);
    }
}

/// A row for each file. It has a column for new findings if there is a baseline, and one for errors if there are any.
pub(crate) fn table(audit: &Audit) -> Table {
    type Column = (&'static str, fn(&FileSummary) -> usize);
    let mut columns: Vec<Column> = vec![("findings", |file| file.findings), ("fixable", |file| file.fixable)];
    if audit.has_baseline() {
        columns.push(("new", |file| file.findings - file.known));
    }
    columns.extend::<[Column; 2]>([("functions", |file| file.functions), ("not analysed", |file| file.unanalysed)]);
    if audit.files.iter().any(|file| file.errors > 0) {
        columns.push(("errors", |file| file.errors));
    }
    let mut table = Table::new(columns.iter().map(|(heading, _)| heading), "file");
    audit.files.iter().for_each(|file| table.push(columns.iter().map(|(_, figure)| figure(file)), &*file.file));
    table
}
