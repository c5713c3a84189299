//! The pass manager and the passes. Nothing here knows a file format.

#![warn(missing_docs)]

mod align_branches;
mod align_functions;
mod counters;
#[doc(hidden)]
pub mod counts;
mod filter;
mod harden_sls;
mod hook_entry;
#[doc(hidden)]
pub mod instrument;
#[doc(hidden)]
pub mod optimize;
mod pad_short;
mod pass;
mod pipeline;
mod profile;
mod redirect_calls;
mod registry;
mod remark;
mod return_thunk;
mod shuffle;
mod statistics;
mod trace;
mod unpad;

pub use align_functions::AlignFunctions;
pub use counters::{Counters, Level, Requirement};
pub use filter::{Filter, PatternError};
pub use hook_entry::HookEntry;
pub use pad_short::{PadShort, Policy, ShortReturn};
pub use pass::{Outcome, Pass, ProgramPass};
pub use pipeline::{Findings, FunctionRemarks, Pipeline};
pub use profile::{Profile, ProfileError};
pub use redirect_calls::RedirectCalls;
pub use registry::{PASS_NAMES, PassOptions, pass_named};
pub use remark::{Argument, Remark, RemarkKind};
pub use shuffle::Shuffle;
pub use statistics::Statistics;
pub use trace::Printout;
