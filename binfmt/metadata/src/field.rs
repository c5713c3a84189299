//! The numbers in metadata that hold a distance, and so have to change when what they measure does.

use std::ops::Range;

use padfn_format::Reason;
use padfn_format::model::Pinned;
use padfn_format::place::{Place, SectionId, Side};

/// One end of a distance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Point {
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
pub enum Form {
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
pub struct Field {
    pub bytes: Range<u32>,
    pub form: Form,
    /// The points, packed: there is a field for every few bytes of debug information.
    section: SectionId,
    offsets: [u32; 2],
    sides: [Side; 2],
}

impl Field {
    pub(crate) fn new(bytes: Range<u32>, form: Form, from: Point, to: Point) -> Self {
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
    pub fn pin(&self, reason: Reason) -> Pinned {
        let [from, to] = self.offsets;
        Pinned {
            section: self.section,
            range: from.min(to)..from.max(to) + u32::from(self.to().side == Side::Start),
            reason,
        }
    }
}
