//! Writes an ELF object with more sections, symbols and relocations.
//!
//! Old sections keep their indices. Local symbols have to come first, so new ones push the global symbols on, and every table
//! that holds a symbol's index follows.

use std::borrow::Cow;

use object::read::elf::{Crel, FileHeader};
use object::write::elf::{Encoder, Rel, Sym};
use object::{LittleEndian, elf};

use super::headers::{Headers, SectionHeader, stored_range};
use super::{Header32, Header64, LE, relocs};
use crate::additions::{AddedKind, AddedReloc, AddedSection, Additions, Definition};
use crate::bytes::{Cursor, push_shortest_uleb, write_uint};
use crate::error::{Result, unsupported};
use crate::image::SectionKind;
use crate::model::{Object, RelocKind};

/// The symbols whose addresses matter, as LEB128 indices.
const SHT_LLVM_ADDRSIG: elf::SectionType = elf::SectionType(0x6fff_4c03);
/// The weights of calls. Relocations name their symbols, unless an entry is longer, as it was before LLVM 13.
const SHT_LLVM_CALL_GRAPH_PROFILE: elf::SectionType = elf::SectionType(0x6fff_4c09);
const WEIGHT_SIZE: u64 = 8;
/// Linkers may turn a load from the GOT into a `lea`, if its relocation lets them. This is its opcode.
const LOAD_OPCODE: u8 = 0x8b;
const FILE_ALIGN_LIMIT: u64 = 64;
const INDEX_SIZE: usize = 4;

struct Writer<'w> {
    object: &'w Object<'w>,
    headers: Headers,
    encoder: Encoder<LittleEndian>,
    /// By section, as the file stores them.
    contents: Vec<Cow<'w, [u8]>>,
    symbol_table: usize,
    /// The output's index of each symbol.
    numbers: Vec<u32>,
}

pub fn extend(object: &Object, additions: &Additions) -> Result<Vec<u8>> {
    let headers = Headers::read(object.format, object.bytes)?;
    let stored = |header| object.bytes.get(stored_range(header).start as usize..stored_range(header).end as usize);
    let contents = headers.sections.iter().map(|header| stored(header).unwrap_or_default().into()).collect();
    let symbol_table = headers.sections.iter().position(|header| header.sh_type == elf::SHT_SYMTAB);
    let symbol_table = symbol_table.ok_or_else(|| unsupported!("it has no symbol table, which new code needs"))?;
    let mut writer =
        Writer { object, encoder: headers.encoder(), headers, contents, symbol_table, numbers: Vec::new() };
    additions.sections.iter().for_each(|section| writer.add_section(section));
    writer.add_symbols(additions)?;
    writer.renumber_symbols()?;
    for group in additions.relocs.chunk_by(|one, next| one.field.section == next.field.section) {
        writer.add_relocations(group)?;
    }
    Ok(writer.finish())
}

impl<'w> Writer<'w> {
    fn push_section(&mut self, name: &[u8], header: SectionHeader, bytes: Vec<u8>) -> usize {
        let names = self.contents[self.headers.names].to_mut();
        self.headers.sections.push(SectionHeader { sh_name: names.len() as u32, ..header });
        names.extend(name.iter().chain(&[0]));
        self.contents.push(bytes.into());
        self.contents.len() - 1
    }

    fn add_section(&mut self, section: &AddedSection) {
        let (name, flags) = match section.kind {
            SectionKind::Code => (".text.padfn", elf::SHF_ALLOC | elf::SHF_EXECINSTR),
            SectionKind::ReadOnly => (".rodata.padfn", elf::SHF_ALLOC),
            SectionKind::UnwindTable | SectionKind::UnwindIndex => (".eh_frame", elf::SHF_ALLOC),
            SectionKind::Writable => (".data.padfn", elf::SHF_ALLOC | elf::SHF_WRITE),
            SectionKind::Zeroed => (".bss.padfn", elf::SHF_ALLOC | elf::SHF_WRITE),
        };
        let header = SectionHeader {
            sh_type: if section.kind == SectionKind::Zeroed { elf::SHT_NOBITS } else { elf::SHT_PROGBITS },
            sh_flags: flags,
            sh_size: section.size,
            sh_addralign: section.align,
            ..SectionHeader::default()
        };
        self.push_section(name.as_bytes(), header, section.bytes.clone());
    }

