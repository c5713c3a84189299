//! Prints to the terminal. Symbols and paths are users' text, so no control character in them gets through.

pub(crate) mod progress;

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::sync::LazyLock;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};

use crate::error::{Error, Result};

/// Besides the control characters: those that end a line or turn the text around, and those that XML and YAML forbid.
fn is_unprintable(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Text with its control characters spelled out.
pub(crate) fn printable(text: &str) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_unprintable(letter) { shown.extend(letter.escape_default()) } else { shown.push(letter) }
    }
    shown
}

/// A number with its noun.
pub(crate) fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// What a stretch of text means, which decides its colour.
#[derive(Clone, Copy)]
pub(crate) enum Tone {
    Strong,
    Faint,
    Good,
    Warning,
    Bad,
}

/// Whether text for standard output is coloured.
#[derive(Clone, Copy)]
pub(crate) struct Palette(bool);

impl Palette {
    pub const PLAIN: Self = Self(false);

    /// Colour on a terminal, unless `NO_COLOR` forbids it or `CLICOLOR_FORCE` asks for it elsewhere.
    pub fn stdout() -> Self {
        static CHOICE: LazyLock<ColorChoice> = LazyLock::new(|| AutoStream::auto(io::stdout()).current_choice());
        Self(*CHOICE != ColorChoice::Never)
    }

    /// The text, made printable and coloured.
    pub fn paint(self, tone: Tone, text: impl Display) -> impl Display {
        let style = match tone {
            _ if !self.0 => Style::new(),
            Tone::Strong => Style::new().bold(),
            Tone::Faint => Style::new().dimmed(),
            Tone::Good => AnsiColor::Green.on_default(),
            Tone::Warning => AnsiColor::Yellow.on_default(),
            Tone::Bad => AnsiColor::Red.on_default(),
        };
        fmt::from_fn(move |f| write!(f, "{style}{}{style:#}", printable(&text.to_string())))
    }
}

/// One line on standard error.
pub(crate) fn note(message: impl Display) {
    // With standard error gone there is nowhere to say so.
    _ = writeln!(io::stderr(), "padfn: {}", printable(&message.to_string()));
}

/// Writes to standard error, for text that must keep out of an output's way.
pub(crate) fn print_aside(text: &str) {
    _ = io::stderr().write_all(text.as_bytes());
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub(crate) fn print(text: &(impl AsRef<[u8]> + ?Sized)) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error(format!("standard output: {error}"))),
        _ => Ok(()),
    }
}
