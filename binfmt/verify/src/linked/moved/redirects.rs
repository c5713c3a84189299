//! The changes to old code that lead control into the copies: planted jumps, and retargeted branches.
//!
//! They are found by comparing bytes, with no help from the map. A change that leads anywhere but into the new code section is
//! none of them, and is left to the verifier of in-place patches.

use std::ops::Range;

use padfn_format::Reason;
use padfn_format::bytes::usizes;
use padfn_format::model::{Object, Role};
use padfn_format::place::{Place, SectionId};
use padfn_lift::decode::is_direct_branch;
use padfn_lift::{Lifted, PinnedRanges, mark};

use super::copies::Copies;
use super::jumps::{JMP_REL8, JMP_REL32, NEAR_JUMP_SIZE, SHORT_JUMP_SIZE};
use super::{ENDBR64, Mismatch};
use crate::linked::code::{decode, differences, fill_holding};

const REL32_SIZE: usize = 4;

#[derive(Default)]
pub(super) struct Redirects {
    /// The addresses of the planted jumps and the trampolines. Sorted, and none overlaps another.
    pub planted: Vec<Range<u64>>,
    /// Sorted.
    pub trampolines: Vec<Trampoline>,
    /// The displacements of the retargeted branches. Sorted.
    retargeted: Vec<Range<u64>>,
}

/// A near jump in dead fill, to which a short planted jump leads.
pub(super) struct Trampoline {
    pub address: u64,
    /// The short jump.
    pub from: u64,
}

impl Trampoline {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + NEAR_JUMP_SIZE
    }
}

impl Redirects {
    pub fn find(lifted: &Lifted, new: &Object, copies: &Copies) -> Result<Self, Mismatch> {
        let read = lifted.analysis().pinned.iter().filter(|pinned| pinned.reason == Reason::ReadAsData);
        let read_as_data = PinnedRanges::exact(&read.cloned().collect::<Vec<_>>());
        let mut search = Search { lifted, old: lifted.object, new, copies, read_as_data, found: Self::default() };
        lifted.object.sections_with(Role::Code).try_for_each(|(id, _)| search.section(id))?;
        let mut found = search.found;
        found.trampolines.sort_unstable_by_key(|trampoline| trampoline.address);
        found.retargeted.sort_unstable_by_key(|range| range.start);
        found.planted.sort_unstable_by_key(|range| range.start);
        match found.planted.windows(2).find(|pair| pair[0].end > pair[1].start) {
            Some(pair) => Err(Mismatch::Covered(pair[1].start)),
            None => Ok(found),
        }
    }

    /// The planted jump that holds an address.
    fn holding(&self, address: u64) -> Option<&Range<u64>> {
        self.planted.get(self.planted.partition_point(|range| range.end <= address)).filter(|it| it.start <= address)
    }

    /// Whether a planted jump has broken what stood at an address.
    pub fn covers(&self, address: u64) -> bool {
        let is_trampoline = || self.trampolines.binary_search_by_key(&address, |it| it.address).is_ok();
        self.holding(address).is_some_and(|range| range.start < address || is_trampoline())
    }

    /// Whether control that comes to an old instruction meets a planted jump at once.
    pub fn leads_on(&self, old: &Object, address: u64) -> bool {
        let skipped = if old.bytes_at(address).starts_with(&ENDBR64) { ENDBR64.len() as u64 } else { 0 };
        self.holding(address + skipped).is_some()
    }

    /// Whether the branch that ends at an address has been retargeted.
    pub fn is_retargeted(&self, end: u64) -> bool {
        self.retargeted.binary_search_by_key(&end, |field| field.end).is_ok()
    }

    pub fn undo(&self, old: &Object, new: &mut Object) {
        for range in self.planted.iter().chain(&self.retargeted) {
            let Some(Place { section, offset }) = old.locate_code(range.start) else { continue };
            let bytes = usizes(&(offset..offset + (range.end - range.start) as u32));
            if let Some(changed) = new.sections[section.index()].data.to_mut().get_mut(bytes.clone()) {
                changed.copy_from_slice(&old.section(section).data[bytes]);
            }
        }
    }
}

struct Search<'s> {
    lifted: &'s Lifted<'s>,
    old: &'s Object<'s>,
    new: &'s Object<'s>,
    copies: &'s Copies<'s>,
    read_as_data: PinnedRanges,
    found: Redirects,
}

