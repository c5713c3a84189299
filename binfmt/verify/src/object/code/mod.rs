//! Walks a code section of both files in step.

mod additions;
mod runs;

use std::ops::Range;

use foldhash::HashMap;
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction};
use padfn_format::bytes::usizes;
use padfn_format::model::{Object, Role, Section};
use padfn_format::place::SectionId;
use padfn_ir::Patches;
use padfn_lift::Lifted;
use padfn_lift::decode::{common_filler, falls_through, is_direct_branch, is_nop};
use padfn_lift::text::{Content, Opaque};

use crate::object::correspondence::{Branch, Correspondence, Segment, meets_trap};
use crate::object::{Mismatch, Pair, require};

/// Whether some of the input's bytes stand at `at` in the output, but for addends.
pub(super) fn same_bytes(old: &Section, range: Range<u32>, new: &Section, at: u32) -> bool {
    let Some(found) = new.data.get(at as usize..at as usize + range.len()) else { return false };
    let wanted = &old.data[usizes(&range)];
    if found == wanted {
        return true;
    }
    let mut masked = wanted.to_vec();
    for reloc in old.relocs[old.relocs_in(range.clone())].iter().filter(|_| old.addends_in_place) {
        let start = (reloc.offset - range.start) as usize;
        let field = start..(start + usize::from(reloc.size)).min(found.len());
        masked[field.clone()].copy_from_slice(&found[field]);
    }
    masked == found
}

/// `None` if the section holds no code, or has not changed.
pub(super) fn compare<'p>(
    pair: &Pair<'p>,
    id: SectionId,
    patches: &Patches,
) -> Result<Option<Box<Correspondence<'p>>>, Mismatch> {
    let (old, new, bitness) = (pair.old.section(id), pair.new.section(id), pair.old.bitness);
    let mut insertions = patches.range(id.at(0)..=id.at(u32::MAX)).filter(|(_, patch)| patch.changes_code()).peekable();
    if old.role != Role::Code
        || insertions.peek().is_none() && old.len() == new.len() && same_bytes(old, 0..old.len(), new, 0)
    {
        return Ok(None);
    }
    let (mut starts, mut added) = (HashMap::default(), HashMap::default());
    let decoder = |section: &'p Section| Decoder::new(bitness, &section.data, DecoderOptions::NONE);
    let mut walk = Walk {
        object: pair.old,
        lifted: pair.lifted,
        id,
        old: Side { section: old, decoder: decoder(old), at: 0, matched: 0 },
        new: Side { section: new, decoder: decoder(new), at: 0, matched: 0 },
        is_live: false,
        next_reloc: 0,
        segments: Vec::new(),
        checked: 0,
        branches: Vec::new(),
    };
    let text = pair.lifted.analysis().text(id);
    let mut pieces = text.opaque.iter().peekable();
    let mut dead_fills = text.fills.iter().filter(|fill| !fill.live && !fill.range.is_empty()).peekable();
    while walk.old.at < old.len() {
        let events = [
            pieces.peek().map(|piece| piece.range.start),
            dead_fills.peek().map(|fill| fill.range.start),
            insertions.peek().map(|(place, _)| place.offset),
            pair.old.is_win64().then(|| text.regions.holding(walk.old.at).map_or(0, |region| region.end - 1)),
        ];
        let same_run = if bitness == 64 { Walk::same_run::<64> } else { Walk::same_run::<32> };
        same_run(&mut walk, events.into_iter().flatten().fold(old.len(), u32::min))?;
        let at = walk.old.at;
        if at == old.len() {
            break;
        } else if let Some(piece) = pieces.next_if(|piece| piece.range.start == at) {
            walk.opaque(piece)?;
        } else if let Some(fill) = dead_fills.next_if(|fill| fill.range.start == at) {
            walk.dead_fill(fill.range.clone());
        } else {
            let instruction = walk.old.decode();
            let patch = insertions.next_if(|(place, _)| place.offset == at).map(|(_, patch)| patch);
            match patch {
                None => walk.instruction(&instruction)?,
                Some(patch) if patch.removed > 0 && !walk.old.is_filler(&instruction) => {
                    let start = walk.insertion(&[&patch.before[..], &patch.after].concat(), false)?;
                    walk.advance(instruction.len() as u32, 0, false)?;
                    if let Some(start) = start.filter(|_| patch.is_snippet) {
                        added.extend([((at, false), start), ((at, true), start + patch.before.len() as u32)]);
                        starts.extend(patch.constraints.is_empty().then_some((at, start)));
                        walk.is_live = false;
                    }
                }
                Some(patch) => {
                    if !patch.before.is_empty() {
                        // Fill for an alignment constraint may come between the start and the insertion.
                        let start = walk.insertion(&patch.before, !walk.old.is_filler(&instruction))?;
                        added.extend(start.filter(|_| patch.is_snippet).map(|start| ((at, false), start)));
                        let start = start.filter(|_| patch.constraints.is_empty() && patch.removed == 0);
                        starts.extend(start.map(|start| (at, start)));
                    }
                    walk.instruction(&instruction)?;
                    if !patch.after.is_empty() {
                        walk.appended(&patch.after)?;
                        added.extend(patch.is_snippet.then(|| ((at, true), walk.new.at - patch.after.len() as u32)));
                    }
                }
            }
        }
        if pair.old.is_win64() && text.regions.holding(walk.old.at).is_none_or(|region| region.start == walk.old.at) {
            walk.copied_returns()?;
        }
    }
    walk.skip_filler(new.len());
    require(walk.new.at == new.len(), || Mismatch::ExtraCode(walk.place()))?;
    require(insertions.next().is_none(), || Mismatch::StrayInsertion(old.label().into()))?;
    let segments = Some(walk.segments.into());
    Ok(Some(Box::new(Correspondence {
        bitness,
        old: &old.data,
        new: &new.data,
        segments,
        starts,
        branches: walk.branches,
        added,
    })))
}

