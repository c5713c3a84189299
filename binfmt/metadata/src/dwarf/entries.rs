//! The entries of `.debug_info`: their address ranges, and the lists that they lead to.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashSet;
use gimli::constants::*;
use gimli::{AttributeValue, EntriesRaw, UnitOffset, UnitType};
use padfn_format::Reason;
use padfn_format::bytes::{Cursor, Slice, read_uint, usizes};
use padfn_format::error::{Result, unsupported};
use padfn_format::model::{Dwarf, Object, Pinned};
use padfn_format::place::{Place, SectionId};
use padfn_format::sorted::Position;

use super::lists::{self, Ends};
use super::plans::{Plans, is_section_offset, matters};
use super::split::SplitUnit;
use super::unit::{self, Address, Header, LastAbbreviations, Tables, Unit};
use crate::{Form, Point, Scan};

/// An attribute that bears on code or on a section that may grow.
struct Attribute {
    name: DwAt,
    form: DwForm,
    value: Value,
    field: Place,
    bytes: Range<u32>,
}

#[derive(Clone, Copy)]
enum Value {
    Address,
    AddressIndex(u64),
    ListIndex(u64),
    Constant(u64),
    Other,
}

impl From<AttributeValue<Slice<'_>>> for Value {
    fn from(value: AttributeValue<Slice>) -> Self {
        match value {
            AttributeValue::Addr(_) => Self::Address,
            AttributeValue::DebugAddrIndex(index) => Self::AddressIndex(index.0 as u64),
            AttributeValue::DebugLocListsIndex(index) => Self::ListIndex(index.0 as u64),
            AttributeValue::DebugRngListsIndex(index) => Self::ListIndex(index.0 as u64),
            other => other.udata_value().map_or(Self::Other, Self::Constant),
        }
    }
}

/// A walk over all the units of an object.
pub(super) struct Walk<'s> {
    tables: Tables,
    split: &'s [SplitUnit],
    lists: Lists,
    abbreviations: LastAbbreviations,
    /// The tables of addresses of the skeletons whose other half is missing.
    orphaned: BTreeSet<SectionId>,
}

/// Entries often share a list.
#[derive(Default)]
struct Lists {
    seen: HashSet<(Place, Option<Place>)>,
    /// Those of the unit at hand. They are read in the order of their sections, which leaves little to sort.
    waiting: Vec<(Place, Dwarf)>,
    ends: Ends,
}

impl<'s> Walk<'s> {
    pub fn new(object: &Object, split: &'s [SplitUnit]) -> Self {
        Self {
            tables: Tables::new(object, 0..object.sections.len() as u32, false),
            split,
            lists: Lists::default(),
            abbreviations: LastAbbreviations::default(),
            orphaned: BTreeSet::new(),
        }
    }

    pub fn section(&mut self, scan: &mut Scan, info: SectionId) -> Result<()> {
        let object = scan.object;
        for header in unit::headers(object, info) {
            let header = header?;
            let mut unit = Unit::new(header.encoding(), &self.tables);
            describe_unit(scan, &mut self.lists, &mut self.abbreviations, info, &header, &mut unit)?;
            let start = info.at(header.offset().0 as u32);
            let Ok(nth) = self.split.binary_search_by_key(&start, |split| split.skeleton) else { continue };
            let Some((split_start, tables)) = &self.split[nth].found else {
                self.orphaned.extend(unit.addresses.map(|table| table.section));
                continue;
            };
            let split_info = gimli::DebugInfo::new(&object.section(split_start.section).data, gimli::LittleEndian);
            let header = split_info.header_from_offset(gimli::DebugInfoOffset(split_start.offset as usize))?;
            let mut unit =
                Unit { encoding: header.encoding(), tables, is_split: true, loclists: None, rnglists: None, ..unit };
            describe_unit(scan, &mut self.lists, &mut self.abbreviations, split_start.section, &header, &mut unit)?;
        }
        Ok(())
    }

    pub fn finish(self, scan: &mut Scan) {
        scan.ends.extend(self.lists.ends.finish());
        // Any address of such a table may have a length in the missing file.
        let addresses = self.orphaned.iter().flat_map(|&table| &scan.object.section(table).relocs);
        let named: BTreeSet<_> = addresses.filter_map(|reloc| scan.object.symbol_of(reloc).section).collect();
        scan.pinned.extend(named.into_iter().map(|section| Pinned::whole(section, Reason::SplitDwarf)));
    }
}

fn is_location(name: DwAt) -> bool {
    matches!(
        name,
        DW_AT_location
            | DW_AT_string_length
            | DW_AT_return_addr
            | DW_AT_data_member_location
            | DW_AT_frame_base
            | DW_AT_segment
            | DW_AT_static_link
            | DW_AT_use_location
            | DW_AT_vtable_elem_location
    )
}

