//! An object's metadata with its relocations applied, as a linker would, so that gimli can read it.

use std::borrow::Cow;

use crate::bytes::{Slice, write_uint};
use crate::model::{Object, Place, Role, Section, SectionId};

/// Undefined symbols get addresses from here on.
const ELSEWHERE: u64 = 0x7000_0000;

/// An address for each section, the same in both files. Debug sections are at zero, as offsets into them expect.
#[derive(Default)]
pub(super) struct Addresses {
    bases: Vec<u64>,
    code: Vec<(u64, u64, SectionId)>,
    handler_tables: Vec<(u64, u64, SectionId)>,
}

impl Addresses {
    pub fn new(old: &Object, new: &Object) -> Self {
        let (mut addresses, mut next) = (Self::default(), 0x1_0000);
        for ((id, section), other) in old.all_sections().zip(&new.sections) {
            let size = u64::from(section.len().max(other.len()));
            let is_debug = matches!(section.role, Role::Dwarf(_) | Role::SplitDwarf(_) | Role::Index);
            addresses.bases.push(if is_debug { 0 } else { next });
            match section.role {
                Role::Code => addresses.code.push((next, size, id)),
                Role::ExceptTable | Role::UnwindInfo => addresses.handler_tables.push((next, size, id)),
                _ => {}
            }
            // A section with no bytes in the file has symbols all the same. Its addresses come last.
            next += if is_debug { 0 } else { (size + 16).next_multiple_of(16) };
        }
        for (id, section) in
            old.all_sections().filter(|(_, section)| !matches!(section.role, Role::Code) && !section.role.is_metadata())
        {
            addresses.bases[id.index()] += if section.name.starts_with(b".debug") { 0 } else { next };
        }
        addresses
    }

    pub fn base(&self, section: SectionId) -> u64 {
        self.bases.get(section.index()).copied().unwrap_or(0)
    }

    /// The code section and offset of an address.
    pub fn code_at(&self, address: u64) -> Option<(SectionId, i64)> {
        find(&self.code, address)
    }
}

fn find(sections: &[(u64, u64, SectionId)], address: u64) -> Option<(SectionId, i64)> {
    let &(base, size, id) = sections[..sections.partition_point(|&(base, ..)| base <= address)].last()?;
    (address - base <= size).then_some((id, (address - base) as i64))
}

pub(super) struct Linked<'l> {
    pub object: &'l Object<'l>,
    pub addresses: &'l Addresses,
    /// By section. Empty for all but metadata.
    pub data: Vec<Cow<'l, [u8]>>,
}

impl<'l> Linked<'l> {
    pub fn new(object: &'l Object, addresses: &'l Addresses) -> Self {
        let link = |(id, section): (SectionId, &'l Section)| {
            if !section.role.is_metadata() {
                return Cow::default();
            }
            let mut data = Cow::Borrowed(&*section.data);
            for reloc in section.relocs.iter().filter(|reloc| reloc.has_target()) {
                let symbol = object.symbol_of(reloc);
                let base =
                    symbol.section.map_or(ELSEWHERE + 16 * u64::from(reloc.symbol), |section| addresses.base(section));
                let origin = if reloc.is_relative() { addresses.base(id) + u64::from(reloc.offset) } else { 0 };
                let value =
                    base.wrapping_add_signed(symbol.value).wrapping_add_signed(reloc.addend).wrapping_sub(origin);
                write_uint(&mut data.to_mut()[reloc.offset as usize..][..reloc.size.into()], value);
            }
            data
        };
        Self { object, addresses, data: object.all_sections().map(link).collect() }
    }

    /// The place of an address in the tables that exception handlers read.
    pub fn metadata_place(&self, address: u64) -> Option<Place> {
        let (id, offset) = find(&self.addresses.handler_tables, address)?;
        self.object.place(id, offset)
    }

    pub fn reader_at(&self, address: u64) -> Option<Slice<'_>> {
        let place = self.metadata_place(address)?;
        Some(Slice::new(&self.data[place.section.index()][place.offset as usize..], gimli::LittleEndian))
    }

    pub fn sections(&self, role: Role) -> impl Iterator<Item = (u64, &[u8])> {
        self.object.sections_with(role).map(|(id, _)| (self.addresses.base(id), &*self.data[id.index()]))
    }
}
