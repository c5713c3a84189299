//! Turns code sections into functions, data and fill.
//!
//! Most functions need no edit, and a pass can tell from a few instructions. So [`Program::lift`] reads only symbols and
//! unwind tables, a [`Function`] decodes on demand, and the analysis of the whole object runs once something needs it.

mod addresses;
mod analysis;
mod cfg;
mod code;
pub(crate) mod decode;
mod dominators;
mod epilog;
mod extent;
pub(crate) mod filler;
mod function;
mod gaps;
mod hidden;
mod liveness;
pub(crate) mod mark;
mod patch_space;
mod pointers;
mod rigid;
mod seams;
mod survey;
mod sweep;
mod tables;
pub(crate) mod text;
mod trace;

use std::ops::Range;
use std::sync::OnceLock;

pub(crate) use analysis::Analysis;
pub use cfg::{Block, BlockId, Cfg};
pub use code::Encoded;
pub use dominators::{Dominators, Loop};
pub(crate) use extent::FUNCTION_ALIGN;
use extent::{Extent, Regions};
pub(crate) use function::choice::{Choice, Patches};
pub use function::describe::{References, Storage, Unanalysed};
pub use function::edit::Edit;
pub(crate) use function::patch::{Patch, Wish};
pub use function::{Function, Inst, InstId};
pub use liveness::{Live, Liveness};
pub(crate) use rigid::RigidRanges;

use crate::error::Result;
use crate::metadata::{self, Frame};
use crate::model::{Object, Place, Role, SectionId};
use crate::sorted::Sorted;

/// What an object says of its own code.
struct Declared {
    /// Symbol indices.
    labels: Sorted<(Place, u32)>,
    frames: Sorted<Frame>,
    functions: Sorted<Extent>,
}

impl Declared {
    fn labels_in(&self, section: SectionId, range: &Range<u32>) -> &[(Place, u32)] {
        self.labels.within(section.at(range.start)..section.at(range.end))
    }

    fn labels_at(&self, place: Place) -> &[(Place, u32)] {
        self.labels.at(place)
    }

    /// The frames that start in a range.
    fn frames_in(&self, section: SectionId, range: &Range<u32>) -> &[Frame] {
        self.frames.within(section.at(range.start)..section.at(range.end))
    }

    /// The declared function that starts last at or before `place`, in its section.
    fn function_before(&self, place: Place) -> Option<&Extent> {
        self.functions.up_to(place).last().filter(|extent| extent.entry.section == place.section)
    }

    /// Whether `place` is the start of the part of a function that the compiler split off as seldom run.
    fn starts_cold_part(&self, object: &Object, place: Place) -> bool {
        let is_part = |name: &[u8]| {
            name.rsplit(|&byte| byte == b'.').take(2).any(|word| word == b"cold" && word.len() < name.len())
        };
        self.labels_at(place).iter().any(|&(_, index)| is_part(object.symbols[index as usize].name))
    }

    fn is_cold(&self, object: &Object, place: Place) -> bool {
        let section = object.section(place.section).name;
        let is_named = |stem: &[u8]| matches!(section.strip_prefix(stem), Some([] | [b'.' | b'$', ..]));
        is_named(b".text.unlikely")
            || is_named(b".text.split")
            || self
                .function_before(place)
                .is_some_and(|extent| place.offset < extent.end && self.starts_cold_part(object, extent.entry))
    }

    /// Whether sized functions and fill account for every byte of code, so that no other function can be found.
    fn is_complete(&self, object: &Object) -> bool {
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

/// The code of one object.
pub struct Program<'o> {
    pub(crate) object: &'o Object<'o>,
    declared: Declared,
    is_complete: bool,
    is_hot_patchable: OnceLock<bool>,
    imports: OnceLock<function::describe::imports::Imports>,
    patch_sites: OnceLock<Vec<Place>>,
    undecodable: OnceLock<Vec<(Place, u32)>>,
    analysis: OnceLock<Analysis>,
}

impl<'o> Program<'o> {
    /// Finds the functions of an object.
    pub fn lift(object: &'o Object<'o>) -> Result<Self> {
        let (frames, labels) = object.join(|| metadata::frames(object), || extent::labels(object));
        let frames = frames?;
        let functions = extent::declared(object, &labels, &frames).into();
        let declared = Declared { labels: labels.into(), frames, functions };
        Ok(Self {
            object,
            is_complete: !object.is_linked() && declared.is_complete(object),
            declared,
            is_hot_patchable: OnceLock::new(),
            imports: OnceLock::new(),
            patch_sites: OnceLock::new(),
            undecodable: OnceLock::new(),
            analysis: OnceLock::new(),
        })
    }

