//! Which registers and flags hold a value that may still be read.
//!
//! By default no calling convention is assumed, as hand-written code has its own. Whatever leaves the function, or calls out
//! of it, is then taken to read everything.

use foldhash::HashMap;
use iced_x86::{FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, Register, RflagsBits};

use padfn_format::place::Place;

use crate::cfg::BlockId;
use crate::convention::Convention;
use crate::function::{Function, Inst, InstId};
use crate::snippet::routine;

/// A set of registers and flags.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Live {
    registers: u64,
    flags: u32,
}

/// General, vector and mask registers have a bit each.
fn bit(register: Register) -> Option<u64> {
    let first = match register.full_register() {
        full if full.is_gpr() => 0,
        full if full.is_zmm() => 16,
        full if full.is_k() => 48,
        _ => return None,
    };
    Some(1 << (first + register.full_register().number()))
}

impl Live {
    const ALL: Self = Self { registers: u64::MAX, flags: u32::MAX };

    /// Whether any part of a register may be read. All but the general, vector and mask registers always count as live.
    pub fn has_register(self, register: Register) -> bool {
        bit(register).is_none_or(|bit| self.registers & bit != 0)
    }

    /// Whether any of the [`RflagsBits`] in `flags` may be read.
    pub fn has_flags(self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    /// Whether any of the flags that arithmetic sets may be read.
    pub fn has_status_flags(self) -> bool {
        self.has_flags(
            RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF,
        )
    }

    pub(crate) fn with(self, register: Register) -> Self {
        Self { registers: self.registers | bit(register).unwrap_or(0), ..self }
    }

    fn of(registers: impl Iterator<Item = Register>) -> Self {
        registers.fold(Self::default(), Self::with)
    }

    fn union(self, other: Self) -> Self {
        Self { registers: self.registers | other.registers, flags: self.flags | other.flags }
    }

    /// What is live ahead of an instruction, if this is live behind it.
    fn before(self, inst: &Inst, factory: &mut InstructionInfoFactory, boundary: &Boundary) -> Self {
        let instruction = inst.decoded();
        let (mut live, is_leaving) =
            (self, matches!(instruction.flow_control(), FlowControl::Return | FlowControl::IndirectBranch));
        let is_c_call = instruction.is_call_near() || instruction.is_call_near_indirect();
        let is_known = (is_c_call || is_leaving) && boundary.outside != Outside::ReadsAll;
        if is_known && is_c_call {
            live = boundary.before_call(inst, self);
        }
        let is_opaque = !matches!(
            instruction.flow_control(),
            FlowControl::Next | FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
        );
        let is_trap = instruction.flow_control() == FlowControl::Exception || instruction.mnemonic() == Mnemonic::Int3;
        let is_own_use = boundary.outside == Outside::ReadsNothing;
        if is_opaque && !is_known && !(is_trap && is_own_use) || instruction.is_save_restore_instruction() {
            return Self::ALL;
        }
        let (mut read, mut written) = (0, 0);
        for used in factory.info(instruction).used_registers() {
            let (register, bit) = (used.register(), bit(used.register()).unwrap_or(0));
            // Writing 32 bits clears the rest. A narrower write keeps it, as SSE keeps the top of a vector.
            let is_whole =
                register.is_gpr32() || register == register.full_register() || is_own_use && register.is_xmm();
            match used.access() {
                OpAccess::Write if is_whole => written |= bit,
                OpAccess::Write | OpAccess::CondWrite | OpAccess::None => {}
                _ => read |= bit,
            }
        }
        // A shift by a count of zero, or a repeat of none, leaves the flags as they were.
        let may_keep_flags = instruction.is_string_instruction()
            || (1..instruction.op_count()).any(|operand| instruction.op_register(operand) == Register::CL);
        let set = if may_keep_flags { 0 } else { instruction.rflags_modified() & !instruction.rflags_undefined() };
        Self { registers: live.registers & !written | read, flags: live.flags & !set | instruction.rflags_read() }
    }
}

/// What is assumed of the code outside a function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outside {
    ReadsAll,
    KeepsConvention,
    /// Then what is live at the entry is what the function itself takes in.
    ReadsNothing,
}

/// What is live where control leaves one function.
struct Boundary<'b> {
    function: &'b Function<'b>,
    outside: Outside,
    /// What a callee may read, and what it may change.
    arguments: Live,
    scratch: Live,
}

impl<'b> Boundary<'b> {
    /// The direction flag is clear at every call and return, and so is live there.
    const KEPT_FLAGS: u32 = RflagsBits::DF;

