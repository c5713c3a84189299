//! The mean error of both models against measured blocks:
//! `cargo run --release -p padfn-sim --example accuracy CPU FILE [here [MODEL...]]`.
//!
//! With `here`, the blocks are measured on this processor, and the files of further models may follow.
//!
//! The file is in BHive's format: each line has a block in hexadecimal, a comma, and the cycles that 100 copies took.
//! A block whose text has a CRC-32 that three divides is held out, and must have no part in tuning a model.

use padfn_sim::{Bench, Fidelity, Model, Options, Statement, analyse};
use std::error::Error;

fn block(hex: &str) -> Option<Vec<Statement>> {
    let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
    let bytes: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect::<Option<_>>()?;
    let (mut block, mut at) = (Vec::new(), 0);
    while at < bytes.len() {
        let statement = Statement::decode(64, &bytes[at..], at as u64)?;
        at += statement.bytes().len();
        block.push(statement);
    }
    Some(block)
}

/// The difference of two runs leaves out the filling of the pipeline, as the measurements do.
fn predicted(model: &Model, block: &[Statement]) -> Option<f64> {
    let cycles = |iterations| {
        let mut options = Options::default();
        options.iterations = iterations;
        Some(analyse(model, block, &options).ok()?.summary?.cycles as f64)
    };
    Some(cycles(200)? - cycles(100)?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, cpu, path, rest @ ..] = &arguments[..] else { return Err("give a CPU and a file".into()) };
    let mut models = Vec::new();
    for fidelity in [Fidelity::Llvm, Fidelity::Hardware] {
        models.push((format!("{fidelity:?}"), Model::built_in(cpu, fidelity)?));
    }
    // Each block, whether it is held out, and the cycles of 100 copies.
    let mut rows = Vec::new();
    for row in std::fs::read_to_string(path)?.split_whitespace() {
        let (hex, measured) = row.split_once(',').ok_or_else(|| format!("no comma in {row}"))?;
        let is_held_out = crc32fast::hash(hex.as_bytes()).is_multiple_of(3);
        rows.push((block(hex).ok_or_else(|| format!("cannot decode {hex}"))?, is_held_out, measured.parse::<f64>()?));
    }
    if let [_here, files @ ..] = rest {
        let mut bench = Bench::new(Some(models[1].1.issue_width()))?;
        let mut results = bench.measure(&rows.iter().map(|row| &row.0[..]).collect::<Vec<_>>()).into_iter();
        println!(
            "{} of {} blocks cannot be measured",
            results.as_slice().iter().filter(|result| result.is_err()).count(),
            rows.len()
        );
        rows.retain_mut(|row| results.next().and_then(Result::ok).map(|found| row.2 = 100.0 * found.cycles).is_some());
        for file in files {
            models.push((file.clone(), Model::parse(&std::fs::read_to_string(file)?)?));
        }
    }
    for (name, model) in models {
        let mut errors = [Vec::new(), Vec::new()];
        for (block, is_held_out, measured) in &rows {
            let cycles = predicted(&model, block).ok_or_else(|| format!("cannot run {block:?}"))?;
            errors[usize::from(*is_held_out)].push((cycles - measured).abs() / measured);
        }
        for (part, errors) in ["for tuning", "held out"].iter().zip(errors) {
            let mean = errors.iter().sum::<f64>() / errors.len() as f64;
            println!("{name}, {} blocks {part}: {:.1}%", errors.len(), 100.0 * mean);
        }
    }
    Ok(())
}
