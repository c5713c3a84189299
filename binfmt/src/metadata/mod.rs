//! Finds the numbers that measure code without a relocation, one module for each kind of metadata.
//!
//! No module here writes a byte or computes an address. Each says "these bytes hold the distance between those two
//! points", for lengths of code and for the lengths and offsets within its own section alike. Retargeting then
//! rewrites all such fields in one way, and a field that grows moves the rest.

pub(crate) mod cfi;
pub(crate) mod codeview;
pub(crate) mod dwarf;
mod fh4;
pub(crate) mod handler;
mod lsda;
pub(crate) mod state;
pub(crate) mod win64;

use std::ops::Range;

use crate::Reason;
use crate::error::Result;
use crate::loaded::ANNEX;
use crate::model::{Object, Place, Rigid, Role, SectionId, Side};

/// A stretch of code that an unwind table describes.
#[derive(Debug, Clone)]
pub(crate) struct Frame {
    pub section: SectionId,
    pub range: Range<u32>,
    /// False where the range need not start on an instruction.
    pub starts_function: bool,
    /// Its range starts a byte early, for unwinders that look up an address less one.
    pub is_signal_frame: bool,
    /// It has an exception handler, or a table for one.
    pub has_handler: bool,
    /// `call_sites` holds every place at which that handler resumes.
    pub has_all_landing_pads: bool,
    /// Where its entry stands, and the field that grows with it and that field's size.
    pub record: Place,
    pub end_field: (Place, u8),
    /// It is a later range of some function.
    pub continues: bool,
    /// On Win64, the offset from which on a frame stands, so that an epilog has to be recognisable.
    pub framed_from: Option<u32>,
    /// On Win64, where the prolog ends. Elsewhere zero.
    pub prolog_end: u32,
    /// The calls that unwind to a landing pad.
    pub call_sites: Vec<(Range<u32>, Place)>,
}

impl Frame {
    pub fn may_resume_anywhere(&self) -> bool {
        self.has_handler && !self.has_all_landing_pads
    }

    pub fn start(&self) -> Place {
        self.section.at(self.range.start)
    }

    fn new(start: Place, end: u32, record: Place, end_field: (Place, u8)) -> Self {
        Self {
            section: start.section,
            range: start.offset..end,
            starts_function: true,
            is_signal_frame: false,
            has_handler: false,
            has_all_landing_pads: false,
            record,
            end_field,
            continues: false,
            framed_from: None,
            prolog_end: 0,
            call_sites: Vec::new(),
        }
    }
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
    /// The twelve bits of a Win64 epilog record, which may hold a constant bias.
    EpilogOffset,
    /// A number of `__CxxFrameHandler4`.
    Fh4,
    /// An operand of a CodeView annotation.
    Annotation,
    /// Whole annotations that start a row, with this change of line.
    AnnotationStep {
        line: u32,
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
    frames: &'s [Frame],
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

    /// Records a length that several functions may share. All must agree on it, whether they are edited or not.
    fn shared_length(&mut self, host: SectionId, bytes: Range<u32>, form: Form, from: Point, to: Point) {
        if from != to {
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

    /// Makes a function rigid, with the ranges that continue the one that ends at `end`.
    fn pin_function(&mut self, start: Place, end: u32, reason: Reason) {
        let later = &self.frames[self.frames.partition_point(|frame| frame.start() < start.section.at(end))..];
        let parts = later.iter().take_while(|frame| frame.continues && frame.section == start.section);
        self.pin(start.section, start.offset..parts.last().map_or(end, |last| last.range.end), reason);
    }

    /// Sorts the fields. Where two claim the same bytes for different things, neither may change.
    fn finish(mut self) -> Description {
        let (object, found) = (self.object, &mut self.found);
        found.ends.sort_unstable();
        found.fields.sort_by_key(|field| (field.host, field.bytes.start, field.bytes.end));
        found.fields.dedup_by(|next, kept| {
            let clash = next.host == kept.host && next.bytes.start < kept.bytes.end;
            if clash && next != kept {
                let is_debug = matches!(
                    object.section(next.host).role,
                    Role::Dwarf(_) | Role::SplitDwarf(_) | Role::CodeView | Role::Fpo
                );
                let reason = if is_debug { Reason::DebugInfo } else { Reason::UnwindInfo };
                found.rigid.extend([next.pin(reason), kept.pin(reason)]);
            }
            clash || next == kept
        });
        self.found
    }
}

/// What the unwind tables tell of the functions, by place.
pub(crate) fn frames(object: &Object) -> Result<Vec<Frame>> {
    let mut frames = cfi::frames(object)?;
    win64::frames(object, &mut frames)?;
    frames.sort_by_key(Frame::start);
    frames.iter_mut().for_each(|frame| frame.starts_function &= object.section(frame.section).name != ANNEX);
    Ok(frames)
}

/// Describes the metadata of the code sections marked in `edited`.
pub(crate) fn describe(
    object: &Object,
    frames: &[Frame],
    edited: &[bool],
    split: &[dwarf::SplitUnit],
) -> Result<Description> {
    let mut scan = Scan { object, frames, edited, found: Description::default() };
    cfi::describe(&mut scan)?;
    win64::describe(&mut scan)?;
    dwarf::describe(&mut scan, split)?;
    codeview::describe(&mut scan)?;
    Ok(scan.finish())
}

/// Describes the DWARF of a linked file.
pub(crate) fn describe_debug(object: &Object) -> Result<Description> {
    let edited: Vec<_> = object.sections.iter().map(|section| section.role == Role::Code).collect();
    let mut scan = Scan { object, frames: &[], edited: &edited, found: Description::default() };
    dwarf::describe(&mut scan, &[])?;
    Ok(scan.finish())
}
