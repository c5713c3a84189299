//! The code that padfn adds for snippets to call. An object gets each routine once.
//!
//! All have one form of frame, so that one unwind description serves them in each format:
//!
//! ```text
//! nopl tag(%rax,%rbp,8)
//! push %rbp;  push %rbx;  pushf;  lea 16(%rsp), %rbp
//! ...
//! lea -16(%rbp), %rsp;  popf;  pop %rbx;  pop %rbp;  ret;  int3
//! ```

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use iced_x86::code_asm::{esp, rsp};
use iced_x86::{Code, IcedError, Instruction, MemoryOperand, Register};
use padfn_format::model::Object;
use padfn_format::place::Place;
use padfn_lift::decode::ROUTINE_TAG;

use super::target::{Aim, Fixup};
use super::{Assembler, Snippet};
use crate::memo::Memo;
use crate::{Function, Inst};

/// The bytes of the NOP that opens a routine. Its displacement is a digest of the routine's purpose.
const TAG_SIZE: u32 = 8;
/// What `xsave` and the widest vectors need.
const STACK_ALIGN: i32 = 64;

/// What a routine is for. Equal purposes share a routine.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    CallOut {
        target: Aim,
        sources: Vec<super::call_out::Source>,
    },
    Redirect {
        target: Aim,
        clobbered: crate::Live,
    },
    /// A pass has written it.
    Own,
}

/// The routines of one object, each with what is wrong with it.
pub(crate) type Routines = Memo<Purpose, (Arc<Routine>, Option<super::Fault>)>;

/// A function of padfn's own.
#[derive(Debug)]
pub struct Routine {
    pub bytes: Vec<u8>,
    pub fixups: Vec<Fixup>,
}

/// Where the steps of a routine's frame end, as offsets from its start.
#[derive(Debug, Clone, Copy)]
pub struct FrameSteps {
    /// Behind each of the three pushes, and behind the setting of the frame pointer.
    pub prolog: [u32; 4],
    /// Behind the pops of `%rbx` and `%rbp`.
    pub epilog: [u32; 2],
}

impl PartialEq for Routine {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Routine {}

impl Hash for Routine {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::from_ref(self).hash(state);
    }
}

impl Routine {
    pub(super) fn tag(&self) -> &[u8] {
        &self.bytes[..TAG_SIZE as usize]
    }

    pub fn frame_steps(&self, bitness: u32) -> FrameSteps {
        let (lea, end) = (if bitness == 64 { 5 } else { 4 }, self.bytes.len() as u32);
        FrameSteps { prolog: [1, 2, 3, 3 + lea].map(|size| TAG_SIZE + size), epilog: [end - 3, end - 2] }
    }

    /// A routine that a pass writes. Its frame keeps `%rbx`, `%rbp` and the flags, and `body` may move the stack pointer freely.
    pub fn own(
        function: &Function,
        body: impl FnOnce(&mut Assembler) -> Result<(), IcedError>,
    ) -> Result<crate::Target, String> {
        let snippet = framed(function, &Purpose::Own, body);
        match snippet.fault {
            Some(fault) => Err(format!("{fault:?}")),
            None => Ok(crate::Target(Aim::Routine(Arc::new(Self { bytes: snippet.bytes, fixups: snippet.fixups })))),
        }
    }
}

/// The tag of the routine that starts at a place, if one does.
pub(crate) fn tag_at<'o>(object: &'o Object, place: Place) -> Option<&'o [u8]> {
    let code = object.section(place.section).data.get(place.offset as usize..)?;
    code.get(..TAG_SIZE as usize).filter(|tag| tag.starts_with(&ROUTINE_TAG))
}

/// The tag of the routine that an instruction calls, if it calls one.
pub(crate) fn tag_called<'f>(function: &'f Function, inst: &Inst) -> Option<&'f [u8]> {
    match function.fixup_of(inst).map(|fixup| &fixup.aim) {
        Some(Aim::Routine(routine)) => Some(routine.tag()),
        _ => tag_at(function.lifted().object, inst.destination()?),
    }
}

/// The routine for a purpose. `body` writes it, if the object has none yet.
pub(super) fn shared(
    code: &mut Assembler,
    purpose: Purpose,
    body: impl FnOnce(&mut Assembler) -> Result<(), IcedError>,
) -> Aim {
    let function = code.function;
    let (routine, fault) = function.program.routines.get(purpose, |purpose| {
        let Snippet { bytes, fixups, fault, .. } = framed(function, purpose, body);
        (Arc::new(Routine { bytes, fixups }), fault)
    });
    code.pending.fault = code.pending.fault.take().or(fault);
    Aim::Routine(routine)
}

