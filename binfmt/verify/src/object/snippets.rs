//! Checks what snippets add to an object, and takes it off again so that the rest can be compared as if it were not there.
//!
//! Each fixup has one new relocation, which reaches what the fixup names, and code has no other new one.

use std::borrow::Cow;

use object::elf;
use padfn_format::bytes::{Cursor, push_shortest_uleb, usizes};
use padfn_format::model::{Object, Reloc, RelocKind, Role, Section, Symbol};
use padfn_format::place::{Place, SectionId};
use padfn_ir::{Aim, Fixup, Form, Patches, Replaced};

use super::references::same_target;
use super::{Mismatch, Pair, require};
use crate::brought::Homes;

const ADDRESS_TABLE: &[u8] = b".llvm_addrsig";

/// An output, parted into what stands for the input and what is new.
pub(crate) struct Parted<'p> {
    whole: &'p Object<'p>,
    /// Its symbols have the input's numbers.
    pub rest: Object<'p>,
    /// By the output's number, the input's. New symbols come last.
    numbers: Vec<u32>,
    /// How many new relocations the old sections of code have.
    new_relocs: usize,
}

fn is_of_type(section: &Section, kind: elf::SectionType) -> bool {
    (section.attributes >> u32::BITS) as u32 == kind.0
}

impl<'p> Parted<'p> {
    pub fn new(old: &Object, whole: &'p Object, replaced: &Replaced) -> Result<Self, Mismatch> {
        require(whole.sections.len() >= old.sections.len(), || Mismatch::SectionCount)?;
        // In ELF, new local symbols stand behind the old ones.
        let locals =
            |it: &Object| it.sections.iter().find(|it| is_of_type(it, elf::SHT_SYMTAB)).map_or(0, |it| it.links[1]);
        let (count, kept, end) = (old.symbols.len() as u32, locals(old), locals(whole));
        let pushed =
            end.checked_sub(kept).filter(|pushed| kept <= count && count + pushed <= whole.symbols.len() as u32);
        let pushed = pushed.ok_or(Mismatch::SymbolCount)?;
        let numbers =
            (0..kept).chain(count..count + pushed).chain(kept..count).chain(count + pushed..whole.symbols.len() as u32);
        let mut parted = Self { whole, rest: whole.clone(), numbers: numbers.collect(), new_relocs: 0 };
        parted.rest.symbols.drain(kept as usize..end as usize);
        parted.rest.symbols.truncate(count as usize);
        parted.rest.sections.truncate(old.sections.len());

        let number = |index: u32| parted.numbers.get(index as usize).copied().unwrap_or(u32::MAX);
        for ((id, before), after) in old.all_sections().zip(&mut parted.rest.sections) {
            let count = before.relocs.iter().filter(|reloc| !replaced.holds(id.at(reloc.offset))).count() as u32;
            let (own, new): (Vec<Reloc>, Vec<Reloc>) = after.relocs.iter().partition(|reloc| reloc.index < count);
            let is_expected = matches!(before.role, Role::Code | Role::EhFrame) || new.is_empty();
            require(is_expected, || Mismatch::RelocationCount(before.label().into()))?;
            parted.new_relocs += if before.role == Role::Code { new.len() } else { 0 };
            for reloc in new.iter().filter(|_| after.addends_in_place) {
                after.data.to_mut()[usizes(&(reloc.offset..reloc.offset + u32::from(reloc.size)))].fill(0);
            }
            after.relocs = own
                .into_iter()
                .map(|reloc: Reloc| Reloc { symbol: number(reloc.symbol), ..reloc })
                .collect::<Vec<_>>()
                .into();
            if is_of_type(after, elf::SHT_SYMTAB) {
                after.links[1] = kept;
            } else if is_of_type(after, elf::SHT_GROUP) || is_of_type(after, elf::SHT_STRTAB) {
                after.links[1] =
                    if is_of_type(after, elf::SHT_GROUP) { number(after.links[1]) } else { after.links[1] };
                after.data.to_mut().truncate(before.data.len());
            } else if old.is_elf() && after.name == ADDRESS_TABLE && after.links[0] != 0 {
                let (mut indices, mut bytes) = (Cursor::new(&after.data, 0).ok(), Vec::new());
                while let Some(index) = indices.as_mut().and_then(|indices| indices.uleb().ok()) {
                    push_shortest_uleb(&mut bytes, number(index as u32).into());
                }
                after.data = Cow::Owned(bytes);
            }
        }
        Ok(parted)
    }

