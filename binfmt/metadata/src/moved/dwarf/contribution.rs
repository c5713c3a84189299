//! The lists of one kind that one unit adds to their section.

use std::collections::BTreeMap;
use std::ops::Range;

use super::sections::{Kind, push_record, push_uint};
use super::unit::{ADDRESS_SIZE, Header};

/// Lists that are being gathered. Offsets count from the first list.
#[derive(Default)]
pub(super) struct Lists {
    pub bytes: Vec<u8>,
    /// The fields of the unit that hold a list's offset in the section.
    pub references: Vec<Reference>,
    /// By old index, the lists that are named by an index.
    pub indexed: BTreeMap<u64, Indexed>,
}

pub(super) struct Reference {
    pub field: Range<u32>,
    pub offset: u64,
}

pub(super) struct Indexed {
    pub offset: u64,
    /// Those that hold the index.
    pub fields: Vec<Range<u32>>,
}

/// Bytes for a section, and the fields that have to say where in them something is. Offsets count from the first byte.
pub(super) struct Contribution {
    pub section: Kind,
    pub bytes: Vec<u8>,
    pub references: Vec<Reference>,
}

impl Lists {
    /// Puts DWARF 5's header and table of offsets ahead of the lists. `base_field` has to say where that table is.
    pub fn finish(self, section: Kind, header: &Header, base_field: Option<Range<u32>>) -> Contribution {
        let Self { bytes: lists, mut references, indexed } = self;
        if header.version < 5 || lists.is_empty() && base_field.is_none() {
            return Contribution { section, bytes: lists, references };
        }
        let mut bytes = Vec::new();
        let table_size = indexed.len() as u64 * u64::from(header.offset_size);
        let table = push_record(&mut bytes, header.offset_size, |out| {
            const SEGMENT_SELECTOR_SIZE: u8 = 0;
            push_uint(out, header.version.into(), 2);
            out.extend([ADDRESS_SIZE, SEGMENT_SELECTOR_SIZE]);
            push_uint(out, indexed.len() as u64, 4);
            let table = out.len() as u64;
            indexed.values().for_each(|list| push_uint(out, table_size + list.offset, header.offset_size));
            out.extend(lists);
            table
        });
        references.iter_mut().for_each(|reference| reference.offset += table + table_size);
        references.extend(base_field.map(|field| Reference { field, offset: table }));
        Contribution { section, bytes, references }
    }
}
