//! Builds and runs `query.cpp`, and reads its records.

use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File};
use std::process::{Command, Stdio};

pub struct Reply {
    /// Each register's name, one a line, in the order of LLVM's numbers from 1.
    pub registers: String,
    pub processors: Vec<Processor>,
    /// One for each query.
    pub answers: Vec<Option<Answer>>,
}

pub struct Processor {
    pub names: Vec<String>,
    /// The lines of a model file that describe the machine.
    pub machine: String,
}

pub struct Answer {
    pub att: String,
    pub intel: String,
    /// One for each processor, or `None` where its model lacks the instruction.
    pub timings: Vec<Option<Timing>>,
}

pub struct Timing {
    pub uops: String,
    pub latency: String,
    pub idioms: Vec<String>,
    /// `resource:cycles`
    pub uses: Vec<String>,
    /// Register and latency.
    pub writes: Vec<(String, String)>,
    pub reads: Vec<Read>,
    pub effects: Vec<String>,
}

pub struct Read {
    pub register: String,
    pub advance: i32,
    pub ignored: bool,
}

fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed, {}:\n{complaint}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

pub fn ask(queries: &str) -> Result<Reply> {
    let folder = tempfile::tempdir()?;
    let [source, program, input] = ["query.cpp", "query", "input"].map(|name| folder.path().join(name));
    fs::write(&source, include_str!("query.cpp"))?;
    fs::write(&input, queries)?;
    let flags = run(Command::new("llvm-config-22").args(["--cxxflags", "--ldflags", "--libs"]))?;
    run(Command::new("c++").arg(&source).arg("-o").arg(&program).args(flags.split_whitespace()))?;
    parse(&run(Command::new(&program).stdin(Stdio::from(File::open(&input)?)))?)
}

fn words(field: &str) -> Vec<String> {
    field.split_whitespace().map(String::from).collect()
}

fn parse(records: &str) -> Result<Reply> {
    let mut processors: Vec<Processor> = Vec::new();
    let mut answers: Vec<Option<Answer>> = Vec::new();
    let mut registers = String::new();
    for record in records.lines() {
        let fields: Vec<&str> = record.split('\t').collect();
        match fields[..] {
            ["processor", names, ..] => {
                let keys = ["dispatch-width", "reorder-buffer", "retire-width"];
                let machine = keys.iter().zip(&fields[2..]).map(|(key, value)| format!("{key} {value}\n")).collect();
                processors.push(Processor { names: words(names), machine });
            }
            ["resource" | "registers", ..] => {
                processors.last_mut().context("no processor")?.machine += &machine_line(&fields)?;
            }
            ["register", name] => registers += &(name.to_lowercase() + "\n"),
            ["unknown"] => answers.push(None),
            ["instruction", att, intel] => {
                answers.push(Some(Answer { att: att.into(), intel: intel.into(), timings: Vec::new() }));
            }
            _ => {
                let answer = answers.last_mut().and_then(Option::as_mut).context("no instruction")?;
                answer.timings.push(timing(&fields)?);
            }
        }
    }
    Ok(Reply { registers, processors, answers })
}

fn machine_line(fields: &[&str]) -> Result<String> {
    let unless = |absent: bool, text: String| if absent { String::new() } else { text };
    Ok(match *fields {
        ["resource", name, units, queue, members, holds] => format!(
            "resource {name}{}{}{}{}\n",
            unless(units == "1" || !members.is_empty(), format!(" units={units}")),
            unless(members.is_empty(), format!(" of={members}")),
            unless(queue == "-1", format!(" queue={queue}")),
            unless(holds.is_empty(), format!(" holds={holds}")),
        ),
        ["registers", name, size, moves, zero_only, classes] => {
            let classes: Vec<Vec<&str>> = classes.split_whitespace().map(|class| class.split(':').collect()).collect();
            let costs: Vec<String> = classes.iter().map(|class| class[..2].join(":")).collect();
            let eliminated: Vec<&str> = classes.iter().filter(|class| class[2] == "1").map(|class| class[0]).collect();
            format!(
                "registers {name} size={size} costs={}{}{}{}\n",
                costs.join(","),
                unless(eliminated.is_empty(), format!(" eliminates={}", eliminated.join(","))),
                unless(moves == "0", format!(" moves={moves}")),
                unless(zero_only == "0", " zero-moves-only".into()),
            )
        }
        _ => bail!("unexpected record {fields:?}"),
    })
}

fn timing(fields: &[&str]) -> Result<Option<Timing>> {
    let ["timing", uops, latency, idioms, uses, writes, reads, effects] = *fields else {
        ensure!(fields == ["unsupported"], "unexpected record {fields:?}");
        return Ok(None);
    };
    let read = |text: &str| {
        let parts: Vec<&str> = text.split(':').collect();
        Ok(Read { register: parts[0].into(), advance: parts[1].parse()?, ignored: parts[2] == "1" })
    };
    let writes = writes.split_whitespace().filter_map(|write| write.split_once(':'));
    Ok(Some(Timing {
        uops: uops.into(),
        latency: latency.into(),
        idioms: words(idioms),
        uses: words(uses),
        writes: writes.map(|(register, latency)| (register.into(), latency.into())).collect(),
        reads: reads.split_whitespace().map(read).collect::<Result<_>>()?,
        effects: words(effects),
    }))
}
