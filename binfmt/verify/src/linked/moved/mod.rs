//! Checks the moved code of a linked x86-64 ELF file: the copies, and the jumps that lead into them.
//!
//! # What it proves
//!
//! Wherever control enters a copy, it runs the instructions that the input would have run with the declared edits made, and
//! an unwinder finds the same frame, landing pad and actions at each of them. Each edit is made exactly once. Control that
//! crosses between old code and a copy goes on at the same instruction. The map that the output keeps is true of every byte.
//! With no edits to go by, NOPs may come and go, and a trap may follow a return or a jump.
//!
//! # The rules
//!
//! The map is a claim, which is checked and never believed. It labels each byte of a copy with an old instruction. If each
//! instruction does what its label says, and each edge joins the labels that the old edge joins, then by induction every path
//! through the output is a path through the edited input. So no path is enumerated, and fragments are checked in parallel.
//!
//! A new address *leads to* an old instruction if it is that instruction's own address, or the start of its one copy with
//! what is inserted ahead of it. [`copies`] answers that.
//!
//! 1. The parts lie apart in the new code section, with only traps between them. No instruction has two copies.
//! 2. A copied instruction is one that lifting has proved, with the same bytes but for a relative operand. That names the same
//!    address, or the clone of a jump table whose entries lead to the old entries' targets. See [`code`] and [`tables`].
//! 3. A direct call or jump leads to its old target. A conditional jump may be inverted, if both its edges then do. Control that
//!    runs off a run comes to the instruction that the old code would run next, and none runs off a part.
//! 4. Added code is a declared edit at its instruction, or NOPs, or a jump to the instruction that it names. None
//!    stands ahead of an `endbr64`, and a trap that stood behind a return or a jump still does.
//! 5. Each byte has the CFI row of its label, in the entry that the output's index gives an unwinder. See [`unwind`].
//! 6. Each byte has the call site of its label: the same actions on the same types, and a pad that leads to the old one.
//!    See [`exceptions`].
//! 7. In old code, a planted jump leads to the instruction that it overwrites, and no other way in lies under it. A retargeted
//!    branch leads to its old target. See [`redirects`]. The caller undoes both, and checks the rest as if nothing had moved.
//! 8. Each known way into the old code of a fragment that the map calls superseded meets a planted jump. See [`superseded`].
//! 9. Each static probe names the copy of its NOP. See [`probes`].
//! 10. Each fixup of a snippet leads to what it names, and the CFI row follows its changes of the stack pointer. See [`snippets`].

mod code;
mod copies;
mod exceptions;
mod jumps;
mod mismatch;
mod probes;
mod redirects;
mod snippets;
mod spans;
mod superseded;
mod tables;
mod unwind;

use std::ops::Range;

use padfn_format::model::{Object, Role, Section};
use padfn_format::move_map::{CODE_SECTION, MAP_SECTION, MoveMap};
use padfn_lift::Lifted;
use rayon::prelude::*;

use super::Edits;
use copies::Copies;
pub(crate) use mismatch::Mismatch;
use redirects::Redirects;
use unwind::Index;

/// Only x86-64 code moves.
const BITNESS: u32 = 64;
const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
/// How many fragments a thread takes at a time.
const BATCH: usize = 64;

/// The code that an output has moved.
pub(super) struct Moved<'m> {
    lifted: &'m Lifted<'m>,
    old: &'m Object<'m>,
    new: &'m Object<'m>,
    /// The sections that the output has and the input lacks.
    added: &'m [&'m Section<'m>],
    copies: Copies<'m>,
    redirects: Redirects,
}

