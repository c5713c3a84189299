//! Checks that an object which is yet to be linked is another one, edited.
//!
//! Each code section holds the same instructions and data in the same order, apart from the edits, NOPs, fill, traps, the width
//! of jumps, and copies of a return that only jumps lead to. Each branch, RIP-relative operand, relocation and symbol reaches the
//! same instruction, and all sections but those of metadata are unchanged. Which offset is which comes from decoding both files.

mod code;
mod correspondence;
mod mismatch;
mod references;
mod snippets;

use padfn_format::model::{Object, Reloc};
use padfn_format::place::SectionId;
use padfn_ir::{Patches, Replaced};
use padfn_lift::{Lifted, mark};
use padfn_metadata::dwo::Dwo;
use rayon::prelude::*;

use crate::metadata::{self, Addresses, Kind, Relocated};
use correspondence::Correspondence;
pub(crate) use mismatch::Mismatch;

/// The two files, and how the offsets of their code sections correspond.
pub(crate) struct Pair<'p> {
    lifted: &'p Lifted<'p>,
    old: &'p Object<'p>,
    new: &'p Object<'p>,
    /// By section. `None` if nothing in it has moved.
    moved: Vec<Option<Box<Correspondence<'p>>>>,
    unmoved: Correspondence<'p>,
    replaced: Replaced,
}

/// Checks that an object is the input with exactly these patches.
pub(crate) fn check(lifted: &Lifted, new: &Object, patches: &Patches) -> Result<(), Mismatch> {
    if !patches.values().any(|patch| patch.is_snippet) {
        return Pair::compare(lifted, new, patches).map(drop);
    }
    let parted = snippets::Parted::new(lifted.object, new, &Replaced::new(patches))?;
    parted.check(&Pair::compare(lifted, &parted.rest, patches)?, patches)
}

impl<'p> Pair<'p> {
    pub fn compare(lifted: &'p Lifted, new: &'p Object, patches: &Patches) -> Result<Self, Mismatch> {
        let (unmoved, replaced) = (Correspondence::default(), Replaced::new(patches));
        let mut pair = Self { lifted, old: lifted.object, new, moved: Vec::new(), unmoved, replaced };
        references::same_structure(&pair)?;
        let ids = (0..pair.old.sections.len() as u32).into_par_iter().with_min_len(pair.old.grain()).map(SectionId);
        let compared: Vec<_> = ids.map(|id| code::compare(&pair, id, patches)).collect();
        pair.moved = compared.into_iter().collect::<Result<_, _>>()?;
        references::same_symbols(&mut pair)?;
        let verdicts = pair.old.join(|| references::same_branches(&pair), || references::same_relocations(&pair));
        verdicts.0.and(verdicts.1)?;
        Ok(pair)
    }

    fn section(&self, id: SectionId) -> &Correspondence<'p> {
        self.moved[id.index()].as_deref().unwrap_or(&self.unmoved)
    }

    /// The relocations of a section of the input that the output has to have, each with its index.
    fn kept_relocations(&self, id: SectionId) -> impl Iterator<Item = (usize, &'p Reloc)> {
        self.old
            .section(id)
            .relocs
            .iter()
            .enumerate()
            .filter(move |(_, reloc)| !self.replaced.holds(id.at(reloc.offset)))
    }

    /// Goes on to read the unwind, exception and debug tables of both objects, and compares what they say.
    pub fn same_metadata(&self, old_dwos: &[Dwo], new_dwos: &[Dwo]) -> Result<(), Mismatch> {
        let addresses = Addresses::new(self.old, self.new);
        let (old, new) = (Relocated::new(self.old, &addresses), Relocated::new(self.new, &addresses));
        let judge = |kind, before, after| {
            let is_address = |number| addresses.code_at(number).filter(|_| kind != Kind::Value);
            let (Some((id, before)), Some((other, after))) = (is_address(before), is_address(after)) else {
                return (before == after, None);
            };
            let section = self.section(id);
            let is_entry = || self.lifted.analysis().text(id).has(before as u32, mark::ENTRY);
            let is_same = match kind {
                Kind::Start => section.is_same_start(before, after),
                Kind::Byte => section.is_same_byte(before as u32, after as u32),
                Kind::End => section.is_same_end(before, after),
                Kind::Rule if !is_entry() && section.is_same_end(before, after) => true,
                Kind::Rule => section.is_near(before, after) && (is_entry() || section.starts_data(before)),
                _ => section.is_near(before, after),
            };
            (id == other && is_same, Some(id.at(before as u32)))
        };
        Ok(metadata::same_tables([(&old, old_dwos), (&new, new_dwos)], &judge)?)
    }
}

fn require(holds: bool, mismatch: impl FnOnce() -> Mismatch) -> Result<(), Mismatch> {
    if holds { Ok(()) } else { Err(mismatch()) }
}
