//! Files that hold no x86 machine code.

use std::fmt;

/// What a file with no x86 machine code is.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Foreign {
    /// LLVM bitcode, as from `clang -flto`.
    Bitcode,
    /// A slim LTO object, as from `gcc -flto`.
    SlimLto,
    /// An object from MSVC's `/GL`.
    MsvcLto,
    /// A member of an import library.
    Import,
    /// An object for another processor.
    OtherMachine(String),
    /// An archive within an archive.
    NestedArchive,
    /// No object file of any known kind.
    Unrecognised,
}

impl Foreign {
    /// Whether this is code that a link-time optimiser has yet to compile.
    pub fn is_lto(&self) -> bool {
        matches!(self, Self::Bitcode | Self::SlimLto | Self::MsvcLto)
    }
}

impl fmt::Display for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bitcode => f.write_str("LLVM bitcode (-flto), which has no machine code until it is linked"),
            Self::SlimLto => f.write_str("a GCC LTO object (-flto), which has no machine code until it is linked"),
            Self::MsvcLto => f.write_str("an MSVC LTO object (/GL), which has no machine code until it is linked"),
            Self::Import => f.write_str("an import record, which names a DLL's symbol and holds no code"),
            Self::OtherMachine(name) => write!(f, "built for another architecture ({name}), not x86-64 or i386"),
            Self::NestedArchive => f.write_str("an archive within an archive"),
            Self::Unrecognised => f.write_str("not an object file, an archive or a program"),
        }
    }
}
