//! Collects what the modules for each kind of metadata find.

use std::ops::Range;

use padfn_format::Reason;
use padfn_format::error::Result;
use padfn_format::model::{Object, Pinned, Role};
use padfn_format::place::{Place, SectionId};
use padfn_format::sorted::{Position, Sorted};
use rayon::prelude::*;

use crate::{Budget, Field, Form, Frame, Point};

/// The most bytes of a section for whose fields room is made in advance.
const RESERVE_LIMIT: usize = 1 << 19;

/// All that the metadata says about the code that is to be edited.
#[derive(Default)]
pub struct Description {
    /// The fields of each section that has any. They are sorted, and none overlaps another.
    pub fields: Vec<(SectionId, Vec<Field>)>,
    /// The relocated fields that name the end of something. All others name a start.
    pub ends: Sorted<Place>,
    pub pinned: Vec<Pinned>,
}

/// The code that is to be edited.
#[derive(Clone, Copy)]
pub(super) enum Scope<'s> {
    /// By section, whether anything in it may move.
    Sections(&'s [bool]),
    /// In a linked file, where nothing moves: the places near an edit.
    Places(&'s (dyn Fn(Place) -> bool + Sync)),
}

/// A description in the making.
pub(crate) struct Scan<'s, 'a> {
    pub(super) object: &'s Object<'a>,
    pub(super) frames: &'s [Frame],
    scope: Scope<'s>,
    /// By section, up to the last that has any.
    fields: Vec<Vec<Field>>,
    pub(super) ends: Vec<Place>,
    pub(super) pinned: Vec<Pinned>,
    pub(super) budget: Budget,
}

impl<'s, 'a> Scan<'s, 'a> {
    pub(super) fn new(object: &'s Object<'a>, frames: &'s [Frame], scope: Scope<'s>) -> Self {
        Self {
            object,
            frames,
            scope,
            fields: Vec::new(),
            ends: Vec::new(),
            pinned: Vec::new(),
            budget: Budget::new(object),
        }
    }

    /// Runs two parts of a scan side by side, and takes in what they find only if neither fails.
    pub(super) fn both(
        &mut self,
        one: impl FnOnce(&mut Self) -> Result<()> + Send,
        other: impl FnOnce(&mut Self) -> Result<()> + Send,
    ) -> Result<()> {
        let [mut first, mut second] = [(); 2].map(|()| Self::new(self.object, self.frames, self.scope));
        let outcomes = self.object.join(|| one(&mut first), || other(&mut second));
        outcomes.0.and(outcomes.1)?;
        for part in [first, second] {
            self.fields.resize(self.fields.len().max(part.fields.len()), Vec::new());
            for (own, mut more) in self.fields.iter_mut().zip(part.fields) {
                if own.is_empty() { *own = more } else { own.append(&mut more) }
            }
            self.ends.extend(part.ends);
            self.pinned.extend(part.pinned);
        }
        Ok(())
    }

    pub(super) fn is_edited(&self, section: SectionId) -> bool {
        match self.scope {
            Scope::Sections(edited) => edited.get(section.index()) == Some(&true),
            Scope::Places(_) => self.object.is_code(section),
        }
    }

    #[inline(always)]
    pub(super) fn record(&mut self, host: SectionId, field: Field) {
        if matches!(self.scope, Scope::Places(is_wanted) if !is_wanted(field.to().place) && !is_wanted(field.from().place))
        {
            return;
        }
        if self.fields.get(host.index()).is_none_or(Vec::is_empty) {
            self.open(host);
        }
        self.fields[host.index()].push(field);
    }

    /// Makes room for a section's fields. Room that is never used costs no memory, and each step of growth would.
    #[cold]
    fn open(&mut self, host: SectionId) {
        self.fields.resize(self.fields.len().max(host.index() + 1), Vec::new());
        self.fields[host.index()].reserve(self.object.section(host).data.len().min(RESERVE_LIMIT) / 2);
    }

    /// Records a length of code.
    #[inline]
    pub(super) fn length(&mut self, host: SectionId, bytes: Range<u32>, form: Form, from: Point, to: Point) {
        if self.is_edited(from.place.section) {
            self.shared_length(host, bytes, form, from, to);
        }
    }

    /// Records a length that several functions may share. All must agree on it, whether they are edited or not.
    #[inline]
    pub(super) fn shared_length(&mut self, host: SectionId, bytes: Range<u32>, form: Form, from: Point, to: Point) {
        if from != to {
            self.record(host, Field::new(bytes, form, from, to));
        }
    }

    /// Records a distance within a section of metadata.
    pub(super) fn distance(&mut self, host: SectionId, bytes: Range<u32>, form: Form, from: Place, to: u32) {
        let (from, to) = (Point::start(from), Point::start(from.section.at(to)));
        self.record(host, Field::new(bytes, form, from, to));
    }

    /// Records the length of what stands between the field and `end`.
    pub(super) fn extent(&mut self, host: SectionId, bytes: Range<u32>, form: Form, end: u32) {
        self.distance(host, bytes.clone(), form, host.at(bytes.end), end);
    }

    pub(super) fn padding(&mut self, host: SectionId, bytes: Range<u32>, modulus: u8) {
        self.distance(host, bytes.clone(), Form::Padding(modulus), host.at(bytes.start), bytes.start);
    }

    pub(super) fn pin(&mut self, section: SectionId, range: Range<u32>, reason: Reason) {
        self.pinned.push(Pinned { section, range, reason });
    }

    /// Pins a function, with the ranges that continue the one that ends at `end`.
    pub(super) fn pin_function(&mut self, start: Place, end: u32, reason: Reason) {
        let later = &self.frames[self.frames.partition_point(|frame| frame.start() < start.section.at(end))..];
        let parts = later.iter().take_while(|frame| frame.continues && frame.section == start.section);
        self.pin(start.section, start.offset..parts.last().map_or(end, |last| last.range.end), reason);
    }

    pub(super) fn finish(self) -> Description {
        let Self { object, fields, mut ends, mut pinned, .. } = self;
        let mut fields: Vec<_> = (0..).map(SectionId).zip(fields).filter(|(_, fields)| !fields.is_empty()).collect();
        let hosts = fields.par_iter_mut().with_min_len(object.grain());
        pinned.par_extend(hosts.flat_map_iter(|(host, fields)| settle(object.section(*host).role, fields)));
        ends.sort_unstable_by_key(Position::position);
        Description { fields, ends: ends.into(), pinned }
    }
}

/// Sorts the fields of one section. Where two claim the same bytes for different things, neither may change.
fn settle(role: Role, fields: &mut Vec<Field>) -> Vec<Pinned> {
    let is_debug = matches!(role, Role::Dwarf(_) | Role::SplitDwarf(_) | Role::CodeView | Role::Fpo);
    let reason = if is_debug { Reason::DebugInfo } else { Reason::UnwindInfo };
    let mut pinned = Vec::new();
    // Most sections are read in order.
    if fields.is_sorted_by(|one, next| one.bytes.start < next.bytes.start && one.bytes.end <= next.bytes.start) {
        return pinned;
    }
    fields.sort_by_key(|field| u64::from(field.bytes.start) << 32 | u64::from(field.bytes.end));
    fields.dedup_by(|next, kept| {
        let clash = next.bytes.start < kept.bytes.end;
        if clash && next != kept {
            pinned.extend([next.pin(reason), kept.pin(reason)]);
        }
        clash || next.bytes == kept.bytes && next == kept
    });
    pinned
}
