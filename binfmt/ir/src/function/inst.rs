//! Instructions and their identifiers.

use std::cmp::Reverse;

use iced_x86::Instruction;
use padfn_format::place::Place;
use padfn_lift::decode::is_nop;

/// One instruction of a function. Identifiers sort in the order of the code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstId {
    pub(super) place: Place,
    pub(super) part: Part,
    /// For an added instruction, how many bytes ahead of its part's end it starts.
    pub(super) ahead: Reverse<u32>,
}

/// The runs of code that can belong to one instruction of the input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Part {
    /// What is inserted ahead of it, and then the instruction.
    Main,
    /// What is appended to it.
    After,
    /// What its jump leads to in place of its old target.
    Trampoline,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Main, Self::After, Self::Trampoline];
}

impl InstId {
    /// The instruction of the input that this is, or that this was inserted ahead of.
    pub fn place(self) -> Place {
        self.place
    }

    /// Zero for an instruction of the input.
    pub(crate) fn bytes_ahead(self) -> u32 {
        self.ahead.0
    }

    /// Whether it is in the code that is added behind an instruction, and not in that ahead of one.
    pub(crate) fn is_appended(self) -> bool {
        self.part != Part::Main
    }

    /// The instruction of the input at a place.
    #[doc(hidden)]
    pub fn original(place: Place) -> Self {
        Self { place, part: Part::Main, ahead: Reverse(0) }
    }
}

/// A decoded instruction.
#[derive(Debug, Clone, Copy)]
pub struct Inst {
    pub(super) id: InstId,
    pub(super) instruction: Instruction,
    pub(super) is_relocated: bool,
    pub(super) is_dispatch: bool,
    pub(super) destination: Option<Place>,
}

impl Inst {
    /// Its identifier.
    pub fn id(&self) -> InstId {
        self.id
    }

    /// The instruction. Its address is its offset in the input's section.
    pub fn decoded(&self) -> &Instruction {
        &self.instruction
    }

    /// Where a direct jump or call leads, if that is code of the same file.
    pub(crate) fn destination(&self) -> Option<Place> {
        self.destination
    }

    /// Whether it does nothing.
    pub fn is_nop(&self) -> bool {
        !self.is_relocated && is_nop(&self.instruction)
    }

    /// Whether the linker fills in an operand, so that the decoded value is not the final one.
    pub fn is_relocated(&self) -> bool {
        self.is_relocated
    }
}
