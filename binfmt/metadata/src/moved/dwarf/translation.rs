//! Sends addresses and ranges of old code to its copies.

use std::ops::Range;

use padfn_format::model::Object;
use padfn_format::move_map::{MoveMap, MovedFragment, Part, RunKind};
use rayon::prelude::*;

/// A run, with addresses.
#[derive(Clone)]
pub(super) struct Span {
    /// Of a copied run, its instructions. Of any other, the first byte of the instruction that it belongs to.
    pub old: Range<u64>,
    pub new: Range<u64>,
    pub is_linear: bool,
    /// Control that was led to `old.start` is now led to `new.start`.
    pub leads: bool,
    /// For an instruction's own run, where its old bytes end.
    own_end: Option<u64>,
}

impl Span {
    /// Code that is described where it stands.
    pub fn in_place(code: Range<u64>) -> Self {
        Self { old: code.clone(), is_linear: true, leads: true, own_end: Some(code.end), new: code }
    }

    /// The part of it that stands for `old`, which overlaps it.
    pub fn clipped(&self, old: &Range<u64>) -> Self {
        if !self.is_linear {
            return self.clone();
        }
        let (start, end) = (old.start.max(self.old.start), old.end.min(self.old.end));
        let new = self.new.start + (start - self.old.start)..self.new.start + (end - self.old.start);
        Self { old: start..end, new, leads: self.leads || start > self.old.start, ..*self }
    }
}

/// The runs of one fragment, in the order of their old addresses. The `old` ranges of two are equal or apart.
fn spans(fragment: &MovedFragment) -> Vec<Span> {
    let mut spans = Vec::new();
    let mut follows_insertion = false;
    for (new, run) in fragment.parts.iter().flat_map(Part::placed_runs) {
        let old = fragment.old.start + u64::from(run.old);
        let is_own = matches!(run.kind, RunKind::Copied | RunKind::Resized);
        let is_linear = run.kind == RunKind::Copied;
        // Glue may name the fragment's end, and then belongs to the last instruction.
        let start = old.min(fragment.old.end.saturating_sub(1));
        spans.push(Span {
            old: start..start + if is_linear { run.old_size.into() } else { 1 },
            new: new..new + u64::from(run.new_size),
            is_linear,
            leads: (is_own || run.kind == RunKind::Inserted) && !follows_insertion,
            own_end: is_own.then_some(old + u64::from(run.old_size)),
        });
        follows_insertion = run.kind == RunKind::Inserted;
    }
    let mut cuts: Vec<u64> =
        spans.iter().filter(|span| !span.is_linear).flat_map(|s| [s.old.start, s.old.end]).collect();
    cuts.sort_unstable();
    cuts.dedup();
    let mut cut = Vec::with_capacity(spans.len() + cuts.len());
    for span in spans {
        let inner = cuts[cuts.partition_point(|&at| at <= span.old.start)..].iter();
        let mut start = span.old.start;
        for &end in inner.take_while(|&&at| at < span.old.end).chain([&span.old.end]) {
            cut.push(span.clipped(&(start..end)));
            start = end;
        }
    }
    cut.sort_by_key(|span| span.old.start);
    cut
}

/// What has become of a stretch of old addresses.
pub(super) enum Stretch<'t> {
    /// It has no copy.
    Stays(Range<u64>),
    Moved {
        old: Range<u64>,
        fragment: &'t MovedFragment,
        /// Those that overlap `old`.
        spans: &'t [Span],
    },
}

/// Whether a description covers old code that has a copy and may still run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Live {
    Kept,
    Dropped,
}

pub(super) struct Translation<'m> {
    map: &'m MoveMap,
    /// By fragment.
    spans: Vec<Vec<Span>>,
    /// The lowest address of any code. The linker gives discarded code addresses below it.
    code_start: u64,
}

impl<'m> Translation<'m> {
    pub fn new(object: &Object, map: &'m MoveMap) -> Self {
        let code = object.all_sections().filter(|&(id, _)| object.is_code(id));
        let code_start = code.map(|(_, section)| section.address).min().unwrap_or(0);
        Self { map, spans: map.fragments.par_iter().map(spans).collect(), code_start }
    }

    /// Whether an address is one that a linker gives to code that it has discarded. A range from there may overlap real code.
    pub fn is_discarded(&self, address: u64) -> bool {
        address < self.code_start
    }

    fn first_fragment_from(&self, old: u64) -> usize {
        self.map.fragments.partition_point(|fragment| fragment.old.end <= old)
    }

