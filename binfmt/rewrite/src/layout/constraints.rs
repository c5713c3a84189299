//! Alignments that passes ask for. Each becomes fill whose size the rounds of placement work out.

use padfn_format::Reason;
use padfn_format::place::{Place, Side};
use padfn_ir::Constraint;
use padfn_lift::text::{Aligns, Content};
use padfn_lift::{Lifted, PinnedRanges, mark};

use crate::assembler::map::{ChangeKind, Map};
use crate::assembler::{Item, What};

/// Why no fill can go ahead of `place` for a constraint.
pub(super) fn obstacle(lifted: &Lifted, pinned: &PinnedRanges, place: Place, constraint: Constraint) -> Option<Reason> {
    let text = lifted.analysis().text(place.section);
    let is_possible = match constraint {
        Constraint::Align(_) if text.has(place.offset, mark::ENTRY) => {
            place.offset == 0 || has_fill_ahead(lifted, place) || follows_dead_code(lifted, place)
        }
        _ => lifted.may_fill_before(place),
    };
    // The linker joins the pieces of these sections into one function, and might put traps between aligned ones.
    let is_piece = matches!(lifted.object.section(place.section).name, b".init" | b".fini");
    (pinned.holding(place))
        .or((!text.has(place.offset, mark::START)).then_some(Reason::UnprovedCode))
        .or((is_piece || !is_possible).then_some(Reason::FixedSequence))
}

/// What runs straight into an entry does not count: it may be a prefix, which others find by its distance from the entry.
fn has_fill_ahead(lifted: &Lifted, place: Place) -> bool {
    let fills = &lifted.analysis().text(place.section).fills;
    fills[..fills.partition_point(|fill| fill.range.end <= place.offset)]
        .last()
        .is_some_and(|fill| fill.range.end == place.offset && fill.aligns != Aligns::Continuation)
}

/// Whether the function ahead ends in code that nothing reaches, and nothing names what lies between the two. Only its stated
/// size tells such code from data that is a prefix of the next.
fn follows_dead_code(lifted: &Lifted, entry: Place) -> bool {
    let text = lifted.analysis().text(entry.section);
    let piece = text.opaque_at(entry.offset - 1).filter(|piece| piece.content == Content::Code);
    let piece = piece.filter(|piece| lifted.is_within_stated_size(entry.section.at(piece.range.start)));
    piece.and_then(|piece| text.regions.holding(piece.range.start)).is_some_and(|region| {
        let between = region.end..entry.offset;
        !between.clone().any(|at| text.has(at, mark::NAMED)) && lifted.is_filler(entry.section, between)
    })
}

/// Adds the item for a constraint. `items` starts with the `fills` elastic fills, in order.
pub(super) fn add(lifted: &Lifted, place: Place, constraint: Constraint, items: &mut Vec<Item>, fills: usize) {
    let at = place.offset;
    let nearest = items[..fills].partition_point(|item| item.at + item.old <= at).checked_sub(1);
    let own_fill = nearest.map(|index| &mut items[index]).filter(|item| item.at + item.old == at);
    let is_entry = lifted.analysis().text(place.section).has(at, mark::ENTRY);
    match (constraint, own_fill) {
        (Constraint::Align(boundary), Some(Item { what: What::Fill { modulus, residue, .. }, .. })) => {
            if !residue.is_multiple_of(boundary) || *modulus < boundary {
                (*modulus, *residue) = (boundary.max(*modulus), 0);
            }
        }
        (Constraint::Align(_), None) if is_entry => {
            items.push(Item { at, old: 0, new: 0, what: What::Constraint(constraint, ChangeKind::Fill) });
        }
        _ => {
            // An entry and a return address stay ahead of the fill. Any other label goes behind it.
            let kind = if is_entry || lifted.follows_call(place) { ChangeKind::Insertion } else { ChangeKind::Fill };
            items.push(Item { at, old: 0, new: 0, what: What::Constraint(constraint, kind) });
        }
    }
}

/// Whether a constraint holds of a section that is aligned well enough.
pub(super) fn is_met(map: &Map, at: u32, constraint: Constraint) -> bool {
    let (start, end) = match constraint {
        Constraint::Align(_) => (map.position(at, Side::Start), map.byte(at)),
        Constraint::Avoid { start, end, .. } => (map.byte(start), map.instruction_end(end)),
    };
    constraint.shortfall(start.0.into(), end.0.into()) == 0
        || matches!(constraint, Constraint::Align(_)) && constraint.shortfall(end.0.into(), 0) == 0
}