impl<'m> Moved<'m> {
    /// Reads the map, and checks rule 7 and the first half of rule 1.
    pub fn read(lifted: &'m Lifted, new: &'m Object, added: &'m [&'m Section]) -> Result<Self, Mismatch> {
        let named = |name: &'static str| {
            let mut sections = added.iter().filter(|section| section.name.starts_with(name.as_bytes()));
            sections.next().filter(|_| sections.next().is_none()).ok_or(Mismatch::Section(name))
        };
        let (code, map) = (named(CODE_SECTION)?, named(MAP_SECTION)?);
        Mismatch::Section(CODE_SECTION).unless(code.role == Role::Code)?;
        let copies = Copies::new(MoveMap::decode(&map.data).map_err(|_| Mismatch::UnreadableMap)?, code)?;
        let redirects = Redirects::find(lifted, new, &copies)?;
        Ok(Self { lifted, old: lifted.object, new, added, copies, redirects })
    }

    /// Puts the old bytes back where jumps were planted or retargeted. `new` has its sections in the input's order.
    pub fn undo_redirects(&self, new: &mut Object) {
        self.redirects.undo(self.old, new);
    }

    /// The addresses that planted jumps take, sorted.
    pub fn planted(&self) -> &[Range<u64>] {
        &self.redirects.planted
    }

    /// The addresses of the jumps in dead fill that short planted jumps lead to, sorted. Each may have a new unwind entry.
    pub fn trampolines(&self) -> Vec<Range<u64>> {
        self.redirects.trampolines.iter().map(redirects::Trampoline::range).collect()
    }

    /// Whether a symbol that named the old code at `old` may name the bytes at `new`.
    pub fn may_name(&self, old: u64, new: Range<u64>) -> bool {
        let parts =
            self.copies.map.fragment_at(old).map_or(&[][..], |position| &self.copies.map.fragments[position].parts);
        self.copies.is_start_of_copy(self.lifted, new.start, old)
            && parts.iter().any(|part| part.start <= new.start && new.start < new.end && part.range().end == new.end)
    }

    /// Checks the other rules.
    pub fn check(&self, edits: Option<Edits>) -> Result<(), Mismatch> {
        let patches = edits.map(|edits| edits.moved);
        let index = Index::read(self.new)?;
        let check_batch = |(nth, batch): (usize, &[_])| {
            let (mut copies, mut unwinding) = (copies::Forward::default(), unwind::Checker::new(self, &index));
            let (mut cloned, mut claims) = (Vec::new(), Vec::new());
            for (fragment, position) in batch.iter().zip(nth * BATCH..) {
                copies.fill(self.lifted, fragment)?;
                let edges = copies::Edges { moved: self, position, own: &copies };
                let mut found = code::check(edges, fragment, patches)?;
                found.steps.sort_by_key(|(twins, _)| twins.new);
                unwinding.check_fragment(edges, fragment, &found.steps)?;
                cloned.append(&mut found.cloned);
                claims.append(&mut found.claims);
            }
            Ok((cloned, claims))
        };
        let batches: Vec<_> = self.copies.map.fragments.par_chunks(BATCH).enumerate().map(check_batch).collect();
        let (cloned, claims): (Vec<_>, Vec<_>) = batches.into_iter().collect::<Result<_, Mismatch>>()?;
        superseded::check(self, &cloned.into_iter().flatten().collect())?;
        snippets::check_claims(self, claims.into_iter().flatten(), edits.map_or(&[], |edits| edits.imports))?;
        let mut unwinding = unwind::Checker::new(self, &index);
        self.redirects.trampolines.iter().try_for_each(|trampoline| unwinding.check_trampoline(trampoline))?;
        probes::check(self)
    }
}

/// Checks that the patches which are declared for moved code lie in it, and that no other does.
pub(super) fn check_division(lifted: &Lifted, moved: Option<&Moved>, edits: Option<Edits>) -> Result<(), Mismatch> {
    let Some(edits) = edits.filter(|edits| moved.is_some() || !edits.moved.is_empty()) else { return Ok(()) };
    for (patches, must_move) in [(edits.moved, true), (edits.in_place.patches, false)] {
        for (&place, _) in patches.iter().filter(|(_, patch)| patch.changes_code()) {
            let address = lifted.object.address(place);
            let has_moved = moved.is_some_and(|moved| moved.copies.map.fragment_at(address).is_some());
            Mismatch::MissingEdit(address).unless(has_moved == must_move)?;
        }
    }
    Ok(())
}

fn addresses(section: &Section) -> Range<u64> {
    section.address..section.address + u64::from(section.len())
}