fn describe_unit(
    scan: &mut Scan,
    lists: &mut Lists,
    last: &mut LastAbbreviations,
    info: SectionId,
    header: &Header,
    unit: &mut Unit,
) -> Result<()> {
    let start = header.offset().0 as u32;
    let length_field = start + u32::from(header.format().initial_length_size() - header.format().word_size());
    let length_field = length_field..start + u32::from(header.format().initial_length_size());
    scan.extent(info, length_field, Form::Fixed, start + header.length_including_self() as u32);
    if matches!(header.type_(), UnitType::Type { .. } | UnitType::SplitType { .. }) {
        return Ok(());
    }
    let abbreviations = last.of(scan.object, unit.tables, info, header)?;
    let end = start + header.length_including_self() as u32;
    let data = &scan.object.section(info).data[..end as usize];
    let mut cursor = Cursor::new(data, start + header.header_size() as u32)?;
    let mut plans = Plans::new(abbreviations, header);
    // An assembler writes `DW_AT_high_pc` as a ULEB128. Its units alone may grow, as their references are all plain.
    let mut may_grow = false;
    let mut attributes = Vec::new();
    let mut is_root = true;
    while !cursor.is_empty() {
        let code = cursor.uleb()?;
        if code == 0 {
            continue;
        }
        let plan = plans.get(code, is_root || may_grow)?;
        attributes.clear();
        for &(skipped, spec) in &plan.steps {
            cursor.take(skipped)?;
            let (at, rest) = (cursor.offset(), Slice::new(cursor.rest(), gimli::LittleEndian));
            let mut reader = EntriesRaw::new(rest, header.encoding(), abbreviations, UnitOffset(0));
            let value = reader.read_attribute_inline(spec)?.raw_value();
            let bytes = at..cursor.take(reader.next_offset().0 as u64)?.end();
            match (spec.name(), spec.form(), value) {
                (_, DW_FORM_indirect, _) => return Err(unsupported!("an attribute of indirect form")),
                (DW_AT_language, ..) => may_grow = value.u16_value() == Some(DW_LANG_Mips_Assembler.0),
                (_, form, AttributeValue::UnitRef(target)) if may_grow => {
                    let form = if form == DW_FORM_ref_udata { Form::Uleb } else { Form::Fixed };
                    scan.distance(info, bytes, form, info.at(start), info.at(start).plus(target.0 as u64).offset);
                }
                (name, form, value) if matters(&spec, header.version()) => {
                    attributes.push(Attribute { name, form, value: value.into(), field: info.at(at), bytes });
                }
                _ => {}
            }
        }
        cursor.take(plan.rest)?;
        let mut entry = Die { scan, lists, unit, attributes: &attributes, may_grow };
        if std::mem::take(&mut is_root) {
            entry.read_bases()?;
        }
        entry.describe(plan.tag)?;
    }
    lists.seen.reserve(lists.waiting.len());
    lists.waiting.sort_unstable_by_key(|(start, _)| start.position());
    for (start, kind) in lists.waiting.drain(..).filter(|&(start, _)| lists.seen.insert((start, unit.base))) {
        lists::describe(scan, &mut lists.ends, unit, kind, start)?;
    }
    Ok(())
}

/// A debugging information entry, with those of its attributes that matter.
struct Die<'e, 's, 'a, 't> {
    scan: &'e mut Scan<'s, 'a>,
    lists: &'e mut Lists,
    unit: &'e mut Unit<'t>,
    attributes: &'e [Attribute],
    may_grow: bool,
}

impl Die<'_, '_, '_, '_> {
    fn raw(&self, attribute: &Attribute) -> u64 {
        read_uint(&self.scan.object.section(attribute.field.section).data[usizes(&attribute.bytes)])
    }

    fn address(&self, attribute: &Attribute) -> Result<Option<Address>> {
        match attribute.value {
            Value::Address => Ok(Address::at(self.scan.object, attribute.field)),
            Value::AddressIndex(index) => self.unit.address(self.scan.object, index),
            _ => Err(unsupported!("an address of the form {}", attribute.form)),
        }
    }

    fn low_pc(&self) -> Result<Option<Address>> {
        let low_pc = self.attributes.iter().find(|attribute| attribute.name == DW_AT_low_pc);
        low_pc.map_or(Ok(None), |attribute| self.address(attribute))
    }

