//! Which offset of an output section is which of the input's.
//!
//! Each section is a row of segments that match, with runs of NOPs and traps between them that need not.

use std::ops::Range;

use foldhash::HashMap;
use iced_x86::{Code, Decoder, DecoderOptions};
use padfn_format::place::Place;
use padfn_format::sorted::{Position, Sorted};
use padfn_lift::decode::{INT3, common_filler, is_nop};

pub(super) struct Segment {
    pub old: Range<u32>,
    pub new: Range<u32>,
    pub is_data: bool,
}

impl Position for Segment {
    fn position(&self) -> u64 {
        self.old.position()
    }
}

/// A reference that the assembler resolved: where it stands, and what it reaches in each file.
pub(super) struct Branch {
    pub from: Place,
    pub old: i64,
    pub new: i64,
}

#[derive(Default)]
pub(super) struct Correspondence<'p> {
    pub bitness: u32,
    pub old: &'p [u8],
    pub new: &'p [u8],
    /// `None` if nothing has moved.
    pub segments: Option<Sorted<Segment>>,
    /// Starts whose new offset is known exactly: functions, and instructions with an insertion ahead of them.
    pub starts: HashMap<u32, u32>,
    pub branches: Vec<Branch>,
    /// Where each snippet starts, by its instruction and by whether it is appended.
    pub added: HashMap<(u32, bool), u32>,
}

enum Found<'s> {
    Exactly(i64),
    /// In the run between two segments, or at either edge of it.
    InRun {
        old: Range<u32>,
        new: Range<u32>,
        next: Option<&'s Segment>,
    },
}

/// Whether control that enters the filler in `range` meets a trap. `None` if that is not filler, or is entered askew.
pub(super) fn meets_trap(bitness: u32, data: &[u8], range: Range<u32>) -> Option<bool> {
    if range.is_empty() {
        return Some(false);
    }
    let mut rest = data.get(range.start as usize..range.end as usize)?;
    while let Some(length) = common_filler(rest).filter(|_| rest[0] != INT3) {
        rest = &rest[length..];
    }
    if rest.is_empty() {
        return Some(false);
    }
    let mut decoder = Decoder::new(bitness, rest, DecoderOptions::NONE);
    match decoder.iter().find(|instruction| !is_nop(instruction)) {
        None => Some(false),
        Some(other) if other.is_jmp_short_or_near() => {
            (other.near_branch_target() == rest.len() as u64).then_some(false)
        }
        Some(other) => (other.code() == Code::Int3).then_some(true),
    }
}

impl Correspondence<'_> {
    fn find(&self, offset: i64) -> Found<'_> {
        let Some(segments) = &self.segments else { return Found::Exactly(offset) };
        let Some(at) = u32::try_from(offset).ok().filter(|&at| at as usize <= self.old.len()) else {
            return Found::Exactly(if offset < 0 {
                offset
            } else {
                offset.saturating_add(self.new.len() as i64 - self.old.len() as i64)
            });
        };
        let (before, rest) = segments.split_at(segments.rank(at));
        match (before.last(), rest.first()) {
            (Some(last), _) if at < last.old.end => Found::Exactly((last.new.start + (at - last.old.start)).into()),
            (last, next) => {
                // A deleted instruction stands ahead of any filler, and what reached it reaches the one behind that.
                let deleted = next.filter(|next| next.new.is_empty() && !next.is_data);
                let kept = rest.get(deleted.map_or(0, |gone| rest.partition_point(|it| it.new.end <= gone.new.end)));
                Found::InRun {
                    old: last.map_or(0, |last| last.old.end)..next.map_or(self.old.len() as u32, |next| next.old.start),
                    new: last.map_or(0, |last| last.new.end)..kept.map_or(self.new.len() as u32, |kept| kept.new.start),
                    next,
                }
            }
        }
    }

    /// Whether the two offsets lie at the same instruction or datum, on whichever side of any filler.
    pub fn is_near(&self, old: i64, new: i64) -> bool {
        match self.find(old) {
            Found::Exactly(expected) => new == expected,
            Found::InRun { new: run, .. } => (run.start.into()..=run.end.into()).contains(&new),
        }
    }

    /// Whether the two offsets start the same thing.
    pub fn is_same_start(&self, old: i64, new: i64) -> bool {
        if let Some(expected) = self.start(old) {
            return new == expected;
        }
        match self.find(old) {
            Found::InRun { next: Some(next), .. } if next.is_data && old == next.old.start.into() => {
                new == next.new.start.into()
            }
            _ => self.is_near(old, new),
        }
    }

    pub fn starts_data(&self, old: i64) -> bool {
        matches!(self.find(old), Found::InRun { next: Some(next), .. } if next.is_data)
    }

    /// Whether the two offsets end the same thing.
    pub fn is_same_end(&self, old: i64, new: i64) -> bool {
        match self.find(old) {
            Found::InRun { old: run, new: new_run, .. } if old == run.start.into() => {
                // A trap behind a return is part of it.
                let has_trap = !new_run.is_empty() && self.new[new_run.start as usize] == INT3;
                new == new_run.start.into() || has_trap && new == i64::from(new_run.start) + 1
            }
            _ => self.is_near(old, new),
        }
    }

    /// Whether control that goes to either offset does the same.
    pub fn is_same_target(&self, old: i64, new: i64) -> bool {
        match self.find(old) {
            Found::Exactly(expected) => new == self.start(old).unwrap_or(expected),
            Found::InRun { old: run, new: new_run, .. } => {
                // A pointer to a function's end leads into fill, which may come and go.
                self.is_same_start(old, new)
                    && meets_trap(self.bitness, self.old, old as u32..run.end).is_none_or(|meets| {
                        Some(meets) == meets_trap(self.bitness, self.new, new as u32..new_run.end)
                            || meets && new == new_run.start.into()
                    })
            }
        }
    }

    /// The first branch that does not reach the same target in both files.
    pub fn stray_branch(&self) -> Option<&Branch> {
        let mut segments = self.segments.as_deref().unwrap_or_default();
        self.branches.iter().find(|branch| {
            // Most stay well within their own segment, and they come in order.
            segments = &segments[segments.iter().take_while(|segment| segment.old.end <= branch.from.offset).count()..];
            let is_kept_by = |own: &Segment| {
                (i64::from(own.old.start) + 1..own.old.end.into()).contains(&branch.old)
                    && branch.new - branch.old == i64::from(own.new.start) - i64::from(own.old.start)
            };
            !segments.first().is_some_and(is_kept_by) && !self.is_same_target(branch.old, branch.new)
        })
    }

    fn start(&self, old: i64) -> Option<i64> {
        self.starts.get(&u32::try_from(old).ok()?).map(|&new| new.into())
    }

    /// Whether the input's byte at `old` stands at `new`.
    pub fn is_same_byte(&self, old: u32, new: u32) -> bool {
        match self.find(i64::from(old) + 1) {
            Found::Exactly(expected) if i64::from(new) + 1 == expected => true,
            Found::InRun { old: run, new: new_run, .. } if old + 1 == run.start => new + 1 == new_run.start,
            _ => {
                self.is_near(i64::from(old) + 1, i64::from(new) + 1)
                    || self.is_near(old.into(), new.into()) && old as usize == self.old.len()
            }
        }
    }
}
