//! Compares what the loader reads of two linked ELF files: the headers, the dynamic entries and the raw symbols.
//!
//! They are equal, unless the output has gained sections. Then it has to hold that:
//!
//! - every old segment loads the same addresses with the same rights, and the first may start a page earlier;
//! - new segments lie above the old ones, on pages of their own, and none can be both written and run;
//! - every section is loaded at its address, and a new one with just the rights that it asks for;
//! - only the loader's tables and the system's notes have moved, and whatever named them names them still;
//! - a build ID that was in the file's first page is still there.
//!
//! If code has moved, some sections that are not loaded may also be written anew, added or dropped. [`Pairing`] says which.
//!
//! The caller compares the sections' bytes. Nothing here checks that no instruction refers to a section that has moved.

use std::mem::offset_of;

use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, bytes_of, elf};
use padfn_format::model::{Format, Object, Section};

use super::pairing::COPIED_SECTIONS;
use super::{BUILD_ID_NOTE, Mismatch, Pairing, notes, require};

const PAGE: u64 = 0x1000;

pub(super) fn compare(old: &Object, new: &Object, pairing: &Pairing) -> Result<(), Mismatch> {
    match old.format {
        Format::Elf32 => Pair::<elf::FileHeader32<LE>>::compare(old, new, pairing),
        _ => Pair::<elf::FileHeader64<LE>>::compare(old, new, pairing),
    }
}

/// Bytes of the file, and where they are loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Mapping {
    offset: u64,
    address: u64,
    size: u64,
}

impl Mapping {
    fn of_section(section: &impl SectionHeader<Endian = LE>) -> Self {
        let (offset, address) = (section.sh_offset(LE).into(), section.sh_addr(LE).into());
        Self { offset, address, size: section.sh_size(LE).into() }
    }

    fn of_segment(segment: &impl ProgramHeader<Endian = LE>) -> Self {
        let (offset, size) = segment.file_range(LE);
        Self { offset, address: segment.p_vaddr(LE).into(), size }
    }

    fn holds(self, part: Self) -> bool {
        let distance = part.offset.wrapping_sub(self.offset);
        part.address.wrapping_sub(self.address) == distance
            && distance <= self.size
            && part.size <= self.size - distance
    }
}

struct Headers<'h, Elf: FileHeader> {
    object: &'h Object<'h>,
    file: &'h Elf,
    segments: &'h [Elf::ProgramHeader],
    sections: &'h [Elf::SectionHeader],
}

impl<'h, Elf: FileHeader<Endian = LE>> Headers<'h, Elf> {
    fn read(object: &'h Object) -> object::Result<Self> {
        let file = Elf::parse(object.bytes)?;
        let (segments, sections) = (file.program_headers(LE, object.bytes)?, file.section_headers(LE, object.bytes)?);
        Ok(Self { object, file, segments, sections })
    }

    fn segments_of(&self, kind: elf::ProgramType) -> impl Iterator<Item = &'h Elf::ProgramHeader> + use<'h, Elf> {
        self.segments.iter().filter(move |segment| segment.p_type(LE) == kind)
    }

    fn base(&self) -> u64 {
        self.segments_of(elf::PT_LOAD).next().map_or(0, |first| first.p_vaddr(LE).into())
    }

    /// The sections of notes that a reader of segments finds, and the offset of each one's end.
    fn notes(&self) -> impl Iterator<Item = (&'h Section<'h>, u64)> {
        self.sections.iter().zip(&self.object.sections).filter_map(|(header, section)| {
            let note = Mapping::of_section(header);
            let is_found = self.segments_of(elf::PT_NOTE).any(|segment| Mapping::of_segment(segment).holds(note));
            (header.sh_type(LE) == elf::SHT_NOTE && is_found).then(|| (section, note.offset + note.size))
        })
    }
}

struct Pair<'h, Elf: FileHeader> {
    old: Headers<'h, Elf>,
    new: Headers<'h, Elf>,
    pairing: &'h Pairing,
    /// How many bytes the output has ahead of the input's first.
    prefix: u64,
}

