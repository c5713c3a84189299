//! Finds the calls through a register that holds an import.
//!
//! A compiler that calls an import several times may load its slot once, as rustc and the compilers for Windows do.

use foldhash::HashMap;
use iced_x86::{InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use padfn_lift::decode::is_call;

use super::callee::import_in_slot;
use super::{Function, Inst, InstId};
use crate::convention::Convention;

const GENERAL_REGISTERS: usize = 16;

/// For each general register, a load of the import that it holds on every path.
type Held = [Option<InstId>; GENERAL_REGISTERS];

/// By each such call or tail call, a load of its import.
pub(crate) type HeldImports = HashMap<InstId, InstId>;

pub(super) fn find(function: &Function) -> HeldImports {
    let (cfg, mut info) = (function.cfg(), InstructionInfoFactory::new());
    let import_of = |load: Option<InstId>| import_in_slot(function, &function.instruction(load?)?);
    let mut at_start: Vec<Option<Held>> = vec![None; cfg.blocks().len()];
    let mut pending = Vec::from_iter(cfg.entry());
    pending.iter().for_each(|entry| at_start[entry.index()] = Some(Held::default()));
    let mut found = HeldImports::default();
    // What a block starts with only ever shrinks, so its last visit sees what holds on every path.
    while let Some(id) = pending.pop() {
        let mut held = at_start[id.index()].unwrap_or_default();
        for inst in cfg.block(id).instructions() {
            if inst.instruction.is_call_near_indirect() || inst.instruction.is_jmp_near_indirect() {
                match number(inst.instruction.op0_register()).and_then(|register| held[register]) {
                    Some(load) => found.insert(inst.id, load),
                    None => found.remove(&inst.id),
                };
            }
            step(function, inst, &mut held, &mut info);
        }
        for next in cfg.block(id).exits() {
            let known = at_start[next.index()];
            let common = known.map_or(held, |known| {
                std::array::from_fn(|nth| known[nth].filter(|_| import_of(known[nth]) == import_of(held[nth])))
            });
            if known != Some(common) {
                at_start[next.index()] = Some(common);
                pending.push(next);
            }
        }
    }
    found
}

fn number(register: Register) -> Option<usize> {
    register.is_gpr().then(|| register.full_register().number())
}

fn step(function: &Function, inst: &Inst, held: &mut Held, info: &mut InstructionInfoFactory) {
    let (instruction, object) = (&inst.instruction, function.lifted.object);
    let destination = instruction.op0_register();
    let moves_pointer = instruction.mnemonic() == Mnemonic::Mov && destination.size() == object.pointer_size().into();
    let moved = match instruction.op1_kind() {
        OpKind::Register if moves_pointer => number(instruction.op1_register()).and_then(|source| held[source]),
        OpKind::Memory if moves_pointer => import_in_slot(function, inst).map(|_| inst.id),
        _ => None,
    };
    let used = info.info(instruction).used_registers().iter();
    let written = used.filter(|it| !matches!(it.access(), OpAccess::Read | OpAccess::CondRead)).map(|it| it.register());
    let scratch = if is_call(instruction) { Convention::of(object).scratch } else { &[] };
    written.chain(scratch.iter().copied()).filter_map(number).for_each(|register| held[register] = None);
    if let Some(register) = number(destination).filter(|_| moves_pointer) {
        held[register] = moved;
    }
}