    /// Every function, in the order of the file. Aliases are one function.
    pub fn functions(&self) -> Vec<Function<'_>> {
        self.extents().iter().map(|extent| Function::new(self, extent)).collect()
    }

    fn extents(&self) -> &[Extent] {
        if self.is_complete { &self.declared.functions } else { &self.analysis().functions }
    }

    pub(crate) fn analysis(&self) -> &Analysis {
        self.analysis.get_or_init(|| match &self.object.loaded {
            Some(loaded) => survey::run(self.object, loaded, &self.declared),
            None => Analysis::run(self.object, &self.declared),
        })
    }

    fn is_cold(&self, place: Place) -> bool {
        // In a stripped file, a cold part is a range with an unwind entry of its own that is no function.
        let is_part = |frame: &Frame| {
            !frame.continues && !self.analysis().text(frame.section).has(frame.range.start, mark::ENTRY)
        };
        self.declared.is_cold(self.object, place)
            || self.object.is_linked() && self.frame_holding(place).is_some_and(is_part)
    }

    /// Whether control that reaches `place` has entered a function, rather than a cold part of one.
    fn starts_function(&self, place: Place) -> bool {
        let is_entry = match self.is_complete {
            true => !self.declared.functions.at(place).is_empty(),
            false => self.analysis().text(place.section).has(place.offset, mark::ENTRY),
        };
        is_entry && !self.declared.starts_cold_part(self.object, place)
    }

    fn is_hot_patchable(&self) -> bool {
        *self.is_hot_patchable.get_or_init(|| metadata::codeview::is_hot_patchable(self.object))
    }

    /// Whether a symbol's size or an unwind entry says that a place is part of a function.
    pub(crate) fn is_within_stated_size(&self, place: Place) -> bool {
        self.declared.function_before(place).is_some_and(|extent| extent.sized && place.offset < extent.end)
    }

    pub(crate) fn is_filler(&self, section: SectionId, range: Range<u32>) -> bool {
        gaps::is_filler(self.object, section, range)
    }

    pub(crate) fn frames(&self) -> &Sorted<Frame> {
        &self.declared.frames
    }

    /// The positions of the frames that cover a place. There are two where a file has two kinds of unwind table.
    pub(crate) fn frames_holding(&self, place: Place) -> impl Iterator<Item = usize> {
        let count = self.frames().up_to(place).len();
        let covers = move |frame: &Frame| frame.section == place.section && place.offset < frame.range.end;
        (count.saturating_sub(2)..count).rev().filter(move |&index| covers(&self.frames()[index]))
    }

    fn frame_holding(&self, place: Place) -> Option<&Frame> {
        self.frames_holding(place).next().map(|index| &self.frames()[index])
    }

    /// Whether a jump through a register or an exception might lead to any instruction of the function around a place.
    pub(crate) fn is_exposed(&self, place: Place) -> bool {
        let text = self.analysis().text(place.section);
        !text.dispatches_in(&text.region_around(place.offset)).is_empty()
            || self.frames_holding(place).any(|index| self.frames()[index].may_resume_anywhere())
    }

    /// Where an exception from the instruction at `place` lands.
    fn landing_pad(&self, place: Place) -> Option<Place> {
        let frame = self.frame_holding(place)?;
        let sites = &frame.call_sites[..frame.call_sites.partition_point(|(range, _)| range.start <= place.offset)];
        sites.last().filter(|(range, _)| place.offset < range.end).map(|&(_, pad)| pad)
    }
}
