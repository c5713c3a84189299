//! The machine-code analyser: its inputs, and its runs of the simulator.

pub(crate) mod assembly;
pub(crate) mod binary;
pub(crate) mod cpu;
mod heat;
mod markers;
mod profile;

use std::fmt;
use std::sync::Arc;

use padfn_sim::{Analysis, Comparison, Measurement, Model, Options, Statement, Unmeasured};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::terminal::{self, printable};
use heat::Heat;

/// The most instructions that all regions may hold together.
const MAX_INSTRUCTIONS: usize = 1 << 21;
const EMPTY: &str = "there are no instructions to analyse here";

/// Where the user finds an instruction.
#[derive(Clone)]
pub(crate) enum Origin {
    Line(Arc<str>, usize),
    Address(Arc<str>, u64),
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Line(file, line) => write!(out, "{file}:{line}"),
            Self::Address(file, address) => write!(out, "{file}: at {address:#x}"),
        }
    }
}

impl Origin {
    fn error(&self, cause: impl fmt::Display) -> Error {
        Error(format!("{self}: {cause}"))
    }
}

/// Instructions to be simulated as the body of a loop.
pub(crate) struct Region {
    /// `None` for the whole input.
    name: Option<String>,
    start: Origin,
    statements: Vec<Statement>,
    origins: Vec<Origin>,
    heat: Option<Heat>,
}

impl Region {
    fn new(name: Option<String>, start: Origin) -> Self {
        Self { name, start, statements: Vec::new(), origins: Vec::new(), heat: None }
    }

    /// `total` counts the instructions of all regions.
    fn push(&mut self, statement: Statement, origin: Origin, total: &mut usize) -> Result<()> {
        *total += 1;
        if *total > MAX_INSTRUCTIONS {
            return Err(
                origin.error(format!("the regions hold more than the limit of {MAX_INSTRUCTIONS} instructions"))
            );
        }
        self.statements.push(statement);
        self.origins.push(origin);
        Ok(())
    }

    /// Refuses or drops the instructions that the model lacks. A region that is to be measured keeps them.
    fn fit_to(&mut self, run: &Run) -> Result<()> {
        let is_known = |statement: &Statement| run.model.supports(statement.instruction());
        for (statement, origin) in self.statements.iter().zip(&self.origins).filter(|entry| !is_known(entry.0)) {
            let cause = run.lacks(statement);
            match (run.skips, run.measures) {
                (true, _) => terminal::note(format_args!("{origin}: warning: {cause}; left out")),
                (false, true) => return Ok(()),
                _ => {
                    return Err(
                        origin.error(format!("{cause}; -skip-unsupported-instructions=lack-sched leaves it out"))
                    );
                }
            }
        }
        self.statements.retain(is_known);
        Ok(())
    }

    fn analyse(self, run: &Run, measured: Option<Result<Measurement, Unmeasured>>) -> Result<Analysed> {
        let Self { name, start, statements, heat, .. } = self;
        if let Some(unknown) = statements.iter().find(|statement| !run.model.supports(statement.instruction())) {
            return Ok(Analysed {
                name,
                heat,
                outcome: Err(Comparison { predicted: Err(run.lacks(unknown)), measured }),
            });
        }
        let simulate = || {
            let mut analysis = padfn_sim::analyse(run.model, &statements, run.options)?;
            if measured.is_some() || heat.is_some() {
                let predicted = Ok(padfn_sim::cycles_per_iteration(run.model, &statements, run.options)?);
                analysis.comparison = Some(Comparison { predicted, measured });
            }
            Ok(analysis)
        };
        let analysis = simulate().map_err(|cause: padfn_sim::Error| start.error(cause))?;
        Ok(Analysed { name, heat, outcome: Ok(analysis) })
    }
}

/// What is to be done with the regions.
pub(crate) struct Run<'a> {
    pub model: &'a Model,
    pub cpu: &'a str,
    /// Leave out the instructions that the model lacks.
    pub skips: bool,
    pub measures: bool,
    pub options: &'a Options,
}

impl Run<'_> {
    fn lacks(&self, statement: &Statement) -> String {
        let text = statement.text(self.options.syntax).replace('\t', " ");
        printable(&format!("the model of {} lacks `{text}`", self.cpu))
    }
}

fn measure(regions: &[Region]) -> Vec<Result<Measurement, Unmeasured>> {
    let blocks: Vec<&[Statement]> = regions.iter().map(|region| &region.statements[..]).collect();
    cpu::bench().map_or_else(|cause| vec![Err(cause); blocks.len()], |mut bench| bench.measure(&blocks))
}

