//! Reads a line program into rows, and writes rows as a program with the same header.

use foldhash::HashMap;
use gimli::constants::*;
use gimli::{AttributeValue, ColumnType, DebugLine, DebugLineOffset, LineProgramHeader, LittleEndian};
use padfn_format::bytes::{Slice, push_shortest_uleb, usizes};
use padfn_format::error::{Result, unsupported};

use super::super::sections::{Kind, Sections, push_record, push_uint};
use super::super::unit::ADDRESS_SIZE;

#[derive(Clone, Copy, Default)]
pub(super) struct Row {
    pub address: u64,
    pub file: u32,
    pub line: u32,
    pub column: u32,
    pub discriminator: u32,
    pub is_stmt: bool,
    pub basic_block: bool,
    pub prologue_end: bool,
    pub epilogue_begin: bool,
    pub end_sequence: bool,
}

impl Row {
    pub fn end(address: u64) -> Self {
        Self { address, end_sequence: true, ..Self::default() }
    }

    /// A row that gives more code the same source, and starts nothing.
    pub fn continued(self, address: u64) -> Self {
        Self { address, is_stmt: false, basic_block: false, prologue_end: false, epilogue_begin: false, ..self }
    }
}

pub(in super::super) struct Program<'s> {
    sections: &'s Sections<'s>,
    program: gimli::IncompleteLineProgram<Slice<'s>>,
    /// All of it.
    pub(super) bytes: &'s [u8],
}

impl<'s> Program<'s> {
    /// Reads the header.
    pub fn read(sections: &'s Sections, offset: u64) -> Result<Self> {
        let (bytes, _) = sections.at(Kind::Line, offset)?.spanned(|cursor| cursor.record())?;
        let section = sections.data(Kind::Line);
        let offset = DebugLineOffset(offset as usize);
        let program = DebugLine::new(section, LittleEndian).program(offset, ADDRESS_SIZE, None, None)?;
        let header = program.header();
        let counts_bytes = header.minimum_instruction_length() == 1 && header.maximum_operations_per_instruction() == 1;
        if !counts_bytes || header.address_size() != ADDRESS_SIZE || header.opcode_base() <= DW_LNS_fixed_advance_pc.0 {
            return Err(unsupported!("a line program for another kind of machine"));
        }
        Ok(Self { sections, program, bytes: &section[usizes(&bytes)] })
    }

    /// The rows of all sequences that end.
    pub(super) fn rows(&self) -> Result<Vec<Row>> {
        let narrow = |number: u64| u32::try_from(number).map_err(|_| unsupported!("a line program counts to {number}"));
        let (mut source, mut rows) = (self.program.clone().rows(), Vec::new());
        while let Some((_, row)) = source.next_row()? {
            rows.push(Row {
                address: row.address(),
                file: narrow(row.file_index())?,
                line: row.line().map_or(0, |line| line.get() as u32),
                column: if let ColumnType::Column(column) = row.column() { narrow(column.get())? } else { 0 },
                discriminator: narrow(row.discriminator())?,
                is_stmt: row.is_stmt(),
                basic_block: row.basic_block(),
                prologue_end: row.prologue_end(),
                epilogue_begin: row.epilogue_begin(),
                end_sequence: row.end_sequence(),
            });
        }
        if source.header().file_names().len() != self.program.header().file_names().len() {
            return Err(unsupported!("a line program defines a file among its rows"));
        }
        rows.truncate(rows.iter().rposition(|row| row.end_sequence).map_or(0, |last| last + 1));
        Ok(rows)
    }

    /// For each file's number, the lowest number of a file with the same path.
    pub(super) fn canonical_files(&self) -> Vec<u32> {
        let header = self.program.header();
        let stored = |kind, offset: usize| self.sections.at(kind, offset as u64).ok()?.string().ok();
        let text = |value| match value {
            AttributeValue::String(text) => Some(Slice::slice(&text)),
            AttributeValue::DebugStrRef(offset) => stored(Kind::Str, offset.0),
            AttributeValue::DebugLineStrRef(offset) => stored(Kind::LineStr, offset.0),
            _ => None,
        };
        let path = |number: u32| {
            let file = header.file(number.into())?;
            // A path that is not absolute counts from the first directory.
            let steps = [header.directory(0), file.directory(header).filter(|_| file.directory_index() != 0)];
            let steps = steps.into_iter().flatten().filter_map(text).chain([text(file.path_name())?]);
            Some(steps.fold(Vec::new(), |ahead, step| match step {
                [b'/', ..] => step.to_vec(),
                _ => [&ahead[..], b"/", step].concat(),
            }))
        };
        let mut known = HashMap::default();
        let numbers = 0..=header.file_names().len() as u32;
        numbers.map(|number| path(number).map_or(number, |path| *known.entry(path).or_insert(number))).collect()
    }

