//! Finds code whose address or length matters to the program, and pins it.
//!
//! An edit is safe only if the program learns where its code is through references that a rewrite keeps true. Some programs
//! know more: they copy a function, keep its length as a number, or recognise a faulting load by its address. Each of these
//! habits leaves a trace in the file, and each module here looks for one:
//!
//! | Module | Trace |
//! |---|---|
//! | `copies` | An address of code is read through, passed to `memcpy`, or used as the bound of a range. |
//! | `lengths` | A plain number equals a distance between two labels. |
//! | `unreached` | Code that nothing reaches stands behind a global symbol. |
//! | `named` | A label or a taken address names an instruction that may fault. |
//! | `fault_tables` | Words of data lead to an instruction and to a block that nothing else reaches. |
//! | [`external`] | Another object points past a symbol, or copies the code there. |
//!
//! A trace is evidence and no proof, so these err on one side: a coincidence leaves a function alone, with a reason.

mod copies;
pub mod external;
mod fault_tables;
mod flow;
mod known;
mod lengths;
mod named;
mod provenance;
mod unreached;

use std::ops::Range;

use padfn_format::model::Object;
use padfn_format::place::{Place, SectionId};
use rayon::prelude::*;

use crate::imports::Imports;
use crate::{Analysis, Declared};
use flow::{Flow, Pointee};
pub(crate) use known::KnownAddresses;
pub use named::Named;
use provenance::Provenance;

/// How many instructions that take an address a thread follows at a time.
const BATCH: usize = 512;

/// What the searches for traces read.
struct Evidence<'e> {
    object: &'e Object<'e>,
    declared: &'e Declared,
    analysis: &'e Analysis,
    provenance: Provenance,
    /// The addresses of code that instructions take.
    taken: Vec<Taken>,
}

/// An instruction that puts an address of code in a register or in memory.
#[derive(Clone, Copy)]
struct Taken {
    by: Place,
    target: Place,
}

impl Evidence<'_> {
    /// The function around a place. Between two functions, the earlier one and all up to the later.
    fn function_around(&self, place: Place) -> Range<u32> {
        self.analysis.text(place.section).region_around(place.offset)
    }

    fn has_global_label(&self, place: Place) -> bool {
        self.declared.labels_at(place).iter().any(|&(_, index)| self.object.symbols[index as usize].global)
    }

    fn code_sections(&self) -> impl Iterator<Item = SectionId> {
        self.analysis.texts.iter().map(|(id, _)| id)
    }
}

/// Completes an analysis. `mentions` holds the instructions that may take an address of code.
pub fn run(object: &Object, declared: &Declared, imports: &Imports, analysis: &mut Analysis, mentions: &[Place]) {
    let provenance = Provenance::of(object, declared);
    let mut evidence = Evidence { object, declared, analysis, provenance, taken: Vec::new() };
    let follow = |mentions: &[Place]| {
        let is_followed =
            |pointee, source| matches!(pointee, Pointee::Code(place) if copies::is_followed(&evidence, place, source));
        let mut flow = Flow::new(object, imports, declared, &is_followed);
        let (mut taken, mut uses) = (Vec::new(), Vec::new());
        for &by in mentions {
            if let Some(Pointee::Code(target)) = flow.follow(by, |used| uses.push((by, used))) {
                taken.push(Taken { by, target });
            }
        }
        (taken, uses)
    };
    let follow_all = || -> (Vec<_>, Vec<_>) {
        match mentions.len() {
            ..=BATCH => [follow(mentions)].into_iter().unzip(),
            _ => mentions.par_chunks(BATCH).map(follow).unzip(),
        }
    };
    let ((taken, uses), numbers) = object.join(follow_all, || lengths::in_data(&evidence));
    evidence.taken = taken.concat();
    let uses = uses.concat();
    let named = Named::new(&evidence, &uses);
    let mut pinned = copies::find(&evidence, &named, uses);
    pinned.extend(lengths::find(&evidence, &named, numbers));
    pinned.extend(unreached::find(&evidence));
    analysis.pinned.append(&mut pinned);
    analysis.named = named;
}
