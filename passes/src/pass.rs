//! What a pass is, and what it hands back.

use padfn_binfmt::{Edit, Function, Place};

/// Reads one function and proposes edits. A pass keeps no state between functions, which run in parallel.
pub trait Pass: Sync {
    /// Its name on the command line and in remarks.
    fn name(&self) -> &'static str;

    /// Looks at a function, with the edits of earlier passes in it.
    fn run(&self, function: &Function) -> Outcome;
}

/// What a pass wants done to one function, and what it has to say.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// They are made together or not at all.
    pub edits: Vec<Edit>,
    /// In the order of the code.
    pub remarks: Vec<Remark>,
}

/// The sense of a remark, as in LLVM.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RemarkKind {
    /// An edit was made.
    Passed,
    /// An edit was needed and not made.
    Missed,
}

/// Something that a pass says about one instruction.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remark {
    /// The pass. The manager fills it in.
    pub pass: &'static str,
    /// The manager turns `Passed` into `Missed` if the function's edits are refused.
    pub kind: RemarkKind,
    /// The instruction, in the input.
    pub place: Place,
    /// For people.
    pub message: String,
    /// What the edit adds to the statistics, by name.
    pub counts: Vec<(&'static str, u64)>,
}

impl Remark {
    /// A remark on an edit.
    pub fn passed(place: Place, message: String) -> Self {
        Self { pass: "", kind: RemarkKind::Passed, place, message, counts: Vec::new() }
    }

    /// Adds to a statistic, if the edit is made.
    #[must_use]
    pub fn count(mut self, name: &'static str, amount: u64) -> Self {
        self.counts.push((name, amount));
        self
    }
}
