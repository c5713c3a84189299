//! Replaces outputs whole or not at all.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, IoSlice, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Context, Result};
use crate::files::access::Access;

/// A larger write makes Linux take huge pages for the file, which in a virtual machine the host often has to supply first.
const WRITE_SIZE: usize = 256 << 10;

/// A file to write, as pieces that follow one another.
pub(crate) struct OutputFile<'b> {
    pub path: PathBuf,
    pub pieces: Vec<Cow<'b, [u8]>>,
    pub access: Access,
}

/// What a power cut may cost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    /// The output, which can be made again.
    Cached,
    /// Nothing: the output replaces the only copy of its input, so it reaches the disk before it takes that one's name.
    Synced,
}

impl OutputFile<'_> {
    fn write_to(&self, mut file: &File) -> io::Result<()> {
        let mut chunks: Vec<_> =
            self.pieces.iter().flat_map(|piece| piece.chunks(WRITE_SIZE)).map(IoSlice::new).collect();
        let mut rest = &mut chunks[..];
        while !rest.is_empty() {
            let mut size = 0;
            let batch = rest.iter().take_while(|chunk| {
                size += chunk.len();
                size <= WRITE_SIZE
            });
            match file.write_vectored(&rest[..batch.count()]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut rest, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Writes beside the destination, and tells where that is behind any symbolic link. A stream is written at once.
    fn stage(&self, durability: Durability) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
        if is_stream(&self.path) {
            return self.write_to(&File::options().append(true).open(&self.path)?).map(|()| None);
        }
        let destination = destination(&self.path)?;
        let folder = destination.parent().ok_or(io::ErrorKind::IsADirectory)?;
        // With the library's own way to create it, an error would name the temporary file, which means nothing to the user.
        let staged = tempfile::Builder::new().prefix(".padfn").make_in(folder, |path| self.access.create(path))?;
        reserve(staged.as_file(), self.pieces.iter().map(|piece| piece.len() as u64).sum());
        self.write_to(staged.as_file())?;
        self.access.grant(staged.as_file(), &destination)?;
        if durability == Durability::Synced {
            staged.as_file().sync_all()?;
        }
        Ok(Some((staged, destination)))
    }
}

/// Gives a file its blocks ahead of the write, which is quicker.
#[cfg(target_os = "linux")]
fn reserve(file: &File, size: u64) {
    // If this fails, the write meets the same fault or none.
    _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, size);
}

#[cfg(not(target_os = "linux"))]
fn reserve(_: &File, _: u64) {}

/// The one name of the file that a write to a path makes or replaces, behind any symbolic links. Its folder must exist.
pub(crate) fn destination(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    // A loop fails in another way than this, so the walk ends.
    while let Err(error) = fs::metadata(&path) {
        if error.kind() != io::ErrorKind::NotFound {
            return Err(error);
        }
        let Ok(target) = fs::read_link(&path) else {
            let (folder, name) = path.parent().zip(path.file_name()).ok_or(error)?;
            return Ok(fs::canonicalize(folder)?.join(name));
        };
        path.pop();
        path.push(target);
    }
    fs::canonicalize(path)
}

/// Whether a path leads to a device or a pipe, or names an open descriptor. Such a thing is written to, and not replaced.
pub(crate) fn is_stream(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|start| path.starts_with(start))
        || path.metadata().is_ok_and(|existing| !existing.is_file())
}

/// Writes all the files before it moves any into place.
pub(crate) fn write(files: &[OutputFile], durability: Durability) -> Result<()> {
    let staged = files.iter().map(|file| file.stage(durability).about(&*file.path)).collect::<Result<Vec<_>>>()?;
    for (file, staged) in files.iter().zip(staged) {
        if let Some((temporary, destination)) = staged {
            temporary.persist(destination).map_err(|failure| failure.error).about(&*file.path)?;
        }
    }
    Ok(())
}
