//! Copies one fragment: its instructions, in the order that a pass has asked for and with the passes' edits.
//!
//! An instruction is copied byte for byte, but for its displacement. Only jumps are encoded anew. One whose target is in the
//! same part is short if that reaches, and any other has 32 bits, so each part can be assembled by itself.

use std::mem::take;
use std::ops::Range;

use padfn_format::bytes::usizes;
use padfn_format::move_map::{Run, RunKind};
use padfn_format::place::{Place, Side};
use padfn_ir::{Chain, Constraint, Patch, Patches, Step};
use padfn_lift::body::{Body, Flow, Instruction};
use padfn_lift::decode::INT3;
use padfn_lift::{FUNCTION_ALIGN, Lifted, mark};
use padfn_symbolize::LineStarts;

use super::tables;
use crate::assembler::{Code, Condition, Jump, LocalJump, Operand};
use crate::snippets::linked::Linked;

const LEA: u8 = 0x8d;

/// One part of a copy, assembled.
pub(super) struct CopiedPart {
    pub code: Code,
    pub runs: Vec<Run>,
    pub align: u32,
    pub rank: u64,
    /// The fields that hold the absolute address of a jump table, each with that address.
    pub table_fields: Vec<(u32, u64)>,
    /// Where snippets move the stack pointer.
    pub steps: Vec<Step>,
}

/// What all the copies of a file are made from.
#[derive(Clone, Copy)]
pub(super) struct Sources<'s> {
    pub lifted: &'s Lifted<'s>,
    pub patches: &'s Patches<'s>,
    pub lines: &'s LineStarts,
    pub added: &'s Linked,
    pub may_copy_partly: bool,
}

/// The instructions of one part, as ranges of positions in the body.
struct PartPlan {
    stretches: Vec<Range<usize>>,
    rank: u64,
}

/// Cuts a body at the blocks that the chains list. The first part starts with the body's first instruction.
fn plan_parts(lifted: &Lifted, body: &Body, chains: &[&Chain]) -> Vec<PartPlan> {
    // The trap that stops speculation past a return or a jump has to stay right behind it.
    let data = &lifted.object.section(body.fragment.section()).data;
    let is_guard = |position: usize| {
        let (earlier, at) = (body.instructions[..position].last(), body.instructions[position].at);
        data[at as usize] == INT3 && earlier.is_some_and(|earlier| earlier.end() == at && !earlier.falls_through())
    };
    let mut is_cut = vec![false; body.instructions.len()];
    let mut starts_of = |chain: &Chain| -> Vec<usize> {
        let own = chain.blocks.iter().filter(|block| body.fragment.places().contains(block));
        own.filter_map(|block| body.position(block.offset))
            .filter(|&start| !is_guard(start) && !std::mem::replace(&mut is_cut[start], true))
            .collect()
    };
    let mut parts: Vec<_> =
        chains.iter().map(|chain| (starts_of(chain), chain.rank)).filter(|(starts, _)| !starts.is_empty()).collect();
    let entry = parts
        .iter()
        .enumerate()
        .find_map(|(part, (starts, _))| Some((part, starts.iter().position(|&start| start == 0)?)));
    match entry {
        Some((part, nth)) => {
            parts[part].0[..=nth].rotate_right(1);
            parts[..=part].rotate_right(1);
        }
        None => parts.insert(0, (vec![0], parts.first().map_or(0, |first| first.1))),
    }
    let stretch = |start: usize| start..(start + 1..is_cut.len()).find(|&next| is_cut[next]).unwrap_or(is_cut.len());
    parts
        .into_iter()
        .map(|(starts, rank)| PartPlan { stretches: starts.into_iter().map(stretch).collect(), rank })
        .collect()
}

/// Takes the stretches that may do without a copy out of the plans, and gives their places.
///
/// A stretch needs one if it has an edit, or if the jump that is planted at the fragment's start will cover some of it.
fn leave_behind(sources: &Sources, body: &Body, plans: &mut Vec<PartPlan>) -> Vec<Range<Place>> {
    const PLANTED_REACH: u32 = 9;
    let (id, mut staying) = (body.fragment.section(), Vec::new());
    if plans[0].rank == Chain::STAYS
        || !sources.may_copy_partly
        || super::select::has_probe(sources.lifted, body.fragment)
    {
        return staying;
    }
    let places = |stretch: &Range<usize>| {
        id.at(body.instructions[stretch.start].at)..id.at(body.instructions[stretch.end - 1].end())
    };
    let is_needed = |places: &Range<Place>| {
        places.start.offset < body.fragment.start.offset + PLANTED_REACH
            || sources.patches.range(places.clone()).next().is_some()
    };
    let mut needed = Vec::new();
    for stretch in plans.extract_if(.., |plan| plan.rank == Chain::STAYS).flat_map(|plan| plan.stretches) {
        if is_needed(&places(&stretch)) { needed.push(stretch) } else { staying.push(places(&stretch)) }
    }
    plans.last_mut().into_iter().for_each(|last| last.stretches.append(&mut needed));
    staying.sort_unstable_by_key(|places| places.start);
    staying.dedup_by(|next, last| (next.start <= last.end).then(|| last.end = last.end.max(next.end)).is_some());
    staying
}