/// How many prefixes a direct jump has.
fn prefix_count(jump: &Instruction) -> u32 {
    const SHORT_SIZE: u32 = 2;
    const NEAR_JMP_SIZE: u32 = 5;
    const NEAR_JCC_SIZE: u32 = 6;
    let near_size = if jump.is_jcc_near() { Some(NEAR_JCC_SIZE) } else { jump.is_jmp_near().then_some(NEAR_JMP_SIZE) };
    jump.len() as u32 - near_size.unwrap_or(SHORT_SIZE)
}

/// One file's section, and how far the walk has come in it.
struct Side<'p> {
    section: &'p Section<'p>,
    decoder: Decoder<'p>,
    at: u32,
    /// Where the last segment ended.
    matched: u32,
}

impl Side<'_> {
    fn decode(&mut self) -> Instruction {
        if self.decoder.set_position(self.at as usize).is_err() {
            return Instruction::default();
        }
        self.decoder.set_ip(self.at.into());
        self.decoder.decode()
    }

    fn is_filler(&self, instruction: &Instruction) -> bool {
        let range = self.at..self.at + instruction.len() as u32;
        (is_nop(instruction) || instruction.code() == Code::Int3) && self.section.relocs_in(range).is_empty()
    }

    fn bytes(&self, instruction: &Instruction) -> &[u8] {
        &self.section.data[self.at as usize..][..instruction.len()]
    }
}

struct Walk<'p> {
    object: &'p Object<'p>,
    lifted: &'p Lifted<'p>,
    id: SectionId,
    old: Side<'p>,
    new: Side<'p>,
    /// Control surely goes on from the last segment.
    is_live: bool,
    next_reloc: usize,
    segments: Vec<Segment>,
    branches: Vec<Branch>,
    /// How many of them belong to earlier functions.
    checked: usize,
}

