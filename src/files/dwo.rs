//! Finds the `.dwo` files of split DWARF, and decides where their new versions go.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use padfn_binfmt::{Dwo, Input, Object, Skeleton};
use rayon::prelude::*;

use crate::files::input::{Binary, is_same_file};
use crate::files::output::is_stream;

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

/// Where a new `.dwo` file goes.
#[derive(Default)]
pub(crate) struct Placement {
    pub path: PathBuf,
    /// The file that it is made from, unless that is the object itself.
    pub source: Option<PathBuf>,
}

/// The inputs of a run that need each split unit, by the unit's identifier.
///
/// An object, its copy in an archive and a program that was linked from it all name one `.dwo` file. No input replaces a
/// file that another one needs. This is settled before anything is written, so the order of the inputs does not matter.
#[derive(Default)]
pub(crate) struct Users(HashMap<u64, Vec<PathBuf>>);

impl Users {
    pub fn find(inputs: &[&Path], outputs: &[&Path]) -> Self {
        let has_dwo = |output: &&Path| output.with_extension("dwo").exists() || unique_name(output, 0).exists();
        let mut users = Self::default();
        if inputs.len() > 1 && outputs.iter().any(has_dwo) {
            // To read a pipe would use it up. What cannot be read fails later, when its turn comes.
            let ids = |input: &&Path| {
                input.is_file().then(|| Binary::open(input).ok()).flatten().map(|file| needed_by(&file))
            };
            for (input, ids) in inputs.iter().zip(inputs.par_iter().map(ids).collect::<Vec<_>>()) {
                ids.into_iter().flatten().for_each(|id| users.0.entry(id).or_default().push(input.into()));
            }
        }
        users
    }

    /// Whether an input other than `input` needs the file at `path`.
    fn is_needed_elsewhere(&self, path: &Path, input: &Path) -> bool {
        let ids = || padfn_binfmt::dwo::split_unit_ids(&Object::read(&Binary::open(path).ok()?).ok()?).ok();
        let ids = (!self.0.is_empty() && path.is_file()).then(ids).flatten().unwrap_or_default();
        ids.iter().filter_map(|id| self.0.get(id)).flatten().any(|user| !is_same_file(user, input))
    }
}

/// The identifiers of the split units that a file needs.
fn needed_by(file: &[u8]) -> Vec<u64> {
    let of_object =
        |bytes| Object::read(bytes).and_then(|object| padfn_binfmt::dwo::skeleton_ids(&object)).unwrap_or_default();
    match Input::read(file) {
        Ok(Input::Archive(archive)) => archive.members().iter().flat_map(|member| of_object(member.data())).collect(),
        Ok(Input::Object(object)) => padfn_binfmt::dwo::skeleton_ids(&object).unwrap_or_default(),
        Ok(Input::Foreign(_)) | Err(_) => Vec::new(),
    }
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
    Ok(padfn_binfmt::dwo::skeletons(object)?.iter().map(load_one).collect())
}

/// The `.dwo` files of the object at `input`, and where each one's new version goes.
pub(crate) fn plan(
    object: &Object,
    input: &Path,
    destination: Destination,
    users: &Users,
) -> padfn_binfmt::Result<(Vec<Dwo>, Vec<Placement>)> {
    let (Destination::InPlace(output) | Destination::File(output) | Destination::Member(output)) = destination;
    let plan_one = |(nth, skeleton): (usize, &Skeleton)| {
        if is_stream(output) {
            return Default::default();
        }
        let (found_at, file) = find(skeleton, input).unzip();
        let is_found_at = |path: &Path| found_at.as_ref().is_some_and(|found_at| is_same_file(path, found_at));
        let (usual, unique) = (output.with_extension("dwo"), unique_name(output, nth));
        // Of objects that differ only in their extension, the usual name belongs to the `.o`.
        let has_usual_name = nth == 0 && output.extension().is_some_and(|extension| extension == "o");
        let by_id = output.with_added_extension(format!("{:016x}.dwo", skeleton.id()));
        let path = match destination {
            Destination::File(_) if skeleton.is_self_contained() => output.to_owned(),
            _ if skeleton.is_self_contained() => return Default::default(),
            Destination::Member(_) => by_id.clone(),
            Destination::InPlace(_) if is_found_at(&unique) => unique,
            Destination::InPlace(_) if is_found_at(&usual) && !output.with_extension("o").exists() => usual,
            Destination::InPlace(_) if has_usual_name => usual,
            Destination::File(_) if has_usual_name && !is_found_at(&usual) => usual,
            _ => unique,
        };
        let path = if users.is_needed_elsewhere(&path, input) && !skeleton.is_self_contained() { by_id } else { path };
        // After a move the recorded name leads nowhere, and a debugger looks for its last part.
        let keeps_name = is_found_at(&path) && recorded(skeleton).is_some_and(|old| !old.exists() || is_found_at(&old));
        (Dwo { file, new_name: (!keeps_name).then(|| name_for(skeleton, &path)) }, Placement { path, source: found_at })
    };
    Ok(padfn_binfmt::dwo::skeletons(object)?.iter().enumerate().map(plan_one).unzip())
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
