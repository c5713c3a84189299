//! Makes unwind rules follow new code that moves the stack pointer.
//!
//! Where the frame is found from the stack pointer, its distance grows by the code's depth. Where it is found from another
//! register, nothing changes.

use std::ops::Range;

use gimli::constants::*;
use gimli::{X86, X86_64};
use padfn_format::bytes::{Cursor, Slice, push_shortest_uleb, read_uint, write_uint};
use padfn_format::error::{Result, unsupported};
use padfn_format::model::{Object, Role};
use padfn_format::place::{Place, SectionId};

use crate::Frame;
use crate::cfi::{self, Fde};
use crate::cfi_program::{Instruction, push_advance};

/// DWARF's number for the stack pointer.
pub(crate) fn stack_pointer(bitness: u32) -> u64 {
    if bitness == 64 { X86_64::RSP } else { X86::ESP }.0.into()
}

/// Whether the rules of a frame can follow a change of the stack pointer. Those of Win64 cannot, nor an expression that reads it.
pub fn can_follow(object: &Object, frame: &Frame) -> bool {
    let Ok(Some(Fde { cie, mut program, .. })) = cfi::fde_of(object, frame) else { return false };
    let encoding = gimli::Encoding { address_size: cie.address_size, format: gimli::Format::Dwarf32, version: 4 };
    let reads_pointer = |mut rest: Cursor| -> Result<bool> {
        let opcode = DwCfa(rest.u8()?);
        if !matches!(opcode, DW_CFA_def_cfa_expression | DW_CFA_expression | DW_CFA_val_expression) {
            return Ok(false);
        }
        let length = if opcode == DW_CFA_def_cfa_expression { rest.uleb()? } else { rest.uleb().and(rest.uleb())? };
        let expression = gimli::Expression(Slice::new(rest.take(length)?.rest(), gimli::LittleEndian));
        Ok(Iterator::any(
            &mut expression.operations(encoding),
            |operation| matches!(operation, Ok(gimli::Operation::RegisterOffset { register, .. }) if u64::from(register.0) == stack_pointer(object.bitness)),
        ))
    };
    while !program.is_empty() {
        let is_plain = reads_pointer(program.clone()).is_ok_and(|reads| !reads);
        if !is_plain || matches!(Instruction::read(&mut program, &cie), Err(_) | Ok(Instruction::Immovable)) {
            return false;
        }
    }
    true
}

/// An object's unwind table, with longer entries.
pub struct Grown {
    pub section: SectionId,
    pub bytes: Vec<u8>,
    /// Where each entry that has grown used to end, and by how much it has.
    pub growth: Vec<(u32, u32)>,
}

/// `steps` is sorted, and says from where on the stack pointer is how much lower than the rules have it.
pub fn follow(object: &Object, steps: &[(Place, i32)]) -> Result<Vec<Grown>> {
    let mut tables: Vec<Grown> = Vec::new();
    cfi::each_record(object, |host, record, fde| {
        let section = object.section(host);
        if tables.last().is_none_or(|last| last.section != host) {
            tables.push(Grown { section: host, bytes: Vec::new(), growth: Vec::new() });
        }
        let Some(Grown { bytes, growth, .. }) = tables.last_mut() else { return Ok(()) };
        let (old_start, new_start) = (record.start(), bytes.len());
        let field =
            |old: &Range<u32>| new_start + (old.start - old_start) as usize..new_start + (old.end - old_start) as usize;
        bytes.extend(&section.data[old_start as usize..record.body.end() as usize]);
        let Some(fde) = fde else { return Ok(()) };

        // An entry names its CIE by a distance back or by an offset. With a relocation, the caller's map sees to that.
        let growth_before =
            |offset: u32| growth.iter().take_while(|it| it.0 <= offset).map(|it| u64::from(it.1)).sum::<u64>();
        let pointer = &mut bytes[field(&fde.cie_field)];
        if section.role == Role::EhFrame {
            write_uint(
                pointer,
                read_uint(pointer) + (new_start as u64 - u64::from(old_start)) - growth_before(fde.cie_offset),
            );
        } else if section.reloc_at(fde.cie_field.start).is_none() {
            write_uint(pointer, read_uint(pointer) + growth_before(fde.cie_offset));
        }

        let Some(start) = fde.start else { return Ok(()) };
        let rank = |place: Place| steps.partition_point(|step| step.0 <= place);
        let own = &steps[rank(start)..rank(start.plus(fde.length))];
        if own.is_empty() {
            return Ok(());
        }
        let mut program = with_steps(object, &section.data, &fde, start, own)?;
        let (old_size, align) = (fde.program.rest().len(), section.align.clamp(4, 8) as usize);
        let more = program.len().saturating_sub(old_size).next_multiple_of(align);
        program.resize(old_size + more, DW_CFA_nop.0);
        bytes.truncate(bytes.len() - old_size);
        bytes.extend(program);
        let length = &mut bytes[field(&record.length_field)];
        write_uint(length, read_uint(length) + more as u64);
        growth.push((record.body.end(), more as u32));
        Ok(())
    })?;
    tables.retain(|table| !table.growth.is_empty());
    Ok(tables)
}

