//! The symbols that a linked file takes from others, by the slot that the loader fills and by the stub that jumps through it.

use std::sync::OnceLock;

use foldhash::HashMap;
use iced_x86::{Code, Register};
use object::LittleEndian;
use object::read::pe::{ImageNtHeaders, Import, PeFile};
use object::read::{File, Object as _, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use padfn_format::model::Object;
use padfn_format::place::Place;

use crate::decode::{Reader, is_landing_mark};

/// Names, by the addresses of their slots.
type Slots = HashMap<u64, Box<[u8]>>;

fn read(bytes: &[u8]) -> Option<Slots> {
    match File::parse(bytes).ok()? {
        File::Pe32(image) => read_pe(&image),
        File::Pe64(image) => read_pe(&image),
        elf => {
            let symbols = elf.dynamic_symbol_table()?;
            let named = |(slot, relocation): (u64, object::Relocation)| {
                let RelocationTarget::Symbol(index) = relocation.target() else { return None };
                Some((slot, symbols.symbol_by_index(index).ok()?.name_bytes().ok()?.into()))
            };
            Some(elf.dynamic_relocations()?.filter_map(named).collect())
        }
    }
}

fn read_pe<Pe: ImageNtHeaders>(image: &PeFile<Pe>) -> Option<Slots> {
    let (table, mut imports) = (image.import_table().ok()??, Slots::default());
    let (mut libraries, word) = (table.descriptors().ok()?, size_of::<Pe::ImageThunkData>());
    // Libraries that share one list of names would multiply the work. No sound file has more slots than words.
    let mut budget = image.data().len() / word;
    while let Some(library) = libraries.next().ok()? {
        let (slots, names) = (library.first_thunk.get(LittleEndian), library.original_first_thunk.get(LittleEndian));
        let mut thunks = table.thunks(if names == 0 { slots } else { names }).ok()?;
        let mut slot = image.relative_address_base().wrapping_add(slots.into());
        while let Some(thunk) = thunks.next::<Pe>().ok()? {
            if let Ok(Import::Name(_, name)) = table.import::<Pe>(thunk) {
                imports.insert(slot, name.into());
            }
            (slot, budget) = (slot.wrapping_add(word as u64), budget.checked_sub(1)?);
        }
    }
    Some(imports)
}

/// The imports of one file. They are read on first use.
pub struct Imports<'o> {
    object: &'o Object<'o>,
    slots: OnceLock<Slots>,
}

impl<'o> Imports<'o> {
    pub fn new(object: &'o Object) -> Self {
        Self { object, slots: OnceLock::new() }
    }

    /// The symbol whose address the loader puts into the slot at `address`.
    pub fn at(&self, address: u64) -> Option<&[u8]> {
        let object = self.object;
        let section = object.section(object.locate(address)?.section);
        // An ELF file names symbols for its pointers in data too.
        if object.is_elf() && !section.name.starts_with(b".got") {
            return None;
        }
        self.slots.get_or_init(|| read(object.bytes).unwrap_or_default()).get(&address).map(|name| &**name)
    }

    /// The slot of an instruction's memory operand, in a linked file. In i386 ELF, a base register is taken to hold the GOT's address.
    pub fn slot_of(&self, place: Place, instruction: &iced_x86::Instruction) -> Option<u64> {
        let origin = match (instruction.memory_base(), &self.object.loaded) {
            (Register::RIP, Some(_)) => self.object.section(place.section).address,
            (Register::None, Some(_)) => 0,
            (_, Some(loaded)) if self.object.is_elf() && self.object.bitness == 32 => loaded.base?,
            _ => return None,
        };
        let address = origin.wrapping_add(instruction.memory_displacement64());
        Some(if self.object.bitness == 32 { address & u64::from(u32::MAX) } else { address })
    }

    /// The slot that the stub at `place` jumps through. An `endbr` may come first, and in mold's stubs a `mov` of their number.
    pub fn slot_behind(&self, place: Place) -> Option<u64> {
        self.object.loaded.as_ref()?;
        let mut reader = Reader::new(self.object, place.section);
        let mut step = reader.read(place.offset)?;
        if is_landing_mark(&step.instruction) {
            step = reader.read(step.end)?;
        }
        if step.instruction.code() == Code::Mov_r32_imm32 && self.object.section(place.section).name == b".plt" {
            step = reader.read(step.end)?;
        }
        self.slot_of(place, &step.instruction).filter(|_| step.instruction.is_jmp_near_indirect())
    }

    /// The symbol that the stub at `place` jumps to.
    pub fn behind(&self, place: Place) -> Option<&[u8]> {
        self.at(self.slot_behind(place)?)
    }
}
