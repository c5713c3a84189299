//! Instructions that the program knows by their addresses.
//!
//! A signal handler may compare the address of a fault with that of a load, and resume elsewhere if they are equal, as the
//! JVM's `SafeFetch` does. Such an instruction has to run at the address that names it. A profiler or a scheduler may
//! likewise test whether an address lies between two labels.

use std::sync::OnceLock;

use foldhash::HashSet;
use iced_x86::{CpuidFeature, FlowControl, Instruction, Mnemonic, Register};
use itertools::Itertools;
use padfn_format::model::{Object, Role, SymbolKind};
use padfn_format::place::Place;

use super::copies::bounded_section;
use super::flow::{Pointee, Use};
use super::{Evidence, fault_tables};
use crate::decode::{Reader, accesses_operand, is_nop};
use crate::object::pointers::may_hold_pointers;
use crate::{Lifted, mark};

/// What every processor that runs the file has, so that none of it raises an invalid-opcode fault.
const BASELINE: [CpuidFeature; 11] = {
    use CpuidFeature::*;
    [INTEL8086, INTEL186, INTEL286, INTEL386, INTEL486, X64, CMOV, FPU, SSE, SSE2, CET_IBT]
};

/// The places in code whose addresses the program has, other than for calling them.
#[derive(Default)]
pub struct Named {
    /// Those that instructions take, and in an object those that data points at. Sorted.
    pub(super) addressed: Vec<Place>,
    /// Those that another function takes than the one that they lie in. Sorted.
    pub(super) taken_from_afar: Vec<Place>,
    /// Those that code compares with some other address, each with the instruction that takes it. Sorted.
    pub(super) compared: Vec<(Place, Place)>,
    /// Those that a linked file's data points at. Sorted, on first use: a large file has millions.
    pointed_at: OnceLock<Vec<Place>>,
    /// Those that a linked file's data lists by their distance from the list. Found on first use.
    pub(super) listed: OnceLock<fault_tables::Listed>,
    /// The names of the sections for which there is a `__start_` or a `__stop_` symbol.
    bounded_sections: HashSet<Box<[u8]>>,
}

impl Named {
    pub(super) fn new(evidence: &Evidence, uses: &[(Place, Use)]) -> Self {
        let object = evidence.object;
        let mut addressed: Vec<_> = evidence.taken.iter().map(|taken| taken.target).collect();
        for (id, section) in
            object.all_sections().filter(|(_, section)| may_hold_pointers(section) && section.role != Role::Code)
        {
            let targets = section
                .relocs
                .iter()
                .enumerate()
                .filter_map(|(index, reloc)| object.target(reloc, evidence.analysis.bias(id, index)));
            addressed.extend(targets.filter(|target| object.is_code(target.section)));
        }
        addressed.sort_unstable();
        addressed.dedup();
        let bounded_sections =
            object.symbols.iter().filter_map(|symbol| bounded_section(symbol.name)).map(Box::from).collect();
        let is_inner = |place: Place| !evidence.analysis.text(place.section).has(place.offset, mark::ENTRY);
        let is_afar = |by: Place, target: Place| {
            by.section != target.section || !evidence.function_around(by).contains(&target.offset)
        };
        let afar = evidence.taken.iter().filter(|taken| is_inner(taken.target) && is_afar(taken.by, taken.target));
        let compared = uses.iter().filter_map(|(by, used)| {
            if let Use::Compared(Pointee::Code(place)) = used { Some((*place, *by)) } else { None }
        });
        let (taken_from_afar, compared) =
            (afar.map(|taken| taken.target).sorted_unstable().collect(), compared.sorted_unstable().collect());
        Self {
            addressed,
            taken_from_afar,
            compared,
            pointed_at: OnceLock::new(),
            listed: OnceLock::new(),
            bounded_sections,
        }
    }

    pub(super) fn has_bounds_of(&self, section: &[u8]) -> bool {
        self.bounded_sections.contains(section)
    }

    /// Whether an instruction takes the address of a place, or data points at it.
    pub(super) fn is_addressed(&self, object: &Object, place: Place) -> bool {
        self.addressed_in(object, place, place.plus(1)).next().is_some()
    }

    fn addressed_in(&self, object: &Object, start: Place, end: Place) -> impl Iterator<Item = Place> {
        let pointed_at = self.pointed_at.get_or_init(|| {
            let pointers = object.loaded.iter().flat_map(|loaded| &loaded.pointers);
            let mut targets: Vec<_> = pointers.filter_map(|&(_, target)| object.locate_code(target)).collect();
            targets.sort_unstable();
            targets
        });
        [&self.addressed, pointed_at].into_iter().flat_map(move |places| {
            places[places.partition_point(|&place| place < start)..]
                .iter()
                .copied()
                .take_while(move |&place| place < end)
        })
    }
}

