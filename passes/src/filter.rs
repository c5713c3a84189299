//! Chooses functions by name, and by a profile.

use std::collections::HashSet;

use glob::Pattern;
use padfn_binfmt::Function;

use crate::profile::Profile;

/// Which functions the passes see. A pattern matches a function if it matches any of its symbols.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    only: Option<Patterns>,
    skip: Option<Patterns>,
    profile: Option<Profile>,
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
    names: HashSet<String>,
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
            patterns.names.insert(text.clone());
        }
        Ok((!texts.is_empty()).then_some(patterns))
    }

    fn matches(&self, function: &Function) -> bool {
        let mut names = function.names().chain([function.name()]);
        names.any(|name| self.names.contains(&*name) || self.globs.iter().any(|glob| glob.matches(&name)))
    }
}

impl Filter {
    /// Takes the functions that match one of `only`, or all if it is empty, less those that match one of `skip`.
    pub fn new(only: &[String], skip: &[String]) -> Result<Self, PatternError> {
        Ok(Self { only: Patterns::parse(only)?, skip: Patterns::parse(skip)?, profile: None })
    }

    /// Leaves out the functions that are not hot, too.
    #[must_use]
    pub fn with_profile(self, profile: Profile) -> Self {
        Self { profile: Some(profile), ..self }
    }

    pub(crate) fn admits(&self, function: &Function) -> bool {
        self.only.as_ref().is_none_or(|only| only.matches(function))
            && self.skip.as_ref().is_none_or(|skip| !skip.matches(function))
            && self.profile.as_ref().is_none_or(|profile| profile.is_hot(function))
    }
}
