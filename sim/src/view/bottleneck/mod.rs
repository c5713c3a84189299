//! What limits a block: the share of cycles lost to resources and to dependencies, and the critical sequence.

mod chain;
mod graph;
mod limits;
mod watch;

pub(crate) use limits::tightest_limit;
pub use limits::{Limit, LimitKind};
pub(crate) use watch::BottleneckWatch;

use super::{InstructionInfo, Page};
use crate::model::Machine;
use crate::program::Program;
use crate::{Error, Options, Syntax};
use graph::{Edge, Link};
use limits::Limits;
use serde_json::{Value, json};

/// One step of the critical sequence.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Dependency {
    /// The instruction that is waited for. Unless it comes before `to`, it is of the iteration before.
    pub from: usize,
    /// The instruction that waits.
    pub to: usize,
    /// The register or resource, in words.
    pub description: String,
    edge: Edge,
}

/// Cycles in which the scheduler took in more than it issued, by what held its instructions back.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Bottlenecks {
    /// All cycles of the run.
    pub cycles: u64,
    /// For any of the causes.
    pub pressure_cycles: u64,
    /// A resource was busy.
    pub resource_cycles: u64,
    /// A register or memory was not ready.
    pub data_cycles: u64,
    /// A register was not ready.
    pub register_cycles: u64,
    /// Memory was not ready.
    pub memory_cycles: u64,
    /// The cycles for which each resource was in the way.
    pub resources: Vec<(String, u64)>,
    /// The costliest chain of waits.
    pub critical_sequence: Vec<Dependency>,
    has_stalled: bool,
    limits: Option<Limits>,
}

impl Dependency {
    /// `edge` is between the three copies of a block of `length` instructions.
    fn new(edge: Edge, length: usize, machine: &Machine, options: &Options) -> Dependency {
        let description = match edge.link {
            Link::Register(reg) => format!("REGISTER dependency:  {}", reg.text(options.syntax == Syntax::Intel)),
            Link::Memory => "MEMORY dependency.".into(),
            Link::Resource(bit) => {
                let name = &machine.resources[machine.layout.resources[bit]].name;
                let probability = edge.times * 100 / u64::from(options.iterations);
                format!("RESOURCE interference:  {name} [ probability: {probability}% ]")
            }
        };
        Dependency { from: edge.from % length, to: edge.to % length, description, edge }
    }
}

impl Bottlenecks {
    /// What limits the block, the tightest first. Only a model that splits instructions into micro-ops has any.
    pub fn limits(&self) -> &[Limit] {
        self.limits.as_ref().map_or(&[], |limits| &limits.all)
    }

    /// Where a chain binds, it is the critical sequence, whatever else waited beside it.
    pub(crate) fn find_limits(&mut self, machine: &Machine, program: &Program, options: &Options) -> Result<(), Error> {
        let (limits, chain) = Limits::find(machine, program, options)?;
        self.limits = Some(limits);
        let Some(chain) = chain else { return Ok(()) };
        self.critical_sequence.clear();
        let (length, mut copy) = (program.facts.len(), 0);
        for step in chain.steps.iter().chain(chain.steps.first()) {
            let [from, to] = [step.from, step.to].map(|op| program.ops[op].instruction);
            let from = from + copy * length;
            copy += usize::from(step.is_carried());
            let link = step.write.register.map_or(Link::Memory, Link::Register);
            let edge = Edge::once(from, to + copy * length, link);
            self.critical_sequence
                .extend((edge.from != edge.to).then(|| Dependency::new(edge, length, machine, options)));
            if copy == 2 {
                break;
            }
        }
        Ok(())
    }

    fn has_pressure(&self) -> bool {
        self.has_stalled && self.pressure_cycles != 0
    }

    pub(crate) fn print(&self, page: &mut Page, instructions: &[InstructionInfo]) {
        self.limits.iter().for_each(|limits| limits.print(page));
        if !self.has_pressure() {
            match self.limits().iter().any(|limit| limit.is_binding && limit.kind.is_chain()) {
                true => self.print_sequence(page, instructions),
                false if self.limits.is_some() => {}
                false => _ = page.text("\n\nNo resource or data dependency bottlenecks discovered.\n"),
            }
            return;
        }
        let share = |page: &mut Page, label: &str, cycles: u64| {
            page.text(label).text("[ ").fixed(cycles as f64 * 100.0 / self.cycles as f64, 2).text("% ]\n");
        };
        share(page, "\n\nCycles with backend pressure increase ", self.pressure_cycles);
        share(page, "Throughput Bottlenecks: \n  Resource Pressure       ", self.resource_cycles);
        self.resources.iter().for_each(|(name, cycles)| share(page, &format!("  - {name}  "), *cycles));
        share(page, "  Data Dependencies:      ", self.data_cycles);
        share(page, "  - Register Dependencies ", self.register_cycles);
        share(page, "  - Memory Dependencies   ", self.memory_cycles);
        self.print_sequence(page, instructions);
    }

    /// The block once, with the step that enters it from the iteration before and the one that leaves it.
    fn print_sequence(&self, page: &mut Page, instructions: &[InstructionInfo]) {
        const CARRIED: &str = "\n |\n |    < loop carried > \n |";
        let Some(first) = self.critical_sequence.first() else { return };
        page.text("\nCritical sequence based on the simulation:\n\n").column(14).text("Instruction");
        page.column(58).text("Dependency Information");
        let lines = |page: &mut Page, margin: &str, range: std::ops::Range<usize>| {
            range.for_each(|at| _ = page.put(format_args!("\n{margin}{at}.")).column(14).text(&instructions[at].text));
        };
        let enters = first.from >= first.to;
        lines(page, "        ", 0..if enters { 0 } else { first.from });
        lines(page, " +----< ", first.from..first.from + 1);
        page.text(if enters { CARRIED } else { "" });
        let mut next = if enters { 0 } else { first.from + 1 };
        for step in &self.critical_sequence {
            let leaves = step.to < next;
            lines(page, " |      ", next..if leaves { instructions.len() } else { step.to });
            lines(page.text(if leaves { CARRIED } else { "" }), " +----> ", step.to..step.to + 1);
            page.column(58).text("## ").text(&step.description);
            next = if leaves { instructions.len() } else { step.to + 1 };
        }
        lines(page, "        ", next..instructions.len());
        page.text("\n");
    }

    pub(crate) fn json(&self) -> Value {
        let mut report = self.pressure_json();
        self.limits.iter().for_each(|limits| limits.add_to(&mut report));
        report
    }

    fn pressure_json(&self) -> Value {
        if !self.has_pressure() {
            return json!({"PressureIncreaseCycles": 0});
        }
        let edge = |&Dependency { edge, .. }: &Dependency| {
            let (kind, number) = match edge.link {
                Link::Register(reg) => (1, reg.llvm_number() as u64),
                Link::Memory => (2, 0),
                Link::Resource(bit) => (3, 1 << bit),
            };
            json!({"FromID": edge.from, "ToID": edge.to, "Type": kind, "ResourceOrRegID": number})
        };
        json!({
            "TotalCycles": self.cycles,
            "PressureIncreaseCycles": self.pressure_cycles,
            "ResourcePressureCycles": self.resource_cycles,
            "DataDependencyCycles": self.data_cycles,
            "RegisterDependencyCycles": self.register_cycles,
            "MemoryDependencyCycles": self.memory_cycles,
            "ResourcePressure": self.resources.iter().map(|(name, cycles)| json!({name: cycles})).collect::<Value>(),
            "DependencyEdge": self.critical_sequence.iter().map(edge).collect::<Value>(),
        })
    }
}
