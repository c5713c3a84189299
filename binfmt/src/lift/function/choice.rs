//! Which functions' edits are taken. A function's are taken or refused together.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::Function;
use super::patch::Patch;
use crate::Reason;
use crate::model::Place;

pub(crate) type Patches<'f> = BTreeMap<Place, Cow<'f, Patch>>;

/// The edits that are taken, and those that are not.
#[derive(Default)]
pub(crate) struct Choice<'f> {
    pub patches: Patches<'f>,
    /// Positions in the list of functions.
    pub refused: Vec<(usize, Reason)>,
}

impl<'f> Choice<'f> {
    /// Takes the edits of each function in which `obstacle` finds none.
    pub fn new(functions: &'f [Function], obstacle: impl Fn(Place, &Patch) -> Option<Reason>) -> Self {
        let mut choice = Self::default();
        for (index, function) in functions.iter().enumerate().filter(|(_, function)| function.is_edited()) {
            let objection = |place: Place, patch: &Patch| {
                let clashes = || choice.patches.get(&place).is_some_and(|other| !other.agrees_with(patch));
                patch
                    .changes_code()
                    .then(|| obstacle(place, patch))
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
                    .and_modify(|shared| shared.to_mut().absorb(patch))
                    .or_insert(Cow::Borrowed(patch));
            }
        }
        for patch in choice.patches.values_mut() {
            if let Cow::Owned(Patch { delay: Some(delay), .. }) = patch {
                delay.from.sort_unstable();
                delay.from.dedup();
            }
        }
        choice
    }

    pub fn refuses(&self, function: usize) -> bool {
        self.refused.binary_search_by_key(&function, |&(index, _)| index).is_ok()
    }
}