impl Search<'_> {
    fn section(&mut self, id: SectionId) -> Result<(), Mismatch> {
        let (section, text) = (self.old.section(id), self.lifted.analysis().text(id));
        let mut seen = 0;
        for at in differences(&section.data, self.new.bytes_at(section.address)) {
            if at < seen || !text.has(at, mark::START | mark::BODY) {
                continue;
            }
            // A jump differs from any other instruction within that instruction's own bytes.
            let start = text.previous(at + 1).unwrap_or(at);
            let end = match self.planted_jump(id.at(start))? {
                Some(size) => start + size as u32,
                None => {
                    self.retargeted_branch(id.at(start))?;
                    text.end_of(start)
                }
            };
            seen = end;
        }
        Ok(())
    }

    /// Where a `jmp rel32` of the output leads, if that is into the new code section.
    fn jump_into_copies(&self, address: u64) -> Option<u64> {
        let &[JMP_REL32, a, b, c, d, ..] = self.new.bytes_at(address) else { return None };
        let target = (address + NEAR_JUMP_SIZE).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
        self.copies.holds(target).then_some(target)
    }

    /// Checks and notes the jump that is planted over an instruction, and gives its size. `None` if there is none.
    fn planted_jump(&mut self, place: Place) -> Result<Option<u64>, Mismatch> {
        let address = self.old.address(place);
        let trampoline = match *self.new.bytes_at(address) {
            [JMP_REL8, distance, ..] => Some((address + SHORT_JUMP_SIZE).wrapping_add_signed((distance as i8).into())),
            _ => None,
        };
        let is_in_fill =
            |address| self.old.locate_code(address).is_some_and(|it| fill_holding(self.lifted, it).is_some());
        let target = self.jump_into_copies(trampoline.unwrap_or(address)).filter(|_| trampoline.is_none_or(is_in_fill));
        let Some(target) = target else { return Ok(None) };
        if !self.leads_to(target, place) {
            // An old `jmp rel32` may have been retargeted instead.
            let was_jump = trampoline.is_none() && self.old.bytes_at(address).starts_with(&[JMP_REL32]);
            return if was_jump { Ok(None) } else { Err(Mismatch::PlantedTarget(address)) };
        }
        Mismatch::LandingMark(address).unless(!self.old.bytes_at(address).starts_with(&ENDBR64))?;
        let size = if trampoline.is_some() { SHORT_JUMP_SIZE } else { NEAR_JUMP_SIZE };
        self.plant(address..address + size, false)?;
        if let Some(trampoline) = trampoline.map(|to| Trampoline { address: to, from: address }) {
            self.plant(trampoline.range(), true)?;
            self.found.trampolines.push(trampoline);
        }
        Ok(Some(size))
    }

    /// Whether a jump at `place` to `target` does what the instruction there did. One behind an `endbr64` may go back to the
    /// copy of that. If it can be reached another way too, that copy must come with no added code.
    fn leads_to(&self, target: u64, place: Place) -> bool {
        let address = self.old.address(place);
        let landing_mark = address.wrapping_sub(ENDBR64.len() as u64);
        let is_bare = || self.copies.is_start_of_copy(self.lifted, target + ENDBR64.len() as u64, address);
        if self.old.bytes_at(landing_mark).starts_with(&ENDBR64)
            && self.copies.is_start_of_copy(self.lifted, target, landing_mark)
        {
            return !self.is_way_in(place) || is_bare();
        }
        self.copies.is_start_of_copy(self.lifted, target, address)
    }

    /// Whether control may come to a byte from elsewhere.
    fn is_way_in(&self, place: Place) -> bool {
        self.lifted.analysis().text(place.section).has(place.offset, mark::TARGET | mark::NAMED | mark::ENTRY)
    }

    /// Checks that nothing needs the bytes that a jump takes, and notes them.
    fn plant(&mut self, range: Range<u64>, only_fill: bool) -> Result<(), Mismatch> {
        let start = self.old.locate_code(range.start).ok_or(Mismatch::PlantedOverData(range.start))?;
        let text = self.lifted.analysis().text(start.section);
        for (address, at) in range.clone().zip(start.offset..) {
            let is_code = !only_fill && text.has(at, mark::START | mark::BODY);
            Mismatch::PlantedOverData(address)
                .unless(is_code || fill_holding(self.lifted, start.section.at(at)).is_some())?;
            Mismatch::Covered(address).unless(address == range.start || !self.is_way_in(start.section.at(at)))?;
        }
        self.may_overwrite(start, range.clone())?;
        self.found.planted.push(range);
        Ok(())
    }

    /// `start` is the place of the first byte.
    fn may_overwrite(&self, start: Place, range: Range<u64>) -> Result<(), Mismatch> {
        let offsets = start.offset..start.plus(range.end - range.start).offset;
        // An instruction that starts within another has that one run over it.
        let text = self.lifted.analysis().text(start.section);
        let is_shared = offsets.clone().any(|at| text.has(at, mark::START) && text.has(at, mark::BODY));
        let is_read = self.read_as_data.overlapping(start.section, &offsets).is_some();
        Mismatch::Covered(range.start).unless(!is_shared && !is_read)?;
        // The output has dropped the relocations that were only kept for tools, so its own are the ones that count.
        let is_relocated = self.new.loaded.iter().any(|loaded| loaded.has_relocated_field_in(range.clone()));
        Mismatch::PlantedOverRelocation(range.start).unless(!is_relocated)
    }

    /// Checks and notes a branch that has only another `rel32`, which leads into the new code section.
    fn retargeted_branch(&mut self, place: Place) -> Result<(), Mismatch> {
        let address = self.old.address(place);
        let (before, after) = (decode(self.old, address), decode(self.new, address));
        let Some(head) = before.len().checked_sub(REL32_SIZE).filter(|_| is_direct_branch(&before)) else {
            return Ok(());
        };
        let is_alike = before.code() == after.code()
            && self.new.bytes_at(address).starts_with(&self.old.bytes_at(address)[..head]);
        if !is_alike || !self.copies.holds(after.near_branch_target()) {
            return Ok(());
        }
        let is_true =
            self.copies.is_start_of_copy(self.lifted, after.near_branch_target(), before.near_branch_target());
        Mismatch::Retargeted(address).unless(is_true)?;
        let field = address + head as u64..before.next_ip();
        self.may_overwrite(place.plus(head as u64), field.clone())?;
        self.found.retargeted.push(field);
        Ok(())
    }
}
