//! Checks that an output is its input, padded.
//!
//! It proves that each code section holds the same instructions and data in the same order, apart from NOPs, fill, traps,
//! the width of jumps and returns that jumps have for themselves; that each branch, RIP-relative operand, relocation and
//! symbol reaches the same one; and that all sections but those of metadata are unchanged. [`verify`] goes on to read the
//! unwind, exception and debug tables of both objects with gimli, and compares what they say.
//!
//! Nothing here uses the layout, its map, or the description of metadata fields: the correspondence of offsets comes from
//! decoding both files. What it shares with lifting is which of the input's bytes are data, the bases of tables, the kinds
//! of Windows handlers, and in a linked file the reader of unwind entries.

mod code;
mod codeview;
mod correspondence;
mod debug;
mod facts;
mod linked;
mod patched;
mod references;
mod unwind;
mod windows;

use std::fmt;

use rayon::prelude::*;

use crate::dwo::Dwo;
use crate::error::Result;
use crate::lift::{Patches, Program};
use crate::model::{Object, SectionId};
use correspondence::Correspondence;

/// The first way in which an output was found not to match its input.
#[derive(Debug, Clone)]
pub struct Difference(String);

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `Err` says what differs.
type Verdict<T = ()> = Result<T, String>;

macro_rules! require {
    ($holds:expr, $($words:tt)*) => {
        if !$holds {
            return Err(format!($($words)*));
        }
    };
}
use require;

/// The two files, and how the offsets of their code sections correspond.
struct Pair<'p> {
    program: &'p Program<'p>,
    old: &'p Object<'p>,
    new: &'p Object<'p>,
    /// By section. `None` if nothing in it has moved.
    moved: Vec<Option<Box<Correspondence<'p>>>>,
    unmoved: Correspondence<'p>,
}

impl<'p> Pair<'p> {
    fn compare(program: &'p Program, new: &'p Object, patches: &Patches) -> Verdict<Self> {
        let mut pair =
            Self { program, old: program.object, new, moved: Vec::new(), unmoved: Correspondence::default() };
        references::same_structure(&pair)?;
        let ids = (0..pair.old.sections.len() as u32).into_par_iter().with_min_len(pair.old.grain()).map(SectionId);
        let compared: Vec<_> = ids.map(|id| code::compare(&pair, id, patches)).collect();
        pair.moved = compared.into_iter().collect::<Verdict<_>>()?;
        references::same_symbols(&mut pair)?;
        let verdicts = pair.old.join(|| references::same_branches(&pair), || references::same_relocations(&pair));
        verdicts.0.and(verdicts.1)?;
        Ok(pair)
    }

    fn section(&self, id: SectionId) -> &Correspondence<'p> {
        self.moved[id.index()].as_deref().unwrap_or(&self.unmoved)
    }
}

/// The check before each write: the output is the input with exactly these patches.
pub(crate) fn edits(program: &Program, output: &[u8], patches: &Patches) -> Verdict {
    let mut output = Object::read(output).map_err(|error| error.to_string())?;
    if program.object.is_linked() {
        // The output is compared and not analysed, so its pointers would only take up memory.
        output.loaded.iter_mut().for_each(|loaded| loaded.pointers = Vec::new());
        return patched::compare(program, &output, patches);
    }
    Pair::compare(program, &output, patches).map(|_| ())
}

/// Compares an object with its rewritten form, code and metadata. Each comes with the `.dwo` files of its skeletons.
///
/// An error is a fault of the input. A fault of the output is a difference.
pub fn verify(input: (&Object, &[Dwo]), output: (&Object, &[Dwo])) -> Result<Option<Difference>> {
    let program = Program::lift(input.0)?;
    if input.0.is_linked() || output.0.is_linked() {
        return Ok(patched::compare(&program, output.0, &Patches::new()).err().map(Difference));
    }
    let verdict =
        Pair::compare(&program, output.0, &Patches::new()).and_then(|pair| facts::compare(&pair, input.1, output.1));
    Ok(verdict.err().map(Difference))
}
