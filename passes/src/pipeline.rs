//! The pass manager: runs passes in order on each function, and functions in parallel.

use std::collections::BTreeMap;
use std::time::Duration;

use padfn_binfmt::{Edit, Function, Moving, Place, Reason, Result, Rewritten, UnmetAlignment};
use rayon::prelude::*;

use crate::counters::Counters;
use crate::filter::Filter;
use crate::pad_short::PadShort;
use crate::pass::{Pass, ProgramPass};
use crate::remark::{Argument, Remark, RemarkKind};
use crate::statistics::Statistics;
use crate::trace::{self, Printout, Trace};
use crate::unpad::Unpad;

/// Most functions take a fraction of a microsecond, so a thread is given many at a time.
const BATCH: usize = 256;

/// Passes, and the functions that they are for.
pub struct Pipeline {
    stages: Vec<Stage>,
    filter: Filter,
    tracing: trace::Settings,
    moving: Moving,
}

enum Stage {
    Function(Box<dyn Pass>),
    Program(Box<dyn ProgramPass>),
}

impl Stage {
    fn name(&self) -> &'static str {
        match self {
            Self::Function(pass) => pass.name(),
            Self::Program(pass) => pass.name(),
        }
    }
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
    aligners: Vec<Aligner>,
}

/// A pass that asked for one kind of alignment constraint.
#[derive(Debug, Clone, Copy)]
struct Aligner {
    pass: &'static str,
    stage: usize,
    avoids_boundary: bool,
}

