//! What an unwind table says of a stretch of code, whatever the table's format.

use std::ops::Range;

use padfn_format::place::{Place, SectionId};
use padfn_format::sorted::Position;

/// A stretch of code that an unwind table describes.
#[derive(Debug, Clone)]
pub struct Frame {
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
    pub(crate) end_offset: u32,
    pub(crate) end_size: u8,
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
    /// Whether it has a handler that may resume at places which are not known.
    pub fn may_resume_anywhere(&self) -> bool {
        self.has_handler && !self.has_all_landing_pads
    }

    pub fn start(&self) -> Place {
        self.section.at(self.range.start)
    }

    /// Where the field that grows with the code stands, and its size.
    pub fn end_field(&self) -> (Place, u8) {
        (self.record.section.at(self.end_offset), self.end_size)
    }

    pub(crate) fn new(start: Place, end: u32, record: Place, end_offset: u32, end_size: u8) -> Self {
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
