//! The scopes that gdb makes blocks of: functions, inlined calls, and the lexical blocks that declare something.

use std::ops::Range;

use foldhash::HashMap;
use gimli::constants::*;

use super::abbreviations::Abbreviation;
use super::unit::{Attribute, find};

/// The code of one block.
pub(super) type Scope = Vec<Range<u64>>;

struct Candidate {
    ranges: Scope,
    declares: bool,
    /// The offset of the abstract block whose declarations it inherits.
    origin: Option<u64>,
}

/// Follows a walk over a unit's entries.
pub(super) struct Scopes {
    unit_start: u32,
    /// In the order of the entries, so that one comes after all that hold it.
    candidates: Vec<Candidate>,
    /// The positions of the lexical blocks, by offset.
    lexical: HashMap<u64, usize>,
    /// For each entry whose children are being read, the lexical block in which they declare.
    open: Vec<Option<usize>>,
}

impl Scopes {
    pub fn new(unit_start: u32) -> Self {
        Self { unit_start, candidates: Vec::new(), lexical: HashMap::default(), open: Vec::new() }
    }

    pub fn enter(&mut self, offset: u32, abbreviation: &Abbreviation, attributes: &[Attribute], ranges: Scope) {
        let parent = self.open.last().copied().flatten();
        let mut declares_in = None;
        match abbreviation.tag {
            DW_TAG_lexical_block | DW_TAG_try_block | DW_TAG_catch_block => {
                let origin = find(attributes, DW_AT_abstract_origin).map(|origin| match origin.form {
                    DW_FORM_ref_addr => origin.value,
                    _ => origin.value.saturating_add(self.unit_start.into()),
                });
                // What a block without code declares counts as its parent's.
                let has_code = |block: &usize| !self.candidates[*block].ranges.is_empty();
                declares_in = parent.filter(has_code).filter(|_| ranges.is_empty()).or(Some(self.candidates.len()));
                self.lexical.insert(offset.into(), self.candidates.len());
                self.candidates.push(Candidate { ranges, declares: false, origin });
            }
            DW_TAG_subprogram | DW_TAG_inlined_subroutine if ranges.is_empty() => {}
            DW_TAG_subprogram | DW_TAG_inlined_subroutine => {
                self.candidates.push(Candidate { ranges, declares: true, origin: None })
            }
            DW_TAG_call_site | DW_TAG_GNU_call_site => {}
            _ => parent.into_iter().for_each(|parent| self.candidates[parent].declares = true),
        }
        if abbreviation.has_children {
            self.open.push(declares_in);
        }
    }

    pub fn leave(&mut self) {
        self.open.pop();
    }

    /// Each scope comes after all that hold it.
    pub fn finish(self) -> Vec<Scope> {
        // An origin in another unit is taken to declare something, as compilers leave out most blocks that do not.
        let inherits = |origin: u64| self.lexical.get(&origin).is_none_or(|&block| self.candidates[block].declares);
        let is_block = |it: &&Candidate| !it.ranges.is_empty() && (it.declares || it.origin.is_some_and(inherits));
        self.candidates.iter().filter(is_block).map(|block| block.ranges.clone()).collect()
    }
}
