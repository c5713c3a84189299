//! The ways in which metadata writes a distance.

use gimli::constants::*;
use padfn_format::bytes::{push_uleb, read_uint, uleb_len};
use padfn_metadata::Form;
use padfn_metadata::codeview::annotations::{LINE, STEP, STEP_AND_LINE};

fn special_opcode(still: u8, step: u8, distance: u64) -> Option<u8> {
    still.checked_add(u8::try_from(distance).ok()?.checked_mul(step)?)
}

fn push_annotation(out: &mut Vec<u8>, value: u64) -> Option<()> {
    match value {
        ..0x80 => out.push(value as u8),
        0x80..0x4000 => out.extend((value as u16 | 0x8000).to_be_bytes()),
        0x4000..0x2000_0000 => out.extend((value as u32 | 0xc000_0000).to_be_bytes()),
        _ => return None,
    }
    Some(())
}

/// Appends a field whose distance has become `distance`, which is `change` more than the bytes `old` say. A ULEB128 takes
/// at least `least` bytes. `None` if the field cannot hold the distance.
pub(crate) fn encode(out: &mut Vec<u8>, form: Form, old: &[u8], distance: u64, change: i64, least: u32) -> Option<()> {
    match form {
        Form::Fixed => {
            let value = read_uint(old).checked_add_signed(change)?;
            (value.unbounded_shr(8 * old.len() as u32) == 0)
                .then(|| out.extend(value.to_le_bytes().into_iter().take(old.len())))?;
        }
        Form::Uleb => push_uleb(out, distance, uleb_len(distance).max(least)),
        Form::PinnedUleb => {
            (uleb_len(distance) as usize <= old.len()).then(|| push_uleb(out, distance, old.len() as u32))?;
        }
        Form::CfaAdvance => {
            let (opcode, size) = match distance {
                ..0x40 => (DW_CFA_advance_loc.0 | distance as u8, 0),
                0x40..0x100 => (DW_CFA_advance_loc1.0, 1),
                0x100..0x1_0000 => (DW_CFA_advance_loc2.0, 2),
                _ => (DW_CFA_advance_loc4.0, 4),
            };
            out.push(opcode);
            out.extend(&distance.to_le_bytes()[..size]);
        }
        Form::LineAdvance => {
            out.push(DW_LNS_advance_pc.0);
            push_uleb(out, distance, uleb_len(distance));
        }
        Form::LineSpecial { still, step } => match special_opcode(still, step, distance) {
            Some(opcode) => out.push(opcode),
            None => {
                encode(out, Form::LineAdvance, old, distance, change, 0)?;
                out.push(still);
            }
        },
        Form::EpilogOffset => {
            let value = (u64::from(old[1] >> 4) << 8 | u64::from(old[0])).checked_add_signed(change)?;
            (value < 1 << 12).then(|| out.extend([value as u8, (value >> 8 << 4) as u8 | old[1] & 0xf]))?;
        }
        Form::Fh4 => {
            let (size, shift) = match uleb_len(distance) {
                size @ ..=4 => (size, size),
                _ => (5, 8),
            };
            out.extend(&((distance << shift) | ((1 << (size - 1)) - 1)).to_le_bytes()[..size as usize]);
        }
        Form::Annotation => push_annotation(out, distance)?,
        Form::AnnotationStep { line: [line @ ..8, 0, 0, 0] } if distance < 16 => {
            out.extend([STEP_AND_LINE, line << 4 | distance as u8]);
        }
        Form::AnnotationStep { line } => {
            if line != [0; 4] {
                out.push(LINE);
                push_annotation(out, u32::from_le_bytes(line).into())?;
            }
            out.push(STEP);
            push_annotation(out, distance)?;
        }
        Form::Padding(_) => out.resize(out.len() + least as usize, 0),
    }
    Some(())
}
