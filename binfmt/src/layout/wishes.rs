//! Alignments that passes ask for. Each becomes fill whose size the rounds of placement work out.

use super::place::{Item, What};
use crate::Reason;
use crate::lift::mark;
use crate::lift::text::{Aligns, Looks};
use crate::lift::{Program, RigidRanges, Wish};
use crate::map::{ChangeKind, Map};
use crate::model::{Place, Side};

/// Why no fill can go ahead of `place` for a wish.
pub(super) fn obstacle(program: &Program, rigid: &RigidRanges, place: Place, wish: Wish) -> Option<Reason> {
    let text = program.analysis().text(place.section);
    let is_possible = match wish {
        Wish::Align(_) if text.has(place.offset, mark::ENTRY) => {
            place.offset == 0 || has_fill_ahead(program, place) || follows_dead_code(program, place)
        }
        _ => program.may_fill_before(place),
    };
    // The linker joins the pieces of these sections into one function, and might put traps between aligned ones.
    let is_piece = matches!(program.object.section(place.section).name, b".init" | b".fini");
    (rigid.holding(place))
        .or((!text.has(place.offset, mark::START)).then_some(Reason::UnprovedCode))
        .or((is_piece || !is_possible).then_some(Reason::FixedSequence))
}

/// What runs straight into an entry does not count: it may be a prefix, which others find by its distance from the entry.
fn has_fill_ahead(program: &Program, place: Place) -> bool {
    let fills = &program.analysis().text(place.section).fills;
    fills[..fills.partition_point(|fill| fill.range.end <= place.offset)]
        .last()
        .is_some_and(|fill| fill.range.end == place.offset && fill.aligns != Aligns::Continuation)
}

/// Whether the function ahead ends in code that nothing reaches, and nothing names what lies between the two. Only its stated
/// size tells such code from data that is a prefix of the next.
fn follows_dead_code(program: &Program, entry: Place) -> bool {
    let text = program.analysis().text(entry.section);
    let piece = text.opaque_at(entry.offset - 1).filter(|piece| piece.looks == Looks::Code);
    let piece = piece.filter(|piece| program.is_within_stated_size(entry.section.at(piece.range.start)));
    piece.and_then(|piece| text.regions.holding(piece.range.start)).is_some_and(|region| {
        let between = region.end..entry.offset;
        !between.clone().any(|at| text.has(at, mark::NAMED)) && program.is_filler(entry.section, between)
    })
}

/// Adds the item for a wish. `items` starts with the `fills` elastic fills, in order.
pub(super) fn add(program: &Program, place: Place, wish: Wish, items: &mut Vec<Item>, fills: usize) {
    let at = place.offset;
    let nearest = items[..fills].partition_point(|item| item.at + item.old <= at).checked_sub(1);
    let own_fill = nearest.map(|index| &mut items[index]).filter(|item| item.at + item.old == at);
    let is_entry = program.analysis().text(place.section).has(at, mark::ENTRY);
    match (wish, own_fill) {
        (Wish::Align(boundary), Some(Item { what: What::Fill { modulus, residue, .. }, .. })) => {
            if !residue.is_multiple_of(boundary) || *modulus < boundary {
                (*modulus, *residue) = (boundary.max(*modulus), 0);
            }
        }
        (Wish::Align(_), None) if is_entry => {
            items.push(Item { at, old: 0, new: 0, what: What::Wish(wish, ChangeKind::Fill) });
        }
        _ => {
            // An entry and a return address stay ahead of the fill. Any other label goes behind it.
            let kind = if is_entry || program.follows_call(place) { ChangeKind::Insertion } else { ChangeKind::Fill };
            items.push(Item { at, old: 0, new: 0, what: What::Wish(wish, kind) });
        }
    }
}

/// The size of a wish's fill, where `shift` is the growth ahead of it and `later` holds the items behind it.
pub(super) fn size(wish: Wish, at: u32, shift: i64, later: &[Item]) -> u32 {
    let (start, end) = match wish {
        Wish::Align(_) => return wish.shortfall((i64::from(at) + shift) as u64, 0),
        Wish::Avoid { start, end, .. } => (start, end),
    };
    let (mut first, mut last) = (i64::from(start) + shift, i64::from(end) + shift);
    for item in later.iter().take_while(|item| item.at < end) {
        let growth = i64::from(item.new) - i64::from(item.old);
        last += growth;
        first += if (item.at, item.kind()) < (start, ChangeKind::Resize) { growth } else { 0 };
    }
    wish.shortfall(first as u64, last as u64)
}

/// Whether a wish holds of a section that is aligned well enough.
pub(super) fn is_met(map: &Map, at: u32, wish: Wish) -> bool {
    let (start, end) = match wish {
        Wish::Align(_) => (map.position(at, Side::Start), map.byte(at)),
        Wish::Avoid { start, end, .. } => (map.byte(start), map.instruction_end(end)),
    };
    wish.shortfall(start.0.into(), end.0.into()) == 0
        || matches!(wish, Wish::Align(_)) && wish.shortfall(end.0.into(), 0) == 0
}
