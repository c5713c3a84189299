//! Tables of pointers to code: which jump each belongs to, and for tables of offsets, what they count from.
//!
//! An entry `.long .Lcase - .Ltable` becomes a relocation that is relative to the entry itself, with the distance from
//! the table's start folded into the addend. The addend names no instruction until that base is known. The code that
//! reads the table may prove the base. If not, each candidate under which every entry lands on an instruction stays
//! possible, and the targets under all of them must move alike.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashSet;
use padfn_format::Reason;
use padfn_format::model::{Reloc, RelocKind, Role, SymbolKind};
use padfn_format::place::{Place, SectionId};

use super::lifter::Lifter;
use super::pointers;
use super::trace::{Use, UseKind};
use crate::jump_table::{EntryKind, JumpTable};
use crate::mark;
use crate::text::Content;

/// With more places in one row of entries that could be its base, none is tried.
const CANDIDATE_LIMIT: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Base {
    At(u32),
    /// So many bytes from the start of each entry.
    Own(u8),
}

impl Base {
    fn bias(self, reloc: &Reloc) -> i64 {
        match self {
            Self::At(base) => i64::from(base) - i64::from(reloc.offset),
            Self::Own(bytes) => bytes.into(),
        }
    }
}

/// The places in tables that something refers to.
struct Anchors {
    all: BTreeSet<Place>,
    /// Those that code adds to the entry that it reads.
    bases: HashSet<Place>,
}

impl Anchors {
    fn new(lifter: &Lifter, uses: &[Use]) -> Self {
        let object = lifter.object;
        let place = |used: &Use| object.place(used.address.section, used.address.offset);
        let symbols = object.symbols.iter().filter(|symbol| symbol.kind != SymbolKind::Section);
        let symbols = symbols.filter_map(|symbol| object.place(symbol.section?, symbol.value));
        let data = object.sections.iter().filter(|section| matches!(section.role, Role::Data | Role::Unknown));
        let pointers = data.flat_map(|section| &section.relocs).filter_map(|reloc| object.target(reloc, 0));
        let all = uses.iter().filter_map(place).chain(symbols).chain(pointers);
        Self {
            all: all.filter(|place| lifter.leads_to_code[place.section.index()]).collect(),
            bases: uses.iter().filter(|used| matches!(used.kind, UseKind::Table { .. })).filter_map(place).collect(),
        }
    }
}

/// Resolves the tables in data sections, follows their entries, and gives each jump its table.
pub(crate) fn resolve(lifter: &mut Lifter, uses: &[Use]) {
    let anchors = Anchors::new(lifter, uses);
    for (id, section) in lifter.object.all_sections() {
        if lifter.leads_to_code[id.index()] && section.role != Role::Code {
            resolve_section(lifter, &anchors, id);
        }
    }
    lifter.settle();
    let (mut tried, mut tabled) = (HashSet::default(), HashSet::default());
    for used in uses.iter().filter(|used| matches!(used.kind, UseKind::Indexed)) {
        let Some(start) = lifter.object.place(used.address.section, used.address.offset) else { continue };
        let text = lifter.text(used.by.section);
        let Some(&jump) = text.dispatches_in(&(used.by.offset..text.region_around(used.by.offset).end)).first() else {
            continue;
        };
        let is_straight = !(used.by.offset + 1..=jump).any(|at| text.has(at, mark::TARGET | mark::AFTER_STOP));
        if tried.insert(start)
            && let Some(table) = read_table(lifter, &anchors, start)
            && lifter.found.cases(&table).next().is_some()
        {
            tabled.extend(lifter.found.cases(&table));
            lifter.found.tables.insert(start, table);
        }
        if lifter.found.tables.contains_key(&start) {
            lifter.found.jumps.insert((used.by.section.at(jump), start));
            if is_straight {
                lifter.exact_jumps.insert(used.by.section.at(jump));
            }
        }
    }
    let labels = &mut lifter.found.labels;
    labels.retain(|label| !tabled.contains(label));
    labels.sort_unstable();
    labels.dedup();
}

/// Resolves the relative relocations in the parts of code sections that have turned out to be data.
pub(crate) fn resolve_in_code(lifter: &mut Lifter, uses: &[Use]) {
    let has_data = |id: &SectionId| lifter.text(*id).opaque.iter().any(|piece| piece.content == Content::Data);
    let hosts: Vec<_> = lifter.code_sections().filter(has_data).collect();
    if !hosts.is_empty() {
        let anchors = Anchors::new(lifter, uses);
        hosts.into_iter().for_each(|id| resolve_section(lifter, &anchors, id));
    }
}

