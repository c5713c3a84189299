//! Checks where the fixups of snippets lead: rule 10.

use padfn_format::bytes::read_int;
use padfn_format::elf::imports::Import;
use padfn_format::place::Place;
use padfn_ir::{Aim, Fixup, Form};

use super::copies::Edges;
use super::{Mismatch, Moved};
use crate::brought::Homes;

/// A fixup that names data, a routine or an import, and the address that it reaches.
pub(super) type Claim<'c> = (&'c Aim, u64);

/// The opcode of a stub's `jmp *slot(%rip)`, which its displacement follows.
const INDIRECT_JUMP: [u8; 2] = [0xff, 0x25];
const DISPLACEMENT_SIZE: usize = 4;

/// The address that a fixup's target has, going by some code at `start`.
fn reached(code: &[u8], start: u64, fixup: &Fixup) -> u64 {
    let field = fixup.field(code.len());
    let end = start + field.start as u64 + u64::from(fixup.tail);
    end.wrapping_add_signed(read_int(&code[field]) - i64::from(fixup.addend))
}

/// Checks a fixup of `code`, which is at `start` and belongs to the old instruction `at`, or else adds it to the claims.
pub(super) fn check<'c>(
    edges: Edges,
    (code, start, at): (&[u8], u64, u64),
    fixup: &'c Fixup,
    claims: &mut Vec<Claim<'c>>,
) -> Result<(), Mismatch> {
    let (new, astray) = (reached(code, start, fixup), Mismatch::Target { at, in_output: start });
    let Moved { lifted, copies, .. } = edges.moved;
    astray.unless(fixup.form != Form::Absolute)?;
    let old = match fixup.aim {
        Aim::Code(place) => lifted.object.address(place),
        Aim::Address(address) => address,
        Aim::Inside { place, ahead } => {
            let copy = copies.copy_of(lifted, lifted.object.address(place));
            return astray.unless(copy.is_some_and(|copy| copy.own == new + u64::from(ahead) && copy.start <= new));
        }
        _ => {
            claims.extend(Some((&fixup.aim, new)).filter(|claim| claims.last() != Some(claim)));
            return Ok(());
        }
    };
    if fixup.form == Form::Branch { edges.check(new, old, astray) } else { astray.unless(new == old) }
}

/// `imports` has the slots that the loader is yet to be told of.
pub(super) fn check_claims<'c>(
    moved: &Moved,
    claims: impl Iterator<Item = Claim<'c>>,
    imports: &[Import],
) -> Result<(), Mismatch> {
    let (new, mut homes) = (moved.new, Homes::default());
    let is_new = |index: usize| moved.added.iter().any(|&added| std::ptr::eq(added, &new.sections[index]));
    // A section that is zeroed has no bytes by which the model could find it.
    let place_of = |address: u64| {
        let earlier =
            new.all_sections().filter(|&(id, it)| is_new(id.index()) && it.address > 0 && it.address <= address);
        let (id, section) = earlier.max_by_key(|(_, section)| section.address)?;
        Some::<Place>(id.at((address - section.address).try_into().ok()?))
    };
    let is_slot = |name: &padfn_ir::Name, slot: u64| {
        imports.iter().any(|it| (&it.symbol, &it.library, it.slot) == (&name.symbol, &name.library, slot))
    };
    let holds = |aim: &Aim, address: u64, homes: &mut Homes| match aim {
        Aim::Slot(name) => is_slot(name, address),
        Aim::Symbol(name) => {
            let field =
                new.bytes_at(address).strip_prefix(&INDIRECT_JUMP).and_then(|rest| rest.get(..DISPLACEMENT_SIZE));
            let end = address + (INDIRECT_JUMP.len() + DISPLACEMENT_SIZE) as u64;
            field.is_some_and(|field| is_slot(name, end.wrapping_add_signed(read_int(field))))
        }
        Aim::Data(_) | Aim::Routine(_) => place_of(address).is_some_and(|place| homes.note(aim, place)),
        // A routine takes the address of code, and does not jump there directly.
        &Aim::Code(place) => address == moved.old.address(place),
        &Aim::Address(old) => address == old,
        Aim::Inside { .. } | Aim::OffsetTable | Aim::Relocation(_) => false,
    };
    let distinct: foldhash::HashSet<_> = claims.collect();
    Mismatch::Brought.unless(distinct.into_iter().all(|(aim, address)| holds(aim, address, &mut homes)))?;
    while let Some((routine, place)) = homes.next_routine() {
        let start = new.address(place);
        let code = new.bytes_at(start).get(..routine.bytes.len()).ok_or(Mismatch::Brought)?;
        Mismatch::Brought
            .unless(routine.fixups.iter().all(|it| holds(&it.aim, reached(code, start, it), &mut homes)))?;
    }
    Mismatch::Brought.unless(homes.are_sound(new, is_new))
}
