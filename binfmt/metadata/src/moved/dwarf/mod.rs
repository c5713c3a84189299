//! Makes the DWARF of a linked file describe the copies of moved code.
//!
//! **Every entry of `.debug_info` keeps its offset.** So all that refers to an entry stays true unread: other entries,
//! expressions, type units, `.debug_names` and `.debug_pubnames`. Addresses are overwritten in their fields, and an entry whose code
//! is no longer in one piece takes a substitute abbreviation. Line programs, range lists, location lists and the
//! indexes of addresses are written anew. An address in an expression is a pointer's value, which does not change.
//!
//! A unit that cannot be converted is left as it is, and [`Immovable`] names its code, which must not move.

mod abbreviations;
mod contribution;
mod entries;
mod indexes;
mod lines;
mod lists;
mod scopes;
mod sections;
mod support;
mod translation;
mod unit;

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::constants::*;
use padfn_format::Reason;
use padfn_format::bytes::{usizes, write_uint};
use padfn_format::error::{Result, unsupported};
use padfn_format::image::Overlay;
use padfn_format::model::Object;
use padfn_format::move_map::MoveMap;
use rayon::prelude::*;

use crate::budget::Budget;
use entries::Converted;
use lines::Program;
use scopes::Scope;
use sections::{Kind, Sections, set_offset};
use support::{Obstacle, Units};
use translation::Translation;
use unit::{ADDRESS_SIZE, Unit, find};

/// Code whose debug information could not follow it.
pub struct Immovable(Vec<Obstacle>);

impl Immovable {
    /// Reads only the first entry of each unit.
    pub fn new(object: &Object) -> Self {
        let overlay = Overlay::default();
        let sections = Sections::new(object, &overlay);
        let mut all: Vec<_> = Units::read(&sections).classify().into_iter().filter_map(Result::err).flatten().collect();
        all.sort_by_key(|obstacle| obstacle.addresses.start);
        all.dedup_by(|next, last| {
            let overlaps = next.addresses.start < last.addresses.end;
            if overlaps {
                last.addresses.end = last.addresses.end.max(next.addresses.end);
            }
            overlaps
        });
        Self(all)
    }

    /// Why the code at some addresses has to stay.
    pub fn check(&self, code: Range<u64>) -> Result<(), Reason> {
        let next = self.0.get(self.0.partition_point(|obstacle| obstacle.addresses.end <= code.start));
        next.filter(|next| next.addresses.start < code.end).map_or(Ok(()), |obstacle| Err(obstacle.reason))
    }
}

/// Gives the overlay the debug sections that describe the output. They start from the bytes that it has so far.
pub fn follow(object: &Object, map: &MoveMap, overlay: &mut Overlay) -> Result<()> {
    for (kind, bytes) in convert(object, map, &Sections::new(object, overlay))? {
        if bytes.is_empty() { overlay.drop_section(kind.name()) } else { overlay.replace_section(kind.name(), bytes) }
    }
    Ok(())
}

/// The sections that change.
fn convert(object: &Object, map: &MoveMap, sections: &Sections) -> Result<BTreeMap<Kind, Vec<u8>>> {
    if sections.data(Kind::Info).is_empty() {
        return Ok(BTreeMap::new());
    }
    let (translation, all) = (Translation::new(object, map), Units::read(sections));
    let classified = all.classify();
    let mut output = Output::new(sections, classified.iter().any(Result::is_err));
    let units: Vec<Unit> = classified.into_iter().flatten().collect();
    let converted = output.convert_entries(&units, &translation, Budget::new(object))?;
    output.convert_lines(&units, &converted, &translation)?;
    output.add_abbreviations(&units, &converted)?;
    output.set_addresses(&converted)?;
    output.add_lists(&units, converted)?;
    let mut new = output.new;
    // An index that cannot be converted goes, as a debugger can do without it.
    new.insert(Kind::Aranges, indexes::convert_aranges(sections.data(Kind::Aranges), &translation).unwrap_or_default());
    new.insert(
        Kind::GdbIndex,
        indexes::convert_gdb_index(sections.data(Kind::GdbIndex), &translation).unwrap_or_default(),
    );
    new.retain(|&kind, bytes| bytes != sections.data(kind));
    Ok(new)
}

/// The new sections.
struct Output<'s> {
    sections: &'s Sections<'s>,
    new: BTreeMap<Kind, Vec<u8>>,
}

impl<'s> Output<'s> {
    /// With `keeps_tables`, new tables go behind the old ones, which some unit still needs.
    fn new(sections: &'s Sections, keeps_tables: bool) -> Self {
        let tables = [Kind::Line, Kind::Loc, Kind::Loclists, Kind::Ranges, Kind::Rnglists];
        Self { sections, new: tables.into_iter().filter(|_| !keeps_tables).map(|kind| (kind, Vec::new())).collect() }
    }

    fn section(&mut self, kind: Kind) -> &mut Vec<u8> {
        self.new.entry(kind).or_insert_with(|| self.sections.data(kind).to_vec())
    }

