//! Prints to the terminal. Symbols and paths are users' text, so no control character in them gets through.

use std::fmt::Display;
use std::io::{self, Write};

use crate::error::{Error, Result};

/// Text with its control characters spelled out.
pub(crate) fn printable(text: &str) -> String {
    text.chars()
        .map(|letter| if letter.is_control() { letter.escape_default().collect() } else { String::from(letter) })
        .collect()
}

/// One line on standard error.
pub(crate) fn note(message: impl Display) {
    // With standard error gone there is nowhere to say so.
    _ = writeln!(io::stderr(), "padfn: {}", printable(&message.to_string()));
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub(crate) fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error(format!("standard output: {error}"))),
        _ => Ok(()),
    }
}
