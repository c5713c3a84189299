//! padfn rewrites x86 machine code: ELF and COFF objects, archives and linked files.
//!
//! To change code, implement [`Pass`], put it in a [`Pipeline`], and call [`rewrite()`]. Branches, relocations, symbols,
//! unwind tables and debug information are kept true, and what cannot be proved safe is left alone with a [`Reason`].
//!
//! ```no_run
//! use padfn::{Filter, PassOptions, Pipeline, pass_named};
//!
//! let passes = ["pad-short", "harden-sls"].iter().filter_map(|name| pass_named(name, &PassOptions::default()));
//! let reports = padfn::rewrite("in.o", "out.o", &Pipeline::new(passes.collect(), Filter::default()))?;
//! println!("{} functions changed", reports[0].findings.statistics.functions_changed);
//! # Ok::<(), padfn::Error>(())
//! ```
//!
//! To only read code, lift it. This simulates each loop's first block:
//!
//! ```no_run
//! use padfn::sim::{Fidelity, Model, Options, Statement, analyse};
//! use padfn::{Object, Program};
//!
//! let bytes = std::fs::read("in.o")?;
//! let object = Object::read(&bytes)?;
//! let (program, model) = (Program::lift(&object)?, Model::built_in("skylake", Fidelity::Hardware)?);
//! for function in program.functions() {
//!     for found in function.cfg().loops() {
//!         let block = function.cfg().block(found.header).instructions().iter();
//!         let code = block.filter_map(|inst| program.encoded(inst.id().place()));
//!         let code: Vec<_> = code.filter_map(|one| Statement::decode(one.bitness, one.bytes, one.address)).collect();
//!         println!("{}: {:?}", function.name(), analyse(&model, &code, &Options::default())?.summary);
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! What this crate documents stays working from release to release, with version 1 of [`iced_x86`]. The crates that it is
//! built from, such as `padfn-binfmt`, make no such promise.

#![warn(missing_docs)]

#[doc(hidden)]
pub mod cli;
mod error;
mod files;
#[cfg(fuzzing)]
pub mod fuzzing;
mod library;
mod reports;
mod terminal;

pub use error::Error;
pub use iced_x86;
pub use library::{Report, rewrite};
pub use padfn_binfmt::{
    Archive, Block, BlockId, Cfg, Dominators, Edit, Encoded, Foreign, Function, Input, Inst, InstId, Live, Liveness,
    Loop, Member, Moving, Object, Place, Program, Reason, SectionId,
};
pub use padfn_binfmt::{Assembler, Data, Operand, Snippet, Target};
pub use padfn_binfmt::{Error as FormatError, References, Storage};
pub use padfn_passes::{
    AlignFunctions, Argument, Filter, Findings, FunctionRemarks, Outcome, PadShort, Pass, PassOptions, PatternError,
    Pipeline, Policy, Printout, Profile, ProfileError, Remark, RemarkKind, ShortReturn, Shuffle, Statistics,
    pass_named,
};
pub use padfn_passes::{HookEntry, ProgramPass, RedirectCalls};
pub use padfn_sim as sim;
