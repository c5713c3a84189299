//! The facts of DWARF: every attribute of every entry, every line row, and the address ranges.

use std::convert::Infallible;

use gimli::constants::*;
use gimli::{
    AttributeValue, DebugAranges, DebugInfo, DebuggingInformationEntry, LittleEndian, Reader, UnitHeader, UnitRef,
};
use padfn_format::bytes::Slice;
use padfn_format::model::{Dwarf, Object, Role};
use padfn_metadata::dwo::Dwo;

use super::facts::{Facts, Kind};
use super::relocated::Relocated;

fn load<'a>(section: impl Fn(Role) -> Option<&'a [u8]>, split: bool) -> gimli::Dwarf<Slice<'a>> {
    let Ok(dwarf) = gimli::Dwarf::load(|id| {
        let name = if split { id.dwo_name() } else { Some(id.name()) };
        let data = name.and_then(|name| Role::of_metadata(name.as_bytes())).and_then(&section);
        Ok::<_, Infallible>(Slice::new(data.unwrap_or_default(), LittleEndian))
    });
    dwarf
}

/// A skeleton with neither an identifier nor a file's name holds its whole unit.
fn has_partner(unit: &gimli::Unit<Slice>) -> bool {
    unit.dwo_id.is_some_and(|id| id.0 != 0 || unit.dwo_name().is_ok_and(|name| name.is_some()))
}

/// The units of one file.
pub(super) struct Units<'l> {
    object: &'l Object<'l>,
    dwarf: gimli::Dwarf<Slice<'l>>,
    /// Each with the `.dwo` file that holds the rest of it, if there is one.
    list: Vec<(UnitHeader<Slice<'l>>, Option<&'l [u8]>)>,
    /// False if a header cannot be read.
    pub are_whole: bool,
}

impl<'l> Units<'l> {
    pub fn new(file: &'l Relocated, dwos: &'l [Dwo]) -> Self {
        let dwarf = load(|role| Some(file.sections(role).next()?.1), false);
        let sections = file.sections(Role::Dwarf(Dwarf::Info));
        let mut later = dwos.iter().peekable();
        let with_dwo = |header| {
            let is_skeleton = |_: &&Dwo| dwarf.unit(header).is_ok_and(|unit| has_partner(&unit));
            (header, later.next_if(is_skeleton).and_then(|dwo| dwo.file.as_deref()))
        };
        let mut are_whole = true;
        let headers = sections.flat_map(|(_, info)| DebugInfo::new(info, LittleEndian).units());
        let list = headers.map_while(|header| header.inspect_err(|_| are_whole = false).ok()).map(with_dwo).collect();
        Self { object: file.object, dwarf, list, are_whole }
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn read(&self, facts: &mut Facts, nth: usize) -> gimli::Result<()> {
        facts.topic = "debug entries";
        let (header, file) = self.list[nth];
        let mut unit = self.dwarf.unit(header)?;
        if has_absolute_locations(self.object, unit.unit_ref(&self.dwarf))? {
            unit.low_pc = 0;
        }
        let unit = unit.unit_ref(&self.dwarf);
        entries(facts, unit)?;
        lines(facts, unit)?;
        if unit.dwo_id.is_some() {
            split_unit(facts, unit, file.and_then(|file| Object::read(file).ok()).as_ref().unwrap_or(self.object))?;
        }
        Ok(())
    }
}

/// gimli reaches a list by its offset alone, but other readers step from header to header.
pub(super) fn list_headers(facts: &mut Facts, file: &Relocated) -> gimli::Result<()> {
    facts.topic = "headers of debug lists";
    for (_, data) in [Dwarf::Loclists, Dwarf::Rnglists].into_iter().flat_map(|kind| file.sections(Role::Dwarf(kind))) {
        let mut rest = Slice::new(data, LittleEndian);
        while !rest.is_empty() {
            let (length, _) = rest.read_initial_length()?;
            facts.value(rest.split(length)?.read_u64()?);
        }
    }
    Ok(())
}

/// In strict DWARF 2, GCC gives a unit with several code sections a base address, and then lists that do not count from it.
fn has_absolute_locations(object: &Object, unit: UnitRef<Slice>) -> gimli::Result<bool> {
    let lists = object.sections_with(Role::Dwarf(Dwarf::Loc)).next().filter(|_| unit.header.version() == 2);
    let Some((_, lists)) = lists else { return Ok(false) };
    let mut entries = unit.entries();
    while let Some(entry) = entries.next_dfs()? {
        for attribute in entry.attrs() {
            if let AttributeValue::LocationListsRef(list) = attribute.value() {
                return Ok(lists.reloc_at(list.0 as u32).is_some());
            }
        }
    }
    Ok(false)
}

fn split_unit<'a>(facts: &mut Facts, skeleton: UnitRef<Slice<'a>>, file: &Object) -> gimli::Result<()> {
    facts.topic = "split debug entries";
    let mut dwarf = load(|role| Some(&*file.sections_with(role).next()?.1.data), true);
    dwarf.make_dwo(skeleton.dwarf);
    for (_, info) in file.sections_with(Role::SplitDwarf(Dwarf::Info)) {
        let mut headers = DebugInfo::new(&info.data, LittleEndian).units();
        while let Some(header) = headers.next()? {
            let mut unit = dwarf.unit(header)?;
            if unit.dwo_id == skeleton.dwo_id {
                unit.copy_relocated_attributes(&skeleton);
                entries(facts, unit.unit_ref(&dwarf))?;
            }
        }
    }
    Ok(())
}