/// The table that starts at `start`. It ends with its relocations, or where something else is referred to.
fn read_table(lifter: &Lifter, anchors: &Anchors, start: Place) -> Option<JumpTable> {
    let section = lifter.object.section(start.section);
    let mut targets = Vec::new();
    let mut at = start.offset;
    // An entry that counts from the table's start belongs to it, even if a biased pointer to other data names it.
    let is_own = |index: usize, reloc: &Reloc| {
        reloc.is_relative() && lifter.found.bias(start.section, index) == Base::At(start.offset).bias(reloc)
    };
    for index in section.relocs.rank(at)..section.relocs.len() {
        let reloc = &section.relocs[index];
        let target = lifter.object.target(reloc, lifter.found.bias(start.section, index));
        match target.filter(|target| reloc.offset == at && lifter.object.is_code(target.section)) {
            Some(target)
                if at == start.offset || is_own(index, reloc) || !anchors.all.contains(&start.section.at(at)) =>
            {
                targets.push(target)
            }
            _ => break,
        }
        at += u32::from(reloc.size);
    }
    let first = section.relocs.rank(start.offset);
    let reloc = section.relocs.get(first)?;
    let entry = match reloc.kind {
        RelocKind::Absolute => EntryKind::Absolute { size: reloc.size },
        _ if reloc.is_relative() => {
            let base = i64::from(reloc.offset).saturating_add(lifter.found.bias(start.section, first));
            let base = lifter.object.place(start.section, base).unwrap_or(start);
            EntryKind::Relative { base, size: reloc.size, is_signed: true }
        }
        _ => EntryKind::Rebased { size: reloc.size },
    };
    Some(JumpTable { start, entry, targets, is_bounded: false })
}

fn resolve_section(lifter: &mut Lifter, anchors: &Anchors, host: SectionId) {
    let object = lifter.object;
    let relocs = &object.section(host).relocs;
    let mut offsets = Vec::new();
    for (index, reloc) in relocs.iter().enumerate().filter(|(_, reloc)| reloc.is_relative()) {
        let symbol = object.symbol_of(reloc);
        let is_data = !object.is_code(host)
            || lifter.text(host).opaque_at(reloc.offset).is_some_and(|piece| piece.content == Content::Data);
        if !is_data || !symbol.section.is_some_and(|section| object.is_code(section)) {
            continue;
        }
        if reloc.kind == RelocKind::Plt && symbol.kind != SymbolKind::Section {
            lifter.set_bias(host, index, reloc.addend.saturating_neg());
        } else {
            offsets.push(index);
        }
    }
    let end = |index: usize| relocs[index].offset + u32::from(relocs[index].size);
    for row in offsets.chunk_by(|&one, &next| end(one) == relocs[next].offset) {
        let extent = relocs[row[0]].offset..end(row[row.len() - 1]);
        for table in row.chunk_by(|_, &next| !anchors.all.contains(&host.at(relocs[next].offset))) {
            resolve_table(lifter, anchors, host, table, &extent);
        }
    }
}

/// `table` holds the indices of its relocations, and `row` is the extent of the unbroken entries around it.
fn resolve_table(lifter: &mut Lifter, anchors: &Anchors, host: SectionId, table: &[usize], row: &Range<u32>) {
    let object = lifter.object;
    let section = object.section(host);
    let entries = || table.iter().map(|&index| (index, &section.relocs[index]));
    let lands = |base: &Base| {
        entries().all(|(_, reloc)| {
            object.target(reloc, base.bias(reloc)).is_some_and(|target| {
                let is_labelled = !lifter.declared.labels_at(target).is_empty();
                lifter.has(target, mark::START | mark::TENTATIVE)
                    || is_labelled
                    || lifter.text(target.section).regions.ends_at(target.offset)
            })
        })
    };
    let start = section.relocs[table[0]].offset;
    let mut bases = vec![Base::At(start)];
    if !(anchors.bases.contains(&host.at(start)) && lands(&bases[0])) {
        bases = candidates(anchors, host, section.role, start, row);
        bases.retain(lands);
        let first = &section.relocs[table[0]];
        if table.len() == 1 {
            bases.sort_by_key(|base| base.bias(first));
            bases.dedup_by_key(|base| base.bias(first));
        }
    }
    for (index, reloc) in entries() {
        let Some((target_section, own)) = object.aim(reloc, 0) else { continue };
        let Some(chosen) = bases.first().map(|base| base.bias(reloc)) else {
            // An assembler can subtract only a label of the entry's own section, so the base is somewhere in that.
            let lowest = own.saturating_sub(reloc.offset.into());
            lifter.tie(
                target_section,
                lowest,
                lowest.saturating_add(i64::from(section.len()) + 8),
                Reason::AmbiguousTable,
            );
            continue;
        };
        lifter.set_bias(host, index, chosen);
        for other in &bases[1..] {
            lifter.tie(target_section, own + chosen, own + other.bias(reloc), Reason::AmbiguousTable);
        }
        if bases.len() == 1 && section.role != Role::Code {
            pointers::follow(lifter, section, target_section.at((own + chosen) as u32));
        }
    }
}

fn candidates(anchors: &Anchors, host: SectionId, role: Role, start: u32, row: &Range<u32>) -> Vec<Base> {
    let within = anchors.all.range(host.at(row.start)..=host.at(row.end)).take(CANDIDATE_LIMIT + 1);
    if within.clone().count() > CANDIDATE_LIMIT {
        return Vec::new();
    }
    // An array of records has a row for each record, and its base ahead of all or behind.
    let before = anchors.all.range(host.at(0)..host.at(row.start)).next_back();
    let after = anchors.all.range(host.at(row.end + 1)..=host.at(u32::MAX)).next();
    let others = within.chain(before).chain(after).map(|anchor| anchor.offset).chain([row.start]);
    let others = others.filter(|&offset| offset != start).collect::<BTreeSet<_>>();
    // Bytes that did not decode may yet be an instruction, which counts from its end.
    let own: &[u8] = if role == Role::Code { &[0, 4, 5, 6, 8] } else { &[0] };
    [start].into_iter().chain(others).map(Base::At).chain(own.iter().copied().map(Base::Own)).collect()
}
