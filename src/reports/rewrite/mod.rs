//! The report of a rewrite: what the passes said of each function, and its code in the input and in the output.
//!
//! The output is read and decoded afresh, as any other file would be. So the report shows what was written, and needs to know
//! no kind of edit.

mod counterpart;
mod diff;
mod json;
mod paths;
mod run;
mod text;

use std::collections::BTreeSet;
use std::path::Path;

use padfn_binfmt::source::Lines;
use padfn_binfmt::{Function, Object, Place, Program, Reason, Result, Rewritten};
use padfn_passes::{Findings, FunctionRemarks, PadShort, RemarkKind};
use rayon::prelude::*;
use serde::Serialize;

use crate::files::scan::Origin;
use crate::reports::listing::Listing;
use crate::reports::location::{self, Location};
use crate::reports::remarks::Kind;
use counterpart::Output;
pub(crate) use diff::Pairing;
pub(crate) use paths::{PathReport, Paths};
pub(crate) use run::{Run, Step};

pub(crate) const MODELLED: &str =
    "The gain is modelled, not measured: these cycles come from padfn's simulation of an in-order Atom.";

/// Whether Atom's figures say anything about these passes.
pub(crate) fn is_for_atom(passes: &[String]) -> bool {
    passes.iter().any(|pass| pass == PadShort::NAME || pass == "unpad")
}

/// A function that was changed, left alone, or both, as when only some of its edits could be made.
pub(crate) struct FunctionReport {
    /// Its position among the input's functions.
    pub index: usize,
    pub is_changed: bool,
    pub left_alone: Option<Reason>,
    pub remarks: Vec<RemarkReport>,
    pub before: Listing,
    /// `None` if it has not changed, or if the output's functions do not include it.
    pub after: Option<After>,
    /// Empty unless the passes are for Atom.
    pub paths: Paths,
}

/// A function as the output has it.
pub(crate) struct After {
    pub listing: Listing,
    pub pairing: Pairing,
    /// It is a copy in a new segment.
    pub has_moved: bool,
}

#[derive(Serialize)]
pub(crate) struct RemarkReport {
    pub pass: &'static str,
    pub kind: Kind,
    #[serde(skip)]
    pub place: Place,
    pub address: u64,
    pub source: Option<Location>,
    pub message: String,
}

/// An object, a member of an archive, or a linked file.
#[derive(Default)]
pub(crate) struct ObjectReport {
    pub origin: Origin,
    pub bytes_added: i64,
    /// In the order of the input.
    pub functions: Vec<FunctionReport>,
}

#[derive(Serialize)]
pub(crate) struct Totals {
    pub functions_changed: usize,
    pub functions_moved: usize,
    pub functions_left_alone: usize,
    pub instructions_added: usize,
    pub instructions_removed: usize,
    pub bytes_added: i64,
    pub paths: usize,
    pub paths_not_simulated: usize,
    pub cycles_before: u64,
    pub cycles_after: u64,
    pub stall_before: u64,
    pub stall_after: u64,
}

pub(crate) struct Report {
    pub passes: Vec<String>,
    pub totals: Totals,
    pub objects: Vec<ObjectReport>,
}

/// An object that the passes have run on.
#[derive(Clone, Copy)]
pub(crate) struct Input<'i> {
    pub path: &'i Path,
    pub object: &'i Object<'i>,
    pub program: &'i Program<'i>,
    pub functions: &'i [Function<'i>],
}

impl FunctionReport {
    /// Describes each function that was changed, left alone or found wanting. `findings` have been settled.
    pub fn all(input: Input, findings: &Findings, rewritten: &Rewritten, simulates: bool) -> Result<Vec<Self>> {
        let object = rewritten.bytes.as_deref().map(Object::read).transpose()?;
        let program = object.as_ref().map(Program::lift).transpose()?;
        let output = object.as_ref().zip(program.as_ref()).map(|(object, program)| Output::new(input, object, program));
        let output = output.transpose()?;

        let changed: BTreeSet<_> = rewritten.changed.iter().copied().collect();
        let is_listed = |found: &&FunctionRemarks| {
            let has_finding = found.remarks.iter().any(|remark| remark.kind != RemarkKind::Analysis);
            has_finding || found.left_alone.is_some() || changed.contains(&found.index)
        };
        let listed: Vec<_> = findings.functions.iter().filter(is_listed).collect();
        let describe = |found: &&FunctionRemarks| {
            let is_changed = changed.contains(&found.index);
            Self { is_changed, ..Self::new(input, found, output.as_ref().filter(|_| is_changed), simulates) }
        };
        let mut reports: Vec<_> = listed.par_iter().map(describe).collect();
        input.program.check_limits()?;
        program.as_ref().map_or(Ok(()), Program::check_limits)?;

        let old_lines = location::lines(input.object, input.path);
        let new_lines = object.as_ref().map(|object| location::lines(object, input.path));
        for report in &mut reports {
            report.symbolize(&input.functions[report.index], &old_lines);
            if let (Some(after), Some(output), Some(lines)) = (&mut report.after, &output, &new_lines) {
                output.counterpart(report.index).iter().for_each(|new| after.listing.symbolize(new, lines));
            }
        }
        Ok(reports)
    }