    /// Whether any of a range has a copy. An empty range counts as its address.
    pub fn has_moved(&self, old: &Range<u64>) -> bool {
        let next = self.map.fragments.get(self.first_fragment_from(old.start));
        !self.is_discarded(old.start)
            && old.start <= old.end
            && next.is_some_and(|next| next.old.start < old.end || next.old.start == old.start)
    }

    fn overlapping(&self, fragment: usize, old: &Range<u64>) -> &[Span] {
        let spans = &self.spans[fragment];
        let spans = &spans[spans.partition_point(|span| span.old.end <= old.start)..];
        &spans[..spans.partition_point(|span| span.old.start < old.end)]
    }

    /// Cuts a range at the bounds of fragments.
    pub fn stretches(&self, old: Range<u64>) -> impl Iterator<Item = Stretch<'_>> {
        let (mut at, mut index) = (old.start, self.first_fragment_from(old.start));
        std::iter::from_fn(move || {
            let start = Some(at).filter(|&at| at < old.end)?;
            match self.map.fragments.get(index) {
                Some(fragment) if fragment.old.start <= start => {
                    at = fragment.old.end.min(old.end);
                    index += 1;
                    Some(Stretch::Moved { old: start..at, fragment, spans: self.overlapping(index - 1, &(start..at)) })
                }
                next => {
                    at = next.map_or(old.end, |next| next.old.start.min(old.end));
                    Some(Stretch::Stays(start..at))
                }
            }
        })
    }

    /// Where the instruction at `old` starts now, with what is inserted ahead of it. `None` if it has no copy.
    pub fn start(&self, old: u64) -> Option<u64> {
        let byte = old..old.checked_add(1)?;
        let spans = self.overlapping(self.map.fragment_at(old)?, &byte).iter().map(|span| span.clipped(&byte));
        spans.filter(|span| span.leads).map(|span| span.new.start).next()
    }

    /// Where the instruction that ended at `old` ends now. `None` if it has no copy.
    pub fn end(&self, old: u64) -> Option<u64> {
        let spans = &self.spans[self.map.fragment_at(old.checked_sub(1)?)?];
        let ahead = &spans[..spans.partition_point(|span| span.old.start < old)];
        let own = ahead.iter().rev().find(|span| span.own_end.is_some()).filter(|own| own.own_end >= Some(old))?;
        Some(if own.is_linear { own.new.start + (old - own.old.start) } else { own.new.end })
    }

    /// Appends the ranges that stand for `old`, in no order. An empty range stays one.
    fn push_pieces(&self, old: &Range<u64>, live: Live, out: &mut Vec<Range<u64>>) {
        if !self.has_moved(old) {
            return out.push(old.clone());
        }
        if old.is_empty() {
            return out.extend(self.start(old.start).map(|new| new..new));
        }
        for stretch in self.stretches(old.clone()) {
            match stretch {
                Stretch::Stays(old) => out.push(old),
                Stretch::Moved { old, fragment, spans } => {
                    if old == fragment.old {
                        out.extend(fragment.parts.iter().map(Part::range));
                    } else {
                        out.extend(spans.iter().map(|span| span.clipped(&old).new).filter(|new| !new.is_empty()));
                    }
                    out.extend((live == Live::Kept && !fragment.is_superseded).then_some(old));
                }
            }
        }
    }

    /// The ranges that stand for `old`, sorted and joined where they touch.
    pub fn ranges(&self, old: &[Range<u64>], live: Live) -> Vec<Range<u64>> {
        let mut pieces = Vec::new();
        old.iter().for_each(|old| self.push_pieces(old, live, &mut pieces));
        pieces.sort_unstable_by_key(|piece| (piece.start, piece.end));
        pieces.dedup_by(|next, last| {
            let touches = next.start <= last.end && !self.is_discarded(last.start);
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        pieces
    }

    /// The ranges of a function or another scope. Debuggers take the start of the first range for its entry, so that stays first.
    pub fn scope(&self, old: &[Range<u64>]) -> Vec<Range<u64>> {
        if !old.iter().any(|old| self.has_moved(old)) {
            return old.to_vec();
        }
        let mut ranges = self.ranges(old, Live::Dropped);
        let entry = old.iter().find(|old| !old.is_empty()).map(|old| self.start(old.start).unwrap_or(old.start));
        if let Some(entry) = entry
            && let Some(index) = ranges.iter().position(|range| range.contains(&entry))
        {
            let Range { start, end } = ranges.remove(index);
            ranges.splice(index..index, (start < entry).then_some(start..entry));
            ranges.insert(0, entry..end);
        }
        ranges
    }
}
