//! Which functions' edits are taken. A function's are taken or refused together.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};

use padfn_format::Reason;
use padfn_format::place::Place;

use super::Function;
use super::patch::Patch;

/// Each function that shares an instruction may try to redirect all the edges that need its code. With more than this, none
/// is redirected, and the code has to go where every path meets them.
const SHARED_PREDECESSOR_LIMIT: usize = 64;

pub type Patches<'f> = BTreeMap<Place, ChosenPatch<'f>>;

/// The patch that is taken for an instruction. It is a pointer either way, as there may be millions.
#[derive(Debug, Clone)]
pub enum ChosenPatch<'f> {
    /// One function's.
    Own(&'f Patch),
    /// That of several functions which share the instruction.
    Merged(Box<Patch>),
}

impl Deref for ChosenPatch<'_> {
    type Target = Patch;

    fn deref(&self) -> &Patch {
        match self {
            Self::Own(patch) => patch,
            Self::Merged(patch) => patch,
        }
    }
}

impl ChosenPatch<'_> {
    fn absorb(&mut self, other: &Patch) {
        if let Self::Own(patch) = self {
            *self = Self::Merged(Box::new(patch.clone()));
        }
        if let Self::Merged(patch) = self {
            patch.absorb(other);
        }
    }
}

/// The edits that are taken, and those that are not.
#[derive(Default)]
pub struct Choice<'f> {
    pub patches: Patches<'f>,
    /// Positions in the list of functions.
    pub refused: Vec<(usize, Reason)>,
}

impl<'f> Choice<'f> {
    /// Takes the edits of each function in which `obstacle` finds none.
    pub fn new(functions: &'f [Function], obstacle: impl Fn(Place, &Patch) -> Option<Reason>) -> Self {
        Self::among(functions, |_| true, obstacle)
    }

    /// The same, for the functions whose positions `is_wanted` accepts.
    pub fn among(
        functions: &'f [Function],
        is_wanted: impl Fn(usize) -> bool,
        obstacle: impl Fn(Place, &Patch) -> Option<Reason>,
    ) -> Self {
        let mut choice = Self::default();
        for (index, function) in
            functions.iter().enumerate().filter(|&(index, function)| function.is_edited() && is_wanted(index))
        {
            let objection = |place: Place, patch: &Patch| {
                let clashes = || choice.patches.get(&place).is_some_and(|other| !other.agrees_with(patch));
                patch
                    .changes_code()
                    .then(|| patch.refusal.or_else(|| obstacle(place, patch)))
                    .flatten()
                    .or_else(|| clashes().then_some(Reason::SharedCode))
            };
            if let Some(reason) = function.patches.iter().find_map(|(&place, patch)| objection(place, patch)) {
                choice.refused.push((index, reason));
                continue;
            }
            for (&place, patch) in &function.patches {
                choice
                    .patches
                    .entry(place)
                    .and_modify(|shared| shared.absorb(patch))
                    .or_insert(ChosenPatch::Own(patch));
            }
        }
        for patch in choice.patches.values_mut() {
            if let ChosenPatch::Merged(patch) = patch
                && let Some(edges) = &mut patch.needed_on
            {
                edges.from.sort_unstable();
                edges.from.dedup();
                if edges.from.len() > SHARED_PREDECESSOR_LIMIT {
                    edges.from = Vec::new();
                }
            }
        }
        choice
    }

    pub fn refuses(&self, function: usize) -> bool {
        self.refused.binary_search_by_key(&function, |&(index, _)| index).is_ok()
    }
}

/// The bytes of the instructions that snippets replace. Their relocations go with them.
pub struct Replaced(Vec<Range<Place>>);

impl Replaced {
    pub fn new(patches: &Patches) -> Self {
        let replaced = patches.iter().filter(|(_, patch)| patch.is_replaced);
        Self(replaced.map(|(&place, patch)| place..place.plus(patch.removed.into())).collect())
    }

    #[inline]
    pub fn holds(&self, place: Place) -> bool {
        self.0.get(self.0.partition_point(|range| range.end <= place)).is_some_and(|range| range.contains(&place))
    }
}
