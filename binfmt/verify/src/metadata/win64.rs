//! The facts of Win64 unwind data and of the handlers' tables.

use gimli::Reader;
use padfn_format::bytes::Slice;
use padfn_format::model::Role;
use padfn_metadata::handler::Handler;

use super::facts::{Facts, Kind};
use super::relocated::Relocated;
use super::unwind::exception_table;
use crate::win64::{
    Code, HEADER_SIZE, Head, RUNTIME_FUNCTION_SIZE, SLOT_SIZE, UNW_FLAG_CHAININFO, UWOP_EPILOG, UWOP_SPARE_CODE,
    VERSION_WITH_EPILOGS,
};

const ADDRESS_SIZE: u64 = 4;
/// A scope of `__C_specific_handler` has a start, an end, a filter and a target.
const SCOPE_ADDRESSES: u64 = 4;
/// In the `FuncInfo` of `__CxxFrameHandler3`, the offset of the count of entries in the map from instructions to states.
const FH3_STATE_COUNT_FIELD: usize = 20;

/// The flags of a `FuncInfo4`, which say what fields follow.
mod fh4_has {
    /// The function is in several parts, each with a map of states.
    pub const PARTS: u8 = 2;
    pub const BBT_FLAGS: u8 = 4;
    pub const UNWIND_MAP: u8 = 8;
    pub const TRY_BLOCKS: u8 = 16;
}

/// The same for one of its catch handlers.
mod catch_has {
    pub const ADJECTIVES: u8 = 1;
    pub const TYPE: u8 = 2;
    pub const OBJECT: u8 = 4;
    /// Its continuations are addresses, and not offsets in the function.
    pub const ADDRESSES: u8 = 8;

    pub fn continuations(flags: u8) -> u8 {
        flags >> 4 & 0b11
    }
}

fn address(reader: &mut Slice) -> gimli::Result<u64> {
    reader.read_u32().map(u64::from)
}

pub(super) fn functions(facts: &mut Facts, file: &Relocated) -> gimli::Result<()> {
    for (_, table) in file.sections(Role::FunctionTable) {
        for entry in table.chunks_exact(RUNTIME_FUNCTION_SIZE) {
            facts.topic = "unwind tables";
            let mut entry = Slice::new(entry, gimli::LittleEndian);
            let (start, end, info) = (address(&mut entry)?, address(&mut entry)?, address(&mut entry)?);
            facts.range(start, end);
            if let Some(reader) = file.reader_at(info) {
                unwind_info(facts, file, (info, reader), start, end)?;
            }
        }
    }
    Ok(())
}

fn unwind_info(
    facts: &mut Facts,
    file: &Relocated,
    (at, mut info): (u64, Slice),
    start: u64,
    end: u64,
) -> gimli::Result<()> {
    let [head, prolog, count, frame] = info.read_u8_array()?;
    facts.value((head, count, frame));
    let done_at = |facts: &mut Facts, offset: u8| facts.range(start, start + u64::from(offset));
    done_at(facts, prolog);
    let mut codes = info.split(SLOT_SIZE * usize::from(count))?;
    let mut has_epilog_size = false;
    while !codes.is_empty() {
        let [offset, operation] = codes.read_u8_array()?;
        let code = Code(operation);
        if code.operation() == UWOP_EPILOG && Head(head).version() == VERSION_WITH_EPILOGS {
            match u64::from(code.info()) << 8 | u64::from(offset) {
                distance @ 1.. if has_epilog_size => facts.address(Kind::Byte, end.wrapping_sub(distance)),
                other => facts.value(other),
            }
            has_epilog_size = true;
            continue;
        }
        done_at(facts, offset);
        let slots = match code.operation() {
            UWOP_EPILOG => 1,
            UWOP_SPARE_CODE => 2,
            _ => code.extra_slots(),
        };
        facts.value((operation, codes.split(SLOT_SIZE * slots)?.slice()));
    }
    if Head(head).flags() == 0 {
        return Ok(());
    }
    info.skip(SLOT_SIZE * usize::from(count % 2))?;
    if Head(head).flags() & UNW_FLAG_CHAININFO != 0 {
        facts.range(address(&mut info)?, address(&mut info)?);
        return Ok(());
    }
    let field = at + (HEADER_SIZE + SLOT_SIZE * usize::from(count).next_multiple_of(2)) as u64;
    facts.address(Kind::Position, address(&mut info)?);
    facts.topic = "exception tables";
    match file.metadata_place(field).and_then(|field| Handler::at(file.object, field)) {
        Some(Handler::Lsda) => exception_table(facts, file, field + ADDRESS_SIZE, start)?,
        Some(Handler::Scopes) => {
            (0..SCOPE_ADDRESSES * address(&mut info)?).try_for_each(|_| point(facts, &mut info))?
        }
        Some(Handler::Fh3) => fh3(facts, file, address(&mut info)?)?,
        Some(Handler::Fh4) => fh4(facts, file, address(&mut info)?, start)?,
        Some(Handler::Cookie) => facts.value(info.read_u32()?),
        None => {}
    }
    Ok(())
}

