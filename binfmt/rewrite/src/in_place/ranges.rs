//! Makes the unwind entries, symbols and debug ranges of a linked file cover the code that has grown. No start moves, so only
//! ends change, and each in the bytes that it has.

use foldhash::HashMap;
use padfn_format::image::Overlay;
use padfn_format::loaded::Loaded;
use padfn_format::model::Object;
use padfn_format::place::{Place, Side};
use padfn_lift::Lifted;
use padfn_metadata::{Description, Point};

use super::caves::{Caves, Growth};
use crate::retarget::fields;

fn add(object: &Object, overlay: &mut Overlay, field: Place, size: u8, amount: u32) {
    if let Some(old) = object.number_at(field, size).filter(|_| amount > 0) {
        overlay.write(field, old.wrapping_add(amount.into()).to_le_bytes()[..size.into()].to_vec());
    }
}

pub(super) fn extend(lifted: &Lifted, loaded: &Loaded, caves: &Caves, debug: &Description, overlay: &mut Overlay) {
    let object = lifted.object;
    let mut growth = HashMap::default();
    for Growth { old_end: old, end, unwind_end } in caves.growth() {
        for frame in lifted.frames_holding(old.section.at(old.offset - 1)).map(|index| &lifted.frames()[index]) {
            let (field, size) = frame.end_field();
            add(object, overlay, object.locate_in_file(field), size, unwind_end.saturating_sub(frame.range.end));
        }
        growth.extend((end > old.offset).then_some((old, end - old.offset)));
    }
    for (symbol, &field) in object.symbols.iter().zip(&loaded.size_fields).filter(|(symbol, _)| symbol.size > 0) {
        let end = symbol.section.and_then(|id| object.place(id, symbol.value.saturating_add_unsigned(symbol.size)));
        if let Some(&amount) = end.and_then(|end| growth.get(&end)) {
            add(object, overlay, field, object.pointer_size(), amount);
        }
    }
    for &field in &debug.ends {
        if let Some(&amount) = object.address_at(field).and_then(|end| growth.get(&end)) {
            add(object, overlay, field, object.pointer_size(), amount);
        }
    }
    let grown = |point: Point| {
        growth.get(&point.place).filter(|_| point.side == Side::End).map_or(0, |&amount| i64::from(amount))
    };
    for (host, fields) in &debug.fields {
        for field in fields.iter().filter(|field| grown(field.to()) != grown(field.from())) {
            let (mut bytes, change) = (Vec::new(), grown(field.to()) - grown(field.from()));
            let outcome =
                fields::write(&mut bytes, &object.section(*host).data, field, change, field.bytes.len() as u32);
            // A number with no room to grow stays. It then covers less than it might, and nothing that it should not.
            if outcome.is_some() && bytes.len() == field.bytes.len() {
                overlay.write(host.at(field.bytes.start), bytes);
            }
        }
    }
}
