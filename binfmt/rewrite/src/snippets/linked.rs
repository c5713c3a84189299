//! Gives the data, the routines and the imports of snippets their sections in a linked file.
//!
//! An import gets a slot that the loader fills at once, and if it is called, a stub that jumps through that.

use padfn_format::bytes::write_uint;
use padfn_format::elf::imports::{self, Import};
use padfn_format::error::Result;
use padfn_format::image::{NewSection, SectionKind};
use padfn_format::model::Object;
use padfn_ir::{Aim, Fixup, Form, Patches};
use padfn_lift::decode::INT3;
use padfn_metadata::unwind_tables::{Cie, Fde};

use super::{Added, CODE, Home};
use crate::assembler::{Operand, OutOfReach};

const NAMES: [&str; 4] = [".padfn.code", ".padfn.constants", ".padfn.data", ".padfn.bss"];
/// `jmp *slot(%rip)`, and traps.
const STUB: [u8; 8] = [0xff, 0x25, 0, 0, 0, 0, INT3, INT3];
const STUB_FIELD: std::ops::Range<usize> = 2..6;
const SLOT_SIZE: u64 = 8;
/// Until the sections have addresses, a reference to one holds its position in these bits, and the offset below them.
const SECTION_SHIFT: u32 = 56;

/// The imports that a file is yet to be given, once it is written.
#[derive(Default)]
pub struct Imports {
    pub list: Vec<Import>,
    /// The addresses of the sections that are reserved for the loader's tables.
    pub room: Vec<u64>,
}

pub(crate) struct Linked {
    added: Added,
    /// By symbol: its slot, and its stub if it has one.
    homes: Vec<(Home, Option<Home>)>,
    tables: Vec<(NewSection, Vec<u8>)>,
    addresses: [u64; 4],
    imports: Imports,
}

impl Linked {
    pub fn new(object: &Object, patches: &Patches) -> Result<Self> {
        let mut added = Added::collect(patches);
        let (mut homes, mut list) = (Vec::new(), Vec::new());
        for (name, is_called) in added.symbols.clone() {
            let slot = added.append(SectionKind::Writable, &[], SLOT_SIZE, SLOT_SIZE);
            homes.push((
                slot,
                is_called.then(|| added.append(SectionKind::Code, &STUB, STUB.len() as u64, STUB.len() as u64)),
            ));
            list.push(Import { symbol: name.symbol.clone(), library: name.library.clone(), slot: 0 });
        }
        let tables = if list.is_empty() { Vec::new() } else { imports::room(object.bytes, &list)? };
        Ok(Self { added, homes, tables, addresses: [0; 4], imports: Imports { list, room: Vec::new() } })
    }

    /// The sections to reserve. Some are empty.
    pub fn sections(&self) -> impl Iterator<Item = NewSection> {
        let own = self.added.sections.iter().zip(NAMES);
        let own = own.map(|(it, name)| NewSection { name, kind: it.kind, size: it.size, align: it.align });
        own.chain(self.tables.iter().map(|&(section, _)| section))
    }

    /// Takes the addresses of those sections.
    pub fn place(&mut self, addresses: &[u64]) {
        let (own, room) = addresses.split_at(NAMES.len());
        self.addresses.copy_from_slice(own);
        self.imports.room = room.to_vec();
        for (import, (slot, _)) in self.imports.list.iter_mut().zip(&self.homes) {
            import.slot = self.addresses[slot.section] + slot.offset;
        }
    }

    pub fn unwind_entries(&self) -> Option<(Cie, Vec<Fde>)> {
        let (start, mut entries) = (self.addresses[CODE], self.added.unwind_entries(u64::BITS, self.addresses[CODE]));
        let stubs = self.homes.iter().filter_map(|&(_, stub)| Some(start + stub?.offset));
        entries.extend(stubs.map(|stub| Fde {
            code: stub..stub + STUB.len() as u64,
            lsda: None,
            instructions: Vec::new(),
        }));
        (!entries.is_empty()).then(|| (Cie::at_entry(u64::BITS), entries))
    }

    /// What a fixup's field refers to, and what is to be added once that has an address. `patches` has the file's edits.
    pub fn reference(&self, object: &Object, patches: &Patches, fixup: &Fixup) -> (Operand, u64, i32) {
        let old = if fixup.form == Form::Branch { Operand::Branch } else { Operand::Memory };
        let homes_of = |name| self.homes[self.added.symbols.iter().position(|(known, _)| known == name).unwrap_or(0)];
        let home = match &fixup.aim {
            &Aim::Code(place) => return (old, object.address(place), fixup.addend),
            &Aim::Address(address) => return (old, address, fixup.addend),
            &Aim::Inside { place, ahead } => {
                let skipped = patches.get(&place).map_or(0, |patch| patch.before.len() as u32 - ahead);
                return (Operand::Branch, object.address(place), fixup.addend + skipped as i32);
            }
            Aim::Data(data) => self.added.data[data],
            Aim::Routine(routine) => Home { section: CODE, offset: self.added.offset_of(routine).unwrap_or(0) },
            Aim::Slot(name) => homes_of(name).0,
            Aim::Symbol(name) => homes_of(name).1.unwrap_or(homes_of(name).0),
            // Only snippets for objects have these. The verifier objects to the result.
            Aim::OffsetTable | Aim::Relocation(_) => return (Operand::Memory, 0, 0),
        };
        (Operand::Added, (home.section as u64) << SECTION_SHIFT | home.offset, fixup.addend)
    }

    /// The address of the target of an [`Operand::Added`].
    pub fn address(&self, target: u64) -> u64 {
        self.addresses[(target >> SECTION_SHIFT) as usize] + target % (1 << SECTION_SHIFT)
    }

    /// The bytes of each section, and the imports. `resolve` gives the address of any reference.
    pub fn finish(
        &self,
        object: &Object,
        patches: &Patches,
        resolve: impl Fn(Operand, u64) -> u64,
    ) -> Result<(Vec<Vec<u8>>, Imports), OutOfReach> {
        let mut contents: Vec<_> = self.added.sections.iter().map(|section| section.bytes.clone()).collect();
        let mut aim = |field: std::ops::Range<usize>, end: usize, target: u64| {
            let distance = i32::try_from(target.wrapping_sub(self.addresses[CODE] + end as u64) as i64);
            distance.map(|distance| write_uint(&mut contents[CODE][field], distance as u64)).map_err(|_| OutOfReach)
        };
        for (routine, offset) in &self.added.routines {
            for fixup in &routine.fixups {
                let (operand, target, addend) = self.reference(object, patches, fixup);
                let start = *offset as usize + fixup.field(routine.bytes.len()).start;
                let target = resolve(operand, target).wrapping_add_signed(addend.into());
                aim(start..start + usize::from(fixup.size), start + usize::from(fixup.tail), target)?;
            }
        }
        for (import, stub) in
            self.imports.list.iter().zip(&self.homes).filter_map(|(import, homes)| Some((import, homes.1?)))
        {
            let field = stub.offset as usize + STUB_FIELD.start..stub.offset as usize + STUB_FIELD.end;
            aim(field.clone(), field.end, import.slot)?;
        }
        contents.extend(self.tables.iter().map(|(_, bytes)| bytes.clone()));
        Ok((contents, Imports { list: self.imports.list.clone(), room: self.imports.room.clone() }))
    }
}
