//! The code that no pass gets to see.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::Reason;
use crate::lift::text::{Looks, Opaque};
use crate::lift::{Function, Program, mark};
use crate::model::{Place, Role, SectionId};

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

impl Program<'_> {
    /// The code that could not be analysed, in the order of the file. This analyses the whole object.
    #[doc(hidden)]
    pub fn unanalysed(&self) -> Vec<Unanalysed> {
        let entry = |section: SectionId, range: Range<u32>, is_undecodable| Unanalysed {
            start: section.at(range.start),
            size: range.end - range.start,
            section: self.object.section(section).label().into(),
            is_undecodable,
        };
        let mut found: Vec<_> =
            self.undecodable().iter().map(|(start, end)| entry(start.section, start.offset..*end, true)).collect();
        // Instructions that overlap leave no gap to point at.
        let mut unexplained = self.sections_with_undecodable_code();
        found.iter().for_each(|piece| _ = unexplained.remove(&piece.start.section));
        found.extend(unexplained.into_iter().map(|id| entry(id, 0..self.object.section(id).len(), true)));
        for (id, _) in self.object.sections_with(Role::Code) {
            let text = self.analysis().text(id);
            let is_stray =
                |piece: &&Opaque| piece.looks == Looks::Code && text.regions.holding(piece.range.start).is_none();
            found.extend(text.opaque.iter().filter(is_stray).map(|piece| entry(id, piece.range.clone(), false)));
        }
        found.sort_by_key(|piece| piece.start);
        found
    }

    fn sections_with_undecodable_code(&self) -> BTreeSet<SectionId> {
        let rigid = self.analysis().rigid.iter();
        rigid.filter(|rigid| rigid.reason == Reason::Undecodable).map(|rigid| rigid.section).collect()
    }

    /// The start and the end of each stretch that control reaches and that cannot be decoded, in order.
    fn undecodable(&self) -> &[(Place, u32)] {
        let within = |id: SectionId| {
            let text = self.analysis().text(id);
            text.opaque.iter().filter(|piece| piece.looks == Looks::Data).filter_map(move |Opaque { range, .. }| {
                let runs_in = text.previous(range.start).is_some() && !text.has(range.start, mark::AFTER_STOP);
                let start = range.clone().find(|&at| runs_in || text.has(at, mark::TARGET))?;
                Some((id.at(start), range.end))
            })
        };
        self.undecodable.get_or_init(|| self.sections_with_undecodable_code().into_iter().flat_map(within).collect())
    }
}

impl Function<'_> {
    /// Whether control reaches bytes of its own that cannot be decoded, so that [`Self::own_instructions`] lacks some.
    pub fn has_undecodable_code(&self) -> bool {
        let (all, section) = (self.program.undecodable(), self.extent.entry.section);
        !all.is_empty() && {
            let own = self.own_range();
            let later = &all[all.partition_point(|&(start, end)| start.section.at(end) <= section.at(own.start))..];
            later.first().is_some_and(|&(start, _)| start < section.at(own.end))
        }
    }
}
