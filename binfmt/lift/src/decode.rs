//! Decodes one instruction of a section together with its relocations.

use std::ops::Range;

use iced_x86::{Code, ConstantOffsets, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use padfn_format::bytes::usizes;
use padfn_format::model::{Object, Reloc, RelocKind};
use padfn_format::place::{Place, SectionId};
use padfn_format::sorted::Sorted;

pub const NOP: u8 = 0x90;
pub const INT3: u8 = 0xcc;
/// The start of `nopl disp32`, in which a call out hands over an operand. It has to stay right behind the call.
pub const OPERAND_NOP: [u8; 3] = [0x0f, 0x1f, 0x05];

/// The start of the NOP that opens a routine which padfn has added. No assembler fills with it.
pub const ROUTINE_TAG: [u8; 4] = [0x0f, 0x1f, 0x84, 0xe8];

/// Whether an instruction is an [`OPERAND_NOP`]. It takes the address that it names, and reads nothing there.
pub fn is_operand_nop(instruction: &Instruction) -> bool {
    const SIZE: usize = OPERAND_NOP.len() + size_of::<u32>();
    instruction.code() == Code::Nop_rm32
        && instruction.len() == SIZE
        && matches!(instruction.memory_base(), Register::RIP | Register::None)
}

/// Zeros decode as `add %al, (%rax)`, which no one writes.
pub(crate) fn is_zeros(instruction: &Instruction) -> bool {
    instruction.code() == Code::Add_rm8_r8
        && instruction.len() == 2
        && instruction.op1_register() == Register::AL
        && instruction.memory_base().full_register() == Register::RAX
}

/// No compiler writes these, and much data decodes to them.
pub(crate) fn is_improbable(instruction: &Instruction) -> bool {
    is_zeros(instruction) || instruction.is_privileged() && instruction.mnemonic() != Mnemonic::Hlt
}

/// Whether an instruction is the `endbr` that an indirect jump or call has to land on.
pub fn is_landing_mark(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Endbr32 | Mnemonic::Endbr64)
}

/// Whether an instruction does nothing: a NOP, or one of the moves that assemblers fill 32-bit code with.
pub fn is_nop(instruction: &Instruction) -> bool {
    let is_32_bit = instruction.code_size() == iced_x86::CodeSize::Code32;
    match instruction.code() {
        Code::Nopw | Code::Nopd | Code::Nopq => true,
        Code::Nop_rm16 | Code::Nop_rm32 | Code::Nop_rm64 => {
            !instruction.is_ip_rel_memory_operand() && !is_operand_nop(instruction)
        }
        Code::Mov_rm32_r32 | Code::Mov_r32_rm32 => {
            is_32_bit && instruction.op0_register() == instruction.op1_register()
        }
        Code::Lea_r32_m => {
            is_32_bit
                && instruction.memory_base() == instruction.op0_register()
                && instruction.memory_index() == Register::None
                && instruction.memory_displacement32() == 0
        }
        _ => false,
    }
}

/// The length of the trap or the NOP that some bytes start with, if it is one that assemblers commonly fill with.
#[inline]
pub fn common_filler(bytes: &[u8]) -> Option<usize> {
    let mut prefixes = 0;
    while prefixes < 6 && matches!(bytes.get(prefixes)?, 0x66 | 0x2e) {
        prefixes += 1;
    }
    let length = match bytes[prefixes..] {
        [0x90, ..] => 1,
        [INT3, ..] if prefixes == 0 => 1,
        [0x0f, 0x1f, 0x00, ..] => 3,
        [0x0f, 0x1f, 0x40, _, ..] => 4,
        [0x0f, 0x1f, 0x44, _, _, ..] => 5,
        [0x0f, 0x1f, 0x80, _, _, _, _, ..] => 7,
        [0x0f, 0x1f, 0x84, _, _, _, _, _, ..] => 8,
        _ => return None,
    };
    Some(prefixes + length)
}

/// Where the NOPs and traps at the start of a range end.
pub(crate) fn filler_end(object: &Object, id: SectionId, range: Range<u32>) -> u32 {
    let mut rest = &object.section(id).data[usizes(&range)];
    // Setting a decoder up costs more than most gaps do.
    while let Some(length) = common_filler(rest) {
        rest = &rest[length..];
    }
    if rest.is_empty() {
        return range.end;
    }
    let decoder = Decoder::new(object.bitness, rest, DecoderOptions::NONE);
    let filler = decoder.into_iter().take_while(|instruction| is_nop(instruction) || instruction.code() == Code::Int3);
    range.end - rest.len() as u32 + filler.map(|instruction| instruction.len() as u32).sum::<u32>()
}

