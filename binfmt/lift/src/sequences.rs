//! Sequences of instructions that a linker, an unwinder or a patcher expects whole: where one instruction may not be parted
//! from the next, and which may not go.

use iced_x86::{Code, FlowControl, Mnemonic, Register};
use object::elf;
use padfn_format::model::{Reloc, Role};
use padfn_format::place::Place;

use crate::decode::{
    OPERAND_NOP, Reader, Step, falls_through, is_call, is_direct_branch, is_landing_mark, moves_stack,
};
use crate::{Lifted, mark};

/// In the large code model, so many instructions lead from the thread-local operand to the call.
const TLS_SEQUENCE: usize = 3;
/// How far ahead of its entry a function's patch space may start.
const PATCH_SPACE: u32 = 64;

/// The proved instructions that run up to `place`, nearest first.
fn steps_before<'a>(lifted: &'a Lifted, place: Place) -> impl Iterator<Item = Step<'a>> {
    let (text, mut reader) = (lifted.analysis().text(place.section), Reader::new(lifted.object, place.section));
    let previous = move |&at: &u32| text.previous(at).filter(|_| !text.has(at, mark::AFTER_STOP));
    std::iter::successors(previous(&place.offset), previous).map_while(move |at| reader.read(at))
}

/// Whether a relocation opens a sequence that the linker rewrites as a whole, up to its call of `__tls_get_addr`.
fn opens_tls_sequence(lifted: &Lifted, reloc: &Reloc) -> bool {
    let openers = match lifted.object.bitness {
        64 => [elf::R_X86_64_TLSGD, elf::R_X86_64_TLSLD],
        _ => [elf::R_386_TLS_GD, elf::R_386_TLS_LDM],
    };
    lifted.object.is_elf() && openers.contains(&elf::RelocationType(reloc.raw.into()))
}

fn is_entry(lifted: &Lifted, place: Place) -> bool {
    lifted.analysis().text(place.section).has(place.offset, mark::ENTRY)
}

/// A hot patch takes two bytes at an entry, so a NOP of that size stands ahead of a first instruction of one.
fn widens_entry(lifted: &Lifted, place: Place, nop: &Step) -> bool {
    let mut reader = Reader::new(lifted.object, place.section);
    let mut later = std::iter::successors(reader.read(nop.end), |step| reader.read(step.end));
    is_entry(lifted, place)
        && nop.end - nop.at > 1
        && later.find(|step| !step.is_nop()).is_some_and(|step| step.end - step.at == 1)
}

/// See [`Lifted::follows_call`].
pub(crate) fn follows_call(lifted: &Lifted, place: Place) -> bool {
    steps_before(lifted, place).next().is_some_and(|step| is_call(&step.instruction))
}

/// See [`Lifted::is_bound`].
pub(crate) fn is_bound(lifted: &Lifted, place: Place) -> bool {
    let Some(step) = Reader::new(lifted.object, place.section).read(place.offset) else { return false };
    let mut earlier = steps_before(lifted, place).take(TLS_SEQUENCE).peekable();
    // These hold interrupts off for just one instruction.
    let is_shadowed = earlier.peek().is_some_and(|Step { instruction, .. }| {
        instruction.mnemonic() == Mnemonic::Sti || instruction.op0_register() == Register::SS
    });
    let mut since_call = earlier.take_while(|step| !is_call(&step.instruction));
    // The linker looks for the check of a split stack right at the entry.
    let checks_stack = lifted.analysis().splits_stack
        && is_entry(lifted, place)
        && matches!(step.instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Lea);
    // An indirect jump or a return from `setjmp` has to land on the mark itself.
    is_landing_mark(&step.instruction)
        || is_shadowed
        || checks_stack
        || lifted.object.section(place.section).data[place.offset as usize..].starts_with(&OPERAND_NOP)
        || since_call.any(|step| step.relocs.iter().any(|reloc| opens_tls_sequence(lifted, reloc)))
        || lifted.is_patch_space(place)
}

