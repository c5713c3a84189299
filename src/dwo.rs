//! Finds the `.dwo` files of split DWARF, and decides where their new versions go.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use padfn_binfmt::{Dwo, Object, Skeleton};

use crate::files::is_same_file;
use crate::output::is_stream;

/// Where an object is going.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Destination<'d> {
    /// Onto itself, and so does a `.dwo` file that is its own.
    InPlace(&'d Path),
    /// To this path, with `.dwo` files of its own beside it.
    File(&'d Path),
    /// Into the archive at this path. The loose object may live on, so its `.dwo` is not touched.
    Member(&'d Path),
}

fn directory<'o>(skeleton: &Skeleton<'o>) -> &'o Path {
    skeleton.directory().and_then(|directory| directory.to_path().ok()).unwrap_or(Path::new(""))
}

/// Where the skeleton says that its separate file is.
fn recorded(skeleton: &Skeleton) -> Option<PathBuf> {
    Some(directory(skeleton).join(skeleton.name()?.to_path().ok().filter(|_| !skeleton.is_self_contained())?))
}

/// Looks beside the input, as after a move or a copy of the build tree, and then where the skeleton says.
fn find(skeleton: &Skeleton, input: &Path) -> Option<(PathBuf, Vec<u8>)> {
    let recorded = recorded(skeleton)?;
    let mut files = [input.with_file_name(recorded.file_name()?), recorded]
        .into_iter()
        .filter(|path| path.is_file())
        .filter_map(|path| Some((std::fs::read(&path).ok()?, path)));
    files.find(|(bytes, _)| skeleton.is_matched_by(bytes)).map(|(bytes, path)| (path, bytes))
}

/// The `.dwo` files of the object at `input`.
pub(crate) fn load(object: &Object, input: &Path) -> padfn_binfmt::Result<Vec<Dwo>> {
    let load_one = |skeleton: &Skeleton| Dwo { file: find(skeleton, input).map(|(_, bytes)| bytes), new_name: None };
    Ok(object.skeletons()?.iter().map(load_one).collect())
}

/// The `.dwo` files of the object at `input`, and the path that each one's new version takes.
pub(crate) fn plan(
    object: &Object,
    input: &Path,
    destination: Destination,
) -> padfn_binfmt::Result<(Vec<Dwo>, Vec<PathBuf>)> {
    let (Destination::InPlace(output) | Destination::File(output) | Destination::Member(output)) = destination;
    let plan_one = |(nth, skeleton): (usize, &Skeleton)| {
        if is_stream(output) {
            return (Dwo::default(), PathBuf::new());
        }
        let (found_at, file) = find(skeleton, input).unzip();
        let is_found_at = |path: &Path| found_at.as_ref().is_some_and(|found_at| is_same_file(path, found_at));
        let (usual, unique) = (output.with_extension("dwo"), unique_name(output, nth));
        // Of objects that differ only in their extension, the usual name belongs to the `.o`.
        let has_usual_name = nth == 0 && output.extension().is_some_and(|extension| extension == "o");
        let path = match destination {
            Destination::File(_) if skeleton.is_self_contained() => output.to_owned(),
            _ if skeleton.is_self_contained() => return (Dwo::default(), PathBuf::new()),
            Destination::Member(_) => output.with_added_extension(format!("{:016x}.dwo", skeleton.id())),
            Destination::InPlace(_) if is_found_at(&unique) => unique,
            Destination::InPlace(_) if is_found_at(&usual) && !output.with_extension("o").exists() => usual,
            Destination::InPlace(_) if has_usual_name => usual,
            Destination::File(_) if has_usual_name && !is_found_at(&usual) => usual,
            _ => unique,
        };
        // After a move the recorded name leads nowhere, and a debugger looks for its last part.
        let keeps_name = is_found_at(&path) && recorded(skeleton).is_some_and(|old| !old.exists() || is_found_at(&old));
        (Dwo { file, new_name: (!keeps_name).then(|| name_for(skeleton, &path)) }, path)
    };
    Ok(object.skeletons()?.iter().enumerate().map(plan_one).unzip())
}

fn unique_name(output: &Path, nth: usize) -> PathBuf {
    output.with_added_extension(if nth == 0 { "dwo".into() } else { format!("{nth}.dwo") })
}

/// A path as the skeleton is to hold it: relative to the compiler's directory where it can be.
fn name_for(skeleton: &Skeleton, path: &Path) -> Vec<u8> {
    let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let path = absolute(path);
    path.strip_prefix(absolute(directory(skeleton))).unwrap_or(&path).as_os_str().as_encoded_bytes().to_vec()
}
