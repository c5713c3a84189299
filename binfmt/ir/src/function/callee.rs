//! Functions as the targets of calls: which one a call means, and which are called as C functions are.

use std::sync::Arc;

use foldhash::HashSet;
use iced_x86::OpKind;
use padfn_format::model::{Reloc, RelocKind};
use padfn_format::place::Place;
use padfn_lift::decode::{Reader, is_call, is_direct_branch};

use super::{Function, Inst, held_imports};
use crate::Program;
use crate::snippet::routine;
use crate::snippet::target::Aim;

/// See [`Function::calls`].
pub(super) fn calls(function: &Function, inst: &Inst, name: &str) -> bool {
    let (lifted, place, instruction) = (function.lifted, inst.id.place, &inst.instruction);
    let object = lifted.object;
    let is_branch = is_direct_branch(instruction) || is_call(instruction) || instruction.is_jmp_near_indirect();
    if !is_branch || lifted.is_plt(place.section) {
        return false;
    }
    // 32-bit Windows puts an underscore ahead of every C name, and a linked ELF file may put a version behind it.
    let is_meant = |symbol: &[u8]| {
        let plain = if object.is_elf() { symbol.split(|&byte| byte == b'@').next() } else { symbol.strip_prefix(b"_") };
        symbol == name.as_bytes() || (object.is_elf() || object.bitness == 32) && plain == Some(name.as_bytes())
    };
    if let Some(destination) = inst.destination {
        let mut labels = lifted.declared.labels_at(destination).iter();
        let is_loop = destination == function.extent.entry && !is_call(instruction);
        return !is_loop && labels.any(|&(_, index)| is_meant(object.symbols[index as usize].name))
            || lifted.is_plt(destination.section) && lifted.imports.behind(destination).is_some_and(is_meant);
    }
    if is_direct_branch(instruction) {
        return match function.fixup_of(inst).map(|fixup| &fixup.aim) {
            Some(Aim::Symbol(symbol)) => is_meant(symbol.symbol.as_bytes()),
            _ => relocation_of(function, inst).is_some_and(|reloc| is_meant(object.symbol_of(reloc).name)),
        };
    }
    if instruction.op0_kind() == OpKind::Register {
        let load = function.cfg().held_imports.get_or_init(|| Box::new(held_imports::find(function))).get(&inst.id);
        let load = load.and_then(|&load| function.instruction(load));
        return load.and_then(|load| import_in_slot(function, &load)).is_some_and(is_meant);
    }
    import_in_slot(function, inst).is_some_and(is_meant)
}

/// The symbol whose slot, in the GOT or an import table, is the memory operand of an instruction.
pub(super) fn import_in_slot<'f>(function: &Function<'f>, inst: &Inst) -> Option<&'f [u8]> {
    let lifted = function.lifted;
    if lifted.object.is_linked() && inst.id.ahead.0 == 0 {
        return lifted.imports.at(lifted.imports.slot_of(inst.id.place, &inst.instruction)?);
    }
    let reloc = relocation_of(function, inst)?;
    let symbol = lifted.object.symbol_of(reloc).name;
    if reloc.kind == RelocKind::Slot { Some(symbol) } else { symbol.strip_prefix(b"__imp_") }
}

fn relocation_of<'f>(function: &Function<'f>, inst: &Inst) -> Option<&'f Reloc> {
    let (object, place) = (function.lifted.object, inst.id.place);
    match function.fixup_of(inst).map(|fixup| &fixup.aim) {
        Some(Aim::Relocation(field)) => object.section(field.section).reloc_at(field.offset),
        _ if inst.id.ahead.0 > 0 || object.is_linked() => None,
        _ => Reader::new(object, place.section).read(place.offset)?.relocs.first(),
    }
}

/// See [`Function::is_called_by`].
pub(super) fn is_called_by(function: &Function, name: &str) -> bool {
    let program = function.program;
    definition(program, program.spelling(name).as_bytes()).is_some_and(|caller| {
        program.callees.get(caller, |&caller| Arc::new(callees(program, caller))).contains(&function.extent.entry)
    })
}

fn definition(program: &Program, name: &[u8]) -> Option<Place> {
    let object = program.lifted.object;
    let symbol = &object.symbols[program.symbol_named(name)? as usize];
    object.place(symbol.section?, symbol.value)
}

/// The entries of the functions to which direct calls and jumps lead from one, through any others.
fn callees(program: &Program, entry: Place) -> HashSet<Place> {
    let (lifted, mut found, mut pending) = (&program.lifted, HashSet::default(), vec![entry]);
    // A shared library calls the functions that it exports through its PLT.
    let through_plt = |place: Place| match lifted.is_plt(place.section) {
        true => definition(program, lifted.imports.behind(place)?),
        false => Some(place),
    };
    while let Some(caller) = pending.pop() {
        let Some(caller) = program.function_at(caller) else { continue };
        let code = caller.cfg().blocks().iter().flat_map(|block| block.instructions());
        let entries = code.filter_map(|inst| through_plt(inst.destination?)).filter(|&it| lifted.starts_function(it));
        pending.extend(entries.filter(|&callee| found.insert(callee)));
    }
    found
}

/// See [`Function::is_thunk`].
pub(super) fn is_thunk(function: &Function) -> bool {
    const PREFIXES: [&str; 6] = [
        "x86.get_pc_thunk.",
        "i686.get_pc_thunk.",
        "x86_return_thunk",
        "x86_indirect_thunk",
        "llvm_retpoline_",
        "llvm_lvi_thunk_",
    ];
    let is_thunks =
        |name: &str| name.starts_with("__") && PREFIXES.iter().any(|it| name.trim_start_matches('_').starts_with(it));
    function.names().any(|name| is_thunks(&name))
}

/// See [`Function::is_ordinary`].
pub(super) fn is_ordinary(function: &Function) -> bool {
    let (lifted, entry) = (function.lifted, function.extent.entry);
    let object = lifted.object;
    let mut symbols = lifted.declared.labels_at(entry).iter().map(|&(_, index)| &object.symbols[index as usize]);
    let is_resolver = object.loaded.iter().any(|loaded| loaded.resolvers.contains(&object.address(entry)));
    function.has_return_address()
        && lifted.starts_function(entry)
        && !lifted.is_plt(entry.section)
        && !is_resolver
        && !symbols.any(|symbol| object.is_ifunc(symbol))
        && !is_thunk(function)
        && routine::tag_at(object, entry).is_none()
}