    /// Follows an offset into a section, which must stay true if the section grows.
    fn follow(&mut self, attribute: &Attribute, kind: Dwarf) -> Result<Place> {
        if let Some(place) = self.scan.object.pointer(attribute.field) {
            return Ok(place);
        }
        let place = self.unit.tables.at(kind, self.raw(attribute))?;
        self.scan.distance(
            attribute.field.section,
            attribute.bytes.clone(),
            Form::Fixed,
            place.section.at(0),
            place.offset,
        );
        Ok(place)
    }

    fn read_bases(&mut self) -> Result<()> {
        for attribute in self.attributes {
            match attribute.name {
                DW_AT_addr_base | DW_AT_GNU_addr_base => {
                    self.unit.addresses = Some(self.follow(attribute, Dwarf::Addr)?)
                }
                DW_AT_loclists_base => self.unit.loclists = Some(self.follow(attribute, Dwarf::Loclists)?),
                DW_AT_rnglists_base => self.unit.rnglists = Some(self.follow(attribute, Dwarf::Rnglists)?),
                DW_AT_GNU_ranges_base => self.unit.split_ranges = self.follow(attribute, Dwarf::Ranges).ok(),
                _ => {}
            }
        }
        self.unit.base = self.low_pc()?.map(|low_pc| low_pc.target).or(self.unit.base);
        Ok(())
    }

    fn describe(&mut self, tag: DwTag) -> Result<()> {
        if self.attributes.is_empty() {
            return Ok(());
        }
        let low_pc = self.low_pc()?;
        let modern = self.unit.encoding.version >= 5;
        let locations = if modern { Dwarf::Loclists } else { Dwarf::Loc };
        for attribute in self.attributes {
            let constant = if let Value::Constant(constant) = attribute.value { Some(constant) } else { None };
            let is_offset = is_section_offset(attribute.form, self.unit.encoding.version);
            match (attribute.name, constant) {
                // Both name a return address, which is the end of a call.
                (DW_AT_low_pc, _) if tag == DW_TAG_GNU_call_site => self.lists.ends.mark(low_pc),
                (DW_AT_call_return_pc, _) => self.lists.ends.mark(self.address(attribute)?),
                (DW_AT_high_pc, None) => self.lists.ends.range(low_pc, self.address(attribute)?),
                (DW_AT_high_pc | DW_AT_entry_pc | DW_AT_start_scope, Some(length)) => {
                    self.length(attribute, low_pc, length)?
                }
                (DW_AT_ranges | DW_AT_start_scope, _) => {
                    self.list(attribute, if modern { Dwarf::Rnglists } else { Dwarf::Ranges })?
                }
                (name, _) if is_location(name) => self.list(attribute, locations)?,
                (DW_AT_GNU_locviews, _) if is_offset => _ = self.follow(attribute, locations)?,
                (DW_AT_stmt_list, _) if is_offset && !self.unit.is_split => _ = self.follow(attribute, Dwarf::Line)?,
                (name, _) if matches!(attribute.form, DW_FORM_loclistx | DW_FORM_rnglistx) => {
                    return Err(unsupported!("a list under the attribute {name}"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn length(&mut self, attribute: &Attribute, low_pc: Option<Address>, length: u64) -> Result<()> {
        let form = match attribute.form {
            DW_FORM_data1 | DW_FORM_data2 | DW_FORM_data4 | DW_FORM_data8 => Form::Fixed,
            DW_FORM_udata if self.may_grow => Form::Uleb,
            DW_FORM_udata => Form::PinnedUleb,
            other => return Err(unsupported!("a length of the form {other}")),
        };
        let Some(from) = low_pc.map(|low_pc| Point::start(low_pc.target)) else {
            let counts_from_ranges = length != 0 && attribute.name != DW_AT_high_pc;
            return if counts_from_ranges { Err(unsupported!("an offset from a list of ranges")) } else { Ok(()) };
        };
        let to = if attribute.name == DW_AT_high_pc {
            from.range_end(length)
        } else {
            Point::start(from.place.plus(length))
        };
        self.scan.length(attribute.field.section, attribute.bytes.clone(), form, from, to);
        Ok(())
    }

    fn list(&mut self, attribute: &Attribute, kind: Dwarf) -> Result<()> {
        let object = self.scan.object;
        let start = match attribute.value {
            Value::ListIndex(index) => self.unit.indexed_list(object, kind, index)?,
            _ if !is_section_offset(attribute.form, self.unit.encoding.version) => return Ok(()),
            _ if kind == Dwarf::Ranges && self.unit.is_split => {
                let base = self.unit.split_ranges.ok_or_else(|| unsupported!("split ranges with no base"))?;
                base.plus(self.raw(attribute))
            }
            _ => self.follow(attribute, kind)?,
        };
        self.lists.waiting.push((start, kind));
        Ok(())
    }
}