fn point(facts: &mut Facts, reader: &mut Slice) -> gimli::Result<()> {
    facts.address(Kind::Position, address(reader)?);
    Ok(())
}

/// The map from instructions to states. Where the header stands among plain data, its bytes have been compared.
fn fh3(facts: &mut Facts, file: &Relocated, header: u64) -> gimli::Result<()> {
    let Some(mut header) = file.reader_at(header) else { return Ok(()) };
    header.skip(FH3_STATE_COUNT_FIELD)?;
    let (count, Some(mut states)) = (header.read_u32()?, file.reader_at(address(&mut header)?)) else {
        return Ok(());
    };
    for _ in 0..count {
        point(facts, &mut states)?;
        facts.value(states.read_u32()?);
    }
    Ok(())
}

/// A number of `__CxxFrameHandler4`. Its trailing ones tell how many more bytes it takes.
fn compressed(reader: &mut Slice) -> gimli::Result<u64> {
    let first = reader.read_u8()?;
    match first.trailing_ones() {
        0 => Ok(u64::from(first) >> 1),
        more @ 1..4 => Ok((reader.read_uint(more as usize)? << 8 | u64::from(first)) >> (more + 1)),
        _ => address(reader),
    }
}

/// Reads each entry of the counted table that `holder` points to next.
fn each<'l>(
    file: &'l Relocated,
    holder: &mut Slice,
    mut entry: impl FnMut(&mut Slice<'l>) -> gimli::Result<()>,
) -> gimli::Result<()> {
    let Some(mut table) = file.reader_at(address(holder)?) else { return Ok(()) };
    (0..compressed(&mut table)?).try_for_each(|_| entry(&mut table))
}

fn fh4(facts: &mut Facts, file: &Relocated, header: u64, function: u64) -> gimli::Result<()> {
    let Some(mut header) = file.reader_at(header) else { return Ok(()) };
    let flags = header.read_u8()?;
    facts.value((flags, if flags & fh4_has::BBT_FLAGS == 0 { 0 } else { compressed(&mut header)? }));
    header.skip(if flags & fh4_has::UNWIND_MAP == 0 { 0 } else { ADDRESS_SIZE as usize })?;
    if flags & fh4_has::TRY_BLOCKS != 0 {
        each(file, &mut header, |block| {
            facts.value([compressed(block)?, compressed(block)?, compressed(block)?]);
            each(file, block, |catch| fh4_catch(facts, catch, function))
        })?;
    }
    let mut states = |holder: &mut Slice, mut at: u64| {
        each(file, holder, |state| {
            at += compressed(state)?;
            facts.address(Kind::Position, at);
            facts.value(compressed(state)?);
            Ok(())
        })
    };
    if flags & fh4_has::PARTS == 0 {
        return states(&mut header, function);
    }
    each(file, &mut header, |part| address(part).and_then(|start| states(part, start)))
}

fn fh4_catch(facts: &mut Facts, catch: &mut Slice, function: u64) -> gimli::Result<()> {
    let flags = catch.read_u8()?;
    for bit in [catch_has::ADJECTIVES, catch_has::TYPE, catch_has::OBJECT].into_iter().filter(|bit| flags & bit != 0) {
        facts.value((bit, if bit == catch_has::TYPE { address(catch)? } else { compressed(catch)? }));
    }
    point(facts, catch)?;
    for _ in 0..catch_has::continuations(flags) {
        facts.address(
            Kind::Start,
            if flags & catch_has::ADDRESSES == 0 { function + compressed(catch)? } else { address(catch)? },
        );
    }
    Ok(())
}
