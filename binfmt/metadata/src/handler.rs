//! The data of Win64 exception handlers. Only the handler's name tells its format.

use std::ops::Range;

use padfn_format::bytes::Cursor;
use padfn_format::error::Result;
use padfn_format::model::Object;
use padfn_format::place::Place;

use crate::{Budget, Scan, fh4, lsda};

/// A handler's data follows the image-relative address that names it.
const HANDLER_FIELD_SIZE: u64 = 4;
/// A scope has four such addresses: its start, its end, its filter and its target.
const SCOPE_SIZE: u64 = 16;
const SCOPE_END: u64 = 4;
const SCOPE_TARGET: u64 = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handler {
    /// Its data says only where the stack cookie is.
    Cookie,
    /// C's `__try`: a count, and then the scopes, whose fields are all relocated.
    Scopes,
    /// C++ in its third format, which names all code by relocations.
    Fh3,
    Fh4,
    /// GCC's table, as in ELF.
    Lsda,
}

impl Handler {
    /// The handler that the relocation at `field` names.
    pub fn at(object: &Object, field: Place) -> Option<Self> {
        let name = object.symbol_of(object.section(field.section).reloc_at(field.offset)?).name;
        Some(match name {
            b"__GSHandlerCheck" => Self::Cookie,
            b"__C_specific_handler" | b"__C_specific_handler_noexcept" | b"__GSHandlerCheck_SEH" => Self::Scopes,
            b"__CxxFrameHandler3" | b"__GSHandlerCheck_EH" => Self::Fh3,
            b"__CxxFrameHandler4" | b"__GSHandlerCheck_EH4" => Self::Fh4,
            b"rust_eh_personality" => Self::Lsda,
            _ if name.ends_with(b"_personality_seh0") => Self::Lsda,
            _ => return None,
        })
    }
}

/// Where each entry of a scope table stands.
fn scopes(object: &Object, table: Place, budget: &mut Budget) -> Result<impl Iterator<Item = Place> + use<>> {
    let mut cursor = Cursor::new(&object.section(table.section).data, table.offset)?;
    let count = cursor.uint(4)?;
    cursor.take(count * SCOPE_SIZE)?;
    budget.spend(cursor.offset() - table.offset)?;
    Ok((0..count).map(move |nth| table.plus(4 + nth * SCOPE_SIZE)))
}

pub(super) fn call_sites(
    object: &Object,
    field: Place,
    function: Place,
    budget: &mut Budget,
) -> Result<Vec<(Range<u32>, Place)>> {
    let data = field.plus(HANDLER_FIELD_SIZE);
    let site = |scope: Place| {
        let pad = object.rva(scope.plus(SCOPE_TARGET)).filter(|pad| object.is_code(pad.section))?;
        Some((object.rva(scope)?.offset..object.rva(scope.plus(SCOPE_END))?.offset, pad))
    };
    let mut sites = match Handler::at(object, field) {
        Some(Handler::Lsda) => {
            let table = lsda::read(object, data, budget)?;
            table.and_then(|table| table.call_sites(object, function, u64::MAX)).unwrap_or_default()
        }
        Some(Handler::Scopes) => scopes(object, data, budget)?.filter_map(site).collect(),
        _ => Vec::new(),
    };
    sites.sort_by_key(|(range, _)| range.start);
    Ok(sites)
}

/// Describes the data of the handler that `field` names. False if it cannot be followed.
pub(super) fn describe(scan: &mut Scan, field: Place, function: Place, end: u32) -> Result<bool> {
    let (object, data) = (scan.object, field.plus(HANDLER_FIELD_SIZE));
    match Handler::at(object, field) {
        None => Ok(false),
        Some(Handler::Cookie | Handler::Fh3) => Ok(true),
        Some(Handler::Scopes) => {
            scan.ends.extend(scopes(object, data, &mut scan.budget)?.map(|scope| scope.plus(SCOPE_END)));
            Ok(true)
        }
        Some(Handler::Fh4) => fh4::describe(scan, data, function),
        Some(Handler::Lsda) => lsda::describe(scan, data, function, end),
    }
}
