//! The monotone map from a section's old offsets to its new ones.
//!
//! It has two sides. Where one function ends at the next one's start, new fill can come between them, and belongs to
//! neither. Bytes inserted ahead of an instruction belong to it, so its start is the first of them.

use padfn_format::place::{New, SectionId, Side};
use padfn_format::sorted::{Position, Sorted};

/// At one offset, changes take effect in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeKind {
    /// Code added behind an instruction, which belongs to it.
    Trailer,
    /// Code added behind a function, which is no part of it.
    Appendix,
    Fill,
    Insertion,
    /// An instruction or a field takes another size.
    Resize,
}

/// The `old` bytes at `at` become `new` bytes.
#[derive(Debug, Clone, Copy)]
struct Change {
    at: u32,
    old: u32,
    new: u32,
    kind: ChangeKind,
    /// How far the earlier changes have moved `at`.
    shift: i64,
}

impl Position for Change {
    fn position(&self) -> u64 {
        self.at.into()
    }
}

/// The size for fill of `old` bytes that would end `excess` bytes past its aim, modulo `modulus`. Fill that ends well keeps its
/// size, even if it could be shorter.
pub(crate) fn fill_size(old: u32, excess: i64, modulus: u32) -> u32 {
    let modulus = i64::from(modulus);
    if excess % modulus == 0 { old } else { (i64::from(old) - excess).rem_euclid(modulus) as u32 }
}

#[derive(Debug, Clone, Default)]
pub struct Map {
    changes: Sorted<Change>,
    growth: i64,
}

impl Map {
    /// Adds a change behind all the others.
    #[inline]
    pub fn push(&mut self, kind: ChangeKind, at: u32, old: u32, new: u32) {
        if old != new {
            self.changes.push(Change { at, old, new, kind, shift: self.growth });
            self.growth += i64::from(new) - i64::from(old);
        }
    }

    /// The size that fill of `old` bytes must take, behind all the changes so far, for its end to keep its offset modulo
    /// `modulus`.
    pub fn fill_size(&self, old: u32, modulus: u32) -> u32 {
        fill_size(old, self.growth, modulus)
    }

    pub fn is_identity(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn growth(&self) -> i64 {
        self.growth
    }

    /// How far `offset` moves, counting those empty changes at it that are of kind `through` or earlier.
    #[inline]
    fn shift_through(&self, offset: u32, through: Option<ChangeKind>) -> i64 {
        let (before, rest) = self.changes.split_at(self.changes.rank(offset));
        if let Some(last) = before.last().filter(|last| offset < last.at + last.old) {
            return last.shift - i64::from((offset - last.at).saturating_sub(last.new));
        }
        let is_counted = |change: &&Change| change.at == offset && change.old == 0 && Some(change.kind) <= through;
        rest.iter().find(|change| !is_counted(change)).map_or(self.growth, |change| change.shift)
    }

    /// How far a position moves. One outside the section moves with the nearer edge.
    pub fn shift(&self, offset: i64, side: Side) -> i64 {
        let through = Some(if side == Side::Start { ChangeKind::Fill } else { ChangeKind::Trailer });
        self.shift_through(offset.clamp(0, u32::MAX.into()) as u32, through)
    }

    /// A test of whether the distance between two offsets may change. It is quickest if the first offsets come in order.
    pub fn disturbs(&self) -> impl FnMut(u32, i64) -> bool {
        let mut calm = 0..0;
        move |at, other| {
            if !calm.contains(&i64::from(at)) {
                let (before, rest) = self.changes.split_at(self.changes.rank(at));
                calm = before.last().map_or(0, |last| i64::from(last.at + last.old) + 1)
                    ..rest.first().map_or(i64::MAX, |next| next.at.into());
            }
            !(calm.contains(&at.into()) && calm.contains(&other))
        }
    }

    pub fn position(&self, offset: u32, side: Side) -> New {
        New((i64::from(offset) + self.shift(offset.into(), side)) as u32)
    }

    /// Where the instruction that ends at `offset` ends, ahead of anything added behind it.
    pub fn instruction_end(&self, offset: u32) -> New {
        New((i64::from(offset) + self.shift_through(offset, None)) as u32)
    }

    /// Where the input's own byte at `offset` goes, behind anything inserted there.
    pub fn byte(&self, offset: u32) -> New {
        New((i64::from(offset) + self.shift_through(offset, Some(ChangeKind::Insertion))) as u32)
    }
}

/// A map for each section.
pub struct Maps(pub Vec<Map>);

impl Maps {
    pub fn of(&self, section: SectionId) -> &Map {
        &self.0[section.index()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fill_belongs_to_neither_neighbour_and_an_insertion_to_its_instruction() {
        let mut map = Map::default();
        map.push(ChangeKind::Insertion, 15, 0, 6);
        map.push(ChangeKind::Fill, 16, 0, map.fill_size(0, 16));
        map.push(ChangeKind::Insertion, 16, 0, 8);
        map.push(ChangeKind::Fill, 17, 15, map.fill_size(15, 16));
        let sides =
            |offset| (map.position(offset, Side::End).0, map.position(offset, Side::Start).0, map.byte(offset).0);
        assert_eq!(sides(15), (15, 15, 21));
        assert_eq!(sides(16), (22, 32, 40));
        assert_eq!(sides(17), (41, 41, 41));
        assert_eq!(sides(30), (48, 48, 48));
        assert_eq!(sides(32), (48, 48, 48));
    }
}