impl<'h, Elf: FileHeader<Endian = LE>> Pair<'h, Elf> {
    fn compare(old: &'h Object, new: &'h Object, pairing: &'h Pairing) -> Result<(), Mismatch> {
        let read = |object| Headers::<Elf>::read(object);
        let (old, new) = (read(old)?, read(new)?);
        let pair = Self { prefix: old.base().wrapping_sub(new.base()), old, new, pairing };
        let (old, new) = (&pair.old, &pair.new);
        let facts = |file: &Elf| {
            let sizes = [file.e_ehsize(LE), file.e_phentsize(LE), file.e_shentsize(LE)];
            (bytes_of(file)[..offset_of!(elf::FileHeader64<LE>, e_entry)].to_vec(), sizes, file.e_entry(LE).into())
        };
        let has_same_names = pair.twin(old.file.e_shstrndx(LE).0.into()) == new.file.e_shstrndx(LE).0.into();
        require(facts(old.file) == facts(new.file) && has_same_names, || Mismatch::Headers)?;
        if pair.has_gained() {
            pair.same_loads()?;
            pair.sound_new_loads()?;
            pair.same_other_segments()?;
            pair.same_notes()?;
        } else {
            let table = |side: &Headers<'h, Elf>| (side.file.e_phoff(LE).into(), object::bytes_of_slice(side.segments));
            require(table(old) == table(new), || Mismatch::Segments)?;
        }
        pair.same_sections()?;
        pair.same_entries()
    }

    fn has_gained(&self) -> bool {
        !self.pairing.added.is_empty()
    }

    /// The output's number for a section. One that names no section stays.
    fn twin(&self, index: u32) -> u32 {
        self.pairing.twin(index as usize).map_or(index, |twin| twin as u32)
    }

    /// How far a section of the input has moved in memory.
    fn shift(&self, index: usize) -> u64 {
        let address = |side: &Headers<Elf>, index| {
            side.sections.get(index).map_or(0, |it: &Elf::SectionHeader| it.sh_addr(LE).into())
        };
        self.pairing.twin(index).map_or(0, |twin| address(&self.new, twin).wrapping_sub(address(&self.old, index)))
    }

    /// Where the output has bytes that have not moved in memory.
    fn kept(&self, old: Mapping) -> Mapping {
        Mapping { offset: old.offset.wrapping_add(self.prefix), ..old }
    }

