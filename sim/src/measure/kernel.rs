//! Builds the machine code that runs a block and times it.
//!
//! A pass sets the registers to their seeds, and runs a number of iterations between two fences. A block with no jump
//! at its end is repeated some hundred instructions long, and that is looped. A loop stays a loop of one copy, at its
//! own place in a cache line, with a counter that ends it.
//!
//! Control never leaves this code: each jump of the block is led to the statement after it, and a block with any other
//! transfer of control gets no plan.

use super::job::{Image, Job, MAX_BRANCHES, REFERENCE_CYCLES, address};
use super::plan::{Counter, NOT_EQUAL, Plan, condition};
use super::seeds::{self, Usage};
use crate::Statement;
use crate::program::symbols_and_constant;
use crate::statement::is_loop;
use iced_x86::code_asm::{self as asm, CodeAssembler, dword_ptr, qword_ptr};
use iced_x86::{Decoder, DecoderOptions, FlowControl, IcedError, Register};
use std::collections::HashMap;

pub(super) const PROBE_NOPS: u32 = 120 * PROBE_TRIPS;
const PROBE_TRIPS: u32 = 32;
const CHAIN_COPIES: u32 = 128;
const SHORT_CHAIN: u32 = 2 * CHAIN_COPIES;
pub(super) const LONG_CHAIN: u32 = SHORT_CHAIN + REFERENCE_CYCLES;
/// The window probe has chains of 104 cycles with NOPs between them. They overlap, and beat the long chain, only if the
/// reorder buffer holds more than the NOPs: all of Zen 3's 256 entries do, and half of Zen 4's 320 do not.
const WINDOW_DIVISIONS: usize = 8;
const WINDOW_NOPS: usize = 170;
const WINDOW_TRIPS: u32 = 14;

/// The kernels' variables.
const SAVED_STACK: u32 = address::STATE;
const SAVED_MXCSR: u32 = address::STATE + 8;
const START: u32 = address::STATE + 16;
const PASSES_LEFT: u32 = address::STATE + 24;
const TRIPS_LEFT: u32 = address::STATE + 32;
const SAVED_RAX: u32 = address::STATE + 40;

/// Exceptions masked, and denormal numbers taken for zero: a pointer is one, and would be slow.
const MXCSR: u32 = 0x9fc0;
/// A little over one, as a `double` and as two `float`s.
const VECTOR_LANE: u64 = 0x3ff0_0001_3f80_0001;
const CLEAR_FLAGS: i32 = 0x202;
const LINE: u32 = 64;
/// Symbols lie this far apart, and plain addresses are taken modulo `GLOBALS_SIZE`.
const SYMBOL_STRIDE: u32 = 0x1_0140;
const GLOBALS_SIZE: u32 = 1 << 24;

const NOP: u8 = 0x90;
const PREFIX_FS: u8 = 0x64;
const PREFIX_GS: u8 = 0x65;
const JMP_SHORT: u8 = 0xeb;
const JMP_NEAR: u8 = 0xe9;
const JCC_SHORT: u8 = 0x70;
const ESCAPE: u8 = 0x0f;
const JCC_NEAR: u8 = 0x80;

struct Writer {
    bytes: Vec<u8>,
    base: u32,
    statements: Vec<(std::ops::Range<u32>, usize)>,
    symbols: HashMap<String, u32>,
}

pub(super) fn job(plan: &Plan) -> Job {
    let ((copies, trips), mut writer) = (plan.lengths(), Writer::new(address::CODE));
    let entries = trips.map(|trips| writer.kernel(plan, copies, trips));
    Job {
        code: Image { bytes: writer.bytes, entries },
        iterations: copies * (trips[1] - trips[0]),
        trial: plan.is_trial().then_some(copies * trips[1]),
        stores: plan.usage.stores,
        page: seeds::page(plan.seeding),
        page_limit: plan.page_limit(),
        statements: writer.statements,
    }
}

impl Writer {
    /// The image starts with the constants that the kernels load.
    fn new(base: u32) -> Writer {
        let mut bytes = VECTOR_LANE.to_le_bytes().repeat(8);
        bytes.extend(MXCSR.to_le_bytes());
        Writer { bytes, base, statements: Vec::new(), symbols: HashMap::new() }
    }

