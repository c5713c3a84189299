//! The code of one object, as functions.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use foldhash::HashSet;
use padfn_format::error::{Result, unsupported};
use padfn_format::model::Object;
use padfn_format::place::Place;
use padfn_lift::Lifted;
use padfn_symbolize::{DebugLink, LineStarts};

use crate::budget::Budget;
use crate::convention::{self, Effects};
use crate::memo::Memo;
use crate::snippet::routine::Routines;
use crate::{Encoded, Function, Unanalysed, coverage, encoded};

/// The code of one object.
pub struct Program<'o> {
    pub(crate) lifted: Lifted<'o>,
    pub(crate) undecodable: OnceLock<Vec<Range<Place>>>,
    pub(crate) steps: Budget,
    pub(crate) edits: Budget,
    /// The addresses at which lines start, if they have been read from a separate debug file.
    separate_lines: OnceLock<Vec<u64>>,
    /// The routines that snippets have asked for.
    pub(crate) routines: Routines,
    /// These two are by a function's entry.
    effects: Memo<Place, Option<Effects>>,
    pub(crate) takes_own_arguments: Memo<Place, bool>,
    /// By a function's entry, the entries of all that it calls.
    pub(crate) callees: Memo<Place, Arc<HashSet<Place>>>,
    /// The indices of the symbols, by name.
    symbols: OnceLock<Vec<u32>>,
}

impl<'o> Program<'o> {
    /// Finds the functions of an object.
    pub fn lift(object: &'o Object<'o>) -> Result<Self> {
        Ok(Self {
            lifted: Lifted::new(object)?,
            undecodable: OnceLock::new(),
            steps: Budget::of_steps(object),
            edits: Budget::of_edits(object),
            separate_lines: OnceLock::new(),
            routines: Memo::default(),
            effects: Memo::default(),
            takes_own_arguments: Memo::default(),
            callees: Memo::default(),
            symbols: OnceLock::new(),
        })
    }

    /// Every function, in the order of the file. Aliases are one function. One that padfn has moved is its copy.
    pub fn functions(&self) -> Vec<Function<'_>> {
        self.lifted
            .extents()
            .iter()
            .filter(|extent| !self.lifted.is_superseded(extent.entry) && !self.lifted.is_plt(extent.entry.section))
            .map(|extent| Function::new(self, extent))
            .collect()
    }

    pub(crate) fn function_at(&self, entry: Place) -> Option<Function<'_>> {
        let extents = self.lifted.extents();
        let index = extents.binary_search_by_key(&entry, |extent| extent.entry).ok()?;
        Some(Function::new(self, &extents[index]))
    }

    /// See [`convention::effects`].
    pub(crate) fn effects(&self, entry: Place) -> Option<Effects> {
        self.effects.get(entry, |&entry| convention::effects(self, entry))
    }

    /// The index of the symbol of a name. A definition counts first, then a global one, and then the earliest.
    #[doc(hidden)]
    pub fn symbol_named(&self, name: &[u8]) -> Option<u32> {
        self.symbols_named(name).first().copied()
    }

    /// The indices of all the symbols of a name, in that order.
    pub(crate) fn symbols_named(&self, name: &[u8]) -> &[u32] {
        let symbol = |index: u32| &self.lifted.object.symbols[index as usize];
        let by_name = self.symbols.get_or_init(|| {
            let all = 0..self.lifted.object.symbols.len() as u32;
            let mut order: Vec<_> = all.filter(|&index| symbol(index).can_be_named()).collect();
            order.sort_by_key(|&index| (symbol(index).name, symbol(index).section.is_none(), !symbol(index).global));
            order
        });
        let later = &by_name[by_name.partition_point(|&index| symbol(index).name < name)..];
        &later[..later.partition_point(|&index| symbol(index).name == name)]
    }

    /// A name in C, as the file spells it. 32-bit Windows puts an underscore ahead, unless it starts with a mark of its own.
    pub(crate) fn spelling(&self, name: &str) -> String {
        let object = self.lifted.object;
        let is_decorated = object.bitness == 32 && !object.is_elf() && !name.starts_with(['?', '@']);
        [if is_decorated { "_" } else { "" }, name].concat()
    }

    /// The bytes of all its code sections.
    #[doc(hidden)]
    pub fn code_size(&self) -> u64 {
        crate::budget::code_size(self.lifted.object)
    }

    /// What lifting has found.
    #[doc(hidden)]
    pub fn lifted(&self) -> &Lifted<'o> {
        &self.lifted
    }

    /// Takes the lines of a separate debug file. False if that is not the file which is meant, or if its lines cannot be read.
    #[doc(hidden)]
    pub fn attach_lines(&self, link: &DebugLink, file: &[u8]) -> bool {
        link.line_addresses(self.lifted.object, file).is_some_and(|lines| self.separate_lines.set(lines).is_ok())
    }

    /// The instructions that may start a source line.
    #[doc(hidden)]
    pub fn line_starts(&self) -> LineStarts {
        LineStarts::read(self.lifted.object, self.separate_lines.get().map(Vec::as_slice))
    }

    /// Fails if a graph, a search for paths or a pass has stopped short, as the object is past a limit.
    #[doc(hidden)]
    pub fn check_limits(&self) -> Result<()> {
        if self.steps.is_spent() {
            let limit = self.steps.limit;
            return Err(unsupported!("the graphs and paths of its functions are past the limit of {limit} steps"));
        }
        if self.edits.is_spent() {
            return Err(unsupported!("its branches are past the limit of {} edits", self.edits.limit));
        }
        Ok(())
    }

    /// The instruction at `place`. `None` if the bytes are none that padfn knows.
    pub fn encoded(&self, place: Place) -> Option<Encoded<'o>> {
        encoded::encoded(self, place)
    }

    /// Each code section that holds all these addresses, with the place of the first. In an object that is yet to be
    /// linked, every section starts at zero.
    pub fn code_holding(&self, addresses: Range<u64>) -> Vec<(Cow<'o, str>, Place)> {
        encoded::code_holding(self, addresses)
    }

    /// The code that could not be analysed, in the order of the file. This analyses the whole object.
    #[doc(hidden)]
    pub fn unanalysed(&self) -> Vec<Unanalysed> {
        coverage::unanalysed(self)
    }
}
