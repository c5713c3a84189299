//! Reads bytes that are not proved to be code, and claims none of them.

use foldhash::HashSet;

use super::is_mention;
use crate::bytes::usizes;
use crate::lift::analysis::Lifter;
use crate::lift::decode::{Reader, Step, common_filler, falls_through, is_direct_branch, is_zeros, may_not_return};
use crate::lift::mark;
use crate::model::Place;

/// Whether all that control would reach from `root` decodes and fits the code that is already known.
pub(in crate::lift) fn is_plausible(lifter: &mut Lifter, root: Place) -> bool {
    let mut reader = Reader::new(lifter.object, root.section);
    let text = &lifter.found.texts[root.section];
    let mut seen = HashSet::default();
    let mut pending = vec![root.offset];
    while let Some(at) = pending.pop() {
        if text.has(at, mark::START | mark::ENTRY) || !seen.insert(at) {
            continue;
        }
        let Some(step) = reader.read(at).filter(Step::relocs_fit).filter(|_| lifter.trial_budget > 0) else {
            return false;
        };
        lifter.trial_budget -= 1;
        let collides = (step.at..step.end).any(|at| text.has(at, mark::START | mark::BODY | mark::ENTRY));
        if collides || is_zeros(&step.instruction) {
            return false;
        }
        if is_direct_branch(&step.instruction) && step.resolved_target().is_some() {
            let Some(target) = reader.destination(&step) else { return false };
            // A callee is judged when it is reached.
            pending.extend(Some(target.offset).filter(|&at| at < text.len() && !step.instruction.is_call_near()));
        }
        let stops = may_not_return(&step.instruction);
        if falls_through(&step.instruction) && !stops && !(step.is_nop() && step.end == text.len()) {
            pending.push(step.end);
        }
    }
    true
}

/// Decodes each unreached gap from its start, so that tables can be tried against the boundaries, and so that the
/// tables of nested switches are seen.
pub(in crate::lift) fn tentatively(lifter: &mut Lifter) {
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
