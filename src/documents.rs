//! The files that are no binaries: reports going out, and baselines, remarks and sources coming in.

use std::borrow::Cow;
use std::path::Path;

use serde::Serialize;

use crate::error::{Context, Result};
use crate::files::{self, OutputFile};
use crate::{streams, terminal};

/// UTF-8, or what a byte-order mark says.
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Writes a report, whole or not at all. `-` is standard output.
pub(crate) fn save(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    if streams::is_standard(path) {
        return terminal::print(&contents);
    }
    let permissions = path.metadata().map(|old| old.permissions()).or_else(|_| streams::new_permissions(false));
    let report = OutputFile { path: path.into(), pieces: vec![contents.as_ref().into()] };
    files::write(&[report], &permissions.about(path)?)
}

/// Fails, before any work is done, if a report has no folder to go to or would take the place of one of `others`.
pub(crate) fn check_destination(report: &Path, others: impl IntoIterator<Item: AsRef<Path>>) -> Result<()> {
    let absolute = std::path::absolute(report).about(report)?;
    if absolute.is_dir() || absolute.parent().is_some_and(|folder| !folder.is_dir()) {
        return Err("a report needs a file's name in a folder that exists").about(report);
    }
    let is_device = report.metadata().is_ok_and(|existing| !existing.is_file());
    let is_same = |other: &Path| {
        std::path::absolute(other).is_ok_and(|other| other == absolute) || files::is_same_file(report, other)
    };
    if !is_device && others.into_iter().any(|other| is_same(other.as_ref())) {
        return Err("the report would overwrite another file of this run").about(report);
    }
    Ok(())
}

pub(crate) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

pub(crate) fn is_html(path: &Path) -> bool {
    has_extension(path, "html") || has_extension(path, "htm")
}

/// Indented JSON, with a newline at its end.
pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("reports have strings for keys") + "\n"
}
