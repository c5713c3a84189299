//! Call frame information: `.eh_frame` and `.debug_frame`.
//!
//! Both are lists of records. A CIE holds what many functions share. An FDE names its function's start with a
//! relocation, and then gives the length, and the position of each change of unwind rule, as plain numbers.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;
use gimli::constants::*;
use padfn_format::Reason;
use padfn_format::bytes::{Cursor, Record, read_int};
use padfn_format::error::{Error, Result, damaged, unsupported};
use padfn_format::model::{Dwarf, Object, Role};
use padfn_format::place::{Place, SectionId};

use crate::cfi_program::{Instruction, OPERAND_BITS};
use crate::{Budget, Form, Frame, Point, Scan, lsda};

#[derive(Clone, Copy)]
pub(crate) struct Cie {
    pub address_size: u8,
    /// The encodings of the FDEs' pointers to their code and to their exception tables.
    pub address_encoding: u8,
    pub lsda_encoding: u8,
    /// Where the pointer to the personality routine stands, and its encoding.
    pub personality: Option<(u32, u8)>,
    pub has_augmentation_data: bool,
    pub is_signal_frame: bool,
    /// False if the FDEs say more than padfn can follow.
    pub understood: bool,
    pub return_register: u64,
    /// What the offsets in the rules are multiplied by.
    pub data_alignment: i64,
    /// Where its call frame instructions start and end.
    pub program: [u32; 2],
}

/// The CIEs that have been read. Most FDEs have that of the one before.
#[derive(Default)]
struct Cies {
    last: Option<(u32, Cie)>,
    by_offset: HashMap<u32, Cie>,
}

impl Cies {
    fn get(&self, offset: u32) -> Option<Cie> {
        self.last.filter(|last| last.0 == offset).map(|last| last.1).or_else(|| self.by_offset.get(&offset).copied())
    }
}

pub(crate) struct Fde<'a> {
    pub cie: Cie,
    pub cie_field: Range<u32>,
    pub cie_offset: u32,
    /// `None` if the function was discarded.
    pub start: Option<Place>,
    pub length_field: Range<u32>,
    pub length: u64,
    pub lsda_field: Option<u32>,
    /// It has an exception table, even if `lsda` does not tell where.
    pub has_lsda: bool,
    pub lsda: Option<Place>,
    pub program: Cursor<'a>,
}

/// The size of a pointer in the given encoding, if it has a fixed one.
pub(super) fn pointer_size(object: &Object, encoding: u8) -> Option<u8> {
    match DwEhPe(encoding).format() {
        DW_EH_PE_absptr => Some(object.pointer_size()),
        DW_EH_PE_udata2 | DW_EH_PE_sdata2 => Some(2),
        DW_EH_PE_udata4 | DW_EH_PE_sdata4 => Some(4),
        DW_EH_PE_udata8 | DW_EH_PE_sdata8 => Some(8),
        _ => None,
    }
}

/// Where an encoded pointer leads. In an object, its relocation says.
#[inline]
fn pointer(object: &Object, field: Place, encoding: u8) -> Result<Option<Place>> {
    if !object.is_linked() {
        return Ok(object.pointer(field));
    }
    Ok(linked_pointer(object, field, encoding)?.and_then(|address| object.locate(address)))
}

/// The address that an encoded pointer in a linked file holds, or `None` if it is null. An indirect one is not followed.
#[inline]
pub(crate) fn linked_pointer(object: &Object, field: Place, encoding: u8) -> Result<Option<u64>> {
    let size = pointer_size(object, encoding).unwrap_or(0);
    let Some(raw @ 1..) = object.number_at(field, size) else { return Ok(None) };
    match DwEhPe(encoding).application() {
        DW_EH_PE_absptr => Ok(Some(raw)),
        DW_EH_PE_pcrel => {
            Ok(Some(object.address(field).wrapping_add_signed(read_int(&raw.to_le_bytes()[..size.into()]))))
        }
        _ => Err(unsupported!("an unwind table has the encoding {encoding:#x}")),
    }
}

