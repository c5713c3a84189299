//! All that is to change at one instruction of the input.

use super::Part;
use crate::model::Place;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Patch {
    pub before: Vec<u8>,
    /// Set if `before` is there only to take time.
    pub delay: Option<Delay>,
    /// The instruction's length if it goes, or else zero.
    pub removed: u8,
    pub after: Vec<u8>,
    /// For a jump to a return: where it goes instead, NOPs and a copy of that return.
    pub own_return: Vec<u8>,
    /// What layout is asked to bring about, with fill ahead of the instruction.
    pub wishes: Vec<Wish>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Delay {
    pub from: Vec<Place>,
    pub nops_per_jump: u32,
}

/// A wish that cannot be met is reported, and does not stop a function's other edits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wish {
    /// The instruction starts on a multiple of this.
    Align(u32),
    /// The instructions from `start` to `end` neither cross a multiple of `boundary` nor end on one.
    Avoid { start: u32, end: u32, boundary: u32 },
}

impl Wish {
    pub fn boundary(self) -> u32 {
        match self {
            Self::Align(boundary) | Self::Avoid { boundary, .. } => boundary,
        }
    }

    /// How far code from `start` to `end` has to move on.
    pub fn shortfall(self, start: u64, end: u64) -> u32 {
        let boundary = u64::from(self.boundary());
        let is_clear = matches!(self, Self::Avoid { .. }) && start / boundary == end / boundary;
        if is_clear { 0 } else { (start.wrapping_neg() % boundary) as u32 }
    }
}

impl Patch {
    pub(super) fn part(&self, part: Part) -> &[u8] {
        match part {
            Part::Main => &self.before,
            Part::After => &self.after,
            Part::OwnReturn => &self.own_return,
        }
    }

    pub(super) fn part_mut(&mut self, part: Part) -> &mut Vec<u8> {
        match part {
            Part::Main => &mut self.before,
            Part::After => &mut self.after,
            Part::OwnReturn => &mut self.own_return,
        }
    }

    /// False if it holds nothing but wishes.
    pub fn changes_code(&self) -> bool {
        self.removed > 0 || [&self.before, &self.after, &self.own_return].iter().any(|bytes| !bytes.is_empty())
    }

    /// Whether one patch can serve two functions which share an instruction. A longer insertion holds a shorter one.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let nests = |part: Part| {
            let (one, other) = (self.part(part), other.part(part));
            let (short, long) = if one.len() < other.len() { (one, other) } else { (other, one) };
            long.starts_with(short) || long.ends_with(short)
        };
        let removes_alike = self.removed == other.removed && (self.removed == 0 || self.before == other.before)
            || self.before.is_empty() && other.before.is_empty();
        removes_alike && Part::ALL.into_iter().all(nests)
    }

    /// Makes this that one patch. The ways of its delay may then repeat.
    pub fn absorb(&mut self, other: &Self) {
        self.delay = match (self.delay.take(), &other.delay) {
            (Some(one), Some(other)) if one.from.is_empty() || other.from.is_empty() => {
                Some(Delay { from: Vec::new(), ..one })
            }
            (Some(mut one), Some(other)) => {
                one.from.extend(&other.from);
                Some(one)
            }
            (only, None) if other.before.is_empty() => only,
            (None, only) if self.before.is_empty() => only.clone(),
            _ => None,
        };
        for part in Part::ALL {
            if other.part(part).len() > self.part(part).len() {
                *self.part_mut(part) = other.part(part).to_vec();
            }
        }
        self.removed = self.removed.max(other.removed);
        for wish in &other.wishes {
            if !self.wishes.contains(wish) {
                self.wishes.push(*wish);
            }
        }
    }
}
