//! Line programs. A sequence sets its address with a relocation, and then only advances it.

use std::ops::Range;

use gimli::constants::*;
use padfn_format::bytes::Cursor;
use padfn_format::error::{Result, damaged, unsupported};
use padfn_format::place::SectionId;

use crate::{Form, Point, Scan};

struct Header<'a> {
    line_range: u8,
    opcode_base: u8,
    operand_counts: &'a [u8],
}

/// What moved the address since the last row. It is not known which side it belongs to until the next row comes.
enum Move {
    Set(u32),
    Advance(Range<u32>, Form, u64),
}

pub(super) fn describe(scan: &mut Scan, host: SectionId) -> Result<()> {
    let mut cursor = Cursor::new(&scan.object.section(host).data, 0)?;
    while !cursor.is_empty() {
        let mut record = cursor.record()?;
        scan.extent(host, record.length_field, Form::Fixed, record.body.end());
        if !record.body.is_empty() {
            let header = read_header(&mut record.body, record.offset_size)?;
            describe_program(scan, host, &header, record.body)?;
        }
    }
    Ok(())
}

fn read_header<'a>(body: &mut Cursor<'a>, offset_size: u8) -> Result<Header<'a>> {
    let version = body.uint(2)?;
    if !(2..=5).contains(&version) {
        return Err(unsupported!("a line program of version {version}"));
    }
    body.take(if version == 5 { 2 } else { 0 })?;
    let length = body.uint(offset_size)?;
    let mut header = body.take(length)?;
    if header.u8()? != 1 || version >= 4 && header.u8()? > 1 {
        return Err(unsupported!("a line program that does not count in bytes"));
    }
    header.take(2)?;
    let (line_range, opcode_base) = (header.u8()?, header.u8()?);
    if line_range == 0 || opcode_base <= DW_LNS_advance_pc.0 {
        return Err(damaged!("a line program has impossible parameters"));
    }
    Ok(Header { line_range, opcode_base, operand_counts: header.take(u64::from(opcode_base) - 1)?.rest() })
}

fn describe_program(scan: &mut Scan, host: SectionId, header: &Header, mut program: Cursor) -> Result<()> {
    let mut point = None;
    let mut moves = Vec::new();
    while !program.is_empty() {
        let at = program.offset();
        match DwLns(program.u8()?) {
            DwLns(special) if special >= header.opcode_base => {
                let advance = (special - header.opcode_base) / header.line_range;
                let form = Form::LineSpecial { still: special - advance * header.line_range, step: header.line_range };
                moves.push(Move::Advance(at..at + 1, form, advance.into()));
                point = settle(scan, host, point, &mut moves, false);
            }
            DwLns(0) => {
                let length = program.uleb()?;
                let mut extended = program.take(length)?;
                match DwLne(extended.u8()?) {
                    DW_LNE_set_address => moves.push(Move::Set(extended.offset())),
                    DW_LNE_end_sequence => point = settle(scan, host, point, &mut moves, true).and(None),
                    _ => {}
                }
            }
            DW_LNS_copy => point = settle(scan, host, point, &mut moves, false),
            DW_LNS_advance_pc => {
                let advance = program.uleb()?;
                moves.push(Move::Advance(at..program.offset(), Form::LineAdvance, advance));
            }
            DW_LNS_const_add_pc => {
                let advance = (u8::MAX - header.opcode_base) / header.line_range;
                moves.push(Move::Advance(at..at + 1, Form::LineAdvance, advance.into()));
            }
            DW_LNS_fixed_advance_pc => moves.push(Move::Advance(at + 1..at + 3, Form::Fixed, program.uint(2)?)),
            DW_LNS_advance_line => _ = program.sleb()?,
            DwLns(other) => {
                for _ in 0..header.operand_counts[usize::from(other) - 1] {
                    program.uleb()?;
                }
            }
        }
    }
    Ok(())
}

/// Records the moves that lead to a row, and returns the row's point.
fn settle(
    scan: &mut Scan,
    host: SectionId,
    mut point: Option<Point>,
    moves: &mut Vec<Move>,
    ends: bool,
) -> Option<Point> {
    for step in moves.drain(..) {
        match step {
            Move::Set(field) => {
                let place = scan.object.address_at(host.at(field));
                let is_end = ends && point.is_some_and(|last| Some(last.place) != place);
                if is_end {
                    scan.ends.push(host.at(field));
                }
                point = place.map(if is_end { Point::end } else { Point::start });
            }
            Move::Advance(_, _, 0) => {}
            Move::Advance(bytes, form, advance) => {
                let Some(from) = point else { continue };
                let to = if ends { from.range_end(advance) } else { Point::start(from.place.plus(advance)) };
                scan.length(host, bytes, form, from, to);
                point = Some(to);
            }
        }
    }
    point
}
