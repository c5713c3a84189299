//! Finds the files in which a program or library keeps a checksum of itself. It fails its self-test once they disagree.
//!
//! | File | Checks | Read by |
//! |---|---|---|
//! | `libx.chk` | `libx.so`, `libx.dll` | NSS |
//! | `.NAME.hmac`, `NAME.hmac` | `NAME` | The FIPS builds of OpenSSL, libgcrypt and GnuTLS, and fipscheck |
//!
//! An `.hmac` file may also lie in a folder of such files, and GnuTLS's names further libraries in lines of `path = ...`.
//! The name may be that of a link to the file, such as a library's soname.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use bstr::ByteSlice;

use crate::files::documents::has_extension;
use crate::files::output::destination;

/// The folders of `.hmac` files, within the checked file's own folder or within one of [`LIBRARY_FOLDERS`].
const HMAC_FOLDERS: [&str; 4] = ["fipscheck", "hmaccalc", "libkcapi", ".hmac"];
/// Relative to the checked file's folder: `/usr/bin/ssh` has `/usr/lib64/fipscheck/ssh.hmac`.
const LIBRARY_FOLDERS: [&str; 5] = [".", "../lib", "../lib64", "../lib/x86_64-linux-gnu", "../lib/i386-linux-gnu"];
/// What NSS replaces by `.chk`.
const LIBRARY_EXTENSIONS: [&str; 3] = ["so", "dll", "DLL"];
/// A longer file is no list of checksums.
const LONGEST_LIST: u64 = 1 << 16;

/// For each checked file, by its real path, the file that holds its checksum.
type Checked = HashMap<PathBuf, PathBuf>;

/// What is known of each folder. A run lists a folder once.
#[derive(Default)]
pub(crate) struct Checksums(Mutex<HashMap<PathBuf, Checked>>);

impl Checksums {
    /// The file that holds a checksum for what is at `path`, or for what will be written there.
    pub fn of(&self, path: &Path) -> Option<PathBuf> {
        let (real, given) = (destination(path).ok()?, std::path::absolute(path).ok()?);
        let mut folders = self.0.lock().expect("no thread panics");
        [&real, &given]
            .into_iter()
            .filter_map(|path| path.parent())
            .find_map(|folder| folders.entry(folder.into()).or_insert_with(|| checked_in(folder)).get(&real).cloned())
    }
}

fn checked_in(folder: &Path) -> Checked {
    let apart = LIBRARY_FOLDERS.iter().flat_map(|library| HMAC_FOLDERS.map(|name| folder.join(library).join(name)));
    let places = [folder.to_owned()].into_iter().chain(apart.filter_map(|place| place.canonicalize().ok()));
    let mut files: Vec<_> =
        places.filter_map(|place| fs::read_dir(place).ok()).flatten().flatten().map(|entry| entry.path()).collect();
    files.retain(|file| has_extension(file, "chk") || has_extension(file, "hmac"));
    files.sort();
    let mut checked = Checked::new();
    for file in files.iter().filter(|file| file.is_file()) {
        for real in subjects(file).iter().filter_map(|name| destination(&folder.join(name)).ok()) {
            checked.entry(real).or_insert_with(|| file.clone());
        }
    }
    checked
}

/// The names of what a file may hold a checksum for.
fn subjects(file: &Path) -> Vec<PathBuf> {
    let stem = Path::new(file.file_stem().unwrap_or_default());
    if has_extension(file, "chk") {
        // Other tools use the extension too, so it counts only for a library.
        let is_library = stem.as_os_str().as_encoded_bytes().contains_str(".so");
        let libraries = LIBRARY_EXTENSIONS.iter().map(|extension| stem.with_added_extension(extension));
        return libraries.chain(is_library.then(|| stem.into())).collect();
    }
    let name = stem.as_os_str().as_encoded_bytes();
    let is_list = file.metadata().is_ok_and(|found| found.len() <= LONGEST_LIST);
    let list = if is_list { fs::read(file).unwrap_or_default() } else { Vec::new() };
    let listed = list.lines().filter_map(|line| Some(line.strip_prefix(b"path =")?.trim_ascii()));
    let names = [name.strip_prefix(b".").unwrap_or(name)].into_iter().chain(listed);
    names.filter_map(|name| Some(name.to_path().ok()?.file_name()?.into())).collect()
}
