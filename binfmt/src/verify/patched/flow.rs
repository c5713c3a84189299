//! Runs the changed code of two linked files side by side.
//!
//! From each way into a changed stretch, both have to meet the same instructions, NOPs and plain jumps aside, until they
//! return or are at the same unchanged address. Each new instruction has to unwind as the old one that it leads to.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction};

use super::Growth;
use crate::lift::decode::{falls_through, is_call, is_landing_mark, is_nop};
use crate::lift::mark;
use crate::lift::{Patches, Program};
use crate::metadata::Frame;
use crate::metadata::state::{self, State};
use crate::model::{Object, Place, Role, SectionId};
use crate::sorted::Sorted;
use crate::verify::{Verdict, require};

/// Changes that are no further apart than this are one stretch, as a byte between them may be the same by chance.
const SLACK: u32 = 8;
const SPIN_LIMIT: usize = 1 << 12;
/// How far an edit may lie ahead of the next instruction that is kept.
const NEAR: u32 = 256;
const RECENT_LIMIT: usize = 256;
const CHUNK: usize = 64;

/// The runs of offsets at which two sections of one size differ.
fn differences(old: &[u8], new: &[u8]) -> impl Iterator<Item = u32> {
    let chunks = old.chunks(CHUNK).zip(new.chunks(CHUNK)).enumerate().filter(|(_, (old, new))| old != new);
    chunks.flat_map(|(nth, (old, new))| {
        (0..old.len()).filter(|&at| old[at] != new[at]).map(move |at| (nth * CHUNK + at) as u32)
    })
}

struct Run<'r> {
    program: &'r Program<'r>,
    old: &'r Object<'r>,
    new: &'r Object<'r>,
    old_unwinding: Unwinding<'r>,
    new_unwinding: Unwinding<'r>,
    patches: &'r Patches<'r>,
    /// Addresses, sorted.
    stretches: Vec<Range<u64>>,
    growth: Growth,
}

pub(super) fn compare(
    program: &Program,
    (new, frames): (&Object, &Sorted<Frame>),
    patches: &Patches,
) -> Verdict<Growth> {
    let old = program.object;
    let mut run = Run {
        program,
        old,
        new,
        old_unwinding: Unwinding::new(old, program.frames()),
        new_unwinding: Unwinding::new(new, frames),
        patches,
        stretches: Vec::new(),
        growth: Growth::default(),
    };
    let mut roots = Vec::new();
    for (id, section) in old.sections_with(Role::Code) {
        let mut stretches: Vec<Range<u32>> = Vec::new();
        for at in differences(&section.data, &new.section(id).data) {
            run.may_change(id.at(at))?;
            match stretches.last_mut() {
                Some(last) if at - last.end < SLACK => last.end = at + 1,
                _ => stretches.push(at..at + 1),
            }
        }
        for stretch in stretches {
            let start = run.find_roots(id, &stretch, &mut roots);
            run.stretches.push(old.address(id.at(start))..old.address(id.at(stretch.end)));
        }
    }
    run.stretches.sort_by_key(|stretch| stretch.start);
    roots.into_iter().try_for_each(|root| run.side_by_side(root))?;
    Ok(run.growth)
}

fn decode(object: &Object, address: u64) -> Instruction {
    let bytes = if object.locate_code(address).is_some() { object.bytes_at(address) } else { &[] };
    Decoder::with_ip(object.bitness, bytes, address, DecoderOptions::NONE).decode()
}

/// Where control goes from an instruction that does nothing else.
fn passes_on(instruction: &Instruction) -> Option<u64> {
    if instruction.is_jmp_short_or_near() {
        Some(instruction.near_branch_target())
    } else {
        is_nop(instruction).then(|| instruction.next_ip())
    }
}

/// Whether control that goes to an address meets nothing but NOPs and jumps.
fn spins(object: &Object, address: u64) -> bool {
    std::iter::successors(Some(address), |&at| passes_on(&decode(object, at))).nth(SPIN_LIMIT).is_some()
}

/// What one file's unwind tables say.
struct Unwinding<'u> {
    object: &'u Object<'u>,
    frames: &'u Sorted<Frame>,
    /// The states of some frames that were asked about lately, by their positions.
    recent: HashMap<usize, Option<Vec<(u32, State)>>>,
}

