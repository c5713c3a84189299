//! Takes a profile by running the user's command on an instrumented copy of the file.
//!
//! Many programs find their other files from their own path, and a library its fellows through `$ORIGIN`. So the copy has the
//! input's name, in a folder where links stand for all that lies beside the input and beside the folders above it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::{ByteSlice, ByteVec};
use padfn_passes::counts::Counts;

use super::instrument::Files;
use crate::error::{Context, Error, Result};
use crate::files::input::Binary;
use crate::files::output;
use crate::library::linked::Subject;
use crate::terminal::progress;

const PLACEHOLDER: &str = "{}";
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

pub(super) fn train(files: &Files, subject: &Subject, original: &Binary, command: &[OsString]) -> Result<Counts> {
    let (input, name) = (&*files.input, Path::new(&command[0]));
    let destination = output::destination(&files.output).about(&*files.output)?;
    // The output's folder lets programs run, which one for temporary files may not.
    let beside = destination
        .parent()
        .filter(|_| !output::is_stream(&destination))
        .map_or_else(std::env::temp_dir, Path::to_path_buf);
    let scratch = tempfile::Builder::new().prefix(".padfn").tempdir_in(&beside).about(&*beside)?;
    let (profile, libraries) = (scratch.path().join("profile"), scratch.path().join("libraries"));
    let copy = mirror(input, &scratch.path().join("tree")).about(input)?;
    let (product, _) = progress::stage("instrumenting", || subject.instrument(&profile))?;
    files.store(original, &product, &copy)?;
    drop(product);

    let mut words = command.iter().map(|word| substitute(word, &copy));
    let mut child = Command::new(words.next().unwrap_or_default());
    child.args(words);
    let soname = subject.object.shared_name();
    if let Some(soname) =
        soname.and_then(|name| name.to_path().ok()?.file_name()).or(copy.file_name().filter(|_| is_library(&copy)))
    {
        std::fs::create_dir(&libraries).and_then(|()| link(&copy, &libraries.join(soname))).about(&*libraries)?;
        let old = std::env::var_os(LIBRARY_PATH).filter(|old| !old.is_empty());
        let folders = [libraries].into_iter().chain(old.iter().flat_map(std::env::split_paths));
        child.env(LIBRARY_PATH, std::env::join_paths(folders).about(&*beside)?);
    }
    super::memory::prepare_for_children();
    let status = child.status().map_err(|error| format!("the training command cannot be run: {error}")).about(name)?;
    if !status.success() {
        return Err(Error(format!("the training command failed ({status}), so nothing is written")));
    }
    if !profile.exists() {
        let advice = "name it as {} in the command; a library has to be found through LD_LIBRARY_PATH or as {}";
        return Err(format!("the training command never ran it, so nothing is written: {advice}")).about(input);
    }
    subject.counts(&[profile])
}

fn is_library(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().contains_str(".so"))
}

fn substitute(word: &OsStr, path: &Path) -> OsString {
    let replaced = Vec::from_os_str_lossy(word).replace(PLACEHOLDER, Vec::from_path_lossy(path));
    replaced.into_os_string_lossy()
}

#[cfg(unix)]
fn link(target: &Path, name: &Path) -> std::io::Result<()> {
    std::os::unix::fs::symlink(target, name)
}

#[cfg(not(unix))]
fn link(_: &Path, _: &Path) -> std::io::Result<()> {
    Err(std::io::Error::other("training needs Linux"))
}

/// Makes the folders that lead to the input again under `root`, with links for all else in them. Gives the copy's path.
fn mirror(input: &Path, root: &Path) -> std::io::Result<PathBuf> {
    std::fs::create_dir(root)?;
    let Ok(real) = std::fs::canonicalize(input) else { return Ok(root.join("program")) };
    let (mut old, mut new) = (PathBuf::new(), root.to_path_buf());
    for part in real.components().skip(1) {
        old = if old.as_os_str().is_empty() { real.components().take(1).collect() } else { old };
        std::fs::create_dir_all(&new)?;
        // A folder that cannot be listed has nothing that the program could look for there either.
        for entry in std::fs::read_dir(&old)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_name() != part.as_os_str())
        {
            let is_alias =
                entry.file_type()?.is_symlink() && std::fs::canonicalize(entry.path()).is_ok_and(|it| it == real);
            let target =
                if is_alias && real.parent() == Some(&old) { PathBuf::from(part.as_os_str()) } else { entry.path() };
            link(&target, &new.join(entry.file_name()))?;
        }
        old.push(part);
        new.push(part);
    }
    Ok(new)
}
