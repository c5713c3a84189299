//! The pass manager: runs passes in order on each function, and functions in parallel.

use std::time::Duration;

use padfn_binfmt::{Edit, Function, Reason, Result, Rewritten};
use rayon::prelude::*;

use crate::filter::Filter;
use crate::pass::Pass;
use crate::remark::{Argument, Remark, RemarkKind};
use crate::statistics::Statistics;
use crate::trace::{self, Printout, Trace};

/// Most functions take a fraction of a microsecond, so a thread is given many at a time.
const BATCH: usize = 256;

/// Passes, and the functions that they are for.
pub struct Pipeline {
    passes: Vec<Box<dyn Pass>>,
    filter: Filter,
    tracing: trace::Settings,
}

/// What the passes said of one function.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FunctionRemarks {
    /// Its position in the list of functions.
    pub index: usize,
    /// Its name.
    pub name: String,
    /// By pass, and then in the order of the code.
    pub remarks: Vec<Remark>,
    /// Why its edits were refused, an alignment that it asked for does not hold, or a pass fell short.
    pub left_alone: Option<Reason>,
    /// The analysis remarks that hold if the edits are refused.
    unedited_analyses: Vec<Remark>,
    /// The name and the stage of the last pass that asked for an alignment.
    aligner: (&'static str, usize),
}

/// What the passes said of one object. The order does not depend on the threads.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Findings {
    /// The functions that have remarks or edits, in the order of the file.
    pub functions: Vec<FunctionRemarks>,
    /// The totals.
    pub statistics: Statistics,
    /// What [`Pipeline::print_after`] asks for, in the order of the file.
    pub printouts: Vec<Printout>,
    /// If the pipeline is [timed](Pipeline::timed): each step, with its time summed over the threads.
    pub times: Vec<(&'static str, Duration)>,
}

impl Pipeline {
    /// A pipeline that runs `passes` in order.
    pub fn new(passes: Vec<Box<dyn Pass>>, filter: Filter) -> Self {
        Self { passes, filter, tracing: trace::Settings::default() }
    }

    /// Keeps a listing of each function as the pass of this name leaves it.
    #[must_use]
    pub fn print_after(mut self, pass: &str) -> Self {
        self.tracing.print_after.push(pass.into());
        self
    }

    /// Measures the time that each pass takes.
    #[must_use]
    pub fn timed(mut self) -> Self {
        self.tracing.is_timed = true;
        self
    }

    /// Runs the passes, and applies their edits to the functions. [`Findings::settle`] completes the result.
    #[doc(hidden)]
    pub fn run(&self, functions: &mut [Function]) -> Result<Findings> {
        let statistics = Statistics { functions: functions.len() as u64, ..Statistics::default() };
        let trace = Trace::new(&self.tracing, self.passes.len());
        let each = functions.par_iter_mut().with_min_len(BATCH).enumerate();
        let outcomes: Vec<_> =
            each.filter_map(|(index, function)| self.run_on(index, function, &trace).transpose()).collect();
        let (printouts, times) = trace.finish(&self.passes);
        Ok(Findings { functions: outcomes.into_iter().collect::<Result<_>>()?, statistics, printouts, times })
    }

    fn run_on(&self, index: usize, function: &mut Function, trace: &Trace) -> Result<Option<FunctionRemarks>> {
        if !self.filter.admits(function) {
            return Ok(None);
        }
        let (mut remarks, mut unedited_analyses, mut aligner) = (Vec::new(), Vec::new(), ("", 0));
        let mut left_alone = None;
        for (stage, pass) in self.passes.iter().enumerate() {
            let signed = |remark| Remark { pass: pass.name(), stage, ..remark };
            let start = trace.start();
            let outcome = pass.run(function);
            left_alone = left_alone.or(outcome.shortfall);
            if outcome.edits.is_empty() && outcome.remarks.is_empty() {
                trace.end(start, stage, &**pass, index, function);
                continue;
            }
            if outcome.remarks.iter().any(is_analysis) && function.is_edited() {
                unedited_analyses
                    .extend(pass.run(&function.unedited()).remarks.into_iter().filter(is_analysis).map(signed));
            }
            if outcome.edits.iter().any(|edit| matches!(edit, Edit::Align { .. } | Edit::AvoidBoundary { .. })) {
                aligner = (pass.name(), stage);
            }
            function.apply(outcome.edits)?;
            trace.end(start, stage, &**pass, index, function);
            remarks.reserve_exact(outcome.remarks.len());
            remarks.extend(outcome.remarks.into_iter().map(signed));
        }
        let is_notable = function.is_edited() || !remarks.is_empty() || left_alone.is_some();
        Ok(is_notable.then(|| FunctionRemarks {
            index,
            name: function.name().into_owned(),
            remarks,
            left_alone,
            unedited_analyses,
            aligner,
        }))
    }
}

fn is_analysis(remark: &Remark) -> bool {
    remark.kind == RemarkKind::Analysis
}

impl Findings {
    /// Takes in what layout made of the edits.
    #[doc(hidden)]
    pub fn settle(&mut self, rewritten: &Rewritten) {
        for &(index, reason) in &rewritten.refused {
            let Ok(position) = self.functions.binary_search_by_key(&index, |function| function.index) else { continue };
            let function = &mut self.functions[position];
            function.left_alone = Some(reason);
            if let Some(first_stale) = function.unedited_analyses.first().map(|remark| remark.stage) {
                function.remarks.retain(|remark| !is_analysis(remark) || remark.stage < first_stale);
                function.remarks.append(&mut function.unedited_analyses);
                function.remarks.sort_by_key(|remark| remark.stage);
            }
            for remark in function.remarks.iter_mut().filter(|remark| remark.kind == RemarkKind::Passed) {
                remark.kind = RemarkKind::Missed;
                remark.arguments.extend([
                    Argument::Text(format!("; left alone: {reason} [").into()),
                    Argument::Value("Reason", reason.code().into()),
                    Argument::Text("]".into()),
                ]);
            }
        }
        for unmet in rewritten.unmet.chunk_by(|one, next| one.0 == next.0) {
            let Ok(position) = self.functions.binary_search_by_key(&unmet[0].0, |function| function.index) else {
                continue;
            };
            let function = &mut self.functions[position];
            function.left_alone = Some(unmet[0].2);
            for &(_, place, reason) in unmet {
                let (pass, stage) = function.aligner;
                function.remarks.retain(|remark| (remark.stage, remark.place) != (stage, place));
                let remark =
                    Remark::new(RemarkKind::Missed, "Unaligned", place).text(format!("cannot be aligned: {reason} ["));
                function.remarks.push(Remark { pass, stage, ..remark.value("Reason", reason.code()).text("]") });
            }
            function.remarks.sort_by_key(|remark| remark.stage);
        }
        for reason in self.functions.iter().filter_map(|function| function.left_alone) {
            *self.statistics.left_alone.entry(reason).or_default() += 1;
        }
        self.statistics.functions_changed = rewritten.changed.len() as u64;
        self.statistics.branches_widened = rewritten.branches_widened as u64;
        self.statistics.detours = rewritten.detours as u64;
        (self.statistics.code_bytes_covered, self.statistics.code_bytes) = rewritten.coverage;
        self.statistics.bytes_added = rewritten.growth;
        self.statistics.count_remarks(self.functions.iter().flat_map(|function| &function.remarks));
    }
}
