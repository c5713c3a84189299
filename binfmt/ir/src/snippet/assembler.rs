//! iced's assembler, with operands for what lies outside the snippet.

use std::ops::{Deref, DerefMut};

use iced_x86::code_asm::{AsmMemoryOperand, CodeAssembler, CodeLabel, ebp, ptr, rbp};
use iced_x86::{Code, IcedError, Instruction, MemoryOperand, OpKind, Register};
use padfn_format::Reason;
use padfn_format::model::Reloc;
use padfn_format::place::SECTION_LIMIT;
use padfn_lift::decode::{Reader, is_direct_branch};

use super::encode::{self, Pending, Placeholder};
use super::target::{APPENDED, Aim, Form, Target};
use super::{Fault, Operand, Snippet, call_out, redirect, resolve};
use crate::{Function, Inst};

/// The bytes of the two instructions that turn a return address into another address.
pub(crate) const POP_AND_LEA: i32 = 1 + 6;

/// Writes a [`Snippet`]. It has all the methods of iced's [`CodeAssembler`], labels too, and some for what lies outside.
pub struct Assembler<'a> {
    code: CodeAssembler,
    pub(super) function: &'a Function<'a>,
    pub(super) pending: Pending,
}

impl Deref for Assembler<'_> {
    type Target = CodeAssembler;

    fn deref(&self) -> &CodeAssembler {
        &self.code
    }
}

impl DerefMut for Assembler<'_> {
    fn deref_mut(&mut self) -> &mut CodeAssembler {
        &mut self.code
    }
}

impl<'a> Assembler<'a> {
    pub(super) fn new(function: &'a Function<'a>) -> Result<Self, IcedError> {
        let mut code = Self { code: CodeAssembler::new(function.bitness())?, function, pending: Pending::default() };
        let object = function.lifted().object;
        if object.is_linked() && !(object.is_elf() && object.bitness == 64) {
            code.refuse(Reason::NeedsMoving);
        }
        Ok(code)
    }

    /// A label for any jump or call to name, which stands for a target.
    pub fn label(&mut self, target: impl Into<Target>) -> CodeLabel {
        let aim = self.resolve(target.into().0);
        self.label_of(aim, 0)
    }

    /// The memory at a target. A constant may be added to it, and no register. In 32-bit code it is an absolute address, so
    /// code that has to be position-independent uses [`Self::load_address`].
    pub fn memory(&mut self, target: impl Into<Target>) -> AsmMemoryOperand {
        let aim = self.resolve(target.into().0);
        if matches!(aim, Aim::Symbol(_)) && self.function.lifted().object.is_linked() {
            self.invalid("an import is no memory operand: load its address");
        }
        self.memory_at(aim)
    }

    /// The memory operand of an instruction, be it relocated or relative to the instruction pointer.
    pub fn memory_of(&mut self, inst: &Inst) -> AsmMemoryOperand {
        if !inst.decoded().op_kinds().any(|kind| kind == OpKind::Memory) {
            self.invalid(&format!("`{}` has no memory operand", self.function.text(inst)));
        }
        let placeholder = Placeholder::of(inst.decoded(), self.displacement_of(inst));
        self.operand(placeholder)
    }

    /// Adds an instruction of the function again, with the same targets.
    pub fn copy(&mut self, inst: &Inst) -> Result<(), IcedError> {
        let mut copy = *inst.decoded();
        if is_direct_branch(&copy) {
            let (aim, addend) = self.destination_of(inst);
            let label = self.label_of(aim, addend);
            return self.branch_to(copy, label);
        }
        if let Some(aimed) = self.displacement_of(inst) {
            let number = self.pending.add_placeholder(Placeholder::of(&copy, Some(aimed)));
            copy.set_memory_displacement64(number);
            copy.set_memory_index(Register::None);
        }
        if let Some((aim, addend)) = self.relocated(inst, |step| step.immediate_reloc()) {
            self.pending.immediates.push((self.code.instructions().len(), aim, addend));
        }
        self.add_decoded(copy)
    }

