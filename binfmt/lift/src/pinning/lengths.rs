//! Plain numbers that equal a distance between two labels.
//!
//! The assembler folds `.long end - start` and `mov $(end - start), %ecx` to a number, and no relocation tells of it. So each
//! number that could be one is tried against the distances that an edit could change. Small numbers are common, so the more
//! likely it is that a compiler made a function, the more it takes for a number to count:
//!
//! | Author | The numbers that count |
//! |---|---|
//! | A compiler | Those that only assembly defines: an absolute symbol, or a word whose symbol has no type. Also a word beside a pointer to the function. |
//! | Unknown | Also a variable, and an immediate of code that takes its address |
//! | A person | Also any word of data, and any immediate of hand-written code |

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;
use iced_x86::{FlowControl, Instruction, Mnemonic, Register};
use itertools::Itertools;
use padfn_format::Reason;
use padfn_format::bytes::{read_int, read_uint, usizes};
use padfn_format::model::{Object, Pinned, RelocKind, Role, Section, Symbol, SymbolKind};
use padfn_format::place::{Place, SectionId};

use super::provenance::Author;
use super::{Evidence, Named};
use crate::decode::Reader;
use crate::text::Content;
use crate::{extent, mark};

/// The numbers that can be lengths. One is too common to say anything, and no template is a lone `ret`.
const LENGTHS: Range<u32> = 2..1 << 20;
/// In a piece of data of at most this many bytes, each byte and each pair may be a number of its own.
const SMALL_DATA: usize = 64;
/// The most bytes in a row of a table of templates.
const ROW_LIMIT: u64 = 64;
/// How many instructions on either side of one that takes an address are searched for its length.
const NEIGHBOURS: usize = 4;
/// How many numbers may be tried in one file. Past that, hand-written code is pinned with no trial.
const TRIAL_LIMIT: usize = 1 << 24;
/// The starts of the names of sections that tools write for one another.
const TOOL_SECTIONS: [&[u8]; 11] = [
    b".note",
    b".comment",
    b".drectve",
    b".llvm",
    b".debug",
    b".gnu",
    b".rdata$zzz",
    b".interp",
    b".got",
    b".dyn",
    b".hash",
];
/// What is appended to a function's name to make that of its length.
const LENGTH_SUFFIXES: [&[u8]; 6] = [b"_size", b"_len", b"_length", b"Size", b"Len", b"Length"];

type Numbers = BTreeSet<u32>;

fn as_length(number: i64) -> Option<u32> {
    u32::try_from(number.unsigned_abs()).ok().filter(|length| LENGTHS.contains(length))
}

/// The numbers of a file, by how strongly they suggest a length.
#[derive(Default)]
pub(super) struct Candidates {
    of_assembly: Numbers,
    variables: Numbers,
    /// Those that stand beside a pointer to a place in code, by that place.
    beside_pointer: HashMap<Place, Numbers>,
    /// Those that a name or a nearby instruction ties to one place in code.
    by_start: HashMap<Place, Numbers>,
    /// All the others, once a hand-written function calls for them.
    any: Option<Numbers>,
}

/// The numbers that can be found before it is known which addresses the code takes.
pub(super) fn in_data(evidence: &Evidence) -> Candidates {
    let mut candidates = Candidates::default();
    read_symbols(evidence, &mut candidates);
    read_beside_pointers(evidence, &mut candidates);
    candidates
}

