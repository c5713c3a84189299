//! Code that nothing is seen to reach, behind a global symbol of an object.
//!
//! It is there for a reason, and the likely one is that another object enters it as `symbol + N`. So it keeps its distance
//! from that symbol.

use foldhash::HashSet;
use padfn_format::Reason;
use padfn_format::model::Pinned;
use padfn_format::place::Place;

use super::Evidence;
use super::provenance::Author;
use crate::object::pointers::may_hold_pointers;
use crate::text::Content;
use crate::{extent, mark};

pub(super) fn find(evidence: &Evidence) -> Vec<Pinned> {
    let Evidence { object, declared, analysis, provenance, .. } = evidence;
    if object.is_linked() {
        return Vec::new();
    }
    let (mut pinned, mut referred_to) = (Vec::new(), None);
    for (id, text) in analysis.texts.iter() {
        let is_entered = |at: u32| {
            evidence.has_global_label(id.at(at)) || !text.has(at, mark::AFTER_STOP) && text.previous(at).is_some()
        };
        let functions = extent::within(&analysis.functions, id).iter().map(|function| function.entry.offset);
        let pieces = text.opaque.iter().filter(|piece| piece.content == Content::Code).map(|piece| piece.range.start);
        let labels = declared.labels_in(id, &(0..u32::MAX)).iter();
        let globals: Vec<_> =
            labels.filter(|(_, index)| object.symbols[*index as usize].global).map(|(place, _)| place.offset).collect();
        for at in functions.filter(|&at| !declared.labels_at(id.at(at)).is_empty() && !is_entered(at)).chain(pieces) {
            let Some(&symbol) = globals[..globals.partition_point(|&symbol| symbol <= at)].last() else { continue };
            let function = id.at(evidence.function_around(id.at(at)).start);
            let is_suspect = match provenance.author(object, declared, function) {
                Author::Compiler => false,
                // A compiler leaves dead blocks behind calls that do not return.
                Author::Unknown => text.has(at, mark::ENTRY | mark::AFTER_STOP),
                Author::Person => true,
            };
            if is_suspect && symbol < at && !referred_to.get_or_insert_with(|| targets(evidence)).contains(&id.at(at)) {
                pinned.push(Pinned::between(id, symbol.into(), at.into(), Reason::SymbolOffset));
            }
        }
    }
    pinned
}

/// Every place in code that the object's own code or data refers to.
fn targets(Evidence { object, analysis, .. }: &Evidence) -> HashSet<Place> {
    let mut targets = HashSet::default();
    for (id, section) in object.all_sections().filter(|(_, section)| may_hold_pointers(section)) {
        targets.extend(analysis.text(id).fixups.iter().filter_map(|fixup| object.place(id, fixup.target)));
        for (index, reloc) in section.relocs.iter().enumerate() {
            let symbol = object.symbol_of(reloc);
            let Some(holder) = symbol.section.filter(|&holder| object.is_code(holder)) else { continue };
            targets.extend(object.target(reloc, analysis.bias(id, index)).or(object.place(holder, symbol.value)));
        }
    }
    targets
}
