//! An object or a linked file, with its format's details taken off.
//!
//! Sections and symbols keep the indices that the file gives them.

use std::borrow::Cow;
use std::ops::Range;

use crate::Reason;
use crate::loaded::{Loaded, STUB_SECTION};
use crate::move_map::EXCEPTION_SECTION;
use crate::place::{Place, SECTION_LIMIT, SectionId};
use crate::sorted::{Position, Sorted};

/// From this many bytes on, threads share the work on one object.
const LARGE: usize = 1 << 20;

/// Bytes that move whole or not at all: nothing is inserted ahead of an instruction that starts in the range, and
/// nothing in it changes size.
#[derive(Debug, Clone)]
pub struct Pinned {
    pub section: SectionId,
    pub range: Range<u32>,
    pub reason: Reason,
}

impl Pinned {
    /// Keeps the distance between two offsets.
    pub fn between(section: SectionId, one: i64, other: i64, reason: Reason) -> Self {
        let clamp = |offset: i64| offset.clamp(0, SECTION_LIMIT as i64) as u32;
        Self { section, range: clamp(one.min(other))..clamp(one.max(other)) + 1, reason }
    }

    pub fn whole(section: SectionId, reason: Reason) -> Self {
        Self { section, range: 0..u32::MAX, reason }
    }
}

/// The kind of container.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Elf32,
    Elf64,
    Coff,
    BigCoff,
    Pe,
}

/// An x86 object, program or shared library.
#[derive(Clone)]
pub struct Object<'a> {
    #[doc(hidden)]
    pub bytes: &'a [u8],
    #[doc(hidden)]
    pub format: Format,
    #[doc(hidden)]
    pub bitness: u32,
    #[doc(hidden)]
    pub abi: Abi,
    #[doc(hidden)]
    pub sections: Vec<Section<'a>>,
    #[doc(hidden)]
    pub symbols: Vec<Symbol<'a>>,
    pub(crate) lto: Lto,
    /// Code that the container itself forbids to change.
    #[doc(hidden)]
    pub pinned: Vec<Pinned>,
    /// Why nothing in an object that is yet to be linked may change.
    #[doc(hidden)]
    pub obstacle: Option<Reason>,
    #[doc(hidden)]
    pub loaded: Option<Box<Loaded<'a>>>,
}

/// What an ELF header says of the system that the file is for. Zeros in other formats.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Abi {
    pub(crate) flags: u32,
    pub(crate) system: u8,
    pub(crate) version: u8,
}

/// Whether an object carries a compiler's intermediate form.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lto {
    None,
    /// Beside machine code.
    Fat,
    /// In place of machine code.
    Slim,
}

/// What a section's bytes mean to a rewriter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Code,
    /// May point at code, and holds no lengths of it.
    Data,
    /// The container's tables of symbols and relocations.
    Index,
    /// The container's other tables, and sections with no bytes.
    Structure,
    EhFrame,
    ExceptTable,
    /// Win64's `.pdata`.
    FunctionTable,
    /// Win64's `.xdata`.
    UnwindInfo,
    CodeView,
    /// MSVC's `.debug$F`, which describes i386 functions with no frame pointer.
    Fpo,
    Dwarf(Dwarf),
    /// The part of split DWARF that the linker does not see.
    SplitDwarf(Dwarf),
    Unknown,
}

/// A `.debug_*` section, by the rest of its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dwarf {
    Abbrev,
    Addr,
    Aranges,
    Frame,
    Info,
    Line,
    LineStr,
    Loc,
    Loclists,
    Ranges,
    Rnglists,
    Str,
    StrOffsets,
}

impl Role {
    /// Whether a rewrite may change the section's numbers and its size.
    pub fn is_metadata(self) -> bool {
        !matches!(self, Self::Code | Self::Data | Self::Index | Self::Structure | Self::Unknown)
    }

    /// The role of a section that both formats name alike.
    pub fn of_metadata(name: &[u8]) -> Option<Self> {
        if let Some(rest) = name.strip_prefix(b".debug_").or(name.strip_prefix(b".zdebug_")) {
            let split = rest.strip_suffix(b".dwo");
            let kind = match split.unwrap_or(rest) {
                b"abbrev" => Dwarf::Abbrev,
                b"addr" => Dwarf::Addr,
                b"aranges" => Dwarf::Aranges,
                b"frame" => Dwarf::Frame,
                b"info" => Dwarf::Info,
                b"line" => Dwarf::Line,
                b"line_str" => Dwarf::LineStr,
                b"loc" => Dwarf::Loc,
                b"loclists" => Dwarf::Loclists,
                b"ranges" => Dwarf::Ranges,
                b"rnglists" => Dwarf::Rnglists,
                b"str" => Dwarf::Str,
                b"str_offsets" => Dwarf::StrOffsets,
                _ => return None,
            };
            return Some(if split.is_some() { Self::SplitDwarf(kind) } else { Self::Dwarf(kind) });
        }
        if name == b".eh_frame" {
            return Some(Self::EhFrame);
        }
        let stems = [".gcc_except_table", EXCEPTION_SECTION];
        stems.iter().any(|stem| name.starts_with(stem.as_bytes())).then_some(Self::ExceptTable)
    }
}

