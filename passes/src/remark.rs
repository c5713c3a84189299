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
        // Room for the usual remark and no more: a large file has many, and they are kept to the end.
        Self { pass: "", stage: 0, kind, name, place, arguments: Vec::with_capacity(5), counts: Vec::with_capacity(2) }
    }

    /// A remark on an edit, with a message of plain words.
    pub fn passed(place: Place, message: String) -> Self {
        Self::new(RemarkKind::Passed, "Edit", place).text(message)
    }

    /// Adds words to the message.
    #[must_use]
    pub fn text(mut self, text: impl Into<Cow<'static, str>>) -> Self {
        self.arguments.push(Argument::Text(text.into()));
        self
    }

    /// Adds a value to the message.
    #[must_use]
    pub fn value(mut self, key: &'static str, value: impl Display) -> Self {
        self.arguments.push(Argument::Value(key, value.to_string()));
        self
    }

    /// Adds to a statistic, unless the remark ends as `Missed`.
    #[must_use]
    pub fn count(mut self, name: &'static str, amount: u64) -> Self {
        self.counts.push((name, amount));
        self
    }

    /// The message, for people.
    pub fn message(&self) -> String {
        self.arguments.iter().map(Argument::text).collect()
    }
}
