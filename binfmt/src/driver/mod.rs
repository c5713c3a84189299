//! The driver: takes edited functions through a back end to a verified file.

mod linked;
mod object;
mod outcome;

use padfn_format::{Reason, Result};
use padfn_ir::{Function, Program};
use padfn_metadata::dwo::Dwo;
use padfn_rewrite::moving::Moving;

pub use outcome::{Rewritten, UnmetAlignment};

/// Makes those edits of `functions` that are safe. `dwos` follows the order of [`crate::dwo::skeletons`].
pub fn rewrite(program: &Program, functions: &[Function], dwos: &[Dwo], moving: Moving) -> Result<Rewritten> {
    program.check_limits()?;
    match &program.lifted().object.loaded {
        Some(loaded) => linked::rewrite(program, loaded, functions, moving),
        None => object::rewrite(program, functions, dwos),
    }
}

/// The functions whose edits [`rewrite`] would refuse. It makes no file.
pub fn refusals(
    program: &Program,
    functions: &[Function],
    dwos: &[Dwo],
    moving: Moving,
) -> Result<Vec<(usize, Reason)>> {
    match &program.lifted().object.loaded {
        Some(loaded) => linked::refusals(program, loaded, functions, moving),
        None => object::refusals(program.lifted(), functions, dwos),
    }
}
