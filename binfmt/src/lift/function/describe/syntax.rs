//! Instructions as text.

use std::cell::RefCell;

use iced_x86::{Formatter, GasFormatter, Instruction, OpKind, SymbolResolver, SymbolResult};

use super::{Function, Inst};
use crate::lift::Program;
use crate::lift::decode::{Reader, is_direct_branch};
use crate::model::{Place, Reloc, RelocKind, SymbolKind};
use crate::source::demangle_operand;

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

impl Function<'_> {
    /// An instruction in AT&T syntax, with demangled symbols where it refers to any.
    pub fn text(&self, inst: &Inst) -> String {
        thread_local! {
            /// Making a formatter costs more than using it.
            static PLAIN: RefCell<GasFormatter> = RefCell::new(formatter(None));
        }
        let mut text = String::with_capacity(32);
        match self.operands(inst) {
            None => PLAIN.with_borrow_mut(|plain| plain.format(&inst.instruction, &mut text)),
            Some(operands) => formatter(Some(Box::new(operands))).format(&inst.instruction, &mut text),
        }
        text
    }

    fn operands(&self, inst: &Inst) -> Option<Operands> {
        let instruction = &inst.instruction;
        let has_any = inst.is_relocated || is_direct_branch(instruction) || instruction.is_ip_rel_memory_operand();
        has_any.then(|| self.program.operand_names(inst.id.place))
    }
}

impl Program<'_> {
    /// The symbols and addresses that the instruction at `place` refers to.
    pub(crate) fn operand_names(&self, place: Place) -> Operands {
        let mut reader = Reader::new(self.object, place.section);
        let Some(step) = reader.read(place.offset) else { return Operands::default() };
        let instruction = &step.instruction;
        let is_relative = |reloc: &Reloc| step.relative_reloc().is_some_and(|relative| relative.offset == reloc.offset);
        let named = |reloc: &Reloc| {
            self.relocated(reloc, if is_relative(reloc) { (step.end - reloc.offset).into() } else { 0 })
        };
        let mut operands = Operands {
            displacement: step.displacement_reloc().map(named),
            immediate: step.immediate_reloc().map(named),
        };
        if let Some(offset) = step.resolved_target() {
            let (object, section) = (self.object, place.section);
            let address = object.address(section.at(0)).wrapping_add_signed(offset);
            let label =
                reader.destination(&step).or(object.place(section, offset)).and_then(|target| self.label(target));
            let (stub_ending, slot_start, slot_ending) =
                if object.is_elf() { ("@plt", "", "@GOT") } else { ("", "__imp_", "") };
            let stub = || Some(demangle_operand(self.import_behind(reader.destination(&step)?)?) + stub_ending);
            let slot = || {
                Some(
                    [slot_start, &demangle_operand(self.import_at(self.slot_of(place, instruction)?)?), slot_ending]
                        .concat(),
                )
            };
            let label = label.or_else(|| if is_direct_branch(instruction) { stub() } else { slot() });
            let field =
                if is_direct_branch(instruction) { &mut operands.immediate } else { &mut operands.displacement };
            *field = Some(label.unwrap_or_else(|| format!("{address:#x}")));
        }
        operands
    }

    fn label(&self, place: Place) -> Option<String> {
        let labels = self.declared.labels_at(place).iter();
        let mut names = labels.map(|&(_, index)| self.object.symbols[index as usize].name);
        names.find(|name| !name.is_empty()).map(demangle_operand)
    }

    /// `bias` is the distance from the field to the point that it is relative to.
    fn relocated(&self, reloc: &Reloc, bias: i64) -> String {
        let object = self.object;
        let symbol = object.symbol_of(reloc);
        let name = match symbol.section.filter(|_| symbol.kind == SymbolKind::Section) {
            Some(section) => match object.target(reloc, bias).and_then(|target| self.label(target)) {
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
}
