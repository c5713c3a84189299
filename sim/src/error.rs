//! Why a model cannot be had, or a block cannot be run.

/// A failure of this crate.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No built-in model has this name.
    #[error("no model of a processor named `{0}`")]
    UnknownCpu(String),
    /// A model file is wrong.
    #[error("line {line}: {cause}")]
    Model {
        /// Counted from 1.
        line: usize,
        /// What is wrong with it.
        cause: String,
    },
    /// The model has no figures for an instruction.
    #[error("the model has no figures for instruction {index}")]
    Unsupported {
        /// Its position in the block.
        index: usize,
    },
    /// The block has no instructions, or the options ask for no iterations.
    #[error("there is nothing to simulate")]
    Empty,
    /// A processor cannot be calibrated.
    #[error("{0}")]
    Calibration(String),
    /// The options ask for more than a stated limit.
    #[error("{0}")]
    Limit(String),
}