    /// The addresses of a sequence may not fall.
    pub(super) fn write(&self, rows: impl Iterator<Item = Row>) -> Vec<u8> {
        let header = self.program.header();
        let after_length = usize::from(header.format().initial_length_size());
        let mut out = Vec::with_capacity(self.bytes.len());
        push_record(&mut out, header.format().word_size(), |out| {
            out.extend(&self.bytes[after_length..self.bytes.len() - header.raw_program_buf().len()]);
            let mut last = None;
            for row in rows {
                let state = last.unwrap_or_else(|| {
                    push_extended(out, DW_LNE_set_address, |out| push_uint(out, row.address, ADDRESS_SIZE));
                    Row { address: row.address, file: 1, line: 1, is_stmt: header.default_is_stmt(), ..Row::default() }
                });
                push_row(out, header, &state, &row);
                last = Some(row).filter(|row| !row.end_sequence);
            }
        });
        out
    }
}

fn push_extended(out: &mut Vec<u8>, opcode: DwLne, operand: impl FnOnce(&mut Vec<u8>)) {
    out.extend([0, 0, opcode.0]);
    let length_at = out.len() - 2;
    operand(out);
    out[length_at] = (out.len() - length_at - 1) as u8;
}

fn push_standard(out: &mut Vec<u8>, opcode: DwLns, operand: u64) {
    out.push(opcode.0);
    push_shortest_uleb(out, operand);
}

fn push_sleb(out: &mut Vec<u8>, mut value: i64) {
    while !(-0x40..0x40).contains(&value) {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8 & 0x7f);
}

/// The instructions come in the order that assemblers use, on which gdb's handling of discriminators depends.
fn push_row(out: &mut Vec<u8>, header: &LineProgramHeader<Slice>, last: &Row, row: &Row) {
    let mut advance = row.address.wrapping_sub(last.address);
    if row.end_sequence {
        push_standard(out, DW_LNS_advance_pc, advance);
        return push_extended(out, DW_LNE_end_sequence, |_| {});
    }
    if row.file != last.file {
        push_standard(out, DW_LNS_set_file, row.file.into());
    }
    if row.column != last.column {
        push_standard(out, DW_LNS_set_column, row.column.into());
    }
    if row.discriminator != 0 {
        push_extended(out, DW_LNE_set_discriminator, |out| push_shortest_uleb(out, row.discriminator.into()));
    }
    let flags = [
        (row.is_stmt != last.is_stmt, DW_LNS_negate_stmt),
        (row.basic_block, DW_LNS_set_basic_block),
        (row.prologue_end, DW_LNS_set_prologue_end),
        (row.epilogue_begin, DW_LNS_set_epilogue_begin),
    ];
    out.extend(flags.into_iter().filter(|&(is_set, _)| is_set).map(|(_, opcode)| opcode.0));
    let special = |lines: i64, advance: u64| {
        let range = u64::from(header.line_range());
        let lines = u64::try_from(lines - i64::from(header.line_base())).ok().filter(|&lines| lines < range)?;
        u8::try_from(advance.checked_mul(range)?.checked_add(lines + u64::from(header.opcode_base()))?).ok()
    };
    let mut lines = i64::from(row.line) - i64::from(last.line);
    if special(lines, 0).is_none() {
        out.push(DW_LNS_advance_line.0);
        push_sleb(out, std::mem::take(&mut lines));
    }
    if special(lines, advance).is_none() {
        push_standard(out, DW_LNS_advance_pc, std::mem::take(&mut advance));
    }
    out.push(special(lines, advance).unwrap_or(DW_LNS_copy.0));
}
