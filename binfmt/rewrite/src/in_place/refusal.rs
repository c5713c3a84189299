//! Why an edit of a linked file cannot be made in one particular manner.

use padfn_format::Reason;

use crate::assembler::OutOfReach;

pub(super) type Attempt<T = ()> = Result<T, Refusal>;

/// From the least telling to the most. Where every manner fails, the most telling refusal is reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Refusal {
    /// This manner is not for such an edit, as a detour is for delays alone.
    Inapplicable,
    /// No code cave that is large enough lies within reach, or the instructions are too short for a jump.
    NoCave,
    /// Another edit has overwritten the instruction.
    Overwritten,
    /// Control may enter at an instruction that would be overwritten.
    Entered,
    /// A debugger may set a breakpoint on an instruction that would be overwritten or bypassed.
    LineStart,
    /// The instruction has to stay at its address, or right behind the one ahead of it.
    Immovable,
    /// The unwind tables would be wrong for the new code, or a handler would miss an exception from it.
    Unwinding,
    /// The loader or a later tool writes into the instruction.
    Relocated,
    /// Lifting has pinned the bytes.
    Pinned(Reason),
}

impl Refusal {
    pub fn unless(self, is_allowed: bool) -> Attempt {
        if is_allowed { Ok(()) } else { Err(self) }
    }
}

impl From<OutOfReach> for Refusal {
    fn from(_: OutOfReach) -> Self {
        Self::NoCave
    }
}

impl From<Refusal> for Reason {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Inapplicable | Refusal::NoCave | Refusal::Overwritten | Refusal::Entered => Self::NoRoom,
            Refusal::LineStart => Self::LineStart,
            Refusal::Immovable => Self::FixedSequence,
            Refusal::Unwinding => Self::StubUnwinding,
            Refusal::Relocated => Self::RelocatedField,
            Refusal::Pinned(reason) => reason,
        }
    }
}

pub(super) trait OrTry<T> {
    /// Falls back on another manner. If that fails too, the more telling refusal stays.
    fn or_try(self, other: impl FnOnce() -> Attempt<T>) -> Attempt<T>;
}

impl<T> OrTry<T> for Attempt<T> {
    fn or_try(self, other: impl FnOnce() -> Self) -> Self {
        self.or_else(|first| other().map_err(|second| first.max(second)))
    }
}
