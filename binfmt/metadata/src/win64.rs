//! Win64 unwind data.
//!
//! `.pdata` holds a range and a pointer for each function that has a frame. The pointer leads to unwind information in
//! `.xdata`: the prolog's length, a code for each of its steps with the offset at which that step is done, and then either
//! a handler with its data or the entry of an earlier range to go on with. Version 2 also lists the epilogs, by their
//! distance from the range's end. In version 1 Windows knows an epilog only by its bytes.

use padfn_format::Reason;
use padfn_format::bytes::Cursor;
use padfn_format::error::{Error, Result, damaged};
use padfn_format::model::{Object, Role};
use padfn_format::place::Place;

use crate::{Budget, Form, Frame, Point, Scan, handler};

/// An entry of `.pdata` holds three image-relative addresses: the range's start, its end, and the unwind information.
const ENTRY_SIZE: u32 = 12;
const END_FIELD: u64 = 4;
const INFO_FIELD: u64 = 8;
/// The first byte of unwind information has the version in its low bits, and flags above them. The prolog's size comes next.
const VERSION_BITS: u8 = 3;
const PROLOG_SIZE_FIELD: u32 = 1;
/// `UNW_FLAG_EHANDLER` and `UNW_FLAG_UHANDLER`.
const HAS_HANDLER: u8 = 1 | 2;
/// `UNW_FLAG_CHAININFO`.
const IS_CHAINED: u8 = 4;
/// Windows gives up on a longer chain.
const CHAIN_LIMIT: usize = 32;

mod op {
    pub const PUSH: u8 = 0;
    pub const ALLOC_LARGE: u8 = 1;
    pub const ALLOC_SMALL: u8 = 2;
    pub const SET_FRAME: u8 = 3;
    pub const SAVE: u8 = 4;
    pub const SAVE_FAR: u8 = 5;
    pub const EPILOG: u8 = 6;
    pub const SAVE_XMM: u8 = 8;
    pub const SAVE_XMM_FAR: u8 = 9;
    pub const MACHINE_FRAME: u8 = 10;
}

/// One entry of `.pdata`, which Windows calls a `RUNTIME_FUNCTION`, with its unwind information.
pub struct RuntimeFunction {
    pub field: Place,
    pub start: Place,
    pub end: u32,
    /// `None` if it is of a kind that padfn does not follow.
    pub info: Option<UnwindInfo>,
}

pub struct UnwindInfo {
    at: Place,
    prolog_size: u8,
    steps: Vec<Step>,
    epilogs: Vec<Epilog>,
    lists_epilogs: bool,
    /// The field that names the handler, which its data follows.
    pub handler: Option<Place>,
    /// The entry to go on with.
    parent: Option<Place>,
}

/// The unwind code of one step of a prolog.
struct Step {
    /// Where the code stands.
    field: u32,
    /// How far into the prolog the step is done.
    offset: u8,
    operation: u8,
}

struct Epilog {
    /// Where its record stands.
    field: u32,
    /// From its start to the range's end.
    distance: u16,
}

impl UnwindInfo {
    fn read(object: &Object, at: Place) -> Result<Option<Self>> {
        let mut cursor = Cursor::new(&object.section(at.section).data, at.offset)?;
        let (head, prolog_size, count, _) = (cursor.u8()?, cursor.u8()?, cursor.u8()?, cursor.u8()?);
        let (version, flags) = (head % (1 << VERSION_BITS), head >> VERSION_BITS);
        if !matches!(version, 1 | 2) {
            return Ok(None);
        }
        let mut codes = cursor.take(2 * u64::from(count))?;
        let tail = at.section.at(cursor.offset() + 2 * u32::from(count % 2));
        let (mut steps, mut epilogs, mut lists_epilogs) = (Vec::new(), Vec::new(), false);
        while !codes.is_empty() {
            let (field, offset, operation) = (codes.offset(), codes.u8()?, codes.u8()?);
            let operands = match (operation & 0xf, operation >> 4) {
                (op::EPILOG, high) if version == 2 => {
                    // The first record holds the size that all epilogs have.
                    if std::mem::replace(&mut lists_epilogs, true) {
                        epilogs.push(Epilog { field, distance: u16::from_le_bytes([offset, high]) });
                    }
                    continue;
                }
                (op::PUSH | op::ALLOC_SMALL | op::SET_FRAME | op::MACHINE_FRAME, _) => 0,
                (op::ALLOC_LARGE, 0) | (op::SAVE | op::SAVE_XMM, _) => 2,
                (op::ALLOC_LARGE | op::SAVE_FAR | op::SAVE_XMM_FAR, _) => 4,
                _ => return Ok(None),
            };
            codes.take(operands)?;
            steps.push(Step { field, offset, operation: operation & 0xf });
        }
        let parent = (flags & IS_CHAINED != 0).then_some(tail);
        let handler = (flags & HAS_HANDLER != 0 && parent.is_none()).then_some(tail);
        Ok(Some(Self { at, prolog_size, steps, epilogs, lists_epilogs, handler, parent }))
    }

    pub fn lists_epilogs(&self) -> bool {
        self.lists_epilogs
    }

    pub fn step_offsets(&self) -> impl Iterator<Item = u8> {
        self.steps.iter().map(|step| step.offset)
    }

