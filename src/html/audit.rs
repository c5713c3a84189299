//! The page of an audit.

use padfn_binfmt::source::Lines;
use padfn_binfmt::{Function, Program};
use padfn_passes::ShortReturn;

use super::detail::{Detail, RUNS, Side};
use super::{Entry, Page};
use crate::audit::Audit;
use crate::listing::{Listing, Path};
use crate::mca::report::{NOTE, Run};

/// A function with short returns, drawn as the input has it.
pub(crate) struct Drawing {
    pub(super) detail: Detail,
    /// The most on any of its paths.
    pub(super) stall: Option<u64>,
    pub(super) paths: usize,
}

impl Drawing {
    pub fn new(program: &Program, function: &Function, returns: Vec<ShortReturn>, lines: &Lines) -> Self {
        let simulate =
            |short: &ShortReturn| Run::along(program, &short.path.iter().map(|id| id.place()).collect::<Vec<_>>());
        let runs: Vec<_> = returns.iter().filter_map(simulate).collect();
        let paths: Vec<_> = returns.into_iter().map(Path::from).collect();
        let listing = Listing::new(function, &paths, lines);
        let (title, address) = (listing.name.clone(), listing.address);
        let drawn = runs.iter().take(RUNS).map(Into::into).collect();
        let side = Side { title: "As it stands", is_cured: false, graph: listing.into(), runs: drawn };
        let detail = Detail { title, address, notes: Vec::new(), sides: vec![side] };
        Self { detail, stall: runs.iter().map(|run| run.stall).max(), paths: paths.len() }
    }
}

/// Takes the drawings out of the audit. They are in the order of its findings.
pub(crate) fn page(audit: &mut Audit) -> String {
    let (short, others): (Vec<_>, Vec<_>) = audit.findings.iter().partition(|finding| finding.cycles.is_some());
    let mut findings = short.iter();
    let mut entry = |Drawing { mut detail, stall, paths }| {
        let own: Vec<_> = findings.by_ref().take(paths).collect();
        for finding in &own {
            let (fault, remedy) = (&finding.message, finding.remedy());
            let source = finding.source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
            detail.notes.push(format!("{:#x}{source}: {fault}; {remedy}", finding.address));
        }
        let status = match own.iter().find(|finding| finding.is_new()) {
            Some(finding) => finding.reason.as_ref().map_or("fixable", |reason| reason.code),
            None => "in baseline",
        };
        let cycles = own.iter().filter_map(|finding| finding.cycles).min();
        Entry {
            cells: vec![detail.title.clone().into(), paths.into(), cycles.into(), stall.into(), status.into()],
            detail,
        }
    };
    let drawings = std::mem::take(&mut audit.drawings).into_iter();
    let objects = drawings.map(|(origin, drawings)| (origin, drawings.into_iter().map(&mut entry).collect())).collect();

    let summary = &audit.summary;
    let totals = [
        ("Functions", summary.functions),
        ("Short functions", summary.short_functions),
        ("Short returns", short.len()),
        ("Other findings", others.len()),
        ("Fixable", summary.fixable),
        ("New", summary.findings - summary.known),
        ("Parts not analysed", audit.unanalysed.len()),
        ("Errors", audit.errors.len()),
    ];
    let gaps = audit.unanalysed.iter().map(|gap| format!("{}: {}", gap.origin, gap.describe()));
    let others = others.iter().map(|one| {
        format!("{}: {} at {:#x}: {}; {}", one.origin, one.function, one.address, one.message, one.remedy())
    });
    let mut page = Page {
        title: "padfn audit".into(),
        note: NOTE.into(),
        totals: totals
            .iter()
            .filter(|&&total| total != ("Other findings", 0))
            .map(|&(label, number)| (label, number.to_string()))
            .collect(),
        columns: vec!["Function", "Short returns", "Cycles", "Stall", "Status"],
        lists: vec![
            ("Errors", audit.errors.clone()),
            ("Other findings", others.collect()),
            ("Not analysed", gaps.collect()),
        ],
        ..Page::default()
    };
    page.add_objects(objects);
    page.render()
}
