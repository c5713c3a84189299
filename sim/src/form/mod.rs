//! Instruction forms: an opcode together with a [`Shape`]. This is all that is known of a form whatever the
//! processor: its class, the registers that it reads and writes, and its spelling.

mod classify;
mod register;
mod shape;

pub(crate) use register::Role;
pub(crate) use shape::Shape;

use iced_x86::Code;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub shape: Shape,
    /// The forms of one class have the same figures in each generated model.
    pub class: u16,
}

const fn row(shape: u16, [class, _, _]: [u16; 3], _: (u16, u16)) -> Row {
    Row { shape: Shape(shape), class }
}

include!(concat!(env!("OUT_DIR"), "/forms.rs"));

pub(crate) fn rows(code: Code) -> &'static [Row] {
    match FIRST_ROWS.get(code as usize..=code as usize + 1) {
        Some(&[first, end]) => &ROWS[first.into()..end.into()],
        _ => &[],
    }
}

pub(crate) fn find(code: Code, shape: Shape) -> Option<&'static Row> {
    rows(code).iter().find(|row| row.shape == shape)
}
