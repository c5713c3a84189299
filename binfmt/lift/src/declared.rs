//! What symbols and unwind tables say of the code, before any of it is decoded.

use std::ops::Range;

use padfn_format::error::Result;
use padfn_format::model::{Object, Role};
use padfn_format::place::{Place, SectionId};
use padfn_format::sorted::Sorted;
use padfn_metadata::{self as metadata, Frame};

use crate::extent::{self, Extent, Regions};
use crate::object::gaps;

/// What an object says of its own code.
#[derive(Default)]
pub struct Declared {
    /// Symbol indices.
    pub labels: Sorted<(Place, u32)>,
    pub frames: Sorted<Frame>,
    pub functions: Sorted<Extent>,
}

impl Declared {
    pub fn new(object: &Object) -> Result<Self> {
        let (frames, labels) = object.join(|| metadata::frames(object), || extent::labels(object));
        let frames = frames?;
        let functions = extent::declared(object, &labels, &frames).into();
        Ok(Self { labels: labels.into(), frames, functions })
    }

    /// Whether a function ends at a place, by its symbol or its unwind entry.
    pub fn ends_function(&self, place: Place) -> bool {
        let last = place.offset.checked_sub(1).map(|last| place.section.at(last));
        last.is_some_and(|last| {
            self.function_before(last).is_some_and(|extent| extent.end == place.offset)
                || self.frames.up_to(last).last().is_some_and(|frame| frame.section.at(frame.range.end) == place)
        })
    }

    pub(crate) fn labels_in(&self, section: SectionId, range: &Range<u32>) -> &[(Place, u32)] {
        self.labels.within(section.at(range.start)..section.at(range.end))
    }

    pub fn labels_at(&self, place: Place) -> &[(Place, u32)] {
        self.labels.at(place)
    }

    /// The frames that start in a range.
    pub(crate) fn frames_in(&self, section: SectionId, range: &Range<u32>) -> &[Frame] {
        self.frames.within(section.at(range.start)..section.at(range.end))
    }

    /// The declared function that starts last at or before `place`, in its section.
    pub fn function_before(&self, place: Place) -> Option<&Extent> {
        self.functions.up_to(place).last().filter(|extent| extent.entry.section == place.section)
    }

    /// Whether `place` is the start of the part of a function that the compiler split off as seldom run.
    pub(crate) fn starts_cold_part(&self, object: &Object, place: Place) -> bool {
        let is_part = |name: &[u8]| {
            name.rsplit(|&byte| byte == b'.').take(2).any(|word| word == b"cold" && word.len() < name.len())
        };
        self.labels_at(place).iter().any(|&(_, index)| is_part(object.symbols[index as usize].name))
    }

    pub fn is_cold(&self, object: &Object, place: Place) -> bool {
        let section = object.section(place.section).name;
        let is_named = |stem: &[u8]| matches!(section.strip_prefix(stem), Some([] | [b'.' | b'$', ..]));
        is_named(b".text.unlikely")
            || is_named(b".text.split")
            || self
                .function_before(place)
                .is_some_and(|extent| place.offset < extent.end && self.starts_cold_part(object, extent.entry))
    }

    /// Whether sized functions and fill account for every byte of code, so that no other function can be found.
    pub(crate) fn is_complete(&self, object: &Object) -> bool {
        object.sections_with(Role::Code).all(|(id, section)| {
            let regions = Regions::new(extent::within(&self.functions, id).iter().filter(|extent| extent.sized)).0;
            let starts = regions.iter().map(|region| region.start).chain([section.len()]);
            let mut between = [0].into_iter().chain(regions.iter().map(|region| region.end)).zip(starts);
            between.all(|(start, end)| {
                self.labels_in(id, &(start..end)).is_empty() && gaps::is_filler(object, id, start..end)
            })
        })
    }
}
