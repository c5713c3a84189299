//! Leads the entrances of old code on to the copies.
//!
//! An entrance is a place at which control may come in: a function's entry, a label, or the target of a branch from outside.
//!
//! A direct call or jump in code that stays is retargeted. Any other entrance gets a jump, written over the old instruction. That
//! breaks the old code for whatever else reaches the jump's bytes, so it is written only where lifting has marked no target, no
//! entry and no named place under it. A return address cannot lie under it: the call that would push one is overwritten.

use std::collections::BTreeMap;
use std::ops::Range;

use padfn_format::image::Overlay;
use padfn_format::loaded::Loaded;
use padfn_format::model::Role;
use padfn_format::place::{Place, SectionId};
use padfn_lift::body::{self, Flow, Fragment};
use padfn_lift::{Lifted, PinnedRanges, mark};
use padfn_metadata::cfi_row::{self, CfiRow};
use rayon::prelude::*;

use super::Selection;
use crate::assembler::{Code, Jump, OutOfReach};

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
/// How many bytes of code that stays a thread reads at a time.
const BATCH: u32 = 1 << 16;

/// A change to old code that leads to the copy of `target`.
enum Redirect {
    /// The 32-bit displacement that ends at this place.
    Branch {
        end: Place,
    },
    Jump {
        at: Place,
    },
    /// A short jump, to a jump in a code cave.
    Hop {
        at: Place,
        cave: Place,
    },
}

/// The changes to old code.
pub(super) struct Redirects {
    changes: Vec<(Redirect, Place)>,
    /// The entrances that are in use and have no room for a jump.
    pub unserved: Vec<Place>,
}

struct Planner<'p> {
    lifted: &'p Lifted<'p>,
    loaded: &'p Loaded<'p>,
    selection: &'p Selection,
    /// The code of the selected fragments that has no copy. Sorted.
    uncopied: &'p [Range<Place>],
    pinned: PinnedRanges,
    /// The starts and ends of the bytes that the back end for edits in place has written, and then of the new jumps.
    taken: BTreeMap<Place, u32>,
}

/// What the code that stays does with the code that moves.
#[derive(Default)]
struct Crossings {
    retargeted: Vec<(Redirect, Place)>,
    /// The targets of the branches that cannot be retargeted.
    entered: Vec<Place>,
}

impl Redirects {
    /// `labels` holds the instructions that the copies themselves may jump to at their old addresses.
    pub fn plan(
        lifted: &Lifted,
        loaded: &Loaded,
        (selection, uncopied): (&Selection, &[Range<Place>]),
        in_place: &Overlay,
        mut labels: Vec<Place>,
    ) -> Self {
        let analysis = lifted.analysis();
        let taken = in_place.written().map(|(place, size)| (place, place.offset + size)).collect();
        let mut planner =
            Planner { lifted, loaded, selection, uncopied, pinned: PinnedRanges::exact(&analysis.pinned), taken };
        let crossings: Vec<_> =
            planner.staying_code().into_par_iter().map(|(id, range)| planner.crossings(id, range)).collect();
        let mut redirects = Self { changes: Vec::new(), unserved: Vec::new() };
        for mut found in crossings {
            redirects.changes.append(&mut found.retargeted);
            labels.append(&mut found.entered);
        }
        labels.extend(&analysis.labels);
        labels.sort_unstable();
        let mut entrances: Vec<_> =
            lifted.extents().iter().map(|function| function.entry).chain(labels.iter().copied()).collect();
        entrances.retain(|&entrance| planner.has_copy(entrance));
        entrances.sort_unstable();
        entrances.dedup();
        // A jump that runs on into the fill behind its function has the first claim to that.
        entrances
            .retain(|&entrance| planner.jump(entrance).map(|jump| redirects.changes.push((jump, entrance))).is_none());
        for entrance in entrances {
            match planner.hop(entrance) {
                Some(hop) => redirects.changes.push((hop, entrance)),
                None if labels.binary_search(&entrance).is_ok() || lifted.may_be_called_indirectly(entrance) => {
                    redirects.unserved.push(entrance)
                }
                None => {}
            }
        }
        redirects
    }

