//! Jump tables, and what is known of where an indirect jump goes. Objects and linked files describe them alike.

use padfn_format::place::Place;

/// A table of places in code, of which an indirect jump picks one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JumpTable {
    /// Where the first entry stands.
    pub start: Place,
    pub entry: EntryKind,
    /// One for each entry, in the order of the table. The entry of a case that cannot be reached may name no instruction:
    /// compilers point it at the end of the function.
    pub targets: Vec<Place>,
    /// Whether a comparison, a mask or a zero-extension proves that no jump reads past these entries. If not, the table is
    /// taken to go on for as long as its entries land on instructions or on the ends of functions, up to the next known
    /// table. That may count too many entries, but not too few for a compiler's table.
    pub is_bounded: bool,
}

/// How an entry of a jump table names its target. `size` is in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    /// It is the target's address.
    Absolute { size: u8 },
    /// It is the distance from `base` to the target. The base is the table's start, or else a label in code.
    Relative { base: Place, size: u8, is_signed: bool },
    /// It is the distance from the base of a PE image, or from the GOT of i386 code.
    Rebased { size: u8 },
}

impl EntryKind {
    pub fn size(self) -> u8 {
        match self {
            Self::Absolute { size } | Self::Relative { size, .. } | Self::Rebased { size } => size,
        }
    }
}

/// Where a jump through a register or through memory goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum IndirectJump<'a> {
    /// Through these tables, and nowhere else. There are several where a compiler has merged the tails of switches.
    Tables(Vec<&'a JumpTable>),
    /// To a pointer that is loaded whole or passed in. It is a tail call, or a computed `goto` to one of
    /// [`Analysis::labels`](crate::Analysis::labels).
    Pointer,
    /// To the result of arithmetic that was not understood, so to anywhere.
    Computed,
}

impl<'a> IndirectJump<'a> {
    /// The tables that it goes through.
    pub fn tables(self) -> impl Iterator<Item = &'a JumpTable> {
        if let Self::Tables(tables) = self { tables } else { Vec::new() }.into_iter()
    }
}
