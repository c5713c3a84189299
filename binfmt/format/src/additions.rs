//! What new code adds to an object: sections, symbols and relocations.
//!
//! New sections and symbols are numbered on from the object's own. A writer renumbers as its format needs.

use crate::image::SectionKind;
use crate::model::Reloc;
use crate::place::Place;

#[derive(Default)]
pub struct Additions {
    pub sections: Vec<AddedSection>,
    pub symbols: Vec<AddedSymbol>,
    /// In the order of their places.
    pub relocs: Vec<AddedReloc>,
}

pub struct AddedSection {
    /// On Win64, `UnwindIndex` is `.pdata` and `UnwindTable` is `.xdata`.
    pub kind: SectionKind,
    /// Empty if it is zeroed.
    pub bytes: Vec<u8>,
    pub size: u64,
    pub align: u64,
}

pub struct AddedSymbol {
    pub name: String,
    pub definition: Definition,
}

/// All that is defined is local to the object.
#[derive(Clone, Copy)]
pub enum Definition {
    Undefined,
    Function {
        start: Place,
        size: u64,
    },
    /// It stands for the start of a section.
    Section(Place),
}

pub struct AddedReloc {
    pub field: Place,
    pub kind: AddedKind,
    pub symbol: u32,
    /// As in the model: a relative one counts from its field.
    pub addend: i64,
}

#[derive(Clone, Copy)]
pub enum AddedKind {
    Absolute,
    Relative,
    /// Relative, and through the PLT if need be.
    Call,
    /// The symbol's slot in the GOT.
    Slot,
    /// The distance to the GOT.
    OffsetTable,
    /// The distance from the base of a PE image.
    ImageRelative,
    /// That of a relocation of the input.
    Like(Reloc),
}

impl AddedKind {
    /// The bytes in its field.
    pub(crate) fn size(self) -> usize {
        if let Self::Like(reloc) = self { reloc.size.into() } else { 4 }
    }
}
