//! Compares the unwind entries of copies with those of the old code: rule 5.
//!
//! gimli evaluates the rules of both. The entry of a copy is found as an unwinder finds it, by a search of `.eh_frame_hdr`.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CommonInformationEntry, DebugFrame, EhFrame, EhFrameHdr, Encoding, FrameDescriptionEntry,
    LittleEndian, Operation, Pointer, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
    UnwindTableRow, X86_64,
};
use padfn_format::bytes::Slice;
use padfn_format::model::{Object, Role, Section};
use padfn_format::move_map::MovedFragment;
use padfn_metadata::Frame;

use super::copies::Edges;
use super::exceptions::{self, Lsda};
use super::redirects::Trampoline;
use super::spans::{Spans, Twins};
use super::{Mismatch, Moved, addresses};

/// DWARF numbers the general registers and the return address from zero.
const GENERAL_REGISTERS: usize = X86_64::RA.0 as usize + 1;

/// The output's `.eh_frame_hdr`, and the table that it points into. The check of the container has shown that the loader finds
/// this index, and that it is sorted.
pub(super) struct Index<'i> {
    table: Option<&'i Section<'i>>,
    rows: Vec<IndexRow>,
}

struct IndexRow {
    code: u64,
    entry: u64,
}

impl<'i> Index<'i> {
    pub fn read(object: &'i Object) -> Result<Self, Mismatch> {
        let Some(section) = object.sections.iter().find(|section| section.name == b".eh_frame_hdr") else {
            return Ok(Self { table: None, rows: Vec::new() });
        };
        let bases = BaseAddresses::default().set_eh_frame_hdr(section.address);
        let read = || {
            let index = EhFrameHdr::new(&section.data, LittleEndian).parse(&bases, object.pointer_size()).ok()?;
            let table = object.locate(index.eh_frame_ptr().direct().ok()?).filter(|place| place.offset == 0)?;
            let row = |row: gimli::Result<(Pointer, Pointer)>| {
                let (code, entry) = row.ok()?;
                Some(IndexRow { code: code.direct().ok()?, entry: entry.direct().ok()? })
            };
            let rows = Iterator::map(index.table()?.iter(&bases), row).collect::<Option<_>>()?;
            Some(Self { table: Some(object.section(table.section)), rows })
        };
        read().ok_or(Mismatch::UnreadableIndex)
    }
}

/// How an unwinder finds the caller's frame.
#[derive(Clone, PartialEq)]
struct Row<'r> {
    cfa: Cfa<'r>,
    /// What `DW_CFA_GNU_args_size` says, by which the stack is adjusted on the way to a landing pad.
    arguments: u64,
    /// By general register: how far from the CFA it is saved, or zero. Nearly all rules are of this kind.
    saved: [i16; GENERAL_REGISTERS],
    /// The rest, sorted by register.
    others: Vec<(Register, Rule<'r>)>,
}

/// An expression counts by its bytes, and not by where they stand.
#[derive(Clone, PartialEq)]
enum Cfa<'r> {
    Plain(Register, i64),
    Expression(&'r [u8]),
}

#[derive(Clone, PartialEq)]
enum Rule<'r> {
    Plain(RegisterRule<usize>),
    Expression(&'r [u8]),
    ValExpression(&'r [u8]),
}

impl<'r> Row<'r> {
    /// The row once the stack pointer is so much lower.
    fn lowered(&self, depth: i32) -> Self {
        match self.cfa {
            Cfa::Plain(X86_64::RSP, offset) => {
                Self { cfa: Cfa::Plain(X86_64::RSP, (offset + i64::from(depth)).max(0)), ..self.clone() }
            }
            _ => self.clone(),
        }
    }

    /// `None` if an expression cannot be read, or reads the instruction pointer and so means something else in a copy.
    fn new(row: &UnwindTableRow<usize>, section: &impl UnwindSection<Slice<'r>>, encoding: Encoding) -> Option<Self> {
        let bytes = |expression: &UnwindExpression<usize>| {
            let expression = expression.get(section).ok()?;
            let can_move =
                |operation| !matches!(operation, Err(_) | Ok(Operation::RegisterOffset { register: X86_64::RA, .. }));
            Iterator::all(&mut expression.operations(encoding), can_move).then(|| expression.0.slice())
        };
        let cfa = match row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => Cfa::Plain(register, offset),
            CfaRule::Expression(expression) => Cfa::Expression(bytes(expression)?),
        };
        let (mut saved, mut others) = ([0; GENERAL_REGISTERS], Vec::new());
        for (register, rule) in row.registers() {
            if let RegisterRule::Offset(offset) = *rule
                && offset != 0
                && let (Ok(offset), Some(slot)) = (offset.try_into(), saved.get_mut(usize::from(register.0)))
            {
                *slot = offset;
                continue;
            }
            let rule = match rule {
                // A register with no rule keeps its value.
                RegisterRule::SameValue => continue,
                RegisterRule::Expression(expression) => Rule::Expression(bytes(expression)?),
                RegisterRule::ValExpression(expression) => Rule::ValExpression(bytes(expression)?),
                plain => Rule::Plain(plain.clone()),
            };
            others.push((*register, rule));
        }
        others.sort_unstable_by_key(|(register, _)| *register);
        Some(Self { cfa, arguments: row.saved_args_size(), saved, others })
    }
}

