//! Finds the numbers that measure code without a relocation, one module for each kind of metadata.
//!
//! No module here writes a byte or computes an address. Each says "these bytes hold the distance between those two
//! points", for lengths of code and for the lengths and offsets within its own section alike. Retargeting then
//! rewrites all such fields in one way, and a field that grows moves the rest.

mod cfi;
pub(crate) mod dwarf;
mod lsda;

use std::ops::Range;

use crate::Reason;
use crate::error::Result;
use crate::model::{Object, Place, Rigid, SectionId, Side};

/// A stretch of code that an unwind table describes.
#[derive(Debug, Clone)]
pub(crate) struct Frame {
    pub section: SectionId,
    pub range: Range<u32>,
    /// False where the range need not start on an instruction.
    pub starts_function: bool,
    /// The calls that unwind to a landing pad.
    pub call_sites: Vec<(Range<u32>, Place)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Point {
    pub place: Place,
    pub side: Side,
}

impl Point {
    pub fn start(place: Place) -> Self {
        Self { place, side: Side::Start }
    }

    pub fn end(place: Place) -> Self {
        Self { place, side: Side::End }
    }

    /// The end of the range of `length` bytes that starts here. An empty range stays empty.
    pub fn range_end(self, length: u64) -> Self {
        if length == 0 { self } else { Self::end(self.place.plus(length)) }
    }

    /// The point `length` bytes on, within a range that stops at `limit`.
    pub fn advance(self, length: u64, limit: u32) -> Self {
        let place = self.place.plus(length);
        if length == 0 || place.offset == limit { self.range_end(length) } else { Self::start(place) }
    }
}

/// How a field encodes its distance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// An unsigned number of the field's size, which may also hold a constant bias.
    Fixed,
    Uleb,
    /// A ULEB128 that must keep its size.
    PinnedUleb,
    /// A whole `DW_CFA_advance_loc*` instruction.
    CfaAdvance,
    /// A whole `DW_LNS_advance_pc` or `DW_LNS_const_add_pc` instruction.
    LineAdvance,
    /// A special opcode of a line program: `still` plus `step` for each byte of distance.
    LineSpecial {
        still: u8,
        step: u8,
    },
    /// No distance, but zeros that keep what follows at its offset modulo this.
    Padding(u8),
}

/// Bytes of metadata that hold the distance between two points of one section.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Field {
    pub host: SectionId,
    pub bytes: Range<u32>,
    pub form: Form,
    pub from: Point,
    pub to: Point,
}

impl Field {
    /// What must keep its size if this field cannot change.
    pub fn pin(&self, reason: Reason) -> Rigid {
        let (from, to) = (self.from.place.offset, self.to.place.offset);
        Rigid {
            section: self.from.place.section,
            range: from.min(to)..from.max(to) + u32::from(self.to.side == Side::Start),
            reason,
        }
    }
}

/// All that the metadata says about the sections that are to be edited.
#[derive(Default)]
pub(crate) struct Description {
    /// Sorted by host and offset. None overlaps another.
    pub fields: Vec<Field>,
    /// The relocated fields that name the end of something, sorted. All others name a start.
    pub ends: Vec<Place>,
    pub rigid: Vec<Rigid>,
}

/// A description in the making.
pub(crate) struct Scan<'s, 'a> {
    object: &'s Object<'a>,
    edited: &'s [bool],
    found: Description,
}

impl Scan<'_, '_> {
    fn is_edited(&self, section: SectionId) -> bool {
        self.edited.get(section.index()) == Some(&true)
    }

    /// Records a length of code.
    fn length(&mut self, host: SectionId, bytes: Range<u32>, form: Form, from: Point, to: Point) {
        if from != to && self.is_edited(from.place.section) {
            self.found.fields.push(Field { host, bytes, form, from, to });
        }
    }

    /// Records a distance within a section of metadata.
    fn distance(&mut self, host: SectionId, bytes: Range<u32>, form: Form, from: Place, to: u32) {
        let (from, to) = (Point::start(from), Point::start(from.section.at(to)));
        self.found.fields.push(Field { host, bytes, form, from, to });
    }

    /// Records the length of what stands between the field and `end`.
    fn extent(&mut self, host: SectionId, bytes: Range<u32>, form: Form, end: u32) {
        self.distance(host, bytes.clone(), form, host.at(bytes.end), end);
    }

    fn padding(&mut self, host: SectionId, bytes: Range<u32>, modulus: u8) {
        self.distance(host, bytes.clone(), Form::Padding(modulus), host.at(bytes.start), bytes.start);
    }

    fn pin(&mut self, section: SectionId, range: Range<u32>, reason: Reason) {
        self.found.rigid.push(Rigid { section, range, reason });
    }

    /// Sorts the fields. Where two claim the same bytes for different things, neither may change.
    fn finish(mut self) -> Description {
        let found = &mut self.found;
        found.ends.sort_unstable();
        found.fields.sort_by_key(|field| (field.host, field.bytes.start, field.bytes.end));
        found.fields.dedup_by(|next, kept| {
            let clash = next.host == kept.host && next.bytes.start < kept.bytes.end;
            if clash && next != kept {
                found.rigid.extend([next.pin(Reason::DebugInfo), kept.pin(Reason::DebugInfo)]);
            }
            clash || next == kept
        });
        self.found
    }
}

/// What the unwind tables tell of the functions.
pub(crate) fn frames(object: &Object) -> Result<Vec<Frame>> {
    cfi::frames(object)
}

/// Describes the metadata of the code sections marked in `edited`.
pub(crate) fn describe(object: &Object, edited: &[bool], split: &[dwarf::SplitUnit]) -> Result<Description> {
    let mut scan = Scan { object, edited, found: Description::default() };
    cfi::describe(&mut scan)?;
    dwarf::describe(&mut scan, split)?;
    Ok(scan.finish())
}