    /// The code caves that take jumps. Each needs an unwind entry.
    pub fn caves(&self) -> impl Iterator<Item = Place> {
        self.changes
            .iter()
            .filter_map(|(change, _)| if let Redirect::Hop { cave, .. } = change { Some(*cave) } else { None })
    }

    /// `resolve` gives the address of an instruction's copy.
    pub fn write(
        &self,
        lifted: &Lifted,
        overlay: &mut Overlay,
        resolve: impl Fn(Place) -> u64,
    ) -> Result<(), OutOfReach> {
        let address = |place| lifted.object.address(place);
        for &(ref change, target) in &self.changes {
            let jump = |at: Place, size: Jump, target: u64| Code::default().jump(size, target).at(address(at));
            match *change {
                Redirect::Branch { end } => {
                    let start = end.section.at(end.offset - Jump::Near.len());
                    overlay.write(start.plus(1), jump(start, Jump::Near, resolve(target))?.split_off(1));
                }
                Redirect::Jump { at } => overlay.write(at, jump(at, Jump::Near, resolve(target))?),
                Redirect::Hop { at, cave } => {
                    overlay.write(at, jump(at, Jump::Short, address(cave))?);
                    overlay.write(cave, jump(cave, Jump::Near, resolve(target))?);
                }
            }
        }
        Ok(())
    }
}

