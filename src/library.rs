//! The main job as one call, for programs that bring their own passes.

use std::path::Path;

use padfn_binfmt::Foreign;
use padfn_passes::{Findings, Pipeline};

use crate::error::{Error, Result};
use crate::files::Binary;
use crate::record::Wanted;
use crate::rewrite::{self, Fate, Job, Part};

/// What became of one object, which is the whole input or a member of it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report {
    /// Its name, if it is a member of an archive.
    pub member: Option<String>,
    /// The passes' remarks and the statistics, with each function that was left alone.
    pub findings: Findings,
    /// What it is, if it holds no x86 machine code and was passed through.
    pub foreign: Option<Foreign>,
    /// Whether it also holds LTO code, from which an LTO link makes the machine code anew, without the edits.
    pub is_fat_lto: bool,
}

/// Runs a pipeline over an object, an archive or a linked file, as `padfn INPUT -o OUTPUT` does.
///
/// The output is verified before it is written, and appears whole or not at all. It may be the input. A signed PE image is
/// refused.
pub fn rewrite(input: impl AsRef<Path>, output: impl AsRef<Path>, pipeline: &Pipeline) -> Result<Vec<Report>, Error> {
    let (input, output) = (input.as_ref(), output.as_ref());
    let original = Binary::open(input)?;
    let job = Job { pipeline, wanted: Wanted::default(), drops_signature: false };
    let mut product = rewrite::file(&original, input, output, &job)?;
    product.store(&original, input, output)?;
    let report = |Part { member, fate }| match fate {
        Fate::Examined { findings, is_fat_lto, .. } => Report { member, findings, foreign: None, is_fat_lto },
        Fate::PassedThrough(foreign) => {
            Report { member, findings: Findings::default(), foreign: Some(foreign), is_fat_lto: false }
        }
    };
    Ok(product.parts.into_iter().map(report).collect())
}
