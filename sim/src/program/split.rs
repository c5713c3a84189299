//! Splits each instruction into the micro-ops that load, compute and store, as the processor does.
//!
//! The model's figures for a form name all its ports. Those of its load and store are taken off, and what is left
//! computes, one micro-op a port cycle. Registers are renamed whole, and the carry flag apart from the others.
//!
//! With `macro-ops`, as on Zen, one operation computes, and all of an instruction shares the slots that its figures give.

use super::addresses::{Access, Traffic};
use super::cache::{self, Contention};
use super::fusion::{self, MicroFusion};
use super::{Builder, Encoding, Facts, Known, Op, Place, Read, Write};
use crate::Error;
use crate::form::{Reg, Role, Shape};
use crate::model::{Mechanisms, Model, Timing};
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register, RflagsBits};

type Uses = Vec<(u8, u32)>;

/// Each micro-op takes memory, and a model can ask for thousands an instruction.
const OPS_AN_INSTRUCTION: usize = 4;
const SPARE_OPS: usize = 1 << 20;

const OTHER_FLAGS: u32 = RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::PF;

/// What an instruction's neighbours make of it.
#[derive(Clone, Copy)]
struct Context {
    traffic: Traffic,
    contention: Contention,
    /// Its load gets the register that the store wrote, with no delay.
    is_renamed: bool,
    synchronises: bool,
    /// It takes in the branch after it.
    absorbs: bool,
    absorbed: bool,
    /// The branch that it is or takes in is taken.
    taken: bool,
}

struct Splitter<'a, 'b> {
    builder: &'b mut Builder<'a>,
    model: &'a Model,
    mechanisms: &'a Mechanisms,
    carry: Place,
    loaded: Place,
    computed: Place,
    /// For each store that a load reads from, what stands for its bytes.
    stored: Vec<Option<Place>>,
    /// The micro-ops of the current instruction.
    ops: Vec<(Op, Uses)>,
}

pub(super) fn lower<'a>(
    builder: &mut Builder<'a>,
    model: &'a Model,
    block: &[Known],
    traffic: &[Traffic],
    call_latency: Option<u32>,
) -> Result<(), Error> {
    let most = SPARE_OPS + OPS_AN_INSTRUCTION * block.len();
    let [carry, loaded, computed] = [(); 3].map(|()| builder.registers.temporary());
    let stored = traffic.iter().map(|traffic| traffic.is_source.then(|| builder.registers.temporary())).collect();
    let is_loop = builder.program.is_loop;
    let mechanisms = &model.machine.mechanisms;
    let mut splitter = Splitter { builder, model, mechanisms, carry, loaded, computed, stored, ops: Vec::new() };
    let synchronisations = fusion::stack_synchronisations(block.iter().map(|known| known.instruction));
    let (contention, mut absorbed) = (cache::contention(traffic, mechanisms), false);
    for (at, known) in block.iter().enumerate() {
        let absorbs =
            block.get(at + 1).is_some_and(|next| fusion::fuses_with(known.instruction, next.instruction, mechanisms));
        let branch = at + usize::from(absorbs);
        let taken = block[branch].statement.is_taken || is_loop && branch + 1 == block.len();
        let is_renamed = cache::is_renamed(block, traffic, at, is_loop, mechanisms);
        let context = Context {
            traffic: traffic[at],
            contention: contention[at],
            is_renamed,
            synchronises: synchronisations[at],
            absorbs,
            absorbed,
            taken,
        };
        splitter.instruction(at, known, context, call_latency);
        absorbed = absorbs;
        if splitter.builder.program.ops.len() > most {
            return Err(Error::Limit(format!("the model splits this block into more than {most} micro-ops")));
        }
    }
    if mechanisms.adder_bypass != 0 {
        add_bypass(splitter.builder, block, mechanisms.adder_bypass);
    }
    Ok(())
}

