//! From the addresses of a linked file to places in its sections.

use foldhash::HashSet;
use goblin::pe::section_table::IMAGE_SCN_MEM_WRITE;
use object::elf::SHF_WRITE;

use crate::Reason;
use crate::bytes::read_uint;
use crate::loaded::{Loaded, RelocatedField};
use crate::model::{Format, Object, Role};
use crate::place::{Place, SectionId};

impl<'a> Object<'a> {
    /// Whether it is a program or a shared library, in which nothing may move.
    pub fn is_linked(&self) -> bool {
        self.loaded.is_some()
    }

    /// Why no code of this file may change, if that is so.
    pub fn obstacle(&self) -> Option<Reason> {
        self.loaded.as_ref().map_or(self.obstacle, |loaded| loaded.obstacle)
    }

    /// Whether a linked file's section is mapped with the right to write it, if only while it is relocated.
    #[doc(hidden)]
    pub fn is_writable(&self, id: SectionId) -> bool {
        let flag = if self.is_elf() { SHF_WRITE.0 } else { IMAGE_SCN_MEM_WRITE.into() };
        self.section(id).attributes & flag != 0
    }

    /// The name by which programs ask the loader for a shared ELF library.
    #[doc(hidden)]
    pub fn shared_name(&self) -> Option<&[u8]> {
        let dynamic = self.sections.iter().find(|section| section.name == b".dynamic")?;
        let word = usize::from(self.pointer_size());
        let entry = dynamic
            .data
            .chunks_exact(2 * word)
            .find(|entry| read_uint(&entry[..word]) == object::elf::DT_SONAME.0 as u64)?;
        let names = &self.sections.get(dynamic.links[0] as usize)?.data;
        names.get(read_uint(&entry[word..]) as usize..)?.split(|&byte| byte == 0).next()
    }

    /// A digest of the code and its addresses.
    #[doc(hidden)]
    pub fn code_digest(&self) -> u128 {
        let code = self.sections_with(Role::Code).filter(|(_, section)| !section.data.is_empty());
        code.fold(0, |sum, (_, it)| sum.wrapping_add(twox_hash::XxHash3_128::oneshot_with_seed(it.address, &it.data)))
    }

    /// Lets a signed image be changed. The output then has no signature.
    #[doc(hidden)]
    pub fn drop_signature(&mut self) {
        if let Some(loaded) = &mut self.loaded {
            loaded.obstacle.take_if(|obstacle| *obstacle == Reason::Signed);
        }
    }

    /// Whether a section of a linked ELF file has the same bytes in memory as in the file, for as long as the program runs.
    #[doc(hidden)]
    pub fn is_constant(&self, id: SectionId) -> bool {
        self.is_elf()
            && self.section(id).attributes & object::elf::SHF_WRITE.0 == 0
            && self.loaded.as_ref().is_some_and(|loaded| !loaded.may_relocate_constants)
    }

    /// `name`, or if a section has that, the first of `name.2`, `name.3` and so on that is free.
    pub(crate) fn unused_section_name(&self, name: &str) -> String {
        let taken: HashSet<_> = self.sections.iter().map(|section| section.name).collect();
        let mut names = (1..).map(|nth| if nth == 1 { name.to_owned() } else { format!("{name}.{nth}") });
        names.find(|name| !taken.contains(name.as_bytes())).unwrap_or_default()
    }

    /// The place in a real section of one in a PE image's exception table, which is a view of part of one.
    #[doc(hidden)]
    pub fn locate_in_file(&self, place: Place) -> Place {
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
    #[doc(hidden)]
    pub fn locate(&self, address: u64) -> Option<Place> {
        let loaded = self.loaded.as_ref()?;
        if let Some((main, id)) = loaded.main_code.as_ref().filter(|(main, _)| main.contains(&address)) {
            return Some(id.at((address - main.start) as u32));
        }
        let &(start, id) =
            loaded.by_address[..loaded.by_address.partition_point(|&(start, _)| start <= address)].last()?;
        self.place(id, (address - start).try_into().ok()?)
    }

    #[inline]
    #[doc(hidden)]
    pub fn locate_code(&self, address: u64) -> Option<Place> {
        let code = &self.loaded.as_ref()?.code;
        (code.start..=code.end)
            .contains(&address)
            .then(|| self.locate(address))?
            .filter(|place| self.is_code(place.section))
    }

    /// The bytes from an address to the end of its section.
    #[doc(hidden)]
    pub fn bytes_at(&self, address: u64) -> &[u8] {
        self.locate(address).map_or(&[], |place| &self.section(place.section).data[place.offset as usize..])
    }

    #[doc(hidden)]
    pub fn number_at(&self, field: Place, size: u8) -> Option<u64> {
        self.section(field.section).data.get(field.offset as usize..)?.get(..size.into()).map(read_uint)
    }

    /// Where the absolute address at `field` leads. In a linked file, only an address of code counts.
    #[doc(hidden)]
    pub fn address_at(&self, field: Place) -> Option<Place> {
        match self.loaded {
            None => self.pointer(field),
            Some(_) => self.locate_code(self.number_at(field, self.pointer_size())?),
        }
    }

    /// Where the image-relative address at `field` leads.
    #[doc(hidden)]
    pub fn rva(&self, field: Place) -> Option<Place> {
        let Some(loaded) = &self.loaded else { return self.pointer(field) };
        self.locate(loaded.base?.wrapping_add(self.number_at(field, 4)?))
    }

    /// As [`Self::rva`], for the end of a range that starts at `start`.
    #[doc(hidden)]
    pub fn rva_from(&self, field: Place, start: Place) -> Option<Place> {
        let Some(loaded) = &self.loaded else { return self.pointer(field).filter(|end| end.section == start.section) };
        let address = loaded.base?.wrapping_add(self.number_at(field, 4)?);
        self.place(start.section, address.wrapping_sub(self.section(start.section).address) as i64)
    }

    /// Takes note of a word that the loader fills with `value`.
    pub(crate) fn note_pointer(&self, loaded: &mut Loaded, slot: u64, value: Option<u64>) {
        if self.locate_code(slot).is_some() {
            loaded.relocated_fields.push(RelocatedField { address: slot, size: self.pointer_size() });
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
