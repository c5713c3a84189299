//! The analysis of a relocatable object: which bytes are code, what refers to what, and what has to be pinned.
//!
//! Relocations show most references. The steps below find those that the assembler resolved, which show only as instructions
//! and as arithmetic on addresses.

mod addends;
mod addresses;
mod descent;
pub(crate) mod gaps;
mod lifter;
pub mod pointers;
mod tables;
mod trace;

use padfn_format::Reason;
use padfn_format::model::{Object, Pinned};

use crate::{Analysis, Declared};
use lifter::Lifter;

pub fn run(object: &Object, declared: &Declared) -> Analysis {
    let mut lifter = Lifter::new(object, declared);
    descent::from_declared(&mut lifter);
    descent::from_labels(&mut lifter);
    pointers::follow_absolute(&mut lifter);
    descent::tentatively(&mut lifter);
    let mentions = lifter.take_mentions();
    let mut traced = trace::all(&lifter, &mentions);
    tables::resolve(&mut lifter, &traced.uses);
    addresses::find_tail_calls(&mut lifter, &traced.uses);
    // With no tables known, an address was followed from each jump through a register to every block of its function.
    if !lifter.exact_jumps.is_empty() && traced.uses.iter().any(|used| used.is_arithmetic_on_code(object)) {
        traced = trace::all(&lifter, &mentions);
    }
    let uses = traced.uses;
    lifter.found.pinned.extend(traced.unfollowed.into_iter().map(|id| Pinned::whole(id, Reason::AddressArithmetic)));
    lifter.found.mentions = mentions;
    addresses::follow(&mut lifter, &uses);
    gaps::classify(&mut lifter);
    tables::resolve_in_code(&mut lifter, &uses);
    addresses::constrain(&mut lifter, &uses);
    pointers::constrain(&mut lifter);
    addends::constrain(&mut lifter);
    addresses::note_understood_jumps(&mut lifter);
    lifter.found
}