#[derive(Clone)]
pub struct Section<'a> {
    pub name: &'a [u8],
    pub role: Role,
    /// The format's own flags. In ELF, the high half is its type.
    pub attributes: u64,
    /// What else its header holds that no rewrite of an object changes: in ELF, the link, the info and an entry's size.
    pub links: [u32; 3],
    /// Where it is loaded. Zero in an object that is yet to be linked.
    pub address: u64,
    /// A power of two.
    pub align: u32,
    /// Decompressed.
    pub data: Cow<'a, [u8]>,
    pub relocs: Sorted<Reloc>,
    /// The relocated fields hold the addends.
    pub addends_in_place: bool,
    /// The section that this one says it describes.
    pub describes: Option<SectionId>,
}

impl<'a> Section<'a> {
    pub fn new(name: &'a [u8], role: Role, data: Cow<'a, [u8]>) -> Self {
        let relocs = Sorted::default();
        Self {
            name,
            role,
            attributes: 0,
            links: [0; 3],
            address: 0,
            align: 1,
            data,
            relocs,
            addends_in_place: false,
            describes: None,
        }
    }

    pub fn len(&self) -> u32 {
        self.data.len() as u32
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether padfn has added it for stubs. Those of later runs have a number behind the name.
    pub fn holds_stubs(&self) -> bool {
        matches!(self.name.strip_prefix(STUB_SECTION.as_bytes()), Some([] | [b'.', b'0'..=b'9', ..]))
    }

    pub fn label(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.name)
    }

    /// The indices of the relocations whose fields start in `range`.
    pub fn relocs_in(&self, range: Range<u32>) -> Range<usize> {
        let first = self.relocs.rank(range.start);
        first..first + self.relocs[first..].iter().take_while(|reloc| reloc.offset < range.end).count()
    }

    /// The relocation that fills the field at `offset`.
    pub fn reloc_at(&self, offset: u32) -> Option<&Reloc> {
        self.relocs.at(offset).iter().find(|reloc| reloc.size > 0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    Data,
    Section,
    Untyped,
}

#[derive(Debug, Clone)]
pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub kind: SymbolKind,
    pub global: bool,
    /// The format's own type, binding and visibility, and whether it is common or absolute.
    pub attributes: u32,
    /// `None` for a symbol that no section of this object holds.
    pub section: Option<SectionId>,
    pub value: i64,
    pub size: u64,
}

impl Symbol<'_> {
    /// Whether other code can refer to it by its name. That of a file or of a section is no such name.
    pub fn can_be_named(&self) -> bool {
        !self.name.is_empty() && self.kind != SymbolKind::Section && (self.global || self.section.is_some())
    }

    /// Holds an index that names nothing.
    pub const NONE: Self =
        Self { name: b"", kind: SymbolKind::Untyped, global: false, attributes: 0, section: None, value: 0, size: 0 };
}

/// What a relocation computes from its symbol `S`, its addend `A` and its own address `P`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RelocKind {
    /// `S + A`.
    Absolute,
    /// `S + A`, less an origin that code adds back from a register: the GOT, the image's base or the section's.
    Rebased,
    /// `S + A - P`.
    Relative,
    /// As `Relative`, but perhaps through the PLT, so that only a function's entry can be meant.
    Plt,
    /// `GOT + A - P`.
    GotBase,
    /// Reaches a word that holds `S`. The addend has no bearing on the target.
    Slot,
    /// `Z + A`, where `Z` is the symbol's size.
    Size,
    /// Names no position: a thread-local offset, a marker.
    Inert,
    Unknown,
}

#[derive(Debug, Clone, Copy)]
pub struct Reloc {
    pub addend: i64,
    pub offset: u32,
    pub symbol: u32,
    /// Its position in the file's own table.
    pub index: u32,
    /// The format's own type.
    pub raw: u16,
    pub kind: RelocKind,
    /// Bytes in the field.
    pub size: u8,
}

impl Position for Reloc {
    fn position(&self) -> u64 {
        self.offset.into()
    }
}

impl Reloc {
    pub fn is_relative(&self) -> bool {
        matches!(self.kind, RelocKind::Relative | RelocKind::Plt)
    }

    /// Whether the addend has a part in naming a position in the symbol's section.
    pub fn has_target(&self) -> bool {
        matches!(self.kind, RelocKind::Absolute | RelocKind::Rebased) || self.is_relative()
    }
}

impl<'a> Object<'a> {
    #[doc(hidden)]
    pub fn new(bytes: &'a [u8], format: Format, bitness: u32) -> Self {
        Self {
            bytes,
            format,
            bitness,
            abi: Abi::default(),
            sections: Vec::new(),
            symbols: Vec::new(),
            lto: Lto::None,
            pinned: Vec::new(),
            obstacle: None,
            loaded: None,
        }
    }

    #[doc(hidden)]
    pub fn is_elf(&self) -> bool {
        matches!(self.format, Format::Elf32 | Format::Elf64)
    }

    #[doc(hidden)]
    pub fn is_win64(&self) -> bool {
        self.bitness == 64 && !self.is_elf()
    }

