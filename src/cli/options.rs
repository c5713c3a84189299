//! The options that several commands share.

use clap::ValueEnum;
use padfn_passes::{Filter, PadShort, Policy};

use crate::error::{Error, Result};

/// What counts as a short return.
#[derive(clap::Args)]
pub(super) struct Padding {
    /// Which paths pad-short pads for
    #[arg(long, value_enum, default_value_t = PolicyName::Shortest)]
    policy: PolicyName,
    /// The cycles that pad-short puts between a function's entry and its return
    #[arg(long, value_name = "CYCLES", default_value_t = PadShort::default().threshold, value_parser = clap::value_parser!(u32).range(0..=32))]
    threshold: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum PolicyName {
    /// The shortest path to each return, so that none stalls
    Shortest,
    /// As LLVM's pass does, faults included
    Llvm,
}

impl Padding {
    pub fn pass(&self) -> PadShort {
        let mut pass = PadShort::default();
        pass.threshold = self.threshold;
        pass.policy = match self.policy {
            PolicyName::Shortest => Policy::Shortest,
            PolicyName::Llvm => Policy::Llvm,
        };
        pass
    }
}

/// Which functions a command is for.
#[derive(clap::Args)]
pub(super) struct Selection {
    /// Take only the functions with a symbol that matches (may be repeated)
    #[arg(long, value_name = "GLOB")]
    only: Vec<String>,
    /// Take no function with a symbol that matches (may be repeated)
    #[arg(long, value_name = "GLOB")]
    skip: Vec<String>,
}

impl Selection {
    pub fn filter(&self) -> Result<Filter> {
        Filter::new(&self.only, &self.skip).map_err(Error)
    }
}

pub(super) fn boundary(text: &str) -> Result<u32, &'static str> {
    text.parse()
        .ok()
        .filter(|bytes: &u32| bytes.is_power_of_two() && *bytes <= 4096)
        .ok_or("not a power of two up to 4096")
}
