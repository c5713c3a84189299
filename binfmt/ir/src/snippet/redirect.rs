//! Leads a call to another function than the one that its caller was compiled for.
//!
//! If the old callee calls code that the compiler could not see, the caller has kept to the calling convention, and only the
//! target changes. If not, the caller may count on each register that the old callee leaves alone, and on no alignment. The
//! call then goes through a routine that keeps those registers, aligns the stack, and passes on the arguments that lie on it.

use iced_x86::{Code, IcedError, Instruction, MemoryOperand, Register};
use padfn_format::Reason;

use super::Assembler;
use super::routine::{self, Purpose, Words};
use super::target::Target;
use crate::convention::{self, Convention, Effects};
use crate::liveness::{Outside, liveness};
use crate::{Function, Inst, Live, Liveness};

/// How many bytes of arguments on the stack the routine passes on.
const ARGUMENT_LIMIT: i32 = 128;
const VECTOR_SIZE: i32 = 16;

/// What a function is seen to do with the registers around its calls.
#[derive(Debug)]
pub(crate) struct Caller {
    /// What its own instructions go on to read.
    reads: Liveness,
    names_first_vector: bool,
    uses_wide_vectors: bool,
}

impl Caller {
    fn new(function: &Function) -> Self {
        let code = || function.cfg().blocks().iter().flat_map(|block| block.instructions()).map(Inst::decoded);
        Self {
            reads: liveness(function, Outside::ReadsNothing),
            names_first_vector: code().flat_map(convention::named_registers).any(|it| it == Register::XMM0),
            uses_wide_vectors: code().any(convention::uses_wide_vectors),
        }
    }
}

/// Whether the old callee may return an argument in the register in which it came. It need not touch that register, so this
/// looks just like a value that the caller keeps there, which the routine would put back over the new callee's result.
fn may_return_argument(function: &Function, caller: &Caller, call: &Inst, effects: &Effects) -> bool {
    let is_silent = !effects.written.has_register(Register::RAX);
    let is_wanted = |register: Register| match register {
        Register::RDX => effects.fills_accumulator && caller.reads.after(call.id()).has_register(register),
        Register::XMM0 if is_silent && caller.names_first_vector => true,
        _ => caller.reads.after(call.id()).has_register(register),
    };
    let shared = Convention::of(function.lifted().object).arguments_and_results;
    shared.iter().any(|&register| !effects.written.has_register(register) && is_wanted(register))
}

pub(super) fn write(code: &mut Assembler, inst: &Inst, target: Target) -> Result<(), IcedError> {
    let (function, aim) = (code.function, code.resolve(target.0.clone()));
    if inst.destination().is_some_and(|old| convention::takes_own_arguments(function.program, old)) {
        code.refuse(Reason::CallingConvention);
    }
    let Some(effects) = inst.destination().and_then(|old| function.program.effects(old)) else {
        return code.branch_like(inst, aim);
    };
    let caller = function.cfg().caller.get_or_init(|| Box::new(Caller::new(function)));
    if effects.argument_reach.is_none_or(|reach| reach > ARGUMENT_LIMIT)
        || effects.uses_wide_vectors
        || caller.uses_wide_vectors
        || may_return_argument(function, caller, inst, &effects)
    {
        code.refuse(Reason::CallingConvention);
    }
    let purpose = Purpose::Redirect { target: aim, clobbered: effects.written };
    let routine = routine::shared(code, purpose, |code| body(code, target, effects.written));
    code.branch_like(inst, routine)
}

fn body(code: &mut Assembler, target: Target, clobbered: Live) -> Result<(), IcedError> {
    let (convention, word) = (Convention::of(code.function.lifted().object), code.word());
    let home = |nth: usize| -word * (3 + nth as i32);
    let kept = || convention.scratch.iter().enumerate().filter(|&(_, &register)| !clobbered.has_register(register));
    let vectors =
        (0..convention.scratch_vectors).map(|nth| (Register::XMM0 + nth, ARGUMENT_LIMIT + nth as i32 * VECTOR_SIZE));
    let vectors = vectors.filter(|&(vector, _)| !clobbered.has_register(vector));
    let stack = code.whole(Register::RSP);
    let slot = |offset: i32| MemoryOperand::with_base_displ(stack, offset.into());

    code.allocate(-home(convention.scratch.len()), ARGUMENT_LIMIT + convention.scratch_vectors as i32 * VECTOR_SIZE)?;
    kept().try_for_each(|(nth, &register)| code.store(Register::RBP, home(nth), register))?;
    for (vector, offset) in vectors.clone() {
        code.add_instruction(Instruction::with2(Code::Movaps_xmmm128_xmm, slot(offset), vector)?)?;
    }
    for offset in (0..ARGUMENT_LIMIT).step_by(word as usize) {
        code.load(Register::RBX, Register::RBP, 2 * word + offset)?;
        code.store(Register::RSP, offset, Register::RBX)?;
    }
    let (callee, call) = (code.whole(Register::RBX), if word == 8 { Code::Call_rm64 } else { Code::Call_rm32 });
    code.load_address(callee, target)?;
    code.add_instruction(Instruction::with1(call, callee)?)?;
    for (vector, offset) in vectors {
        code.add_instruction(Instruction::with2(Code::Movaps_xmm_xmmm128, vector, slot(offset))?)?;
    }
    kept().try_for_each(|(nth, &register)| code.load(register, Register::RBP, home(nth)))
}
