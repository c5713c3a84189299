//! Tells whether the code of a position-independent file refers to some addresses.
//!
//! Such code names an address by its distance from the instruction's end, or from the GOT. Every four bytes of code are tried
//! as either. A match counts unless it lies in a known instruction that has no such operand.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, OpKind};
use padfn_format::bytes::read_int;
use padfn_format::model::Role;
use padfn_format::place::Place;
use padfn_lift::{Lifted, mark};
use rayon::prelude::*;

/// How many bytes of code a thread reads at a time.
const BATCH: u32 = 1 << 18;
/// The most bytes of immediate that may follow a displacement.
const IMMEDIATE_LIMIT: u64 = 4;
/// The bits of a ModRM byte that choose its form, and their value for an operand relative to the instruction pointer.
const MODRM_FORM: u8 = 0b1100_0111;
const MODRM_RELATIVE: u8 = 0b0000_0101;

pub(super) fn code_refers_to(lifted: &Lifted, ranges: &[Range<u64>]) -> bool {
    let (Some(start), Some(end)) =
        (ranges.iter().map(|range| range.start).min(), ranges.iter().map(|range| range.end).max())
    else {
        return false;
    };
    let object = lifted.object;
    let is_wanted =
        |address: u64| (start..end).contains(&address) && ranges.iter().any(|range| range.contains(&address));
    // Linkers differ in which section the GOT's address is the start of. On x86-64 only the large code model counts from it.
    let gots = object.sections.iter().filter(|section| matches!(section.name, b".got" | b".got.plt"));
    let base = object.loaded.as_ref().and_then(|loaded| loaded.base);
    let gots: Vec<_> = gots.map(|got| got.address).chain(base).collect();
    let is_from_got = |distance: i64| gots.iter().any(|got| is_wanted(got.wrapping_add_signed(distance)));

    let is_reference = |field: Place| {
        let (section, text) = (object.section(field.section), lifted.analysis().text(field.section));
        let rest = &section.data[field.offset as usize..];
        let first = (0..=field.offset).rev().find(|&at| !text.has(at, mark::BODY) || text.has(at, mark::START));
        let Some(first) = first.filter(|&at| text.has(at, mark::START)) else {
            let ahead = section.data[..field.offset as usize].last();
            let word = &rest[..rest.len().min(object.pointer_size().into())];
            return is_from_got(read_int(word))
                || object.bitness == 64 && ahead.is_some_and(|modrm| modrm & MODRM_FORM == MODRM_RELATIVE);
        };
        let (bytes, address) = (&section.data[first as usize..], object.address(field.section.at(first)));
        let instruction = Decoder::with_ip(object.bitness, bytes, address, DecoderOptions::NONE).decode();
        (0..instruction.op_count()).any(|operand| match instruction.op_kind(operand) {
            OpKind::Memory if instruction.is_ip_rel_memory_operand() => is_wanted(instruction.ip_rel_memory_address()),
            OpKind::Memory => object.bitness == 32 && is_from_got((instruction.memory_displacement32() as i32).into()),
            OpKind::Immediate32 => object.bitness == 32 && is_from_got((instruction.immediate32() as i32).into()),
            OpKind::Immediate64 => is_from_got(instruction.immediate64() as i64),
            _ => false,
        })
    };
    let is_near = |target: u64| target < end && (0..=IMMEDIATE_LIMIT).any(|immediate| is_wanted(target + immediate));
    object.sections_with(Role::Code).any(|(id, section)| {
        let starts = (0..section.len()).into_par_iter().step_by(BATCH as usize);
        starts.any(|start| {
            (start..start + BATCH).zip(section.data[start as usize..].array_windows::<4>()).any(|(offset, &field)| {
                let distance = i32::from_le_bytes(field).into();
                let target = (section.address + u64::from(offset) + 4).wrapping_add_signed(distance);
                (is_near(target) || is_from_got(distance)) && is_reference(id.at(offset))
            })
        })
    })
}
