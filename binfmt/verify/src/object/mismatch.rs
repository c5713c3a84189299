//! How an object can fail to be its input, edited.

use crate::metadata;

/// A string is the name of a section or a symbol, or a place of the input as a message shows it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Mismatch {
    #[error("the files are of different formats")]
    Format,
    #[error("the number of sections differs")]
    SectionCount,
    #[error("the number of symbols differs")]
    SymbolCount,
    #[error("section {0} has another name or kind")]
    SectionKind(String),
    #[error("section {0} has other links or another size of entry")]
    SectionLinks(String),
    #[error("section {0} has lost its alignment")]
    SectionAlignment(String),
    #[error("section {0} has another number of relocations")]
    RelocationCount(String),
    #[error("the contents of {0} differ")]
    Contents(String),
    #[error("section {0} has a wrong length in its symbol")]
    SectionLength(String),
    #[error("symbol {0} differs")]
    Symbol(String),
    #[error("symbol {0} has moved or has another size")]
    DataSymbol(String),
    #[error("symbol {0} names another instruction")]
    SymbolTarget(String),
    #[error("symbol {0} has a wrong size")]
    SymbolSize(String),
    #[error("{0}: an insertion lies ahead of no instruction")]
    StrayInsertion(String),
    #[error("{0}: the relocation has another type or symbol")]
    RelocationKind(String),
    #[error("{0}: the relocation applies to other bytes in the output")]
    RelocationField(String),
    #[error("{0}: the relocation reaches another target in the output")]
    RelocationTarget(String),
    #[error("{0}: the instruction reaches another target in the output")]
    Target(String),
    #[error("{0}: the jump reaches another target in the output")]
    JumpTarget(String),
    #[error("{0}: the insertion is missing")]
    MissingInsertion(String),
    #[error("{0}: the new code reaches another target")]
    SnippetTarget(String),
    #[error("the data, the routines or the relocations that new code needs are not as declared")]
    Brought,
    #[error("{0}: what was to come ahead of this is missing")]
    MissingAppendix(String),
    #[error("{0}: the output has more code behind this")]
    ExtraCode(String),
    #[error("{0}: a trap comes or goes ahead of this")]
    Trap(String),
    #[error("{0}: the epilog is broken ahead of this")]
    Epilog(String),
    #[error("{0}: the section has changed, and this cannot be decoded")]
    Undecodable(String),
    #[error("{0}: the data here differs in the output, or has lost its alignment")]
    Data(String),
    #[error("{at}: the instruction differs in the output, at {in_output:#x}")]
    Instruction { at: String, in_output: u32 },
    #[error(transparent)]
    Metadata(#[from] metadata::Mismatch),
}