    fn here(&self) -> u32 {
        self.base + self.bytes.len() as u32
    }

    fn assemble(&mut self, write: impl FnOnce(&mut CodeAssembler) -> Result<(), IcedError>) {
        let bytes = CodeAssembler::new(64).and_then(|mut code| {
            write(&mut code)?;
            code.assemble(self.here().into())
        });
        self.bytes.extend(bytes.expect("instructions that padfn chose"));
    }

    fn jump(&mut self, condition: Option<u8>, target: u32, is_short: bool) {
        let short = i8::try_from(i64::from(target) - i64::from(self.here() + 2)).ok().filter(|_| is_short);
        if let Some(distance) = short {
            return self.bytes.extend([condition.map_or(JMP_SHORT, |condition| JCC_SHORT | condition), distance as u8]);
        }
        self.bytes.extend(condition.map_or(vec![JMP_NEAR], |condition| vec![ESCAPE, JCC_NEAR | condition]));
        self.bytes.extend(target.wrapping_sub(self.here() + 4).to_le_bytes());
    }

    /// A jump over some NOPs, to `offset` in a cache line if that is given, or else to the next byte.
    fn jump_ahead(&mut self, condition: Option<u8>, is_short: bool, offset: Option<u32>) {
        let end = self.here() + if is_short { 2 } else { 5 + u32::from(condition.is_some()) };
        let target = end + offset.map_or(0, |offset| offset.wrapping_sub(end) % LINE);
        self.jump(condition, target, is_short);
        self.bytes.resize((target - self.base) as usize, NOP);
    }

    /// Writes a function, and returns its address.
    fn kernel(&mut self, plan: &Plan, copies: u32, trips: u32) -> u32 {
        const SAVED: [asm::AsmRegister64; 6] = [asm::rbx, asm::rbp, asm::r12, asm::r13, asm::r14, asm::r15];
        let ticks = |code: &mut CodeAssembler| {
            code.rdtsc()?;
            code.shl(asm::rdx, 32)?;
            code.or(asm::rax, asm::rdx)
        };
        let (entry, constants, (kept, counter)) = (self.here(), self.base, plan.counter());
        self.assemble(|code| {
            SAVED.into_iter().try_for_each(|register| code.push(register))?;
            code.mov(qword_ptr(SAVED_STACK), asm::rsp)?;
            code.mov(dword_ptr(PASSES_LEFT), asm::edi)?;
            code.stmxcsr(dword_ptr(SAVED_MXCSR))?;
            code.ldmxcsr(dword_ptr(constants + LINE))?;
            code.lfence()?;
            ticks(code)?;
            code.mov(qword_ptr(START), asm::rax)
        });
        let pass = self.here();
        self.seed(plan, counter, trips);
        self.jump_ahead(None, true, Some(place_in_line(plan, 0).unwrap_or(0)));
        let head = self.here();
        (0..copies).for_each(|_| self.body(plan, kept));
        self.assemble(|code| match counter {
            Counter::Own(..) => Ok(()),
            Counter::Spare(number) => code.dec(general(number)),
            Counter::Memory => code.dec(dword_ptr(TRIPS_LEFT)),
        });
        self.jump(Some(NOT_EQUAL), head, true);
        self.assemble(|code| {
            // The stores still in their queue belong to the time too.
            if plan.usage.stores {
                code.mfence()?;
            }
            code.lfence()?;
            code.dec(dword_ptr(PASSES_LEFT))
        });
        self.jump(Some(NOT_EQUAL), pass, false);
        self.assemble(|code| {
            ticks(code)?;
            code.sub(asm::rax, qword_ptr(START))?;
            code.mov(asm::rsp, qword_ptr(SAVED_STACK))?;
            code.push(CLEAR_FLAGS)?;
            code.popfq()?;
            code.ldmxcsr(dword_ptr(SAVED_MXCSR))?;
            if plan.usage.vector_bytes > 16 {
                code.vzeroupper()?;
            }
            SAVED.into_iter().rev().try_for_each(|register| code.pop(register))?;
            code.ret()
        });
        entry
    }

