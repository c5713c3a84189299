//! Positions in a file's sections.
//!
//! An offset of type `u32` is always one of the input's. The output's have the type [`New`], so an offset that has not been
//! mapped does not compile.

/// The most bytes that a section may hold, decompressed. It leaves an offset room to grow within 32 bits.
pub const SECTION_LIMIT: u64 = 1 << 30;

/// A section of one object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SectionId(#[doc(hidden)] pub u32);

impl SectionId {
    #[doc(hidden)]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    #[doc(hidden)]
    pub fn at(self, offset: u32) -> Place {
        Place { section: self, offset }
    }
}

/// A position in the input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// The section.
    pub section: SectionId,
    /// Bytes from the section's start.
    pub offset: u32,
}

impl Place {
    /// The place `length` bytes on. A length from a damaged file stops at the largest offset.
    #[doc(hidden)]
    pub fn plus(self, length: u64) -> Self {
        let offset = u64::from(self.offset).saturating_add(length).min(SECTION_LIMIT);
        self.section.at(offset as u32)
    }
}

/// An offset into a section of the output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct New(pub u32);

/// Which neighbour a position sticks to when fill comes between the two.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The start of what follows.
    Start,
    /// The end of what precedes.
    End,
}
