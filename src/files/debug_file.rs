//! Finds the separate debug file or the PDB of a linked file, where debuggers look for it.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use padfn_binfmt::source::DebugLink;
use padfn_binfmt::{Object, Program};

use crate::files::input::Binary;

/// Where distributions install debug files.
const DEBUG_ROOT: &str = "/usr/lib/debug";

/// Tells the program that was read from `input` where its lines start, if a matching debug file is found. Without one, a
/// rewrite takes every instruction for the start of a line.
pub(crate) fn attach(object: &Object, program: &Program, input: &Path) {
    for link in DebugLink::all(object) {
        let mut files = paths(&link, input).into_iter().filter(|path| path.is_file());
        if files.any(|path| Binary::open(&path).is_ok_and(|file| program.attach_lines(&link, &file))) {
            return;
        }
    }
}

fn paths(link: &DebugLink, input: &Path) -> Vec<PathBuf> {
    match link {
        DebugLink::BuildId(id) => by_build_id(id).into_iter().collect(),
        DebugLink::Named { name, .. } => by_name(name, input).unwrap_or_default(),
        DebugLink::Pdb(recorded) => pdb_paths(recorded, input),
    }
}

fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{rest}.debug").into())
}

/// Beside the input, in `.debug` there, and in the same folder under the root. A symbolic link adds its target's folder.
fn by_name(name: &[u8], input: &Path) -> Option<Vec<PathBuf>> {
    let name = name.to_path().ok()?.file_name()?;
    let mut inputs: Vec<_> = [std::path::absolute(input), input.canonicalize()].into_iter().flatten().collect();
    inputs.dedup();
    let folders = inputs.iter().filter_map(|input| input.parent()).flat_map(|folder| {
        let installed = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
        [folder.to_owned(), folder.join(".debug"), installed]
    });
    Some(folders.map(|folder| folder.join(name)).collect())
}

/// A PDB is looked for beside the input, and then where it was made.
pub(crate) fn pdb_paths(recorded: &str, input: &Path) -> Vec<PathBuf> {
    let beside = recorded.rsplit(['/', '\\']).next().map(|name| input.with_file_name(name));
    // On Windows, a path that starts with two slashes would reach out to a server of the file's choosing.
    let is_local = !matches!(recorded.as_bytes(), [b'/' | b'\\', b'/' | b'\\', ..]);
    beside.into_iter().chain(is_local.then(|| recorded.into())).collect()
}
