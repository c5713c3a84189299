//! Which attributes of an entry have to be read, and how many bytes lie between them.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use gimli::constants::*;
use gimli::{Abbreviations, AttributeSpecification};

use super::unit::Header;

pub(super) fn is_section_offset(form: DwForm, version: u16) -> bool {
    form == DW_FORM_sec_offset || version < 4 && matches!(form, DW_FORM_data4 | DW_FORM_data8)
}

/// Whether an attribute may bear on code, or on a section that may grow.
pub(super) fn matters(spec: &AttributeSpecification, version: u16) -> bool {
    matches!(spec.name(), DW_AT_low_pc | DW_AT_high_pc | DW_AT_entry_pc | DW_AT_call_return_pc | DW_AT_start_scope)
        || matches!(spec.form(), DW_FORM_loclistx | DW_FORM_rnglistx | DW_FORM_indirect)
        || is_section_offset(spec.form(), version)
}

/// How to read the entries that have one abbreviation.
pub(super) struct Plan {
    pub tag: DwTag,
    /// The attributes that matter or have no fixed size, each with the bytes to skip ahead of it.
    pub steps: Vec<(u64, AttributeSpecification)>,
    /// The bytes behind the last of those.
    pub rest: u64,
}

/// The plans of one unit, made as they are needed.
pub(super) struct Plans<'p> {
    abbreviations: &'p Abbreviations,
    header: &'p Header<'p>,
    known: HashMap<(u64, bool), Plan>,
}

impl<'p> Plans<'p> {
    pub fn new(abbreviations: &'p Abbreviations, header: &'p Header) -> Self {
        Self { abbreviations, header, known: HashMap::default() }
    }

    /// With `reads_all`, no attribute is skipped.
    #[inline]
    pub fn get(&mut self, code: u64, reads_all: bool) -> gimli::Result<&Plan> {
        let slot = match self.known.entry((code, reads_all)) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(slot) => slot,
        };
        let abbreviation = self.abbreviations.get(code).ok_or(gimli::Error::InvalidAbbreviationCode(code))?;
        let mut plan = Plan { tag: abbreviation.tag(), steps: Vec::new(), rest: 0 };
        for spec in abbreviation.attributes() {
            match spec.size(self.header).filter(|_| !reads_all && !matters(spec, self.header.version())) {
                Some(size) => plan.rest += size as u64,
                None => plan.steps.push((std::mem::take(&mut plan.rest), *spec)),
            }
        }
        Ok(slot.insert(plan))
    }
}