impl FunctionRemarks {
    /// Puts a `Missed` remark in place of what each pass said of a constraint that does not hold.
    fn note_unmet(&mut self, unmet: &[UnmetAlignment]) {
        self.left_alone = unmet.first().map(|first| first.reason);
        for &Aligner { pass, stage, avoids_boundary } in &self.aligners {
            let own = unmet.iter().filter(|unmet| unmet.avoids_boundary == avoids_boundary);
            let reasons: BTreeMap<Place, Reason> = own.map(|unmet| (unmet.place, unmet.reason)).collect();
            self.remarks.retain(|remark| remark.stage != stage || !reasons.contains_key(&remark.place));
            for (place, reason) in reasons {
                let remark =
                    Remark::new(RemarkKind::Missed, "Unaligned", place).text(format!("cannot be aligned: {reason} ["));
                self.remarks.push(Remark { pass, stage, ..remark.value("Reason", reason.code()).text("]") });
            }
        }
        self.remarks.sort_by_key(|remark| remark.stage);
    }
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
        let stages = passes.into_iter().map(Stage::Function).collect();
        Self { stages, filter, tracing: trace::Settings::default(), moving: Moving::Auto }
    }

    /// Adds a pass behind the others.
    #[must_use]
    pub fn then(mut self, pass: Box<dyn Pass>) -> Self {
        self.stages.push(Stage::Function(pass));
        self
    }

    /// Adds a pass over the whole program behind the others.
    #[must_use]
    pub fn then_program(mut self, pass: Box<dyn ProgramPass>) -> Self {
        self.stages.push(Stage::Program(pass));
        self
    }

    /// Says when the functions of a linked file may move.
    #[must_use]
    pub fn with_moving(mut self, moving: Moving) -> Self {
        self.moving = moving;
        self
    }

    /// When functions move. Padding alone moves none unless it is told to: a jump to a copy costs more than a stall.
    #[doc(hidden)]
    pub fn moving(&self) -> Moving {
        let only_pads =
            self.stages.iter().all(|pass| [PadShort::NAME, Unpad::NAME, Counters::NAME].contains(&pass.name()));
        if self.moving == Moving::Auto && only_pads { Moving::Never } else { self.moving }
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

    /// The filter, which knows what it has met so far.
    #[doc(hidden)]
    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    /// Runs the passes, and applies their edits to the functions. [`Findings::settle`] completes the result.
    #[doc(hidden)]
    pub fn run(&self, functions: &mut [Function]) -> Result<Findings> {
        let statistics = Statistics { functions: functions.len() as u64, ..Statistics::default() };
        let trace = Trace::new(&self.tracing, self.stages.len());
        let hot = self
            .filter
            .hot_by_address(functions)
            .map_err(|error| padfn_binfmt::Error::Unsupported(error.to_string()))?;
        let each = functions.par_iter_mut().with_min_len(BATCH).enumerate();
        each.for_each(|(index, function)| function.is_excluded = !self.filter.admits(function, hot.contains(&index)));
        let (mut found, mut first) = (Vec::new(), 0);
        // A pass over the whole program has to wait for all that come before it, so it starts a new round.
        for round in self.stages.chunk_by(|_, next| matches!(next, Stage::Function(_))) {
            let planned = if let Stage::Program(pass) = &round[0] { Some(pass.plan(functions)) } else { None };
            let later =
                round.iter().filter_map(|stage| if let Stage::Function(pass) = stage { Some(&**pass) } else { None });
            let passes: Vec<_> = (first..).zip(planned.as_deref().into_iter().chain(later)).collect();
            let each = functions.par_iter_mut().with_min_len(BATCH).enumerate();
            let outcomes: Vec<_> = each
                .filter_map(|(index, function)| self.run_on(&passes, index, function, &trace).transpose())
                .collect();
            functions.first().map_or(Ok(()), Function::check_limits)?;
            found = merge(found, outcomes.into_iter().collect::<Result<_>>()?);
            first += round.len();
        }
        let (printouts, times) = trace.finish(self.stages.iter().map(Stage::name));
        Ok(Findings { functions: found, statistics, printouts, times })
    }

    /// Each pass comes with its position in the pipeline.
    fn run_on(
        &self,
        passes: &[(usize, &dyn Pass)],
        index: usize,
        function: &mut Function,
        trace: &Trace,
    ) -> Result<Option<FunctionRemarks>> {
        if function.is_excluded {
            return Ok(None);
        }
        let (mut remarks, mut unedited_analyses, mut aligners) = (Vec::new(), Vec::new(), Vec::new());
        let mut left_alone = None;
        for &(stage, pass) in passes {
            let signed = |remark| Remark { pass: pass.name(), stage, ..remark };
            let start = trace.start();
            let outcome = pass.run(function);
            function.check_limits()?;
            left_alone = left_alone.or(outcome.shortfall);
            if outcome.edits.is_empty() && outcome.remarks.is_empty() {
                trace.end(start, stage, pass, index, function);
                continue;
            }
            if outcome.remarks.iter().any(is_analysis) && function.is_edited() {
                unedited_analyses
                    .extend(pass.run(&function.unedited()).remarks.into_iter().filter(is_analysis).map(signed));
            }
            let aligner = |avoids_boundary| Aligner { pass: pass.name(), stage, avoids_boundary };
            if outcome.edits.iter().any(|edit| matches!(edit, Edit::Align { .. })) {
                aligners.push(aligner(false));
            }
            if outcome.edits.iter().any(|edit| matches!(edit, Edit::AvoidBoundary { .. })) {
                aligners.push(aligner(true));
            }
            function.apply(outcome.edits)?;
            trace.end(start, stage, pass, index, function);
            remarks.reserve_exact(outcome.remarks.len());
            remarks.extend(outcome.remarks.into_iter().map(signed));
        }
        function.forget_cfg();
        let is_notable = function.is_edited() || !remarks.is_empty() || left_alone.is_some();
        Ok(is_notable.then(|| FunctionRemarks {
            index,
            name: function.name().into_owned(),
            remarks,
            left_alone,
            unedited_analyses,
            aligners,
        }))
    }
}

/// Joins what two rounds have said of each function.
fn merge(mut earlier: Vec<FunctionRemarks>, mut later: Vec<FunctionRemarks>) -> Vec<FunctionRemarks> {
    if earlier.is_empty() {
        return later;
    }
    earlier.append(&mut later);
    earlier.sort_by_key(|function| function.index);
    earlier.dedup_by(|later, earlier| {
        let is_same = later.index == earlier.index;
        if is_same {
            earlier.remarks.append(&mut later.remarks);
            earlier.unedited_analyses.append(&mut later.unedited_analyses);
            earlier.aligners.append(&mut later.aligners);
            earlier.left_alone = earlier.left_alone.or(later.left_alone);
        }
        is_same
    });
    earlier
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
        for unmet in rewritten.unmet.chunk_by(|one, next| one.function == next.function) {
            if let Ok(position) = self.functions.binary_search_by_key(&unmet[0].function, |function| function.index) {
                self.functions[position].note_unmet(unmet);
            }
        }
        for index in &rewritten.partly_moved {
            if let Ok(position) = self.functions.binary_search_by_key(index, |function| function.index) {
                self.functions[position].left_alone = Some(Reason::OldCodeRuns);
            }
        }
        self.statistics.functions_moved = rewritten.moved as u64;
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
