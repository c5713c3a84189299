//! The page of a rewrite.

use serde_json::Value;

use super::Page;
use super::detail::Subject;
use crate::reports::rewrite::{FunctionReport, MODELLED, PathReport, Report};

fn status(function: &FunctionReport) -> &'static str {
    match function.left_alone {
        Some(reason) => reason.code(),
        None if !function.is_changed => "unchanged",
        None if function.paths.listed.iter().any(|path| path.after.stall > 0) => "still stalls",
        None if function.has_moved() => "moved",
        None => "changed",
    }
}

fn cells(function: &FunctionReport, is_for_atom: bool) -> Vec<Value> {
    let pairing = function.after.as_ref().map(|after| &after.pairing);
    let mut cells: Vec<Value> = vec![
        function.before.name.clone().into(),
        pairing.map(|pairing| pairing.added()).into(),
        pairing.map(|pairing| pairing.removed()).into(),
    ];
    if is_for_atom {
        let sum = |figure: fn(&PathReport) -> u64| function.paths.listed.iter().map(figure).sum::<u64>();
        let if_changed = |figure| function.is_changed.then(|| sum(figure)).into();
        cells.push(sum(|path| path.before.stall).into());
        cells.extend([if_changed(|path| path.before.cycles), if_changed(|path| path.after.cycles)]);
    }
    cells.push(status(function).into());
    cells
}

/// `messages` are the lines that the run printed.
pub(crate) fn page(report: &Report, messages: Vec<String>) -> String {
    let (totals, is_for_atom) = (&report.totals, report.is_for_atom());
    let mut page = Page {
        title: "padfn rewrite".into(),
        note: format!("Passes: {}. {}", report.passes.join(", "), if is_for_atom { MODELLED } else { "" }),
        empty: "No function was changed or left alone.",
        totals: vec![
            ("Functions changed", totals.functions_changed.to_string()),
            ("Left alone", totals.functions_left_alone.to_string()),
        ],
        columns: vec!["Function", "Added", "Removed"],
        lists: vec![("Messages", messages)],
        ..Page::default()
    };
    page.totals.extend((totals.functions_moved > 0).then(|| ("Moved", totals.functions_moved.to_string())));
    page.totals.extend([
        ("Instructions", format!("+{} −{}", totals.instructions_added, totals.instructions_removed)),
        ("Bytes added", totals.bytes_added.to_string()),
    ]);
    if is_for_atom {
        page.totals.extend([
            ("Paths", totals.paths.to_string()),
            ("Cycles on those paths", format!("{} → {}", totals.cycles_before, totals.cycles_after)),
            ("Stalled cycles", format!("{} → {}", totals.stall_before, totals.stall_after)),
        ]);
        page.columns.extend(["Stall before", "Cycles before", "Cycles after"]);
    }
    page.columns.push("Status");

    let functions = report.objects.iter().flat_map(|object| object.functions.iter().map(|one| (&object.origin, one)));
    let rows = functions.map(|(origin, function)| {
        let findings = function.remarks.iter().map(ToString::to_string).collect();
        (cells(function, is_for_atom), Subject { origin, function, findings, titles: ["Before", "After"], is_for_atom })
    });
    page.render_functions(report.objects.iter().map(|object| &object.origin), rows)
}
