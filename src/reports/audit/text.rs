//! An audit for people.

use std::fmt::Write;

use padfn_passes::PadShort;
use rayon::prelude::*;

use super::{Audit, BATCH, Finding, Summary, files};
use crate::terminal::{Palette, Tone, count, printable};

/// About how many bytes of text a finding takes.
const TYPICAL_FINDING: usize = 256;

/// With `is_brief`, only the totals.
pub(crate) fn render(audit: &Audit, is_brief: bool, palette: Palette) -> String {
    let mut text = String::new();
    if audit.summary.objects == 0 && audit.unanalysed.is_empty() && !audit.errors.is_empty() {
        return text;
    }
    if audit.lists_files {
        text = files::table(audit).text(0, palette) + "\n";
    }
    if !is_brief {
        write_details(&mut text, audit, palette);
    }
    let is_clean = audit.summary.findings == audit.summary.known && audit.errors.is_empty();
    _ = writeln!(text, "{}", palette.paint(if is_clean { Tone::Good } else { Tone::Strong }, summary(audit)));
    text
}

fn write_details(text: &mut String, audit: &Audit, palette: Palette) {
    let list = |findings: &[Finding]| {
        let mut text = String::with_capacity(findings.len() * TYPICAL_FINDING);
        for of_object in findings.chunk_by(|one, next| one.origin == next.origin) {
            let origin = printable(&of_object[0].origin.to_string());
            let new = of_object.iter().filter(|finding| finding.is_new());
            new.for_each(|finding| write_finding(&mut text, &origin, finding, palette));
        }
        text
    };
    text.par_extend(audit.findings.par_chunks(BATCH).map(list));
    for gap in &audit.unanalysed {
        let (origin, label) = (printable(&gap.origin.to_string()), palette.paint(Tone::Warning, "not analysed"));
        _ = writeln!(text, "{origin}: {label}: {} [{}]", printable(&gap.describe()), gap.reason.code);
    }
}

fn write_finding(text: &mut String, origin: &str, finding: &Finding, palette: Palette) {
    let line = finding.source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
    _ = writeln!(
        text,
        "{origin}: {} at {:#x}{}: {}; {}",
        palette.paint(Tone::Strong, &finding.function),
        finding.address,
        printable(&line),
        printable(&finding.message),
        palette.paint(if finding.fixable { Tone::Warning } else { Tone::Bad }, finding.remedy()),
    );
    for step in &finding.path {
        _ = writeln!(text, "{:>10x}  {}", step.address, printable(&step.text));
    }
}

fn summary(audit: &Audit) -> String {
    let Summary { functions, functions_with_findings, findings, fixable, known, .. } = audit.summary;
    let functions = count(functions, "function");
    let noun = if audit.passes == [PadShort::NAME] { "short return" } else { "finding" };
    let mut line = match findings {
        0 => format!("no {noun}s in {functions}"),
        _ => format!("{} in {functions_with_findings} of {functions}, {fixable} fixable", count(findings, noun)),
    };
    if audit.has_baseline() {
        _ = write!(line, "; {} new, {known} in the baseline", findings - known);
    }
    if !audit.unanalysed.is_empty() {
        _ = write!(line, "; {} not analysed", count(audit.unanalysed.len(), "part"));
    }
    if !audit.errors.is_empty() {
        _ = write!(line, "; {}", count(audit.errors.len(), "error"));
    }
    line
}
