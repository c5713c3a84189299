//! `optimize`: lays the code of a linked file out by a profile.
//!
//! One [`Plan`] is made for the whole file, and each [`Step`] is a pass that makes its share of the edits.
//!
//! | Module | Job |
//! |---|---|
//! | `arrangement`, `ext_tsp` | The order of each function's blocks, and which of them are copied |
//! | `plan`, `clusters` | Which functions move, and in what order |
//! | `steps` | The passes |

mod arrangement;
mod clusters;
mod ext_tsp;
mod plan;
mod steps;

pub use plan::{Effect, Plan};
pub use steps::Step;
