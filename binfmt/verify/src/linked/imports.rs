//! Checks the step that tells the loader of new imports. It reads both files as the loader does, from the dynamic segment.
//!
//! The loader has to find all that it found before, and besides one relocation for each slot and each new library. No byte that
//! is loaded may differ, but for the headers, the dynamic entries and the room that was reserved.

use std::collections::BTreeMap;
use std::ops::Range;

use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, elf, pod};
use padfn_format::elf::imports::Import;

use super::code::differences;

type Header = elf::FileHeader64<LE>;
type Symbol = elf::Sym64<LE>;
type Relocation = elf::Rela64<LE>;

/// The entries that name or measure a table which grows.
const GROWING: [elf::DynamicTag; 9] = {
    use elf::*;
    [DT_NEEDED, DT_SYMTAB, DT_STRTAB, DT_STRSZ, DT_RELA, DT_RELASZ, DT_RELAENT, DT_VERSYM, DT_HASH]
};

/// What the loader sees of a file.
struct View<'v> {
    bytes: &'v [u8],
    header: &'v Header,
    segments: &'v [elf::ProgramHeader64<LE>],
    entries: Vec<(elf::DynamicTag, u64)>,
}

impl<'v> View<'v> {
    fn read(bytes: &'v [u8]) -> Option<Self> {
        let header = Header::parse(bytes).ok()?;
        let segments = header.program_headers(LE, bytes).ok()?;
        let entries = segments.iter().find_map(|segment| segment.dynamic(LE, bytes).ok()?)?.iter();
        let entries = entries.map(|entry| (entry.d_tag(LE), entry.val(LE))).take_while(|entry| entry.0 != elf::DT_NULL);
        Some(Self { bytes, header, segments, entries: entries.collect() })
    }

    fn value(&self, tag: elf::DynamicTag) -> Option<u64> {
        self.entries.iter().find(|entry| entry.0 == tag).map(|entry| entry.1)
    }

    /// So many bytes of the table that an entry names. None, if there is no such entry.
    fn table(&self, tag: elf::DynamicTag, size: u64) -> Option<&'v [u8]> {
        let Some(address) = self.value(tag).filter(|_| size > 0) else { return Some(&[]) };
        let mut loads = self.segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
        loads.find_map(|load| load.data_range(LE, self.bytes, address, size).ok()?)
    }

    fn relocations(&self) -> Option<&'v [Relocation]> {
        pod::slice_from_all_bytes(self.table(elf::DT_RELA, self.value(elf::DT_RELASZ).unwrap_or(0))?).ok()
    }

    fn string(&self, offset: u64) -> Option<&'v [u8]> {
        self.table(elf::DT_STRTAB, self.value(elf::DT_STRSZ)?)?.get(offset as usize..)?.split(|&byte| byte == 0).next()
    }

    fn libraries(&self) -> Option<Vec<&'v [u8]>> {
        self.entries.iter().filter(|entry| entry.0 == elf::DT_NEEDED).map(|entry| self.string(entry.1)).collect()
    }
}

/// `None` if the output is not the plain file with these imports. `room` has the addresses of the reserved sections.
pub(crate) fn compare(plain: &[u8], output: &[u8], imports: &[Import], room: &[u64]) -> Option<()> {
    let (old, new) = (View::read(plain)?, View::read(output)?);
    let holds = |is_true: bool| is_true.then_some(());
    let sections = old.header.section_headers(LE, plain).ok()?;
    let is_open = |it: &&elf::SectionHeader64<LE>| it.sh_type(LE) == elf::SHT_DYNAMIC || room.contains(&it.sh_addr(LE));
    let open = sections.iter().filter(is_open).filter_map(|section| section.file_range(LE));
    let headers = [
        (old.header.e_phoff(LE), size_of_val(old.segments) as u64),
        (old.header.e_shoff(LE), size_of_val(sections) as u64),
    ];
    let open: Vec<Range<u64>> = open.chain(headers).map(|(start, size)| start..start + size).collect();
    holds(
        plain.len() == output.len()
            && differences(plain, output).all(|at| open.iter().any(|it| it.contains(&at.into()))),
    )?;
    let others = |view: &View| {
        let segments = view.segments.iter().filter(|segment| segment.p_type(LE) != elf::PT_DYNAMIC);
        let entries = view.entries.iter().filter(|entry| !GROWING.contains(&entry.0));
        (segments.flat_map(pod::bytes_of).copied().collect::<Vec<_>>(), entries.copied().collect::<Vec<_>>())
    };
    holds(others(&old) == others(&new) && new.value(elf::DT_RELAENT) == Some(size_of::<Relocation>() as u64))?;

    let size_of_type = |kind| sections.iter().find(|it| it.sh_type(LE) == kind).map_or(0, |it| it.sh_size(LE));
    let symbols = size_of_type(elf::SHT_DYNSYM);
    let sizes = [
        (elf::DT_SYMTAB, symbols),
        (elf::DT_STRTAB, old.value(elf::DT_STRSZ)?),
        (elf::DT_VERSYM, size_of_type(elf::SHT_GNU_VERSYM)),
    ];
    holds(sizes.into_iter().all(|(tag, size)| old.table(tag, size) == new.table(tag, size)))?;
    // The second word of a hash table counts the symbols.
    let [before, after] = [&old, &new].map(|view| view.table(elf::DT_HASH, size_of_type(elf::SHT_HASH)));
    holds(before?.get(..4) == after?.get(..4) && before?.get(8..) == after?.get(8..))?;

    let slots: BTreeMap<_, _> = imports.iter().map(|import| (import.slot, import)).collect();
    let (added, kept): (Vec<_>, Vec<&Relocation>) =
        new.relocations()?.iter().partition(|it| slots.contains_key(&it.r_offset.get(LE)));
    holds(
        kept.into_iter().map(pod::bytes_of).eq(old.relocations()?.iter().map(pod::bytes_of))
            && added.len() == slots.len(),
    )?;
    let counted = new.relocations()?.get(..new.value(elf::DT_RELACOUNT).unwrap_or(0) as usize)?;
    holds(counted.iter().all(|it| it.r_type(LE, false) == elf::R_X86_64_RELATIVE))?;
    for (relocation, import) in added.iter().zip(slots.values()) {
        let end = (u64::from(relocation.r_sym(LE, false)) + 1) * size_of::<Symbol>() as u64;
        let symbol = pod::slice_from_all_bytes::<Symbol>(new.table(elf::DT_SYMTAB, end)?).ok()?.last()?;
        holds(relocation.r_type(LE, false) == elf::R_X86_64_GLOB_DAT && relocation.r_offset.get(LE) == import.slot)?;
        holds(!symbol.is_local() && new.string(symbol.st_name(LE).into())? == import.symbol.as_bytes())?;
    }
    let mut wanted = old.libraries()?;
    for library in imports.iter().filter_map(|import| import.library.as_deref()).map(str::as_bytes) {
        wanted.extend(Some(library).filter(|library| !wanted.contains(library)));
    }
    holds(new.libraries()? == wanted)
}
