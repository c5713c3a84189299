//! What snippets bring with them: data, routines and imports. Each is added once, in the order in which it is first named.
//!
//! [`object`] gives an object those, and a relocation for each fixup. [`linked`] gives them addresses in a linked file.

pub mod linked;
pub mod object;

use std::cell::Cell;
use std::sync::Arc;

use foldhash::HashMap;
use padfn_format::Reason;
use padfn_format::additions::AddedSection;
use padfn_format::image::SectionKind;
use padfn_format::place::Place;
use padfn_ir::{Aim, Data, Fixup, Name, Patch, Patches, Routine};
use padfn_lift::decode::INT3;
use padfn_lift::{FUNCTION_ALIGN, Lifted};
use padfn_metadata::unwind_tables::Fde;

/// The kinds of section that hold them.
const KINDS: [SectionKind; 4] = [SectionKind::Code, SectionKind::ReadOnly, SectionKind::Writable, SectionKind::Zeroed];
const CODE: usize = 0;

pub(crate) struct Added {
    /// By position in [`KINDS`]. Some are empty.
    sections: [AddedSection; 4],
    /// Each with its offset.
    routines: Vec<(Arc<Routine>, u64)>,
    data: HashMap<Data, Home>,
    /// The symbols that are named, each with whether it is called.
    symbols: Vec<(Arc<Name>, bool)>,
}

/// An offset in one of the sections.
#[derive(Clone, Copy)]
struct Home {
    section: usize,
    offset: u64,
}

impl Added {
    pub fn collect(patches: &Patches) -> Self {
        let sections = KINDS.map(|kind| AddedSection { kind, bytes: Vec::new(), size: 0, align: 1 });
        let mut added = Self { sections, routines: Vec::new(), data: HashMap::default(), symbols: Vec::new() };
        patches.values().flat_map(|patch| &patch.fixups).for_each(|fixup| added.add(fixup));
        added
    }

    fn add(&mut self, fixup: &Fixup) {
        match &fixup.aim {
            Aim::Data(data) if !self.data.contains_key(data) => {
                let contents = data.contents();
                let kind = match (contents.is_writable, contents.bytes.is_empty()) {
                    (false, _) => SectionKind::ReadOnly,
                    (true, false) => SectionKind::Writable,
                    (true, true) => SectionKind::Zeroed,
                };
                let home = self.append(kind, &contents.bytes, contents.size, contents.align);
                self.data.insert(data.clone(), home);
            }
            Aim::Routine(routine) if self.offset_of(routine).is_none() => {
                let home = self.append(SectionKind::Code, &routine.bytes, routine.bytes.len() as u64, FUNCTION_ALIGN);
                self.routines.push((routine.clone(), home.offset));
                routine.fixups.iter().for_each(|fixup| self.add(fixup));
            }
            Aim::Symbol(name) | Aim::Slot(name) => {
                let is_called = matches!(fixup.aim, Aim::Symbol(_));
                match self.symbols.iter_mut().find(|(known, _)| known == name) {
                    Some((_, known)) => *known |= is_called,
                    None => self.symbols.push((name.clone(), is_called)),
                }
            }
            _ => {}
        }
    }

    fn append(&mut self, kind: SectionKind, bytes: &[u8], size: u64, align: u64) -> Home {
        let index = KINDS.iter().position(|&known| known == kind).unwrap_or(CODE);
        let section = &mut self.sections[index];
        let offset = section.size.next_multiple_of(align);
        (section.size, section.align) = (offset.saturating_add(size), section.align.max(align));
        if kind != SectionKind::Zeroed {
            section.bytes.resize(offset as usize, if kind == SectionKind::Code { INT3 } else { 0 });
            section.bytes.extend(bytes);
            section.bytes.resize(section.size as usize, 0);
        }
        Home { section: index, offset }
    }

    fn offset_of(&self, routine: &Arc<Routine>) -> Option<u64> {
        self.routines.iter().find(|(known, _)| known == routine).map(|&(_, offset)| offset)
    }

    /// The unwind entries of the routines, if their section is at `address`.
    fn unwind_entries(&self, bitness: u32, address: u64) -> Vec<Fde> {
        let entry = |(routine, offset): &(Arc<Routine>, u64)| {
            let steps = routine.frame_steps(bitness);
            let instructions = padfn_metadata::routines::program(bitness, steps.prolog, steps.epilog);
            Fde { code: address + offset..address + offset + routine.bytes.len() as u64, lsda: None, instructions }
        };
        self.routines.iter().map(entry).collect()
    }
}

/// Refuses the snippets whose changes of the stack pointer the unwind tables cannot follow.
#[derive(Default)]
pub(crate) struct StackCheck {
    /// The position of the last frame that could.
    passed: Cell<Option<usize>>,
}

impl StackCheck {
    pub fn obstacle(&self, lifted: &Lifted, place: Place, patch: &Patch) -> Option<Reason> {
        let can_follow = |index: usize| {
            let can = self.passed.get() == Some(index)
                || padfn_metadata::stack_steps::can_follow(lifted.object, &lifted.frames()[index]);
            self.passed.set(can.then_some(index));
            can
        };
        let is_balanced = |is_appended| patch.stack_steps(lifted, place, is_appended).is_some();
        let is_sound = || {
            !lifted.object.is_win64()
                && is_balanced(false)
                && is_balanced(true)
                && lifted.frames_holding(place).all(can_follow)
        };
        (patch.moves_stack && !is_sound()).then_some(Reason::UnwindInfo)
    }
}
