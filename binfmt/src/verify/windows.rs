//! The facts of Win64 unwind data and of the handlers' tables.

use gimli::Reader;

use super::facts::{Facts, Kind};
use super::linked::Linked;
use super::unwind::exception_table;
use crate::bytes::Slice;
use crate::metadata::handler::Handler;
use crate::model::Role;

fn address(reader: &mut Slice) -> gimli::Result<u64> {
    reader.read_u32().map(u64::from)
}

pub(super) fn functions(facts: &mut Facts, linked: &Linked) -> gimli::Result<()> {
    for (_, table) in linked.sections(Role::FunctionTable) {
        for entry in table.chunks_exact(12) {
            facts.topic = "unwind tables";
            let mut entry = Slice::new(entry, gimli::LittleEndian);
            let (start, end, info) = (address(&mut entry)?, address(&mut entry)?, address(&mut entry)?);
            facts.range(start, end);
            if let Some(reader) = linked.reader_at(info) {
                unwind_info(facts, linked, (info, reader), start, end)?;
            }
        }
    }
    Ok(())
}

fn unwind_info(
    facts: &mut Facts,
    linked: &Linked,
    (at, mut info): (u64, Slice),
    start: u64,
    end: u64,
) -> gimli::Result<()> {
    let [head, prolog, count, frame] = info.read_u8_array()?;
    facts.value((head, count, frame));
    let done_at = |facts: &mut Facts, offset: u8| facts.range(start, start + u64::from(offset));
    done_at(facts, prolog);
    let mut codes = info.split(2 * usize::from(count))?;
    let mut has_epilog_size = false;
    while !codes.is_empty() {
        let [offset, operation] = codes.read_u8_array()?;
        if operation & 0xf == 6 && head & 7 == 2 {
            match u64::from(operation >> 4) << 8 | u64::from(offset) {
                distance @ 1.. if has_epilog_size => facts.address(Kind::Byte, end.wrapping_sub(distance)),
                other => facts.value(other),
            }
            has_epilog_size = true;
            continue;
        }
        done_at(facts, offset);
        let slots = if operation == 1 {
            1
        } else {
            [0, 2, 0, 0, 1, 2, 1, 2, 1, 2, 0, 0, 0, 0, 0, 0][usize::from(operation & 0xf)]
        };
        facts.value((operation, codes.split(2 * slots)?.slice()));
    }
    if head >> 3 == 0 {
        return Ok(());
    }
    info.skip(2 * usize::from(count & 1))?;
    if head >> 5 & 1 == 1 {
        facts.range(address(&mut info)?, address(&mut info)?);
        return Ok(());
    }
    let field = at + 4 + 2 * u64::from(count).next_multiple_of(2);
    facts.address(Kind::Position, address(&mut info)?);
    facts.topic = "exception tables";
    match linked.metadata_place(field).and_then(|field| Handler::at(linked.object, field)) {
        Some(Handler::Lsda) => exception_table(facts, linked, field + 4, start)?,
        Some(Handler::Scopes) => (0..4 * address(&mut info)?).try_for_each(|_| point(facts, &mut info))?,
        Some(Handler::Fh3) => fh3(facts, linked, address(&mut info)?)?,
        Some(Handler::Fh4) => fh4(facts, linked, address(&mut info)?, start)?,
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
fn fh3(facts: &mut Facts, linked: &Linked, header: u64) -> gimli::Result<()> {
    let Some(mut header) = linked.reader_at(header) else { return Ok(()) };
    header.skip(20)?;
    let (count, Some(mut states)) = (header.read_u32()?, linked.reader_at(address(&mut header)?)) else {
        return Ok(());
    };
    for _ in 0..count {
        point(facts, &mut states)?;
        facts.value(states.read_u32()?);
    }
    Ok(())
}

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
    linked: &'l Linked,
    holder: &mut Slice,
    mut entry: impl FnMut(&mut Slice<'l>) -> gimli::Result<()>,
) -> gimli::Result<()> {
    let Some(mut table) = linked.reader_at(address(holder)?) else { return Ok(()) };
    (0..compressed(&mut table)?).try_for_each(|_| entry(&mut table))
}

fn fh4(facts: &mut Facts, linked: &Linked, header: u64, function: u64) -> gimli::Result<()> {
    let Some(mut header) = linked.reader_at(header) else { return Ok(()) };
    let flags = header.read_u8()?;
    facts.value((flags, if flags & 4 == 0 { 0 } else { compressed(&mut header)? }));
    header.skip(if flags & 8 == 0 { 0 } else { 4 })?;
    if flags & 16 != 0 {
        each(linked, &mut header, |block| {
            facts.value([compressed(block)?, compressed(block)?, compressed(block)?]);
            each(linked, block, |catch| fh4_catch(facts, catch, function))
        })?;
    }
    let mut states = |holder: &mut Slice, mut at: u64| {
        each(linked, holder, |state| {
            at += compressed(state)?;
            facts.address(Kind::Position, at);
            facts.value(compressed(state)?);
            Ok(())
        })
    };
    if flags & 2 == 0 {
        return states(&mut header, function);
    }
    each(linked, &mut header, |part| address(part).and_then(|start| states(part, start)))
}

fn fh4_catch(facts: &mut Facts, catch: &mut Slice, function: u64) -> gimli::Result<()> {
    let flags = catch.read_u8()?;
    for bit in [1, 2, 4].into_iter().filter(|bit| flags & bit != 0) {
        facts.value((bit, if bit == 2 { address(catch)? } else { compressed(catch)? }));
    }
    point(facts, catch)?;
    for _ in 0..flags >> 4 & 3 {
        facts.address(Kind::Start, if flags & 8 == 0 { function + compressed(catch)? } else { address(catch)? });
    }
    Ok(())
}