    /// The offset from which on this range's own codes say that the stack pointer has moved.
    fn first_frame_step(&self) -> Option<u8> {
        let moves = |operation| !matches!(operation, op::SAVE | op::SAVE_FAR | op::SAVE_XMM | op::SAVE_XMM_FAR);
        self.steps.iter().filter(|step| moves(step.operation)).map(|step| step.offset).min()
    }
}

impl RuntimeFunction {
    /// `None` if the function was discarded.
    pub fn read(object: &Object, field: Place) -> Result<Option<Self>> {
        let Some(start) = object.rva(field).filter(|start| object.is_code(start.section)) else { return Ok(None) };
        let end = object.rva_from(field.plus(END_FIELD), start).filter(|end| end.offset >= start.offset);
        let end = end.ok_or_else(|| damaged!("the range at {:#x} ends outside its code", field.offset))?.offset;
        // An odd pointer names another entry instead.
        let info = object.rva(field.plus(INFO_FIELD)).filter(|info| info.offset % 2 == 0);
        let info = info.map(|info| UnwindInfo::read(object, info)).transpose()?.flatten();
        Ok(Some(Self { field, start, end, info }))
    }

    /// The unwind information of the ranges that this one continues, nearest first.
    pub fn ancestors(&self, object: &Object) -> impl Iterator<Item = UnwindInfo> {
        let parent = |info: &UnwindInfo| Self::read(object, info.parent?).ok()??.info;
        std::iter::successors(self.info.as_ref().and_then(parent), parent).take(CHAIN_LIMIT)
    }

    fn frame(&self, object: &Object, budget: &mut Budget) -> Result<Frame> {
        let info = self.info.as_ref();
        let is_inherited = info.is_none() || self.ancestors(object).any(|info| info.first_frame_step().is_some());
        let first_step = if is_inherited { Some(0) } else { info.and_then(UnwindInfo::first_frame_step) };
        let continues = info.is_some_and(|info| info.parent.is_some());
        let call_sites =
            info.and_then(|info| info.handler).map(|field| handler::call_sites(object, field, self.start, budget));
        Ok(Frame {
            // A cold part starts with the frame in place.
            starts_function: !(continues || object.is_linked() && first_step == Some(0)),
            has_handler: info.is_none_or(|info| info.handler.is_some())
                || self.ancestors(object).any(|info| info.handler.is_some()),
            continues,
            framed_from: first_step,
            prolog_size: info.map_or(0, |info| info.prolog_size),
            call_sites: call_sites.transpose()?.unwrap_or_default().into(),
            ..Frame::new(self.start, self.end, self.field, self.field.plus(END_FIELD).offset, 4)
        })
    }
}

pub(crate) fn each_function(object: &Object, mut visit: impl FnMut(RuntimeFunction) -> Result<()>) -> Result<()> {
    for (id, table) in object.sections_with(Role::FunctionTable) {
        for at in (0..table.len() / ENTRY_SIZE).map(|nth| nth * ENTRY_SIZE) {
            let outcome = RuntimeFunction::read(object, id.at(at)).and_then(|entry| entry.map_or(Ok(()), &mut visit));
            outcome.map_err(|error: Error| error.within(object.show(id.at(at))))?;
        }
    }
    Ok(())
}

pub(super) fn frames(object: &Object, frames: &mut Vec<Frame>) -> Result<()> {
    let mut budget = Budget::new(object);
    each_function(object, |entry| {
        frames.push(entry.frame(object, &mut budget)?);
        Ok(())
    })
}

pub(super) fn describe(scan: &mut Scan) -> Result<()> {
    let object = scan.object;
    each_function(object, |entry| {
        let (start, end) = (Point::start(entry.start), entry.end);
        if end > entry.start.offset {
            scan.ends.push(entry.field.plus(END_FIELD));
        }
        let info = entry.info.filter(|info| object.section(info.at.section).role != Role::Code);
        let Some(info) = info else {
            scan.pin(entry.start.section, entry.start.offset..end, Reason::UnwindInfo);
            return Ok(());
        };
        let host = info.at.section;
        scan.ends.extend(info.parent.map(|parent| parent.plus(END_FIELD)));
        let offsets = info.steps.iter().map(|step| (step.field, step.offset));
        for (field, offset) in offsets.chain([(info.at.offset + PROLOG_SIZE_FIELD, info.prolog_size)]) {
            scan.shared_length(host, field..field + 1, Form::Fixed, start, start.range_end(offset.into()));
        }
        for &Epilog { field, distance } in info.epilogs.iter().filter(|epilog| epilog.distance > 0) {
            // What is inserted ahead of an epilog is no part of it, so the distance is taken from behind its first byte.
            let behind_first = Point::end(entry.start.section.at((end + 1).saturating_sub(distance.into())));
            let range_end = Point::end(entry.start.section.at(end));
            scan.shared_length(host, field..field + 2, Form::EpilogOffset, behind_first, range_end);
        }
        if info.lists_epilogs && end > 0 {
            // One epilog may be said to be last. A field of no bytes cannot grow, so nothing can come behind that one.
            let (last, range_end) =
                (Point::start(entry.start.section.at(end - 1)), Point::end(entry.start.section.at(end)));
            scan.length(host, info.at.offset..info.at.offset, Form::Fixed, last, range_end);
        }
        if !info.handler.map_or(Ok(true), |field| handler::describe(scan, field, entry.start, end))? {
            scan.pin_function(entry.start, end, Reason::UnwindInfo);
        }
        Ok(())
    })
}
