//! ELF relocation tables: REL, RELA and the delta-coded CREL.

use object::read::elf::{Crel, CrelIterator, FileHeader, SectionHeader};
use object::{LittleEndian, elf};

use super::LE;
use crate::bytes::{push_uleb, read_int, uleb_len, write_uint};
use crate::error::{Result, damaged, unsupported};
use crate::image::SectionImage;
use crate::model::{Object, Reloc, RelocKind, Role};

/// A type's kind, by its formula in the psABI, and the size of its field.
///
/// `PLT32` is `L + A - P` and `PLTOFF64` is `L + A - GOT`. `L` is the symbol itself unless it needs a PLT entry, and GNU as
/// turns a local symbol into its section plus an addend, so the addends of both name positions. The types that only a
/// dynamic loader reads count as unknown.
///
/// Fields of one or two bytes count as unknown: they can overflow where the code grows, and they mark 16-bit code.
fn classify_x86_64(raw: elf::RelocationType) -> (RelocKind, u8) {
    use RelocKind::*;
    use elf::*;
    match raw {
        R_X86_64_NONE | R_X86_64_TLSDESC_CALL => (Inert, 0),
        R_X86_64_64 => (Absolute, 8),
        R_X86_64_GOTOFF64 | R_X86_64_PLTOFF64 => (Rebased, 8),
        R_X86_64_32 | R_X86_64_32S => (Absolute, 4),
        R_X86_64_PC32 => (Relative, 4),
        R_X86_64_PC64 => (Relative, 8),
        R_X86_64_PLT32 => (Plt, 4),
        R_X86_64_GOTPC32 => (GotBase, 4),
        R_X86_64_GOTPC64 => (GotBase, 8),
        R_X86_64_GOT32 | R_X86_64_GOTPCREL | R_X86_64_GOTPCRELX | R_X86_64_REX_GOTPCRELX => (Slot, 4),
        R_X86_64_CODE_4_GOTPCRELX | R_X86_64_CODE_5_GOTPCRELX | R_X86_64_CODE_6_GOTPCRELX => (Slot, 4),
        R_X86_64_GOT64 | R_X86_64_GOTPCREL64 | R_X86_64_GOTPLT64 => (Slot, 8),
        R_X86_64_SIZE32 => (Size, 4),
        R_X86_64_SIZE64 => (Size, 8),
        R_X86_64_DTPMOD64 | R_X86_64_DTPOFF64 | R_X86_64_TPOFF64 => (Inert, 8),
        R_X86_64_TLSGD | R_X86_64_TLSLD | R_X86_64_DTPOFF32 | R_X86_64_GOTTPOFF | R_X86_64_TPOFF32 => (Inert, 4),
        R_X86_64_GOTPC32_TLSDESC => (Inert, 4),
        R_X86_64_CODE_4_GOTTPOFF | R_X86_64_CODE_5_GOTTPOFF | R_X86_64_CODE_6_GOTTPOFF => (Inert, 4),
        R_X86_64_CODE_4_GOTPC32_TLSDESC | R_X86_64_CODE_5_GOTPC32_TLSDESC | R_X86_64_CODE_6_GOTPC32_TLSDESC => {
            (Inert, 4)
        }
        _ => (Unknown, 0),
    }
}

/// As [`classify_x86_64`].
fn classify_i386(raw: elf::RelocationType) -> (RelocKind, u8) {
    use RelocKind::*;
    use elf::*;
    match raw {
        R_386_NONE | R_386_TLS_DESC_CALL => (Inert, 0),
        R_386_32 => (Absolute, 4),
        R_386_GOTOFF => (Rebased, 4),
        R_386_PC32 => (Relative, 4),
        R_386_PLT32 => (Plt, 4),
        R_386_GOTPC => (GotBase, 4),
        R_386_GOT32 | R_386_GOT32X => (Slot, 4),
        R_386_TLS_IE | R_386_TLS_GOTIE | R_386_TLS_LE | R_386_TLS_GD | R_386_TLS_LDM | R_386_TLS_LDO_32 => (Inert, 4),
        R_386_TLS_IE_32 | R_386_TLS_LE_32 | R_386_TLS_DTPMOD32 | R_386_TLS_DTPOFF32 | R_386_TLS_TPOFF32 => (Inert, 4),
        R_386_TLS_GOTDESC => (Inert, 4),
        R_386_SIZE32 => (Size, 4),
        _ => (Unknown, 0),
    }
}

