//! Finds the `.dwo` files of split DWARF, and decides where their new versions go.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use padfn_binfmt::{Dwo, Object, Skeleton};

/// Where an object is going.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Destination<'d> {
    /// Onto itself, and so do its `.dwo` files.
    InPlace,
    /// To this path, with `.dwo` files of its own beside it.
    File(&'d Path),
    /// To this position in the archive at this path. The loose object may live on, so its `.dwo` is not touched.
    Member(&'d Path, usize),
}

impl Destination<'_> {
    /// Nothing can go beside a device or a pipe. `/dev/stdout` counts as one, wherever it leads.
    fn has_folder(self) -> bool {
        let (Self::File(output) | Self::Member(output, _)) = self else { return true };
        output.parent() != Some(Path::new("/dev")) && output.metadata().map_or(true, |existing| existing.is_file())
    }
}

fn directory<'o>(skeleton: &Skeleton<'o>) -> &'o Path {
    skeleton.directory().and_then(|directory| directory.to_path().ok()).unwrap_or(Path::new(""))
}

/// Looks where the skeleton says, and then beside the input, as after a move of the build tree.
fn find(skeleton: &Skeleton, input: &Path) -> Option<(PathBuf, Vec<u8>)> {
    let name = skeleton.name()?.to_path().ok().filter(|_| !skeleton.is_self_contained())?;
    let candidates = [directory(skeleton).join(name), input.with_file_name(name.file_name()?)];
    let mut files = candidates
        .into_iter()
        .filter(|path| path.is_file())
        .filter_map(|path| Some((std::fs::read(&path).ok()?, path)));
    files.find(|(bytes, _)| skeleton.is_matched_by(bytes)).map(|(bytes, path)| (path, bytes))
}

/// The `.dwo` files of the object at `input`.
pub(crate) fn load(object: &Object, input: &Path) -> padfn_binfmt::Result<Vec<Dwo>> {
    Ok(plan(object, input, Destination::InPlace)?.0)
}

/// The `.dwo` files of the object at `input`, and the path that each one's new version takes.
pub(crate) fn plan(
    object: &Object,
    input: &Path,
    destination: Destination,
) -> padfn_binfmt::Result<(Vec<Dwo>, Vec<PathBuf>)> {
    let plan_one = |(nth, skeleton): (usize, &Skeleton)| {
        if !destination.has_folder() {
            return (Dwo::default(), PathBuf::new());
        }
        let (found_at, file) = find(skeleton, input).unzip();
        let extension = if nth == 0 { "dwo".into() } else { format!("{nth}.dwo") };
        let new_path = match destination {
            Destination::File(output) if skeleton.is_self_contained() => Some(output.to_owned()),
            _ if skeleton.is_self_contained() => None,
            Destination::InPlace => None,
            Destination::File(output) => Some(beside(output, &extension, found_at.as_deref())),
            Destination::Member(archive, position) => {
                Some(archive.with_added_extension(format!("{position}.{extension}")))
            }
        };
        let new_name = new_path.as_deref().map(|path| name_for(skeleton, path));
        (Dwo { file, new_name }, new_path.or(found_at).unwrap_or_default())
    };
    Ok(object.skeletons()?.iter().enumerate().map(plan_one).unzip())
}

/// `out.dwo` for `out.o`, unless that is the input's own file.
fn beside(output: &Path, extension: &str, taken: Option<&Path>) -> PathBuf {
    let path = output.with_extension(extension);
    let is_taken = path == output || taken.is_some_and(|taken| crate::files::is_same_file(&path, taken));
    if is_taken { output.with_added_extension(extension) } else { path }
}

/// A path as the skeleton is to hold it: relative to the compiler's directory where it can be.
fn name_for(skeleton: &Skeleton, path: &Path) -> Vec<u8> {
    let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let path = absolute(path);
    path.strip_prefix(absolute(directory(skeleton))).unwrap_or(&path).as_os_str().as_encoded_bytes().to_vec()
}
