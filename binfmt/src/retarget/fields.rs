//! Rewrites the distances that metadata holds. A number that grows moves the rest of its section, which changes other
//! distances, so each section is sized to a fixed point. Those others never shrink, so it ends.

use gimli::constants::*;

use crate::Reason;
use crate::bytes::{push_uleb, read_uint, uleb_len, usizes};
use crate::image::Image;
use crate::map::{ChangeKind, Map, Maps};
use crate::metadata::{Field, Form};
use crate::model::{Object, Rigid};

/// On failure, the ranges whose length has no room to grow.
pub(super) fn rewrite(object: &Object, fields: &[Field], maps: &mut Maps, image: &mut Image) -> Result<(), Vec<Rigid>> {
    let hosts: Vec<&[Field]> = fields.chunk_by(|one, next| one.host == next.host).collect();
    let sizes: Vec<Vec<u32>> = hosts.iter().map(|fields| size_section(object, fields, maps)).collect();
    let mut conflicts = Vec::new();
    for (fields, sizes) in hosts.into_iter().zip(sizes) {
        let data = &object.section(fields[0].host).data;
        let (mut out, mut copied) = (Vec::new(), 0);
        for (field, size) in fields.iter().zip(sizes) {
            let change = change(maps.of(field.from.place.section), field);
            if change == 0 && size as usize == field.bytes.len() {
                continue;
            }
            if out.capacity() == 0 {
                out.reserve(data.len().saturating_add_signed(maps.of(field.host).growth() as isize));
            }
            out.extend(&data[copied..field.bytes.start as usize]);
            copied = field.bytes.end as usize;
            if encode(&mut out, field, &data[usizes(&field.bytes)], change, size).is_none() {
                conflicts.extend(blame(object, field));
            }
        }
        if out.capacity() > 0 {
            out.extend(&data[copied..]);
            image.sections[fields[0].host.index()].data = Some(out);
        }
    }
    if conflicts.is_empty() { Ok(()) } else { Err(conflicts) }
}

fn blame(object: &Object, field: &Field) -> Vec<Rigid> {
    if object.is_code(field.from.place.section) {
        return vec![field.pin(Reason::FieldOverflow)];
    }
    object.sections_with(crate::model::Role::Code).map(|(id, _)| Rigid::whole(id, Reason::FieldOverflow)).collect()
}

/// How much longer a field's distance is in the output.
fn change(map: &Map, field: &Field) -> i64 {
    if map.is_identity() {
        return 0;
    }
    map.shift(field.to.place.offset.into(), field.to.side) - map.shift(field.from.place.offset.into(), field.from.side)
}

fn distance(field: &Field, change: i64) -> Option<u64> {
    u64::try_from(i64::from(field.to.place.offset) - i64::from(field.from.place.offset) + change).ok()
}

/// Finds the new size of each field of one section, and gives the section its map.
fn size_section(object: &Object, fields: &[Field], maps: &mut Maps) -> Vec<u32> {
    let size = |map: &Map, field: &Field| match change(map, field) {
        0 => field.bytes.len() as u32,
        change => encoded_size(field, distance(field, change).unwrap_or(0)),
    };
    let mut sizes: Vec<u32> = fields.iter().map(|field| size(maps.of(field.from.place.section), field)).collect();
    loop {
        let mut map = Map::default();
        for (field, size) in fields.iter().zip(&mut sizes) {
            let (mut kind, old) = (ChangeKind::Resize, field.bytes.len() as u32);
            if let Form::Padding(modulus) = field.form {
                (kind, *size) = (ChangeKind::Fill, map.fill_size(old, modulus.into()));
            }
            map.push(kind, field.bytes.start, old, *size);
        }
        let mut grew = false;
        for (field, known) in fields.iter().zip(&mut sizes) {
            if field.form == Form::Uleb && !object.is_code(field.from.place.section) && size(&map, field) > *known {
                (*known, grew) = (size(&map, field), true);
            }
        }
        if !grew {
            maps.0[fields[0].host.index()] = map;
            return sizes;
        }
    }
}

fn special_opcode(still: u8, step: u8, distance: u64) -> Option<u8> {
    still.checked_add(u8::try_from(distance).ok()?.checked_mul(step)?)
}

fn encoded_size(field: &Field, distance: u64) -> u32 {
    match field.form {
        Form::Fixed | Form::PinnedUleb | Form::Padding(_) => field.bytes.len() as u32,
        Form::Uleb => uleb_len(distance),
        Form::CfaAdvance => match distance {
            0..0x40 => 1,
            0x40..0x100 => 2,
            0x100..0x1_0000 => 3,
            _ => 5,
        },
        Form::LineAdvance => 1 + uleb_len(distance),
        Form::LineSpecial { still, step } => {
            special_opcode(still, step, distance).map_or(2 + uleb_len(distance), |_| 1)
        }
    }
}

/// Appends a field of `size` bytes. `None` if its value does not fit.
fn encode(out: &mut Vec<u8>, field: &Field, old: &[u8], change: i64, size: u32) -> Option<()> {
    let distance = distance(field, change);
    match field.form {
        Form::Fixed => {
            let value = read_uint(old).checked_add_signed(change).filter(|value| value.unbounded_shr(8 * size) == 0)?;
            out.extend(&value.to_le_bytes()[..old.len()]);
        }
        Form::Uleb | Form::PinnedUleb => push_uleb(out, distance.filter(|&distance| uleb_len(distance) <= size)?, size),
        Form::CfaAdvance => {
            let opcodes = [DW_CFA_advance_loc.0 | distance? as u8, DW_CFA_advance_loc1.0, DW_CFA_advance_loc2.0];
            out.push(opcodes.get(size as usize - 1).copied().unwrap_or(DW_CFA_advance_loc4.0));
            out.extend(&distance?.to_le_bytes()[..size as usize - 1]);
        }
        Form::LineAdvance => {
            out.push(DW_LNS_advance_pc.0);
            push_uleb(out, distance?, size - 1);
        }
        Form::LineSpecial { still, step } => match special_opcode(still, step, distance?) {
            Some(opcode) => out.push(opcode),
            None => {
                out.push(DW_LNS_advance_pc.0);
                push_uleb(out, distance?, size - 2);
                out.push(still);
            }
        },
        Form::Padding(_) => out.resize(out.len() + size as usize, 0),
    }
    Some(())
}
