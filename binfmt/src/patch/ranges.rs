//! Makes the unwind entries, symbols and debug ranges of a linked file cover the code that has grown. No start moves, so only
//! ends change, and each in the bytes that it has.

use std::collections::HashMap;

use super::room::Room;
use crate::bytes::{read_uint, usizes, write_uint};
use crate::image::Image;
use crate::lift::Program;
use crate::loaded::Loaded;
use crate::metadata::{Description, Point};
use crate::model::{Object, Place, Side};
use crate::retarget::fields;

fn add(object: &Object, image: &mut Image, field: Place, size: u8, amount: u32) {
    let field = &mut image.data_mut(object, field.section)[field.offset as usize..][..size.into()];
    write_uint(field, read_uint(field).wrapping_add(amount.into()));
}

pub(super) fn extend(program: &Program, loaded: &Loaded, room: &Room, debug: &Description, image: &mut Image) {
    let object = program.object;
    let mut growth = HashMap::new();
    for (old, end, covered) in room.growth() {
        for frame in program.frames_holding(old.section.at(old.offset - 1)).map(|index| &program.frames()[index]) {
            let (field, size) = frame.end_field;
            add(object, image, object.locate_in_file(field), size, covered.saturating_sub(frame.range.end));
        }
        growth.extend((end > old.offset).then_some((old, end - old.offset)));
    }
    for (symbol, &field) in object.symbols.iter().zip(&loaded.size_fields).filter(|(symbol, _)| symbol.size > 0) {
        let end = symbol.section.and_then(|id| object.place(id, symbol.value.saturating_add_unsigned(symbol.size)));
        if let Some(&amount) = end.and_then(|end| growth.get(&end)) {
            add(object, image, field, object.pointer_size(), amount);
        }
    }
    for &field in &debug.ends {
        if let Some(&amount) = object.address_at(field).and_then(|end| growth.get(&end)) {
            add(object, image, field, object.pointer_size(), amount);
        }
    }
    let grown = |point: Point| {
        growth.get(&point.place).filter(|_| point.side == Side::End).map_or(0, |&amount| i64::from(amount))
    };
    for field in debug.fields.iter().filter(|field| grown(field.to) != grown(field.from)) {
        let mut bytes = Vec::new();
        let outcome =
            fields::write(&mut bytes, object, field, grown(field.to) - grown(field.from), field.bytes.len() as u32);
        // A number with no room to grow stays. It then covers less than it might, and nothing that it should not.
        if outcome.is_some() && bytes.len() == field.bytes.len() {
            image.data_mut(object, field.host)[usizes(&field.bytes)].copy_from_slice(&bytes);
        }
    }
}