fn read_cie(object: &Object, body: &mut Cursor) -> Result<Cie> {
    let size = |encoding: u8| {
        pointer_size(object, encoding).ok_or_else(|| unsupported!("an unwind table has the encoding {encoding:#x}"))
    };
    let version = body.u8()?;
    let augmentation = body.string()?;
    let mut address_size = object.pointer_size();
    if version >= 4 {
        address_size = body.u8()?.min(8);
        body.u8()?;
    }
    let code_factor = body.uleb()?;
    let data_alignment = body.sleb()?;
    let return_register = if version == 1 { body.u8()?.into() } else { body.uleb()? };
    let letters = augmentation.strip_prefix(b"z");
    let mut cie = Cie {
        address_size,
        address_encoding: DW_EH_PE_absptr.0,
        lsda_encoding: DW_EH_PE_omit.0,
        personality: None,
        has_augmentation_data: letters.is_some(),
        is_signal_frame: false,
        understood: code_factor == 1 && matches!(version, 1 | 3 | 4) && (letters.is_some() || augmentation.is_empty()),
        return_register,
        data_alignment,
        program: [body.offset(), body.end()],
    };
    let Some(letters) = letters else { return Ok(cie) };
    let length = body.uleb()?;
    let mut data = body.take(length)?;
    cie.program[0] = body.offset();
    for letter in letters {
        match letter {
            b'R' => {
                cie.address_encoding = data.u8()?;
                cie.address_size = size(cie.address_encoding)?;
            }
            b'L' => cie.lsda_encoding = data.u8()?,
            b'P' => {
                let encoding = data.u8()?;
                cie.personality = Some((data.offset(), encoding));
                data.uint(size(encoding)?)?;
            }
            b'S' => cie.is_signal_frame = true,
            _ => return Ok(Cie { understood: false, ..cie }),
        }
    }
    Ok(cie)
}

/// Calls `visit` on each record of each section, with its FDE if it is one.
pub(crate) fn each_record<'a>(
    object: &'a Object,
    mut visit: impl FnMut(SectionId, &Record, Option<Fde<'a>>) -> Result<()>,
) -> Result<()> {
    let tables = object.sections_with(Role::EhFrame).chain(object.sections_with(Role::Dwarf(Dwarf::Frame)));
    for (host, section) in tables {
        let mut walk = || {
            let mut cies = Cies::default();
            let mut cursor = Cursor::new(&section.data, 0)?;
            while !cursor.is_empty() {
                let record = cursor.record()?;
                let fde = if record.body.is_empty() { None } else { read_fde(object, host, &record, &mut cies)? };
                visit(host, &record, fde)?;
            }
            Ok(())
        };
        walk().map_err(|error: Error| error.within(section.label()))?;
    }
    Ok(())
}

/// `None` for a CIE.
#[inline(always)]
fn read_fde<'a>(object: &Object, host: SectionId, record: &Record<'a>, cies: &mut Cies) -> Result<Option<Fde<'a>>> {
    let section = object.section(host);
    let for_exceptions = section.role == Role::EhFrame;
    let id_size = |record: &Record| if for_exceptions { 4 } else { record.offset_size };
    let mut body = record.body.clone();
    let (cie_field, id) = body.spanned(|body| body.uint(id_size(record)))?;
    let cie_offset = match object.pointer(host.at(cie_field.start)) {
        Some(place) => place.offset,
        None if id == if for_exceptions { 0 } else { u64::MAX >> (64 - 8 * record.offset_size) } => return Ok(None),
        None if for_exceptions => cie_field.start.wrapping_sub(id as u32),
        None => id as u32,
    };
    let cie = match cies.get(cie_offset) {
        Some(cie) => cie,
        None => {
            let mut cie = Cursor::new(&section.data, cie_offset)?.record()?;
            cie.body.uint(id_size(&cie))?;
            *cies.by_offset.entry(cie_offset).or_insert(read_cie(object, &mut cie.body)?)
        }
    };
    cies.last = Some((cie_offset, cie));
    let start =
        pointer(object, host.at(body.offset()), cie.address_encoding)?.filter(|start| object.is_code(start.section));
    body.uint(cie.address_size)?;
    let (length_field, mut length) = body.spanned(|body| body.uint(cie.address_size))?;
    if let Some(start) = start.filter(|_| object.is_linked()) {
        // A linker's entry for its own stubs may run on over the padding between sections.
        length = length.min((object.section(start.section).len() - start.offset).into());
    }
    if start.is_some_and(|start| start.plus(length).offset > object.section(start.section).len()) {
        return Err(damaged!("the FDE at {:#x} runs past the end of its code", record.length_field.start));
    }
    let (mut lsda_field, mut has_lsda, mut lsda) = (None, false, None);
    if cie.has_augmentation_data {
        let length = body.uleb()?;
        let data = body.take(length)?;
        lsda_field = pointer_size(object, cie.lsda_encoding).filter(|_| length > 0).map(|_| data.offset());
        lsda = lsda_field.map(|field| pointer(object, host.at(field), cie.lsda_encoding)).transpose()?.flatten();
        has_lsda = lsda.is_some()
            || length > 0 && (data.rest().iter().any(|&byte| byte != 0) || section.reloc_at(data.offset()).is_some());
    }
    Ok(Some(Fde { cie, cie_field, cie_offset, start, length_field, length, lsda_field, has_lsda, lsda, program: body }))
}