pub(super) fn is_table(kind: elf::SectionType) -> bool {
    matches!(kind, elf::SHT_REL | elf::SHT_RELA | elf::SHT_CREL)
}

/// If `header` is a relocation table, gives its entries to the section that they apply to.
pub(super) fn attach<Elf: FileHeader<Endian = LittleEndian>>(
    header: &Elf::SectionHeader,
    object: &mut Object,
) -> Result<()> {
    let host = header.sh_info(LE) as usize;
    if let Some((table, _)) = header.rela(LE, object.bytes)? {
        convert(object, host, false, table.iter().map(|entry| Crel::from_rela(entry, LE, false)))
    } else if let Some((table, _)) = header.rel(LE, object.bytes)? {
        convert(object, host, true, table.iter().map(|entry| Crel::from_rel(entry, LE)))
    } else if header.sh_type(LE) == elf::SHT_CREL {
        let (entries, has_addends) = decode_crel(header.data(LE, object.bytes)?, Elf::is_type_64_sized())?;
        convert(object, host, !has_addends, entries.into_iter())
    } else {
        Ok(())
    }
}

fn convert(
    object: &mut Object,
    host: usize,
    in_place: bool,
    entries: impl ExactSizeIterator<Item = Crel>,
) -> Result<()> {
    let is_64_bit = object.bitness == 64;
    let classify = |raw| if is_64_bit { classify_x86_64(raw) } else { classify_i386(raw) };
    let section =
        (object.sections.get_mut(host).filter(|section| !matches!(section.role, Role::Index | Role::Structure)))
            .ok_or_else(|| damaged!("a relocation table applies to section {host}, which cannot have one"))?;
    if !section.relocs.is_empty() {
        return Err(unsupported!("section {} has two relocation tables", section.label()));
    }
    let mut relocs = Vec::with_capacity(entries.len());
    for (index, entry) in (0..).zip(entries) {
        let (kind, size) = classify(entry.r_type);
        let field =
            usize::try_from(entry.r_offset).ok().and_then(|start| section.data.get(start..)?.get(..size.into()));
        let field = field.ok_or_else(|| damaged!("relocation {index} lies outside section {}", section.label()))?;
        if entry.r_sym as usize >= object.symbols.len() {
            return Err(damaged!("relocation {index} of {} names a symbol that does not exist", section.label()));
        }
        let addend = if in_place { read_int(field) } else { entry.r_addend };
        let raw = u16::try_from(entry.r_type.0).unwrap_or(u16::MAX);
        relocs.push(Reloc { addend, offset: entry.r_offset as u32, symbol: entry.r_sym, index, raw, kind, size });
    }
    if !relocs.is_sorted_by_key(|reloc| reloc.offset) {
        relocs.sort_by_key(|reloc| reloc.offset);
    }
    (section.relocs, section.addends_in_place) = (relocs.into(), in_place);
    Ok(())
}

