//! An error as the user sees it: the file, the archive member if any, and the cause.

use std::fmt::Display;
use std::path::Path;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file could not be read or written. The message names the file, any archive member, and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

/// A file, or a member of an archive.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Source<'s> {
    pub path: &'s Path,
    pub member: Option<&'s str>,
}

impl<'s> From<&'s Path> for Source<'s> {
    fn from(path: &'s Path) -> Self {
        Self { path, member: None }
    }
}

impl Display for Source<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.member {
            Some(member) => write!(f, "{}({member})", self.path.display()),
            None => self.path.display().fmt(f),
        }
    }
}

pub(crate) trait Context<T> {
    /// Names the file that a failure is about.
    fn about<'s>(self, source: impl Into<Source<'s>>) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn about<'s>(self, source: impl Into<Source<'s>>) -> Result<T> {
        self.map_err(|cause| Error(format!("{}: {cause}", source.into())))
    }
}
