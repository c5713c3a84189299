//! All that is to change at one instruction of the input.

use padfn_format::Reason;
use padfn_format::place::Place;
use padfn_lift::decode::{Reader, is_call};
use padfn_lift::{Lifted, mark};

use super::Part;
use crate::snippet::stack::{self, Step};
use crate::snippet::target::{Fixup, Form};

/// `before` and `after` hold whole instructions. They refer to no address outside but by `fixups`, so they can stand anywhere.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Patch {
    pub before: Vec<u8>,
    /// Set if only some paths need `before`, and it does no harm on the others. A back end may then put it on the edges that
    /// need it, or earlier on their paths.
    pub needed_on: Option<Edges>,
    /// The instruction's length if it goes, or else zero.
    pub removed: u8,
    pub after: Vec<u8>,
    /// For a direct jump: code of its own that it leads to in place of its target. Control does not come out of its end.
    pub trampoline: Vec<u8>,
    /// What layout is asked to bring about, with fill ahead of the instruction.
    pub constraints: Vec<Constraint>,
    /// The references of the snippets in `before` and `after`.
    pub fixups: Vec<Fixup>,
    /// It holds a snippet, so a linked file can take it only in moved code.
    pub is_snippet: bool,
    /// A snippet takes the instruction's place, so that may be of any kind.
    pub is_replaced: bool,
    /// A snippet changes the stack pointer, which the unwind tables have to follow.
    pub moves_stack: bool,
    pub(crate) has_labels: bool,
    /// Why no back end may take it.
    pub refusal: Option<Reason>,
}

/// Some of the edges that lead to an instruction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edges {
    /// The instructions that they leave. With none, every edge is meant.
    pub from: Vec<Place>,
    /// How many bytes of the code may be left out for each jump that a back end adds to the path.
    pub bytes_per_jump: u32,
    /// Where every path that needs it starts: the entry of the function that asks, unless several do.
    pub entry: Option<Place>,
}

/// A constraint that cannot be met is reported, and does not stop a function's other edits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Constraint {
    /// The instruction starts on a multiple of this.
    Align(u32),
    /// The instructions from `start` to `end` neither cross a multiple of `boundary` nor end on one.
    Avoid { start: u32, end: u32, boundary: u32 },
}

impl Constraint {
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
            Part::Trampoline => &self.trampoline,
        }
    }

    pub(super) fn part_mut(&mut self, part: Part) -> &mut Vec<u8> {
        match part {
            Part::Main => &mut self.before,
            Part::After => &mut self.after,
            Part::Trampoline => &mut self.trampoline,
        }
    }

    pub(super) fn fixups_in(&self, part: Part) -> impl Iterator<Item = &Fixup> {
        self.fixups.iter().filter(move |fixup| part != Part::Trampoline && fixup.is_appended == (part == Part::After))
    }

    /// The code ahead of the instruction or that behind it, with its fixups.
    pub fn code(&self, is_appended: bool) -> (&[u8], impl Iterator<Item = &Fixup>) {
        let part = if is_appended { Part::After } else { Part::Main };
        (self.part(part), self.fixups_in(part))
    }

    /// How that code moves the stack pointer. `None` if later edits have left it unbalanced.
    pub fn stack_steps(&self, lifted: &Lifted, place: Place, is_appended: bool) -> Option<Vec<Step>> {
        if !self.moves_stack {
            return Some(Vec::new());
        }
        let replaces = self.is_replaced && !is_appended;
        let old = replaces.then(|| Reader::new(lifted.object, place.section).decode(place.offset)).flatten();
        let (code, fixups) = self.code(is_appended);
        let wanted = old.filter(|old| !is_call(old)).map_or(Some(0), |old| stack::change(&old));
        stack::steps(lifted.object.bitness, code, fixups, wanted).ok()
    }

    /// Whether control can run off the end of the code that stands in place of the instruction.
    pub fn runs_on(&self, bitness: u32) -> bool {
        stack::runs_on(bitness, &self.before, self.fixups_in(Part::Main))
    }

    /// Whether the instruction is replaced by one direct jump, which Windows takes for the end of an epilog.
    fn is_tail_call(&self) -> bool {
        const NEAR_JUMP: [u8; 5] = [0xe9, 0, 0, 0, 0];
        self.is_replaced && self.before == NEAR_JUMP && self.fixups_in(Part::Main).any(|it| it.form == Form::Branch)
    }

    /// Whether it parts instructions that belong together, or takes out one that is needed.
    pub fn breaks_sequence(&self, lifted: &Lifted, place: Place) -> bool {
        let text = lifted.analysis().text(place.section);
        let next = place.section.at(text.end_of(place.offset));
        // In a linked file, such code need not stand within an epilog: a stub can hold it.
        let may_detour = self.needed_on.is_some() && lifted.object.is_linked() || self.is_tail_call();
        !self.before.is_empty() && if may_detour { lifted.is_bound(place) } else { lifted.is_joined(place) }
            || self.removed > 0 && !if self.is_replaced { lifted.may_replace(place) } else { lifted.may_remove(place) }
            || !self.after.is_empty() && !text.has(next.offset, mark::AFTER_STOP) && lifted.is_joined(next)
    }

    /// False if it holds nothing but constraints.
    pub fn changes_code(&self) -> bool {
        self.removed > 0
            || self.refusal.is_some()
            || [&self.before, &self.after, &self.trampoline].iter().any(|bytes| !bytes.is_empty())
    }

    /// Whether one patch can serve two functions which share an instruction. A longer insertion holds a shorter one.
    pub fn agrees_with(&self, other: &Self) -> bool {
        if (self.is_snippet || other.is_snippet) && self.changes_code() && other.changes_code() {
            let code = |it: &'_ Self| (it.before.clone(), it.after.clone(), it.removed, it.fixups.clone());
            return code(self) == code(other);
        }
        let nests = |part: Part| {
            let (one, other) = (self.part(part), other.part(part));
            let (short, long) = if one.len() < other.len() { (one, other) } else { (other, one) };
            long.starts_with(short) || long.ends_with(short)
        };
        let removes_alike = self.removed == other.removed && (self.removed == 0 || self.before == other.before)
            || self.before.is_empty() && other.before.is_empty();
        removes_alike && Part::ALL.into_iter().all(nests)
    }

    /// Makes this that one patch. The edges that need it may then repeat.
    pub fn absorb(&mut self, other: &Self) {
        self.needed_on = match (self.needed_on.take(), &other.needed_on) {
            (Some(one), Some(other)) if one.from.is_empty() || other.from.is_empty() => {
                Some(Edges { from: Vec::new(), entry: None, ..one })
            }
            (Some(mut one), Some(other)) => {
                one.from.extend(&other.from);
                Some(Edges { entry: None, ..one })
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
        if other.is_snippet && !self.is_snippet {
            *self = Self { constraints: std::mem::take(&mut self.constraints), ..other.clone() };
        }
        self.removed = self.removed.max(other.removed);
        for constraint in &other.constraints {
            if !self.constraints.contains(constraint) {
                self.constraints.push(*constraint);
            }
        }
    }
}
