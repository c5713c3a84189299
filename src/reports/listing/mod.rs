//! A function's instructions and control-flow graph, made ready to be shown: as text, as DOT, in JSON or in HTML.

pub(crate) mod dot;
pub(crate) mod text;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use iced_x86::{FlowControl, Mnemonic};
use padfn_binfmt::source::{Lines, demangle};
use padfn_binfmt::{BlockId, Function, FunctionNames, Inst, Place};
use padfn_sim::Model;

use crate::reports::location::Location;

/// What is said of a graph that is not complete.
pub(crate) const INCOMPLETE: &str = "incomplete: padfn cannot tell all the places where control goes";

pub(crate) struct Listing {
    pub name: String,
    pub address: u64,
    pub entry: usize,
    pub is_complete: bool,
    /// In the order of the code. Those that control is not seen to reach are in no block.
    pub lines: Vec<Line>,
    /// In the same order.
    pub blocks: Vec<Block>,
}

pub(crate) struct Block {
    pub lines: Range<usize>,
    pub edges: Vec<Edge>,
}

pub(crate) struct Line {
    pub place: Place,
    pub address: u64,
    pub text: Box<str>,
    /// On Atom. `None` if it lacks the instruction, and for a return, whose figure in LLVM's model is no real time.
    pub latency: Option<u32>,
    pub is_on_path: bool,
    /// Only where it differs from the line before.
    pub source: Option<Box<Location>>,
    pub note: Option<Box<str>>,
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
    pub instructions: Vec<Place>,
    pub note: Option<String>,
}

impl From<padfn_passes::ShortReturn> for Path {
    fn from(short: padfn_passes::ShortReturn) -> Self {
        let (cycles, nops) = (crate::terminal::count(short.cycles, "cycle"), crate::terminal::count(short.nops, "NOP"));
        let instructions = short.path.iter().map(|id| id.place()).collect();
        Self { instructions, note: Some(format!("short: {cycles}, needs {nops}")) }
    }
}

impl Listing {
    /// Lists a function that has no edits. [`Self::symbolize`] completes the listing.
    pub fn new(function: &Function, paths: &[Path]) -> Self {
        Self::of_code(function, paths, |_| true, Vec::new())
    }

    /// As [`Self::new`], with only the blocks whose instructions are wanted, and with `more` instructions beside the graph.
    pub fn of_code(function: &Function, paths: &[Path], is_wanted: impl Fn(&[Inst]) -> bool, more: Vec<Inst>) -> Self {
        let cfg = function.cfg();
        let wanted: Vec<BlockId> = cfg.ids().filter(|&id| is_wanted(cfg.block(id).instructions())).collect();
        let position = |id: BlockId| wanted.binary_search(&id).ok();
        let marked: HashSet<_> = paths.iter().flat_map(|path| &path.instructions).collect();
        let steps: HashSet<_> = paths.iter().flat_map(|path| path.instructions.windows(2)).collect();
        // Of the paths that end at one instruction, the first has the say.
        let endings: HashMap<_, _> =
            paths.iter().rev().filter_map(|path| Some((path.instructions.last()?, path))).collect();
        let line = |inst: &Inst| {
            let place = inst.id().place();
            Line {
                place,
                address: function.address(inst.id()),
                text: function.text(inst).as_str().into(),
                latency: Model::atom().latency(inst.decoded()).filter(|_| inst.decoded().mnemonic() != Mnemonic::Ret),
                is_on_path: marked.contains(&place),
                source: None,
                note: endings.get(&place).and_then(|path| path.note.as_deref()).map(Into::into),
            }
        };
        let unreached = unreached(function, more);
        let reached: usize = cfg.blocks().iter().map(|block| block.instructions().len()).sum();
        let (mut lines, mut blocks) = (Vec::with_capacity(reached + unreached.len()), Vec::new());
        let mut unreached = unreached.iter().peekable();
        for block in wanted.iter().map(|&id| cfg.block(id)) {
            let (first, last) = (&block.instructions()[0], &block.instructions()[block.instructions().len() - 1]);
            lines.extend(std::iter::from_fn(|| unreached.next_if(|inst| inst.id() < first.id())).map(line));
            let edge = |to: BlockId| {
                let first = cfg.block(to).instructions()[0].id();
                let kind = if function.next(last) == Some(first) { EdgeKind::Next } else { EdgeKind::Jump };
                Some(Edge {
                    to: position(to)?,
                    kind,
                    is_on_path: steps.contains(&[last.id().place(), first.place()][..]),
                })
            };
            let pad = block.landing_pad().and_then(edge).map(|edge| Edge { kind: EdgeKind::Exception, ..edge });
            blocks.push(Block {
                lines: lines.len()..lines.len() + block.instructions().len(),
                edges: block.successors().iter().copied().filter_map(edge).chain(pad).collect(),
            });
            lines.extend(block.instructions().iter().map(line));
        }
        lines.extend(unreached.map(line));
        Self {
            name: String::new(),
            address: function.address(function.entry()),
            entry: cfg.entry().and_then(position).unwrap_or(0),
            is_complete: cfg.is_complete(),
            lines,
            blocks,
        }
    }

    /// Adds the name and the source lines. It is a step of its own because line tables stay with one thread.
    pub fn symbolize(&mut self, function: &Function, lines: &Lines) {
        self.name = demangle(&lines.name(function)).into();
        for block in &self.blocks {
            let mut shown = None;
            for line in &mut self.lines[block.lines.clone()] {
                let source = Location::find(lines, line.place).map(|source| Location { column: 0, ..source });
                let is_new = |source: &Location| shown.replace(source.clone()).as_ref() != Some(source);
                line.source = source.filter(is_new).map(Box::new);
            }
        }
    }

    pub fn lines_of(&self, block: &Block) -> &[Line] {
        &self.lines[block.lines.clone()]
    }
}

/// The instructions of a function that are not in its graph, in order: dead code, fill, and the trap behind a return or an
/// indirect jump, which may lie past the function's end.
fn unreached(function: &Function, mut found: Vec<Inst>) -> Vec<Inst> {
    let cfg = function.cfg();
    found.extend(function.each_own_instruction());
    let ends = cfg.blocks().iter().filter_map(|block| block.instructions().last());
    let traps = ends
        .filter(|last| matches!(last.decoded().flow_control(), FlowControl::Return | FlowControl::IndirectBranch))
        .filter_map(|last| function.input_instruction(last.id().place().plus(last.decoded().len() as u64)))
        .filter(|next| next.decoded().mnemonic() == Mnemonic::Int3);
    found.extend(traps);
    found.retain(|inst| cfg.locate(inst.id()).is_none());
    found.sort_by_key(Inst::id);
    found.dedup_by_key(|inst| inst.id());
    found
}

impl Line {
    /// The address, the latency and the instruction.
    fn columns(&self, address_width: usize) -> String {
        let latency = self.latency.map_or("-".into(), |cycles| cycles.to_string());
        format!("{:>address_width$x}  {latency:>3}  {}", self.address, self.text)
    }
}

pub(crate) fn address_width(listing: &Listing) -> usize {
    format!("{:x}", listing.lines.iter().map(|line| line.address).max().unwrap_or(0)).len()
}
