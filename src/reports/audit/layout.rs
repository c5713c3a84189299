//! Asks layout which of the passes' edits it could make.

use std::collections::HashMap;

use padfn_binfmt::{Error, Moving, Reason, Result, Rewritten};

use super::Cause;
use crate::files::{debug_file, dwo};
use crate::reports::rewrite::Input;

#[derive(Default)]
pub(super) struct Verdict {
    /// By the functions' positions.
    refused: HashMap<usize, Reason>,
    /// Why no edit at all can be made in this object.
    pub obstacle: Option<Cause>,
    /// Empty unless the whole rewrite was tried.
    pub rewritten: Rewritten,
}

impl Verdict {
    /// Plans the rewrite, or with `writes` does all of it in memory.
    pub fn new(input: Input, moving: Moving, writes: bool) -> Result<Self> {
        let Input { path, object, program, functions } = input;
        if !functions.iter().any(|function| function.is_edited()) {
            return Ok(Self::default());
        }
        debug_file::attach(object, program, path);
        let dwos = dwo::load(object, path)?;
        let outcome = match writes {
            true => padfn_binfmt::rewrite(program, functions, &dwos, moving).map(|done| (done.refused.clone(), done)),
            false => padfn_binfmt::refusals(program, functions, &dwos, moving).map(|all| (all, Rewritten::default())),
        };
        match outcome {
            Ok((refused, rewritten)) => Ok(Self { refused: refused.into_iter().collect(), obstacle: None, rewritten }),
            Err(Error::Unsupported(message)) => {
                Ok(Self { obstacle: Some(Cause { code: "unsupported", message }), ..Self::default() })
            }
            Err(error) => Err(error),
        }
    }

    /// Why a rewrite would leave the function at this position alone.
    pub fn refusal(&self, index: usize) -> Option<Cause> {
        self.obstacle.clone().or_else(|| self.refused.get(&index).map(|&reason| reason.into()))
    }
}
