//! What a pass is, and what it hands back.

use padfn_binfmt::{Edit, Function};

use crate::remark::Remark;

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
