//! Distances in code that a relocation depends on, and that retargeting its addend does not keep true.
//!
//! Retargeting keeps `S + A` on its target. A formula may also hold a distance from the field to a label in the same
//! section, or a distance from a symbol's end. A linker may also relax a relocation to one with another formula. Each such
//! distance is pinned here.

use object::elf;
use padfn_format::Reason;
use padfn_format::model::{Reloc, RelocKind, SymbolKind};
use padfn_format::place::SectionId;

use super::lifter::Lifter;
use crate::text::Content;

/// How far behind its field the i386 general-dynamic sequence ends, if it starts with `lea x@tlsgd(%reg), %eax`.
const TLS_GD_TAIL: u32 = 10;
/// The opcode of `lea`. It stands two bytes ahead of the field if there is no SIB byte.
const LEA: u8 = 0x8d;

pub(crate) fn constrain(lifter: &mut Lifter) {
    let object = lifter.object;
    for (host, section) in object.all_sections().filter(|(_, section)| !section.role.is_metadata()) {
        for (index, reloc) in section.relocs.iter().enumerate() {
            match reloc.kind {
                RelocKind::Size => pin_measured(lifter, reloc),
                RelocKind::Slot => pin_relaxed_target(lifter, host, index, reloc),
                RelocKind::Relative | RelocKind::Plt | RelocKind::GotBase => pin_base_of_data(lifter, host, reloc),
                RelocKind::Inert => pin_tls_nop(lifter, host, reloc),
                RelocKind::Absolute | RelocKind::Rebased | RelocKind::Unknown => {}
            }
        }
    }
}

/// `Z` follows the symbol's new size. `Z + A` may count back from its end to any of its instructions.
fn pin_measured(lifter: &mut Lifter, reloc: &Reloc) {
    let symbol = lifter.object.symbol_of(reloc);
    if let Some(section) = symbol.section.filter(|&section| reloc.addend < 0 && lifter.object.is_code(section)) {
        let last = symbol.value.saturating_add_unsigned(symbol.size.saturating_sub(1));
        lifter.tie(section, symbol.value, last, Reason::AddressArithmetic);
    }
}

/// By the psABI the addend of a GOT relocation selects a slot. A linker that relaxes the load to a `lea` adds it to the
/// symbol instead, and an assembler that names a section for a local symbol means that too. So it must serve both.
fn pin_relaxed_target(lifter: &mut Lifter, host: SectionId, index: usize, reloc: &Reloc) {
    let (object, symbol) = (lifter.object, lifter.object.symbol_of(reloc));
    let Some(section) = symbol.section.filter(|&section| object.is_code(section)) else { return };
    let distance = reloc.addend.saturating_add(lifter.found.bias(host, index));
    if distance > 0 && (object.is_code(host) || symbol.kind == SymbolKind::Section) {
        lifter.tie(section, symbol.value, symbol.value.saturating_add(distance), Reason::AddressArithmetic);
    }
}

/// Data within code may hold `elsewhere - label`. The assembler adds the distance from the label to the field to the
/// addend. If `elsewhere` is code of this object, the entry is part of a table, whose base is sought apart.
fn pin_base_of_data(lifter: &mut Lifter, host: SectionId, reloc: &Reloc) {
    let object = lifter.object;
    if !object.is_code(host) || object.symbol_of(reloc).section.is_some_and(|section| object.is_code(section)) {
        return;
    }
    let Some(data) = lifter.text(host).opaque_at(reloc.offset).filter(|piece| piece.content == Content::Data) else {
        return;
    };
    let (field, moves_whole) = (i64::from(reloc.offset), i64::from(data.range.start)..=i64::from(data.range.end));
    let label = field.saturating_sub(reloc.addend);
    if !moves_whole.contains(&label) {
        lifter.tie(host, label, field, Reason::AddressArithmetic);
    }
}

/// One form of i386's general-dynamic sequence ends in a NOP behind the call, which the linker overwrites with the rest.
fn pin_tls_nop(lifter: &mut Lifter, host: SectionId, reloc: &Reloc) {
    let object = lifter.object;
    let is_general_dynamic =
        object.is_elf() && object.bitness == 32 && elf::RelocationType(reloc.raw.into()) == elf::R_386_TLS_GD;
    if is_general_dynamic && matches!(object.section(host).data[..reloc.offset as usize], [.., LEA, _]) {
        lifter.pin(host, reloc.offset..reloc.offset + TLS_GD_TAIL, Reason::FixedSequence);
    }
}
