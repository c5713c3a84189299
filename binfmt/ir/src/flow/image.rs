//! A linked x86-64 ELF file, by its addresses.

use std::ops::Range;

use padfn_lift::{Lifted, mark};

use super::{Flags, FlowGraph, ways_in};
use crate::Function;

/// What the passes on a whole linked file ask of it.
#[derive(Clone, Copy)]
pub struct Image<'i>(&'i Lifted<'i>);

impl<'i> Image<'i> {
    /// `None` unless it is linked x86-64 ELF.
    pub fn of(program: &'i crate::Program) -> Option<Self> {
        let object = program.lifted.object;
        (object.is_linked() && object.format == padfn_format::model::Format::Elf64).then_some(Self(&program.lifted))
    }

    /// The file of a function.
    pub fn around(function: &Function<'i>) -> Option<Self> {
        Self::of(function.program)
    }

    /// A digest of its code, which stripping does not change.
    pub fn digest(self) -> u128 {
        self.0.object.code_digest()
    }

    /// From its first address of code to its last.
    pub fn code(self) -> Range<u64> {
        self.0.object.loaded.as_ref().map_or(0..0, |loaded| loaded.code.clone())
    }

    /// Whether it is loaded at the addresses that it states.
    pub fn is_fixed(self) -> bool {
        self.0
            .object
            .loaded
            .as_ref()
            .is_some_and(|loaded| loaded.has_absolute_addresses && !loaded.has_text_relocations)
    }

    /// Whether an instruction may start at an address, as far as is known. `None` if that is no code.
    pub fn starts_instruction(self, address: u64) -> Option<bool> {
        let place = self.0.object.locate_code(address)?;
        let text = self.0.analysis().text(place.section);
        (text.has(place.offset, mark::START | mark::BODY)).then(|| text.has(place.offset, mark::START))
    }

    /// The address at which the byte of code at an offset of the file is loaded, less that offset.
    pub fn code_offset(self) -> u64 {
        let main = self.0.object.loaded.as_ref().and_then(|loaded| Some((loaded, loaded.main_code.as_ref()?)));
        main.map_or(0, |(loaded, (code, id))| code.start.wrapping_sub(loaded.file_offsets[id.index()] as u64))
    }

    /// The name and the address of each symbol of code, in the order of their addresses, with whether it is global.
    pub fn symbols(self) -> impl Iterator<Item = (&'i [u8], u64, bool)> {
        self.0.declared.labels.iter().map(move |&(place, index)| {
            let symbol = &self.0.object.symbols[index as usize];
            (symbol.name, self.0.object.address(place), symbol.global)
        })
    }

    /// Whether the loader or the start-up code calls a function before any other of the file can run in earnest.
    pub fn is_initializer(self, address: u64) -> bool {
        self.0
            .object
            .loaded
            .iter()
            .any(|it| it.initializers.contains(&address) || self.is_fixed() && it.start == Some(address))
    }

    /// Whether the program starts at an address.
    pub fn is_start(self, address: u64) -> bool {
        self.0.object.loaded.iter().any(|loaded| loaded.start == Some(address))
    }

    /// Whether a function may be entered from outside the file.
    pub fn may_be_called_indirectly(self, function: &Function) -> bool {
        self.0.may_be_called_indirectly(function.entry_place())
    }

    pub fn ways_in(self, graphs: &[FlowGraph]) -> Vec<u64> {
        ways_in(self.0, graphs)
    }

    pub fn flags(self, graphs: &[FlowGraph]) -> Flags<'i> {
        Flags::new(self.0, graphs)
    }
}
