//! The calling conventions, and what a function is seen to do within them.

use foldhash::HashSet;
use iced_x86::Register::{self, *};
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};
use padfn_format::model::Object;
use padfn_format::place::Place;
use padfn_lift::decode::{Reader, Step, falls_through, is_call, is_direct_branch};
use padfn_lift::jump_table::IndirectJump;

use crate::liveness::{Outside, liveness};
use crate::snippet::stack;
use crate::{Function, Live, Program};

/// What callers and callees of C functions agree on.
pub(crate) struct Convention {
    /// The general registers that hold arguments, in their order.
    pub arguments: &'static [Register],
    /// The registers that hold both an argument and a result.
    pub arguments_and_results: &'static [Register],
    /// The general registers that a callee may change.
    pub scratch: &'static [Register],
    /// It may change so many vector registers from the first on, and so many hold arguments.
    pub scratch_vectors: u32,
    pub argument_vectors: u32,
    /// The bytes below the stack pointer that a function may use.
    pub red_zone: i32,
}

const SYSTEM_V: Convention = Convention {
    arguments: &[RDI, RSI, RDX, RCX, R8, R9],
    arguments_and_results: &[RDX, XMM0, XMM1],
    scratch: &[RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11],
    scratch_vectors: 16,
    argument_vectors: 8,
    red_zone: 128,
};

const WIN64: Convention = Convention {
    arguments: &[RCX, RDX, R8, R9],
    arguments_and_results: &[XMM0],
    scratch: &[RAX, RCX, RDX, R8, R9, R10, R11],
    scratch_vectors: 6,
    argument_vectors: 6,
    red_zone: 0,
};

const I386: Convention = Convention {
    arguments: &[],
    arguments_and_results: &[],
    scratch: &[RAX, RCX, RDX],
    scratch_vectors: 8,
    argument_vectors: 8,
    red_zone: 0,
};

impl Convention {
    pub fn of(object: &Object) -> &'static Self {
        match object.bitness {
            32 => &I386,
            _ if object.is_elf() => &SYSTEM_V,
            _ => &WIN64,
        }
    }
}

/// What a function does, with all that it calls.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Effects {
    /// The registers that it may write.
    pub written: Live,
    /// How many bytes above its return address it reads or writes. `None` if that is not known, or if it pops them.
    pub argument_reach: Option<i32>,
    pub uses_wide_vectors: bool,
    /// It returns with all 64 bits of `%rax` written, as for the first half of a result in two registers.
    pub fills_accumulator: bool,
}

pub(crate) fn named_registers(instruction: &Instruction) -> impl Iterator<Item = Register> {
    (0..instruction.op_count()).map(|nth| instruction.op_register(nth))
}

/// Whether an instruction uses more of the vector registers than SSE has.
pub(crate) fn uses_wide_vectors(instruction: &Instruction) -> bool {
    named_registers(instruction).any(|it| it.is_ymm() || it.is_zmm() || it.is_k() || it.is_xmm() && it > XMM15)
}

/// How far below their values at a function's entry the stack pointer and a frame pointer are, where that is known.
#[derive(Clone, Copy)]
struct Depths {
    stack: Option<i32>,
    frame: Option<i32>,
}

impl Depths {
    /// How many bytes above the return address an instruction reaches. `None` if that is not known, or if it pops them.
    fn argument_reach(self, instruction: &Instruction, word: i32) -> Option<i32> {
        if instruction.mnemonic() == Mnemonic::Ret && instruction.op_count() > 0 {
            return Option::None;
        }
        let base = match instruction.memory_base().full_register() {
            _ if !instruction.op_kinds().any(|kind| kind == OpKind::Memory) => Option::None,
            // Once the stack is realigned, only the frame pointer reaches the arguments.
            RSP => self.stack,
            RBP => self.frame,
            _ => Option::None,
        };
        let above =
            |depth: i32| (instruction.memory_displacement32() as i32).saturating_sub(depth.saturating_add(word));
        let Some(above @ 0..) = base.map(above) else { return Some(0) };
        let is_exact = instruction.mnemonic() != Mnemonic::Lea && instruction.memory_index() == Register::None;
        is_exact.then(|| above.saturating_add(instruction.memory_size().size() as i32))
    }

    fn after(mut self, instruction: &Instruction) -> Self {
        if instruction.mnemonic() == Mnemonic::Mov && instruction.op0_register().full_register() == RBP {
            self.frame = self.stack.filter(|_| instruction.op1_register().full_register() == RSP);
        }
        let change = if is_call(instruction) { Some(0) } else { stack::change(instruction) };
        Self { stack: self.stack.zip(change).and_then(|(depth, change)| depth.checked_add(change)), ..self }
    }
}

