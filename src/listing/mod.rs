//! A function's control-flow graph, made ready to be shown: as text, as DOT or in HTML.

pub(crate) mod dot;
pub(crate) mod text;

use std::collections::HashSet;

use padfn_binfmt::source::{Lines, demangle};
use padfn_binfmt::{BlockId, Function, Inst, InstId};
use padfn_sim::Model;

use crate::location::Location;

pub(crate) struct Listing {
    pub name: String,
    pub address: u64,
    pub entry: usize,
    /// In the order of the code.
    pub blocks: Vec<Block>,
}

pub(crate) struct Block {
    pub lines: Vec<Line>,
    pub edges: Vec<Edge>,
}

pub(crate) struct Line {
    pub address: u64,
    pub text: String,
    /// On Atom. `None` if it lacks the instruction, and for a return, whose figure in LLVM's model is no real time.
    pub latency: Option<u32>,
    pub is_nop: bool,
    pub is_on_path: bool,
    /// Only where it differs from the line before.
    pub source: Option<Location>,
    pub note: Option<String>,
}

pub(crate) struct Edge {
    pub to: usize,
    pub kind: EdgeKind,
    pub is_on_path: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EdgeKind {
    Next,
    Jump,
    Exception,
}

/// Instructions that run one after another, to be marked, and what to say at the last.
pub(crate) struct Path {
    pub instructions: Vec<InstId>,
    pub note: Option<String>,
}

impl From<padfn_passes::ShortReturn> for Path {
    fn from(short: padfn_passes::ShortReturn) -> Self {
        let (cycles, nops) = (crate::terminal::count(short.cycles, "cycle"), crate::terminal::count(short.nops, "NOP"));
        Self { instructions: short.path, note: Some(format!("short: {cycles}, needs {nops}")) }
    }
}

impl Listing {
    pub fn new(function: &Function, paths: &[Path], lines: &Lines) -> Self {
        let cfg = function.cfg();
        let marked: HashSet<_> = paths.iter().flat_map(|path| &path.instructions).collect();
        let steps: HashSet<_> = paths.iter().flat_map(|path| path.instructions.windows(2)).collect();
        let block = |block: &padfn_binfmt::Block| {
            let mut shown = None;
            let mut line = |inst: &Inst| {
                let source = Location::find(lines, inst.id().place()).map(|source| Location { column: 0, ..source });
                let source = source.filter(|source| shown.replace(source.clone()).as_ref() != Some(source));
                let ending = paths.iter().find(|path| path.instructions.last() == Some(&inst.id()));
                Line {
                    address: function.address(inst.id()),
                    text: function.text(inst),
                    latency: Model::atom()
                        .latency(inst.decoded())
                        .filter(|_| inst.decoded().mnemonic() != iced_x86::Mnemonic::Ret),
                    is_nop: inst.is_nop(),
                    is_on_path: marked.contains(&inst.id()),
                    source,
                    note: ending.and_then(|path| path.note.clone()),
                }
            };
            let last = &block.instructions()[block.instructions().len() - 1];
            let edge = |to: BlockId| {
                let first = cfg.blocks()[to.index()].instructions()[0].id();
                let kind = if function.next(last) == Some(first) { EdgeKind::Next } else { EdgeKind::Jump };
                Edge { to: to.index(), kind, is_on_path: steps.contains(&[last.id(), first][..]) }
            };
            let pad = block.landing_pad().map(|pad| Edge { kind: EdgeKind::Exception, ..edge(pad) });
            Block {
                lines: block.instructions().iter().map(&mut line).collect(),
                edges: block.successors().iter().copied().map(edge).chain(pad).collect(),
            }
        };
        Self {
            name: demangle(&lines.name(function)).into(),
            address: function.address(function.entry()),
            entry: cfg.locate(function.entry()).map_or(0, |(block, _)| block.index()),
            blocks: cfg.blocks().iter().map(block).collect(),
        }
    }
}

impl Line {
    /// The address, the latency and the instruction.
    fn columns(&self, address_width: usize) -> String {
        let latency = self.latency.map_or("-".into(), |cycles| cycles.to_string());
        format!("{:>address_width$x}  {latency:>3}  {}", self.address, self.text)
    }
}

fn address_width(listing: &Listing) -> usize {
    let lines = listing.blocks.iter().flat_map(|block| &block.lines);
    format!("{:x}", lines.map(|line| line.address).max().unwrap_or(0)).len()
}