pub(super) fn find(evidence: &Evidence, named: &Named, mut candidates: Candidates) -> Vec<Pinned> {
    let Evidence { object, declared, analysis, provenance, .. } = evidence;
    read_beside_takes(evidence, &mut candidates);
    let (mut pinned, mut trials) = (Vec::new(), 0);
    for (id, text) in analysis.texts.iter() {
        // Hand-written code may be measured across functions, up to the next one that is not.
        let mut hand_written_end = text.len();
        for function in extent::within(&analysis.functions, id).iter().rev() {
            let author = provenance.author(object, declared, function.entry);
            let limit = if author == Author::Person { hand_written_end } else { function.end };
            hand_written_end = if author == Author::Person { hand_written_end } else { function.entry.offset };
            let has_numbers = author == Author::Person
                || !(candidates.of_assembly.is_empty() && candidates.beside_pointer.is_empty())
                || author == Author::Unknown && !(candidates.variables.is_empty() && candidates.by_start.is_empty());
            if !has_numbers {
                continue;
            }
            let labels =
                declared.labels_in(id, &(function.entry.offset + 1..function.end)).iter().map(|&(label, _)| label);
            for start in [function.entry].into_iter().chain(labels.take_while(|_| author != Author::Compiler)) {
                let is_obtainable = || {
                    (evidence.has_global_label(start) || named.is_addressed(object, start))
                        && !is_start_up(evidence, start)
                };
                if author == Author::Person && candidates.any.is_none() && is_obtainable() {
                    candidates.any = Some(all_numbers(evidence));
                }
                let sets = [
                    Some(&candidates.of_assembly),
                    candidates.beside_pointer.get(&start),
                    Some(&candidates.variables).filter(|_| author >= Author::Unknown),
                    candidates.by_start.get(&start).filter(|_| author >= Author::Unknown),
                    candidates.any.as_ref().filter(|_| author == Author::Person),
                ];
                let lengths = sets.into_iter().flatten().filter_map(|numbers| {
                    numbers.range(..=limit.saturating_sub(start.offset)).rev().find(|&&length| {
                        trials += 1;
                        trials > TRIAL_LIMIT || is_end(evidence, start.plus(length.into()), author, function.end)
                    })
                });
                if let Some(length) = lengths.max().filter(|_| is_obtainable()) {
                    // The fill ahead of what comes next would be part of the distance.
                    let end = start.offset + length;
                    let ends_with_fill = !text.has(end, mark::AFTER_STOP);
                    pinned.push(Pinned {
                        section: id,
                        range: start.offset..end + u32::from(ends_with_fill),
                        reason: Reason::MeasuredCode,
                    });
                }
            }
        }
    }
    pinned
}

/// The C runtime's start-up functions have no unwind entries, and only the loader wants their addresses.
fn is_start_up(evidence: &Evidence, place: Place) -> bool {
    evidence
        .object
        .loaded
        .as_ref()
        .is_some_and(|loaded| loaded.entries.binary_search(&evidence.object.address(place)).is_ok())
}

/// Whether a label might stand at a place. Hand-written code may have one behind any block.
fn is_end(evidence: &Evidence, place: Place, author: Author, function_end: u32) -> bool {
    let text = evidence.analysis.text(place.section);
    let is_boundary = || {
        text.has(place.offset, mark::AFTER_STOP | mark::ENTRY | mark::NAMED)
            || text.regions.ends_at(place.offset)
            || place.offset == text.len()
    };
    place.offset == function_end
        || !evidence.declared.labels_at(place).is_empty()
        || author == Author::Person && is_boundary()
}

pub(super) fn is_program_data(section: &Section) -> bool {
    matches!(section.role, Role::Data | Role::Unknown)
        && !TOOL_SECTIONS.iter().any(|tool| section.name.starts_with(tool))
}

/// The numbers that symbols name, and what functions that return a constant return.
fn read_symbols(evidence: &Evidence, candidates: &mut Candidates) {
    let object = evidence.object;
    let mut by_name = HashMap::<&[u8], Numbers>::default();
    for symbol in object.symbols.iter().filter(|symbol| symbol.kind != SymbolKind::Section && !symbol.name.is_empty()) {
        let stem = LENGTH_SUFFIXES.iter().find_map(|suffix| symbol.name.strip_suffix(*suffix));
        // COFF gives data no type, and GCC keeps the labels of its constants.
        let is_assembly = object.is_elf() && symbol.kind == SymbolKind::Untyped && !symbol.name.starts_with(b".L");
        // A linked file has the local labels of all its objects, and one says nothing of another object's functions.
        let is_assembly = is_assembly && (symbol.global || !object.is_linked());
        let is_variable = !object.is_linked() && symbol.kind != SymbolKind::Function && !symbol.name.starts_with(b".L");
        if stem.is_none() && !is_assembly && !is_variable {
            continue;
        }
        for number in values(evidence, symbol).into_iter().flatten().filter_map(as_length) {
            candidates.of_assembly.extend(is_assembly.then_some(number));
            candidates.variables.extend(is_variable.then_some(number));
            stem.into_iter().for_each(|stem| _ = by_name.entry(stem).or_default().insert(number));
        }
    }
    for &(place, index) in evidence.declared.labels.iter().take_while(|_| !by_name.is_empty()) {
        let name = object.symbols[index as usize].name;
        if let Some(numbers) =
            by_name.get(name.strip_suffix(b"_start").or(name.strip_suffix(b"_begin")).unwrap_or(name))
        {
            candidates.by_start.entry(place).or_default().extend(numbers);
        }
    }
}

