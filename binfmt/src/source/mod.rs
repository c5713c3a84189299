//! From machine code back to the program's text: source lines and demangled names.
//!
//! These serve reports alone. Debug information that cannot be read gives no line, never an error.

mod codes;
mod codeview;
mod dwarf;
mod itanium;
mod microsoft;
mod names;
mod pdb;

use std::borrow::Cow;

pub use itanium::demangle_as_llvm;
pub use names::demangle;
pub(crate) use names::{demangle_operand, is_meant_by};

use crate::Function;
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

    /// A function's first symbol, or else the one that the PDB has for it.
    pub fn symbol<'s>(&'s self, function: &Function<'s>) -> Option<Cow<'s, str>> {
        function
            .names()
            .next()
            .or_else(|| self.pdb.as_ref()?.name(self.object, function.entry().place()).map(Cow::Borrowed))
    }

    /// As [`Function::has_name`], with the PDB's symbols too.
    pub fn has_name(&self, function: &Function, name: &str) -> bool {
        function.has_name(name) || self.pdb.is_some() && is_meant_by(&self.name(function), name)
    }

    /// As [`Function::name`], with the PDB's symbols too.
    pub fn name<'s>(&'s self, function: &Function<'s>) -> Cow<'s, str> {
        self.symbol(function).unwrap_or_else(|| function.name())
    }
}
