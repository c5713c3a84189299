//! The findings of any pass, taken from its remarks after a rewrite whose output is thrown away.

use std::cell::LazyCell;

use padfn_binfmt::source::demangle;
use padfn_binfmt::{Error, Function, Object, Program, Reason, Result};
use padfn_passes::{Argument, Findings, Remark, RemarkKind};

use super::{Cause, Finding, Step, baseline};
use crate::dwo;
use crate::error::Source;
use crate::location::{self, Location};

/// A finding for each edit, made or missed, that `is_wanted`, with its function's position.
pub(super) fn find(
    object: &Object,
    program: &Program,
    functions: &[Function],
    mut said: Findings,
    source: Source,
    is_wanted: impl Fn(&Remark) -> bool,
) -> Result<Vec<(usize, Finding)>> {
    let mut obstacle = None;
    let unsettled = said.functions.clone();
    match program.rewrite(functions, &dwo::load(object, source.path)?) {
        Ok(rewritten) => said.settle(&rewritten),
        Err(Error::Unsupported(message)) => obstacle = Some(Cause { code: "unsupported", message }),
        Err(error) => return Err(error),
    }
    let lines = LazyCell::new(|| location::lines(object, source.path));
    let mut findings = Vec::new();
    for (settled, unsettled) in said.functions.iter().zip(&unsettled) {
        let function = functions[settled.index].unedited();
        let listing = LazyCell::new(|| function.own_instructions());
        for remark in settled.remarks.iter().filter(|remark| remark.kind != RemarkKind::Analysis && is_wanted(remark)) {
            let reason = obstacle.clone().or_else(|| cause(remark));
            // Layout adds its reason to the pass's own words, or has none but its own.
            let order = |remark: &Remark| (remark.stage, remark.place);
            let own = unsettled.remarks.binary_search_by_key(&order(remark), order);
            let message = own.map_or_else(|_| "would not be aligned".into(), |own| unsettled.remarks[own].message());
            let inst = listing.binary_search_by_key(&remark.place, |inst| inst.id().place()).ok().map(|at| listing[at]);
            let (symbol, address) = (lines.name(&function), object.address(remark.place));
            let identity = baseline::fingerprint(lines.symbol(&function).as_deref(), inst.as_slice());
            let finding = Finding {
                origin: source.into(),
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
            };
            findings.push((settled.index, finding));
        }
    }
    Ok(findings)
}

/// Why an edit is not made, if it is not.
fn cause(remark: &Remark) -> Option<Cause> {
    let is_given = |reason: &&Reason| remark.arguments.contains(&Argument::Value("Reason", reason.code().into()));
    (remark.kind == RemarkKind::Missed).then(|| match Reason::ALL.iter().find(is_given) {
        Some(reason) => Cause { code: reason.code(), message: reason.to_string() },
        None => Cause { code: "declined", message: format!("{} asks for no edit here", remark.pass) },
    })
}