/// Appends a table with some entries changed or dropped.
pub(super) fn append(
    out: &mut Vec<u8>,
    kind: elf::SectionType,
    table: &[u8],
    word: usize,
    SectionImage { relocs: moved, dropped, .. }: &SectionImage,
) -> Result<()> {
    let is_kept = |index: usize| dropped.binary_search(&(index as u32)).is_err();
    if kind == elf::SHT_CREL && moved.len() + dropped.len() > 0 {
        let (mut entries, has_addends) = decode_crel(table, word == 8)?;
        for reloc in moved {
            let entry = &mut entries[reloc.index as usize];
            (entry.r_offset, entry.r_addend) = (reloc.offset.0.into(), reloc.addend);
        }
        let entries: Vec<_> = (0..).zip(entries).filter(|&(index, _)| is_kept(index)).map(|(_, entry)| entry).collect();
        out.extend(encode_crel(&entries, has_addends, word == 8));
        return Ok(());
    }
    let words = if kind == elf::SHT_RELA { 3 } else { 2 };
    let start = out.len();
    out.extend_from_slice(table);
    for reloc in moved {
        let entry = &mut out[start + reloc.index as usize * words * word..][..words * word];
        write_uint(&mut entry[..word], reloc.offset.0.into());
        write_uint(&mut entry[2 * word..], reloc.addend as u64);
    }
    if !dropped.is_empty() {
        let all = out.split_off(start);
        out.extend(
            all.chunks(words * word).enumerate().filter(|&(index, _)| is_kept(index)).flat_map(|(_, entry)| entry),
        );
    }
    Ok(())
}

/// The entries, and whether they hold their addends. In a 32-bit file the deltas wrap at 32 bits.
pub(super) fn decode_crel(table: &[u8], wide: bool) -> Result<(Vec<Crel>, bool)> {
    let entries = CrelIterator::new(table)?;
    if entries.len() > table.len() {
        return Err(damaged!("a CREL table claims more entries than it has bytes"));
    }
    let has_addends = entries.is_rela();
    let mut entries = entries.collect::<Result<Vec<_>, _>>()?;
    for entry in entries.iter_mut().filter(|_| !wide) {
        (entry.r_offset, entry.r_addend) = ((entry.r_offset as u32).into(), (entry.r_addend as i32).into());
    }
    Ok((entries, has_addends))
}

/// After a header, each entry is one number that holds its distance from the last entry above a flag for each other
/// member that differs, and then those members' differences.
pub(super) fn encode_crel(entries: &[Crel], has_addends: bool, wide: bool) -> Vec<u8> {
    let shift = entries.iter().map(|entry| entry.r_offset.trailing_zeros()).fold(3, u32::min);
    let members = if has_addends { 3 } else { 2 };
    let header = (entries.len() as u64) << 3 | u64::from(has_addends) << 2 | u64::from(shift);
    let mut out = Vec::new();
    push_uleb(&mut out, header, uleb_len(header));
    let (mut last_offset, mut last) = (0, [0; 3]);
    for entry in entries {
        let now = [entry.r_sym.into(), entry.r_type.0.into(), entry.r_addend];
        let differences = (0..members).map(|nth| (nth, i64::wrapping_sub(now[nth], last[nth])));
        let differences = differences.filter(|&(_, difference)| difference != 0);
        let distance =
            (entry.r_offset.wrapping_sub(last_offset) & if wide { u64::MAX } else { u32::MAX.into() }) >> shift;
        let flags: u128 = differences.clone().map(|(nth, _)| 1 << nth).sum();
        push_leb(&mut out, (u128::from(distance) << members | flags) as i128, false);
        for (_, difference) in differences {
            push_leb(&mut out, difference.into(), true);
        }
        (last_offset, last) = (entry.r_offset, now);
    }
    out
}

/// A backward step in a CREL table needs more than 64 bits.
fn push_leb(out: &mut Vec<u8>, mut value: i128, signed: bool) {
    let last_byte = if signed { -64..64 } else { 0..128 };
    while !last_byte.contains(&value) {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8 & 0x7f);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crel_survives_a_round_trip_with_backward_steps() {
        let entry =
            |r_offset, r_sym, raw, r_addend| Crel { r_offset, r_sym, r_type: elf::RelocationType(raw), r_addend };
        let entries = [entry(8, 3, 2, -4), entry(4000, 1, 2, -4), entry(16, 900, 10, 1 << 30), entry(16, 900, 10, 0)];
        for wide in [false, true] {
            let (decoded, has_addends) = decode_crel(&encode_crel(&entries, true, wide), wide).unwrap();
            assert!(has_addends);
            assert_eq!(format!("{decoded:?}"), format!("{entries:?}"));
        }
    }
}
