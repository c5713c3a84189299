//! What a linked file's unwind tables say at an address, so that code is put only where they are true of it.

use std::hash::{BuildHasher, Hash};
use std::num::Wrapping;

use foldhash::quality::FixedState;
use gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, LittleEndian, Register, RegisterRule, UnwindContext, UnwindSection,
};

use super::Frame;
use super::win64::Entry;
use crate::bytes::Slice;
use crate::model::{Object, Role};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    /// No table covers the address.
    Unknown,
    /// As at a function's entry: the return address is on top of the stack, and no register is saved.
    Entry,
    /// A digest of any other rules.
    Other(u64),
}

fn digest(value: impl Hash) -> State {
    State::Other(FixedState::default().hash_one(value))
}

/// The offsets at which a frame's state changes, from its start on. The last state would go on if the frame grew.
/// `None` if the rules cannot be followed.
pub(crate) fn states(object: &Object, frame: &Frame) -> Option<Vec<(u32, State)>> {
    let table = object.section(frame.record.section);
    match table.role {
        Role::FunctionTable => win64(object, frame),
        Role::EhFrame => {
            let mut section = EhFrame::new(&table.data, LittleEndian);
            section.set_address_size(object.pointer_size());
            rows(object, frame, &section, &BaseAddresses::default().set_eh_frame(table.address)).ok()
        }
        _ => {
            let mut section = DebugFrame::new(&table.data, LittleEndian);
            section.set_address_size(object.pointer_size());
            rows(object, frame, &section, &BaseAddresses::default()).ok()
        }
    }
}

fn win64(object: &Object, frame: &Frame) -> Option<Vec<(u32, State)>> {
    let entry = Entry::read(object, frame.record).ok()??;
    // Version 2 says where its epilogs are, so none may move.
    let info = entry.info.as_ref().filter(|info| !info.lists_epilogs())?;
    let is_bare = entry.ancestors(object).all(|info| info.step_offsets().next().is_none());
    let mut offsets: Vec<_> = info.step_offsets().collect();
    offsets.sort_unstable();
    let first = (frame.range.start, if is_bare { State::Entry } else { digest(frame.start()) });
    let later =
        offsets.into_iter().map(|offset| (frame.range.start + u32::from(offset), digest((frame.start(), offset, 2))));
    Some([first].into_iter().chain(later).collect())
}

fn rows<'a, S: UnwindSection<Slice<'a>>>(
    object: &Object,
    frame: &Frame,
    section: &S,
    bases: &BaseAddresses,
) -> gimli::Result<Vec<(u32, State)>> {
    let entry = section.fde_from_offset(bases, (frame.record.offset as usize).into(), S::cie_from_offset)?;
    let (stack, word) = if object.bitness == 64 { (Register(7), 8) } else { (Register(4), 4) };
    let return_address = (entry.cie().return_address_register(), RegisterRule::Offset(-word));
    let mut context = UnwindContext::new();
    let mut table = entry.rows(section, bases, &mut context)?;
    let mut states = Vec::new();
    while let Some(row) = table.next_row()? {
        let rules = || row.registers().filter(|(_, rule)| *rule != RegisterRule::SameValue);
        let is_entry =
            *row.cfa() == CfaRule::RegisterAndOffset { register: stack, offset: word } && rules().eq([&return_address]);
        let offset = frame.start().plus(row.start_address().wrapping_sub(entry.initial_address())).offset;
        // Rules with an expression count as unlike all others.
        let state = if is_entry {
            State::Entry
        } else {
            plain_digest(row.cfa(), rules()).unwrap_or_else(|| digest((frame.section, offset)))
        };
        states.push((offset, state));
    }
    Ok(states)
}

/// A digest of a row, whatever the order of its rules. `None` if one holds an expression.
fn plain_digest<'r>(
    frame: &CfaRule<usize>,
    rules: impl Iterator<Item = &'r (Register, RegisterRule<usize>)>,
) -> Option<State> {
    let &CfaRule::RegisterAndOffset { register, offset } = frame else { return None };
    let digests = rules.map(|(register, rule)| {
        let number = match *rule {
            RegisterRule::Undefined => 0,
            RegisterRule::Offset(offset) | RegisterRule::ValOffset(offset) => offset,
            RegisterRule::Register(other) => other.0.into(),
            _ => return None,
        };
        Some(Wrapping(FixedState::default().hash_one((register, std::mem::discriminant(rule), number))))
    });
    Some(digest((register, offset, digests.sum::<Option<Wrapping<u64>>>()?)))
}
