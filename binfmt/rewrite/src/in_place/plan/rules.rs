//! What may be overwritten, moved or bypassed. Every manner of making an edit asks here first.
//!
//! The rules keep these true:
//!
//! - Each address at which control may enter, or at which a line may start, is still the start of an instruction, and is
//!   reached with the registers and the memory that it was reached with before.
//! - Each address at which a line may start is reached as often as before.
//! - No byte changes that the loader writes or that lifting has pinned, and none is overwritten twice.
//! - An instruction that is known by its address, or whose fault a handler might catch, stays at its address.

use iced_x86::{Mnemonic, OpKind};
use padfn_format::Reason;
use padfn_format::place::SectionId;
use padfn_lift::decode::{is_direct_branch, is_landing_mark, is_nop};
use padfn_lift::mark;

use super::Planner;
use super::site::Site;
use crate::in_place::original::Original;
use crate::in_place::refusal::{Attempt, Refusal};

impl Planner<'_> {
    /// Code that takes the address of a function's end may copy the function, and a jump out of it would then go astray.
    pub(super) fn may_jump_out(&self, site: &Site) -> Attempt {
        let text = self.text(site.section);
        let is_taken = |end: u32| self.lifted.is_end_addressed(site.section.at(end));
        let function_end = text.region_around(site.tail[0].at).end;
        Refusal::Pinned(Reason::CopiedCode).unless(!is_taken(site.end()) && !is_taken(function_end))
    }

    /// Whether a run of instructions may be replaced by other code, which control enters at the run's start alone.
    pub(super) fn may_overwrite(&self, site: &Site, section: SectionId, run: &[Original]) -> Attempt {
        let object = self.lifted.object;
        let (start, end) = (section.at(run[0].at), run[run.len() - 1].end());
        if let Some(reason) = self.pinned.overlapping(section, &(start.offset..end)) {
            return Err(Refusal::Pinned(reason));
        }
        Refusal::Relocated
            .unless(!self.loaded.has_relocated_field_in(object.address(start)..object.address(section.at(end))))?;
        Refusal::Overwritten.unless(self.caves.is_untouched(start, end))?;
        run.windows(2).try_for_each(|pair| self.may_swallow(site, section, &pair[0], &pair[1]))
    }

    /// Whether an instruction may be overwritten along with the one ahead of it, so that nothing starts at its address.
    pub(super) fn may_swallow(
        &self,
        site: &Site,
        section: SectionId,
        ahead: &Original,
        original: &Original,
    ) -> Attempt {
        if original.is_trap() {
            return Ok(());
        }
        let place = section.at(original.at);
        let is_named = self.text(section).has(original.at, mark::TARGET | mark::NAMED | mark::ENTRY);
        Refusal::Entered.unless(!is_named && !self.lifted.is_exposed(section.at(ahead.at)))?;
        let follows_padding = is_nop(&ahead.instruction) && site.patch_of(ahead).is_some_and(|patch| patch.removed > 0);
        Refusal::LineStart.unless(self.lines.is_none_or(|lines| !lines.may_start_at(place, follows_padding)))
    }

    /// Whether some paths may run a copy of a tail, and so never reach the original. They would miss a breakpoint there, or
    /// the edit of another function that shares the code.
    pub(super) fn may_bypass(&self, site: &Site) -> Attempt {
        let later_edits = &self.edited[self.edited.partition_point(|&place| place <= site.start())..];
        Refusal::Overwritten.unless(later_edits.first().is_none_or(|&place| place >= site.section.at(site.end())))?;
        let starts_line = |original: &Original| {
            !original.is_trap()
                && self.lines.is_some_and(|lines| lines.may_start_at(site.section.at(original.at), false))
        };
        Refusal::LineStart.unless(!site.tail.iter().any(starts_line))
    }

    /// Whether an instruction may stand at another address. `endbr` marks its own as a target.
    pub(super) fn may_move(&self, original: &Original) -> Attempt {
        let instruction = &original.instruction;
        let place = self.lifted.object.locate_code(instruction.ip());
        Refusal::Immovable.unless(
            !is_landing_mark(instruction)
                && self.loaded.anchored.binary_search(&instruction.ip()).is_err()
                && !place.is_some_and(|place| self.lifted.is_patch_space(place)),
        )?;
        Refusal::Pinned(Reason::KnownAddress).unless(!place.is_some_and(|place| self.lifted.is_known_by_address(place)))
    }

    /// Whether an instruction may stand in a stub, where its function's exception handler does not cover it.
    pub(super) fn may_move_to_stub(&self, section: SectionId, original: &Original) -> Attempt {
        self.may_move(original)?;
        let instruction = &original.instruction;
        let is_simple = matches!(
            instruction.mnemonic(),
            Mnemonic::Test | Mnemonic::Cmp | Mnemonic::Mov | Mnemonic::Xor | Mnemonic::Or | Mnemonic::Ret
        ) && !instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        let cannot_fault = is_simple || is_direct_branch(instruction) || original.is_trap();
        Refusal::Unwinding.unless(cannot_fault || !self.caves.has_handler(section.at(original.at)))
    }
}