    fn add_symbols(&mut self, additions: &Additions) -> Result<()> {
        let SectionHeader { sh_link: strings, sh_info: old_locals, .. } = self.headers.sections[self.symbol_table];
        let count = self.object.symbols.len() as u32;
        (old_locals <= count)
            .then_some(())
            .ok_or_else(|| unsupported!("its symbol table miscounts its local symbols"))?;
        let is_local = |definition| !matches!(definition, Definition::Undefined);
        let new_locals = additions.symbols.iter().filter(|symbol| is_local(symbol.definition)).count() as u32;
        self.numbers = (0..old_locals).chain(old_locals + new_locals..count + new_locals).collect();
        // For the locals and for the globals: the next index, the entries, and their sections' extended indices.
        let mut added = [(old_locals, Vec::new(), Vec::new()), (count + new_locals, Vec::new(), Vec::new())];
        for symbol in &additions.symbols {
            let (bind, kind, start, st_size) = match symbol.definition {
                Definition::Undefined => (elf::STB_GLOBAL, elf::STT_NOTYPE, None, 0),
                Definition::Function { start, size } => (elf::STB_LOCAL, elf::STT_FUNC, Some(start), size),
                Definition::Section(start) => (elf::STB_LOCAL, elf::STT_SECTION, Some(start), 0),
            };
            let names = self.contents[strings as usize].to_mut();
            let st_name = if kind == elf::STT_SECTION { 0 } else { names.len() as u32 };
            names.extend(symbol.name.bytes().chain([0]));
            let entry = Sym {
                section: start.map(|start| start.section.0),
                st_name,
                st_info: elf::SymbolInfo::new(bind, kind),
                st_other: elf::SymbolOther::default(),
                st_shndx: elf::SHN_UNDEF,
                st_value: start.map_or(0, |start| start.offset.into()),
                st_size,
            };
            let (next, entries, indices) = &mut added[usize::from(start.is_none())];
            indices.extend(self.encoder.symbol(entries, &entry).unwrap_or(0).to_le_bytes());
            self.numbers.push(std::mem::replace(next, *next + 1));
        }
        let [(_, locals, local_indices), (_, globals, global_indices)] = added;
        let mut indices = self.headers.sections.iter().position(|header| header.sh_type == elf::SHT_SYMTAB_SHNDX);
        if indices.is_none() && local_indices.iter().any(|&byte| byte != 0) {
            let (sh_link, sh_entsize) = (self.symbol_table as u32, INDEX_SIZE as u64);
            let plain = SectionHeader { sh_link, sh_entsize, sh_addralign: sh_entsize, ..SectionHeader::default() };
            let header = SectionHeader { sh_type: elf::SHT_SYMTAB_SHNDX, ..plain };
            indices = Some(self.push_section(b".symtab_shndx", header, vec![0; count as usize * INDEX_SIZE]));
        }
        let tables = [(Some(self.symbol_table), locals, globals), (indices, local_indices, global_indices)];
        for (table, locals, globals) in tables.into_iter().filter_map(|(table, one, other)| Some((table?, one, other)))
        {
            let bytes = self.contents[table].to_mut();
            let at = bytes.len() / count.max(1) as usize * old_locals as usize;
            bytes.splice(at..at, locals);
            bytes.extend(globals);
        }
        self.headers.sections[self.symbol_table].sh_info += new_locals;
        Ok(())
    }

