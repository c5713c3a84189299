//! Replaces outputs whole or not at all.

use std::borrow::Cow;
use std::fs::{self, File, Metadata};
use std::io::{self, IoSlice, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Context, Result};

/// A larger write makes Linux take huge pages for the file, which in a virtual machine the host often has to supply first.
const WRITE_SIZE: usize = 256 << 10;

/// Whom an output belongs to, and who may use it.
#[derive(Clone, Copy)]
pub(crate) enum Access<'m> {
    /// As for any new file, under the user's mask.
    New { is_program: bool },
    /// The permissions of the file that it was made from.
    Copied(&'m Metadata),
    /// The permissions and, where that is allowed, the owner of the file that it replaces. That one cannot be made again.
    Kept(&'m Metadata),
}

#[cfg(unix)]
impl Access<'_> {
    fn create(self, path: &Path) -> io::Result<File> {
        let mode = match self {
            Self::New { is_program: true } => 0o777,
            Self::New { is_program: false } => 0o666,
            Self::Copied(_) | Self::Kept(_) => 0o600,
        };
        std::os::unix::fs::OpenOptionsExt::mode(File::options().write(true).create_new(true), mode).open(path)
    }

    fn grant(self, file: &File) -> io::Result<()> {
        use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
        let (Self::Copied(model) | Self::Kept(model)) = self else { return Ok(()) };
        if matches!(self, Self::Kept(_)) {
            // Only root may give a file away, but anyone may choose one of their own groups.
            _ = fchown(file, None, Some(model.gid()));
            _ = fchown(file, Some(model.uid()), None);
        }
        // Set-user-ID and set-group-ID must not pass on the rights of another owner.
        let own = file.metadata()?;
        let lost = u32::from(own.uid() != model.uid()) << 11 | u32::from(own.gid() != model.gid()) << 10;
        file.set_permissions(fs::Permissions::from_mode(model.mode() & !lost))
    }
}

#[cfg(not(unix))]
impl Access<'_> {
    fn create(self, path: &Path) -> io::Result<File> {
        File::create_new(path)
    }

    fn grant(self, file: &File) -> io::Result<()> {
        match self {
            Self::New { is_program } => Ok(_ = is_program),
            Self::Copied(model) | Self::Kept(model) => file.set_permissions(model.permissions()),
        }
    }
}

/// A file to write, as pieces that follow one another.
pub(crate) struct OutputFile<'b> {
    pub path: PathBuf,
    pub pieces: Vec<Cow<'b, [u8]>>,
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
    fn stage(&self, access: Access) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
        if is_stream(&self.path) {
            return self.write_to(&File::options().append(true).open(&self.path)?).map(|()| None);
        }
        let destination = destination(&self.path)?;
        let folder = destination.parent().ok_or(io::ErrorKind::IsADirectory)?;
        // With the library's own way to create it, an error would name the temporary file, which means nothing to the user.
        let staged = tempfile::Builder::new().prefix(".padfn").make_in(folder, |path| access.create(path))?;
        if !matches!(access, Access::Kept(_)) {
            reserve(staged.as_file(), self.pieces.iter().map(|piece| piece.len() as u64).sum());
        }
        self.write_to(staged.as_file())?;
        access.grant(staged.as_file())?;
        Ok(Some((staged, destination)))
    }
}

/// Gives a file its blocks ahead of the write, which is quicker. Without them, ext4 and its like send a file to the disk before
/// they let it replace another, which guards against a power cut.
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
pub(crate) fn write(files: &[OutputFile], access: Access) -> Result<()> {
    let staged = files.iter().map(|file| file.stage(access).about(&*file.path)).collect::<Result<Vec<_>>>()?;
    for (file, staged) in files.iter().zip(staged) {
        if let Some((temporary, destination)) = staged {
            temporary.persist(destination).map_err(|failure| failure.error).about(&*file.path)?;
        }
    }
    Ok(())
}
