//! The questions that the other crates ask about the code of one object.

use std::ops::Range;
use std::sync::OnceLock;

use padfn_format::error::Result;
use padfn_format::model::Object;
use padfn_format::move_map::MoveMap;
use padfn_format::place::{Place, SectionId};
use padfn_format::sorted::Sorted;
use padfn_metadata::{self as metadata, Frame};

use crate::extent::Extent;
use crate::imports::Imports;
use crate::object::{self, gaps};
use crate::{Analysis, Declared, epilog, linked, mark, pinning, sequences, superseded};

const PLT_SECTIONS: [&[u8]; 5] = [b".plt", b".plt.got", b".plt.sec", b".plt.bnd", b".iplt"];

/// The code of one object.
pub struct Lifted<'o> {
    pub object: &'o Object<'o>,
    pub declared: Declared,
    is_complete: bool,
    is_hot_patchable: OnceLock<bool>,
    pub imports: Imports<'o>,
    pub(crate) patch_sites: OnceLock<Vec<Place>>,
    analysis: OnceLock<Analysis>,
    /// The addresses of the old code that an earlier rewrite has replaced by copies.
    superseded: Vec<Range<u64>>,
    /// For each earlier rewrite that moved code, the latest first.
    origins: Vec<superseded::Origins>,
}

impl<'o> Lifted<'o> {
    /// Finds the functions of an object.
    pub fn new(object: &'o Object<'o>) -> Result<Self> {
        let declared = Declared::new(object)?;
        let maps = if object.is_linked() { MoveMap::all(object)? } else { Vec::new() };
        let superseded = superseded::find(object, &declared, &maps);
        Ok(Self {
            object,
            is_complete: !object.is_linked() && declared.is_complete(object),
            declared,
            is_hot_patchable: OnceLock::new(),
            imports: Imports::new(object),
            patch_sites: OnceLock::new(),
            analysis: OnceLock::new(),
            superseded,
            origins: maps.iter().rev().map(superseded::Origins::new).collect(),
        })
    }

    /// Whether an earlier rewrite has moved the code at a place, so that it no longer runs.
    pub fn is_superseded(&self, place: Place) -> bool {
        let address = self.object.address(place);
        self.superseded
            .get(self.superseded.partition_point(|old| old.end <= address))
            .is_some_and(|old| old.contains(&address))
    }

    /// For a place in a copy that an earlier rewrite has made, the start of the original fragment. Any other place is its own origin.
    pub fn origin(&self, place: Place) -> Place {
        let older = |place: Place, origins: &superseded::Origins| {
            self.object.locate_code(origins.of(self.object.address(place))?)
        };
        self.origins.iter().fold(place, |place, origins| older(place, origins).unwrap_or(place))
    }

    pub fn extents(&self) -> &[Extent] {
        if self.is_complete { &self.declared.functions } else { &self.analysis().functions }
    }

    pub fn analysis(&self) -> &Analysis {
        self.analysis.get_or_init(|| {
            let mut analysis = match &self.object.loaded {
                Some(loaded) => linked::run(self.object, loaded, &self.declared),
                None => object::run(self.object, &self.declared),
            };
            let mentions = std::mem::take(&mut analysis.mentions);
            pinning::run(self.object, &self.declared, &self.imports, &mut analysis, &mentions);
            analysis
        })
    }

    pub fn is_cold(&self, place: Place) -> bool {
        // In a stripped file, a cold part is a range with an unwind entry of its own that is no function.
        let is_part = |frame: &Frame| {
            !frame.continues && !self.analysis().text(frame.section).has(frame.range.start, mark::ENTRY)
        };
        // The C runtime's `_init` and `_fini` run once.
        let runs_once = matches!(self.object.section(self.origin(place).section).name, b".init" | b".fini");
        self.declared.is_cold(self.object, place)
            || self.object.is_linked() && runs_once
            || self.object.is_linked() && self.frame_holding(place).is_some_and(is_part)
    }

    /// Whether control that reaches `place` has entered a function, rather than a cold part of one.
    pub fn starts_function(&self, place: Place) -> bool {
        let is_entry = match self.is_complete {
            true => !self.declared.functions.at(place).is_empty(),
            false => self.analysis().text(place.section).has(place.offset, mark::ENTRY),
        };
        is_entry && !self.declared.starts_cold_part(self.object, place)
    }

