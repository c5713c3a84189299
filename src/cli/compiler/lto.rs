//! Tells whether a link compiles. GCC and lld compile LTO objects by themselves, with no `-flto` in the call.

use std::path::{Path, PathBuf};

use object::read::archive::ArchiveFile;
use padfn_binfmt::Input;

use super::path;
use crate::files::input::Binary;

/// Whether any of a linker's inputs is an LTO object, or an archive with one.
pub(crate) fn is_among(inputs: &[PathBuf]) -> bool {
    inputs.iter().any(|input| open(input).is_some_and(|bytes| holds_lto(input, &bytes)))
}

/// To read a pipe would take the bytes from the linker.
fn open(path: &Path) -> Option<Binary> {
    path.is_file().then(|| Binary::open(path).ok()).flatten()
}

fn holds_lto(input: &Path, bytes: &[u8]) -> bool {
    let Ok(archive) = ArchiveFile::parse(bytes) else { return is_lto(bytes) };
    archive.members().map_while(Result::ok).any(|member| match member.is_thin() {
        true => open(&input.parent().unwrap_or(input).join(path(member.name()))).is_some_and(|bytes| is_lto(&bytes)),
        false => member.data(bytes).is_ok_and(is_lto),
    })
}

fn is_lto(bytes: &[u8]) -> bool {
    match Input::read(bytes) {
        Ok(Input::Foreign(foreign)) => foreign.is_lto(),
        Ok(Input::Object(object)) => object.is_fat_lto(),
        Ok(Input::Archive(_)) | Err(_) => false,
    }
}
