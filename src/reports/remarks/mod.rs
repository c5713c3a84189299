//! Optimisation remarks: padfn's own, LLVM's and GCC's.

mod bits;
mod bitstream;
mod gcc;
pub(crate) mod yaml;

use std::sync::Arc;

use padfn_binfmt::Function;
use padfn_binfmt::FunctionNames;
use padfn_binfmt::source::Lines;
use padfn_passes::{Argument, Findings, RemarkKind};

use crate::files::documents;
use crate::reports::location::Location;

/// A few bits can name a string of any length, or unpack to one. The text of a file's remarks may come to this many times its
/// size, or 1 MiB.
const GROWTH_LIMIT: usize = 256;

fn text_limit(file: &[u8]) -> usize {
    file.len().max(1 << 20).saturating_mul(GROWTH_LIMIT)
}

/// One remark. A bitstream names each string once, however many remarks use it, and so they are shared here too.
#[derive(Debug, Clone, Default)]
pub(crate) struct Record {
    pub kind: Kind,
    pub pass: Arc<str>,
    pub name: Arc<str>,
    pub function: Arc<str>,
    pub position: Option<Position>,
    /// How often its code ran, if the compiler had a profile.
    pub hotness: Option<u64>,
    /// It is from GCC, whose passes have other names than LLVM's and state no factors.
    pub is_from_gcc: bool,
    /// Keys and values. The values, joined, are the message.
    pub arguments: Vec<(Arc<str>, Arc<str>)>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Position {
    pub file: Arc<str>,
    pub line: u32,
    pub column: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Passed,
    Missed,
    #[default]
    Analysis,
    Failure,
}

/// LLVM's types of remark, as YAML's tags. A bitstream numbers them in this order, from 1.
const TYPES: [(&str, Kind); 6] = [
    ("Passed", Kind::Passed),
    ("Missed", Kind::Missed),
    ("Analysis", Kind::Analysis),
    ("AnalysisFPCommute", Kind::Analysis),
    ("AnalysisAliasing", Kind::Analysis),
    ("Failure", Kind::Failure),
];

impl From<RemarkKind> for Kind {
    fn from(kind: RemarkKind) -> Self {
        match kind {
            RemarkKind::Passed => Self::Passed,
            RemarkKind::Missed => Self::Missed,
            _ => Self::Analysis,
        }
    }
}

impl Kind {
    pub fn tag(self) -> &'static str {
        TYPES.iter().find(|(_, kind)| *kind == self).map_or("", |(tag, _)| tag)
    }
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Yaml,
    Bitstream,
    Gcc,
}

/// Hands each remark of a file to `take`. With no format given, the first bytes tell.
pub(crate) fn read(bytes: &[u8], format: Option<Format>, take: &mut dyn FnMut(Record)) -> Result<(), String> {
    let recognised = match bytes.starts_with(bitstream::MAGIC) {
        true => Format::Bitstream,
        false if gcc::recognises(bytes) => Format::Gcc,
        false => Format::Yaml,
    };
    match format.unwrap_or(recognised) {
        Format::Gcc => gcc::read(bytes, take),
        Format::Bitstream => bitstream::read(bytes, take),
        Format::Yaml if bytes.starts_with(bitstream::MAGIC) => Err("the remarks are a bitstream, not YAML".into()),
        Format::Yaml => yaml::read(&documents::decode(bytes), take),
    }
}

/// The remarks of padfn's passes on one object.
pub(crate) fn of_passes(functions: &[Function], findings: &Findings, lines: &Lines) -> Vec<Record> {
    let record = |function: &Function, remark: &padfn_passes::Remark| Record {
        kind: remark.kind.into(),
        pass: remark.pass.into(),
        name: remark.name.into(),
        function: lines.name(function).into(),
        position: Location::near(lines, function, remark.place).map(|Location { file, line, column }| Position {
            file: file.into(),
            line,
            column,
        }),
        hotness: None,
        is_from_gcc: false,
        arguments: (remark.arguments.iter())
            .map(|argument| (if let Argument::Value(key, _) = argument { *key } else { "String" }, argument.text()))
            .map(|(key, value)| (key.into(), value.into()))
            .collect(),
    };
    let each = findings.functions.iter().flat_map(|found| found.remarks.iter().map(|remark| (found.index, remark)));
    each.map(|(index, remark)| record(&functions[index], remark)).collect()
}
