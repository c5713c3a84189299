//! Where the headers of a PE image stand, and the fields of them that a writer needs.

use std::ops::Range;

use goblin::pe::header::{Header, SIZEOF_COFF_HEADER, SIZEOF_PE_MAGIC};
use object::pe;

use crate::model::Object;

/// The fields that a rewrite changes have the same offsets in both forms of the optional header.
pub(super) type Optional = pe::ImageOptionalHeader64;
pub(super) const SECTION_HEADER: usize = size_of::<pe::ImageSectionHeader>();

pub(super) struct Headers {
    pub parsed: goblin::pe::header::CoffHeader,
    pub fields: goblin::pe::optional_header::OptionalHeader,
    /// The offsets of the file header, the optional header and the section table.
    pub file: usize,
    pub optional: usize,
    pub sections: Range<usize>,
    /// The directory entry of the signature, and the signature.
    pub signature: Option<(usize, Range<usize>)>,
}

impl Headers {
    pub fn read(object: &Object) -> Option<Self> {
        let header = Header::parse(object.bytes).ok()?;
        let (parsed, fields) = (header.coff_header, header.optional_header?);
        let file = header.dos_header.pe_pointer as usize + SIZEOF_PE_MAGIC;
        let optional = file + SIZEOF_COFF_HEADER;
        let fixed = if object.bitness == 64 { size_of::<Optional>() } else { size_of::<pe::ImageOptionalHeader32>() };
        let entry = optional + fixed + pe::IMAGE_DIRECTORY_ENTRY_SECURITY * size_of::<pe::ImageDataDirectory>();
        let signature =
            fields.data_directories.get_certificate_table().filter(|table| table.size > 0).map(|table| {
                (entry, table.virtual_address as usize..table.virtual_address as usize + table.size as usize)
            });
        let table = optional + usize::from(parsed.size_of_optional_header);
        let sections = table..table + usize::from(parsed.number_of_sections) * SECTION_HEADER;
        Some(Self { parsed, fields, file, optional, sections, signature })
    }
}
