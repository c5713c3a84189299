//! What differs between an object and its rewritten form: all that a container's writer needs.

use crate::model::{New, Object, SectionId};

pub(crate) struct Image {
    /// By section index.
    pub sections: Vec<SectionImage>,
    pub symbols: Vec<MovedSymbol>,
    /// The code of a section that is added to a linked file.
    pub annex: Vec<u8>,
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
        Self { sections: vec![SectionImage::default(); object.sections.len()], symbols: Vec::new(), annex: Vec::new() }
    }

    pub fn is_unchanged(&self) -> bool {
        self.sections.iter().all(|section| section.data.is_none() && section.align.is_none())
    }

    pub fn data_mut(&mut self, object: &Object, section: SectionId) -> &mut Vec<u8> {
        self.sections[section.index()].data.get_or_insert_with(|| object.section(section).data.to_vec())
    }
}
