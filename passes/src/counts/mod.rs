//! How often the code of one linked file ran, from a profile of any kind.
//!
//! | Module | Job |
//! |---|---|
//! | `stored` | The format that an instrumented program writes |
//! | `perf`, `bias` | `perf script`, and where the file was loaded when it was sampled |
//! | `fdata` | BOLT's `.fdata` |
//! | `estimate` | Counts for every block, where a profile has only branches or samples |

mod bias;
mod estimate;
pub(crate) mod fdata;
pub(crate) mod perf;
pub(crate) mod stored;

use std::collections::BTreeMap;
use std::ops::Range;

use padfn_binfmt::Function;
use padfn_binfmt::flow::Image;

/// Why a profile gives no counts for a file.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CountsError {
    #[error("the profile is empty: the program has not run, or has counted nothing")]
    Empty,
    #[error("the profile is of another build: it was not taken on this code")]
    OtherBuild,
    #[error("the profile is damaged: {0}")]
    Damaged(String),
    #[error("the profile has version {0}, which needs a later padfn")]
    Version(u32),
    #[error("it is no profile with addresses: padfn reads those of `padfn instrument`, `perf script` and BOLT")]
    Unknown,
    #[error("this is perf's own data: pass the output of `perf script`")]
    PerfData,
    #[error("a profile of addresses is for linked x86-64 ELF, which this file is not")]
    NotLinked,
    #[error(
        "its samples do not fit this file's instructions at any address. It is of another build, or too short to tell where \
         the file was loaded: `perf script --show-mmap-events` tells that"
    )]
    Unplaced,
    #[error(
        "none of the symbols that it names is in this file: it is of another build, or of this one before it was stripped"
    )]
    NoSymbols,
}

/// How much a profile tells. A lesser kind sorts first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    /// Where time went. The branches are guessed, and code with no count may well have run.
    Samples,
    /// Which branches were taken, for a sample of the time.
    Branches,
    #[default]
    Exact,
}

/// What a reader finds, at the file's own addresses.
#[derive(Default)]
pub(crate) struct Events {
    /// Straight code, and how often control ran through it.
    pub runs: Vec<(Range<u64>, u64)>,
    pub branches: Vec<Branch>,
    pub samples: Vec<(u64, u64)>,
}

/// A jump or a call that was taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Branch {
    pub from: u64,
    pub to: u64,
    pub count: u64,
}

/// The counts of one file, by its addresses.
#[derive(Debug, Clone, Default)]
pub struct Counts {
    /// From each address up to the next, the instructions ran so often.
    steps: Vec<(u64, u64)>,
    /// Sorted, with each pair of addresses once. It has jumps, and calls through pointers.
    branches: Vec<Branch>,
    pub precision: Precision,
}

impl Counts {
    /// Whether some bytes are a profile in padfn's own format, and no text.
    pub fn is_stored(bytes: &[u8]) -> bool {
        bytes.starts_with(stored::MAGIC)
    }

    /// Reads a profile of any kind. `functions` are all those of the file. `text` turns the bytes of a text file into text.
    pub fn read(
        bytes: &[u8],
        text: impl FnOnce(&[u8]) -> std::borrow::Cow<str>,
        functions: &[Function],
    ) -> Result<Self, CountsError> {
        let image = functions.first().and_then(Image::around).ok_or(CountsError::NotLinked)?;
        let (events, precision) = if Self::is_stored(bytes) {
            (stored::read(bytes, image.digest())?, Precision::Exact)
        } else if bytes.starts_with(b"PERFILE2") {
            return Err(CountsError::PerfData);
        } else {
            let text = text(bytes);
            let events = match () {
                () if text.trim().is_empty() => return Err(CountsError::Empty),
                () if fdata::is_fdata(&text) => fdata::read(&text, image)?,
                () => perf::read(&text, image)?,
            };
            let precision = if events.branches.is_empty() { Precision::Samples } else { Precision::Branches };
            (if events.runs.is_empty() { estimate::complete(events, functions) } else { events }, precision)
        };
        let counts = Self::new(events, precision);
        if counts.steps.is_empty() { Err(CountsError::Empty) } else { Ok(counts) }
    }

    fn new(Events { runs, mut branches, .. }: Events, precision: Precision) -> Self {
        let mut changes: Vec<_> = runs
            .iter()
            .flat_map(|(code, count)| [(code.start, i128::from(*count)), (code.end, -i128::from(*count))])
            .collect();
        changes.sort_unstable();
        let (mut steps, mut level) = (Vec::new(), 0);
        for same in changes.chunk_by(|one, next| one.0 == next.0) {
            let change: i128 = same.iter().map(|&(_, change)| change).sum();
            level += change;
            steps.extend((change != 0).then(|| (same[0].0, u64::try_from(level).unwrap_or(u64::MAX))));
        }
        branches.retain(|branch| branch.count > 0);
        branches.sort_unstable();
        branches.dedup_by(|next, last| {
            ((next.from, next.to) == (last.from, last.to))
                .then(|| last.count = last.count.saturating_add(next.count))
                .is_some()
        });
        Self { steps, branches, precision }
    }

    /// The sum of two profiles of one file.
    #[must_use]
    pub fn plus(self, other: &Self) -> Self {
        let runs = self.runs().chain(other.runs()).collect();
        let branches = [&self.branches[..], &other.branches].concat();
        Self::new(Events { runs, branches, samples: Vec::new() }, self.precision.min(other.precision))
    }

    /// The stretches of code that ran, each with how often. Sorted.
    pub fn runs(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        self.steps.windows(2).filter(|pair| pair[0].1 > 0).map(|pair| (pair[0].0..pair[1].0, pair[0].1))
    }

    /// How often the instruction at an address ran.
    pub fn count_at(&self, address: u64) -> u64 {
        self.steps[..self.steps.partition_point(|step| step.0 <= address)].last().map_or(0, |step| step.1)
    }

    /// The bytes that ran within some addresses, each as often as it did.
    pub fn weight_of(&self, code: Range<u64>) -> f64 {
        let first = self.steps.partition_point(|step| step.0 <= code.start).saturating_sub(1);
        let pairs = self.steps[first..].windows(2).take_while(|pair| pair[0].0 < code.end);
        pairs
            .map(|pair| pair[1].0.min(code.end).saturating_sub(pair[0].0.max(code.start)) as f64 * pair[0].1 as f64)
            .sum()
    }

    /// The same for the whole file.
    pub fn total(&self) -> f64 {
        self.weight_of(0..u64::MAX)
    }

    /// Where the jump or the indirect call at an address went.
    pub fn branches_from(&self, address: u64) -> &[Branch] {
        let later = &self.branches[self.branches.partition_point(|branch| branch.from < address)..];
        &later[..later.partition_point(|branch| branch.from == address)]
    }

    /// How often the jump at one address went to another.
    pub fn taken(&self, from: u64, to: u64) -> u64 {
        self.branches_from(from).iter().find(|branch| branch.to == to).map_or(0, |branch| branch.count)
    }

    /// The weight of each function that ran, by its position.
    pub(crate) fn by_function(&self, functions: &[Function]) -> BTreeMap<usize, f64> {
        let weights = functions.iter().map(|function| self.weight_of(addresses(function))).enumerate();
        weights.filter(|&(_, weight)| weight > 0.0).collect()
    }
}

/// The addresses of a function's own bytes.
pub(crate) fn addresses(function: &Function) -> Range<u64> {
    let start = function.address(function.unedited().entry());
    start..start + function.range().len() as u64
}