/// Gives the parts, and the code that has no copy.
pub(super) fn copy(sources: &Sources, body: &Body, chains: &[&Chain]) -> (Vec<CopiedPart>, Vec<Range<Place>>) {
    let mut plans = plan_parts(sources.lifted, body, chains);
    let staying = leave_behind(sources, body, &mut plans);
    let mut parts_of = vec![u32::MAX; body.instructions.len()];
    for (part, plan) in plans.iter().enumerate() {
        plan.stretches.iter().for_each(|stretch| parts_of[stretch.clone()].fill(part as u32));
    }
    let mut patches = vec![None; body.instructions.len()];
    for (place, patch) in sources.patches.range(body.fragment.places()) {
        body.position(place.offset).into_iter().for_each(|position| patches[position] = Some(&**patch));
    }
    let mut spans = vec![Span::default(); body.instructions.len()];
    let copy_part = |(part, plan): (usize, &PartPlan)| {
        let mut copier = Copier {
            sources,
            body,
            patches: &patches,
            parts_of: &parts_of,
            part: part as u32,
            spans: &mut spans,
            code: Code::default(),
            pieces: Vec::new(),
            jumps: Vec::new(),
            table_fields: Vec::new(),
            steps: Vec::new(),
        };
        let mut order = plan.stretches.iter().flat_map(Range::clone).peekable();
        while let Some(position) = order.next() {
            copier.add(position, order.peek().copied());
        }
        copier.assemble(plan)
    };
    (plans.iter().enumerate().map(copy_part).collect(), staying)
}

/// Where an instruction stands in its part, before sizes are settled.
#[derive(Clone, Copy, Default)]
struct Span {
    /// The start of what is inserted ahead of it.
    head: u32,
    start: u32,
    end: u32,
}

/// A run, before sizes are settled.
struct Piece {
    at: u32,
    kind: RunKind,
    /// The old instruction's offset in its section, and its size.
    old: u32,
    old_size: u32,
}

struct Copier<'c> {
    sources: &'c Sources<'c>,
    body: &'c Body,
    /// By position in the body, as are the next two.
    patches: &'c [Option<&'c Patch>],
    parts_of: &'c [u32],
    spans: &'c mut [Span],
    part: u32,
    code: Code,
    pieces: Vec<Piece>,
    /// The jumps within the part. Until it is assembled, each target is a position in the body.
    jumps: Vec<LocalJump>,
    table_fields: Vec<(u32, u64)>,
    steps: Vec<Step>,
}

impl<'c> Copier<'c> {
    fn place(&self, offset: u32) -> Place {
        self.body.fragment.section().at(offset)
    }

    fn address(&self, offset: u32) -> u64 {
        self.sources.lifted.object.address(self.place(offset))
    }

