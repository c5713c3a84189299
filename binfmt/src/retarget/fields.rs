//! Rewrites the distances that metadata holds. A number that grows moves the rest of its section, which changes other
//! distances, so each section is sized to a fixed point. Those others never shrink, so it ends.

use super::encoding::encode;
use crate::Reason;
use crate::bytes::usizes;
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
            if write(&mut out, object, field, change, size).is_none() {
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

/// Appends a field whose distance is longer by `change`. `None` if it does not fit.
pub(crate) fn write(out: &mut Vec<u8>, object: &Object, field: &Field, change: i64, least: u32) -> Option<()> {
    let distance = i64::from(field.to.place.offset) - i64::from(field.from.place.offset) + change;
    let old = &object.section(field.host).data[usizes(&field.bytes)];
    encode(out, field.form, old, distance.try_into().ok()?, change, least)
}

/// Finds the new size of each field of one section, and gives the section its map.
fn size_section(object: &Object, fields: &[Field], maps: &mut Maps) -> Vec<u32> {
    let mut trial = Vec::new();
    let mut size = |map: &Map, field: &Field| {
        trial.clear();
        let change = Some(change(map, field)).filter(|&change| change != 0);
        change
            .and_then(|change| write(&mut trial, object, field, change, 0))
            .map_or(field.bytes.len(), |()| trial.len()) as u32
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
