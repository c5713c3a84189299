//! Whether a compiler made a function. A compiler keeps no distance between labels as a plain number, and a person may.

use memchr::memmem;
use padfn_format::model::{Object, SymbolKind};
use padfn_format::place::Place;

use crate::Declared;

/// What compilers write about themselves: the section, and a part of its contents.
const COMPILER_MARKS: [(&[u8], &[u8]); 8] = [
    (b".comment", b"GCC:"),
    (b".comment", b"clang version"),
    (b".comment", b"rustc version"),
    (b".comment", b"ldc version"),
    (b".comment", b"Intel(R)"),
    (b".rdata$zzz", b"GCC:"),
    (b".debug$S", b"Optimizing Compiler"),
    (b".llvm_addrsig", b""),
];
/// The starts of the names of sections that only compilers make. They outlast the stripping of `.comment`.
const COMPILER_SECTIONS: [&[u8]; 8] = [
    b".rodata.str1.",
    b".rodata.cst",
    b".text.unlikely",
    b".text.startup",
    b".text.hot",
    b".data.rel.ro.local",
    b".data.rel.local",
    b".gcc_except_table",
];
/// The starts of the names of such symbols: mangled ones, and GCC's constants and thunks.
const COMPILER_PREFIXES: [&[u8]; 4] = [b"_Z", b"_RN", b".LC", b"__x86.get_pc_thunk."];
/// Parts of the names that GCC gives to its clones of functions.
const CLONE_MARKS: [&[u8]; 4] = [b".cold", b".part.", b".isra.", b".constprop."];
/// What MASM writes in `.debug$S`.
const MASM_MARK: &[u8] = b"Macro Assembler";
/// How far into a section its mark is sought.
const MARK_REACH: usize = 2048;
/// LLVM's and Microsoft's compilers define this symbol in each COFF object, and so do some assemblers.
const FEATURE_SYMBOL: &[u8] = b"@feat.00";

/// Who made a function, from the most trusted to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Author {
    Compiler,
    /// It has all that a compiler gives a function, but nothing shows that a compiler made the file.
    Unknown,
    /// It lacks what a compiler would have given it.
    Person,
}

/// What a file as a whole says of its authors.
pub(super) struct Provenance {
    is_signed: bool,
    /// Whether a compiled function of this file would have an unwind entry.
    expects_frames: bool,
}

impl Provenance {
    pub fn of(object: &Object, declared: &Declared) -> Self {
        let has_mark = |name: &[u8], mark: &[u8]| {
            let mut sections = object.sections.iter().filter(|section| section.name == name);
            sections.any(|section| memmem::find(&section.data[..section.data.len().min(MARK_REACH)], mark).is_some())
        };
        let is_signed = COMPILER_MARKS.iter().any(|(name, mark)| has_mark(name, mark))
            || !object.is_linked() && has_compiler_names(object);
        let expects_frames = match (&object.loaded, object.is_elf()) {
            // The start-up code and the PLT have unwind entries, whatever the program was compiled with.
            (Some(loaded), true) => {
                let is_own = |start: Place| {
                    Some(object.address(start)) != loaded.start
                        && !object.section(start.section).name.starts_with(b".plt")
                };
                !is_signed || declared.frames.iter().any(|frame| is_own(frame.start()))
            }
            (None, true) => !is_signed || !declared.frames.is_empty(),
            // On Windows a leaf has no unwind entry, so only the object as a whole can be told to be assembly.
            (Some(_), false) => false,
            (None, false) => {
                let has_features = object.symbols.iter().any(|symbol| symbol.name == FEATURE_SYMBOL);
                !is_signed && (!has_features || has_mark(b".debug$S", MASM_MARK))
            }
        };
        // A linked file's signature may be that of any of its objects.
        Self { is_signed: is_signed && !object.is_linked(), expects_frames }
    }

    /// Who made the code that starts at `entry`.
    pub fn author(&self, object: &Object, declared: &Declared, entry: Place) -> Author {
        let frame = declared.frames.up_to(entry).last();
        let has_frame = frame.is_some_and(|frame| frame.section == entry.section && entry.offset < frame.range.end);
        let is_declared = || {
            let symbols = declared.labels_at(entry).iter().map(|&(_, index)| &object.symbols[index as usize]);
            let mut functions = symbols.filter(|symbol| symbol.kind == SymbolKind::Function);
            functions.any(|symbol| symbol.size > 0 || !object.is_elf())
        };
        match (self.is_signed, has_frame || !self.expects_frames) {
            (true, true) if has_frame || is_declared() => Author::Compiler,
            (true, false) if is_declared() => Author::Unknown,
            (false, true) => Author::Unknown,
            _ => Author::Person,
        }
    }
}

fn has_compiler_names(object: &Object) -> bool {
    let is_compilers = |name: &[u8]| {
        COMPILER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || name.contains(&b'.') && CLONE_MARKS.iter().any(|mark| memmem::find(name, mark).is_some())
    };
    object.sections.iter().any(|section| COMPILER_SECTIONS.iter().any(|start| section.name.starts_with(start)))
        || object.symbols.iter().any(|symbol| symbol.section.is_some() && is_compilers(symbol.name))
}
