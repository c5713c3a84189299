//! What a rewrite notes of each object for `--remarks` and `--report`, while the object is at hand.

use std::path::Path;

use padfn_binfmt::source::{Lines, demangle};
use padfn_binfmt::{Function, Object, Program, Reason, Result, Rewritten};
use padfn_passes::{Findings, PadShort};

use crate::html::audit::Drawing;
use crate::html::{self, Entry};
use crate::location;
use crate::mca::report::{FunctionReport, LeftAlone, ObjectReport, counterparts};
use crate::remarks::{self, Record};

/// Which records the user asked for. None costs anything otherwise.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Wanted<'w> {
    pub remarks: bool,
    pub report: bool,
    /// Entries for the HTML page, with the pass that shows the paths of a function that is left alone.
    pub drawings: Option<&'w PadShort>,
}

#[derive(Default)]
pub(crate) struct Records {
    pub remarks: Vec<Record>,
    /// It has no name yet.
    pub report: Option<ObjectReport>,
    pub entries: Vec<Entry>,
}

impl Wanted<'_> {
    pub fn take(
        self,
        input: &Path,
        object: &Object,
        program: &Program,
        functions: &[Function],
        findings: &Findings,
        rewritten: &Rewritten,
    ) -> Result<Box<Records>> {
        let mut records = Box::<Records>::default();
        if findings.functions.is_empty() || !(self.remarks || self.report) {
            return Ok(records);
        }
        let lines = location::lines(object, input);
        if self.remarks {
            records.remarks = remarks::of_passes(functions, findings, &lines);
        }
        if !self.report {
            return Ok(records);
        }
        let left_alone = |&(index, reason): &(usize, Reason)| LeftAlone {
            function: demangle(&lines.name(&functions[index])).into(),
            code: reason.code(),
            reason: reason.to_string(),
        };
        let left_alone = rewritten.refused.iter().map(left_alone).collect();
        let mut report =
            ObjectReport { name: String::new(), bytes_added: rewritten.growth, functions: Vec::new(), left_alone };
        if let Some(bytes) = &rewritten.bytes {
            let output = Object::read(bytes)?;
            let lifted = Program::lift(&output)?;
            report.functions = FunctionReport::all(program, &lifted, &rewritten.changed);
            for function in &mut report.functions {
                function.name = demangle(&lines.name(&functions[function.index])).into();
            }
            if self.drawings.is_some() {
                records.entries =
                    draw(&report.functions, (program, &lines), (&lifted, &location::lines(&output, input)));
            }
        }
        for (pass, &(index, reason)) in
            self.drawings.iter().flat_map(|pass| std::iter::repeat(pass).zip(&rewritten.refused))
        {
            let function = functions[index].unedited();
            let drawing = Drawing::new(program, &function, pass.short_returns(&function), &lines);
            records.entries.push(html::rewrite::left_alone(drawing, reason));
        }
        records.report = Some(report);
        Ok(records)
    }
}

fn draw(reports: &[FunctionReport], input: (&Program, &Lines), output: (&Program, &Lines)) -> Vec<Entry> {
    let (before, after) = (input.0.functions(), output.0.functions());
    let counterparts = counterparts(&before, &after);
    let entry = |report: &FunctionReport| {
        let rewritten = counterparts[report.index].map(|index| (&after[index], output.1));
        html::rewrite::changed(report, (&before[report.index], input.1), rewritten)
    };
    reports.iter().map(entry).collect()
}
