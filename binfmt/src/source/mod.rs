//! From machine code back to the program's text: source lines and demangled names.
//!
//! These serve reports alone. Debug information that cannot be read gives no line, never an error.

mod codeview;
mod dwarf;
mod itanium;
mod names;

pub use itanium::demangle_as_llvm;
pub use names::demangle;

use crate::model::{Object, Place};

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
    dwarf: Option<dwarf::Lines<'o>>,
    codeview: codeview::Lines<'o>,
}

impl<'o> Lines<'o> {
    /// Finds the tables.
    pub fn new(object: &'o Object<'o>) -> Self {
        Self { dwarf: dwarf::Lines::new(object), codeview: codeview::Lines::new(object) }
    }

    /// Where the instruction at `place` comes from.
    pub fn at(&self, place: Place) -> Option<Location> {
        self.dwarf.as_ref().and_then(|lines| lines.at(place)).or_else(|| self.codeview.at(place))
    }
}