    fn bytes(&self, instruction: &Instruction) -> &'c [u8] {
        &self.sources.lifted.object.section(self.body.fragment.section()).data
            [usizes(&(instruction.at..instruction.end()))]
    }

    fn extend(&mut self, add: impl FnOnce(Code) -> Code) {
        self.code = add(take(&mut self.code));
    }

    fn start_piece(&mut self, kind: RunKind, old: u32, old_size: u32) {
        self.pieces.push(Piece { at: self.code.len(), kind, old, old_size });
    }

    /// Adds the instruction at a position. `following` is the position of the one that is placed behind it.
    fn add(&mut self, position: usize, following: Option<usize>) {
        let (instruction, patch) = (&self.body.instructions[position], self.patches[position]);
        let following = following.map(|next| self.address(self.body.instructions[next].at));
        let (head, mut next) = (self.code.len(), instruction.falls_through().then(|| self.address(instruction.end())));
        if let Some(patch) = patch.filter(|patch| !patch.before.is_empty()) {
            self.start_piece(RunKind::Inserted, instruction.at, 0);
            self.add_code(instruction, patch, false);
        }
        let (start, appended) = (self.code.len(), patch.map_or(&[][..], |patch| &patch.after));
        // What is appended to a jump runs only where the jump falls through, so such a jump keeps its sense.
        let leads_on = following == Some(instruction.target) && following != next && appended.is_empty();
        let (bytes, field) = (self.bytes(instruction), usize::from(instruction.field));
        match instruction.flow {
            _ if patch.is_some_and(|patch| patch.removed > 0) => {
                self.start_piece(RunKind::Resized, instruction.at, bytes.len() as u32);
                if let Some(patch) = patch.filter(|patch| patch.is_replaced) {
                    next = patch.runs_on(u64::BITS).then(|| self.address(instruction.end()));
                }
            }
            Flow::Jump | Flow::Branch => {
                self.start_piece(RunKind::Resized, instruction.at, bytes.len() as u32);
                let (prefixes, condition) = Condition::of_jump(&bytes[..field]);
                match condition {
                    None if leads_on && !self.sources.lines.is_known_start(self.place(instruction.at)) => {}
                    Some(condition) if leads_on => {
                        self.jump(prefixes, Some(condition.opposite()), self.address(instruction.end()));
                        next = following;
                    }
                    _ => self.jump(prefixes, condition, instruction.target),
                }
            }
            Flow::CountedBranch => {
                // It hops over a jump that leads past the jump to its target.
                self.start_piece(RunKind::Resized, instruction.at, bytes.len() as u32);
                self.extend(|code| {
                    code.bytes(&bytes[..field])
                        .bytes(&[Jump::Short.len() as u8])
                        .skip(Jump::Near)
                        .jump(Jump::Near, instruction.target)
                });
            }
            Flow::Next | Flow::Call | Flow::IndirectJump | Flow::Stop => {
                self.copy_unchanged(instruction, patch.is_some())
            }
        }
        self.spans[position] = Span { head, start, end: self.code.len() };
        if let Some(patch) = patch.filter(|_| !appended.is_empty()) {
            self.start_piece(RunKind::Appended, instruction.at, 0);
            self.add_code(instruction, patch, true);
        }
        if let Some(next) = next.filter(|&next| following != Some(next)) {
            self.start_piece(RunKind::Glue, instruction.end(), 0);
            self.jump(&[], None, next);
        }
    }

    /// Adds what a patch has ahead of its instruction, or behind it.
    fn add_code(&mut self, instruction: &Instruction, patch: &Patch, is_appended: bool) {
        let (Sources { lifted, patches, added, .. }, start) = (*self.sources, self.code.len());
        let steps = patch.stack_steps(lifted, self.place(instruction.at), is_appended).unwrap_or_default();
        self.steps.extend(steps.into_iter().map(|step| Step { offset: start + step.offset, ..step }));
        self.extend(|code| {
            code.snippet(patch.code(is_appended), |fixup| added.reference(lifted.object, patches, fixup))
        });
    }

    /// `stands_alone` gives it a piece of its own, so that fill can go ahead of it.
    fn copy_unchanged(&mut self, instruction: &Instruction, stands_alone: bool) {
        let (bytes, field) = (self.bytes(instruction), u32::from(instruction.field));
        match self.pieces.last_mut() {
            Some(last)
                if last.kind == RunKind::Copied && last.old + last.old_size == instruction.at && !stands_alone =>
            {
                last.old_size += bytes.len() as u32;
            }
            _ => self.start_piece(RunKind::Copied, instruction.at, bytes.len() as u32),
        }
        let operand = match instruction.flow {
            Flow::IndirectJump if field == 0 => {
                let table = tables::absolute_operand(bytes).map(|(field, table)| (self.code.len() + field, table));
                self.table_fields.extend(table);
                return self.extend(|code| code.bytes(bytes));
            }
            _ if field == 0 => return self.extend(|code| code.bytes(bytes)),
            Flow::Call => Operand::Branch,
            // The ModRM byte stands between the opcode and the displacement.
            _ if bytes[field as usize - 2] == LEA && field <= 3 => Operand::Address,
            _ => Operand::Memory,
        };
        self.extend(|code| code.relative(bytes, field, operand, instruction.target));
    }

    fn jump(&mut self, prefixes: &[u8], condition: Option<Condition>, target: u64) {
        let offset = u32::try_from(target.wrapping_sub(self.address(0))).ok();
        let local = offset
            .and_then(|offset| self.body.position(offset))
            .filter(|&position| self.parts_of[position] == self.part);
        let at = self.code.len();
        self.extend(|code| code.bytes(prefixes));
        match local {
            Some(position) => {
                self.extend(|code| code.short_jump(condition));
                self.jumps.push(LocalJump {
                    at,
                    end: self.code.len(),
                    is_conditional: condition.is_some(),
                    target: position as u32,
                });
            }
            None => self.extend(|code| code.near_jump(condition, target)),
        }
    }

    /// The alignment constraints of the part, each with the offset at which fill may go, and the alignment that they need of it.
    fn constraints(&self, plan: &PartPlan) -> (Vec<(u32, Constraint)>, u32) {
        let (mut constraints, mut align) = (Vec::new(), 1);
        let span_at = |position: Option<usize>| {
            position.filter(|&position| self.parts_of[position] == self.part).map(|position| self.spans[position])
        };
        for position in plan.stretches.iter().flat_map(Range::clone) {
            let at = self.spans[position].head;
            for &constraint in self.patches[position].iter().flat_map(|patch| &patch.constraints) {
                align = align.max(constraint.boundary());
                let moved = match constraint {
                    Constraint::Align(_) => Some(constraint),
                    Constraint::Avoid { start, end, boundary } => {
                        let last =
                            self.body.instructions.partition_point(|instruction| instruction.at < end).checked_sub(1);
                        let spans = span_at(self.body.position(start))
                            .zip(span_at(last))
                            .filter(|(first, last)| at <= first.start && first.start < last.end);
                        spans.map(|(first, last)| Constraint::Avoid { start: first.start, end: last.end, boundary })
                    }
                };
                // The part's own alignment serves its first instruction.
                constraints.extend(moved.filter(|_| at > 0).map(|moved| (at, moved)));
            }
        }
        // The jumps that join the blocks are held to the same boundary as the function's own.
        if let Some(&(_, Constraint::Avoid { boundary, .. })) =
            constraints.iter().find(|(_, other)| matches!(other, Constraint::Avoid { .. }))
        {
            let ends = self.pieces.iter().skip(1).map(|next| next.at).chain([self.code.len()]);
            let glue = self.pieces.iter().zip(ends).filter(|(piece, _)| piece.kind == RunKind::Glue);
            constraints
                .extend(glue.map(|(piece, end)| (piece.at, Constraint::Avoid { start: piece.at, end, boundary })));
        }
        (constraints, align)
    }

    fn assemble(mut self, plan: &PartPlan) -> CopiedPart {
        let (constraints, mut align) = self.constraints(plan);
        let first = self.body.instructions[plan.stretches[0].start].at;
        if self.sources.lifted.analysis().text(self.body.fragment.section()).has(first, mark::ENTRY) {
            align = align.max(FUNCTION_ALIGN as u32);
        }
        self.jumps.iter_mut().for_each(|jump| jump.target = self.spans[jump.target as usize].head);
        let size = self.code.len();
        let (code, map) = self.code.assemble(&self.jumps, &constraints);

        let (mut runs, mut placed) = (Vec::<Run>::new(), 0);
        let ends = self.pieces.iter().skip(1).map(|next| next.at).chain([size]);
        for (piece, end) in self.pieces.iter().zip(ends) {
            let start = map.position(piece.at, Side::Start).0.max(placed);
            let (old, new_size) =
                (piece.old - self.body.fragment.start.offset, map.instruction_end(end).0.saturating_sub(start));
            if start > placed {
                runs.push(Run { kind: RunKind::Glue, old, old_size: 0, new_size: start - placed });
            }
            placed = start + new_size;
            let is_linear = matches!(piece.kind, RunKind::Copied | RunKind::Resized) && new_size == piece.old_size;
            match runs.last_mut() {
                Some(last) if is_linear && last.kind == RunKind::Copied && last.old + last.old_size == old => {
                    (last.old_size, last.new_size) = (last.old_size + new_size, last.new_size + new_size);
                }
                _ => runs.push(Run {
                    kind: if is_linear { RunKind::Copied } else { piece.kind },
                    old,
                    old_size: piece.old_size,
                    new_size,
                }),
            }
        }
        runs.shrink_to_fit();
        let table_fields = self.table_fields.iter().map(|&(field, table)| (map.byte(field).0, table)).collect();
        self.steps.iter_mut().for_each(|step| step.offset = map.instruction_end(step.offset).0);
        CopiedPart { code, runs, align, rank: plan.rank, table_fields, steps: self.steps }
    }
}
