//! What the model holds of a linked file beyond an object's parts: addresses, and all that the loader knows of its code.

use std::ops::Range;

use crate::Reason;
use crate::bytes::read_uint;
use crate::model::{Format, Object, Place, Role, SectionId};

/// The name of the section that padfn adds where dead fill has no room for a stub.
pub(crate) const ANNEX: &[u8] = b".padfn";

#[derive(Clone, Default)]
pub(crate) struct Loaded<'a> {
    /// The start of each section that is loaded, sorted.
    pub by_address: Vec<(u64, SectionId)>,
    /// The addresses of the largest code section, up to any other that starts within it.
    pub main_code: Option<(Range<u64>, SectionId)>,
    /// From the first address of code to the last.
    pub code: Range<u64>,
    /// By section: where the file holds it.
    pub file_offsets: Vec<usize>,
    /// What image-relative addresses count from: a PE image's base, or the GOT of i386 code.
    pub base: Option<u64>,
    /// Whether instructions may hold absolute addresses.
    pub has_absolute_addresses: bool,
    /// Code that the loader or the runtime calls.
    pub entries: Vec<u64>,
    /// Each word that points into code, and its value. Sorted.
    pub pointers: Vec<(u64, u64)>,
    /// Other places in code to which the system may send control.
    pub targets: Vec<u64>,
    /// The fields in code that the loader, the runtime or a later tool rewrites, with their sizes of up to eight. Sorted.
    pub fixups: Vec<(u64, u8)>,
    /// By symbol: where the file holds its size, if it does.
    pub size_fields: Vec<Place>,
    /// Instructions that a table names, so that they have to stay where they are. Sorted.
    pub anchored: Vec<u64>,
    /// The code that sections of unknown format point at. Within a function, that may come with a length.
    pub claimed: Vec<u64>,
    /// Where an ELF program starts, with no return address.
    pub start: Option<u64>,
    /// Why nothing in it may change.
    pub obstacle: Option<Reason>,
    /// What follows the last section, a signature aside.
    pub trailer: &'a [u8],
}

impl Loaded<'_> {
    pub fn has_fixup_in(&self, range: Range<u64>) -> bool {
        let near = &self.fixups[self.fixups.partition_point(|&(field, _)| field.saturating_add(8) <= range.start)..];
        let mut near = near.iter().take_while(|&&(field, _)| field < range.end);
        near.any(|&(field, size)| field.saturating_add(size.into()) > range.start)
    }
}

impl<'a> Object<'a> {
    /// Whether it is a program or a shared library, in which nothing may move.
    pub fn is_linked(&self) -> bool {
        self.loaded.is_some()
    }

    /// Why no code of this file may change, if that is so.
    pub fn obstacle(&self) -> Option<Reason> {
        self.loaded.as_ref()?.obstacle
    }

    /// Lets a signed image be changed. The output then has no signature.
    #[doc(hidden)]
    pub fn drop_signature(&mut self) {
        if let Some(loaded) = &mut self.loaded {
            loaded.obstacle.take_if(|obstacle| *obstacle == Reason::Signed);
        }
    }

    pub(crate) fn has_annex(&self) -> bool {
        self.sections.iter().any(|section| section.name == ANNEX)
    }

    /// The place in a real section of one in a PE image's exception table, which is a view of part of one.
    pub(crate) fn locate_in_file(&self, place: Place) -> Place {
        let is_view = self.format == Format::Pe && self.section(place.section).role == Role::FunctionTable;
        is_view.then(|| self.locate(self.address(place))).flatten().unwrap_or(place)
    }

    /// Sorts the loaded sections, and lets the object locate addresses while the rest of `loaded` is read.
    pub(crate) fn map_addresses(&mut self, loaded: &mut Loaded) {
        loaded.by_address.sort_unstable();
        let code = || loaded.by_address.iter().enumerate().filter(|(_, (_, id))| self.is_code(*id));
        let end = |&(start, id): &(u64, SectionId)| start.saturating_add(self.section(id).len().into());
        loaded.code =
            code().next().map_or(0, |(_, first)| first.0)..code().map(|(_, section)| end(section)).max().unwrap_or(0);
        loaded.main_code = code().max_by_key(|(_, (_, id))| self.section(*id).len()).map(|(nth, main)| {
            (main.0..loaded.by_address.get(nth + 1).map_or(u64::MAX, |next| next.0).min(end(main)), main.1)
        });
        let (by_address, main_code, code) = (loaded.by_address.clone(), loaded.main_code.clone(), loaded.code.clone());
        self.loaded = Some(Box::new(Loaded { by_address, main_code, code, ..Loaded::default() }));
    }

