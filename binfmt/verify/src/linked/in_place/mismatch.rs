//! How code that is patched in place can fail to be the input's, edited.

/// Each address is one of the input, unless its field says otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Mismatch {
    #[error("{0:#x}: bytes differ that are neither known code nor dead fill")]
    NotCode(u64),
    #[error("{0:#x}: bytes differ that the loader relocates")]
    Relocated(u64),
    #[error("{0:#x}: the landing mark has gone")]
    LandingMark(u64),
    #[error("{0:#x}: only one of the files loops here")]
    Loop(u64),
    #[error("{at:#x}: the instruction differs in the output, at {in_output:#x}")]
    Instruction { at: u64, in_output: u64 },
    #[error("{0:#x}: an instruction that was to be added here is missing")]
    MissingInstruction(u64),
    #[error("{0:#x}: a path to this instruction has too few NOPs")]
    TooFewNops(u64),
    #[error("{0:#x}: a path to this instruction has NOPs that were not asked for")]
    TooManyNops(u64),
    #[error("{0:#x}: no path was found on which to check the edit here")]
    Unreached(u64),
    #[error("{0:#x}: a line may start here, and the output would miss a breakpoint on it")]
    LineStart(u64),
    #[error("{at:#x}: the unwind tables are wrong for the code at {in_output:#x} that leads here")]
    Unwinding { at: u64, in_output: u64 },
    #[error("{0:#x}: a patch and a jump into moved code use the same fill")]
    SharedFill(u64),
}

impl Mismatch {
    pub fn unless(self, holds: bool) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(self) }
    }
}
