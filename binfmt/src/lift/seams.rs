//! Where one instruction may not be parted from the next, and which instructions may not go.

use iced_x86::{Code, FlowControl, Mnemonic, Register};
use object::elf;

use super::decode::{Reader, Step, is_call, is_direct_branch, is_landing_mark, moves_stack};
use super::{Patch, Program, mark};
use crate::model::{Place, Reloc, Role};

/// In the large code model, so many instructions lead from the thread-local operand to the call.
const TLS_SEQUENCE: usize = 3;
/// How far ahead of its entry a function's patch space may start.
const PATCH_SPACE: u32 = 64;

impl Program<'_> {
    /// The proved instructions that run up to `place`, nearest first.
    fn steps_before(&self, place: Place) -> impl Iterator<Item = Step<'_>> {
        let (text, mut reader) = (self.analysis().text(place.section), Reader::new(self.object, place.section));
        let previous = move |&at: &u32| text.previous(at).filter(|_| !text.has(at, mark::AFTER_STOP));
        std::iter::successors(previous(&place.offset), previous).map_while(move |at| reader.read(at))
    }

    /// Whether a relocation opens a sequence that the linker rewrites as a whole, up to its call of `__tls_get_addr`.
    fn opens_tls_sequence(&self, reloc: &Reloc) -> bool {
        let openers = match self.object.bitness {
            64 => [elf::R_X86_64_TLSGD, elf::R_X86_64_TLSLD],
            _ => [elf::R_386_TLS_GD, elf::R_386_TLS_LDM],
        };
        self.object.is_elf() && openers.contains(&elf::RelocationType(reloc.raw.into()))
    }

    fn is_entry(&self, place: Place) -> bool {
        self.analysis().text(place.section).has(place.offset, mark::ENTRY)
    }

    /// A hot patch takes two bytes at an entry, so a NOP of that size stands ahead of a first instruction of one.
    fn widens_entry(&self, place: Place, nop: &Step) -> bool {
        let mut reader = Reader::new(self.object, place.section);
        let mut later = std::iter::successors(reader.read(nop.end), |step| reader.read(step.end));
        self.is_entry(place)
            && nop.end - nop.at > 1
            && later.find(|step| !step.is_nop()).is_some_and(|step| step.end - step.at == 1)
    }

    pub(crate) fn follows_call(&self, place: Place) -> bool {
        self.steps_before(place).next().is_some_and(|step| is_call(&step.instruction))
    }

    /// Whether a patch parts instructions that belong together, or takes out one that is needed.
    pub(crate) fn breaks_sequence(&self, place: Place, patch: &Patch) -> bool {
        let text = self.analysis().text(place.section);
        let next = place.section.at(text.end_of(place.offset));
        // In a linked file, a delay within an epilog goes elsewhere.
        let may_detour = patch.delay.is_some() && self.object.is_linked();
        !patch.before.is_empty() && if may_detour { self.is_bound(place) } else { self.is_joined(place) }
            || patch.removed > 0 && !self.may_remove(place)
            || !patch.after.is_empty() && !text.has(next.offset, mark::AFTER_STOP) && self.is_joined(next)
    }

    /// Whether the instruction at `place` has to follow what is ahead of it at once.
    fn is_joined(&self, place: Place) -> bool {
        self.is_bound(place) || self.is_within_epilog(place)
    }

    /// Whether it has to for a cause other than unwinding, so that not even a jump to a stub may come between.
    pub(crate) fn is_bound(&self, place: Place) -> bool {
        let Some(step) = Reader::new(self.object, place.section).read(place.offset) else { return false };
        let mut earlier = self.steps_before(place).take(TLS_SEQUENCE).peekable();
        // These hold interrupts off for just one instruction.
        let is_shadowed = earlier.peek().is_some_and(|Step { instruction, .. }| {
            instruction.mnemonic() == Mnemonic::Sti || instruction.op0_register() == Register::SS
        });
        let mut since_call = earlier.take_while(|step| !is_call(&step.instruction));
        // The linker looks for the check of a split stack right at the entry.
        let checks_stack = self.analysis().splits_stack
            && self.is_entry(place)
            && matches!(step.instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Lea);
        // An indirect jump or a return from `setjmp` has to land on the mark itself.
        is_landing_mark(&step.instruction)
            || is_shadowed
            || checks_stack
            || since_call.any(|step| step.relocs.iter().any(|reloc| self.opens_tls_sequence(reloc)))
            || self.is_patch_space(place)
    }

    /// Whether a tracer or a live patch may overwrite the instruction at `place`.
    pub(crate) fn is_patch_space(&self, place: Place) -> bool {
        self.analysis().patch_space.holds(place)
    }

    /// Whether fill may go ahead of the instruction at `place`. It never does within a Win64 prolog, or between an entry and
    /// what lies ahead of it.
    pub(crate) fn may_fill_before(&self, place: Place) -> bool {
        let is_in_prolog =
            self.frame_holding(place).is_some_and(|frame| place < frame.start().plus(frame.prolog_size.into()));
        !(is_in_prolog || self.is_joined(place) || self.is_entry(place) && self.is_hot_patchable())
    }

    /// The nearest place at or ahead of `place` where fill would push the instruction there on.
    pub(crate) fn fill_site(&self, place: Place) -> Option<Place> {
        let text = self.analysis().text(place.section);
        let earlier = self.steps_before(place).take(16);
        let earlier = earlier.take_while(|step| {
            step.instruction.flow_control() == FlowControl::Next && !step.is_nop() && !text.has(step.end, mark::ENTRY)
        });
        [place].into_iter().chain(earlier.map(|step| place.section.at(step.at))).find(|&at| self.may_fill_before(at))
    }

    /// Whether an instruction may be taken out. One that refers to an address may not, nor one that unwinding or a patcher
    /// counts on.
    pub(crate) fn may_remove(&self, place: Place) -> bool {
        let Some(step) = Reader::new(self.object, place.section).read(place.offset) else { return false };
        let instruction = &step.instruction;
        let refers = !step.relocs.is_empty() || instruction.is_ip_rel_memory_operand() || is_direct_branch(instruction);
        let next = place.section.at(step.end);
        let is_needed = if step.is_nop() {
            self.object.is_win64() && self.follows_call(place)
                || self.is_patch_space(place)
                || self.is_patch_site(place)
                || self.widens_entry(place, &step)
        } else {
            self.is_joined(place) || self.is_joined(next) || moves_stack(instruction)
        };
        instruction.flow_control() == FlowControl::Next && instruction.code() != Code::INVALID && !refers && !is_needed
    }

    /// Whether a table of probes or of patchable entries points at or near the function around a place.
    fn is_patch_site(&self, place: Place) -> bool {
        let sites = self.patch_sites.get_or_init(|| {
            let tables = self
                .object
                .sections
                .iter()
                .filter(|section| section.role == Role::Unknown || section.name == b".note.stapsdt");
            let mut sites: Vec<_> =
                tables.flat_map(|table| &table.relocs).filter_map(|reloc| self.object.target(reloc, 0)).collect();
            let probes = self.object.loaded.iter().flat_map(|loaded| &loaded.anchored);
            sites.extend(probes.filter_map(|&address| self.object.locate_code(address)));
            sites.extend(self.analysis().patch_space.starts());
            sites.sort_unstable();
            sites
        });
        let region = self.analysis().text(place.section).region_around(place.offset);
        let first = sites.partition_point(|&site| site < place.section.at(region.start.saturating_sub(PATCH_SPACE)));
        sites.get(first).is_some_and(|&site| site <= place)
    }
}