/// What a symbol may stand for: its own value, the word that it names in each width, or what its function returns.
fn values(evidence: &Evidence, symbol: &Symbol) -> [Option<i64>; 3] {
    let object = evidence.object;
    let Some(id) = symbol.section else {
        // `@feat.00` and its like are flags.
        return [Some(symbol.value).filter(|_| symbol.size == 0 && !symbol.name.starts_with(b"@")), None, None];
    };
    let (section, Some(place)) = (object.section(id), object.place(id, symbol.value)) else { return [None; 3] };
    if evidence.analysis.text(id).has(place.offset, mark::START) {
        let mut reader = Reader::new(object, id);
        let load = reader
            .read(place.offset)
            .filter(|load| load.relocs.is_empty() && load.instruction.mnemonic() == Mnemonic::Mov);
        let load = load.filter(|load| {
            reader.skip_nops(load.end).is_some_and(|last| last.instruction.flow_control() == FlowControl::Return)
        });
        return [load.and_then(|load| immediate(&load.instruction)), None, None];
    }
    let is_data = object.is_code(id) || is_program_data(section);
    let rest = &section.data[place.offset as usize..];
    let size = if symbol.size == 0 { rest.len() } else { rest.len().min(symbol.size as usize) };
    // A narrow number is told from the start of a wide one, or of a string, by having nothing behind it.
    let read = |width: usize| match width {
        4 => (size >= width && symbol.size <= 8).then(|| read_int(&rest[..width])),
        _ => (size == width).then(|| read_uint(&rest[..width]) as i64),
    };
    [1, 2, 4].map(|width| read(width).filter(|_| is_data && section.reloc_at(place.offset).is_none()))
}

/// The words on either side of each pointer to code, as in a table of templates and their lengths. In such a table every row
/// holds its own length, so a number does not count if the next row's is something else. Nor does a negative one, which in a
/// stripped file is how a vtable of several bases shows.
fn read_beside_pointers(evidence: &Evidence, candidates: &mut Candidates) {
    let object = evidence.object;
    let linked = object.loaded.iter().flat_map(|loaded| &loaded.pointers);
    let linked = linked.filter_map(|&(slot, target)| object.locate(slot).zip(object.locate_code(target)));
    let relocated = object.all_sections().filter(|(_, section)| is_program_data(section)).flat_map(|(id, section)| {
        let pointers = section.relocs.iter().filter(|reloc| reloc.kind == RelocKind::Absolute);
        pointers.filter_map(move |reloc| {
            Some((id.at(reloc.offset), object.target(reloc, 0).filter(|to| object.is_code(to.section))?))
        })
    });
    let vtables = vtables(object);
    let is_in_vtable = |slot: Place| {
        vtables[..vtables.partition_point(|vtable| vtable.start <= slot)]
            .last()
            .is_some_and(|vtable| vtable.contains(&slot))
    };
    let word = i32::from(object.pointer_size());
    let mut columns = [(-word, Vec::new()), (word, Vec::new())];
    for (slot, target) in linked.chain(relocated) {
        for (distance, rows) in &mut columns {
            let field = slot.offset.checked_add_signed(*distance).map(|at| slot.section.at(at));
            let field = field.filter(|field| object.section(field.section).reloc_at(field.offset).is_none());
            let number = field.and_then(|field| as_length(object.number_at(field, 4)? as u32 as i64));
            // In a linked file, a pointer to data looks like any other number.
            let number = number.filter(|&number| object.locate(number.into()).is_none());
            rows.extend(number.filter(|_| !is_in_vtable(slot)).map(|number| (slot, target, number)));
        }
    }
    let is_length = |&(_, target, number): &(Place, Place, u32)| {
        is_end(evidence, target.plus(number.into()), Author::Unknown, evidence.function_around(target).end)
    };
    for (_, rows) in &columns {
        for table in
            rows.chunk_by(|one, next| next.0 <= one.0.plus(ROW_LIMIT)).filter(|table| table.iter().all(is_length))
        {
            table.iter().for_each(|&(_, target, number)| {
                _ = candidates.beside_pointer.entry(target).or_default().insert(number)
            });
        }
    }
}

