//! The facts of CodeView: every symbol record, line and frame rule.

use gimli::{LittleEndian, Reader};

use super::facts::{Facts, Kind};
use super::linked::Linked;
use crate::bytes::{Slice, read_uint};
use crate::model::Role;

pub(super) fn sections(facts: &mut Facts, linked: &Linked) -> gimli::Result<()> {
    for (_, data) in linked.sections(Role::CodeView).filter(|(_, data)| data.starts_with(&[4, 0, 0, 0])) {
        let mut rest = Slice::new(&data[4..], LittleEndian);
        while !rest.is_empty() {
            facts.topic = "CodeView records";
            let (kind, length) = (rest.read_u32()?, rest.read_u32()? as usize);
            let body = rest.split(length)?;
            rest.skip((length.wrapping_neg() % 4).min(rest.len()))?;
            match kind {
                0xf1 => symbols(facts, body)?,
                0xf2 => lines(facts, body)?,
                0xf5 => frames(facts, body)?,
                _ => facts.value((kind, body.slice())),
            }
        }
    }
    facts.topic = "FPO records";
    for record in linked.sections(Role::Fpo).flat_map(|(_, data)| data.chunks_exact(16)) {
        let mut record = Record(record.to_vec());
        let start = record.range(facts, 0, 4, 4)?;
        facts.range(start, start + record.take(14, 1)?);
        facts.value(record.0);
    }
    Ok(())
}

/// A record's bytes. Those that are not taken as numbers must stay as they are.
struct Record(Vec<u8>);

impl Record {
    fn take(&mut self, at: usize, size: usize) -> gimli::Result<u64> {
        let field = self.0.get_mut(at..at + size).ok_or(gimli::Error::OffsetOutOfBounds(at as u64))?;
        let value = read_uint(field);
        field.fill(0);
        Ok(value)
    }

    fn range(&mut self, facts: &mut Facts, start: usize, length: usize, size: usize) -> gimli::Result<u64> {
        let start = self.take(start, 4)?;
        facts.range(start, start + self.take(length, size)?);
        Ok(start)
    }
}

fn symbols(facts: &mut Facts, mut records: Slice) -> gimli::Result<()> {
    let mut procedure = 0;
    while !records.is_empty() {
        let length = records.read_u16()?;
        let mut body = records.split(length.into())?;
        let (kind, mut record) = (body.read_u16()?, Record(body.slice().to_vec()));
        match kind {
            0x110f | 0x1110 | 0x1146 | 0x1147 | 0x1155 | 0x1156 => {
                procedure = record.range(facts, 28, 12, 4)?;
                for at in [16, 20] {
                    facts.address(Kind::Position, procedure + record.take(at, 4)?);
                }
            }
            0x1103 | 0x1104 => _ = record.range(facts, 12, 8, 4)?,
            0x1102 => _ = record.range(facts, 12, 18, 2)?,
            0x1132 => {
                procedure = record.range(facts, 16, 8, 4)?;
                facts.address(Kind::Position, record.take(20, 4)?);
            }
            0x113f..=0x1143 | 0x1145 | 0x1177 => {
                let at = if kind == 0x1177 {
                    12
                } else if matches!(kind, 0x1140 | 0x1143 | 0x1145) {
                    8
                } else {
                    4
                };
                let start = record.range(facts, at, at + 6, 2)?;
                for gap in (at + 8..record.0.len().saturating_sub(3)).step_by(4) {
                    let from = start + record.take(gap, 2)?;
                    facts.address(Kind::Position, from);
                    facts.address(Kind::Position, from + record.take(gap + 2, 2)?);
                }
            }
            0x114d | 0x115d => {
                let head = if kind == 0x114d { 12 } else { 16 };
                body.skip(head)?;
                record.0.truncate(head);
                annotations(facts, body, procedure)?;
            }
            0x1105 | 0x1019 | 0x1139 | 0x115e => facts.address(Kind::Position, record.take(0, 4)?),
            0x110c | 0x110d => facts.address(Kind::Position, record.take(4, 4)?),
            0x1012 => facts.address(Kind::Position, record.take(16, 4)?),
            0x1159 => {
                for at in [0, 8, 12] {
                    facts.address(Kind::Position, record.take(at, 4)?);
                }
            }
            _ => {}
        }
        facts.value((kind, record.0));
    }
    Ok(())
}

fn operand(reader: &mut Slice) -> gimli::Result<u64> {
    let first = reader.read_u8()?;
    let marks = first.leading_ones().min(2);
    let more = reader.split([0, 1, 3][marks as usize])?;
    Ok(more.iter().fold((first & 0x7f >> marks).into(), |value, &byte| value << 8 | u64::from(byte)))
}

fn annotations(facts: &mut Facts, mut program: Slice, procedure: u64) -> gimli::Result<()> {
    let (mut at, mut line) = (procedure, 0);
    while program.first().is_some_and(|&opcode| opcode != 0) {
        match (program.read_u8()?, operand(&mut program)?) {
            (1, offset) => at = procedure + offset,
            (3, step) => at += step,
            (11, both) => (at, line) = (at + (both & 0xf), both >> 4),
            (12, length) => {
                at += operand(&mut program)?;
                facts.range(at, at + length);
            }
            (4, length) => {
                facts.range(at, at + length);
                at += length;
                continue;
            }
            (6, change) if line == 0 => {
                line = change;
                continue;
            }
            other => {
                facts.value(other);
                continue;
            }
        }
        facts.address(Kind::Position, at);
        facts.value(std::mem::take(&mut line));
    }
    Ok(())
}

fn lines(facts: &mut Facts, mut table: Slice) -> gimli::Result<()> {
    facts.topic = "line tables";
    let start = u64::from(table.read_u32()?);
    facts.value(table.read_u32()?);
    let end = start + u64::from(table.read_u32()?);
    facts.range(start, end);
    while !table.is_empty() {
        let (file, count, size) = (table.read_u32()?, table.read_u32()?, table.read_u32()?);
        let mut block = table.split(size.saturating_sub(12) as usize)?;
        for _ in 0..count {
            let at = start + u64::from(block.read_u32()?);
            facts.address(if at == end { Kind::Position } else { Kind::Start }, at);
            facts.value(block.read_u32()?);
        }
        facts.value((file, block.slice()));
    }
    Ok(())
}

fn frames(facts: &mut Facts, mut table: Slice) -> gimli::Result<()> {
    facts.topic = "frame data";
    let function = u64::from(table.read_u32()?);
    while !table.is_empty() {
        let mut record = Record(table.split(32)?.slice().to_vec());
        let (start, size, prolog) = (function + record.take(0, 4)?, record.take(4, 4)?, record.take(24, 2)?);
        facts.address(Kind::Rule, start);
        facts.address(if size == 0 { Kind::Position } else { Kind::End }, start + size);
        if prolog <= size {
            facts.address(Kind::Position, start + prolog);
        }
        facts.value(record.0);
    }
    Ok(())
}
