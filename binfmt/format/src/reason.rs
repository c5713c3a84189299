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
    LineStart, "line-start", "the edit would overwrite an instruction on which a debugger may set a breakpoint";
    StubUnwinding, "stub-unwinding", "the edit does not fit in place, and the unwind tables would be wrong for a stub";
    RelocatedField, "relocated-field", "the edit would move an instruction that the loader or a later tool writes into";
    OwnTables, "own-tables", "its runtime keeps tables of code addresses, as those of Go, .NET and kernels do";
    Packed, "packed", "the file is packed, so its real code cannot be seen";
    SelfChecking, "self-checking", "the file checks its own bytes, as FIPS modules and installers do";
    Signed, "signed", "the image is signed, and an edit would break the signature";
    FieldOverflow, "field-overflow", "a length that covers it would outgrow its field";
    CopiedCode, "copied-code", "the program may copy or read its bytes, or test addresses against its bounds";
    MeasuredCode, "measured-code", "a plain number equals a distance in it that the edit would change";
    SymbolOffset, "symbol-offset", "another file may enter the code at a fixed distance from a symbol";
    KnownAddress, "known-address", "the edit would move an instruction that the program may know by its address";
    OwnAddress, "own-address", "it learns its own address from a call, so a copy of it would not work";
    NeedsMoving, "needs-moving", "the edit needs its function to move, and no code of this linked file can";
    CallingConvention, "calling-convention", "the call may not keep to the calling convention, so no other function can take it";
    CalledByHook, "called-by-hook", "the hook calls it, so a hook in it would recurse without end";
    OldCodeRuns, "old-code-runs", "it has moved, but a way into it has no room for a jump and still runs the old code";
}
