//! Reads inputs.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Deref;
use std::path::Path;

use crate::error::{Context, Result};
use crate::files::access::Rights;

/// The most that is read from a pipe or a device, which tell no size.
const STREAM_LIMIT: u64 = 1 << 30;

/// The bytes of an input.
pub(crate) struct Binary {
    contents: Box<dyn Deref<Target = [u8]> + Send + Sync>,
    /// `None` for a pipe or a device.
    pub rights: Option<Rights>,
}

impl Binary {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file = File::open(path)?;
            if !file.metadata()?.is_file() {
                return Self::from_stream(file);
            }
            Ok(Self { rights: Some(Rights::of(&file)?), contents: Box::new(load(file)?) })
        };
        open().about(path)
    }

    pub fn from_stream(stream: impl Read) -> io::Result<Self> {
        Ok(Self { contents: Box::new(read_stream(stream)?), rights: None })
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

pub(crate) fn is_same_file(one: &Path, other: &Path) -> bool {
    fs::canonicalize(one).is_ok_and(|one| fs::canonicalize(other).is_ok_and(|other| one == other))
}
