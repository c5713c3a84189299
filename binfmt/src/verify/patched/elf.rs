//! Compares what the loader reads of two linked ELF files: the headers, the dynamic entries and the raw symbols.
//!
//! They are equal, unless the output has gained a segment. That one has to map all that was added or moved, and whatever
//! named the moved bytes has to name them still.

use std::mem::offset_of;

use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, bytes_of, elf};

use super::annex;
use crate::bytes::read_uint;
use crate::loaded::ANNEX;
use crate::model::{Format, Object, Role};
use crate::verify::{Verdict, require};

pub(super) fn compare(old: &Object, new: &Object) -> Verdict {
    match old.format {
        Format::Elf32 => Headers::<elf::FileHeader32<LE>>::compare(old, new),
        _ => Headers::<elf::FileHeader64<LE>>::compare(old, new),
    }
}

struct Headers<'h, Elf: FileHeader> {
    object: &'h Object<'h>,
    file: &'h Elf,
    segments: &'h [Elf::ProgramHeader],
    sections: &'h [Elf::SectionHeader],
}

/// An offset in the file, an address, and the size of what is loaded from the one to the other.
type Mapping = (u64, u64, u64);

impl<'h, Elf: FileHeader<Endian = LE>> Headers<'h, Elf> {
    fn read(object: &'h Object) -> object::Result<Self> {
        let file = Elf::parse(object.bytes)?;
        let (segments, sections) = (file.program_headers(LE, object.bytes)?, file.section_headers(LE, object.bytes)?);
        Ok(Self { object, file, segments, sections })
    }

    fn of_section(section: &Elf::SectionHeader) -> Mapping {
        (section.sh_offset(LE).into(), section.sh_addr(LE).into(), section.sh_size(LE).into())
    }

    fn of_segment(segment: &Elf::ProgramHeader) -> Mapping {
        (segment.p_offset(LE).into(), segment.p_vaddr(LE).into(), segment.p_filesz(LE).into())
    }

    fn compare(old: &'h Object, new: &'h Object) -> Verdict {
        let read = |object| Self::read(object).map_err(|error| error.to_string());
        let (old, new) = (read(old)?, read(new)?);
        let gains_annex = new.object.has_annex() && !old.object.has_annex();
        let facts = |file: &Elf| {
            let sizes = [file.e_ehsize(LE), file.e_phentsize(LE), file.e_shentsize(LE), file.e_shstrndx(LE).0];
            let places = [file.e_entry(LE).into(), file.e_phoff(LE).into()];
            (bytes_of(file)[..offset_of!(elf::FileHeader64<LE>, e_entry)].to_vec(), sizes, places)
        };
        require!(facts(old.file) == facts(new.file), "the headers differ");
        let added = if gains_annex { Some(new.added_segment(&old)?) } else { None };
        let is_added = |(offset, address, size): Mapping| {
            added.is_some_and(|(start, base, length)| {
                let distance = offset.wrapping_sub(start);
                address.wrapping_sub(base) == distance && distance <= length && size <= length - distance
            })
        };
        old.same_sections(&new, gains_annex, is_added)?;
        old.same_segments(&new, added, is_added)?;
        old.same_entries(&new)?;
        if gains_annex { annex::same_unwind_tables(old.object, new.object) } else { Ok(()) }
    }

