//! What a rewrite notes of each object for `--remarks` and `--report`, while the object is at hand.

use padfn_binfmt::source::Lines;
use padfn_binfmt::{Function, Object};
use padfn_passes::Findings;

use crate::remarks::{self, Record};

/// Which records the user asked for. None costs anything otherwise.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Wanted {
    pub remarks: bool,
}

#[derive(Default)]
pub(crate) struct Records {
    pub remarks: Vec<Record>,
}

impl Wanted {
    pub fn take(self, object: &Object, functions: &[Function], findings: &Findings) -> Records {
        let is_wanted = self.remarks && !findings.functions.is_empty();
        Records {
            remarks: if is_wanted { remarks::of_passes(functions, findings, &Lines::new(object)) } else { Vec::new() },
        }
    }
}
