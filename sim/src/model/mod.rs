//! A scheduling model: a machine, and what each instruction form asks of it.

mod built_in;
mod dump;
mod layout;
mod machine;
mod mechanisms;
mod parse;

pub use built_in::Fidelity;
pub(crate) use layout::{Claim, Demand, Layout, bits};
pub(crate) use machine::{Access, MAX_REGISTER_FILES, Machine, RegisterClass, RegisterFile, Resource};
pub(crate) use mechanisms::{Decoders, Mechanisms};

use crate::form::{self, Role, Shape};
use iced_x86::{Code, Instruction};
use std::collections::HashMap;
use std::sync::Arc;

/// The most cycles or micro-ops that any one figure may come to.
pub(crate) const MAX_FIGURE: u32 = 10_000;

/// The scheduling model of one processor.
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) name: String,
    pub(crate) machine: Arc<Machine>,
    /// What the model was checked against.
    note: Option<String>,
    timings: Vec<Timing>,
    /// Indexes into `timings`, for the generated classes of forms.
    by_class: Vec<Option<u16>>,
    /// The same for forms that a model names one by one. These come first.
    by_form: HashMap<(Code, Shape), u16>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Timing {
    pub uops: u32,
    pub latency: u32,
    /// Resources, and the cycles for which each is held.
    pub uses: Vec<(u8, u32)>,
    /// Results whose latency is not `latency`.
    pub results: Vec<(Role, u32)>,
    /// Sources that are not needed until some cycles after issue.
    pub late: Vec<(Role, i32)>,
    /// Sources whose value does not matter, as in a zero idiom.
    pub ignores: Vec<Role>,
    /// Registers that it waits for although it does not need them.
    pub waits: Vec<Role>,
    /// The result is known to be zero.
    pub zero: bool,
    /// A move that renaming may eliminate.
    pub is_move: bool,
    /// Only the first decoder takes it, although it is one micro-op.
    pub complex: bool,
}

impl Timing {
    pub fn lateness(&self, role: Role) -> i32 {
        self.late.iter().find(|entry| entry.0 == role).map_or(0, |entry| entry.1)
    }

    pub fn result(&self, role: Role) -> Option<u32> {
        self.results.iter().find(|entry| entry.0 == role).map(|entry| entry.1)
    }
}

impl Model {
    /// The name that the model gives itself.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the model says of its own accuracy.
    pub fn note(&self) -> Option<&str> {
        self.note.as_deref()
    }

    /// Whether the processor issues instructions in the order of the program.
    pub fn is_in_order(&self) -> bool {
        self.machine.is_in_order()
    }

    /// Whether it splits instructions into micro-ops, as the hardware models of out-of-order processors do.
    pub fn splits(&self) -> bool {
        self.machine.mechanisms.splits()
    }

    /// The ports and functional units, each with its number if its resource has several.
    pub fn units(&self) -> Vec<(&str, Option<u32>)> {
        fn units(resource: &Resource) -> impl Iterator<Item = (&str, Option<u32>)> {
            (0..resource.units).map(|unit| (&resource.name[..], (resource.units > 1).then_some(unit)))
        }
        self.machine.plain_resources().flat_map(units).collect()
    }

    /// Whether the model has figures for an instruction.
    pub fn supports(&self, instruction: &Instruction) -> bool {
        self.timing(instruction).is_some() && form::operands(instruction).is_some()
    }

    /// How many micro-ops the processor can start in one cycle.
    pub fn issue_width(&self) -> u32 {
        self.machine.dispatch_width
    }

    /// The cycles until the instruction's last result is ready, or `None` if the model has no figure for its form.
    pub fn latency(&self, instruction: &Instruction) -> Option<u32> {
        self.timing(instruction).map(|timing| timing.latency)
    }

    pub(crate) fn timing(&self, instruction: &Instruction) -> Option<&Timing> {
        let shape = Shape::of(instruction);
        self.timing_of(instruction.code(), shape).or_else(|| self.timing_of(instruction.code(), shape.plain()))
    }

    pub(crate) fn timing_of(&self, code: Code, shape: Shape) -> Option<&Timing> {
        self.number_of(code, shape).map(|number| &self.timings[usize::from(number)])
    }

    pub(crate) fn set_timing(&mut self, code: Code, shape: Shape, timing: Timing) {
        let number = self.timings.iter().position(|known| *known == timing).unwrap_or_else(|| {
            self.timings.push(timing);
            self.timings.len() - 1
        });
        self.by_form.insert((code, shape), number as u16);
    }

    /// Changes the machine, unless no model file could describe the result.
    pub(crate) fn change_machine<T>(&mut self, change: impl FnOnce(&mut Machine) -> T) -> Option<T> {
        let mut machine = Machine::clone(&self.machine);
        let result = change(&mut machine);
        (machine.resources.len() <= parse::MAX_RESOURCES).then_some(())?;
        parse::complete(&mut machine, parse::Origin::Written).ok()?;
        self.machine = Arc::new(machine);
        Some(result)
    }

    fn number_of(&self, code: Code, shape: Shape) -> Option<u16> {
        let by_class = || *self.by_class.get(usize::from(form::find(code, shape)?.class))?;
        self.by_form.get(&(code, shape)).copied().or_else(by_class)
    }
}
