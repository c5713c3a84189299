//! Reads units and their entries, and tells which bytes each attribute takes.

use std::ops::Range;

use gimli::constants::*;
use padfn_format::bytes::Cursor;
use padfn_format::error::{Result, damaged, unsupported};

use super::abbreviations::{Abbreviation, Table, TableKey};
use super::sections::{Kind, Sections};

/// Only x86-64 code moves.
pub(super) const ADDRESS_SIZE: u8 = 8;

#[derive(Clone)]
pub(super) struct Header {
    /// `Info` or `Types`.
    pub section: Kind,
    /// All of the unit.
    pub bytes: Range<u32>,
    pub version: u16,
    pub offset_size: u8,
    pub table: TableKey,
    /// The field that says where the abbreviations are.
    pub table_field: Range<u32>,
    first_entry: u32,
}

impl Header {
    /// The headers of all units. One that cannot be read does not hide the next, unless its length is wrong.
    pub fn all(sections: &Sections) -> Vec<Result<Self>> {
        let mut headers = Vec::new();
        for section in [Kind::Info, Kind::Types] {
            let Ok(mut cursor) = sections.at(section, 0) else { continue };
            while !cursor.is_empty() {
                match cursor.record() {
                    Ok(record) if record.body.is_empty() => {}
                    Ok(record) => headers.push(Self::read(section, record.start(), record.offset_size, record.body)),
                    Err(error) => {
                        headers.push(Err(error));
                        break;
                    }
                }
            }
        }
        headers
    }

    fn read(section: Kind, start: u32, offset_size: u8, mut body: Cursor) -> Result<Self> {
        const SIGNATURE_SIZE: u64 = 8;
        let version = body.uint(2)? as u16;
        let read_table = |body: &mut Cursor| body.spanned(|body| body.uint(offset_size));
        let (unit_type, address_size, (table_field, offset)) = match version {
            2..=4 => {
                let table = read_table(&mut body)?;
                (if section == Kind::Types { DW_UT_type } else { DW_UT_compile }, body.u8()?, table)
            }
            5 => (DwUt(body.u8()?), body.u8()?, read_table(&mut body)?),
            _ => return Err(unsupported!("a unit of DWARF {version}")),
        };
        body.take(match unit_type {
            _ if address_size != ADDRESS_SIZE => return Err(unsupported!("addresses of {address_size} bytes")),
            DW_UT_compile | DW_UT_partial => 0,
            DW_UT_skeleton => SIGNATURE_SIZE,
            DW_UT_type => SIGNATURE_SIZE + u64::from(offset_size),
            _ => return Err(unsupported!("a unit of the type {unit_type}")),
        })?;
        let offset_form = match (version, offset_size) {
            (4.., _) => DW_FORM_sec_offset,
            (_, 4) => DW_FORM_data4,
            _ => DW_FORM_data8,
        };
        let table = TableKey { offset, offset_size, offset_form };
        Ok(Self {
            section,
            bytes: start..body.end(),
            version,
            offset_size,
            table,
            table_field,
            first_entry: body.offset(),
        })
    }

    pub fn entries<'s>(&self, sections: &'s Sections) -> Result<Cursor<'s>> {
        sections.at(self.section, self.first_entry.into())?.take((self.bytes.end - self.first_entry).into())
    }

    /// Reads an attribute's value if it is a number, and otherwise skips it.
    #[inline]
    fn value(&self, cursor: &mut Cursor, form: DwForm) -> Result<u64> {
        let skipped = match shape(form).ok_or_else(|| unsupported!("the form {form}"))? {
            Shape::Fixed(size) => return cursor.uint(size),
            Shape::Offset if form == DW_FORM_ref_addr && self.version == 2 => return cursor.uint(ADDRESS_SIZE),
            Shape::Offset => return cursor.uint(self.offset_size),
            Shape::Uleb => return cursor.uleb(),
            Shape::Sleb => return Ok(cursor.sleb()? as u64),
            Shape::String => return cursor.string().map(|_| 0),
            Shape::Bytes(size) => size.into(),
            Shape::Block(size) => cursor.uint(size)?,
            Shape::UlebBlock => cursor.uleb()?,
        };
        cursor.take(skipped).map(|_| 0)
    }

    /// Reads the next entry. `None` for the mark that ends a list of children.
    pub fn entry<'t>(
        &self,
        cursor: &mut Cursor,
        table: &'t Table,
        attributes: &mut Vec<Attribute>,
    ) -> Result<Option<&'t Abbreviation<'t>>> {
        attributes.clear();
        let code = cursor.uleb()?;
        if code == 0 {
            return Ok(None);
        }
        let abbreviation = table.get(code)?;
        for specification in &abbreviation.specifications {
            let (name, form) = (specification.name, specification.form);
            let (field, value) = cursor.spanned(|cursor| self.value(cursor, form))?;
            attributes.push(Attribute { name, form, field, value });
        }
        Ok(Some(abbreviation))
    }
}

