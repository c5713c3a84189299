//! Compares the sections' bytes and the debug information of two linked files.
//!
//! Where any of those differ, it has to be an end that follows grown code, or a section that describes code which has moved.
//! Each function takes the output with its sections in the input's order.

use foldhash::HashMap;
use padfn_format::model::{Dwarf, Object, Role};
use padfn_format::place::SectionId;
use padfn_lift::Lifted;
use padfn_lift::decode::INT3;
use padfn_metadata::Frame;

use super::{Mismatch, Pairing, notes, require};
use crate::linked::in_place::Growth;
use crate::metadata::{self, Addresses, Kind, Relocated};

/// `frames` are the output's. Code is left to its verifiers.
pub(crate) fn same_contents(
    lifted: &Lifted,
    new: &Object,
    frames: &[Frame],
    pairing: &Pairing,
) -> Result<(), Mismatch> {
    let old = lifted.object;
    let (Some(before), Some(after)) = (&old.loaded, &new.loaded) else {
        return Err(Mismatch::NotLinked);
    };
    require((old.format, old.bitness, old.abi) == (new.format, new.bitness, new.abi), || Mismatch::Format)?;
    let gains_sections = new.sections.len() > old.sections.len();
    require(
        before.trailer == after.trailer
            || gains_sections && after.trailer.is_empty() && before.trailer.iter().all(|&byte| byte == 0),
        || Mismatch::Trailer,
    )?;
    require(old.sections.len() == new.sections.len() || gains_sections, || Mismatch::SectionCount)?;

    // The ends of unwind entries may grow. With those put back, the tables have to be the same.
    let mut tables: HashMap<_, Vec<u8>> = HashMap::default();
    let mut later = frames.iter();
    for frame in lifted.frames().iter().filter(|frame| !pairing.is_rewritten(old.section(frame.record.section))) {
        let is_twin = |other: &&Frame| other.start() == frame.start() && other.record.offset == frame.record.offset;
        let twin = later.clone().take_while(|other| other.start() <= frame.start()).find(is_twin);
        require(
            twin.is_some_and(|twin| twin.range.end >= frame.range.end && twin.call_sites == frame.call_sites),
            || Mismatch::UnwindEntry(old.address(frame.start())),
        )?;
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
    let is_compared = |id: SectionId| old.section(id).role != Role::FunctionTable && pairing.twin(id.index()).is_some();
    for ((id, before), after) in old.all_sections().zip(&new.sections).filter(|&((id, _), _)| is_compared(id)) {
        let data = tables.get(&id).map_or(&*after.data, Vec::as_slice);
        let is_same = match before.role {
            _ if pairing.is_rewritten(before) => true,
            _ if pairing.has_moved_code && notes::has_build_id(before) => {
                require(*before.data != *data, || Mismatch::StaleBuildId)?;
                notes::is_same_but_for_build_id(before, data)
            }
            Role::Code => before.len() == after.len(),
            Role::Index | Role::Dwarf(_) if before.role != Role::Dwarf(Dwarf::Frame) => before.len() == after.len(),
            Role::Structure if gains_sections => data.starts_with(&before.data),
            _ => *before.data == *data,
        };
        require(is_same, || Mismatch::Contents(before.label().into()))?;
    }
    Ok(())
}

pub(crate) fn same_debug_information(
    old: &Object,
    new: &Object,
    growth: &Growth,
    pairing: &Pairing,
) -> Result<(), Mismatch> {
    let mut sections = old.sections.iter().zip(&new.sections);
    if pairing.has_moved_code
        || sections
            .all(|(old, new)| !matches!(old.role, Role::Dwarf(kind) if kind != Dwarf::Frame) || old.data == new.data)
    {
        return Ok(());
    }
    let addresses = Addresses::default();
    metadata::same_dwarf(
        [(&Relocated::new(old, &addresses), &[]), (&Relocated::new(new, &addresses), &[])],
        &|kind, before, after| {
            if before == after {
                return (true, old.locate_code(before).filter(|_| kind != Kind::Value));
            }
            let grown = old.locate_code(before).and_then(|end| Some(old.address(end.section.at(*growth.get(&end)?))));
            let (end, has_trap) = (grown.unwrap_or(before), new.bytes_at(after.wrapping_sub(1)).starts_with(&[INT3]));
            let has_grown = after == end || has_trap && after == end.wrapping_add(1);
            (
                matches!(kind, Kind::End | Kind::Position) && has_grown,
                old.locate_code(before).filter(|_| kind != Kind::Value),
            )
        },
    )
    .map_err(Mismatch::DebugInformation)
}
