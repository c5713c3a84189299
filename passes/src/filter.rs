//! Chooses functions by name.

use glob::Pattern;
use padfn_binfmt::Function;

/// Which functions the passes see. A pattern matches a function if it matches any of its symbols.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    only: Vec<Pattern>,
    skip: Vec<Pattern>,
}

impl Filter {
    /// Takes the functions that match one of `only`, or all if it is empty, less those that match one of `skip`.
    pub fn new(only: &[String], skip: &[String]) -> Result<Self, String> {
        let parse = |text: &String| {
            Pattern::new(text).map_err(|error| format!("the pattern `{text}` is invalid: {}", error.msg))
        };
        Ok(Self {
            only: only.iter().map(parse).collect::<Result<_, _>>()?,
            skip: skip.iter().map(parse).collect::<Result<_, _>>()?,
        })
    }

    pub(crate) fn admits(&self, function: &Function) -> bool {
        let matches = |pattern: &Pattern| function.names().chain([function.name()]).any(|name| pattern.matches(&name));
        (self.only.is_empty() || self.only.iter().any(matches)) && !self.skip.iter().any(matches)
    }
}
