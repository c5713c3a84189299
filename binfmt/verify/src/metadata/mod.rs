//! Compares what the unwind, exception and debug tables of two files say.
//!
//! Each table is read into a flat list of [`facts`], by gimli or by a reader here. None shares code with the modules that
//! describe these tables for a rewrite. The caller supplies a [`Judge`], which knows where the code has gone.

mod codeview;
mod dwarf;
mod facts;
mod relocated;
mod unwind;
mod win64;

use padfn_format::model::Object;
use padfn_format::place::Place;
use padfn_metadata::dwo::Dwo;
use rayon::prelude::*;

use facts::Facts;
pub(crate) use facts::Kind;
pub(crate) use relocated::{Addresses, Relocated};

/// The first way in which the metadata differs.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Mismatch {
    #[error("the {topic} differ")]
    Table { topic: &'static str },
    /// `code` is the last that was named up to there.
    #[error("the {topic} differ, at or after {code}")]
    TableNear { topic: &'static str, code: String },
    #[error("the output has more or less metadata than the input")]
    Amount,
}

/// Says whether the input's number and the output's agree, and which code the first names.
pub(crate) trait Judge: Fn(Kind, u64, u64) -> (bool, Option<Place>) + Sync {}
impl<F: Fn(Kind, u64, u64) -> (bool, Option<Place>) + Sync> Judge for F {}

/// Compares all the tables of the input and the output. Each file comes with the `.dwo` files of its skeletons.
pub(crate) fn same_tables(files: [(&Relocated, &[Dwo]); 2], judge: &impl Judge) -> Result<(), Mismatch> {
    let mut tables = [unwind::eh_frame, unwind::debug_frame, win64::functions, codeview::sections].into_iter();
    tables.try_for_each(|read| same_table(files.map(|file| file.0), read, judge))?;
    same_dwarf(files, judge)
}

/// Compares the DWARF of two files, unwind tables aside. It takes a unit at a time, as their facts are far larger than they are.
pub(crate) fn same_dwarf(files: [(&Relocated, &[Dwo]); 2], judge: &impl Judge) -> Result<(), Mismatch> {
    let [old, new] = files.map(|(file, dwos)| dwarf::Units::new(file, dwos));
    if (old.len(), old.are_whole) != (new.len(), new.are_whole) {
        return Err(Mismatch::Table { topic: "debug entries" });
    }
    let gather = |nth| [&old, &new].map(|units| Facts::gather(|facts| units.read(facts, nth)));
    let compare = |nth| same_facts(files[0].0.object, gather(nth), judge);
    (0..old.len()).into_par_iter().find_map_first(|nth| compare(nth).err()).map_or(Ok(()), Err)?;
    [dwarf::list_headers, dwarf::aranges]
        .into_iter()
        .try_for_each(|read| same_table(files.map(|file| file.0), read, judge))
}

fn same_table(
    files: [&Relocated; 2],
    read: fn(&mut Facts, &Relocated) -> gimli::Result<()>,
    judge: &impl Judge,
) -> Result<(), Mismatch> {
    same_facts(files[0].object, files.map(|file| Facts::gather(|facts| read(facts, file))), judge)
}

fn same_facts(input: &Object, [old, new]: [Facts; 2], judge: &impl Judge) -> Result<(), Mismatch> {
    let mut last = None;
    for (old, new) in old.list.iter().zip(&new.list) {
        let (topic, (is_same, place)) = (old.topic, judge(old.kind, old.number, new.number));
        last = place.or(last);
        if !is_same || place.is_none() && old.kind != new.kind {
            return Err(
                last.map_or(Mismatch::Table { topic }, |code| Mismatch::TableNear { topic, code: input.show(code) })
            );
        }
    }
    if old.list.len() == new.list.len() { Ok(()) } else { Err(Mismatch::Amount) }
}
