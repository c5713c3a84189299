//! Checks that an output is its input with the declared edits, and nothing else.
//!
//! # What it proves
//!
//! | Module | Checks | What holds then |
//! |---|---|---|
//! | `object` | An object that is yet to be linked | The same instructions in the same order, and each reference reaches the same one |
//! | `linked::in_place` | Code that is patched where it stands | Every path runs the same instructions, and meets each edit once |
//! | `linked::moved` | Code that is copied to a new segment | The same, with the same frames and handlers, and a true map |
//! | `linked::container` | The rest of a linked file | The loader sees the same file, with sound new segments |
//! | `brought`, `linked::imports` | What snippets refer to | Each fixup reaches its target, and new data, routines and imports are as declared |
//! | `metadata` | Unwind, exception and debug tables | They say the same of the same instructions |
//!
//! The head of each module gives its rules. The metadata of an object is compared by [`verify`], and not before each write.
//!
//! # What it takes on trust
//!
//! It uses nothing that places or writes edits: no layout, assembler, planner or description of metadata fields, nor their
//! evaluation of unwind rules. It shares these with them, so a fault in one of these can escape it:
//!
//! - The readers of the file formats, and the decoder with its tests for NOPs, calls and fall-through.
//! - From lifting an object: which bytes are data, which are named, and the bases of tables.
//! - From lifting a linked file: which bytes are instructions or dead fill, where control may enter, which functions may be
//!   entered anywhere, the jump tables, and which instructions are within a Win64 epilog.
//! - From the edits: how far a snippet moves the stack pointer, and whether control runs off its end.
//! - From the readers of metadata: the kinds of Windows handlers, and in a linked input the range and the position of each unwind
//!   entry, and where lines start.
//!
//! Two things are not checked of moved code: that nothing compares its return addresses with others, and its debug information.

// DWARF spells its constants in mixed case, and gimli follows it.
#![allow(non_upper_case_globals)]

mod brought;
mod linked;
mod metadata;
mod object;
mod win64;

use std::fmt;

use padfn_format::elf::imports::Import;
use padfn_format::error::Result;
use padfn_format::model::Object;
use padfn_format::move_map::MoveMap;
use padfn_ir::{Choice, Function, Patches, Program};
use padfn_lift::Lifted;
use padfn_metadata::dwo::Dwo;
use padfn_symbolize::LineStarts;

use crate::linked::{Declared, Edits};
use crate::object::Pair;

/// The first way in which an output was found not to match its input.
#[derive(Debug, Clone)]
pub struct Difference(String);

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `Err` says what differs, in the words that a user sees. Within the crate, each verifier has a type for its causes.
pub type Verdict = Result<(), String>;

/// The check before each write of an object: the output is the input with exactly these patches.
pub fn edits(lifted: &Lifted, output: &[u8], patches: &Patches) -> Verdict {
    let output = Object::read(output).map_err(|error| error.to_string())?;
    object::check(lifted, &output, patches).map_err(|mismatch| mismatch.to_string())
}

/// The same for a linked file that is patched in place. No breakpoint on a line may be disturbed either.
pub fn linked_edits(lifted: &Lifted, output: &[u8], patches: &Patches, lines: &LineStarts) -> Verdict {
    moved_edits(lifted, output, patches, &Patches::new(), &[], lines)
}

/// The same for a linked file in which code has moved. `moved` holds every patch that lies in a moved fragment, and `in_place`
/// the others. `imports` has the slots that snippets need, of which the loader is yet to be told.
pub fn moved_edits(
    lifted: &Lifted,
    output: &[u8],
    in_place: &Patches,
    moved: &Patches,
    imports: &[Import],
    lines: &LineStarts,
) -> Verdict {
    let mut output = Object::read(output).map_err(|error| error.to_string())?;
    // The output is compared and not analysed, so its pointers would only take up memory.
    output.loaded.iter_mut().for_each(|loaded| loaded.pointers = Vec::new());
    let edits = Edits { in_place: Declared { patches: in_place, lines }, moved, imports };
    linked::compare(lifted, &output, Some(edits)).map_err(|mismatch| mismatch.to_string())
}

/// The check of the step that tells the loader of those imports. `room` has the addresses of the sections for its tables.
pub fn imports(plain: &[u8], output: &[u8], imports: &[Import], room: &[u64]) -> Verdict {
    linked::imports::compare(plain, output, imports, room)
        .ok_or("the loader's tables do not hold just the new imports".into())
}

/// Runs the check that precedes each write on any bytes, which have to hold all the edits of `functions`. Tests use it to
/// show that the check objects to damage.
#[doc(hidden)]
pub fn verify_edits(program: &Program, functions: &[Function], output: &[u8]) -> Option<Difference> {
    let lifted = program.lifted();
    let patches = Choice::new(functions, |_, _| None).patches;
    let verdict = if lifted.object.is_linked() {
        let newest_map =
            Object::read(output).and_then(|output| MoveMap::all(&output)).ok().and_then(|mut all| all.pop());
        let has_moved =
            |place| newest_map.as_ref().is_some_and(|map| map.fragment_at(lifted.object.address(place)).is_some());
        let (moved, in_place) = patches.into_iter().partition(|&(place, _)| has_moved(place));
        moved_edits(lifted, output, &in_place, &moved, &[], &program.line_starts())
    } else {
        edits(lifted, output, &patches)
    };
    verdict.err().map(Difference)
}

/// Compares an object with its rewritten form, code and metadata. Each comes with the `.dwo` files of its skeletons.
///
/// An error is a fault of the input. A fault of the output is a difference.
pub fn verify(input: (&Object, &[Dwo]), output: (&Object, &[Dwo])) -> Result<Option<Difference>> {
    let lifted = Lifted::new(input.0)?;
    let fault = if input.0.is_linked() || output.0.is_linked() {
        linked::compare(&lifted, output.0, None).err().map(|mismatch| mismatch.to_string())
    } else {
        let verdict =
            Pair::compare(&lifted, output.0, &Patches::new()).and_then(|pair| pair.same_metadata(input.1, output.1));
        verdict.err().map(|mismatch| mismatch.to_string())
    };
    Ok(fault.map(Difference))
}
