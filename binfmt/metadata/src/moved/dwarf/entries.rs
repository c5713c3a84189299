//! Converts the entries of one unit. Each keeps its offset and its size.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use gimli::constants::*;
use padfn_format::bytes::{push_uleb, uleb_len, usizes, write_uint};
use padfn_format::error::{Result, unsupported};

use super::abbreviations::{Abbreviation, Substitute};
use super::contribution::{Contribution, Indexed, Lists, Reference};
use super::lists::{self, Entry};
use super::scopes::{Scope, Scopes};
use super::sections::push_uint;
use super::translation::{Live, Translation};
use super::unit::{ADDRESS_SIZE, Attribute, ListKind, Shape, Unit, find, is_address, is_indexed_address, shape};
use crate::budget::Budget;

/// What a unit's conversion needs of other sections.
pub(super) struct Converted {
    /// The attributes of the first entry, with their old values, in their new fields.
    pub root: Vec<Attribute>,
    pub lists: [Contribution; 2],
    /// New addresses, by their offsets in `.debug_addr`.
    pub slots: BTreeMap<u64, u64>,
    pub uses_substitutes: bool,
    /// Of the old code.
    pub scopes: Vec<Scope>,
}

/// An entry that holds an address of code.
struct Placed<'t> {
    bytes: Range<u32>,
    abbreviation: &'t Abbreviation<'t>,
    attributes: Vec<Attribute>,
    is_root: bool,
}

/// Where a list that has been converted stands.
#[derive(Clone, Copy)]
struct Written {
    list: u64,
    views: u64,
}

struct Converter<'c> {
    unit: &'c Unit<'c>,
    translation: &'c Translation<'c>,
    /// The unit's new bytes.
    out: &'c mut [u8],
    root: Vec<Attribute>,
    /// By [`ListKind`].
    lists: [Lists; 2],
    /// By the old list's kind and offset, the offset of its views, and whether it is the unit's own.
    written: HashMap<(ListKind, u32, Option<u64>, bool), Written>,
    slots: BTreeMap<u64, u64>,
    uses_substitutes: bool,
    budget: Budget,
}

/// `out` starts as a copy of the unit.
pub(super) fn convert(unit: &Unit, translation: &Translation, budget: Budget, out: &mut [u8]) -> Result<Converted> {
    let mut converter = Converter {
        unit,
        translation,
        out,
        root: unit.root.clone(),
        lists: Default::default(),
        written: HashMap::default(),
        slots: BTreeMap::new(),
        uses_substitutes: false,
        budget,
    };
    let (mut placed, scopes) = converter.walk()?;
    // Entries may share a slot of `.debug_addr` and now need different addresses. The first gets the slot, so those that have
    // no other way to say it go first.
    placed.sort_by_key(|entry| match entry.abbreviation.tag {
        DW_TAG_call_site | DW_TAG_GNU_call_site => 0,
        _ if find(&entry.attributes, DW_AT_high_pc).is_none() && !entry.is_root => 1,
        _ => 2,
    });
    for entry in &placed {
        converter.place(entry)?;
    }
    converter.renumber_lists();
    let Converter { mut lists, slots, uses_substitutes, root, .. } = converter;
    let lists = ListKind::ALL.map(|kind| {
        let base_field = find(&root, kind.base_attribute()).map(|base| base.field.clone());
        std::mem::take(&mut lists[kind as usize]).finish(kind.section(unit.header.version), unit.header, base_field)
    });
    Ok(Converted { root, lists, slots, uses_substitutes, scopes })
}

impl<'c> Converter<'c> {
    fn field(&mut self, field: &Range<u32>) -> &mut [u8] {
        let start = self.unit.header.bytes.start;
        &mut self.out[usizes(&(field.start - start..field.end - start))]
    }

    /// Gathers the entries that hold addresses or name lists, and the scopes.
    fn walk(&mut self) -> Result<(Vec<Placed<'c>>, Vec<Scope>)> {
        let Unit { header, table, sections, .. } = *self.unit;
        let (mut cursor, mut attributes) = (header.entries(sections)?, Vec::new());
        let (root, mut placed, mut scopes) = (cursor.offset(), Vec::new(), Scopes::new(header.bytes.start));
        while !cursor.is_empty() {
            let (bytes, abbreviation) = cursor.spanned(|cursor| header.entry(cursor, table, &mut attributes))?;
            let Some(abbreviation) = abbreviation else {
                scopes.leave();
                continue;
            };
            let (is_root, mut is_placed, mut ranges) = (bytes.start == root, false, Vec::new());
            for attribute in &attributes {
                is_placed |= Substitute::omits(attribute.name) || attribute.name == DW_AT_entry_pc;
                if attribute.name == DW_AT_ranges && ListKind::of(attribute.name, attribute.form, header).is_some() {
                    ranges = self.read(ListKind::Ranges, attribute)?.into_iter().filter_map(|it| it.range).collect();
                }
            }
            if is_placed {
                ranges.extend(self.unit.bounds(&attributes)?);
            }
            scopes.enter(bytes.start, abbreviation, &attributes, ranges);
            if is_placed {
                // readelf warns unless the first entry with a location list has the section's first.
                if let Some(base) = find(&attributes, DW_AT_frame_base)
                    && let Some(kind) = ListKind::of(base.name, base.form, header)
                {
                    self.follow_list(kind, base, None, is_root)?;
                }
                placed.push(Placed { bytes, abbreviation, attributes: attributes.clone(), is_root });
            } else {
                self.follow_lists(&attributes, is_root)?;
            }
        }
        Ok((placed, scopes.finish()))
    }

