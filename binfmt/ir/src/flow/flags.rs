//! Whether the flags may be read from some instruction on, found by looking a short way ahead.
//!
//! The search follows direct jumps and calls. Code that is reached through an import or a function's pointer keeps to the calling
//! convention, and reads none. Assembly may return a result in the flags, so a return counts as reading them if some call of
//! its function is followed by code that does.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Register, RflagsBits};
use padfn_lift::jump_table::IndirectJump;
use padfn_lift::{Lifted, mark};
use rayon::prelude::*;

use super::{Callee, FlowGraph};

/// After so many instructions, the flags are taken to be read.
const REACH: u32 = 96;

pub struct Flags<'f> {
    lifted: &'f Lifted<'f>,
    /// The code whose returns may hand flags back. Sorted.
    returning: Vec<Range<u64>>,
}

impl<'f> Flags<'f> {
    pub const STATUS: u32 =
        RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF;

    /// `graphs` are those of the whole file.
    pub fn new(lifted: &'f Lifted<'f>, graphs: &[FlowGraph]) -> Self {
        let mut flags = Self { lifted, returning: Vec::new() };
        let callees_of = |graph: &FlowGraph| {
            let (text, mut reader) = (lifted.analysis().text(graph.section), flags.reader(graph));
            let is_read_behind = |call: &&super::Call| {
                let next = text.end_of(call.at);
                // What follows a call that never returns is another path's.
                let is_own =
                    text.has(next, mark::START) && (call.callee != Callee::Indirect || !text.has(next, mark::TARGET));
                is_own && !lifted.ends_fragment(graph.section.at(next)) && reader.reads_at_once(next)
            };
            graph.calls.iter().filter(is_read_behind).map(|call| call.callee).collect::<Vec<_>>()
        };
        let mut pending: Vec<_> = graphs.par_iter().flat_map_iter(callees_of).collect();
        let mut is_returning = vec![pending.contains(&Callee::Indirect); graphs.len()];
        while let Some(Callee::Direct(address)) = pending.pop() {
            let nth = graphs.partition_point(|graph| graph.addresses().end <= address);
            let graph = graphs.get(nth).filter(|graph| graph.addresses().contains(&address));
            if let Some(graph) = graph.filter(|_| !std::mem::replace(&mut is_returning[nth], true)) {
                // Its flags may be those of code that it jumps to, falls into or calls.
                pending.extend(
                    graph.blocks.iter().filter(|block| block.jumps()).map(|block| Callee::Direct(block.target)),
                );
                pending.extend(
                    graph
                        .blocks
                        .last()
                        .filter(|last| last.falls_through())
                        .map(|last| Callee::Direct(graph.address(last.end))),
                );
                pending.extend(graph.calls.iter().map(|call| call.callee).filter(|&callee| callee != Callee::Indirect));
            }
        }
        flags.returning =
            graphs.iter().zip(is_returning).filter(|&(_, is)| is).map(|(graph, _)| graph.addresses()).collect();
        flags
    }

    /// For the code of one graph.
    pub fn reader(&self, graph: &FlowGraph) -> FlagReader<'_> {
        let data = &self.lifted.object.section(graph.section).data;
        FlagReader {
            flags: self,
            dispatches: Default::default(),
            base: graph.base,
            decoder: Decoder::new(u64::BITS, data, DecoderOptions::NONE),
            pending: Vec::new(),
        }
    }
}

pub struct FlagReader<'r> {
    flags: &'r Flags<'r>,
    /// By the start of a function: whether any target of its indirect jumps reads the flags.
    dispatches: foldhash::HashMap<padfn_format::place::Place, bool>,
    base: u64,
    decoder: Decoder<'r>,
    pending: Vec<(u64, u32)>,
}

/// The flags that an instruction surely overwrites. A shift by a count of zero, or a repeat of none, leaves them as they were.
fn overwritten(instruction: &Instruction) -> u32 {
    let may_keep = instruction.is_string_instruction()
        || (1..instruction.op_count()).any(|nth| instruction.op_register(nth) == Register::CL);
    if may_keep && !matches!(instruction.mnemonic(), iced_x86::Mnemonic::Cmp | iced_x86::Mnemonic::Test) {
        0
    } else {
        instruction.rflags_modified()
    }
}

