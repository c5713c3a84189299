//! Puts code into a patch or takes it out, and keeps the references of the snippets around it true.
//!
//! A fixup and an [`Aim::Inside`] count back from the end of their part, so they change only with what lies behind them. A
//! reference to a label has no fixup, and is encoded anew if the change falls between it and the label.

use iced_x86::{Decoder, DecoderOptions};
use padfn_format::Reason;
use padfn_format::bytes::write_uint;
use padfn_format::place::Place;
use padfn_lift::decode::{OPERAND_NOP, is_direct_branch};

use super::patch::Patch;
use super::{Function, InstId, Part};
use crate::snippet::POP_AND_LEA;
use crate::snippet::target::{Aim, Fixup, Form};

/// A change at the instruction `at`: so many bytes go, and others come.
pub(super) struct Splice {
    pub at: InstId,
    pub removed: usize,
    pub bytes: Vec<u8>,
    pub fixups: Vec<Fixup>,
    /// What led to the instruction leads to the new code.
    pub takes_over: bool,
}

impl Splice {
    pub fn ahead_of(at: InstId, bytes: Vec<u8>) -> Self {
        Self { at, removed: 0, bytes, fixups: Vec::new(), takes_over: true }
    }
}

/// What a change ahead of an instruction does to the points within that code.
#[derive(Clone, Copy)]
pub(super) struct Shift {
    at: InstId,
    growth: i64,
    takes_over: bool,
}

impl Shift {
    fn follow(self, fixup: &mut Fixup) {
        if let Aim::Inside { place, ahead } = &mut fixup.aim
            && (*place, Part::Main) == (self.at.place, self.at.part)
            && (*ahead > self.at.bytes_ahead() || *ahead == self.at.bytes_ahead() && self.takes_over)
        {
            *ahead = (i64::from(*ahead) + self.growth) as u32;
        }
    }
}

pub(super) fn splice<'f>(function: &'f mut Function, mut change: Splice) -> &'f mut Patch {
    let (InstId { place, part, .. }, ahead) = (change.at, change.at.bytes_ahead());
    let growth = change.bytes.len() as i64 - change.removed as i64;
    let shift = |distance: &mut u32| *distance = (i64::from(*distance) + growth) as u32;
    let own = Shift { at: change.at, growth, takes_over: change.takes_over };
    for source in function.aimed_from.get(&place).into_iter().flatten() {
        function.patches.get_mut(source).into_iter().flat_map(|patch| &mut patch.fixups).for_each(|it| own.follow(it));
    }
    // The new code's targets are as they were ahead of all the edits of its pass.
    if let Some(shifts) = &mut function.shifts {
        shifts.push(own);
        for fixup in change.fixups.iter_mut().filter(|fixup| matches!(fixup.aim, Aim::Inside { .. })) {
            shifts.iter().for_each(|shift| shift.follow(fixup));
        }
    }
    let (bitness, patch) = (function.bitness(), function.patches.entry(place).or_default());
    let at = patch.part(part).len().saturating_sub(ahead as usize);
    if patch.is_snippet {
        if [at, at + change.removed].into_iter().any(|cut| is_within_sequence(bitness, patch, part, cut)) {
            patch.refusal.get_or_insert(Reason::FixedSequence);
        }
        if patch.has_labels && !follow_labels(bitness, patch, &change, at, growth) {
            patch.refusal.get_or_insert(Reason::BranchRange);
        }
        let is_in_part = |fixup: &Fixup| part != Part::Trampoline && fixup.is_appended == (part == Part::After);
        let gone = ahead + 1 - change.removed as u32..=ahead;
        patch.fixups.retain(|fixup| !is_in_part(fixup) || !gone.contains(&fixup.ahead));
        patch.fixups.iter_mut().filter(|it| is_in_part(it) && it.ahead > ahead).for_each(|it| shift(&mut it.ahead));
    }
    for fixup in &mut change.fixups {
        (fixup.ahead, fixup.is_appended) = (fixup.ahead + ahead, part == Part::After);
    }
    // Most patches are made by one edit, whose vectors they take over with no spare room.
    if patch.part(part).is_empty() {
        *patch.part_mut(part) = change.bytes;
    } else {
        patch.part_mut(part).splice(at..at + change.removed, change.bytes);
    }
    if patch.fixups.is_empty() {
        patch.fixups = change.fixups;
    } else {
        patch.fixups.append(&mut change.fixups);
    }
    patch
}

/// Where all the code that a snippet aims into has been taken out again, makes it aim at the input's instruction.
pub(super) fn settle_aims(function: &mut Function) {
    let is_bare = |place: Place| function.patches.get(&place).is_none_or(|patch| patch.before.is_empty());
    let bare = function.aimed_from.iter().filter(|&(&place, _)| is_bare(place));
    let pairs: Vec<_> = bare.flat_map(|(&place, sources)| sources.iter().map(move |&source| (place, source))).collect();
    for (place, source) in pairs {
        let fixups = function.patches.get_mut(&source).into_iter().flat_map(|patch| &mut patch.fixups);
        fixups
            .filter(|fixup| fixup.aim == Aim::Inside { place, ahead: 0 })
            .for_each(|fixup| fixup.aim = Aim::Code(place));
    }
}

/// Whether the instruction at an offset of added code counts on the return address of the call ahead of it. The operands of a
/// call out do, and so do the `pop` and the `lea` with which i386 code finds an address.
fn is_within_sequence(bitness: u32, patch: &Patch, part: Part, offset: usize) -> bool {
    let code = patch.part(part);
    let follows_call = |fixup: &Fixup| {
        let pop = fixup.field(code.len()).end.wrapping_sub(POP_AND_LEA as usize);
        fixup.form == Form::Relative && matches!(offset.wrapping_sub(pop), 0 | 1)
    };
    code[offset..].starts_with(&OPERAND_NOP) || bitness == 32 && patch.fixups_in(part).any(follows_call)
}

/// False if a short jump no longer reaches its label.
fn follow_labels(bitness: u32, patch: &mut Patch, change: &Splice, at: usize, growth: i64) -> bool {
    let (part, old) = (change.at.part, patch.part(change.at.part).to_vec());
    let mut decoder = Decoder::new(bitness, &old, DecoderOptions::NONE);
    let mut all_reach = true;
    while decoder.can_decode() {
        let instruction = decoder.decode();
        let (fields, start) = (decoder.get_constant_offsets(&instruction), instruction.ip() as usize);
        let (target, field, size) = match is_direct_branch(&instruction) {
            true => (instruction.near_branch_target(), start + fields.immediate_offset(), fields.immediate_size()),
            false if instruction.is_ip_rel_memory_operand() => {
                (instruction.ip_rel_memory_address(), start + fields.displacement_offset(), 4)
            }
            false => continue,
        };
        if patch.fixups_in(part).any(|fixup| fixup.field(old.len()).start == field) {
            continue;
        }
        let is_target_behind = target > at as u64 || target == at as u64 && !change.takes_over;
        let moved = growth * (i64::from(is_target_behind) - i64::from(start >= at));
        let distance = target as i64 - instruction.next_ip() as i64 + moved;
        all_reach &= size > 1 || i8::try_from(distance).is_ok();
        write_uint(&mut patch.part_mut(part)[field..field + size], distance as u64);
    }
    all_reach
}
