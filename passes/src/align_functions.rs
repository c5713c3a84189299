//! `align-functions`: starts each function on a boundary, so that its first instructions share a cache line.

use padfn_binfmt::{Edit, Function};

use crate::pass::{Outcome, Pass};
use crate::remark::{Remark, RemarkKind};

/// The pass and its setting.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct AlignFunctions {
    /// A power of two, up to 4096.
    pub boundary: u32,
}

impl Default for AlignFunctions {
    fn default() -> Self {
        Self { boundary: 32 }
    }
}

impl AlignFunctions {
    pub(crate) const NAME: &str = "align-functions";
}

impl Pass for AlignFunctions {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn run(&self, function: &Function) -> Outcome {
        let (id, mut outcome) = (function.entry(), Outcome::default());
        if function.is_cold(id) || function.instruction(id).is_none() {
            return outcome;
        }
        outcome.edits.push(Edit::Align { id, boundary: self.boundary });
        if function.known_alignment(id) < self.boundary {
            let remark = Remark::new(RemarkKind::Passed, "Aligned", id.place()).text("is not aligned to ");
            outcome.remarks.push(remark.value("Boundary", self.boundary).text(" bytes").count("functions aligned", 1));
        }
        outcome
    }
}
