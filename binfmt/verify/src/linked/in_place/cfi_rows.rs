//! What a linked file's unwind tables say at an address.
//!
//! Lifting tells which entry covers the address. Its rules are evaluated here, DWARF's by gimli and Win64's from their bytes,
//! and compared in full.

use std::rc::Rc;

use foldhash::HashMap;
use gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, LittleEndian, Register, RegisterRule, UnwindContext, UnwindSection,
    UnwindTableRow, X86, X86_64,
};
use padfn_format::bytes::Slice;
use padfn_format::model::{Object, Role};
use padfn_format::place::Place;
use padfn_format::sorted::Sorted;
use padfn_metadata::Frame;

/// How many entries' rows are remembered.
const RECENT_LIMIT: usize = 256;

/// The rules by which an unwinder finds the caller's frame.
#[derive(Clone, PartialEq)]
pub(super) enum Row {
    /// No DWARF entry covers the address.
    Uncovered,
    /// As at a function's entry: the return address is on top of the stack, and no register is saved.
    Entry,
    /// DWARF rules with no expression, sorted by register.
    Plain { cfa: CfaRule<usize>, saved: Rc<[(Register, RegisterRule<usize>)]> },
    /// Rules that equal only themselves, by the place where they take effect. A DWARF expression may read the instruction
    /// pointer, and Win64's codes count from the start of their function.
    From(Place),
}

/// The rows of an entry, each with the offset from which on it holds. `None` if they cannot be evaluated.
type Rows = Option<Vec<(u32, Row)>>;

pub(super) struct Tables<'t> {
    object: &'t Object<'t>,
    frames: &'t Sorted<Frame>,
    context: UnwindContext<usize>,
    /// By the entry's position.
    recent: HashMap<usize, Rows>,
}

impl<'t> Tables<'t> {
    pub fn new(object: &'t Object, frames: &'t Sorted<Frame>) -> Self {
        Self { object, frames, context: UnwindContext::new(), recent: HashMap::default() }
    }

    pub fn row_at(&mut self, address: u64) -> Option<Row> {
        let (object, place) = (self.object, self.object.locate_code(address)?);
        let earlier = self.frames.up_to(place);
        let covers = |frame: &&Frame| frame.section == place.section && place.offset < frame.range.end;
        let Some(frame) = earlier.last().filter(covers) else {
            // Win64 takes what no entry covers for a leaf.
            return Some(if object.is_win64() { Row::Entry } else { Row::Uncovered });
        };
        if self.recent.len() > RECENT_LIMIT {
            self.recent.clear();
        }
        let rows =
            self.recent.entry(earlier.len()).or_insert_with(|| rows(object, frame, &mut self.context)).as_ref()?;
        rows[..rows.partition_point(|&(start, _)| start <= place.offset)].last().map(|(_, row)| row.clone())
    }
}

fn rows(object: &Object, frame: &Frame, context: &mut UnwindContext<usize>) -> Rows {
    let table = object.section(frame.record.section);
    match table.role {
        Role::FunctionTable => win64::rows(object, frame),
        Role::EhFrame => {
            let mut section = EhFrame::new(&table.data, LittleEndian);
            section.set_address_size(object.pointer_size());
            dwarf_rows(object, frame, &section, &BaseAddresses::default().set_eh_frame(table.address), context).ok()
        }
        _ => {
            let mut section = DebugFrame::new(&table.data, LittleEndian);
            section.set_address_size(object.pointer_size());
            dwarf_rows(object, frame, &section, &BaseAddresses::default(), context).ok()
        }
    }
}

fn dwarf_rows<'a, S: UnwindSection<Slice<'a>>>(
    object: &Object,
    frame: &Frame,
    section: &S,
    bases: &BaseAddresses,
    context: &mut UnwindContext<usize>,
) -> gimli::Result<Vec<(u32, Row)>> {
    let entry = section.fde_from_offset(bases, (frame.record.offset as usize).into(), S::cie_from_offset)?;
    let (mut table, mut rows) = (entry.rows(section, bases, context)?, Vec::new());
    while let Some(row) = table.next_row()? {
        let start = frame.start().plus(row.start_address().wrapping_sub(entry.initial_address()));
        rows.push((start.offset, dwarf_row(object.bitness, row, entry.cie().return_address_register(), start)));
    }
    Ok(rows)
}

