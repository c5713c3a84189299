//! Calls a C function from anywhere, through a routine that keeps the whole state of the processor.
//!
//! The site takes no register, and on Windows it may not move the stack pointer. So it hands over addresses and constants in
//! NOPs behind its call, which the routine finds by its return address. One routine then serves all sites, and refers to none
//! of them, so the linker can still discard a function.
//!
//! ```text
//! lea -128(%rsp), %rsp        only where there is a red zone
//! call routine
//! nopl operand(%rip)          for each address or constant
//! lea 128(%rsp), %rsp
//! ```

use iced_x86::code_asm::{bl, byte_ptr, dword_ptr, eax, ebx, ecx, edx, ptr, r11, rax, rcx, rsp};
use iced_x86::{Code, IcedError, Instruction, Register};

use super::routine::{self, Purpose, Words};
use super::target::{Aim, Data, Form, Target};
use super::{Assembler, resolve};
use crate::convention::Convention;

/// `nopl disp32` is so long, and ends in its displacement.
const NOP_SIZE: i32 = 7;
const DISPLACEMENT_SIZE: i32 = 4;
const OPERAND_LIMIT: usize = 4;
/// Below the state: Win64's home for four operands, or the operands of i386.
const OPERAND_SPACE: i32 = 64;
/// The parts of the state that a C function may change: x87, SSE, AVX, the three of AVX-512, and APX. They take no more than
/// this in either form of `xsave`, whose header has to start as zeros.
const STATE_PARTS: u32 = 0x8_00e7;
const STATE_SIZE: i32 = 2752;
const STATE_HEADER: std::ops::Range<i32> = 512..576;
/// How this processor saves its state. Zero means that it has yet to be asked.
const BY_FXSAVE: i32 = 1;
const BY_XSAVE: i32 = 2;
const BY_XSAVEC: i32 = 3;
/// The leaves and bits of `cpuid` that tell.
const FEATURES_LEAF: i32 = 1;
const OSXSAVE_BIT: i32 = 27;
const STATE_LEAF: i32 = 0xd;
const STATE_SUBLEAF: i32 = 1;
const XSAVEC_BIT: i32 = 1;

/// A value that [`Assembler::call_out`] hands over, in a word of the pointer's size.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operand {
    /// The address of code or data of this file.
    Address(Target),
    /// A number.
    Constant(u64),
    /// What a general register holds.
    Register(Register),
    /// The word on top of the stack. At a function's entry and at a return, that is the return address.
    ReturnAddress,
}

/// Where the routine finds an operand.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    /// The next NOP names it.
    Named,
    /// The next NOP names the word that holds it.
    Stored,
    Register(Register),
    StackTop,
}

impl Source {
    /// What stands for it in a routine's tag.
    pub(super) fn number(self) -> u8 {
        match self {
            Self::Named => 0,
            Self::Stored => 1,
            Self::StackTop => 2,
            Self::Register(register) => 3 + register.number() as u8,
        }
    }
}

