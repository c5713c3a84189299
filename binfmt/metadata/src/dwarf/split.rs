//! Split DWARF. The object keeps a skeleton unit and the table of addresses. The lengths stand in a `.dwo` file, which
//! the skeleton names, and which shares an identifier with it.
//!
//! A `.dwo` file's sections are appended to the object's, described and retargeted with them, and parted again.

use std::ops::Range;

use gimli::constants::*;
use gimli::{AttributeValue, UnitType};
use padfn_format::bytes::{Cursor, read_uint};
use padfn_format::error::{Error, Result};
use padfn_format::model::{Dwarf, Object, Role};
use padfn_format::place::{Place, SectionId};

use super::unit::{self, Header, LastAbbreviations, Tables};

/// A unit that is one half of a split pair.
pub(crate) struct Half<'o> {
    pub start: Place,
    pub id: u64,
    pub id_field: Place,
    /// The `.dwo` file's name.
    pub name: Option<Text<'o>>,
    pub directory: Option<Text<'o>>,
}

pub struct Text<'o> {
    pub bytes: &'o [u8],
    /// The relocated field that points at the text, unless it is stored inline.
    pub field: Option<Place>,
}

/// A skeleton, and where its other half lies.
pub struct SplitUnit {
    pub skeleton: Place,
    pub found: Option<(Place, Tables)>,
}

impl SplitUnit {
    /// `sections` are those of the file that holds the unit at `start`.
    pub fn found(object: &Object, skeleton: Place, start: Place, sections: Range<u32>) -> Self {
        Self { skeleton, found: Some((start, Tables::new(object, sections, true))) }
    }
}

/// The skeletons of an object, or with `split`, the units of its `.dwo` sections.
pub(crate) fn halves<'o>(object: &'o Object, split: bool) -> Result<Vec<Half<'o>>> {
    let tables = Tables::new(object, 0..object.sections.len() as u32, split);
    let (mut halves, mut last) = (Vec::new(), LastAbbreviations::default());
    for (info, section) in
        object.sections_with(if split { Role::SplitDwarf(Dwarf::Info) } else { Role::Dwarf(Dwarf::Info) })
    {
        for header in unit::headers(object, info) {
            match header
                .map_err(Error::from)
                .and_then(|header| read_half(object, &tables, &mut last, info, &header, split))
            {
                Ok(half) => halves.extend(half),
                // Describing the unit will fail in the same way, and leave its code alone.
                Err(Error::Unsupported(_)) => {}
                Err(error) => return Err(error.within(section.label())),
            }
        }
    }
    Ok(halves)
}

fn read_half<'o>(
    object: &'o Object,
    tables: &Tables,
    last: &mut LastAbbreviations,
    info: SectionId,
    header: &Header<'o>,
    split: bool,
) -> Result<Option<Half<'o>>> {
    let start = info.at(header.offset().0 as u32);
    let mut id_field = match header.type_() {
        UnitType::Skeleton(_) | UnitType::SplitCompilation(_) => Some(start.plus(header.header_size() as u64 - 8)),
        UnitType::Compilation if header.version() < 5 => None,
        _ => return Ok(None),
    };
    let mut entries = header.entries_raw(last.of(object, tables, info, header)?, None)?;
    let Some(root) = entries.read_abbreviation()? else { return Ok(None) };
    let (mut name, mut directory, mut offsets) = (None, None, None);
    for &spec in root.attributes() {
        let field = start.plus(entries.next_offset().0 as u64);
        let value = entries.read_attribute(spec)?.raw_value();
        match spec.name() {
            DW_AT_GNU_dwo_id if spec.form() == DW_FORM_data8 => id_field = Some(field),
            DW_AT_dwo_name | DW_AT_GNU_dwo_name if !split => name = Some((field, value)),
            DW_AT_comp_dir if !split => directory = Some((field, value)),
            DW_AT_str_offsets_base => offsets = object.pointer(field),
            _ => {}
        }
    }
    let text = |(field, value)| {
        let field = match value {
            AttributeValue::String(bytes) => {
                return Some(Text { bytes: gimli::EndianSlice::slice(&bytes), field: None });
            }
            AttributeValue::DebugStrOffsetsIndex(index) => {
                offsets?.plus((index.0 as u64).saturating_mul(header.format().word_size().into()))
            }
            _ => field,
        };
        let place = object.pointer(field)?;
        let bytes = Cursor::new(&object.section(place.section).data, place.offset).ok()?.string().ok()?;
        Some(Text { bytes, field: Some(field) })
    };
    Ok(id_field.and_then(|id_field| {
        let id = read_uint(&object.section(info).data[id_field.offset as usize..][..8]);
        // With nothing to split off, as under `-g1`, Clang still calls its unit a skeleton, but gives it no partner.
        let has_partner = split || id != 0 || name.is_some();
        has_partner.then(|| Half {
            start,
            id,
            id_field,
            name: name.and_then(text),
            directory: directory.and_then(text),
        })
    }))
}
