//! Holds the bytes of one fragment's copy against its old code and its edits, a run at a time: rules 2 to 4.

use std::ops::Range;

use iced_x86::{ConstantOffsets, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use padfn_format::move_map::{MovedFragment, Part, Run, RunKind};
use padfn_format::place::Place;
use padfn_ir::{Patch, Patches};
use padfn_lift::decode::{INT3, common_filler, falls_through, is_direct_branch, is_nop};
use padfn_lift::mark;
use padfn_lift::skim::{Kind, Skimmed, skim};
use padfn_lift::text::CodeSection;

use super::copies::Edges;
use super::jumps::{Branch, JMP_REL8, JMP_REL32, Jump};
use super::snippets::{self, Claim};
use super::spans::Twins;
use super::tables::TableUses;
use super::{BITNESS, ENDBR64, Mismatch};
use crate::brought::starts_with_code;

const DISPLACEMENT_SIZE: usize = 4;

/// A run, with its addresses.
#[derive(Clone, Copy)]
struct Placed<'p> {
    old: u64,
    new: u64,
    run: &'p Run,
}

/// The edit of one instruction.
struct Edit<'e> {
    address: u64,
    patch: &'e Patch,
    is_made: bool,
}

struct Walk<'w, 'p> {
    edges: Edges<'w>,
    /// The old addresses of the fragment, and from its start on the bytes of its section.
    fragment: Range<u64>,
    old: &'w [u8],
    /// What lifting knows of that section, and the fragment's offset in it.
    text: &'w CodeSection,
    offset: u32,
    /// Sorted. `None` if the edits are not known.
    edits: Option<Vec<Edit<'p>>>,
    tables: TableUses,
    /// The old instruction that control is on its way to, if it can run off the last run.
    next: Option<u64>,
    /// The old instruction that was checked last.
    last: Option<u64>,
    /// It is a jump whose copy falls into the old target.
    falls_into_target: bool,
    /// The run of code that stands ahead of the next instruction.
    inserted: Option<Placed<'w>>,
    /// The patch whose code has to stand right behind the last instruction.
    owed: Option<&'p Patch>,
    found: Found<'p>,
}

/// What the check of a fragment leaves to others.
#[derive(Default)]
pub(super) struct Found<'p> {
    /// The addresses of the jump tables whose clones the copy uses.
    pub cloned: Vec<u64>,
    pub claims: Vec<Claim<'p>>,
    /// Where added code moves the stack pointer: the old instruction and the new address, and the depth from there on.
    pub steps: Vec<(Twins, i32)>,
}

pub(super) fn check<'p>(
    edges: Edges,
    fragment: &MovedFragment,
    patches: Option<&'p Patches>,
) -> Result<Found<'p>, Mismatch> {
    let (lifted, range) = (edges.moved.lifted, fragment.old.clone());
    let start = lifted.object.locate_code(range.start).ok_or(Mismatch::NotCode(range.start))?;
    let (old, size) = (lifted.object.bytes_at(range.start), range.end - range.start);
    Mismatch::NotCode(range.start).unless(size <= old.len() as u64)?;
    let edit = |(&place, patch): (&Place, _)| Edit { address: lifted.object.address(place), patch, is_made: false };
    let edits = patches.map(|patches| {
        let own = patches.range(start..start.plus(size)).map(|(place, patch)| (place, &**patch));
        own.filter(|(_, patch)| patch.changes_code()).map(edit).collect()
    });
    let mut walk = Walk {
        edges,
        fragment: range,
        old,
        text: lifted.analysis().text(start.section),
        offset: start.offset,
        edits,
        tables: TableUses::default(),
        next: None,
        last: None,
        falls_into_target: false,
        inserted: None,
        owed: None,
        found: Found::default(),
    };
    fragment.parts.iter().try_for_each(|part| walk.part(part))?;
    if let Some(edit) = walk.edits.iter().flatten().find(|edit| !edit.is_made) {
        return Err(Mismatch::MissingEdit(edit.address));
    }
    Ok(Found { cloned: walk.tables.check(edges)?, ..walk.found })
}

/// The first instruction of some bytes, and where its numbers stand. It reads them as AMD's processors do.
fn decode(bytes: &[u8], address: u64) -> (Instruction, ConstantOffsets) {
    let mut decoder = Decoder::with_ip(BITNESS, bytes, address, DecoderOptions::AMD);
    let instruction = decoder.decode();
    (instruction, decoder.get_constant_offsets(&instruction))
}

