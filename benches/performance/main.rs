//! Measures padfn's speed beside its peers, its peak memory, and how both grow with the input.
//!
//! `cargo bench` runs it all. Words behind `--` choose the parts `speed`, `moving`, `optimize`, `memory` and `scaling`. `docs/performance.md` has
//! the method and the tools that it needs.

mod memory;
mod moving;
mod optimize;
mod scaling;
mod speed;
mod workshop;

use std::process::ExitCode;

use workshop::Workshop;

/// Prints a table, and tells whether every row of it meets its target.
type Part = fn(&Workshop) -> bool;

const PARTS: [(&str, Part); 5] = [
    ("speed", speed::run),
    ("moving", moving::run),
    ("optimize", optimize::run),
    ("memory", memory::run),
    ("scaling", scaling::run),
];

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let Some(unknown) = words.iter().find(|word| PARTS.iter().all(|(name, _)| name != word)) {
        eprintln!("no part is called {unknown}: there are speed, moving, optimize, memory and scaling");
        return ExitCode::from(2);
    }
    let workshop = Workshop::new();
    let chosen = PARTS.iter().filter(|(name, _)| words.is_empty() || words.iter().any(|word| word == name));
    let missed = chosen.filter(|(_, run)| !run(&workshop)).count();
    ExitCode::from(u8::from(missed > 0))
}
