//! Decides where each short path gets its NOPs, and how many.

use std::collections::BTreeMap;

use padfn_binfmt::{Function, Inst, InstId};
use padfn_sim::Model;

use super::walk::Path;
use super::{PadShort, Policy, ShortReturn};

/// One entry for each place that needs NOPs, with the path that the policy pads for.
pub(super) fn choose(pass: &PadShort, model: &Model, function: &Function, paths: &[Path]) -> Vec<ShortReturn> {
    let mut sites: BTreeMap<InstId, Vec<ShortReturn>> = BTreeMap::new();
    for path in paths {
        let Some(position) = position(pass, function, &path.instructions) else { continue };
        let (ahead, pad_before) = (&path.instructions[..position], path.instructions[position]);
        let slots = model.issue_width() * (pass.cycles_wanted() - path.cycles);
        sites.entry(pad_before).or_default().push(ShortReturn {
            path: path.instructions.clone(),
            cycles: path.cycles,
            pad_before,
            nops: slots.saturating_sub(padding(pass, function, ahead).len() as u32),
            from: ahead.last().copied().into_iter().collect(),
        });
    }
    let merge = |paths: Vec<ShortReturn>| {
        let short = || paths.iter().filter(|path| path.nops > 0);
        // Redirecting predecessors does not serve if one of the paths starts at the site itself.
        let have_predecessors = short().all(|path| !path.from.is_empty());
        let mut from: Vec<_> =
            short().filter(|_| have_predecessors).flat_map(|path| path.from.iter().copied()).collect();
        from.sort_unstable();
        from.dedup();
        let chosen =
            paths.iter().rev().max_by_key(|path| if pass.policy == Policy::Llvm { path.cycles } else { path.nops })?;
        (chosen.nops > 0).then(|| ShortReturn { from, ..chosen.clone() })
    };
    sites.into_values().filter_map(merge).collect()
}

/// The NOPs that already hold back the end of a path: those right ahead of it, whatever jumps of a detour come between, and
/// those of an earlier stub.
pub(super) fn padding(pass: &PadShort, function: &Function, path: &[InstId]) -> Vec<Inst> {
    let path: Vec<_> = path.iter().filter_map(|&id| function.instruction(id)).collect();
    let is_jump = |inst: &Inst| inst.decoded().is_jmp_short_or_near();
    let is_padding = |inst: &Inst| pass.is_nop(inst) && !function.is_alignment(inst.id());
    let adjacent = path.iter().rposition(|inst| !is_jump(inst) && !is_padding(inst)).map_or(0, |last| last + 1);
    // Such a stub is a jump to it, one displaced instruction, the NOPs and a jump back.
    let in_stub = |back: usize| {
        let nops = path[..back].iter().rev().take_while(|inst| inst.decoded().len() == 1 && is_padding(inst)).count();
        if path[..back - nops].iter().rev().take(2).any(is_jump) { &path[back - nops..back] } else { &[] }
    };
    let in_stubs = (0..adjacent).filter(|&nth| is_jump(&path[nth])).flat_map(in_stub);
    in_stubs.chain(path[adjacent..].iter().filter(|inst| !is_jump(inst))).copied().collect()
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