impl Walk<'_> {
    fn place(&self) -> String {
        self.object.show(self.id.at(self.old.at))
    }

    fn skip_filler(&mut self, limit: u32) {
        while self.new.at < limit {
            let instruction = self.new.decode();
            if !self.new.is_filler(&instruction) {
                break;
            }
            self.new.at += instruction.len() as u32;
        }
    }

    /// Fill may start with a jump over the rest, and is then skipped only if it is still as it was.
    fn dead_fill(&mut self, range: Range<u32>) {
        if common_filler(&self.old.section.data[self.old.at as usize..]).is_none()
            && self.old.decode().is_jmp_short_or_near()
        {
            let earliest = self.new.at;
            self.skip_filler(self.new.section.len());
            let is_kept = same_bytes(self.old.section, range.clone(), self.new.section, self.new.at);
            self.new.at = if is_kept { self.new.at + range.len() as u32 } else { earliest };
        }
        self.old.at = range.end;
    }

    fn advance(&mut self, old: u32, new: u32, is_data: bool) -> Result<(), Mismatch> {
        let runs = (self.old.matched..self.old.at, self.new.matched..self.new.at);
        match self.segments.last_mut() {
            Some(last)
                if runs.0.is_empty()
                    && runs.1.is_empty()
                    && last.old.len() == last.new.len()
                    && old == new
                    && !is_data =>
            {
                (last.old.end, last.new.end) = (last.old.end + old, last.new.end + new);
            }
            _ => {
                let has_trap = |side: &Side, run| meets_trap(self.object.bitness, &side.section.data, run);
                require(
                    !self.is_live || has_trap(&self.old, runs.0.clone()) == has_trap(&self.new, runs.1.clone()),
                    || Mismatch::Trap(self.place()),
                )?;
                require(
                    is_data
                        || !runs.0.is_empty()
                        || runs.1.is_empty()
                        || !self.lifted.is_within_epilog(self.id.at(self.old.at)),
                    || Mismatch::Epilog(self.place()),
                )?;
                self.segments.push(Segment {
                    old: self.old.at..self.old.at + old,
                    new: self.new.at..self.new.at + new,
                    is_data,
                });
            }
        }
        (self.old.at, self.new.at) = (self.old.at + old, self.new.at + new);
        (self.old.matched, self.new.matched) = (self.old.at, self.new.at);
        Ok(())
    }

    fn instruction(&mut self, old: &Instruction) -> Result<(), Mismatch> {
        require(!old.is_invalid(), || Mismatch::Undecodable(self.place()))?;
        if self.old.is_filler(old) {
            self.old.at += old.len() as u32;
            return Ok(());
        }
        // No instruction starts with the bytes of a different one, so equal bytes mean that no filler comes first.
        if !self.new.section.data[self.new.at as usize..].starts_with(self.old.bytes(old)) {
            self.skip_filler(self.new.section.len());
        }
        self.same_instruction(old)
    }

    fn same_instruction(&mut self, old: &Instruction) -> Result<(), Mismatch> {
        let range = self.old.at..self.old.at + old.len() as u32;
        let field = (is_direct_branch(old) || old.is_ip_rel_memory_operand()).then(|| {
            let fields = self.old.decoder.get_constant_offsets(old);
            if is_direct_branch(old) {
                (fields.immediate_offset(), fields.immediate_size())
            } else {
                (fields.displacement_offset(), 4)
            }
        });
        let new_length = match field.filter(|&(offset, _)| !self.is_relocated(range.start + offset as u32)) {
            Some((offset, size)) => self.same_reference(old, offset as u32, size as u32),
            None => {
                same_bytes(self.old.section, range.clone(), self.new.section, self.new.at).then_some(range.len() as u32)
            }
        };
        let new_length =
            new_length.ok_or_else(|| Mismatch::Instruction { at: self.place(), in_output: self.new.at })?;
        self.advance(range.len() as u32, new_length, false)?;
        self.is_live =
            falls_through(old) && matches!(old.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
        Ok(())
    }

    fn is_relocated(&mut self, field: u32) -> bool {
        let relocs = &self.old.section.relocs;
        self.next_reloc += relocs[self.next_reloc..].iter().take_while(|reloc| reloc.offset < field).count();
        relocs[self.next_reloc..].iter().take_while(|reloc| reloc.offset == field).any(|reloc| reloc.size > 0)
    }

    /// Compares an instruction whose displacement the assembler resolved, and gives its length in the output.
    fn same_reference(&mut self, old: &Instruction, field: u32, size: u32) -> Option<u32> {
        let new = self.new.decode();
        let (start, length) = (self.old.at, old.len() as u32);
        let same = |part: Range<u32>| {
            same_bytes(
                self.old.section,
                start + part.start..start + part.end,
                self.new.section,
                self.new.at + part.start,
            )
        };
        let is_same = if new.code() == old.code() {
            new.len() == old.len() && same(0..field) && same(field + size..length)
        } else {
            let is_jump = old.code().as_near_branch() == new.code().as_near_branch();
            is_jump && prefix_count(old) == prefix_count(&new) && same(0..prefix_count(old))
        };
        let target = |instruction: &Instruction| {
            let address = if is_direct_branch(instruction) {
                instruction.near_branch_target()
            } else {
                instruction.ip_rel_memory_address()
            };
            i64::from(address as i32)
        };
        self.branches.push(Branch { from: self.id.at(start), old: target(old), new: target(&new) });
        is_same.then_some(new.len() as u32)
    }

    /// Bytes that may be data keep their offset modulo the section's alignment, and their size.
    fn opaque(&mut self, piece: &Opaque) -> Result<(), Mismatch> {
        let (align, size) = (self.old.section.align, piece.range.len() as u32);
        let earliest = self.new.at;
        let first = earliest + (piece.range.start.wrapping_sub(earliest) & (align - 1));
        self.skip_filler(self.new.section.len());
        // Filler may run on into the piece, so each aligned offset up to its end is a candidate.
        let mut candidates = (first..=self.new.at).step_by(align as usize);
        let leads_up = |start: u32| meets_trap(self.object.bitness, &self.new.section.data, earliest..start).is_some();
        let start = if piece.content == Content::Code {
            let mut old =
                Decoder::new(self.object.bitness, &self.old.section.data[usizes(&piece.range)], DecoderOptions::NONE);
            let lead = old.iter().take_while(|instruction| is_nop(instruction) || instruction.code() == Code::Int3);
            let lead = lead.map(|instruction| instruction.len() as u32).sum::<u32>();
            candidates.find(|&start| start + lead == self.new.at && leads_up(start))
        } else {
            candidates.find(|&start| {
                same_bytes(self.old.section, piece.range.clone(), self.new.section, start) && leads_up(start)
            })
        };
        self.new.at = start.ok_or_else(|| Mismatch::Data(self.place()))?;
        if piece.content != Content::Code {
            self.advance(size, size, true)?;
        } else {
            self.advance(0, 0, true)?;
        }
        while self.old.at < piece.range.end {
            let instruction = self.old.decode();
            self.same_instruction(&instruction)?;
        }
        self.is_live = false;
        Ok(())
    }
}
