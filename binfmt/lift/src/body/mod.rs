//! The bodies of a linked file's functions, read in order to be copied.
//!
//! The unit is the [`Fragment`]: the range of one unwind entry, or of a function that has none. A function is one fragment, and
//! one more for each cold part. A [`Body`] holds a fragment's proved instructions. What is not proved is left out, and control
//! that goes there from a copy goes to the old address, where the code still stands.

mod obstacles;
mod return_address;

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind};
use padfn_format::Reason;
use padfn_format::bytes::usizes;
use padfn_format::place::{Place, SectionId};

use crate::decode::is_direct_branch;
use crate::jump_table::IndirectJump;
use crate::skim::{Kind, skim};
use crate::{Lifted, mark};
pub use obstacles::Obstacles;

/// A function has no more cold parts than this, unless hand-written code jumps all over the file.
const PART_LIMIT: usize = 64;
/// Few functions have shorter instructions on average.
const TYPICAL_SIZE: usize = 3;
/// On a branch it asks some processors for a 16-bit target.
const OPERAND_SIZE_PREFIX: u8 = 0x66;

/// Fragments do not overlap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fragment {
    pub start: Place,
    pub end: u32,
}

impl Fragment {
    /// The fragment that holds a place.
    pub fn holding(lifted: &Lifted, place: Place) -> Option<Self> {
        let (section, frames) = (place.section, lifted.frames());
        let (before, after) = frames.split_at(frames.up_to(place).len());
        let next = after.first().filter(|next| next.section == section).map_or(u32::MAX, |next| next.range.start);
        let range = match before.last().filter(|last| last.section == section) {
            Some(frame) if place.offset < frame.range.end => frame.range.clone(),
            last => {
                let function = lifted.analysis().text(section).regions.holding(place.offset)?;
                function.start.max(last.map_or(0, |last| last.range.end))..function.end
            }
        };
        Some(Self { start: section.at(range.start), end: range.end.min(next) })
    }

    pub fn section(self) -> SectionId {
        self.start.section
    }

    pub fn range(self) -> Range<u32> {
        self.start.offset..self.end
    }

    pub fn places(self) -> Range<Place> {
        self.start..self.section().at(self.end)
    }
}

/// Where control goes from an instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// To the next one, perhaps after an indirect call.
    Next,
    /// A direct call, or `xbegin`, which has a call's form.
    Call,
    /// A conditional jump.
    Branch,
    /// `jrcxz` or `loop`, which have no long form.
    CountedBranch,
    Jump,
    IndirectJump,
    /// A return or a trap.
    Stop,
}

#[derive(Debug, Clone, Copy)]
pub struct Instruction {
    pub at: u32,
    pub len: u8,
    pub flow: Flow,
    /// The offset in it of its branch's displacement or its RIP-relative one. Zero if it has neither.
    pub field: u8,
    /// The address that this displacement reaches.
    pub target: u64,
}

impl Instruction {
    pub fn end(&self) -> u32 {
        self.at + u32::from(self.len)
    }

    pub fn falls_through(&self) -> bool {
        !matches!(self.flow, Flow::Jump | Flow::IndirectJump | Flow::Stop)
    }

    /// Whether it jumps to [`Self::target`], always or on a condition.
    pub fn is_direct_jump(&self) -> bool {
        matches!(self.flow, Flow::Branch | Flow::CountedBranch | Flow::Jump)
    }
}