    /// Checks the fixups. `pair` holds the input and [`Self::rest`].
    pub fn check(&self, pair: &Pair, patches: &Patches) -> Result<(), Mismatch> {
        let (mut homes, mut count) = (Homes::default(), 0);
        for (&place, patch) in patches.iter().filter(|(_, patch)| !patch.fixups.is_empty()) {
            for is_appended in [false, true] {
                let (code, mut fixups) = patch.code(is_appended);
                let start = pair.section(place.section).added.get(&(place.offset, is_appended));
                let holds = fixups.all(|fixup| {
                    let field = start.map(|&start| place.section.at(start + fixup.field(code.len()).start as u32));
                    field.is_some_and(|field| self.reaches(pair, patches, field, fixup, &mut homes))
                });
                require(holds, || Mismatch::SnippetTarget(pair.old.show(place)))?;
            }
            count += patch.fixups.len();
        }
        require(count == self.new_relocs, || Mismatch::Brought)?;
        while let Some((routine, start)) = homes.next_routine() {
            let field = |fixup: &Fixup| start.plus(fixup.field(routine.bytes.len()).start as u64);
            let holds = routine.fixups.iter().all(|fixup| self.reaches(pair, patches, field(fixup), fixup, &mut homes));
            require(holds, || Mismatch::Brought)?;
        }
        require(homes.are_sound(self.whole, |index| index >= pair.old.sections.len()), || Mismatch::Brought)
    }

    /// Whether the relocation of a field of the output does what a fixup asks for.
    fn reaches(&self, pair: &Pair, patches: &Patches, field: Place, fixup: &Fixup, homes: &mut Homes) -> bool {
        let Some(reloc) = self.whole.section(field.section).reloc_at(field.offset).filter(|it| it.size == fixup.size)
        else {
            return false;
        };
        let is_relative = fixup.form != Form::Absolute;
        let offset = reloc.addend + if is_relative { i64::from(fixup.tail) } else { 0 } - i64::from(fixup.addend);
        let Symbol { name, section, value, .. } = *self.whole.symbol_of(reloc);
        let is_plain = if is_relative { reloc.is_relative() } else { reloc.kind == RelocKind::Absolute };
        let reached = section.filter(|_| is_plain).map(|section: SectionId| (section, value + offset));
        match &fixup.aim {
            Aim::Code(old) => reached
                .is_some_and(|(id, new)| id == old.section && pair.section(id).is_same_target(old.offset.into(), new)),
            &Aim::Inside { place, ahead } => {
                let start = pair.section(place.section).added.get(&(place.offset, false));
                let end =
                    start.zip(patches.get(&place)).map(|(&start, patch)| i64::from(start) + patch.before.len() as i64);
                end.is_some_and(|end| reached == Some((place.section, end - i64::from(ahead))))
            }
            Aim::Symbol(wanted) => is_plain && offset == 0 && name == wanted.symbol.as_bytes(),
            Aim::Slot(wanted) => reloc.kind == RelocKind::Slot && offset == 0 && name == wanted.symbol.as_bytes(),
            Aim::OffsetTable => reloc.kind == RelocKind::GotBase && offset == 0,
            &Aim::Relocation(old) => {
                let section = pair.old.section(old.section);
                let after = Reloc { addend: offset, symbol: self.numbers[reloc.symbol as usize], ..*reloc };
                section.relocs_in(old.offset..old.offset + 1).any(|index| {
                    let before = &section.relocs[index];
                    (before.kind, before.symbol) == (after.kind, after.symbol)
                        && same_target(pair, (old.section, index), before, &after, &mut |_| false)
                })
            }
            aim @ (Aim::Data(_) | Aim::Routine(_)) => reached
                .is_some_and(|(id, offset)| u32::try_from(offset).is_ok_and(|offset| homes.note(aim, id.at(offset)))),
            Aim::Address(_) => false,
        }
    }
}
