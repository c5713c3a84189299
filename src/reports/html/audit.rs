//! The page of an audit.

use std::collections::HashMap;

use serde_json::Value;

use super::detail::Subject;
use super::{Overview, Page};
use crate::reports::audit::{Audit, Finding, ObjectFindings, files};
use crate::reports::rewrite::{self, FunctionReport, MODELLED};

fn cells(function: &FunctionReport, findings: &[&Finding], is_for_atom: bool) -> Vec<Value> {
    let mut cells: Vec<Value> = vec![function.before.name.clone().into(), findings.len().into()];
    if is_for_atom {
        cells.push(findings.iter().filter_map(|finding| finding.cycles).min().into());
        cells.push(function.paths.listed.iter().map(|path| path.before.stall).max().into());
    }
    let mut new = findings.iter().filter(|finding| finding.is_new()).peekable();
    let status = match new.peek() {
        Some(_) => new.find_map(|finding| finding.reason.as_ref()).map_or("fixable", |reason| reason.code),
        None => "in baseline",
    };
    cells.push(status.into());
    cells
}

fn sentence(finding: &&Finding) -> String {
    let source = finding.source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
    format!("{:#x}{source}: {}; {}", finding.address, finding.message, finding.remedy())
}

pub(crate) fn page(audit: &Audit) -> String {
    let is_for_atom = rewrite::is_for_atom(&audit.passes);
    let mut rows = Vec::new();
    for ObjectFindings { origin, findings, functions } in &audit.objects {
        let mut by_function: HashMap<usize, Vec<&Finding>> = HashMap::new();
        audit.findings[findings.clone()].iter().for_each(|one| by_function.entry(one.index).or_default().push(one));
        for function in functions {
            let Some(own) = by_function.get(&function.index) else { continue };
            let (findings, titles) = (own.iter().map(sentence).collect(), ["As it stands", "After a rewrite"]);
            rows.push((cells(function, own, is_for_atom), Subject { origin, function, findings, titles, is_for_atom }));
        }
    }

    let summary = &audit.summary;
    let totals = [
        ("Functions", summary.functions),
        ("With findings", summary.functions_with_findings),
        ("Findings", summary.findings),
        ("Fixable", summary.fixable),
        ("New", summary.findings - summary.known),
        ("Parts not analysed", audit.unanalysed.len()),
        ("Errors", audit.errors.len()),
    ];
    let gaps = audit.unanalysed.iter().map(|gap| format!("{}: {}", gap.origin, gap.describe()));
    let mut page = Page {
        title: "padfn audit".into(),
        note: format!("Passes: {}. {}", audit.passes.join(", "), if is_for_atom { MODELLED } else { "" }),
        empty: "There are no findings.",
        totals: totals.map(|(label, number)| (label, number.to_string())).into(),
        columns: vec!["Function", "Findings"],
        overviews: Vec::from_iter(audit.lists_files.then(|| Overview { title: "Files", table: files::table(audit) })),
        lists: vec![("Errors", audit.errors.clone()), ("Not analysed", gaps.collect())],
        ..Page::default()
    };
    page.columns.extend(["Cycles", "Stall"].into_iter().filter(|_| is_for_atom).chain(["Status"]));
    page.render_functions(audit.objects.iter().map(|object| &object.origin), rows.into_iter())
}
