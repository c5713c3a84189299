//! The report of a rewrite, as JSON.

use serde::{Serialize, Serializer};

use super::{FunctionReport, MODELLED, ObjectReport, Paths, RemarkReport, Report, Totals, run};
use crate::files::documents;
use crate::reports::listing::{Line, Listing};

const FORMAT: &str = "padfn-mca-report";
/// A field may be added within a version, and none is changed or dropped.
const VERSION: u32 = 1;

#[derive(Serialize)]
struct Document<'r> {
    format: &'static str,
    version: u32,
    passes: &'r [String],
    simulated: bool,
    cpu: &'static str,
    note: &'static str,
    totals: &'r Totals,
    objects: Vec<Object<'r>>,
}

#[derive(Serialize)]
struct Object<'r> {
    name: String,
    bytes_added: i64,
    functions: Vec<Changed<'r>>,
    left_alone: Vec<LeftAlone<'r>>,
}

#[derive(Serialize)]
struct Changed<'r> {
    name: &'r str,
    address: u64,
    new_address: Option<u64>,
    moved: bool,
    remarks: &'r [RemarkReport],
    before: Code<'r>,
    after: Option<Code<'r>>,
    #[serde(flatten)]
    paths: &'r Paths,
}

#[derive(Serialize)]
struct LeftAlone<'r> {
    function: &'r str,
    address: u64,
    code: &'static str,
    reason: String,
    remarks: &'r [RemarkReport],
    before: Code<'r>,
}

/// A listing, with the counterpart of each line in another, if there is another.
struct Code<'r> {
    listing: &'r Listing,
    other: Option<(&'r Listing, &'r [Option<u32>])>,
}

#[derive(Serialize)]
struct Instruction<'r> {
    address: u64,
    text: &'r str,
    #[serde(skip_serializing_if = "Option::is_none")]
    counterpart: Option<Option<u64>>,
}

impl Serialize for Code<'_> {
    /// Each instruction takes one line, which keeps a listing readable and halves the file.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let instruction = |(at, line): (usize, &Line)| {
            let counterpart = self.other.map(|(other, pairs)| pairs[at].map(|at| other.lines[at as usize].address));
            let instruction = Instruction { address: line.address, text: &line.text, counterpart };
            serde_json::value::to_raw_value(&instruction).expect("plain data")
        };
        serializer.collect_seq(self.listing.lines.iter().enumerate().map(instruction))
    }
}

impl<'r> Changed<'r> {
    fn new(function: &'r FunctionReport) -> Self {
        let (before, after) = (&function.before, function.after.as_ref());
        Self {
            name: &before.name,
            address: before.address,
            new_address: after.map(|after| after.listing.address),
            moved: function.has_moved(),
            remarks: &function.remarks,
            before: Code { listing: before, other: after.map(|after| (&after.listing, &after.pairing.old[..])) },
            after: after.map(|after| Code { listing: &after.listing, other: Some((before, &after.pairing.new)) }),
            paths: &function.paths,
        }
    }
}

impl<'r> LeftAlone<'r> {
    fn new(function: &'r FunctionReport) -> Option<Self> {
        let (reason, listing) = (function.left_alone?, &function.before);
        Some(Self {
            function: &listing.name,
            address: listing.address,
            code: reason.code(),
            reason: reason.to_string(),
            remarks: &function.remarks,
            before: Code { listing, other: None },
        })
    }
}

impl<'r> Object<'r> {
    fn new(object: &'r ObjectReport) -> Self {
        Self {
            name: object.origin.to_string(),
            bytes_added: object.bytes_added,
            functions: object.functions.iter().filter(|function| function.is_changed).map(Changed::new).collect(),
            left_alone: object.functions.iter().filter_map(LeftAlone::new).collect(),
        }
    }
}

impl Report {
    pub fn json(&self) -> String {
        let objects = self.objects.iter().map(Object::new);
        documents::json(&Document {
            format: FORMAT,
            version: VERSION,
            passes: &self.passes,
            simulated: self.is_for_atom(),
            cpu: run::CPU,
            note: MODELLED,
            totals: &self.totals,
            objects: objects.filter(|object| !object.functions.is_empty() || !object.left_alone.is_empty()).collect(),
        })
    }
}
