//! Checks that a linked file is another one, edited.
//!
//! Three verifiers share the work. [`moved`] accounts for the copies of code and the jumps that lead into them. [`in_place`]
//! accounts for every other change to code. [`container`] accounts for all that is not code.

mod code;
mod container;
pub(crate) mod imports;
mod in_place;
mod moved;

use std::borrow::Cow;

use padfn_format::elf::imports::Import;
use padfn_format::model::Object;
use padfn_ir::Patches;
use padfn_lift::Lifted;

use container::Pairing;
pub(crate) use in_place::Declared;
use moved::Moved;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Mismatch {
    #[error(transparent)]
    Unreadable(#[from] padfn_format::Error),
    #[error(transparent)]
    Container(#[from] container::Mismatch),
    #[error(transparent)]
    InPlace(#[from] in_place::Mismatch),
    #[error(transparent)]
    Moved(#[from] moved::Mismatch),
}

/// The edits that a rewrite set out to make.
#[derive(Clone, Copy)]
pub(crate) struct Edits<'e> {
    pub in_place: Declared<'e>,
    /// The patches that lie in moved fragments.
    pub moved: &'e Patches<'e>,
    /// The slots that are reserved for new imports.
    pub imports: &'e [Import],
}

/// With no `edits` to go by, NOPs may come and go, and a trap may follow a return or a jump.
pub(crate) fn compare(lifted: &Lifted, output: &Object, edits: Option<Edits>) -> Result<(), Mismatch> {
    let old = lifted.object;
    let pairing = Pairing::new(old, output)?;
    let added: Vec<_> = pairing.added.iter().map(|&index| &output.sections[index]).collect();
    let moved = pairing.has_moved_code.then(|| Moved::read(lifted, output, &added)).transpose()?;
    moved::check_division(lifted, moved.as_ref(), edits)?;

    let check_rest = || {
        let mut new =
            if added.is_empty() { Cow::Borrowed(output) } else { Cow::Owned(pairing.renumbered(old, output)) };
        if let Some(moved) = &moved {
            moved.undo_redirects(new.to_mut());
        }
        let (new, frames) = (&*new, &padfn_metadata::frames(&new)?);
        container::same_contents(lifted, new, frames, &pairing)?;
        let trampolines = moved.as_ref().map_or_else(Vec::new, Moved::trampolines);
        let patched = in_place::Output { object: new, frames, planted: moved.as_ref().map_or(&[], Moved::planted) };
        let (headers, growth) = old.join(
            || {
                container::same_headers(old, output, &pairing)
                    .and_then(|()| container::same_unwind_tables(old, new, &trampolines))
            },
            || in_place::compare(lifted, patched, edits.map(|edits| edits.in_place)),
        );
        headers?;
        let growth = growth?;
        match &moved {
            Some(moved) => container::same_symbols_or_moved(old, new, &growth, |old, new| moved.may_name(old, new))?,
            None => container::same_symbols(old, new, &growth)?,
        }
        Ok(container::same_debug_information(old, new, &growth, &pairing)?)
    };
    let Some(moved) = &moved else { return check_rest() };
    let (rest, copies) = old.join(check_rest, || moved.check(edits));
    copies?;
    rest
}
