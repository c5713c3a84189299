//! What differs between a file and its rewritten form: all that a container's writer needs.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::Object;
use crate::place::{New, Place, SectionId};

/// The changes to an object that is yet to be linked.
pub struct Image {
    /// By section index.
    pub sections: Vec<SectionImage>,
    pub symbols: Vec<MovedSymbol>,
}

#[derive(Default, Clone)]
pub struct SectionImage {
    /// The new bytes, decompressed and with any in-place addends, or `None` if they are the old ones.
    pub data: Option<Vec<u8>>,
    pub relocs: Vec<MovedReloc>,
    /// The indices of the relocations that go with their instructions. Sorted.
    pub dropped: Vec<u32>,
    /// A higher alignment.
    pub align: Option<u32>,
}

#[derive(Clone)]
pub struct MovedReloc {
    pub index: u32,
    pub offset: New,
    pub addend: i64,
}

pub struct MovedSymbol {
    pub index: u32,
    pub value: New,
    pub size: u64,
}

impl Image {
    pub fn unchanged(object: &Object) -> Self {
        Self { sections: vec![SectionImage::default(); object.sections.len()], symbols: Vec::new() }
    }

    pub fn is_unchanged(&self) -> bool {
        self.sections.iter().all(|section| section.data.is_none() && section.align.is_none())
    }

    pub fn data_mut(&mut self, object: &Object, section: SectionId) -> &mut Vec<u8> {
        self.sections[section.index()].data.get_or_insert_with(|| object.section(section).data.to_vec())
    }
}

/// What differs between a linked file and its patched form.
#[derive(Default)]
pub struct Overlay {
    /// Bytes that take the place of as many old ones, by section.
    pub writes: BTreeMap<SectionId, Vec<(u32, Vec<u8>)>>,
    /// The sections to add, as they were placed, each with its bytes. One that is zeroed has none.
    pub new_sections: Vec<(NewSection, Vec<u8>)>,
    /// By name, the new bytes of ELF sections that are not loaded, or `None` for those that go.
    pub(crate) unloaded: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

impl Overlay {
    pub fn write(&mut self, place: Place, bytes: Vec<u8>) {
        self.writes.entry(place.section).or_default().push((place.offset, bytes));
    }

    /// The start and the size of each write.
    pub fn written(&self) -> impl Iterator<Item = (Place, u32)> {
        self.writes
            .iter()
            .flat_map(|(id, writes)| writes.iter().map(|(offset, bytes)| (id.at(*offset), bytes.len() as u32)))
    }

    /// Gives an ELF section that is not loaded other bytes, of any size, or adds one. Its writes no longer count.
    ///
    /// The bytes are not compressed. A section that was compressed will be again, and `.debug_info` also names `.zdebug_info`.
    /// Only an overlay that has new sections can do this.
    pub fn replace_section(&mut self, name: impl AsRef<[u8]>, bytes: Vec<u8>) {
        self.unloaded.insert(plain_name(name.as_ref()).into(), Some(bytes));
    }

    /// Removes the ELF sections of this name that are not loaded, if there are any. See [`Self::replace_section`].
    pub fn drop_section(&mut self, name: impl AsRef<[u8]>) {
        self.unloaded.insert(plain_name(name.as_ref()).into(), None);
    }

    /// The bytes that a section will have, not compressed. One that is dropped has none.
    pub fn contents<'s>(&'s self, object: &'s Object, id: SectionId) -> Cow<'s, [u8]> {
        let section = object.section(id);
        if let Some(replacement) = self.unloaded.get(&*plain_name(section.name)) {
            return Cow::Borrowed(replacement.as_deref().unwrap_or_default());
        }
        let mut data = Cow::Borrowed(&*section.data);
        if self.writes.contains_key(&id) {
            self.apply(id, data.to_mut());
        }
        data
    }

    pub fn new_code_size(&self) -> usize {
        self.new_sections
            .iter()
            .filter(|(section, _)| section.kind == SectionKind::Code)
            .map(|(_, code)| code.len())
            .sum()
    }

    /// Makes the changes of one section in its bytes.
    pub fn apply(&self, section: SectionId, data: &mut [u8]) {
        for (offset, bytes) in self.writes.get(&section).into_iter().flatten() {
            data[*offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
    }
}

/// A section's name as it would be without GNU's older kind of compression.
pub(crate) fn plain_name(name: &[u8]) -> Cow<'_, [u8]> {
    name.strip_prefix(b".zdebug_").map_or(Cow::Borrowed(name), |rest| [b".debug_", rest].concat().into())
}

/// A section to add to a linked file.
#[derive(Debug, Clone, Copy)]
pub struct NewSection {
    /// If the file has a section of this name, the new one gets a number: `.padfn.2`.
    pub name: &'static str,
    /// What it holds, which decides its rights.
    pub kind: SectionKind,
    /// In bytes.
    pub size: u64,
    /// A power of two.
    pub align: u64,
}

/// What a new section holds. Sections are placed in this order, and within a kind in the order in which they are asked for.
/// The address of one does not depend on the sizes of those behind it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SectionKind {
    /// May be read and run.
    Code,
    /// May only be read.
    ReadOnly,
    /// Takes over from `.eh_frame`, whose bytes stay where they are under another name.
    UnwindTable,
    /// Takes over from `.eh_frame_hdr` in the same way.
    UnwindIndex,
    /// May be read and written.
    Writable,
    /// As `Writable`. It starts as zeros, and takes no room in the file.
    Zeroed,
}

/// Where a container would put new sections.
pub struct Placement {
    /// In the order in which the sections were asked for.
    pub addresses: Vec<u64>,
    /// The addresses that name what gives way to longer headers. The container updates what the loader knows of that. Its
    /// caller has to make sure that no code refers to them.
    pub displaced: Vec<Range<u64>>,
}

/// Why a linked file cannot take new sections.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum CannotExtend {
    /// [`Object::obstacle`] tells why.
    #[error("any edit would break it")]
    Obstacle,
    /// As in an installer.
    #[error("data follows the last section, and has to stay at its offset")]
    Trailer,
    /// No linker writes such headers.
    #[error("its headers have an unusual layout")]
    UnusualLayout,
    /// The header table has nowhere to grow.
    #[error("there is no room for more headers")]
    NoRoomForHeaders,
    /// The header table could only grow over bytes that have to stay.
    #[error("the program may refer to what stands behind its headers")]
    ReferencedBytes,
    /// A 32-bit displacement would not span the old and the new.
    #[error("new sections would lie too far from the code")]
    OutOfReach,
    /// New code would have no unwind entries.
    #[error("its unwind table cannot be copied")]
    UnwindTable,
    /// Only ELF takes every kind.
    #[error("a PE image takes one section of code, with no unwind entries")]
    UnsupportedKind,
}
