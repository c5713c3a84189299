//! The line program of an inlined call.
//!
//! It steps through the code from the procedure's start. Opcodes and operands take one, two or four bytes, big-endian,
//! which the top bits of the first tell. Zeros fill the record.

use padfn_format::bytes::Cursor;
use padfn_format::error::{Result, unsupported};
use padfn_format::place::SectionId;

use crate::{Form, Point, Scan};

pub(crate) const SET_OFFSET: u8 = 1;
pub const STEP: u8 = 3;
/// Ends a range, and steps to its end.
pub(crate) const LENGTH: u8 = 4;
pub const LINE: u8 = 6;
/// The step is in the operand's low four bits.
pub const STEP_AND_LINE: u8 = 11;
/// Steps to a range's start, and stays there.
pub(crate) const LENGTH_AND_STEP: u8 = 12;

fn number(cursor: &mut Cursor) -> Result<u64> {
    let first = cursor.u8()?;
    let (more, high) = match first {
        ..0x80 => (0, first),
        0x80..0xc0 => (1, first & 0x3f),
        0xc0..0xe0 => (3, first & 0x1f),
        _ => return Err(unsupported!("an annotation holds a number of an unknown form")),
    };
    Ok(cursor.take(more)?.rest().iter().fold(high.into(), |value, &byte| value << 8 | u64::from(byte)))
}

pub(super) fn describe(scan: &mut Scan, host: SectionId, mut program: Cursor, start: Point, end: u32) -> Result<()> {
    let mut point = start;
    // A step that starts a row has to reach a start, even where it is empty and follows an end.
    let row = |from: Point, step: u64| {
        if from.place.plus(step).offset == end { from.range_end(step) } else { Point::start(from.place.plus(step)) }
    };
    while program.rest().first().is_some_and(|&opcode| opcode != 0) {
        let at = program.offset();
        let opcode = program.u8()?;
        let (field, operand) = program.spanned(number)?;
        let (line, step) = match opcode {
            STEP => (0, operand),
            STEP_AND_LINE => (operand >> 4, operand & 0xf),
            // The two are one instruction if the step becomes short.
            LINE if operand != 0 && program.rest().first() == Some(&STEP) => {
                program.u8()?;
                (operand, number(&mut program)?)
            }
            SET_OFFSET => {
                point = row(start, operand);
                scan.length(host, field, Form::Annotation, start, point);
                continue;
            }
            LENGTH => {
                scan.length(host, field, Form::Annotation, point, point.range_end(operand));
                point = point.range_end(operand);
                continue;
            }
            LENGTH_AND_STEP => {
                let (step_field, step) = program.spanned(number)?;
                let next = row(point, step);
                scan.length(host, field, Form::Annotation, next, next.range_end(operand));
                scan.length(host, step_field, Form::Annotation, point, next);
                point = next;
                continue;
            }
            5..=10 | 13 => continue,
            _ => return Err(unsupported!("an annotation of kind {opcode}")),
        };
        let next = row(point, step);
        scan.length(
            host,
            at..program.offset(),
            Form::AnnotationStep { line: (line as u32).to_le_bytes() },
            point,
            next,
        );
        point = next;
    }
    scan.padding(host, program.offset()..program.end(), 4);
    Ok(())
}
