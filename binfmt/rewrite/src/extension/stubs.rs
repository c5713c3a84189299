//! The section that takes the stubs for which a linked file's own code has no room.

use std::cell::OnceCell;

use padfn_format::error::{Result, unsupported};
use padfn_format::image::{CannotExtend, Overlay};
use padfn_format::loaded::STUB_SECTION;
use padfn_format::model::Role;
use padfn_lift::Lifted;

use super::{Cie, Extension, Fde, NewSection, SectionKind, UnwindEntries};

/// The most bytes of stubs. Room for so many is sought before their size is known.
const SIZE_LIMIT: u64 = 1 << 26;
const ALIGN: u64 = 16;

/// Each stub in it has to unwind as a function's entry does.
pub struct StubSection<'p> {
    lifted: &'p Lifted<'p>,
    /// Most files need no stubs here, so it is sought on demand.
    start: OnceCell<Result<u64, CannotExtend>>,
    pub code: Vec<u8>,
}

impl<'p> StubSection<'p> {
    pub fn new(lifted: &'p Lifted) -> Self {
        Self { lifted, start: OnceCell::new(), code: Vec::new() }
    }

    /// Lets no stub go here, as the new segment is for moved code.
    pub fn rule_out(&mut self) {
        self.start = Err(CannotExtend::UnsupportedKind).into();
    }

    /// The address of the next stub.
    pub fn end(&self) -> Result<u64, CannotExtend> {
        let start = (*self.start.get_or_init(|| self.reserve(SIZE_LIMIT).map(|extension| extension.address(0))))?;
        let size = self.code.len() as u64;
        if size < SIZE_LIMIT { Ok(start + size) } else { Err(CannotExtend::OutOfReach) }
    }

    /// Adds the section, if it has stubs, to an overlay that has all its other edits.
    pub fn add_to(&self, overlay: &mut Overlay) -> Result<()> {
        if self.code.is_empty() {
            return Ok(());
        }
        let size = self.code.len() as u64;
        let extension = self.reserve(size).map_err(|cause| unsupported!("no section can be added: {cause}"))?;
        let unwind = self.unwind_entries(extension.address(0), size);
        extension.fill(vec![self.code.clone()], &unwind, overlay)
    }

    fn reserve(&self, size: u64) -> Result<Extension<'p>, CannotExtend> {
        let section = NewSection { name: STUB_SECTION, kind: SectionKind::Code, size, align: ALIGN };
        Extension::reserve(self.lifted, &[section], &self.unwind_entries(0, size))
    }

    /// A file with no `.eh_frame` needs none. On Win64, code with no entry is taken for a leaf.
    fn unwind_entries(&self, start: u64, size: u64) -> UnwindEntries {
        let object = self.lifted.object;
        let entry = Fde { code: start..start + size, lsda: None, instructions: Vec::new() };
        let group = object.sections_with(Role::EhFrame).next().map(|_| (Cie::at_entry(object.bitness), vec![entry]));
        UnwindEntries { groups: group.into_iter().collect() }
    }
}
