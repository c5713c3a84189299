//! What a rewrite tells besides its summary: `--remarks`, `--report`, and the totals of the `counters` pass.

use std::path::{Path, PathBuf};

use padfn_passes::Counters;

use crate::counters::{Counts, render};
use crate::error::Result;
use crate::record::{Records, Wanted};
use crate::remarks::yaml;
use crate::rewrite::{Fate, Part};
use crate::{documents, terminal};

#[derive(clap::Args)]
pub(super) struct Reports {
    /// Write the passes' remarks to this file, in LLVM's YAML
    #[arg(long, value_name = "FILE")]
    remarks: Option<PathBuf>,
}

impl Reports {
    pub fn wanted(&self) -> Wanted {
        Wanted { remarks: self.remarks.is_some() }
    }

    /// Fails if a report cannot be written, or would replace one of `files`.
    pub fn check<'f>(&self, files: impl Iterator<Item = &'f PathBuf> + Clone) -> Result<()> {
        let files = files.map(PathBuf::as_path);
        self.remarks.iter().map(Path::new).try_for_each(|path| documents::check_destination(path, files.clone()))
    }

    pub fn write(&self, passes: &[String], parts: Vec<Part>) -> Result<()> {
        print_counters(passes, &parts)?;
        let records = parts.into_iter().filter_map(|part| match part.fate {
            Fate::Examined { records, .. } => Some(records),
            _ => None,
        });
        let records: Vec<Records> = records.collect();
        if let Some(path) = &self.remarks {
            documents::save(path, yaml::write(records.iter().flat_map(|records| &records.remarks)))?;
        }
        Ok(())
    }
}

fn print_counters(passes: &[String], parts: &[Part]) -> Result<()> {
    let total = |stage: usize| {
        let mut counts = Counts::default();
        for part in parts {
            let Fate::Examined { findings, .. } = &part.fate else { continue };
            let remarks = findings.functions.iter().flat_map(|function| &function.remarks);
            remarks.filter(|remark| remark.stage == stage).for_each(|remark| counts.add_remark(remark));
        }
        (passes[..stage].last().map_or("input".into(), |earlier| format!("after {earlier}")), counts)
    };
    let stages: Vec<_> = (0..passes.len()).filter(|&stage| passes[stage] == Counters::NAME).map(total).collect();
    if stages.is_empty() { Ok(()) } else { terminal::print(&render::stages(&stages)) }
}
