//! What a pass is, and what it hands back.

use padfn_binfmt::{Edit, Function, Reason};

use crate::remark::Remark;

/// Reads one function and proposes edits. A pass keeps no state between functions, which run in parallel.
pub trait Pass: Send + Sync {
    /// Its name on the command line and in remarks.
    fn name(&self) -> &'static str;

    /// Looks at a function, with the edits of earlier passes in it.
    fn run(&self, function: &Function) -> Outcome;
}

/// A pass that has to see a whole object or linked file before it edits any function, as one does that orders the functions or
/// numbers their blocks.
pub trait ProgramPass: Send + Sync {
    /// Its name on the command line and in remarks.
    fn name(&self) -> &'static str;

    /// Looks at all the functions, with the edits of earlier passes in them, and gives the pass that then runs on each.
    fn plan(&self, functions: &[Function]) -> Box<dyn Pass>;
}

/// What a pass wants done to one function, and what it has to say.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// They are made together or not at all.
    pub edits: Vec<Edit>,
    /// In the order of the code.
    pub remarks: Vec<Remark>,
    /// Why the edits fall short of the pass's job, if they do. The function is then reported as left alone.
    pub shortfall: Option<Reason>,
}

impl Outcome {
    /// The start for a pass that has to see all of a function.
    pub(crate) fn of_whole(function: &Function) -> Self {
        Self { shortfall: function.has_undecodable_code().then_some(Reason::Undecodable), ..Self::default() }
    }
}