/// What an entry says apart from its rows.
#[derive(Clone, Copy)]
struct Entry {
    kind: FrameKind,
    lsda: Option<Lsda>,
}

#[derive(Clone, Copy, PartialEq)]
struct FrameKind {
    personality: Option<Pointer>,
    is_signal_frame: bool,
    return_register: Register,
}

/// Reads the entries of one file.
#[derive(Default)]
struct Reader<'r> {
    /// The rows of the entry that was read last. `None` where it does not reach.
    rows: Spans<Option<Row<'r>>>,
    /// The CIE of that entry, and the name of its section. Most entries have that of the one before.
    cie: Option<(&'r [u8], CommonInformationEntry<Slice<'r>>)>,
}

impl<'r> Reader<'r> {
    /// Reads the entry at an offset of `.eh_frame` or `.debug_frame`, and gives it with the addresses that it covers.
    fn read(
        &mut self,
        table: &'r Section,
        offset: usize,
        context: &mut UnwindContext<usize>,
    ) -> Option<(Range<u64>, Entry)> {
        if table.role == Role::EhFrame {
            self.read_from(table, &EhFrame::new(&table.data, LittleEndian), offset, context)
        } else {
            self.read_from(table, &DebugFrame::new(&table.data, LittleEndian), offset, context)
        }
    }

    fn read_from<S: UnwindSection<Slice<'r>>>(
        &mut self,
        table: &'r Section,
        section: &S,
        offset: usize,
        context: &mut UnwindContext<usize>,
    ) -> Option<(Range<u64>, Entry)> {
        let bases = BaseAddresses::default().set_eh_frame(table.address);
        let cie = |section: &S, bases: &BaseAddresses, offset: S::Offset| {
            let is_it = |(name, cie): &(&[u8], CommonInformationEntry<_>)| {
                *name == table.name && S::Offset::from(cie.offset()) == offset
            };
            let cie =
                self.cie.take().filter(is_it).map_or_else(|| section.cie_from_offset(bases, offset), |it| Ok(it.1))?;
            Ok(self.cie.insert((table.name, cie)).1.clone())
        };
        let fde: FrameDescriptionEntry<_> = section.fde_from_offset(&bases, offset.into(), cie).ok()?;
        let (range, mut rows) = (fde.initial_address()..fde.end_address(), fde.rows(section, &bases, context).ok()?);
        self.rows.reset(None);
        while let Some(row) = rows.next_row().ok()?.filter(|row| row.start_address() < range.end) {
            self.rows.push(row.start_address(), Some(Row::new(row, section, fde.cie().encoding())?)).then_some(())?;
        }
        self.rows.push(range.end, None).then_some(())?;
        // A pointer of zero means none. If it is relative, it seems to lead into the table.
        let is_set = |pointer: &Pointer| pointer.pointer() != 0 && !addresses(table).contains(&pointer.pointer());
        let lsda = fde.lsda().filter(is_set).map(Pointer::direct).transpose().ok()?;
        let kind = FrameKind {
            personality: fde.personality().filter(is_set),
            is_signal_frame: fde.is_signal_trampoline(),
            return_register: fde.cie().return_address_register(),
        };
        let lsda = lsda.map(|address| Lsda { address, function: range.start });
        Some((range, Entry { kind, lsda }))
    }
}

/// Checks fragment after fragment, and keeps its memory between them.
pub(super) struct Checker<'c> {
    moved: &'c Moved<'c>,
    index: &'c Index<'c>,
    context: UnwindContext<usize>,
    old: Reader<'c>,
    new: Reader<'c>,
    exceptions: exceptions::Checker<'c>,
}

impl<'c> Checker<'c> {
    pub fn new(moved: &'c Moved, index: &'c Index) -> Self {
        let exceptions = exceptions::Checker::new(moved.old, moved.new);
        Self { moved, index, context: UnwindContext::new(), old: Reader::default(), new: Reader::default(), exceptions }
    }

