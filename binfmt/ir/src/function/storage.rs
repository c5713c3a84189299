//! What kind of storage the constants in an instruction name.

use iced_x86::{OpKind, Register};
use padfn_format::model::{Object, Reloc, RelocKind};
use padfn_lift::decode::{Reader, Step, is_call};

use super::{Function, Inst, InstId};

/// The functions that return the address of a thread's variable. 32-bit code adds underscores.
const TLS_GETTERS: [&[u8]; 2] = [b"tls_get_addr", b"emutls_get_address"];
/// No image is loaded below this.
const LOWEST_IMAGE: u64 = 0x1_0000;
/// A section may be followed by zeros that the file does not hold. This far past its start still counts as the image.
const ZEROS_REACH: u64 = 16 << 20;

/// Where a variable lives that a symbol can name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Storage {
    /// One for the program: globals, constants and code.
    Static,
    /// One for each thread.
    ThreadLocal,
}

/// What the file tells of an instruction's operands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct References {
    /// What the memory operand's displacement points into.
    pub displacement: Option<Storage>,
    /// What the immediate points into.
    pub immediate: Option<Storage>,
    /// If the memory operand is a slot of the GOT or of an import table, what the slot points into. It holds only if any
    /// base register points to static storage.
    pub slot: Option<Storage>,
    /// If it calls a function that is known to return an address, the register that takes it.
    pub result: Option<(Register, Storage)>,
}

/// See [`Function::references`].
pub(crate) fn references(function: &Function, inst: &Inst) -> References {
    let (object, instruction) = (function.lifted.object, &inst.instruction);
    let is_relative = instruction.is_ip_rel_memory_operand();
    let mut references = plain_addresses(function.lifted, inst);
    if !(inst.is_relocated || is_relative || is_call(instruction)) {
        return references;
    }
    let Some((mut reader, step)) = step(function, inst) else { return references };
    let displacement = step.displacement_reloc();
    references.displacement = match is_relative {
        true => Some(Storage::Static),
        false => displacement.map(|reloc| storage(object, reloc)).or(references.displacement),
    };
    if displacement.is_some_and(|reloc| is_slot(object, reloc)) {
        references.slot = Some(Storage::Static);
    }
    if !is_call(instruction) {
        references.immediate = step.immediate_reloc().map(|reloc| storage(object, reloc)).or(references.immediate);
    } else if calls_tls_getter(function, inst, &step) {
        references.result = Some((Register::RAX, Storage::ThreadLocal));
    } else if let Some((register, _)) = reader.program_counter(&step).filter(|_| object.bitness == 32) {
        references.result = Some((register, Storage::Static));
    }
    references
}

fn calls_tls_getter(function: &Function, inst: &Inst, step: &Step) -> bool {
    let object = function.lifted.object;
    let labels = inst.destination.iter().flat_map(|&callee| function.lifted.declared.labels_at(callee));
    let symbols = step.relocs.iter().map(|reloc| reloc.symbol).chain(labels.map(|&(_, index)| index));
    let import = match inst.destination {
        Some(stub) => function.lifted.imports.behind(stub),
        None => function
            .lifted
            .imports
            .slot_of(inst.id.place, &inst.instruction)
            .and_then(|slot| function.lifted.imports.at(slot)),
    };
    symbols.map(|index| object.symbols[index as usize].name).chain(import).any(|name| {
        let name = name.split(|&byte| byte == b'@').next().unwrap_or_default();
        name.starts_with(b"__") && TLS_GETTERS.iter().any(|getter| name.ends_with(getter))
    })
}

/// An instruction of the input, with its relocations.
fn step<'p>(function: &Function<'p>, inst: &Inst) -> Option<(Reader<'p>, Step<'p>)> {
    let place = Some(inst.id.place).filter(|&place| inst.id == InstId::original(place))?;
    let mut reader = Reader::new(function.lifted.object, place.section);
    let step = reader.read(place.offset)?;
    Some((reader, step))
}

fn storage(object: &Object, reloc: &Reloc) -> Storage {
    let is_windows_tls =
        || object.symbol_of(reloc).section.is_some_and(|id| object.section(id).name.starts_with(b".tls"));
    if reloc.kind == RelocKind::Inert || is_windows_tls() { Storage::ThreadLocal } else { Storage::Static }
}

fn is_slot(object: &Object, reloc: &Reloc) -> bool {
    let name = object.symbol_of(reloc).name;
    reloc.kind == RelocKind::Slot || name.starts_with(b"__imp_") || name.starts_with(b".refptr.")
}

/// A linked file has lost its relocations, so a number is taken for an address if it lies among the sections.
fn plain_addresses(lifted: &padfn_lift::Lifted, inst: &Inst) -> References {
    let object = lifted.object;
    let (instruction, Some(loaded)) = (&inst.instruction, &object.loaded) else { return References::default() };
    let holder = |address: u64| {
        let &(start, id) =
            loaded.by_address[..loaded.by_address.partition_point(|&(start, _)| start <= address)].last()?;
        Some(object.section(id)).filter(|section| address - start <= u64::from(section.len()).max(ZEROS_REACH))
    };
    let plain = |address: u64| {
        (loaded.has_absolute_addresses && address >= LOWEST_IMAGE && holder(address).is_some())
            .then_some(Storage::Static)
    };
    let operand =
        |wanted: fn(OpKind) -> bool| (0..instruction.op_count()).find(|&nth| wanted(instruction.op_kind(nth)));
    let is_wide = |kind| matches!(kind, OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64);
    let immediate = operand(is_wide).and_then(|nth| plain(instruction.immediate(nth)));
    let mut references = References { immediate, ..References::default() };
    if operand(|kind| kind == OpKind::Memory).is_some() {
        let (number, is_relative) = (instruction.memory_displacement64(), instruction.is_ip_rel_memory_operand());
        references.displacement = if is_relative { Some(Storage::Static) } else { plain(number) };
        let is_slot = |slot: u64| {
            holder(slot).is_some_and(|section| section.name.starts_with(b".got")) || lifted.imports.at(slot).is_some()
        };
        references.slot =
            lifted.imports.slot_of(inst.id.place, instruction).is_some_and(is_slot).then_some(Storage::Static);
    }
    references
}
