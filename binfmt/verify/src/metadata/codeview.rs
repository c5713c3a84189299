//! The facts of CodeView: every symbol record, line and frame rule.
//!
//! The constants have Microsoft's names. A field's offset counts from behind its record's kind.

use gimli::{LittleEndian, Reader};
use padfn_format::bytes::{Slice, read_uint};
use padfn_format::model::Role;

use super::facts::{Facts, Kind};
use super::relocated::Relocated;

const CV_SIGNATURE_C13: [u8; 4] = 4u32.to_le_bytes();
const SUBSECTION_ALIGN: usize = 4;
const DEBUG_S_SYMBOLS: u32 = 0xf1;
const DEBUG_S_LINES: u32 = 0xf2;
const DEBUG_S_FRAMEDATA: u32 = 0xf5;

const S_FRAMEPROC: u16 = 0x1012;
const S_ANNOTATION: u16 = 0x1019;
const S_THUNK32: u16 = 0x1102;
const S_BLOCK32: u16 = 0x1103;
const S_WITH32: u16 = 0x1104;
const S_LABEL32: u16 = 0x1105;
const S_LDATA32: u16 = 0x110c;
const S_GDATA32: u16 = 0x110d;
const S_LPROC32: u16 = 0x110f;
const S_GPROC32: u16 = 0x1110;
const S_SEPCODE: u16 = 0x1132;
const S_CALLSITEINFO: u16 = 0x1139;
const S_DEFRANGE: u16 = 0x113f;
const S_DEFRANGE_SUBFIELD: u16 = 0x1140;
const S_DEFRANGE_REGISTER: u16 = 0x1141;
const S_DEFRANGE_FRAMEPOINTER_REL: u16 = 0x1142;
const S_DEFRANGE_SUBFIELD_REGISTER: u16 = 0x1143;
const S_DEFRANGE_REGISTER_REL: u16 = 0x1145;
const S_LPROC32_ID: u16 = 0x1146;
const S_GPROC32_ID: u16 = 0x1147;
const S_INLINESITE: u16 = 0x114d;
const S_LPROC32_DPC: u16 = 0x1155;
const S_LPROC32_DPC_ID: u16 = 0x1156;
const S_ARMSWITCHTABLE: u16 = 0x1159;
const S_INLINESITE2: u16 = 0x115d;
const S_HEAPALLOCSITE: u16 = 0x115e;
const S_DEFRANGE_REGISTER_REL_INDIR: u16 = 0x1177;

/// The opcodes of an inline site's binary annotations.
const BA_OP_Invalid: u8 = 0;
const BA_OP_CodeOffset: u8 = 1;
const BA_OP_ChangeCodeOffset: u8 = 3;
const BA_OP_ChangeCodeLength: u8 = 4;
const BA_OP_ChangeLineOffset: u8 = 6;
const BA_OP_ChangeCodeOffsetAndLineOffset: u8 = 11;
const BA_OP_ChangeCodeLengthAndCodeOffset: u8 = 12;

const FPO_DATA_SIZE: usize = 16;
const FRAMEDATA_SIZE: usize = 32;
/// A block of lines starts with its file, its count of lines and its size.
const LINE_BLOCK_HEADER_SIZE: u32 = 12;

/// A number in a record.
#[derive(Clone, Copy)]
struct Field {
    offset: usize,
    size: usize,
}

fn u8_at(offset: usize) -> Field {
    Field { offset, size: 1 }
}

fn u16_at(offset: usize) -> Field {
    Field { offset, size: 2 }
}

fn u32_at(offset: usize) -> Field {
    Field { offset, size: 4 }
}

/// The fields that give a stretch of code.
struct Extent {
    start: Field,
    length: Field,
}

