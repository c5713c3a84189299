//! Writes new sections where the layout has put them, and brings the headers, symbols and dynamic entries up to date.

use std::mem::offset_of;
use std::ops::Range;

use object::{LittleEndian, elf};

use super::header_room::HeaderRoom;
use super::layout::{Layout, Position, size_to_page_end};
use super::references::{TABLE_TAGS, has_tag};
use super::{PAGE, UNLOADED_ALIGN, unloaded};
use crate::bytes::{read_uint, write_uint};
use crate::elf::headers::{Headers, ProgramHeader, SectionHeader, encloses, is_loaded, mapped_range, stored_range};
use crate::error::{Result, unsupported};
use crate::image::{NewSection, Overlay, SectionKind};
use crate::model::Object;
use crate::place::SectionId;

/// The output, as it is built. Sections keep their indices until the last step.
struct Writer<'w> {
    object: &'w Object<'w>,
    out: &'w mut Vec<u8>,
    headers: Headers,
    names: Vec<u8>,
    /// By index in the input: how far each section has moved in memory, modulo 2⁶⁴.
    shifts: Vec<u64>,
}

/// Adds the overlay's new sections to `out`, which is the input with its writes, and replaces those that are not loaded.
pub fn add(object: &Object, overlay: &Overlay, out: &mut Vec<u8>) -> Result<()> {
    let new = &overlay.new_sections;
    let sections: Vec<_> = new.iter().map(|(section, _)| *section).collect();
    let layout = Layout::new(object, &sections).map_err(|cause| unsupported!("no segment can be added: {cause}"))?;
    let headers = Headers::read(object.format, out)?;
    let (names, shifts) =
        (overlay.contents(object, SectionId(headers.names as u32)).into_owned(), vec![0; headers.sections.len()]);
    let old_table_end = headers.table_end(headers.segments.len());
    let mut writer = Writer { object, out, headers, names, shifts };
    writer.insert_segments(&layout);
    for ((section, bytes), &position) in new.iter().zip(&layout.new_sections) {
        writer.add_section(section, bytes, position);
    }
    match layout.room {
        HeaderRoom::NewPage { build_id } => writer.add_first_page(old_table_end, build_id),
        HeaderRoom::InPlace { slides, .. } => {
            let base = writer.first_load().p_vaddr;
            let slides =
                slides.into_iter().map(|slide| (slide.from, Position { offset: slide.to, address: base + slide.to }));
            let evicted = layout.evicted.iter().map(|&(index, to)| (stored_range(&writer.headers.sections[index]), to));
            writer.displace(&slides.chain(evicted).collect::<Vec<_>>());
            writer.displace_empty_tables();
        }
    }
    let Writer { headers, names, out, .. } = &mut writer;
    let dropped = unloaded::rewrite(object, overlay, headers, names, out)?;
    writer.sort_sections(&dropped);
    writer.finish();
    Ok(())
}

fn usizes(range: &Range<u64>) -> Range<usize> {
    range.start as usize..range.end as usize
}

fn move_segment(segment: &mut ProgramHeader, to: Position, size: u64) {
    (segment.p_offset, segment.p_vaddr, segment.p_paddr) = (to.offset, to.address, to.address);
    (segment.p_filesz, segment.p_memsz) = (size, size);
}

/// A read-only segment that is no more than one section.
fn segment_of(p_type: elf::ProgramType, section: &SectionHeader) -> ProgramHeader {
    ProgramHeader {
        p_type,
        p_flags: elf::PF_R,
        p_offset: section.sh_offset,
        p_vaddr: section.sh_addr,
        p_paddr: section.sh_addr,
        p_filesz: section.sh_size,
        p_memsz: section.sh_size,
        p_align: section.sh_addralign,
    }
}

