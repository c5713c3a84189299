//! What a pass says about an instruction. The model is LLVM's, so that its tools can read the remarks.

use std::borrow::Cow;
use std::fmt::Display;

use padfn_binfmt::Place;

/// The sense of a remark, as in LLVM.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RemarkKind {
    /// An edit was made.
    Passed,
    /// An edit was needed and not made.
    Missed,
    /// A fact about the code.
    Analysis,
}

/// A piece of a remark's message.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Argument {
    /// Words for people.
    Text(Cow<'static, str>),
    /// A value that a program can look up by its key.
    Value(&'static str, String),
}

impl Argument {
    /// What it adds to the message.
    pub fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Value(_, text) => text,
        }
    }
}

/// Something that a pass says about one instruction.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remark {
    /// The pass. The manager fills it in.
    pub pass: &'static str,
    /// The pass's position in the pipeline, where one pass may stand twice. The manager fills it in.
    pub stage: usize,
    /// The manager turns `Passed` into `Missed` if the function's edits are refused.
    pub kind: RemarkKind,
    /// Tells the remarks of one pass apart.
    pub name: &'static str,
    /// The instruction, in the input.
    pub place: Place,
    /// The message, in pieces.
    pub arguments: Vec<Argument>,
    /// What it adds to the statistics, by name.
    pub counts: Vec<(&'static str, u64)>,
}

impl Remark {
    /// A remark with an empty message.
    pub fn new(kind: RemarkKind, name: &'static str, place: Place) -> Self {
        Self { pass: "", stage: 0, kind, name, place, arguments: Vec::new(), counts: Vec::new() }
    }

    /// A remark on an edit, with a message of plain words.
    pub fn passed(place: Place, message: String) -> Self {
        Self::new(RemarkKind::Passed, "Edit", place).text(message)
    }

    /// Adds words to the message.
    #[must_use]
    pub fn text(self, text: impl Into<Cow<'static, str>>) -> Self {
        self.with(Argument::Text(text.into()))
    }

    /// Adds a value to the message.
    #[must_use]
    pub fn value(self, key: &'static str, value: impl Display) -> Self {
        self.with(Argument::Value(key, value.to_string()))
    }

    fn with(mut self, argument: Argument) -> Self {
        // A large file has many remarks, which are kept to the end. Most have one piece, or five.
        match self.arguments.len() {
            0 => self.arguments.reserve_exact(1),
            1 => self.arguments.reserve_exact(4),
            _ => {}
        }
        self.arguments.push(argument);
        self
    }

    /// Adds to a statistic, unless the remark ends as `Missed`.
    #[must_use]
    pub fn count(mut self, name: &'static str, amount: u64) -> Self {
        self.counts.reserve_exact(1);
        self.counts.push((name, amount));
        self
    }

    /// The message, for people.
    pub fn message(&self) -> String {
        self.arguments.iter().map(Argument::text).collect()
    }
}