/// How a form is stored.
pub(super) enum Shape {
    /// A number of this many bytes.
    Fixed(u8),
    Offset,
    Uleb,
    Sleb,
    String,
    Bytes(u8),
    /// Bytes behind a length of this size.
    Block(u8),
    UlebBlock,
}

/// `None` for a form that conversion does not take.
#[inline]
pub(super) fn shape(form: DwForm) -> Option<Shape> {
    Some(match form {
        DW_FORM_flag_present | DW_FORM_implicit_const => Shape::Bytes(0),
        DW_FORM_data1 | DW_FORM_ref1 | DW_FORM_flag | DW_FORM_strx1 | DW_FORM_addrx1 => Shape::Fixed(1),
        DW_FORM_data2 | DW_FORM_ref2 | DW_FORM_strx2 | DW_FORM_addrx2 => Shape::Fixed(2),
        DW_FORM_strx3 | DW_FORM_addrx3 => Shape::Fixed(3),
        DW_FORM_data4 | DW_FORM_ref4 | DW_FORM_ref_sup4 | DW_FORM_strx4 | DW_FORM_addrx4 => Shape::Fixed(4),
        DW_FORM_addr | DW_FORM_data8 | DW_FORM_ref8 | DW_FORM_ref_sup8 | DW_FORM_ref_sig8 => Shape::Fixed(8),
        DW_FORM_data16 => Shape::Bytes(16),
        DW_FORM_strp | DW_FORM_line_strp | DW_FORM_strp_sup | DW_FORM_sec_offset | DW_FORM_ref_addr => Shape::Offset,
        DW_FORM_GNU_ref_alt | DW_FORM_GNU_strp_alt => Shape::Offset,
        DW_FORM_udata | DW_FORM_ref_udata | DW_FORM_strx | DW_FORM_addrx | DW_FORM_loclistx | DW_FORM_rnglistx => {
            Shape::Uleb
        }
        DW_FORM_GNU_addr_index | DW_FORM_GNU_str_index => Shape::Uleb,
        DW_FORM_sdata => Shape::Sleb,
        DW_FORM_string => Shape::String,
        DW_FORM_block1 => Shape::Block(1),
        DW_FORM_block2 => Shape::Block(2),
        DW_FORM_block4 => Shape::Block(4),
        DW_FORM_block | DW_FORM_exprloc => Shape::UlebBlock,
        _ => return None,
    })
}

/// Whether a form holds an index into `.debug_addr`.
pub(super) fn is_indexed_address(form: DwForm) -> bool {
    matches!(
        form,
        DW_FORM_addrx | DW_FORM_addrx1 | DW_FORM_addrx2 | DW_FORM_addrx3 | DW_FORM_addrx4 | DW_FORM_GNU_addr_index
    )
}

pub(super) fn is_address(form: DwForm) -> bool {
    form == DW_FORM_addr || is_indexed_address(form)
}

/// The two kinds of list that an attribute may name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum ListKind {
    Ranges,
    Locations,
}

impl ListKind {
    pub const ALL: [Self; 2] = [Self::Ranges, Self::Locations];

    /// The kind of list that an attribute names, if any. Before DWARF 4, offsets and constants have the same forms.
    pub fn of(name: DwAt, form: DwForm, header: &Header) -> Option<Self> {
        match (name, form) {
            (_, DW_FORM_rnglistx) | (DW_AT_start_scope, DW_FORM_sec_offset) => Some(Self::Ranges),
            (_, DW_FORM_loclistx) | (DW_AT_data_member_location, DW_FORM_sec_offset) => Some(Self::Locations),
            _ if form != header.table.offset_form && form != DW_FORM_sec_offset => None,
            (DW_AT_ranges, _) => Some(Self::Ranges),
            (DW_AT_location | DW_AT_frame_base | DW_AT_string_length | DW_AT_return_addr, _)
            | (DW_AT_static_link | DW_AT_use_location | DW_AT_vtable_elem_location | DW_AT_segment, _) => {
                Some(Self::Locations)
            }
            _ => None,
        }
    }

