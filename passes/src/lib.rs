//! The pass manager and the passes. Nothing here knows a file format.

#![warn(missing_docs)]

mod align_branches;
mod align_functions;
mod counters;
mod filter;
mod harden_sls;
mod pad_short;
mod pass;
mod pipeline;
mod profile;
mod registry;
mod remark;
mod statistics;
mod trace;
mod unpad;

pub use align_functions::AlignFunctions;
pub use counters::Counters;
pub use filter::{Filter, PatternError};
pub use pad_short::{PadShort, Policy, ShortReturn};
pub use pass::{Outcome, Pass};
pub use pipeline::{Findings, FunctionRemarks, Pipeline};
pub use profile::{Profile, ProfileError};
pub use registry::{PASS_NAMES, PassOptions, pass_named};
pub use remark::{Argument, Remark, RemarkKind};
pub use statistics::Statistics;
pub use trace::Printout;
