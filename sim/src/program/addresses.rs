//! Finds the store that each load reads from, without knowing the value of any register.
//!
//! Values are numbered: each is an unknown plus a constant, and the same instruction makes the same unknown from the
//! same inputs. Two accesses meet only where their unknowns are equal. All others are taken to be apart.

use crate::Statement;
use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register, UsedMemory};
use std::collections::{HashMap, HashSet};

/// An instruction's access to memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Access {
    pub base: Register,
    pub index: Register,
    pub size: u64,
    /// Its base comes straight from a load, and has no index and a small offset. Such an address is looked up sooner.
    pub chases: bool,
    /// Its address in this iteration, and in the one before.
    pub start: Value,
    pub previous: Value,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Source {
    /// The position of the store in the block. If that is not before the load, it is of the iteration before.
    pub store: usize,
    /// The store holds all the bytes of the load, so it can be forwarded.
    pub covers: bool,
    /// What the store writes is computed from what this load read the time before.
    pub recurs: bool,
    /// The store began at the same byte.
    pub starts_alike: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traffic {
    pub load: Option<Access>,
    pub store: Option<Access>,
    pub source: Option<Source>,
    /// Some load has this store as its source.
    pub is_source: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Value {
    /// Zero for none.
    pub unknown: u32,
    pub constant: u64,
}

impl Value {
    fn plus(self, constant: u64) -> Value {
        Value { constant: self.constant.wrapping_add(constant), ..self }
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Recipe {
    Initial(Register),
    /// A segment, a sum of symbols, and the unknowns of base and index with the scale.
    Sum(Register, String, u32, u32, u32),
    Loaded(Value, u64),
    /// A position in the block, the register written, and the inputs.
    Computed(usize, Register, Vec<Value>),
}

#[derive(Clone, Copy, PartialEq)]
struct Stored {
    /// Instructions run before it.
    time: usize,
    start: Value,
    size: u64,
    value: Value,
}

#[derive(Default)]
struct State {
    unknowns: HashMap<Recipe, u32>,
    registers: HashMap<Register, Value>,
    just_loaded: HashSet<Register>,
    /// The latest store to each byte.
    bytes: HashMap<Value, Stored>,
    /// How far this copy of the block lies from the first.
    shift: u64,
}

fn reads(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

pub(crate) fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn access(memory: &UsedMemory) -> Access {
    let size = memory.memory_size().size().clamp(1, 64) as u64;
    Access {
        base: memory.base(),
        index: memory.index(),
        size,
        chases: false,
        start: Value::default(),
        previous: Value::default(),
    }
}

/// A number as assemblers write it, or a product of such.
fn literal(text: &str) -> Option<u64> {
    text.split('*').try_fold(1, |product: u64, factor| {
        let (digits, radix) = match factor.as_bytes() {
            [b'0', b'x' | b'X', ..] => (&factor[2..], 16),
            [b'0', b'b' | b'B', ..] => (&factor[2..], 2),
            [b'0', ..] => (factor, 8),
            _ => (factor, 10),
        };
        Some(product.wrapping_mul(u64::from_str_radix(digits, radix).ok()?))
    })
}

/// Parts a sum such as `8+x-4` into its other terms, each with its sign, and the total of its numbers.
pub(crate) fn symbols_and_constant(sum: &str) -> (String, u64) {
    let (mut symbols, mut constant) = (String::new(), 0u64);
    let (mut start, mut depth) = (0, 0);
    for (at, letter) in sum.char_indices().chain([(sum.len(), '+')]) {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        if at > start && (at == sum.len() || depth == 0 && matches!(letter, '+' | '-')) {
            let term = &sum[std::mem::replace(&mut start, at)..at];
            let (sign, term) = term.strip_prefix('-').map_or(("+", term.trim_start_matches('+')), |term| ("-", term));
            let inner = term.strip_prefix('(').and_then(|term| term.strip_suffix(')'));
            match (literal(term), inner.filter(|inner| sign == "+" && !inner.contains(['(', ')']))) {
                (Some(number), _) if sign == "-" => constant = constant.wrapping_sub(number),
                (Some(number), _) => constant = constant.wrapping_add(number),
                (None, Some(inner)) => {
                    let (more, number) = symbols_and_constant(inner);
                    (symbols, constant) = (symbols + &more, constant.wrapping_add(number));
                }
                (None, None) => symbols.extend([sign, term]),
            }
        }
    }
    (symbols, constant)
}

impl State {
    fn number(&mut self, recipe: Recipe) -> Value {
        let next = self.unknowns.len() as u32 + 1;
        Value { unknown: *self.unknowns.entry(recipe).or_insert(next), constant: 0 }
    }

    fn register(&mut self, register: Register) -> Value {
        let register = register.full_register();
        match self.registers.get(&register) {
            Some(&value) => value,
            None if register == Register::None => Value::default(),
            None => self.number(Recipe::Initial(register)),
        }
    }

    fn address(&mut self, statement: &Statement, memory: &UsedMemory) -> Value {
        let (base, index) = (self.register(memory.base()), self.register(memory.index()));
        let segment = Some(memory.segment()).filter(|segment| matches!(segment, Register::FS | Register::GS));
        let Statement { instruction, spelling, .. } = statement;
        let step = instruction.stack_pointer_increment();
        let is_operand = !(step < 0 && writes(memory.access()) || step > 0 && reads(memory.access()));
        let own = if memory.base().is_gpr32() { memory.displacement() as i32 as u64 } else { memory.displacement() };
        let (symbols, displacement) = match &spelling.displacement {
            _ if !is_operand || spelling.is_resolved => (String::new(), own),
            Some(sum) => {
                let (symbols, constant) = symbols_and_constant(sum);
                // `pop` works out its operand's address after it has moved the stack pointer.
                let moved = if memory.base().full_register() == Register::RSP { step.max(0) } else { 0 };
                (symbols, constant.wrapping_add(moved as u64))
            }
            None if instruction.is_ip_rel_memory_operand() => (String::new(), own.wrapping_add(self.shift)),
            None => (String::new(), own),
        };
        let sum = match (segment, &symbols[..], index.unknown) {
            (None, "", 0) => Value { constant: 0, ..base },
            _ => self.number(Recipe::Sum(
                segment.unwrap_or_default(),
                symbols,
                base.unknown,
                index.unknown,
                memory.scale(),
            )),
        };
        sum.plus(base.constant).plus(index.constant.wrapping_mul(memory.scale().into())).plus(displacement)
    }

    fn operand(&mut self, instruction: &Instruction, at: u32, loaded: Value) -> Value {
        match instruction.op_kind(at) {
            OpKind::Register => self.register(instruction.op_register(at)),
            OpKind::Memory => loaded,
            OpKind::Immediate32 => Value::default().plus(instruction.immediate32() as i32 as u64),
            _ => Value::default().plus(instruction.try_immediate(at).unwrap_or(0)),
        }
    }

    /// The value of the first operand, or of what is pushed, where it is an input plus a constant.
    fn result(&mut self, statement: &Statement, loaded: Value) -> Option<Value> {
        let instruction = &statement.instruction;
        if statement.spelling.operand.is_some()
            || instruction.op0_register().is_gpr8()
            || instruction.op0_register().is_gpr16()
        {
            return None;
        }
        let [first, second] = [0, 1].map(|at| self.operand(instruction, at, loaded));
        Some(match instruction.mnemonic() {
            Mnemonic::Mov | Mnemonic::Movsxd => second,
            Mnemonic::Push => first,
            Mnemonic::Pop => loaded,
            Mnemonic::Add if second.unknown == 0 => first.plus(second.constant),
            Mnemonic::Sub if second.unknown == 0 => first.plus(second.constant.wrapping_neg()),
            Mnemonic::Sub | Mnemonic::Xor if first == second => Value::default(),
            Mnemonic::Inc => first.plus(1),
            Mnemonic::Dec => first.plus(u64::MAX),
            Mnemonic::Lea => {
                let base =
                    if instruction.is_ip_rel_memory_operand() { Register::None } else { instruction.memory_base() };
                let (index, scale) = (instruction.memory_index(), instruction.memory_index_scale());
                let (size, displacement) = (instruction.memory_size(), instruction.memory_displacement64());
                self.address(
                    statement,
                    &UsedMemory::new(Register::None, base, index, scale, displacement, size, OpAccess::None),
                )
            }
            _ => return None,
        })
    }

    /// Runs the instruction that is `time` instructions into the run of a block of `length`.
    fn run(
        &mut self,
        statement: &Statement,
        time: usize,
        length: usize,
        factory: &mut InstructionInfoFactory,
    ) -> Traffic {
        let (instruction, position) = (&statement.instruction, time % length);
        let info = factory.info(instruction);
        let load = info.used_memory().iter().find(|memory| reads(memory.access()));
        let store = info.used_memory().iter().find(|memory| writes(memory.access()));
        let mut traffic = Traffic { load: load.map(access), store: store.map(access), ..Traffic::default() };

        let mut loaded = Value::default();
        if let Some((memory, load)) = load.zip(traffic.load.as_mut()) {
            let is_simple = memory.index() == Register::None && memory.displacement() < 2048;
            load.chases = is_simple && self.just_loaded.contains(&memory.base().full_register());
            let (start, size) = (self.address(statement, memory), access(memory).size);
            load.start = start;
            let stores: Vec<Option<Stored>> =
                (0..size).map(|byte| self.bytes.get(&start.plus(byte)).copied()).collect();
            let latest = stores.iter().flatten().max_by_key(|stored| stored.time).copied();
            let covers = stores.iter().all(|&stored| stored == latest);
            let recent = latest.filter(|stored| time - stored.time <= length);
            traffic.source = recent.map(|stored| Source {
                store: stored.time % length,
                covers,
                recurs: false,
                starts_alike: stored.start == start,
            });
            loaded = match latest {
                Some(stored) if covers && stored.start == start && stored.size == size => stored.value,
                Some(stored) => self.number(Recipe::Computed(position, Register::None, vec![start, stored.value])),
                None => self.number(Recipe::Loaded(start, size)),
            };
        }
        let sources = info.used_registers().iter().filter(|used| reads(used.access()));
        let inputs: Vec<Value> = sources.map(|used| self.register(used.register())).chain([loaded]).collect();
        let result = self.result(statement, loaded);
        if let Some(memory) = store {
            let (start, size) = (self.address(statement, memory), access(memory).size);
            traffic.store = Some(Access { start, ..access(memory) });
            let value =
                result.unwrap_or_else(|| self.number(Recipe::Computed(position, Register::None, inputs.clone())));
            self.bytes.extend((0..size).map(|byte| (start.plus(byte), Stored { time, start, size, value })));
        }
        let (stack, frame) = (self.register(Register::RSP), self.register(Register::RBP));
        for used in info.used_registers().iter().filter(|used| writes(used.access())) {
            let register = used.register().full_register();
            let value = match (register, instruction.stack_pointer_increment()) {
                (Register::RSP, _) if instruction.mnemonic() == Mnemonic::Leave => {
                    frame.plus(used.register().size() as u64)
                }
                (Register::RSP, step) if step != 0 => stack.plus(step as u64),
                _ => result.unwrap_or_else(|| self.number(Recipe::Computed(position, register, inputs.clone()))),
            };
            self.registers.insert(register, value);
            let is_loaded = (load.is_some() || self.just_loaded.contains(&instruction.op1_register().full_register()))
                && matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Pop);
            if is_loaded && register == instruction.op0_register().full_register() {
                self.just_loaded.insert(register);
            } else {
                self.just_loaded.remove(&register);
            }
        }
        traffic
    }
}

/// What each instruction loads and stores, once the block has settled into its repetition. Unless it `stays` in one
/// place, each copy lies behind the one before.
pub(super) fn traffic(block: &[Statement], stays: bool, iterations: u32) -> Vec<Traffic> {
    const SETTLING: u32 = 3;
    let (mut state, mut factory) = (State::default(), InstructionInfoFactory::new());
    let size: usize = block.iter().map(|statement| statement.bytes().len()).sum();
    let mut traffic: Vec<Traffic> = Vec::new();
    for iteration in 0..iterations.min(SETTLING) as usize {
        state.shift = if stays { 0 } else { (iteration * size) as u64 };
        let times = (iteration * block.len()..).zip(block);
        let run = times.map(|(time, statement)| state.run(statement, time, block.len(), &mut factory));
        let earlier = std::mem::replace(&mut traffic, run.collect());
        for (now, earlier) in traffic.iter_mut().zip(earlier) {
            for (now, earlier) in
                [now.load.as_mut().zip(earlier.load), now.store.as_mut().zip(earlier.store)].into_iter().flatten()
            {
                now.previous = earlier.start;
            }
        }
    }
    let mut budget = RECURRENCE_STEPS;
    for at in 0..traffic.len() {
        if let Some(source) = traffic[at].source {
            traffic[source.store].is_source = true;
            let recurs = feeds(block, at, source.store, &mut factory, &mut budget);
            traffic[at].source = Some(Source { recurs, ..source });
        }
    }
    traffic
}

/// The instructions that are looked at in one block, to find its recurrences through memory.
const RECURRENCE_STEPS: usize = 1 << 16;

/// Whether the value of the load reaches the next run of the store through registers, with some computation.
fn feeds(
    block: &[Statement],
    load: usize,
    store: usize,
    factory: &mut InstructionInfoFactory,
    budget: &mut usize,
) -> bool {
    let distance = (store + block.len() - load) % block.len();
    let Some(left) = budget.checked_sub(distance).filter(|_| distance > 0) else { return distance == 0 };
    *budget = left;
    // Each register that holds something of the load, and whether that has been computed with.
    let mut reached: HashMap<Register, bool> = HashMap::new();
    let mut carried = None;
    for (step, Statement { instruction, .. }) in block.iter().cycle().skip(load).take(distance + 1).enumerate() {
        let used = factory.info(instruction).used_registers();
        let sources = used.iter().filter(|used| reads(used.access()));
        let input = sources.filter_map(|used| reached.get(&used.register().full_register()).copied()).max();
        let copies = super::fusion::only_transfers(instruction) || super::fusion::uses_stack_engine(instruction);
        carried = input.or((step == 0).then_some(false)).map(|computed| computed || !copies);
        for register in used.iter().filter(|used| writes(used.access())).map(|used| used.register().full_register()) {
            match carried.filter(|_| register != Register::RSP) {
                Some(computed) => reached.insert(register, computed),
                None => reached.remove(&register),
            };
        }
    }
    carried == Some(true)
}
