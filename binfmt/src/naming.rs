//! The names of functions that only a PDB knows.

use std::borrow::Cow;

use padfn_ir::Function;
use padfn_symbolize::{Lines, is_meant_by};

/// What [`Function`] says of its names, with a PDB's symbols too.
pub trait FunctionNames {
    /// A function's first symbol, or else the one that the PDB has for it.
    fn symbol<'s>(&'s self, function: &Function<'s>) -> Option<Cow<'s, str>>;

    /// As [`Function::name`].
    fn name<'s>(&'s self, function: &Function<'s>) -> Cow<'s, str> {
        self.symbol(function).unwrap_or_else(|| function.name())
    }

    /// As [`Function::has_name`].
    fn has_name(&self, function: &Function, name: &str) -> bool {
        function.has_name(name) || function.names().next().is_none() && is_meant_by(&self.name(function), name)
    }
}

impl FunctionNames for Lines<'_> {
    fn symbol<'s>(&'s self, function: &Function<'s>) -> Option<Cow<'s, str>> {
        function.names().next().or_else(|| self.symbol_at(function.entry().place()).map(Cow::Borrowed))
    }
}
