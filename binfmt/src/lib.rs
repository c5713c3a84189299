//! The one door to the crates that read, lift and rewrite x86 code, and the driver that takes an object through them.
//!
//! [`Input::read`] parses a file, [`Program::lift`] finds an object's functions, [`Function::apply`] edits one, and
//! [`rewrite`] makes the new file. What cannot be proved safe is left alone, with a [`Reason`].

#![warn(missing_docs)]

mod driver;
mod naming;

pub use driver::{Rewritten, UnmetAlignment, refusals, rewrite};
pub use naming::FunctionNames;
pub use padfn_format::archive::{Archive, Member};
pub use padfn_format::foreign::Foreign;
pub use padfn_format::input::Input;
pub use padfn_format::model::Object;
pub use padfn_format::move_map::MoveMap;
pub use padfn_format::place::{Place, SectionId};
pub use padfn_format::{Error, Reason, Result};
#[doc(hidden)]
pub use padfn_ir::flow;
pub use padfn_ir::{Aim, Assembler, Chain, Data, Fixup, Form, Operand, Routine, Snippet, Target};
pub use padfn_ir::{
    Block, BlockId, Cfg, Dominators, Edit, Encoded, Function, Inst, InstId, Live, Liveness, Loop, Program,
};
pub use padfn_ir::{Meter, References, Skimmer, Storage, TargetSet, Trap, Unanalysed};
pub use padfn_lift::pinning::external::{self, ExternalUses, Linkage, Name};
pub use padfn_lift::skim::Kind as SkimKind;
pub use padfn_metadata::dwo::{self, Dwo, Skeleton};
pub use padfn_rewrite::moving::{Moving, supports as can_move};
pub use padfn_symbolize as source;
pub use padfn_verify::{Difference, verify, verify_edits};
