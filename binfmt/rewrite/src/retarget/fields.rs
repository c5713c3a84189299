//! Rewrites the distances that metadata holds. A number that grows moves the rest of its section, which changes other
//! distances, so each section is sized to a fixed point. Those others never shrink, so it ends.

use padfn_format::Reason;
use padfn_format::bytes::usizes;
use padfn_format::image::Image;
use padfn_format::model::{Object, Pinned, Role};
use padfn_format::place::SectionId;
use padfn_metadata::{Field, Form, Point};
use rayon::prelude::*;

use super::encoding::encode;
use crate::assembler::map::{ChangeKind, Map, Maps};

/// A field that may have to change, and its size in the output.
struct Live<'f> {
    field: &'f Field,
    size: u32,
    /// How much longer its distance is, if that is one of code. The others are known only once all sizes are.
    change: Option<i32>,
}

/// On failure, the ranges whose length has no room to grow.
pub(super) fn rewrite(
    object: &Object,
    hosts: &[(SectionId, Vec<Field>)],
    maps: &mut Maps,
    image: &mut Image,
) -> Result<(), Vec<Pinned>> {
    let each = || hosts.par_iter().with_min_len(object.grain());
    let (live, own_maps): (Vec<_>, Vec<_>) =
        each().map(|(host, fields)| size_section(object, *host, fields, maps)).unzip();
    hosts.iter().zip(own_maps).for_each(|((host, _), map)| maps.0[host.index()] = map);
    let written: Vec<_> = each().zip(live).map(|((host, _), live)| write_section(object, *host, &live, maps)).collect();
    let mut conflicts = Vec::new();
    for ((host, _), written) in hosts.iter().zip(written) {
        match written {
            Ok(data) => image.sections[host.index()].data = data,
            Err(found) => conflicts.extend(found),
        }
    }
    if conflicts.is_empty() { Ok(()) } else { Err(conflicts) }
}

/// `None` if the bytes stay as they are.
fn write_section(object: &Object, host: SectionId, live: &[Live], maps: &Maps) -> Result<Option<Vec<u8>>, Vec<Pinned>> {
    let data = &object.section(host).data;
    let (mut out, mut copied, mut conflicts) = (None, 0, Vec::new());
    for &Live { field, size, change: known } in live {
        let change = known.map_or_else(|| change(maps.of(field.from().place.section), field), i64::from);
        if change == 0 && size as usize == field.bytes.len() {
            continue;
        }
        let out = out.get_or_insert_with(|| {
            Vec::with_capacity(data.len().saturating_add_signed(maps.of(host).growth() as isize))
        });
        out.extend(&data[copied..field.bytes.start as usize]);
        copied = field.bytes.end as usize;
        if write(out, data, field, change, size).is_none() {
            conflicts.extend(blame(object, field));
        }
    }
    out.iter_mut().for_each(|out| out.extend(&data[copied..]));
    if conflicts.is_empty() { Ok(out) } else { Err(conflicts) }
}

fn blame(object: &Object, field: &Field) -> Vec<Pinned> {
    if object.is_code(field.from().place.section) {
        return vec![field.pin(Reason::FieldOverflow)];
    }
    object.sections_with(Role::Code).map(|(id, _)| Pinned::whole(id, Reason::FieldOverflow)).collect()
}

/// How much longer a field's distance is in the output.
fn change(map: &Map, field: &Field) -> i64 {
    if map.is_identity() {
        return 0;
    }
    map.shift(field.to().place.offset.into(), field.to().side)
        - map.shift(field.from().place.offset.into(), field.from().side)
}

/// Appends a field of the section `data` whose distance is longer by `change`. `None` if it does not fit.
pub fn write(out: &mut Vec<u8>, data: &[u8], field: &Field, change: i64, least: u32) -> Option<()> {
    let distance = i64::from(field.to().place.offset) - i64::from(field.from().place.offset) + change;
    encode(out, field.form, &data[usizes(&field.bytes)], distance.try_into().ok()?, change, least)
}

/// Finds the fields of one section that may change, their new sizes, and the section's map. Only code has a map so far.
fn size_section<'f>(object: &Object, host: SectionId, fields: &'f [Field], maps: &Maps) -> (Vec<Live<'f>>, Map) {
    let mut trial = Vec::new();
    let mut size = |field: &Field, change: i64| {
        if field.form == Form::Fixed {
            return field.bytes.len() as u32;
        }
        trial.clear();
        let fits = change != 0 && write(&mut trial, &object.section(host).data, field, change, 0).is_some();
        (if fits { trial.len() } else { field.bytes.len() }) as u32
    };
    let measures_code = |field: &Field| object.is_code(field.from().place.section);
    // A field mostly counts from where the one before counts from, or from where that ends.
    let mut recent = [None::<(Point, i64)>; 2];
    let mut live = Vec::with_capacity(fields.len());
    let found = fields.iter().filter_map(|field| {
        if !measures_code(field) {
            return Some(Live { field, size: field.bytes.len() as u32, change: None });
        }
        let shift = |point: Point| maps.of(point.place.section).shift(point.place.offset.into(), point.side);
        let from = recent
            .iter()
            .flatten()
            .find(|known| known.0 == field.from())
            .map_or_else(|| shift(field.from()), |known| known.1);
        let to = shift(field.to());
        recent = [Some((field.from(), from)), Some((field.to(), to))];
        (to != from).then(|| Live { field, size: size(field, to - from), change: Some((to - from) as i32) })
    });
    live.extend(found);
    loop {
        let mut map = Map::default();
        for Live { field, size, .. } in &mut live {
            let (mut kind, old) = (ChangeKind::Resize, field.bytes.len() as u32);
            if let Form::Padding(modulus) = field.form {
                (kind, *size) = (ChangeKind::Fill, map.fill_size(old, modulus.into()));
            }
            map.push(kind, field.bytes.start, old, *size);
        }
        let mut grew = false;
        for live in live.iter_mut().filter(|live| live.change.is_none() && live.field.form == Form::Uleb) {
            let needed = size(live.field, change(&map, live.field));
            grew |= needed > live.size;
            live.size = live.size.max(needed);
        }
        if !grew {
            return (live, map);
        }
    }
}
