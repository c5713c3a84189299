//! How moved code can fail to be a copy of the input's.

/// Each address is one of the input, unless its field says otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Mismatch {
    #[error("moved code needs exactly one new section {0}, of the right kind")]
    Section(&'static str),
    #[error("the map of moved code cannot be read")]
    UnreadableMap,
    #[error("{0:#x}: the map puts the copy of this code outside the new section, or over another")]
    MisplacedPart(u64),
    #[error("the new code section has bytes at {in_output:#x} that the map does not account for")]
    Unmapped { in_output: u64 },
    #[error("{0:#x}: the map names bytes that are no proved instruction of their fragment")]
    NotCode(u64),
    #[error("{0:#x}: the map gives this instruction two copies")]
    CopiedTwice(u64),
    #[error("{0:#x}: the map has the runs of this instruction out of order")]
    Order(u64),
    #[error("{at:#x}: the instruction differs in its copy, at {in_output:#x}")]
    Instruction { at: u64, in_output: u64 },
    #[error("{at:#x}: the instruction reaches another target in its copy, at {in_output:#x}")]
    Target { at: u64, in_output: u64 },
    #[error("{0:#x}: the call learns its own address, so it cannot move")]
    KnowsOwnAddress(u64),
    #[error("{0:#x}: the loader relocates this instruction, and not its copy")]
    RelocatedOriginal(u64),
    #[error("{at:#x}: control that was to come here goes astray in the copy, at {in_output:#x}")]
    FallThrough { at: u64, in_output: u64 },
    #[error("{0:#x}: the edit of this instruction is missing from its copy")]
    MissingEdit(u64),
    #[error("{at:#x}: the copy has code at {in_output:#x} that no edit asked for")]
    Added { at: u64, in_output: u64 },
    #[error("the data, the routines or the imports that new code needs are not as declared")]
    Brought,
    #[error("{0:#x}: the clone of this jump table differs")]
    JumpTable(u64),
    #[error("{0:#x}: one copy names both this jump table and a clone of it")]
    MixedTables(u64),
    #[error("{0:#x}: the map calls this code superseded, but control still comes here")]
    NotSuperseded(u64),
    #[error("{0:#x}: the jump that is planted here leads to another instruction")]
    PlantedTarget(u64),
    #[error("{0:#x}: the branch is retargeted to another instruction")]
    Retargeted(u64),
    #[error("{0:#x}: control or a read may come here, and a planted jump covers it")]
    Covered(u64),
    #[error("{0:#x}: a planted jump covers bytes that are neither known code nor dead fill")]
    PlantedOverData(u64),
    #[error("{0:#x}: a planted jump covers bytes that the loader relocates")]
    PlantedOverRelocation(u64),
    #[error("{0:#x}: a planted jump covers the landing mark, or its copy has code ahead of it")]
    LandingMark(u64),
    #[error("{0:#x}: the copy lacks this trap behind its return or jump")]
    LostGuard(u64),
    #[error("the unwind index of the output cannot be read")]
    UnreadableIndex,
    #[error("{0:#x}: the unwind entry of this code or of its copy cannot be read, or covers only some of it")]
    UnreadableEntry(u64),
    #[error("{at:#x}: the unwind tables are wrong for the copy, at {in_output:#x}")]
    Unwinding { at: u64, in_output: u64 },
    #[error("{0:#x}: the copy has another personality routine, or another kind of frame")]
    Personality(u64),
    #[error("{0:#x}: the exception table of this code or of its copy cannot be read")]
    UnreadableLsda(u64),
    #[error("{at:#x}: an exception is handled otherwise in the copy, at {in_output:#x}")]
    CallSite { at: u64, in_output: u64 },
    #[error("the notes of static probes differ, or do not follow their code")]
    Probes,
}

impl Mismatch {
    pub fn unless(self, holds: bool) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(self) }
    }
}
