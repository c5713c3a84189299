//! Sends everything that names or measures code through the layout's map.

mod encoding;
pub mod fields;

use padfn_format::bytes::{read_uint, write_uint};
use padfn_format::image::{Image, MovedReloc, MovedSymbol, SectionImage};
use padfn_format::model::{Object, Pinned, Reloc, SymbolKind};
use padfn_format::place::{New, Place, SectionId, Side};
use padfn_format::sorted::Sorted;
use padfn_lift::Analysis;
use padfn_metadata::Description;
use rayon::prelude::*;

use crate::assembler::map::Maps;

/// `code` holds the new bytes of the sections that `maps` moves, and `is_removed` tells the bytes of the input that
/// go. On failure, the ranges that must be pinned too.
pub fn retarget(
    object: &Object,
    analysis: &Analysis,
    description: &Description,
    maps: &mut Maps,
    code: impl Iterator<Item = (SectionId, Vec<u8>)>,
    is_removed: impl Fn(Place) -> bool + Sync,
) -> Result<Image, Vec<Pinned>> {
    let mut image = Image::unchanged(object);
    fields::rewrite(object, &description.fields, maps, &mut image)?;
    for (id, data) in code {
        image.sections[id.index()].data = Some(data);
    }
    image.symbols = symbols(object, maps);
    let sections = image.sections.par_iter_mut().with_min_len(object.grain()).enumerate();
    sections.for_each(|(index, changed)| {
        relocations(object, analysis, &description.ends, maps, SectionId(index as u32), changed, &is_removed)
    });
    Ok(image)
}

fn symbols(object: &Object, maps: &Maps) -> Vec<MovedSymbol> {
    let moved = (0..).zip(&object.symbols).filter_map(|(index, symbol)| {
        let (map, is_section) = (maps.of(symbol.section?), symbol.kind == SymbolKind::Section);
        let start = if is_section { 0 } else { map.shift(symbol.value, Side::Start) };
        let end = if symbol.size == 0 {
            start
        } else if is_section && symbol.size == object.section(symbol.section?).len().into() {
            map.growth()
        } else {
            map.shift(symbol.value.saturating_add_unsigned(symbol.size), Side::End)
        };
        let value = New(u32::try_from(symbol.value.saturating_add(start)).ok()?);
        (start != 0 || end != 0).then(|| MovedSymbol {
            index,
            value,
            size: symbol.size.saturating_add_signed(end - start),
        })
    });
    moved.collect()
}

/// How much a relocation's addend changes. Its base keeps its distance from the field, so only the target and the
/// symbol count.
pub(crate) fn addend_change(
    object: &Object,
    maps: &Maps,
    reloc: &Reloc,
    bias: impl Fn() -> i64,
    is_end: impl Fn() -> bool,
) -> i64 {
    let symbol = object.symbol_of(reloc);
    let Some(map) = symbol.section.map(|section| maps.of(section)).filter(|map| !map.is_identity()) else { return 0 };
    let Some((_, target)) = object.aim(reloc, bias()) else { return 0 };
    let origin = if symbol.kind == SymbolKind::Section { 0 } else { map.shift(symbol.value, Side::Start) };
    map.shift(target, if is_end() { Side::End } else { Side::Start }) - origin
}

fn relocations(
    object: &Object,
    analysis: &Analysis,
    ends: &Sorted<Place>,
    maps: &Maps,
    id: SectionId,
    changed: &mut SectionImage,
    is_removed: impl Fn(Place) -> bool,
) {
    let (section, map) = (object.section(id), maps.of(id));
    let mut moved = Vec::new();
    for (index, reloc) in section.relocs.iter().enumerate() {
        if is_removed(id.at(reloc.offset)) {
            changed.dropped.push(reloc.index);
            continue;
        }
        let is_end = || !ends.at(id.at(reloc.offset)).is_empty();
        let change = addend_change(object, maps, reloc, || analysis.bias(id, index), is_end);
        let offset = if map.is_identity() { New(reloc.offset) } else { map.byte(reloc.offset) };
        if change != 0 && section.addends_in_place {
            let field = &mut changed.data.get_or_insert_with(|| section.data.to_vec())[offset.0 as usize..]
                [..reloc.size.into()];
            write_uint(field, read_uint(field).wrapping_add_signed(change));
        }
        if change != 0 || offset.0 != reloc.offset {
            moved.reserve_exact(section.relocs.len() - index);
            moved.push(MovedReloc { index: reloc.index, offset, addend: reloc.addend.wrapping_add(change) });
        }
    }
    changed.relocs = moved;
    changed.dropped.sort_unstable();
}