impl<'u> Unwinding<'u> {
    fn new(object: &'u Object, frames: &'u Sorted<Frame>) -> Self {
        Self { object, frames, recent: HashMap::default() }
    }

    fn state_at(&mut self, address: u64) -> Option<State> {
        let place = self.object.locate_code(address)?;
        let before = self.frames.up_to(place);
        let Some(frame) =
            before.last().filter(|frame| frame.section == place.section && place.offset < frame.range.end)
        else {
            return Some(if self.object.is_win64() { State::Entry } else { State::Unknown });
        };
        if self.recent.len() > RECENT_LIMIT {
            self.recent.clear();
        }
        let states = self.recent.entry(before.len()).or_insert_with(|| state::states(self.object, frame)).as_ref()?;
        Some(states[..states.partition_point(|&(at, _)| at <= place.offset)].last()?.1)
    }
}

impl Run<'_> {
    /// The start of the dead fill that holds a place.
    fn fill_holding(&self, place: Place) -> Option<Place> {
        let fills = &self.program.analysis().text(place.section).fills;
        let fill = fills.get(fills.partition_point(|fill| fill.range.end <= place.offset))?;
        (fill.range.start <= place.offset).then(|| place.section.at(fill.range.start))
    }

    fn may_change(&self, place: Place) -> Verdict {
        let is_code = self.program.analysis().text(place.section).has(place.offset, mark::START | mark::BODY);
        require!(
            is_code || self.fill_holding(place).is_some(),
            "{}: bytes differ that are neither known code nor dead fill",
            self.old.show(place)
        );
        let address = self.old.address(place);
        require!(
            self.old.loaded.iter().all(|loaded| !loaded.has_fixup_in(address..address + 1)),
            "{}: bytes differ that the loader relocates",
            self.old.show(place)
        );
        Ok(())
    }

    /// Adds the ways into a stretch, and tells where its first instruction starts.
    fn find_roots(&self, id: SectionId, stretch: &Range<u32>, roots: &mut Vec<Place>) -> u32 {
        let (text, data) = (self.program.analysis().text(id), &self.old.section(id).data);
        let first = if text.has(stretch.start, mark::BODY) {
            text.previous(stretch.start).unwrap_or(stretch.start)
        } else {
            stretch.start
        };
        let is_way_in = |&at: &u32| {
            at == first
                || text.has(at, mark::TARGET | mark::NAMED | mark::ENTRY)
                || data[at as usize] != 0xcc && self.program.is_exposed(id.at(at))
        };
        roots
            .extend((first..stretch.end).filter(|&at| text.has(at, mark::START)).filter(is_way_in).map(|at| id.at(at)));
        first
    }

    fn is_in_stretch(&self, address: u64) -> bool {
        self.stretches[..self.stretches.partition_point(|stretch| stretch.start <= address)]
            .last()
            .is_some_and(|stretch| address < stretch.end)
    }

    fn side_by_side(&mut self, root: Place) -> Verdict {
        let start = self.old.address(root);
        let (first, other) = (decode(self.old, start), decode(self.new, start));
        require!(!is_landing_mark(&first) || first == other, "{}: the landing mark has gone", self.old.show(root));
        // The last member says that no jump has been taken in the output.
        let (mut pending, mut seen) = (vec![(start, start, true)], HashSet::default());
        while let Some((old, new, is_home)) = pending.pop() {
            if old == new && !self.is_in_stretch(old) || !seen.insert((old, new)) {
                continue;
            }
            let before = decode(self.old, old);
            let is_removed = || {
                self.old
                    .locate_code(old)
                    .and_then(|place| self.patches.get(&place))
                    .is_some_and(|patch| patch.removed > 0)
            };
            if let Some(next) = passes_on(&before).or_else(|| is_removed().then(|| before.next_ip())) {
                pending.push((next, new, is_home));
                continue;
            }
            let after = decode(self.new, new);
            require!(
                !after.is_jmp_short_or_near() || !spins(self.new, new),
                "{}: the output loops here",
                self.old.show(root)
            );
            let place = self.old.locate_code(old).unwrap_or(root);
            self.check_place(&after, place, is_home)?;
            if let Some(next) =
                passes_on(&after).or_else(|| self.is_inserted(place, &before, &after).then(|| after.next_ip()))
            {
                pending.push((old, next, is_home && !after.is_jmp_short_or_near()));
                continue;
            }
            let mut opposite = before;
            opposite.negate_condition_code();
            let (taken, not_taken) = ((after.near_branch_target(), false), (after.next_ip(), is_home));
            let ways = match before.is_jcc_short_or_near() && after.is_jcc_short_or_near() {
                true if before.condition_code() == after.condition_code() => Some([taken, not_taken]),
                true if opposite.condition_code() == after.condition_code() => Some([not_taken, taken]),
                _ => (before == after && !before.is_invalid() && (old == new || !is_call(&before)))
                    .then_some([taken, not_taken]),
            };
            let [taken, not_taken] = ways.ok_or_else(|| {
                format!("{}: the instruction differs in the output, at {new:#x}", self.old.show(place))
            })?;
            if before.flow_control() == FlowControl::ConditionalBranch {
                pending.push((before.near_branch_target(), taken.0, taken.1));
            }
            let text = self.program.analysis().text(place.section);
            let is_followed = text.has(place.offset + before.len() as u32, mark::START)
                && (falls_through(&before) || self.is_guarded(place, &before));
            pending.extend(
                is_followed
                    .then_some((before.next_ip(), not_taken.0, not_taken.1))
                    .filter(|_| before.code() != Code::Int3),
            );
        }
        Ok(())
    }

    /// Whether a trap follows a return as a part of it.
    fn is_guarded(&self, place: Place, instruction: &Instruction) -> bool {
        let end = place.offset + instruction.len() as u32;
        self.old.section(place.section).data.get(end as usize) == Some(&0xcc)
            && !self.program.analysis().text(place.section).has(end, mark::AFTER_STOP | mark::TARGET)
    }

    /// Whether an instruction of the output is one that was declared near `place`, and not the input's own.
    fn is_inserted(&self, place: Place, old: &Instruction, new: &Instruction) -> bool {
        let near =
            self.patches.range(place.section.at(place.offset.saturating_sub(NEAR))..=place).map(|(_, patch)| patch);
        let declared = near.flat_map(|patch| [&patch.before, &patch.after]);
        let mut declared = declared.flat_map(|bytes| Decoder::new(self.old.bitness, bytes, DecoderOptions::NONE));
        old != new && declared.any(|declared| declared == *new)
    }

    /// Checks that an instruction of the output may stand where it does, on the way to the input's at `place`.
    fn check_place(&mut self, new: &Instruction, place: Place, is_home: bool) -> Verdict {
        let (start, length) = (new.ip(), new.len());
        if self.old.locate_code(start).is_some()
            && self.old.bytes_at(start).get(..length) == self.new.bytes_at(start).get(..length)
            && !self.is_in_stretch(start)
        {
            return Ok(());
        }
        let last = self.old.locate_code(new.next_ip().wrapping_sub(1));
        let fill = last.and_then(|last| self.fill_holding(last));
        if let Some((fill, last)) = fill.zip(last).filter(|_| is_home) {
            let end = self.growth.entry(fill).or_default();
            *end = (last.offset + 1).max(*end);
        }
        if fill.is_none() && start == self.old.address(place)
            || self.old.bytes_at(start).get(..length) == self.new.bytes_at(start).get(..length) && fill.is_none()
        {
            return Ok(());
        }
        let wanted = self.old_unwinding.state_at(self.old.address(place));
        let is_return = decode(self.old, self.old.address(place)).flow_control() == FlowControl::Return;
        let found = self
            .new_unwinding
            .state_at(start)
            .filter(|&state| Some(state) == self.new_unwinding.state_at(new.next_ip() - 1));
        let is_at_entry_state = is_return && found == Some(State::Entry);
        let breaks_epilog = is_nop(new) && self.program.is_within_epilog(place);
        let was_jump = fill.is_none() && decode(self.old, start).is_jmp_short_or_near();
        let own = self.old_unwinding.state_at(start).filter(|_| (is_home || was_jump) && new.is_jmp_short_or_near());
        require!(
            new.code() == Code::Int3
                || is_at_entry_state
                || (found == wanted || found == own || wanted == Some(State::Unknown)) && !breaks_epilog,
            "{}: the unwind tables are wrong for the code at {start:#x} that leads here",
            self.old.show(place)
        );
        Ok(())
    }
}
