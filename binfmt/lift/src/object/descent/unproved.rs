//! Reads bytes that are not proved to be code, and claims none of them.

use padfn_format::bytes::usizes;
use padfn_format::place::Place;

use super::is_mention;
use crate::decode::{Reader, common_filler, falls_through, is_zeros};
use crate::mark;
use crate::object::lifter::Lifter;
use crate::trial::{self, Depth};

/// Whether all that control would reach from `root` decodes and fits the code that is already known.
pub fn is_plausible(lifter: &mut Lifter, root: Place) -> bool {
    trial::read(lifter.object, &lifter.found.texts, root, Depth::FirstCall, &mut lifter.trial_budget).is_some()
}

/// Decodes each unreached gap from its start, so that tables can be tried against the boundaries, and so that the
/// tables of nested switches are seen.
pub fn tentatively(lifter: &mut Lifter) {
    for id in lifter.code_sections() {
        let mut reader = Reader::new(lifter.object, id);
        for gap in lifter.text(id).gaps() {
            let (section, mut at) = (lifter.object.section(id), gap.start);
            let plain_end =
                section.relocs.get(section.relocs.rank(at)).map_or(gap.end, |reloc| gap.end.min(reloc.offset));
            while let Some(length) = common_filler(&section.data[usizes(&(at..plain_end))]) {
                lifter.mark(id.at(at), mark::TENTATIVE);
                at += length as u32;
            }
            while let Some(step) = (at < gap.end)
                .then(|| reader.read(at))
                .flatten()
                .filter(|step| step.end <= gap.end && step.relocs_fit() && !is_zeros(&step.instruction))
            {
                lifter.mark(id.at(at), mark::TENTATIVE);
                if !falls_through(&step.instruction) {
                    lifter.mark(id.at(step.end), mark::AFTER_STOP);
                }
                if is_mention(lifter, &mut reader, &step) {
                    lifter.text_mut(id).mentions.push(at);
                }
                at = step.end;
            }
        }
    }
}
