//! Remarks as a bitstream: a block for each, whose strings are indices into one table. The table may come last.

use std::sync::Arc;

use super::bits::{self, Entry};
use super::{GROWTH_LIMIT, Position, Record, TYPES, text_limit};

pub(super) const MAGIC: &[u8] = b"RMRK";
const META_BLOCK: u64 = 8;
const REMARK_BLOCK: u64 = 9;
const STRING_TABLE: u64 = 3;
const EXTERNAL_FILE: u64 = 4;
const HEADER: u64 = 5;
const LOCATION: u64 = 6;
const HOTNESS: u64 = 7;
const ARGUMENT_WITH_LOCATION: u64 = 8;
const ARGUMENT: u64 = 9;

pub(super) fn read(bytes: &[u8], take: &mut dyn FnMut(Record)) -> Result<(), String> {
    const DAMAGED: &str = "the bitstream is damaged or cut short";
    let stream = bytes.strip_prefix(MAGIC).ok_or("not a bitstream of remarks, which starts with RMRK")?;
    let (mut strings, mut external, mut has_remarks) = (Vec::<Arc<str>>::new(), None, false);
    let mut read_meta = |Entry { block, fields, blob }: Entry| {
        match (block, fields) {
            (META_BLOCK, [STRING_TABLE]) => {
                strings = blob.split(|&byte| byte == 0).map(|text| String::from_utf8_lossy(text).into()).collect();
            }
            (META_BLOCK, [EXTERNAL_FILE]) => external = Some(String::from_utf8_lossy(blob).into_owned()),
            _ => has_remarks |= block == REMARK_BLOCK,
        }
        Some(())
    };
    bits::walk(stream, &mut read_meta).ok_or(DAMAGED)?;
    if let Some(path) = external {
        return Err(format!("it holds no remarks, only the name of the file that does: {path}"));
    }
    if has_remarks && strings.is_empty() {
        return Err("the bitstream has no string table: it is cut short, or from a compiler that keeps the table in \
                    the object; save the remarks as YAML"
            .into());
    }

    let mut budget = Some(text_limit(bytes));
    let mut string = |index: u64| {
        let text = strings.get(usize::try_from(index).ok()?)?;
        budget = budget?.checked_sub(text.len());
        budget.map(|_| text.clone())
    };
    let mut current: Option<Record> = None;
    let mut read_remark = |entry: Entry| {
        match (entry.block, entry.fields) {
            (REMARK_BLOCK, &[HEADER, kind, name, pass, function]) => {
                let &(_, kind) = TYPES.get(usize::try_from(kind.checked_sub(1)?).ok()?)?;
                let (name, pass, function) = (string(name)?, string(pass)?, string(function)?);
                current.replace(Record { kind, pass, name, function, ..Record::default() }).map(&mut *take);
            }
            (REMARK_BLOCK, &[LOCATION, file, line, column]) => {
                let (line, column) = (line.try_into().ok()?, column.try_into().ok()?);
                current.as_mut()?.position = Some(Position { file: string(file)?, line, column });
            }
            (REMARK_BLOCK, &[HOTNESS, hotness]) => current.as_mut()?.hotness = Some(hotness),
            (REMARK_BLOCK, &[ARGUMENT | ARGUMENT_WITH_LOCATION, key, value, ..]) => {
                current.as_mut()?.arguments.push((string(key)?, string(value)?));
            }
            _ => {}
        }
        Some(())
    };
    let outcome = bits::walk(stream, &mut read_remark);
    budget.ok_or_else(|| format!("the remarks' text is past the limit of {GROWTH_LIMIT} times the file's size"))?;
    outcome.ok_or(DAMAGED)?;
    current.into_iter().for_each(take);
    Ok(())
}