    /// The place that is loaded at an address.
    #[inline]
    pub(crate) fn locate(&self, address: u64) -> Option<Place> {
        let loaded = self.loaded.as_ref()?;
        if let Some((main, id)) = loaded.main_code.as_ref().filter(|(main, _)| main.contains(&address)) {
            return Some(id.at((address - main.start) as u32));
        }
        let &(start, id) =
            loaded.by_address[..loaded.by_address.partition_point(|&(start, _)| start <= address)].last()?;
        self.place(id, (address - start).try_into().ok()?)
    }

    #[inline]
    pub(crate) fn locate_code(&self, address: u64) -> Option<Place> {
        let code = &self.loaded.as_ref()?.code;
        (code.start..=code.end)
            .contains(&address)
            .then(|| self.locate(address))?
            .filter(|place| self.is_code(place.section))
    }

    /// The bytes from an address to the end of its section.
    pub(crate) fn bytes_at(&self, address: u64) -> &[u8] {
        self.locate(address).map_or(&[], |place| &self.section(place.section).data[place.offset as usize..])
    }

    pub(crate) fn number_at(&self, field: Place, size: u8) -> Option<u64> {
        self.section(field.section).data.get(field.offset as usize..)?.get(..size.into()).map(read_uint)
    }

    /// Where the absolute address at `field` leads. In a linked file, only an address of code counts.
    pub(crate) fn address_at(&self, field: Place) -> Option<Place> {
        match self.loaded {
            None => self.pointer(field),
            Some(_) => self.locate_code(self.number_at(field, self.pointer_size())?),
        }
    }

    /// Where the image-relative address at `field` leads.
    pub(crate) fn rva(&self, field: Place) -> Option<Place> {
        let Some(loaded) = &self.loaded else { return self.pointer(field) };
        self.locate(loaded.base?.wrapping_add(self.number_at(field, 4)?))
    }

    /// As [`Self::rva`], for the end of a range that starts at `start`.
    pub(crate) fn rva_from(&self, field: Place, start: Place) -> Option<Place> {
        let Some(loaded) = &self.loaded else { return self.pointer(field).filter(|end| end.section == start.section) };
        let address = loaded.base?.wrapping_add(self.number_at(field, 4)?);
        self.place(start.section, address.wrapping_sub(self.section(start.section).address) as i64)
    }

    /// Takes note of a word that the loader fills with `value`.
    pub(crate) fn note_pointer(&self, loaded: &mut Loaded, slot: u64, value: Option<u64>) {
        if self.locate_code(slot).is_some() {
            loaded.fixups.push((slot, self.pointer_size()));
        }
        loaded.pointers.extend(value.filter(|&value| self.locate_code(value).is_some()).map(|value| (slot, value)));
    }

    /// Where no relocations tell the pointers, any aligned word of data that falls within code may be one.
    pub(crate) fn guess_pointers(&self, loaded: &mut Loaded) {
        let size = usize::from(self.pointer_size());
        let sections = || loaded.by_address.iter().map(|&(_, id)| self.section(id));
        let (low, high) = (loaded.code.start, loaded.code.end);
        let mut found = Vec::new();
        for section in sections().filter(|section| section.role == Role::Data) {
            let skipped = (section.address as usize).wrapping_neg() % size;
            let words = section.data.get(skipped..).unwrap_or_default().chunks_exact(size).map(read_uint);
            let slots = (0..).map(|nth| section.address.wrapping_add((skipped + nth * size) as u64));
            found.extend(slots.zip(words).filter(|(_, value)| (low..=high).contains(value)));
        }
        loaded.pointers.extend(found);
    }
}
