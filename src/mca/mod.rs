//! The machine-code analyser: its inputs, and its runs of the simulator.

pub(crate) mod assembly;
pub(crate) mod binary;
pub(crate) mod cpu;
pub(crate) mod report;

use std::fmt;
use std::sync::Arc;

use padfn_sim::{Analysis, Model, Options, Statement};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::terminal::{self, printable};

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
}

impl Region {
    fn new(name: Option<String>, start: Origin) -> Self {
        Self { name, start, statements: Vec::new(), origins: Vec::new() }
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

    /// Refuses, or with `skip` drops, the instructions that the model lacks.
    fn fit_to(&mut self, model: &Model, cpu: &str, skip: bool, options: &Options) -> Result<()> {
        let is_known = |statement: &Statement| model.supports(statement.instruction());
        for (statement, origin) in self.statements.iter().zip(&self.origins).filter(|entry| !is_known(entry.0)) {
            let cause = format!("the model of {cpu} lacks `{}`", statement.text(options.syntax).replace('\t', " "));
            if !skip {
                return Err(origin.error(format!("{cause}; -skip-unsupported-instructions=lack-sched leaves it out")));
            }
            terminal::note(format_args!("{origin}: warning: {cause}; left out"));
        }
        self.statements.retain(is_known);
        Ok(())
    }
}

/// The analyses of one run.
pub(crate) struct Results {
    pub cpu: String,
    /// What the model was checked against.
    pub note: Option<String>,
    /// The names of the ports and functional units.
    pub units: Vec<String>,
    /// Each with its name. The whole input has none.
    pub regions: Vec<(Option<String>, Analysis)>,
}

impl Results {
    pub fn new(mut regions: Vec<Region>, model: &Model, cpu: &str, skip: bool, options: &Options) -> Result<Self> {
        regions.iter_mut().try_for_each(|region| region.fit_to(model, cpu, skip, options))?;
        let empty: Vec<Region> = regions.extract_if(.., |region| region.statements.is_empty()).collect();
        if let Some(first) = empty.first().filter(|_| regions.is_empty()) {
            return Err(first.start.error(EMPTY));
        }
        for Region { start, .. } in empty {
            terminal::note(format_args!("{start}: warning: {EMPTY}; the region is left out"));
        }
        let analyse = |region: Region| match padfn_sim::analyse(model, &region.statements, options) {
            Ok(analysis) => Ok((region.name, analysis)),
            Err(cause) => Err(region.start.error(cause)),
        };
        let regions: Vec<Result<_>> = regions.into_par_iter().map(analyse).collect();
        let unit = |(name, unit): (&str, Option<u32>)| unit.map_or(name.into(), |unit| format!("{name}.{unit}"));
        Ok(Self {
            cpu: cpu.into(),
            note: model.note().map(String::from),
            units: model.units().into_iter().map(unit).collect(),
            regions: regions.into_iter().collect::<Result<_>>()?,
        })
    }

    pub fn text(&self) -> String {
        let page = |(number, (name, analysis)): (usize, &(Option<String>, Analysis))| match name.as_deref() {
            None => analysis.text(),
            Some(name) => {
                let dash = if name.is_empty() { "" } else { " - " };
                format!("\n[{number}] Code Region{dash}{}\n\n{}", printable(name), analysis.text())
            }
        };
        let mut pages: Vec<String> = self.regions.par_iter().enumerate().map(page).collect();
        pages.extend(
            self.note
                .iter()
                .map(|note| printable(&format!("Model of {}: {note}", self.cpu)))
                .map(|line| format!("\n\n{line}\n")),
        );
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
        let region = |(name, analysis): &(Option<String>, Analysis)| {
            analysis.json(name.as_deref().unwrap_or_default()).replace('\n', "\n    ")
        };
        let regions: Vec<String> = self.regions.par_iter().map(region).collect();
        format!("{{\n  \"CodeRegions\": [\n    {}\n  ],{}\n", regions.join(",\n    "), &format!("{rest:#}")[1..])
    }
}
