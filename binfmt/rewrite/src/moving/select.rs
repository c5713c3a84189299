//! Chooses the fragments that move.
//!
//! A function moves if each fragment that holds its entry or one of its edits can. Its other cold parts go along where they
//! can, and otherwise stay, which the invariant allows.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use padfn_format::Reason;
use padfn_format::loaded::Loaded;
use padfn_format::model::{Dwarf, Role};
use padfn_format::place::Place;
use padfn_ir::{Chain, Function};
use padfn_lift::Lifted;
use padfn_lift::body::{self, Body, Fragment, Obstacles};
use padfn_metadata::moved::dwarf::Immovable;
use rayon::prelude::*;

/// What is to move.
#[derive(Default)]
pub struct Selection {
    /// Sorted.
    pub(super) fragments: Vec<Fragment>,
    /// The positions of the functions that move.
    pub functions: BTreeSet<usize>,
    /// Those that were to move, and cannot.
    pub refused: BTreeMap<usize, Reason>,
    /// The fragments of the functions that the user has ruled out.
    pub(super) excluded: HashSet<Fragment>,
}

impl Selection {
    pub(super) fn position(&self, place: Place) -> Option<usize> {
        let index = self.fragments.partition_point(|fragment| fragment.start <= place).checked_sub(1)?;
        self.fragments[index].places().contains(&place).then_some(index)
    }

    pub fn holds(&self, place: Place) -> bool {
        self.position(place).is_some()
    }
}

/// Whether blocks may be left without a copy. Debug information would no longer describe them.
pub(super) fn may_copy_partly(lifted: &Lifted) -> bool {
    lifted.object.sections_with(Role::Dwarf(Dwarf::Info)).next().is_none()
}

/// Whether a fragment has a static probe, whose note has to follow it into the copy.
pub(super) fn has_probe(lifted: &Lifted, fragment: Fragment) -> bool {
    let anchored = lifted.object.loaded.as_ref().map_or(&[][..], |loaded| &loaded.anchored);
    let rank = |place: Place| anchored.partition_point(|&address| address < lifted.object.address(place));
    rank(fragment.start) < rank(fragment.places().end)
}

/// Of a fragment that can move, the others that it leads into.
type Verdict = Result<Vec<Fragment>, Reason>;

struct Selector<'s> {
    lifted: &'s Lifted<'s>,
    obstacles: Obstacles<'s>,
    debug_info: Immovable,
    excluded: HashSet<Fragment>,
    verdicts: HashMap<Fragment, Verdict>,
}

impl Selector<'_> {
    fn judge(&self, fragment: Fragment) -> Verdict {
        let lifted = self.lifted;
        if self.excluded.contains(&fragment) {
            return Err(Reason::SharedCode);
        }
        let body = Body::read(lifted, fragment)?;
        self.obstacles.check(&body)?;
        self.debug_info.check(lifted.object.address(fragment.start)..lifted.object.address(fragment.places().end))?;
        for frame in lifted.frames_holding(fragment.start).map(|index| &lifted.frames()[index]) {
            // Unwind entries that overlap describe the code in two ways.
            (frame.range == fragment.range()).then_some(()).ok_or(Reason::UnwindInfo)?;
            padfn_metadata::moved::unwind::check(lifted.object, frame)?;
        }
        Ok(body.continuations(lifted))
    }

    fn judge_all(&mut self, fragments: impl Iterator<Item = Fragment>) {
        let mut new: Vec<_> = fragments.filter(|fragment| !self.verdicts.contains_key(fragment)).collect();
        new.sort_unstable();
        new.dedup();
        let verdicts: Vec<_> = new.into_par_iter().map(|fragment| (fragment, self.judge(fragment))).collect();
        self.verdicts.extend(verdicts);
    }

    /// Refuses the cold parts of a function that cannot move. Its unproved code may jump into them, and would run their old code.
    fn refuse_cold_parts(&mut self, entry: Place) {
        let own = Fragment::holding(self.lifted, entry).filter(|_| !self.lifted.is_cold(entry));
        let Some(&Err(reason)) = own.and_then(|own| self.verdicts.get(&own)) else { return };
        for part in body::of_function(self.lifted, entry).iter().filter(|part| self.lifted.is_cold(part.fragment.start))
        {
            self.verdicts.insert(part.fragment, Err(reason));
        }
    }

    /// The fragments that hold a function's entry and its edits. `None` stands for code that is in no fragment.
    fn required(&self, function: &Function) -> Vec<Option<Fragment>> {
        let mut required: Vec<Option<Fragment>> = Vec::new();
        for place in [function.entry().place()].into_iter().chain(function.patches.keys().copied()) {
            if !required.last().copied().flatten().is_some_and(|last| last.places().contains(&place)) {
                required.push(Fragment::holding(self.lifted, place));
            }
        }
        required
    }
}

/// Chooses the fragments for the functions at the positions `wanted`. Any of `others` that has an edit in one of those
/// fragments has to move too, or its edit would be made in old code.
pub(crate) fn select(
    lifted: &Lifted,
    loaded: &Loaded,
    functions: &[Function],
    mut wanted: Vec<usize>,
    mut others: Vec<usize>,
) -> Selection {
    let excluded = functions.iter().filter(|function| function.is_excluded);
    let excluded = excluded.filter_map(|function| Fragment::holding(lifted, function.entry().place())).collect();
    let mut selector = Selector {
        lifted,
        obstacles: Obstacles::new(lifted, loaded),
        debug_info: Immovable::new(lifted.object),
        excluded,
        verdicts: HashMap::default(),
    };
    let (mut selection, mut moving) = (Selection::default(), HashSet::default());
    let chains = functions.iter().flat_map(|function| &function.order).filter(|chain| chain.rank == Chain::STAYS);
    let staying: HashSet<Place> =
        chains.filter_map(|chain| chain.blocks.first().copied()).filter(|_| may_copy_partly(lifted)).collect();
    while !wanted.is_empty() {
        let required: Vec<_> = wanted.par_iter().map(|&index| selector.required(&functions[index])).collect();
        selector.judge_all(required.iter().flatten().flatten().copied());
        if moving.is_empty() {
            wanted.iter().for_each(|&index| selector.refuse_cold_parts(functions[index].entry().place()));
        }
        let mut added = Vec::new();
        for (&index, required) in wanted.iter().zip(required) {
            let obstacle = |fragment: &Option<Fragment>| match fragment {
                Some(fragment) => selector.verdicts[fragment].as_ref().err().copied(),
                None => Some(Reason::UnprovedCode),
            };
            if let Some(reason) = required.iter().find_map(obstacle) {
                selection.refused.insert(index, reason);
            } else {
                selection.functions.insert(index);
                added.extend(required.into_iter().flatten().filter(|&fragment| moving.insert(fragment)));
            }
        }
        while !added.is_empty() {
            selection.fragments.extend(&added);
            let next: Vec<_> = added
                .iter()
                .flat_map(|fragment| selector.verdicts[fragment].iter().flatten())
                .copied()
                .filter(|it| !staying.contains(&it.start))
                .collect();
            selector.judge_all(next.iter().copied());
            added = next
                .into_iter()
                .filter(|fragment| selector.verdicts[fragment].is_ok() && moving.insert(*fragment))
                .collect();
        }
        selection.fragments.sort_unstable();
        wanted = others
            .extract_if(.., |&mut index| functions[index].patches.keys().any(|&place| selection.holds(place)))
            .collect();
    }
    Selection { excluded: selector.excluded, ..selection }
}
