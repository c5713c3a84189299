//! What a rewrite notes of each object for `--remarks` and `--report`, while the object is at hand.

use padfn_binfmt::{Result, Rewritten};
use padfn_passes::Findings;

use crate::reports::location;
use crate::reports::remarks::{self, Record};
use crate::reports::rewrite::{FunctionReport, Input, ObjectReport};

/// Which records the user asked for. None costs anything otherwise.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Wanted {
    pub remarks: bool,
    pub report: bool,
    /// The report simulates short paths on Atom.
    pub simulates: bool,
}

#[derive(Default)]
pub(crate) struct Records {
    pub remarks: Vec<Record>,
    /// It has no origin yet.
    pub report: ObjectReport,
}

impl Wanted {
    pub fn take(self, input: Input, findings: &Findings, rewritten: &Rewritten) -> Result<Box<Records>> {
        let mut records = Box::<Records>::default();
        if findings.functions.is_empty() {
            return Ok(records);
        }
        if self.remarks {
            records.remarks = remarks::of_passes(input.functions, findings, &location::lines(input.object, input.path));
        }
        if self.report {
            records.report.bytes_added = rewritten.growth;
            records.report.functions = FunctionReport::all(input, findings, rewritten, self.simulates)?;
        }
        Ok(records)
    }
}