pub(super) fn write(code: &mut Assembler, target: Target, operands: &[Operand]) -> Result<(), IcedError> {
    if operands.len() > OPERAND_LIMIT {
        code.invalid("a call out takes at most four operands");
        return Ok(());
    }
    let (mut sources, mut named) = (Vec::new(), Vec::new());
    for operand in operands {
        sources.push(match operand {
            Operand::Address(target) => {
                named.push(code.resolve(target.0.clone()));
                Source::Named
            }
            Operand::Constant(number) => {
                named.push(Aim::Data(Data::constant(number.to_le_bytes().into())));
                Source::Stored
            }
            &Operand::Register(register) if register.is_gpr() => Source::Register(register.full_register()),
            Operand::Register(_) => {
                code.invalid("a call out hands over only general registers");
                return Ok(());
            }
            Operand::ReturnAddress => Source::StackTop,
        });
    }
    let (object, aim) = (code.function.lifted().object, code.resolve(target.0.clone()));
    if object.is_linked() && named.iter().any(|aim| matches!(aim, Aim::Symbol(_))) {
        code.invalid("a call out cannot hand over the address of an import");
    }
    if matches!(&aim, Aim::Symbol(name) if resolve::is_own_ifunc(code.function.program, name)) {
        code.invalid("a call out cannot call an IFUNC of its own file, whose resolver may not have run");
    }
    let purpose = Purpose::CallOut { target: aim, sources: sources.clone() };
    let routine = routine::shared(code, purpose, |code| body(code, target, &sources));
    let (red_zone, routine) = (Convention::of(object).red_zone, code.label_of(routine, 0));
    if red_zone > 0 {
        code.lea(rsp, ptr(rsp - red_zone))?;
    }
    code.call(routine)?;
    for aim in named {
        let operand = code.operand_with(aim, Form::Relative);
        code.nop_1(dword_ptr(operand))?;
    }
    if red_zone > 0 { code.lea(rsp, ptr(rsp + red_zone)) } else { Ok(()) }
}

fn body(code: &mut Assembler, target: Target, sources: &[Source]) -> Result<(), IcedError> {
    let (convention, word) = (Convention::of(code.function.lifted().object), code.word());
    // The frame has `%rbx` and the flags ahead of these.
    let home = |nth: usize| -word * (3 + nth as i32);
    code.allocate(-home(convention.scratch.len()), OPERAND_SPACE + STATE_SIZE)?;
    for (nth, &register) in convention.scratch.iter().enumerate() {
        code.store(Register::RBP, home(nth), register)?;
    }
    code.cld()?;
    save_state(code)?;

    let mut nops = 0;
    for (nth, &source) in sources.iter().enumerate() {
        let caller_stack = 2 * word + convention.red_zone;
        match source {
            Source::Named | Source::Stored => {
                nops += NOP_SIZE;
                code.load(Register::RAX, Register::RBP, word)?;
                code.sum(Register::RAX, Register::RAX, nops)?;
                add_displacement(code)?;
                if source == Source::Stored {
                    code.load(Register::RAX, Register::RAX, 0)?;
                }
            }
            Source::StackTop => code.load(Register::RAX, Register::RBP, caller_stack)?,
            Source::Register(Register::RSP) => code.sum(Register::RAX, Register::RBP, caller_stack)?,
            Source::Register(Register::RBP) => code.load(Register::RAX, Register::RBP, 0)?,
            Source::Register(Register::RBX) => code.load(Register::RAX, Register::RBP, -word)?,
            Source::Register(register) => match convention.scratch.iter().position(|&saved| saved == register) {
                Some(nth) => code.load(Register::RAX, Register::RBP, home(nth))?,
                None => code.sum(Register::RAX, register, 0)?,
            },
        }
        code.store(Register::RSP, nth as i32 * word, Register::RAX)?;
    }
    for (nth, &register) in (0..).zip(convention.arguments.iter().take(sources.len())) {
        code.load(register, Register::RSP, nth * word)?;
    }
    let mut unbound = code.create_label();
    if code.bitness() == 64 {
        code.load_address(r11, target)?;
        // A variadic callee is told that no vector holds an argument.
        code.xor(eax, eax)?;
        code.test(r11, r11)?;
        code.jz(unbound)?;
        code.call(r11)?;
    } else {
        code.load_address(eax, target)?;
        code.test(eax, eax)?;
        code.jz(unbound)?;
        code.call(eax)?;
    }
    code.set_label(&mut unbound)?;

    restore_state(code)?;
    (0..).zip(convention.scratch).try_for_each(|(nth, &register)| code.load(register, Register::RBP, home(nth)))
}

