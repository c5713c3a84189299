//! PE programs and DLLs.

mod headers;
mod new_section;
mod read;
mod write;

pub(crate) use new_section::place;
pub(crate) use read::{read, recognise};
pub(crate) use write::overwrite;

impl From<goblin::error::Error> for crate::Error {
    fn from(error: goblin::error::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