/// How many bytes of NOPs some code starts with.
fn nop_length(code: &[u8]) -> usize {
    let mut rest = code;
    while !matches!(rest, [] | [INT3, ..] | [JMP_REL8 | JMP_REL32, ..]) {
        let other = || Some(decode(rest, 0).0).filter(is_nop).map(|nop| nop.len());
        let Some(length) = common_filler(rest).or_else(other) else { break };
        rest = &rest[length..];
    }
    code.len() - rest.len()
}

impl<'w, 'p> Walk<'w, 'p> {
    fn part(&mut self, part: &'w Part) -> Result<(), Mismatch> {
        let mut end = part.start;
        self.last = None;
        for (new, run) in part.placed_runs() {
            let placed = Placed { old: self.fragment.start + u64::from(run.old), new, run };
            if run.kind != RunKind::Appended {
                self.owes_nothing()?;
            }
            match run.kind {
                RunKind::Copied | RunKind::Resized => self.own(placed)?,
                RunKind::Inserted => self.insert(placed)?,
                RunKind::Appended => self.append(placed)?,
                RunKind::Glue => self.glue(placed)?,
            }
            end = new + u64::from(run.new_size);
        }
        self.owes_nothing()?;
        self.next.map_or(Ok(()), |at| Err(Mismatch::FallThrough { at, in_output: end }))
    }

    fn owes_nothing(&self) -> Result<(), Mismatch> {
        Mismatch::MissingEdit(self.last.unwrap_or(self.fragment.start)).unless(self.owed.is_none())
    }

