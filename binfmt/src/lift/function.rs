//! A function as a pass sees it: the input's instructions, with the edits so far laid over them.

pub(super) mod choice;
pub(crate) mod describe;
pub(super) mod edit;
mod glance;
pub(super) mod patch;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

use super::Program;
use super::cfg::Cfg;
use super::decode::{Reader, Step, falls_through, is_call, is_nop};
use super::extent::Extent;
use crate::model::Place;
use patch::Patch;

/// One instruction of a function. Identifiers sort in the order of the code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstId {
    place: Place,
    part: Part,
    /// For an added instruction, how many bytes ahead of its part's end it starts.
    ahead: Reverse<u32>,
}

/// The runs of code that can belong to one instruction of the input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Part {
    /// What is inserted ahead of it, and then the instruction.
    Main,
    After,
    OwnReturn,
}

impl Part {
    const ALL: [Self; 3] = [Self::Main, Self::After, Self::OwnReturn];
}

impl InstId {
    /// The instruction of the input that this is, or that this was inserted ahead of.
    pub fn place(self) -> Place {
        self.place
    }

    fn original(place: Place) -> Self {
        Self { place, part: Part::Main, ahead: Reverse(0) }
    }
}

/// A decoded instruction.
#[derive(Debug, Clone, Copy)]
pub struct Inst {
    id: InstId,
    instruction: Instruction,
    is_relocated: bool,
    is_dispatch: bool,
    destination: Option<Place>,
}

impl Inst {
    /// Its identifier.
    pub fn id(&self) -> InstId {
        self.id
    }

    /// The instruction. Its address is its offset in the input's section.
    pub fn decoded(&self) -> &Instruction {
        &self.instruction
    }

    /// Whether it does nothing.
    pub fn is_nop(&self) -> bool {
        !self.is_relocated && is_nop(&self.instruction)
    }

    /// Whether the linker fills in an operand, so that the decoded value is not the final one.
    pub fn is_relocated(&self) -> bool {
        self.is_relocated
    }
}

/// A function, with its cold parts and any code of others that it jumps into.
pub struct Function<'p> {
    program: &'p Program<'p>,
    extent: &'p Extent,
    /// Boxed, as most maps have one entry and a node has room for eleven.
    pub(crate) patches: BTreeMap<Place, Box<Patch>>,
    cfg: OnceLock<Box<Cfg>>,
}

impl<'p> Function<'p> {
    pub(super) fn new(program: &'p Program<'p>, extent: &'p Extent) -> Self {
        Self { program, extent, patches: BTreeMap::new(), cfg: OnceLock::new() }
    }

    /// Its symbols, the most public first.
    pub fn names(&self) -> impl Iterator<Item = Cow<'p, str>> + use<'p> {
        let symbols = &self.program.object.symbols;
        let labels = self.program.declared.labels_at(self.extent.entry).iter();
        labels.map(|&(_, index)| String::from_utf8_lossy(symbols[index as usize].name)).filter(|name| !name.is_empty())
    }

