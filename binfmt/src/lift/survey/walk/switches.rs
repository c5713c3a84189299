//! What a jump through a register may lead to: the blocks that nothing else reaches, and the entries of tables.

use std::ops::Range;

use iced_x86::{Code, Instruction};

use super::{How, Walker, is_improbable};
use crate::bytes::{read_int, read_uint};
use crate::lift::decode::{common_filler, falls_through, is_nop};
use crate::lift::mark;
use crate::skim::{Kind, Skimmed, skim};

/// The most entries that are read from what may be a jump table.
const TABLE_LIMIT: usize = 1 << 12;

impl Walker<'_> {
    /// Reads what control was not seen to reach in a region: the cases of a switch, and any tables. Only a block that
    /// decodes up to its jump or return counts.
    pub(super) fn read_gap(&mut self, gap: Range<u32>, region: &Range<u32>) {
        // Where each instruction starts, and those that may hold an address.
        let (mut starts, mut block) = (Vec::new(), Vec::new());
        let (mut instruction, mut at) = (Instruction::default(), gap.start);
        while at < gap.end {
            let filler = common_filler(&self.data[at as usize..]).filter(|_| starts.is_empty());
            let is_blank = |it: &Skimmed| {
                it.kind() == Kind::Return || it.kind() == Kind::Plain && (self.origins == [None; 2] || !it.has_word())
            };
            if let Some(length) = filler {
                at += length as u32;
                continue;
            }
            let (len, stops) = match skim(self.data, at, self.object.bitness).filter(is_blank) {
                Some(blank) => (blank.len, blank.kind() == Kind::Return),
                None if !self.decode(at, &mut instruction) || is_improbable(&instruction) => break,
                None if starts.is_empty() && (is_nop(&instruction) || instruction.code() == Code::Int3) => {
                    at += instruction.len() as u32;
                    continue;
                }
                None => {
                    block.push(instruction);
                    (instruction.len() as u32, !falls_through(&instruction))
                }
            };
            starts.push(at);
            at += len;
            if at < gap.end && !stops {
                continue;
            }
            let addresses = self.address + u64::from(starts[0])..self.address + u64::from(at);
            if at > gap.end || self.operands_in_code.range(addresses).next().is_some() {
                break;
            }
            self.found.blocks.push(self.id.at(starts[0]));
            starts.drain(..).for_each(|start| self.marks[(start - self.base) as usize] |= mark::TENTATIVE);
            block.drain(..).for_each(|instruction| _ = self.note(&instruction, region, false));
        }
    }

    /// If the code jumps through a register, reads each address that it uses as a table, in each way that compilers
    /// write one, for as long as the entries land in code.
    pub(super) fn read_tables(&mut self, earlier_dispatches: usize) {
        let mut operands = std::mem::take(&mut self.operands);
        if self.found.dispatches.len() > earlier_dispatches {
            operands.sort_unstable();
            operands.dedup();
            for (nth, &table) in operands.iter().enumerate() {
                let bytes = self.object.bytes_at(table);
                let room = operands.get(nth + 1).map_or(usize::MAX, |next| (next - table) as usize);
                let bytes = &bytes[..bytes.len().min(room.max(8))];
                let mut read = |size: usize, target: &dyn Fn(&[u8]) -> u64| {
                    let targets = bytes.chunks_exact(size).take(TABLE_LIMIT).map(target);
                    let targets = targets.take_while(|target| self.code.contains(target));
                    self.found.references.extend(targets.map(|target| (target, How::Tabled)));
                };
                read(4, &|entry| table.wrapping_add_signed(read_int(entry)));
                if let Some(base) = self.origins[1] {
                    read(4, &|entry| base.wrapping_add_signed(read_int(entry)));
                }
                if self.origins[0].is_some() {
                    read(self.object.pointer_size().into(), &read_uint);
                }
            }
        }
        operands.clear();
        self.operands_in_code.clear();
        self.operands = operands;
    }
}
