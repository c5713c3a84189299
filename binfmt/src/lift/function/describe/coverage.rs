//! The code that no pass gets to see.

use crate::Reason;
use crate::lift::Program;
use crate::lift::mark;
use crate::lift::text::{Looks, Opaque};
use crate::model::{Place, Role};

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
    pub fn unanalysed(&self) -> Vec<Unanalysed> {
        let analysis = self.analysis();
        let mut has_undecodable = vec![false; self.object.sections.len()];
        for rigid in analysis.rigid.iter().filter(|rigid| rigid.reason == Reason::Undecodable) {
            has_undecodable[rigid.section.index()] = true;
        }
        let mut found = Vec::new();
        for (id, section) in self.object.sections_with(Role::Code) {
            let (text, has_undecodable) = (analysis.text(id), has_undecodable[id.index()]);
            let entry = |start: u32, end: u32, is_undecodable| Unanalysed {
                start: id.at(start),
                size: end - start,
                section: section.label().into(),
                is_undecodable,
            };
            let first = found.len();
            found.extend(text.opaque.iter().filter_map(|Opaque { range, looks }| match looks {
                Looks::Data if has_undecodable => {
                    let runs_in = text.previous(range.start).is_some() && !text.has(range.start, mark::AFTER_STOP);
                    let start = range.clone().find(|&at| runs_in || text.has(at, mark::TARGET))?;
                    Some(entry(start, range.end, true))
                }
                Looks::Code if text.regions.holding(range.start).is_none() => {
                    Some(entry(range.start, range.end, false))
                }
                _ => None,
            }));
            // Instructions that overlap leave no gap to point at.
            if has_undecodable && !found[first..].iter().any(|piece| piece.is_undecodable) {
                found.insert(first, entry(0, section.len(), true));
            }
        }
        found
    }
}
