//! The options that several commands share. A doc comment on one of these types would become its command's description.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use clap::builder::PossibleValuesParser;
use padfn_binfmt::Moving;
use padfn_passes::{Filter, PASS_NAMES, PadShort, PassOptions, Pipeline, Policy, Profile, pass_named};

use crate::cli::response;
use crate::cli::targets::Targets;
use crate::error::{Context, Error, Result};
use crate::files::{documents, streams};

// The passes and their settings.
#[derive(clap::Args)]
pub(super) struct Passes {
    /// The passes to run, in order
    #[arg(long = "passes", value_name = "A,B", value_delimiter = ',', default_value = "pad-short", value_parser = PossibleValuesParser::new(PASS_NAMES))]
    pub names: Vec<String>,
    #[command(flatten)]
    pub padding: Padding,
    /// The alignment for align-functions: a power of two, up to 4096
    #[arg(long, value_name = "BYTES", default_value_t = PassOptions::default().align_functions.boundary, value_parser = boundary)]
    function_alignment: u32,
    /// The seed of shuffle's random order
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    pub targets: Targets,
    /// When the functions of a linked x86-64 ELF file move to a new segment
    #[arg(long = "move", value_name = "WHEN", value_enum, default_value_t = MovingName::Auto)]
    moving: MovingName,
}

#[derive(Clone, Copy, ValueEnum)]
enum MovingName {
    /// When a function's edits do not fit in place, unless pad-short and unpad are the only passes
    Auto,
    /// Never: a function whose edits do not fit is left alone
    Never,
    /// Whenever a function is edited
    Always,
}

impl Passes {
    pub fn pipeline(&self, filter: Filter) -> Result<Pipeline> {
        let mut options = PassOptions::default();
        options.pad_short = self.padding.pass();
        options.align_functions.boundary = self.function_alignment;
        options.shuffle.seed = self.seed;
        self.targets.set(&self.names, &mut options)?;
        let moving = match self.moving {
            MovingName::Auto => Moving::Auto,
            MovingName::Never => Moving::Never,
            MovingName::Always => Moving::Always,
        };
        Ok(Pipeline::new(self.names.iter().filter_map(|name| pass_named(name, &options)).collect(), filter)
            .with_moving(moving))
    }
}

// What counts as a short return.
#[derive(clap::Args)]
pub(super) struct Padding {
    /// Which paths pad-short pads for
    #[arg(long, value_enum, default_value_t = PolicyName::Shortest)]
    policy: PolicyName,
    /// The minimum cycles from a function's entry to its return, for pad-short
    #[arg(long, value_name = "CYCLES", default_value_t = PadShort::default().threshold, value_parser = clap::value_parser!(u32).range(0..=i64::from(PadShort::MAX_THRESHOLD)))]
    threshold: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum PolicyName {
    /// The shortest path to each return, so that none stalls
    Shortest,
    /// The same as LLVM's pass, including its bugs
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
    /// Select only functions whose symbol matches; @FILE reads one glob per line (may be repeated)
    #[arg(long, value_name = "GLOB")]
    only: Vec<OsString>,
    /// Skip functions whose symbol matches; @FILE reads one glob per line (may be repeated)
    #[arg(long, value_name = "GLOB")]
    skip: Vec<OsString>,
    /// Select only functions that are hot in this profile: that of `padfn instrument`, `perf script`, `perf report`, BOLT's .fdata, folded stacks or a table of counts
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// The share of the profile's samples that the hot functions must cover
    #[arg(long, value_name = "PERCENT", default_value_t = 99.9, requires = "profile", value_parser = percent)]
    profile_cutoff: f64,
}

/// What a selection asked for and a whole run did not find, in words for the user.
pub(super) enum Shortfall {
    /// No function was selected, so the run did nothing.
    Empty(String),
    /// Some `--only` matched no function.
    Partial(String),
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.only.is_empty() && self.skip.is_empty() && self.profile.is_none()
    }

    /// `filter` is this selection's, after the run.
    pub fn shortfall(&self, filter: &Filter) -> Option<Shortfall> {
        let unmatched = filter.unmatched();
        if filter.has_admitted() {
            // A list may serve many programs, so only a pattern that was typed is missed.
            let typed = unmatched.iter().filter(|pattern| self.only.iter().any(|value| value == **pattern));
            let flags: Vec<_> = typed.map(|pattern| format!("--only {pattern}")).collect();
            return (!flags.is_empty())
                .then(|| Shortfall::Partial(format!("no function matches {}", flags.join(" or "))));
        }
        if self.is_everything() {
            return None;
        }
        let flags = [("--only", &self.only), ("--skip", &self.skip)].into_iter();
        let flags =
            flags.flat_map(|(flag, values)| values.iter().map(move |value| format!("{flag} {}", value.display())));
        let flags: Vec<_> =
            flags.chain(self.profile.iter().map(|path| format!("--profile {}", path.display()))).collect();
        let hint =
            if unmatched.is_empty() { "" } else { "; a pattern has to match a symbol as the file spells it, mangled" };
        Some(Shortfall::Empty(format!("no function is selected by {}{hint}", flags.join(" "))))
    }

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
        if let Some(profile) = Profile::stored(&bytes, self.profile_cutoff) {
            return Ok(filter.with_profile(profile));
        }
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