    /// Tells where in the section the bytes start.
    fn append(&mut self, kind: Kind, bytes: &[u8]) -> u64 {
        let section = self.section(kind);
        section.extend(bytes);
        (section.len() - bytes.len()) as u64
    }

    fn convert_entries(&mut self, units: &[Unit], translation: &Translation, budget: Budget) -> Result<Vec<Converted>> {
        let mut converted = Vec::with_capacity(units.len());
        for units in units.chunk_by(|one, next| one.header.section == next.header.section) {
            let kind = units[0].header.section;
            let (mut rest, mut rest_start) = (&mut self.section(kind)[..], 0);
            let mut jobs = Vec::with_capacity(units.len());
            for unit in units {
                let (bytes, own);
                bytes = usizes(&unit.header.bytes);
                (own, rest) = rest[bytes.start - rest_start..].split_at_mut(bytes.len());
                rest_start = bytes.end;
                jobs.push((unit, own));
            }
            let convert =
                |(unit, own)| entries::convert(unit, translation, budget, own).map_err(|it| it.within(kind.name()));
            converted.par_extend(jobs.into_par_iter().map(convert));
        }
        converted.into_iter().collect()
    }

    fn convert_lines(&mut self, units: &[Unit], converted: &[Converted], translation: &Translation) -> Result<()> {
        let mut users = BTreeMap::<u64, Vec<&Scope>>::new();
        for unit in converted {
            if let Some(lines) = find(&unit.root, DW_AT_stmt_list) {
                users.entry(lines.value).or_default().extend(&unit.scopes);
            }
        }
        let sections = self.sections;
        let convert = |(&offset, scopes): (&u64, &Vec<&Scope>)| {
            Ok((offset, lines::convert(&Program::read(sections, offset)?, scopes, translation)?))
        };
        let mut offsets = BTreeMap::new();
        for program in users.par_iter().map(convert).collect::<Vec<Result<_>>>() {
            let (old, bytes) = program.map_err(|error| error.within(Kind::Line.name()))?;
            offsets.insert(old, self.append(Kind::Line, &bytes));
        }
        for (unit, Converted { root, .. }) in units.iter().zip(converted) {
            if let Some(lines) = find(root, DW_AT_stmt_list) {
                set_offset(self.section(unit.header.section), &lines.field, offsets[&lines.value])?;
            }
            if let Some(macros) = find(root, DW_AT_macros).or(find(root, DW_AT_GNU_macros)) {
                self.set_lines_of_macros(macros.value, &offsets)?;
            }
        }
        Ok(())
    }

    /// A unit's macros name their files by its line program, whose offset may follow the version and the flags of their header.
    fn set_lines_of_macros(&mut self, macros: u64, offsets: &BTreeMap<u64, u64>) -> Result<()> {
        const HAS_LONG_OFFSETS: u8 = 1;
        const HAS_LINE_OFFSET: u8 = 2;
        let mut header = self.sections.at(Kind::Macro, macros)?;
        let (_version, flags) = (header.uint(2)?, header.u8()?);
        if flags & HAS_LINE_OFFSET != 0 {
            let (field, old) =
                header.spanned(|header| header.uint(if flags & HAS_LONG_OFFSETS != 0 { 8 } else { 4 }))?;
            if let Some(&new) = offsets.get(&old) {
                set_offset(self.section(Kind::Macro), &field, new)?;
            }
        }
        Ok(())
    }

    fn add_abbreviations(&mut self, units: &[Unit], converted: &[Converted]) -> Result<()> {
        let mut offsets = BTreeMap::new();
        for (unit, _) in units.iter().zip(converted).filter(|(_, converted)| converted.uses_substitutes) {
            let offset = *offsets.entry(unit.header.table).or_insert_with(|| {
                let section = self.section(Kind::Abbrev);
                let offset = section.len() as u64;
                unit.table.write_extended(section);
                offset
            });
            set_offset(self.section(unit.header.section), &unit.header.table_field, offset)?;
        }
        Ok(())
    }

    fn set_addresses(&mut self, converted: &[Converted]) -> Result<()> {
        let mut slots = BTreeMap::new();
        for (&slot, &address) in converted.iter().flat_map(|unit| &unit.slots) {
            if slots.insert(slot, address).is_some_and(|other| other != address) {
                return Err(unsupported!(
                    "two units share an entry of .debug_addr, and need different addresses in it"
                ));
            }
            // The old address has been read from there.
            write_uint(&mut self.section(Kind::Addr)[slot as usize..][..ADDRESS_SIZE.into()], address);
        }
        Ok(())
    }

    fn add_lists(&mut self, units: &[Unit], converted: Vec<Converted>) -> Result<()> {
        for (unit, converted) in units.iter().zip(converted) {
            for lists in converted.lists {
                let start = self.append(lists.section, &lists.bytes);
                for reference in lists.references {
                    set_offset(self.section(unit.header.section), &reference.field, start + reference.offset)?;
                }
            }
        }
        Ok(())
    }
}
