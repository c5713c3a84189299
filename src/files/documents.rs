//! The files that are no binaries: reports going out, and baselines, remarks and sources coming in.

use std::borrow::Cow;
use std::path::Path;

use padfn_binfmt::{Foreign, Input};
use serde::Serialize;

use crate::error::{Context, Result};
use crate::files::access::{Access, Model, Rights};
use crate::files::input::Binary;
use crate::files::output::{self, Durability, OutputFile};
use crate::files::streams;
use crate::terminal;

/// UTF-8, or what a byte-order mark says.
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Writes a report, whole or not at all. `-` is standard output. No one may read it who may not read each of the `inputs`
/// that it tells of.
pub(crate) fn save(path: &Path, contents: impl AsRef<[u8]>, inputs: &[impl AsRef<Path>]) -> Result<()> {
    if streams::is_standard(path) {
        return terminal::print(&contents);
    }
    let access = Access {
        model: Rights::at(path).map_or(Model::New { is_program: false }, Model::Copied),
        limits: inputs.iter().filter_map(|input| Rights::at(input.as_ref())).collect(),
    };
    output::write(
        &[OutputFile { path: path.into(), pieces: vec![contents.as_ref().into()], access }],
        Durability::Cached,
    )
}

/// Fails, before any work is done, if a report has no folder to go to, or would take the place of machine code or of one of
/// `others`.
pub(crate) fn check_destination(report: &Path, others: impl IntoIterator<Item: AsRef<Path>>) -> Result<()> {
    if streams::is_standard(report) {
        return match others.into_iter().any(streams::is_standard) {
            true => Err("standard output cannot take two outputs of one run").about(report),
            false => Ok(()),
        };
    }
    if output::is_stream(report) && !report.is_dir() {
        return Ok(());
    }
    let Some(place) = output::destination(report).ok().filter(|place| !place.is_dir()) else {
        return Err("a report needs a file's name in a folder that exists").about(report);
    };
    if others.into_iter().any(|other| output::destination(other.as_ref()).is_ok_and(|other| other == place)) {
        return Err("the report would overwrite another file of this run").about(report);
    }
    let is_text = |old: &Binary| matches!(Input::read(old), Ok(Input::Foreign(Foreign::Unrecognised)));
    match Binary::open(report) {
        Ok(old) if !is_text(&old) => Err("the report would overwrite an object, archive or program").about(report),
        _ => Ok(()),
    }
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