    fn new_bytes(&self, placed: Placed) -> &'w [u8] {
        &self.edges.moved.copies.bytes_at(placed.new)[..placed.run.new_size as usize]
    }

    /// The bytes from an address of the fragment to the end of its section.
    fn old_bytes(&self, old: u64) -> &'w [u8] {
        &self.old[(old - self.fragment.start) as usize..]
    }

    fn offset_of(&self, old: u64) -> u32 {
        self.offset + (old - self.fragment.start) as u32
    }

    fn is_proved(&self, old: u64) -> Result<(), Mismatch> {
        Mismatch::NotCode(old).unless(self.fragment.contains(&old) && self.text.has(self.offset_of(old), mark::START))
    }

    /// Whether a trap is there to stop speculation past a return or a jump. Nothing runs it, so nothing runs off it.
    fn is_guard(&self, trap: u64) -> bool {
        let at = self.offset_of(trap);
        let previous = self.text.previous(at).map(|previous| trap - u64::from(at - previous));
        !self.text.has(at, mark::TARGET | mark::NAMED)
            && previous.is_some_and(|it| it >= self.fragment.start && !falls_through(&decode(self.old_bytes(it), it).0))
    }

    /// Control that runs into a run has to be on its way to the instruction that the run names.
    fn arrive(&self, placed: Placed) -> Result<(), Mismatch> {
        match self.next {
            Some(at) if at != placed.old => Err(Mismatch::FallThrough { at, in_output: placed.new }),
            _ => Ok(()),
        }
    }

    fn insert(&mut self, placed: Placed<'w>) -> Result<(), Mismatch> {
        self.arrive(placed)?;
        self.next = Some(placed.old);
        Mismatch::Order(placed.old).unless(self.inserted.replace(placed).is_none())
    }

    fn append(&mut self, placed: Placed) -> Result<(), Mismatch> {
        Mismatch::Order(placed.old).unless(self.inserted.is_none() && self.last == Some(placed.old))?;
        let bytes = self.new_bytes(placed);
        let is_asked_for = match self.edits {
            Some(_) => match self.owed.take() {
                Some(patch) => self.is_declared(placed, patch, true)?,
                None => bytes.is_empty(),
            },
            None => matches!((&bytes[nop_length(bytes)..], self.next), ([], _) | ([INT3], None)),
        };
        Mismatch::Added { at: placed.old, in_output: placed.new }.unless(is_asked_for)
    }

    fn glue(&mut self, placed: Placed) -> Result<(), Mismatch> {
        // A jump to another fragment can only name an instruction of this one, and so names the last.
        let is_leaving = self.last == Some(placed.old) && self.next.is_some_and(|next| !self.fragment.contains(&next));
        if !is_leaving {
            self.arrive(placed)?;
        }
        if placed.old != self.fragment.end && self.next.is_none() {
            self.is_proved(placed.old)?;
        }
        Mismatch::NotCode(placed.old).unless(placed.old <= self.fragment.end)?;
        let bytes = self.new_bytes(placed);
        let nops = nop_length(bytes);
        if nops == bytes.len() {
            return Ok(());
        }
        let (at, in_output) = (self.next.take().unwrap_or(placed.old), placed.new + nops as u64);
        let jump = Jump::read(&bytes[nops..], in_output).filter(|jump| jump.condition.is_none());
        let jump = jump.ok_or(Mismatch::Added { at, in_output })?;
        Mismatch::Order(placed.old).unless(self.inserted.is_none())?;
        self.edges.check(jump.target, at, Mismatch::FallThrough { at, in_output })
    }

    /// A run of the input's own instructions.
    fn own(&mut self, placed: Placed) -> Result<(), Mismatch> {
        let range = placed.old..placed.old + u64::from(placed.run.old_size);
        Mismatch::NotCode(placed.old).unless(!range.is_empty() && range.end <= self.fragment.end)?;
        self.arrive(placed)?;
        let is_relocated =
            self.edges.moved.new.loaded.iter().any(|loaded| loaded.has_relocated_field_in(range.clone()));
        Mismatch::RelocatedOriginal(placed.old).unless(!is_relocated)?;

        let edits = self.edits.as_deref().unwrap_or_default();
        let rank = |address| edits.partition_point(|edit| edit.address < address);
        let own = rank(range.start)..rank(range.end);
        let first = edits[own.clone()].first().filter(|edit| edit.address == range.start).map(|edit| edit.patch);
        self.match_insertion(placed, first.filter(|patch| !patch.before.is_empty()))?;
        self.falls_into_target = false;
        match placed.run.kind {
            RunKind::Copied => self.copied(placed)?,
            _ => self.resized(placed, first)?,
        }

        // Added code stands between runs, so only the first instruction can have any ahead of it, and the last any behind it.
        // What is appended to a jump runs only where the old one was not taken.
        for edit in self.edits.iter_mut().flat_map(|edits| &mut edits[own.clone()]) {
            let Patch { before, removed, after, trampoline, .. } = edit.patch;
            edit.is_made = (before.is_empty() || edit.address == range.start)
                && (after.is_empty() || Some(edit.address) == self.last && !self.falls_into_target)
                && (*removed == 0 || placed.run.new_size == 0)
                && trampoline.is_empty()
                && (edit.address == range.start || Some(edit.address) == self.last);
            self.owed = Some(edit.patch).filter(|_| !after.is_empty());
        }
        self.keeps_guard(range.end, placed.new + u64::from(placed.run.new_size))
    }

    /// A run that ends in a return or a jump has a trap behind it if the old one has, unless an edit says otherwise.
    fn keeps_guard(&self, old_end: u64, new_end: u64) -> Result<(), Mismatch> {
        let is_edited = |edits: &[Edit]| edits.binary_search_by_key(&old_end, |edit| edit.address).is_ok();
        let had_guard = self.next.is_none()
            && self.old_bytes(old_end).starts_with(&[INT3])
            && self.is_proved(old_end).is_ok()
            && self.is_guard(old_end);
        let may_lose = || self.owed.is_some() || self.edits.as_deref().is_some_and(is_edited);
        let has_guard = || self.edges.moved.copies.bytes_at(new_end).starts_with(&[INT3]);
        Mismatch::LostGuard(old_end).unless(!had_guard || has_guard() || may_lose())
    }

    fn match_insertion(&mut self, own: Placed, wanted: Option<&'p Patch>) -> Result<(), Mismatch> {
        let Some(inserted) = self.inserted.take() else {
            return Mismatch::MissingEdit(own.old).unless(wanted.is_none());
        };
        let bytes = self.new_bytes(inserted);
        // An indirect jump or an exception may land on the copy.
        Mismatch::LandingMark(own.old).unless(!self.old_bytes(own.old).starts_with(&ENDBR64))?;
        let is_asked_for = match wanted {
            Some(patch) => self.is_declared(inserted, patch, false)?,
            None => self.edits.is_none() && nop_length(bytes) == bytes.len(),
        };
        Mismatch::Added { at: own.old, in_output: inserted.new }.unless(is_asked_for)
    }

    /// Whether a run is the code that a patch has ahead of its instruction, or behind it. Checks its fixups too.
    fn is_declared(&mut self, placed: Placed, patch: &'p Patch, is_appended: bool) -> Result<bool, Mismatch> {
        let (bytes, lifted) = (self.new_bytes(placed), self.edges.moved.lifted);
        if bytes.len() != patch.code(is_appended).0.len() || !starts_with_code(bytes, patch.code(is_appended)) {
            return Ok(false);
        }
        for fixup in patch.code(is_appended).1 {
            snippets::check(self.edges, (bytes, placed.new, placed.old), fixup, &mut self.found.claims)?;
        }
        if let Some(place) = patch.moves_stack.then(|| lifted.object.locate_code(placed.old)).flatten() {
            let steps = patch.stack_steps(lifted, place, is_appended).into_iter().flatten();
            let twins = |offset: u32| Twins { old: placed.old, new: placed.new + u64::from(offset) };
            self.found.steps.extend(steps.map(|step| (twins(step.offset), step.depth)));
        }
        Ok(true)
    }

    fn copied(&mut self, placed: Placed) -> Result<(), Mismatch> {
        let (old, new) = (self.old_bytes(placed.old), self.edges.moved.copies.bytes_at(placed.new));
        let (size, mut offset) = (placed.run.old_size, 0);
        while offset < size {
            let (at, in_output) = (placed.old + u64::from(offset), placed.new + u64::from(offset));
            self.is_proved(at)?;
            // An instruction within another has to start a run, or an edge to it could not be told from one into the other.
            Mismatch::NotCode(at).unless(offset == 0 || !self.text.has(self.offset_of(at), mark::BODY))?;
            let quick = match (skim(old, offset, BITNESS), new.get(offset as usize..).and_then(<[u8]>::first_chunk)) {
                (Some(before), Some(bytes)) => self.skimmed(before, before.with_bytes(bytes), at, in_output)?,
                _ => None,
            };
            offset += match quick {
                Some(length) => length,
                None => {
                    let length = self.decoded(at, in_output)?;
                    // An inverted jump falls into its old target, so it has to end its run.
                    Mismatch::Order(at).unless(!self.falls_into_target || offset + length == size)?;
                    length
                }
            };
            self.last = Some(at);
            Mismatch::NotCode(at).unless(offset <= size)?;
        }
        Ok(())
    }

    /// Compares an instruction with its copy, and gives its length. `None` if that takes a decoder.
    #[inline(always)]
    fn skimmed(&mut self, before: Skimmed, after: Skimmed, at: u64, in_output: u64) -> Result<Option<u32>, Mismatch> {
        let bytes_below = |count: u32| (1u128 << (8 * count)) - 1;
        let differing =
            (u128::from_le_bytes(*before.bytes) ^ u128::from_le_bytes(*after.bytes)) & bytes_below(before.len);
        let (kind, end) = (before.kind(), at + u64::from(before.len));
        if matches!(kind, Kind::Plain | Kind::Return) {
            if differing != 0 {
                return Ok(None);
            }
        } else {
            let (field, size) = before.relative_field();
            if differing & !(bytes_below(size) << (8 * field)) != 0 {
                return Ok(None);
            }
            let old = end.wrapping_add_signed(before.distance());
            let new = (in_output + u64::from(before.len)).wrapping_add_signed(after.distance());
            let astray = Mismatch::Target { at, in_output };
            match kind {
                Kind::Relative => self.tables.note(old, new, astray),
                Kind::Call => self.call(at..end, old, new, astray)?,
                _ => self.edges.check(new, old, astray)?,
            }
        }
        self.next = (!matches!(kind, Kind::Jump | Kind::Return)).then_some(end);
        Ok(Some(before.len))
    }

    fn call(&self, call: Range<u64>, old: u64, new: u64, astray: Mismatch) -> Result<(), Mismatch> {
        Mismatch::KnowsOwnAddress(call.start).unless(old != call.end || call.end == self.fragment.end)?;
        self.edges.check(new, old, astray)
    }

    /// As [`Self::skimmed`], for any instruction.
    fn decoded(&mut self, at: u64, in_output: u64) -> Result<u32, Mismatch> {
        let (old, new) = (self.old_bytes(at), self.edges.moved.copies.bytes_at(in_output));
        let differs = Mismatch::Instruction { at, in_output };
        if let Some(length) = common_filler(old) {
            differs.unless(new.starts_with(&old[..length]))?;
            self.next = (old[0] != INT3 || !self.is_guard(at)).then_some(at + length as u64);
            return Ok(length as u32);
        }
        if let Some((length, branch)) = Branch::of_same_size(old, at, new, in_output) {
            return self.follow(branch, at..at + u64::from(length), in_output).map(|()| length);
        }
        let (before, fields) = decode(old, at);
        let (length, is_branch) = (before.len(), is_direct_branch(&before));
        differs.unless(!before.is_invalid() && new.len() >= length)?;
        if before.is_jcc_short_or_near() {
            let branch = Branch::of_any(before, &new[..length], in_output).ok_or(differs)?;
            return self.follow(branch, at..before.next_ip(), in_output).map(|()| length as u32);
        }
        // Only a relative operand may differ, or the address of a jump table.
        let field = match fields.displacement_size() {
            _ if is_branch => fields.immediate_offset()..length,
            DISPLACEMENT_SIZE => fields.displacement_offset()..fields.displacement_offset() + DISPLACEMENT_SIZE,
            _ => length..length,
        };
        differs.unless(old[..field.start] == new[..field.start] && old[field.end..length] == new[field.end..length])?;
        if is_branch || before.is_ip_rel_memory_operand() || old[field.clone()] != new[field] {
            let (after, astray) = (decode(new, in_output).0, Mismatch::Target { at, in_output });
            let (old, new) = (before.near_branch_target(), after.near_branch_target());
            match before.flow_control() {
                _ if !is_branch => {
                    self.tables.note(before.memory_displacement64(), after.memory_displacement64(), astray)
                }
                FlowControl::Call => self.call(at..before.next_ip(), old, new, astray)?,
                _ => self.edges.check(new, old, astray)?,
            }
        }
        // In a user's process `hlt` faults, and the fault leaves the instruction pointer on it.
        self.next = (falls_through(&before) && before.mnemonic() != Mnemonic::Hlt).then_some(before.next_ip());
        Ok(length as u32)
    }

    /// One instruction that is gone, or a jump that is encoded anew.
    fn resized(&mut self, placed: Placed, patch: Option<&Patch>) -> Result<(), Mismatch> {
        let Placed { old: at, new: in_output, run } = placed;
        self.is_proved(at)?;
        let (old, new) = (&self.old_bytes(at)[..run.old_size as usize], self.new_bytes(placed));
        let (end, differs) = (at + old.len() as u64, Mismatch::Instruction { at, in_output });
        let plain = Jump::read(old, at);
        let before = plain.is_none().then(|| decode(old, at).0);
        Mismatch::NotCode(at).unless(before.is_none_or(|it| !it.is_invalid() && it.len() == old.len()))?;
        self.last = Some(at);

        let is_removed = match self.edits {
            Some(_) => patch.is_some_and(|patch| patch.removed > 0),
            None => before.is_some_and(|before| is_nop(&before)),
        };
        if is_removed {
            self.next = patch.is_none_or(|patch| !patch.is_replaced || patch.runs_on(BITNESS)).then_some(end);
            return Mismatch::MissingEdit(at).unless(new.is_empty());
        }
        let branch = match (plain, Jump::read(new, in_output)) {
            (Some(Jump { condition: None, target }), _) if new.is_empty() => Branch::Dropped { target },
            (Some(before), Some(after)) => Branch::of_plain(before, after).ok_or(differs)?,
            _ => Branch::of_any(decode(old, at).0, new, in_output).ok_or(differs)?,
        };
        self.follow(branch, at..end, in_output)
    }

    /// Checks the edge that the copy of a jump takes, and notes where it falls through to.
    fn follow(&mut self, branch: Branch, jump: Range<u64>, in_output: u64) -> Result<(), Mismatch> {
        let astray = Mismatch::Target { at: jump.start, in_output };
        self.falls_into_target = !matches!(branch, Branch::Kept { .. });
        self.next = match branch {
            Branch::Dropped { target } => Some(target),
            Branch::Inverted { target, new } => self.edges.check(new, jump.end, astray).map(|()| Some(target))?,
            Branch::Kept { target, new, is_conditional } => {
                self.edges.check(new, target, astray).map(|()| is_conditional.then_some(jump.end))?
            }
        };
        Ok(())
    }
}