    pub fn section(self, version: u16) -> Kind {
        match (self, version) {
            (Self::Ranges, 5) => Kind::Rnglists,
            (Self::Ranges, _) => Kind::Ranges,
            (Self::Locations, 5) => Kind::Loclists,
            (Self::Locations, _) => Kind::Loc,
        }
    }

    /// The attribute that says where the unit's table of such lists is.
    pub fn base_attribute(self) -> DwAt {
        if self == Self::Ranges { DW_AT_rnglists_base } else { DW_AT_loclists_base }
    }
}

#[derive(Clone)]
pub(super) struct Attribute {
    pub name: DwAt,
    pub form: DwForm,
    pub field: Range<u32>,
    /// Zero if it is no number.
    pub value: u64,
}

pub(super) fn find(attributes: &[Attribute], name: DwAt) -> Option<&Attribute> {
    attributes.iter().find(|attribute| attribute.name == name)
}

/// A unit, with what its first entry says of the others.
pub(super) struct Unit<'s> {
    pub sections: &'s Sections<'s>,
    pub header: &'s Header,
    pub table: &'s Table<'s>,
    /// The attributes of the first entry.
    pub root: Vec<Attribute>,
    /// What the offsets in lists count from.
    pub base_address: u64,
}

impl<'s> Unit<'s> {
    pub fn read(sections: &'s Sections, header: &'s Header, table: &'s Table) -> Result<Self> {
        let mut unit = Self { sections, header, table, root: Vec::new(), base_address: 0 };
        header.entry(&mut header.entries(sections)?, table, &mut unit.root)?;
        unit.base_address = find(&unit.root, DW_AT_low_pc).map_or(Ok(0), |low| unit.address(low))?;
        Ok(unit)
    }

    pub fn is_skeleton(&self) -> bool {
        self.root.iter().any(|attribute| matches!(attribute.name, DW_AT_dwo_name | DW_AT_GNU_dwo_name))
    }

    /// The offset in `.debug_addr` of the address with an index.
    pub fn slot(&self, index: u64) -> Result<u64> {
        let base = find(&self.root, DW_AT_addr_base).or(find(&self.root, DW_AT_GNU_addr_base));
        let base = base.ok_or_else(|| damaged!("a unit indexes addresses, and has no table of them"))?;
        Ok(base.value.saturating_add(index.saturating_mul(ADDRESS_SIZE.into())))
    }

    pub fn indexed_address(&self, index: u64) -> Result<u64> {
        self.sections.at(Kind::Addr, self.slot(index)?)?.uint(ADDRESS_SIZE)
    }

    pub fn address(&self, attribute: &Attribute) -> Result<u64> {
        if is_indexed_address(attribute.form) { self.indexed_address(attribute.value) } else { Ok(attribute.value) }
    }

    /// The range between an entry's `DW_AT_low_pc` and `DW_AT_high_pc`.
    pub fn bounds(&self, attributes: &[Attribute]) -> Result<Option<Range<u64>>> {
        let Some((low, high)) = find(attributes, DW_AT_low_pc).zip(find(attributes, DW_AT_high_pc)) else {
            return Ok(None);
        };
        let start = self.address(low)?;
        Ok(Some(start..if is_address(high.form) { self.address(high)? } else { start.saturating_add(high.value) }))
    }

    /// The list that an attribute names.
    pub fn list(&self, kind: ListKind, attribute: &Attribute) -> Result<Cursor<'s>> {
        let section = kind.section(self.header.version);
        if !matches!(attribute.form, DW_FORM_rnglistx | DW_FORM_loclistx) {
            return self.sections.at(section, attribute.value);
        }
        let base = find(&self.root, kind.base_attribute()).filter(|_| self.header.version == 5);
        let base = base.ok_or_else(|| damaged!("a unit indexes lists, and has no table of them"))?.value;
        let size = self.header.offset_size;
        let slot = base.saturating_add(attribute.value.saturating_mul(size.into()));
        self.sections.at(section, base.saturating_add(self.sections.at(section, slot)?.uint(size)?))
    }
}
