//! Checks that a linked file is another one, patched.
//!
//! Nothing moves in a linked file, so the two are compared byte for byte. Where code differs, both are run side by side from
//! every place at which control can come in. Where anything else differs, it has to be an end that follows grown code.

mod annex;
mod elf;
mod flow;
mod pe;

use foldhash::HashMap;

use super::facts::{self, Kind};
use super::linked::{Addresses, Linked};
use super::{Verdict, require};
use crate::lift::{Patches, Program};
use crate::metadata::{self, Frame};
use crate::model::{Dwarf, Object, Place, Role};

/// The old end of each run of code that has grown, and its new one.
type Growth = HashMap<Place, u32>;

pub(super) fn compare(program: &Program, new: &Object, patches: &Patches) -> Verdict {
    let old = program.object;
    let frames = metadata::frames(new).map_err(|error| error.to_string())?;
    same_structure(program, new, &frames)?;
    let same_headers = || if old.is_elf() { elf::compare(old, new) } else { pe::compare(old, new) };
    let (headers, growth) = old.join(same_headers, || flow::compare(program, (new, &frames), patches));
    let growth = headers.and(growth)?;
    for (before, after) in old.symbols.iter().zip(&new.symbols) {
        let end = before.section.and_then(|id| old.place(id, before.value.saturating_add_unsigned(before.size)));
        let reached = end.filter(|_| before.size > 0).map(|end| (end, growth.get(&end).copied().unwrap_or(end.offset)));
        // A trap behind a return is part of it.
        let has_trap = |&(end, at): &(Place, u32)| new.section(end.section).data.get(at as usize) == Some(&0xcc);
        let grown = reached.map(|(end, at)| at - end.offset);
        let is_guarded =
            reached.filter(has_trap).is_some() && after.size == before.size + u64::from(grown.unwrap_or(0)) + 1;
        let grown = grown.map(|grown| grown + u32::from(is_guarded));
        require!(
            (before.name, before.attributes, before.section, before.value, before.size + u64::from(grown.unwrap_or(0)))
                == (after.name, after.attributes, after.section, after.value, after.size),
            "symbol {} differs, or has a wrong size",
            String::from_utf8_lossy(before.name)
        );
    }
    same_debug_information(old, new, &growth)
}

fn same_structure(program: &Program, new: &Object, frames: &[Frame]) -> Verdict {
    let old = program.object;
    let (Some(before), Some(after)) = (&old.loaded, &new.loaded) else {
        return Err("only one of the files is linked".into());
    };
    require!(
        (old.format, old.bitness, old.abi) == (new.format, new.bitness, new.abi),
        "the files are of different formats"
    );
    require!(
        before.trailer == after.trailer
            || new.has_annex() && after.trailer.is_empty() && before.trailer.iter().all(|&byte| byte == 0),
        "the data behind the last section differs"
    );
    require!(old.symbols.len() == new.symbols.len(), "the number of symbols differs");
    let gains_annex = new.has_annex() && !old.has_annex();
    require!(old.sections.len() == new.sections.len() || gains_annex, "the number of sections differs");

    // The ends of unwind entries may grow. With those put back, the tables have to be the same.
    let mut tables: HashMap<_, Vec<u8>> = HashMap::default();
    let mut later = frames.iter();
    for frame in program.frames() {
        let is_twin = |other: &&Frame| other.start() == frame.start() && other.record.offset == frame.record.offset;
        let twin = later.clone().take_while(|other| other.start() <= frame.start()).find(is_twin);
        require!(
            twin.is_some_and(|twin| twin.range.end >= frame.range.end && twin.call_sites == frame.call_sites),
            "the unwind entry of {} differs",
            old.show(frame.start())
        );
        while later.clone().next().is_some_and(|other| other.start() < frame.start()) {
            later.next();
        }
        let (field, size) = frame.end_field();
        let field = old.locate_in_file(field);
        let (range, section) = (field.offset as usize..field.offset as usize + usize::from(size), field.section);
        let data = tables
            .entry(section)
            .or_insert_with(|| new.sections.get(section.index()).map_or_else(Vec::new, |new| new.data.to_vec()));
        if let Some(bytes) = data.get_mut(range.clone()) {
            bytes.copy_from_slice(&old.section(section).data[range]);
        }
    }
    for ((id, before), after) in
        old.all_sections().zip(&new.sections).filter(|((_, before), _)| before.role != Role::FunctionTable)
    {
        let data = tables.get(&id).map_or(&*after.data, Vec::as_slice);
        let is_same = match before.role {
            Role::Code => before.len() == after.len(),
            Role::Index | Role::Dwarf(_) if before.role != Role::Dwarf(Dwarf::Frame) => before.len() == after.len(),
            Role::Structure if gains_annex => data.starts_with(&before.data),
            _ => *before.data == *data,
        };
        require!(is_same, "the contents of {} differ", before.label());
    }
    Ok(())
}

fn same_debug_information(old: &Object, new: &Object, growth: &Growth) -> Verdict {
    let mut sections = old.sections.iter().zip(&new.sections);
    if sections.all(|(old, new)| !matches!(old.role, Role::Dwarf(kind) if kind != Dwarf::Frame) || old.data == new.data)
    {
        return Ok(());
    }
    let addresses = Addresses::default();
    facts::same_dwarf(
        [(&Linked::new(old, &addresses), &[]), (&Linked::new(new, &addresses), &[])],
        &|kind, before, after| {
            if before == after {
                return (true, old.locate_code(before).filter(|_| kind != Kind::Value));
            }
            let grown = old.locate_code(before).and_then(|end| Some(old.address(end.section.at(*growth.get(&end)?))));
            let (end, has_trap) = (grown.unwrap_or(before), new.bytes_at(after.wrapping_sub(1)).starts_with(&[0xcc]));
            let has_grown = after == end || has_trap && after == end.wrapping_add(1);
            (
                matches!(kind, Kind::End | Kind::Position) && has_grown,
                old.locate_code(before).filter(|_| kind != Kind::Value),
            )
        },
    )
    .map_err(|fault| fault.describe(old))
}