/// From the end of a NOP in `%rax` to what that names.
fn add_displacement(code: &mut Assembler) -> Result<(), IcedError> {
    if code.bitness() == 32 {
        return code.add(eax, dword_ptr(eax - DISPLACEMENT_SIZE));
    }
    code.movsxd(rcx, dword_ptr(rax - DISPLACEMENT_SIZE))?;
    code.add(rax, rcx)
}

/// Puts in `%ebx` how this processor saves its state.
fn choose_saving(code: &mut Assembler) -> Result<(), IcedError> {
    let ([mut known, mut asked], answer) = ([(); 2].map(|()| code.create_label()), Data::zeroed(1));
    let (pointer, remembered) = (code.whole(Register::RAX), code.choose(byte_ptr(rax), byte_ptr(eax)));
    code.load_address(pointer, &answer)?;
    code.movzx(ebx, remembered)?;
    code.test(ebx, ebx)?;
    code.jnz(known)?;
    // `cpuid` is slow in a virtual machine, so it is asked once. Threads that race store the same answer.
    code.mov(eax, FEATURES_LEAF)?;
    code.cpuid()?;
    code.mov(ebx, BY_FXSAVE)?;
    code.bt(ecx, OSXSAVE_BIT)?;
    code.jnc(asked)?;
    code.mov(eax, STATE_LEAF)?;
    code.mov(ecx, STATE_SUBLEAF)?;
    code.cpuid()?;
    code.mov(ebx, BY_XSAVE)?;
    code.bt(eax, XSAVEC_BIT)?;
    code.jnc(asked)?;
    code.mov(ebx, BY_XSAVEC)?;
    code.set_label(&mut asked)?;
    code.load_address(pointer, &answer)?;
    code.mov(remembered, bl)?;
    code.set_label(&mut known)
}

/// Adds an instruction that saves or restores the state, in its form for 64-bit code or in that for 32-bit code.
fn on_state(code: &mut Assembler, wide: Code, narrow: Code) -> Result<(), IcedError> {
    let instruction = Instruction::with1(code.choose(wide, narrow), code.at(Register::RSP, OPERAND_SPACE))?;
    code.add_instruction(instruction)
}

/// Leaves in `%ebx` how it has saved the state. The callee keeps that register.
fn save_state(code: &mut Assembler) -> Result<(), IcedError> {
    let [mut compact, mut legacy, mut saved] = [(); 3].map(|()| code.create_label());
    choose_saving(code)?;
    code.cmp(ebx, BY_FXSAVE)?;
    code.je(legacy)?;
    code.xor(edx, edx)?;
    for offset in STATE_HEADER.step_by(code.word() as usize) {
        code.store(Register::RSP, OPERAND_SPACE + offset, Register::RDX)?;
    }
    code.mov(eax, STATE_PARTS)?;
    code.cmp(ebx, BY_XSAVEC)?;
    code.je(compact)?;
    on_state(code, Code::Xsave64_mem, Code::Xsave_mem)?;
    code.jmp(saved)?;
    code.set_label(&mut compact)?;
    on_state(code, Code::Xsavec64_mem, Code::Xsavec_mem)?;
    code.jmp(saved)?;
    code.set_label(&mut legacy)?;
    on_state(code, Code::Fxsave64_m512byte, Code::Fxsave_m512byte)?;
    code.set_label(&mut saved)?;
    // A callee expects an empty x87 stack.
    code.emms()
}

fn restore_state(code: &mut Assembler) -> Result<(), IcedError> {
    let [mut legacy, mut restored] = [(); 2].map(|()| code.create_label());
    code.cmp(ebx, BY_FXSAVE)?;
    code.je(legacy)?;
    code.mov(eax, STATE_PARTS)?;
    code.xor(edx, edx)?;
    on_state(code, Code::Xrstor64_mem, Code::Xrstor_mem)?;
    code.jmp(restored)?;
    code.set_label(&mut legacy)?;
    on_state(code, Code::Fxrstor64_m512byte, Code::Fxrstor_m512byte)?;
    code.set_label(&mut restored)
}
