//! A set of places in code.

use padfn_format::model::Object;
use padfn_format::place::Place;

/// By section, a bit for each byte and one for the end.
pub(super) struct PlaceSet(Vec<Vec<u8>>);

impl PlaceSet {
    pub fn new(object: &Object) -> Self {
        let size = |(id, _)| if object.is_code(id) { object.section(id).data.len() / 8 + 1 } else { 0 };
        Self(object.all_sections().map(|section| vec![0; size(section)]).collect())
    }

    pub fn insert(&mut self, place: Place) {
        self.0[place.section.index()][place.offset as usize / 8] |= 1 << (place.offset % 8);
    }

    pub fn contains(&self, place: Place) -> bool {
        self.0[place.section.index()][place.offset as usize / 8] & 1 << (place.offset % 8) != 0
    }
}
