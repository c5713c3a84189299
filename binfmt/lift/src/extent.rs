//! Where functions start and end, as far as symbols and unwind tables say.

use std::ops::Range;

use itertools::Itertools;
use padfn_format::model::{Object, SymbolKind};
use padfn_format::place::{Place, SectionId};
use padfn_format::sorted::{Position, Sorted};
use padfn_metadata::Frame;

/// What compilers and linkers align functions to.
pub const FUNCTION_ALIGN: u64 = 16;

/// A function's bytes.
#[derive(Debug, Clone)]
pub struct Extent {
    pub entry: Place,
    /// With no stated size, the next function's entry.
    pub end: u32,
    pub sized: bool,
    /// Nothing but a symbol with no type says that this is code.
    pub presumed: bool,
}

impl Position for Extent {
    fn position(&self) -> u64 {
        self.entry.position()
    }
}

impl Extent {
    pub(crate) fn without_size(entry: Place, presumed: bool) -> Self {
        Self { entry, end: entry.offset, sized: false, presumed }
    }

    pub fn range(&self) -> Range<u32> {
        self.entry.offset..self.end
    }
}

/// The symbols that lie in code, by place. Of those at one place, the best name for a function comes first.
pub(crate) fn labels(object: &Object) -> Vec<(Place, u32)> {
    let named = (0..).zip(&object.symbols).filter(|(_, symbol)| symbol.kind != SymbolKind::Section);
    let mut labels: Vec<_> = named
        .filter_map(|(index, symbol)| {
            let section = symbol.section.filter(|&section| object.is_code(section))?;
            Some((object.place(section, symbol.value)?, index))
        })
        .collect();
    labels.sort_unstable_by_key(Position::position);
    for aliases in labels.chunk_by_mut(|one, next| one.0 == next.0) {
        aliases.sort_unstable_by_key(|&(_, index)| {
            let symbol = &object.symbols[index as usize];
            (symbol.kind != SymbolKind::Function, !symbol.global, index)
        });
    }
    labels
}

/// The functions that a typed symbol or an unwind table vouches for.
pub(crate) fn declared(object: &Object, labels: &[(Place, u32)], frames: &[Frame]) -> Vec<Extent> {
    let symbols = labels.iter().map(|&(place, index)| (place, &object.symbols[index as usize]));
    let symbols =
        symbols.filter(|(_, symbol)| symbol.kind == SymbolKind::Function).map(|(place, symbol)| (place, symbol.size));
    let frames = frames.chunk_by(|one, next| next.continues && next.start() == one.section.at(one.range.end));
    let frames = frames.filter(|parts| parts[0].starts_function && !parts[0].range.is_empty());
    let frames =
        frames.map(|parts| (parts[0].start(), (parts[parts.len() - 1].range.end - parts[0].range.start).into()));
    let mut extents: Vec<_> = (symbols.chain(frames))
        .filter(|(entry, _)| entry.offset < object.section(entry.section).len())
        .map(|(entry, size)| {
            let end = entry.plus(size).offset.min(object.section(entry.section).len());
            Extent { entry, end, sized: size > 0, presumed: false }
        })
        .collect();
    settle(object, &mut extents);
    extents
}

/// Sorts extents, merges aliases, and ends each function that has no size.
pub(crate) fn settle(object: &Object, extents: &mut Vec<Extent>) {
    extents.sort_by_key(|extent| (extent.position(), !extent.sized, extent.presumed, std::cmp::Reverse(extent.end)));
    extents.dedup_by_key(|extent| extent.entry);
    let mut following: Option<Place> = None;
    for extent in extents.iter_mut().rev() {
        if !extent.sized {
            let next = following.filter(|next| next.section == extent.entry.section);
            extent.end = next.map_or(object.section(extent.entry.section).len(), |next| next.offset);
        }
        following = Some(extent.entry);
    }
}

/// The extents of one section, out of a sorted list.
pub fn within(extents: &[Extent], section: SectionId) -> &[Extent] {
    let first = extents.partition_point(|extent| extent.entry.section < section);
    &extents[first..extents.partition_point(|extent| extent.entry.section <= section)]
}

/// Sorted ranges that do not overlap.
#[derive(Debug, Default, Clone)]
pub struct Regions(pub Sorted<Range<u32>>);

impl Regions {
    /// Merges functions that overlap, as where one has a second entry or several share an unwind entry.
    pub fn new<'e>(extents: impl Iterator<Item = &'e Extent>) -> Self {
        Self::union(extents.map(Extent::range), std::iter::empty())
    }

    /// Merges two sorted lists of ranges in the same way.
    pub fn union(one: impl Iterator<Item = Range<u32>>, other: impl Iterator<Item = Range<u32>>) -> Self {
        let mut regions: Vec<Range<u32>> = Vec::with_capacity(one.size_hint().1.unwrap_or(0));
        for range in one.merge_by(other, |one, other| one.start <= other.start) {
            match regions.last_mut() {
                Some(last) if range.start < last.end => last.end = last.end.max(range.end),
                _ => regions.push(range),
            }
        }
        Self(regions.into())
    }

    /// How many regions start at or before `offset`.
    pub fn rank(&self, offset: u32) -> usize {
        self.0.up_to(offset).len()
    }

    pub fn holding(&self, offset: u32) -> Option<&Range<u32>> {
        self.0[..self.rank(offset)].last().filter(|region| offset < region.end)
    }

    pub(crate) fn ends_at(&self, offset: u32) -> bool {
        offset.checked_sub(1).and_then(|last| self.holding(last)).is_some_and(|region| region.end == offset)
    }

    /// The region that holds `offset`. Between two regions, the earlier one and all up to the later.
    pub(crate) fn around(&self, offset: u32, section_size: u32) -> Range<u32> {
        let (before, after) = self.0.split_at(self.rank(offset));
        match before.last() {
            Some(region) if offset < region.end => region.clone(),
            last => last.map_or(0, |region| region.start)..after.first().map_or(section_size, |region| region.start),
        }
    }
}
