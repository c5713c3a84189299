//! Tells hot functions from cold ones, by a profile.

mod cells;
mod names;
mod numbers;
mod perf;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use padfn_binfmt::Function;
use padfn_binfmt::source::demangle;

use crate::counts::{self, Counts, CountsError, fdata};
use names::stem;

/// The hot functions of a profile.
#[derive(Debug, Clone)]
pub struct Profile {
    /// Symbols as they are, and demangled names as their [`stem`].
    hot: HashSet<String>,
    /// The profile itself, if it may hold addresses, and the share of it that is hot.
    source: Option<(Source, f64)>,
}

#[derive(Debug, Clone)]
enum Source {
    Stored(Arc<[u8]>),
    Text(Arc<str>),
}

/// Why some text is no profile.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum ProfileError {
    /// The line of this number, counted from 1, has no known form.
    #[error("line {0} is neither a sample of `perf script` nor a symbol and its count")]
    Line(usize),
    /// It is one of addresses, and cannot be read.
    #[error("{0}")]
    Addresses(String),
    /// Nothing in it could be hot.
    #[error("the profile has no sample with a symbol")]
    Empty,
    /// The line of this number holds a control character.
    #[error("line {0} holds a control character, such as a colour code; save the profile as plain text")]
    NotPlainText(usize),
    /// A line can be read in more than one way.
    #[error("line {line} is ambiguous: {cause}")]
    #[non_exhaustive]
    Ambiguous {
        /// Its number, counted from 1.
        line: usize,
        /// What is unclear, and how to settle it.
        cause: String,
    },
}

/// A line of a profile, with its number.
#[derive(Clone, Copy)]
struct Line<'t> {
    number: usize,
    text: &'t str,
}

impl Line<'_> {
    fn unknown(self) -> ProfileError {
        ProfileError::Line(self.number)
    }

    fn ambiguous(self, cause: impl Into<String>) -> ProfileError {
        ProfileError::Ambiguous { line: self.number, cause: cause.into() }
    }
}

/// How busy each function is, by its name in the profile.
type Weights<'t> = HashMap<&'t str, f64>;

impl Profile {
    /// Reads the output of `perf script` or `perf report`, BOLT's `.fdata`, folded stacks, or a table of symbols and their counts. The
    /// busiest functions are hot, until they hold `percent` of all samples between them. So is any that ties with one of those.
    pub fn parse(text: &str, percent: f64) -> Result<Self, ProfileError> {
        let source = Some((Source::Text(text.into()), percent));
        let mut weights = Weights::new();
        if fdata::is_fdata(text) {
            for record in fdata::records(text).map_err(|error| ProfileError::Addresses(error.to_string()))? {
                for symbol in [Some(record.from), record.to].into_iter().flatten().filter_map(|place| place.symbol) {
                    *weights.entry(fdata::plain_name(symbol)).or_default() += record.count as f64;
                }
            }
            return Ok(Self { hot: hottest(weights, percent).map(stem).collect(), source });
        }
        if counts::perf::has_branches(text) {
            return Ok(Self { hot: HashSet::new(), source });
        }
        let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
        let others = perf::read((1..).zip(lines).map(|(number, text)| Line { number, text }), &mut weights);
        if counts::perf::is_bare_addresses(others.iter().map(|line| line.text)) {
            return Ok(Self { hot: HashSet::new(), source });
        }
        table::read(&others, &mut weights)?;
        // A sample in a stripped file has no symbol, but it has an address.
        let has_unnamed = weights.remove("[unknown]").is_some() && others.iter().all(|line| line.text.starts_with('#'));
        let hot: HashSet<_> = hottest(weights, percent).map(stem).collect();
        if hot.is_empty() && !has_unnamed {
            return Err(ProfileError::Empty);
        }
        Ok(Self { hot, source: source.filter(|_| has_unnamed) })
    }

    /// Takes the profile of an instrumented program, if the bytes are one.
    #[doc(hidden)]
    pub fn stored(bytes: &[u8], percent: f64) -> Option<Self> {
        Counts::is_stored(bytes)
            .then(|| Self { hot: HashSet::new(), source: Some((Source::Stored(bytes.into()), percent)) })
    }

    /// The positions of the functions of one file that are hot by their addresses. That the addresses do not fit is an error
    /// only if the profile has no names to go by.
    pub(crate) fn hot_by_address(&self, functions: &[Function]) -> Result<HashSet<usize>, CountsError> {
        let Some((source, percent)) = self.source.as_ref().filter(|_| !functions.is_empty()) else {
            return Ok(HashSet::new());
        };
        let bytes = match source {
            Source::Stored(bytes) => bytes,
            Source::Text(text) => text.as_bytes(),
        };
        match Counts::read(bytes, String::from_utf8_lossy, functions) {
            Ok(counts) => Ok(hottest(counts.by_function(functions), *percent).collect()),
            Err(error) if self.hot.is_empty() => Err(error),
            Err(_) => Ok(HashSet::new()),
        }
    }

    pub(crate) fn is_hot(&self, function: &Function) -> bool {
        function.names().any(|symbol| {
            // 32-bit Windows puts an underscore ahead of every C name.
            let plain = symbol.strip_prefix('_').filter(|_| function.bitness() == 32);
            self.has(&symbol) || plain.is_some_and(|plain| self.hot.contains(&stem(plain)))
        })
    }

    fn has(&self, symbol: &str) -> bool {
        self.hot.contains(symbol) || {
            let stem = stem(&demangle(symbol));
            // Folded stacks cut a name at its first parenthesis, even within `{lambda(int)#1}`.
            self.hot.contains(&stem) || stem.find('{').is_some_and(|brace| self.hot.contains(&stem[..=brace]))
        }
    }
}

/// The busiest, until they hold `percent` of all the weight between them, and any that ties with one of those.
fn hottest<T>(weights: impl IntoIterator<Item = (T, f64)>, percent: f64) -> impl Iterator<Item = T> {
    let weights: Vec<_> = weights.into_iter().filter(|&(_, weight)| weight > 0.0).collect();
    let mut ranked: Vec<_> = weights.iter().map(|&(_, weight)| weight).collect();
    ranked.sort_unstable_by(|one, other| other.total_cmp(one));
    let mut missing = ranked.iter().sum::<f64>() * percent / 100.0;
    let completes = |weight: &&f64| {
        missing -= **weight;
        missing <= 0.0
    };
    let least = ranked.iter().find(completes).copied().unwrap_or(0.0);
    weights.into_iter().filter(move |&(_, weight)| weight >= least).map(|(one, _)| one)
}
