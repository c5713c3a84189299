//! Instructions as the bytes of a file, with no regard to where functions end. The simulator reads code this way.

use std::borrow::Cow;
use std::ops::Range;

use padfn_format::model::Role;
use padfn_format::place::Place;
use padfn_lift::decode::Reader;

use crate::Program;
use crate::syntax::operand_names;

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

/// See [`Program::encoded`].
pub(crate) fn encoded<'o>(program: &Program<'o>, place: Place) -> Option<Encoded<'o>> {
    let section = program.lifted.object.sections.get(place.section.index())?;
    let mut reader = Reader::new(program.lifted.object, place.section);
    let step = reader.read(place.offset)?;
    let names = operand_names(program, place);
    Some(Encoded {
        bytes: &section.data[step.at as usize..step.end as usize],
        address: program.lifted.object.address(place),
        bitness: program.lifted.object.bitness,
        next: place.section.at(step.end),
        destination: reader.destination(&step),
        displacement: names.displacement,
        immediate: names.immediate,
    })
}

/// See [`Program::code_holding`].
pub(crate) fn code_holding<'o>(program: &Program<'o>, addresses: Range<u64>) -> Vec<(Cow<'o, str>, Place)> {
    let sections = program.lifted.object.sections_with(Role::Code).filter_map(|(id, section)| {
        let end = program.lifted.object.place(id, addresses.end.checked_sub(section.address)?.try_into().ok()?)?;
        let start = program.lifted.object.place(id, addresses.start.checked_sub(section.address)?.try_into().ok()?)?;
        (start < end).then(|| (section.label(), start))
    });
    sections.collect()
}