    fn loads(&self) -> impl Iterator<Item = &'h Elf::ProgramHeader> {
        self.segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD)
    }

    /// The last segment that is loaded. It lies on pages of its own, and may be run and not written.
    fn added_segment(&self, old: &Self) -> Verdict<Mapping> {
        let last = self.loads().last().ok_or("the output loads nothing")?;
        let (offset, address, size) = Self::of_segment(last);
        let end = |load: &Elf::ProgramHeader| load.p_vaddr(LE).into().saturating_add(load.p_memsz(LE).into());
        let holds = last.p_flags(LE) == elf::PF_R | elf::PF_X
            && last.p_memsz(LE).into() == size
            && last.data(LE, self.object.bytes).is_ok()
            && last.p_align(LE).into() == 0x1000
            && offset & 0xfff == address & 0xfff
            && old.loads().all(|load| end(load) <= address & !0xfff);
        require!(holds, "the added segment is missing, out of place, or has other rights than to read and run");
        Ok((offset, address, size))
    }

    fn same_sections(&self, new: &Self, gains_annex: bool, is_added: impl Fn(Mapping) -> bool) -> Verdict {
        let facts = |header: &Elf::SectionHeader| {
            let sizes: [u64; 2] = [header.sh_addralign(LE).into(), header.sh_entsize(LE).into()];
            (header.sh_flags(LE), header.sh_link(LE), header.sh_info(LE), sizes)
        };
        for (index, (after, section)) in new.sections.iter().zip(&new.object.sections).enumerate() {
            let Some((before, earlier)) = self.sections.get(index).zip(self.object.sections.get(index)) else {
                let is_known = matches!(section.name, ANNEX | b".eh_frame" | b".eh_frame_hdr");
                require!(is_known && is_added(Self::of_section(after)), "section {} is not loaded", section.label());
                continue;
            };
            let is_retired = gains_annex && section.name.strip_suffix(b".old") == Some(earlier.name);
            let is_alike = is_retired && earlier.name.starts_with(b".eh_frame")
                || (earlier.name, before.sh_type(LE)) == (section.name, after.sh_type(LE));
            let (from, to) = (Self::of_section(before), Self::of_section(after));
            let may_move = earlier.role != Role::Code && !earlier.role.is_metadata();
            let is_in_place = from == to
                || !before.sh_flags(LE).contains(elf::SHF_ALLOC) && from.1 == to.1
                || may_move && from.2 == to.2 && is_added(to);
            require!(
                is_alike && is_in_place && facts(before) == facts(after),
                "section {} has another name, kind or address",
                earlier.label()
            );
        }
        Ok(())
    }

    fn same_segments(&self, new: &Self, added: Option<Mapping>, is_added: impl Fn(Mapping) -> bool) -> Verdict {
        let index = new.object.sections.iter().rposition(|section| section.name == b".eh_frame_hdr");
        let index =
            index.filter(|&index| index >= self.sections.len()).map(|index| Self::of_section(&new.sections[index]));
        let is_index = |segment: &&Elf::ProgramHeader| index.is_some() && segment.p_type(LE) == elf::PT_GNU_EH_FRAME;
        let readable =
            new.segments.iter().filter(is_index).map(|segment| (Self::of_segment(segment), segment.p_flags(LE)));
        require!(readable.eq(index.map(|index| (index, elf::PF_R))), "the unwind index is not loaded");

        let is_new = |segment: &&Elf::ProgramHeader| {
            is_index(segment) || segment.p_type(LE) == elf::PT_LOAD && Some(Self::of_segment(segment)) == added
        };
        let [before, after] =
            [self, new].map(|side| side.segments.iter().filter(|segment| !is_new(segment)).collect::<Vec<_>>());
        require!(before.len() == after.len(), "the number of segments differs");
        for (before, after) in before.into_iter().zip(after) {
            let facts =
                |segment: &Elf::ProgramHeader| (segment.p_type(LE), segment.p_flags(LE), segment.p_align(LE).into());
            let (from, to) = (Self::of_segment(before), Self::of_segment(after));
            let is_same = match before.p_type(LE) {
                elf::PT_PHDR if added.is_some() => to == (from.0, from.1, size_of_val(new.segments) as u64),
                _ if bytes_of(before) == bytes_of(after) => self.has_kept(new, before),
                elf::PT_LOAD => false,
                _ => is_added(to) && before.data(LE, self.object.bytes) == after.data(LE, new.object.bytes),
            };
            require!(is_same && facts(before) == facts(after), "the segment at {:#x} differs", from.1);
        }
        Ok(())
    }

    /// Whether a segment that has stayed still holds its notes or its interpreter's name.
    fn has_kept(&self, new: &Self, segment: &Elf::ProgramHeader) -> bool {
        !matches!(segment.p_type(LE), elf::PT_INTERP | elf::PT_NOTE | elf::PT_GNU_PROPERTY)
            || segment.data(LE, self.object.bytes) == segment.data(LE, new.object.bytes)
    }

    /// The address of a section's bytes in the output, by the section's index.
    fn follow(&self, new: &Self, index: usize, address: u64) -> u64 {
        let start = |side: &Self| side.sections.get(index).map_or(0, |section| section.sh_addr(LE).into());
        address.wrapping_add(start(new).wrapping_sub(start(self)))
    }

    fn same_entries(&self, new: &Self) -> Verdict {
        let word = usize::from(self.object.pointer_size());
        let moved: Vec<_> = (0..self.sections.len()).filter(|&index| self.follow(new, index, 0) != 0).collect();
        for (header, (before, after)) in self.sections.iter().zip(self.object.sections.iter().zip(&new.object.sections))
        {
            let is_same = match header.sh_type(LE) {
                elf::SHT_DYNAMIC => {
                    let entries = |data| object::slice_from_all_bytes::<Elf::Dyn>(data).unwrap_or_default();
                    entries(&before.data).iter().zip(entries(&after.data)).all(|(before, after)| {
                        let names = |&&index: &&usize| self.object.sections[index].address == before.val(LE);
                        let named = moved.iter().find(names).filter(|_| before.is_address(LE));
                        let value = named.map_or(before.val(LE), |&index| self.follow(new, index, before.val(LE)));
                        (before.d_tag(LE), value) == (after.d_tag(LE), after.val(LE))
                    })
                }
                // The sizes and values of the symbols that name bytes are compared through the neutral model.
                elf::SHT_DYNSYM | elf::SHT_SYMTAB => {
                    let [before, after] = [before, after].map(|table| table.data.chunks_exact(size_of::<Elf::Sym>()));
                    before.zip(after).filter(|(before, after)| before != after).all(|(before, after)| {
                        let (kind, numbers) = if word == 8 { (4..8, 8..24) } else { (12..16, 4..12) };
                        let is_thread_local = before[kind.start] & 0xf == elf::STT_TLS.0;
                        read_uint(&before[..4]) == read_uint(&after[..4])
                            && before[kind.clone()] == after[kind]
                            && (!is_thread_local || before[numbers.clone()] == after[numbers])
                    })
                }
                _ => true,
            };
            require!(is_same, "the entries of {} differ", before.label());
        }
        Ok(())
    }
}