    fn renumber_symbols(&mut self) -> Result<()> {
        for index in 0..self.object.sections.len() {
            let header = &self.headers.sections[index];
            let number = |old: u32| self.numbers.get(old as usize).copied().unwrap_or(old);
            match header.sh_type {
                _ if header.sh_link as usize != self.symbol_table => {}
                elf::SHT_SYMTAB_SHNDX => {}
                SHT_LLVM_CALL_GRAPH_PROFILE if header.sh_entsize == WEIGHT_SIZE => {}
                elf::SHT_GROUP => self.headers.sections[index].sh_info = number(header.sh_info),
                SHT_LLVM_ADDRSIG => {
                    let (mut old, mut new) = (Cursor::new(&self.contents[index], 0)?, Vec::new());
                    while !old.is_empty() {
                        push_shortest_uleb(&mut new, number(old.uleb()? as u32).into());
                    }
                    self.contents[index] = new.into();
                }
                kind if relocs::is_table(kind) => {
                    let (mut entries, has_addends) = self.read_table(index)?;
                    entries.iter_mut().for_each(|entry| entry.r_sym = number(entry.r_sym));
                    self.write_table(index, &entries, has_addends);
                }
                _ => {
                    let name = self.object.sections[index].label();
                    return Err(unsupported!("section {name} may hold indices of symbols, so none can be added"));
                }
            }
        }
        Ok(())
    }

    /// The entries of a relocation table, and whether they hold their addends.
    fn read_table(&self, index: usize) -> Result<(Vec<Crel>, bool)> {
        fn fixed<Elf: FileHeader<Endian = LittleEndian>>(bytes: &[u8], has_addends: bool) -> Vec<Crel> {
            let rela = object::slice_from_all_bytes::<Elf::Rela>(bytes).unwrap_or_default().iter();
            let rel = object::slice_from_all_bytes::<Elf::Rel>(bytes).unwrap_or_default().iter();
            match has_addends {
                true => rela.map(|entry| Crel::from_rela(entry, LE, false)).collect(),
                false => rel.map(|entry| Crel::from_rel(entry, LE)).collect(),
            }
        }
        let (kind, bytes) = (self.headers.sections[index].sh_type, &self.contents[index]);
        if kind == elf::SHT_CREL {
            return relocs::decode_crel(bytes, self.headers.is_64);
        }
        let read = if self.headers.is_64 { fixed::<Header64> } else { fixed::<Header32> };
        Ok((read(bytes, kind == elf::SHT_RELA), kind == elf::SHT_RELA))
    }

    fn write_table(&mut self, index: usize, entries: &[Crel], has_addends: bool) {
        let mut bytes = Vec::new();
        if self.headers.sections[index].sh_type == elf::SHT_CREL {
            bytes = relocs::encode_crel(entries, has_addends, self.headers.is_64);
        } else {
            for &Crel { r_offset, r_sym, r_type, r_addend } in entries {
                self.encoder.relocation(&mut bytes, has_addends, &Rel { r_offset, r_sym, r_type, r_addend });
            }
        }
        self.contents[index] = bytes.into();
    }