/// The proved instructions that start in a range of code. One that cannot stand elsewhere gives an error.
pub fn instructions<'l>(
    lifted: &'l Lifted,
    id: SectionId,
    range: Range<u32>,
) -> impl Iterator<Item = Result<Instruction, Reason>> + 'l {
    let (section, text) = (lifted.object.section(id), lifted.analysis().text(id));
    let mut decoder = Decoder::new(lifted.object.bitness, &section.data, DecoderOptions::NONE);
    let start_from = move |at: u32| {
        let later = text.marks.get(usizes(&(at..range.end)))?;
        Some(at + mark::length_until(later, mark::START) as u32).filter(|&start| start < range.end)
    };
    std::iter::successors(start_from(range.start), move |&at| start_from(at + 1)).map(move |at| {
        let address = section.address + u64::from(at);
        if let Some(skimmed) = skim(&section.data, at, lifted.object.bitness) {
            let flow = match skimmed.kind() {
                Kind::Plain | Kind::Relative => Flow::Next,
                Kind::Call => Flow::Call,
                Kind::Branch => Flow::Branch,
                Kind::Jump => Flow::Jump,
                Kind::Return => Flow::Stop,
            };
            let has_field = !matches!(skimmed.kind(), Kind::Plain | Kind::Return);
            let (field, distance) = if has_field { (skimmed.relative_field().0, skimmed.distance()) } else { (0, 0) };
            let target = (address + u64::from(skimmed.len)).wrapping_add_signed(distance);
            return Ok(Instruction { at, len: skimmed.len as u8, flow, field: field as u8, target });
        }
        decoder.set_position(at as usize).map_err(|_| Reason::Undecodable)?;
        decoder.set_ip(address);
        let decoded = decoder.decode();
        let fields = decoder.get_constant_offsets(&decoded);
        let (len, mut field, mut target) = (decoded.len() as u8, 0, 0);
        let flow = match decoded.flow_control() {
            _ if decoded.is_invalid() => return Err(Reason::Undecodable),
            FlowControl::IndirectBranch => Flow::IndirectJump,
            FlowControl::Return | FlowControl::Exception => Flow::Stop,
            // It is the trap behind a return.
            FlowControl::Interrupt if text.has(at + u32::from(len), mark::AFTER_STOP) => Flow::Stop,
            _ if !is_direct_branch(&decoded) => Flow::Next,
            _ if decoded.op0_kind() != OpKind::NearBranch64 => return Err(Reason::Undecodable),
            _ if decoded.is_call_near() || decoded.mnemonic() == Mnemonic::Xbegin => Flow::Call,
            _ if decoded.is_jcc_short_or_near() => Flow::Branch,
            FlowControl::UnconditionalBranch => Flow::Jump,
            _ => Flow::CountedBranch,
        };
        if is_direct_branch(&decoded) {
            (field, target) = (fields.immediate_offset(), decoded.near_branch_target());
            let prefixes = &section.data[usizes(&(at..at + field as u32 - 1))];
            // The call of `__tls_get_addr` has such prefixes, and a REX prefix that overrides them.
            if prefixes.contains(&OPERAND_SIZE_PREFIX) && !decoded.is_call_near()
                || flow == Flow::Call && fields.immediate_size() != 4
            {
                return Err(Reason::Undecodable);
            }
        } else if decoded.is_ip_rel_memory_operand() {
            (field, target) = (fields.displacement_offset(), decoded.ip_rel_memory_address());
        }
        Ok(Instruction { at, len, flow, field: field as u8, target })
    })
}

/// A fragment's proved instructions, in order. Two overlap only where a jump skips a prefix.
pub struct Body {
    pub fragment: Fragment,
    pub instructions: Vec<Instruction>,
}

impl Body {
    pub fn read(lifted: &Lifted, fragment: Fragment) -> Result<Self, Reason> {
        let mut instructions = Vec::with_capacity(fragment.range().len() / TYPICAL_SIZE + 1);
        for instruction in self::instructions(lifted, fragment.section(), fragment.range()) {
            instructions.push(instruction?);
        }
        let is_whole = instructions.first().is_some_and(|first| first.at == fragment.start.offset)
            && instructions.iter().all(|instruction| instruction.end() <= fragment.end);
        is_whole.then_some(Self { fragment, instructions }).ok_or(Reason::UnprovedCode)
    }

    /// The position of the instruction that starts at an offset.
    pub fn position(&self, at: u32) -> Option<usize> {
        self.instructions.binary_search_by_key(&at, |instruction| instruction.at).ok()
    }

