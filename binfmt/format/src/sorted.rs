//! A list that is sorted by position, and that finds one in about constant time.

use std::ops::{Deref, Range};
use std::sync::OnceLock;

use crate::place::Place;

/// A binary search through fewer items than this is as quick as a directory.
const SHORT: usize = 32;

/// What a list is sorted by. The high half of the number is the section.
pub trait Position {
    fn position(&self) -> u64;
}

impl Position for u32 {
    fn position(&self) -> u64 {
        (*self).into()
    }
}

impl Position for Place {
    fn position(&self) -> u64 {
        u64::from(self.section.0) << 32 | u64::from(self.offset)
    }
}

impl Position for Range<u32> {
    fn position(&self) -> u64 {
        self.start.into()
    }
}

impl<T> Position for (Place, T) {
    fn position(&self) -> u64 {
        self.0.position()
    }
}

/// A stable sort for items that are large, and often in order already.
pub fn sort_by_position(items: &mut [impl Position]) {
    if !items.is_sorted_by_key(Position::position) {
        items.sort_by_cached_key(Position::position);
    }
}

#[derive(Debug, Clone)]
pub struct Sorted<T> {
    items: Vec<T>,
    directory: OnceLock<Box<Directory>>,
}

/// Cuts one section into about as many equal stretches as it has items. It is the section of the middle item, which in a
/// linked file holds nearly all.
#[derive(Debug, Clone)]
struct Directory {
    first: u64,
    /// The logarithm of a stretch's size.
    shift: u32,
    /// How many items lie ahead of each stretch, and ahead of the end of the last.
    ranks: Vec<u32>,
}

impl Directory {
    fn new(items: &[impl Position]) -> Self {
        let section = items[items.len() / 2].position() >> 32;
        let start = items.partition_point(|item| item.position() >> 32 < section);
        let end = items.partition_point(|item| item.position() >> 32 <= section);
        let (first, last) = (items[start].position(), items[end - 1].position());
        let shift = ((last - first) / (end - start) as u64 + 1).next_power_of_two().ilog2();
        let mut ranks = vec![0; ((last - first) >> shift) as usize + 2];
        items[start..end].iter().for_each(|item| ranks[((item.position() - first) >> shift) as usize + 1] += 1);
        ranks.iter_mut().fold(start as u32, |ahead, rank| {
            *rank += ahead;
            *rank
        });
        Self { first, shift, ranks }
    }

    #[inline]
    fn candidates(&self, position: u64) -> Option<Range<usize>> {
        let stretch = usize::try_from(position.checked_sub(self.first)? >> self.shift).ok()?;
        let &[start, end] = self.ranks.get(stretch..)?.first_chunk()?;
        Some(start as usize..end as usize)
    }
}

impl<T: Position> Sorted<T> {
    #[inline]
    fn count_below(&self, position: u64) -> usize {
        let directory = || self.directory.get_or_init(|| Box::new(Directory::new(&self.items)));
        let near = if self.items.len() < SHORT { None } else { directory().candidates(position) };
        let near = near.unwrap_or(0..self.items.len());
        near.start + self.items[near].partition_point(|item| item.position() < position)
    }

    /// How many items lie ahead of a position.
    pub fn rank(&self, position: impl Position) -> usize {
        self.count_below(position.position())
    }

    /// The items that lie at or ahead of a position.
    pub fn up_to(&self, position: impl Position) -> &[T] {
        &self.items[..self.count_below(position.position() + 1)]
    }

    /// The items that lie in a range.
    pub fn within(&self, range: Range<impl Position>) -> &[T] {
        let start = self.rank(range.start);
        &self.items[start..self.rank(range.end).max(start)]
    }

    /// The items that lie at a position.
    pub fn at(&self, position: impl Position) -> &[T] {
        let position = position.position();
        let later = &self.items[self.count_below(position)..];
        &later[..later.iter().take_while(|item| item.position() == position).count()]
    }

    /// Adds an item behind all the others.
    pub fn push(&mut self, item: T) {
        if self.directory.get().is_some() {
            self.directory.take();
        }
        self.items.push(item);
    }
}

impl<T: Position> From<Vec<T>> for Sorted<T> {
    fn from(items: Vec<T>) -> Self {
        debug_assert!(items.is_sorted_by_key(T::position));
        Self { items, directory: OnceLock::new() }
    }
}

impl<T> Default for Sorted<T> {
    fn default() -> Self {
        Self { items: Vec::new(), directory: OnceLock::new() }
    }
}

impl<T> Deref for Sorted<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<'s, T> IntoIterator for &'s Sorted<T> {
    type Item = &'s T;
    type IntoIter = std::slice::Iter<'s, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.items.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::place::SectionId;

    #[test]
    fn ranks_are_those_of_a_plain_count() {
        for spread in [0, 1, 3, 40] {
            let mut places: Vec<_> =
                (0..200).map(|nth: u32| SectionId(nth.min(20) / 10 + nth / 190).at(nth * nth * spread / 64)).collect();
            places.sort();
            let sorted = Sorted::from(places.clone());
            for place in (0..5).flat_map(|section| (0..26_000).map(move |offset| SectionId(section).at(offset))) {
                assert_eq!(sorted.rank(place), places.partition_point(|&other| other < place));
                assert_eq!(sorted.up_to(place).len(), sorted.rank(place) + sorted.at(place).len());
            }
        }
    }
}
