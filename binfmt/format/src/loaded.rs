//! What the model holds of a linked file beyond an object's parts: addresses, and all that the loader knows of its code.

use std::ops::Range;

use crate::Reason;
use crate::place::{Place, SectionId};

/// The name of the section that padfn adds where dead fill has no room for a stub.
pub const STUB_SECTION: &str = ".padfn";

/// All addresses are as the file states them, before any shift by the loader.
#[derive(Clone, Default)]
pub struct Loaded<'a> {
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
    /// Whether the loader writes into code.
    pub has_text_relocations: bool,
    /// Whether the loader may write to sections that the program cannot.
    pub(crate) may_relocate_constants: bool,
    /// The addresses of the GOT.
    pub got: Range<u64>,
    /// The pointers that the loader aims at a distance from another file's symbol.
    pub offset_imports: Vec<OffsetImport>,
    /// Code that the loader or the runtime calls. Sorted.
    pub entries: Vec<u64>,
    /// Those among them that run when the file has been loaded.
    pub initializers: Vec<u64>,
    /// Those among them that resolve IFUNCs, and so run while the file is relocated.
    pub resolvers: Vec<u64>,
    /// Each word that points into code, and its value. Sorted.
    pub pointers: Vec<(u64, u64)>,
    /// Other places in code to which the system may send control.
    pub targets: Vec<u64>,
    /// The fields in code that the loader, the runtime or a later tool rewrites. Sorted.
    pub(crate) relocated_fields: Vec<RelocatedField>,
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RelocatedField {
    pub address: u64,
    /// At most [`Self::SIZE_LIMIT`].
    pub size: u8,
}

impl RelocatedField {
    const SIZE_LIMIT: u64 = 8;
}

#[derive(Clone)]
pub struct OffsetImport {
    pub symbol: u32,
    pub offset: i64,
}

impl Loaded<'_> {
    pub fn has_relocated_field_in(&self, range: Range<u64>) -> bool {
        let near = &self.relocated_fields[self
            .relocated_fields
            .partition_point(|field| field.address.saturating_add(RelocatedField::SIZE_LIMIT) <= range.start)..];
        let mut near = near.iter().take_while(|field| field.address < range.end);
        near.any(|field| field.address.saturating_add(field.size.into()) > range.start)
    }
}
