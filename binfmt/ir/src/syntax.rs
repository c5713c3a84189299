//! Instructions as text.

use std::cell::RefCell;

use iced_x86::{Formatter, GasFormatter, Instruction, OpKind, SymbolResolver, SymbolResult};
use padfn_format::model::{Reloc, RelocKind, SymbolKind};
use padfn_format::place::Place;
use padfn_lift::decode::{Reader, is_direct_branch};
use padfn_symbolize::demangle_operand;

use crate::snippet::target::Aim;
use crate::{Function, Inst, Program};

/// What stands in place of an instruction's numbers.
#[derive(Default)]
pub(crate) struct Operands {
    pub displacement: Option<String>,
    /// A constant or a branch's target.
    pub immediate: Option<String>,
}

impl SymbolResolver for Operands {
    fn symbol(
        &mut self,
        inst: &Instruction,
        _: u32,
        nth: Option<u32>,
        address: u64,
        _: u32,
    ) -> Option<SymbolResult<'_>> {
        let name = if inst.op_kind(nth?) == OpKind::Memory { &self.displacement } else { &self.immediate };
        Some(SymbolResult::with_str(address, name.as_deref()?))
    }
}

fn formatter(operands: Option<Box<dyn SymbolResolver>>) -> GasFormatter {
    let mut formatter = GasFormatter::with_options(operands, None);
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_rip_relative_addresses(true);
    options.set_space_after_operand_separator(true);
    formatter
}

/// See [`Function::text`].
pub(crate) fn text(function: &Function, inst: &Inst) -> String {
    let Some(operands) = operands(function, inst) else { return plain(inst.decoded()) };
    let mut text = String::with_capacity(32);
    formatter(Some(Box::new(operands))).format(inst.decoded(), &mut text);
    text
}

/// An instruction with its numbers as they stand.
pub(crate) fn plain(instruction: &Instruction) -> String {
    thread_local! {
        /// Making a formatter costs more than using it.
        static PLAIN: RefCell<GasFormatter> = RefCell::new(formatter(None));
    }
    let mut text = String::with_capacity(32);
    PLAIN.with_borrow_mut(|plain| plain.format(instruction, &mut text));
    text
}

/// What the operand of an instruction in a snippet stands for.
fn added_operands(function: &Function, inst: &Inst) -> Operands {
    let (program, fixup) = (function.program, function.fixup_of(inst));
    let object = program.lifted.object;
    let name = match fixup.map(|fixup| (&fixup.aim, fixup.addend)) {
        None => format!(
            ".{:+}",
            inst.decoded().near_branch_target().max(inst.decoded().memory_displacement64()) as i64
                - inst.decoded().ip() as i64
        ),
        Some((&(Aim::Code(place) | Aim::Inside { place, .. }), _)) => {
            label(program, place).unwrap_or_else(|| format!("{:#x}", object.address(place)))
        }
        Some((Aim::Address(address), _)) => format!("{address:#x}"),
        Some((Aim::Symbol(name), _)) => demangle_operand(name.symbol.as_bytes()),
        Some((Aim::Slot(name), _)) => demangle_operand(name.symbol.as_bytes()) + "@GOT",
        Some((Aim::OffsetTable, _)) => "_GLOBAL_OFFSET_TABLE_".into(),
        Some((Aim::Relocation(field), bias)) => {
            let reloc = object.section(field.section).reloc_at(field.offset);
            reloc.map(|reloc| relocated(program, reloc, bias.into())).unwrap_or_default()
        }
        Some((Aim::Data(_), offset)) => format!("padfn.data+{offset:#x}"),
        Some((Aim::Routine(_), _)) => "padfn.routine".into(),
    };
    match inst.decoded().op_kinds().any(|kind| kind == OpKind::Memory) {
        true => Operands { displacement: Some(name), immediate: None },
        false => Operands { displacement: None, immediate: Some(name) },
    }
}

fn operands(function: &Function, inst: &Inst) -> Option<Operands> {
    let instruction = inst.decoded();
    let has_any = inst.is_relocated() || is_direct_branch(instruction) || instruction.is_ip_rel_memory_operand();
    has_any.then(|| match inst.id().bytes_ahead() {
        0 => operand_names(function.program, inst.id().place()),
        _ => added_operands(function, inst),
    })
}

/// The symbols and addresses that the instruction at `place` refers to.
pub(crate) fn operand_names(program: &Program, place: Place) -> Operands {
    let mut reader = Reader::new(program.lifted.object, place.section);
    let Some(step) = reader.read(place.offset) else { return Operands::default() };
    let instruction = &step.instruction;
    let is_relative = |reloc: &Reloc| step.relative_reloc().is_some_and(|relative| relative.offset == reloc.offset);
    let named = |reloc: &Reloc| {
        relocated(program, reloc, if is_relative(reloc) { (step.end - reloc.offset).into() } else { 0 })
    };
    let mut operands =
        Operands { displacement: step.displacement_reloc().map(named), immediate: step.immediate_reloc().map(named) };
    if let Some(offset) = step.resolved_target() {
        let (object, section) = (program.lifted.object, place.section);
        let address = object.address(section.at(0)).wrapping_add_signed(offset);
        let label =
            reader.destination(&step).or(object.place(section, offset)).and_then(|target| label(program, target));
        let (stub_ending, slot_start, slot_ending) =
            if object.is_elf() { ("@plt", "", "@GOT") } else { ("", "__imp_", "") };
        let stub = || Some(demangle_operand(program.lifted.imports.behind(reader.destination(&step)?)?) + stub_ending);
        let slot = || {
            Some(
                [
                    slot_start,
                    &demangle_operand(program.lifted.imports.at(program.lifted.imports.slot_of(place, instruction)?)?),
                    slot_ending,
                ]
                .concat(),
            )
        };
        let label = label.or_else(|| if is_direct_branch(instruction) { stub() } else { slot() });
        let field = if is_direct_branch(instruction) { &mut operands.immediate } else { &mut operands.displacement };
        *field = Some(label.unwrap_or_else(|| format!("{address:#x}")));
    }
    operands
}

fn label(program: &Program, place: Place) -> Option<String> {
    let labels = program.lifted.declared.labels_at(place).iter();
    let mut names = labels.map(|&(_, index)| program.lifted.object.symbols[index as usize].name);
    names.find(|name| !name.is_empty()).map(demangle_operand)
}

/// `bias` is the distance from the field to the point that it is relative to.
fn relocated(program: &Program, reloc: &Reloc, bias: i64) -> String {
    let object = program.lifted.object;
    let symbol = object.symbol_of(reloc);
    let name = match symbol.section.filter(|_| symbol.kind == SymbolKind::Section) {
        Some(section) => match object.target(reloc, bias).and_then(|target| label(program, target)) {
            Some(label) => return label,
            None => object.section(section).label().into_owned(),
        },
        None => demangle_operand(symbol.name),
    };
    let slot = if reloc.kind == RelocKind::Slot { "@GOT" } else { "" };
    match reloc.addend.wrapping_add(bias) {
        0 => format!("{name}{slot}"),
        offset => format!("{name}{slot}{}{:#x}", if offset < 0 { '-' } else { '+' }, offset.unsigned_abs()),
    }
}
