//! A block of instructions, lowered for one model to the operations that the pipeline runs.
//!
//! Under LLVM's rules an instruction is one operation. `split` makes several of it, as the processor does.

mod addresses;
mod cache;
mod encoding;
mod fusion;
mod registers;
mod split;

pub(crate) use addresses::{symbols_and_constant, writes};
pub(crate) use encoding::Encoding;
pub(crate) use fusion::{is_eliminated, only_transfers};
pub(crate) use registers::{PARTS, Place, Read, Write};

use crate::form::{self, Operands, Role};
use crate::model::{Demand, bits};
use crate::model::{MAX_REGISTER_FILES, Machine, Model, Timing};
use crate::statement::is_loop;
use crate::{Error, Options, Statement};
use iced_x86::{CodeSize, Instruction, Mnemonic, Register};
use registers::Registers;

/// What llvm-mca takes a call to cost.
const CALL_LATENCY: u32 = 100;

/// A count for all registers, then one for each register file.
pub(crate) type PerFile = [u32; MAX_REGISTER_FILES + 1];

#[derive(Clone, Debug, Default)]
pub(crate) struct Op {
    pub instruction: usize,
    /// Its place among the operations of its instruction.
    pub first: bool,
    pub last: bool,
    /// Dispatch slots.
    pub uops: u32,
    /// It rides in the slot of the operation before it.
    pub fused: bool,
    pub reorder_entries: u32,
    pub latency: u32,
    pub demand: usize,
    /// The scheduler queues in which it waits.
    pub queues: u64,
    pub reads: Vec<Read>,
    pub writes: Vec<Write>,
    /// Physical registers that must be free for it to be dispatched, and those that it then takes.
    pub registers_wanted: PerFile,
    pub registers_taken: PerFile,
    pub zero: bool,
    pub is_move: bool,
    pub loads: bool,
    pub stores: bool,
    /// As a store, it issues after the loads and stores before it.
    pub ordered: bool,
    pub load_barrier: bool,
    pub store_barrier: bool,
    pub calls: bool,
    pub loads_return_address: bool,
}

/// What the views say of an instruction without simulating it.
#[derive(Clone, Debug)]
pub(crate) struct Facts {
    pub uops: u32,
    pub latency: u32,
    pub uses: Vec<(u8, u32)>,
    /// The cycles after issue at which its first and last sources are needed.
    pub lateness: (i32, i32),
    pub operands: &'static Operands,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    pub ops: Vec<Op>,
    pub demands: Vec<Demand>,
    pub has_rival_claims: bool,
    pub facts: Vec<Facts>,
    /// Empty unless the model has decoders.
    pub encodings: Vec<Encoding>,
    pub is_loop: bool,
    /// The number of register families in use.
    pub families: usize,
    /// The most cycles by which a source is needed before issue.
    pub hindsight: u64,
}

/// An instruction with what the model knows of it.
#[derive(Clone, Copy)]
struct Known<'a> {
    instruction: &'a Instruction,
    statement: &'a Statement,
    timing: &'a Timing,
    operands: &'static Operands,
}

struct Builder<'a> {
    machine: &'a Machine,
    program: Program,
    registers: Registers<'a>,
    uses: Vec<Vec<(u8, u32)>>,
    custom_behaviour: bool,
}

impl Program {
    pub fn new(model: &Model, block: &[Statement], options: &Options) -> Result<Program, Error> {
        let known = block.iter().enumerate().map(|(index, statement)| {
            let instruction = statement.instruction();
            let (timing, operands) =
                model.timing(instruction).zip(form::operands(instruction)).ok_or(Error::Unsupported { index })?;
            Ok(Known { instruction, statement, timing, operands })
        });
        let known = known.collect::<Result<Vec<Known>, Error>>()?;
        let machine = &model.machine;
        let mut builder = Builder {
            machine,
            program: Program::default(),
            registers: Registers::new(machine),
            uses: Vec::new(),
            custom_behaviour: options.custom_behaviour,
        };
        builder.program.is_loop = is_loop(block);
        let is_refined = machine.mechanisms.any();
        let stays = builder.program.is_loop || machine.mechanisms.decoders.cached_repeats != 0;
        let traffic = is_refined.then(|| addresses::traffic(block, stays, options.iterations));
        match &traffic {
            Some(traffic) if machine.mechanisms.splits() => {
                split::lower(&mut builder, model, &known, traffic, options.call_latency)?;
                encoding::place(&mut builder.program, block, &machine.mechanisms.decoders);
            }
            _ => {
                for (at, one) in known.iter().enumerate() {
                    let source = traffic.as_ref().and_then(|traffic| traffic[at].source);
                    let loads_return_address = one.instruction.mnemonic() == Mnemonic::Ret
                        || source.is_some_and(|source| known[source.store].operands.calls);
                    let call_latency =
                        options.call_latency.unwrap_or(if is_refined { one.timing.latency } else { CALL_LATENCY });
                    builder.lower_whole(one, call_latency, loads_return_address);
                }
            }
        }
        let mut program = builder.program;
        program.families = builder.registers.families();
        let early = program.ops.iter().flat_map(|op| &op.reads).map(|read| (-read.late).max(0) as u64);
        program.hindsight = early.max().unwrap_or(0);
        program.has_rival_claims = program.demands.iter().any(|demand| demand.overlapping);
        Ok(program)
    }
}

