//! Source lines from DWARF.
//!
//! In an object every section starts at zero. So each code section gets an address of its own, and relocations are
//! applied as the fields are read.

use std::rc::Rc;

use gimli::{DebugInfo, LittleEndian, Relocate, RelocateReader, UnitType};
use padfn_format::bytes::Slice;
use padfn_format::model::{Dwarf, Object, Role, Section};
use padfn_format::place::Place;

use crate::Location;

pub struct Lines<'o> {
    context: addr2line::Context<RelocateReader<Slice<'o>, Relocator<'o>>>,
    addresses: Rc<[u64]>,
}

#[derive(Clone)]
struct Relocator<'o> {
    object: &'o Object<'o>,
    section: Option<&'o Section<'o>>,
    addresses: Rc<[u64]>,
}

impl std::fmt::Debug for Relocator<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Relocator").finish_non_exhaustive()
    }
}

impl Relocate for Relocator<'_> {
    fn relocate_address(&self, field: usize, value: u64) -> gimli::Result<u64> {
        let Some(reloc) = self.section.and_then(|section| section.reloc_at(field as u32)) else { return Ok(value) };
        let symbol = self.object.symbol_of(reloc);
        let base = symbol.section.map_or(0, |section| self.addresses[section.index()]);
        Ok(base.wrapping_add_signed(symbol.value).wrapping_add_signed(reloc.addend))
    }

    fn relocate_offset(&self, field: usize, value: usize) -> gimli::Result<usize> {
        Ok(self.relocate_address(field, value as u64)? as usize)
    }
}

/// By section. The first is well above zero, which marks code that a linker dropped.
fn addresses(object: &Object) -> Rc<[u64]> {
    let mut next = 0x1000;
    let address = |section: &Section| match section.role {
        Role::Code if section.address != 0 => section.address,
        Role::Code => {
            let start = next;
            next += u64::from(section.len()) + 1;
            start
        }
        _ => 0,
    };
    object.sections.iter().map(address).collect()
}

/// Type units may have `.debug_info` sections of their own.
fn starts_with_type_unit(section: &Section) -> bool {
    let first = DebugInfo::new(&section.data, LittleEndian).units().next().ok().flatten();
    first.is_some_and(|header| matches!(header.type_(), UnitType::Type { .. }))
}

impl<'o> Lines<'o> {
    pub fn new(object: &'o Object<'o>) -> Option<Self> {
        object.sections_with(Role::Dwarf(Dwarf::Line)).next()?;
        let addresses = addresses(object);
        let load = |id: gimli::SectionId| {
            let role = Role::of_metadata(id.name().as_bytes());
            let mut sections = object.sections.iter().filter(|section| Some(section.role) == role);
            let section = sections.find(|section| id != gimli::SectionId::DebugInfo || !starts_with_type_unit(section));
            let bytes = Slice::new(section.map_or(&[], |section| &section.data), LittleEndian);
            gimli::Result::Ok(RelocateReader::new(bytes, Relocator { object, section, addresses: addresses.clone() }))
        };
        let context = addr2line::Context::from_dwarf(gimli::Dwarf::load(load).ok()?).ok()?;
        Some(Self { context, addresses })
    }

    pub fn at(&self, place: Place) -> Option<Location> {
        let address = self.addresses.get(place.section.index())?.checked_add(place.offset.into())?;
        let found = self.context.find_location(address).ok()??;
        Some(Location { file: found.file?.into(), line: found.line?, column: found.column.unwrap_or(0) })
    }
}
