//! Decides what must be pinned, given what code does with the addresses of code.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use padfn_format::Reason;
use padfn_format::bytes::{read_int, read_uint, usizes};
use padfn_format::model::Pinned;
use padfn_format::place::{Place, SectionId};

use super::descent;
use super::lifter::Lifter;
use super::trace::{Use, UseKind};
use crate::decode::Reader;
use crate::mark;
use crate::text::{Aligns, CodeSection, Content};

/// A read of this many bytes may need its alignment.
const VECTOR_SIZE: u32 = 16;
/// How far back from an indirect jump the instruction that computes its target is sought.
const JUMP_LOOKBACK: usize = 8;
/// In a function with more jumps through registers than this, none is examined to see if it is a tail call.
const TAIL_CALL_LIMIT: usize = 64;

fn code_place(lifter: &Lifter, used: &Use) -> Option<Place> {
    lifter.object.place(used.address.section, used.address.offset).filter(|place| lifter.object.is_code(place.section))
}

/// Marks the places that code names, and takes a label whose address is only passed around for a function.
pub fn follow(lifter: &mut Lifter, uses: &[Use]) {
    let is_data_use = |used: &&Use| {
        matches!(used.kind, UseKind::Read(_) | UseKind::Indexed | UseKind::Summed | UseKind::OffsetFrom(_))
    };
    let data: HashSet<Place> = uses.iter().filter(is_data_use).filter_map(|used| code_place(lifter, used)).collect();
    for used in uses.iter().filter(|used| !matches!(used.kind, UseKind::BaseOf(_))) {
        let Some(place) = code_place(lifter, used) else { continue };
        if lifter.has(place, mark::NAMED | mark::ENTRY) && lifter.declared.labels_at(place).is_empty() {
            continue;
        }
        lifter.mark(place, mark::NAMED);
        if lifter.has(place, mark::START) {
            lifter.mark(place, mark::TARGET);
        } else if !data.contains(&place) && !lifter.declared.labels_at(place).is_empty() && !lifter.may_dispatch(place)
        {
            descent::presume_function(lifter, place);
        }
    }
    lifter.settle();
}

/// A jump through a register leaves its function if its target is not computed and the function has no label whose address is taken.
pub(crate) fn find_tail_calls(lifter: &mut Lifter, uses: &[Use]) {
    let taken =
        uses.iter().filter_map(|used| code_place(lifter, used)).filter(|&place| !lifter.has(place, mark::ENTRY));
    let labels: BTreeSet<Place> = taken.chain(lifter.found.labels.iter().copied()).collect();
    let mut tail_calls = Vec::new();
    for (id, text) in lifter.found.texts.iter() {
        for &jump in &text.dispatches {
            let function = text.region_around(jump);
            let places = id.at(function.start)..id.at(function.end);
            let has_inexact_table = || {
                let mut jumps = text.dispatches_in(&function).iter().map(|&jump| id.at(jump));
                jumps.any(|jump| {
                    !lifter.exact_jumps.contains(&jump) && lifter.found.tables_of(jump..jump.plus(1)).next().is_some()
                })
            };
            let is_few = text.dispatches_in(&function).len() <= TAIL_CALL_LIMIT;
            if is_few
                && labels.range(places).next().is_none()
                && !has_inexact_table()
                && !has_computed_jump(lifter, id, &(jump..jump + 1))
            {
                tail_calls.push(id.at(jump));
            }
        }
    }
    lifter.exact_jumps.extend(tail_calls);
}

/// A jump is understood if it goes straight through tables whose cases are all proved, or if it has none and no arithmetic makes its target.
pub(crate) fn note_understood_jumps(lifter: &mut Lifter) {
    let is_proved =
        |target: &Place| lifter.has(*target, mark::START) || lifter.text(target.section).regions.ends_at(target.offset);
    let doubtful = lifter.found.tables.values().filter(|table| !table.targets.iter().all(is_proved));
    let doubtful: HashSet<_> = doubtful.map(|table| table.start).collect();
    let mut understood = HashSet::default();
    for (id, text) in lifter.found.texts.iter() {
        let mut reader = Reader::new(lifter.object, id);
        understood.extend(text.dispatches.iter().map(|&at| id.at(at)).filter(|&jump| {
            let tables = || lifter.found.tables_of(jump..jump.plus(1));
            if tables().next().is_some() {
                return lifter.exact_jumps.contains(&jump) && !tables().any(|table| doubtful.contains(&table));
            }
            let is_mangled = |setter: &Instruction| {
                setter.mnemonic() == Mnemonic::Xor && setter.op0_register() != setter.op1_register()
            };
            target_setter(text, &mut reader, jump.offset).is_none_or(|setter| !is_sum(&setter) && !is_mangled(&setter))
        }));
    }
    lifter.found.understood_jumps = understood;
}