    /// `output` is given if the function has changed.
    fn new(input: Input, found: &FunctionRemarks, output: Option<&Output>, simulates: bool) -> Self {
        // These copies take their graphs with them when they go.
        let old = input.functions[found.index].unedited();
        let new = output.and_then(|output| Some((output, output.counterpart(found.index)?.unedited())));
        let paths = match output {
            _ if !simulates => Paths::default(),
            Some(_) => Paths::compare(input.program, &old, new.as_ref().map(|(output, new)| (*output, new))),
            None => Paths::of_unchanged(input.program, &old),
        };
        let before = Listing::new(&old, &paths.stalling(|path| &path.before));
        let after = new.map(|(output, new)| {
            let listing = output.listing(&new, &before, &paths.stalling(|path| &path.after));
            let pairing = Pairing::new((input, &old, &before), (output, &new, &listing));
            After { has_moved: output.is_copy(listing.address), listing, pairing }
        });
        let remark = |remark: &padfn_passes::Remark| RemarkReport {
            pass: remark.pass,
            kind: remark.kind.into(),
            place: remark.place,
            address: input.object.address(remark.place),
            source: None,
            message: remark.message(),
        };
        let remarks = found.remarks.iter().map(remark).collect();
        Self { index: found.index, is_changed: false, left_alone: found.left_alone, remarks, before, after, paths }
    }

    fn symbolize(&mut self, function: &Function, lines: &Lines) {
        self.before.symbolize(function, lines);
        self.remarks.iter_mut().for_each(|remark| remark.source = Location::near(lines, function, remark.place));
    }

    pub fn has_moved(&self) -> bool {
        self.after.as_ref().is_some_and(|after| after.has_moved)
    }

    /// What its listings do not show, in sentences.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let left_alone = self.left_alone.map(|reason| {
            let extent = if self.is_changed { "Left alone in part" } else { "Left alone" };
            format!("{extent}: {reason} [{}]", reason.code())
        });
        let whereabouts = match &self.after {
            None => self.is_changed.then(|| "padfn does not find it among the output's functions.".into()),
            Some(After { listing, has_moved: true, .. }) => {
                Some(format!("Moved to {:#x}. The old code stays, and leads control to the copy.", listing.address))
            }
            Some(After { listing, .. }) => {
                (listing.address != self.before.address).then(|| format!("It now starts at {:#x}.", listing.address))
            }
        };
        left_alone.into_iter().chain(whereabouts).chain(self.paths.omissions())
    }
}

impl std::fmt::Display for RemarkReport {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let source = self.source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
        write!(out, "{:#x}{source}: {}: {}", self.address, self.pass, self.message)
    }
}

impl Report {
    pub fn new(passes: &[String], objects: Vec<ObjectReport>) -> Self {
        let functions = || objects.iter().flat_map(|object| &object.functions);
        let changed = || functions().filter(|function| function.is_changed);
        let pairings = || changed().filter_map(|function| Some(&function.after.as_ref()?.pairing));
        let paths = || changed().flat_map(|function| &function.paths.listed);
        let totals = Totals {
            functions_changed: changed().count(),
            functions_moved: changed().filter(|function| function.has_moved()).count(),
            functions_left_alone: functions().filter(|function| function.left_alone.is_some()).count(),
            instructions_added: pairings().map(Pairing::added).sum(),
            instructions_removed: pairings().map(Pairing::removed).sum(),
            bytes_added: objects.iter().map(|object| object.bytes_added).sum(),
            paths: paths().count(),
            paths_not_simulated: changed().map(|function| function.paths.not_simulated).sum(),
            cycles_before: paths().map(|path| path.before.cycles).sum(),
            cycles_after: paths().map(|path| path.after.cycles).sum(),
            stall_before: paths().map(|path| path.before.stall).sum(),
            stall_after: paths().map(|path| path.after.stall).sum(),
        };
        Self { passes: passes.to_vec(), totals, objects }
    }

    pub fn is_for_atom(&self) -> bool {
        is_for_atom(&self.passes)
    }
}
