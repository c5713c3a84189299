//! Adds code and data to a linked file, with unwind entries for the code.
//!
//! It takes two steps, as new code has to know the addresses of new data. [`Extension::reserve`] is told sizes and alignments,
//! and gives addresses. [`Extension::fill`] is then given the bytes.

mod references;
mod stubs;

use padfn_format::elf;
use padfn_format::error::{Error, Result};
use padfn_format::image::Overlay;
use padfn_format::model::{Object, Role};
use padfn_lift::Lifted;
use padfn_metadata::unwind_tables::{OldTable, Tables};

pub use padfn_format::image::{CannotExtend, NewSection, SectionKind};
pub use padfn_metadata::unwind_tables::{Cie, Fde, Personality, UnwindEntries};
pub use stubs::StubSection;

/// Room for new sections in one file.
pub struct Extension<'p> {
    lifted: &'p Lifted<'p>,
    /// Those that were asked for, and then any unwind tables.
    sections: Vec<NewSection>,
    addresses: Vec<u64>,
    old_table: Option<OldTable>,
}

impl<'p> Extension<'p> {
    /// Finds room for some sections, none of them empty, and for unwind entries of the size of `unwind`. The addresses in
    /// those do not matter yet.
    pub fn reserve(lifted: &'p Lifted, sections: &[NewSection], unwind: &UnwindEntries) -> Result<Self, CannotExtend> {
        assert!(sections.iter().all(|section| section.size > 0 && section.align.is_power_of_two()), "{sections:?}");
        let object = lifted.object;
        if object.obstacle().is_some() {
            return Err(CannotExtend::Obstacle);
        }
        let mut sections = sections.to_vec();
        let old_table = (!unwind.groups.is_empty()).then(|| old_table(object)).transpose()?;
        if let Some(Tables { frames, index }) = old_table.as_ref().map(|table| table.sizes(unwind)) {
            let align = object.pointer_size().into();
            sections.push(NewSection { name: ".eh_frame", kind: SectionKind::UnwindTable, size: frames, align });
            sections.push(NewSection { name: ".eh_frame_hdr", kind: SectionKind::UnwindIndex, size: index, align: 4 });
        }
        let placement = object.place_new(&sections)?;
        if references::code_refers_to(lifted, &placement.displaced) {
            return Err(CannotExtend::ReferencedBytes);
        }
        Ok(Self { lifted, sections, addresses: placement.addresses, old_table })
    }

    /// Where the section at this position among those that were asked for is loaded.
    pub fn address(&self, section: usize) -> u64 {
        self.addresses[section]
    }

    /// Adds the sections to an overlay that has all its other edits. `contents` has the bytes of each section that was asked
    /// for, and none for one that is zeroed.
    pub fn fill(self, mut contents: Vec<Vec<u8>>, unwind: &UnwindEntries, overlay: &mut Overlay) -> Result<()> {
        if let (Some(table), &[.., frames, index]) = (&self.old_table, &self.addresses[..]) {
            let mut bytes = Vec::new();
            if let Some((id, old)) = self.lifted.object.sections_with(Role::EhFrame).next() {
                bytes.extend(&*old.data);
                overlay.apply(id, &mut bytes);
            }
            let Tables { frames, index } = table.extend(bytes, unwind, &Tables { frames, index })?;
            contents.extend([frames, index]);
        }
        let stored = |section: &NewSection| if section.kind == SectionKind::Zeroed { 0 } else { section.size };
        if !self.sections.iter().map(stored).eq(contents.iter().map(|bytes| bytes.len() as u64)) {
            return Err(Error::InvalidEdit("the new sections do not have the sizes that were reserved".into()));
        }
        overlay.new_sections = self.sections.into_iter().zip(contents).collect();
        Ok(())
    }

    /// The file with the new sections and no other change. The caller verifies it.
    pub fn write(self, contents: Vec<Vec<u8>>, unwind: &UnwindEntries) -> Result<Vec<u8>> {
        let (lifted, mut overlay) = (self.lifted, Overlay::default());
        self.fill(contents, unwind, &mut overlay)?;
        let loaded = lifted.object.loaded.as_ref().expect("room is reserved only in a linked file");
        lifted.object.overwrite(loaded, &overlay)
    }
}

fn old_table(object: &Object) -> Result<OldTable, CannotExtend> {
    // The loader would not apply a relocation to the copy. Code that is not position-independent has them, in a library.
    let is_relocated = || {
        let mut tables = object.sections_with(Role::EhFrame);
        tables.any(|(_, table)| elf::is_relocated(object, table.address..table.address + u64::from(table.len())))
    };
    if object.is_elf() && !is_relocated() { OldTable::read(object) } else { None }.ok_or(CannotExtend::UnwindTable)
}
