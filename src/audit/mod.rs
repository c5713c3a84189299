//! Finds what the passes would change in files, and asks layout which of those changes it could make.

pub(crate) mod baseline;
mod changes;
pub(crate) mod sarif;
pub(crate) mod text;

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use padfn_binfmt::source::{Lines, demangle};
use padfn_binfmt::{Function, Inst, Object, Program};
use padfn_passes::{PadShort, Pipeline, Remark, ShortReturn};
use rayon::prelude::*;
use serde::Serialize;

use crate::dwo;
use crate::error::Source;
use crate::html::audit::Drawing;
use crate::location::{self, Location};
use crate::survey::{Origin, Survey};

/// The version of the JSON form, which is also that of baselines.
const VERSION: u32 = 1;
/// How many findings a thread takes at a time.
const BATCH: usize = 128;

/// An audit of some files. This is its JSON form too.
#[derive(Serialize)]
pub(crate) struct Audit {
    version: u32,
    pub passes: Vec<String>,
    pub threshold: u32,
    pub summary: Summary,
    pub findings: Vec<Finding>,
    pub unanalysed: Vec<Gap>,
    pub errors: Vec<String>,
    /// For each object, its short functions, if a page is wanted.
    #[serde(skip)]
    pub drawings: Vec<(Origin, Vec<Drawing>)>,
}

#[derive(Default, Serialize)]
pub(crate) struct Summary {
    pub objects: usize,
    pub functions: usize,
    pub short_functions: usize,
    pub functions_with_findings: usize,
    pub findings: usize,
    pub fixable: usize,
    /// Those of the findings that the baseline has.
    pub known: usize,
}

/// One short return, or one change that another pass would make.
#[derive(Serialize)]
pub(crate) struct Finding {
    #[serde(flatten)]
    pub origin: Origin,
    pub pass: &'static str,
    pub message: String,
    pub function: String,
    pub symbol: String,
    pub section: String,
    pub address: u64,
    pub source: Option<Location>,
    /// These two are known for a short return.
    pub cycles: Option<u32>,
    pub nops: Option<u32>,
    pub path: Vec<Step>,
    pub fixable: bool,
    pub reason: Option<Cause>,
    pub fingerprint: String,
    /// Whether the baseline has it, if there is one.
    pub known: Option<bool>,
}

#[derive(Serialize)]
pub(crate) struct Step {
    pub address: u64,
    pub text: String,
}

#[derive(Clone, Serialize)]
pub(crate) struct Cause {
    pub code: &'static str,
    pub message: String,
}

/// Code that could not be analysed: a whole object, or a stretch of one.
#[derive(Serialize)]
pub(crate) struct Gap {
    #[serde(flatten)]
    pub origin: Origin,
    pub section: Option<String>,
    pub address: Option<u64>,
    pub size: Option<u32>,
    pub reason: Cause,
}

/// The audit of one object.
pub(crate) struct Part {
    functions: usize,
    short_functions: usize,
    functions_with_findings: usize,
    findings: Vec<Finding>,
    gaps: Vec<Gap>,
    drawings: (Origin, Vec<Drawing>),
}

pub(crate) struct Auditor {
    /// Those of the pipeline's passes.
    pub names: Vec<String>,
    pub pass: PadShort,
    pub pipeline: Pipeline,
    pub draws: bool,
}

impl Auditor {
    pub fn examine(&self, object: &Object, source: Source) -> padfn_binfmt::Result<Part> {
        let program = Program::lift(object)?;
        let mut functions = program.functions();
        let said = self.pipeline.run(&mut functions)?;
        // The paths can be shown where pad-short sees the input's code, and not another pass's result.
        let shows_paths = |remark: &Remark| remark.stage == 0 && remark.pass == PadShort::NAME;
        let short = said.functions.iter().filter(|function| function.remarks.iter().any(shows_paths));
        let short: Vec<_> = short.map(|function| function.index).collect();
        let origin = Origin::from(source);
        let describe = || {
            let trace = |&index: &usize| {
                let function = functions[index].unedited();
                let returns = self.pass.short_returns(&function);
                let paths: Vec<_> = returns.iter().map(|short| Path::new(&function, short)).collect();
                (index, function, returns, paths)
            };
            let traced: Vec<_> = short.par_iter().with_min_len(BATCH).map(trace).collect();
            // Line tables are read as they are needed, so they stay with one thread.
            let lines = LazyCell::new(|| location::lines(object, source.path));
            let (mut findings, mut drawings) = (Vec::with_capacity(traced.len()), Vec::new());
            for (index, function, returns, paths) in traced {
                let finding =
                    |(short, path)| Finding::new(&origin, &function, short, path, self.pass.threshold, &lines);
                findings.extend(returns.iter().zip(paths).map(finding).map(|finding| (index, finding)));
                drawings.extend(self.draws.then(|| Drawing::new(&program, &function, returns, &lines)));
            }
            (findings, drawings)
        };
        let lay_out =
            || if short.is_empty() { Ok(HashMap::new()) } else { refusals(object, &program, &functions, source) };
        let ((findings, drawings), refusals) = rayon::join(describe, lay_out);
        let refusals = refusals?;
        let judge = |(index, finding)| Finding {
            fixable: !refusals.contains_key(&index),
            reason: refusals.get(&index).cloned(),
            ..finding
        };
        let mut findings: Vec<_> = findings.into_iter().map(judge).collect();
        let mut affected: HashSet<_> = short.iter().copied().collect();
        if self.names != [PadShort::NAME] {
            let changes = changes::find(object, &program, &functions, said, source, |remark| !shows_paths(remark))?;
            affected.extend(changes.iter().map(|&(index, _)| index));
            findings.extend(changes.into_iter().map(|(_, finding)| finding));
        }
        let gap = |piece: padfn_binfmt::Unanalysed| Gap {
            origin: origin.clone(),
            address: Some(object.address(piece.start)),
            size: Some(piece.size),
            section: Some(piece.section),
            reason: match piece.is_undecodable {
                true => Cause { code: "undecodable", message: "code that cannot be decoded".into() },
                false => Cause { code: "unreached", message: "code that belongs to no known function".into() },
            },
        };
        let gaps = program.unanalysed().into_iter().map(gap).collect();
        Ok(Part {
            functions: functions.len(),
            short_functions: short.len(),
            functions_with_findings: affected.len(),
            findings,
            gaps,
            drawings: (origin, drawings),
        })
    }

