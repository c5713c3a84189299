//! The code that no pass gets to see.

use std::collections::BTreeSet;
use std::ops::Range;

use padfn_format::Reason;
use padfn_format::model::Role;
use padfn_format::place::{Place, SectionId};
use padfn_lift::mark;
use padfn_lift::text::{Content, Opaque};

use crate::{Function, Program};

/// Bytes that are code, or look like it, and in which a pass can find nothing.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Unanalysed {
    /// The first of them.
    pub start: Place,
    /// How many they are.
    pub size: u32,
    /// The name of their section.
    pub section: String,
    /// Whether control reaches them and they cannot be decoded. If not, they decode and belong to no known function.
    pub is_undecodable: bool,
}

/// See [`Program::unanalysed`].
pub(crate) fn unanalysed(program: &Program) -> Vec<Unanalysed> {
    let entry = |section: SectionId, range: Range<u32>, is_undecodable| Unanalysed {
        start: section.at(range.start),
        size: range.end - range.start,
        section: program.lifted.object.section(section).label().into(),
        is_undecodable,
    };
    let mut found: Vec<_> = undecodable(program)
        .iter()
        .map(|Range { start, end }| entry(start.section, start.offset..end.offset, true))
        .collect();
    // Instructions that overlap leave no gap to point at.
    let mut unexplained = sections_with_undecodable_code(program);
    found.iter().for_each(|piece| _ = unexplained.remove(&piece.start.section));
    found.extend(unexplained.into_iter().map(|id| entry(id, 0..program.lifted.object.section(id).len(), true)));
    for (id, _) in program.lifted.object.sections_with(Role::Code).filter(|&(id, _)| !program.lifted.is_plt(id)) {
        let text = program.lifted.analysis().text(id);
        let is_stray =
            |piece: &&Opaque| piece.content == Content::Code && text.regions.holding(piece.range.start).is_none();
        found.extend(text.opaque.iter().filter(is_stray).map(|piece| entry(id, piece.range.clone(), false)));
    }
    found.retain(|piece| !program.lifted.is_superseded(piece.start));
    found.sort_by_key(|piece| piece.start);
    found
}

fn sections_with_undecodable_code(program: &Program) -> BTreeSet<SectionId> {
    let pinned = program.lifted.analysis().pinned.iter();
    pinned.filter(|pinned| pinned.reason == Reason::Undecodable).map(|pinned| pinned.section).collect()
}

/// Each stretch that control reaches and that cannot be decoded, in order.
fn undecodable<'a>(program: &'a Program) -> &'a [Range<Place>] {
    let within = |id: SectionId| {
        let text = program.lifted.analysis().text(id);
        text.opaque.iter().filter(|piece| piece.content == Content::Data).filter_map(move |Opaque { range, .. }| {
            let runs_in = text.previous(range.start).is_some() && !text.has(range.start, mark::AFTER_STOP);
            let start = range.clone().find(|&at| runs_in || text.has(at, mark::TARGET))?;
            Some(id.at(start)..id.at(range.end))
        })
    };
    program.undecodable.get_or_init(|| sections_with_undecodable_code(program).into_iter().flat_map(within).collect())
}

/// See [`Function::has_undecodable_code`].
pub(crate) fn has_undecodable_code(function: &Function) -> bool {
    let (all, section) = (undecodable(function.program), function.entry_place().section);
    !all.is_empty() && {
        let own = function.own_range();
        let later = &all[all.partition_point(|stretch| stretch.end <= section.at(own.start))..];
        later.first().is_some_and(|stretch| stretch.start < section.at(own.end))
    }
}