    /// `steps` tells where added code moves the stack pointer, in the order of the output.
    pub fn check_fragment(
        &mut self,
        edges: Edges,
        fragment: &MovedFragment,
        steps: &[(Twins, i32)],
    ) -> Result<(), Mismatch> {
        let start = fragment.old.start;
        let (before, is_optional) = self.read_old(&fragment.old)?;
        self.exceptions.read_old(before.and_then(|entry| entry.lsda), start)?;
        for part in &fragment.parts {
            let range = part.range();
            let after = self.read_new(&range).ok_or(Mismatch::UnreadableEntry(start))?;
            if range.is_empty() || after.is_none() && is_optional {
                continue;
            }
            let rank = |address: u64| steps.partition_point(|(twins, _)| twins.new <= address);
            let compare = |before: &Option<Row>, after: &Option<Row>, Twins { old, new }| {
                let depth = steps[..rank(new)].last().map_or(0, |&(_, depth)| depth);
                let is_same = match (before, after) {
                    (Some(before), Some(after)) if depth != 0 => before.lowered(depth) == *after,
                    _ => before == after,
                };
                Mismatch::Unwinding { at: old, in_output: new }.unless(is_same)
            };
            self.old.rows.compare(&self.new.rows, fragment, part, compare)?;
            // A row that is missing starts nowhere, so each step is looked at too.
            let own = steps[rank(range.start)..rank(range.end - 1)].iter().filter(|&&(_, depth)| depth != 0);
            for &(twins, _) in own {
                compare(self.old.rows.at(twins.old), self.new.rows.at(twins.new), twins)?;
            }
            Mismatch::Personality(start).unless(before.map(|entry| entry.kind) == after.map(|entry| entry.kind))?;
            self.exceptions.check_part(edges, fragment, part, after.and_then(|entry| entry.lsda))?;
        }
        Ok(())
    }

    /// A trampoline has the row of the short jump that leads to it, and no handler.
    pub fn check_trampoline(&mut self, trampoline: &Trampoline) -> Result<(), Mismatch> {
        let (at, range) = (trampoline.from, trampoline.range());
        let (before, is_optional) = self.read_old(&(at..at + 1))?;
        let after = self.read_new(&range).ok_or(Mismatch::UnreadableEntry(at))?;
        // Where the input says nothing, the output cannot say less.
        let is_true = before.is_none()
            || after.is_none() && is_optional
            || range.clone().all(|address| self.new.rows.at(address) == self.old.rows.at(at));
        Mismatch::Unwinding { at, in_output: range.start }.unless(is_true)?;
        let is_plain = |Entry { kind, lsda }| kind.personality.is_none() && lsda.is_none() && !kind.is_signal_frame;
        Mismatch::Personality(at).unless(after.is_none_or(is_plain))
    }

    /// Reads the entry of some old code, which no other may overlap. Also tells whether it is one of `.debug_frame`, which no
    /// unwinder in the program reads, so that the copy needs none.
    fn read_old(&mut self, code: &Range<u64>) -> Result<(Option<Entry>, bool), Mismatch> {
        let (lifted, unreadable) = (self.moved.lifted, Mismatch::UnreadableEntry(code.start));
        let start = lifted.object.locate_code(code.start).ok_or(unreadable)?;
        let table = |frame: &Frame| lifted.object.section(frame.record.section);
        let is_loaded = |frame: &&Frame| table(frame).role == Role::EhFrame;
        let mut later = lifted.frames().within(start.plus(1)..start.plus(code.end - code.start)).iter();
        unreadable.unless(!later.any(|frame| is_loaded(&frame) && !frame.range.is_empty()))?;
        let holding = lifted.frames_holding(start).map(|position| &lifted.frames()[position]);
        let Some(frame) = holding.max_by_key(is_loaded) else {
            self.old.rows.reset(None);
            return Ok((None, false));
        };
        let (_, entry) =
            self.old.read(table(frame), frame.record.offset as usize, &mut self.context).ok_or(unreadable)?;
        Ok((Some(entry), !is_loaded(&frame)))
    }

    /// Reads the entry that the index has for some new code, if any. `None` if that fails, or if it has several.
    fn read_new(&mut self, code: &Range<u64>) -> Option<Option<Entry>> {
        let (earlier, later) = self.index.rows.split_at(self.index.rows.partition_point(|row| row.code <= code.start));
        later.first().is_none_or(|next| next.code >= code.end).then_some(())?;
        self.new.rows.reset(None);
        let Some((row, table)) = earlier.last().zip(self.index.table) else { return Some(None) };
        let offset = row.entry.checked_sub(table.address)? as usize;
        let frames = EhFrame::new(&table.data, LittleEndian);
        // The rows of an entry for other code need not be such that they could move.
        let is_other = || {
            let bases = BaseAddresses::default().set_eh_frame(table.address);
            frames
                .fde_from_offset(&bases, offset.into(), EhFrame::cie_from_offset)
                .is_ok_and(|fde| !fde.contains(code.start))
        };
        if row.code != code.start && is_other() {
            return Some(None);
        }
        let (range, entry) = self.new.read_from(table, &frames, offset, &mut self.context)?;
        Some(range.contains(&code.start).then_some(entry))
    }
}