    pub fn gather(&self, survey: Survey<Part>) -> Audit {
        let mut summary = Summary { objects: survey.objects.len(), ..Summary::default() };
        let (mut findings, mut unanalysed, mut drawings) = (Vec::new(), Vec::new(), Vec::new());
        for part in survey.objects {
            summary.functions += part.functions;
            summary.short_functions += part.short_functions;
            summary.functions_with_findings += part.functions_with_findings;
            findings.extend(part.findings);
            unanalysed.extend(part.gaps);
            drawings.push(part.drawings);
        }
        summary.findings = findings.len();
        summary.fixable = findings.iter().filter(|finding| finding.fixable).count();
        unanalysed.extend(survey.skipped.into_iter().map(|(origin, message)| Gap {
            origin,
            section: None,
            address: None,
            size: None,
            reason: Cause { code: "unsupported", message },
        }));
        let errors = survey.errors.iter().map(ToString::to_string).collect();
        Audit {
            version: VERSION,
            passes: self.names.clone(),
            threshold: self.pass.threshold,
            summary,
            findings,
            unanalysed,
            errors,
            drawings,
        }
    }
}

/// Why a rewrite would leave functions alone, by their positions.
fn refusals(
    object: &Object,
    program: &Program,
    functions: &[Function],
    source: Source,
) -> padfn_binfmt::Result<HashMap<usize, Cause>> {
    match program.refusals(functions, &dwo::load(object, source.path)?) {
        Ok(refused) => Ok(refused
            .into_iter()
            .map(|(index, reason)| (index, Cause { code: reason.code(), message: reason.to_string() }))
            .collect()),
        Err(padfn_binfmt::Error::Unsupported(message)) => {
            let edited = (0..functions.len()).filter(|&index| functions[index].is_edited());
            Ok(edited.map(|index| (index, Cause { code: "unsupported", message: message.clone() })).collect())
        }
        Err(error) => Err(error),
    }
}

/// The instructions that lead to a short return, and their text.
struct Path {
    instructions: Vec<Inst>,
    steps: Vec<Step>,
}

impl Path {
    fn new(function: &Function, short: &ShortReturn) -> Self {
        let instructions: Vec<_> = short.path.iter().filter_map(|&id| function.instruction(id)).collect();
        let step = |inst: &Inst| Step { address: function.address(inst.id()), text: function.text(inst) };
        Self { steps: instructions.iter().map(step).collect(), instructions }
    }
}

impl Finding {
    fn new(
        origin: &Origin,
        function: &Function,
        short: &ShortReturn,
        path: Path,
        threshold: u32,
        lines: &Lines,
    ) -> Self {
        let (load, symbol) = (short.path.last().copied().unwrap_or(short.pad_before), lines.name(function));
        Self {
            origin: origin.clone(),
            pass: PadShort::NAME,
            message: format!("returns after {} of {threshold} cycles", short.cycles),
            function: demangle(&symbol).into(),
            symbol: symbol.into(),
            section: function.section_name().into(),
            address: function.address(load),
            source: Location::near(lines, function, load.place()),
            cycles: Some(short.cycles),
            nops: Some(short.nops),
            path: path.steps,
            fixable: true,
            reason: None,
            fingerprint: baseline::fingerprint(lines.symbol(function).as_deref(), &path.instructions),
            known: None,
        }
    }

    pub fn is_new(&self) -> bool {
        self.known != Some(true)
    }

    /// What padfn can do about it.
    pub fn remedy(&self) -> String {
        match (&self.reason, self.nops) {
            (None, Some(nops)) => format!("fixable with {}", crate::terminal::count(nops, "NOP")),
            (None, None) => format!("fixable by {}", self.pass),
            (Some(Cause { code, message }), _) => format!("not fixable: {message} [{code}]"),
        }
    }
}

impl Gap {
    pub fn describe(&self) -> String {
        match (&self.section, self.address, self.size) {
            (Some(section), Some(address), Some(size)) => {
                format!(
                    "{} at {address:#x} in {section}: {}",
                    crate::terminal::count(size, "byte"),
                    self.reason.message
                )
            }
            _ => self.reason.message.clone(),
        }
    }
}