/// What was found out about a region.
pub(crate) struct Analysed {
    /// `None` for the whole input.
    pub name: Option<String>,
    pub heat: Option<Heat>,
    /// A region that the model cannot run may still have been measured.
    pub outcome: Result<Analysis, Comparison>,
}

impl Analysed {
    fn text(&self) -> String {
        let text = self.outcome.as_ref().map_or_else(Comparison::text, Analysis::text);
        if let Some(heat) = &self.heat { heat.text() + &text } else { text }
    }

    fn json(&self) -> String {
        let name = self.name.as_deref().unwrap_or_default();
        let text =
            self.outcome.as_ref().map_or_else(|comparison| comparison.json(name), |analysis| analysis.json(name));
        let Some(heat) = &self.heat else { return text };
        format!("{{\n  \"Profile\": {},{}", format!("{:#}", json!(heat)).replace('\n', "\n  "), &text[1..])
    }
}

/// The analyses of one run.
pub(crate) struct Results {
    pub cpu: String,
    /// What the model was checked against.
    pub note: Option<String>,
    /// The processor on which the regions were measured, if they were.
    pub host: Option<&'static str>,
    /// The names of the ports and functional units.
    pub units: Vec<String>,
    pub regions: Vec<Analysed>,
}

impl Results {
    pub fn new(mut regions: Vec<Region>, run: &Run) -> Result<Self> {
        regions.iter_mut().try_for_each(|region| region.fit_to(run))?;
        let empty: Vec<Region> = regions.extract_if(.., |region| region.statements.is_empty()).collect();
        if let Some(first) = empty.first().filter(|_| regions.is_empty()) {
            return Err(first.start.error(EMPTY));
        }
        for Region { start, .. } in empty {
            terminal::note(format_args!("{start}: warning: {EMPTY}; the region is left out"));
        }
        // The measuring is over before the simulations take the other cores.
        let measured = if run.measures { measure(&regions) } else { Vec::new() };
        let analyse = |(at, region): (usize, Region)| region.analyse(run, measured.get(at).cloned());
        let regions: Vec<Result<_>> = regions.into_par_iter().enumerate().map(analyse).collect();
        let unit = |(name, unit): (&str, Option<u32>)| unit.map_or(name.into(), |unit| format!("{name}.{unit}"));
        Ok(Self {
            cpu: run.cpu.into(),
            note: run.model.note().map(String::from),
            host: run.measures.then(|| cpu::native().unwrap_or("one that padfn has no name for")),
            units: run.model.units().into_iter().map(unit).collect(),
            regions: regions.into_iter().collect::<Result<_>>()?,
        })
    }

    pub fn text(&self) -> String {
        let page = |(number, region): (usize, &Analysed)| match region.name.as_deref() {
            None => region.text(),
            Some(name) => {
                let dash = if name.is_empty() { "" } else { " - " };
                format!("\n[{number}] Code Region{dash}{}\n\n{}", printable(name), region.text())
            }
        };
        let mut pages: Vec<String> = self.regions.par_iter().enumerate().map(page).collect();
        pages.extend(
            self.note
                .iter()
                .map(|note| printable(&format!("Model of {}: {note}", self.cpu)))
                .map(|line| format!("\n\n{line}\n")),
        );
        pages.extend(self.host.map(|host| format!("Measured on this processor: {host}.\n")));
        pages.concat()
    }

    /// `parameters` are the flags that llvm-mca repeats in its output.
    pub fn json(&self, model: &Model, parameters: Value) -> String {
        // llvm-mca puts a unit's number into its name as a byte, not as a digit.
        let unit = |(name, unit): (&str, Option<u32>)| {
            unit.map_or(name.into(), |unit| format!("{name}.{}", char::from(unit as u8)))
        };
        let units: Vec<String> = model.units().into_iter().map(unit).collect();
        let mut rest =
            json!({"SimulationParameters": parameters, "TargetInfo": {"CPUName": self.cpu, "Resources": units}});
        if let Some(note) = &self.note {
            rest["TargetInfo"]["ModelNote"] = note[..].into();
        }
        if let Some(host) = self.host {
            rest["TargetInfo"]["MeasuredOn"] = host.into();
        }
        let region = |region: &Analysed| region.json().replace('\n', "\n    ");
        let regions: Vec<String> = self.regions.par_iter().map(region).collect();
        format!("{{\n  \"CodeRegions\": [\n    {}\n  ],{}\n", regions.join(",\n    "), &format!("{rest:#}")[1..])
    }
}
