//! What a jump that is not understood may lead to: the blocks that nothing else reaches, and the entries of what may be tables.
//! None of it is proved by this. It is marked so that no edit counts on control staying away.

use std::ops::Range;

use iced_x86::{Code, Instruction};
use padfn_format::bytes::{read_int, read_uint};

use super::Walker;
use crate::decode::{common_filler, falls_through, is_improbable, is_nop};
use crate::mark;
use crate::skim::{Kind, Skimmed, skim};

/// The most entries that are read from what may be a jump table.
const TABLE_LIMIT: usize = 1 << 12;

/// What may be a jump table. It ends at the first entry that does not land in code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GuessedTable {
    pub address: u64,
    /// The most entries that it can have.
    count: usize,
    /// The size of each.
    size: u8,
    /// What they count from, unless they are addresses.
    origin: Option<u64>,
}

impl GuessedTable {
    /// `bytes` starts at its address.
    pub fn targets(self, bytes: &[u8]) -> impl Iterator<Item = u64> {
        bytes.chunks_exact(self.size.into()).take(self.count).map(move |entry| match self.origin {
            Some(origin) => origin.wrapping_add_signed(read_int(entry)),
            None => read_uint(entry),
        })
    }
}

impl Walker<'_> {
    /// Reads what control was not seen to reach in a region, which may be code or data. Only a block that
    /// decodes up to its jump or return counts.
    pub(super) fn read_gap(&mut self, gap: Range<u32>, region: &Range<u32>) {
        // Where each instruction starts, and those that may hold an address.
        let (mut starts, mut block) = (Vec::new(), Vec::new());
        let (mut instruction, mut at) = (Instruction::default(), gap.start);
        while at < gap.end {
            let filler = common_filler(&self.data[at as usize..]).filter(|_| starts.is_empty());
            let is_blank = |it: &Skimmed| {
                it.kind() == Kind::Return || it.kind() == Kind::Plain && (!self.origins.has_any() || !it.has_word())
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

    /// If the code jumps through a register, tries each address that it uses as a table, in each form that compilers
    /// write, and notes those whose first entry lands in code.
    pub(super) fn note_tables(&mut self, has_dispatch: bool) {
        let mut operands = std::mem::take(&mut self.operands);
        if has_dispatch {
            operands.sort_unstable();
            operands.dedup();
            for (nth, &address) in operands.iter().enumerate() {
                let bytes = self.object.bytes_at(address);
                let room = operands.get(nth + 1).map_or(usize::MAX, |next| (next - address) as usize);
                let bytes = &bytes[..bytes.len().min(room.max(8))];
                let mut try_form = |size: u8, origin: Option<u64>| {
                    let count = (bytes.len() / usize::from(size)).min(TABLE_LIMIT);
                    let table = GuessedTable { address, count, size, origin };
                    if table.targets(bytes).next().is_some_and(|target| self.code.contains(&target)) {
                        self.found.tables.push(table);
                    }
                };
                try_form(4, Some(address));
                if let Some(base) = self.origins.base {
                    try_form(4, Some(base));
                }
                if self.origins.has_absolute {
                    try_form(self.object.pointer_size(), None);
                }
            }
        }
        operands.clear();
        self.operands_in_code.clear();
        self.operands = operands;
    }
}