    /// Whether a function or a cold part ends at a place, by its symbol or its unwind entry.
    pub fn ends_fragment(&self, place: Place) -> bool {
        let last = place.section.at(place.offset.saturating_sub(1));
        let ends_frame = || {
            let mut frames = self.frames_holding(last).map(|index| &self.frames()[index]);
            frames.any(|frame| frame.range.end == place.offset)
                && !self.frames().at(place).iter().any(|next| next.continues)
        };
        match self.declared.function_before(last).filter(|extent| extent.sized && last.offset < extent.end) {
            Some(function) => function.end == place.offset,
            None => {
                self.declared.function_before(last).is_some_and(|extent| extent.end == place.offset) || ends_frame()
            }
        }
    }

    /// Whether a section holds the linker's stubs, which only jump on. They are no functions, and part of none.
    pub fn is_plt(&self, section: SectionId) -> bool {
        self.object.is_linked() && PLT_SECTIONS.contains(&self.object.section(section).name)
    }

    pub fn is_hot_patchable(&self) -> bool {
        *self.is_hot_patchable.get_or_init(|| metadata::codeview::is_hot_patchable(self.object))
    }

    /// Whether a symbol's size or an unwind entry says that a place is part of a function.
    pub fn is_within_stated_size(&self, place: Place) -> bool {
        self.declared.function_before(place).is_some_and(|extent| extent.sized && place.offset < extent.end)
    }

    pub fn is_filler(&self, section: SectionId, range: Range<u32>) -> bool {
        gaps::is_filler(self.object, section, range)
    }

    pub fn frames(&self) -> &Sorted<Frame> {
        &self.declared.frames
    }

    /// The positions of the frames that cover a place. There are two where a file has two kinds of unwind table.
    pub fn frames_holding(&self, place: Place) -> impl Iterator<Item = usize> {
        let count = self.frames().up_to(place).len();
        let covers = move |frame: &Frame| frame.section == place.section && place.offset < frame.range.end;
        (count.saturating_sub(2)..count).rev().filter(move |&index| covers(&self.frames()[index]))
    }

    pub(crate) fn frame_holding(&self, place: Place) -> Option<&Frame> {
        self.frames_holding(place).next().map(|index| &self.frames()[index])
    }

    /// Whether a jump through a register or an exception might lead to any instruction of the function around a place.
    pub fn is_exposed(&self, place: Place) -> bool {
        let text = self.analysis().text(place.section);
        !text.dispatches_in(&text.region_around(place.offset)).is_empty()
            || self.frames_holding(place).any(|index| self.frames()[index].may_resume_anywhere())
    }

    /// Where an exception from the instruction at `place` lands.
    pub fn landing_pad(&self, place: Place) -> Option<Place> {
        let frame = self.frame_holding(place)?;
        let sites = &frame.call_sites[..frame.call_sites.partition_point(|(range, _)| range.start <= place.offset)];
        sites.last().filter(|(range, _)| place.offset < range.end).map(|&(_, pad)| pad)
    }

    pub fn follows_call(&self, place: Place) -> bool {
        sequences::follows_call(self, place)
    }

    /// Whether the instruction at `place` has to follow what is ahead of it at once.
    pub fn is_joined(&self, place: Place) -> bool {
        self.is_bound(place) || self.is_within_epilog(place)
    }

    /// Whether it has to for a cause other than unwinding, so that not even a jump to a stub may come between.
    pub fn is_bound(&self, place: Place) -> bool {
        sequences::is_bound(self, place)
    }

    /// Whether a tracer or a live patch may overwrite the instruction at `place`.
    pub fn is_patch_space(&self, place: Place) -> bool {
        self.analysis().patch_space.holds(place)
    }

    /// Whether fill may go ahead of the instruction at `place`. It never does within a Win64 prolog, or between an entry and
    /// what lies ahead of it.
    pub fn may_fill_before(&self, place: Place) -> bool {
        sequences::may_fill_before(self, place)
    }

    /// The nearest place at or ahead of `place` where fill would push the instruction there on.
    pub fn fill_site(&self, place: Place) -> Option<Place> {
        sequences::fill_site(self, place)
    }

    /// Whether an instruction may be taken out. One that refers to an address may not, nor one that unwinding or a patcher
    /// counts on.
    pub fn may_remove(&self, place: Place) -> bool {
        sequences::may_remove(self, place)
    }

    /// Whether other code may take an instruction's place. None may that the linker, a patcher or a callee counts on.
    pub fn may_replace(&self, place: Place) -> bool {
        sequences::may_replace(self, place)
    }

    /// Whether the instruction at `place` is part of an epilog that has already begun.
    pub fn is_within_epilog(&self, place: Place) -> bool {
        epilog::is_within_epilog(self, place)
    }
}