    /// The relocation table of a section, which is made if there is none.
    fn table_of(&mut self, host: usize) -> usize {
        let applies = |header: &SectionHeader| relocs::is_table(header.sh_type) && header.sh_info as usize == host;
        if let Some(table) = self.headers.sections.iter().position(applies) {
            return table;
        }
        let (has_addends, word) = (self.object.bitness == 64, self.headers.word() as u64);
        let SectionHeader { sh_flags, sh_name, .. } = self.headers.sections[host];
        let name =
            self.contents[self.headers.names][sh_name as usize..].split(|&byte| byte == 0).next().unwrap_or_default();
        let name = [if has_addends { &b".rela"[..] } else { b".rel" }, name].concat();
        let header = SectionHeader {
            sh_type: if has_addends { elf::SHT_RELA } else { elf::SHT_REL },
            sh_flags: elf::SHF_INFO_LINK | sh_flags & elf::SHF_GROUP,
            sh_link: self.symbol_table as u32,
            sh_info: host as u32,
            sh_addralign: word,
            sh_entsize: word * if has_addends { 3 } else { 2 },
            ..SectionHeader::default()
        };
        let table = self.push_section(&name, header, Vec::new());
        // It has to be discarded together with its section. A group's first word holds its flags.
        let is_member =
            |members: &[u8]| members.as_chunks().0.iter().skip(1).any(|&it| it == (host as u32).to_le_bytes());
        let mut groups =
            self.headers.sections.iter().zip(&mut self.contents).filter(|_| sh_flags.contains(elf::SHF_GROUP));
        if let Some((_, members)) =
            groups.find(|(header, members)| header.sh_type == elf::SHT_GROUP && is_member(members))
        {
            members.to_mut().extend((table as u32).to_le_bytes());
        }
        table
    }

    fn add_relocations(&mut self, added: &[AddedReloc]) -> Result<()> {
        let host = added[0].field.section.index();
        let table = self.table_of(host);
        let (mut entries, has_addends) = self.read_table(table)?;
        for reloc in added {
            let (code, at) = (self.contents[host].to_mut(), reloc.field.offset as usize);
            if !has_addends {
                write_uint(&mut code[at..][..reloc.kind.size()], reloc.addend as u64);
            }
            let r_type = relocation_type(self.object.bitness, reloc.kind, &code[..at]);
            entries.push(Crel {
                r_offset: at as u64,
                r_sym: self.numbers[reloc.symbol as usize],
                r_type,
                r_addend: reloc.addend,
            });
        }
        self.write_table(table, &entries, has_addends);
        Ok(())
    }

    fn finish(mut self) -> Vec<u8> {
        let mut out = self.object.bytes[..self.headers.table_end(0) as usize].to_vec();
        for (header, bytes) in
            self.headers.sections.iter_mut().zip(&self.contents).filter(|(it, _)| it.sh_type != elf::SHT_NULL)
        {
            out.resize(out.len().next_multiple_of(header.sh_addralign.clamp(1, FILE_ALIGN_LIMIT) as usize), 0);
            header.sh_offset = out.len() as u64;
            if header.sh_type != elf::SHT_NOBITS {
                header.sh_size = bytes.len() as u64;
                out.extend_from_slice(bytes);
            }
        }
        self.headers.write(&mut out);
        out
    }
}

/// `code` is what lies ahead of the field.
fn relocation_type(bitness: u32, kind: AddedKind, code: &[u8]) -> elf::RelocationType {
    use elf::*;
    let is_wide = bitness == 64;
    let of = |wide, narrow| if is_wide { wide } else { narrow };
    let slot = match *code {
        [.., 0x48 | 0x4c, LOAD_OPCODE, _] if is_wide => R_X86_64_REX_GOTPCRELX,
        [.., LOAD_OPCODE, _] if !is_wide => R_386_GOT32X,
        _ => of(R_X86_64_GOTPCREL, R_386_GOT32),
    };
    match kind {
        AddedKind::Absolute | AddedKind::ImageRelative => of(R_X86_64_32S, R_386_32),
        AddedKind::Relative => of(R_X86_64_PC32, R_386_PC32),
        AddedKind::Call => of(R_X86_64_PLT32, R_386_PLT32),
        AddedKind::OffsetTable => of(R_X86_64_GOTPC32, R_386_GOTPC),
        AddedKind::Slot => slot,
        // The relaxable types promise a certain opcode.
        AddedKind::Like(old)
            if old.kind == RelocKind::Slot && old.size == 4 && (!is_wide || u32::from(old.raw) != R_X86_64_GOT32.0) =>
        {
            slot
        }
        AddedKind::Like(old) => RelocationType(old.raw.into()),
    }
}