/// Whether an instruction can raise a signal that a handler might expect. Accesses to the stack do not count.
pub(super) fn may_fault(instruction: &Instruction) -> bool {
    let is_stack = instruction.memory_base().full_register() == Register::RSP;
    let accesses_memory = accesses_operand(instruction) && !is_stack;
    !is_nop(instruction)
        && (accesses_memory
            || instruction.is_string_instruction()
            || instruction.is_privileged()
            || matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv)
            || matches!(instruction.flow_control(), FlowControl::Interrupt | FlowControl::Exception)
            || !instruction.cpuid_features().iter().all(|feature| BASELINE.contains(feature)))
}

impl Lifted<'_> {
    /// Whether a symbol that is no function's names a place. In an object, a local one that nothing refers to says nothing.
    pub(super) fn has_label(&self, place: Place) -> bool {
        let symbols = self.declared.labels_at(place).iter().map(|&(_, index)| &self.object.symbols[index as usize]);
        let mut labels = symbols.filter(|symbol| symbol.global || self.object.is_linked()).peekable();
        // An entry's first symbol is the function's name, whether it has a type or not.
        labels.next_if(|_| self.analysis().text(place.section).has(place.offset, mark::ENTRY));
        labels.any(|symbol| symbol.kind != SymbolKind::Function)
    }

    /// Whether the program has the address of an instruction within a function, and no jump through a register explains why.
    fn has_inner_address(&self, place: Place) -> bool {
        let (analysis, id) = (self.analysis(), place.section);
        let (text, function) = (analysis.text(id), analysis.text(id).region_around(place.offset));
        let is_inner = |place: Place| {
            !text.has(place.offset, mark::ENTRY) && text.has(place.offset, mark::START | mark::TENTATIVE)
        };
        let labels = self.declared.labels_in(id, &function).iter().map(|&(label, _)| label);
        let addressed = analysis.named.addressed_in(self.object, id.at(function.start), id.at(function.end));
        text.dispatches_in(&function).is_empty()
            && labels.filter(|&label| self.has_label(label)).chain(addressed).any(is_inner)
    }

    /// Whether the program has the address of a function's end, with which it may copy the function. A jump table holds it too,
    /// for a case that cannot be reached.
    pub fn is_end_addressed(&self, end: Place) -> bool {
        let (analysis, text) = (self.analysis(), self.analysis().text(end.section));
        let is_taken = || analysis.named.addressed.binary_search(&end).is_ok();
        let has_switch = || !text.dispatches_in(&text.region_around(end.offset.saturating_sub(1))).is_empty();
        text.has(end.offset, mark::NAMED)
            && !text.has(end.offset, mark::START | mark::TENTATIVE)
            && text.opaque_at(end.offset).is_none()
            && (self.has_label(end) || is_taken() || !has_switch() && analysis.named.is_addressed(self.object, end))
    }

    /// Whether control may come to a function other than by a direct call or jump.
    pub fn may_be_called_indirectly(&self, entry: Place) -> bool {
        let address = self.object.address(entry);
        self.analysis().named.is_addressed(self.object, entry)
            || self.declared.labels_at(entry).iter().any(|&(_, index)| self.object.symbols[index as usize].global)
            || self.object.loaded.as_ref().is_some_and(|loaded| loaded.entries.binary_search(&address).is_ok())
    }

    /// Whether the instruction at `place` may be known by its address, so that it has to run there.
    pub fn is_known_by_address(&self, place: Place) -> bool {
        let Some(instruction) = Reader::new(self.object, place.section).decode(place.offset) else { return false };
        let (analysis, text) = (self.analysis(), self.analysis().text(place.section));
        let is_addressed = || analysis.named.is_addressed(self.object, place);
        if self.object.is_linked() {
            let is_in_fault_table = || {
                let function = text.region_around(place.offset);
                fault_tables::has_recovery_block(self, place.section.at(function.start)..place.section.at(function.end))
                    || !fault_tables::listed_in(self, place..place.plus(1)).is_empty()
            };
            // A stub is outside every range, so within a function whose labels are known only the return may go to one.
            return may_fault(&instruction) && (self.has_label(place) || is_addressed() || is_in_fault_table())
                || instruction.flow_control() != FlowControl::Return && self.has_inner_address(place);
        }
        // Passes insert code ahead of entries and of the cases of a switch, whose addresses are taken in order to jump there.
        let is_jumped_to = || match text.has(place.offset, mark::ENTRY) {
            true => !self.has_inner_address(place),
            false => !text.dispatches_in(&text.region_around(place.offset)).is_empty(),
        };
        may_fault(&instruction) && (self.has_label(place) || is_addressed() && !is_jumped_to())
    }
}
