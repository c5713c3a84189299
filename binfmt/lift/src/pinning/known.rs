//! The fragments of a linked file whose instructions the program may know by address, so that a copy would not do.
//!
//! This is [`super::named`]'s question for whole functions. A function's entry is addressed in order to be called, and a
//! label in order to be jumped to, so those count only on more evidence.

use foldhash::HashSet;
use padfn_format::loaded::Loaded;
use padfn_format::model::SymbolKind;
use padfn_format::place::Place;

use super::fault_tables;
use super::named::may_fault;
use super::provenance::{Author, Provenance};
use crate::body::{self, Fragment};
use crate::decode::Reader;
use crate::{Lifted, mark};

/// The most bytes from one pointer of a table's row to the next, and between the instructions that they name.
const ROW_SIZE: u64 = 32;
const ROW_SPAN: u64 = 1024;
/// The most bytes in a function that is written to try one access.
const PROBE_SIZE: u32 = 32;
/// What tells a program where the function starts that holds an address.
const FUNCTION_QUERIES: [&[u8]; 4] =
    [b"_Unwind_GetRegionStart", b"_Unwind_FindEnclosingFunction", b"dladdr", b"dladdr1"];

pub(crate) struct KnownAddresses<'l> {
    lifted: &'l Lifted<'l>,
    provenance: Provenance,
    /// The instructions within functions whose addresses the program has, and that no jump through a register explains. Sorted.
    inner: Vec<Place>,
    /// Whether the file names any of [`FUNCTION_QUERIES`].
    has_queries: bool,
}

impl<'l> KnownAddresses<'l> {
    pub fn new(lifted: &'l Lifted, loaded: &Loaded) -> Self {
        let (object, analysis) = (lifted.object, lifted.analysis());
        let is_inner = |place: &Place| {
            let text = analysis.text(place.section);
            text.has(place.offset, mark::START) && !text.has(place.offset, mark::ENTRY)
        };
        let cases = analysis.tables.values().flat_map(|table| &table.targets);
        let jumped_to: HashSet<Place> = cases.chain(&analysis.labels).copied().collect();
        let is_unexplained = |place: &Place| is_inner(place) && !jumped_to.contains(place);
        let pointers = loaded.pointers.iter().enumerate().filter_map(|(nth, &(_, target))| {
            let target = object.locate_code(target).filter(is_unexplained)?;
            // A pointer by itself may be for jumping to, which the old code still serves, or it may be a number or a string.
            (has_neighbour(loaded, nth) || faults_at(lifted, target) && !may_be_text(loaded, nth)).then_some(target)
        });
        let mut inner: Vec<_> =
            pointers.chain(analysis.named.addressed.iter().copied().filter(is_unexplained)).collect();
        // A computed `goto` takes its own labels. A signal handler takes another function's.
        let foreign = analysis.named.taken_from_afar.iter().copied();
        let is_global_label = |index: u32| {
            object.symbols[index as usize].global && object.symbols[index as usize].kind != SymbolKind::Function
        };
        let labelled =
            lifted.declared.labels.iter().filter(|&&(_, index)| is_global_label(index)).map(|&(place, _)| place);
        inner.extend(foreign.chain(labelled).filter(|place| is_inner(place) && faults_at(lifted, *place)));
        inner.sort_unstable();
        let has_queries = object.symbols.iter().any(|symbol| FUNCTION_QUERIES.contains(&symbol.name));
        Self { lifted, has_queries, provenance: Provenance::of(object, &lifted.declared), inner }
    }

    pub fn holds_any(&self, fragment: Fragment) -> bool {
        let (lifted, start) = (self.lifted, fragment.start);
        let named = &lifted.analysis().named;
        let later = &named.compared[named.compared.partition_point(|&(place, _)| place < start)..];
        let comparers = &later[..later.partition_point(|&(place, _)| place == start)];
        let is_hand_written = || self.provenance.author(lifted.object, &lifted.declared, start) == Author::Person;
        // Compilers compare the addresses of functions too, to guess the target of an indirect call.
        let is_probe = fragment.end - start.offset <= PROBE_SIZE;
        let is_singled_out = || {
            lifted.has_label(start)
                || is_probe && !comparers.is_empty()
                || is_hand_written() && named.is_addressed(lifted.object, start)
        };
        self.inner
            .get(self.inner.partition_point(|&place| place < start))
            .is_some_and(|place| fragment.places().contains(place))
            || faults_at(lifted, start) && is_singled_out()
            || self.may_be_in_fault_table(fragment)
            || self.has_queries && comparers.iter().any(|&(_, by)| self.asks_for_function(by))
    }

    fn may_be_in_fault_table(&self, fragment: Fragment) -> bool {
        let lifted = self.lifted;
        let listed = fault_tables::surely_listed_in(lifted, fragment.places());
        let any_faults = || {
            let mut instructions = body::instructions(lifted, fragment.section(), fragment.range()).flatten();
            instructions.any(|instruction| faults_at(lifted, fragment.section().at(instruction.at)))
        };
        listed.iter().any(|&place| faults_at(lifted, place))
            || fault_tables::has_recovery_block(lifted, fragment.places()) && any_faults()
    }

    /// Whether the function around a place asks which function holds an address. For a copy, the answer is not the function's address.
    fn asks_for_function(&self, place: Place) -> bool {
        let lifted = self.lifted;
        let is_query = |name: &[u8]| FUNCTION_QUERIES.contains(&name);
        let names_query = |address: u64| match lifted.object.locate_code(address) {
            Some(callee) => {
                let mut labels = lifted.declared.labels_at(callee).iter();
                lifted.imports.behind(callee).is_some_and(is_query)
                    || labels.any(|&(_, index)| is_query(lifted.object.symbols[index as usize].name))
            }
            None => lifted.imports.at(address).is_some_and(is_query),
        };
        let function = lifted.analysis().text(place.section).region_around(place.offset);
        body::instructions(lifted, place.section, function)
            .flatten()
            .any(|instruction| instruction.field > 0 && names_query(instruction.target))
    }
}

fn faults_at(lifted: &Lifted, place: Place) -> bool {
    Reader::new(lifted.object, place.section).decode(place.offset).is_some_and(|instruction| may_fault(&instruction))
}

/// A table that names an instruction mostly has a second pointer beside the first, to say where a range ends or where to resume.
fn has_neighbour(loaded: &Loaded, nth: usize) -> bool {
    let (slot, value) = loaded.pointers[nth];
    let mut neighbours =
        [nth.checked_sub(1), Some(nth + 1)].into_iter().filter_map(|index| loaded.pointers.get(index?));
    neighbours.any(|&(other_slot, other)| {
        slot.abs_diff(other_slot) <= ROW_SIZE && (1..=ROW_SPAN).contains(&value.abs_diff(other))
    })
}

/// In a fixed-address program nothing marks a pointer, and a string of three letters reads as one.
fn may_be_text(loaded: &Loaded, nth: usize) -> bool {
    let is_printable = |byte: &u8| matches!(byte, 0 | b'\n' | b' '..=b'~');
    loaded.has_absolute_addresses && loaded.pointers[nth].1.to_le_bytes().iter().all(is_printable)
}
