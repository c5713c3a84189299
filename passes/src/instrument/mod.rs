//! `instrument`: makes a linked file count its edges and the targets of its indirect calls, in a profile that it maps.
//!
//! | Module | Job |
//! |---|---|
//! | `tree` | Chooses the edges that get counters |
//! | `counter` | The code of one counter |
//! | `runtime` | The routines that map the profile and record a call's target |

mod counter;
mod runtime;
mod tree;

use std::collections::HashMap;

use iced_x86::code_asm::{get_gpr64, ptr, qword_ptr, rsp};
use iced_x86::{OpKind, Register};
use padfn_binfmt::flow::{Callee, FlowGraph, Image};
use padfn_binfmt::{Edit, Function, Snippet, Target};
use rayon::prelude::*;

use crate::counts::stored::{self, Sizes};
use crate::pass::{Outcome, Pass};
use crate::remark::{Remark, RemarkKind};
use counter::Counter;
use runtime::Runtime;

const RED_ZONE: i32 = 128;
/// The table of indirect calls has about this many slots for each such call, up to a limit. Most calls never run.
const SLOTS_PER_CALL: u64 = 4;
const SLOT_RANGE: std::ops::RangeInclusive<u64> = 1 << 10..=1 << 17;

/// Which functions map the profile when they are entered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Openers {
    /// Those that run when the file is loaded.
    Initializers,
    /// All that another file can call, for a file none of whose initializers can be edited.
    AllEntries,
}

/// The pass, planned for one file.
pub struct Instrument {
    /// By the address of each function's entry.
    sites: HashMap<u64, Vec<Sites>>,
    runtime: Runtime,
    openers: Openers,
    /// The start of the profile: all but its counts.
    pub header: Vec<u8>,
}

/// What is to be added to one graph.
struct Sites {
    counters: Vec<Counter>,
    /// The number of the first in the whole file.
    first: u64,
    indirect_calls: Vec<padfn_binfmt::InstId>,
}

impl Instrument {
    /// Its name.
    pub const NAME: &str = "instrument";

    /// `functions` are all those of a linked x86-64 ELF file, and `path` is where the program is to keep its profile.
    pub fn new(functions: &[Function], path: &[u8], openers: Openers) -> Result<Self, String> {
        let first = functions.first().ok_or("it has no function")?;
        let image = Image::around(first).ok_or("only linked x86-64 ELF can be instrumented")?;
        let graphs = FlowGraph::of(functions, |_| true);
        let (ways_in, flags) = rayon::join(|| image.ways_in(&graphs), || image.flags(&graphs));
        let plan = |graph: &FlowGraph| {
            let nodes = tree::choose(graph, &ways_in);
            let counters = counter::place(graph, &nodes, &mut flags.reader(graph));
            let indirect = graph.calls.iter().filter(|call| call.callee == Callee::Indirect);
            let description = stored::describe(&nodes, counters.len() as u64);
            (
                description,
                Sites { counters, first: 0, indirect_calls: indirect.map(|call| graph.instruction(call.at)).collect() },
            )
        };
        let planned: Vec<_> = graphs.par_iter().map(plan).collect();
        let (mut description, mut sites) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        let (mut counters, mut calls) = (0, 0);
        for (graph, (own, found)) in graphs.iter().zip(planned) {
            let (function, first) = (&functions[graph.function], counters);
            description.extend(own);
            (counters, calls) = (counters + found.counters.len() as u64, calls + found.indirect_calls.len() as u64);
            sites.entry(function.address(function.entry())).or_default().push(Sites { first, ..found });
        }
        let slots = (calls * SLOTS_PER_CALL).next_power_of_two().clamp(*SLOT_RANGE.start(), *SLOT_RANGE.end());
        let sizes = Sizes { description: description.len() as u64, counters, slots };
        let head = stored::head(image.digest(), sizes, &description);
        let header = head[..stored::HEADER_SIZE].to_vec();
        Ok(Self { sites, runtime: Runtime::new(first, image, path, head, sizes)?, openers, header })
    }

    /// Whether the profile is sure to be mapped once this function has been edited.
    pub fn is_sure_to_open(function: &Function) -> bool {
        Image::around(function).is_some_and(|image| image.is_initializer(function.address(function.entry())))
    }

    fn opens(&self, function: &Function) -> bool {
        let entry = function.address(function.entry());
        Image::around(function).is_some_and(|image| {
            image.is_initializer(entry)
                || image.is_start(entry)
                || self.openers == Openers::AllEntries && image.may_be_called_indirectly(function)
        })
    }

    /// Hands the call's address and its target to the runtime. A call through a slot at a fixed address is mostly an import's.
    fn record_target(&self, function: &Function, id: padfn_binfmt::InstId) -> Option<Edit> {
        let call = function
            .instruction(id)
            .filter(|call| call.decoded().is_call_near_indirect() && !call.decoded().is_ip_rel_memory_operand())?;
        let site = i32::try_from(function.address(id)).ok()?;
        let snippet = Snippet::new(function, |code| {
            let record = code.label(self.runtime.record.clone());
            code.lea(rsp, ptr(rsp - RED_ZONE))?;
            match get_gpr64(call.decoded().op0_register()).filter(|_| call.decoded().op0_kind() == OpKind::Register) {
                Some(register) => code.push(register)?,
                None => {
                    let target = code.memory_of(&call)
                        + if call.decoded().memory_base() == Register::RSP { RED_ZONE } else { 0 };
                    code.push(qword_ptr(target))?;
                }
            }
            code.push(site)?;
            code.call(record)?;
            code.lea(rsp, ptr(rsp + RED_ZONE + 16))
        });
        Some(snippet.placed_by_graph().before(id))
    }
}

impl Pass for Instrument {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn run(&self, function: &Function) -> Outcome {
        let (mut outcome, entry) = (Outcome::default(), function.entry());
        let Some(own) = self.sites.get(&function.address(entry)) else { return outcome };
        if self.opens(function) {
            let open = Snippet::new(function, |code| {
                let open = code.label(Target::clone(&self.runtime.open));
                code.lea(rsp, ptr(rsp - RED_ZONE))?;
                code.call(open)?;
                code.lea(rsp, ptr(rsp + RED_ZONE))
            });
            let has_mark =
                function.instruction(entry).is_some_and(|it| it.decoded().mnemonic() == iced_x86::Mnemonic::Endbr64);
            outcome.edits.push(if has_mark { open.after(entry) } else { open.before(entry) });
        }
        for sites in own {
            let counters = (sites.first..).zip(&sites.counters);
            outcome.edits.extend(counters.map(|(number, counter)| counter.edit(function, &self.runtime, number)));
            outcome.edits.extend(sites.indirect_calls.iter().filter_map(|&call| self.record_target(function, call)));
        }
        let counters: usize = own.iter().map(|sites| sites.counters.len()).sum();
        let remark = Remark::new(RemarkKind::Passed, "Counted", entry.place()).text("counts its edges");
        outcome.remarks.push(remark.count("counters", counters as u64));
        outcome
    }
}