    fn read(&mut self, kind: ListKind, attribute: &Attribute) -> Result<Vec<Entry<'c>>> {
        let (bytes, entries) = self.unit.list(kind, attribute)?.spanned(|list| lists::read(self.unit, kind, list))?;
        self.budget.spend(bytes.len() as u32)?;
        Ok(entries)
    }

    /// A unit also covers old code that may still run, which keeps its lines. A function or a block covers only the copy:
    /// with both, gdb would put the breakpoints of each line in the old code alone.
    fn ranges(&self, old: &[Range<u64>], is_root: bool) -> Vec<Range<u64>> {
        if is_root { self.translation.ranges(old, Live::Kept) } else { self.translation.scope(old) }
    }

    fn write_ranges(&mut self, ranges: Vec<Range<u64>>) -> u64 {
        let out = &mut self.lists[ListKind::Ranges as usize].bytes;
        let offset = out.len() as u64;
        lists::write(self.unit, ListKind::Ranges, &ranges.into_iter().map(Entry::from).collect::<Vec<_>>(), out);
        offset
    }

    /// Converts the lists that an entry names.
    fn follow_lists(&mut self, attributes: &[Attribute], is_root: bool) -> Result<()> {
        for attribute in attributes {
            let Some(kind) = ListKind::of(attribute.name, attribute.form, self.unit.header) else { continue };
            let views = find(attributes, DW_AT_GNU_locviews).filter(|_| attribute.name == DW_AT_location);
            let written = self.follow_list(kind, attribute, views.map(|views| views.value), is_root)?;
            let (lists, field) = (&mut self.lists[kind as usize], attribute.field.clone());
            lists.references.extend(views.map(|it| Reference { field: it.field.clone(), offset: written.views }));
            if matches!(attribute.form, DW_FORM_rnglistx | DW_FORM_loclistx) {
                let unnamed = Indexed { offset: written.list, fields: Vec::new() };
                lists.indexed.entry(attribute.value).or_insert(unnamed).fields.push(field);
            } else {
                lists.references.push(Reference { field, offset: written.list });
            }
        }
        Ok(())
    }

    fn follow_list(&mut self, kind: ListKind, name: &Attribute, views: Option<u64>, is_root: bool) -> Result<Written> {
        let key = (kind, self.unit.list(kind, name)?.offset(), views, is_root);
        if let Some(&written) = self.written.get(&key) {
            return Ok(written);
        }
        let mut entries = self.read(kind, name)?;
        let written = if kind == ListKind::Ranges {
            let old: Vec<_> = entries.into_iter().filter_map(|entry| entry.range).collect();
            Written { list: self.write_ranges(self.ranges(&old, is_root)), views: 0 }
        } else {
            if let Some(views) = views {
                lists::read_views(&mut entries, self.unit.sections.at(kind.section(self.unit.header.version), views)?)?;
            }
            let (entries, out) =
                (lists::follow_locations(entries, self.translation), &mut self.lists[kind as usize].bytes);
            let start = out.len() as u64;
            if views.is_some() {
                lists::write_views(&entries, out);
            }
            let list = out.len() as u64;
            lists::write(self.unit, kind, &entries, out);
            Written { list, views: start }
        };
        self.written.insert(key, written);
        Ok(written)
    }

    /// The new table holds only the lists that the unit names. They keep their order, so no index grows.
    fn renumber_lists(&mut self) {
        for kind in ListKind::ALL {
            let indexed = std::mem::take(&mut self.lists[kind as usize].indexed);
            for (index, list) in (0..).zip(indexed.values()) {
                list.fields.iter().for_each(|field| self.set_uleb(field, index));
            }
            self.lists[kind as usize].indexed = indexed;
        }
    }

    fn set_uleb(&mut self, field: &Range<u32>, value: u64) {
        let mut bytes = Vec::new();
        push_uleb(&mut bytes, value, field.len() as u32);
        self.field(field).copy_from_slice(&bytes);
    }

    /// Gives an attribute a new address or constant. False if it cannot hold it.
    fn set(&mut self, attribute: &Attribute, value: u64) -> Result<bool> {
        let size = attribute.field.len() as u32;
        match shape(attribute.form) {
            _ if is_indexed_address(attribute.form) => {
                return Ok(*self.slots.entry(self.unit.slot(attribute.value)?).or_insert(value) == value);
            }
            Some(Shape::Uleb) if uleb_len(value) <= size => self.set_uleb(&attribute.field, value),
            Some(Shape::Fixed(_)) if value.unbounded_shr(8 * size) == 0 => {
                write_uint(self.field(&attribute.field), value)
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Gives an entry the addresses of its copy.
    fn place(&mut self, entry: &Placed) -> Result<()> {
        let Placed { attributes, is_root, .. } = entry;
        let old = self.unit.bounds(attributes)?;
        let mut ranges = Vec::new();
        let fits = if let Some(old) = &old {
            ranges = self.ranges(std::slice::from_ref(old), *is_root);
            self.set_bounds(attributes, old, &ranges)?
        } else {
            // A unit's lone `DW_AT_low_pc` is only the base of its lists.
            *is_root || self.set_points(entry)?
        };
        if let Some(entry_pc) = find(attributes, DW_AT_entry_pc).filter(|_| !is_root) {
            self.set_entry_pc(entry_pc, old.map(|old| old.start), ranges.first().map(|new| new.start))?;
        }
        if fits { self.follow_lists(attributes, *is_root) } else { self.substitute(entry, ranges) }
    }

    fn set_bounds(&mut self, attributes: &[Attribute], old: &Range<u64>, new: &[Range<u64>]) -> Result<bool> {
        let (Some(low), Some(high), [new]) = (find(attributes, DW_AT_low_pc), find(attributes, DW_AT_high_pc), new)
        else {
            return Ok(false);
        };
        if new == old && !is_indexed_address(low.form) {
            return Ok(true);
        }
        let high_value = if is_address(high.form) { new.end } else { new.end.saturating_sub(new.start) };
        Ok(self.set(low, new.start)? && self.set(high, high_value)?)
    }

    /// Sets the addresses of a label or a call site. One that has no copy stays true of the old code.
    fn set_points(&mut self, entry: &Placed) -> Result<bool> {
        let mut fits = true;
        for attribute in entry.attributes.iter().filter(|it| Substitute::omits(it.name) && is_address(it.form)) {
            let old = self.unit.address(attribute)?;
            let is_return = attribute.name == DW_AT_call_return_pc || entry.abbreviation.tag == DW_TAG_GNU_call_site;
            let new = if is_return { self.translation.end(old) } else { self.translation.start(old) };
            fits &= self.set(attribute, new.unwrap_or(old))?;
        }
        Ok(fits)
    }

    /// As a constant, the entry counts from the start of the scope's first range.
    fn set_entry_pc(&mut self, attribute: &Attribute, old_start: Option<u64>, new_start: Option<u64>) -> Result<()> {
        if is_address(attribute.form) {
            let old = self.unit.address(attribute)?;
            self.set(attribute, self.translation.start(old).or(self.translation.end(old)).unwrap_or(old))?;
        } else if let Some((old, new)) = old_start.zip(new_start)
            && let Some(entry) = self.translation.start(old.saturating_add(attribute.value))
            && !(entry >= new && self.set(attribute, entry - new)?)
        {
            self.set(attribute, 0)?;
        }
        Ok(())
    }

    /// Writes an entry anew, with its abbreviation's substitute.
    fn substitute(&mut self, entry: &Placed, ranges: Vec<Range<u64>>) -> Result<()> {
        let no_room = || unsupported!("the entry at {:#x} has no room for the ranges of moved code", entry.bytes.start);
        let substitute = entry.abbreviation.substitute.ok_or_else(no_room)?;
        let mut kept: Vec<_> = entry.attributes.iter().filter(|it| !Substitute::omits(it.name)).cloned().collect();
        let mut body = Vec::new();
        kept.iter().for_each(|attribute| body.extend(&*self.field(&attribute.field)));
        let (ranges_at, offset_size) = (body.len() as u32, self.unit.header.offset_size);
        if substitute.has_ranges {
            push_uint(&mut body, 0, offset_size);
        }
        if substitute.has_entry_pc {
            push_uint(&mut body, ranges.first().map_or(0, |first| first.start), ADDRESS_SIZE);
        }
        let spare = |code: u64| entry.bytes.len().checked_sub(uleb_len(code) as usize + body.len());
        let code = match spare(substitute.code) {
            Some(filler @ 1..) => {
                body.resize(body.len() + filler - 1, b' ');
                body.push(0);
                substitute.code
            }
            Some(0) if substitute.has_tight_twin && spare(substitute.code + 1) == Some(0) => substitute.code + 1,
            _ => return Err(no_room()),
        };
        let body_start = entry.bytes.end - body.len() as u32;
        self.set_uleb(&(entry.bytes.start..body_start), code);
        self.field(&(body_start..entry.bytes.end)).copy_from_slice(&body);
        self.uses_substitutes = true;
        if substitute.has_ranges {
            let field = body_start + ranges_at..body_start + ranges_at + u32::from(offset_size);
            let offset = self.write_ranges(ranges);
            self.lists[ListKind::Ranges as usize].references.push(Reference { field, offset });
        }
        let mut at = body_start;
        for attribute in &mut kept {
            attribute.field = at..at + attribute.field.len() as u32;
            at = attribute.field.end;
        }
        if entry.is_root {
            self.root.clone_from(&kept);
        }
        self.follow_lists(&kept, entry.is_root)
    }
}