impl Writer<'_> {
    fn first_load(&mut self) -> &mut ProgramHeader {
        let index = self.headers.segments.iter().position(|segment| segment.p_type == elf::PT_LOAD).unwrap_or(0);
        &mut self.headers.segments[index]
    }

    fn add_name(&mut self, name: &str) -> u32 {
        let offset = self.names.len() as u32;
        self.names.extend(name.bytes().chain([0]));
        offset
    }

    /// Keeps a section's bytes where they are, for whatever holds their address, and hides them from tools.
    fn retire(&mut self, index: usize, name: &str) {
        let name = self.add_name(&self.object.unused_section_name(name));
        let section = &mut self.headers.sections[index];
        (section.sh_name, section.sh_type) = (name, elf::SHT_PROGBITS);
    }

    /// Opens a gap of zeros for the new segments, behind the old ones.
    fn insert_segments(&mut self, layout: &Layout) {
        // The section headers and their names are written anew, so the old ones go if they come last.
        for old in [self.headers.section_table.clone(), stored_range(&self.headers.sections[self.headers.names])] {
            let is_last = (old.end..old.end + self.headers.word() as u64).contains(&(self.out.len() as u64));
            let mut others = self.headers.sections.iter().map(stored_range).filter(|other| *other != old);
            if is_last && old.start >= layout.cut && others.all(|other| other.end <= old.start) {
                self.out.truncate(old.start as usize);
            }
        }
        let end = layout.segments.last().map_or(layout.cut, |last| mapped_range(last).end);
        let gap = (end - layout.cut).next_multiple_of(UNLOADED_ALIGN);
        let cut = layout.cut as usize;
        self.out.splice(cut..cut, std::iter::repeat_n(0, gap as usize));
        let unloaded = self.headers.sections.iter_mut().filter(|section| !is_loaded(section));
        unloaded
            .filter(|section| section.sh_offset >= layout.cut)
            .for_each(|section| section.sh_offset = section.sh_offset.wrapping_add(gap));
        if let Some(index) = layout.stored_zeros {
            self.store_zeros(index);
        }
        let segments = &mut self.headers.segments;
        let behind_loads =
            segments.iter().rposition(|segment| segment.p_type == elf::PT_LOAD).map_or(0, |last| last + 1);
        segments.splice(behind_loads..behind_loads, layout.segments.iter().cloned());
    }

    /// Makes the file hold the zeros at the end of a segment, to the end of their page. The gap behind it has room for them.
    fn store_zeros(&mut self, segment: usize) {
        let segment = &mut self.headers.segments[segment];
        let size = size_to_page_end(segment);
        (segment.p_filesz, segment.p_memsz) = (size, size);
        let is_zeroed = |section: &&mut SectionHeader| {
            (section.sh_type, is_loaded(section)) == (elf::SHT_NOBITS, true)
                && !section.sh_flags.contains(elf::SHF_TLS)
                && section.sh_addr.wrapping_sub(segment.p_vaddr) < size
        };
        let mut sections: Vec<_> = self.headers.sections.iter_mut().filter(is_zeroed).collect();
        for section in &mut sections {
            section.sh_type = elf::SHT_PROGBITS;
            section.sh_offset = segment.p_offset + (section.sh_addr - segment.p_vaddr);
        }
        // `strip` keeps only what a section covers.
        if let Some(last) = sections.into_iter().max_by_key(|section| section.sh_addr) {
            last.sh_size = segment.p_vaddr + size - last.sh_addr;
        }
    }

    fn add_section(&mut self, section: &NewSection, bytes: &[u8], position: Position) {
        let name = if matches!(section.kind, SectionKind::UnwindTable | SectionKind::UnwindIndex) {
            if let Some(old) = self.object.sections.iter().position(|old| old.name == section.name.as_bytes()) {
                self.retire(old, &format!("{}.old", section.name));
            }
            section.name.to_owned()
        } else {
            self.object.unused_section_name(section.name)
        };
        let header = SectionHeader {
            sh_name: self.add_name(&name),
            sh_type: if section.kind == SectionKind::Zeroed { elf::SHT_NOBITS } else { elf::SHT_PROGBITS },
            sh_flags: match section.kind {
                SectionKind::Code => elf::SHF_ALLOC | elf::SHF_EXECINSTR,
                SectionKind::Writable | SectionKind::Zeroed => elf::SHF_ALLOC | elf::SHF_WRITE,
                _ => elf::SHF_ALLOC,
            },
            sh_addr: position.address,
            sh_offset: position.offset,
            sh_size: section.size,
            sh_addralign: section.align,
            ..SectionHeader::default()
        };
        if section.kind != SectionKind::Zeroed {
            self.out[usizes(&stored_range(&header))].copy_from_slice(bytes);
        }
        if section.kind == SectionKind::UnwindIndex {
            self.headers.segments.retain(|segment| segment.p_type != elf::PT_GNU_EH_FRAME);
            self.headers.segments.push(segment_of(elf::PT_GNU_EH_FRAME, &header));
        }
        self.headers.sections.push(header);
    }

    /// Copies ranges of the file to new positions, and updates the headers and dynamic entries that name them.
    fn displace(&mut self, moves: &[(Range<u64>, Position)]) {
        let copies: Vec<_> = moves.iter().map(|(from, _)| self.out[usizes(from)].to_vec()).collect();
        for ((_, to), bytes) in moves.iter().zip(copies) {
            self.out[to.offset as usize..][..bytes.len()].copy_from_slice(&bytes);
        }
        let follow = |range: Range<u64>| {
            let (from, to) = moves.iter().find(|(from, _)| encloses(from, &range))?;
            let distance = range.start - from.start;
            Some(Position { offset: to.offset + distance, address: to.address + distance })
        };
        for (section, shift) in self.headers.sections.iter_mut().zip(&mut self.shifts) {
            if let Some(to) = follow(stored_range(section)) {
                *shift = to.address.wrapping_sub(section.sh_addr);
                (section.sh_offset, section.sh_addr) = (to.offset, to.address);
            }
        }
        for segment in self.headers.segments.iter_mut().filter(|segment| segment.p_type != elf::PT_LOAD) {
            if let Some(to) = follow(mapped_range(segment)) {
                move_segment(segment, to, segment.p_filesz);
            }
        }
        let (word, base) = (self.headers.word(), self.first_load().p_vaddr);
        for dynamic in self.headers.sections.iter().filter(|section| section.sh_type == elf::SHT_DYNAMIC) {
            let entries = self.out[usizes(&stored_range(dynamic))].chunks_exact_mut(2 * word);
            for entry in entries.filter(|entry| TABLE_TAGS.into_iter().any(|tag| has_tag(entry, tag))) {
                let offset = read_uint(&entry[word..]).wrapping_sub(base);
                if let Some(to) = follow(offset..offset.saturating_add(1)) {
                    write_uint(&mut entry[word..], to.address);
                }
            }
        }
    }

    /// An empty table of relocations takes no room, so it has not given way. `strip` would lose track of one that lies within
    /// something else, and would list the dynamic symbols ahead of it even if they have gone elsewhere.
    fn displace_empty_tables(&mut self) {
        let (table_end, base) = (self.headers.table_end(self.headers.segments.len()), self.first_load().p_vaddr);
        let moved =
            || self.headers.sections.iter().zip(&self.shifts).filter(|&(_, &shift)| shift != 0).map(|(it, _)| it);
        let symbols = moved().find(|section| section.sh_type == elf::SHT_DYNSYM);
        let end = if symbols.is_some() {
            PAGE
        } else {
            moved().map(stored_range).filter(|range| range.end <= PAGE).map(|range| range.end).fold(table_end, u64::max)
        };
        let to = symbols.map_or(Position { offset: table_end, address: base + table_end }, |symbols| Position {
            offset: symbols.sh_offset + symbols.sh_size,
            address: symbols.sh_addr + symbols.sh_size,
        });
        for (section, shift) in self.headers.sections.iter_mut().zip(&mut self.shifts) {
            let is_table =
                matches!(section.sh_type, elf::SHT_REL | elf::SHT_RELA | elf::SHT_RELR) && is_loaded(section);
            if is_table && section.sh_size == 0 && section.sh_offset < end {
                *shift = to.address.wrapping_sub(section.sh_addr);
                (section.sh_offset, section.sh_addr) = (to.offset, to.address);
            }
        }
    }

    /// Puts a page ahead of the file, and makes the first segment start with it.
    fn add_first_page(&mut self, old_table_end: u64, build_id: Option<usize>) {
        let mut page = self.out[..self.headers.table_end(0) as usize].to_vec();
        page.resize(PAGE as usize, 0);
        self.out.splice(0..0, page);
        self.headers.sections[1..]
            .iter_mut()
            .for_each(|section| section.sh_offset = section.sh_offset.wrapping_add(PAGE));
        for segment in self.headers.segments.iter_mut().filter(|segment| segment.p_memsz > 0 || segment.p_offset > 0) {
            segment.p_offset = segment.p_offset.wrapping_add(PAGE);
            // An offset and its address now agree only modulo a page. The address is fixed, so it stays aligned.
            if segment.p_type == elf::PT_LOAD {
                segment.p_align = segment.p_align.min(PAGE);
            }
        }
        let first = self.first_load();
        let base = first.p_vaddr - PAGE;
        (first.p_offset, first.p_vaddr, first.p_paddr) = (0, base, base);
        (first.p_filesz, first.p_memsz) = (first.p_filesz + PAGE, first.p_memsz + PAGE);

        // The program may read its old headers as `__ehdr_start`, and `strip` keeps only what a section covers. That section
        // also takes the rest of the new page, where `patchelf` would put `.dynamic` although the page cannot be written.
        let stored = self.headers.sections.iter().map(stored_range).filter(|range| !range.is_empty());
        let end = stored.map(|range| range.start).fold(PAGE + old_table_end, u64::min);
        let start = match build_id {
            Some(index) => self.copy_build_id(index, base),
            None => self.headers.table_end(self.headers.segments.len()),
        };
        let sh_name = self.add_name(&self.object.unused_section_name(".padfn.headers.old"));
        self.headers.sections.push(SectionHeader {
            sh_name,
            sh_type: elf::SHT_PROGBITS,
            sh_flags: elf::SHF_ALLOC,
            sh_addr: base + start,
            sh_offset: start,
            sh_size: end - start,
            sh_addralign: 1,
            ..SectionHeader::default()
        });
    }

    /// The copy in the new first page takes over from the original, so that the file still has one build ID. Gives the
    /// offset of its end.
    fn copy_build_id(&mut self, index: usize, base: u64) -> u64 {
        let original = self.headers.sections[index].clone();
        let old = stored_range(&original);
        let mut segments = Vec::new();
        for segment in std::mem::take(&mut self.headers.segments) {
            let whole = mapped_range(&segment);
            if segment.p_type != elf::PT_NOTE || !encloses(&whole, &old) {
                segments.push(segment);
                continue;
            }
            // What is left on either side runs from its first note to its last.
            for side in [whole.start..old.start, old.end..whole.end] {
                let notes = || self.headers.sections.iter().filter(|section| encloses(&side, &stored_range(section)));
                let end = notes().map(|note| stored_range(note).end).max().unwrap_or(0);
                if let Some(first) = notes().min_by_key(|note| note.sh_offset) {
                    let size = end - first.sh_offset;
                    segments.push(ProgramHeader { p_filesz: size, p_memsz: size, ..segment_of(elf::PT_NOTE, first) });
                }
            }
        }
        let offset = self.headers.table_end(segments.len() + 1).next_multiple_of(self.headers.word() as u64);
        let sh_addralign = original.sh_addralign.min(self.headers.word() as u64);
        let copy = SectionHeader { sh_offset: offset, sh_addr: base + offset, sh_addralign, ..original };
        self.out.copy_within(usizes(&old), offset as usize);
        let first_note = segments.iter().position(|segment| segment.p_type == elf::PT_NOTE);
        segments.insert(first_note.unwrap_or(segments.len()), segment_of(elf::PT_NOTE, &copy));
        self.headers.segments = segments;
        self.headers.sections.push(copy);
        self.retire(index, ".padfn.build-id.old");
        offset + original.sh_size
    }

    /// Puts the loaded sections in the order of their addresses, ahead of the rest, and updates all that holds an index.
    /// The sections with the indices in `dropped`, which are sorted, get no header.
    fn sort_sections(&mut self, dropped: &[usize]) {
        let sections = &self.headers.sections;
        let mut order: Vec<_> = (0..sections.len()).filter(|index| dropped.binary_search(index).is_err()).collect();
        // `.tbss` takes no addresses, so what follows it may start lower.
        let key = |index: usize| {
            let section = &sections[index];
            let is_tbss = section.sh_type == elf::SHT_NOBITS && section.sh_flags.contains(elf::SHF_TLS);
            let next = sections.get(index + 1).filter(|next| is_tbss && is_loaded(next));
            if is_loaded(section) { section.sh_addr.min(next.map_or(u64::MAX, |next| next.sh_addr)) } else { u64::MAX }
        };
        order[1..].sort_by_key(|&index| key(index));
        let mut numbers = vec![0; sections.len()];
        (0..).zip(&order).for_each(|(number, &index)| numbers[index] = number);
        let renumber = |index: u32| numbers.get(index as usize).copied().unwrap_or(index);

        macro_rules! fields {
            ($symbol:ty) => {
                (size_of::<$symbol>(), offset_of!($symbol, st_shndx), offset_of!($symbol, st_value))
            };
        }
        let (size, st_shndx, st_value) =
            if self.headers.is_64 { fields!(elf::Sym64<LittleEndian>) } else { fields!(elf::Sym32<LittleEndian>) };
        for table in sections.iter().filter(|section| matches!(section.sh_type, elf::SHT_SYMTAB | elf::SHT_DYNSYM)) {
            for symbol in self.out[usizes(&stored_range(table))].chunks_exact_mut(size) {
                let index = read_uint(&symbol[st_shndx..][..2]) as u32;
                let number = if index != 0 && renumber(index) == 0 { elf::SHN_ABS.0.into() } else { renumber(index) };
                write_uint(&mut symbol[st_shndx..][..2], number.into());
                let value = &mut symbol[st_value..][..self.headers.word()];
                // A symbol such as `__ehdr_start` counts from a section that it does not lie in.
                if let Some((section, shift)) = sections.get(index as usize).zip(self.shifts.get(index as usize))
                    && let followed = read_uint(value).wrapping_add(*shift)
                    && followed.wrapping_sub(section.sh_addr) <= section.sh_size
                {
                    write_uint(value, followed);
                }
            }
        }
        let sorted = order.iter().map(|&index| {
            let section = &sections[index];
            let names_section = matches!(section.sh_type, elf::SHT_REL | elf::SHT_RELA)
                || section.sh_flags.contains(elf::SHF_INFO_LINK);
            let sh_info = if names_section { renumber(section.sh_info) } else { section.sh_info };
            SectionHeader { sh_link: renumber(section.sh_link), sh_info, ..section.clone() }
        });
        self.headers.sections = sorted.collect();
        self.headers.names = numbers[self.headers.names] as usize;
    }

    fn finish(mut self) {
        let table = self.headers.table_end(0)..self.headers.table_end(self.headers.segments.len());
        let position = Position { offset: table.start, address: self.first_load().p_vaddr + table.start };
        let own = self.headers.segments.iter_mut().filter(|segment| segment.p_type == elf::PT_PHDR);
        own.for_each(|segment| move_segment(segment, position, table.end - table.start));
        let names = &mut self.headers.sections[self.headers.names];
        (names.sh_offset, names.sh_size) = (self.out.len() as u64, self.names.len() as u64);
        self.out.extend(&self.names);
        self.headers.write(self.out);
    }
}
