//! The options that several commands share. A doc comment on one of these types would become its command's description.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use clap::builder::PossibleValuesParser;
use padfn_passes::{Filter, PASS_NAMES, PadShort, PassOptions, Pipeline, Policy, Profile, pass_named};

use crate::error::{Context, Error, Result};
use crate::{documents, response, streams};

// The passes and their settings.
#[derive(clap::Args)]
pub(super) struct Passes {
    /// The passes to run, in order
    #[arg(long = "passes", value_name = "A,B", value_delimiter = ',', default_value = "pad-short", value_parser = PossibleValuesParser::new(PASS_NAMES))]
    pub names: Vec<String>,
    #[command(flatten)]
    pub padding: Padding,
    /// What align-functions aligns each function to: a power of two, up to 4096
    #[arg(long, value_name = "BYTES", default_value_t = PassOptions::default().align_functions.boundary, value_parser = boundary)]
    function_alignment: u32,
}

impl Passes {
    pub fn pipeline(&self, filter: Filter) -> Pipeline {
        let mut options = PassOptions::default();
        options.pad_short = self.padding.pass();
        options.align_functions.boundary = self.function_alignment;
        Pipeline::new(self.names.iter().filter_map(|name| pass_named(name, &options)).collect(), filter)
    }
}

// What counts as a short return.
#[derive(clap::Args)]
pub(super) struct Padding {
    /// Which paths pad-short pads for
    #[arg(long, value_enum, default_value_t = PolicyName::Shortest)]
    policy: PolicyName,
    /// The cycles that pad-short puts between a function's entry and its return
    #[arg(long, value_name = "CYCLES", default_value_t = PadShort::default().threshold, value_parser = clap::value_parser!(u32).range(0..=i64::from(PadShort::MAX_THRESHOLD)))]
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

// Which functions a command is for.
#[derive(clap::Args)]
pub(super) struct Selection {
    /// Take only the functions with a symbol that matches; @FILE has one a line (may be repeated)
    #[arg(long, value_name = "GLOB")]
    only: Vec<OsString>,
    /// Take no function with a symbol that matches; @FILE has one a line (may be repeated)
    #[arg(long, value_name = "GLOB")]
    skip: Vec<OsString>,
    /// Take only the hot functions, by this output of `perf script` or these lines of symbol and count
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// The share of the profile's samples that the hot functions hold between them
    #[arg(long, value_name = "PERCENT", default_value_t = 99.9, requires = "profile", value_parser = percent)]
    profile_cutoff: f64,
}

impl Selection {
    /// The lists and the profile.
    pub fn files(&self) -> impl Iterator<Item = &Path> + Clone {
        self.only.iter().chain(&self.skip).filter_map(|value| response::file_of(value)).chain(self.profile.as_deref())
    }

    pub fn filter(&self) -> Result<Filter> {
        let only = patterns(&self.only)?;
        if only.is_empty() && !self.only.is_empty() {
            return Err(Error(format!("--only {}: the list is empty", self.only.join(" ".as_ref()).display())));
        }
        let filter = Filter::new(&only, &patterns(&self.skip)?).map_err(|error| Error(error.to_string()))?;
        let Some(path) = self.profile.as_deref() else { return Ok(filter) };
        let bytes = streams::open(path)?;
        if bytes.starts_with(b"PERFILE2") {
            return Err("this is perf's own data: pass the output of `perf script`").about(path);
        }
        Ok(filter.with_profile(Profile::parse(&documents::decode(&bytes), self.profile_cutoff).about(path)?))
    }
}

/// The values of `--only` or `--skip`, with the lines of each `@FILE` in its place.
fn patterns(values: &[OsString]) -> Result<Vec<String>> {
    let mut patterns = Vec::new();
    for value in values {
        // `@name@8` is how Windows spells a fastcall function.
        match response::file_of(value).filter(|path| !path.to_string_lossy().contains('@') || path.exists()) {
            None => patterns.push(value.to_string_lossy().into()),
            Some(path) => {
                let bytes = streams::open(path)?;
                let text = documents::decode(&bytes);
                if text.contains('\0') {
                    return Err("not a list of names: it is binary, or UTF-16 with no byte-order mark").about(path);
                }
                let lines =
                    text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
                let lines: Vec<_> = lines.map(String::from).collect();
                Filter::new(&lines, &[]).about(path)?;
                patterns.extend(lines);
            }
        }
    }
    Ok(patterns)
}

fn percent(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&share| share > 0.0 && share <= 100.0).ok_or("not a number above 0 and up to 100")
}

fn boundary(text: &str) -> Result<u32, &'static str> {
    text.parse()
        .ok()
        .filter(|bytes: &u32| bytes.is_power_of_two() && *bytes <= 4096)
        .ok_or("not a power of two up to 4096")
}
