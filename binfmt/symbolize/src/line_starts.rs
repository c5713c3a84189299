//! The instructions of a linked file that may start a source line.
//!
//! A debugger sets a breakpoint by writing a trap at the address of a line table's row. Rows never move, as those in a
//! separate file cannot be rewritten. So each such address has to stay the start of an instruction, which runs exactly when
//! the old one ran.

use std::ops::Range;

use gimli::{DebugLine, DebugLineOffset, LittleEndian};
use padfn_format::bytes::Cursor;
use padfn_format::error::Result;
use padfn_format::model::{Dwarf, Object, Role};
use padfn_format::place::{Place, SectionId};

use crate::pdb;

/// It errs on one side only: a place that it does not hold starts no line.
pub enum LineStarts {
    /// The line tables are elsewhere, or cannot be read. A file that never had any looks just like one that was stripped.
    Anywhere,
    /// By section, a bit for each byte of code.
    Known(Vec<Vec<u8>>),
}

impl LineStarts {
    /// Reads the file's own line table, and takes in those of a separate debug file.
    pub fn read(object: &Object, separate: Option<&[u64]>) -> Self {
        let embedded = embedded_table(object);
        if separate.is_none() && (embedded.is_none() || pdb::reference(object).is_some()) {
            return Self::Anywhere;
        }
        let sizes = object.all_sections().map(|(id, section)| if object.is_code(id) { section.data.len() } else { 0 });
        let mut bits: Vec<_> = sizes.map(|size| vec![0; size / 8 + 1]).collect();
        let mut add = |address| {
            if let Some(Place { section, offset }) = object.locate_code(address) {
                bits[section.index()][offset as usize / 8] |= 1 << (offset % 8);
            }
        };
        separate.into_iter().flatten().copied().for_each(&mut add);
        match each_row(embedded.unwrap_or_default(), object.pointer_size(), add) {
            Ok(()) => Self::Known(bits),
            Err(_) => Self::Anywhere,
        }
    }

    /// Whether a table that was read has a row in some fill. Compilers leave rows there for code that they dropped, and a
    /// breakpoint on one must not come to lie in new code.
    pub fn has_row_in(&self, section: SectionId, fill: &Range<u32>) -> bool {
        matches!(self, Self::Known(_)) && fill.clone().any(|offset| self.may_start_at(section.at(offset), false))
    }

    /// Whether a line table that has been read has a row at a place.
    pub fn is_known_start(&self, place: Place) -> bool {
        matches!(self, Self::Known(_)) && self.may_start_at(place, false)
    }

    /// Whether a line may start at an instruction.
    ///
    /// A compiler gives padding the line of the instruction that it pads. So with no table to ask, what `follows_padding`
    /// that is being deleted starts no line. Were that wrong, its breakpoint would lie in dead code, and harm nothing.
    pub fn may_start_at(&self, place: Place, follows_padding: bool) -> bool {
        match self {
            Self::Anywhere => !follows_padding,
            Self::Known(bits) => bits[place.section.index()][place.offset as usize / 8] & 1 << (place.offset % 8) != 0,
        }
    }
}

pub(crate) fn embedded_table<'o>(object: &'o Object) -> Option<&'o [u8]> {
    object.sections_with(Role::Dwarf(Dwarf::Line)).map(|(_, section)| &*section.data).find(|table| !table.is_empty())
}

/// Visits the address of each row in a `.debug_line` section. Some debuggers also stop at rows that are no statements.
pub(crate) fn each_row(table: &[u8], address_size: u8, mut visit: impl FnMut(u64)) -> Result<()> {
    let (section, mut programs) = (DebugLine::new(table, LittleEndian), Cursor::new(table, 0)?);
    while !programs.is_empty() {
        let offset = DebugLineOffset(programs.offset() as usize);
        if programs.record()?.body.is_empty() {
            continue;
        }
        let mut rows = section.program(offset, address_size, None, None)?.rows();
        while let Some((_, row)) = rows.next_row()? {
            if !row.end_sequence() {
                visit(row.address());
            }
        }
    }
    Ok(())
}
