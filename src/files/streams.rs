//! `-` as the name of standard input and output.

use std::io::{self, IsTerminal};
use std::path::Path;

use crate::error::{Context, Error, Result};
use crate::files::input::Binary;

pub(crate) fn is_standard(path: impl AsRef<Path>) -> bool {
    path.as_ref().as_os_str() == "-"
}

/// The bytes of a file or of standard input.
pub(crate) fn open(path: &Path) -> Result<Binary> {
    if is_standard(path) { Binary::from_stream(io::stdin()).about(path) } else { Binary::open(path) }
}

pub(crate) fn check_binary_output() -> Result<()> {
    match io::stdout().is_terminal() {
        true => Err(Error("standard output is a terminal: redirect it, or give -o a file".into())),
        false => Ok(()),
    }
}
