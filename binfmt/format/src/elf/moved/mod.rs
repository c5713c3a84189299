//! Makes what an x86-64 ELF file tells debuggers, profilers and tracers true of code that has moved. DWARF is not done here.
//!
//! The program and the loader read none of this, but for the build ID.

mod notes;
mod symbols;

use object::elf;

use super::headers::{Headers, is_loaded};
use crate::error::{Error, Result};
use crate::image::Overlay;
use crate::model::{Format, Object};
use crate::move_map::MoveMap;

/// The name of a separate debug file, and the symbols that stand in for one.
const DEBUG_LINKS: [&[u8]; 2] = [b".gnu_debuglink", b".gnu_debugdata"];
/// It holds the addresses of each unit's code.
const GDB_INDEX: &[u8] = b".gdb_index";

/// What the user should be told.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Described {
    /// The input named a separate debug file, or held a digest of one. The output does not.
    pub dropped_debug_link: bool,
}

/// Gives the copies their symbols and static probes, drops what describes only the input, and makes a new build ID.
///
/// The map has its final addresses. The overlay has all else, the new sections and any new DWARF too, as the ID is a hash of it.
pub fn describe(object: &Object, map: &MoveMap, overlay: &mut Overlay) -> Result<Described> {
    if object.format != Format::Elf64 {
        return Err(Error::InvalidEdit("code moves only in 64-bit ELF files".into()));
    }
    let headers = Headers::read(object.format, object.bytes)?;
    symbols::name_copies(object, &headers, map, overlay)?;
    notes::move_probes(object, &headers, map, overlay);

    let mut described = Described::default();
    for (section, header) in object.sections.iter().zip(&headers.sections).filter(|(_, header)| !is_loaded(header)) {
        // Kept relocations would let a later tool edit the old code alone. They hold symbols' numbers too, which have changed.
        let holds_relocations = matches!(header.sh_type, elf::SHT_RELA | elf::SHT_REL | elf::SHT_CREL);
        let is_stale_index = section.name == GDB_INDEX && !overlay.unloaded.contains_key(GDB_INDEX);
        let is_debug_link = DEBUG_LINKS.contains(&section.name);
        if holds_relocations || is_stale_index || is_debug_link {
            overlay.drop_section(section.name);
        }
        described.dropped_debug_link |= is_debug_link;
    }
    notes::renew_build_id(object, &headers, overlay);
    Ok(described)
}