    fn seed(&mut self, plan: &Plan, counter: Counter, trips: u32) {
        let (usage, lanes, start) = (&plan.usage, self.base, self.here());
        self.assemble(|code| {
            for number in 0..if usage.vector_bytes == 64 { 32 } else { 16 } {
                let register = |first: Register| first + number as u32;
                match usage.vector_bytes {
                    0 => {}
                    16 => code.movups(asm::get_xmm(register(Register::XMM0)).expect("xmm"), asm::ptr(lanes))?,
                    32 => code.vmovups(asm::get_ymm(register(Register::YMM0)).expect("ymm"), asm::ptr(lanes))?,
                    _ => code.vmovups(asm::get_zmm(register(Register::ZMM0)).expect("zmm"), asm::ptr(lanes))?,
                }
            }
            for mask in [asm::k1, asm::k2, asm::k3, asm::k4, asm::k5, asm::k6, asm::k7] {
                if usage.vector_bytes == 64 {
                    code.kxnorw(mask, asm::k0, asm::k0)?;
                }
            }
            if usage.uses_x87 {
                code.fninit()?;
                (0..4).try_for_each(|_| code.fld1())?;
            }
            Ok(())
        });
        // If the processor lacks these registers, it lacks the instruction that names them.
        let widest = (0..plan.block.len())
            .rev()
            .filter(|_| usage.vector_bytes > 16)
            .max_by_key(|&at| Usage::of(&plan.block[at..=at]).vector_bytes);
        self.statements.extend(widest.map(|at| (start..self.here(), at)));
        self.assemble(|code| {
            let mut seeds = (0..).zip(usage.registers(plan.seeding));
            seeds.try_for_each(|(number, seed)| code.mov(general(number), seed))?;
            match counter {
                Counter::Own(register, step) => match asm::get_gpr64(register) {
                    Some(wide) => code.mov(wide, -step * i64::from(trips))?,
                    None => code.mov(general(register.number()), (-step * i64::from(trips)) as u32)?,
                },
                Counter::Spare(number) => code.mov(general(number), trips)?,
                Counter::Memory => code.mov(dword_ptr(TRIPS_LEFT), trips)?,
            }
            code.lfence()
        });
    }

    fn body(&mut self, plan: &Plan, kept: &[Statement]) {
        let (mut branches, is_trial) = (0..MAX_BRANCHES, plan.is_trial());
        for (at, statement) in kept.iter().enumerate() {
            let (instruction, start) = (&statement.instruction, self.here());
            let mut condition = condition(instruction);
            if let Some(condition) = &mut condition
                && let Some(branch) = branches.next()
            {
                if is_trial {
                    self.count_unless(*condition, address::OUTCOMES + 2 * branch as u32);
                }
                let outcome = plan.outcomes.as_ref().map(|outcomes| outcomes[branch]);
                *condition = outcome.map_or(*condition, |outcome| outcome.steer(*condition, statement.is_taken));
            }
            if condition.is_some() || instruction.is_jmp_short_or_near() {
                let is_short = instruction.is_jcc_short() || instruction.is_jmp_short();
                self.jump_ahead(condition, is_short, place_in_line(plan, at + 1).filter(|_| statement.is_taken));
            } else {
                self.copy(statement);
            }
            // A trap is reported at the address behind its instruction.
            let end = self.here() + u32::from(instruction.flow_control() == FlowControl::Interrupt);
            self.statements.push((start..end, at));
        }
    }

    /// Adds one to a counter of 16 bits unless the condition holds, and leaves registers and flags as they are.
    fn count_unless(&mut self, condition: u8, counter: u32) {
        self.bytes.extend([JCC_SHORT | condition, 0]);
        let start = self.bytes.len();
        self.assemble(|code| {
            code.mov(qword_ptr(SAVED_RAX), asm::rax)?;
            code.movzx(asm::eax, asm::word_ptr(counter))?;
            code.lea(asm::eax, asm::ptr(asm::rax + 1))?;
            code.mov(asm::word_ptr(counter), asm::ax)?;
            code.mov(asm::rax, qword_ptr(SAVED_RAX))
        });
        self.bytes[start - 1] = (self.bytes.len() - start) as u8;
    }

