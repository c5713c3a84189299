//! The debug sections that conversion reads, and the tables that it writes anew.

use std::borrow::Cow;
use std::ops::Range;

use padfn_format::bytes::{Cursor, usizes, write_uint};
use padfn_format::error::{Result, unsupported};
use padfn_format::image::Overlay;
use padfn_format::model::Object;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Abbrev,
    Addr,
    Aranges,
    GdbIndex,
    Info,
    Line,
    LineStr,
    Loc,
    Loclists,
    Macro,
    Ranges,
    Rnglists,
    Str,
    Types,
}

/// In the order of [`Kind`].
const NAMES: [&str; 14] = [
    ".debug_abbrev",
    ".debug_addr",
    ".debug_aranges",
    ".gdb_index",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_loc",
    ".debug_loclists",
    ".debug_macro",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_types",
];

impl Kind {
    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }
}

pub(super) struct Sections<'a> {
    /// By [`Kind`].
    found: [Cow<'a, [u8]>; NAMES.len()],
}

impl<'a> Sections<'a> {
    /// The sections as they are once the overlay's writes are made.
    pub fn new(object: &'a Object, overlay: &'a Overlay) -> Self {
        let find = |name: &str| {
            // GNU's older compression renames `.debug_x` to `.zdebug_x`.
            let is_named = |found: &[u8]| found.strip_prefix(b".z").or(found.get(1..)) == Some(&name.as_bytes()[1..]);
            let found = object.all_sections().find(|(_, section)| is_named(section.name));
            found.map_or_else(Cow::default, |(id, _)| overlay.contents(object, id))
        };
        Self { found: NAMES.map(find) }
    }

    /// Empty if the file has no such section.
    pub fn data(&self, kind: Kind) -> &[u8] {
        &self.found[kind as usize]
    }

    pub fn at(&self, kind: Kind, offset: u64) -> Result<Cursor<'_>> {
        Cursor::new(self.data(kind), offset.try_into().unwrap_or(u32::MAX)).map_err(|error| error.within(kind.name()))
    }
}

pub(super) fn push_uint(out: &mut Vec<u8>, value: u64, size: u8) {
    out.extend(&value.to_le_bytes()[..size.into()]);
}

/// Appends a DWARF record: the length, and then what `body` writes.
pub(super) fn push_record<T>(out: &mut Vec<u8>, offset_size: u8, body: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    if offset_size == 8 {
        out.extend(u32::MAX.to_le_bytes());
    }
    push_uint(out, 0, offset_size);
    let start = out.len();
    let outcome = body(out);
    let length = out.len() - start;
    write_uint(&mut out[start - usize::from(offset_size)..start], length as u64);
    outcome
}

/// Stores an offset into a section in a field of `data`.
pub(super) fn set_offset(data: &mut [u8], field: &Range<u32>, offset: u64) -> Result<()> {
    if field.len() < 8 && offset > u32::MAX.into() {
        return Err(unsupported!("the debug information of the moved code outgrows 32-bit DWARF"));
    }
    write_uint(&mut data[usizes(field)], offset);
    Ok(())
}
