//! Finds what the passes would change in files, and asks layout which of those changes it could make.
//!
//! A search for byte patterns would be faster, but could neither list the code that it missed nor say what can be fixed.

pub(crate) mod baseline;
mod changes;
pub(crate) mod files;
mod layout;
pub(crate) mod sarif;
pub(crate) mod text;

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use padfn_binfmt::source::{Lines, demangle};
use padfn_binfmt::{Function, FunctionNames, Inst, Object, Program, Reason};
use padfn_passes::{PadShort, Pipeline, Remark, ShortReturn};
use rayon::prelude::*;
use serde::Serialize;

use crate::error::Source;
use crate::files::scan::{Origin, Scan};
use crate::reports::location::{self, Location};
use crate::reports::rewrite::{self, FunctionReport, Input};
use files::FileSummary;
use layout::Verdict;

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
    pub files: Vec<FileSummary>,
    pub findings: Vec<Finding>,
    pub unanalysed: Vec<Gap>,
    pub errors: Vec<String>,
    #[serde(skip)]
    pub objects: Vec<ObjectFindings>,
    /// The user gave a folder or several files, so the audit opens with a line for each file.
    #[serde(skip)]
    pub lists_files: bool,
}

/// What an audit has on one object.
pub(crate) struct ObjectFindings {
    pub origin: Origin,
    /// Their positions among all the findings.
    pub findings: Range<usize>,
    /// The functions before and after a rewrite, if a page is wanted.
    pub functions: Vec<FunctionReport>,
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
    /// The function's position in its object.
    #[serde(skip)]
    pub index: usize,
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

impl From<Reason> for Cause {
    fn from(reason: Reason) -> Self {
        Self { code: reason.code(), message: reason.to_string() }
    }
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
pub(crate) struct ObjectAudit {
    origin: Origin,
    functions: usize,
    short_functions: usize,
    functions_with_findings: usize,
    findings: Vec<Finding>,
    gaps: Vec<Gap>,
    reports: Vec<FunctionReport>,
}

pub(crate) struct Auditor {
    /// Those of the pipeline's passes.
    pub names: Vec<String>,
    pub pass: PadShort,
    pub pipeline: Pipeline,
    /// A page is wanted, which shows each function before and after.
    pub draws: bool,
}

impl Auditor {
    pub fn examine(&self, object: &Object, source: Source) -> padfn_binfmt::Result<ObjectAudit> {
        let program = Program::lift(object)?;
        let mut functions = program.functions();
        let said = self.pipeline.run(&mut functions)?;
        // The paths can be shown where pad-short sees the input's code, and not another pass's result.
        let shows_paths = |remark: &Remark| remark.stage == 0 && remark.pass == PadShort::NAME;
        let short = said.functions.iter().filter(|function| function.remarks.iter().any(shows_paths));
        let short: Vec<_> = short.map(|function| function.index).collect();
        let (origin, has_other_passes) = (Origin::from(source), self.names != [PadShort::NAME]);
        let input = Input { path: source.path, object, program: &program, functions: &functions };
        let (mut findings, verdict) = rayon::join(
            || self.short_returns(input, &origin, &short),
            || Verdict::new(input, self.pipeline.moving(), has_other_passes || self.draws),
        );
        let verdict = verdict?;
        for finding in &mut findings {
            finding.reason = verdict.refusal(finding.index);
            finding.fixable = finding.reason.is_none();
        }
        let mut reports = Vec::new();
        if has_other_passes || self.draws {
            let mut settled = said.clone();
            settled.settle(&verdict.rewritten);
            findings.extend(changes::find(input, &origin, [&said, &settled], &verdict, |one| !shows_paths(one)));
            if self.draws && !findings.is_empty() {
                reports = FunctionReport::all(input, &settled, &verdict.rewritten, rewrite::is_for_atom(&self.names))?;
            }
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
        program.check_limits()?;
        let gaps = program.unanalysed().into_iter().map(gap).collect();
        Ok(ObjectAudit {
            origin,
            functions: functions.len(),
            short_functions: short.len(),
            functions_with_findings: findings.iter().map(|finding| finding.index).collect::<HashSet<_>>().len(),
            findings,
            gaps,
            reports,
        })
    }

    /// The findings of `pad-short` in the functions at these positions, each with its path.
    fn short_returns(&self, input: Input, origin: &Origin, indices: &[usize]) -> Vec<Finding> {
        let trace = |&index: &usize| {
            let function = input.functions[index].unedited();
            let returns = self.pass.short_returns(&function).into_iter();
            returns.map(|short| Path::new(index, &function, short)).collect::<Vec<_>>()
        };
        let paths: Vec<_> = indices.par_iter().with_min_len(BATCH).flat_map_iter(trace).collect();
        // Line tables are read as they are needed, so they stay with one thread.
        let lines = LazyCell::new(|| location::lines(input.object, input.path));
        let finding = |path: Path| {
            Finding::new(origin, &input.functions[path.index].unedited(), path, self.pass.threshold, &lines)
        };
        paths.into_iter().map(finding).collect()
    }

    pub fn gather(&self, scan: Scan<ObjectAudit>, lists_files: bool) -> Audit {
        let mut summary = Summary { objects: scan.objects.len(), ..Summary::default() };
        let (mut findings, mut unanalysed, mut objects) = (Vec::new(), Vec::new(), Vec::new());
        let mut functions: HashMap<String, usize> = HashMap::new();
        for part in scan.objects {
            summary.functions += part.functions;
            summary.short_functions += part.short_functions;
            summary.functions_with_findings += part.functions_with_findings;
            *functions.entry(part.origin.file.clone()).or_default() += part.functions;
            let own = findings.len()..findings.len() + part.findings.len();
            objects.push(ObjectFindings { origin: part.origin, findings: own, functions: part.reports });
            findings.extend(part.findings);
            unanalysed.extend(part.gaps);
        }
        let files = scan.files.iter().map(|visited| {
            let file = visited.path.to_string_lossy().into_owned();
            let functions = functions.get(&file).copied().unwrap_or(0);
            FileSummary { file, functions, errors: visited.errors, ..FileSummary::default() }
        });
        unanalysed.extend(scan.skipped.into_iter().map(|(origin, message)| Gap {
            origin,
            section: None,
            address: None,
            size: None,
            reason: Cause { code: "unsupported", message },
        }));
        let errors = scan.errors.iter().map(ToString::to_string).collect();
        let mut audit = Audit {
            version: VERSION,
            passes: self.names.clone(),
            threshold: self.pass.threshold,
            summary,
            files: files.collect(),
            findings,
            unanalysed,
            errors,
            objects,
            lists_files,
        };
        audit.count();
        audit
    }
}

impl Audit {
    pub fn has_baseline(&self) -> bool {
        self.findings.iter().any(|finding| finding.known.is_some())
    }
}

/// A short return, with the instructions that lead to it and their text.
struct Path {
    /// The function's position.
    index: usize,
    short: ShortReturn,
    instructions: Vec<Inst>,
    steps: Vec<Step>,
}

impl Path {
    fn new(index: usize, function: &Function, short: ShortReturn) -> Self {
        let instructions: Vec<_> = short.path.iter().filter_map(|&id| function.instruction(id)).collect();
        let step = |inst: &Inst| Step { address: function.address(inst.id()), text: function.text(inst) };
        Self { index, short, steps: instructions.iter().map(step).collect(), instructions }
    }
}

impl Finding {
    fn new(origin: &Origin, function: &Function, path: Path, threshold: u32, lines: &Lines) -> Self {
        let short = &path.short;
        let (load, symbol) = (short.path.last().copied().unwrap_or(short.pad_before), lines.name(function));
        Self {
            origin: origin.clone(),
            index: path.index,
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
