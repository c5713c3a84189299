//! The mean error of both models against measured blocks:
//! `cargo run --release -p padfn-sim --example accuracy CPU FILE`.
//!
//! The file is in BHive's format: each line has a block in hexadecimal, a comma, and the cycles that 100 copies took.
//! A block whose text has a CRC-32 that three divides is held out, and must have no part in tuning a model.

use padfn_sim::{Fidelity, Model, Options, Statement, analyse};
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
    let [_, cpu, path] = &std::env::args().collect::<Vec<_>>()[..] else { return Err("give a CPU and a file".into()) };
    let rows = std::fs::read_to_string(path)?;
    for fidelity in [Fidelity::Llvm, Fidelity::Hardware] {
        let model = Model::built_in(cpu, fidelity)?;
        let mut errors = [Vec::new(), Vec::new()];
        for row in rows.split_whitespace() {
            let (hex, measured) = row.split_once(',').ok_or_else(|| format!("no comma in {row}"))?;
            let measured: f64 = measured.parse()?;
            let cycles =
                block(hex).and_then(|block| predicted(&model, &block)).ok_or_else(|| format!("cannot run {hex}"))?;
            let is_held_out = crc32fast::hash(hex.as_bytes()).is_multiple_of(3);
            errors[usize::from(is_held_out)].push((cycles - measured).abs() / measured);
        }
        for (part, errors) in ["for tuning", "held out"].iter().zip(errors) {
            let mean = errors.iter().sum::<f64>() / errors.len() as f64;
            println!("{fidelity:?}, {} blocks {part}: {:.1}%", errors.len(), 100.0 * mean);
        }
    }
    Ok(())
}
