//! Pairs the sections of a linked file with those of an output that has gained some, and so numbers them differently.
//!
//! If code has moved, and only then, the sections that describe the old code for tools may be written anew or dropped. None of
//! those is loaded, so the program cannot tell.

use foldhash::{HashMap, HashSet};
use object::elf;
use padfn_format::model::{Format, Object, Role, Section};
use padfn_format::move_map::MAP_SECTION;
use padfn_format::place::SectionId;

use super::{BUILD_ID_NOTE, Mismatch, PROBE_NOTES, is_loaded, require, section_type};

/// The sections that may be replaced by a copy. The original then stays at its address, under another name.
pub(super) const COPIED_SECTIONS: [&[u8]; 3] = [b".eh_frame", b".eh_frame_hdr", BUILD_ID_NOTE];
/// The link to a separate debug file, and the symbols that stand in for one. They would mislead a tool about moved code.
const DEBUG_LINKS: [&[u8]; 2] = [b".gnu_debuglink", b".gnu_debugdata"];
/// Indices of the debug information, which a debugger can do without.
const DEBUG_INDICES: [&[u8]; 2] = [b".gdb_index", b".debug_names"];
const SYMBOL_TABLES: [&[u8]; 2] = [b".symtab", b".strtab"];

pub(crate) struct Pairing {
    /// By section of the input: its index in the output, unless it was dropped.
    twins: Vec<Option<usize>>,
    /// The indices of the sections that only the output has.
    pub added: Vec<usize>,
    /// The output has a new map of moved code.
    pub has_moved_code: bool,
}

impl Pairing {
    pub fn new(old: &Object, new: &Object) -> Result<Self, Mismatch> {
        let count_maps = |object: &Object| {
            object.sections.iter().filter(|section| section.name.starts_with(MAP_SECTION.as_bytes())).count()
        };
        let can_move = |object: &Object| object.is_linked() && (object.format, object.bitness) == (Format::Elf64, 64);
        let has_moved_code = can_move(old) && can_move(new) && count_maps(new) > count_maps(old);
        if new.sections.len() <= old.sections.len() && !has_moved_code {
            return Ok(Self { twins: (0..new.sections.len()).map(Some).collect(), added: Vec::new(), has_moved_code });
        }
        let old_names: HashSet<_> = old.sections.iter().map(|section| section.name).collect();
        let mut unpaired: HashMap<_, Vec<_>> = HashMap::default();
        for (index, section) in new.sections.iter().enumerate() {
            unpaired.entry(section.name).or_default().push(index);
        }
        let mut twins = Vec::new();
        for section in &old.sections {
            let is_retired = |other: &&Section| {
                (other.address, other.len()) == (section.address, section.len())
                    && !old_names.contains(other.name)
                    && other.label().contains(".old")
            };
            let retired =
                COPIED_SECTIONS.contains(&section.name).then(|| new.sections.iter().find(is_retired)).flatten();
            let namesakes = unpaired.get_mut(retired.unwrap_or(section).name).filter(|namesakes| !namesakes.is_empty());
            let twin = namesakes.map(|namesakes| {
                let in_place = namesakes.iter().position(|&index| new.sections[index].address == section.address);
                namesakes.remove(in_place.unwrap_or(0))
            });
            let (must_go, may_go) = (has_moved_code && is_stale(old, section), DEBUG_INDICES.contains(&section.name));
            require(twin.is_none() || !must_go, || Mismatch::StaleSection(section.label().into()))?;
            let is_dispensable = must_go || has_moved_code && may_go && !is_loaded(section);
            require(twin.is_some() || is_dispensable, || Mismatch::MissingSection(section.label().into()))?;
            twins.push(twin);
        }
        let mut added: Vec<_> = unpaired.into_values().flatten().collect();
        added.sort_unstable();
        Ok(Self { twins, added, has_moved_code })
    }

    /// The output's index for a section of the input.
    pub(super) fn twin(&self, index: usize) -> Option<usize> {
        *self.twins.get(index)?
    }

    /// The input's and the output's index of each section that both have.
    pub(super) fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        self.twins.iter().enumerate().filter_map(|(index, &twin)| Some((index, twin?)))
    }

    /// Whether a section of either file is one that is written anew when code moves, and code has moved.
    pub(super) fn is_rewritten(&self, section: &Section) -> bool {
        self.has_moved_code && !is_loaded(section) && (is_for_debuggers(section) || section.name == PROBE_NOTES)
    }

    /// Whether the output may have gained a section although it is not loaded.
    pub(super) fn may_add_unloaded(&self, section: &Section) -> bool {
        let is_map = section.name.starts_with(MAP_SECTION.as_bytes());
        self.has_moved_code && !is_loaded(section) && (is_for_debuggers(section) || is_map)
    }

    /// The output with the twins of the input's sections first, so that a place means the same in both files. A section that was
    /// dropped is empty.
    pub fn renumbered<'a>(&self, old: &Object, new: &Object<'a>) -> Object<'a> {
        let order: Vec<_> = self.twins.iter().copied().chain(self.added.iter().copied().map(Some)).collect();
        let mut ids = vec![SectionId(0); new.sections.len()];
        (0..)
            .zip(&order)
            .filter_map(|(id, &index)| Some((id, index?)))
            .for_each(|(id, index)| ids[index] = SectionId(id));
        let renumber = |id: &mut SectionId| *id = ids[id.index()];
        let mut object = new.clone();
        let empty = || Section::new(b"", Role::Structure, Vec::new().into());
        let mut take = |index: usize| std::mem::replace(&mut object.sections[index], empty());
        object.sections = order.iter().map(|index| index.map_or_else(empty, &mut take)).collect();
        for symbol in &mut object.symbols {
            let Some(id) = &mut symbol.section else { continue };
            renumber(id);
            // A symbol outside its section does not move with it.
            let section = &object.sections[id.index()];
            if let Some(twin) =
                old.sections.get(id.index()).filter(|_| !(0..=section.len().into()).contains(&symbol.value))
            {
                symbol.value = symbol.value.wrapping_add(section.address.wrapping_sub(twin.address) as i64);
            }
        }
        if let Some(loaded) = &mut object.loaded {
            loaded.by_address.iter_mut().for_each(|(_, id)| renumber(id));
            loaded.main_code.iter_mut().for_each(|(_, id)| renumber(id));
            loaded.file_offsets = order
                .iter()
                .map(|&index| index.and_then(|index| loaded.file_offsets.get(index).copied()).unwrap_or(0))
                .collect();
        }
        object
    }
}

fn is_for_debuggers(section: &Section) -> bool {
    let is_dwarf = section.name.starts_with(b".debug_") || section.name.starts_with(b".zdebug_");
    is_dwarf || SYMBOL_TABLES.contains(&section.name) || DEBUG_INDICES.contains(&section.name)
}

/// Whether a section no longer holds once code has moved. That includes all which refer to `.symtab` by number, such as the
/// relocations that `--emit-relocs` keeps.
fn is_stale(object: &Object, section: &Section) -> bool {
    let [link, ..] = section.links;
    let names_symbols =
        object.sections.get(link as usize).is_some_and(|linked| section_type(linked) == elf::SHT_SYMTAB);
    !is_loaded(section) && (names_symbols || DEBUG_LINKS.contains(&section.name))
}