pub(super) fn sections(facts: &mut Facts, file: &Relocated) -> gimli::Result<()> {
    for data in file.sections(Role::CodeView).filter_map(|(_, data)| data.strip_prefix(&CV_SIGNATURE_C13)) {
        let mut rest = Slice::new(data, LittleEndian);
        while !rest.is_empty() {
            facts.topic = "CodeView records";
            let (kind, length) = (rest.read_u32()?, rest.read_u32()? as usize);
            let body = rest.split(length)?;
            rest.skip((length.wrapping_neg() % SUBSECTION_ALIGN).min(rest.len()))?;
            match kind {
                DEBUG_S_SYMBOLS => symbols(facts, body)?,
                DEBUG_S_LINES => lines(facts, body)?,
                DEBUG_S_FRAMEDATA => frames(facts, body)?,
                _ => facts.value((kind, body.slice())),
            }
        }
    }
    facts.topic = "FPO records";
    for record in file.sections(Role::Fpo).flat_map(|(_, data)| data.chunks_exact(FPO_DATA_SIZE)) {
        let mut record = Record(record.to_vec());
        let start = record.range(facts, Extent { start: u32_at(0), length: u32_at(4) })?;
        let prolog_size = record.take(u8_at(14))?;
        facts.range(start, start + prolog_size);
        facts.value(record.0);
    }
    Ok(())
}

/// A record's bytes. Those that are not taken as numbers must stay as they are.
struct Record(Vec<u8>);

impl Record {
    fn take(&mut self, Field { offset, size }: Field) -> gimli::Result<u64> {
        let field = self.0.get_mut(offset..offset + size).ok_or(gimli::Error::OffsetOutOfBounds(offset as u64))?;
        let value = read_uint(field);
        field.fill(0);
        Ok(value)
    }

    /// Notes a stretch of code, and gives its start.
    fn range(&mut self, facts: &mut Facts, extent: Extent) -> gimli::Result<u64> {
        let start = self.take(extent.start)?;
        facts.range(start, start + self.take(extent.length)?);
        Ok(start)
    }

    /// Notes the points that some fields name by their distances from `base`.
    fn points(&mut self, facts: &mut Facts, base: u64, fields: &[Field]) -> gimli::Result<()> {
        fields.iter().try_for_each(|&field| self.take(field).map(|offset| facts.address(Kind::Position, base + offset)))
    }

    /// Notes where a variable is live: a `CV_LVAR_ADDR_RANGE` at an offset, and the gaps that fill the rest of the record.
    fn live_range(&mut self, facts: &mut Facts, at: usize) -> gimli::Result<()> {
        const RANGE_SIZE: usize = 8;
        const GAP_SIZE: usize = 4;
        let start = self.range(facts, Extent { start: u32_at(at), length: u16_at(at + 6) })?;
        for gap in (at + RANGE_SIZE..self.0.len().saturating_sub(GAP_SIZE - 1)).step_by(GAP_SIZE) {
            let from = start + self.take(u16_at(gap))?;
            facts.address(Kind::Position, from);
            self.points(facts, from, &[u16_at(gap + 2)])?;
        }
        Ok(())
    }
}

