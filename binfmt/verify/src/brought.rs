//! Checks the data and the routines that snippets bring with them, in an object or in a linked file.
//!
//! Every fixup that names one has to lead to the same place. That lies in a new section with the right rights, is aligned,
//! holds the declared bytes, and overlaps no other. A routine's own fixups are then checked as a snippet's are.

use std::sync::Arc;

use foldhash::HashMap;
use object::{Object as _, ObjectSection, SectionIndex, SectionKind};
use padfn_format::model::Object;
use padfn_format::place::Place;
use padfn_ir::{Aim, Fixup, Routine};

/// Whether `found` starts with some declared code, apart from the fields of its fixups.
pub(crate) fn starts_with_code<'f>(found: &[u8], (code, fixups): (&[u8], impl Iterator<Item = &'f Fixup>)) -> bool {
    let Some(found) = found.get(..code.len()) else { return false };
    let mut masked = std::borrow::Cow::Borrowed(found);
    fixups.for_each(|fixup| masked.to_mut()[fixup.field(code.len())].fill(0));
    *masked == *code
}

/// Where the output has each.
#[derive(Default)]
pub(crate) struct Homes {
    known: HashMap<Aim, Place>,
    /// The routines whose fixups are yet to be checked.
    pending: Vec<(Arc<Routine>, Place)>,
}

impl Homes {
    /// Takes note that a fixup leads to a place. False if another leads elsewhere.
    #[must_use]
    pub fn note(&mut self, aim: &Aim, place: Place) -> bool {
        if let Some(&known) = self.known.get(aim) {
            return known == place;
        }
        if let Aim::Routine(routine) = aim {
            self.pending.push((routine.clone(), place));
        }
        self.known.insert(aim.clone(), place).is_none()
    }

    pub fn next_routine(&mut self) -> Option<(Arc<Routine>, Place)> {
        self.pending.pop()
    }

    /// Whether all are as declared. `is_new` tells the output's new sections by their indices.
    pub fn are_sound(&self, output: &Object, is_new: impl Fn(usize) -> bool) -> bool {
        if self.known.is_empty() {
            return true;
        }
        let Ok(file) = object::File::parse(output.bytes) else { return false };
        let end_of = |(aim, &place): (&Aim, &Place)| {
            let section = file.section_by_index(SectionIndex(place.section.index())).ok()?;
            let found = output.section(place.section).data.get(place.offset as usize..).unwrap_or_default();
            let (size, is_same) = match aim {
                Aim::Routine(routine) => {
                    let is_same = starts_with_code(found, (&routine.bytes, routine.fixups.iter()));
                    (routine.bytes.len() as u64, is_same && section.kind() == SectionKind::Text)
                }
                Aim::Data(data) => {
                    let it = data.contents();
                    let rest = || found.iter().take(it.size as usize).skip(it.bytes.len());
                    let is_writable = matches!(section.kind(), SectionKind::Data | SectionKind::UninitializedData);
                    let is_aligned = section.align() >= it.align && u64::from(place.offset).is_multiple_of(it.align);
                    let is_same = found.starts_with(&it.bytes) && rest().all(|&byte| byte == 0);
                    (it.size, is_same && is_aligned && is_writable == it.is_writable)
                }
                _ => return None,
            };
            let end = u64::from(place.offset) + size;
            (is_same && is_new(place.section.index()) && end <= section.size()).then_some((place, end))
        };
        let Some(mut extents) = self.known.iter().map(end_of).collect::<Option<Vec<_>>>() else { return false };
        extents.sort_unstable();
        extents.windows(2).all(|pair| pair[0].0.section != pair[1].0.section || pair[0].1 <= pair[1].0.offset.into())
    }
}