/// Where each entry starts. Entries may move, so a reference counts by its target's position among them.
fn entry_offsets(unit: UnitRef<Slice>) -> gimli::Result<Vec<gimli::UnitOffset>> {
    let (mut entries, mut offsets) = (unit.entries_raw(None)?, Vec::new());
    while !entries.is_empty() {
        offsets.push(entries.next_offset());
        if let Some(abbreviation) = entries.read_abbreviation()? {
            entries.skip_attributes(abbreviation.attributes())?;
        }
    }
    Ok(offsets)
}

fn entries(facts: &mut Facts, unit: UnitRef<Slice>) -> gimli::Result<()> {
    let offsets = entry_offsets(unit)?;
    let mut entries = unit.entries();
    while let Some(entry) = entries.next_dfs()? {
        facts.value((entry.depth(), entry.tag()));
        for attribute in entry.attrs() {
            facts.value(attribute.name());
            if let AttributeValue::UnitRef(target) = attribute.raw_value() {
                facts.value(offsets.binary_search(&target));
            } else if !matches!(attribute.name(), DW_AT_dwo_name | DW_AT_GNU_dwo_name | DW_AT_GNU_dwo_id) {
                value(facts, unit, entry, attribute.name(), attribute.value())?;
            }
        }
    }
    Ok(())
}

fn value<'a>(
    facts: &mut Facts,
    unit: UnitRef<Slice<'a>>,
    entry: &DebuggingInformationEntry<Slice<'a>>,
    name: DwAt,
    value: AttributeValue<Slice<'a>>,
) -> gimli::Result<()> {
    let low_pc = || entry.attr_value(DW_AT_low_pc).map_or(Ok(None), |low_pc| unit.attr_address(low_pc));
    if let Some(address) = unit.attr_address(value)? {
        match name {
            DW_AT_high_pc => facts.range(low_pc()?.unwrap_or(address), address),
            _ => facts.address(Kind::Position, address),
        }
    } else if let (DW_AT_high_pc | DW_AT_entry_pc | DW_AT_start_scope, Some(length)) = (name, value.udata_value()) {
        let start = low_pc()?.unwrap_or(0);
        facts.range(start, start.wrapping_add(length));
    } else if let Some(mut ranges) = unit.attr_ranges(value)? {
        while let Some(range) = ranges.next()? {
            facts.range(range.begin, range.end);
        }
    } else if let Some(mut locations) = unit.attr_locations(value)? {
        while let Some(location) = locations.next()? {
            facts.range(location.range.begin, location.range.end);
            facts.expression(location.data, unit.encoding());
        }
    } else if let Ok(text) = unit.attr_string(value) {
        facts.value(text.slice());
    } else {
        use AttributeValue::*;
        match value {
            Exprloc(expression) => facts.expression(expression, unit.encoding()),
            Block(bytes) => facts.value(bytes.slice()),
            // These may move. What they lead to is compared in its turn.
            SecOffset(_) | DebugLineRef(_) | DebugLocListsBase(_) | DebugRngListsBase(_) | DebugInfoRef(_) => {}
            _ if name == DW_AT_GNU_locviews => {}
            Flag(flag) => facts.value(flag),
            FileIndex(index) => facts.value(index),
            other => match other.sdata_value() {
                Some(number) => facts.value((std::mem::discriminant(&other), number)),
                None => facts.value(format!("{other:?}")),
            },
        }
    }
    Ok(())
}

fn lines(facts: &mut Facts, unit: UnitRef<Slice>) -> gimli::Result<()> {
    let Some(program) = unit.line_program.clone() else { return Ok(()) };
    let topic = std::mem::replace(&mut facts.topic, "line tables");
    let text = |name| unit.attr_string(name).ok().map(|name| name.slice());
    for &directory in program.header().include_directories() {
        facts.value(text(directory));
    }
    for file in program.header().file_names() {
        facts.value((text(file.path_name()), file.directory_index(), file.md5()));
    }
    let mut rows = program.rows();
    while let Some((_, row)) = rows.next_row()? {
        facts.address(if row.end_sequence() { Kind::Position } else { Kind::Start }, row.address());
        let column = if let gimli::ColumnType::Column(column) = row.column() { column.get() } else { 0 };
        let flags = (row.is_stmt(), row.prologue_end(), row.epilogue_begin(), row.end_sequence());
        facts.value((row.file_index(), row.line(), column, row.discriminator(), flags));
    }
    facts.topic = topic;
    Ok(())
}

pub(super) fn aranges(facts: &mut Facts, file: &Relocated) -> gimli::Result<()> {
    facts.topic = "address ranges";
    for (_, data) in file.sections(Role::Dwarf(Dwarf::Aranges)) {
        let mut headers = DebugAranges::new(data, LittleEndian).headers();
        while let Some(header) = headers.next()? {
            let mut entries = header.entries();
            while let Some(entry) = entries.next()? {
                facts.range(entry.range().begin, entry.range().end);
            }
        }
    }
    Ok(())
}
