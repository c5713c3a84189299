//! `counters`: counts a function's instructions by kind, and edits nothing.

mod extensions;
mod level;
mod operation;
mod origin;

use std::collections::BTreeMap;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, UsedMemory};
use padfn_binfmt::{Function, Inst};

use crate::pass::{Outcome, Pass};
use crate::remark::{Remark, RemarkKind};
pub use level::{Level, Requirement};
use origin::{Origin, Pointers};

macro_rules! counters {
    ($($variant:ident, $name:literal;)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        enum Counter {
            $($variant,)*
        }

        impl Counters {
            /// The counters that every report shows, in its order.
            pub const NAMES: &[&str] = &[$($name),*];
        }
    };
}

counters! {
    Insts, "insts";
    Branches, "branches";
    Calls, "calls";
    Returns, "returns";
    Blocks, "blocks";
    Loads, "loads";
    Stores, "stores";
    Vector, "vector";
    Nops, "nops";
    Floats, "floats";
    Ints, "ints";
    Uints, "uints";
    Atomic, "atomic";
    Fence, "fence";
    Barrier, "barrier";
    LocalLdst, "local_ldst";
    LocalBytes, "local_bytes";
    StaticLdst, "static_ldst";
    StaticBytes, "static_bytes";
    TlsLdst, "tls_ldst";
    TlsBytes, "tls_bytes";
    NonAtom, "non_atom";
    Bytes, "bytes";
}

/// The pass. It gives each function one analysis remark, whose counts are the counters that are not zero.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Counters;

impl Counters {
    /// Its name on the command line and in remarks.
    pub const NAME: &str = "counters";

    /// The instruction-set extensions. Each is a counter too, of the instructions that need it.
    pub fn extensions() -> impl Iterator<Item = &'static str> {
        extensions::names()
    }

    /// Whether an in-order Atom has the extension of this name.
    pub fn atom_has(extension: &str) -> bool {
        extensions::is_on_atom(extension)
    }
}

#[derive(Default)]
struct Tally {
    counts: [u64; Counters::NAMES.len()],
    extensions: BTreeMap<&'static str, u64>,
}

impl Tally {
    fn add(&mut self, counter: Counter, amount: impl Into<u64>) {
        self.counts[counter as usize] += amount.into();
    }

    fn instruction(&mut self, inst: &Inst) {
        let instruction = inst.decoded();
        let mnemonic = instruction.mnemonic();
        let swaps_memory = mnemonic == Mnemonic::Xchg && instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        self.add(Counter::Insts, true);
        self.add(Counter::Bytes, instruction.len() as u64);
        self.add(Counter::Branches, instruction.flow_control() == FlowControl::ConditionalBranch);
        self.add(Counter::Calls, mnemonic == Mnemonic::Call);
        self.add(Counter::Returns, matches!(mnemonic, Mnemonic::Ret | Mnemonic::Retf));
        self.add(Counter::Vector, operation::is_vector(instruction));
        self.add(Counter::Nops, inst.is_nop());
        self.add(Counter::Atomic, instruction.has_lock_prefix() || swaps_memory);
        self.add(Counter::NonAtom, !extensions::runs_on_atom(instruction));
        if let Some(counter) = operation::counter(instruction) {
            self.add(counter, true);
        }
        extensions::needed_by(instruction).for_each(|name| *self.extensions.entry(name).or_default() += 1);
    }

    fn access(&mut self, instruction: &Instruction, memory: &UsedMemory, origin: Origin) {
        use OpAccess::*;
        let is_load = matches!(memory.access(), Read | CondRead | ReadWrite | ReadCondWrite);
        let is_store = matches!(memory.access(), Write | CondWrite | ReadWrite | ReadCondWrite);
        let is_return_address = match instruction.mnemonic() {
            Mnemonic::Call => is_store,
            _ => instruction.flow_control() == FlowControl::Return,
        };
        if is_return_address {
            return;
        }
        self.add(Counter::Loads, is_load);
        self.add(Counter::Stores, is_store);
        let (accesses, bytes) = match origin {
            Origin::Stack => (Counter::LocalLdst, Counter::LocalBytes),
            Origin::Static => (Counter::StaticLdst, Counter::StaticBytes),
            Origin::Thread | Origin::ThreadTable => (Counter::TlsLdst, Counter::TlsBytes),
            Origin::Unknown => return,
        };
        // A repeated string instruction has no size of its own, so one element counts.
        let size = if instruction.is_string_instruction() { instruction.memory_size() } else { memory.memory_size() };
        let times = u64::from(is_load) + u64::from(is_store);
        self.add(accesses, times);
        self.add(bytes, times * size.size() as u64);
    }
}

fn count(function: &Function) -> Tally {
    let (mut tally, mut factory) = (Tally::default(), InstructionInfoFactory::new());
    let cfg = function.cfg();
    let at_blocks = origin::at_blocks(function, &mut factory);
    let (mut pointers, mut expected) = (Pointers::UNKNOWN, None);
    for inst in function.each_own_instruction() {
        if let Some((block, 0)) = cfg.locate(inst.id()) {
            tally.add(Counter::Blocks, true);
            pointers = at_blocks[block.index()].unwrap_or(Pointers::UNKNOWN);
        } else if expected != Some(inst.id()) {
            pointers = Pointers::UNKNOWN;
        }
        let (info, references) = (factory.info(inst.decoded()), function.references(&inst));
        tally.instruction(&inst);
        for memory in info.used_memory() {
            tally.access(inst.decoded(), memory, pointers.of_access(memory, &references));
        }
        pointers.step(&inst, info, &references);
        expected = function.next(&inst);
    }
    tally
}

impl Pass for Counters {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn run(&self, function: &Function) -> Outcome {
        let Tally { counts, extensions } = count(function);
        let mut remark = Remark::new(RemarkKind::Analysis, "Counters", function.entry().place());
        for (name, amount) in Self::NAMES.iter().copied().zip(counts).chain(extensions).filter(|count| count.1 > 0) {
            let separator = if remark.counts.is_empty() { "" } else { ", " };
            remark = remark.text(format!("{separator}{name} ")).value(name, amount).count(name, amount);
        }
        Outcome { remarks: vec![remark], ..Outcome::default() }
    }
}