    /// Puts the address of a target in a register of the pointer's size. It keeps the flags, and is position-independent. An
    /// import has the address zero until the loader has bound it.
    pub fn load_address(&mut self, register: impl Into<Register>, target: impl Into<Target>) -> Result<(), IcedError> {
        let (register, aim) = (register.into(), self.resolve(target.into().0));
        let (object, is_wide) = (self.function.lifted().object, self.bitness() == 64);
        let slot = match &aim {
            Aim::Symbol(name) if resolve::needs_slot(self.function.program, name) => Some(Aim::Slot(name.clone())),
            _ => None,
        };
        let (load, take) =
            if is_wide { (Code::Mov_r64_rm64, Code::Lea_r64_m) } else { (Code::Mov_r32_rm32, Code::Lea_r32_m) };
        if is_wide || !object.is_elf() {
            let code = if slot.is_some() { load } else { take };
            return self.with_memory(code, register, Placeholder::at(slot.unwrap_or(aim), is_wide));
        }
        // i386 has no relative operands. A call of the next instruction tells its address, and `pop` and `lea` follow that.
        let mut next = self.create_label();
        self.call(next)?;
        self.set_label(&mut next)?;
        self.add_instruction(Instruction::with1(Code::Pop_r32, register)?)?;
        let origin = if slot.is_some() { Aim::OffsetTable } else { aim };
        self.with_memory(take, register, Placeholder::based(register, origin, Form::Relative, POP_AND_LEA))?;
        slot.map_or(Ok(()), |slot| {
            self.with_memory(load, register, Placeholder::based(register, slot, Form::Absolute, 0))
        })
    }

    /// Calls a C function with up to four operands, from anywhere.
    ///
    /// It keeps every register, vectors and x87 too, the flags and the red zone. It aligns the stack, of which it needs about
    /// 3 KB, and unwinds rightly at each instruction. The result is dropped. An import that the loader has yet to bind is not
    /// called. Saving the vectors is slow, so call out seldom where speed matters.
    pub fn call_out(&mut self, target: impl Into<Target>, operands: &[Operand]) -> Result<(), IcedError> {
        call_out::write(self, target.into(), operands)
    }

    /// Adds a call or a jump like `inst`, which leads to another function with the same signature.
    ///
    /// A compiler that sees a callee may keep values in the registers which that leaves alone, and may not align the stack
    /// for it. Such a call then goes through a routine that makes up for both.
    pub fn call_instead(&mut self, inst: &Inst, target: impl Into<Target>) -> Result<(), IcedError> {
        redirect::write(self, inst, target.into())
    }

    /// Adds a direct jump or call of the same kind as `inst`.
    pub(super) fn branch_like(&mut self, inst: &Inst, aim: Aim) -> Result<(), IcedError> {
        let (mut branch, is_wide) = (*inst.decoded(), self.bitness() == 64);
        if !is_direct_branch(&branch) {
            let code = match (branch.is_call_near_indirect(), is_wide) {
                (true, true) => Code::Call_rel32_64,
                (true, false) => Code::Call_rel32_32,
                (false, true) => Code::Jmp_rel32_64,
                (false, false) => Code::Jmp_rel32_32,
            };
            branch = Instruction::with_branch(code, 0)?;
        }
        let label = self.label_of(aim, 0);
        self.branch_to(branch, label)
    }

    fn branch_to(&mut self, mut branch: Instruction, label: CodeLabel) -> Result<(), IcedError> {
        branch.set_near_branch64(encode::number_of(label));
        self.add_decoded(branch)
    }

    /// The assembler takes an address for a label, and [`encode`] takes a length for a sign of a stray instruction.
    fn add_decoded(&mut self, mut instruction: Instruction) -> Result<(), IcedError> {
        instruction.set_len(0);
        instruction.set_ip(0);
        self.add_instruction(instruction)
    }

    pub(super) fn label_of(&mut self, aim: Aim, addend: i32) -> CodeLabel {
        let label = self.create_label();
        self.pending.labels.push((encode::number_of(label), aim, addend));
        label
    }

    pub(super) fn memory_at(&mut self, aim: Aim) -> AsmMemoryOperand {
        self.operand(Placeholder::at(aim, self.bitness() == 64))
    }

    /// An operand with no register, whose displacement has some form in either kind of code.
    pub(super) fn operand_with(&mut self, aim: Aim, form: Form) -> AsmMemoryOperand {
        let base = if self.bitness() == 64 { Register::RIP } else { Register::None };
        self.operand(Placeholder::based(base, aim, form, 0))
    }

    /// With a base register, iced never chooses the forms that only take an absolute address.
    fn operand(&mut self, placeholder: Placeholder) -> AsmMemoryOperand {
        let number = self.pending.add_placeholder(placeholder);
        if self.bitness() == 64 { ptr(rbp + number) } else { ptr(ebp + number) }
    }

