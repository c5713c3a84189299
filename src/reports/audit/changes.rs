//! The findings of any pass, taken from its remarks after a rewrite whose output is thrown away.

use std::cell::LazyCell;

use padfn_binfmt::source::demangle;
use padfn_binfmt::{FunctionNames, Reason};
use padfn_passes::{Argument, Findings, Remark, RemarkKind};

use super::layout::Verdict;
use super::{Cause, Finding, Step, baseline};
use crate::files::scan::Origin;
use crate::reports::location::{self, Location};
use crate::reports::rewrite::Input;

/// A finding for each edit, made or missed, that `is_wanted`. The remarks are given as they were before layout, and after.
pub(super) fn find(
    input: Input,
    origin: &Origin,
    [unsettled, settled]: [&Findings; 2],
    verdict: &Verdict,
    is_wanted: impl Fn(&Remark) -> bool,
) -> Vec<Finding> {
    let lines = LazyCell::new(|| location::lines(input.object, input.path));
    let mut findings = Vec::new();
    for (settled, unsettled) in settled.functions.iter().zip(&unsettled.functions) {
        let function = input.functions[settled.index].unedited();
        for remark in settled.remarks.iter().filter(|remark| remark.kind != RemarkKind::Analysis && is_wanted(remark)) {
            let reason = verdict.obstacle.clone().or_else(|| cause(remark));
            // Layout adds its reason to the pass's own words, or has none but its own.
            let order = |remark: &Remark| (remark.stage, remark.place);
            let own = unsettled.remarks.binary_search_by_key(&order(remark), order);
            let message = own.map_or_else(|_| "would not be aligned".into(), |own| unsettled.remarks[own].message());
            let inst = function.input_instruction(remark.place);
            let (symbol, address) = (lines.name(&function), input.object.address(remark.place));
            let identity = baseline::fingerprint(lines.symbol(&function).as_deref(), inst.as_slice());
            findings.push(Finding {
                origin: origin.clone(),
                index: settled.index,
                pass: remark.pass,
                message,
                function: demangle(&symbol).into(),
                symbol: symbol.into(),
                section: function.section_name().into(),
                address,
                source: Location::near(&lines, &function, remark.place),
                cycles: None,
                nops: None,
                path: inst.iter().map(|inst| Step { address, text: function.text(inst) }).collect(),
                fixable: reason.is_none(),
                reason,
                fingerprint: format!("{}: {identity}", remark.pass),
                known: None,
            });
        }
    }
    findings
}

/// Why an edit is not made, if it is not.
fn cause(remark: &Remark) -> Option<Cause> {
    let is_given = |reason: &&Reason| remark.arguments.contains(&Argument::Value("Reason", reason.code().into()));
    (remark.kind == RemarkKind::Missed).then(|| match Reason::ALL.iter().find(is_given) {
        Some(&reason) => reason.into(),
        None => Cause { code: "declined", message: format!("{} asks for no edit here", remark.pass) },
    })
}