/// The floating-point adder's results reach it again at its latency, and every other unit `delay` cycles later.
fn add_bypass(builder: &mut Builder, block: &[Known], delay: u32) {
    use Mnemonic::*;
    let adds = |op: &Op| {
        let mnemonic = block[op.instruction].instruction.mnemonic();
        let is_legacy = matches!(mnemonic, Addss | Addsd | Addps | Addpd | Subss | Subsd | Subps | Subpd);
        !op.loads
            && (is_legacy || matches!(mnemonic, Vaddss | Vaddsd | Vaddps | Vaddpd | Vsubss | Vsubsd | Vsubps | Vsubpd))
    };
    let mut is_sum = vec![false; builder.registers.families()];
    let ops = &mut builder.program.ops;
    ops.iter().for_each(|op| op.writes.iter().for_each(|write| is_sum[write.renamed.family()] = adds(op)));
    for op in ops {
        let adds = adds(op);
        op.reads
            .iter_mut()
            .filter(|read| adds && is_sum[read.place.family()])
            .for_each(|read| read.late += delay as i32);
        for write in &mut op.writes {
            is_sum[write.renamed.family()] = adds;
            write.latency += if adds { delay } else { 0 };
        }
    }
}

fn one(ports: Option<u8>) -> Uses {
    ports.map(|ports| (ports, 1)).into_iter().collect()
}

fn is_vector(instruction: &Instruction) -> bool {
    (0..instruction.op_count()).any(|at| instruction.op_register(at).is_vector_register())
}

