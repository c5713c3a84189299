//! What a compilation unit gives the entries and lists within it: its encoding, its base address and its tables.

use foldhash::HashMap;
use gimli::{Abbreviations, DebugAbbrev, DebugAbbrevOffset, DebugInfo, Encoding, LittleEndian, UnitHeader};
use padfn_format::bytes::{Cursor, Slice};
use padfn_format::error::{Result, damaged};
use padfn_format::model::{Dwarf, Object, Role};
use padfn_format::place::{Place, SectionId};

/// The first section of each kind, for offsets that carry no relocation.
#[derive(Clone, Default)]
pub struct Tables(HashMap<u8, SectionId>);

impl Tables {
    /// `split` chooses between the `.dwo` sections and the others.
    pub fn new(object: &Object, ids: std::ops::Range<u32>, split: bool) -> Self {
        let kinds = ids.rev().map(SectionId).filter_map(|id| match object.section(id).role {
            Role::Dwarf(kind) if !split => Some((kind as u8, id)),
            Role::SplitDwarf(kind) if split => Some((kind as u8, id)),
            _ => None,
        });
        Self(kinds.collect())
    }

    pub(super) fn at(&self, kind: Dwarf, offset: u64) -> Result<Place> {
        let section =
            self.0.get(&(kind as u8)).ok_or_else(|| damaged!("a unit refers to a missing section ({kind:?})"))?;
        Ok(section.at(0).plus(offset))
    }

    /// Where the section offset in `field` leads, with or without a relocation.
    pub(super) fn resolve(&self, object: &Object, field: Place, kind: Dwarf, raw: u64) -> Result<Place> {
        object.pointer(field).map_or_else(|| self.at(kind, raw), Ok)
    }
}

pub(super) type Header<'a> = UnitHeader<Slice<'a>>;

pub(super) fn headers<'o>(object: &'o Object, info: SectionId) -> impl Iterator<Item = gimli::Result<Header<'o>>> {
    DebugInfo::new(&object.section(info).data, LittleEndian).units()
}

/// The table of abbreviations that was read last. After LTO or dwz, many units in a row share one.
#[derive(Default)]
pub(super) struct LastAbbreviations(Option<Place>, Abbreviations);

impl LastAbbreviations {
    pub fn of(&mut self, object: &Object, tables: &Tables, info: SectionId, header: &Header) -> Result<&Abbreviations> {
        let after_version =
            usize::from(header.format().initial_length_size()) + if header.version() == 5 { 4 } else { 2 };
        let field = info.at((header.offset().0 + after_version) as u32);
        let table = tables.resolve(object, field, Dwarf::Abbrev, header.debug_abbrev_offset().0 as u64)?;
        if self.0 != Some(table) {
            let section = DebugAbbrev::new(&object.section(table.section).data, LittleEndian);
            *self = Self(Some(table), section.abbreviations(DebugAbbrevOffset(table.offset as usize))?);
        }
        Ok(&self.1)
    }
}

/// A relocated field, and the code or data that it names.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub field: Place,
    pub target: Place,
}

impl Address {
    pub fn at(object: &Object, field: Place) -> Option<Self> {
        Some(Self { field, target: object.address_at(field)? })
    }
}

#[derive(Clone)]
pub(super) struct Unit<'t> {
    pub encoding: Encoding,
    pub tables: &'t Tables,
    pub is_split: bool,
    /// What offsets in lists count from.
    pub base: Option<Place>,
    pub addresses: Option<Place>,
    pub loclists: Option<Place>,
    pub rnglists: Option<Place>,
    /// In a skeleton of DWARF 4, what the split unit's range offsets count from.
    pub split_ranges: Option<Place>,
}

impl<'t> Unit<'t> {
    pub fn new(encoding: Encoding, tables: &'t Tables) -> Self {
        Self {
            encoding,
            tables,
            is_split: false,
            base: None,
            addresses: None,
            loclists: None,
            rnglists: None,
            split_ranges: None,
        }
    }

    /// An entry of `.debug_addr`.
    pub fn address(&self, object: &Object, index: u64) -> Result<Option<Address>> {
        let table = self.addresses.ok_or_else(|| damaged!("a unit indexes addresses, and has no table of them"))?;
        Ok(Address::at(object, table.plus(index.saturating_mul(self.encoding.address_size.into()))))
    }

    /// A list of DWARF 5, by its index in the table of offsets.
    pub fn indexed_list(&self, object: &Object, kind: Dwarf, index: u64) -> Result<Place> {
        let format = self.encoding.format;
        let table = match if kind == Dwarf::Loclists { self.loclists } else { self.rnglists } {
            Some(table) => table,
            None => self.tables.at(kind, u64::from(format.initial_length_size()) + 8)?,
        };
        let slot = table.plus(index.saturating_mul(format.word_size().into()));
        Ok(table.plus(Cursor::new(&object.section(slot.section).data, slot.offset)?.uint(format.word_size())?))
    }
}