    /// The address that stands for a sum of symbols and numbers.
    fn symbol(&mut self, sum: &str) -> u32 {
        let (symbols, constant) = symbols_and_constant(sum);
        let next = address::GLOBALS + GLOBALS_SIZE + self.symbols.len() as u32 * SYMBOL_STRIDE % GLOBALS_SIZE;
        self.symbols.entry(symbols).or_insert(next).wrapping_add(constant as u32)
    }

    /// Copies an instruction, and points what it names by symbol or relative to itself at memory that can be mapped.
    fn copy(&mut self, statement: &Statement) {
        let (Statement { instruction, spelling, .. }, mut bytes) = (statement, statement.bytes().to_vec());
        let mut decoder = Decoder::new(64, statement.bytes(), DecoderOptions::NONE);
        let decoded = decoder.decode();
        let fields = decoder.get_constant_offsets(&decoded);
        let is_relative = instruction.is_ip_rel_memory_operand();
        let target = match &spelling.displacement {
            Some(sum) if !spelling.is_resolved => Some(self.symbol(sum)),
            _ if is_relative => {
                let size = (instruction.memory_size().size() as u32).next_power_of_two().min(LINE);
                Some(address::GLOBALS + instruction.memory_displacement32() % GLOBALS_SIZE / size * size)
            }
            _ => None,
        };
        let origin = if is_relative { self.here() + bytes.len() as u32 } else { 0 };
        if let Some(target) = target.filter(|_| fields.displacement_size() >= 4) {
            bytes[fields.displacement_offset()..][..4].copy_from_slice(&target.wrapping_sub(origin).to_le_bytes());
        }
        if let Some(sum) = spelling.operand.as_ref().filter(|_| fields.immediate_size() >= 4) {
            bytes[fields.immediate_offset()..][..4].copy_from_slice(&self.symbol(sum).to_le_bytes());
        }
        // The child's own code needs `%fs`.
        if let Some(prefix) = bytes.iter_mut().find(|byte| **byte == PREFIX_FS)
            && instruction.segment_prefix() == Register::FS
        {
            *prefix = PREFIX_GS;
        }
        self.bytes.extend(bytes);
    }
}

fn general(number: usize) -> asm::AsmRegister32 {
    asm::get_gpr32(Register::EAX + number as u32).expect("a general register")
}

/// Where in its cache line a statement of a loop lies, if that is known.
fn place_in_line(plan: &Plan, at: usize) -> Option<u32> {
    let statement = plan.block.get(at).filter(|statement| is_loop(plan.block) && !statement.spelling.is_unplaced)?;
    Some(statement.instruction.ip32() % LINE)
}

fn single(bytes: &[u8]) -> [Statement; 1] {
    [Statement::decode(64, bytes, 0).expect("an instruction that padfn chose")]
}

pub(super) fn yardsticks() -> Image<4> {
    // `nopl (%rax)`, and `add %rcx, %rax`, which takes one cycle on any processor. Some add a constant in no time.
    let (nop, add) = (single(&[0x0f, 0x1f, 0x00]), single(&[0x48, 0x01, 0xc8]));
    // `movaps %xmm1, %xmm0`, and `divsd %xmm1, %xmm0`.
    let ([restart], [divide]) = (single(&[0x0f, 0x28, 0xc1]), single(&[0xf2, 0x0f, 0x5e, 0xc1]));
    let window = [vec![restart], vec![divide; WINDOW_DIVISIONS], vec![nop[0].clone(); WINDOW_NOPS]].concat();
    let runs = [
        (&nop[..], PROBE_NOPS / PROBE_TRIPS, PROBE_TRIPS),
        (&window, 1, WINDOW_TRIPS),
        (&add, CHAIN_COPIES, SHORT_CHAIN / CHAIN_COPIES),
        (&add, CHAIN_COPIES, LONG_CHAIN / CHAIN_COPIES),
    ];
    let mut writer = Writer::new(address::YARDSTICKS);
    let entries = runs.map(|(block, copies, trips)| writer.kernel(&Plan::new(block).expect("a plan"), copies, trips));
    Image { bytes: writer.bytes, entries }
}

/// A job for finding out how the probe runs.
pub(super) fn idle_job() -> Job {
    job(&Plan::new(&single(&[NOP])).expect("a plan"))
}