fn dwarf_row(bitness: u32, row: &UnwindTableRow<usize>, return_column: Register, start: Place) -> Row {
    let (stack, word) = (if bitness == 64 { X86_64::RSP } else { X86::ESP }, i64::from(bitness / 8));
    let saved = || row.registers().filter(|(_, rule)| *rule != RegisterRule::SameValue);
    if *row.cfa() == (CfaRule::RegisterAndOffset { register: stack, offset: word })
        && saved().eq([&(return_column, RegisterRule::Offset(-word))])
    {
        return Row::Entry;
    }
    let is_computed =
        |rule: &RegisterRule<usize>| matches!(rule, RegisterRule::Expression(_) | RegisterRule::ValExpression(_));
    if matches!(row.cfa(), CfaRule::Expression(_)) || saved().any(|(_, rule)| is_computed(rule)) {
        return Row::From(start);
    }
    let mut rules: Vec<_> = saved().cloned().collect();
    rules.sort_by_key(|(register, _)| *register);
    Row::Plain { cfa: row.cfa().clone(), saved: rules.into() }
}

mod win64 {
    use super::{Frame, Object, Place, Row, Rows};
    use crate::win64::{Code, HEADER_SIZE, Head, INFO_FIELD, SLOT_SIZE, UNW_FLAG_CHAININFO, UWOP_EPILOG};

    /// Windows gives up on a longer chain.
    const CHAIN_LIMIT: usize = 32;

    struct Info {
        /// The offsets in the prolog at which its steps are done.
        steps: Vec<u8>,
        lists_epilogs: bool,
        /// The `RUNTIME_FUNCTION` to go on with.
        parent: Option<Place>,
    }

    /// A row starts with each step of the prolog. Listed epilogs count from the function's end, so then there are no rows that
    /// would hold for other code.
    pub fn rows(object: &Object, frame: &Frame) -> Rows {
        let mut own = read(object, frame.record).filter(|info| !info.lists_epilogs)?;
        let parent = |info: &Info| read(object, info.parent?);
        let mut ancestors = std::iter::successors(parent(&own), parent).take(CHAIN_LIMIT);
        let first = if ancestors.all(|info| info.steps.is_empty()) { Row::Entry } else { Row::From(frame.start()) };
        own.steps.sort_unstable();
        let later = own.steps.iter().map(|&step| frame.start().plus(step.into()));
        Some([(frame.range.start, first)].into_iter().chain(later.map(|at| (at.offset, Row::From(at)))).collect())
    }

    fn read(object: &Object, function: Place) -> Option<Info> {
        let start = object.rva(function.plus(INFO_FIELD)).filter(|start| start.offset % 2 == 0)?;
        let bytes = &object.section(start.section).data[start.offset as usize..];
        let (&[head, _, count, _], rest) = bytes.split_first_chunk::<HEADER_SIZE>()?;
        let mut slots = rest.as_chunks::<SLOT_SIZE>().0.get(..count.into())?;
        let end = start.plus((HEADER_SIZE + SLOT_SIZE * slots.len().next_multiple_of(2)) as u64);
        let parent = (Head(head).flags() & UNW_FLAG_CHAININFO != 0).then_some(end);
        let mut info = Info { steps: Vec::new(), lists_epilogs: false, parent };
        while let [[offset, code], later @ ..] = slots {
            if Code(*code).operation() == UWOP_EPILOG {
                info.lists_epilogs = true;
            } else {
                info.steps.push(*offset);
            }
            slots = later.get(Code(*code).extra_slots()..)?;
        }
        Some(info)
    }
}
