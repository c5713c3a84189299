//! `pad-short`: NOPs ahead of returns that come too early.
//!
//! On in-order Atom cores, loading the return address within four cycles of the `call` stalls for about nine. One-byte
//! NOPs fill the issue slots up to the fourth cycle instead. Long NOPs would not: each takes a single slot.

mod prefilter;
mod site;
mod stack;
mod walk;

use std::collections::BTreeSet;

use iced_x86::Mnemonic;
use padfn_binfmt::{Edit, Function, InstId};
use padfn_sim::Model;

use crate::pass::{Outcome, Pass};
use crate::remark::{Remark, RemarkKind};

/// Which paths are padded, and how far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// No path stalls afterwards.
    #[default]
    Shortest,
    /// What LLVM's pass does, faults included.
    Llvm,
}

/// The pass and its settings.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PadShort {
    /// Which paths are padded.
    pub policy: Policy,
    /// The cycles that must pass between the entry and the load of the return address. More than
    /// [`Self::MAX_THRESHOLD`] counts as that.
    pub threshold: u32,
}

impl Default for PadShort {
    fn default() -> Self {
        Self { policy: Policy::default(), threshold: 4 }
    }
}

/// A return, or another load of the return address, that comes too early.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ShortReturn {
    /// The instructions from the entry up to and including the load.
    pub path: Vec<InstId>,
    /// The cycles that the path takes before the load, NOPs aside.
    pub cycles: u32,
    /// Where the NOPs go.
    pub pad_before: InstId,
    /// How many are missing.
    pub nops: u32,
    /// What leads to `pad_before` on the paths that miss them.
    from: Vec<InstId>,
}

impl PadShort {
    /// Its name on the command line.
    pub const NAME: &str = "pad-short";
    /// An instruction may be walked once for each cycle of the threshold.
    pub const MAX_THRESHOLD: u32 = 32;

    fn cycles_wanted(&self) -> u32 {
        self.threshold.min(Self::MAX_THRESHOLD)
    }

    /// The places in a function that need NOPs, in the order of the code.
    pub fn short_returns(&self, function: &Function) -> Vec<ShortReturn> {
        let model = Model::atom();
        let paths = walk::early_loads(self, model, function);
        if paths.is_empty() { Vec::new() } else { site::choose(self, model, function, &paths) }
    }

    /// The NOPs that stand where this pass would put them, in stubs too, in the order of the code.
    pub(crate) fn padding(&self, function: &Function) -> BTreeSet<InstId> {
        let paths = walk::early_loads(self, Model::atom(), function);
        let sites = paths
            .iter()
            .filter_map(|path| Some(&path.instructions[..site::position(self, function, &path.instructions)?]));
        // The first NOP at an entry that can be hot-patched has two bytes.
        let is_padding = |inst: &padfn_binfmt::Inst| {
            let longest = if inst.id() == function.entry() { 2 } else { 1 };
            inst.decoded().mnemonic() == Mnemonic::Nop && inst.decoded().len() <= longest
        };
        // Past a longer NOP, which this pass never writes, the NOPs are someone else's.
        let own = |ahead| site::padding(self, function, ahead).into_iter().rev().take_while(is_padding);
        sites.flat_map(own).map(|inst| inst.id()).collect()
    }

    fn is_nop(&self, inst: &padfn_binfmt::Inst) -> bool {
        let is_landing_mark = matches!(inst.decoded().mnemonic(), Mnemonic::Endbr32 | Mnemonic::Endbr64);
        inst.is_nop() || is_landing_mark && self.policy == Policy::Shortest
    }
}

impl Pass for PadShort {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn run(&self, function: &Function) -> Outcome {
        let mut outcome = Outcome::default();
        for ShortReturn { cycles, pad_before, nops, from, .. } in self.short_returns(function) {
            outcome.edits.push(Edit::Delay {
                before: pad_before,
                nops,
                from,
                nops_per_jump: Model::atom().issue_width(),
            });
            let remark = Remark::new(RemarkKind::Passed, "ShortReturn", pad_before.place())
                .text("returns after ")
                .value("Cycles", cycles)
                .text(format!(" of {} cycles, and takes ", self.cycles_wanted()))
                .value("NOPs", nops)
                .text(" NOPs");
            outcome.remarks.push(remark.count("blocks padded", 1).count("NOPs", nops.into()));
        }
        outcome
    }
}