    /// 32 or 64.
    pub fn bitness(&self) -> u32 {
        self.bitness
    }

    /// Whether the object holds a compiler's intermediate form too, from which an LTO link makes the code anew.
    pub fn is_fat_lto(&self) -> bool {
        self.lto == Lto::Fat
    }

    /// The address that a disassembler shows for a place: in an object that is yet to be linked, its offset.
    pub fn address(&self, place: Place) -> u64 {
        self.section(place.section).address.wrapping_add(place.offset.into())
    }

    /// Does two jobs on the object, side by side if it is large enough to repay waking a thread.
    #[doc(hidden)]
    pub fn join<A: Send, B: Send>(&self, one: impl FnOnce() -> A + Send, other: impl FnOnce() -> B + Send) -> (A, B) {
        if self.bytes.len() < LARGE { (one(), other()) } else { rayon::join(one, other) }
    }

    /// How few sections a thread may take at a time.
    #[doc(hidden)]
    pub fn grain(&self) -> usize {
        if self.bytes.len() < LARGE { usize::MAX } else { 1 }
    }

    #[doc(hidden)]
    pub fn pointer_size(&self) -> u8 {
        if self.format == Format::Elf32 { 4 } else { (self.bitness / 8) as u8 }
    }

    pub(crate) fn pin_all_code(&mut self, reason: Reason) {
        self.pinned = self.sections_with(Role::Code).map(|(id, _)| Pinned::whole(id, reason)).collect();
    }

    #[doc(hidden)]
    pub fn section(&self, id: SectionId) -> &Section<'a> {
        &self.sections[id.index()]
    }

    #[doc(hidden)]
    pub fn all_sections(&self) -> impl Iterator<Item = (SectionId, &Section<'a>)> {
        (0..).map(SectionId).zip(&self.sections)
    }

    #[doc(hidden)]
    pub fn sections_with(&self, role: Role) -> impl Iterator<Item = (SectionId, &Section<'a>)> {
        self.all_sections().filter(move |(_, section)| section.role == role)
    }

    #[doc(hidden)]
    pub fn is_code(&self, id: SectionId) -> bool {
        self.section(id).role == Role::Code
    }

    /// Whether a symbol names a resolver, which gives the address of the real function.
    #[doc(hidden)]
    pub fn is_ifunc(&self, symbol: &Symbol) -> bool {
        self.is_elf() && object::elf::SymbolInfo(symbol.attributes as u8).st_type() == object::elf::STT_GNU_IFUNC
    }

    /// Whether a relocation means the same in another instruction. The linker rewrites most of those for thread-local
    /// variables together with their instructions, and the address of the GOT counts from the instruction ahead.
    #[doc(hidden)]
    pub fn may_reuse(&self, reloc: &Reloc) -> bool {
        use object::elf::{R_386_TLS_LDO_32, R_386_TLS_LE, R_X86_64_DTPOFF32, R_X86_64_TPOFF32, RelocationType};
        let offsets =
            if self.bitness == 64 { [R_X86_64_TPOFF32, R_X86_64_DTPOFF32] } else { [R_386_TLS_LE, R_386_TLS_LDO_32] };
        match reloc.kind {
            RelocKind::Inert => self.is_elf() && offsets.contains(&RelocationType(reloc.raw.into())),
            RelocKind::GotBase | RelocKind::Unknown => false,
            _ => true,
        }
    }

    #[doc(hidden)]
    pub fn symbol_of(&self, reloc: &Reloc) -> &Symbol<'a> {
        &self.symbols[reloc.symbol as usize]
    }

    /// The section and offset that a relocation means, where `bias` is the distance from its field to the point that
    /// it is relative to. The offset may lie outside the section.
    #[doc(hidden)]
    pub fn aim(&self, reloc: &Reloc, bias: i64) -> Option<(SectionId, i64)> {
        let symbol = self.symbol_of(reloc);
        let section = symbol.section.filter(|_| reloc.has_target())?;
        Some((section, symbol.value.saturating_add(reloc.addend).saturating_add(bias)))
    }

    /// As [`Self::aim`], for a target within its section or at its end.
    #[doc(hidden)]
    pub fn target(&self, reloc: &Reloc, bias: i64) -> Option<Place> {
        let (section, offset) = self.aim(reloc, bias)?;
        self.place(section, offset)
    }

    #[doc(hidden)]
    pub fn place(&self, section: SectionId, offset: i64) -> Option<Place> {
        (0..=i64::from(self.section(section).len())).contains(&offset).then(|| section.at(offset as u32))
    }

    /// Where the pointer at `field` leads, if a relocation fills it. A relative one counts from the field.
    #[doc(hidden)]
    pub fn pointer(&self, field: Place) -> Option<Place> {
        self.target(self.section(field.section).reloc_at(field.offset)?, 0)
    }

    /// A place as a message shows it.
    #[doc(hidden)]
    pub fn show(&self, place: Place) -> String {
        if self.is_linked() {
            return format!("{:#x}", self.address(place));
        }
        format!("{}+{:#x}", self.section(place.section).label(), place.offset)
    }
}
