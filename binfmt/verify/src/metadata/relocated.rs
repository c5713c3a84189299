//! An object's metadata with its relocations applied, as a linker would, so that gimli can read it.

use std::borrow::Cow;

use padfn_format::bytes::{Slice, write_uint};
use padfn_format::model::{Object, Role, Section};
use padfn_format::place::{Place, SectionId};

/// Undefined symbols get addresses from here on.
const ELSEWHERE: u64 = 0x7000_0000;
/// Sections get addresses from here on, so that no small number is taken for one.
const FIRST_ADDRESS: u64 = 0x1_0000;
/// Sections and undefined symbols lie so far apart at least, so that the end of one is not the start of the next.
const SPACING: u64 = 16;

/// The addresses that a section takes in the file that has more of it.
struct Span {
    base: u64,
    size: u64,
    id: SectionId,
}

/// An address for each section, the same in both files. Debug sections are at zero, as offsets into them expect.
#[derive(Default)]
pub(crate) struct Addresses {
    bases: Vec<u64>,
    code: Vec<Span>,
    handler_tables: Vec<Span>,
}

impl Addresses {
    pub fn new(old: &Object, new: &Object) -> Self {
        let (mut addresses, mut next) = (Self::default(), FIRST_ADDRESS);
        for ((id, section), other) in old.all_sections().zip(&new.sections) {
            let size = u64::from(section.len().max(other.len()));
            let is_debug = matches!(section.role, Role::Dwarf(_) | Role::SplitDwarf(_) | Role::Index);
            addresses.bases.push(if is_debug { 0 } else { next });
            match section.role {
                Role::Code => addresses.code.push(Span { base: next, size, id }),
                Role::ExceptTable | Role::UnwindInfo => addresses.handler_tables.push(Span { base: next, size, id }),
                _ => {}
            }
            next += if is_debug { 0 } else { (size + SPACING).next_multiple_of(SPACING) };
        }
        // A section with no bytes in the file has symbols all the same, so the addresses of data come last.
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

fn find(sections: &[Span], address: u64) -> Option<(SectionId, i64)> {
    let &Span { base, size, id } = sections[..sections.partition_point(|span| span.base <= address)].last()?;
    (address - base <= size).then_some((id, (address - base) as i64))
}

pub(crate) struct Relocated<'l> {
    pub object: &'l Object<'l>,
    pub addresses: &'l Addresses,
    /// By section. Empty for all but metadata.
    pub data: Vec<Cow<'l, [u8]>>,
}

impl<'l> Relocated<'l> {
    pub fn new(object: &'l Object, addresses: &'l Addresses) -> Self {
        let link = |(id, section): (SectionId, &'l Section)| {
            if !section.role.is_metadata() {
                return Cow::default();
            }
            let mut data = Cow::Borrowed(&*section.data);
            for reloc in section.relocs.iter().filter(|reloc| reloc.has_target()) {
                let symbol = object.symbol_of(reloc);
                let base = symbol
                    .section
                    .map_or(ELSEWHERE + SPACING * u64::from(reloc.symbol), |section| addresses.base(section));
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
