//! Optimisation remarks in LLVM's formats: padfn's own, and any compiler's.

mod bits;
mod bitstream;
pub(crate) mod yaml;

use std::sync::Arc;

use padfn_binfmt::Function;
use padfn_binfmt::source::Lines;
use padfn_passes::{Argument, Findings, RemarkKind};

use crate::documents;
use crate::location::Location;

/// One remark. A bitstream names each string once, however many remarks use it, and so they are shared here too.
#[derive(Debug, Clone, Default)]
pub(crate) struct Record {
    pub kind: Kind,
    pub pass: Arc<str>,
    pub name: Arc<str>,
    pub function: Arc<str>,
    pub position: Option<Position>,
    /// Keys and values. The values, joined, are the message.
    pub arguments: Vec<(Arc<str>, Arc<str>)>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Position {
    pub file: Arc<str>,
    pub line: u32,
    pub column: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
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

impl Kind {
    pub fn tag(self) -> &'static str {
        TYPES.iter().find(|(_, kind)| *kind == self).map_or("", |(tag, _)| tag)
    }
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Yaml,
    Bitstream,
}

/// Hands each remark of a file to `take`. With no format given, the first bytes tell.
pub(crate) fn read(bytes: &[u8], format: Option<Format>, take: &mut dyn FnMut(Record)) -> Result<(), String> {
    match format.unwrap_or(if bytes.starts_with(bitstream::MAGIC) { Format::Bitstream } else { Format::Yaml }) {
        Format::Bitstream => bitstream::read(bytes, take),
        Format::Yaml if bytes.starts_with(bitstream::MAGIC) => Err("the remarks are a bitstream, not YAML".into()),
        Format::Yaml => yaml::read(&documents::decode(bytes), take),
    }
}

/// The remarks of padfn's passes on one object.
pub(crate) fn of_passes(functions: &[Function], findings: &Findings, lines: &Lines) -> Vec<Record> {
    let record = |function: &Function, remark: &padfn_passes::Remark| Record {
        kind: match remark.kind {
            RemarkKind::Passed => Kind::Passed,
            RemarkKind::Missed => Kind::Missed,
            _ => Kind::Analysis,
        },
        pass: remark.pass.into(),
        name: remark.name.into(),
        function: lines.name(function).into(),
        position: Location::near(lines, function, remark.place).map(|Location { file, line, column }| Position {
            file: file.into(),
            line,
            column,
        }),
        arguments: (remark.arguments.iter())
            .map(|argument| (if let Argument::Value(key, _) = argument { *key } else { "String" }, argument.text()))
            .map(|(key, value)| (key.into(), value.into()))
            .collect(),
    };
    let each = findings.functions.iter().flat_map(|found| found.remarks.iter().map(|remark| (found.index, remark)));
    each.map(|(index, remark)| record(&functions[index], remark)).collect()
}