/// The FDE that a frame was read from. `None` for a frame of Win64.
pub(crate) fn fde_of<'a>(object: &'a Object, frame: &Frame) -> Result<Option<Fde<'a>>> {
    let table = object.section(frame.record.section);
    if table.role == Role::FunctionTable {
        return Ok(None);
    }
    let record = Cursor::new(&table.data, frame.record.offset)?.record()?;
    read_fde(object, frame.record.section, &record, &mut Cies::default())
}

pub(super) fn frames(object: &Object) -> Result<Vec<Frame>> {
    // An FDE takes about 32 bytes. Growing a list of large items step by step costs more than reading them does.
    let mut frames =
        Vec::with_capacity(object.sections_with(Role::EhFrame).map(|(_, table)| table.data.len() / 32).sum());
    let mut budget = Budget::new(object);
    each_record(object, |host, record, fde| {
        if let Some(Fde { start: Some(start), length_field, length, has_lsda, lsda, cie, program, .. }) = fde {
            // A rule that holds from the first byte on says that a frame stands there, as in a cold part.
            let is_rule =
                |&opcode: &u8| opcode & !OPERAND_BITS != DW_CFA_advance_loc.0 && opcode > DW_CFA_advance_loc4.0;
            let starts_framed = program.rest().first().is_some_and(is_rule);
            let record = host.at(record.start());
            let table = lsda.map(|lsda| lsda::read(object, lsda, &mut budget)).transpose()?.flatten();
            let call_sites = table.and_then(|table| table.call_sites(object, start, length));
            frames.push(Frame {
                starts_function: !(cie.is_signal_frame || starts_framed && object.is_linked()),
                is_signal_frame: cie.is_signal_frame,
                has_all_landing_pads: call_sites.is_some(),
                has_handler: has_lsda || cie.is_signal_frame,
                call_sites: call_sites.unwrap_or_default().into(),
                ..Frame::new(start, start.plus(length).offset, record, length_field.start, cie.address_size)
            });
        }
        Ok(())
    })?;
    Ok(frames)
}

/// What it takes to copy a linked file's table to another address.
#[derive(Default)]
pub struct Contents {
    pub entries: Vec<IndexRow>,
    pub relative_fields: BTreeSet<RelativeField>,
    /// Where the last record ends, ahead of the terminator.
    pub end: u32,
}

/// What `.eh_frame_hdr` says of an FDE.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexRow {
    /// The address of its code.
    pub function: u64,
    /// Its offset in `.eh_frame`.
    pub entry: u32,
}

/// A pointer that counts from its own address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RelativeField {
    pub offset: u32,
    pub size: u8,
}

