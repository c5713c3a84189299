//! Finds a manner in which to make each edit of a linked file, trying first those that disturb the least.
//!
//! An edit grows into the code cave behind its block if it can, and a delay takes a detour otherwise. `rules.rs` says what
//! both have to keep true.

mod debug;
mod detour;
mod rules;
mod site;

use foldhash::HashSet;
use padfn_format::Reason;
use padfn_format::loaded::Loaded;
use padfn_format::place::{Place, SectionId};
use padfn_ir::{Patch, Patches};
use padfn_lift::text::CodeSection;
use padfn_lift::{Lifted, PinnedRanges};
use padfn_symbolize::LineStarts;

use super::caves::Caves;
use super::refusal::{Attempt, OrTry, Refusal};
use crate::assembler::Jump;
use site::Site;

pub(super) struct Planner<'p> {
    lifted: &'p Lifted<'p>,
    loaded: &'p Loaded<'p>,
    pinned: PinnedRanges,
    /// `None` only during a trial that is rolled back.
    lines: Option<&'p LineStarts>,
    /// The instructions that any function edits, sorted.
    edited: Vec<Place>,
    placed: HashSet<Place>,
    pub caves: Caves<'p>,
}

impl<'p> Planner<'p> {
    pub fn new(
        lifted: &'p Lifted,
        loaded: &'p Loaded,
        pinned: PinnedRanges,
        lines: &'p LineStarts,
        patches: &Patches,
    ) -> Self {
        let caves = Caves::new(lifted, &pinned, lines);
        let edited = patches.iter().filter(|(_, patch)| patch.changes_code()).map(|(&place, _)| place).collect();
        Self { lifted, loaded, pinned, lines: Some(lines), edited, placed: HashSet::default(), caves }
    }

    pub fn has_placed(&self, place: Place) -> bool {
        self.placed.contains(&place)
    }

    /// Makes all the edits in place, or none. False if it made none.
    pub fn grow_all<'s>(&mut self, edits: impl Iterator<Item = (Place, &'s Patch)>) -> bool {
        let edits = self.unplaced(edits);
        let outcome = self.attempt(|planner| planner.sites(&edits)?.iter().try_for_each(|site| planner.grow(site)));
        self.placed.extend(edits.iter().map(|&(place, _)| place).filter(|_| outcome.is_ok()));
        outcome.is_ok()
    }

    /// Makes all the edits, with detours where need be, or none.
    pub fn place_all<'s>(&mut self, edits: impl Iterator<Item = (Place, &'s Patch)>) -> Result<(), Reason> {
        let edits = self.unplaced(edits);
        if self.grow_or_detour(&edits).is_ok() {
            self.placed.extend(edits.iter().map(|&(place, _)| place));
            return Ok(());
        }
        // Lines get the blame only if nothing else is in the way. The user can then supply the debug file, and gain by it.
        let (lines, checkpoint) = (self.lines.take(), self.caves.checkpoint());
        let without_lines = self.grow_or_detour(&edits);
        self.caves.roll_back(checkpoint);
        self.lines = lines;
        Err(without_lines.err().unwrap_or(Refusal::LineStart).into())
    }

    /// Functions that share code share its edits, which are made once.
    fn unplaced<'s>(&self, edits: impl Iterator<Item = (Place, &'s Patch)>) -> Vec<(Place, &'s Patch)> {
        edits.filter(|(place, _)| !self.has_placed(*place)).collect()
    }

    /// Groups sorted edits by the tails that they fall in.
    fn sites<'s>(&self, mut edits: &'s [(Place, &'s Patch)]) -> Attempt<Vec<Site<'s>>>
    where
        'p: 's,
    {
        let mut sites = Vec::new();
        while let Some(&(place, patch)) = edits.first() {
            let mut site = self.site(place, patch).ok_or(Refusal::Inapplicable)?;
            let end = site.section.at(site.end());
            (site.patches, edits) = edits.split_at(edits.partition_point(|&(other, _)| other < end));
            sites.push(site);
        }
        Ok(sites)
    }

    /// It changes nothing if it fails.
    fn grow_or_detour(&mut self, edits: &[(Place, &Patch)]) -> Attempt {
        let sites = self.sites(edits)?;
        let each_at_its_site = self.attempt(|planner| {
            // Every site that can grow does so before a stub takes its cave.
            let mut cramped: Vec<_> = sites.iter().filter_map(|site| Some((site, planner.grow(site).err()?))).collect();
            // So does every site whose own cave has room for a near jump. The others hop through any cave in reach.
            cramped.sort_by_key(|(site, _)| !planner.has_room_for_near_jump(site));
            cramped.iter().try_for_each(|(site, _)| planner.may_jump_out(site))?;
            cramped.into_iter().try_for_each(|(site, refusal)| Err(refusal).or_try(|| planner.detour(site)))
        });
        each_at_its_site.or_try(|| self.leave_at_entry(&sites))
    }

    fn has_room_for_near_jump(&self, site: &Site) -> bool {
        site.end() - site.start().offset + self.caves.free_at(site.section.at(site.end())) >= Jump::Near.len()
    }

    /// Does some work, and undoes all of it if it fails.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Attempt<T>) -> Attempt<T> {
        let checkpoint = self.caves.checkpoint();
        work(self).inspect_err(|_| self.caves.roll_back(checkpoint))
    }

    fn text(&self, section: SectionId) -> &'p CodeSection {
        self.lifted.analysis().text(section)
    }

    /// Writes the edited tail in its old place, and on into the cave behind it. It changes nothing if it fails.
    fn grow(&mut self, site: &Site) -> Attempt {
        let (start, code) = (site.start(), site.edited());
        let end = site.end().max(start.offset + code.len());
        Refusal::NoCave.unless(self.caves.free_at(site.section.at(site.end())) >= end - site.end())?;
        Refusal::Unwinding.unless(site.patch.before.is_empty() || !self.lifted.is_within_epilog(start))?;
        let stays_in_place = site.patch.before.is_empty() && site.patch.removed == 0 && site.tail.len() == 1;
        if !stays_in_place {
            site.tail.iter().try_for_each(|original| self.may_move(original))?;
        }
        self.may_overwrite(site, site.section, &site.tail)?;
        self.caves.state(start, start.offset..end).ok_or(Refusal::Unwinding)?;
        self.caves.overwrite(start, site.end(), code.at(site.address())?);
        Ok(())
    }
}