fn symbols(facts: &mut Facts, mut records: Slice) -> gimli::Result<()> {
    // What inline sites count from.
    let mut procedure = 0;
    while !records.is_empty() {
        let length = records.read_u16()?;
        let mut body = records.split(length.into())?;
        let (kind, mut record) = (body.read_u16()?, Record(body.slice().to_vec()));
        match kind {
            S_LPROC32 | S_GPROC32 | S_LPROC32_ID | S_GPROC32_ID | S_LPROC32_DPC | S_LPROC32_DPC_ID => {
                procedure = record.range(facts, Extent { start: u32_at(28), length: u32_at(12) })?;
                let (prolog_end, epilog_start) = (u32_at(16), u32_at(20));
                record.points(facts, procedure, &[prolog_end, epilog_start])?;
            }
            S_BLOCK32 | S_WITH32 => _ = record.range(facts, Extent { start: u32_at(12), length: u32_at(8) })?,
            S_THUNK32 => _ = record.range(facts, Extent { start: u32_at(12), length: u16_at(18) })?,
            S_SEPCODE => {
                procedure = record.range(facts, Extent { start: u32_at(16), length: u32_at(8) })?;
                let parent = u32_at(20);
                record.points(facts, 0, &[parent])?;
            }
            S_DEFRANGE | S_DEFRANGE_REGISTER | S_DEFRANGE_FRAMEPOINTER_REL => record.live_range(facts, 4)?,
            S_DEFRANGE_SUBFIELD | S_DEFRANGE_SUBFIELD_REGISTER | S_DEFRANGE_REGISTER_REL => {
                record.live_range(facts, 8)?
            }
            S_DEFRANGE_REGISTER_REL_INDIR => record.live_range(facts, 12)?,
            S_INLINESITE | S_INLINESITE2 => {
                let header_size = if kind == S_INLINESITE { 12 } else { 16 };
                body.skip(header_size)?;
                record.0.truncate(header_size);
                annotations(facts, body, procedure)?;
            }
            S_LABEL32 | S_ANNOTATION | S_CALLSITEINFO | S_HEAPALLOCSITE => record.points(facts, 0, &[u32_at(0)])?,
            S_LDATA32 | S_GDATA32 => record.points(facts, 0, &[u32_at(4)])?,
            S_FRAMEPROC => {
                let exception_handler = u32_at(16);
                record.points(facts, 0, &[exception_handler])?;
            }
            S_ARMSWITCHTABLE => {
                let (base, branch, table) = (u32_at(0), u32_at(8), u32_at(12));
                record.points(facts, 0, &[base, branch, table])?;
            }
            _ => {}
        }
        facts.value((kind, record.0));
    }
    Ok(())
}

/// A compressed number of one, two or four bytes, the highest first. Its leading ones tell which.
fn operand(reader: &mut Slice) -> gimli::Result<u64> {
    let first = reader.read_u8()?;
    let marks = first.leading_ones().min(2);
    let more = reader.split([0, 1, 3][marks as usize])?;
    Ok(more.iter().fold((first & 0x7f >> marks).into(), |value, &byte| value << 8 | u64::from(byte)))
}

fn annotations(facts: &mut Facts, mut opcodes: Slice, procedure: u64) -> gimli::Result<()> {
    let (mut at, mut line) = (procedure, 0);
    while opcodes.first().is_some_and(|&opcode| opcode != BA_OP_Invalid) {
        match (opcodes.read_u8()?, operand(&mut opcodes)?) {
            (BA_OP_CodeOffset, offset) => at = procedure + offset,
            (BA_OP_ChangeCodeOffset, step) => at += step,
            // The step is in the low four bits.
            (BA_OP_ChangeCodeOffsetAndLineOffset, both) => (at, line) = (at + (both & 0xf), both >> 4),
            (BA_OP_ChangeCodeLengthAndCodeOffset, length) => {
                at += operand(&mut opcodes)?;
                facts.range(at, at + length);
            }
            (BA_OP_ChangeCodeLength, length) => {
                facts.range(at, at + length);
                at += length;
                continue;
            }
            (BA_OP_ChangeLineOffset, change) if line == 0 => {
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
        let mut block = table.split(size.saturating_sub(LINE_BLOCK_HEADER_SIZE) as usize)?;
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
        let mut record = Record(table.split(FRAMEDATA_SIZE)?.slice().to_vec());
        let (start, size, prolog) =
            (function + record.take(u32_at(0))?, record.take(u32_at(4))?, record.take(u16_at(24))?);
        facts.address(Kind::Rule, start);
        facts.address(if size == 0 { Kind::Position } else { Kind::End }, start + size);
        if prolog <= size {
            facts.address(Kind::Position, start + prolog);
        }
        facts.value(record.0);
    }
    Ok(())
}