/// Whether control can reach the next instruction.
pub fn falls_through(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
}

pub fn is_call(instruction: &Instruction) -> bool {
    matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
}

/// Whether the next bytes need not be code although control could reach them, as after a call to `abort`.
pub(crate) fn may_not_return(instruction: &Instruction) -> bool {
    is_call(instruction)
        || instruction.flow_control() == FlowControl::Interrupt
        || instruction.mnemonic() == Mnemonic::Hlt
}

pub fn moves_stack(instruction: &Instruction) -> bool {
    instruction.is_stack_instruction() || instruction.op0_register().full_register() == Register::RSP
}

pub fn is_direct_branch(instruction: &Instruction) -> bool {
    matches!(instruction.op0_kind(), OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64)
}

pub(crate) fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

/// Whether an instruction reads or writes what its memory operand names.
pub(crate) fn accesses_operand(instruction: &Instruction) -> bool {
    has_memory_operand(instruction) && instruction.mnemonic() != Mnemonic::Lea && !is_operand_nop(instruction)
}

/// An instruction in its section. Its address is its offset.
pub struct Step<'o> {
    pub instruction: Instruction,
    pub at: u32,
    pub end: u32,
    pub relocs: &'o [Reloc],
    /// The index of the first of them in the section.
    pub first_reloc: usize,
    /// Only where there is a relocation or a relative operand.
    pub fields: ConstantOffsets,
}

impl<'o> Step<'o> {
    fn reloc_at(&self, field: usize) -> Option<&'o Reloc> {
        self.relocs.iter().find(|reloc| reloc.size > 0 && reloc.offset == self.at + field as u32)
    }

    pub fn displacement_reloc(&self) -> Option<&'o Reloc> {
        self.reloc_at(self.fields.displacement_offset()).filter(|_| self.fields.has_displacement())
    }

    pub fn immediate_reloc(&self) -> Option<&'o Reloc> {
        self.reloc_at(self.fields.immediate_offset()).filter(|_| self.fields.has_immediate())
    }

    /// The relocation of the operand that counts from the instruction's end.
    pub fn relative_reloc(&self) -> Option<&'o Reloc> {
        if is_direct_branch(&self.instruction) {
            return self.immediate_reloc();
        }
        let counts_from_end = |reloc: &&Reloc| {
            self.instruction.is_ip_rel_memory_operand() || reloc.is_relative() && is_operand_nop(&self.instruction)
        };
        self.displacement_reloc().filter(counts_from_end)
    }

    /// Whether each relocation fills an operand. If not, the bytes are no instruction.
    pub fn relocs_fit(&self) -> bool {
        let fields = &self.fields;
        let operands = [
            (fields.displacement_offset(), fields.displacement_size()),
            (fields.immediate_offset(), fields.immediate_size()),
        ];
        let fits = |reloc: &Reloc| operands.contains(&((reloc.offset - self.at) as usize, reloc.size.into()));
        self.relocs.iter().all(|reloc| reloc.size == 0 || fits(reloc))
    }

    pub fn is_nop(&self) -> bool {
        self.relocs.is_empty() && is_nop(&self.instruction)
    }

    /// The offset that a branch or RIP-relative operand reaches, if the assembler resolved it.
    pub fn resolved_target(&self) -> Option<i64> {
        let instruction = &self.instruction;
        let target = match instruction.op0_kind() {
            OpKind::NearBranch32 => (instruction.near_branch32() as i32).into(),
            OpKind::NearBranch64 => instruction.near_branch64() as i64,
            _ if instruction.is_ip_rel_memory_operand() => (instruction.ip_rel_memory_address() as i32).into(),
            _ => return None,
        };
        self.relative_reloc().is_none().then_some(target)
    }

    /// A jump through a register or a table, as opposed to a tail call through the GOT.
    pub fn is_dispatch(&self) -> bool {
        self.instruction.flow_control() == FlowControl::IndirectBranch
            && !self.instruction.is_ip_rel_memory_operand()
            && self.displacement_reloc().is_none_or(|reloc| reloc.kind != RelocKind::Slot)
    }
}

/// A decoder over one section.
pub struct Reader<'o> {
    object: &'o Object<'o>,
    pub section: SectionId,
    relocs: &'o Sorted<Reloc>,
    decoder: Decoder<'o>,
    /// Where the last instruction ended.
    last_end: u32,
    /// The first relocation from there on.
    next_reloc: usize,
}

