//! How the parts of a linked output that are not code can fail to be the input's.

use crate::metadata;

/// What differs, with the name or the address that a message shows.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Mismatch {
    #[error("only one of the files is linked")]
    NotLinked,
    #[error("the files are of different formats")]
    Format,
    #[error("the data behind the last section differs")]
    Trailer,
    #[error("the number of sections differs")]
    SectionCount,
    #[error("the number of symbols differs")]
    SymbolCount,
    #[error("the contents of {0} differ")]
    Contents(String),
    #[error("symbol {0} differs, or has a wrong size")]
    Symbol(String),
    #[error("the unwind entry of {0:#x} differs")]
    UnwindEntry(u64),
    #[error("the headers differ")]
    Headers,
    #[error("the segments differ")]
    Segments,
    #[error("the first segment has another address")]
    Base,
    #[error("the old file header is no longer loaded")]
    OldHeader,
    #[error("the segment at {0:#x} differs")]
    Segment(u64),
    #[error("the added segment at {0:#x} is out of place, or has wrong rights")]
    AddedSegment(u64),
    #[error("the program headers do not follow the file header")]
    ProgramHeaders,
    #[error("the unwind index is not loaded")]
    IndexNotLoaded,
    #[error("the number of segments differs")]
    SegmentCount,
    #[error("a segment of notes has other rights")]
    NoteRights,
    #[error("the build ID has left the first page")]
    BuildIdPage,
    #[error("section {0} is not loaded")]
    NotLoaded(String),
    #[error("section {0} has another name, kind or address")]
    SectionHeader(String),
    #[error("the entries of {0} differ")]
    Entries(String),
    #[error("the added section is out of place, or has other rights than to read and run")]
    AddedSection,
    #[error("the checksum is wrong")]
    Checksum,
    #[error("the added sections lack their unwind tables")]
    NoUnwindTables,
    #[error("the new .eh_frame_hdr is no index of .eh_frame")]
    UnwindIndex,
    #[error("no segment holds {0}")]
    NoteLost(String),
    #[error("section {0} is missing")]
    MissingSection(String),
    #[error("the copy of .eh_frame differs")]
    UnwindTableCopy,
    #[error("code has moved, but the build ID is the old one")]
    StaleBuildId,
    #[error("code has moved, but section {0} still describes the input")]
    StaleSection(String),
    #[error(transparent)]
    DebugInformation(metadata::Mismatch),
    #[error(transparent)]
    Unreadable(#[from] object::Error),
}
