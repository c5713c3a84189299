//! Makes the files in `sim/models/llvm` again: `cargo run -p padfn-sim --example generate-models [FOLDER]`.
//! It needs a C++ compiler and LLVM 22's library and headers (Debian: `llvm-22-dev`).

#[path = "../../src/form/build.rs"]
mod build;
#[path = "../../src/form/classify.rs"]
mod classify;
mod describe;
mod llvm;
#[path = "../../src/form/operand.rs"]
mod operand;
mod sample;
#[path = "../../src/form/shape.rs"]
mod shape;

use anyhow::{Context, Result};
use describe::Roles;
use iced_x86::Code;
use llvm::{Answer, Processor};
use sample::Sample;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::hash::Hash;
use std::path::PathBuf;

/// The name that each of LLVM's models goes by. Its other processors become aliases.
const MODELS: &str = "atom silvermont sandybridge haswell broadwell skylake skylake-avx512 icelake-server alderlake \
                      sapphirerapids lunarlake btver2 bdver2 znver1 znver2 znver3 znver4";
const CREDIT: &str = "# Made by sim/generate. The figures are LLVM 22's (Apache-2.0 WITH LLVM-exception).\n";

/// Numbers distinct values in the order of their first appearance.
#[derive(Default)]
struct Numbered<T> {
    values: Vec<T>,
    numbers: HashMap<T, usize>,
}

impl<T: Clone + Eq + Hash> Numbered<T> {
    fn number(&mut self, value: T) -> usize {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() - 1
        })
    }
}

#[derive(Default)]
struct Tables {
    forms: String,
    /// A class is the forms that no processor tells apart: one timing line for each processor.
    classes: Numbered<Vec<Option<String>>>,
    operands: Numbered<String>,
    templates: Numbered<String>,
}

impl Tables {
    fn add(&mut self, code: Code, answers: &[(&Sample, Answer)]) -> Result<()> {
        let mut plain = HashMap::new();
        let mut rows = Vec::new();
        for (sample, answer) in answers {
            let Some(any) = answer.timings.iter().flatten().next() else { continue };
            let parent: Option<&(Roles, [String; 2], usize)> = plain.get(&sample.shape.plain());
            // Two operands that hold one register cannot be told apart, so they take the roles of the plain shape.
            let (roles, templates) = match parent {
                Some((roles, templates, _)) if roles.fit(any) => (roles.clone(), templates.clone()),
                _ if sample.shape != sample.shape.plain() => continue,
                _ => (Roles::new(sample, any), describe::templates(sample, answer)),
            };
            let lines = answer.timings.iter().map(|timing| timing.as_ref().map(|timing| roles.timing_line(timing)));
            let class = self.classes.number(lines.collect());
            if parent.is_none_or(|parent| parent.2 != class) {
                rows.push((sample.shape, class, self.operands.number(roles.line()), templates.clone()));
                plain.insert(sample.shape, (roles, templates, class));
            }
        }
        let Some(first) = rows.first().map(|row| row.3[1].clone()) else { return Ok(()) };
        let mut stem = first.split('~').find(|word| !word.starts_with('{')).unwrap_or_default();
        while !rows.iter().flat_map(|row| &row.3).all(|template| template.contains(stem)) {
            stem = &stem[..stem.len() - 1];
        }
        let stem = if stem.is_empty() || stem.contains(' ') { "-" } else { stem };
        write!(self.forms, "{} {code:?} {stem}", code as u32)?;
        for (shape, class, operands, templates) in rows {
            let template = self.templates.number(templates.map(|text| text.replacen(stem, "&", 1)).join("|"));
            write!(self.forms, " {shape}:{class}:{operands}:{template}")?;
        }
        Ok(writeln!(self.forms)?)
    }

    fn model(&self, at: usize, name: &str, processor: &Processor) -> String {
        let mut classes: BTreeMap<&str, String> = BTreeMap::new();
        for (class, lines) in self.classes.values.iter().enumerate() {
            if let Some(line) = &lines[at] {
                *classes.entry(line).or_default() += &format!(" {class}");
            }
        }
        let timings: String = classes.iter().map(|(line, classes)| format!("{line}\n  classes{classes}\n")).collect();
        format!("padfn-model 1\n{CREDIT}name {name}\n{}{timings}", processor.machine)
    }
}

fn main() -> Result<()> {
    let default = concat!(env!("CARGO_MANIFEST_DIR"), "/models/llvm");
    let folder = PathBuf::from(std::env::args_os().nth(1).unwrap_or(default.into()));
    let samples: Vec<(Code, Vec<Sample>)> = Code::values().map(|code| (code, sample::samples(code))).collect();
    let queries: String = samples.iter().flat_map(|(_, samples)| samples).map(|sample| &sample.query[..]).collect();
    let llvm::Reply { registers, processors, answers } = llvm::ask(&queries)?;

    let mut tables = Tables::default();
    let mut answers = answers.into_iter();
    for (code, samples) in &samples {
        let known = samples.iter().zip(&mut answers).filter_map(|(sample, answer)| Some((sample, answer?)));
        tables.add(*code, &known.collect::<Vec<_>>())?;
    }

    std::fs::create_dir_all(&folder)?;
    let save = |name: &str, text: String| std::fs::write(folder.join(name), text).context(name.to_string());
    let mut aliases = String::new();
    for name in MODELS.split_whitespace() {
        let at = processors.iter().position(|processor| processor.names.iter().any(|known| known == name));
        let at = at.with_context(|| format!("LLVM has no model of {name}"))?;
        save(&format!("{name}.model"), tables.model(at, name, &processors[at]))?;
        writeln!(aliases, "{name} {}", processors[at].names.join(" "))?;
    }
    save("aliases.txt", aliases)?;
    save("registers.txt", registers)?;
    save("forms.txt", tables.forms)?;
    save("operands.txt", tables.operands.values.join("\n") + "\n")?;
    save("templates.txt", tables.templates.values.join("\n") + "\n")
}
