//! An object or a linked file, with its format's details taken off.
//!
//! Sections and symbols keep the indices that the file gives them. An offset of type `u32` is always one of the
//! input's; the output's have the type [`New`].

use std::borrow::Cow;
use std::ops::Range;

use crate::Reason;
use crate::loaded::Loaded;
use crate::sorted::{Position, Sorted};

/// The most bytes that a section may hold, decompressed. It leaves an offset room to grow within 32 bits.
pub(crate) const SECTION_LIMIT: u64 = 1 << 30;

/// From this many bytes on, threads share the work on one object.
const LARGE: usize = 1 << 20;

/// A section of one object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SectionId(pub(crate) u32);

impl SectionId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }

    pub(crate) fn at(self, offset: u32) -> Place {
        Place { section: self, offset }
    }
}

/// A position in the input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// The section.
    pub section: SectionId,
    /// Bytes from the section's start.
    pub offset: u32,
}

impl Place {
    /// The place `length` bytes on. A length from a damaged file stops at the largest offset.
    pub(crate) fn plus(self, length: u64) -> Self {
        let offset = u64::from(self.offset).saturating_add(length).min(SECTION_LIMIT);
        self.section.at(offset as u32)
    }
}

/// An offset into a section of the output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct New(pub u32);

/// Which neighbour a position sticks to when fill comes between the two.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    /// The start of what follows.
    Start,
    /// The end of what precedes.
    End,
}

/// Bytes that move whole or not at all: nothing is inserted ahead of an instruction that starts in the range, and
/// nothing in it changes size.
#[derive(Debug, Clone)]
pub(crate) struct Rigid {
    pub section: SectionId,
    pub range: Range<u32>,
    pub reason: Reason,
}

impl Rigid {
    /// Keeps the distance between two offsets.
    pub fn between(section: SectionId, one: i64, other: i64, reason: Reason) -> Self {
        let clamp = |offset: i64| offset.clamp(0, SECTION_LIMIT as i64) as u32;
        Self { section, range: clamp(one.min(other))..clamp(one.max(other)) + 1, reason }
    }

    pub fn whole(section: SectionId, reason: Reason) -> Self {
        Self { section, range: 0..u32::MAX, reason }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Elf32,
    Elf64,
    Coff,
    BigCoff,
    Pe,
}

/// An x86 object, program or shared library.
#[derive(Clone)]
pub struct Object<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) format: Format,
    pub(crate) bitness: u32,
    /// The flags and the ABI that an ELF header names.
    pub(crate) abi: (u32, [u8; 2]),
    pub(crate) sections: Vec<Section<'a>>,
    pub(crate) symbols: Vec<Symbol<'a>>,
    pub(crate) lto: Lto,
    /// Code that the container itself forbids to change.
    pub(crate) rigid: Vec<Rigid>,
    pub(crate) loaded: Option<Box<Loaded<'a>>>,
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
pub(crate) enum Role {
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dwarf {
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
        name.starts_with(b".gcc_except_table").then_some(Self::ExceptTable)
    }
}

#[derive(Clone)]
pub(crate) struct Section<'a> {
    pub name: &'a [u8],
    pub role: Role,
    /// The format's own type and flags.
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
pub(crate) enum SymbolKind {
    Function,
    Data,
    Section,
    Untyped,
}

#[derive(Debug, Clone)]
pub(crate) struct Symbol<'a> {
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
    /// Holds an index that names nothing.
    pub const NONE: Self =
        Self { name: b"", kind: SymbolKind::Untyped, global: false, attributes: 0, section: None, value: 0, size: 0 };
}

/// What a relocation computes from its symbol `S`, its addend `A` and its own address `P`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RelocKind {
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
    /// Names no position: a size, a thread-local offset, a marker.
    Inert,
    Unknown,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Reloc {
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
    pub(crate) fn new(bytes: &'a [u8], format: Format, bitness: u32) -> Self {
        Self {
            bytes,
            format,
            bitness,
            abi: (0, [0; 2]),
            sections: Vec::new(),
            symbols: Vec::new(),
            lto: Lto::None,
            rigid: Vec::new(),
            loaded: None,
        }
    }

    pub(crate) fn is_elf(&self) -> bool {
        matches!(self.format, Format::Elf32 | Format::Elf64)
    }

    pub(crate) fn is_win64(&self) -> bool {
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
    pub(crate) fn join<A: Send, B: Send>(
        &self,
        one: impl FnOnce() -> A + Send,
        other: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        if self.bytes.len() < LARGE { (one(), other()) } else { rayon::join(one, other) }
    }

    /// How few sections a thread may take at a time.
    pub(crate) fn grain(&self) -> usize {
        if self.bytes.len() < LARGE { usize::MAX } else { 1 }
    }

    pub(crate) fn pointer_size(&self) -> u8 {
        if self.format == Format::Elf32 { 4 } else { (self.bitness / 8) as u8 }
    }

    pub(crate) fn pin_all_code(&mut self, reason: Reason) {
        self.rigid = self.sections_with(Role::Code).map(|(id, _)| Rigid::whole(id, reason)).collect();
    }

    pub(crate) fn section(&self, id: SectionId) -> &Section<'a> {
        &self.sections[id.index()]
    }

    pub(crate) fn all_sections(&self) -> impl Iterator<Item = (SectionId, &Section<'a>)> {
        (0..).map(SectionId).zip(&self.sections)
    }

    pub(crate) fn sections_with(&self, role: Role) -> impl Iterator<Item = (SectionId, &Section<'a>)> {
        self.all_sections().filter(move |(_, section)| section.role == role)
    }

    pub(crate) fn is_code(&self, id: SectionId) -> bool {
        self.section(id).role == Role::Code
    }

    pub(crate) fn symbol_of(&self, reloc: &Reloc) -> &Symbol<'a> {
        &self.symbols[reloc.symbol as usize]
    }

    /// The section and offset that a relocation means, where `bias` is the distance from its field to the point that
    /// it is relative to. The offset may lie outside the section.
    pub(crate) fn aim(&self, reloc: &Reloc, bias: i64) -> Option<(SectionId, i64)> {
        let symbol = self.symbol_of(reloc);
        let section = symbol.section.filter(|_| reloc.has_target())?;
        Some((section, symbol.value.saturating_add(reloc.addend).saturating_add(bias)))
    }

    /// As [`Self::aim`], for a target within its section or at its end.
    pub(crate) fn target(&self, reloc: &Reloc, bias: i64) -> Option<Place> {
        let (section, offset) = self.aim(reloc, bias)?;
        self.place(section, offset)
    }

    pub(crate) fn place(&self, section: SectionId, offset: i64) -> Option<Place> {
        (0..=i64::from(self.section(section).len())).contains(&offset).then(|| section.at(offset as u32))
    }

    /// Where the pointer at `field` leads, if a relocation fills it. A relative one counts from the field.
    pub(crate) fn pointer(&self, field: Place) -> Option<Place> {
        self.target(self.section(field.section).reloc_at(field.offset)?, 0)
    }

    /// A place as a message shows it.
    pub(crate) fn show(&self, place: Place) -> String {
        if self.is_linked() {
            return format!("{:#x}", self.address(place));
        }
        format!("{}+{:#x}", self.section(place.section).label(), place.offset)
    }
}
