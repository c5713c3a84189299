//! The tables that describe x86 code: unwind data, exception tables and debug information.
//!
//! | Job | Where |
//! |---|---|
//! | Tell lifting the functions' ranges and landing pads | [`frames`] |
//! | Find the numbers that measure code without a relocation, so that they can follow an edit | [`describe`] |
//! | Tell which unwind rules hold at an address | [`cfi_row`] |
//! | Add unwind entries to a linked file | [`unwind_tables`] |
//! | Describe new code | [`routines`], [`stack_steps`] |
//! | Describe the copies of moved code | [`moved`] |
//!
//! For [`describe`] there is one module for each kind of table, and none of them writes a byte. Each reports a [`Field`], which
//! says "these bytes hold the distance between those two points", for lengths of code and for the lengths and offsets within its
//! own section alike. Retargeting then rewrites all such fields in one way, and a field that grows moves the rest.

// DWARF spells its constants in mixed case, and gimli follows it.
#![allow(non_upper_case_globals)]

mod budget;
mod cfi;
mod cfi_program;
pub mod cfi_row;
pub mod codeview;
pub mod dwarf;
pub mod dwo;
mod fh4;
mod field;
mod frame;
pub mod handler;
mod lsda;
pub mod moved;
pub mod routines;
mod scan;
pub mod stack_steps;
pub mod unwind_tables;
mod win64;

use padfn_format::error::Result;
use padfn_format::model::Object;
use padfn_format::place::Place;
use padfn_format::sorted::{Sorted, sort_by_position};

use budget::Budget;
pub use field::{Field, Form, Point};
pub use frame::Frame;
pub use scan::Description;
use scan::{Scan, Scope};

/// What the unwind tables tell of the functions, by place.
pub fn frames(object: &Object) -> Result<Sorted<Frame>> {
    let mut frames = cfi::frames(object)?;
    win64::frames(object, &mut frames)?;
    sort_by_position(&mut frames);
    frames.iter_mut().for_each(|frame| frame.starts_function &= !object.section(frame.section).holds_stubs());
    Ok(frames.into())
}

/// Describes the metadata of the code sections marked in `edited`.
pub fn describe(object: &Object, frames: &[Frame], edited: &[bool], split: &[dwarf::SplitUnit]) -> Result<Description> {
    let mut scan = Scan::new(object, frames, Scope::Sections(edited));
    scan.both(
        |scan| cfi::describe(scan).and_then(|()| win64::describe(scan)),
        |scan| dwarf::describe(scan, split).and_then(|()| codeview::describe(scan)),
    )?;
    Ok(scan.finish())
}

/// Describes what the DWARF of a linked file says of some places in its code.
pub fn describe_debug(object: &Object, is_wanted: &(dyn Fn(Place) -> bool + Sync)) -> Result<Description> {
    let mut scan = Scan::new(object, &[], Scope::Places(is_wanted));
    dwarf::describe(&mut scan, &[])?;
    Ok(scan.finish())
}
