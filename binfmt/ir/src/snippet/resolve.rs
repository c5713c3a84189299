//! What the name of a symbol stands for in one file.

use std::sync::Arc;

use padfn_format::model::{Symbol, SymbolKind};

use super::target::{Aim, Name};
use crate::Program;

fn find<'p>(program: &'p Program, name: &str) -> Option<&'p Symbol<'p>> {
    program.symbol_named(name.as_bytes()).map(|index| &program.lifted.object.symbols[index as usize])
}

/// In an object it is the symbol, as the file spells it. In a linked file it is an address, or else an import. An error is the
/// rule that the name breaks.
pub(super) fn symbol(program: &Program, name: &Arc<Name>) -> Result<Aim, String> {
    let (object, text) = (program.lifted.object, &name.symbol);
    if text.is_empty() || text.contains('\0') || name.library.iter().any(|it| it.is_empty() || it.contains('\0')) {
        return Err(format!("{text:?} is no name of a symbol, or its library has none"));
    }
    let spelled = program.spelling(text);
    let (indices, first) = (program.symbols_named(spelled.as_bytes()), find(program, &spelled));
    let symbols = || indices.iter().map(|&index| &object.symbols[index as usize]);
    if first.is_some_and(|first| {
        !first.global && symbols().any(|it| (it.section, it.value) != (first.section, first.value))
    }) {
        return Err(format!("the file has several symbols named `{text}`, and defines no global one"));
    }
    let Some(loaded) = &object.loaded else {
        return Ok(Aim::Symbol(Arc::new(Name { symbol: spelled, library: None })));
    };
    // The loader knows only the symbols of the table that is loaded.
    let table_of = |&index: &u32| loaded.size_fields.get(index as usize).map(|field| object.section(field.section));
    let is_dynamic = indices.iter().filter_map(table_of).any(|table| table.address > 0);
    let Some((symbol, section)) = first.and_then(|it| Some((it, it.section?))) else {
        return match is_dynamic || name.library.is_some() {
            true => Ok(Aim::Symbol(name.clone())),
            false => Err(format!("the file neither defines nor imports `{text}`, and no library is named for it")),
        };
    };
    // The loader may choose another address than the file has for an IFUNC, and for a library's exported variable.
    if is_dynamic && (object.is_ifunc(symbol) || symbol.kind == SymbolKind::Data && !loaded.has_absolute_addresses) {
        return Ok(Aim::Symbol(name.clone()));
    }
    if object.is_ifunc(symbol) {
        return Err(format!("`{text}` is an IFUNC that the file does not export, so its address is not known"));
    }
    Ok(match object.place(section, symbol.value).filter(|_| object.is_code(section)) {
        Some(place) => Aim::Code(place),
        None => Aim::Address(object.section(section).address.wrapping_add_signed(symbol.value)),
    })
}

/// Whether the file defines a symbol as an IFUNC.
pub(super) fn is_own_ifunc(program: &Program, name: &Name) -> bool {
    find(program, &name.symbol).is_some_and(|it| it.section.is_some() && program.lifted.object.is_ifunc(it))
}

/// Whether the address of a symbol that [`symbol`] has given is to be read from a slot.
pub(super) fn needs_slot(program: &Program, name: &Name) -> bool {
    let object = program.lifted.object;
    let is_local = find(program, &name.symbol).is_some_and(|it| !it.global && !object.is_ifunc(it));
    object.is_elf() && (object.is_linked() || !is_local)
}