    fn new(function: &'b Function<'b>, outside: Outside) -> Self {
        let convention = Convention::of(function.lifted().object);
        let vectors = |count: u32| (0..count).map(|nth| Register::XMM0 + nth);
        let scratch = Live::of(convention.scratch.iter().copied().chain(vectors(convention.scratch_vectors)));
        // `%al` counts a variadic call's vectors, and `%r10` is a nested function's chain. i386 has many conventions.
        let hidden = if function.bitness() == 64 { &[Register::RAX, Register::R10] } else { convention.scratch };
        let arguments = convention.arguments.iter().chain(hidden).copied().chain(vectors(convention.argument_vectors));
        let arguments = if outside == Outside::ReadsNothing { Live::default() } else { Live::of(arguments) };
        Self { function, outside, arguments, scratch }
    }

    /// The scratch registers on which no caller of the function at `entry` can count.
    fn clobbered_by(&self, entry: Option<Place>) -> u64 {
        let effects = entry.and_then(|entry| self.function.program.effects(entry));
        self.scratch.registers & effects.map_or(u64::MAX, |effects| effects.written.registers)
    }

    fn before_call(&self, call: &Inst, after: Live) -> Live {
        // A routine keeps more than a callee does, and a call out may hand over any register.
        if routine::tag_called(self.function, call).is_some() {
            return if self.outside == Outside::ReadsNothing { after } else { Live::ALL };
        }
        let registers = match self.outside {
            Outside::ReadsNothing => after.registers & !self.clobbered_by(call.destination()),
            // What is read afterwards stays live, as some calls keep more than the convention says: those of a stack probe
            // and of a thread-local variable's descriptor. The unwinder, and on i386 the PLT, read what a callee keeps.
            _ => after.registers | self.arguments.registers | !self.scratch.registers,
        };
        Live { registers, flags: Self::KEPT_FLAGS }
    }

    fn at_exit(&self, last: &Inst) -> Live {
        use Register::{RAX, RDX, XMM0, XMM1};
        let results = Live::of([RAX, RDX, XMM0, XMM1].into_iter());
        let kept = || results.registers | !self.clobbered_by(Some(self.function.entry_place()));
        let is_tail_call = self.function.leaves_for_function(last);
        match (self.outside, last.decoded().flow_control()) {
            (Outside::ReadsNothing, _) => Live::default(),
            (Outside::KeepsConvention, FlowControl::Return) => Live { registers: kept(), flags: Self::KEPT_FLAGS },
            (Outside::KeepsConvention, _) if is_tail_call => {
                Live { registers: kept() | self.arguments.registers, flags: Self::KEPT_FLAGS }
            }
            _ => Live::ALL,
        }
    }
}

/// What is live at each instruction of a function.
#[derive(Debug)]
pub struct Liveness(HashMap<InstId, (Live, Live)>);

impl Liveness {
    /// What is live as an instruction starts.
    pub fn before(&self, id: InstId) -> Live {
        self.0.get(&id).map_or(Live::ALL, |live| live.0)
    }

    /// What is live once it is done.
    pub fn after(&self, id: InstId) -> Live {
        self.0.get(&id).map_or(Live::ALL, |live| live.1)
    }
}

/// See [`Function::liveness`].
pub(crate) fn liveness(function: &Function, outside: Outside) -> Liveness {
    let boundary = Boundary::new(function, outside);
    let (cfg, mut factory) = (function.cfg(), InstructionInfoFactory::new());
    let (mut at_start, mut found) = (vec![Live::default(); cfg.blocks().len()], HashMap::default());
    // The blocks that have been found to end with everything live.
    let mut has_left = vec![false; cfg.blocks().len()];
    let mut pending: std::collections::BTreeSet<_> = cfg.ids().collect();
    while let Some(id) = pending.pop_last() {
        let block = cfg.block(id);
        let Some(last) = block.instructions().last() else { continue };
        let successors = || function.next(last).into_iter().chain(function.targets(last));
        let wanted = 1 + usize::from(last.decoded().flow_control() == FlowControl::ConditionalBranch);
        // A jump through a register may be a tail call, whatever else it is seen to reach.
        let leaves = last.decoded().flow_control() == FlowControl::IndirectBranch
            || successors().filter(|&successor| cfg.locate(successor).is_some()).count() < wanted;
        let at_exits = || block.exits().fold(Live::default(), |live, next| live.union(at_start[next.index()]));
        let mut live = if leaves { boundary.at_exit(last).union(at_exits()) } else { at_exits() };
        has_left[id.index()] = live == Live::ALL;
        for inst in block.instructions().iter().rev() {
            let before = live.before(inst, &mut factory, &boundary);
            found.insert(inst.id(), (before, std::mem::replace(&mut live, before)));
        }
        if std::mem::replace(&mut at_start[id.index()], live) != live {
            let is_affected = |&&from: &&BlockId| !has_left[from.index()];
            pending.extend(block.predecessors().iter().filter(is_affected));
        }
    }
    Liveness(found)
}