pub(crate) fn constrain(lifter: &mut Lifter, uses: &[Use]) {
    // Bytes that were decoded, but may be data: not even a displacement in them may change.
    let mut doubtful = Vec::new();
    let (mut based, mut done) = (HashSet::default(), Done::default());
    for used in uses {
        let text = lifter.text(used.by.section);
        let is_instruction = text.has(used.by.offset, mark::START)
            || text.opaque_at(used.by.offset).is_some_and(|piece| piece.content == Content::Code);
        if is_instruction && lifter.object.is_code(used.address.section) {
            constrain_use(lifter, used, &mut doubtful, &mut based, &mut done);
        }
    }
    for id in lifter.code_sections() {
        pin_unbased(lifter, id, &based);
        pin_blind_dispatches(lifter, id);
    }
    pin_presumed_functions(lifter, &mut doubtful);
    doubtful.sort_by_key(|(section, range): &(SectionId, Range<u32>)| (*section, range.start, range.end));
    doubtful.dedup_by(|(section, range), (earlier_section, earlier)| {
        let overlaps = section == earlier_section && range.start <= earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(range.end);
        }
        overlaps
    });
    for (id, range) in doubtful {
        let fixups = &lifter.found.texts[id].fixups;
        let within = fixups[fixups.partition_point(|fixup| fixup.end() <= range.start)..]
            .iter()
            .take_while(|fixup| fixup.at < range.end);
        let ties = within.map(|fixup| Pinned::between(id, fixup.at.into(), fixup.target, Reason::ReadAsData));
        lifter.found.pinned.extend(ties);
    }
}

type Ranges = Vec<(SectionId, Range<u32>)>;

/// Work that reads a whole function or table, and that any number of uses may ask for again.
#[derive(Default)]
struct Done {
    /// Whether a function has a computed jump, by its start.
    computed_jumps: HashMap<Place, bool>,
    /// Each table with the size of its entries, and whether they are signed.
    tables: HashSet<(Place, u8, bool)>,
    /// The functions that keep their alignment, by their starts.
    aligned: HashSet<Place>,
}

