//! From machine code back to the program's text: source lines and demangled names.
//!
//! Reports show them, and a rewrite of a linked file asks where lines start. Debug information that cannot be read
//! gives no line, never an error.

mod codeview;
mod debug_link;
mod demangle;
mod dwarf;
mod line_starts;
mod pdb;

pub use debug_link::DebugLink;
pub use demangle::{demangle, demangle_as_llvm, demangle_operand, is_meant_by};
pub use line_starts::LineStarts;

use padfn_format::model::Object;
use padfn_format::place::Place;

/// A position in a source file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The file's path, with the compiler's directory if the object records it.
    pub file: String,
    /// From 1.
    pub line: u32,
    /// From 1, or 0 if it is not recorded.
    pub column: u32,
}

/// The line tables of one object, from DWARF or CodeView.
pub struct Lines<'o> {
    object: &'o Object<'o>,
    dwarf: Option<dwarf::Lines<'o>>,
    codeview: codeview::Lines<'o>,
    pdb: Option<pdb::Database>,
}

impl<'o> Lines<'o> {
    /// Finds the tables. If they are in a PDB, `open` is asked for its bytes, with the path that the linker recorded.
    pub fn new(object: &'o Object<'o>, open: &dyn Fn(&str) -> Option<Vec<u8>>) -> Self {
        Self {
            object,
            dwarf: dwarf::Lines::new(object),
            codeview: codeview::Lines::new(object),
            pdb: pdb::Database::new(object, open),
        }
    }

    /// Where the instruction at `place` comes from.
    pub fn at(&self, place: Place) -> Option<Location> {
        (self.dwarf.as_ref().and_then(|lines| lines.at(place)))
            .or_else(|| self.codeview.at(place))
            .or_else(|| self.pdb.as_ref()?.at(self.object, place))
    }

    /// The name that the PDB has for the function at a place.
    pub fn symbol_at(&self, entry: Place) -> Option<&str> {
        self.pdb.as_ref()?.name(self.object, entry)
    }
}
