//! Each instruction's figures.

use super::{Page, json_number};
use crate::form::{self, Shape};
use crate::model::Machine;
use crate::program::Facts;
use crate::{Options, Statement, Tables, View};
use serde_json::{Value, json};

/// An instruction, and what the model says of it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct InstructionInfo {
    /// Its spelling, with a tab after the mnemonic.
    pub text: String,
    /// Its encoding.
    pub bytes: Vec<u8>,
    /// The dispatch slots that it takes.
    pub uops: u32,
    /// Cycles until its last result.
    pub latency: u32,
    /// The cycles that each of many independent copies would take.
    pub reciprocal_throughput: f64,
    /// It may read memory.
    pub loads: bool,
    /// It may write memory.
    pub stores: bool,
    /// It has effects that the model leaves out.
    pub side_effects: bool,
    barriers: [bool; 2],
    /// For the full tables: the latency from its latest source, its resources, and its form.
    details: Option<(u32, String, String)>,
}

/// Each resource that is held, with the cycles of all that it includes.
fn held<'a>(machine: &'a Machine, facts: &'a Facts) -> impl Iterator<Item = (usize, u32)> {
    let layout = &machine.layout;
    let cycles = move |at: usize| {
        let within = facts.uses.iter().filter(|used| layout.members_of(used.0) & !layout.members_of(at as u8) == 0);
        (at, within.map(|used| used.1).sum())
    };
    (0..machine.resources.len()).map(cycles).filter(|held| held.1 != 0)
}

impl InstructionInfo {
    pub(crate) fn new(machine: &Machine, statement: &Statement, facts: &Facts, options: &Options) -> InstructionInfo {
        let limits =
            held(machine, facts).map(|(at, cycles)| 1.0 / (f64::from(machine.resources[at].units) / f64::from(cycles)));
        let latency = facts.latency + facts.lateness.0.unsigned_abs();
        let details = (options.tables == Some(Tables::Full)).then(|| {
            let name = |(at, cycles): (usize, u32)| match &machine.resources[at].name {
                name if cycles == 1 => name.clone(),
                name => format!("{name}[{cycles}]"),
            };
            let resources: Vec<String> = held(machine, facts).map(name).collect();
            let form = form::name(statement.instruction.code(), Shape::of(&statement.instruction));
            (latency.saturating_sub(facts.lateness.1.unsigned_abs()), resources.join(","), form)
        });
        InstructionInfo {
            text: form::text(statement, options.syntax, options.hex),
            bytes: statement.bytes().to_vec(),
            uops: facts.uops,
            latency,
            reciprocal_throughput: limits
                .reduce(f64::max)
                .unwrap_or(f64::from(facts.uops) / f64::from(machine.dispatch_width)),
            loads: facts.operands.loads,
            stores: facts.operands.stores,
            side_effects: facts.operands.side_effects,
            barriers: [facts.operands.load_barrier, facts.operands.store_barrier]
                .map(|is| is && options.custom_behaviour),
            details,
        }
    }

    pub(crate) fn json(&self, index: usize) -> Value {
        json!({
            "Instruction": index,
            "NumMicroOpcodes": self.uops,
            "Latency": self.latency,
            "RThroughput": json_number(self.reciprocal_throughput),
            "mayLoad": self.loads,
            "mayStore": self.stores,
            "hasUnmodeledSideEffects": self.side_effects,
        })
    }
}

const RESOURCES: &str = "Resources (<Name> | <Name>[<ReleaseAtCycle>])";

pub(crate) fn print_instructions(page: &mut Page, instructions: &[InstructionInfo], options: &Options) {
    let (barriers, encodings) = (options.shows(View::ShowBarriers), options.shows(View::ShowEncoding));
    let mut columns: Vec<(&str, usize)> =
        ["#uOps", "Latency", "RThroughput", "MayLoad", "MayStore", "HasSideEffects (U)"].map(|name| (name, 7)).into();
    if options.tables == Some(Tables::Full) {
        columns.extend([("Bypass Latency", 7), (RESOURCES, 43), ("Form", 43)]);
    }
    columns.extend([("LoadBarrier", 7), ("StoreBarrier", 7)].into_iter().filter(|_| barriers));
    columns.extend(encodings.then_some(("Encoding Size", 7)));

    page.text("\n\nInstruction Info:\n");
    for (number, (name, _)) in (1..).zip(&columns) {
        page.put(format_args!("[{number}]: {name}\n"));
    }
    page.text("\n");
    for (number, &(_, width)) in (1..).zip(&columns) {
        page.cell(width, |page| page.put(format_args!("[{number}]")));
    }
    page.text(if encodings { "Encodings:                    " } else { "" }).text("Instructions:\n");
    for info in instructions {
        page.text(" ").cell(7, |page| page.put(info.uops)).cell(6, |page| page.put(info.latency));
        page.cell(7, |page| page.put(format_args!("{:.2}", info.reciprocal_throughput)));
        let mark = |page: &mut Page, set: bool, mark: &str| _ = page.text(if set { mark } else { "       " });
        mark(page, info.loads, " *     ");
        mark(page, info.stores, " *     ");
        mark(page, info.side_effects, " U     ");
        if let Some((bypass, resources, form)) = &info.details {
            page.text(" ")
                .cell(6, |page| page.put(bypass))
                .cell(43, |page| page.text(resources))
                .cell(43, |page| page.text(form));
        }
        info.barriers.iter().filter(|_| barriers).for_each(|&set| mark(page, set, " *     "));
        if encodings {
            page.text(" ").cell(6, |page| page.put(info.bytes.len()));
            page.cell(30, |page| info.bytes.iter().fold(page, |page, byte| page.put(format_args!("{byte:02x} "))));
        }
        page.text(&info.text).text("\n");
    }
}

/// Every resource, groups too, ahead of the full tables.
pub(crate) fn print_resource_groups(page: &mut Page, machine: &Machine) {
    page.text("\n\nResources:\n");
    for (number, resource) in machine.resources.iter().enumerate() {
        page.put(format_args!("[{number}]")).column(6).put(format_args!("- {}:{}", resource.name, resource.units));
        let members: Vec<&str> =
            resource.members.iter().map(|&at| &machine.resources[usize::from(at)].name[..]).collect();
        if !members.is_empty() {
            page.column(20).text(&members.join(", "));
        }
        page.text("\n");
    }
}
