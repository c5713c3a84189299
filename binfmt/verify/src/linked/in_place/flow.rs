//! Runs the changed code of two linked files side by side.
//!
//! # What it proves
//!
//! Wherever control enters the output, it runs the instructions that the input would have run with the declared edits made,
//! and the unwind tables are true at each of them. Each edit is made once, at its place, on every path that it was asked for.
//! A breakpoint on a line is hit when it was hit before. With no edits to go by, any NOPs may differ, and lines are not checked.
//!
//! # The rules
//!
//! Outside the stretches of [`Changes`] the files are equal and no edit applies. So it is enough to start at each entry of a
//! stretch, at the same address in both files, and to follow every path until it ends or both are at the same address outside.
//!
//! A path is cut into gaps, which hold only NOPs and plain jumps, and the instructions between them.
//!
//! 1. The instruction behind a gap is the same in both, with the same operand addresses. A conditional jump may be inverted,
//!    and both its edges are followed. A call keeps its address, as that is what it pushes.
//! 2. A gap in the output has as many bytes of NOPs as the edited input has, apart from delays.
//! 3. Beyond those it has at most the NOPs of the delays in that gap. If the path comes from a predecessor that a delay lists,
//!    it has all of them, less what the jumps that were added since the path left its old addresses stand for.
//!    `edits.rs` names the two other places at which a delay may stand, both on all of its paths.
//! 4. The output passes each address in the gap at which a line may start, and changes no fill that a row names.
//! 5. A changed instruction has the CFI row of the old one that it stands for or leads to. On Win64 no NOP enters an epilog.
//! 6. What is appended to a return or a jump stands right behind it.
//! 7. The walk has come to every edit and every listed predecessor, so that none of these rules holds for want of a path.
//! 8. No path uses dead fill that a jump into moved code has taken. The walk sees the output with those jumps undone.

use std::ops::Range;

use foldhash::HashSet;
use iced_x86::{Code, FlowControl, Instruction};
use padfn_format::model::Object;
use padfn_format::place::Place;
use padfn_lift::decode::{INT3, falls_through, is_landing_mark, is_nop};
use padfn_lift::{Lifted, mark};
use rayon::prelude::*;

use super::cfi_rows::{Row, Tables};
use super::changes::Changes;
use super::edits::{Cursor, Edited, GAP_LIMIT, Gap, Next};
use super::{Declared, Growth, Mismatch, Output};
use crate::linked::code::{decode, fill_holding, is_inverted, is_plain_jump, is_unchanged};

/// How many entries a thread takes at a time. Paths from different entries seldom meet, so each batch is walked by itself.
const BATCH: usize = 256;

/// Where a path stands in both files.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Point {
    old: Cursor,
    new: u64,
    /// The output's path has not jumped since it was last among the input's instructions. If it runs on into dead fill, the
    /// function has grown.
    is_inline: bool,
    /// How many more jumps it has taken than the input's, since both were last at one address. It saturates, so that there
    /// are finitely many points.
    added_jumps: i8,
}

struct Walk<'w> {
    lifted: &'w Lifted<'w>,
    old: &'w Object<'w>,
    new: &'w Object<'w>,
    edited: &'w Edited<'w>,
    /// Whether the edits are known, so that NOPs are counted.
    is_exact: bool,
    changes: &'w Changes,
    planted: &'w [Range<u64>],
    old_tables: Tables<'w>,
    new_tables: Tables<'w>,
    /// The addresses of the input that the walk has come to.
    reached: Vec<u64>,
    pending: Vec<Point>,
    /// The current gap in the edited input, and the instructions of the output's with the one that ends it.
    gap: Gap,
    trail: Vec<Instruction>,
    growth: Growth,
}

pub(crate) fn compare(lifted: &Lifted, output: Output, declared: Option<Declared>) -> Result<Growth, Mismatch> {
    let Output { object: new, frames, planted } = output;
    let (old, edited) = (lifted.object, Edited::new(lifted, new, declared));
    let watched = edited.watched();
    let changes = Changes::find(lifted, new, &watched, declared.map(|declared| declared.lines))?;
    let walk_from = |entries: &[u64]| {
        let mut walk = Walk {
            lifted,
            old,
            new,
            edited: &edited,
            is_exact: declared.is_some(),
            changes: &changes,
            planted,
            old_tables: Tables::new(old, lifted.frames()),
            new_tables: Tables::new(new, frames),
            reached: Vec::new(),
            pending: Vec::new(),
            gap: Gap::default(),
            trail: Vec::new(),
            growth: Growth::default(),
        };
        let mut seen = HashSet::default();
        entries.iter().try_for_each(|&entry| walk.follow_all(entry, &mut seen))?;
        walk.reached.retain(|address| watched.binary_search(address).is_ok());
        Ok((walk.reached, walk.growth))
    };
    let batches: Vec<Result<_, Mismatch>> = changes.entries.par_chunks(BATCH).map(walk_from).collect();
    let (mut reached, mut growth) = (HashSet::default(), Growth::default());
    for batch in batches {
        let (more_reached, more_growth) = batch?;
        reached.extend(more_reached);
        for (fill, end) in more_growth {
            let known = growth.entry(fill).or_default();
            *known = end.max(*known);
        }
    }
    let unreached = watched.into_iter().find(|address| !reached.contains(address));
    unreached.map_or(Ok(growth), |address| Err(Mismatch::Unreached(address)))
}

