//! The facts of the unwind and exception tables.

use gimli::constants::*;
use gimli::{
    BaseAddresses, CallFrameInstruction, CieOrFde, DebugFrame, DwEhPe, EhFrame, LittleEndian, Reader, UnwindSection,
};
use padfn_format::bytes::Slice;
use padfn_format::model::{Dwarf, Role};

use super::facts::{Facts, Kind};
use super::relocated::Relocated;

/// Where a chain of actions is taken to be a loop.
const ACTION_LIMIT: usize = 1 << 12;

pub(super) fn eh_frame(facts: &mut Facts, file: &Relocated) -> gimli::Result<()> {
    file.sections(Role::EhFrame).try_for_each(|(base, data)| {
        let mut section = EhFrame::new(data, LittleEndian);
        section.set_address_size(file.object.pointer_size());
        frames(facts, file, &section, &BaseAddresses::default().set_eh_frame(base))
    })
}

pub(super) fn debug_frame(facts: &mut Facts, file: &Relocated) -> gimli::Result<()> {
    file.sections(Role::Dwarf(Dwarf::Frame)).try_for_each(|(_, data)| {
        let mut section = DebugFrame::new(data, LittleEndian);
        section.set_address_size(file.object.pointer_size());
        frames(facts, file, &section, &BaseAddresses::default())
    })
}

fn frames<'a, S: UnwindSection<Slice<'a>>>(
    facts: &mut Facts,
    file: &Relocated,
    section: &S,
    bases: &BaseAddresses,
) -> gimli::Result<()> {
    let mut entries = section.entries(bases);
    while let Some(entry) = entries.next()? {
        let CieOrFde::Fde(partial) = entry else { continue };
        facts.topic = "unwind tables";
        let fde = partial.parse(S::cie_from_offset)?;
        let cie = fde.cie();
        facts.value((cie.data_alignment_factor(), cie.return_address_register(), cie.is_signal_trampoline()));
        facts.address(Kind::Position, cie.personality().map_or(0, |personality| personality.pointer()));
        facts.range(fde.initial_address(), fde.end_address());
        let mut address = fde.initial_address();
        for mut rules in [cie.instructions(section, bases), fde.instructions(section, bases)] {
            while let Some(rule) = rules.next()? {
                use CallFrameInstruction::*;
                match rule {
                    Nop => {}
                    AdvanceLoc { delta } => {
                        address = address.wrapping_add(u64::from(delta).wrapping_mul(cie.code_alignment_factor()));
                        facts.address(if address == fde.end_address() { Kind::Position } else { Kind::Rule }, address);
                    }
                    SetLoc { address } => facts.address(Kind::Position, address),
                    DefCfaExpression { expression } => facts.value(expression.get(section)?.0.slice()),
                    Expression { register, expression } | ValExpression { register, expression } => {
                        facts.value((register, expression.get(section)?.0.slice()));
                    }
                    other => facts.value(format!("{other:?}")),
                }
            }
        }
        if let Some(table) = fde.lsda() {
            exception_table(facts, file, table.pointer(), fde.initial_address())?;
        }
    }
    Ok(())
}

/// The format of a pointer's encoding, with no regard to its sign.
fn unsigned_format(encoding: u8) -> DwEhPe {
    const SIGNED: u8 = DW_EH_PE_sdata4.0 ^ DW_EH_PE_udata4.0;
    DwEhPe(DwEhPe(encoding).format().0 & !SIGNED)
}

/// The size of a number in some encoding. A LEB128 counts as one byte.
fn size(encoding: u8, pointer_size: u8) -> u8 {
    match unsigned_format(encoding) {
        DW_EH_PE_absptr => pointer_size,
        DW_EH_PE_uleb128 => 1,
        DW_EH_PE_udata2 => 2,
        DW_EH_PE_udata4 => 4,
        _ => 8,
    }
}

fn number(reader: &mut Slice, encoding: u8, pointer_size: u8) -> gimli::Result<u64> {
    match unsigned_format(encoding) {
        DW_EH_PE_uleb128 => reader.read_uleb128(),
        _ => reader.read_address(size(encoding, pointer_size)),
    }
}

pub(super) fn exception_table(facts: &mut Facts, file: &Relocated, address: u64, function: u64) -> gimli::Result<()> {
    facts.topic = "exception tables";
    let Some(id) = file.metadata_place(address).map(|place| place.section) else { return Ok(()) };
    let (base, data) = (file.addresses.base(id), &file.data[id.index()]);
    let pointer_size = file.object.pointer_size();
    let whole = Slice::new(data, LittleEndian);
    let at = |offset: u64| {
        let mut reader = whole;
        reader.skip(offset as usize).map(|()| reader)
    };
    let mut header = at(address - base)?;
    if header.read_u8()? != DW_EH_PE_omit.0 {
        return Ok(());
    }
    let type_encoding = header.read_u8()?;
    let types = if type_encoding == DW_EH_PE_omit.0 {
        0
    } else {
        header.read_uleb128()?.wrapping_add(header.offset_from(whole) as u64)
    };
    let encoding = header.read_u8()?;
    let length = header.read_uleb128()?;
    let mut sites = header.split(length as usize)?;
    let type_at = |index: u64| {
        let entry = types.wrapping_sub(index.wrapping_mul(size(type_encoding, pointer_size).into()));
        let value = number(&mut at(entry)?, type_encoding, pointer_size)?;
        let is_relative = DwEhPe(type_encoding).application() == DW_EH_PE_pcrel && value != 0;
        gimli::Result::Ok(if is_relative { value.wrapping_add(base).wrapping_add(entry) as u32 } else { value as u32 })
    };
    while !sites.is_empty() {
        let start = function.wrapping_add(number(&mut sites, encoding, pointer_size)?);
        facts.range(start, start.wrapping_add(number(&mut sites, encoding, pointer_size)?));
        let pad = number(&mut sites, encoding, pointer_size)?;
        facts.address(Kind::Start, if pad == 0 { 0 } else { function.wrapping_add(pad) });
        let mut next =
            sites.read_uleb128()?.checked_sub(1).map(|action| action.wrapping_add(header.offset_from(whole) as u64));
        for _ in 0..ACTION_LIMIT {
            let Some(mut action) = next.map(at).transpose()? else { break };
            match action.read_sleb128()? {
                0 => facts.value(()),
                filter @ 1.. => facts.value(type_at(filter as u64)?),
                filter => {
                    let mut list = at(types.wrapping_add(!filter as u64))?;
                    while let index @ 1.. = list.read_uleb128()? {
                        facts.value(type_at(index)?);
                    }
                }
            }
            let field = action.offset_from(whole) as u64;
            next = Some(action.read_sleb128()?).filter(|&step| step != 0).map(|step| field.wrapping_add_signed(step));
        }
    }
    Ok(())
}
