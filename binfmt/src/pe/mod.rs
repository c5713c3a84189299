//! PE programs and DLLs.

mod read;
mod write;

pub(crate) use read::{read, recognise};
pub(crate) use write::{annex_address, overwrite};

impl From<goblin::error::Error> for crate::Error {
    fn from(error: goblin::error::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
