//! Instruction forms: an opcode together with a [`Shape`]. This is all that is known of a form whatever the
//! processor: its class, the registers that it reads and writes, and its spelling.

mod build;
mod classify;
mod operand;
mod register;
mod shape;
mod text;

pub(crate) use build::build;
pub(crate) use register::{Reg, Role};
pub(crate) use shape::Shape;
pub(crate) use text::text;

use iced_x86::{Code, Instruction};
use std::sync::{LazyLock, OnceLock};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub shape: Shape,
    /// The forms of one class have the same figures in each generated model.
    pub class: u16,
    /// Lines of `operands.txt` and `templates.txt`.
    operands: u16,
    template: u16,
    /// The start and length, in `STEMS`, of the part of the mnemonic that the template leaves out.
    stem: (u16, u16),
}

const fn row(shape: u16, [class, operands, template]: [u16; 3], stem: (u16, u16)) -> Row {
    Row { shape: Shape(shape), class, operands, template, stem }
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

fn row_of(instruction: &Instruction) -> Option<&'static Row> {
    let shape = Shape::of(instruction);
    find(instruction.code(), shape).or_else(|| find(instruction.code(), shape.plain()))
}

/// The form's name in a model file.
pub(crate) fn name(code: Code, shape: Shape) -> String {
    format!("{code:?}:{shape}")
}

/// What a form reads, writes and does, as LLVM declares it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Operands {
    pub writes: Vec<Role>,
    pub reads: Vec<Role>,
    pub loads: bool,
    pub stores: bool,
    pub side_effects: bool,
    pub load_barrier: bool,
    pub store_barrier: bool,
    pub calls: bool,
}

impl Operands {
    fn parse(line: &str) -> Operands {
        let fields: Vec<&str> = line.split('|').collect();
        // LLVM has one name for the pair of masks that `vp2intersect` writes.
        let role =
            |name: &str| if name == "k2_k3" { Role::Operand(0) } else { name.parse().expect("a generated role") };
        let roles = |field: &str| field.split_whitespace().map(role).collect();
        let has = |effect: &str| fields[2].split(' ').any(|word| word == effect);
        Operands {
            writes: roles(fields[0]),
            reads: roles(fields[1]),
            loads: has("load"),
            stores: has("store"),
            side_effects: has("side-effects"),
            load_barrier: has("load-barrier"),
            store_barrier: has("store-barrier"),
            calls: has("call"),
        }
    }
}

pub(crate) fn operands(instruction: &Instruction) -> Option<&'static Operands> {
    static ALL: LazyLock<Vec<(&str, OnceLock<Operands>)>> = LazyLock::new(|| {
        include_str!("../../models/llvm/operands.txt").lines().map(|line| (line, OnceLock::new())).collect()
    });
    let (line, parsed) = &ALL[usize::from(row_of(instruction)?.operands)];
    Some(parsed.get_or_init(|| Operands::parse(line)))
}

#[test]
fn the_operands_of_every_form_can_be_read() {
    let all = include_str!("../../models/llvm/operands.txt").lines().map(Operands::parse);
    assert!(all.filter(|operands| operands.loads).count() > 50);
}