    /// Its first symbol, or else its section and offset.
    pub fn name(&self) -> Cow<'p, str> {
        self.names().next().unwrap_or_else(|| self.program.object.show(self.extent.entry).into())
    }

    /// The name of its section.
    pub fn section_name(&self) -> Cow<'p, str> {
        self.program.object.section(self.extent.entry.section).label()
    }

    /// Its offsets in the input's section. With no stated size, it runs to the next function.
    pub fn range(&self) -> Range<u32> {
        self.extent.range()
    }

    /// 32 or 64.
    pub fn bitness(&self) -> u32 {
        self.program.object.bitness
    }

    /// Its first instruction.
    pub fn entry(&self) -> InstId {
        self.head(self.extent.entry)
    }

    /// Whether the compiler expects an instruction to be seldom run.
    pub fn is_cold(&self, id: InstId) -> bool {
        self.program.is_cold(id.place)
    }

    /// False for the place where an ELF program starts, which nothing calls.
    pub fn has_return_address(&self) -> bool {
        let object = self.program.object;
        let start = object.loaded.as_ref().and_then(|loaded| loaded.start);
        start != Some(object.address(self.extent.entry))
            && !(object.is_elf() && self.names().any(|name| name == "_start"))
    }

    /// The largest power of two that an instruction's address in the input is sure to be a multiple of.
    pub fn known_alignment(&self, id: InstId) -> u32 {
        let object = self.program.object;
        let most = if object.is_linked() { 1 << 12 } else { object.section(id.place.section).align };
        1 << (object.address(id.place) as u32 | most).trailing_zeros()
    }

    /// Whether any edit has been applied.
    pub fn is_edited(&self) -> bool {
        !self.patches.is_empty()
    }

    /// What control meets first on reaching `place`.
    fn head(&self, place: Place) -> InstId {
        let mut first = self.first_of(place, Part::Main);
        while let Some(patch) =
            self.patches.get(&first.place).filter(|patch| patch.removed > 0 && patch.before.is_empty())
        {
            if !patch.after.is_empty() {
                return self.first_of(first.place, Part::After);
            }
            first = self.first_of(first.place.plus(patch.removed.into()), Part::Main);
        }
        first
    }

    fn is_removed(&self, place: Place) -> bool {
        self.patches.get(&place).is_some_and(|patch| patch.removed > 0)
    }

    /// All the instructions that stand for one of the input's, in order.
    fn instructions_at(&self, original: Inst) -> impl Iterator<Item = Inst> {
        let added = move |part| {
            let following = |inst: &Inst| {
                let ahead = inst.id.ahead.0.checked_sub(inst.instruction.len() as u32).filter(|&ahead| ahead > 0)?;
                self.instruction(InstId { ahead: Reverse(ahead), ..inst.id })
            };
            let first = Some(self.first_of(original.id.place, part)).filter(|first| first.ahead.0 > 0);
            std::iter::successors(first.and_then(|first| self.instruction(first)), following)
        };
        let kept = Some(original).filter(|_| !self.is_removed(original.id.place));
        added(Part::Main).chain(kept).chain(added(Part::After)).chain(added(Part::OwnReturn))
    }

    fn first_of(&self, place: Place, part: Part) -> InstId {
        InstId {
            place,
            part,
            ahead: Reverse(self.patches.get(&place).map_or(0, |patch| patch.part(part).len() as u32)),
        }
    }

    /// Decodes an instruction. `None` if the bytes are none that padfn knows.
    pub fn instruction(&self, id: InstId) -> Option<Inst> {
        if id.ahead.0 > 0 {
            let inserted = self.patches.get(&id.place)?.part(id.part);
            let bytes = inserted.get(inserted.len().checked_sub(id.ahead.0 as usize)?..)?;
            let instruction =
                Decoder::with_ip(self.bitness(), bytes, id.place.offset.into(), DecoderOptions::NONE).decode();
            return Some(Inst { id, instruction, is_relocated: false, is_dispatch: false, destination: None });
        }
        let mut reader = Reader::new(self.program.object, id.place.section);
        let step = reader.read(id.place.offset).filter(Step::relocs_fit)?;
        let (is_relocated, is_dispatch, destination) =
            (!step.relocs.is_empty(), step.is_dispatch(), reader.destination(&step));
        Some(Inst { id, instruction: step.instruction, is_relocated, is_dispatch, destination })
    }

    /// The instruction at `place`, unless control leaves this function there.
    fn within(&self, place: Place) -> Option<InstId> {
        let is_code = place.offset < self.program.object.section(place.section).len();
        (is_code && (place == self.extent.entry || !self.program.starts_function(place))).then(|| self.head(place))
    }

    /// The instruction that control falls through to, unless that is another function's entry.
    pub fn next(&self, inst: &Inst) -> Option<InstId> {
        let (id, length) = (inst.id, inst.instruction.len() as u32);
        if !falls_through(&inst.instruction) {
            return None;
        }
        if id.ahead.0 > length || id.part == Part::Main && id.ahead.0 == length && !self.is_removed(id.place) {
            return Some(InstId { ahead: Reverse(id.ahead.0 - length), ..id });
        }
        let appended = self.first_of(id.place, Part::After);
        if id.part == Part::Main && appended.ahead.0 > 0 {
            return Some(appended);
        }
        let length = if id.ahead.0 == 0 {
            length
        } else {
            self.instruction(InstId::original(id.place))?.instruction.len() as u32
        };
        let next = id.place.plus(length.into());
        let ends_function =
            || self.program.declared.function_before(inst.id.place).is_some_and(|extent| extent.end == next.offset);
        let never_returns = is_call(&inst.instruction) && ends_function();
        self.within(next).filter(|_| !never_returns)
    }

    /// Where a jump leads within this function. A tail call leads nowhere, and a jump through a table to many places.
    pub fn targets(&self, inst: &Inst) -> Vec<InstId> {
        let place = inst.id.place;
        let own_return = self.first_of(place, Part::OwnReturn);
        if inst.destination.is_some() && own_return.ahead.0 > 0 {
            return vec![own_return];
        }
        if !inst.is_dispatch {
            let is_jump =
                !is_call(&inst.instruction) || inst.destination == Some(place.plus(inst.instruction.len() as u64));
            return inst.destination.filter(|_| is_jump).and_then(|target| self.within(target)).into_iter().collect();
        }
        let analysis = self.program.analysis();
        let mut places: Vec<_> =
            analysis.tables_of(place..place.plus(1)).flat_map(|table| &analysis.tables[&table]).copied().collect();
        places.sort_unstable();
        places.dedup();
        if places.is_empty() {
            let region = analysis.text(place.section).region_around(place.offset);
            let rank = |offset| analysis.labels.partition_point(|&label| label < place.section.at(offset));
            places.extend(&analysis.labels[rank(region.start)..rank(region.end)]);
        }
        places.iter().filter_map(|&target| self.within(target)).collect()
    }

    /// Where an exception that a call throws is caught or cleaned up after.
    pub fn landing_pad(&self, inst: &Inst) -> Option<InstId> {
        self.program.landing_pad(inst.id.place).filter(|_| is_call(&inst.instruction)).and_then(|pad| self.within(pad))
    }

    /// Whether control may arrive at an instruction from outside this function's own flow.
    pub(super) fn is_entered(&self, id: InstId) -> bool {
        let text = self.program.analysis().text(id.place.section);
        // A target that is deleted hands its part on.
        let deleted = self.patches.range(..id.place).rev().map(|(&place, _)| place);
        let mut places = [id.place].into_iter().chain(deleted).take_while(|&place| self.head(place) == id);
        places.any(|place| text.has(place.offset, super::mark::TARGET))
    }

    /// Whether a NOP is there for alignment, so that it may go when the code ahead of it moves.
    pub fn is_alignment(&self, id: InstId) -> bool {
        let is_fill = || {
            let fills = &self.program.analysis().text(id.place.section).fills;
            let later = &fills[fills.partition_point(|fill| fill.range.end <= id.place.offset)..];
            later.first().is_some_and(|fill| fill.range.contains(&id.place.offset))
        };
        id == InstId::original(id.place) && !self.program.object.is_linked() && is_fill()
    }

    pub(super) fn ends_block(&self, inst: &Inst) -> bool {
        let goes_on = inst.instruction.flow_control() == FlowControl::Next || is_call(&inst.instruction);
        !goes_on || self.landing_pad(inst).is_some()
    }

    /// Its basic blocks. They are built on the first call, which analyses the whole object.
    pub fn cfg(&self) -> &Cfg {
        self.cfg.get_or_init(|| Box::new(Cfg::build(self)))
    }
}
