//! The MCA report of a rewrite: each changed function's short paths, simulated from the input's and the output's bytes.

mod paths;
mod run;
mod text;

use std::collections::{HashMap, HashSet};

use iced_x86::Mnemonic;
use padfn_binfmt::source::demangle;
use padfn_binfmt::{Function, Inst, Program};
use rayon::prelude::*;
use serde::Serialize;

use crate::terminal::count;
pub(crate) use run::{Run, Step};

/// Of the JSON. A field may be added within a version, and none is changed or dropped.
const VERSION: u32 = 1;
pub(crate) const NOTE: &str =
    "The gain is modelled, not measured: these cycles come from padfn's simulation of an in-order Atom.";
const MAX_PATHS: usize = 16;

#[derive(Serialize)]
pub(crate) struct PathReport {
    pub before: Run,
    pub after: Run,
}

#[derive(Serialize)]
pub(crate) struct FunctionReport {
    /// Its position among the input's functions.
    #[serde(skip)]
    pub index: usize,
    pub name: String,
    /// In the input.
    pub address: u64,
    /// Those that stalled or have changed, shortest first.
    pub paths: Vec<PathReport>,
    /// There are more of them than are listed, or longer paths were not searched.
    pub more_paths: bool,
    /// Paths of which it is not known whether they stall.
    pub paths_not_simulated: usize,
}

/// Atom lacks an instruction of a path, or the path cannot be followed through the output.
struct NotSimulated;

#[derive(Serialize)]
pub(crate) struct LeftAlone {
    pub function: String,
    pub code: &'static str,
    pub reason: String,
}

/// An object, a member of an archive, or a linked file.
#[derive(Serialize)]
pub(crate) struct ObjectReport {
    pub name: String,
    pub bytes_added: i64,
    pub functions: Vec<FunctionReport>,
    pub left_alone: Vec<LeftAlone>,
}

#[derive(Serialize)]
pub(crate) struct Totals {
    pub functions_changed: usize,
    pub functions_left_alone: usize,
    pub bytes_added: i64,
    pub paths: usize,
    pub paths_not_simulated: usize,
    pub cycles_before: u64,
    pub cycles_after: u64,
    pub stall_before: u64,
    pub stall_after: u64,
}

#[derive(Serialize)]
pub(crate) struct Report {
    format: &'static str,
    version: u32,
    pub cpu: &'static str,
    pub note: &'static str,
    pub totals: Totals,
    pub objects: Vec<ObjectReport>,
}

/// For each function of the input, the position of its rewritten form. A rewrite keeps their order, and adds functions
/// only to a linked file, where names and addresses stay.
pub(crate) fn counterparts(before: &[Function], after: &[Function]) -> Vec<Option<usize>> {
    if before.len() == after.len() {
        return (0..before.len()).map(Some).collect();
    }
    let mut by_name: HashMap<_, Vec<usize>> = HashMap::new();
    after.iter().enumerate().rev().for_each(|(at, function)| by_name.entry(function.name()).or_default().push(at));
    before.iter().map(|function| by_name.get_mut(&function.name())?.pop()).collect()
}

impl FunctionReport {
    /// `changed` are positions in `input.functions()`.
    pub fn all(input: &Program, output: &Program, changed: &[usize]) -> Vec<Self> {
        let (before, after) = (input.functions(), output.functions());
        let counterparts = counterparts(&before, &after);
        let report = |&index: &usize| {
            let (function, rewritten) = (&before[index], counterparts[index].map(|at| &after[at]));
            let (found, more_paths) = paths::from_entry(function);
            let mut report = Self {
                index,
                name: demangle(&function.name()).into_owned(),
                address: function.address(function.entry()),
                paths: Vec::new(),
                more_paths,
                paths_not_simulated: 0,
            };
            // Paths that part only after they have been cut short are one.
            let mut seen = HashSet::new();
            let mut is_new =
                |path: &PathReport| seen.insert(path.before.steps.iter().map(|step| step.address).collect::<Vec<_>>());
            for path in found {
                match PathReport::new(input, function, &path, output, rewritten).map(|path| path.filter(&mut is_new)) {
                    Err(NotSimulated) => report.paths_not_simulated += 1,
                    Ok(Some(_)) if report.paths.len() == MAX_PATHS => return Self { more_paths: true, ..report },
                    Ok(path) => report.paths.extend(path),
                }
            }
            report
        };
        changed.par_iter().map(report).collect()
    }

    /// What the list of paths lacks, in sentences.
    pub fn omissions(&self) -> impl Iterator<Item = String> {
        let failed = (self.paths_not_simulated > 0).then(|| {
            format!(
                "{} could not be simulated, as happens where Atom lacks an instruction.",
                count(self.paths_not_simulated, "path")
            )
        });
        failed.into_iter().chain(self.more_paths.then(|| "Its longer paths are left out.".into()))
    }
}

impl PathReport {
    /// `None` for a path that the rewrite has nothing to do with.
    fn new(
        input: &Program,
        function: &Function,
        path: &[Inst],
        output: &Program,
        rewritten: Option<&Function>,
    ) -> Result<Option<Self>, NotSimulated> {
        let places: Vec<_> = path.iter().map(|inst| inst.id().place()).collect();
        let Some(last) = path.iter().rposition(|inst| !paths::is_incidental(inst.decoded())) else { return Ok(None) };
        let mut length = last + 1;
        let mut before = Run::along(input, &places[..length]).ok_or(NotSimulated)?;
        // A path that does not return here counts only up to its stall. Step 0 is the call.
        let returns = path[length - 1].decoded().mnemonic() == Mnemonic::Ret;
        if let Some(stalled) = before.steps.iter().position(|step| step.stall != 0).filter(|_| !returns) {
            (length, before) = (stalled, Run::along(input, &places[..stalled]).ok_or(NotSimulated)?);
        }
        let followed = rewritten.and_then(|rewritten| paths::follow(function, &path[..length], output, rewritten));
        let after = followed.and_then(|places| Run::along(output, &places)).ok_or(NotSimulated)?;
        Ok((before.stall != 0 || before.steps.len() != after.steps.len()).then_some(Self { before, after }))
    }
}

impl Report {
    pub fn new(mut objects: Vec<ObjectReport>) -> Self {
        let functions = || objects.iter().flat_map(|object| &object.functions);
        let paths = || functions().flat_map(|function| &function.paths);
        let totals = Totals {
            functions_changed: objects.iter().map(|object| object.functions.len()).sum(),
            functions_left_alone: objects.iter().map(|object| object.left_alone.len()).sum(),
            bytes_added: objects.iter().map(|object| object.bytes_added).sum(),
            paths: paths().count(),
            paths_not_simulated: functions().map(|function| function.paths_not_simulated).sum(),
            cycles_before: paths().map(|path| path.before.cycles).sum(),
            cycles_after: paths().map(|path| path.after.cycles).sum(),
            stall_before: paths().map(|path| path.before.stall).sum(),
            stall_after: paths().map(|path| path.after.stall).sum(),
        };
        objects.retain(|object| !object.functions.is_empty() || !object.left_alone.is_empty());
        Self { format: "padfn-mca-report", version: VERSION, cpu: run::CPU, note: NOTE, totals, objects }
    }

    pub fn text(&self) -> String {
        self.to_string()
    }

    pub fn json(&self) -> String {
        crate::documents::json(self)
    }
}