impl FlagReader<'_> {
    fn decode(&mut self, address: u64) -> Instruction {
        let offset = address.wrapping_sub(self.base) as usize;
        if offset < self.decoder.max_position() && self.decoder.set_position(offset).is_ok() {
            self.decoder.set_ip(address);
            return self.decoder.decode();
        }
        Decoder::with_ip(u64::BITS, self.flags.lifted.object.bytes_at(address), address, DecoderOptions::NONE).decode()
    }

    /// Whether the straight code from an offset on reads a flag that it has not set.
    fn reads_at_once(&mut self, offset: u32) -> bool {
        let (mut address, mut wanted) = (self.base + u64::from(offset), Flags::STATUS);
        for _ in 0..REACH {
            let instruction = self.decode(address);
            if instruction.rflags_read() & wanted != 0 {
                return instruction.mnemonic() != iced_x86::Mnemonic::Syscall;
            }
            wanted &= !overwritten(&instruction);
            address = match instruction.flow_control() {
                FlowControl::Next if wanted != 0 => instruction.next_ip(),
                _ => return false,
            };
        }
        false
    }

    /// Whether the code to which the indirect jump at an address may lead reads flags that it is handed.
    fn is_read_behind_dispatch(&mut self, jump: u64) -> bool {
        let (lifted, analysis) = (self.flags.lifted, self.flags.lifted.analysis());
        let Some(place) =
            lifted.object.locate_code(jump).filter(|&it| analysis.indirect_jump(it) != IndirectJump::Computed)
        else {
            return true;
        };
        let region = analysis.text(place.section).region_around(place.offset);
        let region = place.section.at(region.start)..place.section.at(region.end);
        if let Some(&known) = self.dispatches.get(&region.start) {
            return known;
        }
        // A path that comes to a dispatch again finds nothing that the search from there would not.
        self.dispatches.insert(region.start, false);
        let mut tables: Vec<_> = analysis.tables_of(region.clone()).collect();
        tables.sort_unstable();
        tables.dedup();
        let cases = tables.iter().flat_map(|start| &analysis.tables[start].targets).copied();
        let targets = cases.chain(analysis.labels_of(region.clone()));
        let mut targets = targets.filter(|it| analysis.text(it.section).has(it.offset, mark::START));
        let pending = std::mem::take(&mut self.pending);
        let is_read = targets.any(|target| self.may_be_read(lifted.object.address(target), Flags::STATUS));
        self.pending = pending;
        self.dispatches.insert(region.start, is_read);
        is_read
    }

    /// Whether any of the [`RflagsBits`] in `wanted` may be read from an address on, before it is set.
    pub fn may_be_read(&mut self, address: u64, wanted: u32) -> bool {
        self.pending.clear();
        self.pending.push((address, wanted));
        for _ in 0..REACH {
            let Some((address, wanted)) = self.pending.pop() else { return false };
            let instruction = self.decode(address);
            if instruction.is_invalid() || instruction.rflags_read() & wanted != 0 {
                return true;
            }
            let (wanted, next, target) =
                (wanted & !overwritten(&instruction), instruction.next_ip(), instruction.near_branch_target());
            match instruction.flow_control() {
                _ if wanted == 0 => {}
                FlowControl::Return => {
                    let returning = &self.flags.returning;
                    if returning
                        .get(returning.partition_point(|code| code.end <= address))
                        .is_some_and(|code| code.contains(&address))
                    {
                        return true;
                    }
                }
                FlowControl::IndirectCall | FlowControl::Exception => {}
                FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => {}
                FlowControl::IndirectBranch if self.is_read_behind_dispatch(address) => return true,
                FlowControl::IndirectBranch => {}
                FlowControl::Call | FlowControl::UnconditionalBranch if target != 0 => {
                    self.pending.push((target, wanted))
                }
                FlowControl::ConditionalBranch => self.pending.extend([(target, wanted), (next, wanted)]),
                _ => self.pending.push((next, wanted)),
            }
        }
        true
    }
}