/// The C++ vtables that symbols name, sorted. The numbers between their pointers are the offsets of base classes.
fn vtables(object: &Object) -> Vec<Range<Place>> {
    let symbols = object.symbols.iter().filter(|symbol| matches!(symbol.name, [b'_', b'Z', b'T', b'V' | b'C', ..]));
    let range =
        |symbol: &Symbol| object.place(symbol.section?, symbol.value).map(|start| start..start.plus(symbol.size));
    symbols.filter_map(range).sorted_unstable_by_key(|vtable| vtable.start).collect()
}

/// The immediates near each instruction of an object that takes an address of code.
fn read_beside_takes(evidence: &Evidence, candidates: &mut Candidates) {
    for taken in evidence.taken.iter().take_while(|_| !evidence.object.is_linked()) {
        let text = evidence.analysis.text(taken.by.section);
        let first = std::iter::successors(Some(taken.by.offset), |&at| text.previous(at)).take(NEIGHBOURS + 1).last();
        let near =
            immediates(evidence, taken.by.section, first.unwrap_or(taken.by.offset)..text.len(), 2 * NEIGHBOURS + 1);
        candidates.by_start.entry(taken.target).or_default().extend(near);
    }
}

/// An instruction's immediate, unless it is a mask, a shift or the size of a frame.
fn immediate(instruction: &Instruction) -> Option<i64> {
    use Mnemonic::{Add, Cmp, Imul, Mov, Push, Sub};
    let counts = matches!(instruction.mnemonic(), Mov | Push | Cmp | Add | Sub | Imul)
        && instruction.op0_register().full_register() != Register::RSP;
    let number = instruction.try_immediate(instruction.op_count().checked_sub(1)?).ok()?;
    counts.then_some((number as i32).into())
}

/// The immediates of the first `count` proved instructions in a range.
fn immediates(evidence: &Evidence, id: SectionId, range: Range<u32>, count: usize) -> impl Iterator<Item = u32> {
    let (text, mut reader) = (evidence.analysis.text(id), Reader::new(evidence.object, id));
    let steps = range.filter(move |&at| text.has(at, mark::START)).take(count).filter_map(move |at| reader.read(at));
    steps.filter(|step| step.immediate_reloc().is_none()).filter_map(|step| as_length(immediate(&step.instruction)?))
}

/// Every word of data, and every immediate of hand-written code.
fn all_numbers(evidence: &Evidence) -> Numbers {
    let Evidence { object, declared, analysis, provenance, .. } = evidence;
    let mut is_present = Vec::new();
    let mut note = |number: u32| {
        is_present.resize(is_present.len().max(number as usize + 1), false);
        is_present[number as usize] = true;
    };
    for (id, section) in object.all_sections() {
        let in_code = analysis
            .text(id)
            .opaque
            .iter()
            .filter(|piece| piece.content != Content::Space)
            .map(|piece| piece.range.clone());
        for piece in in_code.chain(is_program_data(section).then_some(0..section.len())) {
            let widths: &[u32] = if piece.len() <= SMALL_DATA { &[1, 2, 4] } else { &[4] };
            // An assembler aligns nothing unless it is asked to. A linked file has too much data to try at every byte.
            let step = if object.is_linked() && piece.len() > SMALL_DATA { 4 } else { 1 };
            for &width in widths {
                let fields = (piece.start..(piece.end + 1).saturating_sub(width)).step_by(step);
                let number = |at: u32| {
                    let bytes = &section.data[usizes(&(at..at + width))];
                    let length = as_length(if width == 4 { read_int(bytes) } else { read_uint(bytes) as i64 })?;
                    section.relocs.within(at.saturating_sub(3)..at + width).is_empty().then_some(length)
                };
                fields.filter_map(number).for_each(&mut note);
            }
        }
    }
    for function in analysis
        .functions
        .iter()
        .filter(|function| provenance.author(object, declared, function.entry) == Author::Person)
    {
        immediates(evidence, function.entry.section, function.range(), usize::MAX).for_each(&mut note);
    }
    (0..).zip(is_present).filter_map(|(number, is_present)| is_present.then_some(number)).collect()
}