fn constrain_use(
    lifter: &mut Lifter,
    used: &Use,
    doubtful: &mut Ranges,
    based: &mut HashSet<(SectionId, usize)>,
    done: &mut Done,
) {
    let (id, offset) = (used.address.section, used.address.offset);
    let text = lifter.text(id);
    let at = offset.clamp(0, text.len().into()) as u32;
    let piece = text.opaque_at(at).cloned();
    match (used.kind, piece) {
        (UseKind::OffsetFrom(origin), piece) => {
            if !piece.is_some_and(|piece| (piece.range.start.into()..=piece.range.end.into()).contains(&origin)) {
                lifter.tie(id, origin, offset, Reason::AddressArithmetic);
            }
        }
        (UseKind::BaseOf(index), _) => {
            let field = i64::from(lifter.object.section(id).relocs[index].offset);
            if !based.insert((id, index)) && lifter.found.bias(id, index) != offset - field {
                based.remove(&(id, index));
            }
            lifter.set_bias(id, index, offset - field);
            lifter.tie(id, offset, field, Reason::AddressArithmetic);
        }
        (UseKind::Read(size), Some(piece)) => {
            doubtful.push((id, at..at + size));
            if at + size > piece.range.end {
                lifter.pin(id, at..at + size, Reason::ReadAsData);
            }
        }
        (UseKind::Indexed, Some(piece)) => doubtful.push((id, at..piece.range.end)),
        (UseKind::Table { size, signed }, Some(piece)) => {
            if done.tables.insert((id.at(at), size, signed)) {
                pin_plain_table(lifter, id.at(at), piece.range.end, size, signed);
            }
        }
        (UseKind::Summed, Some(piece)) => {
            // The sum may be a jump's target, and the pointer that of a table of offsets, or of a label never reached.
            let user = lifter.text(used.by.section).region_around(used.by.offset);
            let known = done.computed_jumps.entry(used.by.section.at(user.start));
            if used.by.section == id && *known.or_insert_with(|| has_computed_jump(lifter, id, &user)) {
                lifter.pin(
                    id,
                    user.start.min(piece.range.start)..user.end.max(piece.range.end),
                    Reason::AddressArithmetic,
                );
            } else if piece.content == Content::Code {
                lifter.pin_region(id.at(at), Reason::AddressArithmetic);
            }
        }
        (UseKind::Taken | UseKind::Escapes, Some(_)) | (UseKind::Table { .. }, None) => {}
        (UseKind::Taken | UseKind::Escapes, None) if text.has(at, mark::ENTRY) || offset == text.len().into() => {}
        (UseKind::Taken, None) if text.has(at, mark::START) => {}
        (UseKind::Read(size), None) if size < VECTOR_SIZE => {
            doubtful.push((id, at..at + size));
            lifter.pin(id, at..at + size, Reason::ReadAsData);
        }
        (UseKind::Read(_) | UseKind::Indexed, None) => {
            let range = with_trailing_data(lifter, id.at(at));
            doubtful.push((id, at..range.end));
            if done.aligned.insert(id.at(range.start)) {
                keep_alignment(lifter, id.at(range.start));
            }
            lifter.pin(id, range, Reason::ReadAsData);
        }
        // A sum from a function's entry is meant to reach other functions, and may reach any of the section's.
        (UseKind::Summed, None) if text.has(at, mark::ENTRY) => {
            lifter.found.pinned.push(Pinned::whole(id, Reason::AddressArithmetic))
        }
        (UseKind::Taken | UseKind::Escapes | UseKind::Summed, None) => {
            lifter.pin(id, with_trailing_data(lifter, id.at(at)), Reason::AddressArithmetic)
        }
    }
}

/// The function around a place, and any data right behind it, for which the place may be a biased pointer.
fn with_trailing_data(lifter: &Lifter, place: Place) -> Range<u32> {
    let text = lifter.text(place.section);
    let region = text.region_around(place.offset);
    region.start..text.opaque_at(region.end).map_or(region.end, |piece| piece.range.end)
}

fn keep_alignment(lifter: &mut Lifter, place: Place) {
    let align = lifter.object.section(place.section).align;
    let fills = &mut lifter.text_mut(place.section).fills;
    let before = fills.partition_point(|fill| fill.range.end <= place.offset);
    if let Some(fill) = fills[..before].iter_mut().rfind(|fill| fill.aligns != Aligns::Block) {
        fill.modulus = align;
    }
}

/// A table in code whose entries the assembler resolved. It keeps its distance to all that they reach.
fn pin_plain_table(lifter: &mut Lifter, start: Place, limit: u32, size: u8, signed: bool) {
    let entries = lifter.object.section(start.section).data[usizes(&(start.offset..limit))].chunks_exact(size.into());
    let targets = entries.map(|entry| {
        i64::from(start.offset).saturating_add(if signed { read_int(entry) } else { read_uint(entry) as i64 })
    });
    let text = lifter.text(start.section);
    let lands =
        |target: &i64| u32::try_from(*target).is_ok_and(|at| text.has(at, mark::START) || text.opaque_at(at).is_some());
    let (low, high) = targets
        .take_while(lands)
        .fold((start.offset.into(), start.offset.into()), |(low, high): (i64, i64), at| (low.min(at), high.max(at)));
    lifter.tie(start.section, low, high, Reason::AddressArithmetic);
}

