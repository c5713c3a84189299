//! What differs between an object and its rewritten form: all that a container's writer needs.

use std::collections::BTreeMap;

use crate::map::Maps;
use crate::model::{New, Object, Place, SectionId};

pub(crate) struct Image {
    /// By section index.
    pub sections: Vec<SectionImage>,
    pub symbols: Vec<MovedSymbol>,
    /// Where the bytes of each section went.
    pub maps: Maps,
}

#[derive(Default, Clone)]
pub(crate) struct SectionImage {
    /// The new bytes, decompressed and with any in-place addends, or `None` if they are the old ones.
    pub data: Option<Vec<u8>>,
    pub relocs: Vec<MovedReloc>,
    /// A higher alignment.
    pub align: Option<u32>,
}

#[derive(Clone)]
pub(crate) struct MovedReloc {
    pub index: u32,
    pub offset: New,
    pub addend: i64,
}

pub(crate) struct MovedSymbol {
    pub index: u32,
    pub value: New,
    pub size: u64,
}

impl Image {
    pub fn unchanged(object: &Object) -> Self {
        Self {
            sections: vec![SectionImage::default(); object.sections.len()],
            symbols: Vec::new(),
            maps: Maps(Vec::new()),
        }
    }

    pub fn is_unchanged(&self) -> bool {
        self.sections.iter().all(|section| section.data.is_none() && section.align.is_none())
    }

    pub fn data_mut(&mut self, object: &Object, section: SectionId) -> &mut Vec<u8> {
        self.sections[section.index()].data.get_or_insert_with(|| object.section(section).data.to_vec())
    }
}

/// What differs between a linked file and its patched form.
#[derive(Default)]
pub(crate) struct Overlay {
    /// Bytes that take the place of as many old ones, by section.
    pub writes: BTreeMap<SectionId, Vec<(u32, Vec<u8>)>>,
    /// The code of a section that is added.
    pub annex: Vec<u8>,
}

impl Overlay {
    pub fn write(&mut self, place: Place, bytes: Vec<u8>) {
        self.writes.entry(place.section).or_default().push((place.offset, bytes));
    }

    /// Makes the changes of one section in its bytes.
    pub fn apply(&self, section: SectionId, data: &mut [u8]) {
        for (offset, bytes) in self.writes.get(&section).into_iter().flatten() {
            data[*offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
    }
}
