//! Compares a file with its rewritten form.

use std::path::Path;

use padfn_binfmt::{Archive, Input, Object};
use rayon::prelude::*;

use crate::error::{Context, Result, Source};
use crate::files::dwo;

/// Some bytes, and where they are from.
#[derive(Clone, Copy)]
pub(crate) struct Side<'s> {
    pub bytes: &'s [u8],
    pub source: Source<'s>,
}

/// The differences found, at most one for each object.
pub(crate) fn compare(input: Side, output: Side) -> Result<Vec<String>> {
    let differs = |what: &dyn std::fmt::Display| Ok(vec![format!("{}: {what}", output.source)]);
    let is_member = input.source.member.is_some();
    match (Input::read(input.bytes).about(input.source)?, Input::read(output.bytes).about(output.source)?) {
        (Input::Foreign(foreign), _) if !foreign.is_lto() && !is_member => Err(foreign).about(input.source),
        (_, Input::Foreign(foreign)) if !foreign.is_lto() && !is_member => Err(foreign).about(output.source),
        (Input::Object(old), Input::Object(new)) => {
            objects(&old, input.source, &new, output.source)?.map_or(Ok(Vec::new()), |what| differs(&what))
        }
        (Input::Archive(old), Input::Archive(new)) if !is_member => {
            let names = |archive: &Archive| {
                archive.members().iter().map(|member| member.name().into_owned()).collect::<Vec<_>>()
            };
            if names(&old) != names(&new) {
                return differs(&"the members differ in their names or their order");
            }
            if old.symbols().about(input.source)? != new.symbols().about(output.source)? {
                return differs(&"the symbol index differs");
            }
            members(&old, input.source.path, &new, output.source.path)
        }
        _ if input.bytes == output.bytes => Ok(Vec::new()),
        _ => differs(&"the contents differ, and are not code that could have been padded"),
    }
}

fn objects(old: &Object, input: Source, new: &Object, output: Source) -> Result<Option<padfn_binfmt::Difference>> {
    let (old_dwos, new_dwos) = (dwo::load(old, input.path).about(input)?, dwo::load(new, output.path).about(output)?);
    padfn_binfmt::verify((old, &old_dwos), (new, &new_dwos)).about(input)
}

fn members(old: &Archive, input: &Path, new: &Archive, output: &Path) -> Result<Vec<String>> {
    let pairs = old.members().par_iter().zip(new.members());
    let outcomes = pairs.map(|(old, new)| {
        let name = old.name();
        let side = |bytes, path| Side { bytes, source: Source { path, member: Some(&name) } };
        compare(side(old.data(), input), side(new.data(), output))
    });
    Ok(outcomes.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?.concat())
}
