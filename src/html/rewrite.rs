//! The page of a rewrite.

use std::collections::HashMap;

use padfn_binfmt::source::Lines;
use padfn_binfmt::{Function, Reason};

use super::audit::Drawing;
use super::detail::{Detail, RUNS, Side};
use super::{Entry, Page};
use crate::listing::{Listing, Path};
use crate::mca::report::{FunctionReport, PathReport, Report, Run};
use crate::survey::Origin;

/// A function as one of the two files has it.
pub(crate) type Version<'v, 'o> = (&'v Function<'v>, &'v Lines<'o>);

fn side<'r>((function, lines): Version, runs: impl Iterator<Item = &'r Run> + Clone, title: &'static str) -> Side {
    // Sections of an object share addresses. Where they do, the entry's section is meant.
    let mut ids: Vec<_> =
        function.cfg().blocks().iter().flat_map(|block| block.instructions()).map(|inst| inst.id()).collect();
    ids.sort_by_key(|id| id.place().section == function.entry().place().section);
    let by_address: HashMap<_, _> = ids.into_iter().map(|id| (function.address(id), id)).collect();
    let path = |run: &Run| Path {
        instructions: run.steps.iter().filter_map(|step| by_address.get(&step.address?).copied()).collect(),
        note: None,
    };
    let listing = Listing::new(function, &runs.clone().map(path).collect::<Vec<_>>(), lines);
    let is_cured = runs.clone().all(|run| run.stall == 0);
    Side { title, is_cured, graph: listing.into(), runs: runs.take(RUNS).map(Into::into).collect() }
}

pub(crate) fn changed(report: &FunctionReport, before: Version, after: Option<Version>) -> Entry {
    let mut sides = vec![side(before, report.paths.iter().map(|path| &path.before), "Before")];
    sides.extend(after.map(|after| side(after, report.paths.iter().map(|path| &path.after), "After")));
    let sum = |figure: fn(&PathReport) -> u64| report.paths.iter().map(figure).sum::<u64>().into();
    let cells = vec![
        report.name.clone().into(),
        sum(|path| path.before.stall),
        sum(|path| path.before.cycles),
        sum(|path| path.after.cycles),
        if report.paths.iter().any(|path| path.after.stall > 0) { "still stalls" } else { "changed" }.into(),
    ];
    let notes = (report.paths.len() > RUNS).then(|| format!("Only the {RUNS} shortest paths have timelines."));
    Entry {
        cells,
        detail: Detail {
            title: report.name.clone(),
            address: report.address,
            notes: notes.into_iter().chain(report.omissions()).collect(),
            sides,
        },
    }
}

pub(crate) fn left_alone(Drawing { mut detail, stall, .. }: Drawing, reason: Reason) -> Entry {
    detail.notes.push(format!("Left alone: {reason} [{}]", reason.code()));
    Entry { cells: vec![detail.title.clone().into(), stall.into(), ().into(), ().into(), reason.code().into()], detail }
}

pub(crate) fn page(report: &Report, objects: Vec<(Origin, Vec<Entry>)>, notes: Vec<String>) -> String {
    let totals = &report.totals;
    let mut page = Page {
        title: "padfn rewrite".into(),
        note: report.note.into(),
        totals: vec![
            ("Functions changed", totals.functions_changed.to_string()),
            ("Left alone", totals.functions_left_alone.to_string()),
            ("Bytes added", totals.bytes_added.to_string()),
            ("Paths", totals.paths.to_string()),
            ("Cycles on those paths", format!("{} → {}", totals.cycles_before, totals.cycles_after)),
            ("Stalled cycles", format!("{} → {}", totals.stall_before, totals.stall_after)),
        ],
        columns: vec!["Function", "Stall before", "Cycles before", "Cycles after", "Status"],
        lists: vec![("Messages", notes)],
        ..Page::default()
    };
    page.add_objects(objects);
    page.render()
}
