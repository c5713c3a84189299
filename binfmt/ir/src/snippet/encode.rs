//! From the instructions of an assembler to a snippet's bytes and fixups.
//!
//! iced knows nothing of targets, so each stands for a number that no real operand has. A relative one is encoded as if it lay
//! far away, which keeps its field at 32 bits, and is found again by decoding the result.

use iced_x86::code_asm::{CodeAssembler, CodeLabel};
use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Decoder, DecoderOptions, IcedError, Instruction, InstructionBlock, OpKind,
    Register,
};
use padfn_lift::decode::is_direct_branch;

use super::target::{Aim, Fixup, Form};
use super::{Fault, Snippet};

/// Where a snippet is encoded, and from where on its relative targets are numbered. Labels have small numbers.
const ORIGIN: u64 = 0x1000_0000;
const FAR: u64 = 0x4000_0000;
/// The high bits of a placeholder's displacement. Its position follows, and then any constant that a pass adds.
const PLACEHOLDER: u64 = 0x5a5a << 48;
const CONSTANT_BIAS: u64 = 1 << 31;

/// A memory operand that iced cannot be given as it is.
#[derive(Clone)]
pub(super) struct Placeholder {
    base: Register,
    index: Register,
    scale: u32,
    segment: Register,
    displacement: i64,
    aim: Option<(Aim, Form)>,
}

impl Placeholder {
    pub fn at(aim: Aim, is_wide: bool) -> Self {
        if is_wide {
            Self::based(Register::RIP, aim, Form::Relative, 0)
        } else {
            Self::based(Register::None, aim, Form::Absolute, 0)
        }
    }

    pub fn based(base: Register, aim: Aim, form: Form, addend: i32) -> Self {
        let (index, segment) = (Register::None, Register::None);
        Self { base, index, scale: 1, segment, displacement: addend.into(), aim: Some((aim, form)) }
    }

    /// An instruction's operand, with what its displacement stands for.
    pub fn of(instruction: &Instruction, aimed: Option<(Aim, Form, i32)>) -> Self {
        Self {
            base: instruction.memory_base(),
            index: instruction.memory_index(),
            scale: instruction.memory_index_scale(),
            segment: instruction.segment_prefix(),
            displacement: aimed.as_ref().map_or(instruction.memory_displacement64() as i64, |aimed| aimed.2.into()),
            aim: aimed.map(|(aim, form, _)| (aim, form)),
        }
    }
}

/// What an assembler knows beside its instructions.
#[derive(Default)]
pub(super) struct Pending {
    /// The number of each label that stands for a target, with the target and an addend.
    pub labels: Vec<(u64, Aim, i32)>,
    placeholders: Vec<Placeholder>,
    /// The position of each instruction whose immediate is a target.
    pub immediates: Vec<(usize, Aim, i32)>,
    pub fault: Option<Fault>,
}

impl Pending {
    /// Gives the displacement that stands for it.
    pub fn add_placeholder(&mut self, placeholder: Placeholder) -> u64 {
        self.placeholders.push(placeholder);
        PLACEHOLDER | (self.placeholders.len() as u64 - 1) << 32 | CONSTANT_BIAS
    }
}

/// The number that an instruction holds for a label. iced tells it in no other way.
pub(super) fn number_of(label: CodeLabel) -> u64 {
    let jump = CodeAssembler::new(64).and_then(|mut code| code.jmp(label).map(|()| code.instructions()[0]));
    jump.map_or(0, |jump| jump.near_branch_target())
}

/// The targets of a snippet, once they are taken out of its instructions.
#[derive(Default)]
struct Targets {
    /// In the order of their numbers.
    far: Vec<(Aim, i32)>,
    /// The displacements that are not relative to the instruction pointer, by the position of their instruction.
    others: Vec<(usize, Aim, Form, i32)>,
}

impl Targets {
    fn far(&mut self, aim: Aim, addend: i32) -> u64 {
        self.far.push((aim, addend));
        FAR + self.far.len() as u64 - 1
    }

