//! Finds the numbers that measure code without a relocation, one module for each kind of metadata.
//!
//! No module here writes a byte. Each says "these bytes hold the distance between those two
//! points", for lengths of code and for the lengths and offsets within its own section alike. Retargeting then
//! rewrites all such fields in one way, and a field that grows moves the rest.

mod budget;
pub(crate) mod cfi;
pub(crate) mod codeview;
pub(crate) mod dwarf;
mod fh4;
pub(crate) mod handler;
mod lsda;
mod scan;
pub(crate) mod state;
pub(crate) mod win64;

use std::ops::Range;

use crate::Reason;
use crate::error::Result;
use crate::loaded::ANNEX;
use crate::model::{Object, Place, Rigid, SectionId, Side};
use crate::sorted::{Position, Sorted, sort_by_position};
use budget::Budget;
pub(crate) use scan::Description;
use scan::{Scan, Scope};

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
    /// Where its entry stands. The field that grows with it has an offset in the same section, and a size.
    pub record: Place,
    end_offset: u32,
    end_size: u8,
    /// It is a later range of some function.
    pub continues: bool,
    /// On Win64, how far from its start a frame stands, so that an epilog has to be recognisable from there on.
    pub framed_from: Option<u8>,
    /// On Win64, the size of the prolog. Elsewhere zero.
    pub prolog_size: u8,
    /// The calls that unwind to a landing pad.
    pub call_sites: Box<[(Range<u32>, Place)]>,
}

impl Position for Frame {
    fn position(&self) -> u64 {
        self.start().position()
    }
}

impl Frame {
    pub fn may_resume_anywhere(&self) -> bool {
        self.has_handler && !self.has_all_landing_pads
    }

    pub fn start(&self) -> Place {
        self.section.at(self.range.start)
    }

    pub fn end_field(&self) -> (Place, u8) {
        (self.record.section.at(self.end_offset), self.end_size)
    }

    fn new(start: Place, end: u32, record: Place, (end_offset, end_size): (u32, u8)) -> Self {
        Self {
            section: start.section,
            range: start.offset..end,
            starts_function: true,
            is_signal_frame: false,
            has_handler: false,
            has_all_landing_pads: false,
            record,
            end_offset,
            end_size,
            continues: false,
            framed_from: None,
            prolog_size: 0,
            call_sites: Box::default(),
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
    /// Whole annotations that start a row, with this change of line, in little-endian bytes.
    AnnotationStep {
        line: [u8; 4],
    },
    /// No distance, but zeros that keep what follows at its offset modulo this.
    Padding(u8),
}

/// Bytes of a section of metadata that hold the distance between two points of one section.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Field {
    pub bytes: Range<u32>,
    pub form: Form,
    /// The points, packed: there is a field for every few bytes of debug information.
    section: SectionId,
    offsets: [u32; 2],
    sides: [Side; 2],
}

impl Field {
    fn new(bytes: Range<u32>, form: Form, from: Point, to: Point) -> Self {
        Self {
            bytes,
            form,
            section: from.place.section,
            offsets: [from.place.offset, to.place.offset],
            sides: [from.side, to.side],
        }
    }

    pub fn from(&self) -> Point {
        Point { place: self.section.at(self.offsets[0]), side: self.sides[0] }
    }

    pub fn to(&self) -> Point {
        Point { place: self.section.at(self.offsets[1]), side: self.sides[1] }
    }

    /// What must keep its size if this field cannot change.
    pub fn pin(&self, reason: Reason) -> Rigid {
        let [from, to] = self.offsets;
        Rigid {
            section: self.section,
            range: from.min(to)..from.max(to) + u32::from(self.to().side == Side::Start),
            reason,
        }
    }
}

/// What the unwind tables tell of the functions, by place.
pub(crate) fn frames(object: &Object) -> Result<Sorted<Frame>> {
    let mut frames = cfi::frames(object)?;
    win64::frames(object, &mut frames)?;
    sort_by_position(&mut frames);
    frames.iter_mut().for_each(|frame| frame.starts_function &= object.section(frame.section).name != ANNEX);
    Ok(frames.into())
}

/// Describes the metadata of the code sections marked in `edited`.
pub(crate) fn describe(
    object: &Object,
    frames: &[Frame],
    edited: &[bool],
    split: &[dwarf::SplitUnit],
) -> Result<Description> {
    let mut scan = Scan::new(object, frames, Scope::Sections(edited));
    scan.both(
        |scan| cfi::describe(scan).and_then(|()| win64::describe(scan)),
        |scan| dwarf::describe(scan, split).and_then(|()| codeview::describe(scan)),
    )?;
    Ok(scan.finish())
}

/// Describes what the DWARF of a linked file says of some places in its code.
pub(crate) fn describe_debug(object: &Object, is_wanted: &(dyn Fn(Place) -> bool + Sync)) -> Result<Description> {
    let mut scan = Scan::new(object, &[], Scope::Places(is_wanted));
    dwarf::describe(&mut scan, &[])?;
    Ok(scan.finish())
}
