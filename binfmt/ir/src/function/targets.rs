//! Where a jump leads within its function.

use padfn_format::place::Place;
use padfn_lift::decode::is_call;
use padfn_lift::mark;

use super::{Function, Inst, InstId, Part};

/// Names one set of targets. Each handler of a threaded interpreter ends in a jump through the same one, so a search that
/// takes a table once for each jump is quadratic.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum TargetSet {
    /// The table that starts here.
    At(Place),
    /// No table is known: all the labels that pointers name, in the code that starts here.
    Labels(Place),
}

/// See [`Function::targets_through`].
pub(crate) fn targets_through(
    function: &Function,
    inst: &Inst,
    mut is_wanted: impl FnMut(TargetSet) -> bool,
) -> Vec<InstId> {
    let place = inst.id.place;
    let trampoline = function.first_of(place, Part::Trampoline);
    if inst.id.ahead.0 == 0 && inst.destination.is_some() && trampoline.ahead.0 > 0 {
        return vec![trampoline];
    }
    if let Some(added) = super::added::target(function, inst) {
        return vec![added];
    }
    if !inst.is_dispatch {
        let is_jump =
            !is_call(&inst.instruction) || inst.destination == Some(place.plus(inst.instruction.len() as u64));
        return inst.destination.filter(|_| is_jump).and_then(|target| function.within(target)).into_iter().collect();
    }
    let analysis = function.lifted.analysis();
    let tables = || analysis.tables_of(place..place.plus(1));
    let is_proved = |target: &Place| analysis.text(target.section).has(target.offset, mark::START);
    let wanted = tables().filter(|&table| is_wanted(TargetSet::At(table)));
    let mut places: Vec<_> =
        wanted.flat_map(|table| &analysis.tables[&table].targets).copied().filter(is_proved).collect();
    places.sort_unstable();
    places.dedup();
    if tables().next().is_none() {
        let region = analysis.text(place.section).region_around(place.offset);
        if is_wanted(TargetSet::Labels(place.section.at(region.start))) {
            places.extend(analysis.labels_of(place.section.at(region.start)..place.section.at(region.end)));
        }
    }
    places.iter().filter_map(|&target| function.within(target)).collect()
}