/// Whether a call is that of a thread-local variable's descriptor, which keeps every register but `%rax`. In an object it has a
/// relocation with no field, and in a linked file it follows a `lea` of the descriptor.
fn calls_descriptor(object: &Object, place: Place, call: &Step) -> bool {
    const CALL: [u8; 2] = [0xff, 0x10];
    let (earlier, own) = object.section(place.section).data.split_at(place.offset as usize);
    let follows_lea = matches!(earlier, [.., 0x48, 0x8d, 0x05, _, _, _, _]);
    own.starts_with(&CALL) && if object.is_linked() { follows_lea } else { !call.relocs.is_empty() }
}

/// The effects of the function at `entry`. `None` if it may lead to code that is not seen, as it was not by its compiler.
pub(crate) fn effects(program: &Program, entry: Place) -> Option<Effects> {
    let (lifted, mut factory) = (&program.lifted, InstructionInfoFactory::new());
    let word = lifted.object.bitness as i32 / 8;
    let mut found = Effects {
        written: Live::default(),
        argument_reach: Some(0),
        uses_wide_vectors: false,
        fills_accumulator: false,
    };
    // A place comes with its depths, but for one in a function that is called, and with whether `%rax` was last written whole.
    let mut pending = vec![(entry, Some(Depths { stack: Some(0), frame: Option::None }), false)];
    let (mut seen, mut meter) = (HashSet::default(), program.steps.meter(entry));
    while let Some((place, mut depths, mut is_filled)) = pending.pop() {
        if !seen.insert((place, depths.is_some(), is_filled)) {
            continue;
        }
        let mut reader = Reader::new(lifted.object, place.section);
        let step = reader.read(place.offset).filter(|_| meter.take(1) && !lifted.is_plt(place.section))?;
        let instruction = &step.instruction;
        for used in factory.info(instruction).used_registers() {
            if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::None) {
                found.written = found.written.with(used.register());
                if used.register().full_register() == RAX {
                    is_filled = used.register() == RAX && instruction.op0_register() != EAX;
                }
            }
        }
        found.uses_wide_vectors |= uses_wide_vectors(instruction);
        if let Some(depths) = &mut depths {
            let own = depths.argument_reach(instruction, word);
            found.argument_reach = found.argument_reach.zip(own).map(|(reach, own)| reach.max(own));
            *depths = depths.after(instruction);
        }
        match instruction.flow_control() {
            _ if is_direct_branch(instruction) => {
                pending.push((reader.destination(&step)?, depths.filter(|_| !is_call(instruction)), is_filled));
            }
            FlowControl::IndirectCall if calls_descriptor(lifted.object, place, &step) => {}
            FlowControl::Return => found.fills_accumulator |= is_filled,
            FlowControl::IndirectCall => return Option::None,
            // The kernel answers in `%rax`, which the decoder does not know.
            FlowControl::Call | FlowControl::Interrupt if instruction.mnemonic() != Mnemonic::Int3 => {
                found.written = found.written.with(RAX);
            }
            FlowControl::IndirectBranch => {
                let IndirectJump::Tables(tables) = lifted.analysis().indirect_jump(place) else { return Option::None };
                let cases = tables.into_iter().flat_map(|table| &table.targets);
                pending
                    .extend(cases.filter(|&&case| !lifted.ends_fragment(case)).map(|&case| (case, depths, is_filled)));
            }
            _ => {}
        }
        let next = place.section.at(step.end);
        if falls_through(instruction) && !(is_call(instruction) && lifted.ends_fragment(next)) {
            pending.push((next, depths, is_filled));
        }
    }
    Some(found)
}

/// Whether a function of i386 code takes arguments in registers, as compilers have those do that no other file can call.
pub(crate) fn takes_own_arguments(program: &Program, entry: Place) -> bool {
    let (object, mut labels) = (program.lifted.object, program.lifted.declared.labels_at(entry).iter());
    if object.bitness != 32 || labels.any(|&(_, index)| object.symbols[index as usize].global) {
        return false;
    }
    let reads_scratch = |function: Function| {
        let read = liveness(&function, Outside::ReadsNothing).before(function.entry());
        I386.scratch.iter().any(|&register| read.has_register(register))
    };
    program.takes_own_arguments.get(entry, |&entry| program.function_at(entry).is_some_and(reads_scratch))
}