fn framed(
    function: &Function,
    purpose: &Purpose,
    body: impl FnOnce(&mut Assembler) -> Result<(), IcedError>,
) -> Snippet {
    Snippet::new(function, |code| {
        code.db(&[ROUTINE_TAG, digest(function, purpose).to_le_bytes()].concat())?;
        let (push, pop) = code.choose((Code::Push_r64, Code::Pop_r64), (Code::Push_r32, Code::Pop_r32));
        let (push_flags, pop_flags) = code.choose((Code::Pushfq, Code::Popfq), (Code::Pushfd, Code::Popfd));
        let (frame, other, pushed) = (code.whole(Register::RBP), code.whole(Register::RBX), 2 * code.word());
        code.add_instruction(Instruction::with1(push, frame)?)?;
        code.add_instruction(Instruction::with1(push, other)?)?;
        code.add_instruction(Instruction::with(push_flags))?;
        code.sum(frame, Register::RSP, pushed)?;
        body(code)?;
        code.sum(Register::RSP, frame, -pushed)?;
        code.add_instruction(Instruction::with(pop_flags))?;
        code.add_instruction(Instruction::with1(pop, other)?)?;
        code.add_instruction(Instruction::with1(pop, frame)?)?;
        code.ret()?;
        code.int3()
    })
}

/// It has to be the same in a later run on the output, where places and sections' numbers are not, and in a later release.
fn digest(function: &Function, purpose: &Purpose) -> u32 {
    let Purpose::CallOut { target, sources } = purpose else { return 0 };
    let (lifted, mut digest) = (function.lifted(), crc32fast::Hasher::new());
    match target {
        Aim::Symbol(name) => digest.update(name.symbol.as_bytes()),
        &Aim::Code(place) => match lifted.declared.labels_at(place).first() {
            Some(&(_, index)) => digest.update(lifted.object.symbols[index as usize].name),
            None => digest.update(&lifted.object.address(place).to_le_bytes()),
        },
        _ => {}
    }
    sources.iter().for_each(|source| digest.update(&[0, source.number()]));
    digest.finalize()
}

/// Instructions on registers of the pointer's size, so that one routine is written for both kinds of code.
pub(super) trait Words {
    /// The first in 64-bit code, and the second in 32-bit code.
    fn choose<T>(&self, wide: T, narrow: T) -> T;
    fn word(&self) -> i32;
    /// The register of the pointer's size that has `register` as a part.
    fn whole(&self, register: Register) -> Register;
    fn at(&self, base: Register, offset: i32) -> MemoryOperand;
    fn load(&mut self, to: Register, base: Register, offset: i32) -> Result<(), IcedError>;
    fn store(&mut self, base: Register, offset: i32, from: Register) -> Result<(), IcedError>;
    fn sum(&mut self, to: Register, base: Register, offset: i32) -> Result<(), IcedError>;
    /// Takes `size` bytes of stack below `above` bytes of the frame, and aligns the stack pointer for any vector.
    fn allocate(&mut self, above: i32, size: i32) -> Result<(), IcedError>;
}

impl Words for Assembler<'_> {
    fn choose<T>(&self, wide: T, narrow: T) -> T {
        if self.bitness() == 64 { wide } else { narrow }
    }

    fn word(&self) -> i32 {
        self.bitness() as i32 / 8
    }

    fn whole(&self, register: Register) -> Register {
        self.choose(register.full_register(), register.full_register32())
    }

    fn at(&self, base: Register, offset: i32) -> MemoryOperand {
        MemoryOperand::with_base_displ(self.whole(base), offset.into())
    }

    fn load(&mut self, to: Register, base: Register, offset: i32) -> Result<(), IcedError> {
        let code = self.choose(Code::Mov_r64_rm64, Code::Mov_r32_rm32);
        let load = Instruction::with2(code, self.whole(to), self.at(base, offset))?;
        self.add_instruction(load)
    }

    fn store(&mut self, base: Register, offset: i32, from: Register) -> Result<(), IcedError> {
        let code = self.choose(Code::Mov_rm64_r64, Code::Mov_rm32_r32);
        let store = Instruction::with2(code, self.at(base, offset), self.whole(from))?;
        self.add_instruction(store)
    }

    fn sum(&mut self, to: Register, base: Register, offset: i32) -> Result<(), IcedError> {
        let code = self.choose(Code::Lea_r64_m, Code::Lea_r32_m);
        let sum = Instruction::with2(code, self.whole(to), self.at(base, offset))?;
        self.add_instruction(sum)
    }

    fn allocate(&mut self, above: i32, size: i32) -> Result<(), IcedError> {
        self.sum(Register::RSP, Register::RBP, -above - size)?;
        if self.bitness() == 64 { self.and(rsp, -STACK_ALIGN) } else { self.and(esp, -STACK_ALIGN) }
    }
}