/// The entry's program, with a new offset of the frame at each step.
fn with_steps(object: &Object, table: &[u8], fde: &Fde, start: Place, mut steps: &[(Place, i32)]) -> Result<Vec<u8>> {
    let initial = Cursor::new(&table[..fde.cie.program[1] as usize], fde.cie.program[0])?;
    let (mut out, mut remembered) = (Vec::new(), Vec::new());
    // The register and the offset of the frame, and the offsets in the function that the old and the new program have reached.
    let (mut cfa, mut location, mut written): (Option<(u64, i64)>, _, _) = (None, 0, 0);
    let mut advance = |out: &mut Vec<u8>, cfa: Option<(u64, i64)>, to: u32, is_last: bool| {
        while let Some((&(place, depth), rest)) =
            steps.split_first().filter(|(step, _)| step.0.offset - start.offset <= to)
        {
            let at = place.offset - start.offset;
            if let Some((_, offset)) =
                cfa.filter(|cfa| cfa.0 == stack_pointer(object.bitness) && u64::from(at) < fde.length)
            {
                push_advance(out, at - std::mem::replace(&mut written, at));
                out.push(DW_CFA_def_cfa_offset.0);
                push_shortest_uleb(out, (offset + i64::from(depth)).max(0) as u64);
            }
            steps = rest;
        }
        if !is_last {
            push_advance(out, to - std::mem::replace(&mut written, to));
        }
    };
    for (mut program, is_own) in [(initial, false), (fde.program.clone(), true)] {
        while !program.is_empty() {
            let rest = program.rest();
            match Instruction::read(&mut program, &fde.cie)? {
                Instruction::Nop => continue,
                Instruction::Advance(distance) => {
                    location = u32::saturating_add(location, distance as u32);
                    advance(&mut out, cfa, location, false);
                    continue;
                }
                Instruction::Immovable => return Err(unsupported!("an unwind entry cannot follow the stack pointer")),
                Instruction::Cfa { register, offset } => cfa = Some((register, offset)),
                Instruction::CfaRegister(register) => cfa = cfa.map(|(_, offset)| (register, offset)),
                Instruction::CfaOffset(offset) => cfa = cfa.map(|(register, _)| (register, offset)),
                Instruction::CfaExpression => cfa = None,
                Instruction::Remember => remembered.push(cfa),
                Instruction::RestoreRemembered => cfa = remembered.pop().flatten(),
                Instruction::Rule(_) | Instruction::Restore(_) | Instruction::ArgsSize(_) => {}
            }
            out.extend(rest[..rest.len() - program.rest().len()].iter().filter(|_| is_own));
        }
    }
    advance(&mut out, cfa, u32::MAX, true);
    Ok(out)
}