impl<'a> Splitter<'a, '_> {
    fn whole(&mut self, reg: Reg) -> Place {
        Place { parts: 1, ..self.builder.registers.place(reg) }
    }

    /// The ports, and those of the units that apply.
    fn with_units(&self, ports: Option<u8>, units: &[(Option<u8>, bool)]) -> Uses {
        let units = units.iter().filter_map(|&(unit, applies)| unit.filter(|_| applies));
        let held = |unit: u8| (unit, self.model.machine.resources[usize::from(unit)].cycles.unwrap_or(1));
        one(ports).into_iter().chain(units.map(held)).collect()
    }

    fn address_reads(&mut self, access: Access) -> Vec<Read> {
        let named = [access.base, access.index].into_iter().filter(|&register| register != Register::None);
        named.map(|register| Read::of(self.whole(register.into()))).collect()
    }

    fn flags(&mut self, bits: u32) -> Vec<Place> {
        let parts = [(RflagsBits::CF, self.carry), (OTHER_FLAGS, self.whole(Reg::FLAGS))];
        parts.into_iter().filter(|part| part.0 & bits != 0).map(|part| part.1).collect()
    }

    /// The registers that it computes from, and those that it sets.
    fn registers(&mut self, known: &Known, traffic: &Traffic) -> (Vec<Read>, Vec<(Role, Write)>) {
        let Known { instruction, timing, operands, .. } = *known;
        let accesses = traffic.load.is_some() || traffic.store.is_some();
        let resolve = |&role: &Role| {
            let reg = role.resolve(instruction)?;
            let is_engine = fusion::uses_stack_engine(instruction) && matches!(role, Role::Fixed(_));
            let is_address = accesses && matches!(role, Role::Base | Role::Index);
            (!is_engine && !is_address && reg != Reg::FLAGS && !reg.iced().is_ip()).then_some((role, reg))
        };
        let figures = self.on_registers(known, traffic);
        let written: Vec<(Role, Reg)> = operands.writes.iter().filter_map(resolve).collect();
        let merged = written.iter().copied().filter(|(_, reg)| reg.iced().is_gpr8() || reg.iced().is_gpr16());
        let sources = operands.reads.iter().filter(|role| !timing.ignores.contains(role)).chain(&timing.waits);
        let lateness = |role| figures.map_or(0, |timing| timing.lateness(role).max(0));
        let read = |(role, reg)| Read { late: lateness(role), ..Read::of(self.whole(reg)) };
        let mut reads: Vec<Read> = sources.filter_map(resolve).chain(merged).map(read).collect();

        reads.extend(self.flags(instruction.rflags_read()).into_iter().map(Read::of));
        let write = |place, register| Write { register: Some(register), ..Write::of(place, 0) };
        let mut writes: Vec<_> = written.into_iter().map(|(role, reg)| (role, write(self.whole(reg), reg))).collect();
        let flags = self.flags(instruction.rflags_modified());
        writes.extend(flags.into_iter().map(|place| (Role::Fixed(Reg::FLAGS), write(place, Reg::FLAGS))));
        (reads, writes)
    }

    fn is_eliminated(&self, known: &Known) -> bool {
        fusion::is_eliminated(known.instruction, self.mechanisms)
    }

    /// The ports of each micro-op that computes. A unit behind a port, such as the divider, goes with the first.
    fn computations(&self, known: &Known, context: Context) -> Vec<Uses> {
        let (instruction, mechanisms) = (known.instruction, self.mechanisms);
        let is_jump = !matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
        let is_near = instruction.is_jmp_short_or_near() || instruction.is_jmp_near_indirect();
        let taken = || self.with_units(mechanisms.taken_branch_ports, &[(mechanisms.jump_unit, true)]);
        match instruction.mnemonic() {
            _ if context.absorbed || !context.absorbs && self.is_eliminated(known) => return Vec::new(),
            Mnemonic::Push | Mnemonic::Pop => return Vec::new(),
            _ if context.absorbs || instruction.is_jcc_short_or_near() => {
                return vec![if context.taken { taken() } else { one(mechanisms.branch_ports) }];
            }
            _ if is_jump && (is_near || fusion::uses_stack_engine(instruction)) => {
                return vec![taken()];
            }
            _ => {}
        }
        if mechanisms.macro_ops != 0 {
            let accesses = context.traffic.load.is_some() || context.traffic.store.is_some();
            let uses = &self.on_registers(known, &context.traffic).unwrap_or(known.timing).uses;
            let extends_sign = matches!(instruction.mnemonic(), Mnemonic::Movsx | Mnemonic::Movsxd);
            let computes = !(uses.is_empty() || accesses && fusion::only_transfers(instruction) && !extends_sign);
            return computes.then(|| uses.clone()).into_iter().collect();
        }
        let layout = &self.model.machine.layout;
        let mut uses = known.timing.uses.clone();
        let (load, store) = (context.traffic.load, context.traffic.store);
        let accesses = [
            load.and(mechanisms.load_ports),
            store.and(mechanisms.store_data_ports),
            store.and(mechanisms.simple_store_address_ports),
        ];
        for ports in accesses.into_iter().flatten() {
            let spare = uses
                .iter_mut()
                .filter(|(used, cycles)| *cycles > 0 && layout.members_of(*used) & layout.members_of(ports) != 0);
            if let Some((_, cycles)) =
                spare.min_by_key(|(used, _)| (layout.members_of(*used) ^ layout.members_of(ports)).count_ones())
            {
                *cycles -= 1;
            }
        }
        let is_port = |&(used, _): &(u8, u32)| {
            let known = [
                mechanisms.integer_ports,
                mechanisms.load_ports,
                mechanisms.simple_store_address_ports,
                mechanisms.store_data_ports,
            ];
            known.into_iter().flatten().any(|ports| layout.members_of(ports) & layout.members_of(used) != 0)
        };
        let (ports, units): (Uses, Uses) = uses.into_iter().filter(|used| used.1 > 0).partition(is_port);
        let mut all: Vec<Uses> =
            ports.into_iter().flat_map(|(used, cycles)| (0..cycles).map(move |_| vec![(used, 1)])).collect();
        match all.first_mut() {
            Some(first) => first.extend(units),
            None if !units.is_empty() => all.push(units),
            None => {}
        }
        all
    }

    fn load_latency(&self, known: &Known, access: Access) -> u32 {
        let instruction = known.instruction;
        let is_vector = is_vector(instruction);
        match access.size {
            17.. => self.mechanisms.wide_load_latency,
            _ if is_vector && instruction.op0_register().size() > 16 => self.mechanisms.wide_load_latency,
            _ if is_vector => self.mechanisms.vector_load_latency,
            _ => self.mechanisms.load_latency,
        }
    }

    fn load(&mut self, known: &Known, context: Context, access: Access) -> (Op, Uses) {
        let (mechanisms, plain) = (self.mechanisms, self.load_latency(known, access));
        let (source, is_vector) = (context.traffic.source, is_vector(known.instruction));
        let mut reads = self.address_reads(access);
        reads.extend(source.and_then(|source| self.stored[source.store]).map(Read::of));
        let forwarded = match mechanisms.vector_forwarding_latency {
            own @ 1.. if is_vector => own,
            _ => (mechanisms.forwarding_latency + plain).saturating_sub(mechanisms.load_latency),
        };
        let (latency, interval) = match source {
            Some(_) if context.is_renamed => (0, 0),
            Some(source) if source.covers => {
                (forwarded, if source.recurs { mechanisms.forwarding_interval } else { 0 })
            }
            Some(_) => (mechanisms.failed_forwarding_latency, mechanisms.failed_forwarding_interval),
            None if access.chases => (mechanisms.chase_latency, 0),
            None => (plain, 0),
        };
        let instruction = known.instruction;
        let is_complex = instruction.memory_index_scale() > 1 || instruction.memory_displ_size() != 0;
        let is_delayed = source.is_none() && access.index != Register::None && is_complex;
        let latency = latency + if is_delayed { mechanisms.complex_address_delay } else { 0 };
        let mut writes = vec![Write::of(self.loaded, latency)];
        if interval != 0 {
            let turn = self.builder.registers.temporary();
            reads.push(Read::of(turn));
            writes.push(Write { is_memory: true, ..Write::of(turn, interval) });
        }
        let units = [
            (mechanisms.load_bank, context.contention.shares_bank),
            (mechanisms.vector_load_unit, is_vector),
            (mechanisms.cache_unit, access.base != Register::RSP),
        ];
        let load_barrier = known.operands.load_barrier;
        let load = Op { uops: 1, latency, reads, writes, loads: true, load_barrier, ..Op::default() };
        (load, self.with_units(mechanisms.load_ports, &units))
    }

    /// The figures that hold from the sources to the results, the load aside: those of the form on registers.
    fn on_registers(&self, known: &Known, traffic: &Traffic) -> Option<&'a Timing> {
        let shape = Shape::of(known.instruction).0;
        let accesses = traffic.load.is_some() || traffic.store.is_some();
        let shape = if accesses { shape & !(Shape::MEMORY | Shape::BROADCAST) } else { shape };
        let is_same = shape == Shape::of(known.instruction).0;
        let code = Some(known.instruction.code()).filter(|_| shape & Shape::LOCK == 0 && !(accesses && is_same))?;
        self.model.timing_of(code, Shape(shape)).or(self.model.timing_of(code, Shape(shape).plain()))
    }

    fn computing_latency(&self, known: &Known, traffic: &Traffic) -> u32 {
        let loading = traffic.load.map_or(0, |access| self.load_latency(known, access));
        self.on_registers(known, traffic)
            .map_or(known.timing.latency.saturating_sub(loading), |timing| timing.latency)
            .max(1)
    }

    fn store(&mut self, at: usize, known: &Known, context: Context, access: Access, data: Vec<Read>) -> u32 {
        let (mechanisms, fusion) = (self.mechanisms, MicroFusion::of_store(known.instruction, self.mechanisms));
        let ports = if access.index == Register::None {
            mechanisms.simple_store_address_ports
        } else {
            mechanisms.store_address_ports
        };
        let mut address = Op { uops: 1, latency: 1, reads: self.address_reads(access), ..Op::default() };
        if context.contention.merges && mechanisms.narrow_store_interval != 0 {
            let turn = self.builder.registers.temporary();
            address.reads.push(Read::of(turn));
            address.writes.push(Write { is_memory: true, ..Write::of(turn, mechanisms.narrow_store_interval) });
        }
        let writes =
            self.stored[at].map(|place| Write { is_memory: true, ..Write::of(place, 0) }).into_iter().collect();
        let (uops, store_barrier) = ((fusion != MicroFusion::Fused).into(), known.operands.store_barrier);
        let data = Op { uops, latency: 1, reads: data, writes, stores: true, store_barrier, ..Op::default() };
        let units = [
            (mechanisms.store_commit, context.contention.commits),
            (mechanisms.vector_store_unit, is_vector(known.instruction)),
            (mechanisms.cache_unit, access.base != Register::RSP),
        ];
        let uses = self.with_units(mechanisms.store_data_ports, &units);
        self.ops.extend([(address, one(ports)), (data, uses)]);
        (fusion == MicroFusion::Unlaminated).into()
    }

    fn instruction(&mut self, at: usize, known: &Known, context: Context, call_latency: Option<u32>) {
        let (Known { instruction, timing, operands, .. }, traffic) = (*known, context.traffic);
        let (mut reads, mut results) = self.registers(known, &traffic);
        let mut computations = self.computations(known, context);
        let mut latency = match call_latency.filter(|_| operands.calls) {
            _ if computations.is_empty() => 0,
            _ if instruction.flow_control() != FlowControl::Next && !operands.calls => 1,
            chosen => {
                chosen.unwrap_or_else(|| if operands.calls { 1 } else { self.computing_latency(known, &traffic) })
            }
        };
        let merges = results
            .iter()
            .any(|(_, write)| write.register.is_some_and(|reg| reg.iced().is_gpr8() || reg.iced().is_gpr16()));
        if computations.is_empty() && traffic.load.is_some() && merges {
            (computations, latency) = (vec![one(self.mechanisms.integer_ports)], 1);
        }
        // A latency that the user chose is that of the whole instruction, so its load takes what is left.
        let chosen = known.statement.latency;
        latency = chosen.map_or(latency, |chosen| if traffic.load.is_some() { latency.min(chosen) } else { chosen });
        for (role, write) in &mut results {
            let own = timing.result(*role).filter(|_| traffic.load.is_none() && chosen.is_none());
            write.latency = own.map_or(latency, |own| own.min(latency));
        }
        let mut writes: Vec<Write> = results.into_iter().map(|result| result.1).collect();
        // Micro-ops that appear after the decoders.
        let mut late = u32::from(context.synchronises);
        if context.synchronises {
            let pointer = self.whole(Register::RSP.into());
            let (reads, writes) = (
                vec![Read::of(pointer)],
                vec![Write { register: Some(Register::RSP.into()), ..Write::of(pointer, 1) }],
            );
            self.ops
                .push((Op { uops: 1, latency: 1, reads, writes, ..Op::default() }, one(self.mechanisms.integer_ports)));
        }

        let (mut total, mut fusion) = (latency, MicroFusion::Apart);
        if let Some(access) = traffic.load {
            let (mut load, uses) = self.load(known, context, access);
            load.latency = chosen.map_or(load.latency, |chosen| chosen - latency);
            load.writes[0].latency = load.latency;
            if computations.is_empty() {
                load.writes.extend(writes.drain(..).map(|write| Write { latency: load.latency, ..write }));
            }
            let updates = operands.reads.contains(&Role::Operand(0)) && instruction.op0_kind() == OpKind::Register;
            let compares =
                matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test) && !fusion::has_immediate(instruction);
            fusion = MicroFusion::of_load(instruction, self.mechanisms, updates || compares || merges);
            total += load.latency;
            reads.push(Read::of(self.loaded));
            self.ops.push((load, uses));
        }
        let is_bare = traffic.load.is_none() && traffic.store.is_none();
        if computations.is_empty() && is_bare {
            computations.resize(if self.is_eliminated(known) { 1 } else { timing.uops.max(1) as usize }, Vec::new());
        }
        let count = computations.len();
        late += u32::from(count > 0 && fusion == MicroFusion::Unlaminated);
        writes.push(Write::of(self.computed, latency));
        for (number, uses) in computations.into_iter().enumerate() {
            let rides = context.absorbed || number == 0 && fusion == MicroFusion::Fused;
            let (latency, writes) =
                if number + 1 == count { (latency, std::mem::take(&mut writes)) } else { (1, Vec::new()) };
            self.ops.push((Op { uops: (!rides).into(), latency, reads: reads.clone(), writes, ..Op::default() }, uses));
        }
        if let Some(access) = traffic.store {
            let data = if count > 0 && !operands.calls { vec![Read::of(self.computed)] } else { reads };
            late += self.store(at, known, context, access, data);
            total += 1;
        }
        if self.mechanisms.macro_ops != 0 {
            late = context.synchronises.into();
            let slots = if context.absorbed {
                0
            } else if self.is_eliminated(known) {
                1
            } else {
                timing.uops.max(1)
            };
            let own = self.ops.iter_mut().skip(late as usize).enumerate();
            own.for_each(|(number, (op, _))| op.uops = if number == 0 { slots } else { 0 });
        }
        self.finish(known, total, late);
    }

    fn finish(&mut self, known: &Known, latency: u32, late: u32) {
        let (count, slots) = (self.ops.len(), self.ops.iter().map(|(op, _)| op.uops).sum::<u32>());
        let mut all = Uses::new();
        for (number, (op, uses)) in self.ops.drain(..).enumerate() {
            for &(resource, cycles) in &uses {
                match all.iter_mut().find(|known| known.0 == resource) {
                    Some(known) => known.1 += cycles,
                    None => all.push((resource, cycles)),
                }
            }
            let (first, last) = (number == 0, number + 1 == count);
            self.builder.push(Op { first, last, fused: op.uops == 0, reorder_entries: op.uops, ..op }, &uses);
        }
        let program = &mut self.builder.program;
        program.facts.push(Facts { uops: slots, latency, uses: all, lateness: (0, 0), operands: known.operands });
        if self.mechanisms.decoders.count > 0 {
            program.encodings.push(Encoding::new(known, slots - late, count as u32, slots));
        }
    }
}