impl<'o> Reader<'o> {
    pub fn new(object: &'o Object, id: SectionId) -> Self {
        let section = object.section(id);
        let decoder = Decoder::new(object.bitness, &section.data, DecoderOptions::NONE);
        Self { object, section: id, relocs: &section.relocs, decoder, last_end: 0, next_reloc: 0 }
    }

    /// `None` if no instruction that padfn can move starts here.
    #[inline]
    pub fn decode(&mut self, at: u32) -> Option<Instruction> {
        self.decoder.set_position(at as usize).ok()?;
        self.decoder.set_ip(at.into());
        Some(self.decoder.decode()).filter(|found| !found.is_invalid() && found.op0_kind() != OpKind::NearBranch16)
    }

    /// As [`Self::decode`], with the relocations and the fields.
    #[inline]
    pub fn read(&mut self, at: u32) -> Option<Step<'o>> {
        let instruction = self.decode(at)?;
        let end = at + instruction.len() as u32;
        let first_reloc = if self.last_end == at { self.next_reloc } else { self.relocs.rank(at) };
        let count = self.relocs[first_reloc..].iter().take_while(|reloc| reloc.offset < end).count();
        (self.last_end, self.next_reloc) = (end, first_reloc + count);
        let fields = if count > 0 || instruction.is_ip_rel_memory_operand() || is_direct_branch(&instruction) {
            self.decoder.get_constant_offsets(&instruction)
        } else {
            ConstantOffsets::default()
        };
        Some(Step { instruction, at, end, relocs: &self.relocs[first_reloc..][..count], first_reloc, fields })
    }

    /// Where a direct jump or call goes, if that is code of this object.
    pub fn destination(&self, step: &Step) -> Option<Place> {
        if !is_direct_branch(&step.instruction) {
            return None;
        }
        destination(self.object, self.section.at(step.end), step.relative_reloc(), step.resolved_target().unwrap_or(0))
    }

    /// The first instruction from `at` on that is no NOP.
    pub fn skip_nops(&mut self, mut at: u32) -> Option<Step<'o>> {
        for _ in 0..256 {
            match self.read(at)? {
                step if step.is_nop() => at = step.end,
                step => return Some(step),
            }
        }
        None
    }

    /// If the instruction is a call made to learn its own address: the register that gets the return address, and the
    /// offset from which on it holds it.
    pub fn program_counter(&mut self, call: &Step) -> Option<(Register, u32)> {
        if !call.instruction.is_call_near() {
            return None;
        }
        let Some(target) = self.destination(call) else {
            return Some((thunk_register(self.object.symbol_of(call.relative_reloc()?).name)?, call.end));
        };
        let mut callee = Reader::new(self.object, target.section);
        let first = callee.skip_nops(target.offset)?;
        let load = &first.instruction;
        if load.op0_kind() != OpKind::Register {
            return None;
        }
        if load.mnemonic() == Mnemonic::Pop && call.relocs.is_empty() && first.at >= call.end {
            return Some((load.op0_register(), first.end));
        }
        let reads_top = load.mnemonic() == Mnemonic::Mov
            && matches!(load.memory_base(), Register::ESP | Register::RSP)
            && load.memory_index() == Register::None
            && load.memory_displacement64() == 0;
        (reads_top && callee.skip_nops(first.end)?.instruction.mnemonic() == Mnemonic::Ret)
            .then(|| (load.op0_register(), call.end))
    }
}

/// Where the branch that ends at `end` goes, if that is code of this object. With no relocation, it is the offset `target`.
pub fn destination(object: &Object, end: Place, reloc: Option<&Reloc>, target: i64) -> Option<Place> {
    match reloc {
        Some(reloc) => object.target(reloc, (end.offset - reloc.offset).into()),
        None if object.is_linked() => object.locate(object.section(end.section).address.wrapping_add_signed(target)),
        None => object.place(end.section, target),
    }
    .filter(|place| object.is_code(place.section))
}

/// The register that one of GCC's PIC thunks sets, going by its name.
fn thunk_register(name: &[u8]) -> Option<Register> {
    Some(match name.strip_prefix(b"__x86.get_pc_thunk.").or(name.strip_prefix(b"__i686.get_pc_thunk."))? {
        b"ax" => Register::EAX,
        b"bx" => Register::EBX,
        b"cx" => Register::ECX,
        b"dx" => Register::EDX,
        b"si" => Register::ESI,
        b"di" => Register::EDI,
        b"bp" => Register::EBP,
        _ => return None,
    })
}
