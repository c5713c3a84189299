//! Functions as passes see them: instructions, control-flow graphs, liveness, and the edits that are laid over them.
//!
//! A pass never learns what kind of file a function is in, nor how its edits are going to be made.
//!
//! A [`Program`] holds what lifting has found in one object, and hands out its [`Function`]s. A function decodes its
//! instructions on demand and never changes the input: each [`Edit`] becomes part of a patch, which is all that is to change
//! at one instruction. Later passes see the input through those patches, and a back end takes them from there.

mod budget;
mod cfg;
mod convention;
mod coverage;
mod dominators;
mod encoded;
#[doc(hidden)]
pub mod flow;
mod function;
mod liveness;
mod memo;
mod program;
mod snippet;
mod syntax;

#[doc(hidden)]
pub use budget::Meter;
pub use cfg::{Block, BlockId, Cfg};
pub use coverage::Unanalysed;
pub use dominators::{Dominators, Loop};
pub use encoded::Encoded;
pub use function::edit::Edit;
pub use function::storage::{References, Storage};
pub use function::{Function, Inst, InstId};
#[doc(hidden)]
pub use function::{
    choice::Choice, choice::Patches, choice::Replaced, order::Chain, patch::Constraint, patch::Patch, skimmer::Skimmer,
    targets::TargetSet, trap::Trap,
};
pub use liveness::{Live, Liveness};
pub use program::Program;
pub use snippet::target::{Data, Target};
pub use snippet::{Assembler, Operand, Snippet};
#[doc(hidden)]
pub use snippet::{
    routine::{FrameSteps, Routine},
    stack::Step,
    target::{Aim, Fixup, Form, Name},
};
