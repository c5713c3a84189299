//! Instructions as the bytes of a file, with no regard to where functions end. The simulator reads code this way.

use std::borrow::Cow;
use std::ops::Range;

use super::Program;
use super::decode::Reader;
use crate::model::{Place, Role};

/// One instruction of a file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Encoded<'o> {
    /// Its bytes.
    pub bytes: &'o [u8],
    /// The address that a disassembler shows for it.
    pub address: u64,
    /// 32 or 64.
    pub bitness: u32,
    /// Where it ends.
    pub next: Place,
    /// Where it jumps or calls directly, if that is code of this file.
    pub destination: Option<Place>,
    /// The symbol that its memory operand refers to.
    pub displacement: Option<String>,
    /// The symbol that its immediate or its branch refers to.
    pub immediate: Option<String>,
}

impl<'o> Program<'o> {
    /// The instruction at `place`. `None` if the bytes are none that padfn knows.
    pub fn encoded(&self, place: Place) -> Option<Encoded<'o>> {
        let section = self.object.sections.get(place.section.index())?;
        let mut reader = Reader::new(self.object, place.section);
        let step = reader.read(place.offset)?;
        let names = self.operand_names(place);
        Some(Encoded {
            bytes: &section.data[step.at as usize..step.end as usize],
            address: self.object.address(place),
            bitness: self.object.bitness,
            next: place.section.at(step.end),
            destination: reader.destination(&step),
            displacement: names.displacement,
            immediate: names.immediate,
        })
    }

    /// Each code section that holds all these addresses, with the place of the first. In an object that is yet to be
    /// linked, every section starts at zero.
    pub fn code_holding(&self, addresses: Range<u64>) -> Vec<(Cow<'o, str>, Place)> {
        let sections = self.object.sections_with(Role::Code).filter_map(|(id, section)| {
            let end = self.object.place(id, addresses.end.checked_sub(section.address)?.try_into().ok()?)?;
            let start = self.object.place(id, addresses.start.checked_sub(section.address)?.try_into().ok()?)?;
            (start < end).then(|| (section.label(), start))
        });
        sections.collect()
    }
}
