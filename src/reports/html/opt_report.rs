//! The page of `padfn opt-report`: a row for each remark, which opens its source file at the line.

use serde::Serialize;

use super::{Overview, Page};
use crate::reports::opt_report::{AnnotatedFile, AnnotatedLine, Note, Report, Source};
use crate::reports::remarks::Kind;
use crate::terminal::Palette;

#[derive(Serialize)]
struct Detail<'d> {
    title: &'d str,
    source: Vec<Line<'d>>,
}

/// Its number, its margin, its text, and for each note the kind, the pointer and the words. `draw.js` names these fields.
#[derive(Serialize)]
struct Line<'d>(u32, &'d str, &'d str, Vec<(Kind, &'d str, String)>);

impl<'d> From<&'d AnnotatedLine> for Line<'d> {
    fn from(line: &'d AnnotatedLine) -> Self {
        let notes = line.notes.iter().map(|(pointer, note)| (note.kind, &**pointer, note.text(Palette::PLAIN)));
        Self(line.number, &line.margin, &line.text, notes.collect())
    }
}

/// Each with its line.
fn notes<'f>(file: &'f AnnotatedFile) -> impl Iterator<Item = (u32, &'f Note)> {
    file.lines.iter().flat_map(|line| line.notes.iter().map(|(_, note)| (line.number, note)))
}

pub(crate) fn page(report: &Report, sources: &[Source]) -> String {
    let (files, total) = (report.annotate(sources), report.summary.total);
    let has_hotness = files.iter().flat_map(notes).any(|(_, note)| note.hotness.is_some());
    let totals = [
        ("Remarks", total.total()),
        ("Passed", total.passed),
        ("Missed", total.missed),
        ("Analysis", total.analysis),
        ("Failure", total.failure),
        ("Source files", sources.len()),
    ];
    let unread = sources.iter().filter_map(|source| source.text.as_ref().err());
    let mut page = Page {
        title: "padfn opt-report".into(),
        note: "Remarks that say the same at one place have one row.".into(),
        totals: totals.map(|(label, number)| (label, number.to_string())).into(),
        overviews: vec![
            Overview { title: "By pass", table: report.summary.by_pass() },
            Overview { title: "By file", table: report.summary.by_file() },
        ],
        columns: ["Remark", "Kind", "Pass", "Location"].into_iter().chain(has_hotness.then_some("Hotness")).collect(),
        lists: vec![("Sources that could not be read", unread.map(ToString::to_string).collect())],
        ..Page::default()
    };
    for (index, file) in files.iter().enumerate() {
        for (nth, (line, note)) in notes(file).enumerate() {
            let message = note.function_list().map_or(note.message.clone(), |list| format!("{} {list}", note.message));
            let location = if line == 0 { file.name.into() } else { format!("{}:{line}", file.name) };
            let cells = [message, note.kind.tag().to_lowercase(), note.pass.to_string(), location].map(Into::into);
            page.rows.push(cells.into_iter().chain(has_hotness.then(|| note.hotness.into())).collect());
            page.targets.push((index, nth));
        }
    }
    let files: Vec<_> = files.iter().collect();
    page.render(&files, |&file| Detail { title: file.name, source: file.lines.iter().map(Line::from).collect() })
}
