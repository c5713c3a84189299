//! `unpad`: takes Atom's padding out, for code that will run elsewhere.

use padfn_binfmt::{Edit, Function};

use crate::pad_short::PadShort;
use crate::pass::{Outcome, Pass};
use crate::remark::{Remark, RemarkKind};

/// Holds the settings with which the code was padded.
pub(crate) struct Unpad(pub PadShort);

impl Unpad {
    pub const NAME: &str = "unpad";
}

impl Pass for Unpad {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn run(&self, function: &Function) -> Outcome {
        let nops: Vec<_> = self.0.padding(function).into_iter().filter(|&id| function.may_delete(id)).collect();
        let remark = nops.first().map(|first| {
            let remark = Remark::new(RemarkKind::Passed, "Unpadded", first.place());
            remark
                .text("loses ")
                .value("NOPs", nops.len())
                .text(" NOPs of padding")
                .count("NOPs removed", nops.len() as u64)
        });
        Outcome {
            edits: nops.into_iter().map(|id| Edit::Delete { id }).collect(),
            remarks: Vec::from_iter(remark),
            shortfall: None,
        }
    }
}
