//! Light flow graphs of a linked file, for the passes that count or lay out all of its code.
//!
//! A [`Cfg`](crate::Cfg) decodes every instruction and takes many times the bytes of the code. These only skim, and keep a few
//! words for each block. There is one for each fragment, so no two share a block.

mod flags;
mod image;

use std::ops::Range;

use padfn_format::place::{Place, SectionId};
use padfn_lift::body::{self, Body, Flow};
use padfn_lift::decode::INT3;
use padfn_lift::jump_table::IndirectJump;
use padfn_lift::{Lifted, mark};
use rayon::prelude::*;

use crate::{Function, InstId};
pub use flags::{FlagReader, Flags};
pub use image::Image;

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
/// It counts as a call, since it may not return, or may return twice.
const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// The blocks of one fragment. Offsets are those of its section.
pub struct FlowGraph {
    /// The position of the function that it belongs to.
    pub function: usize,
    /// It holds that function's entry, and is no cold part.
    pub is_main: bool,
    pub section: SectionId,
    /// The section's address.
    pub base: u64,
    /// In the order of the code.
    pub blocks: Vec<FlowBlock>,
    pub calls: Vec<Call>,
    /// It jumps through pointers that may be its own labels, as a threaded interpreter does.
    pub has_computed_goto: bool,
}

#[derive(Clone, Copy)]
pub struct FlowBlock {
    pub start: u32,
    /// Where its last instruction starts.
    pub last: u32,
    pub end: u32,
    pub exit: Exit,
    /// The address to which its last instruction jumps, if it does so directly.
    pub target: u64,
    pub has_call: bool,
    /// It starts with `endbr64`, which has to stay first.
    pub has_landing_mark: bool,
}

/// How a block ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Falls,
    /// In a call, whose return address is another block.
    Call,
    Jump,
    /// In a conditional jump, with the condition as the low bits of its opcode give it.
    Branch(u8),
    /// In `jrcxz` or `loop`.
    CountedBranch,
    /// In a return, a trap or an indirect jump.
    Leaves,
}

#[derive(Clone, Copy)]
pub struct Call {
    pub at: u32,
    pub block: u32,
    pub callee: Callee,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Callee {
    Direct(u64),
    /// Through a register or through memory.
    Indirect,
}

impl FlowBlock {
    pub fn falls_through(&self) -> bool {
        !matches!(self.exit, Exit::Jump | Exit::Leaves)
    }

    pub fn jumps(&self) -> bool {
        matches!(self.exit, Exit::Jump | Exit::Branch(_) | Exit::CountedBranch)
    }
}

impl FlowGraph {
    /// The graphs of the functions whose positions `is_wanted` accepts, in the order of their addresses.
    pub fn of(functions: &[Function], is_wanted: impl Fn(usize) -> bool + Sync) -> Vec<Self> {
        let of_function = |(index, function): (usize, &Function)| {
            let (lifted, entry) = (function.lifted(), function.entry_place());
            let bodies = if lifted.is_plt(entry.section) { Vec::new() } else { body::of_function(lifted, entry) };
            let is_main = |body: &Body| body.fragment.places().contains(&entry) && lifted.starts_function(entry);
            bodies.iter().map(|body| Self::new(lifted, body, index, is_main(body))).collect::<Vec<_>>()
        };
        let wanted = functions.par_iter().enumerate().filter(|&(index, _)| is_wanted(index));
        let mut graphs: Vec<_> = wanted.flat_map_iter(of_function).collect();
        graphs.sort_by_key(|graph| (graph.addresses().start, !graph.is_main));
        graphs.dedup_by_key(|graph| graph.addresses().start);
        graphs
    }

