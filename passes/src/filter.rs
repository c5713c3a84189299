//! Chooses functions by name, and by a profile.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use glob::Pattern;
use padfn_binfmt::Function;

use crate::counts::CountsError;
use crate::profile::Profile;

/// Which functions the passes see. A pattern matches a function if it matches any of its symbols.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    only: Option<Patterns>,
    skip: Option<Patterns>,
    profile: Option<Profile>,
    has_admitted: Latch,
}

/// A flag that any thread may set, and none clears. It has no bearing on which functions are chosen.
#[derive(Debug, Default)]
struct Latch(AtomicBool);

impl Latch {
    fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// Sets it if `condition` holds, and passes that on.
    fn set_if(&self, condition: bool) -> bool {
        // Threads that only read share the cache line.
        if condition && !self.is_set() {
            self.0.store(true, Relaxed);
        }
        condition
    }
}

impl Clone for Latch {
    fn clone(&self) -> Self {
        Self(self.is_set().into())
    }
}

/// A pattern that is no glob.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the pattern `{pattern}` is invalid: {cause}")]
pub struct PatternError {
    pattern: String,
    cause: &'static str,
}

/// A long list is mostly plain names, which are looked up and not tried one by one.
#[derive(Debug, Clone, Default)]
struct Patterns {
    /// Each pattern, and whether it has matched.
    names: HashMap<String, Latch>,
    globs: Vec<Pattern>,
}

impl Patterns {
    fn parse(texts: &[String]) -> Result<Option<Self>, PatternError> {
        let mut patterns = Self::default();
        for text in texts {
            if text.contains(['*', '?', '[']) {
                let glob = Pattern::new(text).map_err(|error| PatternError { pattern: text.clone(), cause: error.msg });
                patterns.globs.push(glob?);
            }
            // A symbol may look like a glob, as Objective-C's `-[Class method]` does.
            patterns.names.insert(text.clone(), Latch::default());
        }
        Ok((!texts.is_empty()).then_some(patterns))
    }

    fn matches(&self, function: &Function) -> bool {
        let mut matches = false;
        for name in function.names().chain([function.name()]) {
            let globs = self.globs.iter().filter(|glob| glob.matches(&name)).map(Pattern::as_str);
            for has_matched in globs.chain([&*name]).filter_map(|text| self.names.get(text)) {
                matches = has_matched.set_if(true);
            }
        }
        matches
    }
}

impl Filter {
    /// Takes the functions that match one of `only`, or all if it is empty, less those that match one of `skip`.
    pub fn new(only: &[String], skip: &[String]) -> Result<Self, PatternError> {
        Ok(Self { only: Patterns::parse(only)?, skip: Patterns::parse(skip)?, ..Self::default() })
    }

    /// Leaves out the functions that are not hot, too.
    #[must_use]
    pub fn with_profile(self, profile: Profile) -> Self {
        Self { profile: Some(profile), ..self }
    }

    /// The positions of the functions of one file that the profile shows hot by their addresses.
    pub(crate) fn hot_by_address(&self, functions: &[Function]) -> Result<HashSet<usize>, CountsError> {
        self.profile.as_ref().map_or_else(|| Ok(HashSet::new()), |profile| profile.hot_by_address(functions))
    }

    pub(crate) fn admits(&self, function: &Function, is_hot_by_address: bool) -> bool {
        self.has_admitted.set_if(
            self.only.as_ref().is_none_or(|only| only.matches(function))
                && self.skip.as_ref().is_none_or(|skip| !skip.matches(function))
                && self.profile.as_ref().is_none_or(|profile| is_hot_by_address || profile.is_hot(function)),
        )
    }

    /// Whether it has taken any function so far.
    #[doc(hidden)]
    pub fn has_admitted(&self) -> bool {
        self.has_admitted.is_set()
    }

    /// The patterns of `only` that have matched no function so far, sorted.
    #[doc(hidden)]
    pub fn unmatched(&self) -> Vec<&str> {
        let patterns = self.only.iter().flat_map(|only| &only.names);
        let mut unmatched: Vec<_> = patterns.filter(|(_, latch)| !latch.is_set()).map(|(text, _)| &**text).collect();
        unmatched.sort_unstable();
        unmatched
    }
}
