//! The back end that moves the code of a linked file, for x86-64 ELF.
//!
//! **It copies, and does not move.** The old function stays at its address, and every pointer keeps its value. At the start of
//! each instruction the old code and its copy expect the same registers and the same stack, so control may cross from either
//! to the other there. A way in that lifting failed to see therefore still runs right code, unless it lies under a jump that
//! is written over the old code, and `redirect` writes such a jump only where no other way in is known.
//!
//! | Step | Module |
//! |---|---|
//! | Choose the fragments, and refuse those that have to stay | `select` |
//! | Copy each, with its edits, and assemble its parts | `copy` |
//! | Find the jump tables that can be cloned | `tables` |
//! | Lead the old code's ways in to the copies | `redirect` |
//! | Place the parts, and write the new sections | `place` |

mod copy;
mod place;
mod redirect;
mod select;
mod tables;

pub use place::{Moved, write};
pub use select::Selection;
pub(crate) use select::select;

use padfn_format::image::{CannotExtend, NewSection, SectionKind};
use padfn_format::model::{Format, Object, Role};
use padfn_format::move_map::CODE_SECTION;
use padfn_lift::Lifted;

use crate::extension::{Cie, Extension, UnwindEntries};

/// When the functions of a linked file move.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Moving {
    /// A function moves if its edits do not fit in place.
    #[default]
    Auto,
    /// None moves. One whose edits do not fit is left alone.
    Never,
    /// Every function that is edited moves, if it can.
    Always,
}

/// Why no code of a file can move.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum CannotMove {
    #[error("it is an object, and only linked files have code to move")]
    Object,
    #[error("code can move only in x86-64 ELF, and stays in place in i386, x32 and PE files")]
    Format,
    #[error("no segment can be added to it: {0}")]
    Segment(#[from] CannotExtend),
}

/// Whether the back end takes this kind of file.
pub fn supports(object: &Object) -> Result<(), CannotMove> {
    match object.format {
        _ if !object.is_linked() => Err(CannotMove::Object),
        Format::Elf64 if object.bitness == 64 => Ok(()),
        _ => Err(CannotMove::Format),
    }
}

/// Whether the file can also take the new sections, whatever their sizes turn out to be.
pub fn check(lifted: &Lifted) -> Result<(), CannotMove> {
    supports(lifted.object)?;
    let section = |name, kind| NewSection { name, kind, size: 1, align: 1 };
    let has_table = lifted.object.sections_with(Role::EhFrame).next().is_some();
    let unwind = UnwindEntries {
        groups: has_table.then(|| (Cie::at_entry(lifted.object.bitness), Vec::new())).into_iter().collect(),
    };
    Extension::reserve(
        lifted,
        &[section(CODE_SECTION, SectionKind::Code), section(place::DATA_SECTION, SectionKind::ReadOnly)],
        &unwind,
    )?;
    Ok(())
}