    /// Its jumps through a register or through memory, each with what is known of its targets.
    pub fn indirect_jumps<'l>(&self, lifted: &'l Lifted) -> impl Iterator<Item = (Place, IndirectJump<'l>)> {
        let jumps = self
            .instructions
            .iter()
            .filter(|instruction| instruction.flow == Flow::IndirectJump && instruction.field == 0);
        jumps.map(|jump| self.fragment.section().at(jump.at)).map(|jump| (jump, lifted.analysis().indirect_jump(jump)))
    }

    /// The other fragments that it jumps, falls or unwinds into, other than by a tail call. Sorted.
    pub fn continuations(&self, lifted: &Lifted) -> Vec<Fragment> {
        let (object, own) = (lifted.object, self.fragment.places());
        let addresses = object.address(own.start)..object.address(own.end);
        let jumps = self.instructions.iter().filter(|jump| jump.is_direct_jump() && !addresses.contains(&jump.target));
        let mut targets: Vec<_> = jumps.filter_map(|jump| object.locate_code(jump.target)).collect();
        let last = self.instructions.last().filter(|last| last.falls_through() && last.flow != Flow::Call);
        targets.extend(last.map(|last| self.fragment.section().at(last.end())));
        let mut tables: Vec<_> = self.indirect_jumps(lifted).flat_map(|(_, jump)| jump.tables()).collect();
        tables.sort_unstable_by_key(|table| table.start);
        tables.dedup_by_key(|table| table.start);
        targets.extend(tables.iter().flat_map(|table| &table.targets));
        targets.extend(lifted.frame_holding(own.start).iter().flat_map(|frame| &frame.call_sites).map(|&(_, pad)| pad));
        let is_proved = |place: &Place| lifted.analysis().text(place.section).has(place.offset, mark::START);
        let elsewhere = targets
            .into_iter()
            .filter(|place| !own.contains(place) && is_proved(place) && !lifted.starts_function(*place));
        let mut fragments: Vec<_> = elsewhere
            .filter_map(|place| Fragment::holding(lifted, place))
            .filter(|other| !is_plt(lifted, *other))
            .collect();
        fragments.sort_unstable();
        fragments.dedup();
        fragments
    }

    /// Where its basic blocks start.
    fn block_starts(&self, lifted: &Lifted) -> Vec<Place> {
        let (section, text) = (self.fragment.section(), lifted.analysis().text(self.fragment.section()));
        let follows_jump = |previous: &Instruction| !matches!(previous.flow, Flow::Next | Flow::Call);
        let later =
            self.instructions.windows(2).filter(|pair| follows_jump(&pair[0]) || text.has(pair[1].at, mark::TARGET));
        [self.fragment.start].into_iter().chain(later.map(|pair| section.at(pair[1].at))).collect()
    }
}

/// The linker's stubs are no functions, and the loader counts on their addresses.
fn is_plt(lifted: &Lifted, fragment: Fragment) -> bool {
    let name = lifted.object.section(fragment.section()).name;
    name.starts_with(b".plt") || name == b".iplt"
}

/// The body that holds a function's entry, and those of its cold parts, as far as they can be read.
pub fn of_function(lifted: &Lifted, entry: Place) -> Vec<Body> {
    let (mut fragments, mut bodies) = (Vec::from_iter(Fragment::holding(lifted, entry)), Vec::new());
    let mut next = 0;
    while let Some(&fragment) = fragments.get(next).filter(|_| next < PART_LIMIT) {
        next += 1;
        let Ok(body) = Body::read(lifted, fragment) else { continue };
        for other in body.continuations(lifted) {
            // Code that another function's entry stands ahead of is that function's.
            if !fragments.contains(&other) && !lifted.starts_function(other.start) {
                fragments.push(other);
            }
        }
        bodies.push(body);
    }
    bodies
}

/// Where a function's blocks start: a list for each of its fragments, which starts with the fragment's first block. A function
/// that cannot be read is one block. The linker's stubs have none.
pub fn block_starts(lifted: &Lifted, entry: Place) -> Vec<Vec<Place>> {
    let bodies = if lifted.object.is_linked() { of_function(lifted, entry) } else { Vec::new() };
    match bodies.first() {
        Some(main) if is_plt(lifted, main.fragment) => Vec::new(),
        Some(_) => bodies.iter().map(|body| body.block_starts(lifted)).collect(),
        None => vec![vec![entry]],
    }
}