/// A relative relocation in an operand that is not RIP-relative counts from an address in some register. If that was not
/// found, it may be any of the section's, as a caller may have set the register. Then neither end may move.
fn pin_unbased(lifter: &mut Lifter, id: SectionId, based: &HashSet<(SectionId, usize)>) {
    let object = lifter.object;
    for (index, reloc) in object.section(id).relocs.iter().enumerate().filter(|(_, reloc)| reloc.is_relative()) {
        let text = lifter.text(id);
        let is_operand = || text.opaque_at(reloc.offset).is_none_or(|piece| piece.content != Content::Data);
        let has_bias = (4..=8).contains(&lifter.found.bias(id, index)) || based.contains(&(id, index));
        if has_bias || !is_operand() {
            continue;
        }
        let ends = [Some(id), object.symbol_of(reloc).section].into_iter().flatten();
        lifter.found.pinned.extend(ends.map(|section| Pinned::whole(section, Reason::AddressArithmetic)));
    }
}

/// A function jumps by means that no relocation shows if it has blocks that nothing names, or adds up a target with no
/// table.
fn pin_blind_dispatches(lifter: &mut Lifter, id: SectionId) {
    let section = lifter.object.section(id);
    let text = lifter.text(id);
    let mut blind = Vec::new();
    for region in text.regions.0.iter().filter(|region| !text.dispatches_in(region).is_empty()) {
        let pieces = text.opaque[text.opaque.partition_point(|piece| piece.range.start < region.start)..].iter();
        let hides_code = pieces.take_while(|piece| piece.range.start < region.end).any(|piece| match piece.content {
            Content::Space => false,
            Content::Code => {
                section.relocs_in(piece.range.clone()).is_empty() || !text.has(piece.range.start, mark::NAMED)
            }
            Content::Data => {
                !section.relocs[section.relocs_in(piece.range.clone())].iter().any(|reloc| !reloc.is_relative())
            }
        });
        let places = id.at(region.start)..id.at(region.end);
        let labels = &lifter.found.labels;
        let has_label = labels
            .get(labels.partition_point(|&label| label < places.start))
            .is_some_and(|label| places.contains(label));
        let has_table = has_label || lifter.found.tables_of(places).next().is_some();
        if hides_code || !has_table && has_computed_jump(lifter, id, region) {
            blind.push(Pinned { section: id, range: region.clone(), reason: Reason::AddressArithmetic });
        }
    }
    lifter.found.pinned.extend(blind);
}

/// Whether some jump in the range goes through a register that was just set by an addition.
fn has_computed_jump(lifter: &Lifter, id: SectionId, range: &Range<u32>) -> bool {
    let text = lifter.text(id);
    let mut reader = Reader::new(lifter.object, id);
    text.dispatches_in(range)
        .iter()
        .any(|&jump| target_setter(text, &mut reader, jump).is_some_and(|setter| is_sum(&setter)))
}

/// The instruction that sets the register which a jump goes through, if it stands just ahead.
fn target_setter(text: &CodeSection, reader: &mut Reader, jump: u32) -> Option<Instruction> {
    let earlier = std::iter::successors(Some(jump), |&at| text.previous(at)).take(JUMP_LOOKBACK);
    let mut instructions = earlier.filter_map(|at| Some(reader.read(at)?.instruction));
    let jump = instructions.next().filter(|jump| jump.op0_kind() == OpKind::Register)?;
    instructions.find(|other| other.op0_register().full_register() == jump.op0_register().full_register())
}

fn is_sum(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Lea => instruction.memory_index() != Register::None,
        mnemonic => matches!(mnemonic, Mnemonic::Add | Mnemonic::Sub),
    }
}

/// A symbol with no type may name a table that happens to decode. Then bytes that nothing names are left over behind it.
fn pin_presumed_functions(lifter: &mut Lifter, doubtful: &mut Ranges) {
    let presumed: Vec<_> = lifter.found.functions.iter().filter(|extent| extent.presumed).cloned().collect();
    for extent in presumed {
        let (id, range) = (extent.entry.section, extent.entry.offset..extent.end);
        let text = lifter.text(id);
        let pieces = text.opaque[text.opaque.partition_point(|piece| piece.range.start < range.start)..].iter();
        let has_leftovers = pieces.take_while(|piece| piece.range.start < range.end).any(|piece| {
            let named = piece.range.clone().find(|&at| text.has(at, mark::NAMED)).unwrap_or(piece.range.end);
            !super::gaps::is_filler(lifter.object, id, piece.range.start..named)
        });
        if has_leftovers {
            doubtful.push((id, range.clone()));
            lifter.pin(id, range, Reason::UnprovedCode);
        }
    }
}
