//! COFF objects, in the ordinary and the bigobj form.

mod read;
mod write;

pub(crate) use read::{read, recognise};
pub(crate) use write::write;
