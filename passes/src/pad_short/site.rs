//! Decides where each short path gets its NOPs, and how many.

use std::collections::BTreeMap;

use padfn_binfmt::{Function, InstId};
use padfn_sim::Model;

use super::walk::Path;
use super::{PadShort, Policy, ShortReturn};

/// One entry for each place that needs NOPs, with the path that the policy pads for.
pub(super) fn choose(pass: &PadShort, model: &Model, function: &Function, paths: &[Path]) -> Vec<ShortReturn> {
    let mut sites: BTreeMap<InstId, Vec<ShortReturn>> = BTreeMap::new();
    for path in paths {
        let Some(position) = position(pass, function, &path.instructions) else { continue };
        let (ahead, pad_before) = (&path.instructions[..position], path.instructions[position]);
        // NOPs on either side of a detour's jump count alike.
        let earlier = ahead.iter().rev().filter_map(|&id| function.instruction(id));
        let padding = (earlier.filter(|inst| !inst.decoded().is_jmp_short_or_near()))
            .take_while(|inst| pass.is_nop(inst) && !function.is_alignment(inst.id()));
        let slots = model.issue_width() * (pass.cycles_wanted() - path.cycles);
        sites.entry(pad_before).or_default().push(ShortReturn {
            path: path.instructions.clone(),
            cycles: path.cycles,
            pad_before,
            nops: slots.saturating_sub(padding.count() as u32),
            from: ahead.last().copied().into_iter().collect(),
        });
    }
    let merge = |ways: Vec<ShortReturn>| {
        let short = || ways.iter().filter(|way| way.nops > 0);
        // No way round serves if one of them starts at the site itself.
        let has_ways = short().all(|way| !way.from.is_empty());
        let mut from: Vec<_> = short().filter(|_| has_ways).flat_map(|way| way.from.iter().copied()).collect();
        from.sort_unstable();
        from.dedup();
        let chosen =
            ways.iter().rev().max_by_key(|way| if pass.policy == Policy::Llvm { way.cycles } else { way.nops })?;
        (chosen.nops > 0).then(|| ShortReturn { from, ..chosen.clone() })
    };
    sites.into_values().filter_map(merge).collect()
}

/// The position of the instruction that the NOPs go ahead of: the last, unless that is within a Win64 epilog. LLVM pads no
/// function that has one.
pub(super) fn position(pass: &PadShort, function: &Function, path: &[InstId]) -> Option<usize> {
    let last = path.len() - 1;
    let is_jumped_to = || {
        let previous = last.checked_sub(1).and_then(|previous| function.instruction(path[previous]));
        previous.is_some_and(|jump| function.next(&jump) != Some(path[last]))
    };
    match pass.policy {
        _ if function.may_insert_before(path[last]) => Some(last),
        Policy::Llvm => None,
        // The jump gets a return of its own.
        Policy::Shortest if is_jumped_to() => Some(last),
        Policy::Shortest => Some(path.iter().rposition(|&id| function.may_insert_before(id)).unwrap_or(0)),
    }
}
