//! What reports ask of a function and its instructions.

mod coverage;
pub(crate) mod imports;
mod storage;
pub(crate) mod syntax;

use std::ops::Range;

pub use coverage::Unanalysed;
pub use storage::{References, Storage};

use super::{Function, Inst, InstId};
use crate::lift::decode::{Reader, Step};
use crate::lift::mark;
use crate::lift::text::Looks;
use crate::source::is_meant_by;

impl<'p> Function<'p> {
    /// The address that a disassembler shows for an instruction of the input. One that a pass inserted has the address of
    /// the instruction that follows it.
    pub fn address(&self, id: InstId) -> u64 {
        self.program.object.address(id.place)
    }

    /// Whether a user means this function by `name`: a symbol, a demangled name with or without its signature, or the
    /// entry's address as `0x1a0`.
    pub fn has_name(&self, name: &str) -> bool {
        // 32-bit Windows puts an underscore ahead of every C name.
        let is_decorated = self.bitness() == 32 && !self.program.object.is_elf();
        let is_meant = |symbol: &str| {
            is_meant_by(symbol, name)
                || is_decorated && symbol.strip_prefix('_').is_some_and(|plain| is_meant_by(plain, name))
        };
        let address = name.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        address == Some(self.address(self.entry()))
            || self.name() == name
            || self.names().any(|symbol| is_meant(&symbol))
    }

    /// The function as the input has it.
    pub fn unedited(&self) -> Self {
        Self::new(self.program, self.extent)
    }

    /// The instructions in the function's own bytes, in order, whether or not control reaches them. Data is left out, and
    /// so is the fill behind the last one. No instruction belongs to two functions. This analyses the whole object.
    pub fn own_instructions(&self) -> Vec<Inst> {
        let section = self.extent.entry.section;
        let text = self.program.analysis().text(section);
        let Range { start: mut at, end } = self.own_range();
        let (mut listing, mut last_proved) = (Vec::new(), 0);
        while at < end {
            if let Some(data) = text.opaque_at(at).filter(|piece| piece.looks == Looks::Data) {
                at = data.range.end;
                continue;
            }
            let place = section.at(at);
            let Some(inst) = self.instruction(InstId::original(place)) else {
                at += 1;
                continue;
            };
            listing.extend(self.instructions_at(inst));
            let is_filler = inst.is_nop() || inst.instruction.code() == iced_x86::Code::Int3;
            if self.extent.sized || !is_filler || text.has(at, mark::START) {
                last_proved = listing.len();
            }
            at += inst.instruction.len() as u32;
        }
        listing.truncate(last_proved);
        listing
    }

    /// Its bytes, up to the next entry. What is left of a function with a second entry goes to that one.
    pub(super) fn own_range(&self) -> Range<u32> {
        let (entry, extents) = (self.extent.entry, self.program.extents());
        let next = extents.get(extents.partition_point(|extent| extent.entry <= entry));
        let limit = next.filter(|next| next.entry.section == entry.section).map_or(u32::MAX, |next| next.entry.offset);
        let regions = &self.program.analysis().text(entry.section).regions;
        entry.offset..regions.holding(entry.offset).map_or(self.extent.end, |region| region.end).min(limit)
    }

    /// An instruction of the input, with its relocations.
    fn step(&self, inst: &Inst) -> Option<(Reader<'p>, Step<'p>)> {
        let place = Some(inst.id.place).filter(|&place| inst.id == InstId::original(place))?;
        let mut reader = Reader::new(self.program.object, place.section);
        let step = reader.read(place.offset)?;
        Some((reader, step))
    }
}
