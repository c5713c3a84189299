//! The instructions that a level of x86-64 lacks, for `--max-level`.

use iced_x86::Mnemonic;
use padfn_binfmt::Function;
use padfn_passes::{Level, Requirement};
use serde::{Serialize, Serializer};

use crate::terminal::count;

/// All of a function's instructions that have one mnemonic and need the same extensions.
#[derive(Serialize)]
pub(crate) struct Excess {
    #[serde(skip)]
    mnemonic: Mnemonic,
    /// These two are of the first.
    address: u64,
    text: String,
    count: usize,
    #[serde(rename = "extensions", serialize_with = "names")]
    needs: Vec<Requirement>,
}

fn names<S: Serializer>(needs: &[Requirement], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(needs.iter().map(|needed| needed.extension))
}

/// In the order of the code.
pub(super) fn excesses(function: &Function, level: Level) -> Vec<Excess> {
    let mut found: Vec<Excess> = Vec::new();
    for inst in function.each_instruction_with_cold_parts() {
        let (mnemonic, needs) = (inst.decoded().mnemonic(), level.lacks(inst.decoded()).collect::<Vec<_>>());
        if needs.is_empty() {
            continue;
        }
        match found.iter_mut().find(|earlier| earlier.mnemonic == mnemonic && earlier.needs == needs) {
            Some(earlier) => earlier.count += 1,
            None => {
                let (address, text) = (function.address(inst.id()), function.text(&inst));
                found.push(Excess { mnemonic, address, text, count: 1, needs });
            }
        }
    }
    found
}

impl std::fmt::Display for Excess {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let describe = |Requirement { extension, level }: &Requirement| match level {
            Some(level) => format!("{extension} ({level})"),
            None => format!("{extension} (in no level)"),
        };
        let needs: Vec<_> = self.needs.iter().map(describe).collect();
        write!(out, "`{}` at {:#x} needs {}", self.text, self.address, needs.join(" and "))?;
        match self.count - 1 {
            0 => Ok(()),
            others => write!(out, "; {} like it", count(others, "other")),
        }
    }
}