    fn new(lifted: &Lifted, body: &Body, function: usize, is_main: bool) -> Self {
        let id = body.fragment.section();
        let (section, text) = (lifted.object.section(id), lifted.analysis().text(id));
        let (mut blocks, mut calls) = (Vec::<FlowBlock>::new(), Vec::new());
        for instruction in &body.instructions {
            let (at, code) = (instruction.at, &section.data[instruction.at as usize..instruction.end() as usize]);
            let is_entered = text.has(at, mark::TARGET | mark::ENTRY | mark::NAMED);
            let last = blocks.last().filter(|last| last.end == at && !is_entered);
            // The trap that stops speculation past a return or a jump never runs, and stays with that.
            if last.is_some_and(|last| !last.falls_through() && code == [INT3]) {
                continue;
            }
            if !last.is_some_and(|last| matches!(last.exit, Exit::Falls | Exit::Call)) {
                let has_landing_mark = code == ENDBR64;
                blocks.push(FlowBlock {
                    start: at,
                    last: at,
                    end: at,
                    exit: Exit::Falls,
                    target: 0,
                    has_call: false,
                    has_landing_mark,
                });
            }
            let (nth, field) = (blocks.len() - 1, usize::from(instruction.field));
            let callee = match instruction.flow {
                Flow::Call => Some(Callee::Direct(instruction.target)),
                Flow::Next => is_indirect_call(code).then_some(Callee::Indirect),
                _ => None,
            };
            calls.extend(callee.map(|callee| Call { at, block: nth as u32, callee }));
            let block = &mut blocks[nth];
            (block.last, block.end, block.target) = (at, instruction.end(), instruction.target);
            block.has_call |= callee.is_some() || code == SYSCALL;
            block.exit = match instruction.flow {
                Flow::Next | Flow::Call if callee.is_some() || code == SYSCALL => Exit::Call,
                Flow::Next | Flow::Call => Exit::Falls,
                Flow::Jump => Exit::Jump,
                Flow::Branch => Exit::Branch(code[field - 1] & 0xf),
                Flow::CountedBranch => Exit::CountedBranch,
                Flow::IndirectJump | Flow::Stop => Exit::Leaves,
            };
        }
        let has_labels = || lifted.analysis().labels_of(body.fragment.places()).next().is_some();
        let is_goto = |jump: IndirectJump| match jump {
            IndirectJump::Tables(tables) => tables.iter().any(|table| {
                lifted.object.is_writable(table.start.section) || !table.is_bounded && table.entry.size() == 8
            }),
            _ => has_labels(),
        };
        let has_computed_goto = body.indirect_jumps(lifted).any(|(_, jump)| is_goto(jump));
        blocks.shrink_to_fit();
        calls.shrink_to_fit();
        Self { function, is_main, section: id, base: section.address, blocks, calls, has_computed_goto }
    }

    pub fn address(&self, offset: u32) -> u64 {
        self.base + u64::from(offset)
    }

    pub fn addresses(&self) -> Range<u64> {
        self.address(self.blocks[0].start)..self.address(self.blocks[self.blocks.len() - 1].end)
    }

    pub fn instruction(&self, offset: u32) -> InstId {
        InstId::original(self.section.at(offset))
    }

    /// The position of the block that starts at an address.
    pub fn block_at(&self, address: u64) -> Option<usize> {
        self.blocks.binary_search_by_key(&address, |block| self.address(block.start)).ok()
    }

    /// The position of the block into which another falls.
    pub fn block_after(&self, nth: usize) -> Option<usize> {
        let block = &self.blocks[nth];
        self.blocks.get(nth + 1).filter(|next| next.start == block.end && block.falls_through()).map(|_| nth + 1)
    }
}

fn is_indirect_call(code: &[u8]) -> bool {
    const OPCODE: u8 = 0xff;
    const CALL_EXTENSION: u8 = 2;
    let is_prefix = |byte: &&u8| matches!(byte, 0x40..=0x4f | 0x2e | 0x3e | 0x64..=0x67 | 0xf2);
    matches!(code[code.iter().take_while(is_prefix).count()..], [OPCODE, modrm, ..] if modrm >> 3 & 7 == CALL_EXTENSION)
}

/// The addresses at which control may come into some graphs other than along their own edges. Sorted.
fn ways_in(lifted: &Lifted, graphs: &[FlowGraph]) -> Vec<u64> {
    let of_graph = |graph: &FlowGraph| {
        let (own, text) = (graph.addresses(), lifted.analysis().text(graph.section));
        let is_foreign =
            |block: &&FlowBlock| block.exit == Exit::CountedBranch || block.jumps() && !own.contains(&block.target);
        let named = graph.blocks.iter().filter(|block| text.has(block.start, mark::ENTRY | mark::NAMED));
        let targets = graph.blocks.iter().filter(is_foreign).map(|block| block.target);
        targets.chain(named.map(|block| graph.address(block.start))).chain([own.start]).collect::<Vec<_>>()
    };
    let mut ways: Vec<u64> = graphs.par_iter().flat_map_iter(of_graph).collect();
    let cases = lifted.analysis().tables.values().flat_map(|table| &table.targets);
    let pads = lifted.frames().iter().flat_map(|frame| &frame.call_sites).map(|(_, pad)| pad);
    ways.extend(cases.chain(pads).chain(&lifted.analysis().labels).map(|&place: &Place| lifted.object.address(place)));
    ways.par_sort_unstable();
    ways.dedup();
    ways
}