    /// Gives an instruction its real operands. An error is the rule that it breaks.
    fn substitute(
        &mut self,
        position: usize,
        instruction: &mut Instruction,
        pending: &Pending,
        bitness: u32,
    ) -> Result<(), &'static str> {
        let outside = |number: u64| pending.labels.iter().find(|label| label.0 == number);
        let displacement = instruction.memory_displacement64();
        if instruction.len() > 0 {
            return Err("is decoded, and has to be added with `copy`");
        } else if is_direct_branch(instruction) {
            if let Some((_, aim, addend)) = outside(instruction.near_branch_target()) {
                instruction.set_near_branch64(self.far(aim.clone(), *addend));
            }
            return Ok(());
        } else if !instruction.op_kinds().any(|kind| kind == OpKind::Memory) {
            return Ok(());
        } else if displacement >> 48 != PLACEHOLDER >> 48 {
            let names_target = instruction.is_ip_rel_memory_operand() && outside(displacement).is_some();
            return if names_target { Err("reads a label that stands for a target: use `memory`") } else { Ok(()) };
        }
        let placeholder = pending.placeholders.get(usize::from((displacement >> 32) as u16));
        let placeholder = placeholder.filter(|_| instruction.memory_index() == Register::None);
        let Placeholder { base, index, scale, segment, displacement: own, aim } =
            placeholder.ok_or("adds a register to an operand that takes only a constant")?.clone();
        let sum = own.wrapping_add(i64::from(displacement as u32) - CONSTANT_BIAS as i64);
        instruction.set_memory_base(base);
        instruction.set_memory_index(index);
        instruction.set_memory_index_scale(scale);
        instruction.set_segment_prefix(segment);
        // iced takes the size of an address for a displacement of 32 bits.
        let is_narrow = bitness == 32 || base.is_gpr32() || base == Register::EIP || index.is_gpr32();
        instruction.set_memory_displ_size(if is_narrow { 4 } else { 8 });
        instruction.set_memory_displacement64(match aim {
            None if is_narrow => u64::from(sum as u32),
            None => sum as u64,
            Some((aim, _)) if base.is_ip() => self.far(aim, sum as i32),
            Some((aim, form)) => {
                self.others.push((position, aim, form, sum as i32));
                0
            }
        });
        Ok(())
    }
}

pub(super) fn encode(bitness: u32, mut instructions: Vec<Instruction>, pending: Pending) -> Result<Snippet, IcedError> {
    let broken = |instruction: &Instruction, rule: &str| Snippet {
        fault: Some(Fault::Invalid(format!("the new instruction `{}` {rule}", crate::syntax::plain(instruction)))),
        ..Snippet::default()
    };
    let mut targets = Targets::default();
    for (position, instruction) in instructions.iter_mut().enumerate() {
        if let Err(rule) = targets.substitute(position, instruction, &pending, bitness) {
            return Ok(broken(instruction, rule));
        }
    }
    let options = BlockEncoderOptions::RETURN_NEW_INSTRUCTION_OFFSETS | BlockEncoderOptions::RETURN_CONSTANT_OFFSETS;
    let encoded = BlockEncoder::encode(bitness, InstructionBlock::new(&instructions, ORIGIN), options)?;
    let mut snippet = Snippet { bytes: encoded.code_buffer, fault: pending.fault, ..Snippet::default() };
    let length = snippet.bytes.len();

    let displacements = targets.others.into_iter().map(|(position, aim, form, addend)| {
        let fields = &encoded.constant_offsets[position];
        (position, fields.displacement_offset(), fields.displacement_size(), aim, form, addend)
    });
    let immediates = pending.immediates.into_iter().map(|(position, aim, addend)| {
        let fields = &encoded.constant_offsets[position];
        (position, fields.immediate_offset(), fields.immediate_size(), aim, Form::Absolute, addend)
    });
    for (position, field, size, aim, form, addend) in displacements.chain(immediates) {
        let start = encoded.new_instruction_offsets[position] as usize;
        let own = Decoder::new(bitness, &snippet.bytes[start..], DecoderOptions::NONE).decode().len();
        let (ahead, size, tail) = ((length - start - field) as u32, size as u8, (own - field) as u8);
        snippet.fixups.push(Fixup { ahead, size, tail, form, is_appended: false, addend, aim });
    }

    let mut decoder = Decoder::with_ip(bitness, &snippet.bytes, ORIGIN, DecoderOptions::NONE);
    while decoder.can_decode() {
        let instruction = decoder.decode();
        let fields = decoder.get_constant_offsets(&instruction);
        snippet.moves_stack |= super::stack::change(&instruction) != Some(0);
        let (target, field, form) = if instruction.is_invalid() {
            return Ok(broken(&instruction, "cannot be decoded"));
        } else if is_direct_branch(&instruction) {
            (instruction.near_branch_target(), fields.immediate_offset(), Form::Branch)
        } else if instruction.is_ip_rel_memory_operand() {
            (instruction.ip_rel_memory_address(), fields.displacement_offset(), Form::Relative)
        } else {
            continue;
        };
        if (ORIGIN..=ORIGIN + length as u64).contains(&target) {
            snippet.has_labels = true;
            continue;
        }
        let Some((aim, addend)) = targets.far.get(target.wrapping_sub(FAR) as usize).cloned() else {
            return Ok(broken(&instruction, "names a plain address, or a label that was never set"));
        };
        let ahead = (length - (instruction.ip() - ORIGIN) as usize - field) as u32;
        let tail = (instruction.len() - field) as u8;
        snippet.fixups.push(Fixup { tail, ..Fixup::displacement(ahead, form, aim, addend) });
    }
    snippet.fixups.iter().for_each(|fixup| snippet.bytes[fixup.field(length)].fill(0));
    snippet.fixups.sort_by_key(|fixup| std::cmp::Reverse(fixup.ahead));
    Ok(snippet)
}
