//! Why a function that needs an edit is left alone.

use std::fmt;

macro_rules! reasons {
    ($($variant:ident, $code:literal, $message:literal;)*) => {
        /// Why a function that needs an edit is left alone.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Reason {
            $(#[doc = $message] $variant,)*
        }

        impl Reason {
            /// Every reason.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// A name that stays the same in every release.
            pub fn code(self) -> &'static str {
                match self {
                    $(Self::$variant => $code,)*
                }
            }
        }

        impl fmt::Display for Reason {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $message,)*
                })
            }
        }
    };
}

reasons! {
    Undecodable, "undecodable", "its section holds code that cannot be decoded";
    UnknownRelocation, "unknown-relocation", "a relocation of an unknown kind lies in its section or names it";
    UnprovedCode, "unproved-code", "its bytes, or bytes that refer across it, may be data";
    ReadAsData, "read-as-data", "its bytes are read as data";
    AddressArithmetic, "address-arithmetic", "code computes addresses in or across it from plain numbers";
    AmbiguousTable, "ambiguous-table", "a table of offsets points at it from a base that is not proved";
    FixedSequence, "fixed-sequence", "the edit falls in a sequence whose bytes must stay together";
    SharedCode, "shared-code", "it shares an instruction with a function that edits it in another way";
    BranchRange, "branch-range", "a short branch that cannot be widened would no longer reach";
    UnknownSection, "unknown-section", "a section of unknown format points into it, and may hold lengths";
    UnwindInfo, "unwind-info", "its unwind or exception tables are of a kind that cannot be rewritten";
    DebugInfo, "debug-info", "its debug information is of a kind that cannot be rewritten";
    SplitDwarf, "split-dwarf", "its .dwo file is missing, stale or cannot be replaced";
    NoRoom, "no-room", "nothing in a linked file may move, and there is no room for the edit or for a jump to it";
    OwnTables, "own-tables", "its runtime keeps tables of code addresses, as those of Go, .NET and kernels do";
    Packed, "packed", "the file is packed, so its real code cannot be seen";
    SelfChecking, "self-checking", "the file checks its own bytes, as FIPS modules and installers do";
    Signed, "signed", "the image is signed, and an edit would break the signature";
    FieldOverflow, "field-overflow", "a length that covers it would outgrow its field";
}
