//! Source lines from CodeView.
//!
//! A `.debug$S` section is a list of subsections. A line subsection covers one stretch of code, which its relocation
//! names, and holds a block of rows for each source file. A block names its file by an offset into the checksum
//! subsection, whose entry names an offset into the string subsection. One pair of those two serves the whole object.

use padfn_format::bytes::Cursor;
use padfn_format::error::Result;
use padfn_format::model::{Object, Role, Section};
use padfn_format::place::Place;
use padfn_metadata::codeview::{LINES, each_subsection};

use crate::Location;

const STRINGS: u64 = 0xf3;
pub(crate) const CHECKSUMS: u64 = 0xf4;
const HAS_COLUMNS: u64 = 1;
/// The line numbers that mark code with no source.
pub(crate) const HIDDEN: [u32; 3] = [0, 0xfe_efee, 0xf0_0f00];

pub struct Row {
    pub start: Place,
    /// Where the stretch of code ends.
    pub limit: u32,
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

/// Adds the rows of a line subsection, whose code starts at `code`.
pub(crate) fn read_rows(code: Place, mut body: Cursor, found: &mut Vec<Row>) -> Result<()> {
    body.take(6)?;
    let (flags, limit) = (body.uint(2)?, code.plus(body.uint(4)?).offset);
    while !body.is_empty() {
        let (file, count, _size) = (body.uint(4)? as u32, body.uint(4)?, body.uint(4)?);
        let mut rows = body.take(8 * count)?;
        let mut columns = body.take(if flags & HAS_COLUMNS == 0 { 0 } else { 4 * count })?;
        while !rows.is_empty() {
            let (start, line) = (code.plus(rows.uint(4)?), rows.uint(4)? as u32 & 0xff_ffff);
            let column = if columns.is_empty() { 0 } else { columns.uint(4)? as u32 & 0xffff };
            found.push(Row { start, limit, file, line, column });
        }
    }
    Ok(())
}

#[derive(Default)]
pub struct Lines<'o> {
    /// By place.
    rows: Vec<Row>,
    checksums: &'o [u8],
    strings: &'o [u8],
}

impl<'o> Lines<'o> {
    pub fn new(object: &'o Object<'o>) -> Self {
        let mut lines = Self::default();
        for (_, section) in object.sections_with(Role::CodeView) {
            // The rows ahead of any damage still serve.
            _ = lines.read_section(object, section);
        }
        lines.rows.sort_by_key(|row| row.start);
        lines
    }

    fn read_section(&mut self, object: &Object, section: &'o Section) -> Result<()> {
        each_subsection(&section.data, |kind, _, body| {
            match kind {
                STRINGS => self.strings = body.rest(),
                CHECKSUMS => self.checksums = body.rest(),
                LINES => {
                    let start = section.reloc_at(body.offset()).and_then(|reloc| object.target(reloc, 0));
                    start.map(|start| read_rows(start, body, &mut self.rows)).transpose()?;
                }
                _ => {}
            }
            Ok(())
        })
    }

    pub fn at(&self, place: Place) -> Option<Location> {
        let row = self.rows[..self.rows.partition_point(|row| row.start <= place)].last()?;
        if row.start.section != place.section || place.offset >= row.limit || HIDDEN.contains(&row.line) {
            return None;
        }
        let name = Cursor::new(self.checksums, row.file).and_then(|mut entry| entry.uint(4)).ok()?;
        let file = Cursor::new(self.strings, name as u32).and_then(|mut text| text.string()).ok()?;
        Some(Location { file: String::from_utf8_lossy(file).into(), line: row.line, column: row.column })
    }
}