    fn with_memory(&mut self, code: Code, register: Register, placeholder: Placeholder) -> Result<(), IcedError> {
        let mut instruction = Instruction::with2(code, register, MemoryOperand::with_base(register))?;
        instruction.set_memory_displacement64(self.pending.add_placeholder(placeholder));
        self.add_instruction(instruction)
    }

    pub(super) fn invalid(&mut self, rule: &str) {
        self.pending.fault.get_or_insert_with(|| Fault::Invalid(rule.into()));
    }

    pub(super) fn refuse(&mut self, reason: Reason) {
        self.pending.fault.get_or_insert(Fault::Refused(reason));
    }

    /// Spells a symbol as the file does. In a linked file, finds what it stands for.
    pub(super) fn resolve(&mut self, aim: Aim) -> Aim {
        let resolved = match &aim {
            Aim::Symbol(name) => resolve::symbol(self.function.program, name),
            Aim::Inside { ahead: APPENDED, .. } => {
                Err("an instruction that is appended to another is no target".into())
            }
            Aim::Data(data) if data.contents().size > SECTION_LIMIT => {
                Err("its data is past the limit of 1 GiB".into())
            }
            _ => return aim,
        };
        resolved.inspect_err(|rule| self.invalid(rule)).unwrap_or(aim)
    }

    /// What the memory operand of an instruction counts from, if that is no plain number.
    fn displacement_of(&mut self, inst: &Inst) -> Option<(Aim, Form, i32)> {
        let is_relative = inst.decoded().is_ip_rel_memory_operand();
        let form = if is_relative { Form::Relative } else { Form::Absolute };
        if let Some(fixup) = self.function.fixup_of(inst).filter(|fixup| fixup.form != Form::Branch) {
            return Some((fixup.aim.clone(), fixup.form, fixup.addend));
        }
        let relocated = self.relocated(inst, |step| step.displacement_reloc());
        let resolved = || is_relative.then(|| self.resolved(inst, inst.decoded().ip_rel_memory_address()));
        relocated.or_else(resolved).map(|(aim, addend)| (aim, form, addend))
    }

    fn destination_of(&mut self, inst: &Inst) -> (Aim, i32) {
        if let Some(fixup) = self.function.fixup_of(inst) {
            return (fixup.aim.clone(), fixup.addend);
        }
        let relocated = self.relocated(inst, |step| step.immediate_reloc());
        relocated.unwrap_or_else(|| self.resolved(inst, inst.decoded().near_branch_target()))
    }

    /// The target of a relative operand that has no relocation. `offset` is as the decoder gives it.
    fn resolved(&mut self, inst: &Inst, offset: u64) -> (Aim, i32) {
        let (object, section) = (self.function.lifted().object, inst.id().place().section);
        if inst.id().bytes_ahead() > 0 {
            self.invalid("a reference to another snippet's label cannot be used again");
        }
        if object.is_linked() {
            return (Aim::Address(object.section(section).address.wrapping_add(offset)), 0);
        }
        let within = (offset as i32).clamp(0, object.section(section).len() as i32);
        (Aim::Code(section.at(within as u32)), offset as i32 - within)
    }

    /// The relocation of one field of an instruction. A relative one's own addend counts from the field, and the fixup's makes
    /// up for that.
    fn relocated(
        &mut self,
        inst: &Inst,
        field: impl for<'o> Fn(&padfn_lift::decode::Step<'o>) -> Option<&'o Reloc>,
    ) -> Option<(Aim, i32)> {
        let (lifted, place) = (self.function.lifted(), inst.id().place());
        let step =
            (inst.id().bytes_ahead() == 0).then(|| Reader::new(lifted.object, place.section).read(place.offset))??;
        let reloc = field(&step)?;
        if !lifted.object.may_reuse(reloc) {
            self.refuse(Reason::FixedSequence);
        }
        let is_relative = step.relative_reloc().is_some_and(|relative| relative.offset == reloc.offset);
        Some((
            Aim::Relocation(place.section.at(reloc.offset)),
            if is_relative { (step.end - reloc.offset) as i32 } else { 0 },
        ))
    }

    pub(super) fn finish(mut self) -> Result<Snippet, IcedError> {
        // A label may stand at the very end.
        self.code.zero_bytes()?;
        encode::encode(self.code.bitness(), self.code.take_instructions(), self.pending)
    }
}