/// Whether padfn knows every pointer in `.eh_frame`, as [`contents`] needs.
pub(crate) fn can_be_copied(object: &Object) -> bool {
    let is_known = |cie: Cie| {
        cie.understood && (cie.lsda_encoding == DW_EH_PE_omit.0 || pointer_size(object, cie.lsda_encoding).is_some())
    };
    object.sections_with(Role::EhFrame).all(|(_, table)| {
        let check = || -> Result<bool> {
            let mut cursor = Cursor::new(&table.data, 0)?;
            let mut has_ended = false;
            while !cursor.is_empty() {
                let mut body = cursor.record()?.body;
                // A reader stops at a terminator, so it would not see entries that are added behind one.
                has_ended |= body.is_empty();
                if !body.is_empty() && (has_ended || body.uint(4)? == 0 && !is_known(read_cie(object, &mut body)?)) {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        check().unwrap_or(false)
    })
}

pub fn contents(object: &Object, table: SectionId) -> Result<Contents> {
    let mut contents = Contents::default();
    each_record(object, |host, record, fde| {
        if host != table || record.body.is_empty() {
            return Ok(());
        }
        contents.end = record.body.end();
        let Some(Fde { cie, cie_field, start, lsda_field, .. }) = fde else { return Ok(()) };
        contents.entries.extend(start.map(|start| IndexRow { function: object.address(start), entry: record.start() }));
        let fields = [
            Some((cie_field.end, cie.address_encoding)),
            lsda_field.map(|field| (field, cie.lsda_encoding)),
            cie.personality,
        ];
        let relative =
            fields.into_iter().flatten().filter(|&(_, encoding)| DwEhPe(encoding).application() == DW_EH_PE_pcrel);
        contents
            .relative_fields
            .extend(relative.filter_map(|(offset, encoding)| {
                Some(RelativeField { offset, size: pointer_size(object, encoding)? })
            }));
        Ok(())
    })?;
    Ok(contents)
}

pub(super) fn describe(scan: &mut Scan) -> Result<()> {
    let object = scan.object;
    each_record(object, |host, record, fde| {
        scan.extent(host, record.length_field.clone(), Form::Fixed, record.body.end());
        let Some(fde) = fde else { return Ok(()) };
        let section = object.section(host);
        if section.role == Role::EhFrame {
            scan.distance(host, fde.cie_field.clone(), Form::Fixed, host.at(fde.cie_offset), fde.cie_field.start);
        } else if section.reloc_at(fde.cie_field.start).is_none() {
            scan.distance(host, fde.cie_field.clone(), Form::Fixed, host.at(0), fde.cie_offset);
        }
        let Some(start) = fde.start else { return Ok(()) };
        let end = start.plus(fde.length).offset;
        let table_understood = fde.lsda.map_or(Ok(!fde.has_lsda), |table| lsda::describe(scan, table, start, end))?;
        if !scan.is_edited(start.section) {
            return Ok(());
        }
        let start_point = Point::start(start);
        scan.length(host, fde.length_field.clone(), Form::Fixed, start_point, start_point.range_end(fde.length));
        if !(table_understood && fde.cie.understood && !fde.cie.is_signal_frame && describe_rules(scan, host, fde)?) {
            scan.pin(start.section, start.offset..end, Reason::UnwindInfo);
        }
        Ok(())
    })
}

/// Records each advance of an FDE's program. False if the program cannot be followed.
fn describe_rules(scan: &mut Scan, host: SectionId, fde: Fde) -> Result<bool> {
    let (Some(start), mut program) = (fde.start, fde.program) else { return Ok(true) };
    let mut point = Point::start(start);
    let mut padding = program.offset();
    while !program.is_empty() {
        let at = program.offset();
        let advance = match Instruction::read(&mut program, &fde.cie)? {
            Instruction::Nop => continue,
            Instruction::Immovable => return Ok(false),
            Instruction::Advance(distance) => distance,
            _ => 0,
        };
        // A rule takes effect as an instruction ends, so it covers any fill that comes behind that.
        let next = point.range_end(advance);
        scan.length(host, at..program.offset(), Form::CfaAdvance, point, next);
        (point, padding) = (next, program.offset());
    }
    scan.padding(host, padding..program.end(), scan.object.section(host).align.clamp(4, 8) as u8);
    Ok(true)
}
