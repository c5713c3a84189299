//! Which registers and flags hold a value that may still be read.
//!
//! No calling convention is assumed, as hand-written code has its own. Whatever leaves the function, or calls out of it, is
//! taken to read everything.

use foldhash::HashMap;
use iced_x86::{FlowControl, InstructionInfoFactory, OpAccess, Register, RflagsBits};

use super::function::{Function, Inst, InstId};

/// A set of registers and flags.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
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

    fn union(self, other: Self) -> Self {
        Self { registers: self.registers | other.registers, flags: self.flags | other.flags }
    }

    /// What is live ahead of an instruction, if this is live behind it.
    fn before(self, inst: &Inst, factory: &mut InstructionInfoFactory) -> Self {
        let instruction = inst.decoded();
        let is_opaque = !matches!(
            instruction.flow_control(),
            FlowControl::Next | FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
        );
        if is_opaque || instruction.is_save_restore_instruction() {
            return Self::ALL;
        }
        let (mut read, mut written) = (0, 0);
        for used in factory.info(instruction).used_registers() {
            let (register, bit) = (used.register(), bit(used.register()).unwrap_or(0));
            // Writing 32 bits clears the rest. A narrower write keeps it, as SSE keeps the top of a vector.
            let is_whole = register.is_gpr32() || register == register.full_register();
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
        Self { registers: self.registers & !written | read, flags: self.flags & !set | instruction.rflags_read() }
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

impl Function<'_> {
    /// Works out what is live at each instruction.
    pub fn liveness(&self) -> Liveness {
        let (cfg, mut factory) = (self.cfg(), InstructionInfoFactory::new());
        let (mut at_start, mut found) = (vec![Live::default(); cfg.blocks().len()], HashMap::default());
        let mut pending: std::collections::BTreeSet<_> = cfg.ids().collect();
        while let Some(id) = pending.pop_last() {
            let block = cfg.block(id);
            let Some(last) = block.instructions().last() else { continue };
            let ways = || self.next(last).into_iter().chain(self.targets(last));
            let wanted = 1 + usize::from(last.decoded().flow_control() == FlowControl::ConditionalBranch);
            let leaves =
                block.successors().is_empty() || ways().filter(|&way| cfg.locate(way).is_some()).count() < wanted;
            let start = if leaves { Live::ALL } else { Live::default() };
            let mut live = block.exits().fold(start, |live, next| live.union(at_start[next.index()]));
            for inst in block.instructions().iter().rev() {
                let before = live.before(inst, &mut factory);
                found.insert(inst.id(), (before, std::mem::replace(&mut live, before)));
            }
            if std::mem::replace(&mut at_start[id.index()], live) != live {
                pending.extend(block.predecessors());
            }
        }
        Liveness(found)
    }
}
