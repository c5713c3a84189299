//! A scheduling model: a machine, and what each instruction form asks of it.

mod parse;

use crate::form::{self, Role, Shape};
use iced_x86::{Code, Instruction};
use std::collections::HashMap;
use std::sync::LazyLock;

/// The scheduling model of one processor.
#[derive(Clone, Debug, Default)]
pub struct Model {
    pub(crate) name: String,
    pub(crate) machine: Machine,
    timings: Vec<Timing>,
    /// Indexes into `timings`, for the generated classes of forms.
    by_class: Vec<Option<u16>>,
    /// The same for forms that a model names one by one. These come first.
    by_form: HashMap<(Code, Shape), u16>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Machine {
    pub dispatch_width: u32,
    /// Zero for an in-order processor.
    pub reorder_buffer: u32,
    /// Instructions a cycle. Zero for no limit.
    pub retire_width: u32,
    pub resources: Vec<Resource>,
    pub register_files: Vec<RegisterFile>,
}

/// A port or functional unit, or a group from which an instruction takes any one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Resource {
    pub name: String,
    /// For a group, the number of units that its members have together.
    pub units: u32,
    pub members: Vec<u8>,
    /// The size of the scheduler queue in front of it, if it has one.
    pub queue: Option<u32>,
    pub holds: Option<Access>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Loads,
    Stores,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RegisterFile {
    pub name: String,
    pub size: u32,
    /// How many physical registers a write to each class takes.
    pub costs: Vec<(RegisterClass, u32)>,
    pub eliminates: Vec<RegisterClass>,
    /// Moves eliminated a cycle. Zero for no limit.
    pub moves: u32,
    pub zero_moves_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RegisterClass {
    General,
    Flags,
    Mmx,
    Xmm,
    Ymm,
    Zmm,
}

impl RegisterClass {
    /// LLVM's names.
    const NAMES: [(&str, RegisterClass); 6] = [
        ("GR64", Self::General),
        ("CCR", Self::Flags),
        ("VR64", Self::Mmx),
        ("VR128", Self::Xmm),
        ("VR256", Self::Ymm),
        ("VR512", Self::Zmm),
    ];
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
    /// The result is known to be zero.
    pub zero: bool,
    /// A move that renaming may eliminate.
    pub is_move: bool,
}

impl Model {
    /// LLVM 22's model of the in-order Atom (Bonnell and Saltwell).
    pub fn atom() -> &'static Model {
        static ATOM: LazyLock<Model> =
            LazyLock::new(|| parse::parse(include_str!("../../models/llvm/atom.model")).expect("a built-in model"));
        &ATOM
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
        let exact = self.timing_of(instruction.code(), shape);
        Some(&self.timings[usize::from(exact.or_else(|| self.timing_of(instruction.code(), shape.plain()))?)])
    }

    fn timing_of(&self, code: Code, shape: Shape) -> Option<u16> {
        let by_class = || *self.by_class.get(usize::from(form::find(code, shape)?.class))?;
        self.by_form.get(&(code, shape)).copied().or_else(by_class)
    }
}