/// See [`Lifted::may_fill_before`].
pub(crate) fn may_fill_before(lifted: &Lifted, place: Place) -> bool {
    let is_in_prolog =
        lifted.frame_holding(place).is_some_and(|frame| place < frame.start().plus(frame.prolog_size.into()));
    !(is_in_prolog
        || lifted.is_joined(place)
        || lifted.is_known_by_address(place)
        || is_entry(lifted, place) && lifted.is_hot_patchable())
}

/// See [`Lifted::fill_site`].
pub(crate) fn fill_site(lifted: &Lifted, place: Place) -> Option<Place> {
    let text = lifted.analysis().text(place.section);
    let earlier = steps_before(lifted, place).take(16);
    let earlier = earlier.take_while(|step| {
        step.instruction.flow_control() == FlowControl::Next && !step.is_nop() && !text.has(step.end, mark::ENTRY)
    });
    [place].into_iter().chain(earlier.map(|step| place.section.at(step.at))).find(|&at| may_fill_before(lifted, at))
}

/// See [`Lifted::may_remove`].
pub(crate) fn may_remove(lifted: &Lifted, place: Place) -> bool {
    let Some(step) = Reader::new(lifted.object, place.section).read(place.offset) else { return false };
    let instruction = &step.instruction;
    let refers = !step.relocs.is_empty() || instruction.is_ip_rel_memory_operand() || is_direct_branch(instruction);
    let next = place.section.at(step.end);
    let is_needed = if step.is_nop() {
        lifted.object.is_win64() && follows_call(lifted, place)
            || lifted.is_patch_space(place)
            || is_patch_site(lifted, place)
            || widens_entry(lifted, place, &step)
    } else {
        lifted.is_joined(place) || lifted.is_joined(next) || moves_stack(instruction)
    };
    instruction.flow_control() == FlowControl::Next && instruction.code() != Code::INVALID && !refers && !is_needed
}

/// See [`Lifted::may_replace`].
pub(crate) fn may_replace(lifted: &Lifted, place: Place) -> bool {
    let mut reader = Reader::new(lifted.object, place.section);
    let Some(step) = reader.read(place.offset) else { return false };
    let next = place.section.at(step.end);
    // What follows a return or a jump is no part of a sequence with it, and `endbr` asks nothing of what is ahead of it.
    let binds_next = || {
        let is_mark = Reader::new(lifted.object, place.section).decode(step.end).is_some_and(|it| is_landing_mark(&it));
        falls_through(&step.instruction) && !is_mark && lifted.is_joined(next) && !is_call(&step.instruction)
    };
    let has_operands = lifted.object.section(place.section).data[step.end as usize..].starts_with(&OPERAND_NOP);
    let is_needed = lifted.is_bound(place) || binds_next() || has_operands || reader.program_counter(&step).is_some();
    step.relocs.iter().all(|reloc| lifted.object.may_reuse(reloc))
        && !is_needed
        && (!step.is_nop() || may_remove(lifted, place))
}

/// Whether a table of probes or of patchable entries points at or near the function around a place.
fn is_patch_site(lifted: &Lifted, place: Place) -> bool {
    let sites = lifted.patch_sites.get_or_init(|| {
        let tables = lifted
            .object
            .sections
            .iter()
            .filter(|section| section.role == Role::Unknown || section.name == b".note.stapsdt");
        let mut sites: Vec<_> =
            tables.flat_map(|table| &table.relocs).filter_map(|reloc| lifted.object.target(reloc, 0)).collect();
        let probes = lifted.object.loaded.iter().flat_map(|loaded| &loaded.anchored);
        sites.extend(probes.filter_map(|&address| lifted.object.locate_code(address)));
        sites.extend(lifted.analysis().patch_space.starts());
        sites.sort_unstable();
        sites
    });
    let region = lifted.analysis().text(place.section).region_around(place.offset);
    let first = sites.partition_point(|&site| site < place.section.at(region.start.saturating_sub(PATCH_SPACE)));
    sites.get(first).is_some_and(|&site| site <= place)
}
