//! Totals over functions, objects and files.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use padfn_binfmt::Reason;

use crate::remark::{Remark, RemarkKind};

/// What a rewrite did, in numbers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Functions found.
    pub functions: u64,
    /// Functions whose edits were made.
    pub functions_changed: u64,
    /// In linked files: those of them that have moved to a new segment.
    pub functions_moved: u64,
    /// Short jumps that became long.
    pub branches_widened: u64,
    /// In linked files: jumps that lead to stubs.
    pub detours: u64,
    /// In linked files: the bytes of the code sections.
    pub code_bytes: u64,
    /// Those of them that are known to be instructions or fill.
    pub code_bytes_covered: u64,
    /// Growth of the code sections. Fill absorbs some of what is inserted.
    pub bytes_added: i64,
    /// The passes' own counts, by pass and name.
    pub counts: BTreeMap<(&'static str, &'static str), u64>,
    /// Functions that did not get all the edits that they need.
    pub left_alone: BTreeMap<Reason, u64>,
}

impl Statistics {
    /// Functions that share an instruction share its edit, which counts once.
    pub(crate) fn count_remarks<'r>(&mut self, remarks: impl Iterator<Item = &'r Remark>) {
        let mut by_place = BTreeMap::new();
        for remark in remarks.filter(|remark| remark.kind == RemarkKind::Passed) {
            for &(name, amount) in &remark.counts {
                let known: &mut u64 = by_place.entry(((remark.pass, name), remark.place)).or_default();
                *known = amount.max(*known);
            }
        }
        for ((key, _), amount) in by_place {
            *self.counts.entry(key).or_default() += amount;
        }
    }
}

impl AddAssign<&Self> for Statistics {
    fn add_assign(&mut self, other: &Self) {
        self.functions += other.functions;
        self.functions_changed += other.functions_changed;
        self.functions_moved += other.functions_moved;
        self.branches_widened += other.branches_widened;
        self.detours += other.detours;
        self.code_bytes += other.code_bytes;
        self.code_bytes_covered += other.code_bytes_covered;
        self.bytes_added += other.bytes_added;
        for (&key, amount) in &other.counts {
            *self.counts.entry(key).or_default() += amount;
        }
        for (&reason, amount) in &other.left_alone {
            *self.left_alone.entry(reason).or_default() += amount;
        }
    }
}
