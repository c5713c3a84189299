//! Steps through a function without decoding it, for a pass that can rule most functions out by their first instructions.

use padfn_format::model::Object;
use padfn_format::place::Place;
use padfn_lift::decode::destination;
use padfn_lift::skim::{Skimmed, skim};

use super::Function;

/// `endbr32` and `endbr64`.
const LANDING_MARKS: [[u8; 4]; 2] = [[0xf3, 0x0f, 0x1e, 0xfb], [0xf3, 0x0f, 0x1e, 0xfa]];

/// Reads the input's bytes, so there is one only for a function with no edits.
pub struct Skimmer<'f> {
    function: &'f Function<'f>,
    object: &'f Object<'f>,
}

impl<'f> Skimmer<'f> {
    pub fn new(function: &'f Function) -> Option<Self> {
        (!function.is_edited()).then_some(Self { function, object: function.lifted.object })
    }

    /// The function's first instruction, or its second if the first is an `endbr`.
    pub fn start(&self) -> Place {
        let entry = self.function.extent.entry;
        let first = self.object.section(entry.section).data[entry.offset as usize..].first_chunk();
        entry.plus(first.filter(|&first| LANDING_MARKS.contains(first)).map_or(0, |mark| mark.len() as u64))
    }

    /// The instruction at a place, if it is one of the commonest.
    #[inline]
    pub fn at(&self, place: Place) -> Option<Skimmed<'f>> {
        skim(&self.object.section(place.section).data, place.offset, self.object.bitness)
    }

    /// Where the direct jump or call at a place goes, if that is code of this object.
    pub fn destination(&self, place: Place, branch: &Skimmed) -> Option<Place> {
        let end = place.plus(branch.len.into());
        let reloc = self.object.section(place.section).reloc_at(place.offset + branch.relative_field().0);
        destination(self.object, end, reloc, i64::from(end.offset) + branch.distance())
    }

    /// Whether control that reaches a place has left the function.
    pub fn leaves_at(&self, place: Place) -> bool {
        self.function.within(place).is_none()
    }
}
