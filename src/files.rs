//! Reads inputs, and replaces outputs whole or not at all.

use std::borrow::Cow;
use std::fs::{self, File, Permissions};
use std::io::{self, IoSlice, Read, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Context, Result};

/// The most that is read from a pipe or a device, which tell no size.
const STREAM_LIMIT: u64 = 1 << 30;
/// A larger write makes Linux take huge pages for the file, which in a virtual machine the host often has to supply first.
const WRITE_SIZE: usize = 256 << 10;

/// The bytes of an input.
pub(crate) struct Binary {
    contents: Box<dyn Deref<Target = [u8]> + Send + Sync>,
    /// `None` for a pipe or a device.
    pub permissions: Option<Permissions>,
}

impl Binary {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file = File::open(path)?;
            let metadata = file.metadata()?;
            if !metadata.is_file() {
                return Self::from_stream(file);
            }
            Ok(Self { contents: Box::new(load(file)?), permissions: Some(metadata.permissions()) })
        };
        open().about(path)
    }

    pub fn from_stream(stream: impl Read) -> io::Result<Self> {
        Ok(Self { contents: Box::new(read_stream(stream)?), permissions: None })
    }
}

impl Deref for Binary {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.contents
    }
}

#[cfg(unix)]
#[expect(unsafe_code)]
fn load(file: File) -> io::Result<memmap2::Mmap> {
    // SAFETY: padfn replaces a file and never writes into it. Like a linker, it counts on no one else doing so while it runs.
    unsafe { memmap2::MmapOptions::new().map_copy_read_only(&file) }
}

/// Windows does not let a mapped file be replaced.
#[cfg(not(unix))]
fn load(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map(|_| bytes)
}

fn read_stream(stream: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if stream.take(STREAM_LIMIT).read_to_end(&mut bytes)? as u64 == STREAM_LIMIT {
        return Err(io::Error::other("the stream is past the limit of 1 GiB"));
    }
    Ok(bytes)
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

    /// Writes beside the destination, and tells where that is behind any symbolic link. A device is written at once.
    fn stage(&self, permissions: &Permissions, is_precious: bool) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
        if fs::metadata(&self.path).is_ok_and(|existing| !existing.is_file()) {
            return self.write_to(&File::options().write(true).open(&self.path)?).map(|()| None);
        }
        let destination = behind_links(&self.path)?;
        let folder = destination.parent().ok_or(io::ErrorKind::IsADirectory)?;
        // With the library's own way to create it, an error would name the temporary file, which means nothing to the user.
        let staged = tempfile::Builder::new().prefix(".padfn").make_in(folder, create_private)?;
        if !is_precious {
            reserve(staged.as_file(), self.pieces.iter().map(|piece| piece.len() as u64).sum());
        }
        self.write_to(staged.as_file())?;
        staged.as_file().set_permissions(permissions.clone())?;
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

/// Where a chain of symbolic links ends, even if nothing is there yet.
fn behind_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    // A loop fails in another way than this, so the walk ends.
    while let Err(error) = fs::metadata(&path) {
        if error.kind() != io::ErrorKind::NotFound {
            return Err(error);
        }
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    fs::canonicalize(path)
}

/// A new file that no one else may read until it has its permissions.
fn create_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
}

/// Writes all the files before it moves any into place.
pub(crate) fn write(files: &[OutputFile], permissions: &Permissions) -> Result<()> {
    replace(files, permissions, false)
}

/// As [`write`]. Files are precious if they cannot be made again, as when they replace their input.
pub(crate) fn replace(files: &[OutputFile], permissions: &Permissions, are_precious: bool) -> Result<()> {
    let staged = files
        .iter()
        .map(|file| file.stage(permissions, are_precious).about(&*file.path))
        .collect::<Result<Vec<_>>>()?;
    for (file, staged) in files.iter().zip(staged) {
        if let Some((temporary, destination)) = staged {
            temporary.persist(destination).map_err(|failure| failure.error).about(&*file.path)?;
        }
    }
    Ok(())
}

pub(crate) fn is_same_file(one: &Path, other: &Path) -> bool {
    fs::canonicalize(one).is_ok_and(|one| fs::canonicalize(other).is_ok_and(|other| one == other))
}
