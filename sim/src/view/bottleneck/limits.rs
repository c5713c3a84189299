//! Names what limits a block on a hardware model. Each limit is worked out alone, and the block is simulated without it.

use super::chain::{self, Chain};
use crate::model::{Demand, Machine, bits};
use crate::pipeline::{front_end_cycles, steady_cycles};
use crate::program::Program;
use crate::view::{Page, json_number, rounded};
use crate::{Error, Options, Syntax};
use serde_json::{Value, json};

/// Limits within this share of the tightest hold the block together with it.
const TIE: f64 = 0.97;
/// The most chains of one length that count as one limit, as the accumulators of an unrolled sum do.
const PARALLEL_CHAINS: usize = 32;
const NAMED_REGISTERS: usize = 4;

/// A part of the processor, or a chain in the block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs)]
pub enum LimitKind {
    MemoryChain,
    RegisterChain,
    Port,
    Dispatch,
    FrontEnd,
}

impl LimitKind {
    pub(super) fn is_chain(self) -> bool {
        matches!(self, LimitKind::MemoryChain | LimitKind::RegisterChain)
    }
}

/// Something that keeps a block from running faster.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Limit {
    /// Its kind.
    pub kind: LimitKind,
    /// Which one it is, in words.
    pub description: String,
    /// The cycles an iteration if it were the only limit.
    pub alone: f64,
    /// The cycles an iteration with every limit but this.
    pub without: f64,
    /// No other limit is tighter.
    pub is_binding: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Limits {
    /// An iteration's, with all of them, and with none of those that bind.
    cycles: f64,
    relieved: f64,
    /// The tightest first.
    pub all: Vec<Limit>,
}

/// The resource that is asked for the most cycles a unit. Of equals, the narrowest.
fn busiest(machine: &Machine, program: &Program) -> Option<(usize, f64)> {
    let layout = &machine.layout;
    let mut asked = vec![0u64; layout.members.len()];
    for claim in program.ops.iter().flat_map(|op| &program.demands[op.demand].claims) {
        asked[usize::from(claim.bit)] += u64::from(claim.cycles);
    }
    let units = |bit: usize| bits(layout.members[bit]).map(|member| layout.units(member).len()).sum::<usize>();
    let load = |bit: usize| {
        let within = asked.iter().zip(&layout.members).filter(|(_, members)| *members & !layout.members[bit] == 0);
        (bit, within.map(|(asked, _)| asked).sum::<u64>() as f64 / units(bit) as f64)
    };
    let loads = (0..asked.len()).map(load).filter(|load| load.1 > 0.0);
    loads.max_by(|a, b| a.1.total_cmp(&b.1).then(units(b.0).cmp(&units(a.0))))
}

/// The tightest of the limits behind the front end. It takes no simulation, and for a plain block it is what that gives.
pub(crate) fn tightest_limit(machine: &Machine, program: &Program) -> f64 {
    let slots = program.ops.iter().map(|op| f64::from(op.uops)).sum::<f64>() / f64::from(machine.dispatch_width);
    slots.max(chain::slowest(program, true).cycles).max(busiest(machine, program).unwrap_or_default().1)
}

fn front_end_in_words(machine: &Machine, program: &Program, options: &Options) -> &'static str {
    let decoded = || program.encodings.iter().filter(|encoding| !encoding.is_cached);
    match () {
        _ if options.micro_op_queue != 0 => "the front end: the micro-op queue",
        _ if decoded().next().is_none() => "the front end: the micro-op cache and taken jumps",
        _ if program.is_loop => "the front end: the jump erratum keeps code out of the micro-op cache",
        _ if machine.mechanisms.decoders.prefix_stall != 0 && decoded().any(|encoding| encoding.changes_length) => {
            "the front end: length-changing prefixes stall the predecoder"
        }
        _ => "the front end: the predecoder and the decoders",
    }
}

fn registers_of(chain: &Chain, options: &Options) -> String {
    let mut names: Vec<String> = Vec::new();
    for name in
        chain.steps.iter().filter_map(|step| step.write.register).map(|reg| reg.text(options.syntax == Syntax::Intel))
    {
        if !names.contains(&name) && names.len() < NAMED_REGISTERS {
            names.push(name);
        }
    }
    names.join(", ")
}

