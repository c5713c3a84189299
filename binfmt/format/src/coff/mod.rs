//! COFF objects, in the ordinary and the bigobj form.

mod extend;
mod read;
mod write;

pub(crate) use extend::extend;
pub(crate) use read::{read, read_symbols, recognise};
pub(crate) use write::write;
