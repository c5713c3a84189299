//! Scheduling models of x86 processors, and a cycle-level simulator that runs blocks of instructions on them.
//!
//! ```
//! use padfn_sim::{Fidelity, Model, Options, Statement, analyse};
//!
//! let model = Model::built_in("skylake", Fidelity::Llvm)?;
//! let multiply = Statement::decode(64, b"\x48\x0f\xaf\xc0", 0).expect("imul %rax, %rax");
//! let analysis = analyse(&model, &[multiply], &Options::default())?;
//! assert_eq!(analysis.summary.map(|summary| summary.cycles), Some(303));
//! # Ok::<(), padfn_sim::Error>(())
//! ```

#![warn(missing_docs)]

mod analysis;
mod calibrate;
mod error;
mod form;
mod measure;
mod model;
mod options;
mod pipeline;
mod program;
mod statement;
mod view;

pub use analysis::{Analysis, analyse, cycles_per_iteration};
pub use calibrate::{Stopwatch, calibrate};
pub use error::Error;
pub use measure::{Bench, Measurement, Unmeasured};
pub use model::{Fidelity, Model};
pub use options::{Options, Syntax, Tables, View};
pub use statement::{Spelling, Statement};
pub use view::{
    Bottlenecks, Comparison, Dependency, InstructionInfo, Limit, LimitKind, Summary, Timeline, TimelineRow,
};
