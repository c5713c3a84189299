//! Tells the user what a rewrite left alone, and what it did.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use padfn_binfmt::{Foreign, Reason};
use padfn_passes::{FunctionRemarks, Statistics};

use crate::error::Source;
use crate::library::rewrite::{ObjectResult, Treatment};
use crate::terminal::{count, printable};

/// A function that was left alone.
pub(crate) struct Refusal {
    source: String,
    function: String,
    reason: Reason,
}

/// What there is to say about one input.
#[derive(Default)]
pub(crate) struct Summary {
    /// One line for each kind of thing that was not padded.
    pub notes: Vec<String>,
    /// Whether something that needs an edit, or may, did not get it.
    pub is_incomplete: bool,
    pub statistics: Statistics,
    pub refusals: Vec<Refusal>,
}

/// Names a whole file, its one member of some kind, or the first of several.
fn subject(path: &Path, parts: &[&ObjectResult]) -> String {
    let first = Source { path, member: parts[0].member.as_deref() };
    if parts.len() == 1 { first.to_string() } else { format!("{first} and {}", count(parts.len() - 1, "other member")) }
}

impl Summary {
    pub fn new(path: &Path, parts: &[ObjectResult]) -> Self {
        let mut summary = Self::default();
        let mut foreign: BTreeMap<&Foreign, Vec<&ObjectResult>> = BTreeMap::new();
        let mut fat = Vec::new();
        for part in parts {
            match &part.treatment {
                Treatment::PassedThrough(kind) => foreign.entry(kind).or_default().push(part),
                Treatment::Examined { findings, is_fat_lto, dropped_debug_link, .. } => {
                    if *dropped_debug_link {
                        let note = "code has moved, so the output no longer links to the separate debug file";
                        summary.notes.push(format!("{}: {note}", path.display()));
                    }
                    fat.extend(is_fat_lto.then_some(part));
                    summary.statistics += &findings.statistics;
                    summary.refusals.extend(findings.functions.iter().filter_map(
                        |FunctionRemarks { name, left_alone, .. }| {
                            let source = || Source { path, member: part.member.as_deref() }.to_string();
                            left_alone.map(|reason| Refusal { source: source(), function: name.clone(), reason })
                        },
                    ));
                }
            }
        }
        summary.is_incomplete = !summary.refusals.is_empty() || foreign.keys().any(|kind| kind.is_lto());
        for (kind, parts) in foreign {
            summary.notes.push(format!("{}: passed through, nothing padded: {kind}", subject(path, &parts)));
        }
        if !fat.is_empty() {
            let advice = "an LTO link makes the code anew, without the padding";
            summary.notes.push(format!("{}: warning: fat LTO object (-flto): {advice}", subject(path, &fat)));
        }
        summary.notes.extend(match summary.refusals.as_slice() {
            [] => None,
            [only] => {
                Some(format!("{}: left {} alone: {} [{}]", only.source, only.function, only.reason, only.reason.code()))
            }
            all => {
                let reasons: Vec<_> = summary
                    .statistics
                    .left_alone
                    .iter()
                    .map(|(reason, number)| format!("{number} {}", reason.code()))
                    .collect();
                Some(format!(
                    "{}: left {} alone ({}); --stats lists them",
                    path.display(),
                    count(all.len(), "function"),
                    reasons.join(", ")
                ))
            }
        });
        summary
    }
}

/// The text of `--stats`, for all inputs together.
pub(crate) fn statistics(summaries: &[Summary]) -> String {
    let mut total = Statistics::default();
    summaries.iter().for_each(|summary| total += &summary.statistics);
    let mut text = String::new();
    let mut row = |number: &dyn std::fmt::Display, label: &str| _ = writeln!(text, "{number:>8}  {label}");
    row(&total.functions, "functions");
    row(&total.functions_changed, "functions changed");
    for ((pass, name), number) in &total.counts {
        row(number, &format!("{name} ({pass})"));
    }
    row(&total.bytes_added, "bytes added");
    row(&total.branches_widened, "branches widened");
    if let Some(tenths) = (total.code_bytes_covered * 1000).checked_div(total.code_bytes) {
        row(&total.functions_moved, "functions moved");
        row(&total.detours, "detours");
        row(
            &format!("{}.{}%", tenths / 10, tenths % 10),
            &format!("of {} bytes of linked code covered", total.code_bytes),
        );
    }
    row(&total.left_alone.values().sum::<u64>(), "functions left alone");
    for (reason, number) in &total.left_alone {
        row(number, &format!("  {}: {reason}", reason.code()));
        for refusal in
            summaries.iter().flat_map(|summary| &summary.refusals).filter(|refusal| refusal.reason == *reason)
        {
            row(&"", &printable(&format!("    {}: {}", refusal.source, refusal.function)));
        }
    }
    text
}
