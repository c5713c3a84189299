//! Reads the inputs of one run together, to find the code that one of them reaches at a distance from another's symbol.

use std::collections::HashSet;
use std::path::Path;

use padfn_binfmt::{ExternalUses, Input, Linkage, Name, Object};
use rayon::prelude::*;

use super::input::Binary;

/// The uses among the objects of some files. A file that cannot be read gives none: the command reports it in its turn.
pub(crate) fn among_files(paths: &[impl AsRef<Path> + Sync]) -> ExternalUses {
    // A pipe cannot be read twice.
    let open = |path: &Path| path.is_file().then(|| Binary::open(path).ok())?;
    let linkages: Vec<Vec<Linkage>> = (paths.par_iter())
        .map(|path| {
            let Some(file) = open(path.as_ref()) else { return Vec::new() };
            let objects = objects(&file);
            if paths.len() == 1 && objects.len() == 1 {
                return Vec::new();
            }
            objects
                .par_iter()
                .map(|bytes| {
                    Object::read(bytes).map(|object| padfn_binfmt::external::linkage(&object)).unwrap_or_default()
                })
                .collect()
        })
        .collect();
    let code = linkages.iter().flatten().flat_map(|linkage| &linkage.defined).copied().collect();
    let users =
        paths.par_iter().zip(&linkages).filter(|(_, linkages)| linkages.iter().any(|linkage| uses_any(linkage, &code)));
    let uses =
        users.filter_map(|(path, linkages)| Some(among_objects(&objects(&open(path.as_ref())?), linkages, &code)));
    uses.reduce(ExternalUses::default, ExternalUses::union)
}

/// How some objects, each with its linkage, use the code that has these names.
pub(crate) fn among_objects(objects: &[&[u8]], linkages: &[Linkage], code: &HashSet<Name>) -> ExternalUses {
    let users = objects.par_iter().zip(linkages).filter(|(_, linkage)| uses_any(linkage, code));
    let uses =
        users.filter_map(|(bytes, _)| Some(padfn_binfmt::external::external_uses(&Object::read(bytes).ok()?, code)));
    uses.reduce(ExternalUses::default, ExternalUses::union)
}

fn uses_any(linkage: &Linkage, code: &HashSet<Name>) -> bool {
    linkage.addressed.iter().any(|name| code.contains(name))
}

/// The members of an archive, or else the file itself.
fn objects(file: &[u8]) -> Vec<&[u8]> {
    match file.starts_with(&object::archive::MAGIC).then(|| Input::read(file)) {
        Some(Ok(Input::Archive(archive))) => archive.members().iter().map(|member| member.data()).collect(),
        _ => vec![file],
    }
}
