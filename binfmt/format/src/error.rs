//! Why a file cannot be read or written. The caller adds the file's name.

/// A result whose error is about one input file.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What is wrong with an input.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file breaks the rules of its format.
    #[error("damaged file: {0}")]
    Damaged(String),
    /// The file may be sound, but padfn does not take it.
    #[error("{0}")]
    Unsupported(String),
    /// A pass asked for an edit that makes no sense.
    #[error("invalid edit: {0}")]
    InvalidEdit(String),
    /// The output failed the check that precedes each write. This is a fault in padfn.
    #[error("the rewritten code failed verification, which is a fault in padfn: {0}")]
    Unverified(String),
}

impl Error {
    /// Says where in the file a fault lies.
    #[doc(hidden)]
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Damaged(cause) => Self::Damaged(format!("{place}: {cause}")),
            other => other,
        }
    }
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<gimli::Error> for Error {
    fn from(error: gimli::Error) -> Self {
        use gimli::Error::{UnknownForm, UnknownUnitType, UnknownVersion};
        match error {
            UnknownForm(..) | UnknownUnitType(..) | UnknownVersion(..) => Self::Unsupported(error.to_string()),
            _ => Self::Damaged(error.to_string()),
        }
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! damaged {
    ($($words:tt)*) => { $crate::Error::Damaged(format!($($words)*)) };
}
#[doc(hidden)]
#[macro_export]
macro_rules! unsupported {
    ($($words:tt)*) => { $crate::Error::Unsupported(format!($($words)*)) };
}
pub use {damaged, unsupported};