    fn new_loads(&self) -> impl Iterator<Item = &'h Elf::ProgramHeader> {
        self.new.segments_of(elf::PT_LOAD).skip(self.old.segments_of(elf::PT_LOAD).count())
    }

    fn same_loads(&self) -> Result<(), Mismatch> {
        let is_fixed = self.old.file.e_type(LE) == elf::ET_EXEC;
        require(self.prefix == 0 || is_fixed && self.prefix == PAGE, || Mismatch::Base)?;
        let header = bytes_of(self.old.file);
        let old_header = self.new.object.bytes.get(PAGE as usize..).filter(|_| self.prefix > 0);
        require(old_header.is_none_or(|bytes| bytes.starts_with(header)), || Mismatch::OldHeader)?;
        let mut later = self.new.segments_of(elf::PT_LOAD);
        for (nth, before) in self.old.segments_of(elf::PT_LOAD).enumerate() {
            let from = Mapping::of_segment(before);
            let wanted = match nth {
                0 => Mapping { address: self.new.base(), size: from.size + self.prefix, ..from },
                _ => self.kept(from),
            };
            let facts = |load: &Elf::ProgramHeader| {
                (load.p_flags(LE), load.p_paddr(LE).into().wrapping_sub(load.p_vaddr(LE).into()))
            };
            let align = before.p_align(LE).into().min(if self.prefix > 0 { PAGE } else { u64::MAX });
            let is_same = |after: &Elf::ProgramHeader| {
                // The file may hold the zeros that the loader used to supply, to the end of their page.
                let to = Mapping::of_segment(after);
                let is_stored = to.size == after.p_memsz(LE).into()
                    && end(before).checked_next_multiple_of(PAGE) == Some(end(after));
                let zeros =
                    after.data(LE, self.new.object.bytes).ok().and_then(|data| data.get(wanted.size as usize..));
                Mapping { size: wanted.size, ..to } == wanted
                    && zeros.is_some_and(|zeros| zeros.iter().all(|&byte| byte == 0))
                    && if to.size == wanted.size { end(after) == end(before) } else { is_stored }
                    && facts(before) == facts(after)
                    && after.p_align(LE).into() == align
            };
            require(later.next().is_some_and(is_same), || Mismatch::Segment(from.address))?;
        }
        Ok(())
    }

    fn sound_new_loads(&self) -> Result<(), Mismatch> {
        let mut top = self.old.segments_of(elf::PT_LOAD).map(end).max().unwrap_or(0);
        for load in self.new_loads() {
            let (Mapping { offset, address, size }, align) = (Mapping::of_segment(load), load.p_align(LE).into());
            let is_writable = load.p_flags(LE) == elf::PF_R | elf::PF_W;
            let is_sound = (is_writable || load.p_flags(LE) == elf::PF_R || load.p_flags(LE) == elf::PF_R | elf::PF_X)
                && (load.p_memsz(LE).into() == size || is_writable && load.p_memsz(LE).into() > size)
                && load.data(LE, self.new.object.bytes).is_ok()
                && align.is_power_of_two()
                && align >= PAGE
                && offset % align == address % align
                && top <= address - address % PAGE;
            require(is_sound, || Mismatch::AddedSegment(address))?;
            top = end(load);
        }
        Ok(())
    }

    fn same_other_segments(&self) -> Result<(), Mismatch> {
        let (old, new) = (&self.old, &self.new);
        let offset = new.file.e_phoff(LE).into();
        let table =
            Mapping { offset, address: new.base().wrapping_add(offset), size: size_of_val(new.segments) as u64 };
        let is_loaded =
            new.segments_of(elf::PT_LOAD).next().is_some_and(|first| Mapping::of_segment(first).holds(table));
        require(offset == size_of::<Elf>() as u64 && is_loaded, || Mismatch::ProgramHeaders)?;

        let mut added = self.pairing.added.iter().copied();
        let index = added.find(|&index| new.object.sections[index].name == b".eh_frame_hdr");
        if let Some(index) = index {
            let found = new.segments_of(elf::PT_GNU_EH_FRAME).map(|it| (Mapping::of_segment(it), it.p_flags(LE)));
            require(found.eq([(Mapping::of_section(&new.sections[index]), elf::PF_R)]), || Mismatch::IndexNotLoaded)?;
        }
        // A new first page has a copy of the build ID, which splits the notes up anew.
        let is_compared = |segment: &&Elf::ProgramHeader| match segment.p_type(LE) {
            elf::PT_LOAD => false,
            elf::PT_GNU_EH_FRAME => index.is_none(),
            elf::PT_NOTE => self.prefix == 0,
            _ => true,
        };
        let [before, after] = [old, new].map(|side| side.segments.iter().filter(is_compared).collect::<Vec<_>>());
        require(before.len() == after.len(), || Mismatch::SegmentCount)?;
        for (before, after) in before.into_iter().zip(after) {
            let from = Mapping::of_segment(before);
            let holder = old.sections.iter().position(|section| {
                let section = Mapping::of_section(section);
                from.size > 0 && section.size > 0 && section.holds(Mapping { size: 1, ..from })
            });
            let followed = holder.filter(|&index| self.shift(index) != 0).map(|index| {
                let to = Mapping::of_section(&new.sections[self.twin(index as u32) as usize]);
                let distance = from.offset - old.sections[index].sh_offset(LE).into();
                Mapping { offset: to.offset + distance, address: to.address.wrapping_add(distance), ..from }
            });
            let to = Mapping::of_segment(after);
            let is_in_place = match (before.p_type(LE), followed) {
                (elf::PT_PHDR, _) => to == table,
                (_, Some(followed)) if to == followed => {
                    // Notes are compared one by one.
                    self.pairing.has_moved_code && before.p_type(LE) == elf::PT_NOTE && from.size == to.size
                        || before.data(LE, old.object.bytes) == after.data(LE, new.object.bytes)
                }
                // One that starts within a section is stale: `patchelf` leaves those.
                (_, Some(_)) if old.sections.iter().any(|section| Mapping::of_section(section) == from) => false,
                _ if from.offset == 0 && before.p_memsz(LE).into() == 0 => to == from,
                _ => to == self.kept(from),
            };
            let facts = |segment: &Elf::ProgramHeader| {
                let zeroed = segment.p_memsz(LE).into().wrapping_sub(segment.p_filesz(LE).into());
                (segment.p_type(LE), segment.p_flags(LE), segment.p_align(LE).into(), zeroed)
            };
            require(is_in_place && facts(before) == facts(after), || Mismatch::Segment(from.address))?;
        }
        Ok(())
    }

    fn same_notes(&self) -> Result<(), Mismatch> {
        // Where the notes were split up anew, their segments have no twins to be compared with.
        let is_plain = |segment: &Elf::ProgramHeader| segment.p_flags(LE) == elf::PF_R;
        let is_sound =
            self.new.segments_of(elf::PT_NOTE).all(is_plain) || !self.old.segments_of(elf::PT_NOTE).all(is_plain);
        require(is_sound, || Mismatch::NoteRights)?;
        let after: Vec<_> = self.new.notes().collect();
        for (note, end) in self.old.notes() {
            let has_new_id =
                |other: &Section| self.pairing.has_moved_code && notes::is_same_but_for_build_id(note, &other.data);
            let twin = after
                .iter()
                .find(|(other, _)| other.name == note.name && (other.data == note.data || has_new_id(other)));
            let (_, new_end) = twin.ok_or_else(|| Mismatch::NoteLost(note.label().into()))?;
            require(note.name != BUILD_ID_NOTE || end > PAGE || *new_end <= PAGE, || Mismatch::BuildIdPage)?;
        }
        Ok(())
    }

    /// Whether a segment loads a section that is new or has moved, with the rights that it asks for.
    fn is_loaded(&self, section: &Elf::SectionHeader) -> bool {
        let (mapping, flags) = (Mapping::of_section(section), section.sh_flags(LE));
        let is_in = |load: &Elf::ProgramHeader| {
            let whole = Mapping::of_segment(load);
            if section.sh_type(LE) != elf::SHT_NOBITS {
                return whole.holds(mapping);
            }
            let zeroed = load.p_memsz(LE).into().saturating_sub(whole.size);
            let start = whole.address.wrapping_add(whole.size);
            Mapping { offset: start, address: start, size: zeroed }
                .holds(Mapping { offset: mapping.address, ..mapping })
        };
        let has_rights = |load: &Elf::ProgramHeader| {
            load.p_flags(LE).contains(elf::PF_W) == flags.contains(elf::SHF_WRITE)
                && load.p_flags(LE).contains(elf::PF_X) == flags.contains(elf::SHF_EXECINSTR)
        };
        let is_in_front = !flags.intersects(elf::SHF_WRITE | elf::SHF_EXECINSTR)
            && self.new.segments_of(elf::PT_LOAD).next().is_some_and(is_in);
        flags.contains(elf::SHF_ALLOC) && (is_in_front || self.new_loads().any(|load| is_in(load) && has_rights(load)))
    }

    /// Whether a section is one that the program has no way to name but through the headers.
    fn may_move(&self, index: usize) -> bool {
        let (header, section) = (&self.old.sections[index], &self.old.object.sections[index]);
        let owners: [&[u8]; 6] = [b"GNU\0", b"FDO\0", b"Android\0", b"FreeBSD\0", b"NetBSD\0", b"OpenBSD\0"];
        let is_system_note = || {
            section
                .data
                .get(size_of::<elf::NoteHeader32<LE>>()..)
                .is_some_and(|rest| owners.iter().any(|it| rest.starts_with(it)))
        };
        match header.sh_type(LE) {
            elf::SHT_NOTE => is_system_note(),
            elf::SHT_PROGBITS => section.name == b".interp",
            elf::SHT_HASH | elf::SHT_GNU_HASH | elf::SHT_DYNSYM | elf::SHT_STRTAB => true,
            elf::SHT_GNU_VERSYM | elf::SHT_GNU_VERDEF | elf::SHT_GNU_VERNEED => true,
            kind => matches!(kind, elf::SHT_RELA | elf::SHT_REL | elf::SHT_RELR),
        }
    }

    fn same_sections(&self) -> Result<(), Mismatch> {
        for &index in &self.pairing.added {
            let section = &self.new.object.sections[index];
            let is_known = section.name.starts_with(b".padfn") || COPIED_SECTIONS.contains(&section.name);
            let is_sound =
                is_known && self.is_loaded(&self.new.sections[index]) || self.pairing.may_add_unloaded(section);
            require(is_sound, || Mismatch::NotLoaded(section.label().into()))?;
        }
        for (index, twin) in self.pairing.pairs() {
            let (before, earlier) = (&self.old.sections[index], &self.old.object.sections[index]);
            let (after, section) = (&self.new.sections[twin], &self.new.object.sections[twin]);
            // It may have another size, compression or count of local symbols.
            if self.pairing.is_rewritten(earlier) {
                let is_alike = before.sh_type(LE) == after.sh_type(LE) && self.pairing.is_rewritten(section);
                let has_same_link = self.twin(before.sh_link(LE)) == after.sh_link(LE);
                require(is_alike && has_same_link, || Mismatch::SectionHeader(earlier.label().into()))?;
                continue;
            }
            let holds_zeros = (before.sh_type(LE), after.sh_type(LE)) == (elf::SHT_NOBITS, elf::SHT_PROGBITS)
                && self
                    .new
                    .segments_of(elf::PT_LOAD)
                    .any(|load| Mapping::of_segment(load).holds(Mapping::of_section(after)));
            let is_alike = if earlier.name == section.name {
                before.sh_type(LE) == after.sh_type(LE) || holds_zeros
            } else {
                self.has_gained() && after.sh_type(LE) == elf::SHT_PROGBITS
            };
            let (from, to) = (Mapping::of_section(before), Mapping::of_section(after));
            let align = before.sh_addralign(LE).into().max(1);
            let is_in_place = if !before.sh_flags(LE).contains(elf::SHF_ALLOC) {
                from.address == to.address
            } else if from.address == to.address {
                to == self.kept(from) || holds_zeros && to.size >= from.size
            } else {
                let is_aligned = [0, from.address % align].contains(&(to.address % align));
                self.has_gained() && self.may_move(index) && from.size == to.size && is_aligned && self.is_loaded(after)
            };
            let facts = |header: &Elf::SectionHeader| {
                (header.sh_flags(LE), header.sh_addralign(LE).into(), header.sh_entsize(LE).into())
            };
            let info = match before.sh_type(LE) {
                elf::SHT_REL | elf::SHT_RELA => self.twin(before.sh_info(LE)),
                _ if before.sh_flags(LE).contains(elf::SHF_INFO_LINK) => self.twin(before.sh_info(LE)),
                _ => before.sh_info(LE),
            };
            let has_same_links = (self.twin(before.sh_link(LE)), info) == (after.sh_link(LE), after.sh_info(LE));
            require(is_alike && is_in_place && has_same_links && facts(before) == facts(after), || {
                Mismatch::SectionHeader(earlier.label().into())
            })?;
        }
        Ok(())
    }

    fn same_entries(&self) -> Result<(), Mismatch> {
        let moved: Vec<_> = (0..self.old.sections.len()).filter(|&index| self.shift(index) != 0).collect();
        for (index, twin) in self.pairing.pairs() {
            let (header, before) = (&self.old.sections[index], &self.old.object.sections[index]);
            let after = &self.new.object.sections[twin];
            let is_same = match header.sh_type(LE) {
                _ if self.pairing.is_rewritten(before) => true,
                elf::SHT_DYNAMIC => {
                    entries::<Elf::Dyn>(&before.data).zip(entries::<Elf::Dyn>(&after.data)).all(|(before, after)| {
                        let holds = |&&index: &&usize| {
                            let section = &self.old.object.sections[index];
                            before.val(LE).wrapping_sub(section.address) < section.len().into()
                        };
                        let is_address = before.is_address(LE) || before.d_tag(LE) == elf::DT_RELR;
                        let shift =
                            moved.iter().find(holds).filter(|_| is_address).map_or(0, |&index| self.shift(index));
                        (before.d_tag(LE), before.val(LE).wrapping_add(shift)) == (after.d_tag(LE), after.val(LE))
                    })
                }
                // The sizes of the symbols that name bytes are compared through the neutral model.
                elf::SHT_DYNSYM | elf::SHT_SYMTAB => {
                    entries::<Elf::Sym>(&before.data).zip(entries::<Elf::Sym>(&after.data)).all(|(before, after)| {
                        let facts = |symbol: &Elf::Sym| {
                            let size = (symbol.st_type() == elf::STT_TLS).then(|| symbol.st_size(LE).into());
                            (symbol.st_name(LE), symbol.st_info(), symbol.st_other(), size)
                        };
                        let (section, value) = (before.st_shndx(LE).0, before.st_value(LE).into());
                        let home = self.old.sections.get(usize::from(section)).map(Mapping::of_section);
                        let lies_in_it = home.is_some_and(|home| value.wrapping_sub(home.address) <= home.size);
                        let shift = if lies_in_it { self.shift(section.into()) } else { 0 };
                        facts(before) == facts(after)
                            && self.twin(section.into()) == after.st_shndx(LE).0.into()
                            && value.wrapping_add(shift) == after.st_value(LE).into()
                    })
                }
                _ => true,
            };
            require(is_same, || Mismatch::Entries(before.label().into()))?;
        }
        Ok(())
    }
}

/// The address at which a segment ends in memory.
fn end(segment: &impl ProgramHeader<Endian = LE>) -> u64 {
    segment.p_vaddr(LE).into().saturating_add(segment.p_memsz(LE).into())
}

fn entries<T: object::Pod>(table: &[u8]) -> impl Iterator<Item = &T> {
    object::slice_from_bytes::<T>(table, table.len() / size_of::<T>()).map_or(&[][..], |(entries, _)| entries).iter()
}