impl Walk<'_> {
    fn follow_all(&mut self, entry: u64, seen: &mut HashSet<Point>) -> Result<(), Mismatch> {
        let first = decode(self.old, entry);
        Mismatch::LandingMark(entry).unless(!is_landing_mark(&first) || first == decode(self.new, entry))?;
        self.pending.push(Point::entering(entry));
        while let Some(mut point) = self.pending.pop() {
            if point.old.is_arrival() && point.old.address == point.new {
                if !self.changes.holds(point.new) {
                    continue;
                }
                (point.is_inline, point.added_jumps) = (true, 0);
            }
            if seen.insert(point) {
                self.step(point)?;
            }
        }
        Ok(())
    }

    /// Checks one gap and the instruction behind it, and notes where the path goes on.
    fn step(&mut self, point: Point) -> Result<(), Mismatch> {
        let next = self.edited.read(point.old, &mut self.gap);
        self.read_trail(point.new);
        let (wanted, old) = match next {
            Next::Own(wanted, old) | Next::Added(wanted, old) => (wanted, old),
            Next::Endless(address) => {
                Mismatch::Loop(point.old.address).unless(self.trail.iter().any(|passed| passed.ip() == address))?;
                self.pending.push(Point::entering(address));
                return Ok(());
            }
        };
        let (at, found) = (wanted.ip(), self.trail[self.trail.len() - 1]);
        Mismatch::Loop(at).unless(passes_on(&found).is_none())?;
        let is_added = matches!(next, Next::Added(..));
        Mismatch::MissingInstruction(at).unless(!is_added || wanted == found)?;
        let is_inverted = is_inverted(&wanted, &found).ok_or(Mismatch::Instruction { at, in_output: found.ip() })?;

        let jumps = self.trail.iter().filter(|passed| passed.is_jmp_short_or_near()).count() as i32;
        let added_jumps = i32::from(point.added_jumps) + jumps - self.gap.jumps;
        if self.is_exact {
            self.check_gap(at, added_jumps.max(0) as u32)?;
        }
        let is_inline = self.check_trail(&wanted, point.is_inline)?;
        let added_jumps = added_jumps.clamp(i8::MIN.into(), i8::MAX.into()) as i8;
        let behind = Point { old, new: found.next_ip(), is_inline, added_jumps };
        if is_added {
            self.pending.push(behind);
            return Ok(());
        }
        self.go_on(&wanted, &found, is_inverted, behind)
    }

    /// Reads the output up to the next instruction that does something, or for longer than any gap of the input is followed.
    fn read_trail(&mut self, start: u64) {
        let following = |instruction: &Instruction| passes_on(instruction).map(|next| decode(self.new, next));
        self.trail.clear();
        self.trail.extend(std::iter::successors(Some(decode(self.new, start)), following).take(2 * GAP_LIMIT));
    }

    /// Rules 2 to 4, for the gap that ends at `at`.
    fn check_gap(&mut self, at: u64, added_jumps: u32) -> Result<(), Mismatch> {
        let gap = &self.gap;
        let nops: u32 = self.trail.iter().filter(|passed| is_nop(passed)).map(|nop| nop.len() as u32).sum();
        let delay = nops.checked_sub(gap.nops).ok_or(Mismatch::TooFewNops(at))?;
        Mismatch::TooManyNops(at).unless(delay <= gap.allowed_delay)?;
        Mismatch::TooFewNops(at)
            .unless(delay.saturating_add(added_jumps.saturating_mul(gap.nops_per_jump)) >= gap.needed_delay)?;
        // Both lists are in the order of the path.
        let mut passed = self.trail.iter().map(Instruction::ip);
        for &start in &gap.line_starts {
            Mismatch::LineStart(start).unless(passed.any(|address| address == start))?;
        }
        self.reached.extend(&gap.arrivals);
        Ok(())
    }

    /// Follows the edges of an instruction of the input. `behind` is the point that both reach by falling through.
    fn go_on(
        &mut self,
        old: &Instruction,
        new: &Instruction,
        is_inverted: bool,
        mut behind: Point,
    ) -> Result<(), Mismatch> {
        let at = old.ip();
        if old.flow_control() == FlowControl::ConditionalBranch {
            let mut taken = Point { new: new.near_branch_target(), is_inline: false, ..behind };
            if is_inverted {
                std::mem::swap(&mut taken, &mut behind);
            }
            self.pending.push(Point { old: Cursor::arriving(old.near_branch_target(), Some(at)), ..taken });
        }
        if !falls_through(old) {
            let appended = self.edited.appended(at);
            Mismatch::MissingInstruction(at).unless(self.new.bytes_at(behind.new).starts_with(appended))?;
            self.keeps_off_planted_jumps(behind.new..behind.new.wrapping_add(appended.len() as u64))?;
            behind.old = Cursor::arriving(old.next_ip(), Some(at));
            behind.new = behind.new.wrapping_add(appended.len() as u64);
            if behind.is_inline && !appended.is_empty() {
                self.note_growth(behind.new);
            }
        }
        let Some(next) = self.old.locate_code(old.next_ip()) else { return Ok(()) };
        let text = self.lifted.analysis().text(next.section);
        let goes_on = match old.code() {
            // A trap that has moved is one that guards a return.
            Code::Int3 => at == new.ip(),
            _ if falls_through(old) => true,
            _ => {
                self.old.bytes_at(old.next_ip()).starts_with(&[INT3])
                    && !text.has(next.offset, mark::AFTER_STOP | mark::TARGET)
            }
        };
        // What is not marked follows a call that does not return.
        if goes_on && text.has(next.offset, mark::START) {
            self.pending.push(behind);
        }
        Ok(())
    }

    /// Rule 5, for the trail that leads to `wanted`. Tells whether its end is inline.
    fn check_trail(&mut self, wanted: &Instruction, mut is_inline: bool) -> Result<bool, Mismatch> {
        for nth in 0..self.trail.len() {
            let found = self.trail[nth];
            let start = found.ip();
            let is_among_old = self.old.locate_code(start).is_some() && self.fill_at(start).is_none();
            let is_in_fill = self.fill_at(found.next_ip().wrapping_sub(1)).is_some();
            is_inline |= is_among_old;
            self.keeps_off_planted_jumps(start..found.next_ip())?;
            if is_inline && is_in_fill {
                self.note_growth(found.next_ip());
            }
            let is_kept = is_among_old && !is_in_fill && is_unchanged(self.old, self.new, &found);
            if !is_kept && found.code() != Code::Int3 {
                let holds = self.unwinds_as(&found, wanted, is_in_fill);
                Mismatch::Unwinding { at: wanted.ip(), in_output: start }.unless(holds)?;
            }
            is_inline &= !found.is_jmp_short_or_near();
        }
        Ok(is_inline)
    }

    /// Nothing in a gap changes a register, so the row of any old address in the gap is true throughout it.
    fn unwinds_as(&mut self, found: &Instruction, wanted: &Instruction, is_in_fill: bool) -> bool {
        let is_in_epilog = |place| self.lifted.is_within_epilog(place);
        let breaks_epilog = is_nop(found) && self.old.locate_code(wanted.ip()).is_some_and(is_in_epilog);
        let is_at_old_address = self.gap.arrivals.contains(&found.ip());
        if is_at_old_address && !is_in_fill && !breaks_epilog {
            return true;
        }
        let last = self.new_tables.row_at(found.next_ip().wrapping_sub(1));
        let Some(row) = self.new_tables.row_at(found.ip()).filter(|row| Some(row) == last.as_ref()) else {
            return false;
        };
        // At a return the return address is on top of the stack, whatever the input's tables say.
        if wanted.flow_control() == FlowControl::Return && row == Row::Entry {
            return true;
        }
        let old = self.old_tables.row_at(if is_at_old_address { found.ip() } else { wanted.ip() });
        !breaks_epilog && old.is_some_and(|old| old == row || old == Row::Uncovered)
    }

    /// Rule 8, for some bytes of the output.
    fn keeps_off_planted_jumps(&self, bytes: Range<u64>) -> Result<(), Mismatch> {
        let later = &self.planted[self.planted.partition_point(|jump| jump.end <= bytes.start)..];
        let mut taken = later.iter().take_while(|jump| jump.start < bytes.end);
        let shares_fill = taken.any(|jump| {
            (jump.start.max(bytes.start)..jump.end.min(bytes.end)).any(|address| self.fill_at(address).is_some())
        });
        Mismatch::SharedFill(bytes.start).unless(!shares_fill)
    }

    /// The start of the dead fill that holds an address.
    fn fill_at(&self, address: u64) -> Option<Place> {
        let place = self.old.locate_code(address)?;
        fill_holding(self.lifted, place).map(|fill| place.section.at(fill.start))
    }

    /// Takes note that inline code ends at `end`.
    fn note_growth(&mut self, end: u64) {
        if let Some(fill) = self.fill_at(end.wrapping_sub(1)) {
            let known = self.growth.entry(fill).or_default();
            *known = (fill.offset + (end - self.old.address(fill)) as u32).max(*known);
        }
    }
}

impl Point {
    fn entering(address: u64) -> Self {
        Self { old: Cursor::arriving(address, None), new: address, is_inline: true, added_jumps: 0 }
    }
}

/// Where control goes from an instruction that does nothing else.
fn passes_on(instruction: &Instruction) -> Option<u64> {
    if is_plain_jump(instruction) {
        Some(instruction.near_branch_target())
    } else {
        is_nop(instruction).then(|| instruction.next_ip())
    }
}