impl Builder<'_> {
    fn lower_whole(&mut self, known: &Known, call_latency: u32, loads_return_address: bool) {
        let Known { instruction, timing, operands, .. } = *known;
        let chosen = known.statement.latency;
        let latency = chosen.unwrap_or(if operands.calls { call_latency } else { timing.latency });
        let resolve = |role: &Role| Some((*role, role.resolve(instruction)?));
        let reads = operands.reads.iter().chain(&timing.waits).filter_map(resolve).map(|(role, register)| Read {
            late: timing.lateness(role),
            ignored: timing.ignores.contains(&role),
            ..self.registers.read(register)
        });
        let reads: Vec<Read> = reads.collect();
        // LLVM's operands are those that are left once its custom behaviour has modelled the stack engine.
        let moves_stack = !self.custom_behaviour && matches!(instruction.mnemonic(), Mnemonic::Push | Mnemonic::Pop);
        let pointer = if instruction.code_size() == CodeSize::Code64 { Register::RSP } else { Register::ESP };
        let pointer = moves_stack.then_some(Role::Fixed(pointer.into()));
        let writes = operands.writes.iter().chain(&pointer).filter_map(resolve).map(|(role, register)| {
            self.registers.write(register, instruction, chosen.or(timing.result(role)).unwrap_or(latency))
        });
        let writes: Vec<Write> = writes.collect();
        let op = Op {
            first: true,
            last: true,
            loads_return_address,
            uops: timing.uops,
            reorder_entries: timing.uops.max(1),
            latency,
            zero: timing.zero,
            is_move: timing.is_move && reads.len() == writes.len() && (1..=2).contains(&writes.len()),
            reads,
            writes,
            ordered: true,
            ..Op::accessing(operands)
        };
        self.push(op, &timing.uses);
        let lateness = timing.late.iter().fold((0, 0), |(least, most), late| (late.1.min(least), late.1.max(most)));
        self.program.facts.push(Facts {
            uops: timing.uops,
            latency: timing.latency,
            uses: timing.uses.clone(),
            lateness,
            operands,
        });
    }

    /// Adds an operation to the instruction whose facts come next.
    fn push(&mut self, mut op: Op, uses: &[(u8, u32)]) {
        let (machine, program) = (self.machine, &mut self.program);
        op.instruction = program.facts.len();
        op.load_barrier &= self.custom_behaviour;
        op.store_barrier &= self.custom_behaviour;
        op.reorder_entries = op.reorder_entries.min(machine.reorder_buffer);
        op.demand = self.uses.iter().position(|known| known == uses).unwrap_or_else(|| {
            self.uses.push(uses.to_vec());
            program.demands.push(Demand::new(&machine.layout, uses));
            self.uses.len() - 1
        });
        let has_queue = |&bit: &usize| machine.resources[machine.layout.resources[bit]].queue.is_some();
        op.queues = bits(program.demands[op.demand].covering).filter(has_queue).fold(0, |set, bit| set | 1 << bit);
        for write in &op.writes {
            let taken = if op.zero || write.merges { 0 } else { write.cost };
            for file in [0].into_iter().chain((write.file != 0).then_some(usize::from(write.file))) {
                op.registers_wanted[file] += write.cost;
                op.registers_taken[file] += taken;
            }
        }
        program.ops.push(op);
    }
}

impl Op {
    fn accessing(operands: &Operands) -> Op {
        let Operands { loads, stores, load_barrier, store_barrier, calls, .. } = *operands;
        Op { loads, stores, load_barrier, store_barrier, calls, ..Op::default() }
    }
}
