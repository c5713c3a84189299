//! Rewrites or verifies one file. [`rewrite()`] is that job as one call, for programs that bring their own passes.

pub(crate) mod linked;
pub(crate) mod rewrite;
pub(crate) mod verify;

use std::path::Path;

use padfn_binfmt::Foreign;
use padfn_passes::{Findings, Pipeline};

use crate::error::{Error, Result};
use crate::files::input::Binary;
use rewrite::{Job, ObjectResult, Treatment};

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
/// refused, and so is an output beside a checksum file that it would contradict.
pub fn rewrite(input: impl AsRef<Path>, output: impl AsRef<Path>, pipeline: &Pipeline) -> Result<Vec<Report>, Error> {
    let (input, output) = (input.as_ref(), output.as_ref());
    let original = Binary::open(input)?;
    let job = Job::new(pipeline);
    let mut product = rewrite::file(&original, input, output, &job)?;
    product.store(&original, input, output, &job.store)?;
    let report = |ObjectResult { member, treatment }| match treatment {
        Treatment::Examined { findings, is_fat_lto, .. } => Report { member, findings, foreign: None, is_fat_lto },
        Treatment::PassedThrough(foreign) => {
            Report { member, findings: Findings::default(), foreign: Some(foreign), is_fat_lto: false }
        }
    };
    Ok(product.parts.into_iter().map(report).collect())
}