impl Planner<'_> {
    /// The code that has no copy, in batches.
    fn staying_code(&self) -> Vec<(SectionId, Range<u32>)> {
        let mut batches = Vec::new();
        for (id, section) in self.lifted.object.sections_with(Role::Code) {
            let moving = self
                .selection
                .fragments
                .iter()
                .filter(|fragment| fragment.section() == id)
                .map(|fragment| fragment.range());
            let mut start = 0;
            for next in moving.chain(std::iter::once(section.len()..section.len())) {
                batches
                    .extend((start..next.start).step_by(BATCH as usize).map(|at| (id, at..next.start.min(at + BATCH))));
                start = next.end;
            }
        }
        batches.extend(self.uncopied.iter().map(|code| (code.start.section, code.start.offset..code.end.offset)));
        batches
    }

    fn is_uncopied(&self, place: Place) -> bool {
        self.uncopied
            .get(self.uncopied.partition_point(|code| code.end <= place))
            .is_some_and(|code| code.contains(&place))
    }

    fn has_copy(&self, place: Place) -> bool {
        self.selection.holds(place)
            && self.lifted.analysis().text(place.section).has(place.offset, mark::START)
            && !self.is_uncopied(place)
    }

    fn crossings(&self, id: SectionId, range: Range<u32>) -> Crossings {
        let (lifted, mut found) = (self.lifted, Crossings::default());
        let has_copy = |place: &Place| self.has_copy(*place);
        for instruction in body::instructions(lifted, id, range.clone()).flatten() {
            let (start, end) = (id.at(instruction.at), id.at(instruction.end()));
            if end.offset >= range.end && instruction.falls_through() && instruction.flow != Flow::Call {
                found.entered.extend(Some(end).filter(has_copy));
            }
            let is_branch = instruction.is_direct_jump() || instruction.flow == Flow::Call;
            let Some(target) =
                is_branch.then(|| lifted.object.locate_code(instruction.target)).flatten().filter(has_copy)
            else {
                continue;
            };
            let is_excluded =
                || Fragment::holding(lifted, start).is_some_and(|fragment| self.selection.excluded.contains(&fragment));
            let is_near = u32::from(instruction.len - instruction.field) + 1 == Jump::Near.len();
            if is_near && self.is_free(start, end.offset) && !is_excluded() && !lifted.is_patch_space(start) {
                found.retargeted.push((Redirect::Branch { end }, target));
            } else {
                found.entered.push(target);
            }
        }
        found
    }

    /// Whether no one else writes some bytes, or counts on them.
    fn is_free(&self, start: Place, end: u32) -> bool {
        let (object, last) = (self.lifted.object, self.taken.range(..start.section.at(end)).next_back());
        let addresses = object.address(start)..object.address(start.section.at(end));
        last.is_none_or(|(at, &taken_end)| at.section.at(taken_end) <= start)
            && self.pinned.overlapping(start.section, &(start.offset..end)).is_none()
            && !(self.loaded.has_text_relocations && self.loaded.has_relocated_field_in(addresses))
    }

    /// Where a jump of some size can stand for an entrance. An indirect call has to land on the `endbr64`, so it goes behind that.
    fn site(&self, entrance: Place, size: Jump) -> Option<Place> {
        let (text, data) =
            (self.lifted.analysis().text(entrance.section), &self.lifted.object.section(entrance.section).data);
        let at = if data[entrance.offset as usize..].starts_with(ENDBR64) {
            entrance.plus(ENDBR64.len() as u64)
        } else {
            entrance
        };
        let (end, fragment) = (at.offset + size.len(), self.selection.fragments[self.selection.position(entrance)?]);
        let is_spare = |offset: u32| {
            let is_fill = || {
                text.fills
                    .get(text.fills.partition_point(|fill| fill.range.end <= offset))
                    .is_some_and(|fill| fill.range.contains(&offset))
            };
            offset < fragment.end && text.has(offset, mark::START | mark::BODY) || is_fill()
        };
        // A copy may jump to any code that has none.
        let is_entered = |offset: u32| {
            text.has(offset, mark::TARGET | mark::NAMED | mark::ENTRY) || self.is_uncopied(entrance.section.at(offset))
        };
        let has_room =
            at.offset < fragment.end && (at.offset..end).all(is_spare) && !(entrance.offset + 1..end).any(is_entered);
        (has_room && self.is_free(at, end)).then_some(at)
    }

    fn jump(&mut self, entrance: Place) -> Option<Redirect> {
        let at = self.site(entrance, Jump::Near)?;
        self.taken.insert(at, at.offset + Jump::Near.len());
        Some(Redirect::Jump { at })
    }

    /// Only an entry can hop: a jump in a cave gets the unwind entry of a function's first instruction.
    fn hop(&mut self, entrance: Place) -> Option<Redirect> {
        let (lifted, id) = (self.lifted, entrance.section);
        let at = self
            .site(entrance, Jump::Short)
            .filter(|_| lifted.starts_function(entrance) && has_entry_row(lifted, entrance))?;
        let (size, end) = (Jump::Near.len(), at.offset + Jump::Short.len());
        let reach = Jump::short_targets(end.into());
        let fills = &lifted.analysis().text(id).fills;
        let near = &fills[fills.partition_point(|fill| u64::from(fill.range.end) <= reach.start)..];
        // The end of a cave is taken, so that the function ahead can still grow into its start.
        let caves = near
            .iter()
            .take_while(|fill| u64::from(fill.range.start) < reach.end)
            .filter(|fill| fill.range.len() >= size as usize);
        let is_usable = |cave: &Place| {
            let is_uncovered = |offset: u32| lifted.frames_holding(id.at(offset)).next().is_none();
            reach.contains(&cave.offset.into())
                && (end <= cave.offset || cave.offset + size <= at.offset)
                && (cave.offset..cave.offset + size).all(is_uncovered)
                && self.is_free(*cave, cave.offset + size)
        };
        let cave = caves.map(|fill| id.at(fill.range.end - size)).find(is_usable)?;
        self.taken.extend([(at, end), (cave, cave.offset + size)]);
        Some(Redirect::Hop { at, cave })
    }
}

fn has_entry_row(lifted: &Lifted, place: Place) -> bool {
    lifted.frames_holding(place).all(|index| {
        let rows = cfi_row::rows(lifted.object, &lifted.frames()[index]).unwrap_or_default();
        rows.iter().rfind(|&&(at, _)| at <= place.offset).is_some_and(|&(_, row)| row == CfiRow::Entry)
    })
}