/// The cycles of an iteration once these limits are gone. `port` is the busiest resource.
fn without(
    kinds: &[LimitKind],
    port: usize,
    machine: &Machine,
    program: &Program,
    options: &Options,
) -> Result<f64, Error> {
    let (mut machine, mut program, mut options) = (machine.clone(), program.clone(), options.clone());
    for kind in kinds {
        match kind {
            LimitKind::FrontEnd => (program.encodings, options.micro_op_queue) = (Vec::new(), 0),
            LimitKind::Dispatch => (options.dispatch_width, machine.retire_width) = (machine.reorder_buffer, 0),
            LimitKind::Port => {
                let layout = &machine.layout;
                for demand in &mut program.demands {
                    let others = demand.claims.iter().filter(|claim| claim.members & !layout.members[port] != 0);
                    let uses: Vec<_> =
                        others.map(|claim| (layout.resources[usize::from(claim.bit)] as u8, claim.cycles)).collect();
                    *demand = Demand::new(layout, &uses);
                }
            }
            LimitKind::MemoryChain => {
                let mut is_memory = vec![false; program.families];
                let writes = program.ops.iter().flat_map(|op| &op.writes);
                writes.for_each(|write| is_memory[write.renamed.family()] |= write.is_memory);
                let reads = program.ops.iter_mut().flat_map(|op| &mut op.reads);
                reads.for_each(|read| read.ignored |= is_memory[read.place.family()]);
            }
            LimitKind::RegisterChain => {
                let slowest = chain::slowest(&program, false).cycles;
                for _ in 0..PARALLEL_CHAINS {
                    let chain = chain::slowest(&program, false);
                    let Some(step) = chain.steps.first().filter(|_| chain.cycles >= TIE * slowest) else { break };
                    // Every micro-op of the instruction reads the same registers.
                    let (instruction, place) =
                        (program.ops[step.to].instruction, program.ops[step.to].reads[step.read].place);
                    let ops = program.ops.iter_mut().filter(|op| op.instruction == instruction);
                    ops.flat_map(|op| &mut op.reads).for_each(|read| read.ignored |= read.place == place);
                }
            }
        }
    }
    steady_cycles(&machine, &program, &options)
}

impl Limits {
    /// With the chain that binds, if one does.
    pub fn find(machine: &Machine, program: &Program, options: &Options) -> Result<(Limits, Option<Chain>), Error> {
        let (registers, memory) = (chain::slowest(program, false), chain::slowest(program, true));
        let (port, port_cycles) = busiest(machine, program).unwrap_or_default();
        let (width, slots) = (options.width(machine), program.ops.iter().map(|op| f64::from(op.uops)).sum::<f64>());
        let port_name = &machine.resources[machine.layout.resources[port]].name;
        let candidates = [
            (
                LimitKind::MemoryChain,
                "the chain through memory, from a store to a load".into(),
                if memory.cycles > registers.cycles { memory.cycles } else { 0.0 },
            ),
            (
                LimitKind::RegisterChain,
                format!("the chain through registers: {}", registers_of(&registers, options)),
                registers.cycles,
            ),
            (LimitKind::Port, format!("the execution resource {port_name}"), port_cycles),
            (LimitKind::Dispatch, format!("the dispatch width of {width}"), slots / f64::from(width)),
            (
                LimitKind::FrontEnd,
                front_end_in_words(machine, program, options).into(),
                front_end_cycles(machine, program, options),
            ),
        ];
        let tightest = candidates.iter().map(|candidate| candidate.2).fold(0.0, f64::max);
        let limit = |(kind, description, alone)| {
            let without = without(&[kind], port, machine, program, options)?;
            Ok(Limit { kind, description, alone, without, is_binding: alone >= TIE * tightest })
        };
        let mut all = candidates
            .into_iter()
            .filter(|candidate| candidate.2 > 0.0)
            .map(limit)
            .collect::<Result<Vec<_>, Error>>()?;
        all.sort_by(|a, b| b.alone.total_cmp(&a.alone));
        let binding: Vec<LimitKind> = all.iter().filter(|limit| limit.is_binding).map(|limit| limit.kind).collect();
        let chains = [(LimitKind::MemoryChain, memory), (LimitKind::RegisterChain, registers)];
        let chain = chains.into_iter().find(|chain| binding.contains(&chain.0)).map(|chain| chain.1);
        let (cycles, relieved) =
            (steady_cycles(machine, program, options)?, without(&binding, port, machine, program, options)?);
        Ok((Limits { cycles, relieved, all }, chain))
    }

    pub fn print(&self, page: &mut Page) {
        let binding: Vec<&str> =
            self.all.iter().filter(|limit| limit.is_binding).map(|limit| &limit.description[..]).collect();
        page.text("\n\nLimited by ")
            .text(&binding.join(",\n    and by "))
            .text(".\nAn iteration takes ")
            .fixed(self.cycles, 2);
        page.text(" cycles. Without ").text(if binding.len() > 1 { "these" } else { "that" }).text(" it would take ");
        page.fixed(self.relieved, 2).text(", or ").fixed((1.0 - self.relieved / self.cycles).max(0.0) * 100.0, 1);
        page.text("% less.\n\nAlone     Without   Limit, in cycles per iteration\n");
        for limit in &self.all {
            page.cell(10, |page| page.fixed(limit.alone, 2)).cell(10, |page| page.fixed(limit.without, 2));
            page.text(&limit.description).text("\n");
        }
    }

    pub fn add_to(&self, report: &mut Value) {
        let number = |cycles| json_number(rounded(cycles, 3));
        let limit = |limit: &Limit| {
            json!({
                "Kind": format!("{:?}", limit.kind),
                "Description": limit.description,
                "CyclesAlone": number(limit.alone),
                "CyclesWithout": number(limit.without),
                "IsBinding": limit.is_binding,
            })
        };
        report["CyclesPerIteration"] = number(self.cycles);
        report["CyclesWithoutBindingLimits"] = number(self.relieved);
        report["Limits"] = self.all.iter().map(limit).collect();
    }
}
