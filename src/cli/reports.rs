//! What a rewrite tells besides its summary: `--remarks`, `--report`, and the totals of the `counters` pass.

use std::path::{Path, PathBuf};

use padfn_passes::Counters;

use crate::error::{Result, Source};
use crate::files::scan::Origin;
use crate::files::{documents, streams};
use crate::library::rewrite::{ObjectResult, Treatment};
use crate::reports::counters::{Counts, render};
use crate::reports::html;
use crate::reports::record::Wanted;
use crate::reports::remarks::yaml;
use crate::reports::rewrite::{self, ObjectReport, Report};

#[derive(clap::Args)]
pub(super) struct Reports {
    /// Write the passes' remarks to this file, in LLVM's YAML
    #[arg(long, value_name = "FILE")]
    remarks: Option<PathBuf>,
    /// Write each changed function, before and after, to this file; the extension chooses HTML, JSON or text
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

impl Reports {
    pub fn wanted(&self, passes: &[String]) -> Wanted {
        Wanted {
            remarks: self.remarks.is_some(),
            report: self.report.is_some(),
            simulates: rewrite::is_for_atom(passes),
        }
    }

    pub fn is_piped(&self) -> bool {
        self.remarks.iter().chain(&self.report).any(streams::is_standard)
    }

    /// Fails if a report cannot be written, or would replace the other or one of `files`.
    pub fn check<'f>(&'f self, files: impl Iterator<Item = &'f Path> + Clone) -> Result<()> {
        self.remarks.iter().try_for_each(|path| documents::check_destination(path, files.clone()))?;
        self.report
            .iter()
            .try_for_each(|path| documents::check_destination(path, files.clone().chain(self.remarks.as_deref())))
    }

    /// `notes` are the lines that the run printed.
    pub fn write(&self, passes: &[String], parts: Vec<(&Path, ObjectResult)>, notes: Vec<String>) -> Result<()> {
        if self.remarks.is_none() && self.report.is_none() {
            // The process is about to end, which frees them far sooner.
            std::mem::forget(parts);
            return Ok(());
        }
        // The run may have made a `.dwo` file of a report's name.
        self.check(std::iter::empty())?;
        let mut inputs: Vec<_> = parts.iter().map(|&(path, _)| path).collect();
        inputs.dedup();
        let (mut remarks, mut objects) = (Vec::new(), Vec::new());
        for (path, part) in parts {
            let Treatment::Examined { records, .. } = part.treatment else { continue };
            let origin = Origin::from(Source { path, member: part.member.as_deref() });
            remarks.extend(records.remarks);
            objects.push(ObjectReport { origin, ..records.report });
        }
        if let Some(path) = &self.remarks {
            documents::save(path, yaml::write(&remarks), &inputs)?;
        }
        let Some(path) = &self.report else { return Ok(()) };
        let report = Report::new(passes, objects);
        let contents = match documents::has_extension(path, "json") {
            true => report.json(),
            false if documents::is_html(path) => html::rewrite::page(&report, notes),
            false => report.to_string(),
        };
        documents::save(path, contents, &inputs)
    }
}

/// The totals of each `counters` pass, if there is any.
pub(super) fn counters(passes: &[String], parts: &[(&Path, ObjectResult)]) -> String {
    let total = |stage: usize| {
        let mut counts = Counts::default();
        for (_, part) in parts {
            let Treatment::Examined { findings, .. } = &part.treatment else { continue };
            let remarks = findings.functions.iter().flat_map(|function| &function.remarks);
            remarks.filter(|remark| remark.stage == stage).for_each(|remark| counts.add_remark(remark));
        }
        (passes[..stage].last().map_or("input".into(), |earlier| format!("after {earlier}")), counts)
    };
    let stages: Vec<_> = (0..passes.len()).filter(|&stage| passes[stage] == Counters::NAME).map(total).collect();
    if stages.is_empty() { String::new() } else { render::stages(&stages) }
}
